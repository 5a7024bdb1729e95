// Scan and sort, which walk each line along one axis.
#include "ir/descriptor.h"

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
