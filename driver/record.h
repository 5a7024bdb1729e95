// One run of an executable on the user's inputs, which saves them and its outputs.
#pragma once

#include "driver/options.h"

// `arguments` are the user's, and name files from the working folder. Without them the inputs are
// the sample's, or random. `folder` is made, and suits the executable's --data. What the run says
// of its errors goes to the log. Returns its status, as process_wait does.
int record_run(Context *cx, const Options *options, const char *program, Words arguments,
               const char *folder);
