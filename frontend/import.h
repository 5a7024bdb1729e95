// ONNX files in, a Graph out.
#pragma once

#include "base/words.h"
#include "ir/graph.h"

typedef struct {
  const char *name;
  int64_t least, largest; // the same for a pinned one
} DimRange;

typedef struct {
  const char *name;
  int64_t largest;
} SizeBound;

enum { OPEN_AXIS = -1 }; // in an input's shape, an extent that is not settled

typedef struct {
  const char *input;
  Shape shape;
  DimRange open[MAX_RANK]; // for each axis that is open, either a dimension's name or a range
} PinnedShape;

// What a training step takes of the model. Its weights and running statistics become states, and
// its outputs are only `result` and those that are carried.
typedef struct {
  bool is_wanted;
  const char *result; // any tensor of the model; NULL for the first output of a float type
  bool result_is_loss;
  Words patterns;         // --trainable
  Words carried;          // --state
  bool resets_statistics; // those that move start from a mean of 0 and a variance of 1
} TrainedPart;

typedef struct {
  VECTOR(DimRange) dims;      // --dim
  VECTOR(SizeBound) bounds;   // --bound
  VECTOR(PinnedShape) shapes; // --shape
  const char *sample_folder;  // --sample, or NULL
  Words carried;              // --state, whose inputs a sample may leave out
  TrainedPart trained;
} ImportOptions;

Graph *import_file(Context *cx, const char *path, const ImportOptions *options);
// `bytes` must outlive the context. External data is refused when `folder` is NULL.
Graph *import_bytes(Context *cx, const void *bytes, size_t size, const char *folder,
                    const ImportOptions *options);
// A tensor from an ONNX .pb or a NumPy .npy file.
const Tensor *import_tensor_file(Context *cx, const char *path);
// The table of `arenac ops`.
void import_list_operators(Text *out);
