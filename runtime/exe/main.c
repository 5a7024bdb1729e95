// The main of every executable that arenac builds: it loads the weights and the inputs, runs the
// model, and reports what the options ask for.
#include "runtime/exe/chrome_trace.h"
#include "runtime/exe/data_sets.h"
#include "runtime/exe/dump.h"
#include "runtime/exe/epochs.h"
#include "runtime/exe/timing.h"
#include "runtime/exe/watch.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_DONE, EXIT_FAILED, EXIT_BAD_USAGE };
enum { JSON_FORMAT = 1 };

// A card takes memory in the run that records the graph, and should take none in the next.
static bool run_until_settled(AcSession *session) {
  enum { LATER_RUNS = 2 };
  for (int i = 0; i < LATER_RUNS && !session->device.is_host; i++)
    if (!ac_poison_outputs(session) || !ac_pass(session, NULL, NULL)) return false;
  return true;
}

// A watched run is never a replay, so it must not be the one that is checked in a replay's stead.
static bool watch_more_runs(AcSession *session) {
  const AcOptions *options = session->options;
  bool was_replayed = session->was_replayed;
  if ((options->profile && !ac_profile(session)) ||
      (options->chrome_trace && !ac_chrome_trace(session)))
    return false;
  return session->set_count || session->was_replayed == was_replayed ||
         (ac_poison_outputs(session) && ac_session_run(session, NULL, NULL));
}

static bool report_outputs(AcSession *session) {
  const AcOptions *options = session->options;
  return ac_outputs_report(session, options->check ? options->data : NULL,
                           ac_options_ask_for_nothing(options));
}

static bool train(AcSession *session, AcAudit *audit) {
  return ac_epochs_run(session, audit) && (!audit || !audit->run_count || ac_memory_report(audit));
}

// Every pass starts from the same state, so what is saved does not depend on how many were made.
static bool report(AcSession *session, AcAudit *audit) {
  const AcOptions *options = session->options;
  if (options->epochs) return train(session, audit);
  const bool has_sets = session->set_count;
  AcError failed_check = {""};
  if (options->time_engines) ac_timed_engines_report(session);
  if (options->json && (options->bench || audit))
    ac_json_number(&session->json, "start_ms", session->start_ms);
  // The memory is told after the runs that may take more, and the outputs after that, because a
  // failed check is no reason to withhold the other figures.
  if ((has_sets && !ac_data_sets_run(session, audit, &failed_check)) ||
      (audit && !run_until_settled(session)) ||
      (!has_sets && options->bench && !ac_bench(session)) || (audit && !ac_memory_report(audit)) ||
      !watch_more_runs(session) || !ac_session_check_weights_unchanged(session) ||
      !ac_training_save(session, NULL, 0) || !ac_state_save(session))
    return false;
  ac_replay_report_last_run(session);
  if (*failed_check.message) return ac_error(&session->error, "%s", failed_check.message);
  return (has_sets || report_outputs(session)) && (!options->replay || ac_replay_check(session));
}

static bool report_as_json(AcSession *session, AcAudit *audit) {
  AcJson *json = &session->json;
  ac_json_open(json, NULL, '{');
  ac_json_integer(json, "format", JSON_FORMAT);
  ac_json_string(json, "device", session->device.name);
  ac_json_bool(json, "emulated", session->device.is_emulated);
  bool done = report(session, audit);
  if (!done) ac_json_string(json, "error", session->error.message);
  ac_json_close(json, '}');
  putchar('\n');
  return done;
}

static bool make_first_run(AcSession *session, AcAudit *audit) {
  const char *folder = session->output_folder = session->options->output_folder;
  session->data = session->options->data;
  return ac_inputs_load(session) && (!folder || ac_folder_create(folder, &session->error)) &&
         ac_state_save_start(session) && ac_watched_run(session, audit) &&
         ac_session_check_weights_unchanged(session) && (!folder || ac_outputs_save(session));
}

static bool run(AcSession *session) {
  const AcOptions *options = session->options;
  if (!ac_dump_check_patterns(session) || !ac_sizes_choose(session) ||
      !ac_training_check_options(session) || (options->data_sets && !ac_data_sets_count(session)) ||
      !ac_session_open(session))
    return false;
  AcAudit *audit = options->memory ? ac_audit_open(session) : NULL;
  if (options->memory && !audit) return false;
  bool done = (options->data_sets || options->epochs || make_first_run(session, audit)) &&
              (options->json ? report_as_json(session, audit) : report(session, audit));
  ac_audit_close(audit);
  return done;
}

// Every rank makes every run, and the first alone writes what they find.
static bool join_ranks(AcSession *session, AcOptions *options) {
  session->ranks = ac_ranks_start();
  if (!session->ranks.own) return true;
  options->output_folder = NULL;
  if (options->chrome_trace) options->chrome_trace = "/dev/null";
  return freopen("/dev/null", "w", stdout) ||
         ac_error(&session->error, "cannot open /dev/null: %s", strerror(errno));
}

static void print_error(const AcSession *session) {
  char rank[32] = "";
  if (session->ranks.count > 1) snprintf(rank, sizeof rank, "rank %d: ", session->ranks.own);
  fprintf(stderr, "%s: error: %s%s\n", session->options->program, rank, session->error.message);
}

// This is how the system reports a mapped file that it can no longer read.
static void on_bus_error(int number) {
  static const char message[] =
      "error: the weights file or an input was cut short, or became unreadable, while in use\n";
  ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
  (void)number, (void)written;
  _exit(EXIT_FAILED);
}

int main(int argc, char **argv) {
  signal(SIGBUS, on_bus_error);
  AcOptions options;
  AcSession session = {.model = &ac_model, .options = &options, .json = {stdout}};
  int status = EXIT_DONE;
  if (!ac_options_parse(argc, argv, &ac_model, &options, &session.error))
    status = EXIT_BAD_USAGE;
  else if (options.help)
    ac_options_print_help(&options, &ac_model);
  else if (!join_ranks(&session, &options) || !run(&session))
    status = EXIT_FAILED;

  if ((fflush(stdout) || ferror(stdout)) && status == EXIT_DONE) {
    ac_error(&session.error, "cannot write to standard output: %s", strerror(errno));
    status = EXIT_FAILED;
  }
  if (status != EXIT_DONE) print_error(&session);
  if (session.ranks.count) ac_ranks_meet_at_end(status != EXIT_DONE);
  ac_session_close(&session);
  if (session.ranks.count) ac_ranks_stop();
  ac_options_free(&options);
  if (session.stop_signal && status == EXIT_DONE) { // so that a shell's script stops too
    signal(session.stop_signal, SIG_DFL);
    raise(session.stop_signal);
  }
  return status;
}
