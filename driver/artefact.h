// The files that a compilation leaves for the user.
#pragma once

#include "driver/options.h"

// `output` is the executable, or the folder of a library or of source. NULL names it for the model.

// Fails unless all that would be replaced looks like something that arenac once wrote.
void artefact_check(Context *cx, const Options *options, const char *output);
// Returns the paths of the files. A failure changes none of them.
Words artefact_write(const Plan *plan, const Options *options, const char *output);
