// The compiler's command line, parsed.
#pragma once

#include "base/words.h"
#include "cli/pack_command.h"
#include "codegen/codegen.h"
#include "frontend/import.h"
#include "passes/pipeline.h"

typedef enum {
  COMMAND_COMPILE,
  COMMAND_RUN,
  COMMAND_PLAN,
  COMMAND_VERIFY,
  COMMAND_TUNE,
  COMMAND_PACK,
  COMMAND_OPS,
  COMMAND_NONE,
} Command;

typedef enum { EMIT_EXECUTABLE, EMIT_LIBRARY, EMIT_SOURCE } EmitKind;

// In the order in which a budget gives them up.
typedef enum { CUDA_LIBRARY_CUDNN, CUDA_LIBRARY_CUBLAS, CUDA_LIBRARY_COUNT } CudaLibrary;
extern const char *const cuda_library_names[CUDA_LIBRARY_COUNT + 1]; // ends with NULL

typedef struct {
  Command command;
  bool help, version;
  const char *input;  // the model, or the CSV file of `pack`
  const char *output; // or NULL
  Words passed_on;    // what follows "--", for the executable

  ImportOptions import;
  TargetOptions target;
  PipelineOptions pipeline;
  const char *disabled;                   // as Context.disabled
  int64_t allowances[CUDA_LIBRARY_COUNT]; // the device memory that a budget expects each to take
  const char *tuning;                     // the file to replay, or NULL
  bool emulate;
  EmitKind emit;
  const char *name; // of a library, or NULL
  Words states;     // each OUTPUT=INPUT

  int verbosity;
  Words why;
  bool json, tradeoff;
  const char *csv, *dot, *html;
  double tolerance; // of `verify`; 0 chooses one by type
  PackCommand pack;
} Options;

// Fails with STATUS_BAD_USAGE.
Options options_parse(Context *cx, int argc, char **argv);
void options_print_help(Command command, Text *out);
// Bytes, or a number with a unit such as MiB or kB. `option` is blamed on failure.
int64_t options_parse_size(Context *cx, const char *option, const char *text);
