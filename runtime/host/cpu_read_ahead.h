// A thread that reads streamed weights while the run computes. It is only a help: every function
// takes NULL, which is what there is where no thread can be had.
#pragma once

#include "runtime/host/host.h"

AcReadAhead *ac_read_ahead_start(AcHost *host); // whose `fetch` must suit any thread
void ac_read_ahead_stop(AcReadAhead *reader);
// False if the caller has to read them itself.
bool ac_read_ahead_queue(AcReadAhead *reader, void *to, int64_t offset, int64_t bytes);
// Waits for every read, and returns NULL or why one has failed since the last call.
const char *ac_read_ahead_finish(AcReadAhead *reader);
