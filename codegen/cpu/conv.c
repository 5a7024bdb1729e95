// Direct and depthwise convolution, through runtime/cpu/conv.h and channelwise.h.
#include "codegen/cpu/image.h"

#include <inttypes.h>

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

Panels conv_group_panels(const Target *target, const Node *node) {
  int64_t groups = node->as.conv.groups, channels = channels_of(node_input(node, CONV_X)) / groups;
  return (Panels){cpu_arch(target), shape_count(taps_of(node)) * channels,
                  channels_of(node_output(node, 0)) / groups};
}

bool conv_accepts(const Target *target, const Node *node) {
  (void)target;
  const ConvAttributes *conv = &node->as.conv;
  return cpu_takes_operands(node) && conv->window.rank > 0 &&
         node_input(node, CONV_WEIGHTS)->constant && cpu_takes_activation(conv->activation) &&
         cpu_takes_activation(conv->input_activation);
}

void conv_need_channels_last(const Node *node, KernelNeeds *out) {
  out->outputs[0].unit_axes = out->inputs[CONV_X].unit_axes = axis_bit(CHANNEL_AXIS);
  out->inputs[CONV_RESIDUAL] = (OperandNeeds){axis_bit(CHANNEL_AXIS), .overwritable = true};
  static const int vectors[] = {CONV_BIAS, CONV_SCALE, CONV_SHIFT};
  for (int i = 0; i < COUNT_OF(vectors); i++)
    out->inputs[vectors[i]].unit_axes = last_axis_of(node_input(node, vectors[i]));
}

static void conv_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const ConvAttributes *conv = &node->as.conv;
  const Value *x = node_input(node, CONV_X), *residual = node_input(node, CONV_RESIDUAL);
  conv_need_channels_last(node, out);
  // The model's own images are taken as they lie, which is slower but spares a copy.
  if (is_model_input(x) || channels_of(x) < FEW_CHANNELS) out->inputs[CONV_X].unit_axes = 0;
  if (residual && is_model_input(residual)) out->inputs[CONV_RESIDUAL].unit_axes = 0;
  if (value_is_result(node_output(node, 0)) && !node->parent->owner) out->outputs[0].unit_axes = 0;

  int64_t floats =
      checked_mul(cx, conv->groups, panels_floats(cx, conv_group_panels(target, node)));
  out->inputs[CONV_WEIGHTS].packing = pool_format(
      cx, "panels of %" PRId64 " groups%s", conv->groups, conv->transposed ? ", transposed" : "");
  out->inputs[CONV_WEIGHTS].packed_bytes = checked_mul(cx, floats, sizeof(float));
}

void conv_pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out) {
  const ConvAttributes *conv = &node->as.conv;
  const Tensor *weights = node_input(node, slot)->constant;
  const int64_t *strides = weights->layout.strides;
  Panels panels = conv_group_panels(target, node);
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
  conv_need_channels_last(node, out);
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
