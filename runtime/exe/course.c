#include "runtime/exe/course.h"

#include "runtime/exe/random.h"
#include "runtime/host/checkpoint.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define KEY(name) AC_OWN_METADATA "loop." name
#define SCHEDULE_KEY KEY("schedule")
#define LOSS_KEY KEY("loss_sum")

static const struct {
  const char *key;
  size_t offset;
} integers[] = {
    {KEY("samples"), offsetof(AcCourse, samples)},      {KEY("seed"), offsetof(AcCourse, seed)},
    {KEY("shuffled"), offsetof(AcCourse, is_shuffled)}, {KEY("warmup"), offsetof(AcCourse, warmup)},
    {KEY("epoch"), offsetof(AcCourse, epoch)},          {KEY("sample"), offsetof(AcCourse, sample)},
};
enum { INTEGER_COUNT = sizeof integers / sizeof *integers, MOST_EPOCHS = 1 << 30 };

static int64_t *integer_of(const AcCourse *course, int number) {
  return (int64_t *)((char *)course + integers[number].offset);
}

static bool parse(const AcSafetensors *file, AcCourse *course) {
  const char *schedule = ac_safetensors_metadata(file, SCHEDULE_KEY);
  const char *loss = ac_safetensors_metadata(file, LOSS_KEY);
  if (!schedule || !loss) return false;
  course->schedule = ac_schedule_named(schedule);
  course->loss_sum = strtod(loss, NULL);
  for (int i = 0; i < INTEGER_COUNT; i++) {
    const char *text = ac_safetensors_metadata(file, integers[i].key);
    char *end = NULL;
    if (text) *integer_of(course, i) = strtoll(text, &end, 10);
    if (end == text || *end) return false;
  }
  return course->schedule != AC_NONE && course->warmup >= 0 && course->epoch >= 0 &&
         course->epoch < MOST_EPOCHS && course->sample >= 0 && course->sample <= course->samples;
}

// A checkpoint that no loop wrote leaves the course at its start.
static bool resume(const char *path, AcCourse *course, AcError *error) {
  const int64_t samples = course->samples;
  AcSafetensors file;
  if (!ac_safetensors_open(path, &file, error)) return false;
  const bool has_course = ac_safetensors_metadata(&file, AC_CHECKPOINT_KEY) &&
                          ac_safetensors_metadata(&file, KEY("epoch"));
  const bool is_sound = !has_course || parse(&file, course);
  ac_safetensors_close(&file);
  if (!is_sound) return ac_error(error, "the file is damaged: its loop's position makes no sense");
  return course->samples == samples ||
         ac_error(error,
                  "it was made on %" PRId64 " samples, and these are %" PRId64
                  "; --start-from takes only its weights",
                  course->samples, samples);
}

// How many of so many samples a step takes. Every rank takes as many as the others.
static int64_t taken_of(const AcCourse *course, int64_t left) {
  const int64_t count = ac_size_min(left, course->batch) / course->ranks * course->ranks;
  return count >= course->least_batch ? count : 0;
}

static bool check_batches(AcSession *session, const AcCourse *course) {
  const int64_t rest = course->samples % course->batch, left = rest - taken_of(course, rest);
  if (left == course->samples)
    return ac_error(&session->error, "there are %" PRId64 " samples, and a step needs %" PRId64,
                    course->samples, course->least_batch);
  if (left)
    ac_session_note(session, "each epoch leaves out %" PRId64 " of the %" PRId64 " samples%s", left,
                    course->samples,
                    course->least_batch == course->batch
                        ? "; a batch that is compiled as a range (--dim) can be short"
                        : "");
  return true;
}

// Ranks on other machines read their own copies of the files.
static bool check_ranks_agree(AcSession *session, const AcCourse *course) {
  bool agree = true;
  for (int i = 0; i < INTEGER_COUNT; i++) {
    const int64_t own = *integer_of(course, i), most = ac_ranks_most(own);
    agree &= most == ~ac_ranks_most(~own);
  }
  return agree || ac_error(&session->error,
                           "the ranks differ in their samples, their seed or their checkpoint");
}

bool ac_course_start(const AcSamples *samples, AcCourse *out) {
  AcSession *session = samples->session;
  const AcOptions *options = session->options;
  const int ranks = session->ranks.count;
  *out = (AcCourse){.samples = samples->count,
                    .is_shuffled = true,
                    .epochs = options->epochs,
                    .ranks = ranks,
                    .batch = samples->batch * ranks,
                    .least_batch = samples->least_batch * ranks};
  if (options->resume && !resume(options->resume, out, &session->error))
    return ac_error_within(&session->error, "%s", options->resume);
  if (options->has_seed) out->seed = options->seed;
  if (options->in_order) out->is_shuffled = false;
  if (options->schedule != AC_NONE) out->schedule = options->schedule;
  if (options->warmup != AC_NONE) out->warmup = options->warmup;
  return check_ranks_agree(session, out) && check_batches(session, out) &&
         ac_session_check(session,
                          ac_host_get(session->host, "learning_rate", &out->learning_rate));
}

bool ac_course_save(AcSession *session, const AcCourse *course) {
  char texts[INTEGER_COUNT + 1][32];
  AcMetadata metadata[INTEGER_COUNT + 2] = {
      [INTEGER_COUNT] = {LOSS_KEY, texts[INTEGER_COUNT]},
      {SCHEDULE_KEY, ac_schedule_name((int)course->schedule)}};
  snprintf(texts[INTEGER_COUNT], sizeof *texts, "%.17g", course->loss_sum);
  for (int i = 0; i < INTEGER_COUNT; i++) {
    snprintf(texts[i], sizeof *texts, "%" PRId64, *integer_of(course, i));
    metadata[i] = (AcMetadata){integers[i].key, texts[i]};
  }
  return ac_session_check(session,
                          ac_host_set(session->host, "learning_rate", course->learning_rate)) &&
         ac_training_save(session, metadata, INTEGER_COUNT + 2);
}

static int64_t steps_over(const AcCourse *course, int64_t samples) {
  return samples / course->batch + (taken_of(course, samples % course->batch) > 0);
}

int64_t ac_course_steps_an_epoch(const AcCourse *course) {
  return steps_over(course, course->samples);
}

// By what is left, so that it also holds after resuming with another batch.
int64_t ac_course_step(const AcCourse *course) {
  return (course->epoch + 1) * ac_course_steps_an_epoch(course) -
         steps_over(course, course->samples - course->sample);
}

double ac_course_rate(const AcCourse *course) {
  const double step = (double)ac_course_step(course), warmup = (double)course->warmup;
  const double steps = (double)course->epochs * (double)ac_course_steps_an_epoch(course);
  if (step < warmup) return course->learning_rate * (step + 1) / warmup;
  const double done = (step - warmup) / (steps - warmup);
  switch (course->schedule) {
  case AC_COSINE: return course->learning_rate * (1 + cos(M_PI * done)) / 2;
  case AC_LINEAR: return course->learning_rate * (1 - done);
  default: return course->learning_rate;
  }
}

int64_t ac_course_next_count(const AcCourse *course) {
  return taken_of(course, course->samples - course->sample);
}

AcBatch ac_course_next_share(const AcCourse *course, int rank) {
  const int64_t share = ac_course_next_count(course) / course->ranks;
  uint64_t state = (uint64_t)course->seed;
  state = ac_random_next(&state) + (uint64_t)course->epoch;
  return (AcBatch){course->sample + rank * share, share, course->is_shuffled,
                   ac_random_next(&state)};
}
