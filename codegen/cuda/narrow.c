// The CUDA kernels for narrow products: of codes by codes, and of floats by codes or halves.
#include "codegen/cuda/narrow.h"

enum { LIBRARY_WORKSPACE = 4 << 20 };

static bool is_conv(const Node *node) { return node->primitive == PRIM_NARROW_CONV; }

static int columns_axis(const Node *node) {
  return is_conv(node) ? CHANNEL_AXIS : node_output(node, 0)->shape.rank - 1;
}

static bool is_kernel_type(const Value *value) { return !value || value->type != TYPE_F64; }

static bool narrow_accepts(const Target *target, const Node *node) {
  (void)target;
  const int64_t weight_bits = 8 * value_bytes(node_input(node, NARROW_WEIGHTS));
  return cuda_takes_sizes(node) && weight_bits / narrow_stored_bits(node) <= CUDA_MAX_ELEMENTS &&
         !node_quantization(node)->quantizes_input && is_kernel_type(node_input(node, NARROW_X)) &&
         is_kernel_type(node_input(node, NARROW_SCALE)) &&
         (!narrow_is_integer(node) || !dtype_is_half(node_output(node, 0)->type)) &&
         kernels_take_activation(narrow_activation(node)) &&
         (is_conv(node) ? image_takes_window(&node->as.conv.window)
                        : cuda_takes_batch(node_output(node, 0)->shape));
}

static bool depthwise_accepts(const Target *target, const Node *node) {
  return narrow_accepts(target, node) && narrow_is_depthwise(node);
}

static void narrow_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx;
  out->inputs[NARROW_X] =
      is_conv(node) ? image_channels_last : cuda_unit_among_last(node_input(node, NARROW_X), 1);
  out->inputs[NARROW_BIAS].unit_axes = axis_bit(0);
  out->inputs[NARROW_RESIDUAL].unit_axes = out->outputs[0].unit_axes = axis_bit(columns_axis(node));
  out->inputs[NARROW_RESIDUAL].overwritable = cuda_is_read_once(node, NARROW_RESIDUAL);
  narrow_need_weights(node, out);
  const CublasUse cublas = narrow_cublas_use(target, node);
  if (cublas.own_bytes) out->preferred_workspace = cublas.own_bytes + LIBRARY_WORKSPACE;
}

// Descriptions

static CudaConv describe_conv(Context *cx, const Step *step) {
  const ConvAttributes *conv = &step->node->as.conv;
  const Operand weights = narrow_stored(step, NARROW_WEIGHTS);
  const CudaProduct product = {.a = image_tensor(cx, &step->inputs[NARROW_X]),
                               .b = image_tensor(cx, &weights),
                               .residual = image_tensor(cx, &step->inputs[NARROW_RESIDUAL]),
                               .y = image_tensor(cx, step->outputs)};
  return (CudaConv){product, image_window(&conv->window), (int)conv->groups, conv->transposed};
}

static CudaConv describe_matmul(Context *cx, const Step *step, CudaTensor *out_matrices) {
  CudaProduct product = {0};
  CudaTensor w;
  const Operand operands[] = {step->outputs[0], step->inputs[NARROW_X],
                              narrow_stored(step, NARROW_WEIGHTS), step->inputs[NARROW_RESIDUAL]};
  CudaTensor *tensors[] = {&product.y, &product.a, &w, &product.residual};
  cuda_matrices(cx, operands, tensors, COUNT_OF(operands));
  product.b = (CudaTensor){{w.extents[AC_CUDA_COLUMN], 1, 1, 1, w.extents[AC_CUDA_ROW]},
                           {w.strides[AC_CUDA_COLUMN], 0, 0, 0, w.strides[AC_CUDA_ROW]},
                           w.alignment};
  if (w.strides[0] != 0 || w.strides[1] != 0 || w.strides[2] != 0)
    *out_matrices = (CudaTensor){{w.extents[0], w.extents[1], w.extents[2], 1, 1},
                                 {w.strides[0], w.strides[1], w.strides[2]},
                                 w.alignment};
  return (CudaConv){product, image_window(&(Window){0}), .groups = 1};
}

static void print_type_of(Fields *fields, const char *name, const Value *value) {
  if (value)
    fields_line(fields, ".%s = %s,", name, cuda_type_name((arenac_element_type)value->type));
}

static const char *codes_text(Context *cx, AcCodes codes) {
  return pool_format(cx, "{%d, %d, %d}", codes.zero, codes.low, codes.high);
}

