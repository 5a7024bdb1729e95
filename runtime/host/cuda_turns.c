// A claim ends when the call returns, and on CUDA the run has then only been queued. Whether the
// caller has ordered the next run behind it cannot be known, and a clash on the device would come
// to light only after NAME_run had returned. So each run leaves an event, and a run whose arena
// overlaps has its stream wait for that. Runs that were in order already lose nothing.
#include "runtime/host/cuda_turns.h"

#include "runtime/host/cuda.h"

bool ac_turns_open(AcHost *host, AcTurns *turns) {
  for (AcTurn *turn = turns->entries; turn < turns->entries + AC_TURN_LIMIT; turn++)
    if (!AC_CUDA_CALL(&host->run, cudaEventCreateWithFlags, &turn->over, cudaEventDisableTiming))
      return false;
  pthread_mutex_lock(&ac_process->turns_lock);
  turns->next = ac_process->turns;
  ac_process->turns = turns;
  pthread_mutex_unlock(&ac_process->turns_lock);
  return true;
}

void ac_turns_close(AcTurns *turns) {
  pthread_mutex_lock(&ac_process->turns_lock);
  AcTurns **link = &ac_process->turns;
  while (*link && *link != turns) link = &(*link)->next;
  if (*link) *link = turns->next;
  pthread_mutex_unlock(&ac_process->turns_lock);
  for (AcTurn *turn = turns->entries; turn < turns->entries + AC_TURN_LIMIT; turn++)
    if (turn->over) cudaEventDestroy(turn->over);
}

static bool is_empty(const AcTurn *turn) { return turn->start >= turn->end; }

void ac_turns_await(AcHost *host, const AcTurns *turns) {
  AcRun *run = &host->run;
  uintptr_t start = (uintptr_t)run->arena, end = start + host->model->description.arena_bytes;
  pthread_mutex_lock(&ac_process->turns_lock);
  for (const AcTurns *other = ac_process->turns; other; other = other->next)
    for (const AcTurn *turn = other->entries; turn < other->entries + AC_TURN_LIMIT; turn++)
      if (other != turns && !is_empty(turn) && turn->start < end && start < turn->end)
        AC_CUDA_CALL(run, cudaStreamWaitEvent, run->cuda->stream, turn->over, 0);
  pthread_mutex_unlock(&ac_process->turns_lock);
}

// The arena's own entry, or else the one that has gone unused the longest.
static AcTurn *entry_for(AcTurns *turns, const void *arena) {
  AcTurn *oldest = turns->entries;
  for (AcTurn *turn = turns->entries; turn < turns->entries + AC_TURN_LIMIT; turn++) {
    if (turn->arena == arena) return turn;
    if (turn->last_use < oldest->last_use) oldest = turn;
  }
  return oldest;
}

// A new turn comes after all that it overlaps, so it answers for their common bytes. Without this,
// each of many models in one arena would wait for every other.
static void supersede(uintptr_t start, uintptr_t end) {
  for (AcTurns *each = ac_process->turns; each; each = each->next)
    for (AcTurn *turn = each->entries; turn < each->entries + AC_TURN_LIMIT; turn++)
      if (start <= turn->start && turn->start < end) turn->start = end;
}

void ac_turns_record(AcHost *host, AcTurns *turns) {
  AcRun *run = &host->run;
  uintptr_t start = (uintptr_t)run->arena, end = start + host->model->description.arena_bytes;
  pthread_mutex_lock(&ac_process->turns_lock);
  if (!ac_cuda_failed(run)) supersede(start, end);
  AcTurn *turn = entry_for(turns, run->arena);
  // A context's runs keep their order, so the new event can also stand for one that it displaces.
  if (!is_empty(turn) && ac_cuda_query(turn->over) == cudaErrorNotReady) {
    if (turn->start < start) start = turn->start;
    if (turn->end > end) end = turn->end;
  }
  *turn = (AcTurn){run->arena, ++turns->uses, turn->over, start, end};
  AC_CUDA_CALL(run, cudaEventRecord, turn->over, run->cuda->stream);
  pthread_mutex_unlock(&ac_process->turns_lock);
}
