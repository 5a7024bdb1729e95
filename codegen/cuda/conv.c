// Convolution on CUDA. A step runs on cuDNN, on cuBLASLt where it is a matrix product in disguise,
// or on our own kernel where it is depthwise.
#include "codegen/cuda/image.h"

static bool conv_accepts(const Target *target, const Node *node) {
  (void)target;
  const ConvAttributes *conv = &node->as.conv;
  return cuda_takes_operands(node) && image_takes_window(&conv->window) &&
         kernels_take_activation(conv->activation) && !node_input(node, CONV_SCALE) &&
         conv->input_activation.op == OP_NONE;
}

// A transposed one counts only as a gradient, which must read the weights as they lie for the
// convolution itself.
static bool is_depthwise(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  const bool is_gradient = node->phase == PHASE_BACKWARD && node_output(node, 0)->type == TYPE_F32;
  return (!conv->transposed || is_gradient) && conv->groups > 1 &&
         conv->groups == node_input(node, CONV_X)->shape.dims[CHANNEL_AXIS] &&
         conv->groups == node_output(node, 0)->shape.dims[CHANNEL_AXIS];
}

static bool depthwise_accepts(const Target *target, const Node *node) {
  return conv_accepts(target, node) && is_depthwise(node);
}

// A depthwise convolution's channels are its filters.
static Shape weight_order(const Node *node) {
  int rank = node_input(node, CONV_WEIGHTS)->shape.rank;
  return image_order_ending_with(rank, is_depthwise(node) ? 0 : CHANNEL_AXIS);
}

Shape conv_trained_order(const Target *target, const Node *node, int slot) {
  (void)target;
  return node->primitive == PRIM_CONV && slot == CONV_WEIGHTS ? weight_order(node) : (Shape){0};
}

// On a few pixels in all, as in squeeze-and-excite, our thin product is best.
static bool prefers_product(const Target *target, const Node *node) {
  const Value *y = node_output(node, 0);
  bool is_thin = extent_largest(image_pixels(y)) <= AC_THIN_ROWS;
  return conv_is_pixelwise(node) && (is_thin || conv_prefers_cublas(target, node));
}

static CudaConv describe_conv(Context *cx, const Node *node, const Operand *inputs,
                              const Operand *output) {
  const ConvAttributes *conv = &node->as.conv;
  Operand weights = cuda_packed(&inputs[CONV_WEIGHTS], weight_order(node));
  CudaProduct product = {.type = cuda_type(node),
                         .a = image_tensor(cx, &inputs[CONV_X]),
                         .b = image_tensor(cx, &weights),
                         .bias = cuda_tensor(cx, &inputs[CONV_BIAS]),
                         .residual = image_tensor(cx, &inputs[CONV_RESIDUAL]),
                         .y = image_tensor(cx, output),
                         .in_place = cuda_same_place(&inputs[CONV_RESIDUAL], output),
                         .activation = kernel_activation(conv->activation)};
  // The extents imply the padding at the end. Left to vary, it would tell like problems apart.
  Window window = image_window(&conv->window);
  for (int axis = 0; axis < window.rank; axis++)
    if (extent_varies(window.pad_end[axis])) window.pad_end[axis] = 0;
  return (CudaConv){product, window, (int)conv->groups, conv->transposed};
}

static void need_workspace(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const Value *x = node_input(node, CONV_X), *y = node_output(node, 0);
  if (prefers_product(target, node))
    cuda_need_product_workspace(target, image_pixels(y), y->shape.dims[CHANNEL_AXIS],
                                x->shape.dims[CHANNEL_AXIS], out);
  else
    conv_need_cudnn_workspace(cx, target, node, describe_conv, out);
}

// The kernel rows

static void conv_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  bool depthwise = is_depthwise(node);
  out->inputs[CONV_X] = out->inputs[CONV_RESIDUAL] = out->outputs[0] = image_channels_last;
  out->inputs[CONV_RESIDUAL].overwritable = cuda_is_read_once(node, CONV_RESIDUAL);
  out->inputs[CONV_BIAS] = (OperandNeeds){.unit_axes = axis_bit(0)};
  if (!depthwise)
    out->inputs[CONV_WEIGHTS] = (OperandNeeds){.unit_axes = axis_bit(CHANNEL_AXIS), .dense = true};
  cuda_need_packed(node, CONV_WEIGHTS, depthwise ? "filters last" : "channels last", out);
  if (!depthwise) need_workspace(cx, target, node, out);
}

static void conv_pack(Context *cx, const Target *target, const Node *node, int slot, void *out) {
  (void)cx, (void)target;
  cuda_pack(node_input(node, slot), weight_order(node), out);
}

static void conv_emit(Emitter *e, const Step *step) {
  CudaConv conv = describe_conv(e->cx, step->node, step->inputs, step->outputs);
  CudaProduct product;
  if (prefers_product(e->target, step->node) && conv_as_product(&conv, &product)) {
    cuda_emit_product(e, step, &product);
    return;
  }
  const bool depthwise = is_depthwise(step->node), spreads = depthwise && conv.transposed;
  Fields fields = spreads ? cuda_gradient_fields(e, step) : cuda_fields(e, step);
  cuda_print_conv(&fields, &conv);
  const char *name = fields_end(&fields, "AcCudaConv");
  if (!depthwise) cuda_prepare(e, step, LIBRARY_CUDNN, "ac_cuda_prepare_conv", name, 0);
  const char *function = spreads     ? "ac_cuda_spread"
                         : depthwise ? "ac_cuda_depthwise"
                                     : "ac_cuda_conv";
  emit_call(e, "%s)", cuda_open_call(e, step, function, name, CONV_RESIDUAL + 1));
}

const Kernel cuda_conv_kernel = {"cuda_conv", PRIM_CONV, conv_accepts,
                                 conv_needs,  conv_pack, conv_emit};
const Kernel cuda_depthwise_kernel = {"cuda_depthwise", PRIM_CONV, depthwise_accepts,
                                      conv_needs,       conv_pack, conv_emit};
