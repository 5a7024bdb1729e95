// `arenac run` and `arenac verify`, which end with the status of the executable that they start.
#include "base/files.h"
#include "base/process.h"
#include "base/scratch.h"
#include "cli/commands.h"
#include "cli/signals.h"
#include "driver/driver.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

// As a shell reports it.
static int exit_status_for(int status) {
  enum { FIRST_FOR_SIGNALS = 128 };
  if (status >= 0) return status;
  if (-status != SIGPIPE && -status != SIGINT)
    fprintf(stderr, "error: the run was ended by signal %d (%s)\n", -status, strsignal(-status));
  return FIRST_FOR_SIGNALS - status;
}

int command_run(Context *cx, const CommandLine *line) {
  const Plan *plan = model_report(cx, line)->plan;
  signals_hold(cx);
  Launch launch = {.program = path_join(cx, scratch_create(cx, NULL), "model")};
  Words files;
  context_require(cx, driver_build(plan, &line->options, launch.program, &files));
  PUSH(cx, &launch.words, options_model_stem(cx, &line->options));
  words_append(cx, &launch.words, line->passed_on);
  fflush(NULL);
  return exit_status_for(process_wait(cx, process_start(cx, &launch)));
}

static int print_verdict(const Plan *plan, const CommandLine *line, const Recording *recording) {
  Verdict verdict;
  const Status status = driver_verify(plan, &line->options, recording, line->tolerance, &verdict);
  if (status != STATUS_OK) {
    fprintf(stderr, "error: %s\n", plan->graph->cx->message);
    return (int)status;
  }
  fputs(verdict.text, stdout);
  const bool is_written = !fflush(stdout);
  if (!is_written) perror("error: cannot write to standard output");
  return is_written && verdict.agrees ? STATUS_OK : STATUS_BAD_INPUT;
}

int command_verify(Context *cx, const CommandLine *line) {
  const Plan *plan = model_report(cx, line)->plan;
  Recording recording;
  signals_hold(cx);
  context_require(cx, driver_record(plan, &line->options, line->passed_on, &recording));
  if (recording.status) return exit_status_for(recording.status);

  // One node may take the evaluator minutes, so it gets a process that a signal ends at once.
  fflush(NULL);
  const pid_t child = fork();
  if (child < 0) fail(cx, "cannot start a process: %s", strerror(errno));
  if (child) return exit_status_for(process_wait(cx, process_adopt(cx, child)));
  signals_release();
  _exit(print_verdict(plan, line, &recording)); // the clean-up is the parent's
}
