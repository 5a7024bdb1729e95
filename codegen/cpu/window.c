// Convolution and pooling, through runtime/cpu/conv.h and channelwise.h. Images are channels-last.
#include "codegen/cpu/kernels.h"

#include <inttypes.h>

enum { CHANNEL_AXIS = 1, FIRST_SPATIAL_AXIS = 2 };
// Fewer channels than this leave most of a vector idle, and are as quick to read from planes.
enum { FEW_CHANNELS = 4 };

static int64_t channels_of(const Value *image) { return image->shape.dims[CHANNEL_AXIS]; }

// The runtime's name for a spatial axis. The first of a signal or a flat image is Y.
static char axis_letter(int rank, int axis) { return "zyx"[axis + (rank < 3)]; }

static int64_t output_rows(const Step *step) {
  const Shape *shape = &step->outputs[0].layout.shape;
  return shape->dims[FIRST_SPATIAL_AXIS + (shape->rank - FIRST_SPATIAL_AXIS == 3)];
}

static void fields_image(Fields *fields, const char *name, const Operand *operand) {
  if (!operand || !operand->value) return;
  const Layout *layout = &operand->layout;
  int rank = layout->shape.rank - FIRST_SPATIAL_AXIS;
  Text text = text_new(fields->text.cx);
  if (stride_of(layout, 0)) text_print(&text, ".image = %" PRId64 ", ", stride_of(layout, 0));
  for (int axis = 0; axis < rank; axis++)
    text_print(&text, ".%c = %" PRId64 ", ", axis_letter(rank, axis),
               stride_of(layout, FIRST_SPATIAL_AXIS + axis));
  fields_line(fields, "  .%s = {%s.channel = %" PRId64 "},", name, text_string(&text),
              inner_stride_of(layout, CHANNEL_AXIS));
}

static void fields_window(Fields *fields, const Window *window, bool transposed,
                          const Operand *residual) {
  const Operand *input = &fields->step->inputs[0], *output = &fields->step->outputs[0];
  fields_line(fields, ".window = {");
  fields_line(fields, "  .images = %" PRId64 ",", output->layout.shape.dims[0]);
  for (int i = 0; i < window->rank; i++) {
    int64_t reach = (window->size[i] - 1) * window->dilation[i];
    fields_line(fields,
                "  .%c = {.input = %" PRId64 ", .output = %" PRId64 ", .taps = %" PRId64
                ", .stride = %" PRId64 ", .dilation = %" PRId64 ", .pad = %" PRId64
                ", .spread = %" PRId64 "},",
                axis_letter(window->rank, i), input->layout.shape.dims[FIRST_SPATIAL_AXIS + i],
                output->layout.shape.dims[FIRST_SPATIAL_AXIS + i], window->size[i],
                transposed ? 1 : window->stride[i], window->dilation[i],
                transposed ? reach - window->pad_begin[i] : window->pad_begin[i],
                transposed ? window->stride[i] : 1);
  }
  fields_image(fields, "input", input);
  fields_image(fields, "output", output);
  fields_image(fields, "residual", residual);
  fields_line(fields, "},");
}

// Convolution

static Shape taps_of(const Node *node) {
  Shape weights = node_input(node, CONV_WEIGHTS)->shape;
  return shape_range(weights, FIRST_SPATIAL_AXIS, weights.rank);
}

// Where a tap's weights start. The runtime takes a transposed convolution's in reverse.
static int64_t tap_offset(const Node *node, const Shape *tap) {
  const ConvAttributes *conv = &node->as.conv;
  const Layout *layout = &node_input(node, CONV_WEIGHTS)->constant->layout;
  int64_t offset = layout->offset;
  for (int i = 0; i < tap->rank; i++)
    offset += layout->strides[FIRST_SPATIAL_AXIS + i] *
              (conv->transposed ? conv->window.size[i] - 1 - tap->dims[i] : tap->dims[i]);
  return offset;
}

static Panels group_panels(const Target *target, const Node *node) {
  int64_t groups = node->as.conv.groups, channels = channels_of(node_input(node, CONV_X)) / groups;
  return (Panels){cpu_arch(target), shape_count(taps_of(node)) * channels,
                  channels_of(node_output(node, 0)) / groups};
}

static bool is_model_input(const Value *value) {
  while (value->producer && primitive_is_view(value->producer->primitive))
    value = node_input(value->producer, 0);
  return value->parameter_of && !value->parameter_of->owner;
}

static bool conv_accepts(const Target *target, const Node *node) {
  (void)target;
  const ConvAttributes *conv = &node->as.conv;
  return cpu_takes_operands(node) && conv->window.rank > 0 &&
         node_input(node, CONV_WEIGHTS)->constant && cpu_takes_activation(conv->activation) &&
         cpu_takes_activation(conv->input_activation);
}

