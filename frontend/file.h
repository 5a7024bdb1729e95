// The files that a model comes in.
#pragma once

#include "base/text.h"

// Read-only, and valid as long as the context.
typedef struct {
  const uint8_t *data;
  size_t size;
} Bytes;

// `role` says what the file is for, as in "the model".
Bytes file_map(Context *cx, const char *path, const char *role);
// Fails, saying what to do, on a file that is often taken for an ONNX model but is something else.
void refuse_foreign_format(Context *cx, Bytes file);

// The files of weights beside one model. Each is mapped once.
typedef struct {
  const char *folder;      // NULL refuses them all
  const char *model_store; // where the model really lies when it is a link, or NULL
  Table files;
} ExternalFiles;

ExternalFiles external_files_of(Context *cx, const char *model_path);
Bytes external_file(Context *cx, ExternalFiles *external, const char *location);
