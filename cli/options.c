// Walks the command line against the tables of option_table.c, and prints the help from them.
#include "cli/option_table.h"

#include <string.h>

static bool is_called(const Option *option, const char *name) {
  return !strcmp(option->name, name) || (option->alias && !strcmp(option->alias, name));
}

static _Noreturn void reject_option(Context *cx, Command command, const char *name) {
  Words own = {0}, takers = {0};
  for (const Option *option = option_table; option->name; option++) {
    if (option_serves(option, command)) PUSH(cx, &own, option->name);
    for (Command other = 0; is_called(option, name) && other < COMMAND_NONE; other++)
      if (option_serves(option, other)) PUSH(cx, &takers, command_table[other].name);
  }
  const char *guess = words_guess(own, name);
  name = quote_for_terminal(cx, name);
  if (takers.count)
    fail_with(cx, STATUS_BAD_USAGE, "%s goes after one of these commands: %s", name,
              words_join(cx, takers, ", "));
  if (guess) fail_with(cx, STATUS_BAD_USAGE, "unknown option %s; did you mean %s?", name, guess);
  if (command == COMMAND_RUN || command == COMMAND_VERIFY)
    fail_with(cx, STATUS_BAD_USAGE,
              "unknown option %s; those of the executable come after '--', as in 'arenac %s "
              "MODEL.onnx -- %s'",
              name, command_table[command].name, name);
  fail_with(cx, STATUS_BAD_USAGE, "unknown option %s; --help lists them", name);
}

// Returns how many words it took.
static int take_option(Context *cx, Options *options, const char *word, const char *next) {
  const char *equals = starts_with(word, "--") ? strchr(word, '=') : NULL;
  const char *name = equals ? pool_format(cx, "%.*s", (int)(equals - word), word) : word;
  const Option *option = option_table;
  while (option->name && !(is_called(option, name) && option_serves(option, options->command)))
    option++;
  if (!option->name) reject_option(cx, options->command, name);

  Setting setting = {cx, option, equals ? equals + 1 : option->argument ? next : NULL, options};
  if (!option->argument && equals) fail_with(cx, STATUS_BAD_USAGE, "%s takes no value", name);
  // A forgotten value must not turn the next option into the name of a file.
  if (option->argument &&
      (!setting.value || !*setting.value || (!equals && starts_with(next, "--"))))
    fail_with(cx, STATUS_BAD_USAGE, "%s needs a value: %s", name, option->argument);
  option->apply(&setting);
  return option->argument && !equals ? 2 : 1;
}

static void take_command(Context *cx, Options *options, const char *word) {
  if (!strcmp(word, "help")) {
    options->help = true;
    return;
  }
  if (ends_with(word, ".onnx"))
    fail_with(cx, STATUS_BAD_USAGE, "a command comes first, as in 'arenac compile %s'", word);
  Words names = {0};
  for (Command command = 0; command < COMMAND_NONE; command++)
    PUSH(cx, &names, command_table[command].name);
  options->command = (Command)option_choose(cx, "command", names, word);
}

static bool passes_words_on(Command command) {
  return command == COMMAND_RUN || command == COMMAND_VERIFY || command == COMMAND_TUNE;
}

static void take_operand(Context *cx, Options *options, const char *word) {
  if (options->command == COMMAND_NONE)
    take_command(cx, options, word);
  else if (options->input || !command_table[options->command].operand)
    fail_with(cx, STATUS_BAD_USAGE, "unexpected argument '%s'", quote_for_terminal(cx, word));
  else
    options->input = word;
}

