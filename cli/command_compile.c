// `arenac compile`.
#include "cli/commands.h"
#include "cli/signals.h"
#include "driver/driver.h"

int command_compile(Context *cx, const CommandLine *line) {
  context_require(cx, driver_check_output(cx, &line->options, line->output));
  const Plan *plan = model_plan(cx, line);
  Words files;
  signals_hold(cx);
  context_require(cx, driver_build(plan, &line->options, line->output, &files));
  return STATUS_OK;
}
