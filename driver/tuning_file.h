// The text file that `arenac tune` writes and --tuning reads. docs/tuning.md gives its format.
#pragma once

#include "driver/options.h"
#include "passes/search/tuning.h"

#define TUNING_MAGIC "arenac-tuning "

// The lines that tie a file to the model and the options. `graph` is as imported.
Words tuning_subject(const Graph *graph, const Target *target, const Options *options);
const char *tuning_print(Context *cx, Words subject, const Tuning *tuning);
// Fails, naming the file, if it is damaged, of another version or about another subject.
const Tuning *tuning_read(Context *cx, const char *path, Words subject);
// Those of the file that `options` name. They hold under any limit, so its own may be another.
const Corrections *tuning_read_corrections(const Graph *graph, const Options *options);
