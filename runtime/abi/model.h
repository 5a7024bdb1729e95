// A compiled model as its host knows it: ports, buffers and steps. The compiler writes these tables
// from the Plan. The steps themselves need none of them; loading, tracing and reporting do.
#pragma once

#include "runtime/abi/element_type.h"
#include "runtime/abi/types.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { AC_MAX_RANK = ARENAC_MAX_RANK, AC_NONE = -1 };
// A context has so many bytes, and then eight for each of the run's ports and three times as many
// for each of its sizes.
enum { AC_HOST_BYTES = 1024 };

typedef arenac_element_type AcType;

typedef enum { AC_SPACE_ARENA, AC_SPACE_WEIGHTS, AC_SPACE_IO } AcSpace;

// A number, or else one of the model's formulas over a run's sizes.
typedef int64_t AcExtent;
#define AC_FORMULA(number) (INT64_MIN + (number))

// What the public description of a dimension leaves out.
typedef struct {
  int input, axis;   // the first that gives it; AC_NONE if a step measures it
  AcExtent ceiling;  // the most that it may be in a run, by the dimensions alone
  bool is_bounded;   // its largest is what --bound gave
  bool shapes_state; // so it may change only when the state is reset
  bool is_certain;   // every run gives it one value: it is measured in no loop or branch
  bool is_length;    // of states that grow, which give it instead of the inputs
  AcExtent next;     // what such a length is after a run
} AcSizeInfo;

typedef enum {
  AC_REQUIRES_SIZES, // what the message says
  AC_REQUIRES_RANGE, // that the one size, just measured, is from `left` to `right`
} AcRequirementKind;

// What a run's sizes must satisfy: that `left` is equal to `right`, or at most that.
typedef struct {
  AcRequirementKind kind;
  AcExtent left, right;
  bool equal;
  const char *message;
  int size_count;
  const int64_t *sizes; // those that it mentions
} AcRequirement;

// What the public description of an input, an output or a state leaves out.
typedef struct {
  int port;             // in AcRun.inputs, or in AcRun.outputs for an output or a state
  AcExtent index_limit; // the shortest axis that an input's elements index, or 0
  // An output whose size depends on the data is held at its upper bound, and another output, an
  // int64 scalar, says how much of one axis is filled.
  int extent_output; // or AC_NONE
  int extent_axis;
  // NULL for a fixed shape. The ceilings are by the dimensions alone, so known before a run.
  const AcExtent *dims, *ceilings;
  AcExtent room; // the bytes that such a run needs
} AcPort;

// What bytes are for, and the parts of a training step.
typedef enum {
  AC_CATEGORY_WEIGHTS,
  AC_CATEGORY_OPTIMIZER,
  AC_CATEGORY_ACTIVATIONS,
  AC_CATEGORY_WEIGHT_GRADIENTS,
  AC_CATEGORY_ACTIVATION_GRADIENTS,
  AC_CATEGORY_WORKSPACE,
  AC_CATEGORY_IO,
  AC_CATEGORY_COUNT
} AcCategory;
typedef enum { AC_PHASE_FORWARD, AC_PHASE_BACKWARD, AC_PHASE_UPDATE, AC_PHASE_COUNT } AcPhase;

// A buffer's category from one step on. It changes where a gradient overwrites an activation.
typedef struct {
  int from;
  AcCategory category;
} AcMeaning;

// How a state starts.
typedef struct {
  int64_t offset; // of its value in the weights file, from the first weight; AC_NONE for zeros
  bool is_finite; // in every element
} AcInitial;

typedef struct {
  const char *name;
  AcSpace space;
  int64_t offset, size; // in bytes
  int first, last;      // steps, both inclusive
  bool spare;           // lent to a kernel, and no part of the live peak
  int port;             // in the io space
  // Of the tensor that it was made for. Scratch room has the type 0.
  AcType type;
  int rank;
  const AcExtent *dims;
  const char *module; // "layer1.0.conv1", or NULL
  AcExtent used;      // how many of its bytes a run needs, in a model whose sizes vary
  // In a model that trains.
  const AcMeaning *meanings; // the latest first, back to one from step 0
  int layer;
} AcBufferInfo;

