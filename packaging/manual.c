// Prints the man page or the bash completion, from the tables that the compiler parses its command
// line with. It runs at build time, so neither can fall behind.
#include "cli/option_table.h"

#include <string.h>

// Lines of text, with what roff would take for markup escaped.
static void print_roff(const char *text) {
  for (bool line_starts = true; *text; line_starts = *text++ == '\n') {
    if (line_starts && (*text == '.' || *text == '\'')) fputs("\\&", stdout);
    if (*text == '-' || *text == '\\' || *text == '\'')
      fputs(*text == '-' ? "\\-" : *text == '\\' ? "\\e" : "\\(aq", stdout);
    else
      putchar(*text);
  }
}

static void print_option(const Option *option) {
  fputs(".TP\n\\fB", stdout);
  print_roff(option->name);
  if (option->alias) fputs("\\fR, \\fB", stdout), print_roff(option->alias);
  if (option->argument) fputs(" \\fI", stdout), print_roff(option->argument);
  fputs("\\fR\n", stdout);
  print_roff(option->help);
  const char *separator = "\n(";
  for (Command command = 0; command < COMMAND_NONE && !option_serves(option, COMMAND_NONE);
       command++) {
    if (!option_serves(option, command)) continue;
    printf("%s%s", separator, command_table[command].name);
    separator = ", ";
  }
  puts(option_serves(option, COMMAND_NONE) ? "" : ")");
}

static void print_man_page(const char *version) {
  printf(".TH ARENAC 1 \"\" \"arenac %s\"\n.SH NAME\n"
         "arenac \\- compile an ONNX model to run in one planned buffer\n"
         ".SH SYNOPSIS\n.B arenac\n.I COMMAND\n[\\fIFILE\\fR] [\\fIOPTION\\fR...]\n.SH COMMANDS\n",
         version);
  for (Command command = 0; command < COMMAND_NONE; command++) {
    const CommandInfo *info = &command_table[command];
    printf(".TP\n\\fB%s\\fR \\fI%s\\fR\n", info->name, info->operand ? info->operand : "");
    print_roff(info->summary);
    puts(".");
  }
  puts(".SH OPTIONS\nA \\fISIZE\\fR is bytes, or a number with KiB, MiB, GiB, kB, MB or GB.\n"
       "A compiled executable lists its own options under \\fB\\-\\-help\\fR.");
  for (const Option *option = option_table; option->name; option++) print_option(option);
  puts(".SH EXAMPLES\n.nf");
  for (Command command = 0; command < COMMAND_NONE; command++)
    print_roff(command_table[command].examples);
  puts(
      ".fi\n.SH EXIT STATUS\n"
      "0 when done, 1 for bad input or a failed check, 2 for bad usage, and 3 when a limit was not met.\n"
      ".SH SEE ALSO\nThe manual, in \\fIshare/doc/arenac\\fR under the installation's prefix.");
}

// The words of an argument such as "min|fast|SIZE" that stand for themselves.
static void print_choices(const char *argument) {
  for (const char *word = argument; *word; word += *word == '|') {
    const int length = (int)strcspn(word, "|");
    if (*word >= 'a' && *word <= 'z') printf(" %.*s", length, word);
    word += length;
  }
}

static void print_completion(void) {
  puts("# Completion for arenac. Where it offers nothing, bash offers files.\n"
       "_arenac() {\n  local words\n  case ${COMP_WORDS[COMP_CWORD - 1]} in");
  for (const Option *option = option_table; option->name; option++) {
    if (!option->argument || !strchr(option->argument, '|')) continue;
    printf("    %s) words='", option->name);
    print_choices(option->argument);
    puts("' ;;");
  }
  fputs("  esac\n  if ((COMP_CWORD == 1)); then\n    words='--help --version", stdout);
  for (Command command = 0; command < COMMAND_NONE; command++)
    printf(" %s", command_table[command].name);
  puts("'\n  elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then\n    case ${COMP_WORDS[1]} in");
  for (Command command = 0; command < COMMAND_NONE; command++) {
    printf("      %s) words='", command_table[command].name);
    for (const Option *option = option_table; option->name; option++)
      if (option_serves(option, command)) printf(" %s", option->name);
    puts("' ;;");
  }
  puts("    esac\n  fi\n"
       "  mapfile -t COMPREPLY < <(compgen -W \"${words:-}\" -- \"${COMP_WORDS[COMP_CWORD]}\")\n"
       "}\ncomplete -o default -F _arenac arenac");
}

int main(int argc, char **argv) {
  if (argc == 3 && strcmp(argv[1], "man") == 0)
    print_man_page(argv[2]);
  else if (argc == 2 && strcmp(argv[1], "bash") == 0)
    print_completion();
  else
    return fputs("usage: manual man VERSION | bash\n", stderr), STATUS_BAD_USAGE;
  return fflush(stdout) ? STATUS_BAD_INPUT : STATUS_OK;
}
