// Proves that a recorded graph does the work: it is replayed on other inputs than it was recorded
// with, over outputs and an arena that are poisoned.
#include "runtime/exe/session.h"

void ac_replay_report_last_run(AcSession *session) {
  AcError cause;
  bool has_cause = ac_device_explain_stepping(&session->device, &cause);
  if (session->options->json) {
    ac_json_bool(&session->json, "replayed", session->was_replayed);
    if (has_cause) ac_json_string(&session->json, "replay_failure", cause.message);
  }
  if (has_cause &&
      (!(session->model->branches || session->model->measures) || session->options->bench))
    ac_session_note(session, "runs are not replayed as a CUDA graph: %s", cause.message);
}

// A graph belongs to one set of sizes, and is recorded when they come a second time.
static bool record_for_these_sizes(AcSession *session) {
  enum { RUNS_TO_RECORD = 2 };
  for (int i = 0; i < RUNS_TO_RECORD && ac_model_varies(session->model); i++)
    if (!ac_session_run(session, NULL, NULL)) return false;
  return true;
}

static bool replay(AcSession *session, const char *folder) {
  session->set = 0;
  session->is_rereading = false;
  // This records it, if none has yet. The last data set's inputs suit no state that starts over.
  const bool may_repeat = !session->set_count || !ac_model_grows(session->model);
  if (may_repeat && !ac_session_run(session, NULL, NULL)) return false;
  if (!ac_session_restore_state(session) || !ac_inputs_load_folder(session, folder) ||
      !record_for_these_sizes(session) || !ac_poison_outputs(session) ||
      !ac_poison_arena(session) || !ac_session_run(session, NULL, NULL))
    return false;
  if (session->options->json)
    ac_json_bool(&session->json, "replayed", session->was_replayed);
  else
    printf("%s on the inputs of %s:\n",
           session->was_replayed ? "replayed as a CUDA graph" : "run again step by step",
           ac_label_name(folder).chars);
  if (!ac_outputs_report(session, folder, false)) return false;
  if (session->was_replayed || session->device.is_host) return true;
  ac_device_explain_stepping(&session->device, &session->error);
  return ac_error_within(&session->error, "the run was not replayed");
}

bool ac_replay_check(AcSession *session) {
  if (session->options->json) ac_json_open(&session->json, "replay", '{');
  bool done = replay(session, session->options->replay);
  if (session->options->json) ac_json_close(&session->json, '}');
  return done || ac_error_within(&session->error, "--replay");
}
