// The largest byte under a window. Signed ones are compared with their sign bits flipped.
#include "runtime/cpu/narrow/finish.h"

enum { PIXELS = 4 };

typedef struct {
  const AcBytePool *pool;
  uint8_t *y;
  const uint8_t *x;
} Job;

INLINE void pool_pixels(const Job *job, const AcStrip *strip, int64_t first, int count,
                        int64_t channel, int64_t left) {
  const AcTaps *taps = &strip->taps;
  const Words flip = bytes_splat(job->pool->is_signed ? AC_SIGN_BIT : 0);
  const int64_t input = strip->input.offset + first * strip->input.stride + channel;
  Words largest[PIXELS] = {{0}};
  for (int64_t z = 0; z < taps->count[AC_Z]; z++)
    for (int64_t y = 0; y < taps->count[AC_Y]; y++)
      for (int64_t x = 0; x < taps->count[AC_X]; x++) EACH(p, count) {
          const int64_t at = input + ac_tap_offset(taps, z, y, x) + p * strip->input.stride;
          largest[p] = bytes_larger(largest[p], bytes_load_part(job->x + at, left) ^ flip);
        }
  uint8_t *y = job->y + strip->output.offset + first * strip->output.stride + channel;
  EACH(p, count) bytes_store_part(y + p * strip->output.stride, largest[p] ^ flip, left);
}

static void pool_strip(void *visitor, const AcStrip *strip) {
  const Job *job = visitor;
  const int64_t channels = job->pool->channels;
  for (int64_t pixel = 0, count; pixel < strip->pixels; pixel += count) {
    count = strip->pixels - pixel >= PIXELS ? PIXELS : 1;
    for (int64_t channel = 0; channel < channels; channel += VECTOR_BYTES)
      if (count == PIXELS)
        pool_pixels(job, strip, pixel, PIXELS, channel, channels - channel);
      else
        pool_pixels(job, strip, pixel, 1, channel, channels - channel);
  }
}

static void pool_share(const void *argument, AcShare share) {
  Job job = *(const Job *)argument;
  ac_window_walk(&job.pool->window, share.first_line, share.end_line, pool_strip, &job);
}

void ac_byte_max_pool(AcRun *run, const AcBytePool *pool, void *y, const void *x) {
  const AcWindow *window = &pool->window;
  const int64_t cost = ac_window_line_pixels(window) * ac_round_up(pool->channels, VECTOR_BYTES) *
                       ac_window_taps(window) / 2;
  ac_share_integer_grid(run, (AcIntegerGrid){ac_window_lines(window), 1, cost}, pool_share,
                        &(Job){pool, y, x});
}
