// Writes an ONNX file again with other values in its initializers. All else stays byte for byte.
#pragma once

#include "base/words.h"
#include "frontend/file.h"
#include "ir/tensor.h"

typedef VECTOR(Bytes) Pieces; // of a file, in order

typedef struct {
  Pieces model;
  Pieces data;   // the initializers that were external, or none
  Words sources; // the files that those were read from
} ExportedModel;

// The new elements of an initializer, with the type and shape of `old`; or NULL to keep it.
typedef const Tensor *Replace(void *state, const char *name, const Tensor *old);

// `data_name` is what the result calls its file of external data.
ExportedModel export_model(Context *cx, const char *path, const char *data_name, Replace *replace,
                           void *state);
