// The gradient of a convolution's weights on CUDA. It runs where the convolution does: on cuDNN, on
// cuBLASLt where it is a matrix product, or on our own kernel where it is depthwise.
#include "codegen/cuda/image.h"
#include "codegen/cuda/workspace.h"

enum { X = WEIGHT_GRADIENT_X, DY = WEIGHT_GRADIENT_DY, ADDEND = WEIGHT_GRADIENT_ADDEND };

static bool gradient_accepts(const Target *target, const Node *node) {
  (void)target;
  const ConvAttributes *conv = &node->as.conv;
  const ScalarOp activation = conv->input_activation.op;
  return cuda_takes_gradient(node) && image_takes_window(&conv->window) &&
         !extent_varies(shape_count(node_output(node, 0)->shape)) &&
         (activation == OP_NONE || activation == OP_RELU || activation == OP_CLAMP);
}

static bool has_prologue(const Node *node) {
  return node_input(node, WEIGHT_GRADIENT_SCALE) || node->as.conv.input_activation.op;
}

static void need_inputs(const Node *node, KernelNeeds *out) {
  out->inputs[X] = out->inputs[DY] = image_channels_last;
  out->inputs[ADDEND].overwritable = cuda_is_read_once(node, ADDEND);
  out->inputs[WEIGHT_GRADIENT_SCALE].unit_axes = out->inputs[WEIGHT_GRADIENT_SHIFT].unit_axes =
      axis_bit(0);
}

static CudaConv describe_gradient(Context *cx, const Node *node, const Operand *inputs,
                                  const Operand *output) {
  const CudaProduct product = {.type = cuda_type(node),
                               .a = image_tensor(cx, &inputs[X]),
                               .b = image_tensor(cx, &inputs[DY]),
                               .residual = image_tensor(cx, &inputs[ADDEND]),
                               .y = image_tensor(cx, output),
                               .in_place = cuda_same_place(&inputs[ADDEND], output)};
  Window window = image_window(&node->as.conv.window);
  for (int axis = 0; axis < window.rank; axis++) window.pad_end[axis] = 0; // the extents imply it
  return (CudaConv){product, window, (int)node->as.conv.groups, .is_weight_gradient = true};
}

// Of an AcCudaWeightGradient.
static Fields begin_fields(Emitter *e, const Step *step, const CudaConv *conv) {
  Fields fields = cuda_gradient_fields(e, step);
  fields_line(&fields, ".conv = {");
  cuda_print_conv(&fields, conv);
  fields_line(&fields, "},");
  return fields;
}

static void print_input_activation(Fields *fields, const Node *node) {
  cuda_print_activation(fields, "input_activation",
                        kernel_activation(node->as.conv.input_activation));
}

static void call(Emitter *e, const Step *step, const char *function, const char *description) {
  emit_call(e, "%s, %s)", cuda_open_call(e, step, function, description, WEIGHT_GRADIENT_INPUTS),
            emit_scratch(e, step));
}

// Depthwise

static bool filters_accepts(const Target *target, const Node *node) {
  const Shape weights = node_output(node, 0)->shape;
  const int64_t groups = node->as.conv.groups;
  return gradient_accepts(target, node) && groups > 1 && weights.dims[0] == groups &&
         weights.dims[1] == 1;
}

// The result is made with its filters last, as the weights lie.
static void filters_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const ConvAttributes *conv = &node->as.conv;
  const int64_t jobs = ac_cuda_depthwise_jobs(conv->groups, window_taps(&conv->window));
  need_inputs(node, out);
  out->outputs[0].unit_axes = axis_bit(0);
  out->least_workspace = out->preferred_workspace =
      most_pixel_totals(jobs, image_pixels(node_input(node, DY))) * AC_CUDA_TAP_SUM_BYTES;
}

static void filters_emit(Emitter *e, const Step *step) {
  const CudaConv conv = describe_gradient(e->cx, step->node, step->inputs, step->outputs);
  Fields fields = begin_fields(e, step, &conv);
  print_input_activation(&fields, step->node);
  call(e, step, "ac_cuda_filter_gradient", fields_end(&fields, "AcCudaWeightGradient"));
}

const Kernel cuda_filter_gradient_kernel = {"cuda_filter_gradient", PRIM_CONV_WEIGHT_GRADIENT,
                                            filters_accepts, filters_needs, .emit = filters_emit};

// Any other. The libraries have no prologue, so the step first applies that into its workspace.

static int64_t staged_bytes(const Node *node) {
  return has_prologue(node) ? ac_cuda_round_up(value_bytes(node_input(node, X))) : 0;
}