static inline AcCategory ac_category_at(const AcBufferInfo *buffer, int step) {
  const AcMeaning *meaning = buffer->meanings;
  while (meaning->from > step) meaning++;
  return meaning->category;
}

// A tensor that a step writes, and where it lies.
typedef struct {
  const char *name;
  int step, slot, buffer;
  AcType type;
  int rank;
  const AcExtent *dims, *strides;
  AcExtent offset;          // like the strides, in elements
  const AcExtent *advances; // how far it moves on a trip of each loop around the step, or NULL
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
  const char *module;
  int section;
  AcExtent bytes; // that it reads and writes
  int measures;   // zero, or one more than the size that it finds
  AcPhase phase;
} AcStepInfo;

// A module that reports group the steps by.
typedef struct {
  const char *module; // "" for the steps that are in none
} AcSection;

typedef struct {
  const char *name;
  const char *arch; // NULL for any CUDA card
  int threads;
  int64_t arena_bytes, weight_bytes, live_peak_bytes;
  int peak_step;
  int64_t resident_bytes;   // the first of the weights; the rest come through runtime/abi/load.h
  int64_t dense_bytes;      // of those, the ones before the tables that a run reads few rows of
  int64_t row_window_bytes; // so much of the streamed tables may be mapped at a time; or 0
  int64_t reserved_bytes;   // what --budget set aside for the program itself, or 0
  int64_t initial_bytes;    // of the states' values, which follow the weights in their file
  uint64_t weight_checksum;
  uint64_t fingerprint; // as the Graph has it
  bool trains;          // a run is a training step
  bool can_fault;       // a step checks an index or a condition
  bool branches;        // the order of the steps depends on the data
  bool measures;        // a step finds a size in the data

  arenac_description description;
  arenac_shapes shapes;
  const AcPort *inputs, *outputs, *states; // beside those of the description
  const arenac_state *roles;               // beside the states
  const AcInitial *initials;               // likewise, in a model that trains
  int own_output_count;                    // those before the extents
  int input_port_count, output_port_count;

  const AcSizeInfo *sizes; // beside the dimensions
  // The first few need only the dimensions, and the host tests them. The steps test the others.
  const AcRequirement *requirements;
  int requirement_count, host_requirement_count;
  int64_t (*evaluate)(int formula, const int64_t *sizes, int64_t trip);
  const int64_t *largest; // of each formula

  const AcBufferInfo *buffers;
  const AcOperandInfo *operands; // in the order of their steps
  const AcStepInfo *steps;
  const AcSection *sections; // none if the model has no modules
  const AcSection *layers;   // the buffers' own modules, in a model that trains
  int buffer_count, operand_count, step_count, section_count, layer_count;
} AcModel;

extern const AcModel ac_model; // generated

static inline bool ac_model_varies(const AcModel *model) { return model->shapes.dimension_count; }

// The dimension along which a state grows, or AC_NONE.
static inline int ac_length_of_state(const AcModel *model, size_t state) {
  const arenac_axis *axes = model->shapes.states[state];
  return axes && axes->dimension != AC_NONE && model->sizes[axes->dimension].is_length
             ? axes->dimension
             : AC_NONE;
}

static inline bool ac_model_grows(const AcModel *model) {
  for (size_t i = 0; i < model->shapes.dimension_count; i++)
    if (model->sizes[i].is_length) return true;
  return false;
}

static inline bool ac_is_formula(AcExtent extent) { return extent < INT64_MIN / 2; }

// One moment of a run. Without `sizes`, every extent is at its largest.
typedef struct {
  const AcModel *model;
  const int64_t *sizes;
  int64_t trip; // of the outermost loop
} AcSizes;

static inline int64_t ac_extent_at(AcExtent extent, AcSizes at) {
  if (!ac_is_formula(extent)) return extent;
  int formula = (int)(extent - AC_FORMULA(0));
  return at.sizes ? at.model->evaluate(formula, at.sizes, at.trip) : at.model->largest[formula];
}

#ifdef __cplusplus
}
#endif
