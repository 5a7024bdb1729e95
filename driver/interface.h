#pragma once

#include "codegen/interface/interface.h"
#include "driver/options.h"

void interface_carry_states(Graph *graph, const Options *options);
const char *interface_name(Context *cx, const Options *options);
