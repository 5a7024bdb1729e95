// Paths, and whole-file reads and writes.
#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *path_join(Context *cx, const char *folder, const char *name) {
  return pool_format(cx, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

const char *path_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

const char *path_parent(Context *cx, const char *path) {
  int length = (int)(path_name(path) - path);
  return length ? pool_format(cx, "%.*s", length > 1 ? length - 1 : 1, path) : ".";
}

const char *path_resolve(Context *cx, const char *path) {
  char resolved[PATH_MAX];
  return realpath(path, resolved) ? pool_format(cx, "%s", resolved) : NULL;
}

bool path_exists(const char *path) { return !access(path, F_OK); }

bool path_is_folder(const char *path) {
  struct stat status;
  return !stat(path, &status) && S_ISDIR(status.st_mode);
}

bool path_is_same(const char *a, const char *b) {
  struct stat x, y;
  return !stat(a, &x) && !stat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static int open_regular(const char *path, size_t *out_size) {
  struct stat status;
  if (stat(path, &status) || !S_ISREG(status.st_mode)) return -1;
  *out_size = (size_t)status.st_size;
  return open(path, O_RDONLY | O_CLOEXEC);
}

bool file_is_empty_or_starts_with(const char *path, const char *prefix) {
  char start[128] = {0};
  size_t size;
  int file = open_regular(path, &size);
  if (file < 0) return false;
  bool matches = !size || (read(file, start, sizeof start - 1) > 0 && starts_with(start, prefix));
  close(file);
  return matches;
}

bool file_try_read(Context *cx, const char *path, const char **out_bytes, size_t *out_size) {
  int file = open_regular(path, out_size);
  if (file < 0) return false;
  char *bytes = pool_alloc(cx, (int64_t)*out_size + 1, 1);
  size_t done = 0;
  for (ssize_t got; done < *out_size && (got = read(file, bytes + done, *out_size - done)) > 0;)
    done += (size_t)got;
  close(file);
  *out_bytes = bytes;
  return done == *out_size;
}

void file_copy_to_log(Context *cx, const char *path) {
  enum { MOST_BYTES = 8192 };
  const char *text;
  size_t size;
  if (cx->log && file_try_read(cx, path, &text, &size) && size)
    fprintf(context_log(cx), "%.*s%s", MOST_BYTES, text, size > MOST_BYTES ? "...\n" : "");
}

bool file_try_write_at(int file, int64_t position, const void *bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t written = pwrite(file, (const char *)bytes + done, size - done, position + (off_t)done);
    if (written < 0) return false;
    done += (size_t)written;
  }
  return true;
}

Words path_create_parents(Context *cx, const char *path) {
  const char *parent = path_parent(cx, path);
  if (!strcmp(parent, path) || path_exists(parent)) return (Words){0};
  Words created = path_create_parents(cx, parent);
  if (!mkdir(parent, 0777)) PUSH(cx, &created, parent);
  return created;
}

bool file_try_write(Context *cx, const char *path, const void *bytes, size_t size) {
  path_create_parents(cx, path);
  int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (file < 0) return false;
  bool written = file_try_write_at(file, 0, bytes, size);
  return !close(file) && written;
}

static _Noreturn void fail_to_write(Context *cx, const char *path) {
  fail(cx, "cannot write %s: %s", path, strerror(errno));
}

void file_write(Context *cx, const char *path, const void *bytes, size_t size) {
  if (!file_try_write(cx, path, bytes, size)) fail_to_write(cx, path);
}

void file_move(Context *cx, const char *from, const char *to) {
  path_create_parents(cx, to);
  if (rename(from, to)) fail_to_write(cx, to);
}

Words folder_list(Context *cx, const char *path) {
  Words names = {0};
  DIR *folder = opendir(path);
  if (!folder) return names;
  for (const struct dirent *entry; (entry = readdir(folder));)
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
      PUSH(cx, &names, pool_format(cx, "%s", entry->d_name));
  closedir(folder);
  words_sort(names);
  return names;
}
