// A file's bytes, mapped read-only so that they are no part of the process's own data.
#pragma once

#include "runtime/formats/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
  const unsigned char *bytes;
  size_t size;
  bool is_copy; // of a pipe, which cannot be mapped
  int file;     // its descriptor, which is open while `bytes` is set
} AcMapping;

bool ac_mapping_open(const char *path, AcMapping *out, AcError *error);
void ac_mapping_close(AcMapping *mapping);
// Takes the pages that have been read out of the resident memory. They come back if read again.
void ac_mapping_release(const AcMapping *mapping);

// Reads all `size` bytes, or fails with an errno for ac_file_cause to explain.
bool ac_file_read(int file, int64_t position, void *out, int64_t size);
const char *ac_file_cause(int failure);

enum { AC_PATH_SIZE = 4096 };
typedef struct {
  char chars[AC_PATH_SIZE];
} AcPath;

bool ac_path_format(AcPath *out, AcError *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool ac_folder_create(const char *path, AcError *error); // and its parents
