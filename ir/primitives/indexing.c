// Gather and scatter. Both walk one domain: the data's axes before the indexed ones, the shape that
// the indices broadcast to, and the data's axes after.
#include "ir/gradient.h"

Indexing node_indexing(Context *cx, const Node *node) {
  const Shape data = node_input(node, 0)->shape;
  Indexing indexing = {.first_slot = node_descriptor(node)->first_index_slot,
                       .axis = node->as.along.axis};
  indexing.count = node->inputs.count - indexing.first_slot;
  if (indexing.axis < 0 || indexing.axis + indexing.count > data.rank)
    fail(cx, "the shape %s lacks %d axes to index from axis %d", shape_text(cx, data),
         indexing.count, indexing.axis);
  for (int slot = indexing.first_slot; slot < node->inputs.count; slot++)
    indexing.indices = shape_broadcast(cx, indexing.indices, node_input(node, slot)->shape);
  indexing.domain =
      shape_join(cx, shape_join(cx, shape_range(data, 0, indexing.axis), indexing.indices),
                 shape_range(data, indexing.axis + indexing.count, data.rank));
  shape_check(cx, indexing.domain);
  return indexing;
}

Layout indexing_data_layout(const Indexing *indexing, const Layout *data) {
  Layout layout = {indexing->domain, .offset = data->offset};
  for (int axis = 0; axis < indexing->axis; axis++) layout.strides[axis] = data->strides[axis];
  for (int axis = indexing->axis + indexing->count; axis < data->shape.rank; axis++)
    layout.strides[axis - indexing->count + indexing->indices.rank] = data->strides[axis];
  return layout;
}

Layout indexing_index_layout(const Indexing *indexing, const Layout *index) {
  const Layout spread = layout_broadcast(index, indexing->indices);
  Layout layout = {indexing->domain, .offset = index->offset};
  for (int axis = 0; axis < spread.shape.rank; axis++)
    layout.strides[indexing->axis + axis] = spread.strides[axis];
  return layout;
}

static Shape infer_domain(Context *cx, const Node *node) {
  const Indexing indexing = node_indexing(cx, node);
  for (int slot = indexing.first_slot; slot < node->inputs.count; slot++) {
    const DType type = node_input(node, slot)->type;
    if (dtype_is_float(type) || type == TYPE_BOOL)
      fail(cx, "the indices are %s, and must be integers", dtype_name(type));
  }
  const Shape data = node_input(node, 0)->shape;
  if (shape_count(data) == 0 && extent_below(0, shape_count(indexing.domain)))
    fail(cx, "any index is out of range for the empty shape %s", shape_text(cx, data));
  return indexing.domain;
}

// A bad index stands for 0 until the run ends, so there must be an element 0.
static void require_elements(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  const Shape data = node_input(node, 0)->shape;
  if (extent_below(0, shape_count(data))) return;
  build_require_at_most(b, extent_min(shape_count(node_indexing(cx, node).domain), 1),
                        shape_count(data), "any index is out of range while %s is empty",
                        shape_text(cx, data));
}

static void infer_gather(Context *cx, const Node *node, Signature *out) {
  signature_add(cx, out, node_input(node, 0)->type, infer_domain(cx, node));
}

static void infer_scatter(Context *cx, const Node *node, Signature *out) {
  const Value *data = node_input(node, 0);
  expect_type(cx, node_input(node, 1), data->type, "the update");
  expect_broadcast(cx, node_input(node, 1), infer_domain(cx, node), "the update");
  signature_add(cx, out, data->type, data->shape);
}

typedef struct {
  Context *cx;
  Indexing indexing;
  const Tensor *data;
  const Tensor *const *indices;
  Layout data_layout, index_layouts[MAX_RANK];
} Walk;

static Walk walk_new(Context *cx, const Node *node, const Tensor *data,
                     const Tensor *const *inputs) {
  Walk walk = {cx, node_indexing(cx, node), data};
  walk.indices = inputs + walk.indexing.first_slot;
  walk.data_layout = indexing_data_layout(&walk.indexing, &data->layout);
  for (int k = 0; k < walk.indexing.count; k++)
    walk.index_layouts[k] = indexing_index_layout(&walk.indexing, &walk.indices[k]->layout);
  return walk;
}

