// Convolution on CUDA. A step runs on cuDNN, on cuBLASLt where it is a matrix product in disguise,
// or on our own kernel where it is depthwise.
#include "codegen/cuda/image.h"
#include "codegen/cuda/probe.h"

static bool conv_accepts(const Target *target, const Node *node) {
  (void)target;
  const ConvAttributes *conv = &node->as.conv;
  return cuda_takes_operands(node) && image_takes_window(&conv->window) &&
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
  return image_order_ending_with(rank, is_depthwise(node) ? 0 : CHANNEL_AXIS);
}

static Extent pixel_count(const Value *image) {
  return shape_count_of(image->shape, ~axis_bit(CHANNEL_AXIS));
}

// On a few pixels in all, as in squeeze-and-excite, our thin product is best. In strict float32
// cuDNN keeps its quick engines back, since they use tensor cores, and cuBLASLt has quicker ones.
static bool prefers_product(const Target *target, const Node *node) {
  const CudaDetails *details = cuda_details(target);
  const Value *y = node_output(node, 0);
  bool is_thin = extent_largest(pixel_count(y)) <= AC_THIN_ROWS;
  bool is_strict = y->type == TYPE_F32 && target->precision != PRECISION_TF32;
  return conv_is_pixelwise(node) &&
         (is_thin || (details->allows_cublas && (is_strict || !details->allows_cudnn)));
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

// Workspace

// How many channels an image has for neighbours, where it is to be a part of a concatenation.
static int64_t channels_around(const Value *value) {
  int64_t channels = extent_largest(value->shape.dims[CHANNEL_AXIS]);
  FOR_EACH_USE (use, value) {
    if (use->node->primitive == PRIM_CONCAT)
      channels =
          max_i64(channels, extent_largest(node_output(use->node, 0)->shape.dims[CHANNEL_AXIS]));
  }
  return channels;
}

// As it is likely to be once it is planned: aligned and channels-last, at the largest sizes.
static Operand foresee(const Value *value, Buffer *buffer, bool with_gaps) {
  if (!value) return (Operand){0};
  Shape shape = shape_largest(value->shape);
  if (shape.rank <= CHANNEL_AXIS)
    return (Operand){value, buffer, layout_ordered(shape, permutation_identity(shape.rank))};
  Shape whole = with_gaps ? shape_with(shape, CHANNEL_AXIS, channels_around(value)) : shape;
  if (shape_largest_count(whole) > CUDA_MAX_ELEMENTS) whole = shape;
  Layout layout = layout_ordered(whole, image_order_ending_with(shape.rank, CHANNEL_AXIS));
  layout.shape = shape;
  return (Operand){value, buffer, layout};
}

// Not so in a band that takes more rows when they are short.
static bool is_largest_on_all_axes_at_once(const Value *image) {
  return shape_count(shape_largest(image->shape)) == shape_largest_count(image->shape);
}

// What the best engine takes on the hungriest card; negative if that is not known. An engine may
// first copy an operand that has gaps, so it is asked about both layouts.
static int64_t ask_cudnn(Context *cx, CudnnProbe *probe, const Node *node) {
  int64_t most = -1;
  if (!probe || !is_largest_on_all_axes_at_once(node_input(node, CONV_X)) ||
      !is_largest_on_all_axes_at_once(node_output(node, 0)))
    return most;
  for (int with_gaps = false; with_gaps <= true; with_gaps++) {
    Buffer input_buffer = {.space = SPACE_ARENA}, output_buffer = {.space = SPACE_IO};
    Operand inputs[CONV_INPUTS], output = foresee(node_output(node, 0), &output_buffer, with_gaps);
    for (int slot = 0; slot < CONV_INPUTS; slot++)
      inputs[slot] = foresee(node_input(node, slot), &input_buffer, with_gaps);
    CudaConv conv = describe_conv(cx, node, inputs, &output);
    most = max_i64(most, cudnn_probe_workspace(probe, &conv));
  }
  return most;
}

static void need_workspace(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const CudaDetails *details = cuda_details(target);
  const Value *x = node_input(node, CONV_X), *y = node_output(node, 0);
  if (prefers_product(target, node)) {
    cuda_need_product_workspace(target, pixel_count(y), y->shape.dims[CHANNEL_AXIS],
                                x->shape.dims[CHANNEL_AXIS], out);
  } else if (details->allows_cudnn) {
    // Most engines rearrange each operand once at most. Winograd's makes four times as much of it.
    int64_t copies =
        value_bytes(x) + value_bytes(node_input(node, CONV_WEIGHTS)) + value_bytes(y) + (64 << 10);
    int64_t asked = ask_cudnn(cx, details->probe, node);
    out->preferred_workspace = asked >= 0 ? asked : copies;
    out->useful_workspace = 4 * copies;
  }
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
  Fields fields = cuda_fields(e, step);
  cuda_print_conv(&fields, &conv);
  const char *name = fields_end(&fields, "AcCudaConv");
  bool depthwise = is_depthwise(step->node);
  if (!depthwise) cuda_prepare(e, step, LIBRARY_CUDNN, "ac_cuda_prepare_conv", name, 0);
  const char *function = depthwise ? "ac_cuda_depthwise" : "ac_cuda_conv";
  emit_call(e, "%s)", cuda_open_call(e, step, function, name, CONV_RESIDUAL + 1));
}

const Kernel cuda_conv_kernel = {"cuda_conv", PRIM_CONV, conv_accepts,
                                 conv_needs,  conv_pack, conv_emit};
const Kernel cuda_depthwise_kernel = {"cuda_depthwise", PRIM_CONV, depthwise_accepts,
                                      conv_needs,       conv_pack, conv_emit};
