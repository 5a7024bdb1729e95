// A model as a library's caller sees it: the public header, and the code behind its names.
#pragma once

#include "base/words.h"
#include "ir/plan.h"

#define INTERFACE_FILE "interface.c"
#define HEADER_MARK "// Written by arenac"

typedef struct {
  const char *name;
  const char *header_path, *header; // the path is from the root of the source folder
  const char *source;               // of INTERFACE_FILE
  Words functions;                  // that the header declares
} Interface;

// `name` is the prefix of the library's symbols.
Interface interface_create(const Plan *plan, const char *name);
