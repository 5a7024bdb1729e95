// A back end as the passes see it: a list of kernels, each saying which nodes it takes and what it
// needs of memory. codegen fills these in.
#pragma once

#include "ir/graph.h"

typedef struct Target Target;
typedef struct Step Step;
typedef struct Emitter Emitter;

// What a kernel needs of one operand. The zero value takes any strides. The planner gives a
// producer the layout that its readers need where it can, and inserts a copy where it cannot.
typedef struct {
  // One of these axes has stride 1 or extent 1, and every axis of extent over 1 a positive stride.
  Axes unit_axes;
  // No gaps, and the axes in their own order but for the highest of unit_axes, which is innermost.
  bool dense;
  // Output 0 may take this input's bytes, if it has the same shape, element size and strides.
  bool overwritable;
  // For a constant that Kernel.pack rearranges: a name for the arrangement, and its size. Steps
  // that ask for one constant under one name share the bytes.
  const char *packing;
  int64_t packed_bytes;
  // For a constant that needs no window, since the kernel fetches what it needs of it.
  bool read_from_file;
} OperandNeeds;

typedef struct {
  OperandNeeds *inputs, *outputs; // by slot, zeroed beforehand
  // The step gets an amount from the least to the preferred, and its result must not depend on it.
  int64_t least_workspace, preferred_workspace;
  // It may use this much, where that is more, but only room that is free anyway.
  int64_t useful_workspace;
} KernelNeeds;

// What a kernel makes of a band, where that differs from what the descriptor's figures suggest.
typedef struct {
  double time; // as a share of that of the plain arithmetic
  int64_t least_workspace;
} Effort;

// Where a loop slides over a constant, `accepts`, `needs` and `pack` see one trip's part as a
// constant, and so does `emit` if it is packed (ir/part.h).
typedef struct {
  const char *name;
  Primitive primitive;
  bool (*accepts)(const Target *target, const Node *node); // NULL accepts all; reads no weights
  void (*needs)(Context *cx, const Target *target, const Node *node, KernelNeeds *out); // or NULL
  void (*pack)(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out);
  void (*emit)(Emitter *emitter, const Step *step);
  bool last_resort; // so slow that other nodes are preferred where they can do the same
  // For bands of so many rows along an axis of the output, whichever kernel takes those. Or NULL.
  Effort (*effort)(const Target *target, const Node *node, int axis, int64_t rows);
  bool is_luxury; // a later kernel takes the same nodes, more slowly and in less workspace
} Kernel;

typedef enum { DEVICE_CPU, DEVICE_CUDA } Device;
typedef enum { PRECISION_FP32, PRECISION_TF32, PRECISION_FP16 } Precision;
typedef enum { WEIGHTS_AS_STORED, WEIGHTS_FP16, WEIGHTS_INT8, WEIGHTS_INT4 } WeightFormat;
typedef enum { CACHE_AS_STORED, CACHE_FP16, CACHE_INT8 } CacheFormat;

// How a kernel's measured time stands to the cost model's.
typedef struct {
  const char *name;
  double factor, call_ns; // the latter is added for each call
} KernelCost;
typedef VECTOR(KernelCost) KernelCosts;

// Rough figures for comparing one plan's time with another's, never for promising one.
typedef struct {
  double macs_per_ns;            // in a well-shaped matmul
  double byte_macs_per_ns;       // in one of 8-bit integers
  double operations_per_ns;      // in an elementwise loop
  double step_ns;                // to start a kernel
  int64_t rows_at_once;          // a matmul takes as long for fewer
  int64_t near_bytes, far_bytes; // what the two largest caches hold
  double near_bytes_per_ns, far_bytes_per_ns, memory_bytes_per_ns;
  double streamed_bytes_per_ns, load_ns; // to copy weights into the arena, and to start on that
  bool tiles_unasked; // small tiles starve a GPU, so it tiles only to meet a limit
  KernelCosts costs;  // none, unless these speeds are a machine's own
} Speeds;

// A size in the kernels' source that `arenac tune` may set, as a macro.
typedef struct {
  const char *name;
  uint64_t primitives;        // those whose speed it affects, one bit each
  int64_t values[3];          // other than the usual one; 0 for no more
  const char *const *kernels; // if not NULL, only those of these names, ending with NULL
  bool needs_threads;
} Tunable;

typedef struct {
  const char *name;
  int64_t value;
} KernelSize;
typedef VECTOR(KernelSize) KernelSizes;

// A library's engine for one of the problems that steps pose. Only the runtime knows what they
// mean.
typedef struct {
  uint64_t problem;
  const char *key; // of letters, digits and hyphens
} EngineChoice;
typedef VECTOR(EngineChoice) EngineChoices;

struct Target {
  Device device;
  const char *arch; // never "native"; NULL for any CUDA card
  int threads;
  Precision precision;
  WeightFormat weight_format;
  CacheFormat cache_format;
  bool computes_in_float32; // its kernels take no half-precision activations
  bool trains;              // the graph is a training step
  bool spends_workspace;    // the user lets kernels raise the peak for speed
  bool is_frugal;           // it lacks its luxuries, and no estimate counts on room in an output
  bool spends_freely;       // and with no limit, even on larger weights
  int64_t alignment;        // of every buffer, in bytes
  bool folds_conv_input;    // whether fusion should give convolutions a scale and shift
  bool joins_projections;   // whether one wide product is quicker than three narrow ones
  int64_t late_bytes; // room for sizes that follow a state's length, if kernels read those there
  int64_t largest_held_table; // an embedding table of more bytes may stay in its file; 0 for none
  bool fetches_few_rows;      // of a resident table, which the file then need not be mapped for
  // The order, outermost first, in which the axes of a trained weight that `node` reads should lie.
  // It may be NULL, and a rank of 0 leaves them as in the file.
  Shape (*weight_order)(const Target *target, const Node *node, int slot);
  Speeds speeds;
  VECTOR(const Kernel *) kernels; // best first, ending with the generic loop nests
  const void *details;            // the back end's own
  const Tunable *tunables;
  int tunable_count;
  // What a tuning has chosen.
  Table preferred_kernels; // from a node's name to its Kernel
  KernelSizes sizes;
  EngineChoices engines;
};

// Whether it is a gather that leaves nearly all of a large table unread.
bool node_reads_few_rows(const Node *node);
Target *target_without_luxuries(Context *cx, const Target *target);
bool kernel_takes(const Target *target, const Kernel *kernel, const Node *node);
// The preferred kernel if it takes `node`, else the first that does, or NULL when it has to be
// decomposed.
const Kernel *target_select(const Target *target, const Node *node);
// The name of its kernel, or else of its primitive.
const char *cost_name(const Target *target, const Node *node);
const KernelCost *cost_called(KernelCosts costs, const char *name); // or NULL
KernelNeeds kernel_needs(Context *cx, const Target *target, const Kernel *kernel, const Node *node);
