// Winograd's convolution, through runtime/cpu/winograd.h. It enlarges the weights and needs a
// workspace, so it is offered only under --workspace fast, and only where it should be
// quicker.
#include "codegen/cpu/image.h"

#include <inttypes.h>
#include <math.h>

enum { Y, X, AXES };
enum { MOST_POINTS = 8 };
// Patches transformed at once. Weights that outgrow the cache are read once for each block.
enum { LEAST_BLOCK = 6, CACHED_BLOCK = 24, LARGE_BLOCK = 54, CACHED_WEIGHT_FLOATS = 128 * 1024 };

// Measured prices, in vector multiply-adds: of transforming a vector for one point, and of reading
// one weight from main memory.
static const double transform_cost = 10, weight_cost = 0.8;
static const double least_gain = 1.15;

typedef struct {
  int points[AXES];
  int64_t point_count, patches;
  int64_t channels, filters;
} Patching;

// The two ends of the range of sizes. The weights have one arrangement, which has to serve both.
typedef enum { SMALLEST, LARGEST } End;

// A band is smaller than its largest only on the odd trip.
static int64_t output_extent(const Node *node, int axis, End end) {
  const Extent extent = node_output(node, 0)->shape.dims[axis];
  if (end == LARGEST || extent_mentions(extent, SYMBOL_TRIP)) return extent_largest(extent);
  return max_i64(extent_least(extent), 1);
}

static Patching patching_with(const Node *node, int y_points, int x_points, End end) {
  Patching p = {{y_points, x_points},
                (int64_t)y_points * x_points,
                output_extent(node, 0, end),
                channels_of(node_input(node, CONV_X)),
                channels_of(node_output(node, 0))};
  for (int i = 0; i < AXES; i++)
    p.patches *= ceil_div(output_extent(node, FIRST_SPATIAL_AXIS + i, end),
                          p.points[i] - node->as.conv.window.size[i] + 1);
  return p;
}

// Reading the weights mostly hides behind the arithmetic, or the other way round.
static double product_cost(const CpuArch *arch, double rows, int64_t depth, int64_t filters) {
  double vectors = (double)depth * (double)ceil_div(filters, arch->lanes);
  double reading = arch->lanes * weight_cost;
  return vectors * (fmax(rows, reading) + fmin(rows, reading) / 2);
}

static int64_t usual_pad(Extent pad) { return extent_varies(pad) ? 0 : extent_number(pad); }

static double direct_cost(const CpuArch *arch, const Node *node, End end) {
  const Window *w = &node->as.conv.window;
  const Value *y = node_output(node, 0);
  double rows = (double)output_extent(node, 0, end);
  for (int i = 0; i < AXES; i++) {
    int64_t before = usual_pad(w->pad_begin[i]), after = usual_pad(w->pad_end[i]);
    double skipped_taps = (double)(before * (before + 1) + after * (after + 1)) / 2;
    rows *= (double)output_extent(node, FIRST_SPATIAL_AXIS + i, end) -
            skipped_taps / (double)w->size[i];
  }
  return product_cost(arch, rows, w->size[Y] * w->size[X] * channels_of(node_input(node, CONV_X)),
                      channels_of(y));
}

static double patching_cost(const CpuArch *arch, Patching p) {
  int64_t vectors = ceil_div(p.channels, arch->lanes) + ceil_div(p.filters, arch->lanes);
  return product_cost(arch, (double)p.patches, p.point_count * p.channels, p.filters) +
         (double)p.patches * (double)(p.point_count * vectors) * transform_cost;
}

static double over_range(double smallest, double largest) {
  return smallest == largest ? largest : sqrt(fmax(smallest, 1) * fmax(largest, 1));
}

// Rounding errors multiply across the axes. This keeps them within about five times a direct sum's.
static bool points_suit(int points, int64_t taps, int other_points) {
  return taps == 1 ? points == 1 : points > taps && (points < MOST_POINTS || other_points == 1);
}

// One with no points when the direct convolution is as good. Its patches are those at the largest.
static Patching best_patching(const Target *target, const Node *node) {
  static const int choices[] = {1, 4, 6, MOST_POINTS};
  const int64_t *taps = node->as.conv.window.size;
  Patching best = {0};
  const CpuArch *arch = cpu_arch(target);
  double least =
      over_range(direct_cost(arch, node, SMALLEST), direct_cost(arch, node, LARGEST)) / least_gain;
  for (int i = 0; i < COUNT_OF(choices); i++)
    for (int j = 0; j < COUNT_OF(choices); j++) {
      if (!points_suit(choices[i], taps[Y], choices[j]) ||
          !points_suit(choices[j], taps[X], choices[i]))
        continue;
      Patching small = patching_with(node, choices[i], choices[j], SMALLEST);
      Patching p = patching_with(node, choices[i], choices[j], LARGEST);
      double cost = over_range(patching_cost(arch, small), patching_cost(arch, p));
      if (cost < least) least = cost, best = p;
    }
  return best;
}

static int64_t workspace_bytes(const Target *target, Patching p, int64_t block) {
  const CpuArch *arch = cpu_arch(target);
  int64_t floats = block * (p.channels + cpu_panel(arch)) + (int64_t)2 * arch->lanes;
  return target->threads * p.point_count * floats * (int64_t)sizeof(float);
}

