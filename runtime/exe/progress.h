// What --epochs tells as it goes: a line or a JSON object for each epoch, and between them a line
// that a terminal rewrites, or else a plain one now and then.
#pragma once

#include "runtime/exe/course.h"

typedef struct {
  AcSession *session;
  const AcCourse *course;
  bool is_terminal, has_open_line;
  double rate;     // of the last step
  int64_t samples; // since `started_ms`
  double started_ms, shown_ms;
} AcProgress;

AcProgress ac_progress_start(AcSession *session, const AcCourse *course);
// Each comes once the course has counted the samples, and before it turns to the next epoch.
void ac_progress_step(AcProgress *progress, int64_t samples, double rate);
void ac_progress_epoch(AcProgress *progress); // also one that is cut short
void ac_progress_finish(AcProgress *progress);
