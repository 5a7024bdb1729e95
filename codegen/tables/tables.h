// What an executable needs besides its steps: the weights file, and the tables that describe the
// model to runtime/exe.
#pragma once

#include "ir/plan.h"

// `write` puts bytes at a position in a file that starts empty, and fails if it cannot.
typedef struct {
  void (*write)(void *file, int64_t position, const void *bytes, size_t size);
  void *file;
} WeightsSink;

// Holds one buffer in memory at a time. Returns the checksum that ties the file to the tables.
uint64_t describe_weights(const Plan *plan, WeightsSink sink);
// C source that defines the ac_model of runtime/abi/model.h.
const char *describe_model(const Plan *plan, uint64_t weight_checksum);
// Whether any step checks an index or a condition, and so may fail a run.
bool describe_can_fault(const Plan *plan);
// The length of the shortest axis that the elements of an integer input index, or 0 for none.
int64_t describe_index_limit(const Graph *graph, const Value *input);
