// A model as a library's caller sees it: the public header, and the code behind its names.
#pragma once

#include "cli/options.h"

#define INTERFACE_FILE "interface.c"
#define HEADER_MARK "// Written by arenac"

// Applies each --state to the graph as imported. Fails on names or shapes that do not match.
void interface_carry_states(Graph *graph, const Options *options);

// The prefix of the library's symbols: that of --name, or else one made from the model's file.
const char *interface_name(Context *cx, const Options *options);

typedef struct {
  const char *name;
  const char *header_path, *header; // the path is from the root of the source folder
  const char *source;               // of INTERFACE_FILE
} Interface;

Interface interface_create(const Plan *plan, const char *name);
