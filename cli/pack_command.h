// `arenac pack`: reads buffers from a CSV file, packs them, and writes them back with offsets.
#pragma once

#include "base/context.h"

#define PACK_DEFAULT_TIMEOUT 10.0

typedef struct {
  const char *input;  // "-" for standard input
  const char *output; // NULL or "-" for standard output
  bool has_capacity;
  int64_t capacity;
  double timeout; // in seconds; 0 gives the first packing found
} PackCommand;

// Fails with STATUS_LIMIT_MISSED, and writes nothing, when no packing fits the capacity.
void pack_command_run(Context *cx, const PackCommand *command);
