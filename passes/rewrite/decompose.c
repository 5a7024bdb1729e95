// After this pass the target has a kernel for every node.
#include "passes/rewrite/rewrite.h"

#include "ir/descriptor.h"

// pow() neither vectorises nor is quick, and exporters write it for squares and cubes.
static Values cheaper_power(Builder *b, const Node *node) {
  double exponent;
  if (node_scalar_op(node) != OP_POW || !value_is_number(node_input(node, 1), &exponent) ||
      (exponent != 2 && exponent != 3))
    return (Values){0};
  Value *x = node_input(node, 0), *square = build_binary(b, OP_MUL, x, x);
  Value *power = exponent == 2 ? square : build_binary(b, OP_MUL, square, x);
  return values_of_one(b->graph->cx, build_broadcast(b, power, node_output(node, 0)->shape));
}

// A half-precision product in float32. Its weights are widened as it runs, and only for so long.
static Values in_float32(Builder *b, const Node *node) {
  const DType type = node_output(node, 0)->type;
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    PUSH(b->graph->cx, &inputs,
         input && input->type == type ? build_cast(b, input, TYPE_F32) : input);
  }
  const Values outputs = build_node(b, node->primitive, &node->as, inputs);
  for (int i = 0; i < outputs.count; i++) outputs.items[i] = build_cast(b, outputs.items[i], type);
  return outputs;
}

static bool suits_matmuls(const Node *node) {
  enum { FEWEST_FILTERS = 8, MOST_TAPS = 49 };
  if (node->primitive != PRIM_CONV || node->as.conv.transposed || node->as.conv.groups > 1 ||
      !conv_is_plain(node))
    return false;
  const Shape weights = shape_largest(node_input(node, CONV_WEIGHTS)->shape);
  return shape_number(&weights, 0) >= FEWEST_FILTERS &&
         shape_largest_count(shape_range(weights, 2, weights.rank)) <= MOST_TAPS;
}

// A convolution as one matmul a tap, each over a shifted view of the padded image. Unlike a tuned
// convolution, this takes weights that are not known until the run, such as dequantised ones.
static Value *by_matmuls(Builder *b, const Node *node) {
  const Window *window = &node->as.conv.window;
  Value *x = node_input(node, CONV_X), *weights = node_input(node, CONV_WEIGHTS),
        *sum = node_input(node, CONV_BIAS);
  const int last = x->shape.rank - 1;
  Shape before = shape_filled(last + 1, 0), after = before, starts = before,
        steps = shape_filled(last + 1, 1);
  for (int i = 0; i < window->rank; i++) {
    before.dims[2 + i] = window->pad_begin[i];
    after.dims[2 + i] = window->pad_end[i];
    steps.dims[2 + i] = window->stride[i];
  }
  const Shape extents = shape_with(node_output(node, 0)->shape, 1, x->shape.dims[1]),
              taps = shape_range(weights->shape, 2, last + 1);
  x = build_pad(b, x, before, after, build_number(b, x->type, 0));
  weights = build_transpose(
      b,
      build_reshape(b, weights, SHAPE(weights->shape.dims[0], extents.dims[1], shape_count(taps))),
      SHAPE(2, 1, 0));
  int64_t position = 0;
  FOR_EACH_INDEX (tap, taps) {
    for (int i = 0; i < window->rank; i++)
      starts.dims[2 + i] = shape_number(&tap, i) * window->dilation[i];
    Value *pixels = build_move_axis(b, build_slice(b, x, starts, steps, extents), 1, last);
    Value *product = build_matmul(b, pixels, build_pick(b, weights, 0, position++));
    sum = sum ? build_binary(b, OP_ADD, product, sum) : product;
  }
  return build_move_axis(b, sum, last, 1);
}

static Values replacements_for(Builder *b, const Target *target, const Node *node) {
  const Kernel *kernel = target_select(target, node);
  if (!node_needs_kernel(node) || (kernel && !kernel->last_resort)) return cheaper_power(b, node);
  // A product that carries states widens itself as it decomposes, and keeps those narrow.
  const Descriptor *descriptor = node_descriptor(node);
  if (descriptor->product && !descriptor->first_state_slot &&
      dtype_is_half(node_output(node, 0)->type))
    return in_float32(b, node);
  if (kernel)
    return suits_matmuls(node) ? values_of_one(b->graph->cx, by_matmuls(b, node)) : (Values){0};
  const Values parts = build_decomposed(b, node);
  if (parts.count != node->outputs.count || parts.count == 0) {
    b->graph->cx->place = node_place(b->graph->cx, node);
    fail(b->graph->cx, "this target has no kernel for its %s", primitive_name(node->primitive));
  }
  return parts;
}

static void decompose_region(Graph *graph, const Target *target, Region *region) {
  for (Node *node = region->first; node;) {
    Node *const previous = node->previous;
    Builder b = builder_at(graph, node, node->rule ? node->rule : "decompose");
    const Values replacements = replacements_for(&b, target, node);
    if (replacements.count == 0) {
      for (int i = 0; i < 2 && node->regions[i]; i++)
        decompose_region(graph, target, node->regions[i]);
      node = node->next;
      continue;
    }
    for (int i = 0; i < replacements.count; i++)
      value_replace(node_output(node, i), replacements.items[i]);
    node_remove(node);
    node = previous ? previous->next : region->first; // the parts may need decomposing in turn
  }
}

void decompose(Graph *graph, const Target *target) {
  decompose_region(graph, target, graph->body);
  share_sizes(graph);
  graph_remove_dead(graph);
}
