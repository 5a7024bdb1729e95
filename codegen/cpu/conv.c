// Direct and depthwise convolution, through runtime/cpu/conv.h and channelwise.h.
#include "codegen/cpu/image.h"

#include <inttypes.h>
#include <string.h>

static int64_t group_size(const Node *node) {
  return channels_of(node_input(node, CONV_X)) / node->as.conv.groups;
}

Shape conv_taps(const Node *node) {
  Shape weights = node_input(node, CONV_WEIGHTS)->shape;
  return shape_range(weights, FIRST_SPATIAL_AXIS, weights.rank);
}

static int64_t tap_count(const Node *node) { return shape_largest_count(conv_taps(node)); }

PanelSource conv_tap_source(const Node *node, int64_t group, const Shape *tap) {
  const ConvAttributes *conv = &node->as.conv;
  const Tensor *weights = node_input(node, CONV_WEIGHTS)->constant;
  PanelSource source = panel_source(weights, 0);
  source.offset += group * (source.rows / conv->groups) * source.row_stride;
  for (int i = 0; i < tap->rank; i++) {
    const int64_t at = shape_number(tap, i);
    source.offset += extent_number(weights->layout.strides[FIRST_SPATIAL_AXIS + i]) *
                     (conv->transposed ? conv->window.size[i] - 1 - at : at);
  }
  if (!conv->transposed)
    source = (PanelSource){weights, source.offset, source.column_stride, source.row_stride};
  source.rows = group_size(node);
  return source;
}

Panels conv_group_panels(const Target *target, const Node *node) {
  return (Panels){cpu_arch(target), tap_count(node) * group_size(node),
                  channels_of(node_output(node, 0)) / node->as.conv.groups};
}

// The input is activated again for each tap and each span of filters, which only a bound can
// afford.
static bool affords_input_activation(const Node *node) {
  enum { MOST_REPEATS = 2 };
  const ConvAttributes *conv = &node->as.conv;
  ScalarOp op = conv->input_activation.op;
  int64_t spans = ceil_div(channels_of(node_output(node, 0)) / conv->groups, CPU_SPAN);
  return op == OP_NONE || op == OP_RELU || op == OP_CLAMP ||
         (kernels_take_activation(conv->input_activation) &&
          tap_count(node) * spans <= MOST_REPEATS);
}

bool conv_suits_kernels(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  return cpu_takes_operands(node) && conv->window.rank > 0 &&
         !shape_varies(node_input(node, CONV_WEIGHTS)->shape) &&
         kernels_take_activation(conv->activation) && affords_input_activation(node);
}

bool conv_accepts(const Target *target, const Node *node) {
  (void)target;
  return node_input(node, CONV_WEIGHTS)->constant && conv_suits_kernels(node);
}

void conv_need_channels_last(const Node *node, KernelNeeds *out) {
  out->outputs[0].unit_axes = out->inputs[CONV_X].unit_axes = axis_bit(CHANNEL_AXIS);
  out->inputs[CONV_RESIDUAL] = (OperandNeeds){axis_bit(CHANNEL_AXIS), .overwritable = true};
  static const int vectors[] = {CONV_BIAS, CONV_SCALE, CONV_SHIFT};
  for (int i = 0; i < COUNT_OF(vectors); i++)
    out->inputs[vectors[i]].unit_axes = last_axis_of(node_input(node, vectors[i]));
}

void conv_need_images(const Node *node, KernelNeeds *out) {
  const Value *x = node_input(node, CONV_X), *residual = node_input(node, CONV_RESIDUAL);
  conv_need_channels_last(node, out);
  if (is_read_as_it_lies(x)) out->inputs[CONV_X].unit_axes = 0;
  if (residual && is_model_input(residual)) out->inputs[CONV_RESIDUAL].unit_axes = 0;
  if (value_is_result(node_output(node, 0)) && !node->parent->owner) out->outputs[0].unit_axes = 0;
}

static void conv_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const ConvAttributes *conv = &node->as.conv;
  conv_need_images(node, out);
  int64_t floats =
      checked_mul(cx, conv->groups, panels_elements(cx, conv_group_panels(target, node)));
  out->inputs[CONV_WEIGHTS].packing = pool_format(
      cx, "panels of %" PRId64 " groups%s", conv->groups, conv->transposed ? ", transposed" : "");
  out->inputs[CONV_WEIGHTS].packed_bytes = checked_mul(cx, floats, sizeof(float));
}

