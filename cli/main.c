// arenac's entry: parses the command line, runs one command, and turns a failure into a message and
// an exit status.
#include "base/process.h"
#include "cli/commands.h"

#include <errno.h>
#include <string.h>

typedef struct {
  int argc;
  char **argv;
  int status;
} Invocation;

static int command_pack(Context *cx, const Options *options) {
  PackCommand pack = options->pack;
  pack.input = options->input;
  pack.output = options->output;
  pack_command_run(cx, &pack);
  return STATUS_OK;
}

static int command_ops(Context *cx, const Options *options) {
  (void)options;
  Text table = text_new(cx);
  import_list_operators(&table);
  fputs(text_string(&table), stdout);
  return STATUS_OK;
}

static int dispatch(Context *cx, const Options *options) {
  static int (*const commands[COMMAND_NONE])(Context *, const Options *) = {
      [COMMAND_COMPILE] = command_compile, [COMMAND_RUN] = command_run,
      [COMMAND_PLAN] = command_plan,       [COMMAND_VERIFY] = command_verify,
      [COMMAND_PACK] = command_pack,       [COMMAND_OPS] = command_ops,
      [COMMAND_TUNE] = command_tune,
  };
  if (!options->help && !options->version) return commands[options->command](cx, options);
  Text text = text_new(cx);
  if (options->help)
    options_print_help(options->command, &text);
  else
    text_print(&text, "arenac %s\n", ARENAC_VERSION);
  fputs(text_string(&text), stdout);
  return STATUS_OK;
}

static void invoke(Context *cx, void *argument) {
  Invocation *invocation = argument;
  Options options = options_parse(cx, invocation->argc, invocation->argv);
  cx->verbosity = options.verbosity;
  cx->disabled = options.disabled;
  invocation->status = dispatch(cx, &options);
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
  Invocation invocation = {argc, argv};
  Status status = context_try(cx, invoke, &invocation);
  if (status != STATUS_OK && !signals_pending()) fprintf(stderr, "error: %s\n", cx->message);
  context_destroy(cx); // a signal that was held ends the process here, after the clean-up
  return status != STATUS_OK ? (int)status : invocation.status;
}
