// Writes the sources and the weights, and runs the compilers over them.
//
// The compilers start before the weights are written, one for each processor, and the runtime's
// objects come from the cache where they can. The description is compiled last, because it holds
// the weights' checksum.
#include "driver/build.h"

#include "base/files.h"
#include "base/process.h"
#include "codegen/tables/tables.h"
#include "driver/cache.h"
#include "driver/package.h"
#include "driver/toolchain.h"
#include "runtime/formats/weights_format.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define WEIGHTS_FILE PROGRAM_NAME AC_WEIGHTS_SUFFIX

enum { MAX_PARALLEL_JOBS = 16 };

typedef struct {
  Words command;
  const char *task;    // "compile model.c"
  const char *product; // in the build's folder
  bool is_cached;
  uint64_t key;
  Process *process;
} Job;

typedef struct {
  Context *cx;
  const char *folder, *cache;
  VECTOR(Job) jobs;
  int started;
  int running, running_jobs[MAX_PARALLEL_JOBS]; // their number, and their positions
  bool cache_grew;
} Build;

static void write_text(Context *cx, const char *folder, const char *name, const char *text) {
  file_write(cx, path_join(cx, folder, name), text, strlen(text));
}

static void write_program(Context *cx, const Recipe *recipe, const char *folder) {
  for (int i = 0; i < recipe->files.count; i++) {
    const EmbeddedFile *file = recipe->files.items[i];
    file_write(cx, path_join(cx, folder, file->path), file->text, file->size);
  }
  write_text(cx, folder, recipe->program.name, recipe->program.text);
  if (!recipe->interface.name) return;
  write_text(cx, folder, recipe->interface.header_path, recipe->interface.header);
  write_text(cx, folder, INTERFACE_FILE, recipe->interface.source);
}

typedef struct {
  Context *cx;
  int descriptor;
} WeightsFile;

static _Noreturn void fail_to_write_weights(Context *cx) {
  fail(cx, "cannot write the weights: %s", strerror(errno));
}

static void write_weights_at(void *file, int64_t position, const void *bytes, size_t size) {
  const WeightsFile *weights = file;
  context_stop_if_asked(weights->cx);
  if (!file_try_write_at(weights->descriptor, position, bytes, size))
    fail_to_write_weights(weights->cx);
}

static void close_if_open(void *file) {
  const WeightsFile *weights = file;
  if (weights->descriptor >= 0) close(weights->descriptor);
}

