// Moving or picking elements comes to the same before a dequantisation as after it, and before it
// there are fewer bytes to move. It also brings the dequantisation up to the product that can take
// it in, and leaves an embedding table narrow. A cast that widens half weights sinks the same way.
#include "ir/descriptor.h"
#include "ir/shorthand.h"
#include "passes/narrow/operands.h"

// A dequantisation as it will be.
typedef struct {
  Conversion how;
  Value *codes, *scale, *zero;
} Sunk;

static Value *with_first_input(Builder *b, const Node *node, Value *x) {
  Values inputs = {pool_copy(b->graph->cx, node->inputs.items, node->inputs.count, sizeof(Value *)),
                   node->inputs.count};
  inputs.items[0] = x;
  return build_node(b, node->primitive, &node->as, inputs).items[0];
}

static bool widens_weights(const Node *node) {
  return node_scalar_op(node) == OP_CAST && value_is_foldable(node_input(node, 0)) &&
         dtype_is_half(node_input(node, 0)->type) && dtype_is_float(node_output(node, 0)->type);
}

// Scales of blocks are many, so those that are halves are widened only once they have been moved.
static Value *moved_parameter(Builder *b, const Node *node, Value *parameter) {
  Value *stored =
      widens_weights(parameter->producer) ? node_input(parameter->producer, 0) : parameter;
  return build_cast(b, with_first_input(b, node, build_folded(b, stored)), parameter->type);
}

static bool is_per_tensor(const Sunk *s) {
  return !s->how.block && shape_count(s->scale->shape) == 1 && shape_count(s->zero->shape) == 1;
}

static bool pass_concat(Builder *b, const Node *concat, Sunk *s) {
  const Coded first = read_coded(node_input(concat, 0));
  Values parts = {0};
  for (int slot = 0; slot < concat->inputs.count; slot++) {
    const Coded part = read_coded(node_input(concat, slot));
    if (!part.codes || !grids_agree(&part.grid, &first.grid)) return false;
    PUSH(b->graph->cx, &parts, part.codes);
  }
  s->how.bits = 0;
  s->codes = build_concat(b, parts, concat->as.along.axis);
  return true;
}

static bool pass_pad(Builder *b, const Node *pad, Sunk *s) {
  const Coded x = read_coded(node_input(pad, 0));
  double fill = 0;
  if (!x.codes || !value_is_number(node_input(pad, 1), &fill)) return false;
  const int32_t code = grid_code_of(&x.grid, fill);
  if ((float)((code - x.grid.codes.zero) * x.grid.scale) != (float)fill) return false;
  s->codes = build_pad(b, x.codes, pad->as.pad.before, pad->as.pad.after, like(b, x.codes, code));
  return true;
}

static bool pass_with_one_scale(Builder *b, const Node *node, Sunk *s) {
  s->scale = build_reshape(b, s->scale, SCALAR_SHAPE);
  s->zero = build_reshape(b, s->zero, SCALAR_SHAPE);
  if (node->primitive == PRIM_CONCAT) return pass_concat(b, node, s);
  if (node->primitive == PRIM_PAD) return pass_pad(b, node, s);
  if (node_descriptor(node)->moved_inputs != 1 &&
      !(node_picks_largest(node) && read_coded(node_input(node, 0)).codes))
    return false;
  s->codes = node->primitive == PRIM_REDUCE
                 ? build_reduce(b, OP_MAX, s->codes, node->as.reduce.axes)
                 : with_first_input(b, node, s->codes);
  return true;
}

// The view of a parameter that is spread over the codes, if it is still as small.
static Value *viewed_parameter(Builder *b, const Node *view, Value *parameter) {
  const Layout own = layout_row_major(parameter->shape);
  const Layout spread = layout_broadcast(&own, node_input(view, 0)->shape);
  Layout viewed;
  if (!view_apply(view, &spread, &viewed)) return NULL;
  Value *whole = with_first_input(b, view, build_broadcast(b, parameter, spread.shape));
  const int rank = whole->shape.rank;
  return build_slice(b, whole, shape_filled(rank, 0), shape_filled(rank, 1),
                     layout_unbroadcast(&viewed).shape);
}

