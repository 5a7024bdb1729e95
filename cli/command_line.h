// The compiler's command line, parsed.
#pragma once

#include "cli/pack_command.h"
#include "cli/progress.h"
#include "driver/options.h"

typedef enum {
  COMMAND_COMPILE,
  COMMAND_RUN,
  COMMAND_PLAN,
  COMMAND_VERIFY,
  COMMAND_TUNE,
  COMMAND_EXPORT,
  COMMAND_PACK,
  COMMAND_OPS,
  COMMAND_NONE,
} Command;

typedef struct {
  Options options; // for the driver
  Command command;
  bool help, version;
  const char *input;  // the model, or the CSV file of `pack`
  const char *output; // or NULL
  Words passed_on;    // what follows "--", for the executable

  int verbosity;
  ProgressMode progress;
  Words why;
  bool json, tradeoff, growth;
  const char *csv, *dot, *html;
  double tolerance;       // of `verify`; 0 chooses one by type
  const char *checkpoint; // of `export`
  PackCommand pack;
} CommandLine;

// Fails with STATUS_BAD_USAGE.
CommandLine command_line_parse(Context *cx, int argc, char **argv);
void command_line_print_help(Command command, Text *out);
