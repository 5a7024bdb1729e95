// The commands that take a model. Each returns the process's exit status, or fails.
#pragma once

#include "cli/options.h"

int command_compile(Context *cx, const Options *options);
int command_run(Context *cx, const Options *options);
int command_plan(Context *cx, const Options *options);
int command_verify(Context *cx, const Options *options);
int command_tune(Context *cx, const Options *options);

// What they all begin with: imports and plans the model, and explains it as the options ask.
Plan *model_plan(Context *cx, const Options *options);
Graph *model_import(Context *cx, const Options *options);
Graph *model_import_again(Context *cx, const Options *options); // without repeating its notes
// The model's file name without its folder or ".onnx".
const char *model_stem(Context *cx, const Options *options);
// Fails if writing `path` would overwrite the model.
void model_protect(Context *cx, const Options *options, const char *path);
