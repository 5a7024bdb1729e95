// Cross-entropy: a log-softmax, of which a gather picks one class in each row.
//
// The log-probabilities are never made. A row's is its label's logit less the row's log-sum, and
// the gradient is the one-hot label less the softmax, in one pass from the logits. Every node of
// that works row by row, so tiling can keep a large head's logits from ever existing whole.
#include "passes/gradient/sweep.h"

#include "ir/descriptor.h"
#include "ir/remark.h"
#include "ir/shorthand.h"

typedef struct {
  const Node *gather, *softmax;
  Nodes views; // between the two, last first
  int axis;    // of the classes, in the gather's data
  Value *labels;
} Match;

// Matching

// Finds the softmax behind the gather's data, through views and one logarithm, with no other reader
// on the way.
static bool match_log_softmax(Context *cx, Match *m) {
  int logarithms = 0;
  for (const Value *x = node_input(m->gather, 0); x->producer && x->use_count == 1;) {
    Node *node = x->producer;
    if (node->parent != m->gather->parent) return false;
    if (node->primitive == PRIM_SOFTMAX) {
      m->softmax = node;
      return logarithms + node->as.along.logarithm == 1;
    }
    if (node_scalar_op(node) == OP_LOG)
      logarithms++;
    else if (node_descriptor(node)->invert)
      PUSH(cx, &m->views, node);
    else
      return false;
    x = node_input(node, 0);
  }
  return false;
}

int axis_before_view(const Node *view, int axis) {
  const Reach reach = node_reach(view, axis, 0);
  const bool survives =
      reach.axis >= 0 && reach_keeps_positions(&reach) &&
      node_input(view, 0)->shape.dims[reach.axis] == node_output(view, 0)->shape.dims[axis];
  return survives ? reach.axis : -1;
}

static bool match_axis(Match *m) {
  for (m->axis = 0; m->axis < node_input(m->gather, 0)->shape.rank; m->axis++) {
    int axis = m->axis;
    for (int i = 0; i < m->views.count && axis >= 0; i++)
      axis = axis_before_view(m->views.items[i], axis);
    if (axis == m->softmax->as.along.axis) return true;
  }
  return false;
}

// The axis of `picked` along which an index just counts from 0 to `extent`, or -1.
static int counted_axis(const Value *index, Shape picked, Extent extent) {
  const Value *whole = value_at_largest(index);
  if (!whole || shape_count(index->shape) != extent) return -1;
  for (int64_t i = 0; i < tensor_count(whole->constant); i++)
    if (tensor_get_int(whole->constant, i) != i) return -1;
  for (int axis = 0; axis < index->shape.rank; axis++)
    if (index->shape.dims[axis] == extent) return picked.rank - index->shape.rank + axis;
  return -1;
}

// Whether the gather reads one element of every row, in order.
static bool match_labels(Context *cx, Match *m) {
  const Indexing indexing = node_indexing(cx, m->gather);
  const Shape data = node_input(m->gather, 0)->shape;
  const int slot = m->axis - indexing.axis;
  if (slot < 0 || slot >= indexing.count ||
      shape_count(indexing.domain) != shape_count(shape_with(data, m->axis, 1)))
    return false;
  for (int k = 0, previous = -1; k < indexing.count; k++) {
    const Value *index = node_input(m->gather, 1 + k);
    const Extent extent = data.dims[indexing.axis + k];
    double only;
    if (k == slot || (extent == 1 && value_is_number(index, &only) && only == 0)) continue;
    const int counted = counted_axis(index, indexing.indices, extent);
    if (counted <= previous) return false;
    previous = counted;
  }
  m->labels = node_input(m->gather, 1 + slot);
  return true;
}

// Building

// One number a row, from the gather's order of rows into the softmax's, with 1 for the classes.
static Value *as_the_softmax_has_it(Builder *b, const Match *m, Value *x) {
  x = build_reshape(b, x, shape_with(node_input(m->gather, 0)->shape, m->axis, 1));
  for (int i = 0, axis = m->axis; i < m->views.count; i++) {
    const Node *view = m->views.items[i];
    axis = axis_before_view(view, axis);
    x = view->primitive == PRIM_RESHAPE
            ? build_reshape(b, x, shape_with(node_input(view, 0)->shape, axis, 1))
            : build_view_inverse(b, view, x);
  }
  return x;
}

