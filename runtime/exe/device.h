// The executable's side of the place where a model runs: the memory that it gives the host, copies
// in and out of it, and what can be measured there. It links cpu_device.c or cuda_device.c.
#pragma once

#include "runtime/formats/error.h"
#include "runtime/host/host.h"

typedef struct {
  const AcModel *model;
  int64_t io_bytes; // the inputs, the outputs and the state
  const AcHost *host;
  int local_rank; // chooses among a machine's cards

  const char *name; // "CPU", or the card's
  bool is_host;     // whether the program may use the device's addresses directly
  bool is_emulated;
  char *io, *arena;
  void *resident, *stream; // for the host's options; either may be NULL
  AcTrialOptions trials;
  void *state; // the implementation's own
} AcDevice;

// `device` starts with its first four members, and the host is not open yet.
bool ac_device_open(AcDevice *device, AcError *error);
// After the host has closed. Also after an open that failed, or none.
void ac_device_close(AcDevice *device);

// Each waits for earlier work, reports any of it that failed, and is complete on return. An
// observer may call them.
bool ac_device_synchronize(AcDevice *device, AcError *error);
bool ac_device_copy(AcDevice *device, void *to, const void *from, size_t size, AcError *error);

// Why runs are not replayed as a graph; false where there are no graphs, or nothing is wrong.
bool ac_device_explain_stepping(const AcDevice *device, AcError *out);
// How many graphs have been recorded and launched so far; false where there are no graphs.
bool ac_device_count_graphs(const AcDevice *device, int64_t *out_recordings, int64_t *out_launches);
// What was chosen at start-up to run a step, such as a cuDNN engine; NULL if nothing was.
const char *ac_device_engine(const AcDevice *device, int step);

// An engine that --time-engines chose.
typedef struct {
  uint64_t problem;
  const char *key, *name;
  int candidates;
  double ms;
} AcTimedEngine;
void ac_device_list_timed_engines(const AcDevice *device,
                                  void (*visit)(void *visitor, AcTimedEngine engine),
                                  void *visitor);

// A kernel's launch, or with no blocks a library's call. Only the emulator tells of them.
typedef struct {
  const char *name;
  int64_t blocks;
  int threads;
} AcLaunch;
typedef struct {
  void (*on_launch)(void *listener, AcLaunch launch);
  void *listener;
} AcLaunchWatch;
void ac_device_watch_launches(AcLaunchWatch *watch_or_null);
bool ac_device_is_left_idle(int64_t most_blocks, int64_t bytes);

// How often memory has been allocated so far, without the loading of code and the recording of a
// graph; AC_NONE if that cannot be seen.
int64_t ac_device_allocations(AcDevice *device);

typedef enum { AC_STAGE_OPENING, AC_STAGE_FIRST_RUN, AC_STAGE_RECORDING, AC_STAGE_LATER } AcStage;
// Books the memory that the device has given up since the last call to a stage that has just ended.
void ac_device_book(AcDevice *device, AcStage stage);

// A line of --memory.
typedef struct {
  const char *label;       // "cuDNN handle"
  const char *key;         // of `actual` in --json: "device_bytes"
  int64_t planned, actual; // either may be AC_NONE
} AcMemoryRow;

enum { AC_MAX_MEMORY_ROWS = 12 };
// Writes the lines that only this device has, and returns how many.
int ac_device_memory(const AcDevice *device, AcMemoryRow out_rows[AC_MAX_MEMORY_ROWS]);
