// Puts a checkpoint's weights back into the ONNX file that they were trained from.
#pragma once

#include "driver/options.h"

// Returns how many initializers it replaced.
int write_back(Context *cx, const Options *options, const char *checkpoint, const char *output);
