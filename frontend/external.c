// Finds the files of weights that a model names. A model is untrusted, and whatever it names ends
// up in the compiled weights, so it may reach only into its own folder and into download caches.
#include "frontend/file.h"

#include "base/files.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static bool climbs(const char *location) {
  for (const char *part = location; *part; part += strspn(part, "/")) {
    size_t length = strcspn(part, "/");
    if (length == 2 && strncmp(part, "..", 2) == 0) return true;
    part += length;
  }
  return false;
}

// What follows the folders that `path` has in common with `folder`. Both are resolved.
static const char *after_common_folders(const char *path, const char *folder) {
  const char *rest = path;
  for (size_t i = 0; path[i]; i++) {
    if (path[i] == '/' && (folder[i] == '/' || !folder[i])) rest = path + i;
    if (path[i] != folder[i]) break;
  }
  return rest;
}

static bool lies_within(const char *path, const char *folder) {
  size_t length = strlen(folder);
  return length == 1 || (strncmp(path, folder, length) == 0 && path[length] == '/');
}

// Hugging Face, DVC and git-annex keep contents under such folders, and link to them.
static bool lies_in_cache(const char *path, const char *model_folder) {
  const char *rest = after_common_folders(path, model_folder);
  return strstr(rest, "/blobs/") || strstr(rest, "cache/") || strstr(rest, "/annex/objects/");
}

static const char *resolve(Context *cx, const ExternalFiles *external, const char *location) {
  const char *shown = quote_for_terminal(cx, location);
  if (!external->folder)
    fail(cx, "its data is in the file '%s', which cannot be read from here", shown);
  if (location[0] == '/' || climbs(location))
    fail(cx,
         "its data is in '%s', outside the model's folder; save the model again with its "
         "external data beside it",
         shown);

  char folder[PATH_MAX], path[PATH_MAX];
  if (!realpath(external->folder, folder) ||
      !realpath(pool_format(cx, "%s/%s", folder, location), path))
    fail(cx, "cannot find its external data '%s' (%s); put that file beside the model", shown,
         strerror(errno));
  bool beside_real_model = external->model_store && lies_within(path, external->model_store);
  if (!lies_within(path, folder) && !beside_real_model && !lies_in_cache(path, folder))
    fail(cx,
         "its external data '%s' links to '%s', outside the model's folder and any download "
         "cache; put the file itself beside the model",
         shown, quote_for_terminal(cx, path));
  return pool_format(cx, "%s", path);
}

ExternalFiles external_files_of(Context *cx, const char *model_path) {
  const char *resolved = path_resolve(cx, model_path);
  return (ExternalFiles){path_parent(cx, model_path), resolved ? path_parent(cx, resolved) : NULL};
}

Bytes external_file(Context *cx, ExternalFiles *external, const char *location) {
  Bytes *file = table_get(&external->files, location);
  if (file) return *file;

  const char *role = pool_format(cx, "its external data '%s'", quote_for_terminal(cx, location));
  file = NEW(cx, Bytes);
  *file = file_map(cx, resolve(cx, external, location), role);
  static const char pointer[] = "version https://git-lfs";
  if (file->size >= sizeof pointer && memcmp(file->data, pointer, sizeof pointer - 1) == 0)
    fail(cx, "%s is a Git LFS pointer; fetch the file with `git lfs pull`", role);
  table_set(cx, &external->files, location, file);
  return *file;
}
