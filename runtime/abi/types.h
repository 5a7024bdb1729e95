// The types below are the same for every model, so the headers of several can be included together.
#ifndef ARENAC_TYPES_1
#define ARENAC_TYPES_1

#include <stddef.h>
#include <stdint.h>

typedef int32_t arenac_status;
enum {
  ARENAC_OK = 0,
  ARENAC_BAD_ARGUMENT = 1, // memory is missing, short or misaligned, or the context is not open
  ARENAC_BAD_WEIGHTS = 2,  // unreadable, short, damaged, or those of another compilation
  ARENAC_BAD_INPUT = 3,    // an index out of range, or a value that the model was not compiled for
  ARENAC_NO_MEMORY = 4,
  ARENAC_BAD_DEVICE = 5 // the processor lacks an instruction set, or a call to CUDA failed
};

#include "runtime/abi/element_type.h"

// Its elements lie in row-major order, without gaps. Where sizes vary, the shape is that at the
// largest dimensions, and the bytes are enough for any run.
typedef struct {
  const char *name;
  int32_t type, rank;
  const int64_t *shape;
  size_t bytes;
  size_t offset; // of a state, within the state's memory; 0 for the others
} arenac_tensor;

// A header's constants, for programs that load a library as they run.
typedef struct {
  size_t context_bytes, alignment;
  size_t arena_bytes, state_bytes, resident_bytes, weights_file_bytes;
  size_t input_count, output_count, state_count;
  const arenac_tensor *inputs, *outputs, *states;
} arenac_description;

// Start from zeros, and give the weights in one of the three ways.
typedef struct {
  // The path of the weights file. Not in a freestanding build.
  const char *weights_path;
  // Or the file's bytes. Those in the memory of the device that runs the model are used in place
  // until the context is closed, so they must be aligned. Any number of contexts may share them.
  const void *weights;
  size_t weights_bytes;
  // Or a function that reads exactly `size` bytes of the file, and returns 0 if it could. Where
  // weights stream on the CPU, runs call it too, on their own thread.
  int (*read)(void *reader, uint64_t offset, void *out, size_t size);
  void *reader;

  // Aligned memory of the sizes that the header gives; on CUDA, the device's. The library
  // allocates each that is NULL and needed, except in a freestanding build.
  void *arena;    // holds nothing between runs, so models that take turns may share one
  void *state;    // holds what --state carries from one run to the next
  void *resident; // takes a copy of the weights, unless they are used in place

  void *stream; // on CUDA, the cudaStream_t of opening, running and resetting; NULL is the default

  __extension__ union {
    void *reserved[4]; // the name under which a program may zero the four words below
    __extension__ struct {
      // The sizes of the memories above, so that a short one is refused. 0 if unknown.
      size_t arena_bytes, state_bytes, resident_bytes;
      size_t flags;
    };
  };
} arenac_options;

#endif
#ifndef ARENAC_TYPES_2
#define ARENAC_TYPES_2

enum {
  ARENAC_BUSY = 6,   // another run was using the arena, or another thread the context
  ARENAC_PENDING = 7 // no failure: an enqueued run has not finished
};

// The flags of arenac_options.
enum {
  // Map the file of `weights_path`, so that processes share its memory. It must then stay as it is.
  ARENAC_MAP_WEIGHTS = 0x100,
  // Keep no arena: each launch brings its own.
  ARENAC_ARENA_PER_RUN = 0x200
};

// The flags of arenac_launch, which matter only on CUDA.
enum {
  ARENAC_MAY_WAIT = 1, // accept a model that has to wait for the device to choose a branch
  ARENAC_NO_GRAPH = 2  // launch the steps one by one, and record nothing
};

// How a run was started.
enum {
  ARENAC_STEPPED = 0,  // step by step
  ARENAC_REPLAYED = 1, // as one launch of a CUDA graph
  ARENAC_CAPTURED = 2  // into the graph that the caller is capturing on the stream
};

