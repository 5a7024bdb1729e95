// PyTorch's exporter turns a recurrent layer's weights into ONNX's order of gates, by slices and a
// concatenation. Of a trained weight, that would be a copy in every step, and another of its
// gradient. So the layer is told the weights' own order, and reads them where they lie.
#include "passes/train/train.h"

#include "ir/shorthand.h"

typedef struct {
  RecurrentAttributes how; // in PyTorch's order
  Extent hidden;
} Layer;

// The tensor that `joined` is a rearrangement of, if that has PyTorch's gates along `axis`.
static Value *behind_concat(const Layer *layer, const Value *joined, int axis) {
  const Node *concat = joined->producer;
  if (!concat || concat->primitive != PRIM_CONCAT || concat->as.along.axis != axis) return NULL;
  const int rank = joined->shape.rank, gates = cell_gates(layer->how.cell);
  Value *source = NULL;
  int gate = 0;
  for (int slot = 0; slot < concat->inputs.count; slot++) {
    const Node *slice = node_input(concat, slot)->producer;
    if (!slice || slice->primitive != PRIM_SLICE || (source && source != node_input(slice, 0)) ||
        !shape_equal(slice->as.slice.steps, shape_filled(rank, 1)))
      return NULL;
    source = node_input(slice, 0);
    const Extent end =
        extent_add(slice->as.slice.starts.dims[axis], slice->as.slice.extents.dims[axis]);
    for (Extent at = slice->as.slice.starts.dims[axis]; at != end;
         at = extent_add(at, layer->hidden))
      if (gate == gates || at != extent_mul(cell_gate_place(&layer->how, gate++), layer->hidden))
        return NULL;
  }
  return source && shape_equal(source->shape, joined->shape) ? source : NULL;
}

static const Node *transpose_behind(const Value *x) {
  return x && x->producer && x->producer->primitive == PRIM_TRANSPOSE ? x->producer : NULL;
}

static bool is_rearranged(const Layer *layer, const Value *matrix) {
  const Node *transpose = transpose_behind(matrix);
  return transpose && behind_concat(layer, node_input(transpose, 0), 0);
}

static Value *in_pytorchs_order(Builder *b, const Layer *layer, Value *x, int axis) {
  Value *source = behind_concat(layer, x, axis);
  if (source) return source;
  const Node *transpose = transpose_behind(x);
  if (transpose) {
    const Shape order = transpose->as.permutation;
    source = in_pytorchs_order(b, layer, node_input(transpose, 0), permutation_axis(&order, axis));
    return build_transpose(b, source, order);
  }
  const Node *sum = node_scalar_op(x->producer) == OP_ADD ? x->producer : NULL;
  Value *first = sum ? behind_concat(layer, node_input(sum, 0), axis) : NULL;
  Value *second = first ? behind_concat(layer, node_input(sum, 1), axis) : NULL;
  if (second && shape_equal(first->shape, second->shape)) return add(b, first, second);

  Value *blocks[MOST_GATES];
  const int gates = cell_gates(layer->how.cell);
  for (int gate = 0; gate < gates; gate++)
    blocks[cell_gate_place(&layer->how, gate)] =
        build_narrow(b, x, axis, extent_mul(gate, layer->hidden), layer->hidden);
  return build_concat(b, (Values){blocks, gates}, axis);
}

static void adopt_order(Graph *graph, Node *node) {
  static const int slots[] = {RECURRENT_W, RECURRENT_R, RECURRENT_BIAS};
  Value *w = node_input(node, RECURRENT_W), *r = node_input(node, RECURRENT_R);
  Layer layer = {node->as.recurrent, r->shape.dims[0]};
  layer.how.pytorch_gates = true;
  if (layer.how.cell == CELL_RNN || !w || node_input(node, RECURRENT_PEEPHOLES) ||
      (layer.how.cell == CELL_GRU && !layer.how.linear_before_reset) ||
      !(is_rearranged(&layer, w) || is_rearranged(&layer, r)))
    return;
  Builder b = builder_at(graph, node, "gates");
  for (int i = 0; i < COUNT_OF(slots); i++) {
    Value *x = node_input(node, slots[i]);
    if (x) node_set_input(node, slots[i], in_pytorchs_order(&b, &layer, x, x->shape.rank - 1));
  }
  node->as.recurrent = layer.how;
}

void adopt_gate_orders(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->primitive == PRIM_RECURRENT) adopt_order(graph, nodes.items[i]);
  graph_remove_dead(graph);
}
