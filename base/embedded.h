// Source files that arenac carries inside itself so that it works from anywhere.
#pragma once

#include <stddef.h>

typedef struct {
  const char *path; // "runtime/exe/main.c"
  const char *text;
  size_t size;
} EmbeddedFile;

// Each is written by base/embed.c, and ends with a row of zeros.
extern const EmbeddedFile embedded_files[]; // the runtime
extern const EmbeddedFile page_files[];     // report/page
