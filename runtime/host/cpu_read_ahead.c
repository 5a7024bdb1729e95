// Loads wait in a queue, and a thread reads them in pieces while the run computes. A run that has
// to wait for them reads pieces too. Waking a thread takes longer than reading a piece, so either
// watches for a while before it sleeps.
#include "runtime/host/cpu_read_ahead.h"

#include "runtime/host/sanitizer.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
  QUEUE_LENGTH = 64,
  PIECE_BYTES = 128 << 10,
  PIECE_NANOSECONDS = 50 * 1000, // ample, unless it comes from the disk
  IDLE_NANOSECONDS = 300 * 1000,
  STACK_BYTES = AC_SANITIZER_OWNS_MALLOC ? 2 << 20 : 128 << 10,
};

typedef struct {
  char *to;
  int64_t offset, bytes;
} Load;

struct AcReadAhead {
  AcHost *host;
  pthread_t thread;
  pid_t process;

  pthread_mutex_t lock; // over all that follows
  pthread_cond_t has_work, is_idle;
  Load queue[QUEUE_LENGTH];
  int head;
  atomic_int queued;  // these two are also watched without it
  atomic_int reading; // pieces that have left the queue and not yet arrived
  bool stopping;
  const char *failure; // the first
};

// The child of a fork has the context, and not the thread.
static bool has_thread(const AcReadAhead *reader) { return reader && reader->process == getpid(); }

// It is only ever held for a moment, which is not worth sleeping for.
static void take_lock(AcReadAhead *reader) {
  enum { TRIES = 100 };
  for (int i = 0; i < TRIES; i++)
    if (!pthread_mutex_trylock(&reader->lock)) return;
  pthread_mutex_lock(&reader->lock);
}

static Load take_piece(AcReadAhead *reader) {
  Load *load = &reader->queue[reader->head], piece = *load;
  if (piece.bytes > PIECE_BYTES) {
    piece.bytes = PIECE_BYTES;
    *load = (Load){load->to + PIECE_BYTES, load->offset + PIECE_BYTES, load->bytes - PIECE_BYTES};
  } else {
    reader->head = (reader->head + 1) % QUEUE_LENGTH;
    reader->queued--;
  }
  return piece;
}

// Called with the lock, which it lets go of while it reads.
static void read_next_piece(AcReadAhead *reader) {
  Load piece = take_piece(reader);
  reader->reading++;
  pthread_mutex_unlock(&reader->lock);
  const char *failure = ac_weights_fetch(reader->host, piece.offset, piece.to, piece.bytes);
  if (failure) memset(piece.to, 0, (size_t)piece.bytes);
  take_lock(reader);
  if (!reader->failure) reader->failure = failure;
  if (!--reader->reading) pthread_cond_signal(&reader->is_idle);
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// These two are called with the lock, and let go of it meanwhile.
static void watch_for_work(AcReadAhead *reader) {
  if (reader->queued) return;
  pthread_mutex_unlock(&reader->lock);
  const int64_t end = nanoseconds() + IDLE_NANOSECONDS;
  while (!reader->queued && nanoseconds() < end) sched_yield();
  take_lock(reader);
}

// It does not yield, which on a busy machine would cost the run its whole turn.
static void watch_last_piece(AcReadAhead *reader) {
  if (!reader->reading) return;
  pthread_mutex_unlock(&reader->lock);
  const int64_t end = nanoseconds() + PIECE_NANOSECONDS;
  while (reader->reading && nanoseconds() < end) continue;
  take_lock(reader);
}

static void *thread_main(void *argument) {
  AcReadAhead *reader = argument;
  take_lock(reader);
  while (!reader->stopping) {
    watch_for_work(reader);
    if (reader->queued)
      read_next_piece(reader);
    else if (!reader->stopping)
      pthread_cond_wait(&reader->has_work, &reader->lock);
  }
  pthread_mutex_unlock(&reader->lock);
  return NULL;
}

bool ac_read_ahead_queue(AcReadAhead *reader, void *to, int64_t offset, int64_t bytes) {
  if (!has_thread(reader)) return false;
  take_lock(reader);
  while (reader->queued == QUEUE_LENGTH) read_next_piece(reader);
  reader->queue[(reader->head + reader->queued++) % QUEUE_LENGTH] = (Load){to, offset, bytes};
  pthread_mutex_unlock(&reader->lock);
  pthread_cond_signal(&reader->has_work);
  return true;
}

const char *ac_read_ahead_finish(AcReadAhead *reader) {
  if (!has_thread(reader)) return NULL;
  take_lock(reader);
  while (reader->queued) read_next_piece(reader);
  watch_last_piece(reader);
  while (reader->reading) pthread_cond_wait(&reader->is_idle, &reader->lock);
  const char *failure = reader->failure;
  reader->failure = NULL;
  pthread_mutex_unlock(&reader->lock);
  return failure;
}

static void destroy(AcReadAhead *reader) {
  pthread_cond_destroy(&reader->is_idle);
  pthread_cond_destroy(&reader->has_work);
  pthread_mutex_destroy(&reader->lock);
  free(reader);
}

AcReadAhead *ac_read_ahead_start(AcHost *host) {
  AcReadAhead *reader = calloc(1, sizeof *reader);
  if (!reader) return NULL;
  reader->host = host;
  reader->process = getpid();
  pthread_mutex_init(&reader->lock, NULL);
  pthread_cond_init(&reader->has_work, NULL);
  pthread_cond_init(&reader->is_idle, NULL);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int failure = pthread_create(&reader->thread, &attributes, thread_main, reader);
  pthread_attr_destroy(&attributes);
  if (!failure) return reader;
  destroy(reader);
  return NULL;
}

void ac_read_ahead_stop(AcReadAhead *reader) {
  if (!has_thread(reader)) {
    free(reader);
    return;
  }
  take_lock(reader);
  reader->stopping = true;
  pthread_cond_signal(&reader->has_work);
  pthread_mutex_unlock(&reader->lock);
  pthread_join(reader->thread, NULL);
  destroy(reader);
}
