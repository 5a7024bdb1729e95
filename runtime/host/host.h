// The host of a compiled model: what stands behind a library's public header, and under the
// executable. The generated interface.c gives these functions the model's prefix.
//
//   context.c     opening, running and closing          every build
//   arguments.c   the checks of what a caller passes
//   sizes.c       a run's sizes, and their checks
//   carried.c     the states' sizes between runs
//   claims.c      which arenas are in use
//   weights.c     reading the weights
//   checksums.c   checking them
//   settings.c    a training step's learning rate and the like
//   failure.c     statuses and messages
//   alone.c       in place of runtime/parallel
//   cpu*, cuda*   the target                            one of the two
//   hosted.c, process.c and checkpoint.c, or freestanding.c: the system
//
// Functions that return false leave a status and a message in the AcHost.
#pragma once

#include "runtime/abi/model.h"
#include "runtime/abi/run.h"
#include "runtime/host/claims.h"

#define AC_PUBLIC __attribute__((visibility("default")))

typedef struct AcHost AcHost;
typedef struct AcReadAhead AcReadAhead;

// Reads a range of the weights file, and returns NULL or else why it could not.
typedef const char *AcFetch(AcHost *host, int64_t position, void *out, int64_t size);

typedef struct {
  bool is_open;
  int descriptor;
  int64_t size, changed_at;         // as it was opened; in nanoseconds
  void *mapping;                    // of the header and the resident weights, or NULL
  void *row_mapping;                // of all of it, which is touched a window at a time; or NULL
  int64_t window_start, window_end; // the part of that which may be resident
} AcWeightsFile;

// A context is this, and after AC_HOST_BYTES the run's ports, its sizes, and the two lists of
// sizes that carried.c keeps.
struct AcHost {
  const void *self; // its own address, while it is open
  const AcModel *model;
  arenac_options options; // with the memory that the host allocated filled in
  AcRun run;
  void *allocations[3];
  int allocation_count;
  bool owns_arena;
  bool tensors_are_apart; // those that the ports point to
  uintptr_t is_taken;     // by a thread
  uintptr_t was_refused;  // to a second thread, which may not write the message

  AcFetch *fetch;
  const char *readable_weights; // the resident ones, if the caller or a mapping holds them
  AcWeightsFile file;
  bool *checked_blocks;  // of the file, if they are checked as they are first read; or NULL
  bool has_checked_held; // those among them that every run reads in place
  AcReadAhead *read_ahead;
  int64_t streamed_bytes; // by the last run

  AcClaim *claim;          // on the caller's arena, while a call runs in it
  volatile int32_t *fault; // the host's address of run.fault
  int32_t cpu_fault;
  void *trace; // of ARENAC_TRACE
  void *ranks; // the others that share a batch, as ranks.h has them

  arenac_status status;
  char message[512];
};

_Static_assert(sizeof(AcHost) <= AC_HOST_BYTES, "a context must hold it");

// What the executable adds to the options, for the choice of engines on CUDA.
typedef struct {
  void *idle; // device memory that holds nothing yet, to try them on
  size_t idle_bytes;
  bool times_engines;
} AcTrialOptions;

// The public functions, which codegen/interface/header.h.in describes.
arenac_status ac_host_open(void *context, const AcModel *model, const arenac_options *options,
                           const AcTrialOptions *trials_or_null);
arenac_status ac_host_run(void *context, const void *const *inputs, void *const *outputs);
arenac_status ac_host_enqueue(void *context, arenac_launch *launch);
arenac_status ac_host_run_shaped(void *context, const arenac_input *inputs, arenac_output *outputs);
arenac_status ac_host_enqueue_shaped(void *context, arenac_launch *launch,
                                     const arenac_input *inputs, arenac_output *outputs);
arenac_status ac_host_infer_shapes(void *context, const arenac_input *inputs,
                                   arenac_output *outputs);
