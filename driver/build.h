// From a Plan to files, inside a folder that the caller provides and later moves them out of.
#pragma once

#include "driver/recipe.h"

// Leaves PROGRAM_NAME and its weights in `folder`, among other files.
void build_executable(const Plan *plan, const Options *options, const char *folder);
// The same for a library, whose files have the names of library_files.
void build_library(const Plan *plan, const Options *options, const char *folder);
typedef struct {
  const char *header, *archive, *shared, *weights;
} LibraryFiles;
LibraryFiles library_files(Context *cx, const char *name);
// Writes a folder that builds alone, and returns the paths of its files from there, meson.build
// first and the weights last.
Words build_source(const Plan *plan, const Options *options, const char *folder);
