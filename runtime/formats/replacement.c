#include "runtime/formats/replacement.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_named(int file, const char *path) {
  struct stat opened, named;
  return !fstat(file, &opened) && !lstat(path, &named) && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

// The writer that held the lock has renamed or removed the file by the time it lets go. A file
// system without locks is used all the same.
static int open_locked(const char *path) {
  for (;;) {
    const int file = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    if (file < 0) return file;
    const bool was_interrupted = flock(file, LOCK_EX) && errno == EINTR;
    if (!was_interrupted && is_named(file, path)) return file;
    close(file);
  }
}

bool ac_replacement_begin(const char *path, AcReplacement *out, AcError *error) {
  char *target = realpath(path, NULL);
  const bool fits = ac_path_format(&out->path, error, "%s", target ? target : path) &&
                    ac_path_format(&out->partial, error, "%s.partial", out->path.chars);
  free(target);
  if (!fits) return false;
  const int file = open_locked(out->partial.chars);
  struct stat old;
  if (file >= 0 && !stat(out->path.chars, &old)) fchmod(file, old.st_mode & 0777);
  out->out = file >= 0 && !ftruncate(file, 0) ? fdopen(file, "wb") : NULL;
  if (out->out) return true;
  ac_error(error, "%s", strerror(errno));
  if (file >= 0) close(file);
  return false;
}

// Not every file system can, and the new file is in place by now.
static void flush_folder_of(AcPath *path) {
  const int folder = open(dirname(path->chars), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

bool ac_replacement_commit(AcReplacement *replacement, AcError *error) {
  FILE *out = replacement->out;
  if (fflush(out) || ferror(out) || fsync(fileno(out)) ||
      rename(replacement->partial.chars, replacement->path.chars)) {
    ac_error(error, "%s", strerror(errno));
    ac_replacement_abandon(replacement);
    return false;
  }
  fclose(out);
  flush_folder_of(&replacement->path);
  return true;
}

void ac_replacement_abandon(AcReplacement *replacement) {
  unlink(replacement->partial.chars);
  fclose(replacement->out);
}
