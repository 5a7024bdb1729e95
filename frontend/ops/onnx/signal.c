// Fourier transforms, and the windows and mel filters that go with them.
//
// A transform is a product with a constant matrix, and a long one is two shorter ones (Cooley and
// Tukey). It runs in float64, because a plain sum loses more to rounding than an FFT does. Complex
// numbers lie along a last axis of extent 2; real ones have extent 1 there.
#include "frontend/ops/compose.h"

#include <math.h>

enum { MAX_DIRECT_LENGTH = 64 };
enum { MAX_VARYING_LENGTH = 1448 }; // it cannot be factored, and its matrix then takes 64 MiB

// Entry (j, k) multiplies a complex number by exp(sign * 2 pi i * j * k / period). Returns them as
// real matrices: [rows, 2, columns, 2].
static Value *rotations(Builder *b, int64_t rows, int64_t columns, int64_t period, int sign) {
  Tensor *table = table_tensor(b->graph->cx, TYPE_F64, SHAPE(rows, 2, columns, 2));
  for (int64_t j = 0; j < rows; j++)
    for (int64_t k = 0; k < columns; k++) {
      double angle = sign * 2 * M_PI * (double)(j * k % period) / (double)period;
      int64_t of_real = (2 * j * columns + k) * 2, of_imaginary = of_real + 2 * columns;
      table_put(table, of_real, cos(angle));
      table_put(table, of_real + 1, sin(angle));
      table_put(table, of_imaginary, -sin(angle));
      table_put(table, of_imaginary + 1, cos(angle));
    }
  return build_constant(b, table);
}

// The largest divisor up to the square root.
static int64_t middle_factor(int64_t n) {
  int64_t factor = (int64_t)sqrt((double)n);
  while (n % factor != 0) factor--;
  return factor;
}

// The same matrix for a whole transform, worked out in each run.
static Value *rotations_of_any_length(Builder *b, Extent length, int sign) {
  Value *product = mul(b, build_iota(b, 4, 0, length), build_iota(b, 4, 2, length));
  Value *turns = build_cast(b, build_binary(b, OP_REM, product, size_value(b, length)), TYPE_F64);
  turns = scaled_by(b, divide(b, turns, build_extent(b, TYPE_F64, length)), sign);
  // Each of the four entries is a cosine, so many quarter turns further on.
  Value *quarters = build_cast(b, sub(b, build_iota(b, 4, 1, 2), build_iota(b, 4, 3, 2)), TYPE_F64);
  return build_unary(b, OP_COS,
                     scaled_by(b, add(b, turns, scaled_by(b, quarters, 0.25)), 2 * M_PI));
}

static Value *direct_transform(Builder *b, Value *x, Value *matrix) {
  Extent count = extent_of(x, 0), n = extent_of(x, 1), parts = extent_of(x, 2);
  matrix = build_narrow(b, matrix, 1, 0, parts);
  matrix = build_reshape(b, matrix, SHAPE(extent_mul(n, parts), extent_mul(n, 2)));
  x = build_matmul(b, build_reshape(b, x, SHAPE(count, extent_mul(n, parts))), matrix);
  return build_reshape(b, x, SHAPE(count, n, 2));
}

// From signals [count, n, 1 or 2] to spectra [count, n, 2].
static Value *transform(Builder *b, Value *x, int sign) {
  Extent count = extent_of(x, 0), length = extent_of(x, 1), parts = extent_of(x, 2);
  if (extent_varies(length)) {
    if (extent_largest(length) > MAX_VARYING_LENGTH)
      fail(b->graph->cx, "the length of the transform is %s, and cannot vary past %d",
           extent_text(b->graph->cx, length), MAX_VARYING_LENGTH);
    return direct_transform(b, x, rotations_of_any_length(b, length, sign));
  }
  int64_t n = extent_number(length);
  int64_t outer = n > MAX_DIRECT_LENGTH ? middle_factor(n) : 1, inner = n / outer;
  if (outer == 1) return direct_transform(b, x, rotations(b, n, n, n, sign));
  x = build_move_axis(b, split_axis(b, x, 1, outer, inner), 2, 1);
  x = transform(b, build_reshape(b, x, SHAPE(extent_mul(count, inner), outer, parts)), sign);
  Value *twiddles = build_move_axis(b, rotations(b, inner, outer, n, sign), 1, 2);
  x = mul(b, build_reshape(b, x, SHAPE(count, inner, outer, 2, 1)), twiddles);
  x = build_move_axis(b, build_reduce(b, OP_ADD, x, axis_bit(3)), 2, 1);
  x = transform(b, build_reshape(b, x, SHAPE(extent_mul(count, outer), inner, 2)), sign);
  x = build_move_axis(b, split_axis(b, x, 0, count, outer), 2, 1);
  return build_reshape(b, x, SHAPE(count, n, 2));
}

