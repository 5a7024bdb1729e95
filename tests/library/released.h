// The declarations of a header that release 0.1.0 wrote, without its comments. Programs and
// bindings hold copies of them, so this file must not change.
#ifndef ARENAC_TYPES_1
#define ARENAC_TYPES_1

#include <stddef.h>
#include <stdint.h>

typedef int32_t arenac_status;
enum {
  ARENAC_OK = 0,
  ARENAC_BAD_ARGUMENT = 1,
  ARENAC_BAD_WEIGHTS = 2,
  ARENAC_BAD_INPUT = 3,
  ARENAC_NO_MEMORY = 4,
  ARENAC_BAD_DEVICE = 5
};

enum {
  ARENAC_FLOAT32 = 1,
  ARENAC_UINT8 = 2,
  ARENAC_INT8 = 3,
  ARENAC_UINT16 = 4,
  ARENAC_INT16 = 5,
  ARENAC_INT32 = 6,
  ARENAC_INT64 = 7,
  ARENAC_BOOL = 9,
  ARENAC_FLOAT16 = 10,
  ARENAC_FLOAT64 = 11,
  ARENAC_UINT32 = 12,
  ARENAC_UINT64 = 13,
  ARENAC_BFLOAT16 = 16
};

typedef struct {
  const char *name;
  int32_t type, rank;
  const int64_t *shape;
  size_t bytes;
  size_t offset;
} arenac_tensor;

typedef struct {
  size_t context_bytes, alignment;
  size_t arena_bytes, state_bytes, resident_bytes, weights_file_bytes;
  size_t input_count, output_count, state_count;
  const arenac_tensor *inputs, *outputs, *states;
} arenac_description;

typedef struct {

  const char *weights_path;

  const void *weights;
  size_t weights_bytes;

  int (*read)(void *reader, uint64_t offset, void *out, size_t size);
  void *reader;

  void *arena;
  void *state;
  void *resident;

  void *stream;
  void *reserved[4];
} arenac_options;

#endif
