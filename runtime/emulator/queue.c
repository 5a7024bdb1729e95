// Runs queued work in the two most hostile orders that its waits allow.
//
// Forward, nothing runs until something needs it, so a reader that forgot to wait for its writer
// finds NaN. In reverse, every other queue first runs as far ahead as it may, so a writer that
// forgot to wait for an earlier reader overwrites its data.
#include "runtime/emulator/queue.h"

#include <stdlib.h>

#include "runtime/emulator/device.h"

struct AcEmuWork {
  AcEmuWork *next;
  AcEmuMark after;
  AcEmuRun *run; // NULL if it only waits
  _Alignas(64) char payload[];
};

void *ac_emu_queue_push(AcEmuQueue *queue, AcEmuRun *run, size_t payload_size) {
  AcEmuWork *work = ac_emu_allocate(sizeof *work + payload_size);
  work->run = run;
  *(queue->first ? &queue->last->next : &queue->first) = work;
  queue->last = work;
  if (!queue->pending) queue->pending = work;
  queue->count++;
  return work->payload;
}

void ac_emu_queue_wait(AcEmuQueue *queue, AcEmuMark mark) {
  if (ac_emu_mark_has_passed(mark) || mark.queue == queue) return;
  ac_emu_queue_push(queue, NULL, 0);
  queue->last->after = mark;
}

static void queue_step(AcEmuQueue *queue) {
  AcEmuWork *work = queue->pending;
  if (work->run && ac_emu_enter() == cudaSuccess) work->run(work->payload);
  queue->pending = work->next;
  queue->done++;
  if (queue->is_replayed) return;
  queue->first = work->next;
  free(work);
}

static void run_others_ahead(const AcEmuQueue *laggard, AcEmuQueue *peers) {
  for (AcEmuQueue *queue = peers; queue; queue = queue->next_peer)
    while (queue != laggard && queue->pending && ac_emu_mark_has_passed(queue->pending->after))
      queue_step(queue);
}

void ac_emu_queue_reach(AcEmuMark mark, AcEmuQueue *peers) {
  while (!ac_emu_mark_has_passed(mark)) {
    if (ac_emu_is_reversed()) run_others_ahead(mark.queue, peers);
    AcEmuMark needed = mark.queue->pending->after;
    if (ac_emu_mark_has_passed(needed))
      queue_step(mark.queue);
    else
      ac_emu_queue_reach(needed, peers);
  }
}

bool ac_emu_mark_follows(AcEmuMark later, AcEmuMark earlier) {
  if (earlier.count == 0) return true;
  if (later.queue == earlier.queue) return later.count >= earlier.count;
  // Only the last wait for each queue matters, and those are few.
  for (AcEmuWork *work = later.queue->first; later.count--; work = work->next) {
    if (!work->after.queue) continue;
    const AcEmuWork *again = work->next;
    size_t left = later.count;
    for (; left && again->after.queue != work->after.queue; left--) again = again->next;
    if (!left && ac_emu_mark_follows(work->after, earlier)) return true;
  }
  return false;
}

void ac_emu_queue_rewind(AcEmuQueue *queue) {
  queue->pending = queue->first;
  queue->done = 0;
}

void ac_emu_queue_clear(AcEmuQueue *queue) {
  while (queue->first) {
    AcEmuWork *work = queue->first;
    queue->first = work->next;
    free(work);
  }
  queue->pending = NULL;
}