static void print_requantization(Fields *fields, const Node *node) {
  Context *cx = fields->text.cx;
  const Quantization *q = node_quantization(node);
  if (!dtype_is_byte(node_output(node, 0)->type)) return;
  fields_line(fields, ".codes = %s,", codes_text(cx, q->codes));
  if (node_input(node, NARROW_RESIDUAL))
    fields_line(fields, ".sum = {{%d, %d}, %d, %s, %s},", q->sum.weights[0], q->sum.weights[1],
                q->sum.offset, float_literal(cx, q->sum.factor), codes_text(cx, q->sum.codes));
}

static void print_narrow(Fields *fields, const Step *step) {
  Context *cx = fields->text.cx;
  const Node *node = step->node;
  const Quantization *q = node_quantization(node);
  CudaTensor matrices = {0};
  CudaConv conv = is_conv(node) ? describe_conv(cx, step) : describe_matmul(cx, step, &matrices);
  conv.product.type = cuda_type(node);
  conv.product.bias = cuda_tensor(cx, &step->inputs[NARROW_BIAS]);
  conv.product.activation = kernel_activation(narrow_activation(node));
  fields_line(fields, ".conv = {");
  cuda_print_conv(fields, &conv);
  fields_line(fields, "},");
  print_type_of(fields, "x_type", node_input(node, NARROW_X));
  print_type_of(fields, "weight_type", node_input(node, NARROW_WEIGHTS));
  print_type_of(fields, "scale_type", node_input(node, NARROW_SCALE));
  fields_line(fields, ".weight_bits = %d,", narrow_stored_bits(node));
  if (q->block && q->block < extent_largest(conv.product.a.extents[AC_CUDA_COLUMN]))
    fields_line(fields, ".block = %d,", (int)q->block);
  cuda_print_tensor(fields, "matrices", &matrices);
  cuda_print_operand(fields, "scale", narrow_stored(step, NARROW_SCALE));
  cuda_print_operand(fields, "zero", narrow_stored(step, NARROW_ZERO));
  fields_line(fields, ".input_zero = %d, .weight_zero = %d,", q->input_zero, q->weight_zero);
  print_requantization(fields, node);
}

// Calls

static Fields narrow_fields(Emitter *e, const Step *step) {
  return fields_begin(e, step, "runtime/cuda/narrow_steps.h");
}

static const char *operands_text(Emitter *e, const Step *step) {
  Text text = text_new(e->cx);
  for (int slot = 0; slot < NARROW_INPUTS; slot++)
    text_print(&text, "%s%s", slot ? ", " : "{", emit_address(e, &step->inputs[slot]));
  text_print(&text, ", %s}", emit_address(e, step->outputs));
  return text_string(&text);
}

static void emit_on_cublas(Emitter *e, const Step *step, CublasUse use) {
  Fields fields = narrow_fields(e, step);
  fields_line(&fields, ".narrow = {");
  print_narrow(&fields, step);
  fields_line(&fields, "},");
  fields_line(&fields, ".least_rows = %d, .own_bytes = %lld,", use.least_rows,
              (long long)use.own_bytes);
  const char *name = fields_end(&fields, "AcCudaNarrowCublas");
  cuda_prepare(e, step, LIBRARY_CUBLAS, "ac_cuda_prepare_narrow", name, use.own_bytes);
  emit_call(e, "ac_cuda_narrow_cublas(run, &%s, %s, %s)", name, operands_text(e, step),
            emit_scratch(e, step));
}

static void narrow_emit(Emitter *e, const Step *step) {
  const CublasUse cublas = narrow_cublas_use(e->target, step->node);
  if (cublas.own_bytes && cublas.own_bytes <= step_scratch_bytes(step)) {
    emit_on_cublas(e, step, cublas);
    return;
  }
  Fields fields = narrow_fields(e, step);
  print_narrow(&fields, step);
  const char *name = fields_end(&fields, "AcCudaNarrow");
  const char *kind = narrow_is_depthwise(step->node) ? "depthwise"
                     : narrow_is_integer(step->node) ? "codes"
                                                     : "floats";
  emit_call(e, "ac_cuda_narrow_%s(run, &%s, %s)", kind, name, operands_text(e, step));
}

const Kernel cuda_narrow_matmul_kernel = {"cuda_narrow_matmul", PRIM_NARROW_MATMUL, narrow_accepts,
                                          narrow_needs,         narrow_pack,        narrow_emit};
const Kernel cuda_narrow_conv_kernel = {"cuda_narrow_conv", PRIM_NARROW_CONV, narrow_accepts,
                                        narrow_needs,       narrow_pack,      narrow_emit};
const Kernel cuda_narrow_depthwise_kernel = {"cuda_narrow_depthwise",
                                             PRIM_NARROW_CONV,
                                             depthwise_accepts,
                                             narrow_needs,
                                             narrow_pack,
                                             narrow_emit};
