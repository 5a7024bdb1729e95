// Decides where an executable, a library or a folder of source goes, builds it in a scratch folder
// on the same file system, and installs it.
#include "driver/artefact.h"

#include "base/files.h"
#include "base/scratch.h"
#include "driver/build.h"
#include "driver/package.h"
#include "runtime/formats/weights_format.h"

#define ELF_MAGIC "\177ELF"

typedef struct {
  const char *built, *path; // its name in the scratch folder, and where it goes
  const char *magic, *kind; // of a file that it may replace
} File;
typedef VECTOR(File) Files;

static const char *output_path(Context *cx, const Options *options, const char *output) {
  static const char *const suffixes[] = {
      [EMIT_EXECUTABLE] = "", [EMIT_LIBRARY] = "-lib", [EMIT_SOURCE] = "-source"};
  if (!output)
    return pool_format(cx, "%s%s", options_model_stem(cx, options), suffixes[options->emit]);
  int length = (int)strlen(output);
  while (options->emit != EMIT_EXECUTABLE && length > 1 && output[length - 1] == '/') length--;
  return pool_format(cx, "%.*s", length, output);
}

// A library's folder may hold anything else, such as the libraries of other models. The files of a
// source folder are not known before it is built.
static Files known_files(Context *cx, const Options *options, const char *output) {
  static const char weights[] = "a weights file of arenac";
  Files files = {0};
  if (options->emit == EMIT_EXECUTABLE) {
    PUSH(cx, &files, (File){PROGRAM_NAME, output, ELF_MAGIC, "an executable"});
    PUSH(cx, &files,
         (File){PROGRAM_NAME AC_WEIGHTS_SUFFIX, pool_format(cx, "%s" AC_WEIGHTS_SUFFIX, output),
                AC_WEIGHTS_MAGIC, weights});
  } else if (options->emit == EMIT_LIBRARY) {
    const LibraryFiles names = library_files(cx, options_library_name(cx, options));
    PUSH(cx, &files, (File){names.header, NULL, HEADER_MARK, "a header that arenac wrote"});
    PUSH(cx, &files, (File){names.shared, NULL, ELF_MAGIC, "a shared library"});
    PUSH(cx, &files, (File){names.archive, NULL, "!<arch>", "a static library"});
    PUSH(cx, &files, (File){names.weights, NULL, AC_WEIGHTS_MAGIC, weights});
    for (int i = 0; i < files.count; i++)
      files.items[i].path = path_join(cx, output, files.items[i].built);
  }
  return files;
}

static void check_replaceable(Context *cx, const Options *options, const File *file) {
  const char *path = file->path;
  options_protect_model(cx, options, path);
  if (path_is_folder(path)) fail(cx, "%s is a folder; choose another name with -o", path);
  if (path_exists(path) && !file_is_empty_or_starts_with(path, file->magic))
    fail(cx, "%s exists and is not %s; remove it, or choose another name with -o", path,
         file->kind);
}

static void check_source_folder(Context *cx, const char *folder) {
  if (file_is_empty_or_starts_with(path_join(cx, folder, "meson.build"), MESON_BUILD_MARK)) return;
  const Words names = folder_list(cx, folder);
  for (int i = 0; i < names.count; i++)
    if (!scratch_has_name(names.items[i]))
      fail(cx, "%s holds files that arenac did not write; name a new or empty folder with -o",
           folder);
}

void artefact_check(Context *cx, const Options *options, const char *output) {
  output = output_path(cx, options, output);
  const char *parent = path_parent(cx, output);
  if (!path_is_folder(parent)) fail(cx, "cannot write %s: there is no folder %s", output, parent);
  if (options->emit != EMIT_EXECUTABLE && path_exists(output) && !path_is_folder(output))
    fail(cx, "%s exists and is not a folder", output);
  if (options->emit == EMIT_SOURCE) check_source_folder(cx, output);
  const Files files = known_files(cx, options, output);
  for (int i = 0; i < files.count; i++) check_replaceable(cx, options, &files.items[i]);
}

// An output folder may be a file system of its own. An earlier compilation that was killed may have
// worked beside it, before it existed.
static const char *scratch_for(Context *cx, const char *output) {
  if (!path_is_folder(output)) return scratch_create(cx, path_parent(cx, output));
  scratch_sweep(cx, path_parent(cx, output));
  return scratch_create(cx, output);
}

// Those of the user's own making stay, and are no reason to refuse the library.
static void add_package_files(Context *cx, const Options *options, const char *output,
                              Files *files) {
  const PackageFiles package = package_files(cx, options_library_name(cx, options), (Words){0});
  for (int i = 0; i < package.count; i++) {
    const char *name = package.items[i].name, *path = path_join(cx, output, name);
    if (path_exists(path) && !file_is_empty_or_starts_with(path, PACKAGE_MARK))
      note(cx, "%s stays as it is, since arenac did not write it", path);
    else
      PUSH(cx, files, (File){name, path});
  }
}

// Source goes file by file, so that whatever the user has added to its folder stays.
static Files build_files(const Plan *plan, const Options *options, const char *output,
                         const char *scratch) {
  Context *cx = plan->graph->cx;
  Files files = {0};
  if (options->emit == EMIT_EXECUTABLE) {
    build_executable(plan, options, scratch);
  } else if (options->emit == EMIT_LIBRARY) {
    build_library(plan, options, scratch);
    add_package_files(cx, options, output, &files);
  } else {
    const Words names = build_source(plan, options, scratch);
    for (int i = 0; i < names.count; i++)
      PUSH(cx, &files, (File){names.items[i], path_join(cx, output, names.items[i])});
  }
  const Files known = known_files(cx, options, output);
  for (int i = 0; i < known.count; i++) PUSH(cx, &files, known.items[i]);
  return files;
}

Words artefact_write(const Plan *plan, const Options *options, const char *output) {
  Context *cx = plan->graph->cx;
  output = output_path(cx, options, output);
  const char *scratch = scratch_for(cx, output);
  const Files files = build_files(plan, options, output, scratch);
  context_stop_if_asked(cx);
  artefact_check(cx, options, output); // as late as can be, since building takes a while
  Moves moves = {0};
  Words paths = {0};
  for (int i = 0; i < files.count; i++) {
    const File *file = &files.items[i];
    options_protect_model(cx, options, file->path);
    PUSH(cx, &moves, (Move){path_join(cx, scratch, file->built), file->path});
    PUSH(cx, &paths, file->path);
  }
  // The weights come last. An executable refuses any that are not its own, but nothing would stop a
  // header of one build from being compiled with the code of another.
  moves.items[moves.count - 1].is_seal = options->emit != EMIT_EXECUTABLE;
  scratch_install(cx, scratch, moves);
  return paths;
}
