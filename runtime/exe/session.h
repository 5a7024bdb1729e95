// One invocation of the executable: the model, the device that it is loaded on, and the options.
// Functions that take a session and return false leave the cause in its error.
#pragma once

#include "runtime/exe/device.h"
#include "runtime/exe/options.h"
#include "runtime/exe/report.h"
#include "runtime/formats/mapping.h"
#include "runtime/formats/tensor_file.h"

#include <sys/stat.h>

typedef struct {
  const AcModel *model;
  const AcOptions *options;
  AcError error;
  AcDevice device;
  AcMapping weights;
  struct stat weights_as_opened;
  // The host's side of the io and the arena: the device's own memory, or else copies of it. The
  // arena is copied only once something looks at it.
  char *io, *arena;
  void **ports; // the device's addresses of the inputs, and then of the results
  FILE *events; // takes --trace and --dump, so that --json has standard output to itself
  AcJson json;
} AcSession;

// `session` starts with its model and options alone. It is to be closed even if this fails.
bool ac_session_open(AcSession *session);
void ac_session_close(AcSession *session);
void ac_session_note(const AcSession *session, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// Zeroed, and NULL only on failure.
void *ac_session_allocate(AcSession *session, int64_t count, size_t size);

// Runs the model once and waits for it. `observe` may be NULL.
bool ac_session_run(AcSession *session, void (*observe)(AcRun *, int), void *observer);
// Fails if a run so far has met a bad index or failed a check.
bool ac_session_check_fault(AcSession *session);

// Brings a range of the arena or the io up to date on the host, and returns the host's address of
// the start of that space; NULL on failure.
char *ac_session_fetch(AcSession *session, AcSpace space, int64_t offset, int64_t size);
// The reverse, after the host has written there.
bool ac_session_publish(AcSession *session, AcSpace space, int64_t offset, int64_t size);

// weights.c
bool ac_weights_open(AcSession *session, const void **out_weights);
bool ac_weights_check_unchanged(AcSession *session);

// inputs.c
bool ac_inputs_load(AcSession *session);
// Finds STEM_N.pb or STEM_N.npy in the folder of --data.
bool ac_data_find(AcSession *session, const char *stem, int number, AcPath *out);
// Reads a tensor file that must have `shape` into `out`, in row-major order and as `type`.
bool ac_tensor_load(AcSession *session, const char *path, AcType type, const AcShape *shape,
                    void *out);

// outputs.c
bool ac_outputs_save(AcSession *session);
bool ac_outputs_report(AcSession *session, bool summarize);
