// Scan and sort, which walk each line along one axis.
#include "ir/gradient.h"
#include "ir/shorthand.h"

#include <math.h>
#include <stdlib.h>

static Scalar load_along(const Tensor *tensor, const Shape *start, int axis, int64_t position) {
  const int64_t at = layout_locate(&tensor->layout, start) + position * tensor_stride(tensor, axis);
  return scalar_load(tensor->type, tensor_address(tensor, at));
}

static void store_along(const Tensor *tensor, const Shape *start, int axis, int64_t position,
                        Scalar value) {
  const int64_t at = layout_locate(&tensor->layout, start) + position * tensor_stride(tensor, axis);
  scalar_store(tensor->type, tensor_address(tensor, at), value);
}

static void infer_scan(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  expect_axis(cx, x, node->as.along.axis);
  signature_add(cx, out, x->type, x->shape);
}

static const Tensor *evaluate_scan(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *x = inputs[0], *result = tensor_new(cx, x->type, x->layout.shape);
  const int axis = node->as.along.axis;
  const DType wide = accumulator_type(x->type);
  const Shape lines = shape_with(x->layout.shape, axis, 1);
  FOR_EACH_INDEX (line, lines) {
    Scalar total = scalar_identity(node->as.along.combine, wide);
    for (int64_t i = 0; i < tensor_dim(x, axis); i++) {
      const Scalar term = load_along(x, &line, axis, i);
      total = scalar_apply(node->as.along.combine, wide, total, term, term);
      store_along(result, &line, axis, i, total);
    }
  }
  return result;
}

static Value *sums_to_the_end(Builder *b, Value *x, int axis) {
  return build_flip(b, build_scan(b, OP_ADD, build_flip(b, x, axis), axis), axis);
}

// A zero is a factor of every later product, and the others' share of those is nothing. Its own is
// the rest of each, for as long as it is the only one.
static Value *running_product_gradient(Builder *b, Value *x, Value *y, Value *g, int axis) {
  Value *factors = build_zero_as_one(b, x);
  Value *is_only_zero =
      build_with_number(b, OP_EQUAL, build_scan(b, OP_ADD, build_is_zero(b, x), axis), 1);
  Value *rest = zero_unless(b, is_only_zero, build_scan(b, OP_MUL, factors, axis));
  Value *of_zero = sums_to_the_end(b, build_binary(b, OP_MUL, g, rest), axis);
  Value *of_other =
      build_binary(b, OP_DIV, sums_to_the_end(b, build_binary(b, OP_MUL, g, y), axis), factors);
  return build_ternary(b, OP_SELECT, build_with_number(b, OP_EQUAL, x, 0), of_zero, of_other);
}

// Each result's gradient goes to the latest element that equals it.
static Value *running_extreme_gradient(Builder *b, Value *x, Value *y, Value *g, int axis) {
  Values indices = {0};
  for (int i = 0; i < x->shape.rank; i++)
    PUSH(b->graph->cx, &indices, build_iota(b, x->shape.rank, i, x->shape.dims[i]));
  Value *records = zero_unless(b, build_binary(b, OP_EQUAL, x, y), indices.items[axis]);
  indices.items[axis] = build_scan(b, OP_MAX, records, axis);
  return build_scatter(b, OP_ADD, build_filled(b, x->type, x->shape, 0), 0, indices, g);
}

static bool scan_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  const int axis = node->as.along.axis;
  const ScalarOp combine = node->as.along.combine;
  Value *x = node_input(node, 0), *y = node_output(node, 0), *g = gradients->of_outputs[0];
  gradients->of_inputs[0] = combine == OP_ADD   ? sums_to_the_end(b, g, axis)
                            : combine == OP_MUL ? running_product_gradient(b, x, y, g, axis)
                                                : running_extreme_gradient(b, x, y, g, axis);
  return true;
}

