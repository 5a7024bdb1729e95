// Integer depthwise convolution. A vector of bytes holds four channels in each lane, and each is
// multiplied where it lies, by weights that are zero in the other three. So nothing is widened, and
// the sums are put in order only at the end.
#include "runtime/cpu/narrow/finish.h"

#ifdef AC_PORTABLE
enum { PIXELS = 1, MOST_ROWS = 4 };
#else
enum { PIXELS = AC_LANES == 16 ? 5 : AC_LANES == 8 ? 2 : 4, MOST_ROWS = 4 * PIXELS };
#endif

typedef struct {
  const AcIntegerConv *conv;
  const AcIntegerOperands *operands;
} Job;

// One vector of channels, through a share's lines.
typedef struct {
  const AcIntegerForm *form;
  const AcIntegerOperands *operands;
  int64_t first_channel, channels;
  const uint8_t *x, *weights;
  bool has_zeros;
  Words flip, input_zero, zeros; // as bytes
  Words bias[AC_WORD];
  int rows;
  int64_t outputs[MOST_ROWS], residuals[MOST_ROWS];
  Words sums[MOST_ROWS][AC_WORD];
} Unit;

typedef Words Sums[PIXELS][AC_WORD];

// What each tap multiplies.
typedef enum { INPUTS, FLIPPED_INPUTS, FEW_INPUTS, INPUT_ZERO } Factor;

#ifdef AC_PORTABLE
// Without vectors, the channels stay in order.
static void add_tap(uint32_t *sums, const uint8_t *x, uint8_t flip, const int8_t *w, int channels) {
  const uint8_t *end = x + channels;
  do *sums++ += (uint32_t)((*x++ ^ flip) * *w++);
  while (x != end);
}
#endif

// `weights` moves on by `weight_step` for each tap.
INLINE void add_taps(const Unit *u, const AcStrip *strip, int64_t offset, int count, Factor factor,
                     const uint8_t *weights, int64_t weight_step, Sums sums) {
  const AcTaps *taps = &strip->taps;
  const int64_t stride = strip->input.stride, step = taps->input_step[AC_X];
  const Words flip = u->flip;
  for (int64_t z = 0; z < taps->count[AC_Z]; z++)
    for (int64_t y = 0; y < taps->count[AC_Y]; y++) {
      int64_t input = offset + ac_tap_offset(taps, z, y, 0);
      int64_t weight = ac_tap_number(taps, z, y, 0) * weight_step;
      for (int64_t left = taps->count[AC_X]; left > 0; left--) {
#ifdef AC_PORTABLE
        const uint8_t *x = factor == INPUT_ZERO ? (const uint8_t *)&u->input_zero : u->x + input;
        add_tap((uint32_t *)sums, x, factor == INPUT_ZERO ? 0 : (uint8_t)flip[0],
                (const int8_t *)weights + weight, (int)u->channels);
        (void)count, (void)stride;
#else
        const Words w = words_load(weights + weight);
        EACH(p, count) {
          const uint8_t *at = factor == INPUT_ZERO ? NULL : u->x + input + p * stride;
          const Words x = factor == INPUT_ZERO   ? u->input_zero
                          : factor == INPUTS     ? words_load(at)
                          : factor == FEW_INPUTS ? bytes_load_part(at, u->channels) ^ flip
                                                 : words_load(at) ^ flip;
          EACH(j, AC_WORD) sums[p][j] = dot_one_byte(sums[p][j], x, w, j);
        }
#endif
        input += step;
        weight += taps->number_step[AC_X] * weight_step;
      }
    }
}

// The sums with the weights less their zero points, in the order of the channels.
INLINE void sum_taps(const Unit *u, const AcStrip *strip, int64_t offset, int count, Factor factor,
                     Sums sums) {
  const Words ones = bytes_splat(1);
  EACH(p, count) EACH(j, AC_WORD) sums[p][j] = (Words){0};
  if (u->has_zeros) {
    add_taps(u, strip, offset, count, factor, (const uint8_t *)&u->zeros, 0, sums);
    EACH(p, count) EACH(j, AC_WORD) sums[p][j] = -sums[p][j];
  }
  add_taps(u, strip, offset, count, factor, u->weights ? u->weights : (const uint8_t *)&ones,
           u->weights ? VECTOR_BYTES : 0, sums);
#ifndef AC_PORTABLE
  EACH(p, count) words_interleave(sums[p]);
#endif
}

