// Convolutions in a training step, whose weights change and so are never packed beforehand, through
// runtime/cpu/filters.h.
#include "codegen/cpu/image.h"

// Packed weights are read once for each block of pixels, and should stay in the second-level cache.
enum { CACHED_BYTES = 512 << 10 };

void fields_filters(Fields *fields, const char *name, const ConvAttributes *conv,
                    const Layout *layout, bool reversed) {
  if (layout->shape.rank == 0) return;
  Text text = text_new(fields->text.cx);
  Extent first = 0;
  for (int i = 0; i < conv->window.rank; i++) {
    const Extent stride = stride_of(layout, FIRST_SPATIAL_AXIS + i);
    if (reversed) first = extent_mul_add(conv->window.size[i] - 1, stride, first);
    text_print(&text, ".%c = %s, ", axis_letter(conv->window.rank, i),
               field_value(fields, reversed ? extent_negate(stride) : stride));
  }
  const Extent group =
      extent_mul(extent_div(layout->shape.dims[0], conv->groups), inner_stride_of(layout, 0));
  fields_line(fields, ".%s = {.first = %s, %s.group = %s, .channel = %s, .filter = %s},", name,
              field_value(fields, first), text_string(&text), field_value(fields, group),
              field_value(fields, inner_stride_of(layout, !conv->transposed)),
              field_value(fields, inner_stride_of(layout, conv->transposed)));
}

static void fields_weights(Fields *fields) {
  const ConvAttributes *conv = &fields->step->node->as.conv;
  fields_filters(fields, "filters", conv, &fields->step->inputs[CONV_WEIGHTS].layout,
                 conv->transposed);
}

static bool accepts(const Target *target, const Node *node) {
  return target->trains && !node_input(node, CONV_WEIGHTS)->constant && conv_suits_kernels(node);
}

static int64_t panel_bytes(const Target *target, const Node *node) {
  const Panels panels = conv_group_panels(target, node);
  const int64_t width =
      min_i64(cpu_panel(panels.arch), round_up(panels.columns, panels.arch->lanes));
  return panels.rows * width * (int64_t)sizeof(float);
}

static int64_t most_panels(const Target *target, const Node *node) {
  const Panels panels = conv_group_panels(target, node);
  const int64_t cached = target->threads * (int64_t)CACHED_BYTES / panel_bytes(target, node);
  return min_i64(node->as.conv.groups * ceil_div(panels.columns, cpu_panel(panels.arch)),
                 max_i64(cached, target->threads));
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx;
  conv_need_images(node, out);
  out->least_workspace = panel_bytes(target, node);
  out->preferred_workspace = most_panels(target, node) * out->least_workspace;
}

static void emit(Emitter *e, const Step *step) {
  const int64_t held = step_scratch_bytes(step) / panel_bytes(e->target, step->node);
  Fields fields = cpu_fields(e, step, "runtime/cpu/filters.h");
  fields_line(&fields, ".conv = {");
  fields_conv(&fields);
  fields_line(&fields, "},");
  fields_weights(&fields);
  fields_extent(&fields, "panels", min_i64(held, most_panels(e->target, step->node)));
  emit_call(e, "ac_conv_unpacked(run, &%s, %s, %s)", fields_end(&fields, "AcUnpackedConv"),
            operand_addresses(e, step, CONV_INPUTS), emit_scratch(e, step));
}

const Kernel cpu_conv_unpacked = {"conv_unpacked", PRIM_CONV, accepts, needs, NULL, emit};

static bool depthwise_accepts(const Target *target, const Node *node) {
  return accepts(target, node) && conv_is_channelwise(target, node);
}

static void depthwise_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  conv_need_channels_last(node, out);
  out->least_workspace = out->preferred_workspace = depthwise_weight_bytes(cx, target, node);
}

static void depthwise_emit(Emitter *e, const Step *step) {
  Fields fields = cpu_fields(e, step, "runtime/cpu/filters.h");
  fields_line(&fields, ".conv = {");
  fields_depthwise(&fields);
  fields_line(&fields, "},");
  fields_weights(&fields);
  emit_call(e, "ac_depthwise_unpacked(run, &%s, %s, %s)",
            fields_end(&fields, "AcUnpackedDepthwise"), operand_addresses(e, step, CONV_SCALE),
            emit_scratch(e, step));
}

const Kernel cpu_depthwise_unpacked = {"depthwise_unpacked", PRIM_CONV, depthwise_accepts,
                                       depthwise_needs,      NULL,      depthwise_emit};
