// A compiled model as its executable knows it: ports, buffers and steps. The compiler writes these
// tables from the Plan. The run itself needs none of them; loading, tracing and reporting do.
#pragma once

#include "runtime/abi/element_type.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { AC_MAX_RANK = 12, AC_NONE = -1 };

typedef arenac_element_type AcType;

typedef enum { AC_SPACE_ARENA, AC_SPACE_WEIGHTS, AC_SPACE_IO } AcSpace;

// A row-major tensor that the run reads through AcRun.inputs or writes through AcRun.outputs.
typedef struct {
  const char *name;
  AcType type;
  int rank;
  const int64_t *dims;
  int64_t offset, size; // in bytes, within the io space
  int64_t index_limit;  // the shortest axis that an input's elements index, or 0
} AcPort;

// An output of the model. Where its size depends on the data, the result holds it at its upper
// bound, and another result, an int64 scalar, says how much of one axis is filled.
typedef struct {
  const char *name;
  int result;
  int extent_result; // or AC_NONE
  int extent_axis;
} AcOutputInfo;

typedef struct {
  const char *name;
  AcSpace space;
  int64_t offset, size; // in bytes
  int first, last;      // steps, both inclusive
  bool spare;           // lent to a kernel, and no part of the live peak
} AcBufferInfo;

// A tensor that a step writes, and where it lies.
typedef struct {
  const char *name;
  int step, slot, buffer;
  AcType type;
  int rank;
  const int64_t *dims, *strides;
  int64_t offset;          // like the strides, in elements
  const int64_t *advances; // how far it moves on a trip of each loop around the step, or NULL
} AcOperandInfo;

typedef enum {
  AC_KIND_KERNEL,
  AC_KIND_LOAD,
  AC_KIND_LOOP,
  AC_KIND_IF,
  AC_KIND_ELSE,
  AC_KIND_END,
} AcStepKind;

typedef struct {
  const char *name;
  const char *kernel;
  AcStepKind kind;
  int loop_depth;    // how many loops are around it
  const char *fault; // what it means when this step faults; NULL if it cannot
} AcStepInfo;

typedef struct {
  const char *name;
  const char *arch; // NULL for any CUDA card
  int threads;
  int64_t arena_bytes, weight_bytes, io_bytes, live_peak_bytes;
  int64_t resident_bytes; // the first of the weights; the rest come through runtime/abi/load.h
  int64_t reserved_bytes; // what --budget set aside for the program itself, or 0
  uint64_t weight_checksum;

  const AcPort *inputs, *results;
  const AcOutputInfo *outputs;
  const AcBufferInfo *buffers;
  const AcOperandInfo *operands; // in the order of their steps
  const AcStepInfo *steps;
  int input_count, result_count, output_count, buffer_count, operand_count, step_count;
} AcModel;

extern const AcModel ac_model; // generated

#ifdef __cplusplus
}
#endif