// The other way.
static Value *as_the_gather_has_it(Builder *b, const Match *m, Value *x, int view, int axis) {
  if (view == m->views.count) return x;
  const Node *node = m->views.items[view];
  x = as_the_gather_has_it(b, m, x, view + 1, axis_before_view(node, axis));
  return node->primitive == PRIM_RESHAPE ? build_reshape(b, x, shape_with(node->as.shape, axis, 1))
                                         : build_transpose(b, x, node->as.permutation);
}

// Each row's class from 0, shaped to broadcast over the logits. One out of range fails the run, as
// it would have in the gather. 32 bits compare in vectors as wide as the floats'.
static Value *build_classes(Builder *b, const Match *m) {
  Context *cx = b->graph->cx;
  const Indexing indexing = node_indexing(cx, m->gather);
  const Shape data = node_input(m->gather, 0)->shape;
  const Extent last = extent_sub(data.dims[m->axis], 1);
  Value *classes = build_index_from_start(b, m->labels, data.dims[m->axis]);
  build_check(b, within_extent(b, classes, 0, last),
              pool_format(cx, "a label is out of range, which is 0 to %s", extent_text(cx, last)));
  if (extent_largest(last) <= INT32_MAX) classes = build_cast(b, classes, TYPE_I32);

  Shape shape = shape_filled(data.rank, 1);
  for (int axis = indexing.axis; axis < indexing.axis + indexing.count; axis++)
    if (axis != m->axis) shape.dims[axis] = data.dims[axis];
  classes = build_reshape(b, build_broadcast(b, classes, indexing.indices), shape);
  return as_the_softmax_has_it(b, m, build_broadcast(b, classes, shape_with(data, m->axis, 1)));
}

// `x` at each row's class, and zero elsewhere.
static Value *build_at_class(Builder *b, const Match *m, Value *classes, Value *x) {
  const Shape shape = node_input(m->softmax, 0)->shape;
  const int axis = m->softmax->as.along.axis;
  Value *all = build_cast(b, build_iota(b, shape.rank, axis, shape.dims[axis]), classes->type);
  return zero_unless(b, equal(b, classes, all), x);
}

typedef struct {
  Value *logits, *classes, *log_sum;
  Value *picked; // each row's log-probability
} Rows;

static Rows build_forward(Builder *b, const Match *m) {
  const Axes axes = axis_bit(m->softmax->as.along.axis);
  Value *classes = build_classes(b, m), *x = node_input(m->softmax, 0);
  Value *largest = build_reduce(b, OP_MAX, x, axes);
  Value *powers = build_unary(b, OP_EXP, sub(b, x, largest));
  Value *excess = build_unary(b, OP_LOG, build_reduce(b, OP_ADD, powers, axes));
  Value *own = build_reduce(b, OP_ADD, build_at_class(b, m, classes, x), axes);
  Value *picked = sub(b, sub(b, own, largest), excess);
  return (Rows){x, classes, add(b, largest, excess), picked};
}

static Value *build_backward(Builder *b, const Match *m, const Rows *rows, Value *g) {
  g = as_the_softmax_has_it(b, m, g);
  Value *spread = mul(b, build_unary(b, OP_EXP, sub(b, rows->logits, rows->log_sum)), g);
  return sub(b, build_at_class(b, m, rows->classes, g), spread);
}

bool sweep_cross_entropy(Sweep *s, Builder *b, Node *node, Value *g) {
  Context *cx = s->graph->cx;
  Match m = {node};
  if (node->primitive != PRIM_GATHER || !match_log_softmax(cx, &m) || !match_axis(&m) ||
      !match_labels(cx, &m))
    return false;
  Builder forward = builder_at(s->graph, node, GRADIENT_RULE);
  forward.origins = m.softmax->origins;
  origins_add(cx, &forward.origins, node->origins);
  b->origins = forward.origins;
  const Rows rows = build_forward(&forward, &m);
  add_gradient(s, b, node_input(m.softmax, 0), build_backward(b, &m, &rows, g));
  remark(s->graph, REMARK_DONE, GRADIENT_RULE, node,
         "%s is a cross-entropy, which keeps only the logits and their log-sum", node_name(node));
  Value *picked = as_the_gather_has_it(&forward, &m, rows.picked, 0, m.axis);
  replace_forward(s, node, VALUES(build_reshape(&forward, picked, g->shape)));
  return true;
}
