// Each transform takes a vector of channels along X and then along Y.
#include "runtime/cpu/patches.h"

#include "runtime/cpu/points.h"

#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

// What divides a filter's polynomial at 0, at the near pair and at the far pair.
#define SHARE_OF_ZERO (1 / (NEAR * NEAR * FAR * FAR))
#define SHARE_OF(a, b) (1 / (2 * (a) * (a) * ((a) * (a) - (b) * (b))))

INLINE void taps_to_pair(const Vec *g, float a, float share, Vec *out) {
  set_pair(out, a * share, scaled_sum(a * a * share, g[2], g[0] * share), g[1]);
}

INLINE void taps_to_points(const Vec *g, Vec *out) {
  out[0] = g[0] * SHARE_OF_ZERO;
  taps_to_pair(g, NEAR, SHARE_OF(NEAR, FAR), out + 1);
  taps_to_pair(g, FAR, SHARE_OF(FAR, NEAR), out + 3);
  out[5] = g[2];
}

INLINE void points_to_taps(const Vec *m, Vec *out) {
  const float near = SHARE_OF(NEAR, FAR), far = SHARE_OF(FAR, NEAR);
  Vec near_sum = m[1] + m[2], far_sum = m[3] + m[4];
  out[0] = scaled_sum(near, near_sum, scaled_sum(far, far_sum, m[0] * SHARE_OF_ZERO));
  out[1] = scaled_sum(near * NEAR, m[1] - m[2], (m[3] - m[4]) * (far * FAR));
  out[2] = scaled_sum(near * NEAR * NEAR, near_sum, scaled_sum(far * FAR * FAR, far_sum, m[5]));
}

INLINE void points_to_outputs(const Vec *m, Vec *out) {
  EACH(i, PATCH_OUTPUTS) out[i] = points_to_output(PATCH_POINTS, m, i);
  out[PATCH_OUTPUTS - 1] += m[PATCH_POINTS - 1];
}

INLINE void outputs_to_points(const Vec *d, Vec *out) {
  out[0] = d[0];
  set_pair(out + 1, NEAR, scaled_sum(NEAR * NEAR, d[2], d[0]), scaled_sum(NEAR * NEAR, d[3], d[1]));
  set_pair(out + 3, FAR, scaled_sum(FAR * FAR, d[2], d[0]), scaled_sum(FAR * FAR, d[3], d[1]));
  out[5] = d[3];
}

typedef struct {
  int64_t image, y, x; // of its first output
} Patch;

static Patch patch_at(const AcWindow *w, int64_t index) {
  int64_t across = ac_ceil_div(w->x.output, PATCH_OUTPUTS),
          down = ac_ceil_div(w->y.output, PATCH_OUTPUTS), row = index / across;
  return (Patch){row / down, row % down * PATCH_OUTPUTS, index % across * PATCH_OUTPUTS};
}

static Patch patch_after(const AcWindow *w, Patch patch) {
  if ((patch.x += PATCH_OUTPUTS) < w->x.output) return patch;
  if ((patch.y += PATCH_OUTPUTS) < w->y.output) return (Patch){patch.image, patch.y, 0};
  return (Patch){patch.image + 1, 0, 0};
}

static int64_t offset_of(const AcImage *image, Patch patch) {
  return patch.image * image->image + patch.y * image->y + patch.x * image->x;
}

// A bit for each of the positions from `first` on that lies within the extent.
static unsigned present_from(int64_t first, int64_t extent) {
  return ~0u << ac_clamp_i64(-first, 0, PATCH_POINTS) &
         ~(~0u << ac_clamp_i64(extent - first, 0, PATCH_POINTS));
}

// A square of pixels, whose corner may lie outside the image.
typedef struct {
  uintptr_t corner, down, across; // in bytes
  unsigned rows, columns;         // that are present
} Square;

static Square square_at(const float *base, const AcImage *image, Patch corner, int64_t height,
                        int64_t width) {
  return (Square){(uintptr_t)base + (uintptr_t)offset_of(image, corner) * sizeof(float),
                  (uintptr_t)image->y * sizeof(float), (uintptr_t)image->x * sizeof(float),
                  present_from(corner.y, height), present_from(corner.x, width)};
}

