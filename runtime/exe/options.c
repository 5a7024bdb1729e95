// Parses the executable's command line, and prints its help, from one table.
#include "runtime/exe/options.h"

#include "runtime/exe/report.h"
#include "runtime/formats/element.h"
#include "runtime/formats/spelling.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

typedef enum { FLAG, WORD, WORDS, DIMS, COUNT, STEPS, SEED, FRACTION, SCHEDULE } Kind;

typedef struct {
  const char *name, *argument;
  Kind kind;
  size_t offset;
  const char *help;
  enum { ANY_MODEL, STATE, TRAINING, LOOP } needs;
} Option;

#define AT(member) offsetof(AcOptions, member)
static const Option option_table[] = {
    {"--input", "NAME=FILE", WORDS, AT(inputs), "an input, as .npy, ONNX .pb or raw bytes"},
    {"--data", "DIR", WORD, AT(data), "take the inputs from DIR/input_N.pb or .npy"},
    {"--data-sets", "DIR", WORD, AT(data_sets), "run DIR/test_data_set_0, _1 and so on in turn"},
    {"--dim", "NAME=N", DIMS, AT(dims), "a dimension's size, for random or raw inputs"},
    {"--seed", "N", SEED, AT(seed), "seed the random inputs that are used when none is given"},
    {"--weights", "FILE", WORD, AT(weights), "the weights, if they are not beside the program"},
    {"--lazy-checksum", "", FLAG, AT(lazy_checksum),
     "check each part of the weights when it is first read"},
    {"--threads", "N", COUNT, AT(threads), "use fewer threads than it was compiled for"},
    {"--check", "", FLAG, AT(check), "compare with output_N.pb or .npy of --data"},
    {"--tolerance", "X", FRACTION, AT(tolerance), "the relative L2 error that --check allows"},
    {"--absolute-tolerance", "X", FRACTION, AT(absolute_tolerance),
     "or else the largest error that it allows"},
    {"--replay", "DIR", WORD, AT(replay), "check a replayed CUDA graph on the tensors of DIR"},
    {"--top", "", FLAG, AT(top), "print the position of each output row's largest element"},
    {"--output-dir", "DIR", WORD, AT(output_folder), "write DIR/output_N.npy"},
    {"--save-inputs", "", FLAG, AT(save_inputs), "also write input_N.npy there"},
    {"--dump", "PATTERN", WORDS, AT(dumps),
     "show the tensors that match; with --output-dir, save them"},
    {"--trace", "", FLAG, AT(trace), "print ALLOC and FREE lines as the run reaches them"},
    {"--chrome-trace", "FILE", WORD, AT(chrome_trace),
     "write a run's steps and live bytes, for Perfetto"},
    {"--memory", "", FLAG, AT(memory), "set planned beside observed memory"},
    {"--poison", "", FLAG, AT(poison), "keep the dead parts of the arena full of NaN"},
    {"--bench", "N", COUNT, AT(bench), "time N runs"},
    {"--profile", "", FLAG, AT(profile), "time each step"},
    {"--time-engines", "", FLAG, AT(time_engines),
     "on CUDA, time a few engines and take the quickest"},
    {"--details", "", FLAG, AT(details), "add shapes to --trace, and every row to --memory"},
    {"--json", "", FLAG, AT(json), "print one JSON object in place of the tables"},
    {"--help", "", FLAG, AT(help), "print this"},
    {"--load-state", "FILE", WORD, AT(load_state), "start from a saved state", STATE},
    {"--save-state", "FILE", WORD, AT(save_state), "write the state as safetensors at the end",
     STATE},
    {"--save", "FILE", WORD, AT(save), "write a safetensors checkpoint at the end", TRAINING},
    {"--resume", "FILE", WORD, AT(resume), "go on from a checkpoint", TRAINING},
    {"--start-from", "FILE", WORD, AT(start_from), "take only the weights of one", TRAINING},
    {"--learning-rate", "X", FRACTION, AT(learning_rate), "in place of the compiled one", TRAINING},
    {"--momentum", "X", FRACTION, AT(momentum), "likewise", TRAINING},
    {"--weight-decay", "X", FRACTION, AT(weight_decay), "likewise", TRAINING},
    {"--epochs", "N", COUNT, AT(epochs), "train on the inputs as arrays of samples", TRAINING},
    {"--steps", "N", COUNT, AT(steps), "stop once N steps of them have been taken", LOOP},
    {"--in-order", "", FLAG, AT(in_order), "do not shuffle the samples by --seed", LOOP},
    {"--schedule", "NAME", SCHEDULE, AT(schedule), "the rate: constant, cosine or linear", LOOP},
    {"--warmup", "N", STEPS, AT(warmup), "raise the rate over the first N steps", LOOP},
    {"--save-every", "N", COUNT, AT(save_every), "also write --save after every N steps", LOOP},
    {0},
};

enum { MAX_RUNS = 100000000 };

