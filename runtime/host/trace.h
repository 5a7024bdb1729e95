// The ALLOC, FREE and SIZE lines, and names as they are written there.
#pragma once

#include "runtime/host/lifetimes.h"

#include <stdio.h>

void ac_print_name(FILE *out, const char *name); // with control bytes as \xNN
// The details are the type, the shape and the module, at the end of the line. A training step's
// lines always have the category, the phase and the module.
void ac_trace_print(FILE *out, const AcLifetimes *lifetimes, const AcBufferInfo *buffer, bool alive,
                    int step, bool has_details);
void ac_trace_print_size(FILE *out, const AcLifetimes *lifetimes, int size, int step);
const char *ac_space_name(AcSpace space);
const char *ac_category_name(AcCategory category); // "weight_gradients"
const char *ac_phase_name(AcPhase phase);
