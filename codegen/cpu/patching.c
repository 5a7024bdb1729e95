// Prices each shape of patch, in vector multiply-adds.
#include "codegen/cpu/patching.h"

#include "runtime/cpu/winograd_sizes.h"

#include <math.h>

// A thread's least workspace is about as large as the images, within these bounds. Beside
// much larger images it may be twice that.
enum { SMALL_WORKSPACE = 48 << 10, LARGE_WORKSPACE = 176 << 10 };
// Twice the workspace is not worth a trifle of time: this many bytes count as much as all of it.
static const double workspace_worth_all = 4 << 20;
static const double least_gain = 1.12;

// Measured, for one vector: at one point, or for `tap` each time that a row of points reads it.
typedef struct {
  double product, tap, input, output;
  int64_t tallest_tile;
} Prices;

// The widest tiles hide some of the work on three taps.
static Prices prices_of(const CpuArch *arch, int64_t taps_across) {
  if (arch->lanes < 16) return (Prices){1.15, 2, 6, 7, 6};
  return taps_across == 3 ? (Prices){1.2, 3.2, 7, 8, 14} : (Prices){1.45, 5.5, 8, 8, 14};
}

// Fewer sums than this wait for each other.
enum { BUSY_SUMS = 8 };

// The size of the fewest, most even pieces of at most `limit`.
static int64_t even_piece(int64_t total, int64_t limit) {
  return ceil_div(total, ceil_div(total, limit));
}

// Of one tap.
static int64_t weight_vectors(const CpuArch *arch, const ConvSizes *s) {
  return s->groups * s->channels * ceil_div(s->filters, arch->lanes);
}

static double direct_cost(const CpuArch *arch, const ConvSizes *s) {
  double cost = (double)s->images * (double)weight_vectors(arch, s);
  for (int i = 0; i < PATCH_AXES; i++)
    cost *= fmax((double)(s->axes[i].outputs * s->axes[i].taps) - s->axes[i].skipped_taps, 1);
  return cost * (s->filters > arch->lanes ? 1.1 : 1.4);
}

static int64_t outputs_of(const ConvSizes *s, const int *points, int axis) {
  return points[axis] - s->axes[axis].taps + 1;
}

static int64_t patch_count(const ConvSizes *s, const int *points) {
  int64_t patches = s->images;
  for (int i = 0; i < PATCH_AXES; i++) {
    const int64_t outputs = s->axes[i].outputs, dilation = s->axes[i].dilation;
    patches *= ceil_div(outputs, dilation * outputs_of(s, points, i)) * min_i64(dilation, outputs);
  }
  return patches;
}

static int axis_across(const ConvSizes *s, const int *points) {
  return outputs_of(s, points, PATCH_X) > 1 ? PATCH_X : PATCH_Y;
}

// The outer rows of points read one row of taps, and the others read them all.
static int64_t taps_read(const ConvSizes *s, const int *points, int across) {
  const int64_t rows = points[!across], taps = s->axes[!across].taps;
  return s->axes[across].taps * (rows == taps ? rows : 2 + (rows - 2) * taps);
}

static double patching_cost(const CpuArch *arch, const ConvSizes *s, const Patching *p) {
  enum { CALL = 4000, ROW_OF_POINTS = 150, DECODING = 3 };
  const int across = axis_across(s, p->points);
  const Prices price = prices_of(arch, s->axes[across].taps);
  const int64_t patches = patch_count(s, p->points), blocks = ceil_div(patches, p->least_block);
  const int64_t vectors = ceil_div(s->filters, arch->lanes),
                stripes = ceil_div(vectors, AC_STRIPE_VECTORS);
  const int64_t tiles = blocks * ceil_div(ceil_div(patches, blocks), price.tallest_tile);
  const int64_t sums = max_i64(patches * vectors, tiles * stripes * BUSY_SUMS);
  const double point = (double)s->channels * (double)sums * price.product +
                       (double)(patches * ceil_div(s->channels, arch->lanes)) * price.input +
                       (double)(patches * vectors * ceil_div(s->channels, p->chunk)) * price.output;
  const double block =
      (double)(s->channels * vectors * taps_read(s, p->points, across)) *
          (price.tap + (s->has_codes ? DECODING : 0)) +
      (double)(stripes * ceil_div(s->channels, AC_POINT_DEPTH) * p->points[!across]) *
          ROW_OF_POINTS;
  return CALL + (double)s->groups *
                    (point * p->points[PATCH_Y] * p->points[PATCH_X] + (double)blocks * block);
}

