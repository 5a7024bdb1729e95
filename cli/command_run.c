// `arenac run` and `arenac verify`, which build an executable in a scratch folder and start it.
#include "base/files.h"
#include "base/process.h"
#include "cli/commands.h"
#include "driver/build.h"
#include "driver/planning.h"
#include "driver/verify.h"

#include <signal.h>
#include <string.h>

// A shell reports death by a signal as this plus the signal's number.
enum { SIGNAL_STATUS = 128 };

static int wait_for(Context *cx, pid_t child) {
  int status;
  while (process_wait(cx, &status) != child) continue;
  if (status >= 0) return status;
  if (-status != SIGPIPE && -status != SIGINT)
    fprintf(stderr, "error: the run was ended by signal %d (%s)\n", -status, strsignal(-status));
  return SIGNAL_STATUS - status;
}

static int build_and_run(const Plan *plan, const Options *options, const char *scratch,
                         Words arguments, const char *output) {
  Context *cx = plan->graph->cx;
  build_executable(plan, options, scratch);
  Launch launch = {.program = path_join(cx, scratch, PROGRAM_NAME), .output = output};
  PUSH(cx, &launch.words, options_model_stem(cx, options));
  words_append(cx, &launch.words, arguments);
  return wait_for(cx, process_start(cx, &launch));
}

int command_run(Context *cx, const CommandLine *line) {
  const Options *options = &line->options;
  const Plan *plan = model_plan(cx, line);
  return build_and_run(plan, options, folder_create_scratch(cx, NULL), line->passed_on, NULL);
}

typedef struct {
  const Plan *plan;
  const Options *options;
  const char *tensors;
  double tolerance;
} Comparison;

static int compare(Context *cx, void *argument) {
  const Comparison *job = argument;
  Graph *reference = import_model_again(cx, job->options);
  Text verdict = text_new(cx);
  bool agrees = verify_run(job->plan, reference, job->tensors, job->tolerance, &verdict);
  fputs(text_string(&verdict), stdout);
  return agrees ? STATUS_OK : STATUS_BAD_INPUT;
}

int command_verify(Context *cx, const CommandLine *line) {
  const Options *options = &line->options;
  const Plan *plan = model_plan(cx, line);
  const char *scratch = folder_create_scratch(cx, NULL);
  Comparison job = {plan, options, path_join(cx, scratch, "tensors"), line->tolerance};
  Words arguments = {0};
  if (options->import.sample_folder)
    ADD_WORDS(cx, &arguments, "--data", options->import.sample_folder);
  words_append(cx, &arguments, line->passed_on);
  ADD_WORDS(cx, &arguments, "--dump", "*", "--save-inputs", "--output-dir", job.tensors);
  int status = build_and_run(plan, options, scratch, arguments, path_join(cx, scratch, "dump.txt"));
  // The evaluator may take minutes and never looks for signals, so it gets a process of its own.
  return status ? status : wait_for(cx, process_fork(cx, compare, &job));
}
