// Measures the choices that the cost model otherwise makes. See docs/tuning.md.
#pragma once

#include "driver/options.h"

typedef struct {
  const char *file; // the text of the tuning file
  int changes;      // from the untuned plan
  double speedup;
  int64_t arena_bytes;
} Tuned;

Tuned tuner_run(Context *cx, const Options *options, Words arguments, FILE *verdicts);