static bool suits(const Option *option, const AcModel *model) {
  if (option->needs == STATE) return model->description.state_count && !model->trains;
  return option->needs == ANY_MODEL || model->trains;
}

static const Option *find_option(const char *word, AcError *error) {
  char name[64];
  snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
  if (!strcmp(word, "-h")) snprintf(name, sizeof name, "--help");
  AcGuess guess = {.typed = name};
  for (const Option *option = option_table; option->name; option++) {
    if (!strcmp(option->name, name)) return option;
    ac_guess_consider(&guess, option->name);
  }
  if (word[0] != '-')
    ac_error(error, "unexpected argument '%s'; an input is given as --input NAME=FILE", word);
  else if (guess.best)
    ac_error(error, "unknown option %s; did you mean %s?", name, guess.best);
  else
    ac_error(error, "unknown option %s; see --help", name);
  return NULL;
}

int64_t ac_options_dim_size(const char *word) {
  const char *equals = strrchr(word, '=');
  if (!equals || !isdigit((unsigned char)equals[1])) return AC_NONE;
  char *end;
  int64_t size = strtoll(equals + 1, &end, 10);
  return *end ? AC_NONE : size;
}

const char *ac_schedule_name(int schedule) {
  static const char *const names[AC_SCHEDULE_COUNT] = {"constant", "cosine", "linear"};
  return names[schedule];
}

int ac_schedule_named(const char *name) {
  for (int schedule = 0; schedule < AC_SCHEDULE_COUNT; schedule++)
    if (!strcmp(name, ac_schedule_name(schedule))) return schedule;
  return AC_NONE;
}

static bool store(const Option *option, const char *value, void *field, AcError *error) {
  char *end;
  errno = 0;
  switch (option->kind) {
  case FLAG: *(bool *)field = true; return true;
  case WORD: *(const char **)field = value; return true;
  case WORDS:
  case DIMS: {
    AcWords *words = field;
    words->items[words->count++] = value;
    return option->kind == WORDS || ac_options_dim_size(value) != AC_NONE ||
           ac_error(error, "--dim takes a name and a size, as in length=16, not '%s'", value);
  }
  case FRACTION: {
    double number = *(double *)field = strtod(value, &end);
    return (!*end && number >= 0) ||
           ac_error(error, "%s takes a number of at least 0, not '%s'", option->name, value);
  }
  case SCHEDULE:
    return (*(int *)field = ac_schedule_named(value)) != AC_NONE ||
           ac_error(error, "--schedule takes constant, cosine or linear, not '%s'", value);
  default: {
    const int least = option->kind == STEPS ? 0 : 1;
    int64_t number = *(int64_t *)field = strtoll(value, &end, 10);
    if (!*end && !errno && (option->kind == SEED || (number >= least && number <= MAX_RUNS)))
      return true;
    if (option->kind == SEED) return ac_error(error, "--seed takes an integer, not '%s'", value);
    return ac_error(error, "%s takes a count from %d to %d, not '%s'", option->name, least,
                    MAX_RUNS, value);
  }
  }
}

static bool check_combination(const AcOptions *options, AcError *error) {
  if (options->data && options->data_sets)
    return ac_error(error, "give --data or --data-sets, not both");
  if (options->check && !options->data && !options->data_sets)
    return ac_error(
        error, "--check needs --data DIR, which holds the expected outputs, or --data-sets DIR");
  bool compares = options->check || options->replay;
  if (options->tolerance >= 0 && !compares)
    return ac_error(error, "--tolerance needs --check or --replay");
  if (options->absolute_tolerance >= 0 && !compares)
    return ac_error(error, "--absolute-tolerance needs --check or --replay");
  if (options->details && !options->trace && !options->memory)
    return ac_error(error, "--details needs --trace or --memory");
  if (options->save_inputs && !options->output_folder)
    return ac_error(error, "--save-inputs needs --output-dir DIR");
  return true;
}

static bool check_training(const AcOptions *options, const char *loop_option, AcError *error) {
  if (options->resume && options->start_from)
    return ac_error(error, "give --resume or --start-from, not both");
  if (!options->epochs) return !loop_option || ac_error(error, "%s needs --epochs N", loop_option);
  if (options->save_every && !options->save)
    return ac_error(error, "--save-every needs --save FILE");
  if (options->data_sets || options->check || options->replay || options->top || options->bench ||
      options->output_folder || options->profile || options->chrome_trace || options->time_engines)
    return ac_error(error, "of the options that look at a run, --epochs takes only --memory, "
                           "--trace, --poison and --dump, for its first step");
  return options->data || options->inputs.count ||
         ac_error(error, "--epochs needs the samples: --input NAME=FILE.npy for each input, or "
                         "--data DIR");
}