static void infer_sort(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  const AxisAttributes *along = &node->as.along;
  expect_axis(cx, x, along->axis);
  if (extent_below(along->count, 0) || extent_below(x->shape.dims[along->axis], along->count))
    fail(cx, "%s elements cannot be taken from axis %d of %s", extent_text(cx, along->count),
         along->axis, shape_text(cx, x->shape));
  signature_add(cx, out, TYPE_I64, shape_with(x->shape, along->axis, along->count));
}

static void require_sort(Builder *b, const Node *node) {
  const Shape *shape = &node_input(node, 0)->shape;
  const AxisAttributes *along = &node->as.along;
  build_require_at_most(
      b, along->count, shape->dims[along->axis], "%s elements cannot be taken from axis %d of %s",
      extent_text(b->graph->cx, along->count), along->axis, shape_text(b->graph->cx, *shape));
}

static void map_sort(Attributes *as, const ExtentMap *map) { extent_map(&as->along.count, map); }

typedef struct {
  uint64_t key;
  int64_t position;
} Ranked;

// An unsigned number that orders as the element does.
static uint64_t sort_key(DType type, Scalar value) {
  const uint64_t top = (uint64_t)1 << 63;
  if (dtype_class(type) == CLASS_UNSIGNED) return value.u;
  if (dtype_class(type) == CLASS_SIGNED) return value.u ^ top;
  if (isnan(value.f)) return UINT64_MAX;
  return value.f < 0 ? ~value.u : value.u | top;
}

static int compare_ranked(const void *left, const void *right) {
  const Ranked *a = left, *b = right;
  if (a->key != b->key) return a->key < b->key ? -1 : 1;
  return (a->position > b->position) - (a->position < b->position);
}

static const Tensor *evaluate_sort(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *x = inputs[0], *result = tensor_new(cx, TYPE_I64, node_output(node, 0)->shape);
  const AxisAttributes *along = &node->as.along;
  const int64_t length = tensor_dim(x, along->axis);
  Ranked *ranked = NEW_ARRAY(cx, Ranked, length);
  const Shape lines = shape_with(x->layout.shape, along->axis, 1);
  FOR_EACH_INDEX (line, lines) {
    for (int64_t i = 0; i < length; i++) {
      const uint64_t key = sort_key(x->type, load_along(x, &line, along->axis, i));
      ranked[i] = (Ranked){along->descending ? ~key : key, i};
    }
    qsort(ranked, (size_t)length, sizeof *ranked, compare_ranked);
    for (int64_t i = 0; i < extent_number(along->count); i++)
      store_along(result, &line, along->axis, i, (Scalar){.i = ranked[i].position});
  }
  pool_release(cx, ranked, length, sizeof *ranked);
  return result;
}

static int64_t sort_depth(const Node *node) {
  const int64_t length = extent_largest(node_input(node, 0)->shape.dims[node->as.along.axis]);
  return 16 * length / max_i64(extent_largest(node->as.along.count), 1);
}

static Combination scan_combination(const Node *node) {
  const AxisAttributes *along = &node->as.along;
  return (Combination){along->combine, node_input(node, 0)->shape.dims[along->axis]};
}

const Descriptor scan_descriptor = {
    .name = "scan",
    .slots = 1,
    .required = 1,
    .infer = infer_scan,
    .evaluate = evaluate_scan,
    .print = axis_attributes_print,
    .combination = scan_combination,
    .mixed_axes = axis_attributes_mixed,
    .gradient = scan_gradient,
    .reach = reach_across_axis,
    .merges_repeats = true,
};

const Descriptor sort_descriptor = {
    .name = "sort",
    .slots = 1,
    .required = 1,
    .infer = infer_sort,
    .evaluate = evaluate_sort,
    .print = axis_attributes_print,
    .only_picks = true,
    .map_extents = map_sort,
    .require = require_sort,
    .reach = reach_across_axis,
    .depth = sort_depth,
};
