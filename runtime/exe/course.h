// The course of --epochs: its order of samples, its learning rates, and how far it has come. A
// checkpoint holds it as metadata, so that the loop goes on as if it had never stopped.
#pragma once

#include "runtime/exe/samples.h"

typedef struct {
  int64_t samples, seed, is_shuffled, schedule, warmup;
  int64_t epoch, sample; // the next, from 0
  double loss_sum;       // over the epoch's samples so far
  double learning_rate;  // before the schedule

  int64_t epochs, ranks;
  int64_t batch, least_batch; // of all ranks together
} AcCourse;

// By the options, and by the checkpoint of --resume where they say nothing.
bool ac_course_start(const AcSamples *samples, AcCourse *out);
bool ac_course_save(AcSession *session, const AcCourse *course); // with the state, for --save

int64_t ac_course_steps_an_epoch(const AcCourse *course);
int64_t ac_course_step(const AcCourse *course); // how many have been taken
double ac_course_rate(const AcCourse *course);  // of the next step
// How many samples the next step takes on all ranks: 0 at the end of an epoch.
int64_t ac_course_next_count(const AcCourse *course);
AcBatch ac_course_next_share(const AcCourse *course, int rank);