bool ac_options_parse(int argc, char **argv, const AcModel *model, AcOptions *out, AcError *error) {
  *out = (AcOptions){.program = argc ? argv[0] : "model",
                     .tolerance = -1,
                     .absolute_tolerance = -1,
                     .learning_rate = -1,
                     .momentum = -1,
                     .weight_decay = -1,
                     .warmup = AC_NONE,
                     .schedule = AC_NONE};
  const char *loop_option = NULL;
  out->inputs.items = calloc((size_t)argc + 1, sizeof(char *));
  out->dumps.items = calloc((size_t)argc + 1, sizeof(char *));
  out->dims.items = calloc((size_t)argc + 1, sizeof(char *));
  if (!out->inputs.items || !out->dumps.items || !out->dims.items)
    return ac_error(error, "out of memory");

  for (int i = 1; i < argc; i++) {
    const Option *option = find_option(argv[i], error);
    if (!option) return false;
    if (!suits(option, model))
      return ac_error(error, "%s needs a model that was compiled with %s", option->name,
                      option->needs == STATE ? "--state, and not for training" : "--train");
    if (option->needs == LOOP) loop_option = option->name;
    out->has_seed |= option->kind == SEED;
    const char *equals = strchr(argv[i], '='), *value = equals ? equals + 1 : "";
    if (option->kind == FLAG && equals) return ac_error(error, "%s takes no value", option->name);
    if (option->kind != FLAG && !equals && i + 1 < argc) value = argv[++i];
    if (option->kind != FLAG && !*value)
      return ac_error(error, "%s needs a value: %s", option->name, option->argument);
    if (!store(option, value, (char *)out + option->offset, error)) return false;
  }
  if (out->threads > model->threads)
    return ac_error(error,
                    "--threads %" PRId64 " is more than the %d that the model was compiled for",
                    out->threads, model->threads);
  return out->help || (check_combination(out, error) && check_training(out, loop_option, error));
}

bool ac_options_ask_for_nothing(const AcOptions *options) {
  return !options->check && !options->top && !options->output_folder && !options->dumps.count &&
         !options->trace && !options->memory && !options->bench && !options->profile &&
         !options->chrome_trace && !options->replay && !options->time_engines;
}

void ac_options_free(AcOptions *options) {
  free((void *)options->dims.items);
  free((void *)options->inputs.items);
  free((void *)options->dumps.items);
}

static void print_tensor(const arenac_tensor *tensor, const arenac_axis *axes, const char *bound) {
  printf("  ");
  ac_print_name(stdout, tensor->name);
  printf(": %s%s[", bound, ac_type_name((AcType)tensor->type));
  for (int axis = 0; axis < tensor->rank; axis++)
    printf("%s%s", axis ? "," : "", axes[axis].formula);
  printf("]\n");
}

static void print_dimensions(const AcModel *model, const char *heading, bool depend_on_data) {
  for (size_t i = 0; i < model->shapes.dimension_count; i++) {
    const arenac_dimension *dimension = &model->shapes.dimensions[i];
    if (dimension->depends_on_data != depend_on_data || !model->sizes[i].is_certain) continue;
    printf("%s  ", heading);
    heading = "";
    ac_print_name(stdout, dimension->name);
    printf(": %" PRId64 "..%" PRId64 "\n", dimension->least, dimension->largest);
  }
}

static void print_states(const AcModel *model) {
  const arenac_description *description = &model->description;
  int64_t bytes[ARENAC_SETTING + 1] = {0};
  const char *heading = ac_model_grows(model) ? "States, with the axis that grows first:\n"
                                              : "States, which start as zeros:\n";
  for (size_t i = 0; i < description->state_count; i++) {
    const int32_t role = model->trains ? model->roles[i].role : ARENAC_CARRIED;
    bytes[role] += (int64_t)description->states[i].bytes;
    if (role != ARENAC_CARRIED) continue;
    printf("%s", heading);
    heading = "";
    print_tensor(&description->states[i], model->shapes.states[i], "");
  }
  if (model->trains)
    printf("A run is a training step, on %s of weights with %s of optimizer state.\n",
           ac_label_size(bytes[ARENAC_WEIGHT]).chars, ac_label_size(bytes[ARENAC_OPTIMIZER]).chars);
}

void ac_options_print_help(const AcOptions *options, const AcModel *model) {
  printf("Usage: %s [OPTIONS]\n\nRuns the model '", options->program);
  ac_print_name(stdout, model->name);
  printf("', compiled by arenac.\n\nInputs:\n");
  const arenac_description *description = &model->description;
  for (size_t i = 0; i < description->input_count; i++)
    print_tensor(&description->inputs[i], model->shapes.inputs[i], "");
  printf("Outputs:\n");
  for (int i = 0; i < model->own_output_count; i++)
    print_tensor(&description->outputs[i], model->shapes.outputs[i],
                 model->outputs[i].extent_output == AC_NONE ? "" : "at most ");
  print_states(model);
  print_dimensions(model, "Dimensions:\n", false);
  print_dimensions(model, "Sizes that depend on the data:\n", true);
  printf("\nOptions:\n");
  for (const Option *option = option_table; option->name; option++)
    if (suits(option, model))
      printf("  %s %-*s %s\n", option->name, 21 - (int)strlen(option->name), option->argument,
             option->help);
}
