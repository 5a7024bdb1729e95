// ONNX files in, a Graph out.
#pragma once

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

typedef struct {
  VECTOR(DimRange) dims;      // --dim
  VECTOR(SizeBound) bounds;   // --bound
  VECTOR(PinnedShape) shapes; // --shape
  const char *sample_folder;  // --sample, or NULL
} ImportOptions;

Graph *import_file(Context *cx, const char *path, const ImportOptions *options);
// `bytes` must outlive the context. External data is refused when `folder` is NULL.
Graph *import_bytes(Context *cx, const void *bytes, size_t size, const char *folder,
                    const ImportOptions *options);
// A tensor from an ONNX .pb or a NumPy .npy file.
const Tensor *import_tensor_file(Context *cx, const char *path);
// The table of `arenac ops`.
void import_list_operators(Text *out);