arenac_status ac_host_poll(void *context);
arenac_status ac_host_wait(void *context);
arenac_status ac_host_reset(void *context);
void ac_host_close(void *context);
const char *ac_host_error(const void *context);
// Those of codegen/interface/carried.h.in.
arenac_status ac_host_state_length(void *context, const char *dimension, arenac_length *out);
arenac_status ac_host_truncate_state(void *context, const char *dimension, int64_t length);
arenac_status ac_host_save_state(void *context, const char *path);
arenac_status ac_host_load_state(void *context, const char *path);
// And those of codegen/interface/training.h.in.
arenac_status ac_host_get(void *context, const char *name, double *out);
arenac_status ac_host_set(void *context, const char *name, double value);
arenac_status ac_host_save(void *context, const char *path, uint32_t flags);
arenac_status ac_host_load(void *context, const char *path, uint32_t flags,
                           arenac_loaded *out_or_null);

// Returns ARENAC_OK if the calling thread has the context to itself, until it ends the call.
arenac_status ac_host_begin_call(AcHost *host);
arenac_status ac_host_end_call(AcHost *host);
// Reports the first fault since the last report, once the runs so far have finished.
bool ac_host_collect(AcHost *host, bool waits);

// The inputs' ports, and then the outputs'.
static inline void **ac_host_ports(AcHost *host) { return (void **)((char *)host + AC_HOST_BYTES); }

static inline AcHost *ac_host_of(AcRun *run) {
  return (AcHost *)((char *)run - offsetof(AcHost, run));
}

// Those of the run that is connected, or else of the last.
static inline AcSizes ac_host_sizes(const AcHost *host) {
  return (AcSizes){host->model, host->run.sizes};
}

// A run as a caller asks for it. Its tensors come with shapes, or else in the launch's lists.
typedef struct {
  arenac_launch *launch;
  bool is_shaped;
  const arenac_input *inputs;
  arenac_output *outputs;
} AcRequest;

// The smallest processors cannot do this in one step, and there it only catches most collisions.
static inline uintptr_t ac_exchange(uintptr_t *word, uintptr_t value) {
#if __GCC_ATOMIC_POINTER_LOCK_FREE == 2
  return __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST);
#else
  uintptr_t old = *(volatile uintptr_t *)word;
  *(volatile uintptr_t *)word = value;
  return old;
#endif
}