static bool has_line(int points, int64_t taps) {
#define IS_LINE(points_, taps_) || (points == (points_) && taps == (taps_))
  return false AC_WINOGRAD_LINES(IS_LINE);
#undef IS_LINE
}

// Rounding errors multiply across the axes. No choice here rounds more than about five times as
// much as a direct sum does.
static bool points_suit(const ConvSizes *s, const int *points) {
  enum { MOST_IN_TWO_AXES = 6 };
  const int across = axis_across(s, points);
  if (!has_line(points[across], s->axes[across].taps)) return false;
  if (outputs_of(s, points, !across) == 1) return true;
  return s->axes[PATCH_Y].taps > 1 && points[PATCH_Y] <= MOST_IN_TWO_AXES &&
         points[PATCH_X] <= MOST_IN_TWO_AXES;
}

static int64_t workspace_limit(const ConvSizes *s) {
  double inputs = (double)s->channels, outputs = (double)s->filters;
  for (int i = 0; i < PATCH_AXES; i++) {
    inputs *= (double)(s->axes[i].outputs + s->axes[i].taps - 1);
    outputs *= (double)s->axes[i].outputs;
  }
  const double bytes = (inputs + outputs) * (double)(s->groups * s->images) * sizeof(float);
  return (int64_t)fmin(fmax(1.25 * bytes, SMALL_WORKSPACE),
                       fmin(fmax(bytes / 3, LARGE_WORKSPACE), 2 * LARGE_WORKSPACE));
}

typedef struct {
  const CpuArch *arch;
  const ConvSizes *smallest, *largest;
  double direct, least_demerit;
  Patching best;
} Choice;

static void consider(Choice *c, Patching p) {
  const double largest = patching_cost(c->arch, c->largest, &p);
  p.time = (c->smallest == c->largest ? largest
                                      : sqrt(patching_cost(c->arch, c->smallest, &p) * largest)) /
           c->direct;
  const double demerit =
      p.time * (1 + (double)(p.least_block * p.patch_bytes) / workspace_worth_all);
  if (demerit < c->least_demerit) c->least_demerit = demerit, c->best = p;
}

static void consider_points(Choice *c, Patching p) {
  const ConvSizes *s = c->largest;
  const int across = axis_across(s, p.points);
  const int64_t patches = patch_count(s, p.points);
  const double products = (double)(patches * p.points[PATCH_Y] * p.points[PATCH_X]) *
                          (double)weight_vectors(c->arch, s);
  if (s == c->smallest &&
      products * prices_of(c->arch, s->axes[across].taps).product >= c->least_demerit * c->direct)
    return;
  const int64_t limit = workspace_limit(s);
  p.most_block = even_piece(patches, min_i64(AC_MOST_PATCHES, AC_MOST_SUMS / p.points[across]));
  for (int most = AC_MOST_CHUNK; most > 0 && p.least_block < p.most_block;
       most = p.chunk - AC_POINT_DEPTH) {
    p.chunk = (int)round_up(even_piece(s->channels, most), AC_POINT_DEPTH);
    p.patch_bytes = ac_winograd_floats(c->arch->lanes, p.points[!across], p.points[across],
                                       (int)outputs_of(s, p.points, across), p.chunk) *
                    (int64_t)sizeof(float);
    if (p.patch_bytes > limit) continue;
    p.least_block = even_piece(patches, min_i64(limit / p.patch_bytes, p.most_block));
    consider(c, p);
  }
}

// From the most points down to one for each tap, so that the likeliest come first.
static int fewer_points(int points, int64_t taps) {
  return points == taps ? 0 : points - 2 > max_i64(taps, 2) ? points - 2 : (int)taps;
}

Patching best_patching(const CpuArch *arch, const ConvSizes *smallest, const ConvSizes *largest) {
  Choice c = {arch,           smallest,
              largest,        sqrt(direct_cost(arch, smallest) * direct_cost(arch, largest)),
              1 / least_gain, {.time = 1}};
  const int64_t y_taps = largest->axes[PATCH_Y].taps, x_taps = largest->axes[PATCH_X].taps;
  if (max_i64(y_taps, x_taps) > AC_MOST_ROWS) return c.best;
  for (int y = AC_MOST_POINTS; y; y = fewer_points(y, y_taps))
    for (int x = AC_MOST_POINTS; x; x = fewer_points(x, x_taps)) {
      const Patching p = {{y, x}};
      if (points_suit(largest, p.points)) consider_points(&c, p);
    }
  return c.best;
}
