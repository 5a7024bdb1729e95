// The commands that take a model. Each returns the process's exit status, or fails.
#pragma once

#include "cli/command_line.h"
#include "report/report.h"

int command_compile(Context *cx, const CommandLine *line);
int command_run(Context *cx, const CommandLine *line);
int command_verify(Context *cx, const CommandLine *line);
int command_tune(Context *cx, const CommandLine *line);
int command_export(Context *cx, const CommandLine *line);
int command_plan(Context *cx, const CommandLine *line);

// What those that compile begin with: imports and plans the model, and explains it as the line
// asks.
const Report *model_report(Context *cx, const CommandLine *line);
