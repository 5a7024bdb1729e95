// A file's bytes, mapped read-only so that they are no part of the process's own data.
#pragma once

#include "runtime/exe/error.h"

#include <stddef.h>

typedef struct {
  const unsigned char *bytes;
  size_t size;
  bool is_copy; // of a pipe, which cannot be mapped
} AcMapping;

bool ac_mapping_open(const char *path, AcMapping *out, AcError *error);
void ac_mapping_close(AcMapping *mapping);

enum { AC_PATH_SIZE = 4096 };
typedef struct {
  char chars[AC_PATH_SIZE];
} AcPath;

bool ac_path_format(AcPath *out, AcError *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool ac_folder_create(const char *path, AcError *error); // and its parents