void conv_pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out) {
  (void)slot;
  Panels panels = conv_group_panels(target, node);
  Shape taps = conv_taps(node);
  for (int64_t group = 0; group < node->as.conv.groups; group++) {
    int64_t row = 0;
    FOR_EACH_INDEX (tap, taps) {
      PanelSource source = conv_tap_source(node, group, &tap);
      source.first_row = row;
      panels_fill(panels, source, (float *)zeroed_out + group * panels_elements(cx, panels));
      row += source.rows;
    }
  }
}

void fields_conv(Fields *fields) {
  const Step *step = fields->step;
  const ConvAttributes *conv = &step->node->as.conv;
  fields_line(fields, ".groups = %" PRId64 ", .channels = %" PRId64 ", .filters = %" PRId64 ",",
              conv->groups, group_size(step->node),
              channels_of(step->outputs[0].value) / conv->groups);
  fields_window(fields, &conv->window, conv->transposed, &step->inputs[CONV_RESIDUAL]);
  fields_activation(fields, "input_activation", conv->input_activation);
  fields_activation(fields, "activation", conv->activation);
}

static void conv_emit(Emitter *e, const Step *step) {
  Fields fields = cpu_fields(e, step, "runtime/cpu/conv.h");
  fields_conv(&fields);
  emit_call(e, "ac_conv(run, &%s, %s)", fields_end(&fields, "AcConv"),
            operand_addresses(e, step, CONV_INPUTS));
}

const Kernel cpu_conv = {"conv", PRIM_CONV, conv_accepts, conv_needs, conv_pack, conv_emit};

// Depthwise convolution, and that of groups too narrow to fill a vector

bool conv_is_channelwise(const Target *target, const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  int lanes = cpu_arch(target)->lanes;
  return conv->groups > 1 && group_size(node) < lanes && lanes % group_size(node) == 0 &&
         channels_of(node_input(node, CONV_X)) == channels_of(node_output(node, 0)) &&
         !node_input(node, CONV_SCALE) && conv->input_activation.op == OP_NONE;
}

static bool depthwise_accepts(const Target *target, const Node *node) {
  return conv_accepts(target, node) && conv_is_channelwise(target, node);
}

int64_t depthwise_weight_bytes(Context *cx, const Target *target, const Node *node) {
  int64_t floats =
      checked_mul(cx, round_up(channels_of(node_output(node, 0)), cpu_arch(target)->lanes),
                  tap_count(node) * group_size(node));
  return checked_mul(cx, floats, sizeof(float));
}

static void depthwise_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  conv_need_channels_last(node, out);
  out->inputs[CONV_WEIGHTS].packing =
      node->as.conv.transposed ? "depthwise, transposed" : "depthwise";
  out->inputs[CONV_WEIGHTS].packed_bytes = depthwise_weight_bytes(cx, target, node);
}

static void depthwise_pack(Context *cx, const Target *target, const Node *node, int slot,
                           void *zeroed_out) {
  (void)cx;
  const Tensor *weights = node_input(node, slot)->constant;
  Shape taps = conv_taps(node);
  int64_t size = group_size(node), lanes = cpu_arch(target)->lanes;
  for (int64_t filter = 0; filter < channels_of(node_output(node, 0)); filter++) {
    int64_t lane = filter % lanes;
    float *to = (float *)zeroed_out + (filter - lane) * tap_count(node) * size + lane;
    FOR_EACH_INDEX (tap, taps) {
      PanelSource source = conv_tap_source(node, filter / size, &tap);
      for (int64_t row = 0; row < size; row++, to += lanes) {
        int64_t offset =
            source.offset + row * source.row_stride + filter % size * source.column_stride;
        memcpy(to, tensor_address(weights, offset), sizeof *to);
      }
    }
  }
}

void fields_depthwise(Fields *fields) {
  const Step *step = fields->step;
  const ConvAttributes *conv = &step->node->as.conv;
  fields_line(fields, ".channels = %" PRId64 ", .group_size = %" PRId64 ",",
              channels_of(step->inputs[CONV_X].value), group_size(step->node));
  fields_window(fields, &conv->window, conv->transposed, &step->inputs[CONV_RESIDUAL]);
  fields_activation(fields, "activation", conv->activation);
}

static void depthwise_emit(Emitter *e, const Step *step) {
  Fields fields = cpu_fields(e, step, "runtime/cpu/channelwise.h");
  fields_depthwise(&fields);
  emit_call(e, "ac_depthwise(run, &%s, %s)", fields_end(&fields, "AcDepthwise"),
            operand_addresses(e, step, CONV_SCALE));
}

const Kernel cpu_depthwise = {"depthwise",     PRIM_CONV,      depthwise_accepts,
                              depthwise_needs, depthwise_pack, depthwise_emit};