// failure.c. Keeps a call's first failure, and returns false. The format knows %s, %d, %zu and
// %lld.
bool ac_host_fail(AcHost *host, arenac_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Adds to the message.
void ac_host_say(AcHost *host, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define ac_host_refuse(host, ...) ac_host_fail(host, ARENAC_BAD_ARGUMENT, __VA_ARGS__)

// arguments.c
static inline int ac_host_threads(const AcHost *host) {
  const size_t asked = host->options.flags / ARENAC_THREADS(1);
  return asked ? (int)asked : host->model->threads;
}
bool ac_host_check_options(AcHost *host);
// Checks the caller's `*memory`, whose `size` is 0 if unknown, or allocates it if it is NULL.
bool ac_host_provide(AcHost *host, const char *name, void **memory, size_t size, size_t needed);
bool ac_host_check_memories_apart(AcHost *host);
bool ac_host_check_lists(AcHost *host, const void *inputs, const void *outputs);
// Gives the run the request's sizes, arena and tensors, if they are sound.
bool ac_host_connect(AcHost *host, const AcRequest *request);

// sizes.c
void ac_sizes_open(AcHost *host); // at their largest
// Sets the dimensions by the inputs' shapes, or without any to their largest, and checks them.
// Until its step has run, a size that depends on the data is at its ceiling.
bool ac_sizes_take(AcHost *host, const arenac_input *inputs_or_null);
void ac_sizes_explain_unmet(AcHost *host); // fails with the requirement that ended the run
void ac_sizes_forget_measured(AcHost *host);
// The bytes that a run of the present dimensions needs for an input or an output.
size_t ac_host_bytes(const AcHost *host, const arenac_tensor *tensor, const AcPort *port);
// Sets each output's shape: the last run's, or the most that it can be in one of these dimensions.
void ac_sizes_give(const AcHost *host, bool at_most, arenac_output *outputs);

// carried.c. A state's elements lie where its sizes put them, so a run that writes it settles
// those. They are AC_NONE until then, and where they shape no state. A length is always known.
static inline int64_t *ac_carried_sizes(const AcHost *host) {
  return host->run.sizes + host->model->shapes.dimension_count;
}
// Zeroes the states. `lengths` goes by dimension, and one that is AC_NONE is at its least.
bool ac_carried_clear(AcHost *host, const int64_t *lengths_or_null);
bool ac_carried_check(AcHost *host);   // that the connected run has those sizes
void ac_carried_advance(AcHost *host); // to what that run leaves
void ac_carried_confirm(AcHost *host); // the runs so far have gone well
void ac_carried_undo(AcHost *host);    // the runs since then

// settings.c. The state of one number that has this name, or AC_NONE.
int ac_number_named(const AcModel *model, const char *name);
bool ac_is_same_name(const char *a, const char *b); // a freestanding build has no strcmp

// weights.c. Offsets count from the first weight.
// Some of the file that is in memory already, and need not be read again.
typedef struct {
  const void *bytes;
  int64_t offset, size;
} AcHeld;
AcFetch ac_weights_fetch_given; // from the options' bytes or function
bool ac_weights_check_header(AcHost *host);
// For any thread: returns NULL, or else why it could not read them or what is wrong with them.
const char *ac_weights_fetch(AcHost *host, int64_t offset, void *out, int64_t size);
bool ac_weights_read(AcHost *host, int64_t offset, void *out, int64_t size);
// A run goes on after a failure, with zeros.
void ac_weights_read_in_run(AcHost *host, int64_t offset, void *out, int64_t size);
// Before bytes are used in place: checks those that were left until they are first read.
bool ac_weights_check_unread(AcHost *host, AcHeld held);
// What lies between two offsets, as far as one window of the row mapping reaches.
AcHeld ac_weights_move_window(AcHost *host, int64_t offset, int64_t end);
// How many of the first weights a run reads where they lie. A mapped table is better left alone.
static inline int64_t ac_weights_held_bytes(const AcHost *host) {
  return host->file.mapping ? host->model->dense_bytes : host->model->resident_bytes;
}
bool ac_weights_fail(AcHost *host, const char *cause);
// Checks them all against the code's checksum. `resident` holds the resident ones, or is NULL.
bool ac_weights_verify(AcHost *host, const void *resident);
// Has the run use the options' `weights` where they lie.
bool ac_weights_use_in_place(AcHost *host);
bool ac_weights_read_initial_values(AcHost *host); // into the states that have one

// checksums.c. Both return NULL, or else what is wrong.
// Weights pass through this much stack, which a microcontroller has little of.
enum { AC_STRETCH_BYTES = sizeof(void *) < 8 ? 256 : 32 << 10 };
static inline int64_t ac_stored_bytes(const AcModel *model) {
  return model->weight_bytes + model->initial_bytes;
}
const char *ac_checksums_check_list(AcHost *host);
// Of the blocks that the range touches, those that are not known to be right.
const char *ac_checksums_check(AcHost *host, int64_t offset, int64_t size, AcHeld held);

// The target.
bool ac_target_start(AcHost *host); // before anything is read or allocated
// Places the weights, and prepares the model.
bool ac_target_load(AcHost *host, const AcTrialOptions *trials);
bool ac_target_zero_state(AcHost *host, size_t offset, size_t size);
// Between the host's memory and the states'. Each follows the runs so far, and is then complete.
bool ac_target_write_state(AcHost *host, size_t offset, const void *from, size_t size);
bool ac_target_read_state(AcHost *host, size_t offset, void *to, size_t size);
bool ac_target_launch(AcHost *host, arenac_launch *launch); // of the connected run
bool ac_target_finish(AcHost *host, bool waits);            // false if work is pending or failed
void ac_target_close(AcHost *host);                         // also after an open that failed
void *ac_target_allocate(AcHost *host, size_t size, const char *name); // NULL on failure
void ac_target_free(void *memory);
// Whether the range is known to run past the end of the device's memory there.
bool ac_target_lacks(const void *start, size_t size);

// The system.
bool ac_system_open(AcHost *host); // opens the weights file, and starts the trace
bool ac_system_check_file(AcHost *host);
void ac_system_release(void *mapped, int64_t size); // from the resident memory, until it is touched
void ac_system_close(AcHost *host);
void *ac_system_allocate(AcHost *host, size_t size, const char *name); // NULL on failure
void ac_system_free(void *memory);
bool ac_system_lacks(const void *start, size_t size); // known not to be all mapped
AcClaims ac_system_claims(void);
