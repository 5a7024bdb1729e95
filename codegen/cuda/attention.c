// The CUDA kernels for attention and its gradient.
#include "codegen/cuda/kernels.h"
#include "codegen/cuda/workspace.h"
#include "codegen/late.h"

static bool is_narrow(const Node *node) {
  return node_input(node, ATTENTION_K)->type != node_input(node, ATTENTION_Q)->type;
}

// The scores are never stored, so their number may be any.
static bool attention_accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *mask = node_input(node, ATTENTION_MASK), *y = node_output(node, 0);
  const DType cache = node_input(node, ATTENTION_K)->type;
  const AttentionAttributes *how = &node->as.attention;
  return cuda_takes_operands(node) && cuda_takes_batch(y->shape) &&
         node_input(node, ATTENTION_V)->type == cache &&
         (!is_narrow(node) || (cache != TYPE_BF16 && y->type != TYPE_BF16)) &&
         (!mask || mask->type == TYPE_BOOL || mask->type == y->type) &&
         max_i64(extent_largest(how->past), how->window) < CUDA_MAX_ELEMENTS;
}

static Extent keys_seen(const Node *node) {
  const Shape k = node_input(node, ATTENTION_K)->shape, q = node_input(node, ATTENTION_Q)->shape;
  const int64_t window = node->as.attention.window;
  const Extent keys = k.dims[k.rank - 2];
  return window ? extent_min(keys, extent_add(q.dims[q.rank - 2], window - 1)) : keys;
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
  const int row = y->shape.rank - 2;
  out->least_workspace = out->preferred_workspace =
      most_attention_workspace(shape_count_of(y->shape, axes_between(0, row)), y->shape.dims[row],
                               keys_seen(node), y->shape.dims[row + 1]);
}

// The operands of both steps. Y is the result, or the gradient by it.
enum { Q, K, V, MASK, Y, DQ, DK, DV, K_SCALE, V_SCALE, OPERANDS };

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
  if (is_narrow(step->node)) {
    operands[K_SCALE] = inputs[ATTENTION_K_SCALE];
    operands[V_SCALE] = inputs[ATTENTION_V_SCALE];
  }
  CudaTensor *tensors[OPERANDS];
  for (int i = 0; i < OPERANDS; i++) tensors[i] = &out[i];
  cuda_matrices(cx, operands, tensors, OPERANDS);
}

static void print_tensors(Fields *fields, const CudaTensor *tensors, int first, int end) {
  static const char *const names[OPERANDS] = {"q",  "k",  "v",  "mask",    "y",
                                              "dq", "dk", "dv", "k_scale", "v_scale"};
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

// Leaves the early part in `extent`, and returns the number of the rest.
static int take_late(Emitter *e, Extent *extent) {
  const Late split = late_split(e, *extent);
  *extent = split.early;
  return split.number;
}

// Takes a state's length out of the description and of the mask's address.
static AcCudaLateAttention take_late_sizes(Emitter *e, CudaTensor tensors[OPERANDS], Extent *past,
                                           Operand *mask) {
  const Late keys = late_split_from_above(e, tensors[K].extents[AC_CUDA_ROW]);
  tensors[K].extents[AC_CUDA_ROW] = tensors[V].extents[AC_CUDA_ROW] = keys.early;
  tensors[K_SCALE].extents[AC_CUDA_ROW] = tensors[V_SCALE].extents[AC_CUDA_ROW] = keys.early;
  tensors[MASK].extents[AC_CUDA_COLUMN] = keys.early;
  AcCudaLateAttention late = {keys.number, take_late(e, past)};
  if (!mask->buffer) return late;
  late.mask_offset = take_late(e, &mask->layout.offset);
  for (int axis = 0; axis < AC_CUDA_COLUMN; axis++)
    late.mask_strides[axis] = take_late(e, &tensors[MASK].strides[axis]);
  return late;
}

static void print_late(Fields *fields, AcCudaLateAttention late) {
  const int *strides = late.mask_strides;
  if (fields->emitter->plan->late_sizes)
    fields_line(fields, ".late = {%d, %d, %d, {%d, %d, %d, %d}},", late.keys, late.past,
                late.mask_offset, strides[0], strides[1], strides[2], strides[3]);
}

static const char *attention_function(const Target *target, const Node *node) {
  if (is_narrow(node)) return "ac_cuda_attention_narrow";
  const bool is_strict = cuda_type(node) == ARENAC_FLOAT32 && target->precision != PRECISION_TF32;
  return is_strict ? "ac_cuda_attention" : "ac_cuda_attention_mma";
}

static void attention_emit(Emitter *e, const Step *step) {
  const Node *node = step->node;
  AttentionAttributes how = node->as.attention;
  CudaTensor tensors[OPERANDS];
  describe(e->cx, step, step->outputs, tensors);
  Step early = *step;
  early.inputs = pool_copy(e->cx, step->inputs, step->input_count, sizeof *step->inputs);
  const AcCudaLateAttention late =
      take_late_sizes(e, tensors, &how.past, &early.inputs[ATTENTION_MASK]);

  Fields fields = cuda_fields(e, step);
  print_attention(&fields, node, tensors);
  if (how.past != 0) fields_line(&fields, ".past = %s,", cuda_int(e, how.past));
  if (how.window) fields_line(&fields, ".window = %lld,", (long long)how.window);
  if (how.cap > 0) fields_float(&fields, "cap", how.cap);
  if (is_narrow(node))
    fields_line(&fields, ".narrow_type = %s,",
                cuda_type_name((arenac_element_type)node_input(node, ATTENTION_K)->type));
  print_tensors(&fields, tensors, K_SCALE, OPERANDS);
  print_late(&fields, late);
  const char *name = fields_end(&fields, "AcCudaAttention");
  const int inputs = is_narrow(node) ? ATTENTION_SCALED_INPUTS : ATTENTION_INPUTS;
  emit_call(e, "%s, %s)",
            cuda_open_call(e, &early, attention_function(e->target, node), name, inputs),
            emit_scratch(e, step));
}

const Kernel cuda_attention_kernel = {"cuda_attention", PRIM_ATTENTION, attention_accepts,
                                      attention_needs,  NULL,           attention_emit};

// Its gradient

static bool gradient_accepts(const Target *target, const Node *node) {
  return attention_is_plain(&node->as.attention) && attention_accepts(target, node) &&
         cuda_takes_gradient(node);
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
  print_tensors(&fields, tensors, DQ, K_SCALE);
  const char *name = fields_end(&fields, "AcCudaAttentionGradient");
  emit_call(e, "%s, %s)",
            cuda_open_call(e, step, "ac_cuda_attend_back", name, ATTENTION_GRADIENT_INPUTS),
            emit_scratch(e, step));
}

const Kernel cuda_attention_gradient_kernel = {"cuda_attention_gradient", PRIM_ATTENTION_GRADIENT,
                                               gradient_accepts, gradient_needs,
                                               .emit = gradient_emit};
