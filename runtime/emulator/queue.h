// Ordered work that waits for other queues. A stream has one queue; a graph has one for each stream
// that took part in its capture.
#ifndef ARENAC_RUNTIME_EMULATOR_QUEUE_H
#define ARENAC_RUNTIME_EMULATOR_QUEUE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct AcEmuWork AcEmuWork;

typedef struct AcEmuQueue {
  struct AcEmuQueue *next_peer; // queues that may run side by side form a list
  AcEmuWork *first, *last, *pending;
  size_t count, done;
  bool is_replayed; // keeps its work after running it
} AcEmuQueue;

// The moment when a queue has done its first `count` pieces of work. A zeroed one has passed.
typedef struct {
  AcEmuQueue *queue;
  size_t count;
} AcEmuMark;

typedef void AcEmuRun(const void *payload);

// Returns the zeroed payload that `run` will get, for the caller to fill in.
void *ac_emu_queue_push(AcEmuQueue *queue, AcEmuRun *run, size_t payload_size);
void ac_emu_queue_wait(AcEmuQueue *queue, AcEmuMark mark);
// Runs work until `mark` has passed, or the device has faulted.
void ac_emu_queue_reach(AcEmuMark mark, AcEmuQueue *peers);
// Whether `later` cannot pass before `earlier`. Both are in replayed queues.
bool ac_emu_mark_follows(AcEmuMark later, AcEmuMark earlier);
void ac_emu_queue_rewind(AcEmuQueue *queue);
void ac_emu_queue_clear(AcEmuQueue *queue);

static inline AcEmuMark ac_emu_queue_end(AcEmuQueue *queue) {
  return (AcEmuMark){queue, queue->count};
}

static inline bool ac_emu_mark_has_passed(AcEmuMark mark) {
  return !mark.queue || mark.queue->done >= mark.count;
}

#endif