static CudaTensor staged_image(CudaTensor image) {
  Extent stride = 1;
  for (int axis = AC_CUDA_COLUMN; axis >= 0; axis--) {
    image.strides[axis] = image.extents[axis] == 1 ? 0 : stride;
    stride = extent_mul(stride, image.extents[axis]);
  }
  image.alignment = AC_CUDA_ALIGNMENT;
  return image;
}

// Whether x and dy have the same pixels, and each of those meets only itself.
static bool prefers_product(const Target *target, const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  const Shape x = node_input(node, X)->shape, dy = node_input(node, DY)->shape;
  for (int axis = 0; axis < conv->window.rank; axis++)
    if (conv->window.size[axis] != 1 || conv->window.stride[axis] != 1 ||
        conv->window.pad_begin[axis] != 0 || x.dims[2 + axis] != dy.dims[2 + axis])
      return false;
  return conv->groups == 1 && conv_prefers_cublas(target, node);
}

// The matrix that two axes of a tensor make.
static CudaTensor matrix_of(const CudaTensor *tensor, int rows, int columns) {
  return (CudaTensor){{1, 1, 1, tensor->extents[rows], tensor->extents[columns]},
                      {0, 0, 0, tensor->strides[rows], tensor->strides[columns]},
                      tensor->alignment};
}

// False if the pixels lie with uneven gaps.
static bool gradient_as_product(const CudaConv *conv, CudaProduct *out_product) {
  const CudaProduct *p = &conv->product;
  CudaTensor x = p->a, dy = p->b;
  if (!image_merge_pixels(&x, &dy)) return false;
  *out_product = (CudaProduct){p->type,
                               matrix_of(&dy, AC_CUDA_COLUMN, 0),
                               matrix_of(&x, 0, AC_CUDA_COLUMN),
                               .residual = matrix_of(&p->residual, 0, AC_CUDA_COLUMN),
                               .y = matrix_of(&p->y, 0, AC_CUDA_COLUMN),
                               .in_place = p->in_place};
  return true;
}

// For our own kernel, which stands behind the libraries.
static int64_t part_sums_bytes(const Node *node) {
  const Value *y = node_output(node, 0);
  const int64_t groups = node->as.conv.groups, filters = shape_number(&y->shape, 0);
  const int64_t parts = ac_cuda_wanted_gradient_parts(
      groups, filters / groups, shape_largest_count(y->shape) / filters,
      extent_largest(image_pixels(node_input(node, DY))),
      groups * shape_number(&y->shape, 1) + filters);
  return parts > 1 ? parts * value_bytes(y) : 0;
}

static void gradient_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const Shape weights = node_output(node, 0)->shape;
  need_inputs(node, out);
  out->outputs[0] = (OperandNeeds){.unit_axes = axis_bit(CHANNEL_AXIS), .dense = true};
  out->inputs[ADDEND].unit_axes = axis_bit(CHANNEL_AXIS);
  if (prefers_product(target, node))
    cuda_need_product_workspace(target, weights.dims[0], weights.dims[1],
                                image_pixels(node_input(node, DY)), out);
  else
    conv_need_cudnn_workspace(cx, target, node, describe_gradient, out);
  const int64_t staged = staged_bytes(node);
  out->least_workspace = staged + max_i64(out->least_workspace, part_sums_bytes(node));
  out->preferred_workspace = max_i64(staged + out->preferred_workspace, out->least_workspace);
  out->useful_workspace += staged;
}

static void gradient_emit(Emitter *e, const Step *step) {
  const Node *node = step->node;
  CudaConv conv = describe_gradient(e->cx, node, step->inputs, step->outputs);
  const CudaTensor unstaged = conv.product.a;
  const int64_t staged = staged_bytes(node);
  if (staged) conv.product.a = staged_image(unstaged);
  CudaProduct product;
  const bool is_product = prefers_product(e->target, node) && gradient_as_product(&conv, &product);

  Fields fields = begin_fields(e, step, &conv);
  if (is_product) {
    fields_line(&fields, ".product = {");
    cuda_print_product(&fields, &product);
    fields_line(&fields, "},");
  }
  if (staged) {
    cuda_print_tensor(&fields, "unstaged", &unstaged);
    print_input_activation(&fields, node);
    fields_extent(&fields, "staged_bytes", staged);
  }
  const char *name = fields_end(&fields, "AcCudaWeightGradient");
  cuda_prepare(e, step, is_product ? LIBRARY_CUBLAS : LIBRARY_CUDNN,
               "ac_cuda_prepare_weight_gradient", name, staged);
  call(e, step, "ac_cuda_weight_gradient", name);
}

const Kernel cuda_weight_gradient_kernel = {"cuda_weight_gradient", PRIM_CONV_WEIGHT_GRADIENT,
                                            gradient_accepts, gradient_needs,
                                            .emit = gradient_emit};
