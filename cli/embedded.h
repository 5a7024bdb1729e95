// The runtime's source files, which arenac carries inside itself so that it works from anywhere.
#pragma once

#include <stddef.h>

typedef struct {
  const char *path; // "runtime/exe/main.c"
  const char *text;
  size_t size;
} EmbeddedFile;

extern const EmbeddedFile embedded_files[]; // ends with a row of zeros; written by cli/embed.c
