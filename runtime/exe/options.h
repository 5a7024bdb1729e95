// The executable's command line.
#pragma once

#include "runtime/abi/model.h"
#include "runtime/formats/error.h"

typedef struct {
  const char **items;
  int count;
} AcWords;

typedef enum { AC_CONSTANT, AC_COSINE, AC_LINEAR, AC_SCHEDULE_COUNT } AcSchedule;

typedef struct {
  const char *program;
  AcWords inputs; // each NAME=FILE, or FILE for a model's only input
  AcWords dumps;  // patterns
  AcWords dims;   // each NAME=N
  const char *data, *data_sets, *replay, *output_folder, *weights, *chrome_trace;
  const char *load_state, *save_state;
  double tolerance, absolute_tolerance; // negative for those of each output's type
  int64_t seed, bench, threads;
  bool lazy_checksum;
  bool check, top, save_inputs, trace, memory, poison, profile, time_engines, details, json, help;

  // For a training step. A count that was not given is 0, and any other number negative.
  const char *save, *resume, *start_from;
  double learning_rate, momentum, weight_decay;
  int64_t epochs, steps, save_every, warmup;
  int schedule;
  bool has_seed, in_order;
} AcOptions;

// The options are to be freed whether or not this fails.
bool ac_options_parse(int argc, char **argv, const AcModel *model, AcOptions *out, AcError *error);
bool ac_options_ask_for_nothing(const AcOptions *options); // so the outputs are summarised
// The N of a word of `dims`, or AC_NONE if it has none.
int64_t ac_options_dim_size(const char *word);
const char *ac_schedule_name(int schedule);
int ac_schedule_named(const char *name); // or AC_NONE
void ac_options_free(AcOptions *options);
void ac_options_print_help(const AcOptions *options, const AcModel *model);
