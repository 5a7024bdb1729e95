// The Plan IR: steps in order, on operands in buffers with fixed offsets. The code generators, the
// trace and the reports read it and decide nothing.
#pragma once

#include "ir/part.h"
#include "ir/target.h"

typedef enum { SPACE_ARENA, SPACE_WEIGHTS, SPACE_IO } Space;

typedef enum {
  BUFFER_ACTIVATION,
  BUFFER_STATE, // carried around a loop, or through time by a recurrent layer
  BUFFER_WORKSPACE,
  BUFFER_SPARE,   // free room lent to a kernel, just past its workspace; not in the live peak
  BUFFER_STAGING, // holds a streamed weight for the step that reads it; "window" to users
  BUFFER_WEIGHT,
  BUFFER_INPUT,
  BUFFER_OUTPUT,
} BufferKind;

// What bytes are for. The first two are a model's own, and lie in the arena only when streamed.
typedef enum {
  CATEGORY_WEIGHTS,   // frozen or trained, and running statistics
  CATEGORY_OPTIMIZER, // its state and its settings
  CATEGORY_ACTIVATIONS,
  CATEGORY_WEIGHT_GRADIENTS,
  CATEGORY_ACTIVATION_GRADIENTS,
  CATEGORY_WORKSPACE,
  CATEGORY_IO,
  CATEGORY_COUNT
} Category;

// A buffer's category from one step on. It changes where a gradient overwrites an activation.
typedef struct {
  int from;
  Category category;
} Meaning;

// One of the model's tensors that lies in a buffer at some time.
typedef struct {
  const char *name;
  const Value *value; // the elements that stand for it there
  bool exact;         // or else they are a band of it, or a weight computed from it
} HeldTensor;

typedef struct {
  int id;           // its position in Plan.buffers
  const char *name; // unique in the plan
  BufferKind kind;
  Space space;
  int64_t offset, size; // in bytes; an arena buffer's size is a multiple of the alignment, never 0
  int first, last;      // steps, both inclusive
  Extent used;          // how many of those bytes a run needs; `size` is the most that any does
  int port;             // for io: which parameter or result of the graph's body

  Category category;        // at its first step
  VECTOR(Meaning) meanings; // the later ones, in order

  // The tensor that it was made for, which gives its type and shape; NULL for scratch room. A
  // weight's shape is that before any packing.
  const Value *value;
  VECTOR(HeldTensor) tensors; // in the order that they are made, views too
  const char *module;         // of the step that makes it, or first reads a weight; may be NULL

  // For a weight: its elements, and the step that packs them if they are not stored row-major.
  const Tensor *constant;
  const Step *packer;
  int packed_slot;
  const WeightPart
      *part;          // if it holds one for each trip, of which `constant` is the first; or NULL
  int64_t part_bytes; // from one to the next, or else `size`
  bool streamed;      // it lies past Plan.resident_bytes, and is read a piece at a time
  bool sparse;        // it is resident, but a run reads only a few of its rows
} Buffer;
typedef VECTOR(Buffer *) Buffers;

// An operand inside loops moves by `stride` elements on each trip of the loop at `depth`.
typedef struct Advance {
  int depth; // 0 for an outermost loop
  Extent stride;
  const struct Advance *next;
  bool alternates; // it moves back on every second trip, between the halves of a window
} Advance;

typedef struct {
  const Value *value; // NULL for an absent input
  Buffer *buffer;     // NULL for an absent or empty one
  Layout layout;      // within the buffer; only the shape means anything for a packed weight
  const Advance *advance;
} Operand;

typedef enum {
  STEP_KERNEL,
  // Waits for earlier loads, then starts to copy each input, a stretch of a streamed weight, to the
  // same output, in a staging buffer. It may have none. The operands have no value, and count
  // bytes.
  STEP_LOAD,
  STEP_LOOP, // node->as.loop.trips times up to its STEP_END, while inputs[0], if any, is true
  STEP_IF,   // on inputs[0]
  STEP_ELSE,
  STEP_END,
} StepKind;

struct Step {
  int index;
  StepKind kind;
  int loop_depth;   // how many loops are around it
  const Node *node; // a copy that the planner added is a map of one input
  const Kernel *kernel;
  KernelNeeds needs;
  Operand *inputs, *outputs; // read and written, by the node's slots
  int input_count, output_count;
  bool is_immediate;         // a load that is complete when its step ends
  const Node *ahead_in;      // the loop for whose next trip a load is, so that the last starts none
  Buffer *workspace, *spare; // either may be NULL
  Phase phase;               // its node's, but a repeat within the backward pass belongs to that
};

// A fault may map all that one page table spans.
enum { ROW_WINDOW_BYTES = 2 << 20 };

typedef struct {
  Graph *graph;
  const Target *target;
  VECTOR(Step *) steps;
  Buffers buffers;
  Buffer **buffer_of;                // by value id; NULL for a value that no step touches
  Buffer *late_sizes;                // where the target reads any; it lives through the run
  int64_t arena_bytes, weight_bytes; // the latter of constants only
  // The parts of SPACE_IO: inputs, outputs and carried states; trained weights and running
  // statistics; and the optimizer's state and settings.
  int64_t io_bytes, trained_bytes, optimizer_bytes;
  int64_t resident_bytes;   // the weights that stay in memory, which come first; usually all
  int64_t dense_bytes;      // those of them before the sparse ones
  int64_t row_window_bytes; // of the streamed tables, which may be mapped at a time; or 0
  int64_t reserved_bytes; // what a budget set aside for the program, its libraries and that window
  int64_t live_peak_bytes;
  int peak_step;
  int64_t total_tensor_bytes; // what the arena would be if nothing shared bytes
  double estimated_ns;        // for comparing plans of one model
  bool optimal;               // proved: no layout of these buffers is smaller
} Plan;

// The workspace and the spare room together: one stretch of the arena.
int64_t step_scratch_offset(const Step *step);
int64_t step_scratch_bytes(const Step *step);
const char *step_title(Context *cx, const Step *step); // "conv1 + bn1 + relu1", unescaped
const char *step_module(const Step *step);             // may be NULL
const char *space_name(Space space);
const char *buffer_kind_name(BufferKind kind);
// Writes a weight buffer's `size` bytes into zeroed memory.
void plan_fill_weight(const Plan *plan, const Buffer *buffer, void *zeroed_out);

// The arena's live bytes at each step, and its live buffers at one, largest first. Spare room is
// only lent, and counts in neither.
int64_t *plan_live_bytes(const Plan *plan);
Buffers plan_live_buffers(const Plan *plan, int step);
int64_t plan_port_bytes(const Plan *plan);  // all of SPACE_IO
int64_t plan_state_bytes(const Plan *plan); // the part of those that the states take
int64_t plan_total_bytes(const Plan *plan); // all that a budget counts

const char *category_name(Category category); // "weight_gradients"
const char *phase_name(Phase phase);
Category buffer_category_at(const Buffer *buffer, int step);
// By step: the bytes of each category, in the arena and outside it. They add up to the live bytes,
// the resident weights and the ports.
typedef struct {
  int64_t of[CATEGORY_COUNT];
} CategoryBytes;
CategoryBytes *plan_category_bytes(const Plan *plan);

void plan_print(const Plan *plan, Text *out);
// Fails unless buffers alive together are apart, and every operand lies in a live buffer.
void plan_verify(const Plan *plan);
