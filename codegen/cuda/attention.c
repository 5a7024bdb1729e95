// The CUDA kernel for attention.
#include "codegen/cuda/kernels.h"
#include "codegen/cuda/workspace.h"

// The scores are never stored, so their number may be any.
static bool attention_accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *mask = node_input(node, ATTENTION_MASK), *y = node_output(node, 0);
  return cuda_takes_operands(node) && cuda_takes_batch(y->shape) &&
         node_input(node, ATTENTION_K)->type == y->type &&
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

static void attention_emit(Emitter *e, const Step *step) {
  const AttentionAttributes *attributes = &step->node->as.attention;
  const Operand *inputs = step->inputs;
  Operand mask = inputs[ATTENTION_MASK];
  if (mask.buffer) {
    Shape result = step->outputs->layout.shape, keys = inputs[ATTENTION_K].layout.shape;
    Shape scores = shape_with(result, result.rank - 1, keys.dims[keys.rank - 2]);
    mask.layout = layout_broadcast(&mask.layout, scores);
  }
  CudaTensor q, k, v, mask_tensor, y;
  Operand operands[] = {inputs[ATTENTION_Q], inputs[ATTENTION_K], inputs[ATTENTION_V], mask,
                        step->outputs[0]};
  CudaTensor *tensors[] = {&q, &k, &v, &mask_tensor, &y};
  static const char *const names[] = {"q", "k", "v", "mask", "y"};
  cuda_matrices(e->cx, operands, tensors, COUNT_OF(operands));

  Fields fields = cuda_fields(e, step);
  cuda_print_type(&fields, cuda_type(step->node));
  for (int i = 0; i < COUNT_OF(names); i++) cuda_print_tensor(&fields, names[i], tensors[i]);
  fields_float(&fields, "scale", attributes->scale);
  fields_flag(&fields, "mask_is_bool", mask.value && mask.value->type == TYPE_BOOL);
  fields_flag(&fields, "causal", attributes->causal);
  fields_flag(&fields, "zero_nan", attributes->zero_nan);
  fields_flag(&fields, "allows_tf32", e->target->precision == PRECISION_TF32);
  fields_flag(&fields, "mask_is_held",
              e->target->precision == PRECISION_FP16 && mask.value && mask.value->type == TYPE_F16);
  const char *name = fields_end(&fields, "AcCudaAttention");
  const bool is_strict =
      cuda_type(step->node) == ARENAC_FLOAT32 && e->target->precision != PRECISION_TF32;
  const char *function = is_strict ? "ac_cuda_attention" : "ac_cuda_attention_mma";
  emit_call(e, "%s, %s)", cuda_open_call(e, step, function, name, ATTENTION_INPUTS),
            emit_scratch(e, step));
}

const Kernel cuda_attention_kernel = {"cuda_attention", PRIM_ATTENTION, attention_accepts,
                                      attention_needs,  NULL,           attention_emit};
