// One invocation of the executable: the options, and the model open on its device. It is a client
// of runtime/host, as any program that links a library is, and also looks on between the steps.
// Functions that take a session and return false leave the cause in its error.
#pragma once

#include "runtime/exe/device.h"
#include "runtime/exe/options.h"
#include "runtime/exe/report.h"
#include "runtime/formats/mapping.h"
#include "runtime/formats/safetensors.h"
#include "runtime/formats/tensor_file.h"
#include "runtime/host/ranks.h"

typedef struct {
  const AcModel *model;
  const AcOptions *options;
  AcError error;
  AcDevice device;
  AcHost *host;
  AcRanks ranks;
  // On the device, with room for any run and the shapes of the present one.
  arenac_input *inputs;
  arenac_output *outputs;
  int64_t *chosen_sizes; // by --dim, and AC_NONE for the others
  // The program's side of the io and the arena: the device's own memory, or else copies of it. The
  // arena is copied only once something looks at it.
  char *io, *arena;
  FILE *events; // takes --trace and --dump, so that --json has standard output to itself
  AcJson json;

  // A pass runs every data set in turn, from the state that the options give. Without any, it is a
  // single run.
  int set_count, set;
  bool is_rereading;   // files that an earlier pass has made its notes on
  bool state_is_stale; // a run has changed it
  bool keeps_state;    // from pass to pass, as --epochs does
  AcPath set_folder, set_output_folder;
  const char *data, *output_folder; // of the present run; either may be NULL

  double start_ms;        // how long it took to open
  int64_t passes;         // that have begun
  double run_ms;          // of the last
  bool was_replayed;      // the last
  int stop_signal;        // that ended --epochs early, or 0
  int64_t recording_pass; // the first with a replay, or 0
} AcSession;

double ac_now_ms(void); // on a monotonic clock

// `session` starts with its model and options alone. It is to be closed even if this fails.
bool ac_session_open(AcSession *session);
void ac_session_close(AcSession *session);
void ac_session_note(const AcSession *session, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// Whether a call to the host went well.
bool ac_session_check(AcSession *session, arenac_status status);
// Zeroed, and NULL only on failure.
void *ac_session_allocate(AcSession *session, int64_t count, size_t size);

// Runs the model once on the inputs as they are, and waits for it. `observe` may be NULL.
bool ac_session_run(AcSession *session, void (*observe)(AcRun *, int), void *observer);
bool ac_session_restore_state(AcSession *session); // as it was before any run
// Fails unless the model takes the inputs' shapes. The host then has their sizes, and each output
// the bytes that it needs for them.
bool ac_session_check_shapes(AcSession *session);
int64_t ac_session_input_bytes(const AcSession *session, size_t number); // in the present run
bool ac_session_check_weights_unchanged(AcSession *session);

// Brings a range of the device's arena or io up to date on the program's side, and returns its
// address there; NULL on failure.
char *ac_session_fetch(AcSession *session, const void *on_device, int64_t size);
// The program's side of an address, as it stands.
char *ac_session_side(AcSession *session, const void *on_device);
// Copies a range from the program's side to the device.
bool ac_session_publish(AcSession *session, void *on_device, int64_t size);

// poison.c. The pattern reads as NaN in every float type.
enum { AC_POISON = 0x7ff57ff5 };
bool ac_poison(AcSession *session, void *on_device, int64_t size);
bool ac_is_poisoned(const char *start, int64_t from, int64_t end); // in a range that began there
bool ac_poison_outputs(AcSession *session);
bool ac_poison_arena(AcSession *session);

// inputs.c
bool ac_inputs_load(AcSession *session); // as the options and `data` say
bool ac_inputs_load_folder(AcSession *session, const char *folder);
// Visits the file of each input, by --input or else in `data`.
typedef bool AcInputVisit(void *visitor, size_t number, const char *path);
bool ac_inputs_visit_files(AcSession *session, AcInputVisit *visit, void *visitor);
bool ac_inputs_blame(AcSession *session, size_t number); // names it in the error, and returns false
bool ac_inputs_publish(AcSession *session);              // once the shapes are checked
// Finds STEM_N.pb or STEM_N.npy.
bool ac_data_find(AcSession *session, const char *folder, const char *stem, int number,
                  AcPath *out);
// Hands over the elements of a tensor file that must have `shape`, in row-major order and as
// `type`. Those that lie so in the file come a few at a time, and take no memory.
typedef void AcElementsVisit(void *visitor, const void *elements, int64_t count);
bool ac_tensor_visit(AcSession *session, const char *path, AcType type, const AcShape *shape,
                     AcElementsVisit *visit, void *visitor);

// sizes.c
bool ac_sizes_choose(AcSession *session); // by --dim
// Makes the sizes that --dim left open suit the state as it starts.
bool ac_sizes_follow_state(AcSession *session);
// The input's shape where nothing else gives one: as --dim says, or else the largest.
AcShape ac_sizes_default_shape(const AcSession *session, size_t input);
// The same for `bytes` that say nothing of themselves, which may settle one more axis.
AcShape ac_sizes_raw_shape(const AcSession *session, size_t input, size_t bytes);
bool ac_sizes_check_chosen(AcSession *session);   // that the inputs agree with --dim
AcLabel ac_sizes_label(const AcSession *session); // of the last run: "batch=1 length=19"
void ac_sizes_write_json(AcSession *session);

// outputs.c
bool ac_outputs_save(AcSession *session);
// Fails if they differ from those in `expected_folder`, which may be NULL.
bool ac_outputs_report(AcSession *session, const char *expected_folder, bool summarize);

// state.c
// Takes a state that was just reset to where --load-state, --data or --dim put it.
bool ac_state_start(AcSession *session);
bool ac_state_save_start(AcSession *session); // for --save-inputs, before the run
bool ac_state_save(AcSession *session);       // --save-state

// training.c. Each does nothing unless the model trains.
bool ac_training_check_options(AcSession *session); // before any time is spent
// Takes a state that was just reset to where --resume, --start-from and the settings put it.
bool ac_training_start(AcSession *session);
bool ac_training_save(AcSession *session, const AcMetadata *more, int more_count); // --save

// replay.c
void ac_replay_report_last_run(AcSession *session); // whether it was replayed, and if not why
bool ac_replay_check(AcSession *session);           // --replay
