// The CUDA kernels on channels-last images: convolution, its depthwise case, and pooling.
#include <stdlib.h>

#include "codegen/cuda/kernels.h"

enum { CHANNEL_AXIS = 1 };
static const OperandNeeds channels_last = {.unit_axes = 1 << CHANNEL_AXIS};

static bool takes_window(const Window *window) {
  const int64_t limit = CUDA_MAX_ELEMENTS / 4;
  for (int axis = 0; axis < window->rank; axis++)
    if (window->size[axis] > limit / window->dilation[axis] || window->stride[axis] > limit ||
        llabs(window->pad_begin[axis]) > limit || llabs(window->pad_end[axis]) > limit)
      return false;
  return true;
}

static AcCudaWindow describe_window(const Window *window) {
  AcCudaWindow result = {.size = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
  for (int axis = 0, at = AC_CUDA_SPATIAL - window->rank; axis < window->rank; axis++, at++) {
    result.size[at] = (int)window->size[axis];
    result.stride[at] = (int)window->stride[axis];
    result.dilation[at] = (int)window->dilation[axis];
    result.pad_begin[at] = (int)window->pad_begin[axis];
    result.pad_end[at] = (int)window->pad_end[axis];
  }
  return result;
}

// The axes in their own order, but for one that goes last.
static Shape order_ending_with(int rank, int last) {
  Shape order = permutation_identity(rank);
  for (int i = last; i < rank - 1; i++) order.dims[i] = i + 1;
  order.dims[rank - 1] = last;
  return order;
}

static void swap_axes(AcCudaTensor *tensor, int a, int b) {
  AcCudaTensor old = *tensor;
  tensor->extents[a] = old.extents[b];
  tensor->strides[a] = old.strides[b];
  tensor->extents[b] = old.extents[a];
  tensor->strides[b] = old.strides[a];
}

// [N, C, spatial...] as [N, D, H, W, C].
static AcCudaTensor describe_image(Context *cx, const Operand *operand) {
  Operand moved = *operand;
  int rank = operand->layout.shape.rank;
  if (!operand->buffer) return cuda_tensor(cx, operand);
  moved.layout = layout_transpose(&operand->layout, order_ending_with(rank, CHANNEL_AXIS));
  AcCudaTensor image = cuda_tensor(cx, &moved);
  swap_axes(&image, 0, AC_CUDA_AXES - rank);
  return image;
}

// Convolution

static bool conv_accepts(const Target *target, const Node *node) {
  (void)target;
  const ConvAttributes *conv = &node->as.conv;
  return cuda_takes_operands(node) && takes_window(&conv->window) &&
         kernels_take_activation(conv->activation) && !node_input(node, CONV_SCALE) &&
         conv->input_activation.op == OP_NONE;
}

static bool is_depthwise(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  return !conv->transposed && conv->groups > 1 &&
         conv->groups == node_input(node, CONV_X)->shape.dims[CHANNEL_AXIS] &&
         conv->groups == node_output(node, 0)->shape.dims[CHANNEL_AXIS];
}

static bool depthwise_accepts(const Target *target, const Node *node) {
  return conv_accepts(target, node) && is_depthwise(node);
}

// A depthwise convolution's channels are its filters.
static Shape weight_order(const Node *node) {
  int rank = node_input(node, CONV_WEIGHTS)->shape.rank;
  return order_ending_with(rank, is_depthwise(node) ? 0 : CHANNEL_AXIS);
}

// On a few images of one pixel, as in squeeze-and-excite, it is a thin matrix product.
static bool is_thin(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  Shape x = node_input(node, CONV_X)->shape, y = node_output(node, 0)->shape;
  for (int axis = 0; axis < conv->window.rank; axis++)
    if (x.dims[2 + axis] > 1 || y.dims[2 + axis] > 1 || conv->window.size[axis] > 1 ||
        conv->window.pad_begin[axis] != 0)
      return false;
  return !conv->transposed && conv->groups == 1 && x.dims[0] <= AC_THIN_ROWS;
}

static AcCudaProduct as_matrices(AcCudaProduct product) {
  swap_axes(&product.a, 0, AC_CUDA_ROW);
  swap_axes(&product.y, 0, AC_CUDA_ROW);
  swap_axes(&product.residual, 0, AC_CUDA_ROW);
  swap_axes(&product.b, 0, AC_CUDA_ROW);
  swap_axes(&product.b, AC_CUDA_ROW, AC_CUDA_COLUMN);
  return product;
}

static AcCudaConv describe_conv(Context *cx, const Node *node, const Operand *inputs,
                                const Operand *output) {
  const ConvAttributes *conv = &node->as.conv;
  Operand weights = cuda_packed(&inputs[CONV_WEIGHTS], weight_order(node));
  AcCudaProduct product = {.type = cuda_type(node),
                           .a = describe_image(cx, &inputs[CONV_X]),
                           .b = describe_image(cx, &weights),
                           .bias = cuda_tensor(cx, &inputs[CONV_BIAS]),
                           .residual = describe_image(cx, &inputs[CONV_RESIDUAL]),
                           .y = describe_image(cx, output),
                           .in_place = cuda_same_place(&inputs[CONV_RESIDUAL], output),
                           .activation = kernel_activation(conv->activation)};
  return (AcCudaConv){product, describe_window(&conv->window), (int)conv->groups, conv->transposed};
}

// As it is likely to be once it is planned: aligned, channels-last and without gaps.
static Operand foresee(const Value *value, Buffer *buffer) {
  if (!value) return (Operand){0};
  int rank = value->shape.rank;
  Shape order = order_ending_with(rank, rank > CHANNEL_AXIS ? CHANNEL_AXIS : 0);
  return (Operand){value, buffer, layout_ordered(value->shape, order)};
}

static int64_t conv_workspace(Context *cx, const Target *target, const Node *node) {
  const CudaDetails *details = cuda_details(target);
  if (!details->allows_cudnn || is_depthwise(node) || is_thin(node)) return 0;
  if (details->probe) {
    Buffer input_buffer = {.space = SPACE_ARENA}, output_buffer = {.space = SPACE_IO};
    Operand inputs[CONV_INPUTS], output = foresee(node_output(node, 0), &output_buffer);
    for (int slot = 0; slot < CONV_INPUTS; slot++)
      inputs[slot] = foresee(node_input(node, slot), &input_buffer);
    AcCudaConv conv = describe_conv(cx, node, inputs, &output);
    int64_t asked = cudnn_probe_workspace(details->probe, &conv);
    if (asked >= 0) return asked;
  }
  // Enough for an engine that rearranges each of its operands once.
  return value_bytes(node_input(node, CONV_X)) + value_bytes(node_input(node, CONV_WEIGHTS)) +
         value_bytes(node_output(node, 0)) + (64 << 10);
}

static void conv_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  bool depthwise = is_depthwise(node);
  out->inputs[CONV_X] = out->inputs[CONV_RESIDUAL] = out->outputs[0] = channels_last;
  out->inputs[CONV_RESIDUAL].overwritable = cuda_is_read_once(node, CONV_RESIDUAL);
  out->inputs[CONV_BIAS] = (OperandNeeds){.unit_axes = axis_bit(0)};
  if (!depthwise)
    out->inputs[CONV_WEIGHTS] = (OperandNeeds){.unit_axes = axis_bit(CHANNEL_AXIS), .dense = true};
  cuda_need_packed(node, CONV_WEIGHTS, depthwise ? "filters last" : "channels last", out);
  out->preferred_workspace = conv_workspace(cx, target, node);
}

