// Where the carried states of a pass start, and --save-state.
#include "runtime/exe/session.h"

#include <unistd.h>

static bool path_in(AcSession *session, const char *folder, AcPath *out) {
  return ac_path_format(out, &session->error, "%s/" AC_STATE_FILE, folder);
}

static bool load(AcSession *session, const char *path) {
  return ac_session_check(session, ac_host_load_state(session->host, path));
}

static bool fill(AcSession *session) {
  const AcOptions *options = session->options;
  AcHost *host = session->host;
  if (options->load_state) return load(session, options->load_state);
  AcPath path;
  if (options->data && !path_in(session, options->data, &path)) return false;
  if (options->data && !access(path.chars, F_OK)) return load(session, path.chars);
  return !ac_model_grows(session->model) ||
         (ac_carried_clear(host, session->chosen_sizes) && ac_target_finish(host, true)) ||
         ac_session_check(session, host->status);
}

bool ac_state_start(AcSession *session) {
  const AcModel *model = session->model;
  return model->trains || !model->description.state_count ||
         (fill(session) && ac_sizes_follow_state(session));
}

bool ac_state_save_start(AcSession *session) {
  const AcOptions *options = session->options;
  const bool is_zeros = !ac_model_grows(session->model) && !options->load_state;
  AcPath path;
  return !options->save_inputs || is_zeros ||
         (path_in(session, session->output_folder, &path) &&
          ac_session_check(session, ac_host_save_state(session->host, path.chars)));
}

bool ac_state_save(AcSession *session) {
  const char *path = session->options->save_state;
  return !path || ac_session_check(session, ac_host_save_state(session->host, path));
}