static void write_weights_and_description(const Plan *plan, const char *folder) {
  Context *cx = plan->graph->cx;
  const char *path = path_join(cx, folder, WEIGHTS_FILE);
  WeightsFile *file = NEW(cx, WeightsFile);
  *file = (WeightsFile){cx, open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
  if (file->descriptor < 0) fail_to_write_weights(cx);
  context_defer(cx, close_if_open, file);
  context_show_progress(cx, "writing the weights", 0, 0);
  const uint64_t checksum = weights_write(plan, (WeightsSink){write_weights_at, file});
  const bool is_closed = !close(file->descriptor);
  file->descriptor = -1;
  if (!is_closed) fail_to_write_weights(cx);
  write_text(cx, folder, DESCRIPTION_FILE, tables_source(plan, checksum));
}

Words build_source(const Plan *plan, const Options *options, const char *folder) {
  Context *cx = plan->graph->cx;
  Recipe recipe = recipe_create(plan, options);
  write_program(cx, &recipe, folder);
  write_weights_and_description(plan, folder);
  write_text(cx, folder, "meson.build", recipe_as_meson(cx, &recipe));
  Words paths = {0};
  PUSH(cx, &paths, "meson.build");
  for (int i = 0; i < recipe.files.count; i++) PUSH(cx, &paths, recipe.files.items[i]->path);
  const PackageFiles package = package_templates(cx, recipe.interface.name, WEIGHTS_FILE);
  for (int i = 0; i < package.count; i++) {
    const char *path = path_join(cx, PACKAGE_FOLDER, package.items[i].name);
    write_text(cx, folder, path, package.items[i].text);
    PUSH(cx, &paths, path);
  }
  ADD_WORDS(cx, &paths, recipe.program.name, DESCRIPTION_FILE, recipe.interface.header_path,
            INTERFACE_FILE, WEIGHTS_FILE);
  return paths;
}

static const char *log_path(const Build *build, const Job *job) {
  return pool_format(build->cx, "%s/%s.log", build->folder, job->product);
}

static const char *product_path(const Build *build, const Job *job) {
  return path_join(build->cx, build->folder, job->product);
}

// The cache is asked as late as it can be, since another compiler may be filling it.
static void start_jobs(Build *build) {
  Context *cx = build->cx;
  int64_t limit = min_i64(max_i64(sysconf(_SC_NPROCESSORS_ONLN), 1), MAX_PARALLEL_JOBS);
  while (build->running < limit && build->started < build->jobs.count) {
    Job *job = &build->jobs.items[build->started++];
    if (job->is_cached && cache_fetch(cx, build->cache, job->key, product_path(build, job)))
      continue;
    const char *log = log_path(build, job);
    job->process =
        process_start(cx, &(Launch){job->command, job->command.items[0], build->folder, log, log});
    build->running_jobs[build->running++] = build->started - 1;
  }
}

static void finish_job(Build *build, const Job *job) {
  Context *cx = build->cx;
  const int status = job->process->status;
  file_copy_to_log(cx, log_path(build, job));
  if (status)
    fail(cx, "%s could not %s (%s %d)", job->command.items[0], job->task,
         status < 0 ? "signal" : "exit status", status < 0 ? -status : status);
  if (!job->is_cached) return;
  cache_store(cx, build->cache, job->key, product_path(build, job));
  build->cache_grew = true;
}

static const Job *wait_for_a_job(Build *build) {
  Process *processes[MAX_PARALLEL_JOBS];
  for (int i = 0; i < build->running; i++)
    processes[i] = build->jobs.items[build->running_jobs[i]].process;
  context_show_progress(build->cx, "building", build->started - build->running, build->jobs.count);
  const int ended = process_wait_for_any(build->cx, processes, build->running);
  const Job *job = &build->jobs.items[build->running_jobs[ended]];
  build->running_jobs[ended] = build->running_jobs[--build->running];
  return job;
}

static void finish_all_jobs(Build *build) {
  for (start_jobs(build); build->running; start_jobs(build))
    finish_job(build, wait_for_a_job(build));
}

static void hash_text(AcChecksum *sum, const char *text) {
  ac_checksum_add(sum, text, strlen(text) + 1);
}

// One of our macros that none of the files mentions, such as another kernel's tuned size.
static bool defines_in_vain(Context *cx, const char *flag, EmbeddedFiles files) {
  if (!starts_with(flag, "-DAC_")) return false;
  const char *macro = words_split(cx, flag + strlen("-D"), "=").items[0];
  for (int i = 0; i < files.count; i++)
    if (strstr(files.items[i]->text, macro)) return false;
  return true;
}

static uint64_t object_key(Context *cx, const Toolchain *toolchain, const Group *group,
                           Words command, EmbeddedFiles files) {
  AcChecksum sum = {0};
  hash_text(&sum, toolchain->compilers[group->tool].identity);
  hash_text(&sum, group->needs_cuda_headers ? toolchain->cuda_identity : "");
  if (group->needs_mpi_header) hash_text(&sum, toolchain->mpi_identity);
  for (int i = 0; i < command.count; i++)
    if (!defines_in_vain(cx, command.items[i], files)) hash_text(&sum, command.items[i]);
  for (int i = 0; i < files.count; i++) hash_text(&sum, files.items[i]->text);
  return ac_checksum_result(sum);
}

static const char *object_of(Context *cx, const char *source) {
  return pool_format(cx, "%s.o", source);
}

static void queue_source(Build *build, const Toolchain *toolchain, const Recipe *recipe,
                         const Group *group, const char *source) {
  Context *cx = build->cx;
  Job job = {toolchain_compile_command(cx, toolchain, group), pool_format(cx, "compile %s", source),
             object_of(cx, source)};
  ADD_WORDS(cx, &job.command, "-c", source, "-o", job.product);
  EmbeddedFiles files = recipe_dependencies(cx, recipe, group, source);
  job.is_cached = files.count;
  job.key = object_key(cx, toolchain, group, job.command, files);
  PUSH(cx, &build->jobs, job);
}

// Queues the sources whose paths start with `prefix`, and adds their objects to `objects`.
static void queue_sources(Build *build, const Toolchain *toolchain, const Recipe *recipe,
                          const char *prefix, Words *objects) {
  for (int i = 0; i < recipe->groups.count; i++) {
    const Group *group = &recipe->groups.items[i];
    for (int j = 0; j < group->sources.count; j++) {
      if (!starts_with(group->sources.items[j], prefix)) continue;
      queue_source(build, toolchain, recipe, group, group->sources.items[j]);
      PUSH(build->cx, objects, object_of(build->cx, group->sources.items[j]));
    }
  }
  start_jobs(build);
}

// Returns the objects.
static Words compile_all(Build *build, const Plan *plan, const Recipe *recipe,
                         const Toolchain *toolchain) {
  Words objects = {0};
  write_program(build->cx, recipe, build->folder);
  queue_sources(build, toolchain, recipe, recipe->program.name, &objects);
  queue_sources(build, toolchain, recipe, "runtime/", &objects);
  queue_sources(build, toolchain, recipe, INTERFACE_FILE, &objects);
  write_weights_and_description(plan, build->folder);
  queue_sources(build, toolchain, recipe, DESCRIPTION_FILE, &objects);
  finish_all_jobs(build);
  if (build->cache_grew) cache_trim(build->cx, build->cache, CACHE_LIMIT_BYTES);
  return objects;
}

static void run_job(Build *build, Words command, const char *task, const char *product) {
  PUSH(build->cx, &build->jobs, (Job){command, task, product});
  finish_all_jobs(build);
}

void build_executable(const Plan *plan, const Options *options, const char *folder) {
  Context *cx = plan->graph->cx;
  Recipe recipe = recipe_create(plan, options);
  Toolchain toolchain = toolchain_find(cx, &recipe);
  Build build = {cx, folder, cache_folder(cx)};
  Words objects = compile_all(&build, plan, &recipe, &toolchain);
  run_job(&build, toolchain_link_command(cx, &toolchain, &recipe, objects, PROGRAM_NAME),
          "link the executable", PROGRAM_NAME);
}

LibraryFiles library_files(Context *cx, const char *name) {
  return (LibraryFiles){pool_format(cx, "%s.h", name), pool_format(cx, "lib%s.a", name),
                        pool_format(cx, "lib%s.so", name),
                        pool_format(cx, "%s" AC_WEIGHTS_SUFFIX, name)};
}

// Hidden visibility means nothing to a static link, so two models would clash in the runtime's
// names. Merged into one object, a library can make them local.
static void merge_objects(Build *build, const Toolchain *toolchain, const Recipe *recipe,
                          Words objects, const char *merged) {
  Context *cx = build->cx;
  Words merge = {0}, hide = {0};
  words_append(cx, &merge, toolchain->compilers[TOOL_CC].command);
  ADD_WORDS(cx, &merge, MERGE_FLAGS, "-o", merged);
  words_append(cx, &merge, objects);
  run_job(build, merge, "merge the library's objects", merged);

  words_append(cx, &hide, toolchain->objcopy);
  ADD_WORDS(cx, &hide, "--wildcard");
  for (int i = 0; i < recipe->public_names.count; i++)
    ADD_WORDS(cx, &hide, "--keep-global-symbol", recipe->public_names.items[i]);
  ADD_WORDS(cx, &hide, merged);
  run_job(build, hide, "hide the library's symbols", merged);
}

void build_library(const Plan *plan, const Options *options, const char *folder) {
  Context *cx = plan->graph->cx;
  Recipe recipe = recipe_create(plan, options);
  Toolchain toolchain = toolchain_find(cx, &recipe);
  Build build = {cx, folder, cache_folder(cx)};
  const LibraryFiles files = library_files(cx, recipe.interface.name);
  const char *merged = object_of(cx, recipe.interface.name);
  merge_objects(&build, &toolchain, &recipe, compile_all(&build, plan, &recipe, &toolchain),
                merged);

  Words archive = {0}, shared = {0};
  words_append(cx, &archive, toolchain.ar);
  ADD_WORDS(cx, &archive, "rcsD", files.archive, merged);
  run_job(&build, archive, "make the static library", files.archive);
  ADD_WORDS(cx, &shared, "-shared", pool_format(cx, "-Wl,-soname,%s", files.shared),
            "-Wl,--exclude-libs,ALL", merged);
  run_job(&build, toolchain_link_command(cx, &toolchain, &recipe, shared, files.shared),
          "link the shared library", files.shared);
  write_text(cx, folder, files.header, recipe.interface.header);
  const PackageFiles package =
      package_files(cx, recipe.interface.name, toolchain_links_of_library(cx, &toolchain, &recipe));
  for (int i = 0; i < package.count; i++)
    write_text(cx, folder, package.items[i].name, package.items[i].text);
  file_move(cx, path_join(cx, folder, WEIGHTS_FILE), path_join(cx, folder, files.weights));
}