static void conv_pack(Context *cx, const Target *target, const Node *node, int slot, void *out) {
  (void)cx, (void)target;
  cuda_pack(node_input(node, slot), weight_order(node), out);
}

static void conv_emit(Emitter *e, const Step *step) {
  AcCudaConv conv = describe_conv(e->cx, step->node, step->inputs, step->outputs);
  if (is_thin(step->node)) {
    AcCudaProduct product = as_matrices(conv.product);
    cuda_emit_product(e, step, &product);
    return;
  }
  Fields fields = cuda_fields(e, step);
  cuda_print_conv(&fields, &conv);
  const char *name = fields_end(&fields, "AcCudaConv");
  bool depthwise = is_depthwise(step->node);
  if (!depthwise) cuda_prepare(e, step, LIBRARY_CUDNN, "ac_cuda_prepare_conv", name);
  const char *function = depthwise ? "ac_cuda_depthwise" : "ac_cuda_conv";
  emit_call(e, "%s)", cuda_open_call(e, step, function, name, CONV_RESIDUAL + 1));
}

const Kernel cuda_conv_kernel = {"cuda_conv", PRIM_CONV, conv_accepts,
                                 conv_needs,  conv_pack, conv_emit};
const Kernel cuda_depthwise_kernel = {"cuda_depthwise", PRIM_CONV, depthwise_accepts,
                                      conv_needs,       conv_pack, conv_emit};

// Pooling

static bool pool_accepts(const Target *target, const Node *node) {
  (void)target;
  return node->as.pool.kind != POOL_ARGMAX && cuda_takes_operands(node) &&
         takes_window(&node->as.pool.window);
}

static void pool_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->inputs[0] = out->outputs[0] = channels_last;
}

static void pool_emit(Emitter *e, const Step *step) {
  static const char *const poolings[] = {[POOL_MAX] = "MAX",
                                         [POOL_SUM] = "SUM",
                                         [POOL_AVERAGE] = "AVERAGE",
                                         [POOL_AVERAGE_PADDED] = "AVERAGE_PADDED"};
  const PoolAttributes *pool = &step->node->as.pool;
  AcCudaTensor x = describe_image(e->cx, step->inputs), y = describe_image(e->cx, step->outputs);
  AcCudaWindow window = describe_window(&pool->window);
  Fields fields = cuda_fields(e, step);
  cuda_print_type(&fields, cuda_type(step->node));
  cuda_print_tensor(&fields, "x", &x);
  cuda_print_tensor(&fields, "y", &y);
  cuda_print_window(&fields, &window);
  fields_line(&fields, ".pooling = AC_CUDA_%s,", poolings[pool->kind]);
  const char *name = fields_end(&fields, "AcCudaPool");
  emit_call(e, "%s)", cuda_open_call(e, step, "ac_cuda_pool", name, 1));
}

const Kernel cuda_pool_kernel = {"cuda_pool", PRIM_POOL, pool_accepts, pool_needs, NULL, pool_emit};
