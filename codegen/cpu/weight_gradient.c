// The gradient of a convolution's weights, through runtime/cpu/weight_gradient.h.
#include "codegen/cpu/image.h"

#include <inttypes.h>

enum { PIXELS = 128, MOST_COLUMNS = 512, ROWS = 112 }; // AC_GRADIENT_* of that header
enum { FILTER_AXIS = 0 };

static int64_t group_extent(const Node *node, int slot) {
  return channels_of(node_input(node, slot)) / node->as.conv.groups;
}

static bool accepts(const Target *target, const Node *node) {
  (void)target;
  return cpu_takes_operands(node) && !shape_varies(node_output(node, 0)->shape) &&
         is_folded_norm(node_input(node, WEIGHT_GRADIENT_SCALE), node->as.conv.input_activation);
}

void weight_gradient_need_channels_last(KernelNeeds *out) {
  out->outputs[0].unit_axes = axis_bit(FILTER_AXIS);
  out->inputs[WEIGHT_GRADIENT_ADDEND] = (OperandNeeds){axis_bit(FILTER_AXIS), .overwritable = true};
  out->inputs[WEIGHT_GRADIENT_X].unit_axes = axis_bit(CHANNEL_AXIS);
  out->inputs[WEIGHT_GRADIENT_DY].unit_axes = axis_bit(CHANNEL_AXIS);
  out->inputs[WEIGHT_GRADIENT_SCALE].unit_axes = axis_bit(0);
  out->inputs[WEIGHT_GRADIENT_SHIFT].unit_axes = axis_bit(0);
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx;
  weight_gradient_need_channels_last(out);
  for (int slot = WEIGHT_GRADIENT_X; slot <= WEIGHT_GRADIENT_DY; slot++)
    if (is_read_as_it_lies(node_input(node, slot))) out->inputs[slot].unit_axes = 0;
  const int64_t columns =
      round_up(group_extent(node, WEIGHT_GRADIENT_DY), cpu_panel(cpu_arch(target)));
  out->least_workspace = out->preferred_workspace =
      (ROWS + min_i64(columns, MOST_COLUMNS)) * target->threads * PIXELS * (int64_t)sizeof(float);
}

void fields_weight_gradient(Fields *fields, bool from_dy) {
  const Step *step = fields->step;
  const ConvAttributes *conv = &step->node->as.conv;
  const Operand *x = &step->inputs[WEIGHT_GRADIENT_X], *dy = &step->inputs[WEIGHT_GRADIENT_DY],
                *addend = &step->inputs[WEIGHT_GRADIENT_ADDEND];
  fields_line(fields, ".groups = %" PRId64 ", .channels = %" PRId64 ", .filters = %" PRId64 ",",
              conv->groups, group_extent(step->node, WEIGHT_GRADIENT_X),
              group_extent(step->node, WEIGHT_GRADIENT_DY));
  fields_window_between(fields, &conv->window, from_dy, from_dy ? dy : x, from_dy ? x : dy, NULL);
  fields_filters(fields, "dw", conv, &step->outputs[0].layout, from_dy);
  if (addend->value) fields_filters(fields, "addend", conv, &addend->layout, from_dy);
  fields_activation(fields, "input_activation", conv->input_activation);
  fields_extent(fields, "threads", fields->emitter->target->threads);
}

const char *gradient_operands(Emitter *e, const Step *step) {
  return pool_format(e->cx, "(AcGradientOperands){%s}",
                     operand_addresses(e, step, WEIGHT_GRADIENT_INPUTS));
}

static void emit(Emitter *e, const Step *step) {
  Fields fields = cpu_fields(e, step, "runtime/cpu/weight_gradient.h");
  fields_weight_gradient(&fields, false);
  emit_call(e, "ac_weight_gradient(run, &%s, %s, %s)", fields_end(&fields, "AcWeightGradient"),
            gradient_operands(e, step), emit_scratch(e, step));
}

const Kernel cpu_weight_gradient = {
    "weight_gradient", PRIM_CONV_WEIGHT_GRADIENT, accepts, needs, NULL, emit};

static bool depthwise_accepts(const Target *target, const Node *node) {
  return accepts(target, node) && node->as.conv.groups > 1 &&
         group_extent(node, WEIGHT_GRADIENT_X) == 1 && group_extent(node, WEIGHT_GRADIENT_DY) == 1;
}

static void depthwise_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  weight_gradient_need_channels_last(out);
}

static void depthwise_emit(Emitter *e, const Step *step) {
  Fields fields = cpu_fields(e, step, "runtime/cpu/weight_gradient.h");
  fields_weight_gradient(&fields, true);
  emit_call(e, "ac_depthwise_gradient(run, &%s, %s)", fields_end(&fields, "AcWeightGradient"),
            gradient_operands(e, step));
}

const Kernel cpu_depthwise_gradient = {
    "depthwise_gradient", PRIM_CONV_WEIGHT_GRADIENT, depthwise_accepts, depthwise_needs, NULL,
    depthwise_emit};
