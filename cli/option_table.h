// Every command and option of the compiler as a row of a table. The parser and the help read these.
#pragma once

#include "cli/command_line.h"

typedef struct {
  const char *name, *operand; // `operand` is NULL if it takes none
  const char *summary, *examples;
} CommandInfo;

extern const CommandInfo command_table[COMMAND_NONE];

typedef struct Option Option;

// One use of an option.
typedef struct {
  Context *cx;
  const Option *option;
  const char *value; // NULL for a flag
  CommandLine *line;
} Setting;

struct Option {
  const char *name, *alias;
  const char *argument; // as the help shows it; NULL for a flag
  unsigned commands;    // those that take it, one bit each
  void (*apply)(const Setting *setting);
  size_t offset; // in CommandLine, for an `apply` that serves several rows
  const char *help;
};

extern const Option option_table[]; // ends with a row of zeros

static inline bool option_serves(const Option *option, Command command) {
  return option->commands >> command & 1;
}

// Bytes, or a number with a unit such as MiB or kB. `option` is blamed on failure.
int64_t option_parse_size(Context *cx, const char *option, const char *text);