static Extent onesided_bins(Extent length) { return extent_add(extent_div(length, 2), 1); }

// Half of the spectrum of a real signal gives it back, if the bins with a mirror image count twice.
static Value *with_mirrored_bins(Builder *b, Value *x, Extent length) {
  Extent bins = onesided_bins(length);
  Value *has_mirror =
      within_extent(b, build_iota(b, 2, 0, bins), 1, extent_div(extent_sub(length, 1), 2));
  x = fitted(b, x, 1, bins, 0);
  return choose(b, has_mirror, scaled_by(b, x, 2), x);
}

static Value *fourier(Builder *b, Value *x, int axis, Extent length, bool inverse, bool onesided) {
  Context *cx = b->graph->cx;
  int last = rank_of(x) - 1;
  const char *what = "the last extent of the signal";
  int64_t parts = require_range(cx, what, require_fixed(cx, what, extent_of(x, last)), 1, 2);
  x = build_move_axis(b, build_cast(b, x, TYPE_F64), axis, last - 1);
  Shape batch = shape_range(x->shape, 0, last - 1);
  x = build_reshape(b, x, SHAPE(shape_count(batch), extent_of(x, last - 1), parts));
  if (inverse && onesided) x = with_mirrored_bins(b, x, length);
  x = transform(b, fitted(b, x, 1, length, 0), inverse ? 1 : -1);
  if (onesided)
    x = inverse ? build_narrow(b, x, 2, 0, 1) : build_narrow(b, x, 1, 0, onesided_bins(length));
  if (inverse) x = mul(b, x, build_unary(b, OP_RECIPROCAL, build_extent(b, TYPE_F64, length)));
  x = build_reshape(b, x, shape_join(cx, batch, shape_range(x->shape, 1, 3)));
  return build_move_axis(b, x, last - 1, axis);
}

static void import_dft(Call *call) {
  Value *x = ranked_input(call, 0, "input", 2, MAX_RANK);
  int64_t named = call->opset < 20     ? attribute_int(call, "axis", 1)
                  : has_input(call, 2) ? known_int(call, 2, "axis", INT64_MIN, INT64_MAX)
                                       : -2;
  int axis = resolve_axis(call->cx, named, rank_of(x));
  if (axis == rank_of(x) - 1) fail(call->cx, "the last axis holds the parts of a complex number");
  bool inverse = attribute_flag(call, "inverse", false);
  bool onesided = attribute_flag(call, "onesided", false);
  Extent length = extent_of(x, axis);
  if (inverse && onesided) length = extent_mul(2, extent_sub(length, 1));
  if (has_input(call, 1)) length = extent_input(call, 1, "dft_length", 1, MAX_PARAMETER);
  require_extent(call, "dft_length", length, 1, MAX_PARAMETER);
  Value *y = fourier(call->b, x, axis, length, inverse, onesided);
  set_output(call, 0, build_cast(call->b, y, x->type));
}

