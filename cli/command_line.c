// Walks the command line against the tables of option_table.c, and prints the help from them.
#include "cli/command_line.h"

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
static int take_option(Context *cx, CommandLine *line, const char *word, const char *next) {
  const char *equals = starts_with(word, "--") ? strchr(word, '=') : NULL;
  const char *name = equals ? pool_format(cx, "%.*s", (int)(equals - word), word) : word;
  const Option *option = option_table;
  while (option->name && !(is_called(option, name) && option_serves(option, line->command)))
    option++;
  if (!option->name) reject_option(cx, line->command, name);

  Setting setting = {cx, option, equals ? equals + 1 : option->argument ? next : NULL, line};
  if (!option->argument && equals) fail_with(cx, STATUS_BAD_USAGE, "%s takes no value", name);
  // A forgotten value must not turn the next option into the name of a file.
  if (option->argument &&
      (!setting.value || !*setting.value || (!equals && starts_with(next, "--"))))
    fail_with(cx, STATUS_BAD_USAGE, "%s needs a value: %s", name, option->argument);
  option->apply(&setting);
  return option->argument && !equals ? 2 : 1;
}

static void take_command(Context *cx, CommandLine *line, const char *word) {
  if (!strcmp(word, "help")) {
    line->help = true;
    return;
  }
  if (ends_with(word, ".onnx"))
    fail_with(cx, STATUS_BAD_USAGE, "a command comes first, as in 'arenac compile %s'", word);
  Words names = {0};
  for (Command command = 0; command < COMMAND_NONE; command++)
    PUSH(cx, &names, command_table[command].name);
  line->command = (Command)words_choose(cx, "command", names, word);
}

static bool passes_words_on(Command command) {
  return command == COMMAND_RUN || command == COMMAND_VERIFY || command == COMMAND_TUNE;
}

static void take_operand(Context *cx, CommandLine *line, const char *word) {
  if (line->command == COMMAND_NONE)
    take_command(cx, line, word);
  else if (line->input || !command_table[line->command].operand)
    fail_with(cx, STATUS_BAD_USAGE, "unexpected argument '%s'", quote_for_terminal(cx, word));
  else
    line->input = word;
}

static void check_combination(Context *cx, const CommandLine *line) {
  if (line->command == COMMAND_NONE)
    fail_with(cx, STATUS_BAD_USAGE, "no command was given; 'arenac --help' lists them");
  const CommandInfo *command = &command_table[line->command];
  if (command->operand && !line->input)
    fail_with(cx, STATUS_BAD_USAGE, "a file is missing: arenac %s %s", command->name,
              command->operand);
  const Options *options = &line->options;
  options_check(cx, options);
  bool builds_executable = line->command == COMMAND_COMPILE && options->emit == EMIT_EXECUTABLE;
  if (builds_executable && options->name)
    fail_with(cx, STATUS_BAD_USAGE, "--name needs --emit lib or --emit source");
  bool limited = options->pipeline.limits_arena || options->pipeline.limits_total;
  if (line->tradeoff && (limited || line->csv || line->html || line->dot || line->why.count))
    fail_with(cx, STATUS_BAD_USAGE,
              "--tradeoff lists many plans, so it goes with none of "
              "--max-arena, --budget, --csv, --html, --dot and --why");
  int printed = line->json + (line->csv && !strcmp(line->csv, "-")) +
                (line->html && !strcmp(line->html, "-")) + (line->dot && !strcmp(line->dot, "-"));
  if (printed > 1) fail_with(cx, STATUS_BAD_USAGE, "only one report can go to standard output");
}

CommandLine command_line_parse(Context *cx, int argc, char **argv) {
  CommandLine line = {options_default(), COMMAND_NONE, .pack.timeout = PACK_DEFAULT_TIMEOUT};
  int at = 1;
  while (at < argc && strcmp(argv[at], "--") != 0) {
    if (argv[at][0] == '-' && argv[at][1])
      at += take_option(cx, &line, argv[at], argv[at + 1]);
    else
      take_operand(cx, &line, argv[at++]);
  }
  while (++at < argc) {
    if (passes_words_on(line.command))
      PUSH(cx, &line.passed_on, argv[at]);
    else
      take_operand(cx, &line, argv[at]);
  }
  if (!line.help && !line.version) check_combination(cx, &line);
  line.options.model = line.input;
  return line;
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

void command_line_print_help(Command command, Text *out) {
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
