// `arenac compile`.
#include "cli/commands.h"
#include "cli/signals.h"
#include "driver/driver.h"
#include "report/plan_json.h"

int command_compile(Context *cx, const CommandLine *line) {
  context_require(cx, driver_check_output(cx, &line->options, line->output));
  const Report *report = model_report(cx, line);
  Words files;
  signals_hold(cx);
  context_require(cx, driver_build(report->plan, &line->options, line->output, &files));
  Text json = text_new(cx);
  if (line->json) plan_json_print(report, &json);
  fputs(text_string(&json), stdout);
  return STATUS_OK;
}
