// Streams weights with pread, which unlike a mapping adds nothing to the resident memory.
//
// Loads wait in a queue, and a thread reads them in pieces while the run computes. A run that has
// to wait for them reads pieces too, so the thread is only a help: without one, all still works.
#include "runtime/exe/cpu_load.h"

#include "runtime/cpu/rows.h"
#include "runtime/exe/sanitizer.h"
#include "runtime/formats/mapping.h"
#include "runtime/formats/weights_format.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

enum {
  QUEUE_LENGTH = 64,
  PIECE_BYTES = 256 << 10,
  STACK_BYTES = AC_SANITIZER_OWNS_MALLOC ? 2 << 20 : 128 << 10,
};

typedef struct {
  char *to;
  int64_t offset, bytes;
} Load;

struct AcLoader {
  int file;
  int64_t bytes;
  pthread_t reader;
  bool has_reader;

  pthread_mutex_t lock; // over all that follows
  pthread_cond_t has_work, is_idle;
  Load queue[QUEUE_LENGTH];
  int head, queued;
  int reading; // pieces that have left the queue and not yet arrived
  bool stopping;
  int failure; // the first errno
};

// Called with the lock, which it lets go of while it reads.
static void read_unlocked(AcLoader *loader, Load piece) {
  loader->reading++;
  pthread_mutex_unlock(&loader->lock);
  bool done = ac_file_read(loader->file, AC_WEIGHTS_START + piece.offset, piece.to, piece.bytes);
  int failure = done ? 0 : errno;
  if (!done) memset(piece.to, 0, (size_t)piece.bytes);
  pthread_mutex_lock(&loader->lock);
  if (!loader->failure) loader->failure = failure;
  if (!--loader->reading) pthread_cond_signal(&loader->is_idle);
}

static void read_next_piece(AcLoader *loader) {
  Load *load = &loader->queue[loader->head], piece = *load;
  if (piece.bytes > PIECE_BYTES) {
    piece.bytes = PIECE_BYTES;
    *load = (Load){load->to + PIECE_BYTES, load->offset + PIECE_BYTES, load->bytes - PIECE_BYTES};
  } else {
    loader->head = (loader->head + 1) % QUEUE_LENGTH;
    loader->queued--;
  }
  read_unlocked(loader, piece);
}

static void *reader_main(void *argument) {
  AcLoader *loader = argument;
  pthread_mutex_lock(&loader->lock);
  while (!loader->stopping) {
    if (loader->queued)
      read_next_piece(loader);
    else
      pthread_cond_wait(&loader->has_work, &loader->lock);
  }
  pthread_mutex_unlock(&loader->lock);
  return NULL;
}

// Returns the first failure.
static int drain(AcLoader *loader) {
  pthread_mutex_lock(&loader->lock);
  while (loader->queued) read_next_piece(loader);
  while (loader->reading) pthread_cond_wait(&loader->is_idle, &loader->lock);
  int failure = loader->failure;
  pthread_mutex_unlock(&loader->lock);
  return failure;
}

static void read_now(AcRun *run, void *to, int64_t offset, int64_t bytes) {
  AcLoader *loader = run->loader;
  loader->bytes += bytes;
  pthread_mutex_lock(&loader->lock);
  read_unlocked(loader, (Load){to, offset, bytes});
  pthread_mutex_unlock(&loader->lock);
}

void ac_load(AcRun *run, void *to, int64_t offset, int64_t bytes) {
  AcLoader *loader = run->loader;
  if (run->observe) { // an observer must find the arena at rest
    read_now(run, to, offset, bytes);
    return;
  }
  loader->bytes += bytes;
  pthread_mutex_lock(&loader->lock);
  while (loader->queued == QUEUE_LENGTH) read_next_piece(loader);
  loader->queue[(loader->head + loader->queued++) % QUEUE_LENGTH] = (Load){to, offset, bytes};
  pthread_mutex_unlock(&loader->lock);
  pthread_cond_signal(&loader->has_work);
}

void ac_load_wait(AcRun *run) { drain(run->loader); }

void ac_load_rows(AcRun *run, const AcRowLoad *load, void *to, const void *indices) {
  ac_read_rows(run, load, to, indices, read_now);
}

AcLoader *ac_loader_start(int file) {
  AcLoader *loader = calloc(1, sizeof *loader);
  if (!loader) return NULL;
  loader->file = file;
  pthread_mutex_init(&loader->lock, NULL);
  pthread_cond_init(&loader->has_work, NULL);
  pthread_cond_init(&loader->is_idle, NULL);
  // The weights lie in the order of their use, so the system can fetch them from the disk ahead.
  posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  loader->has_reader = !pthread_create(&loader->reader, &attributes, reader_main, loader);
  pthread_attr_destroy(&attributes);
  return loader;
}

void ac_loader_stop(AcLoader *loader) {
  if (!loader) return;
  pthread_mutex_lock(&loader->lock);
  loader->stopping = true;
  pthread_cond_signal(&loader->has_work);
  pthread_mutex_unlock(&loader->lock);
  if (loader->has_reader) pthread_join(loader->reader, NULL);
  pthread_cond_destroy(&loader->is_idle);
  pthread_cond_destroy(&loader->has_work);
  pthread_mutex_destroy(&loader->lock);
  free(loader);
}

bool ac_loader_finish(AcLoader *loader, AcError *error) {
  int failure = drain(loader);
  return !failure || ac_error(error, "cannot read the weights file: %s", ac_file_cause(failure));
}

int64_t ac_loader_bytes(const AcLoader *loader) { return loader->bytes; }
