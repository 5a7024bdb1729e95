// The compiler's command line, parsed.
#pragma once

#include "cli/pack_command.h"
#include "cli/words.h"
#include "codegen/codegen.h"
#include "frontend/import.h"
#include "passes/pipeline.h"

typedef enum {
  COMMAND_COMPILE,
  COMMAND_RUN,
  COMMAND_PLAN,
  COMMAND_VERIFY,
  COMMAND_PACK,
  COMMAND_OPS,
  COMMAND_NONE,
} Command;

typedef enum { EMIT_EXECUTABLE, EMIT_SOURCE } EmitKind;

typedef struct {
  Command command;
  bool help, version;
  const char *input;  // the model, or the CSV file of `pack`
  const char *output; // or NULL
  Words passed_on;    // what follows "--", for the executable

  ImportOptions import;
  TargetOptions target;
  PipelineOptions pipeline;
  const char *disabled; // as Context.disabled
  bool emulate;
  EmitKind emit;

  int verbosity;
  Words why;
  bool json;
  const char *csv, *dot;
  double tolerance; // of `verify`; 0 chooses one by type
  PackCommand pack;
} Options;

// Fails with STATUS_BAD_USAGE.
Options options_parse(Context *cx, int argc, char **argv);
void options_print_help(Command command, Text *out);
// Bytes, or a number with a unit such as MiB or kB. `option` is blamed on failure.
int64_t options_parse_size(Context *cx, const char *option, const char *text);