// Nothing hides the wait for an image, so it asks for the pixels of a later patch.
INLINE void load_row(int size, const Square *square, int row, int64_t channel,
                     const VecPrologue *prologue, Vec *out) {
  uintptr_t address = square->corner + row * square->down + (uintptr_t)channel * sizeof(float);
  unsigned present = square->rows >> row & 1 ? square->columns : 0;
  EACH(j, size) {
    KEEP(address);
    out[j] = (Vec){0};
    if (__builtin_expect(present >> j & 1, 1)) {
      out[j] = vec_load((const float *)address);
      if (prologue) out[j] = prologue_apply(prologue, out[j]);
    }
    if (j >= size - PATCH_OUTPUTS) prefetch_at((const float *)(address + 8 * square->across), 0);
    address += square->across;
  }
}

INLINE void side_to_points(int size, const Vec *side, Vec *out) {
  if (size == PATCH_POINTS)
    inputs_to_points(PATCH_POINTS, side, out);
  else
    outputs_to_points(side, out);
}

// Of inputs or of the outputs' gradients, as `size` says.
INLINE void square_to_points(int size, const Square *square, int64_t channel,
                             const VecPrologue *prologue, float *to, int64_t point_stride) {
  Vec halfway[PATCH_POINTS][PATCH_POINTS], side[PATCH_POINTS], points[PATCH_POINTS];
  EACH(i, size) {
    load_row(size, square, i, channel, prologue, side);
    side_to_points(size, side, halfway[i]);
  }
  EACH(j, PATCH_POINTS) {
    EACH(i, size) side[i] = halfway[i][j];
    side_to_points(size, side, points);
    float *point = to + j * point_stride;
    EACH(i, PATCH_POINTS) {
      KEEP(point);
      vec_store(point, points[i]);
      if (i + 1 < PATCH_POINTS) point += PATCH_POINTS * point_stride;
    }
  }
}

void ac_transform_inputs(Patches patches, Channels channels, const float *x,
                         const Prologue *prologue, Sheet to) {
  const AcWindow *w = patches.window;
  Patch patch = patch_at(w, patches.first);
  for (int64_t row = 0; row < patches.count; row++, patch = patch_after(w, patch)) {
    Patch corner = {patch.image, patch.y - w->y.pad, patch.x - w->x.pad};
    Square square = square_at(x, &w->input, corner, w->y.input, w->x.input);
    for (int64_t c = 0; c < channels.end - channels.first; c += AC_LANES) {
      float *points = sheet_after(to, c / AC_SPAN).data + row * to.row_stride + c % AC_SPAN;
      int64_t channel = channels.first + c;
      if (prologue->scale) {
        VecPrologue vectors = prologue_at(prologue, channel, AC_LANES);
        square_to_points(PATCH_POINTS, &square, channel, &vectors, points, to.point_stride);
      } else {
        square_to_points(PATCH_POINTS, &square, channel, NULL, points, to.point_stride);
      }
    }
  }
}

void ac_transform_gradients(Patches patches, Channels filters, const float *dy, Sheet to) {
  const AcWindow *w = patches.window;
  Patch patch = patch_at(w, patches.first);
  for (int64_t row = 0; row < patches.count; row++, patch = patch_after(w, patch)) {
    Square square = square_at(dy, &w->output, patch, w->y.output, w->x.output);
    for (int64_t c = filters.first; c < filters.end; c += AC_LANES)
      square_to_points(PATCH_OUTPUTS, &square, c, NULL,
                       to.data + row * to.row_stride + (c - filters.first), to.point_stride);
  }
}

INLINE void transform_filter_row(int row, const float *panel, int64_t channels, int64_t columns,
                                 Sheet to) {
  int64_t tap_stride = channels * to.row_stride;
  for (int64_t first = 0; first < tap_stride; first += to.row_stride)
    for (int64_t at = first; at < first + columns; at += AC_LANES) {
      Vec taps[PATCH_TAPS], halfway[PATCH_TAPS], points[PATCH_POINTS];
      EACH(j, PATCH_TAPS) {
        EACH(i, PATCH_TAPS) taps[i] = vec_load(panel + (i * PATCH_TAPS + j) * tap_stride + at);
        taps_to_points(taps, points);
        halfway[j] = points[row];
      }
      taps_to_points(halfway, points);
      EACH(j, PATCH_POINTS) vec_store(to.data + j * to.point_stride + at, points[j]);
    }
}

