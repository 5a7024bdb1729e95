// Mapping files, and the little that the executable does with paths.
#include "runtime/formats/mapping.h"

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
      *out = (AcMapping){bytes, size, true, file};
      return true;
    }
    size += (size_t)got;
  }
  free(bytes);
  return false;
}

// Reading a file's first bytes may map megabytes of it, but nothing past a change of advice.
static void fence_off_header(const AcMapping *mapping) {
  enum { HEADER_BYTES = 16 << 10 };
  if (mapping->size > HEADER_BYTES) madvise((void *)mapping->bytes, HEADER_BYTES, MADV_RANDOM);
}

static bool map_or_read(int file, AcMapping *out) {
  struct stat status;
  if (fstat(file, &status)) return false;
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_to_end(file, out);
  void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  if (bytes == MAP_FAILED) return false;
  *out = (AcMapping){bytes, (size_t)status.st_size, false, file};
  fence_off_header(out);
  return true;
}

bool ac_mapping_open(const char *path, AcMapping *out, AcError *error) {
  *out = (AcMapping){0};
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file >= 0 && map_or_read(file, out)) return true;
  ac_error(error, "cannot read %s: %s", path, strerror(errno));
  if (file >= 0) close(file);
  return false;
}

void ac_mapping_close(AcMapping *mapping) {
  if (!mapping->bytes) return;
  if (mapping->is_copy)
    free((void *)mapping->bytes);
  else
    munmap((void *)mapping->bytes, mapping->size);
  close(mapping->file);
  *mapping = (AcMapping){0};
}

void ac_mapping_release(const AcMapping *mapping) {
  if (!mapping->is_copy) madvise((void *)mapping->bytes, mapping->size, MADV_DONTNEED);
}

bool ac_file_read(int file, int64_t position, void *out, int64_t size) {
  for (int64_t done = 0; done < size;) {
    ssize_t got = pread(file, (char *)out + done, (size_t)(size - done), position + done);
    if (got == 0) errno = ENODATA;
    if (got <= 0 && errno != EINTR) return false;
    done += got > 0 ? got : 0;
  }
  return true;
}

const char *ac_file_cause(int failure) {
  return failure == ENODATA ? "it has been cut short" : strerror(failure);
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
