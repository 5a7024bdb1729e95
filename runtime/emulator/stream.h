// How the emulator's calls put work on a stream.
#ifndef ARENAC_RUNTIME_EMULATOR_STREAM_H
#define ARENAC_RUNTIME_EMULATOR_STREAM_H

#include "runtime/emulator/device.h"
#include "runtime/emulator/queue.h"

// Whether work may go on `stream` now. NULL is the legacy default stream.
cudaError_t ac_emu_stream_check(cudaStream_t stream);
// Adds work to a checked stream, or to the graph that it captures, and returns its payload. A graph
// runs it many times, so the payload must hold all that it needs and own nothing.
void *ac_emu_enqueue(cudaStream_t stream, AcEmuRun *run, size_t payload_size);
bool ac_emu_stream_is_capturing(cudaStream_t stream);
// For a call that no capture allows. It ruins the capture in progress, if there is one.
cudaError_t ac_emu_forbid_capture(const char *call);

#endif
