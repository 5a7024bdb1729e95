// Only one set's inputs are in memory at a time, so each pass reads them again, between the runs.
#include "runtime/exe/data_sets.h"

#include "runtime/exe/timing.h"
#include "runtime/exe/watch.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  AcSession *session;
  AcAudit *audit;
  int64_t number, last; // pass 0 is not timed
  double *best_ms;      // by set
  double *total_ms;     // by pass
  AcError *failure;
} Passes;

static bool names_a_set(const char *name) {
  const size_t length = strlen(AC_DATA_SET_PREFIX);
  return !strncmp(name, AC_DATA_SET_PREFIX, length) && name[length] &&
         !name[length + strspn(name + length, "0123456789")];
}

static bool set_path(AcSession *session, const char *folder, int set, AcPath *out) {
  return ac_path_format(out, &session->error, "%s/%s", folder, ac_label_data_set(set).chars);
}

bool ac_data_sets_count(AcSession *session) {
  const char *path = session->options->data_sets;
  DIR *folder = opendir(path);
  if (!folder) return ac_error(&session->error, "cannot read %s: %s", path, strerror(errno));
  for (const struct dirent *entry; (entry = readdir(folder));)
    session->set_count += names_a_set(entry->d_name);
  closedir(folder);
  for (int set = 0; set == 0 || set < session->set_count; set++) {
    if (!set_path(session, path, set, &session->set_folder)) return false;
    if (access(session->set_folder.chars, F_OK))
      return ac_error(&session->error, "%s has no %s", path, ac_label_data_set(set).chars);
  }
  return true;
}

static bool blame_set(AcSession *session) {
  return ac_error_within(&session->error, "%s", ac_label_data_set(session->set).chars);
}

static bool enter_set(AcSession *session, int set) {
  if (!set) session->is_rereading = session->passes > 0;
  session->set = set;
  session->data = session->set_folder.chars;
  return (set || ac_session_restore_state(session)) &&
         set_path(session, session->options->data_sets, set, &session->set_folder) &&
         ac_inputs_load(session);
}

bool ac_pass(AcSession *session, void (*observe)(AcRun *, int), void *observer) {
  if (!session->set_count) return ac_session_run(session, observe, observer);
  for (int set = 0; set < session->set_count; set++)
    if (!enter_set(session, set) || !ac_session_run(session, observe, observer))
      return blame_set(session);
  return true;
}

static bool create_output_folder(AcSession *session) {
  session->output_folder = session->set_output_folder.chars;
  return set_path(session, session->options->output_folder, session->set,
                  &session->set_output_folder) &&
         ac_folder_create(session->output_folder, &session->error);
}

static bool watch_and_save(const Passes *passes) {
  AcSession *session = passes->session;
  const AcOptions *options = session->options;
  if (options->trace || options->dumps.count)
    fprintf(session->events, "RUN: %s\n", ac_label_data_set(session->set).chars);
  return (!options->output_folder || create_output_folder(session)) &&
         ac_watched_run(session, passes->audit) && ac_session_check_weights_unchanged(session) &&
         (!options->output_folder || ac_outputs_save(session));
}

static bool time_run(const Passes *passes) {
  AcSession *session = passes->session;
  const bool is_looked_at = session->options->check || session->options->top;
  // What is checked must not be left over from an earlier run.
  if (is_looked_at && passes->number == passes->last && !ac_poison_outputs(session)) return false;
  if (!ac_session_run(session, NULL, NULL)) return false;
  double *best = &passes->best_ms[session->set];
  if (passes->number == 1 || session->run_ms < *best) *best = session->run_ms;
  passes->total_ms[passes->number - 1] += session->run_ms;
  return true;
}

static void print_heading(const Passes *passes) {
  const AcSession *session = passes->session;
  const AcLabel sizes = ac_sizes_label(session);
  printf("%s", ac_label_data_set(session->set).chars);
  if (*sizes.chars) printf(" (%s)", sizes.chars);
  if (passes->last) printf(": fastest %.4g ms", passes->best_ms[session->set]);
  putchar('\n');
}

static void report_set(const Passes *passes) {
  AcSession *session = passes->session;
  const AcOptions *options = session->options;
  const bool summarize = ac_options_ask_for_nothing(options);
  if (options->json) {
    ac_json_open(&session->json, NULL, '{');
    ac_json_string(&session->json, "name", ac_label_data_set(session->set).chars);
    ac_json_bool(&session->json, "replayed", session->was_replayed);
  } else if (summarize || options->check || options->top || options->bench) {
    print_heading(passes);
  }
  const bool passed = ac_outputs_report(session, options->check ? session->data : NULL, summarize);
  if (options->json) ac_json_close(&session->json, '}');
  if (passed || *passes->failure->message) return;
  blame_set(session);
  *passes->failure = session->error;
}

static bool make_pass(const Passes *passes) {
  AcSession *session = passes->session;
  const bool reports = passes->number == passes->last, lists = reports && session->options->json;
  bool done = true;
  if (lists) ac_json_open(&session->json, "data_sets", '[');
  for (int set = 0; done && set < session->set_count; set++) {
    done = enter_set(session, set) && (passes->number ? time_run(passes) : watch_and_save(passes));
    if (done && reports) report_set(passes);
  }
  if (lists) ac_json_close(&session->json, ']');
  return done || blame_set(session);
}

static void report_times(const Passes *passes) {
  AcSession *session = passes->session;
  ac_bench_report(session, passes->total_ms, passes->last);
  if (!session->options->json) return;
  ac_json_open(&session->json, "run_ms", '[');
  for (int set = 0; set < session->set_count; set++)
    ac_json_number(&session->json, NULL, passes->best_ms[set]);
  ac_json_close(&session->json, ']');
}

bool ac_data_sets_run(AcSession *session, AcAudit *audit_or_null, AcError *out_failure) {
  Passes passes = {session, audit_or_null, .last = session->options->bench, .failure = out_failure};
  passes.best_ms = ac_session_allocate(session, session->set_count, sizeof(double));
  passes.total_ms = ac_session_allocate(session, passes.last, sizeof(double));
  bool done = passes.best_ms && passes.total_ms;
  for (; done && passes.number <= passes.last; passes.number++) done = make_pass(&passes);
  if (done && passes.last) report_times(&passes);
  free(passes.best_ms);
  free(passes.total_ms);
  return done;
}
