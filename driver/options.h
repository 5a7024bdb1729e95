// What a compilation is asked for.
#pragma once

#include "base/words.h"
#include "codegen/codegen.h"
#include "frontend/import.h"
#include "passes/pipeline.h"

typedef enum { EMIT_EXECUTABLE, EMIT_LIBRARY, EMIT_SOURCE } EmitKind;

// In the order in which a budget gives them up.
typedef enum { CUDA_LIBRARY_CUDNN, CUDA_LIBRARY_CUBLAS, CUDA_LIBRARY_COUNT } CudaLibrary;
extern const char *const cuda_library_names[CUDA_LIBRARY_COUNT + 1]; // ends with NULL

typedef struct {
  const char *model; // the ONNX file
  ImportOptions import;
  TargetOptions target;
  PipelineOptions pipeline;
  const char *disabled;                   // as Context.disabled
  int64_t allowances[CUDA_LIBRARY_COUNT]; // the device memory that a budget expects each to take
  const char *tuning;                     // the file to replay, or NULL
  bool narrows_io;                        // float32 inputs, outputs and states become float16
  bool emulate;
  EmitKind emit;
  const char *name;          // of a library, or NULL
  Words states;              // each OUTPUT=INPUT
  Words last_only;           // outputs
  const char *training_flag; // one of those given that need --train, or NULL
} Options;

Options options_default(void);
// Fails with STATUS_BAD_USAGE on options that do not go together.
void options_check(Context *cx, const Options *options);
// The model's file name without its folder or ".onnx".
const char *options_model_stem(Context *cx, const Options *options);
// The prefix of a library's symbols: the name that was given, or else one made from the model's.
const char *options_library_name(Context *cx, const Options *options);
// Fails if writing `path`, which may be NULL, would overwrite the model.
void options_protect_model(Context *cx, const Options *options, const char *path);
