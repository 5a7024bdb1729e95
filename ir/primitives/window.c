// The geometry of a sliding window, which convolution shares, and pooling.
#include "ir/descriptor.h"

Window window_in_3d(const Window *window) {
  Window full = {MAX_SPATIAL, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  for (int from = 0, to = MAX_SPATIAL - window->rank; to < MAX_SPATIAL; from++, to++) {
    full.size[to] = window->size[from];
    full.stride[to] = window->stride[from];
    full.dilation[to] = window->dilation[from];
    full.pad_begin[to] = window->pad_begin[from];
    full.pad_end[to] = window->pad_end[from];
  }
  return full;
}

Layout layout_in_3d(const Layout *layout) {
  Layout full = {shape_filled(2 + MAX_SPATIAL, 1), .offset = layout->offset};
  for (int from = 0; from < layout->shape.rank; from++) {
    const int to = from < 2 ? from : from + full.shape.rank - layout->shape.rank;
    full.shape.dims[to] = layout->shape.dims[from];
    full.strides[to] = layout->strides[from];
  }
  return full;
}

static bool within(int64_t value, int64_t lowest) {
  return value >= lowest && value <= INT32_MAX / 4;
}

Shape window_result(Context *cx, const Window *window, Shape input, const int64_t *overhang,
                    bool transposed) {
  if (window->rank < 1 || window->rank > MAX_SPATIAL)
    fail(cx, "a window has %d spatial axes, and must have 1 to %d", window->rank, MAX_SPATIAL);
  if (input.rank != window->rank + 2)
    fail(cx, "the shape %s does not suit a window of %d spatial axes", shape_text(cx, input),
         window->rank);
  Shape result = input, taps = {0};
  for (int i = 0; i < window->rank; i++) {
    const int64_t least_pad = transposed ? INT32_MIN / 4 : 0, extent = input.dims[2 + i];
    if (!within(window->size[i], 1) || !within(window->stride[i], 1) ||
        !within(window->dilation[i], 1) || !within(window->pad_begin[i], least_pad) ||
        !within(window->pad_end[i], least_pad) || (overhang && !within(overhang[i], 0)))
      fail(cx, "the window's size, stride, dilation or padding on axis %d is out of range", 2 + i);
    const int64_t reach = (window->size[i] - 1) * window->dilation[i] + 1;
    const int64_t padding = window->pad_begin[i] + window->pad_end[i];
    const int64_t room = extent + padding + (overhang ? overhang[i] : 0);
    if (!transposed && room < reach)
      fail(cx, "a window that spans %lld does not fit axis %d of %s", (long long)reach, 2 + i,
           shape_text(cx, input));
    result.dims[2 + i] =
        transposed
            ? checked_add(cx, checked_mul(cx, extent - 1, window->stride[i]), reach - padding)
            : (room - reach) / window->stride[i] + 1;
    shape_push(cx, &taps, window->size[i]);
  }
  shape_check(cx, taps);
  return result;
}

void window_print(const Window *window, Text *out) {
  static const char *const names[] = {"size", "stride", "dilation", "pad_begin", "pad_end"};
  const int64_t *const lists[] = {window->size, window->stride, window->dilation, window->pad_begin,
                                  window->pad_end};
  for (int k = 0; k < COUNT_OF(lists); k++) {
    Shape list = {.rank = window->rank};
    for (int i = 0; i < window->rank; i++) list.dims[i] = lists[k][i];
    if (!shape_equal(list, shape_filled(list.rank, k < 3)))
      text_print(out, " %s=%s", names[k], shape_text(out->cx, list));
  }
}

static void infer_pool(Context *cx, const Node *node, Signature *out) {
  const PoolAttributes *pool = &node->as.pool;
  const Value *x = node_input(node, 0);
  if (pool->kind > POOL_SUM) expect_float(cx, x, "the input");
  signature_add(cx, out, pool->kind == POOL_ARGMAX ? TYPE_I64 : x->type,
                window_result(cx, &pool->window, x->shape, pool->overhang, false));
}

static Scalar pool_one(PoolKind kind, const Window *window, const Tensor *x, const Shape *at) {
  const Shape *extents = &x->layout.shape;
  const Shape taps = SHAPE(window->size[0], window->size[1], window->size[2]);
  const ScalarOp combine = kind < POOL_SUM ? OP_MAX : OP_ADD;
  const DType wide = accumulator_type(x->type);
  Scalar total = scalar_identity(combine, wide);
  int64_t inside = 0, padded = 0, best = 0;
  FOR_EACH_INDEX (tap, taps) {
    Shape from = *at;
    bool in_input = true, in_padding = true;
    for (int i = 0; i < MAX_SPATIAL; i++) {
      const int64_t p = at->dims[2 + i] * window->stride[i] + tap.dims[i] * window->dilation[i] -
                        window->pad_begin[i];
      from.dims[2 + i] = p;
      in_input &= p >= 0 && p < extents->dims[2 + i];
      in_padding &= p < extents->dims[2 + i] + window->pad_end[i];
    }
    padded += in_padding;
    if (!in_input) continue;
    const Scalar term = scalar_load(x->type, tensor_address(x, layout_locate(&x->layout, &from)));
    if (inside++ == 0 || scalar_apply(OP_LESS, wide, total, term, term).u)
      best = (from.dims[2] * extents->dims[3] + from.dims[3]) * extents->dims[4] + from.dims[4];
    total = scalar_apply(combine, wide, total, term, term);
  }
  if (kind == POOL_ARGMAX) return (Scalar){.i = best};
  if (kind > POOL_SUM) total.f /= (double)max_i64(kind == POOL_AVERAGE ? inside : padded, 1);
  return total;
}

static const Tensor *evaluate_pool(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *result = tensor_new(cx, node_output(node, 0)->type, node_output(node, 0)->shape);
  const Tensor x = {inputs[0]->type, layout_in_3d(&inputs[0]->layout), inputs[0]->data};
  const Window window = window_in_3d(&node->as.pool.window);
  const Shape shape = layout_in_3d(&result->layout).shape;
  int64_t position = 0;
  FOR_EACH_INDEX (at, shape)
    scalar_store(result->type, tensor_address(result, position++),
                 pool_one(node->as.pool.kind, &window, &x, &at));
  return result;
}

static void print_pool(const Node *node, Text *out) {
  static const char *const kinds[] = {"max", "argmax", "sum", "average", "average_padded"};
  text_print(out, " %s", kinds[node->as.pool.kind]);
  window_print(&node->as.pool.window, out);
}

static int64_t pool_depth(const Node *node) {
  const Window window = window_in_3d(&node->as.pool.window);
  return window.size[0] * window.size[1] * window.size[2];
}

const Descriptor pool_descriptor = {
    "pool", 1, 1, infer_pool, evaluate_pool, .print = print_pool, .depth = pool_depth};