static void check_combination(Context *cx, const Options *options) {
  if (options->command == COMMAND_NONE)
    fail_with(cx, STATUS_BAD_USAGE, "no command was given; 'arenac --help' lists them");
  const CommandInfo *command = &command_table[options->command];
  if (command->operand && !options->input)
    fail_with(cx, STATUS_BAD_USAGE, "a file is missing: arenac %s %s", command->name,
              command->operand);
  bool is_cuda = options->target.device == DEVICE_CUDA;
  if (options->emulate && !is_cuda)
    fail_with(cx, STATUS_BAD_USAGE, "--emulate needs --target cuda");
  if (options->target.precision != PRECISION_FP32 && !is_cuda)
    fail_with(cx, STATUS_BAD_USAGE, "a --precision other than fp32 needs --target cuda");
  if (options->target.threads > 1 && is_cuda)
    fail_with(cx, STATUS_BAD_USAGE, "--threads needs --target cpu");
  bool builds_executable = options->command == COMMAND_COMPILE && options->emit == EMIT_EXECUTABLE;
  if (builds_executable && (options->name || options->states.count))
    fail_with(cx, STATUS_BAD_USAGE, "--name and --state need --emit lib or --emit source");
  bool limited = options->pipeline.limits_arena || options->pipeline.limits_total;
  if (options->tradeoff && options->tuning)
    fail_with(cx, STATUS_BAD_USAGE, "--tradeoff lists many plans, and --tuning names one");
  if (options->tradeoff &&
      (limited || options->csv || options->html || options->dot || options->why.count))
    fail_with(cx, STATUS_BAD_USAGE,
              "--tradeoff lists many plans, so it goes with none of "
              "--max-arena, --budget, --csv, --html, --dot and --why");
  int printed = options->json + (options->csv && !strcmp(options->csv, "-")) +
                (options->html && !strcmp(options->html, "-")) +
                (options->dot && !strcmp(options->dot, "-"));
  if (printed > 1) fail_with(cx, STATUS_BAD_USAGE, "only one report can go to standard output");
}

Options options_parse(Context *cx, int argc, char **argv) {
  Options options = {
      .command = COMMAND_NONE,
      .target.threads = 1,
      .pack.timeout = PACK_DEFAULT_TIMEOUT,
      .allowances = {[CUDA_LIBRARY_CUDNN] = 256 << 20, [CUDA_LIBRARY_CUBLAS] = 192 << 20},
  };
  int at = 1;
  while (at < argc && strcmp(argv[at], "--") != 0) {
    if (argv[at][0] == '-' && argv[at][1])
      at += take_option(cx, &options, argv[at], argv[at + 1]);
    else
      take_operand(cx, &options, argv[at++]);
  }
  while (++at < argc) {
    if (passes_words_on(options.command))
      PUSH(cx, &options.passed_on, argv[at]);
    else
      take_operand(cx, &options, argv[at]);
  }
  if (!options.help && !options.version) check_combination(cx, &options);
  return options;
}

static void print_overview(Text *out) {
  text_print(out, "arenac compiles an ONNX model to C or CUDA that runs in one planned buffer.\n\n"
                  "Usage: arenac COMMAND [FILE] [OPTIONS]\n\nCommands:\n");
  for (const CommandInfo *command = command_table; command < command_table + COMMAND_NONE;
       command++)
    text_print(out, "  %-8s %-12s %s\n", command->name, command->operand ? command->operand : "",
               command->summary);
  text_print(out, "\n'arenac COMMAND --help' gives a command's options and examples, and "
                  "'arenac --version' the version.\n"
                  "Exit status: 0 done, 1 bad input or a failed check, 2 bad usage, 3 a limit was "
                  "not met.\n");
}

void options_print_help(Command command, Text *out) {
  if (command == COMMAND_NONE) {
    print_overview(out);
    return;
  }
  const CommandInfo *info = &command_table[command];
  text_print(out, "%s.\n\nUsage: arenac %s", info->summary, info->name);
  if (info->operand) text_print(out, " %s [OPTIONS]", info->operand);
  text_print(out, "%s\n\nOptions:\n", passes_words_on(command) ? " [-- EXECUTABLE OPTIONS]" : "");
  for (const Option *option = option_table; option->name; option++)
    if (option_serves(option, command))
      text_print(out, "  %s %-*s %s\n", option->name, 26 - (int)strlen(option->name),
                 option->argument ? option->argument : "", option->help);
  text_print(out, "\nExamples:\n%s", info->examples);
}
