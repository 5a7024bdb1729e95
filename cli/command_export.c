// `arenac export`.
#include "cli/commands.h"
#include "cli/signals.h"
#include "driver/driver.h"

int command_export(Context *cx, const CommandLine *line) {
  if (!line->checkpoint || !line->output)
    fail_with(cx, STATUS_BAD_USAGE,
              "an option is missing: arenac export MODEL.onnx --checkpoint FILE -o TRAINED.onnx");
  int count;
  signals_hold(cx);
  context_require(cx,
                  driver_write_back(cx, &line->options, line->checkpoint, line->output, &count));
  printf("%s: replaced %d initializer%s\n", line->output, count, count == 1 ? "" : "s");
  return STATUS_OK;
}
