// What a model's host needs besides its steps: the weights file, and the tables of
// runtime/abi/model.h.
#pragma once

#include "ir/plan.h"

// `write` puts bytes at a position in a file that starts empty, and fails if it cannot.
typedef struct {
  void (*write)(void *file, int64_t position, const void *bytes, size_t size);
  void *file;
} WeightsSink;

// Holds one buffer in memory at a time. Returns the checksum that ties the file to the tables.
uint64_t weights_write(const Plan *plan, WeightsSink sink);
// C source that defines ac_model.
const char *tables_source(const Plan *plan, uint64_t weight_checksum);

// The length of the shortest axis that the elements of an integer input index, or 0 for none.
// It mentions no symbols but the dimensions.
Extent input_index_limit(const Graph *graph, const Value *input);

// The modules that a run's reports group its steps by.
typedef struct {
  VECTOR(const char *) names; // "" holds the steps that are in no module; none if that is all
  int *of_step;
} Sections;

Sections sections_choose(const Plan *plan);