INLINE void add_pixels(Unit *u, const AcStrip *strip, int64_t first, int count, Factor factor,
                       const Words *start) {
  Sums sums;
  sum_taps(u, strip, strip->input.offset + first * strip->input.stride, count, factor, sums);
  const int row = u->rows;
  EACH(p, count) {
    EACH(j, AC_WORD) u->sums[row + p][j] = sums[p][j] + start[j];
    u->outputs[row + p] = strip->output.offset + (first + p) * strip->output.stride;
    u->residuals[row + p] = strip->residual.offset + (first + p) * strip->residual.stride;
  }
  u->rows += count;
}

static void flush(Unit *u) {
  u->form->finish(&(AcSums){u->form, u->operands, (const uint32_t *)u->sums, VECTOR_BYTES, u->rows,
                            u->first_channel, u->channels, u->outputs, u->residuals});
  u->rows = 0;
}

INLINE void do_pixels(Unit *u, const AcStrip *strip, Factor factor, const Words *start) {
  for (int64_t pixel = 0; pixel < strip->pixels;) {
    const int64_t left = strip->pixels - pixel;
    const int count = left >= PIXELS ? PIXELS : left >= 2 ? 2 : 1;
    if (u->rows + count > MOST_ROWS) flush(u);
    if (count == PIXELS)
      add_pixels(u, strip, pixel, PIXELS, factor, start);
    else if (PIXELS > 2 && count == 2)
      add_pixels(u, strip, pixel, PIXELS > 2 ? 2 : 1, factor, start);
    else
      add_pixels(u, strip, pixel, 1, factor, start);
    pixel += count;
  }
}

// Padding counts as the zero point, so only the taps on the input have it to take out.
static void do_strip(void *visitor, const AcStrip *strip) {
  Unit *u = visitor;
  Sums of_zero = {{{0}}};
  Words start[AC_WORD];
  if (u->input_zero[0]) sum_taps(u, strip, 0, 1, INPUT_ZERO, of_zero);
  EACH(j, AC_WORD) start[j] = u->bias[j] - of_zero[0][j];
  if (PIXELS == 1 || u->channels < VECTOR_BYTES)
    do_pixels(u, strip, FEW_INPUTS, start);
  else if (u->flip[0])
    do_pixels(u, strip, FLIPPED_INPUTS, start);
  else
    do_pixels(u, strip, INPUTS, start);
}

static void enter_unit(Unit *u, const AcIntegerConv *conv, int64_t first) {
  const AcIntegerOperands *in = u->operands;
  u->first_channel = first;
  u->channels = ac_min(VECTOR_BYTES, conv->groups - first);
  u->x = (const uint8_t *)in->x + first;
  u->weights =
      in->weights ? (const uint8_t *)in->weights + first * ac_window_taps(&conv->window) : NULL;
  u->zeros = in->zero ? bytes_load_part((const uint8_t *)in->zero + first, u->channels)
                      : bytes_splat((uint32_t)u->form->weight_zero);
  u->zeros ^= bytes_splat(weight_flip(u->form));
  for (int64_t j = 0; j < AC_WORD; j++) {
    const int64_t left = u->channels - j * AC_LANES;
    u->bias[j] = left > 0 ? integer_bias(u->form, in, first + j * AC_LANES, left) : (Words){0};
  }
}

static void do_share(const void *argument, AcShare share) {
  enum { BLOCK_BYTES = 128 << 10 }; // of the input, whose cache lines serve several units
  const Job *job = argument;
  const AcWindow *window = &job->conv->window;
  Unit u;
  u.form = &job->conv->form;
  u.operands = job->operands;
  u.has_zeros = has_weight_zeros(u.form, u.operands);
  u.flip = bytes_splat(input_flip(u.form));
  u.input_zero = bytes_splat((uint32_t)input_zero(u.form, u.operands));
  u.rows = 0;
  const int64_t lines =
      ac_even_piece(share.end_line - share.first_line,
                    ac_ceil_div(BLOCK_BYTES, ac_window_line_pixels(window) * job->conv->groups));
  for (int64_t line = share.first_line; line < share.end_line; line += lines)
    for (int64_t unit = share.first_unit; unit < share.end_unit; unit++) {
      enter_unit(&u, job->conv, unit * VECTOR_BYTES);
      ac_window_walk(window, line, ac_min(line + lines, share.end_line), do_strip, &u);
      flush(&u);
    }
}

void ac_integer_depthwise(AcRun *run, const AcIntegerConv *conv,
                          const AcIntegerOperands *operands) {
  const AcWindow *window = &conv->window;
  const int64_t cost = ac_window_line_pixels(window) * VECTOR_BYTES * (ac_window_taps(window) + 10);
  const AcIntegerGrid grid = {ac_window_lines(window), ac_ceil_div(conv->groups, VECTOR_BYTES),
                              cost, .line_cost = cost / 2};
  ac_share_integer_grid(run, grid, do_share, &(Job){conv, operands});
}
