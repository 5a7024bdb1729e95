// The CPU's side of runtime/abi/load.h: weights are read from their file as the run goes.
#pragma once

#include "runtime/abi/load.h"
#include "runtime/formats/error.h"

// `file` is a descriptor of the weights file, and stays the caller's. NULL when out of memory.
AcLoader *ac_loader_start(int file);
void ac_loader_stop(AcLoader *loader); // takes NULL
// Waits for every load, and fails if any so far has.
bool ac_loader_finish(AcLoader *loader, AcError *error);
int64_t ac_loader_bytes(const AcLoader *loader); // how many have been asked for so far