static void need_channels_last(const Node *node, KernelNeeds *out) {
  out->outputs[0].unit_axes = out->inputs[CONV_X].unit_axes = axis_bit(CHANNEL_AXIS);
  out->inputs[CONV_RESIDUAL] = (OperandNeeds){axis_bit(CHANNEL_AXIS), .overwritable = true};
  static const int vectors[] = {CONV_BIAS, CONV_SCALE, CONV_SHIFT};
  for (int i = 0; i < COUNT_OF(vectors); i++)
    out->inputs[vectors[i]].unit_axes = last_axis_of(node_input(node, vectors[i]));
}

static void conv_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const ConvAttributes *conv = &node->as.conv;
  const Value *x = node_input(node, CONV_X), *residual = node_input(node, CONV_RESIDUAL);
  need_channels_last(node, out);
  // The model's own images are taken as they lie, which is slower but spares a copy.
  if (is_model_input(x) || channels_of(x) < FEW_CHANNELS) out->inputs[CONV_X].unit_axes = 0;
  if (residual && is_model_input(residual)) out->inputs[CONV_RESIDUAL].unit_axes = 0;
  if (value_is_result(node_output(node, 0)) && !node->parent->owner) out->outputs[0].unit_axes = 0;

  int64_t floats = checked_mul(cx, conv->groups, panels_floats(cx, group_panels(target, node)));
  out->inputs[CONV_WEIGHTS].packing = pool_format(
      cx, "panels of %" PRId64 " groups%s", conv->groups, conv->transposed ? ", transposed" : "");
  out->inputs[CONV_WEIGHTS].packed_bytes = checked_mul(cx, floats, sizeof(float));
}

static void conv_pack(Context *cx, const Target *target, const Node *node, int slot,
                      void *zeroed_out) {
  const ConvAttributes *conv = &node->as.conv;
  const Tensor *weights = node_input(node, slot)->constant;
  const int64_t *strides = weights->layout.strides;
  Panels panels = group_panels(target, node);
  Shape taps = taps_of(node);
  int64_t group_stride = weights->layout.shape.dims[0] / conv->groups * strides[0];
  for (int64_t group = 0; group < conv->groups; group++) {
    PanelSource source = {weights, .row_stride = strides[!conv->transposed],
                          .column_stride = strides[conv->transposed],
                          .rows = panels.rows / shape_count(taps)};
    FOR_EACH_INDEX (tap, taps) {
      source.offset = tap_offset(node, &tap) + group * group_stride;
      panels_fill(panels, source, (float *)zeroed_out + group * panels_floats(cx, panels));
      source.first_row += source.rows;
    }
  }
}

static void conv_emit(Emitter *e, const Step *step) {
  const ConvAttributes *conv = &step->node->as.conv;
  const Operand *in = step->inputs;
  Fields fields = fields_begin(e, step, "runtime/cpu/conv.h");
  fields_line(&fields, ".groups = %" PRId64 ", .channels = %" PRId64 ", .filters = %" PRId64 ",",
              conv->groups, channels_of(in[CONV_X].value) / conv->groups,
              channels_of(step->outputs[0].value) / conv->groups);
  fields_window(&fields, &conv->window, conv->transposed, &in[CONV_RESIDUAL]);
  fields_activation(&fields, "input_activation", conv->input_activation);
  fields_activation(&fields, "activation", conv->activation);
  emit_call(e, "ac_conv(run, &%s, %s, %s, %s, %s, %s, %s, %s, 0, %" PRId64 ")",
            fields_end(&fields, "AcConv"), emit_address(e, &step->outputs[0]),
            emit_address(e, &in[CONV_X]), emit_address(e, &in[CONV_WEIGHTS]),
            emit_address(e, &in[CONV_BIAS]), emit_address(e, &in[CONV_RESIDUAL]),
            emit_address(e, &in[CONV_SCALE]), emit_address(e, &in[CONV_SHIFT]), output_rows(step));
}

const Kernel cpu_conv = {"conv", PRIM_CONV, conv_accepts, conv_needs, conv_pack, conv_emit};

// Depthwise convolution

static bool depthwise_accepts(const Target *target, const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  return conv_accepts(target, node) && conv->groups > 1 &&
         conv->groups == channels_of(node_input(node, CONV_X)) &&
         conv->groups == channels_of(node_output(node, 0)) && !node_input(node, CONV_SCALE) &&
         conv->input_activation.op == OP_NONE;
}

static void depthwise_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const ConvAttributes *conv = &node->as.conv;
  need_channels_last(node, out);
  int64_t floats = round_up(conv->groups, cpu_arch(target)->lanes) * shape_count(taps_of(node));
  out->inputs[CONV_WEIGHTS].packing = conv->transposed ? "depthwise, transposed" : "depthwise";
  out->inputs[CONV_WEIGHTS].packed_bytes = checked_mul(cx, floats, sizeof(float));
}