static void import_stft(Call *call) {
  Builder *b = call->b;
  Value *signal = ranked_input(call, 0, "signal", 2, 3), *window = optional_input(call, 2);
  signal = placed_at(b, signal, 0, 3);
  int64_t step = known_int(call, 1, "frame_step", 1, MAX_PARAMETER);
  Extent total = extent_of(signal, 1);
  Extent length = has_input(call, 3) ? extent_input(call, 3, "frame_length", 1, total)
                  : window           ? shape_count(window->shape)
                                     : total;
  require_extent(call, "frame_length", length, 1, extent_min(total, MAX_PARAMETER));
  Extent count = extent_add(extent_div(extent_sub(total, length), step), 1);
  Value *starts = scaled_by(b, build_iota(b, 2, 0, count), (double)step);
  Value *frames = take(b, signal, 1, add(b, starts, build_iota(b, 2, 1, length)));
  if (window) {
    window = conform_shape(call, "window", window, SHAPE(length));
    frames = mul(b, widened(b, frames), widened(b, placed_at(b, window, 0, 2)));
  }
  Value *y = fourier(b, frames, 2, length, false, attribute_flag(call, "onesided", true));
  set_output(call, 0, build_cast(b, y, signal->type));
}

static void set_table_output(Call *call, Value *table) {
  set_output(call, 0,
             build_cast(call->b, table, attribute_dtype(call, "output_datatype", TYPE_F32)));
}

enum { HANN, HAMMING, BLACKMAN };

static void import_window(Call *call) {
  static const double cosine_terms[][3] = {
      [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
  const double *terms = cosine_terms[call->op->variant];
  Builder *b = call->b;
  Extent size = extent_input(call, 0, "size", 0, MAX_PARAMETER);
  Extent period = extent_max(extent_sub(size, !attribute_flag(call, "periodic", true)), 1);
  Value *angle = scaled_by(b, build_cast(b, build_iota(b, 1, 0, size), TYPE_F64), 2 * M_PI);
  angle = divide(b, angle, build_extent(b, TYPE_F64, period));
  Value *window = like(b, angle, terms[0]);
  for (int k = 1; k < 3; k++)
    window = add(b, window, scaled_by(b, build_unary(b, OP_COS, scaled_by(b, angle, k)), terms[k]));
  set_table_output(call, window);
}

static double known_mel(Call *call, int slot, const char *name) {
  Floats hertz = known_floats(call, slot, name);
  require_count(call->cx, name, hertz.count, 1);
  if (!(hertz.items[0] >= 0)) fail(call->cx, "%s cannot be negative", name);
  return 2595 * log10(1 + hertz.items[0] / 700);
}

static double triangle(double at, const double corners[3]) {
  if (at == corners[1]) return 1;
  if (at <= corners[0] || at >= corners[2]) return 0;
  double foot = corners[at < corners[1] ? 0 : 2];
  return (at - foot) / (corners[1] - foot);
}

static void import_mel_weight_matrix(Call *call) {
  int64_t filters = known_int(call, 0, "num_mel_bins", 0, MAX_PARAMETER);
  int64_t length = known_int(call, 1, "dft_length", 0, MAX_PARAMETER), bins = length / 2 + 1;
  double rate = (double)known_int(call, 2, "sample_rate", 1, MAX_PARAMETER);
  double low = known_mel(call, 3, "lower_edge_hertz");
  double step = (known_mel(call, 4, "upper_edge_hertz") - low) / (double)(filters + 2);
  Tensor *table = table_tensor(call->cx, TYPE_F64, SHAPE(bins, filters));
  for (int64_t filter = 0; filter < filters; filter++) {
    double corners[3];
    for (int i = 0; i < 3; i++) {
      double hertz = 700 * (pow(10, (low + step * (double)(filter + i)) / 2595) - 1);
      corners[i] = floor((double)(length + 1) * hertz / rate);
    }
    for (int64_t bin = 0; bin < bins; bin++)
      table_put(table, bin * filters + filter, triangle((double)bin, corners));
  }
  set_table_output(call, build_constant(call->b, table));
}

const Operator signal_operators[] = {
    {"BlackmanWindow", 17, 1, 1, TYPES_INTEGER, import_window, BLACKMAN},
    {"DFT", 17, 1, 3, TYPES_FLOAT, import_dft},
    {"HammingWindow", 17, 1, 1, TYPES_INTEGER, import_window, HAMMING},
    {"HannWindow", 17, 1, 1, TYPES_INTEGER, import_window, HANN},
    {"MelWeightMatrix", 17, 5, 5, TYPES_INTEGER, import_mel_weight_matrix},
    {"STFT", 17, 2, 4, TYPES_FLOAT, import_stft},
    {0},
};
