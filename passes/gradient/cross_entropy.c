// Cross-entropy: a log-softmax, of which a gather picks one class in each row.
//
// The log-probabilities are never made. A row's is its label's logit less the row's log-sum, and
// the gradient is the one-hot label less the softmax, in one pass from the logits. Every node of
// that works row by row, so tiling can keep a large head's logits from ever existing whole.
#include "passes/gradient/sweep.h"

#include "ir/gradient.h"
#include "ir/remark.h"

typedef struct {
  Node *gather, *softmax;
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

// The axis of a view's output that is exactly `axis` of its input, or -1.
static int axis_through(const Node *view, int axis) {
  const Shape from = node_input(view, 0)->shape, to = node_output(view, 0)->shape;
  for (int i = 0; i < to.rank; i++) {
    if (to.dims[i] != from.dims[axis]) continue;
    const Reach reach = node_descriptor(view)->reach(view, i, 0);
    if (reach.axis == axis && reach.scale == 1 && reach.divisor == 1) return i;
  }
  return -1;
}

static bool match_axis(Match *m) {
  m->axis = m->softmax->as.along.axis;
  for (int i = m->views.count - 1; i >= 0 && m->axis >= 0; i--)
    m->axis = axis_through(m->views.items[i], m->axis);
  return m->axis >= 0;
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

// Each row's class from 0, shaped to broadcast over the logits. One out of range fails the run, as
// it would have in the gather. 32 bits compare in vectors as wide as the floats'.
static Value *build_classes(Builder *b, const Match *m) {
  Context *cx = b->graph->cx;
  const Indexing indexing = node_indexing(cx, m->gather);
  const Shape data = node_input(m->gather, 0)->shape;
  const Extent count = data.dims[m->axis];
  Value *labels = build_cast(b, m->labels, TYPE_I64), *limit = build_extent(b, TYPE_I64, count);
  Value *classes = build_binary(b, OP_MOD, labels, limit);
  Value *is_high_enough = build_binary(b, OP_LESS_EQUAL, build_unary(b, OP_NEG, limit), labels);
  build_check(b,
              build_binary(b, OP_BIT_AND, is_high_enough, build_binary(b, OP_LESS, labels, limit)),
              pool_format(cx, "a label is out of range, which is 0 to %s",
                          extent_text(cx, extent_sub(count, 1))));
  if (extent_largest(count) <= INT32_MAX) classes = build_cast(b, classes, TYPE_I32);

  Shape shape = shape_with(data, m->axis, 1);
  for (int axis = 0; axis < data.rank; axis++)
    if (axis < indexing.axis || axis >= indexing.axis + indexing.count) shape.dims[axis] = 1;
  return build_reshape(b, build_broadcast(b, classes, indexing.indices), shape);
}

// `x` at each row's class, and zero elsewhere. The test is part of the same map, so that the passes
// cannot share it as a tensor between the two directions.
static Value *build_at_class(Builder *b, Value *x, Value *classes, Shape logits, int axis) {
  Context *cx = b->graph->cx;
  Value *all = build_cast(b, build_iota(b, logits.rank, axis, logits.dims[axis]), classes->type);
  Attributes as = {0};
  const int element = expression_add(cx, &as.map, (Term){OP_INPUT, x->type, {0}});
  const int own = expression_add(cx, &as.map, (Term){OP_INPUT, classes->type, {1}});
  const int each = expression_add(cx, &as.map, (Term){OP_INPUT, classes->type, {2}});
  const int is_own = expression_add(cx, &as.map, (Term){OP_EQUAL, TYPE_BOOL, {own, each}});
  const int zero = expression_add(cx, &as.map, (Term){OP_CONSTANT, x->type});
  expression_add(cx, &as.map, (Term){OP_SELECT, x->type, {is_own, element, zero}});
  return build_node(b, PRIM_MAP, &as, VALUES(x, classes, all)).items[0];
}

static Value *build_logits(Builder *b, const Match *m) {
  Value *x = node_input(m->softmax, 0);
  for (int i = m->views.count - 1; i >= 0; i--)
    x = build_node(b, m->views.items[i]->primitive, &m->views.items[i]->as, VALUES(x)).items[0];
  return x;
}

bool sweep_cross_entropy(Sweep *s, Builder *b, Node *node) {
  Context *cx = s->graph->cx;
  Match m = {node};
  if (node->primitive != PRIM_GATHER || !match_log_softmax(cx, &m) || !match_axis(&m) ||
      !match_labels(cx, &m))
    return false;
  Builder forward = builder_at(s->graph, node, GRADIENT_RULE);
  forward.origins = m.softmax->origins;
  origins_add(cx, &forward.origins, node->origins);
  b->origins = forward.origins;
  Value *picked = node_output(node, 0), *g = take_dense(s, b, picked);
  const Axes axes = axis_bit(m.axis);

  Value *classes = build_classes(&forward, &m), *x = build_logits(&forward, &m);
  Value *largest = build_reduce(&forward, OP_MAX, x, axes);
  Value *powers = build_unary(&forward, OP_EXP, build_binary(&forward, OP_SUB, x, largest));
  Value *excess = build_unary(&forward, OP_LOG, build_reduce(&forward, OP_ADD, powers, axes));
  Value *own =
      build_reduce(&forward, OP_ADD, build_at_class(&forward, x, classes, x->shape, m.axis), axes);
  Value *result =
      build_binary(&forward, OP_SUB, build_binary(&forward, OP_SUB, own, largest), excess);
  Value *log_sum = build_binary(&forward, OP_ADD, largest, excess);

  g = build_reshape(b, g, result->shape);
  Value *softmax = build_unary(b, OP_EXP, build_binary(b, OP_SUB, x, log_sum));
  Value *spread = build_binary(b, OP_MUL, softmax, g);
  g = build_binary(b, OP_SUB, build_at_class(b, g, classes, x->shape, m.axis), spread);
  for (int i = 0; i < m.views.count; i++) g = build_view_inverse(b, m.views.items[i], g);
  add_gradient(s, b, node_input(m.softmax, 0), g);

  remark(s->graph, REMARK_DONE, GRADIENT_RULE, node,
         "%s is a cross-entropy, whose gradient comes from the logits and their log-sum",
         node_name(node));
  replace_forward(s, node, VALUES(build_reshape(&forward, result, picked->shape)));
  return true;
}
