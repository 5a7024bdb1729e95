// Paths, whole-file reads and writes, and scratch folders that leave nothing behind.
#include "base/files.h"

#include "base/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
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
  char *resolved = realpath(path, NULL);
  if (resolved) context_defer(cx, free, resolved);
  return resolved;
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

bool file_try_write_at(int file, int64_t position, const void *bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t written = pwrite(file, (const char *)bytes + done, size - done, position + (off_t)done);
    if (written < 0) return false;
    done += (size_t)written;
  }
  return true;
}

static void create_parents(Context *cx, const char *path) {
  const char *parent = path_parent(cx, path);
  if (!strcmp(parent, path) || path_exists(parent)) return;
  create_parents(cx, parent);
  mkdir(parent, 0777); // a failure shows when the file is created
}

bool file_try_write(Context *cx, const char *path, const void *bytes, size_t size) {
  create_parents(cx, path);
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
  create_parents(cx, to);
  if (rename(from, to)) fail_to_write(cx, to);
}

static void write_to_stream(Context *cx, const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  bool written = file && fputs(text, file) != EOF;
  if (!file || fclose(file) || !written) fail_to_write(cx, path);
}

typedef struct {
  const char *path, *text;
} Replacement;

static void replace_through_scratch(Context *cx, void *argument) {
  const Replacement *job = argument;
  const char *staged = path_join(cx, folder_create_scratch(cx, path_parent(cx, job->path)), "text");
  if (!file_try_write(cx, staged, job->text, strlen(job->text))) fail_to_write(cx, job->path);
  file_move(cx, staged, job->path);
}

void file_replace(Context *cx, const char *path, const char *text) {
  struct stat status;
  if (!strcmp(path, "-")) {
    fputs(text, stdout);
    return;
  }
  if (starts_with(path, "/dev/") || (!stat(path, &status) && !S_ISREG(status.st_mode))) {
    write_to_stream(cx, path, text);
    return;
  }
  // A context of its own lets go of the scratch folder, and of the signals, straight away.
  const char *target = path_resolve(cx, path);
  Context *inner = context_create();
  if (!inner) fail(cx, "out of memory");
  Status ended =
      context_try(inner, replace_through_scratch, &(Replacement){target ? target : path, text});
  char message[sizeof inner->message];
  memcpy(message, inner->message, sizeof message);
  context_destroy(inner);
  if (ended != STATUS_OK) fail(cx, "%s", message);
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

Words folder_list(Context *cx, const char *path) {
  Words names = {0};
  DIR *folder = opendir(path);
  if (!folder) return names;
  for (const struct dirent *entry; (entry = readdir(folder));)
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
      PUSH(cx, &names, pool_format(cx, "%s", entry->d_name));
  closedir(folder);
  if (names.count) qsort((void *)names.items, (size_t)names.count, sizeof(char *), compare_names);
  return names;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  remove(path);
  return 0;
}

static void remove_tree(void *path) { nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

const char *folder_create_scratch(Context *cx, const char *parent) {
  if (!parent) parent = getenv("TMPDIR");
  if (!parent || !*parent) parent = "/tmp";
  signals_hold(cx);
  const char *resolved = path_resolve(cx, parent);
  char *path = resolved ? mkdtemp((char *)path_join(cx, resolved, ".arenac-XXXXXX")) : NULL;
  if (!path) fail(cx, "cannot write in the folder %s: %s", parent, strerror(errno));
  context_defer(cx, remove_tree, path);
  return path;
}