static bool pass_view(Builder *b, const Node *view, Sunk *s) {
  if (shape_varies(node_output(view, 0)->shape) ||
      (s->how.block && view->primitive != PRIM_TRANSPOSE))
    return false;
  if (s->how.block) {
    const Shape places = permutation_invert(view->as.permutation);
    s->how.axis = permutation_axis(&places, s->how.axis);
  }
  s->scale = (s->how.block ? moved_parameter : viewed_parameter)(b, view, s->scale);
  s->zero = (s->how.block ? moved_parameter : viewed_parameter)(b, view, s->zero);
  s->codes = with_first_input(b, view, s->codes);
  return s->scale && s->zero;
}

static Value *gathered_parameter(Builder *b, const Node *gather, Value *parameter) {
  const Shape table = node_input(gather, 0)->shape, result = node_output(gather, 0)->shape;
  if (parameter->shape.rank < table.rank) return parameter;
  if (parameter->shape.dims[0] == 1 && table.dims[0] != 1) return build_pick(b, parameter, 0, 0);
  double number = 0;
  if (!value_is_number(parameter, &number)) return moved_parameter(b, gather, parameter);
  const Shape rows = shape_range(result, 0, result.rank - table.rank + 1);
  return build_filled(b, parameter->type,
                      shape_join(b->graph->cx, rows, shape_range(parameter->shape, 1, table.rank)),
                      number);
}

static bool pass_row_lookup(Builder *b, const Node *gather, Sunk *s) {
  const Shape table = s->codes->shape;
  if (gather->as.along.axis != 0 || gather->inputs.count != 2 || (s->how.block && s->how.axis == 0))
    return false;
  s->how.axis += node_output(gather, 0)->shape.rank - table.rank;
  s->scale = gathered_parameter(b, gather, s->scale);
  s->zero = gathered_parameter(b, gather, s->zero);
  Value *codes = build_folded(b, s->codes);
  const bool packs =
      s->how.bits && table.rank > 1 && extent_divides(2, table.dims[table.rank - 1], NULL);
  s->codes = with_first_input(b, gather, packs ? build_packed_nibbles(b, codes) : codes);
  if (packs) s->codes = build_unpacked_nibbles(b, s->codes, codes->type);
  return true;
}

static Value *dequantize_after(Builder *b, const Node *node, const Node *dequantize) {
  Value *const *in = dequantize->inputs.items;
  Sunk s = {dequantize->as.conversion, in[CONVERT_X], in[CONVERT_SCALE], in[CONVERT_ZERO]};
  const bool is_weight = value_is_foldable(node_output(dequantize, 0));
  bool passes = is_weight && node->primitive == PRIM_GATHER && pass_row_lookup(b, node, &s);
  if (!passes && is_per_tensor(&s))
    passes = pass_with_one_scale(b, node, &s);
  else if (!passes && is_weight && node_descriptor(node)->view)
    passes = pass_view(b, node, &s);
  if (!passes) return NULL;
  b->origins = dequantize->origins;
  return build_dequantize(b, s.how, s.codes, s.scale, s.zero);
}

static Value *converted_after(Builder *b, const Node *node, const Node *source) {
  if (source->primitive == PRIM_DEQUANTIZE) return dequantize_after(b, node, source);
  if (!widens_weights(source) || node_descriptor(node)->moved_inputs != 1) return NULL;
  return build_cast(b, with_first_input(b, node, node_input(source, 0)),
                    node_output(node, 0)->type);
}

void sink_dequantizations(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (node->outputs.count != 1 || node->inputs.count == 0 || node->regions[0] ||
        !node_input(node, 0)->producer)
      continue;
    Builder b = builder_at(graph, node, INTEGERS_RULE);
    Value *result = converted_after(&b, node, node_input(node, 0)->producer);
    if (!result) continue;
    explain_narrow_move(graph, node);
    value_replace(node_output(node, 0), result);
    node_remove(node);
  }
  graph_remove_dead(graph);
}
