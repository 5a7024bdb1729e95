// arenac's entry: parses the command line, runs one command, and turns a failure into a message and
// an exit status.
#include "cli/commands.h"
#include "cli/signals.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

typedef struct {
  int argc;
  char **argv;
  int status;
} Invocation;

static int command_pack(Context *cx, const CommandLine *line) {
  PackCommand pack = line->pack;
  pack.input = line->input;
  pack.output = line->output;
  pack_command_run(cx, &pack);
  return STATUS_OK;
}

static int command_ops(Context *cx, const CommandLine *line) {
  (void)line;
  Text table = text_new(cx);
  import_list_operators(&table);
  fputs(text_string(&table), stdout);
  return STATUS_OK;
}

static int dispatch(Context *cx, const CommandLine *line) {
  static int (*const commands[COMMAND_NONE])(Context *, const CommandLine *) = {
      [COMMAND_COMPILE] = command_compile, [COMMAND_RUN] = command_run,
      [COMMAND_PLAN] = command_plan,       [COMMAND_VERIFY] = command_verify,
      [COMMAND_PACK] = command_pack,       [COMMAND_OPS] = command_ops,
      [COMMAND_TUNE] = command_tune,       [COMMAND_EXPORT] = command_export,
  };
  if (!line->help && !line->version) return commands[line->command](cx, line);
  Text text = text_new(cx);
  if (line->help)
    command_line_print_help(line->command, &text);
  else
    text_print(&text, "arenac %s\n", ARENAC_VERSION);
  fputs(text_string(&text), stdout);
  return STATUS_OK;
}

static void invoke(Context *cx, void *argument) {
  Invocation *invocation = argument;
  CommandLine line = command_line_parse(cx, invocation->argc, invocation->argv);
  cx->verbosity = line.verbosity;
  cx->caller = progress_caller(cx, line.progress);
  invocation->status = dispatch(cx, &line);
  cx->file = cx->place = NULL;
  if (fflush(stdout) || ferror(stdout))
    fail(cx, "cannot write to standard output: %s", strerror(errno));
}

int main(int argc, char **argv) {
  Context *cx = context_create();
  if (!cx) {
    fputs("error: out of memory\n", stderr);
    return STATUS_BAD_INPUT;
  }
  cx->log = stderr;
  signal(SIGCHLD, SIG_DFL); // if it were inherited as ignored, no child could be waited for
  Invocation invocation = {argc, argv};
  Status status = context_try(cx, invoke, &invocation);
  if (status != STATUS_OK && !signals_pending(NULL)) fprintf(stderr, "error: %s\n", cx->message);
  context_destroy(cx); // a signal that was held ends the process here, after the clean-up
  return status != STATUS_OK ? (int)status : invocation.status;
}
