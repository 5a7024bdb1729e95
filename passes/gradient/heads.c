// Puts a head and its softmax on one axis of rows.
//
// Logits of [batch, length, classes] meet their weight's gradient as [batch * length, classes], so
// they could be tiled only by whole samples. As rows throughout, they tile as finely as a limit
// asks.
#include "passes/gradient/sweep.h"

#include "ir/gradient.h"

// The input of a map that has its whole shape, if the others are at most one number a column.
static int leading_slot(const Node *map) {
  const Shape shape = node_output(map, 0)->shape;
  int leader = -1;
  for (int slot = 0; slot < map->inputs.count; slot++) {
    const Value *x = node_input(map, slot);
    if (x->shape.rank <= 1) continue;
    if (leader >= 0 || !shape_equal(x->shape, shape)) return -1;
    leader = slot;
  }
  return leader;
}

// `y` as rows, if it is a widening product by one matrix and then maps. NULL otherwise.
static Value *build_as_rows(const Builder *at, const Value *y, int hops) {
  const Node *node = y->producer;
  if (hops == 0 || !node || y->use_count != 1 || node->parent != at->region) return NULL;
  Builder b = *at;
  b.origins = node->origins;
  Value **inputs = pool_copy(b.graph->cx, node->inputs.items, node->inputs.count, sizeof(Value *));
  if (node->primitive == PRIM_MATMUL) {
    const Shape shape = inputs[MATMUL_A]->shape;
    if (inputs[MATMUL_B]->shape.rank != 2 || inputs[MATMUL_RESIDUAL] ||
        value_bytes(inputs[MATMUL_A]) >= value_bytes(y))
      return NULL;
    const Extent rows = shape_count(shape_range(shape, 0, shape.rank - 1));
    inputs[MATMUL_A] = build_reshape(&b, inputs[MATMUL_A], SHAPE(rows, shape.dims[shape.rank - 1]));
  } else {
    const int slot = node_descriptor(node)->elementwise ? leading_slot(node) : -1;
    if (slot < 0 || !(inputs[slot] = build_as_rows(at, inputs[slot], hops - 1))) return NULL;
  }
  return build_node(&b, node->primitive, &node->as, (Values){inputs, node->inputs.count}).items[0];
}

static void flatten_head(Graph *graph, Node *softmax) {
  enum { MOST_MAPS = 6 };
  Nodes views = {0};
  Value *logits = node_input(softmax, 0);
  int axis = softmax->as.along.axis;
  while (axis >= 0 && logits->use_count == 1 && logits->producer &&
         node_descriptor(logits->producer)->invert) {
    PUSH(graph->cx, &views, logits->producer);
    axis = axis_before_view(logits->producer, axis);
    logits = value_lender(logits);
  }
  if (logits->shape.rank <= 2 || axis != logits->shape.rank - 1) return;
  Builder b = builder_at(graph, softmax, GRADIENT_RULE);
  Value *rows = build_as_rows(&b, logits, MOST_MAPS);
  if (!rows) return;
  value_derive(graph->cx, rows, VALUES(logits));
  Value *y =
      build_reshape(&b, build_softmax(&b, rows, 1, softmax->as.along.logarithm), logits->shape);
  for (int i = views.count - 1; i >= 0; i--)
    y = build_node(&b, views.items[i]->primitive, &views.items[i]->as, VALUES(y)).items[0];
  value_replace(node_output(softmax, 0), y);
  node_remove_if_dead(graph, softmax);
}

void flatten_heads(Graph *graph) {
  FOR_EACH_NODE (node, graph->body)
    if (node->primitive == PRIM_SOFTMAX && node_output(node, 0)->use_count)
      flatten_head(graph, node);
}
