// `arenac compile`. It builds in a scratch folder beside the output, and moves the results into
// place only when they are whole. What it replaces must look like something that it once wrote.
#include "base/files.h"
#include "base/process.h"
#include "cli/commands.h"
#include "driver/build.h"
#include "runtime/formats/weights_format.h"

static void check_replaceable(Context *cx, const Options *options, const char *path,
                              const char *magic, const char *kind) {
  options_protect_model(cx, options, path);
  if (path_is_folder(path)) fail(cx, "%s is a folder; choose another name with -o", path);
  if (path_exists(path) && !file_is_empty_or_starts_with(path, magic))
    fail(cx, "%s exists and is not %s; remove it, or choose another name with -o", path, kind);
}

static void check_parent(Context *cx, const char *path) {
  const char *parent = path_parent(cx, path);
  if (!path_is_folder(parent)) fail(cx, "cannot write %s: there is no folder %s", path, parent);
}

static void compile_executable(Context *cx, const CommandLine *line) {
  const Options *options = &line->options;
  const char *program = line->output ? line->output : options_model_stem(cx, options);
  const char *weights = pool_format(cx, "%s" AC_WEIGHTS_SUFFIX, program);
  check_parent(cx, program);
  check_replaceable(cx, options, program, "\177ELF", "an executable");
  check_replaceable(cx, options, weights, AC_WEIGHTS_MAGIC, "a weights file of arenac");

  const Plan *plan = model_plan(cx, line);
  const char *scratch = folder_create_scratch(cx, path_parent(cx, program));
  build_executable(plan, options, scratch);
  signals_check(cx);
  file_move(cx, path_join(cx, scratch, PROGRAM_NAME AC_WEIGHTS_SUFFIX), weights);
  file_move(cx, path_join(cx, scratch, PROGRAM_NAME), program);
}

static const char *output_folder(Context *cx, const CommandLine *line, const char *suffix) {
  const Options *options = &line->options;
  if (!line->output) return pool_format(cx, "%s-%s", options_model_stem(cx, options), suffix);
  char *folder = pool_format(cx, "%s", line->output);
  for (size_t end = strlen(folder); end > 1 && folder[end - 1] == '/';) folder[--end] = '\0';
  return folder;
}

// Returns whether it exists.
static bool check_folder(Context *cx, const char *folder) {
  check_parent(cx, folder);
  bool exists = path_exists(folder);
  if (exists && !path_is_folder(folder)) fail(cx, "%s exists and is not a folder", folder);
  return exists;
}

// The folder may hold anything else, such as the libraries of other models.
static void compile_library(Context *cx, const CommandLine *line) {
  const Options *options = &line->options;
  const char *folder = output_folder(cx, line, "lib");
  bool exists = check_folder(cx, folder);
  const LibraryFiles names = library_files(cx, options_library_name(cx, options));
  const struct {
    const char *name, *magic, *kind;
  } files[] = {{names.weights, AC_WEIGHTS_MAGIC, "a weights file of arenac"},
               {names.archive, "!<arch>", "a static library"},
               {names.shared, "\177ELF", "a shared library"},
               {names.header, HEADER_MARK, "a header that arenac wrote"}};
  for (int i = 0; i < COUNT_OF(files); i++)
    check_replaceable(cx, options, path_join(cx, folder, files[i].name), files[i].magic,
                      files[i].kind);

  const Plan *plan = model_plan(cx, line);
  const char *scratch = folder_create_scratch(cx, exists ? folder : path_parent(cx, folder));
  build_library(plan, options, scratch);
  signals_check(cx);
  for (int i = 0; i < COUNT_OF(files); i++)
    file_move(cx, path_join(cx, scratch, files[i].name), path_join(cx, folder, files[i].name));
}

static void compile_source(Context *cx, const CommandLine *line) {
  const Options *options = &line->options;
  const char *folder = output_folder(cx, line, "source");
  bool exists = check_folder(cx, folder);
  if (exists && folder_list(cx, folder).count &&
      !file_is_empty_or_starts_with(path_join(cx, folder, "meson.build"), MESON_BUILD_MARK))
    fail(cx, "%s holds files that arenac did not write; name a new or empty folder with -o",
         folder);

  const Plan *plan = model_plan(cx, line);
  const char *scratch = folder_create_scratch(cx, exists ? folder : path_parent(cx, folder));
  const char *staged = path_join(cx, scratch, "source");
  Words paths = build_source(plan, options, staged);
  signals_check(cx);
  if (!exists) {
    file_move(cx, staged, folder);
    return;
  }
  // File by file, so that whatever the user has added there stays.
  for (int i = 0; i < paths.count; i++)
    options_protect_model(cx, options, path_join(cx, folder, paths.items[i]));
  for (int i = 0; i < paths.count; i++)
    file_move(cx, path_join(cx, staged, paths.items[i]), path_join(cx, folder, paths.items[i]));
}

int command_compile(Context *cx, const CommandLine *line) {
  const Options *options = &line->options;
  if (options->emit == EMIT_SOURCE)
    compile_source(cx, line);
  else if (options->emit == EMIT_LIBRARY)
    compile_library(cx, line);
  else
    compile_executable(cx, line);
  return STATUS_OK;
}
