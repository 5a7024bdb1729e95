// A batch norm's sums, through runtime/cpu/channel_sums.h.
#include "codegen/cpu/image.h"

#include <inttypes.h>

enum { MOST_PARTS = 32, MOST_PARTIAL_SUMS = 16 * 1024 };

static int64_t channel_count(const Node *node) {
  return channels_of(node_input(node, CHANNEL_SUMS_X));
}

static int64_t most_parts(const Node *node) {
  return max_i64(1, min_i64(MOST_PARTS, MOST_PARTIAL_SUMS / (2 * channel_count(node))));
}

static bool accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *x = node_input(node, CHANNEL_SUMS_X);
  const bool is_masked = node_input(node, CHANNEL_SUMS_SCALE);
  return x->type == TYPE_F32 && shape_count(x->shape) != 0 &&
         !extent_varies(x->shape.dims[CHANNEL_AXIS]) && !is_read_as_it_lies(x) &&
         is_masked == (node->as.activation.op != OP_NONE);
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  out->outputs[0].unit_axes = out->inputs[CHANNEL_SUMS_TERMS].unit_axes =
      out->inputs[CHANNEL_SUMS_X].unit_axes = axis_bit(CHANNEL_AXIS);
  out->inputs[CHANNEL_SUMS_ADDEND] = (OperandNeeds){axis_bit(CHANNEL_AXIS), .overwritable = true};
  out->inputs[CHANNEL_SUMS_SCALE].unit_axes = out->inputs[CHANNEL_SUMS_SHIFT].unit_axes =
      axis_bit(0);
  out->least_workspace = out->preferred_workspace =
      most_parts(node) * 2 * channel_count(node) * (int64_t)sizeof(double);
}

static void emit(Emitter *e, const Step *step) {
  const Operand *in = step->inputs;
  const Layout pixels[] = {layout_pick(&in[CHANNEL_SUMS_TERMS].layout, CHANNEL_AXIS, 0),
                           layout_pick(&in[CHANNEL_SUMS_X].layout, CHANNEL_AXIS, 0)};
  const Batch batch = batch_of(pixels, COUNT_OF(pixels), pixels[0].shape.rank);
  Fields fields = cpu_fields(e, step, "runtime/cpu/channel_sums.h");
  fields_line(&fields, ".channels = %" PRId64 ", .parts = %" PRId64 ",", channel_count(step->node),
              most_parts(step->node));
  fields_batch(&fields, "pixels", &batch);
  fields_extent(&fields, "row", step->outputs[0].layout.strides[0]);
  if (in[CHANNEL_SUMS_ADDEND].value)
    fields_extent(&fields, "addend_row", in[CHANNEL_SUMS_ADDEND].layout.strides[0]);
  fields_activation(&fields, "bounds", step->node->as.activation);
  emit_call(e, "ac_channel_sums(run, &%s, %s, %s)", fields_end(&fields, "AcChannelSums"),
            operand_addresses(e, step, CHANNEL_SUMS_INPUTS), emit_scratch(e, step));
}

const Kernel cpu_channel_sums = {"channel_sums", PRIM_CHANNEL_SUMS, accepts, needs, NULL, emit};
