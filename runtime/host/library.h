// What stands behind a model's public header. The generated interface.c gives these functions the
// model's prefix, and linking hides every other name.
//
// A library is library.c and weights.c, one device (cpu.c or cuda.c), and one system (hosted.c or
// freestanding.c). Functions that return false leave a status and a message in the AcLibrary.
#pragma once

#include "runtime/abi/model.h"
#include "runtime/abi/run.h"
#include "runtime/abi/types.h"

#define AC_PUBLIC __attribute__((visibility("default")))

// How the public tensors map onto the ports of the run. Generated.
typedef struct {
  arenac_description description;
  const AcModel *model;
  const int *input_ports, *output_ports, *state_ports;
  bool can_fault; // on CUDA the arena then ends with the fault's word
} AcInterface;

enum { AC_LIBRARY_BYTES = 1024, AC_MESSAGE_BYTES = 384, AC_DEVICE_BYTES = 256 };

// A context is this, and then a pointer for each of the run's inputs and outputs.
typedef struct {
  const void *self; // its own address, while it is open
  const AcInterface *interface;
  AcRun run;
  arenac_options options; // with the memory and the reader that the library chose filled in
  void *allocations[3];
  int allocation_count;
  int32_t fault;
  bool has_file;
  int file;
  int64_t file_changed_at; // in nanoseconds, as it was opened
  arenac_status status;
  char message[AC_MESSAGE_BYTES];
  uint64_t device[AC_DEVICE_BYTES / sizeof(uint64_t)]; // the device's own
} AcLibrary;

_Static_assert(sizeof(AcLibrary) <= AC_LIBRARY_BYTES, "a context must hold it");

arenac_status ac_library_open(void *context, const AcInterface *interface,
                              const arenac_options *options);
arenac_status ac_library_run(void *context, const void *const *inputs, void *const *outputs);
arenac_status ac_library_reset(void *context);
void ac_library_close(void *context);
const char *ac_library_error(const void *context);

// Keeps a call's first failure, as "subject: cause", and returns false.
bool ac_library_fail(AcLibrary *library, arenac_status status, const char *subject,
                     const char *cause);
// Checks the alignment of the caller's `*memory`, or allocates it if it is NULL.
bool ac_library_provide(AcLibrary *library, void **memory, size_t size, const char *name);

// weights.c. Offsets count from the first weight.
bool ac_weights_start(AcLibrary *library); // checks their header
bool ac_weights_read(AcLibrary *library, int64_t offset, void *out, int64_t size);
bool ac_weights_fail(AcLibrary *library, const char *cause);
// Checks them all. Unless they were given in memory, it reads the resident ones into `resident`.
bool ac_weights_verify(AcLibrary *library, void *resident_or_null);

// The device.
bool ac_target_open(AcLibrary *library); // once the arena is there
bool ac_target_run(AcLibrary *library);  // sets `fault`
bool ac_target_zero(AcLibrary *library, void *memory, size_t size);
void ac_target_close(AcLibrary *library); // also after an open that failed, or none
void *ac_target_allocate(AcLibrary *library, size_t size, const char *name); // NULL on failure
void ac_target_free(void *memory);

// The system.
bool ac_system_open(AcLibrary *library); // gives a path its reader, and starts the trace
bool ac_system_check_file(AcLibrary *library);
void ac_system_close(AcLibrary *library);
void *ac_system_allocate(AcLibrary *library, size_t size, const char *name); // NULL on failure
void ac_system_free(void *memory);
