// Which library runs a convolution or its weights' gradient, and the workspace that cuDNN asks for.
#include "codegen/cuda/image.h"
#include "codegen/cuda/probe.h"

// In strict float32 cuDNN keeps its quick engines back, since they use tensor cores, and cuBLASLt
// has quicker ones.
bool conv_prefers_cublas(const Target *target, const Node *node) {
  const CudaDetails *details = cuda_details(target);
  bool is_strict = node_output(node, 0)->type == TYPE_F32 && target->precision != PRECISION_TF32;
  return details->allows_cublas && (is_strict || !details->allows_cudnn);
}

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
static int64_t ask_cudnn(Context *cx, CudnnProbe *probe, const Node *node,
                         ConvDescriber *describe) {
  int64_t most = -1;
  if (!probe || !is_largest_on_all_axes_at_once(node_input(node, 0)) ||
      !is_largest_on_all_axes_at_once(node_input(node, 1)) ||
      !is_largest_on_all_axes_at_once(node_output(node, 0)))
    return most;
  for (int with_gaps = false; with_gaps <= true; with_gaps++) {
    Buffer input_buffer = {.space = SPACE_ARENA}, output_buffer = {.space = SPACE_IO};
    Operand *inputs = NEW_ARRAY(cx, Operand, node->inputs.count);
    const Operand output = foresee(node_output(node, 0), &output_buffer, with_gaps);
    for (int slot = 0; slot < node->inputs.count; slot++)
      inputs[slot] = foresee(node_input(node, slot), &input_buffer, with_gaps);
    CudaConv conv = describe(cx, node, inputs, &output);
    most = max_i64(most, cudnn_probe_workspace(probe, &conv));
  }
  return most;
}

void conv_need_cudnn_workspace(Context *cx, const Target *target, const Node *node,
                               ConvDescriber *describe, KernelNeeds *out) {
  const CudaDetails *details = cuda_details(target);
  if (!details->allows_cudnn) return;
  // Most engines rearrange each operand once at most. Winograd's makes four times as much of it.
  int64_t copies = value_bytes(node_input(node, 0)) + value_bytes(node_input(node, 1)) +
                   value_bytes(node_output(node, 0)) + (64 << 10);
  int64_t asked = ask_cudnn(cx, details->probe, node, describe);
  out->preferred_workspace = asked >= 0 ? asked : copies;
  out->useful_workspace = 4 * copies;
}
