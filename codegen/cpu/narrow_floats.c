// Matrix products and convolutions of floats with narrow weights. They are the float kernels, with
// one of the multiplications of runtime/cpu/narrow/floats.h.
#include "codegen/cpu/narrow.h"

static FloatsWeights weights_of(const Node *node) {
  FloatsWeights w = {
      node, NARROW_WEIGHTS, NARROW_SCALE, NARROW_ZERO, 1, .quantization = *node_quantization(node)};
  const Shape x = shape_largest(node_input(node, NARROW_X)->shape),
              y = shape_largest(node_output(node, 0)->shape);
  if (node->primitive == PRIM_NARROW_MATMUL) {
    w.depth = shape_number(&x, x.rank - 1);
    w.columns = shape_number(&y, y.rank - 1);
    return w;
  }
  w.groups = node->as.conv.groups;
  w.depth = window_taps(&node->as.conv.window) * shape_number(&x, CHANNEL_AXIS) / w.groups;
  w.columns = shape_number(&y, CHANNEL_AXIS) / w.groups;
  return w;
}

static bool accepts(const Target *target, const Node *node) {
  (void)target;
  const FloatsWeights weights = weights_of(node);
  const Shape x = node_input(node, NARROW_X)->shape;
  const bool is_matmul = node->primitive == PRIM_NARROW_MATMUL;
  return node_input(node, NARROW_X)->type == TYPE_F32 && narrow_takes_operands(node) &&
         floats_weights_suit(&weights) &&
         (!is_matmul || (node_input(node, NARROW_WEIGHTS)->shape.rank == 2 &&
                         !extent_varies(x.dims[x.rank - 1])));
}

static void pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out) {
  const FloatsWeights weights = weights_of(node);
  floats_weights_pack(cx, target, &weights, slot, zeroed_out);
}

static void emit_product(Emitter *e, const Step *step, const char *function, const char *fields) {
  const FloatsWeights weights = weights_of(step->node);
  const Operand *in = step->inputs;
  emit_call(e, "%s(run, &%s, %s, %s, %s, %s)", function, fields, operand_addresses(e, step, 1),
            floats_weights_argument(e, step, &weights), emit_address(e, &in[NARROW_BIAS]),
            emit_address(e, &in[NARROW_RESIDUAL]));
}

static void matmul_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const FloatsWeights weights = weights_of(node);
  out->outputs[0].unit_axes = last_axis_of(node_output(node, 0));
  out->inputs[NARROW_BIAS].unit_axes = last_axis_of(node_input(node, NARROW_BIAS));
  out->inputs[NARROW_RESIDUAL].overwritable = true;
  if (weights.quantization.rounds_input)
    out->inputs[NARROW_X].unit_axes = last_axis_of(node_input(node, NARROW_X)),
    out->inputs[NARROW_RESIDUAL].unit_axes = last_axis_of(node_input(node, NARROW_RESIDUAL));
  floats_weights_need(cx, target, &weights, out);
}

static void matmul_emit(Emitter *e, const Step *step) {
  emit_product(e, step, "ac_narrow_matmul", define_matmul(e, step, "runtime/cpu/matmul.h"));
}

const Kernel cpu_narrow_matmul = {"narrow_matmul", PRIM_NARROW_MATMUL, accepts, matmul_needs, pack,
                                  matmul_emit};

static void conv_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const FloatsWeights weights = weights_of(node);
  conv_need_images(node, out);
  floats_weights_need(cx, target, &weights, out);
}

static void conv_emit(Emitter *e, const Step *step) {
  Fields fields = cpu_fields(e, step, "runtime/cpu/conv.h");
  fields_conv(&fields);
  emit_product(e, step, "ac_narrow_conv", fields_end(&fields, "AcConv"));
}

const Kernel cpu_narrow_conv = {"narrow_conv", PRIM_NARROW_CONV, accepts, conv_needs,
                                pack,          conv_emit};