static void *walk_address(const Walk *walk, const Shape *at) {
  int64_t offset = layout_locate(&walk->data_layout, at);
  for (int k = 0; k < walk->indexing.count; k++) {
    const Tensor *indices = walk->indices[k];
    const int axis = walk->indexing.axis + k;
    const int64_t extent = tensor_dim(walk->data, axis);
    const int64_t index =
        scalar_load(indices->type,
                    tensor_address(indices, layout_locate(&walk->index_layouts[k], at)))
            .i;
    if (index < -extent || index >= extent)
      fail(walk->cx, "the index %lld is out of range for an axis of %lld", (long long)index,
           (long long)extent);
    offset += (index < 0 ? index + extent : index) * tensor_stride(walk->data, axis);
  }
  return tensor_address(walk->data, offset);
}

static const Tensor *evaluate_gather(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Walk walk = walk_new(cx, node, inputs[0], inputs);
  const Tensor *result = tensor_new(cx, inputs[0]->type, walk.indexing.domain);
  int64_t position = 0;
  FOR_EACH_INDEX (at, walk.indexing.domain)
    scalar_store(result->type, tensor_address(result, position++),
                 scalar_load(result->type, walk_address(&walk, &at)));
  return result;
}

static const Tensor *evaluate_scatter(Context *cx, const Node *node, const Tensor *const *inputs) {
  const DType type = inputs[0]->type;
  const ScalarOp combine = node->as.along.combine;
  const Tensor *result = tensor_new(cx, type, inputs[0]->layout.shape);
  tensor_copy(result, inputs[0]);
  const Walk walk = walk_new(cx, node, result, inputs);
  const Layout updates = layout_broadcast(&inputs[1]->layout, walk.indexing.domain);
  FOR_EACH_INDEX (at, walk.indexing.domain) {
    void *target = walk_address(&walk, &at);
    Scalar update = scalar_load(type, tensor_address(inputs[1], layout_locate(&updates, &at)));
    if (combine) update = scalar_apply(combine, type, scalar_load(type, target), update, update);
    scalar_store(type, target, update);
  }
  return result;
}

static int64_t scatter_depth(const Node *node) {
  int64_t largest = 1;
  for (int slot = 1; slot < node->inputs.count; slot++)
    largest = max_i64(largest, shape_largest_count(node_input(node, slot)->shape));
  return largest / max_i64(shape_largest_count(node_output(node, 0)->shape), 1);
}

static const char *index_fault(Context *cx, const Node *node) {
  const Value *data = node_input(node, 0);
  const char *where = pool_format(cx, "%s %s", value_name(data), shape_text(cx, data->shape));
  if (node_indexing(cx, node).count != 1)
    return pool_format(cx, "an index into %s is out of range", where);
  const int axis = node->as.along.axis;
  const Extent extent = data->shape.dims[axis];
  return pool_format(cx, "an index into axis %d of %s is out of range, which is %s to %s", axis,
                     where, extent_text(cx, extent_negate(extent)),
                     extent_text(cx, extent_sub(extent, 1)));
}

static Reach gather_reach(const Node *node, int axis, int slot) {
  const int first = node->as.along.axis, count = node->inputs.count - 1;
  const int added = node_output(node, 0)->shape.rank - node_input(node, 0)->shape.rank,
            end = first + count + added;
  const bool indexed = axis >= first && axis < end;
  if (slot == 0) return reach_same(indexed ? ALL_OF_IT : axis < first ? axis : axis - added);
  const Shape indices = node_input(node, slot)->shape;
  const int own = axis - (end - indices.rank);
  return reach_same(indexed && own >= 0 && indices.dims[own] > 1 ? own : ALL_OF_IT);
}

static int indices_rank(const Node *scatter) {
  int rank = 0;
  for (int slot = 2; slot < scatter->inputs.count; slot++)
    rank = (int)max_i64(rank, node_input(scatter, slot)->shape.rank);
  return rank;
}

static int domain_rank(const Node *scatter) {
  return node_input(scatter, 0)->shape.rank - (scatter->inputs.count - 2) + indices_rank(scatter);
}

// For an input that broadcasts to a shape of that rank.
static Reach reach_within(const Value *input, int rank, int axis) {
  const int own = axis - (rank - input->shape.rank);
  return reach_same(own >= 0 && input->shape.dims[own] > 1 ? own : ALL_OF_IT);
}

// It splits along the axes that are not indexed.
static Reach scatter_reach(const Node *node, int axis, int slot) {
  const int first = node->as.along.axis,
            added = domain_rank(node) - node_input(node, 0)->shape.rank;
  if (slot == 0) return reach_same_if(axis < first || axis >= first + node->inputs.count - 2, axis);
  if (slot > 1) return reach_same(ALL_OF_IT);
  return reach_within(node_input(node, 1), domain_rank(node), axis < first ? axis : axis + added);
}

