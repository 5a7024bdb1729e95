#include "runtime/exe/epochs.h"

#include "runtime/exe/progress.h"
#include "runtime/exe/watch.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

typedef struct {
  AcSession *session;
  AcAudit *audit;
  AcSamples samples;
  AcCourse course;
  AcProgress progress;
  int64_t saved_step; // or AC_NONE
} Loop;

static volatile sig_atomic_t caught_signal;

static void catch_signal(int number) { caught_signal = number; }

// A signal that the program was started to ignore stays ignored, and a second one is not caught.
static void stop_gently_on(int number) {
  struct sigaction old,
      action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART | SA_RESETHAND};
  if (!sigaction(number, NULL, &old) && old.sa_handler != SIG_IGN) sigaction(number, &action, NULL);
}

static bool fetch_loss(AcSession *session, double *out) {
  const AcType type = (AcType)session->model->description.outputs[0].type;
  const char *loss = ac_session_fetch(session, session->outputs[0].data, ac_type_size(type));
  if (loss) *out = ac_bits_to_number(type, ac_bits_load(type, loss, 0));
  return loss;
}

static bool take_step(Loop *loop) {
  AcSession *session = loop->session;
  AcCourse *course = &loop->course;
  const int64_t count = ac_course_next_count(course);
  const double rate = ac_course_rate(course);
  double loss;
  if (!ac_samples_load(&loop->samples, ac_course_next_share(course, session->ranks.own)) ||
      !ac_session_check(session, ac_host_set(session->host, "learning_rate", rate)) ||
      !(session->passes ? ac_session_run(session, NULL, NULL)
                        : ac_watched_run(session, loop->audit)) ||
      !fetch_loss(session, &loss))
    return ac_error_within(&session->error, "training step %" PRId64 ", in epoch %" PRId64,
                           ac_course_step(course) + 1, course->epoch + 1);
  course->sample += count;
  course->loss_sum += loss * (double)count;
  ac_progress_step(&loop->progress, count, rate);
  return true;
}

static void turn_epoch_if_done(Loop *loop) {
  AcCourse *course = &loop->course;
  if (ac_course_next_count(course)) return;
  ac_progress_epoch(&loop->progress);
  course->epoch++;
  course->sample = 0;
  course->loss_sum = 0;
}

static bool save(Loop *loop) {
  const int64_t step = ac_course_step(&loop->course);
  if (step == loop->saved_step) return true;
  if (!ac_session_check_weights_unchanged(loop->session) ||
      !ac_course_save(loop->session, &loop->course))
    return false;
  loop->saved_step = step;
  return true;
}

static bool has_steps_left(const Loop *loop) {
  const int64_t most = loop->session->options->steps;
  return loop->course.epoch < loop->course.epochs &&
         (!most || ac_course_step(&loop->course) < most);
}

static bool take_steps(Loop *loop) {
  AcSession *session = loop->session;
  const int64_t interval = session->options->save_every;
  turn_epoch_if_done(loop);
  if (!has_steps_left(loop))
    ac_session_note(session, "the checkpoint has taken every step that was asked for");
  while (has_steps_left(loop) && !(session->stop_signal = (int)ac_ranks_most(caught_signal))) {
    if (!take_step(loop)) return false;
    turn_epoch_if_done(loop);
    if (interval && ac_course_step(&loop->course) % interval == 0 && !save(loop)) return false;
  }
  return save(loop);
}

static void tell_of_stop(const Loop *loop, bool failed) {
  const AcSession *session = loop->session;
  const char *path = session->options->save;
  if (!failed && session->stop_signal)
    ac_session_note(session, "stopped after step %" PRId64 ": %s", ac_course_step(&loop->course),
                    strsignal(session->stop_signal));
  if ((failed || session->stop_signal) && path && loop->saved_step != AC_NONE)
    ac_session_note(session, "%s holds step %" PRId64 ", and --resume goes on from there", path,
                    loop->saved_step);
}

bool ac_epochs_run(AcSession *session, AcAudit *audit_or_null) {
  Loop loop = {session, audit_or_null, {session}, .saved_step = AC_NONE};
  session->data = session->options->data;
  session->keeps_state = true;
  bool done = ac_samples_open(&loop.samples) && ac_course_start(&loop.samples, &loop.course);
  if (done) {
    if (!session->options->save)
      ac_session_note(session, "without --save FILE, what is learnt is not kept");
    stop_gently_on(SIGINT);
    stop_gently_on(SIGTERM);
    loop.progress = ac_progress_start(session, &loop.course);
    done = take_steps(&loop);
    ac_progress_finish(&loop.progress);
    tell_of_stop(&loop, !done);
  }
  ac_samples_close(&loop.samples);
  return done;
}
