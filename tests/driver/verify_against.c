// `arenac verify` with another model for its reference, so that a test can plant a fault in a run.
//
//   verify-against RIGHT.onnx verify FAULTY.onnx [OPTION...]
#include "cli/commands.h"
#include "driver/driver.h"

typedef struct {
  int argc;
  char **argv;
  Verdict verdict;
} Trial;

static void verify_against(Context *cx, void *argument) {
  Trial *trial = argument;
  CommandLine line = command_line_parse(cx, trial->argc - 1, trial->argv + 1);
  const Plan *plan = model_report(cx, &line)->plan;
  Recording recording;
  context_require(cx, driver_record(plan, &line.options, line.passed_on, &recording));
  line.options.model = trial->argv[1];
  context_require(cx,
                  driver_verify(plan, &line.options, &recording, line.tolerance, &trial->verdict));
}

int main(int argc, char **argv) {
  Context *cx = context_create();
  cx->log = stderr;
  Trial trial = {argc, argv};
  const bool has_verdict = context_try(cx, verify_against, &trial) == STATUS_OK;
  fputs(has_verdict ? trial.verdict.text : cx->message, has_verdict ? stdout : stderr);
  context_destroy(cx);
  return has_verdict ? !trial.verdict.agrees : 2;
}