// Its terms are the updates, along the axes of the indices.
static Summation scatter_summation(Context *cx, const Node *node) {
  if (node->as.along.combine != OP_ADD) return (Summation){0};
  return (Summation){node_indexing(cx, node).indices, .addend_slot = 0};
}

static Reach scatter_term_reach(const Node *node, int axis, int slot) {
  if (slot == 0) return reach_same(ALL_OF_IT);
  if (slot > 1) return reach_within(node_input(node, slot), indices_rank(node), axis);
  return reach_within(node_input(node, 1), domain_rank(node), node->as.along.axis + axis);
}

static Values scatter_indices(const Node *scatter) {
  return (Values){scatter->inputs.items + 2, scatter->inputs.count - 2};
}

// The elements of `x` that the scatter's updates go to.
static Value *at_targets(Builder *b, const Node *scatter, Value *x) {
  return build_gather(b, x, scatter->as.along.axis, scatter_indices(scatter));
}

static Value *scatter_like(Builder *b, const Node *scatter, ScalarOp combine, Value *data,
                           Value *updates) {
  return build_scatter(b, combine, data, scatter->as.along.axis, scatter_indices(scatter), updates);
}

// The gradients by the data and by the updates, the latter over the whole domain.
typedef struct {
  Value *data, *updates;
} Shares;

static Shares product_shares(Builder *b, const Node *node, Value *g) {
  Value *data = node_input(node, 0), *updates = node_input(node, 1);
  Value *factors = build_zero_as_one(b, data), *is_zero = build_is_zero(b, data);
  Value *product = scatter_like(b, node, OP_MUL, factors, build_zero_as_one(b, updates));
  Value *zeros = scatter_like(b, node, OP_ADD, is_zero, build_is_zero(b, updates));
  product = build_binary(b, OP_MUL, product, g);
  Value *picked = at_targets(b, node, product);
  Value *by_updates = build_other_factors(b, updates, picked, at_targets(b, node, zeros));
  return (Shares){build_other_factors(b, data, product, zeros), by_updates};
}

// Ties share evenly.
static Shares extreme_shares(Builder *b, const Node *node, Value *g) {
  Value *y = node_output(node, 0);
  Value *data_wins = build_indicator(b, node_input(node, 0), y);
  Value *update_wins = build_indicator(b, node_input(node, 1), at_targets(b, node, y));
  Value *share = build_binary(b, OP_DIV, g, scatter_like(b, node, OP_ADD, data_wins, update_wins));
  Value *by_updates = build_binary(b, OP_MUL, update_wins, at_targets(b, node, share));
  return (Shares){build_binary(b, OP_MUL, data_wins, share), by_updates};
}

static Shares scatter_shares(Builder *b, const Node *node, Value *g) {
  const ScalarOp combine = node->as.along.combine;
  if (combine == OP_MUL) return product_shares(b, node, g);
  if (combine == OP_MAX || combine == OP_MIN) return extreme_shares(b, node, g);
  Value *picked = at_targets(b, node, g);
  if (combine == OP_ADD) return (Shares){g, picked};
  return (Shares){scatter_like(b, node, OP_NONE, g, build_number(b, g->type, 0)), picked};
}

static bool scatter_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  const Shares shares = scatter_shares(b, node, gradients->of_outputs[0]);
  gradients->of_inputs[0] = shares.data;
  gradients->of_inputs[1] = build_sum_to(b, shares.updates, node_input(node, 1)->shape);
  return true;
}

const Descriptor gather_descriptor = {
    .name = "gather",
    .required = 1,
    .infer = infer_gather,
    .evaluate = evaluate_gather,
    .print = axis_attributes_print,
    .fault = index_fault,
    .moved_inputs = 1,
    .first_index_slot = 1,
    .require = require_elements,
    .reach = gather_reach,
    .merges_repeats = true,
};

const Descriptor scatter_descriptor = {
    .name = "scatter",
    .required = 2,
    .infer = infer_scatter,
    .evaluate = evaluate_scatter,
    .print = axis_attributes_print,
    .fault = index_fault,
    .first_index_slot = 2,
    .require = require_elements,
    .gradient = scatter_gradient,
    .reach = scatter_reach,
    .summation = scatter_summation,
    .term_reach = scatter_term_reach,
    .updates_input = true,
    .depth = scatter_depth,
    .merges_repeats = true,
};