static void depthwise_pack(Context *cx, const Target *target, const Node *node, int slot,
                           void *zeroed_out) {
  (void)cx;
  const Tensor *weights = node_input(node, slot)->constant;
  Shape taps = taps_of(node);
  // That is a matrix of taps by channels, in panels one vector wide.
  CpuArch narrow = {.lanes = cpu_arch(target)->lanes, .panel_vectors = 1};
  Panels panels = {&narrow, shape_count(taps), node->as.conv.groups};
  PanelSource source = {weights, .column_stride = weights->layout.strides[0], .rows = 1};
  FOR_EACH_INDEX (tap, taps) {
    source.offset = tap_offset(node, &tap);
    panels_fill(panels, source, zeroed_out);
    source.first_row++;
  }
}

static void depthwise_emit(Emitter *e, const Step *step) {
  const ConvAttributes *conv = &step->node->as.conv;
  const Operand *in = step->inputs;
  Fields fields = fields_begin(e, step, "runtime/cpu/channelwise.h");
  fields_line(&fields, ".channels = %" PRId64 ",", conv->groups);
  fields_window(&fields, &conv->window, conv->transposed, &in[CONV_RESIDUAL]);
  fields_activation(&fields, "activation", conv->activation);
  emit_call(e, "ac_depthwise(run, &%s, %s, %s, %s, %s, %s, 0, %" PRId64 ")",
            fields_end(&fields, "AcDepthwise"), emit_address(e, &step->outputs[0]),
            emit_address(e, &in[CONV_X]), emit_address(e, &in[CONV_WEIGHTS]),
            emit_address(e, &in[CONV_BIAS]), emit_address(e, &in[CONV_RESIDUAL]),
            output_rows(step));
}

const Kernel cpu_depthwise = {"depthwise",     PRIM_CONV,      depthwise_accepts,
                              depthwise_needs, depthwise_pack, depthwise_emit};

// Pooling

static const char *const pool_names[] = {[POOL_MAX] = "AC_POOL_MAX",
                                         [POOL_SUM] = "AC_POOL_SUM",
                                         [POOL_AVERAGE] = "AC_POOL_AVERAGE",
                                         [POOL_AVERAGE_PADDED] = "AC_POOL_AVERAGE_PADDED"};

// Whether a window reaches past the padding, and whether there is any padding.
static void pool_edges(const Node *node, bool *out_overhangs, bool *out_padded) {
  const Window *w = &node->as.pool.window;
  *out_overhangs = *out_padded = false;
  for (int i = 0; i < w->rank; i++) {
    int64_t last = (node_output(node, 0)->shape.dims[FIRST_SPATIAL_AXIS + i] - 1) * w->stride[i] +
                   (w->size[i] - 1) * w->dilation[i] - w->pad_begin[i];
    *out_overhangs |=
        last >= node_input(node, 0)->shape.dims[FIRST_SPATIAL_AXIS + i] + w->pad_end[i];
    *out_padded |= w->pad_begin[i] || w->pad_end[i];
  }
}

// The runtime divides by all the taps or by those on the input. NULL where neither is right.
static const char *pool_name(const Node *node) {
  bool overhangs, padded;
  pool_edges(node, &overhangs, &padded);
  if (node->as.pool.kind != POOL_AVERAGE_PADDED || !overhangs)
    return pool_names[node->as.pool.kind];
  return padded ? NULL : pool_names[POOL_AVERAGE];
}

static bool pool_accepts(const Target *target, const Node *node) {
  (void)target;
  return cpu_takes_operands(node) && node->as.pool.window.rank > 0 && pool_name(node) &&
         channels_of(node_input(node, 0)) >= FEW_CHANNELS && !is_model_input(node_input(node, 0));
}

static void pool_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->outputs[0].unit_axes = out->inputs[0].unit_axes = axis_bit(CHANNEL_AXIS);
}

static void pool_emit(Emitter *e, const Step *step) {
  Fields fields = fields_begin(e, step, "runtime/cpu/channelwise.h");
  fields_line(&fields, ".kind = %s, .channels = %" PRId64 ",", pool_name(step->node),
              channels_of(step->inputs[0].value));
  fields_window(&fields, &step->node->as.pool.window, false, NULL);
  emit_call(e, "ac_pool(run, &%s, %s, %s, 0, %" PRId64 ")", fields_end(&fields, "AcPool"),
            emit_address(e, &step->outputs[0]), emit_address(e, &step->inputs[0]),
            output_rows(step));
}

const Kernel cpu_pool = {"pool", PRIM_POOL, pool_accepts, pool_needs, NULL, pool_emit};
