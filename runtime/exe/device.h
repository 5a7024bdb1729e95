// What the executable needs of the place where a model runs. Each executable links one
// implementation: runtime/exe/cpu_device.c, or that of runtime/cuda.
#pragma once

#include "runtime/abi/model.h"
#include "runtime/abi/run.h"
#include "runtime/formats/error.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  AcRun run;
  char *io;         // the model's io_bytes, aligned like the arena
  const char *name; // "CPU", or the card's
  bool is_host;     // whether the host may use the device's addresses directly
  bool is_emulated;
  int weights_file; // a descriptor, which the caller sets before opening, for streaming from
  void *state;      // the implementation's own
} AcDevice;

// Fills in a zeroed `device`, but for the run's inputs, outputs and observer. `weights` is the
// host's read-only copy of them all, which stays mapped. The fault starts as zero.
bool ac_device_open(AcDevice *device, const AcModel *model, const void *weights, AcError *error);
// Calls ac_model_prepare, once the run's inputs and outputs point into `io`.
bool ac_device_prepare(AcDevice *device, AcError *error);
// Also after an open that failed, or none.
void ac_device_close(AcDevice *device);

// Both wait for earlier work, and are complete on return. An observer may call them.
bool ac_device_upload(AcDevice *device, void *to, const void *from, size_t size, AcError *error);
bool ac_device_download(AcDevice *device, void *to, const void *from, size_t size, AcError *error);

// Starts one run. With an observer it calls ac_model_run; without, it may replay a recording.
bool ac_device_run(AcDevice *device, AcError *error);
// Waits for all work so far, and reports any of it that failed. An observer may call it.
bool ac_device_synchronize(AcDevice *device, AcError *error);

// How many times the device's memory has been allocated so far; AC_NONE if that cannot be seen.
int64_t ac_device_allocations(AcDevice *device);
// What was chosen at start-up to run a step, such as a cuDNN engine; NULL if nothing was.
const char *ac_device_engine(AcDevice *device, int step);

// A line of --memory that only this device has.
typedef struct {
  const char *label;       // "cuDNN handle"
  const char *key;         // of `actual` in --json: "device_bytes"
  int64_t planned, actual; // `planned` may be AC_NONE
} AcMemoryRow;

enum { AC_MAX_MEMORY_ROWS = 12 };
// Returns how many rows it wrote. It is called after the runs.
int ac_device_memory(AcDevice *device, AcMemoryRow out_rows[AC_MAX_MEMORY_ROWS]);

#ifdef __cplusplus
}
#endif