void ac_transform_filters(int row, const float *panel, int64_t channels, int64_t columns,
                          Sheet to) {
  EACH(i, PATCH_POINTS) {
    if (i == row) transform_filter_row(i, panel, channels, columns, to);
  }
}

// Along Y, into `size` rows of outputs or of taps.
INLINE void points_to_rows(int size, const float *from, int64_t point_stride,
                           Vec (*rows)[PATCH_POINTS]) {
  EACH(j, PATCH_POINTS) {
    Vec points[PATCH_POINTS], side[PATCH_OUTPUTS];
    const float *point = from + j * point_stride;
    EACH(i, PATCH_POINTS) {
      KEEP(point);
      points[i] = vec_load(point);
      if (i + 1 < PATCH_POINTS) point += PATCH_POINTS * point_stride;
    }
    if (size == PATCH_OUTPUTS)
      points_to_outputs(points, side);
    else
      points_to_taps(points, side);
    EACH(i, size) rows[i][j] = side[i];
  }
}

static void store_patch(const AcWindow *w, Patch patch, Channels filters, Sheet from,
                        const Results *results) {
  int64_t height = w->y.output - patch.y, width = ac_min(w->x.output - patch.x, PATCH_OUTPUTS);
  AcBounds bounds = ac_bounds_of(results->activation);
  float *y = results->y + offset_of(&w->output, patch);
  const float *residual = ac_optional(results->residual, offset_of(&w->residual, patch));
  const AcImage output = w->output, added = w->residual;
  for (int64_t c = filters.first; c < filters.end; c += AC_LANES) {
    Vec rows[PATCH_OUTPUTS][PATCH_POINTS], sums[PATCH_OUTPUTS];
    Vec bias = results->bias ? vec_load(results->bias + c) : (Vec){0};
    points_to_rows(PATCH_OUTPUTS, from.data + (c - filters.first), from.point_stride, rows);
    EACH(i, PATCH_OUTPUTS) {
      points_to_outputs(rows[i], sums);
      EACH(j, PATCH_OUTPUTS) {
        if (i >= height || j >= width) continue;
        Vec sum = sums[j] + bias;
        if (residual) sum += vec_load(residual + i * added.y + j * added.x + c);
        float *to = y + i * output.y + j * output.x + c;
        prefetch_at(to, 8 * output.x);
        vec_store(to, vec_clamp(sum, vec_splat(bounds.low), vec_splat(bounds.high)));
      }
    }
  }
  if (ac_is_only_bounds(results->activation)) return;
  for (int64_t i = 0; i < ac_min(height, PATCH_OUTPUTS); i++)
    ac_activate(results->activation, y + i * output.y + filters.first, output.x, width,
                filters.end - filters.first);
}

void ac_transform_results(Patches patches, Channels filters, Sheet from, const Results *results) {
  Patch patch = patch_at(patches.window, patches.first);
  for (int64_t row = 0; row < patches.count; row++, from.data += from.row_stride) {
    store_patch(patches.window, patch, filters, from, results);
    patch = patch_after(patches.window, patch);
  }
}

void ac_transform_to_taps(Sheet from, int64_t channels, int64_t columns, const TapSums *to) {
  for (int64_t channel = 0; channel < channels; channel++)
    for (int64_t c = 0; c < columns; c += AC_LANES) {
      Vec rows[PATCH_TAPS][PATCH_POINTS], sums[PATCH_TAPS];
      points_to_rows(PATCH_TAPS, from.data + channel * from.row_stride + c, from.point_stride,
                     rows);
      EACH(i, PATCH_TAPS) {
        points_to_taps(rows[i], sums);
        EACH(j, PATCH_TAPS) {
          const float *addend = to->addends[i * PATCH_TAPS + j];
          float *dw = to->dw[i * PATCH_TAPS + j] + channel * to->dw_stride + c;
          if (addend) sums[j] += vec_load(addend + channel * to->addend_stride + c);
          prefetch_at(dw, 4 * to->dw_stride);
          vec_store(dw, sums[j]);
        }
      }
    }
}
