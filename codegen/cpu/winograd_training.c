// Winograd's method in a training step, through runtime/cpu/winograd_training.h. It enlarges no
// weight and can do with a small workspace, so it is used wherever it should be quicker.
#include "codegen/cpu/image.h"

#include <inttypes.h>

enum { TAPS = 3, OUTPUTS = 4, POINTS = 6, ALL_POINTS = POINTS * POINTS };
enum { GRADIENT_PATCHES = 64, GRADIENT_CHANNELS = 32 }; // AC_GRADIENT_* of that header
// Patches transformed at once. The weights are transformed again for each block, unless all their
// points fit in a cache beside a small one.
enum { LEAST_BLOCK = 18, SMALL_BLOCK = 24, LARGE_BLOCK = 132, MOST_HELD_WEIGHTS = 64 * 128 };

// Prices, in vector multiply-adds, of transforming a vector for one point: of an image, and of the
// weights.
static const double image_cost = 10, weight_cost = 8;

typedef struct {
  int64_t lanes, channels, filters, patches, pixels;
} Layer;

// `y` has the convolution's outputs, or their gradients.
static Layer layer_of(const Target *target, const Value *x, const Value *y) {
  const Shape shape = shape_largest(y->shape);
  const int64_t images = shape_number(&shape, 0), height = shape_number(&shape, 2),
                width = shape_number(&shape, 3);
  return (Layer){cpu_arch(target)->lanes, channels_of(x), channels_of(y),
                 images * ceil_div(height, OUTPUTS) * ceil_div(width, OUTPUTS),
                 images * height * width};
}

static bool suits(const Target *target, const Node *node, const Value *y) {
  const ConvAttributes *conv = &node->as.conv;
  if (conv->window.rank != 2 || conv->groups > 1) return false;
  for (int i = 0; i < 2; i++)
    if (conv->window.size[i] != TAPS || conv->window.stride[i] > 1 || conv->window.dilation[i] > 1)
      return false;
  const Layer l = layer_of(target, node_input(node, 0), y);
  if (l.channels % l.lanes || l.filters % l.lanes) return false;
  const double weights = (double)(l.channels * l.filters), patches = (double)l.patches;
  const double point = weights * (patches + weight_cost * (1 + patches / GRADIENT_PATCHES)) +
                       (double)(l.channels + l.filters) * patches * image_cost;
  return ALL_POINTS * point < TAPS * TAPS * weights * (double)l.pixels;
}

static int64_t sheet_floats(Layer l, int64_t rows, int64_t channels) {
  return ALL_POINTS * (rows * min_i64(channels, CPU_SPAN) + l.lanes);
}

static int64_t bytes_for(const Target *target, int64_t thread_floats) {
  return target->threads * thread_floats * (int64_t)sizeof(float);
}

// The convolution

typedef struct {
  int64_t block;
  bool holds_weights;
} Blocking;

static Layer conv_layer(const Target *target, const Node *node) {
  return layer_of(target, node_input(node, CONV_X), node_output(node, 0));
}

static int64_t conv_floats(Layer l, Blocking blocking) {
  const int64_t spans = ceil_div(l.channels, CPU_SPAN), depth = min_i64(l.channels, CPU_SPAN);
  const int64_t weights = sheet_floats(l, depth, l.filters);
  return sheet_floats(l, blocking.block, l.filters) +
         spans * sheet_floats(l, blocking.block, l.channels) +
         depth * min_i64(l.filters, CPU_SPAN) * TAPS * TAPS +
         (blocking.holds_weights ? spans * ceil_div(l.filters, CPU_SPAN) * weights
                                 : weights / POINTS);
}

static Blocking best_blocking(Layer l) {
  const bool holds = l.channels * l.filters <= MOST_HELD_WEIGHTS && l.patches > SMALL_BLOCK;
  return (Blocking){min_i64(l.patches, holds ? SMALL_BLOCK : LARGE_BLOCK), holds};
}

static bool conv_accepts_patches(const Target *target, const Node *node) {
  return target->trains && conv_suits_kernels(node) &&
         is_folded_norm(node_input(node, CONV_SCALE), node->as.conv.input_activation) &&
         suits(target, node, node_output(node, 0));
}

static void conv_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx;
  const Layer l = conv_layer(target, node);
  const Value *weights = node_input(node, CONV_WEIGHTS);
  conv_need_channels_last(node, out);
  if (weights->constant)
    out->inputs[CONV_WEIGHTS] =
        (OperandNeeds){.packing = "taps first", .packed_bytes = value_bytes(weights)};
  out->least_workspace =
      bytes_for(target, conv_floats(l, (Blocking){min_i64(l.patches, LEAST_BLOCK)}));
  out->preferred_workspace =
      max_i64(out->least_workspace, bytes_for(target, conv_floats(l, best_blocking(l))));
}