// One run to enqueue. Start from zeros. None of it need outlive the call.
typedef struct {
  const void *const *inputs;
  void *const *outputs;
  const size_t *input_bytes, *output_bytes; // so that a short one is refused; either may be NULL
  void *arena;                              // NULL for the context's own
  size_t arena_bytes;                       // of `arena`; 0 if unknown
  void *stream;                             // on CUDA, a cudaStream_t; NULL is the default stream
  uint32_t flags;
  uint32_t how;      // set by the call
  void *reserved[4]; // must be NULL
} arenac_launch;

#endif
#ifndef ARENAC_TYPES_3
#define ARENAC_TYPES_3

enum {
  // The inputs' shapes are none that the model takes. Nothing has been written.
  ARENAC_BAD_SHAPE = 8
};

enum { ARENAC_MAX_RANK = 12 };

// An input with its shape in one run. Its elements lie in row-major order, without gaps.
typedef struct {
  const void *data;
  size_t bytes; // that `data` has, so that a short one is refused
  int32_t rank;
  int64_t shape[ARENAC_MAX_RANK];
} arenac_input;

// The same for an output, whose rank and shape are set by the call.
typedef struct {
  void *data;
  size_t bytes;
  int32_t rank;
  int64_t shape[ARENAC_MAX_RANK];
} arenac_output;

// A size that varies from run to run. The inputs' shapes give it, unless it depends on the data.
typedef struct {
  const char *name;
  int64_t least, largest;
  int32_t depends_on_data;
} arenac_dimension;

// One axis of a tensor. It is fixed if `least` equals `largest`.
typedef struct {
  const char *formula; // for people: "384", "length" or "(height+1)/2"
  int64_t least, largest;
  int32_t dimension; // the one that it is, or -1
  int32_t depends_on_data;
} arenac_axis;

// How the shapes of an arenac_description vary. `inputs[i][a]` is axis `a` of input `i`.
typedef struct {
  size_t dimension_count;
  const arenac_dimension *dimensions;
  const arenac_axis *const *inputs, *const *outputs, *const *states;
} arenac_shapes;

#endif
#ifndef ARENAC_TYPES_4
#define ARENAC_TYPES_4

enum {
  // It cannot be read or written, is damaged, or is another model's.
  ARENAC_BAD_CHECKPOINT = 9
};

// What a state is for.
enum {
  ARENAC_CARRIED = 0,   // by --state
  ARENAC_WEIGHT = 1,    // an initializer that is trained
  ARENAC_STATISTIC = 2, // one that moves without a gradient, as a batch norm's running mean does
  ARENAC_OPTIMIZER = 3, // a moment, an accumulated gradient, or a count of steps
  ARENAC_SETTING = 4    // a number that steps only read, such as the learning rate
};

// What an arenac_description leaves out about a state.
typedef struct {
  int32_t role;
  // Its axis `a` is axis `order[a]` of the model's tensor. NULL if they are in the same order.
  const int64_t *order;
} arenac_state;

// The flags of saving and loading.
enum {
  ARENAC_WEIGHTS_ONLY = 1 // weights and statistics, without the optimizer and the settings
};

// What became of a file that was loaded. The counts are of tensors.
typedef struct {
  size_t loaded;
  size_t missing; // weights and statistics that it lacks, which stay as they were
  size_t unused;  // of its own, that are no state of the model
  int32_t has_optimizer;
  const char *first_missing; // or NULL
  char first_unused[128];    // cut short if long
} arenac_loaded;

#endif
#ifndef ARENAC_TYPES_5
#define ARENAC_TYPES_5

// How far the states that grow have grown.
typedef struct {
  int64_t length, capacity; // in positions along their first axis
  int32_t dimension;        // that it is, among those of arenac_shapes
} arenac_length;

#endif
#ifndef ARENAC_TYPES_6
#define ARENAC_TYPES_6

// More flags of arenac_options.
enum {
  // Check each part of the weights that opening has no need of when a run first reads it.
  ARENAC_LAZY_CHECKSUM = 0x400
};

// Run on so many threads, up to the number that the model was compiled for, which is the default.
#define ARENAC_THREADS(count) ((size_t)(count) << 16)
enum { ARENAC_MAX_THREADS = 0x7fff };

#endif
