#include "runtime/exe/progress.h"

#include <inttypes.h>
#include <unistd.h>

enum { TERMINAL_MS = 100, PLAIN_MS = 30000 };

AcProgress ac_progress_start(AcSession *session, const AcCourse *course) {
  if (session->options->json) ac_json_open(&session->json, "epochs", '[');
  const double now = ac_now_ms();
  return (AcProgress){session, course, isatty(fileno(session->events)), .started_ms = now,
                      .shown_ms = now};
}

static double mean_loss(const AcCourse *course) {
  return course->loss_sum / (double)course->sample;
}

static double seconds(const AcProgress *progress) {
  return (ac_now_ms() - progress->started_ms) / 1e3;
}

static void erase_line(AcProgress *progress) {
  if (progress->has_open_line) fputs("\r\033[K", progress->session->events);
  progress->has_open_line = false;
}

static void print_line(AcProgress *progress, bool stays) {
  const AcCourse *course = progress->course;
  FILE *out = progress->session->events;
  erase_line(progress);
  fprintf(out,
          "epoch %" PRId64 "/%" PRId64 "  step %" PRId64 "/%" PRId64
          "  loss %.5g  rate %.3g  %.*f samples/s%s",
          course->epoch + 1, course->epochs, ac_course_step(course),
          course->epochs * ac_course_steps_an_epoch(course), mean_loss(course), progress->rate,
          (double)progress->samples < 100 * seconds(progress),
          (double)progress->samples / seconds(progress), stays ? "\n" : "");
  progress->has_open_line = !stays;
  progress->shown_ms = ac_now_ms();
}

void ac_progress_step(AcProgress *progress, int64_t samples, double rate) {
  progress->samples += samples;
  progress->rate = rate;
  if (ac_now_ms() - progress->shown_ms < (progress->is_terminal ? TERMINAL_MS : PLAIN_MS)) return;
  if (progress->is_terminal || !progress->session->options->json)
    print_line(progress, !progress->is_terminal);
  fflush(progress->session->events);
}

static void write_epoch(const AcProgress *progress) {
  const AcCourse *course = progress->course;
  AcJson *json = &progress->session->json;
  ac_json_open(json, NULL, '{');
  ac_json_integer(json, "epoch", course->epoch + 1);
  ac_json_integer(json, "step", ac_course_step(course));
  ac_json_integer(json, "samples", course->sample);
  ac_json_number(json, "loss", mean_loss(course));
  ac_json_number(json, "learning_rate", progress->rate);
  ac_json_number(json, "seconds", seconds(progress));
  ac_json_close(json, '}');
}

void ac_progress_epoch(AcProgress *progress) {
  erase_line(progress);
  if (!progress->samples) return;
  if (progress->session->options->json)
    write_epoch(progress);
  else
    print_line(progress, true);
  fflush(progress->session->events);
  progress->samples = 0;
  progress->started_ms = ac_now_ms();
}

void ac_progress_finish(AcProgress *progress) {
  ac_progress_epoch(progress);
  if (!progress->session->options->json) return;
  ac_json_close(&progress->session->json, ']');
  ac_json_integer(&progress->session->json, "steps", ac_course_step(progress->course));
}