// Frozen weights get the order of trained ones, which serves their input's gradient as well.
static Layout frozen_layout(const Node *node) {
  return layout_ordered(node_input(node, CONV_WEIGHTS)->shape, *taps_first_order(2));
}

static void conv_pack_frozen(Context *cx, const Target *target, const Node *node, int slot,
                             void *zeroed_out) {
  (void)cx, (void)target;
  tensor_copy(&(Tensor){TYPE_F32, frozen_layout(node), zeroed_out},
              node_input(node, slot)->constant);
}

static void conv_emit(Emitter *e, const Step *step) {
  const ConvAttributes *conv = &step->node->as.conv;
  const Layer l = conv_layer(e->target, step->node);
  Blocking blocking = best_blocking(l);
  if (bytes_for(e->target, conv_floats(l, blocking)) > step_scratch_bytes(step))
    blocking = (Blocking){min_i64(l.patches, LARGE_BLOCK)};
  while (bytes_for(e->target, conv_floats(l, blocking)) > step_scratch_bytes(step))
    blocking.block--;
  const Layout weights = step->needs.inputs[CONV_WEIGHTS].packing
                             ? frozen_layout(step->node)
                             : step->inputs[CONV_WEIGHTS].layout;

  Fields fields = cpu_fields(e, step, "runtime/cpu/winograd_training.h");
  fields_line(&fields, ".conv = {");
  fields_conv(&fields);
  fields_line(&fields, "},");
  fields_filters(&fields, "filters", conv, &weights, conv->transposed);
  fields_line(&fields, ".block = %" PRId64 ", .threads = %d, .thread_floats = %" PRId64 ",",
              blocking.block, e->target->threads, conv_floats(l, blocking));
  fields_flag(&fields, "holds_weights", blocking.holds_weights);
  emit_call(e, "ac_winograd_unpacked(run, &%s, %s, %s)", fields_end(&fields, "AcUnpackedWinograd"),
            operand_addresses(e, step, CONV_INPUTS), emit_scratch(e, step));
}

const Kernel cpu_winograd_unpacked = {"winograd_unpacked", PRIM_CONV,        conv_accepts_patches,
                                      conv_needs,          conv_pack_frozen, conv_emit};

// The weights' gradient

static Layer gradient_layer(const Target *target, const Node *node) {
  return layer_of(target, node_input(node, WEIGHT_GRADIENT_X),
                  node_input(node, WEIGHT_GRADIENT_DY));
}

static int64_t gradient_floats(Layer l, int64_t spans) {
  const int64_t block = min_i64(l.patches, GRADIENT_PATCHES);
  return sheet_floats(l, GRADIENT_CHANNELS, l.filters) + sheet_floats(l, block, l.filters) +
         spans * sheet_floats(l, block, l.channels);
}

static bool gradient_accepts(const Target *target, const Node *node) {
  return cpu_weight_gradient.accepts(target, node) &&
         suits(target, node, node_input(node, WEIGHT_GRADIENT_DY));
}

static void gradient_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx;
  const Layer l = gradient_layer(target, node);
  weight_gradient_need_channels_last(out);
  out->least_workspace = bytes_for(target, gradient_floats(l, 1));
  out->preferred_workspace = bytes_for(target, gradient_floats(l, ceil_div(l.channels, CPU_SPAN)));
}

static void gradient_emit(Emitter *e, const Step *step) {
  const Layer l = gradient_layer(e->target, step->node);
  int64_t spans = ceil_div(l.channels, CPU_SPAN);
  while (bytes_for(e->target, gradient_floats(l, spans)) > step_scratch_bytes(step)) spans--;

  Fields fields = cpu_fields(e, step, "runtime/cpu/winograd_training.h");
  fields_line(&fields, ".gradient = {");
  fields_weight_gradient(&fields, false);
  fields_line(&fields, "},");
  fields_line(&fields, ".block = %" PRId64 ", .spans = %" PRId64 ", .thread_floats = %" PRId64 ",",
              min_i64(l.patches, GRADIENT_PATCHES), spans, gradient_floats(l, spans));
  emit_call(e, "ac_winograd_gradient(run, &%s, %s, %s)", fields_end(&fields, "AcWinogradGradient"),
            gradient_operands(e, step), emit_scratch(e, step));
}

const Kernel cpu_winograd_gradient = {
    "winograd_gradient", PRIM_CONV_WEIGHT_GRADIENT, gradient_accepts, gradient_needs, NULL,
    gradient_emit};
