// The executable's command line.
#pragma once

#include "runtime/abi/model.h"
#include "runtime/formats/error.h"

typedef struct {
  const char **items;
  int count;
} AcWords;

typedef struct {
  const char *program;
  AcWords inputs; // each NAME=FILE, or FILE for a model's only input
  AcWords dumps;  // patterns
  AcWords dims;   // each NAME=N
  const char *data, *data_sets, *replay, *output_folder, *weights, *chrome_trace;
  double tolerance, absolute_tolerance; // negative for those of each output's type
  int64_t seed, bench;
  bool check, top, save_inputs, trace, memory, poison, profile, time_engines, details, json, help;
} AcOptions;

// The options are to be freed whether or not this fails.
bool ac_options_parse(int argc, char **argv, AcOptions *out, AcError *error);
bool ac_options_ask_for_nothing(const AcOptions *options); // so the outputs are summarised
// The N of a word of `dims`, or AC_NONE if it has none.
int64_t ac_options_dim_size(const char *word);
void ac_options_free(AcOptions *options);
void ac_options_print_help(const AcOptions *options, const AcModel *model);
