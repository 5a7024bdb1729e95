// Both directions gather: each pixel of the result goes through the taps that reach it, a vector of
// channels at a time, so nothing is written twice.
#include "runtime/cpu/unpool.h"

#include "runtime/cpu/vector.h"

enum { MOST_TAPS = 256, PIXEL_LEAD = 8 };

typedef struct {
  const AcChannelWindow *pool;
  const float *x;
  const uint8_t *taps;
  float *y;
  uint8_t *found; // NULL on the way back
} Job;

typedef struct {
  int count;
  int64_t lead; // to later pixels of the larger image
  int64_t offsets[MOST_TAPS];
  int32_t numbers[MOST_TAPS];
} TapList;

INLINE void find_maxima(const Job *job, const TapList *list, int64_t input, int64_t output,
                        int lanes) {
  Vec largest = vec_splat(-INFINITY);
  VecMask number = (VecMask){0} + (list->count ? list->numbers[0] : 0);
  for (int t = 0; t < list->count; t++) {
    Vec x = vec_load_part(job->x + input + list->offsets[t], lanes);
    prefetch_at(job->x, input + list->offsets[t] + list->lead);
    VecMask is_larger = x > largest;
    number = (is_larger & list->numbers[t]) | (~is_larger & number);
    largest = vec_at_least(largest, x);
  }
  vec_store_bytes(job->found + output, number, lanes);
}

INLINE void spread_back(const Job *job, const TapList *list, int64_t input, int64_t output,
                        int lanes) {
  Vec sum = {0};
  for (int t = 0; t < list->count; t++) {
    Vec x = vec_load_part(job->x + input + list->offsets[t], lanes);
    if (job->taps) {
      VecMask numbers = vec_load_bytes(job->taps + input + list->offsets[t], lanes);
      x = vec_select(numbers == list->numbers[t], x, (Vec){0});
    }
    sum += x;
  }
  prefetch_at(job->y, output + list->lead);
  vec_store_part(job->y + output, sum, lanes);
}

INLINE void do_vector(const Job *job, const TapList *list, int64_t input, int64_t output,
                      int lanes) {
  if (job->found)
    find_maxima(job, list, input, output, lanes);
  else
    spread_back(job, list, input, output, lanes);
}

static void do_strip(void *visitor, const AcStrip *strip) {
  const Job job = *(const Job *)visitor;
  const AcTaps *taps = &strip->taps;
  int64_t last = ac_window_taps(&job.pool->window) - 1, channels = job.pool->channels;
  TapList list;
  list.count = 0;
  list.lead = PIXEL_LEAD * (job.found ? strip->input.stride : strip->output.stride);
  for (int64_t z = 0; z < taps->count[AC_Z]; z++)
    for (int64_t y = 0; y < taps->count[AC_Y]; y++)
      for (int64_t x = 0; x < taps->count[AC_X]; x++) {
        int64_t number = ac_tap_number(taps, z, y, x);
        list.offsets[list.count] = ac_tap_offset(taps, z, y, x);
        list.numbers[list.count++] = (int32_t)(job.found ? number : last - number);
      }
  for (int64_t pixel = 0; pixel < strip->pixels; pixel++) {
    int64_t input = strip->input.offset + pixel * strip->input.stride,
            output = strip->output.offset + pixel * strip->output.stride, c = 0;
    for (; c + AC_LANES <= channels; c += AC_LANES)
      do_vector(&job, &list, input + c, output + c, AC_LANES);
    if (c < channels) do_vector(&job, &list, input + c, output + c, (int)(channels - c) % AC_LANES);
  }
}

static void do_share(const void *argument, AcShare share) {
  Job job = *(const Job *)argument;
  ac_window_walk(&job.pool->window, share.first_line, share.end_line, do_strip, &job);
}

static void run_job(AcRun *run, Job job) {
  const AcWindow *w = &job.pool->window;
  double cost = (double)(ac_window_line_pixels(w) * job.pool->channels) * 4 * AC_READ_COST;
  ac_share_grid(run, (AcGrid){ac_window_lines(w), 1, cost}, do_share, &job);
}

void ac_pool_taps(AcRun *run, const AcChannelWindow *pool, uint8_t *taps, const float *x) {
  run_job(run, (Job){pool, x, .found = taps});
}

void ac_unpool(AcRun *run, const AcChannelWindow *pool, float *y, const float *x,
               const uint8_t *taps) {
  run_job(run, (Job){pool, x, taps, y});
}
