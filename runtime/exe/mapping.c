// Mapping files, and the little that the executable does with paths.
#include "runtime/exe/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_to_end(int file, AcMapping *out) {
  unsigned char *bytes = NULL;
  size_t size = 0, capacity = 0;
  for (;;) {
    if (size == capacity) {
      capacity = capacity ? capacity * 2 : 1 << 16;
      unsigned char *larger = realloc(bytes, capacity);
      if (!larger) break;
      bytes = larger;
    }
    ssize_t got = read(file, bytes + size, capacity - size);
    if (got < 0) break;
    if (got == 0) {
      *out = (AcMapping){bytes, size, true};
      return true;
    }
    size += (size_t)got;
  }
  free(bytes);
  return false;
}

static bool map_or_read(int file, AcMapping *out) {
  struct stat status;
  if (fstat(file, &status)) return false;
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_to_end(file, out);
  void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  if (bytes == MAP_FAILED) return false;
  *out = (AcMapping){bytes, (size_t)status.st_size, false};
  return true;
}

bool ac_mapping_open(const char *path, AcMapping *out, AcError *error) {
  *out = (AcMapping){0};
  int file = open(path, O_RDONLY | O_CLOEXEC);
  bool done = file >= 0 && map_or_read(file, out);
  if (!done) ac_error(error, "cannot read %s: %s", path, strerror(errno));
  if (file >= 0) close(file);
  return done;
}

void ac_mapping_close(AcMapping *mapping) {
  if (mapping->is_copy)
    free((void *)mapping->bytes);
  else if (mapping->bytes)
    munmap((void *)mapping->bytes, mapping->size);
  *mapping = (AcMapping){0};
}

bool ac_path_format(AcPath *out, AcError *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(out->chars, sizeof out->chars, format, arguments);
  va_end(arguments);
  return length < AC_PATH_SIZE || ac_error(error, "the path %.60s... is too long", out->chars);
}

bool ac_folder_create(const char *path, AcError *error) {
  AcPath prefix;
  if (!ac_path_format(&prefix, error, "%s/", path)) return false;
  for (char *slash = prefix.chars; (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    if (mkdir(prefix.chars, 0777) && errno != EEXIST)
      return ac_error(error, "cannot create %s: %s", prefix.chars, strerror(errno));
    *slash = '/';
  }
  struct stat status;
  return (!stat(path, &status) && S_ISDIR(status.st_mode)) ||
         ac_error(error, "%s is not a folder", path);
}
