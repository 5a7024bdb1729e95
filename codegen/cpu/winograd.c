// Winograd's convolution, through runtime/cpu/winograd.h, wherever it should be quicker. It reads
// the direct convolution's weights, so each band of a tiled one chooses for itself.
#include "codegen/cpu/narrow.h"
#include "codegen/cpu/patching.h"

#include <inttypes.h>

// The two ends of the range of sizes.
typedef enum { SMALLEST, LARGEST } End;

// A band is smaller than its largest only on the odd trip.
static int64_t output_extent(const Node *node, int axis, End end) {
  const Extent extent = node_output(node, 0)->shape.dims[axis];
  const bool is_largest = end == LARGEST || extent_mentions(extent, SYMBOL_TRIP);
  return max_i64(is_largest ? extent_largest(extent) : extent_least(extent), 1);
}

// Each tap from the edge inwards lies in the padding for fewer outputs.
static double taps_in_padding(Extent pad, int64_t dilation) {
  const int64_t outermost = extent_varies(pad) ? 0 : max_i64(extent_number(pad), 0);
  const double taps = (double)ceil_div(outermost, dilation);
  return taps * ((double)outermost - (double)dilation * (taps - 1) / 2);
}

static bool has_codes(const Node *node) {
  return node->primitive == PRIM_NARROW_CONV && node_input(node, NARROW_SCALE);
}

static ConvSizes sizes_of(const Node *node, End end) {
  const ConvAttributes *conv = &node->as.conv;
  const Window *w = &conv->window;
  ConvSizes s = {conv->groups,
                 channels_of(node_input(node, CONV_X)) / conv->groups,
                 channels_of(node_output(node, 0)) / conv->groups,
                 output_extent(node, 0, end),
                 {[PATCH_X] = {1, 1, 1}},
                 has_codes(node)};
  for (int i = 0; i < w->rank; i++) {
    s.axes[i].outputs = output_extent(node, FIRST_SPATIAL_AXIS + i, end);
    s.axes[i].taps = w->size[i];
    s.axes[i].dilation = w->dilation[i];
    s.axes[i].skipped_taps = taps_in_padding(w->pad_begin[i], w->dilation[i]) +
                             taps_in_padding(w->pad_end[i], w->dilation[i]);
  }
  return s;
}

static Patching patching_of(const Target *target, const Node *node) {
  const ConvSizes largest = sizes_of(node, LARGEST);
  if (!shape_varies(node_output(node, 0)->shape))
    return best_patching(cpu_arch(target), &largest, &largest);
  const ConvSizes smallest = sizes_of(node, SMALLEST);
  return best_patching(cpu_arch(target), &smallest, &largest);
}

static int64_t workspace_bytes(const Target *target, const Patching *p, int64_t block) {
  return target->threads * block * p->patch_bytes;
}

static Effort effort(const Target *target, const Node *node, int axis, int64_t rows) {
  ConvSizes band = sizes_of(node, LARGEST);
  if (axis == 0) {
    band.images = rows;
  } else if (axis == CHANNEL_AXIS) {
    band.filters = ceil_div(rows, band.groups);
  } else if (axis < node_output(node, 0)->shape.rank) {
    const int along = axis - FIRST_SPATIAL_AXIS;
    band.axes[along].skipped_taps *= (double)rows / (double)band.axes[along].outputs;
    band.axes[along].outputs = rows;
  }
  const Patching p = best_patching(cpu_arch(target), &band, &band);
  return (Effort){p.time, workspace_bytes(target, &p, p.least_block)};
}

// The direct convolution takes the model's own images where they lie, and this would need copies.
static bool needs_a_copy(const Node *node) {
  const Value *residual = node_input(node, CONV_RESIDUAL);
  return is_read_as_it_lies(node_input(node, CONV_X)) || (residual && is_model_input(residual)) ||
         (value_is_result(node_output(node, 0)) && !node->parent->owner);
}

