// The gradients of pooling, and the primitive that spreads them back over the windows.
#include "ir/primitives/window.h"

static void infer_unpool(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, UNPOOL_X);
  expect_float(cx, x, "the input");
  expect_shape(cx, node_input(node, UNPOOL_TAPS), window_tap_type(&node->as.unpool), x->shape,
               "the tensor of taps");
  signature_add(cx, out, x->type, window_result(cx, &node->as.unpool, x->shape, NULL, true));
}

static const Tensor *evaluate_unpool(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *result = tensor_new(cx, node_output(node, 0)->type, node_output(node, 0)->shape);
  const Window window = window_in_3d(&node->as.unpool);
  const Shape coarse = layout_in_3d(&inputs[UNPOOL_X]->layout).shape,
              taps = SHAPE(window.size[0], window.size[1], window.size[2]);
  const Layout fine = layout_in_3d(&result->layout);

  const PoolMark mark = pool_mark(cx);
  const Scalar *x = tensor_to_scalars(cx, inputs[UNPOOL_X]),
               *chosen = inputs[UNPOOL_TAPS] ? tensor_to_scalars(cx, inputs[UNPOOL_TAPS]) : NULL;
  Scalar *sums = tensor_to_scalars(cx, result);
  int64_t position = 0;
  FOR_EACH_INDEX (at, coarse) {
    int64_t number = 0;
    FOR_EACH_INDEX (tap, taps) {
      Shape to = at;
      bool receives = !chosen || chosen[position].i == number++;
      for (int i = 0; i < MAX_SPATIAL; i++) {
        const int64_t p = shape_number(&at, 2 + i) * window.stride[i] +
                          shape_number(&tap, i) * window.dilation[i] -
                          extent_number(window.pad_begin[i]);
        to.dims[2 + i] = p;
        receives &= p >= 0 && p < shape_number(&fine.shape, 2 + i);
      }
      if (receives) sums[layout_locate(&fine, &to)].f += x[position].f;
    }
    position++;
  }
  tensor_from_scalars(result, sums);
  pool_rewind(cx, mark);
  return result;
}

static void print_unpool(const Node *node, Text *out) { window_print(&node->as.unpool, out); }
static void map_unpool(Attributes *as, const ExtentMap *map) { window_map(&as->unpool, map); }

static Reach unpool_reach(const Node *node, int axis, int slot) {
  (void)slot;
  return axis < 2 ? reach_same(axis) : window_reach(&node->as.unpool, axis, 0, true);
}

static Values cut_unpool(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  Attributes as = node->as;
  if (axis >= 2) window_crop(&as.unpool, axis, range, inputs.items[UNPOOL_X]);
  return build_node(b, PRIM_UNPOOL, &as, inputs);
}

static int64_t unpool_depth(const Node *node) {
  const Window *window = &node->as.unpool;
  int64_t windows = 1;
  for (int i = 0; i < window->rank; i++) windows *= ceil_div(window->size[i], window->stride[i]);
  return windows;
}

static Axes unpool_mixed_axes(const Node *node, int slot) {
  (void)slot;
  return window_chained_axes(&node->as.unpool);
}

const Descriptor unpool_descriptor = {
    .name = "unpool",
    .slots = UNPOOL_INPUTS,
    .required = 1,
    .infer = infer_unpool,
    .evaluate = evaluate_unpool,
    .print = print_unpool,
    .slides_window = true,
    .mixed_axes = unpool_mixed_axes,
    .map_extents = map_unpool,
    .reach = unpool_reach,
    .cut = cut_unpool,
    .depth = unpool_depth,
};

static Value *pooled_as(Builder *b, const Node *node, PoolKind kind, Value *x) {
  PoolAttributes pool = node->as.pool;
  pool.kind = kind;
  return build_pool(b, pool, x);
}

// They are found beside the maxima, so that the input need not be kept.
static Value *taps_of_maxima(Builder *b, const Node *node) {
  Builder forward = node->parent == b->region ? builder_at(b->graph, (Node *)node, b->rule) : *b;
  return pooled_as(&forward, node, POOL_TAP, node_input(node, 0));
}

static bool is_unpadded(const PoolAttributes *pool) {
  for (int i = 0; i < pool->window.rank; i++)
    if (pool->window.pad_begin[i] || pool->window.pad_end[i] || pool->overhang[i]) return false;
  return true;
}

static bool is_one_window(const Node *node) {
  const PoolAttributes *pool = &node->as.pool;
  for (int i = 0; i < pool->window.rank; i++)
    if (pool->window.size[i] != node_input(node, 0)->shape.dims[2 + i]) return false;
  return is_unpadded(pool);
}

// What each term counts for in its average. At the edges, pooling an image of ones tells.
static Value *share_of_a_term(Builder *b, const Node *node) {
  const Value *x = node_input(node, 0);
  if (is_unpadded(&node->as.pool))
    return build_number(b, x->type, 1 / (double)window_taps(&node->as.pool.window));
  Value *ones = build_filled(b, x->type, shape_with(shape_with(x->shape, 0, 1), 1, 1), 1);
  Value *terms = build_with_number(b, OP_MAX, pooled_as(b, node, POOL_SUM, ones), 1);
  return build_binary(b, OP_DIV, pooled_as(b, node, node->as.pool.kind, ones), terms);
}

bool pool_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  const PoolAttributes *pool = &node->as.pool;
  const Shape shape = node_input(node, 0)->shape;
  Value *dy = gradients->of_outputs[0];
  Value *taps = pool->kind == POOL_MAX ? taps_of_maxima(b, node) : NULL;
  if (pool->kind > POOL_SUM) dy = build_binary(b, OP_MUL, dy, share_of_a_term(b, node));
  const Attributes as = {.unpool = window_reversed(&pool->window, dy->shape, shape)};
  gradients->of_inputs[0] = !taps && is_one_window(node)
                                ? build_broadcast(b, dy, shape)
                                : build_node(b, PRIM_UNPOOL, &as, VALUES(dy, taps)).items[0];
  return true;
}
