// The types below are the same for every model, so the headers of several can be included together.
#ifndef ARENAC_TYPES_1
#define ARENAC_TYPES_1

#include <stddef.h>
#include <stdint.h>

typedef int32_t arenac_status;
enum {
  ARENAC_OK = 0,
  ARENAC_BAD_ARGUMENT = 1, // a missing or misaligned pointer, or a context that is not open
  ARENAC_BAD_WEIGHTS = 2,  // unreadable, short, damaged, or those of another compilation
  ARENAC_BAD_INPUT = 3,    // an index out of range, or a value that the model was not compiled for
  ARENAC_NO_MEMORY = 4,
  ARENAC_BAD_DEVICE = 5 // the processor lacks an instruction set, or a call to CUDA failed
};

#include "runtime/abi/element_type.h"

// Its elements lie in row-major order, without gaps.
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
  // Or the file's bytes, in the host's memory. The CPU uses them in place until the context is
  // closed, so there they must be aligned. Any number of contexts may share them.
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
  void *resident; // takes a copy of the weights; the CPU needs none with `weights`

  void *stream;      // on CUDA, the cudaStream_t for all work; NULL is the default stream
  void *reserved[4]; // must be NULL
} arenac_options;

#endif
