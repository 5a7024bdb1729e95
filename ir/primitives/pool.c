// Pooling: the maximum, its position, the sum or the average under each place of a window.
#include "ir/narrow.h"
#include "ir/primitives/window.h"

static DType result_type(const PoolAttributes *pool, DType type) {
  if (pool->kind == POOL_ARGMAX) return TYPE_I64;
  if (pool->kind == POOL_TAP) return window_tap_type(&pool->window);
  return pool->kind == POOL_SUM && dtype_is_byte(type) ? TYPE_I32 : type;
}

static void infer_pool(Context *cx, const Node *node, Signature *out) {
  const PoolAttributes *pool = &node->as.pool;
  const Value *x = node_input(node, 0);
  if (pool->kind > POOL_SUM) expect_float(cx, x, "the input");
  const Shape shape = window_result(cx, &pool->window, x->shape, pool->overhang, false);
  signature_add(cx, out, result_type(pool, x->type), shape);
}

static void map_pool(Attributes *as, const ExtentMap *map) {
  window_map(&as->pool.window, map);
  for (int i = 0; i < as->pool.window.rank; i++) extent_map(&as->pool.overhang[i], map);
}

static Scalar pool_one(PoolKind kind, const Window *window, const Tensor *x, const Shape *at) {
  const Shape taps = SHAPE(window->size[0], window->size[1], window->size[2]);
  const ScalarOp combine = kind < POOL_SUM ? OP_MAX : OP_ADD;
  const DType wide =
      kind == POOL_SUM && dtype_is_byte(x->type) ? TYPE_I32 : accumulator_type(x->type);
  Scalar total = scalar_identity(combine, wide);
  int64_t inside = 0, padded = 0, best = 0, number = -1;
  FOR_EACH_INDEX (tap, taps) {
    Shape from = *at;
    int64_t position = 0;
    bool in_input = true, in_padding = true;
    for (int i = 0; i < MAX_SPATIAL; i++) {
      const int64_t p = shape_number(at, 2 + i) * window->stride[i] +
                        shape_number(&tap, i) * window->dilation[i] -
                        extent_number(window->pad_begin[i]);
      from.dims[2 + i] = p;
      in_input &= p >= 0 && p < tensor_dim(x, 2 + i);
      in_padding &= p < tensor_dim(x, 2 + i) + extent_number(window->pad_end[i]);
      position = position * tensor_dim(x, 2 + i) + p;
    }
    number++;
    padded += in_padding;
    if (!in_input) continue;
    const Scalar term = scalar_load(x->type, tensor_address(x, layout_locate(&x->layout, &from)));
    if (inside++ == 0 || scalar_apply(OP_LESS, wide, total, term, term).u)
      best = kind == POOL_TAP ? number : position;
    total = scalar_apply(combine, wide, total, term, term);
  }
  if (kind == POOL_ARGMAX || kind == POOL_TAP) return (Scalar){.i = best};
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
  static const char *const kinds[] = {"max", "argmax", "tap", "sum", "average", "average_padded"};
  text_print(out, " %s", kinds[node->as.pool.kind]);
  window_print(&node->as.pool.window, out);
}

static int64_t pool_depth(const Node *node) { return window_taps(&node->as.pool.window); }

static Reach pool_reach(const Node *node, int axis, int slot) {
  (void)slot;
  const PoolAttributes *pool = &node->as.pool;
  if (axis < 2) return reach_same(axis);
  if (pool->kind == POOL_ARGMAX) return reach_none(); // its positions count from the image's start
  return window_reach(&pool->window, axis, pool->overhang[axis - 2], false);
}

static Values cut_pool(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  Attributes as = node->as;
  if (axis >= 2)
    window_cut(&as.pool.window, &as.pool.overhang[axis - 2], axis, range, inputs.items[0]);
  return build_node(b, PRIM_POOL, &as, inputs);
}

// Whether the window is exactly the whole image, along a spatial axis.
static bool spans_image(const Node *node, int i) {
  const PoolAttributes *pool = &node->as.pool;
  return pool->window.size[i] == node_input(node, 0)->shape.dims[2 + i] &&
         !pool->window.pad_begin[i] && !pool->window.pad_end[i] && !pool->overhang[i];
}

static Value *pool_by_rows(Builder *b, const Node *node) {
  const PoolAttributes *whole = &node->as.pool;
  Value *x = node_input(node, 0);
  if (whole->kind == POOL_ARGMAX || whole->kind == POOL_TAP || whole->window.rank != 2 ||
      !spans_image(node, 0) || !spans_image(node, 1))
    return NULL;
  PoolAttributes rows = *whole, column = *whole;
  rows.window.size[0] = rows.window.stride[0] = column.window.size[1] = 1;
  return build_pool(b, column, build_pool(b, rows, x));
}

// Only that of codes, whose last image is often the largest tensor left.
static Summation pool_summation(Context *cx, const Node *node) {
  (void)cx;
  const PoolAttributes *pool = &node->as.pool;
  const Value *x = node_input(node, 0);
  if (!dtype_is_byte(x->type) || (pool->kind != POOL_SUM && pool->kind != POOL_MAX) ||
      shape_varies(x->shape))
    return (Summation){0};
  Shape terms = shape_filled(x->shape.rank, 1);
  for (int i = 0; i < pool->window.rank; i++)
    if (spans_image(node, i)) terms.dims[2 + i] = x->shape.dims[2 + i];
  return (Summation){terms, NO_ADDEND, pool->kind == POOL_SUM ? OP_ADD : OP_MAX};
}

static Reach pool_term_reach(const Node *node, int axis, int slot) {
  (void)node, (void)slot;
  return reach_same(axis);
}

static Values cut_pool_terms(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  Attributes as = node->as;
  as.pool.window.size[axis - 2] = extent_number(range_length(range));
  return build_node(b, PRIM_POOL, &as, inputs);
}

static Combination pool_combination(const Node *node) {
  const PoolKind kind = node->as.pool.kind;
  return (Combination){kind < POOL_SUM ? OP_MAX : OP_ADD, pool_depth(node), kind > POOL_SUM};
}

static Axes pool_mixed_axes(const Node *node, int slot) {
  (void)slot;
  return window_chained_axes(&node->as.pool.window);
}

const Descriptor pool_descriptor = {
    .name = "pool",
    .slots = 1,
    .required = 1,
    .infer = infer_pool,
    .evaluate = evaluate_pool,
    .print = print_pool,
    .slides_window = true,
    .combination = pool_combination,
    .mixed_axes = pool_mixed_axes,
    .map_extents = map_pool,
    .require = window_require,
    .gradient = pool_gradient,
    .reach = pool_reach,
    .cut = cut_pool,
    .summation = pool_summation,
    .term_reach = pool_term_reach,
    .cut_terms = cut_pool_terms,
    .by_rows = pool_by_rows,
    .depth = pool_depth,
};