static int64_t preferred_block(Patching p) {
  bool cached = p.point_count * p.channels * p.filters <= CACHED_WEIGHT_FLOATS;
  return min_i64(p.patches, cached ? CACHED_BLOCK : LARGE_BLOCK);
}

static bool accepts(const Target *target, const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  if (!target->spends_freely || !conv_accepts(target, node) || conv->window.rank != AXES ||
      conv->groups > 1 || conv->transposed || node_input(node, CONV_SCALE) ||
      conv->input_activation.op != OP_NONE ||
      channels_of(node_input(node, CONV_X)) < cpu_arch(target)->lanes)
    return false;
  for (int i = 0; i < AXES; i++)
    if (conv->window.stride[i] > 1 || conv->window.dilation[i] > 1) return false;
  Patching p = best_patching(target, node);
  return p.point_count > 1;
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  Patching p = best_patching(target, node);
  Panels panels = {cpu_arch(target), p.point_count * p.channels, p.filters};
  conv_need_channels_last(node, out);
  out->inputs[CONV_WEIGHTS].packing =
      pool_format(cx, "Winograd %d by %d", p.points[Y], p.points[X]);
  out->inputs[CONV_WEIGHTS].packed_bytes =
      checked_mul(cx, panels_elements(cx, panels), sizeof(float));
  out->least_workspace = workspace_bytes(target, p, min_i64(p.patches, LEAST_BLOCK));
  out->preferred_workspace = workspace_bytes(target, p, preferred_block(p));
}

// How much of a tap goes to a point along one axis: a term of Lagrange's interpolation.
static double share_of_tap(int points, int64_t point, int64_t taps, int64_t tap) {
  static const double usual[] = {0, 1, -1, 2, -2, 0.5, -0.5}, six[] = {0, 0.625, -0.625, 1.5, -1.5};
  const double *numbers = points == 6 ? six : usual;
  if (point == points - 1) return tap == taps - 1;
  double share = pow(numbers[point], (double)tap);
  for (int other = 0; other < points - 1; other++)
    if (other != point) share /= numbers[point] - numbers[other];
  return share;
}

// A panel has `floats` for each tap, and gets as many for each point.
static void transform_panel(Patching p, const int64_t *taps, const float *from, int64_t floats,
                            float *to) {
  int64_t tap_count = taps[Y] * taps[X];
  for (int64_t point = 0; point < p.point_count; point++) {
    double shares[MOST_POINTS * MOST_POINTS];
    for (int64_t tap = 0; tap < tap_count; tap++)
      shares[tap] = share_of_tap(p.points[Y], point / p.points[X], taps[Y], tap / taps[X]) *
                    share_of_tap(p.points[X], point % p.points[X], taps[X], tap % taps[X]);
    for (int64_t i = 0; i < floats; i++) {
      double sum = 0;
      for (int64_t tap = 0; tap < tap_count; tap++) sum += shares[tap] * from[tap * floats + i];
      to[point * floats + i] = (float)sum;
    }
  }
}

static void pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out) {
  Patching p = best_patching(target, node);
  Panels by_tap = conv_group_panels(target, node);
  float *direct = NEW_ARRAY(cx, float, panels_elements(cx, by_tap));
  conv_pack(cx, target, node, slot, direct);
  for (int64_t left = 0; left < p.filters; left += cpu_panel(by_tap.arch)) {
    int64_t width = min_i64(cpu_panel(by_tap.arch), round_up(p.filters - left, by_tap.arch->lanes));
    transform_panel(p, node->as.conv.window.size, direct + left * by_tap.rows, p.channels * width,
                    (float *)zeroed_out + left * p.point_count * p.channels);
  }
}

static void emit(Emitter *e, const Step *step) {
  const ConvAttributes *conv = &step->node->as.conv;
  const Operand *in = step->inputs;
  Patching p = best_patching(e->target, step->node);
  int64_t block = preferred_block(p);
  while (workspace_bytes(e->target, p, block) > step_scratch_bytes(step)) block--;

  Fields fields = cpu_fields(e, step, "runtime/cpu/winograd.h");
  fields_line(&fields, ".channels = %" PRId64 ", .filters = %" PRId64 ",", p.channels, p.filters);
  fields_window(&fields, &conv->window, false, &in[CONV_RESIDUAL]);
  fields_line(&fields, ".y_points = %d, .x_points = %d, .block = %" PRId64 ", .threads = %d,",
              p.points[Y], p.points[X], block, e->target->threads);
  fields_activation(&fields, "activation", conv->activation);
  emit_call(e, "ac_winograd(run, &%s, %s, %s, %s, %s, %s, %s)", fields_end(&fields, "AcWinograd"),
            emit_address(e, &step->outputs[0]), emit_address(e, &in[CONV_X]),
            emit_address(e, &in[CONV_WEIGHTS]), emit_address(e, &in[CONV_BIAS]),
            emit_address(e, &in[CONV_RESIDUAL]), emit_scratch(e, step));
}

const Kernel cpu_winograd = {"winograd", PRIM_CONV, accepts, needs, pack, emit};