// Portable C is for processors whose flash and stack are scarce.
static bool suits(const Target *target, const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  const ScalarOp first = conv->input_activation.op;
  if (conv->window.rank > PATCH_AXES || conv->transposed || window_taps(&conv->window) == 1 ||
      (first != OP_NONE && first != OP_RELU && first != OP_CLAMP))
    return false;
  if (!target->spends_freely && (!cpu_arch(target)->machine || needs_a_copy(node))) return false;
  for (int i = 0; i < conv->window.rank; i++)
    if (conv->window.stride[i] > 1) return false;
  return patching_of(target, node).points[PATCH_Y] > 0;
}

static void need_images_and_room(const Target *target, const Node *node, KernelNeeds *out) {
  const Patching p = patching_of(target, node);
  out->outputs[0].unit_axes = out->inputs[CONV_X].unit_axes = out->inputs[CONV_RESIDUAL].unit_axes =
      axis_bit(CHANNEL_AXIS);
  out->least_workspace = workspace_bytes(target, &p, p.least_block);
  out->preferred_workspace = workspace_bytes(target, &p, p.most_block);
}

static void emit(Emitter *e, const Step *step) {
  const Patching p = patching_of(e->target, step->node);
  const int64_t block =
      min_i64(p.most_block, step_scratch_bytes(step) / workspace_bytes(e->target, &p, 1));
  Fields fields = cpu_fields(e, step, "runtime/cpu/winograd.h");
  fields_line(&fields, ".conv = {");
  fields_conv(&fields);
  fields_line(&fields, "},");
  fields_line(&fields, ".y_points = %d, .x_points = %d, .weight_type = %s,", p.points[PATCH_Y],
              p.points[PATCH_X], stored_type_name(step->inputs[CONV_WEIGHTS].value->type));
  fields_line(&fields, ".chunk = %d, .block = %" PRId64 ", .threads = %d,", p.chunk, block,
              e->target->threads);
  if (has_codes(step->node)) {
    const bool is_signed = step->inputs[NARROW_WEIGHTS].value->type == TYPE_I8;
    fields_line(&fields, ".zero = %d,",
                node_quantization(step->node)->weight_zero + is_signed * AC_SIGN_BIT);
  }
  emit_call(e, "ac_winograd%s(run, &%s, %s, %s)", has_codes(step->node) ? "_on_codes" : "",
            fields_end(&fields, "AcWinograd"), operand_addresses(e, step, CONV_INPUTS),
            emit_scratch(e, step));
}

static bool accepts(const Target *target, const Node *node) {
  return conv_accepts(target, node) && suits(target, node);
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  cpu_conv.needs(cx, target, node, out);
  need_images_and_room(target, node, out);
}

const Kernel cpu_winograd = {"winograd", PRIM_CONV, accepts,          needs,
                             conv_pack,  emit,      .effort = effort, .is_luxury = true};

// With narrow weights. Their scales and zero points have the slots of a prologue, which they lack.

static bool codes_suit(const Node *node) {
  const Quantization *q = node_quantization(node);
  return node_input(node, NARROW_SCALE)->type == TYPE_F32 && !q->bits && !q->block &&
         !q->rounds_input &&
         channels_of(node_input(node, NARROW_X)) / node->as.conv.groups % AC_WORD == 0;
}

static bool narrow_accepts(const Target *target, const Node *node) {
  return cpu_narrow_conv.accepts(target, node) && (!has_codes(node) || codes_suit(node)) &&
         suits(target, node);
}

static void narrow_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  cpu_narrow_conv.needs(cx, target, node, out);
  need_images_and_room(target, node, out);
}

static void narrow_pack(Context *cx, const Target *target, const Node *node, int slot,
                        void *zeroed_out) {
  cpu_narrow_conv.pack(cx, target, node, slot, zeroed_out);
}

const Kernel cpu_narrow_winograd = {"narrow_winograd", PRIM_NARROW_CONV, narrow_accepts,
                                    narrow_needs,      narrow_pack,      emit,
                                    .effort = effort,  .is_luxury = true};
