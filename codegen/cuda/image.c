// Channels-last images and their windows as the CUDA kernels see them, and pooling.
#include "codegen/cuda/image.h"

const OperandNeeds image_channels_last = {.unit_axes = 1 << CHANNEL_AXIS};

bool image_takes_window(const Window *window) {
  const int64_t limit = CUDA_MAX_ELEMENTS / 4;
  for (int axis = 0; axis < window->rank; axis++)
    if (window->size[axis] > limit / window->dilation[axis] || window->stride[axis] > limit ||
        extent_magnitude(window->pad_begin[axis]) > limit ||
        extent_magnitude(window->pad_end[axis]) > limit)
      return false;
  return true;
}

Window image_window(const Window *window) {
  Window result = {AC_CUDA_SPATIAL, .size = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
  for (int axis = 0, at = AC_CUDA_SPATIAL - window->rank; axis < window->rank; axis++, at++) {
    result.size[at] = window->size[axis];
    result.stride[at] = window->stride[axis];
    result.dilation[at] = window->dilation[axis];
    result.pad_begin[at] = window->pad_begin[axis];
    result.pad_end[at] = window->pad_end[axis];
  }
  return result;
}

Shape image_order_ending_with(int rank, int last) {
  Shape order = permutation_identity(rank);
  for (int i = last; i < rank - 1; i++) order.dims[i] = i + 1;
  order.dims[rank - 1] = last;
  return order;
}

static void swap_axes(CudaTensor *tensor, int a, int b) {
  CudaTensor old = *tensor;
  tensor->extents[a] = old.extents[b];
  tensor->strides[a] = old.strides[b];
  tensor->extents[b] = old.extents[a];
  tensor->strides[b] = old.strides[a];
}

CudaTensor image_tensor(Context *cx, const Operand *operand) {
  Operand moved = *operand;
  int rank = operand->layout.shape.rank;
  if (!operand->buffer) return cuda_tensor(cx, operand);
  moved.layout = layout_transpose(&operand->layout, image_order_ending_with(rank, CHANNEL_AXIS));
  CudaTensor image = cuda_tensor(cx, &moved);
  swap_axes(&image, 0, AC_CUDA_AXES - rank);
  return image;
}

Extent image_pixels(const Value *image) {
  return shape_count_of(image->shape, ~axis_bit(CHANNEL_AXIS));
}

static bool merge_pixels(CudaTensor *image) {
  Extent pixels = 1, stride = 0;
  for (int axis = AC_CUDA_COLUMN - 1; axis >= 0; axis--) {
    if (image->extents[axis] == 1) continue;
    if (pixels == 1) stride = image->strides[axis];
    if (image->strides[axis] != extent_mul(pixels, stride)) return false;
    pixels = extent_mul(pixels, image->extents[axis]);
    image->extents[axis] = 1;
    image->strides[axis] = 0;
  }
  image->extents[0] = pixels;
  image->strides[0] = stride;
  return true;
}

bool image_merge_pixels(CudaTensor *first, CudaTensor *second) {
  CudaTensor merged[] = {*first, *second};
  if (!merge_pixels(&merged[0]) || !merge_pixels(&merged[1])) return false;
  *first = merged[0];
  *second = merged[1];
  return true;
}

// Pooling

static bool pool_accepts(const Target *target, const Node *node) {
  (void)target;
  const PoolAttributes *pool = &node->as.pool;
  const bool takes_operands =
      pool->kind == POOL_TAP ? cuda_takes_gradient(node) && node_output(node, 0)->type == TYPE_U8
                             : pool->kind != POOL_ARGMAX && cuda_takes_operands(node);
  return takes_operands && image_takes_window(&pool->window);
}

static void pool_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->inputs[0] = out->outputs[0] = image_channels_last;
}

static void pool_emit(Emitter *e, const Step *step) {
  static const char *const poolings[] = {[POOL_MAX] = "MAX",
                                         [POOL_TAP] = "MAX",
                                         [POOL_SUM] = "SUM",
                                         [POOL_AVERAGE] = "AVERAGE",
                                         [POOL_AVERAGE_PADDED] = "AVERAGE_PADDED"};
  const PoolAttributes *pool = &step->node->as.pool;
  CudaTensor x = image_tensor(e->cx, step->inputs), y = image_tensor(e->cx, step->outputs);
  Window window = image_window(&pool->window);
  const bool finds_taps = pool->kind == POOL_TAP;
  Fields fields = finds_taps ? cuda_gradient_fields(e, step) : cuda_fields(e, step);
  cuda_print_type(&fields, finds_taps ? ARENAC_FLOAT32 : cuda_type(step->node));
  cuda_print_tensor(&fields, "x", &x);
  cuda_print_tensor(&fields, "y", &y);
  cuda_print_window(&fields, &window);
  fields_line(&fields, ".pooling = AC_CUDA_%s,", poolings[pool->kind]);
  const char *name = fields_end(&fields, "AcCudaPool");
  emit_call(e, "%s)",
            cuda_open_call(e, step, finds_taps ? "ac_cuda_pool_taps" : "ac_cuda_pool", name, 1));
}

const Kernel cuda_pool_kernel = {"cuda_pool", PRIM_POOL, pool_accepts, pool_needs, NULL, pool_emit};

// Its gradient

static bool unpool_accepts(const Target *target, const Node *node) {
  (void)target;
  return cuda_takes_gradient(node) && image_takes_window(&node->as.unpool) &&
         (!node_input(node, UNPOOL_TAPS) || node_input(node, UNPOOL_TAPS)->type == TYPE_U8);
}

static void unpool_emit(Emitter *e, const Step *step) {
  const CudaTensor x = image_tensor(e->cx, &step->inputs[UNPOOL_X]),
                   taps = image_tensor(e->cx, &step->inputs[UNPOOL_TAPS]),
                   y = image_tensor(e->cx, step->outputs);
  const Window window = image_window(&step->node->as.unpool);
  Fields fields = cuda_gradient_fields(e, step);
  cuda_print_tensor(&fields, "x", &x);
  cuda_print_tensor(&fields, "taps", &taps);
  cuda_print_tensor(&fields, "y", &y);
  cuda_print_window(&fields, &window);
  const char *name = fields_end(&fields, "AcCudaUnpool");
  emit_call(e, "%s)", cuda_open_call(e, step, "ac_cuda_unpool", name, UNPOOL_INPUTS));
}

const Kernel cuda_unpool_kernel = {"cuda_unpool", PRIM_UNPOOL, unpool_accepts,
                                   pool_needs,    NULL,        unpool_emit};
