// The CUDA kernels for attention and its gradient.
#include "codegen/cuda/kernels.h"
#include "codegen/cuda/workspace.h"

// The scores are never stored, so their number may be any.
static bool attention_accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *mask = node_input(node, ATTENTION_MASK), *y = node_output(node, 0);
  return attention_is_plain(&node->as.attention) && cuda_takes_operands(node) &&
         cuda_takes_batch(y->shape) && node_input(node, ATTENTION_K)->type == y->type &&
         node_input(node, ATTENTION_V)->type == y->type &&
         (!mask || mask->type == TYPE_BOOL || mask->type == y->type);
}

static void attention_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const Value *y = node_output(node, 0);
  for (int slot = ATTENTION_Q; slot <= ATTENTION_V; slot++)
    out->inputs[slot] = cuda_unit_among_last(node_input(node, slot), 2);
  out->inputs[ATTENTION_Q].overwritable =
      cuda_is_read_once(node, ATTENTION_Q) &&
      extent_largest(y->shape.dims[y->shape.rank - 1]) <= AC_CUDA_ATTENTION_COLUMNS;
  out->outputs[0] = cuda_unit_among_last(y, 1);
  const Shape keys = node_input(node, ATTENTION_K)->shape;
  const int row = y->shape.rank - 2;
  out->least_workspace = out->preferred_workspace =
      most_attention_workspace(shape_count_of(y->shape, axes_between(0, row)), y->shape.dims[row],
                               keys.dims[keys.rank - 2], y->shape.dims[row + 1]);
}

// The operands of both steps. Y is the result, or the gradient by it.
enum { Q, K, V, MASK, Y, DQ, DK, DV, OPERANDS };

static void describe(Context *cx, const Step *step, const Operand *y, CudaTensor out[OPERANDS]) {
  const Operand *inputs = step->inputs;
  Operand operands[OPERANDS] = {inputs[ATTENTION_Q], inputs[ATTENTION_K], inputs[ATTENTION_V],
                                inputs[ATTENTION_MASK], *y};
  if (operands[MASK].buffer) {
    Shape result = y->layout.shape, keys = operands[K].layout.shape;
    Shape scores = shape_with(result, result.rank - 1, keys.dims[keys.rank - 2]);
    operands[MASK].layout = layout_broadcast(&operands[MASK].layout, scores);
  }
  for (int slot = 0; y != step->outputs && slot < step->output_count; slot++)
    operands[DQ + slot] = step->outputs[slot];
  CudaTensor *tensors[OPERANDS];
  for (int i = 0; i < OPERANDS; i++) tensors[i] = &out[i];
  cuda_matrices(cx, operands, tensors, OPERANDS);
}

static void print_tensors(Fields *fields, const CudaTensor *tensors, int first, int end) {
  static const char *const names[OPERANDS] = {"q", "k", "v", "mask", "y", "dq", "dk", "dv"};
  for (int i = first; i < end; i++) cuda_print_tensor(fields, names[i], &tensors[i]);
}

static void print_attention(Fields *fields, const Node *node, const CudaTensor *tensors) {
  const AttentionAttributes *attributes = &node->as.attention;
  const Precision precision = fields->emitter->target->precision;
  const Value *mask = node_input(node, ATTENTION_MASK);
  cuda_print_type(fields, cuda_type(node));
  print_tensors(fields, tensors, Q, DQ);
  fields_float(fields, "scale", attributes->scale);
  fields_flag(fields, "mask_is_bool", mask && mask->type == TYPE_BOOL);
  fields_flag(fields, "causal", attributes->causal);
  fields_flag(fields, "zero_nan", attributes->zero_nan);
  fields_flag(fields, "allows_tf32", precision == PRECISION_TF32);
  fields_flag(fields, "mask_is_held",
              precision == PRECISION_FP16 && mask && mask->type == TYPE_F16);
}

static void attention_emit(Emitter *e, const Step *step) {
  CudaTensor tensors[OPERANDS];
  describe(e->cx, step, step->outputs, tensors);
  Fields fields = cuda_fields(e, step);
  print_attention(&fields, step->node, tensors);
  const char *name = fields_end(&fields, "AcCudaAttention");
  const bool is_strict =
      cuda_type(step->node) == ARENAC_FLOAT32 && e->target->precision != PRECISION_TF32;
  const char *function = is_strict ? "ac_cuda_attention" : "ac_cuda_attention_mma";
  emit_call(e, "%s, %s)", cuda_open_call(e, step, function, name, ATTENTION_INPUTS),
            emit_scratch(e, step));
}

const Kernel cuda_attention_kernel = {"cuda_attention", PRIM_ATTENTION, attention_accepts,
                                      attention_needs,  NULL,           attention_emit};

// Its gradient

static bool gradient_accepts(const Target *target, const Node *node) {
  return attention_accepts(target, node) && cuda_takes_gradient(node);
}

static void gradient_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const Shape q = node_input(node, ATTENTION_Q)->shape;
  for (int slot = 0; slot < ATTENTION_GRADIENT_INPUTS; slot++)
    if (slot != ATTENTION_MASK) out->inputs[slot] = cuda_unit_among_last(node_input(node, slot), 2);
  for (int slot = 0; slot < node->outputs.count; slot++)
    out->outputs[slot] = cuda_unit_among_last(node_output(node, slot), 2);
  out->least_workspace = out->preferred_workspace =
      shape_largest_count(shape_with(q, q.rank - 1, 1)) * AC_CUDA_QUERY_SUMMARY_BYTES;
}

static void gradient_emit(Emitter *e, const Step *step) {
  CudaTensor tensors[OPERANDS];
  describe(e->cx, step, &step->inputs[ATTENTION_DY], tensors);
  Fields fields = cuda_gradient_fields(e, step);
  fields_line(&fields, ".attention = {");
  print_attention(&fields, step->node, tensors);
  fields_line(&fields, "},");
  print_tensors(&fields, tensors, DQ, OPERANDS);
  const char *name = fields_end(&fields, "AcCudaAttentionGradient");
  emit_call(e, "%s, %s)",
            cuda_open_call(e, step, "ac_cuda_attend_back", name, ATTENTION_GRADIENT_INPUTS),
            emit_scratch(e, step));
}

const Kernel cuda_attention_gradient_kernel = {"cuda_attention_gradient", PRIM_ATTENTION_GRADIENT,
                                               gradient_accepts, gradient_needs,
                                               .emit = gradient_emit};
