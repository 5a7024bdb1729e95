#include "passes/fuse/sum.h"

enum { MAX_SUM_DEPTH = 8 };

static void sum_push(Sum *sum, Summand summand) {
  if (sum->count == MAX_SUMMANDS)
    sum->overflowed = true;
  else
    sum->items[sum->count++] = summand;
}

View sum_resolve(Sum *sum, View view) {
  View resolved = view_resolve(view);
  for (Value *at = view.base; at != resolved.base; at = node_input(at->producer, 0))
    PUSH(sum->cx, sum->nodes, at->producer);
  return resolved;
}

static View matrix_view(Value *base, Shape shape, Extent row_stride, Extent offset) {
  return view_make(base, (Layout){shape, {row_stride, 1}, offset});
}

// A product with a concatenation is a sum of products with its parts.
static void sum_add_product(Sum *sum, View input, View weights, int depth) {
  input = view_resolve(input);
  Node *concat = input.base->producer;
  Extent batch = input.layout.shape.dims[0], width = input.layout.shape.dims[1];
  Shape shape = input.base->shape;
  if (!concat || concat->primitive != PRIM_CONCAT || concat->as.along.axis != shape.rank - 1 ||
      shape.dims[shape.rank - 1] != width || !view_is_whole(&input) || depth == MAX_SUM_DEPTH ||
      concat->inputs.count > MAX_SUMMANDS / 4) {
    sum_push(sum, (Summand){input, view_resolve(weights)});
    return;
  }
  PUSH(sum->cx, sum->nodes, concat);
  for (int i = 0; i < concat->inputs.count; i++) {
    Value *part = node_input(concat, i);
    Extent rows = part->shape.dims[shape.rank - 1];
    View block = weights;
    block.layout.shape.dims[0] = rows;
    if (rows != 0)
      sum_add_product(sum, view_of(part, SHAPE(batch, rows)), view_make(block.base, block.layout),
                      depth + 1);
    weights.layout.offset = extent_mul_add(rows, weights.layout.strides[0], weights.layout.offset);
  }
}

// Takes `view` of a matmul's result as some rows of its left operand times some columns of its
// right.
static bool sum_add_matmul(Sum *sum, const View *view) {
  const Node *node = view->base->producer;
  Value *left = node_input(node, MATMUL_A), *right = node_input(node, MATMUL_B);
  const Extent depth = right->shape.dims[right->shape.rank - 2];
  const Extent columns = right->shape.dims[right->shape.rank - 1];
  const Layout *layout = &view->layout;
  const Extent batch = layout->shape.dims[0], hidden = layout->shape.dims[1];
  const Extent row = extent_div(layout->offset, columns),
               column = extent_mod(layout->offset, columns);
  Extent row_step;
  if (node_input(node, MATMUL_BIAS) || node_input(node, MATMUL_RESIDUAL) ||
      node->as.matmul.activation.op != OP_NONE || depth == 0 ||
      shape_count(right->shape) != extent_mul(depth, columns) ||
      layout->strides[1] != (hidden > 1) ||
      !extent_divides(columns, layout->strides[0], &row_step) ||
      !extent_at_most(extent_add(column, hidden), columns))
    return false;
  sum_add_product(
      sum,
      matrix_view(left, SHAPE(batch, depth), extent_mul(row_step, depth), extent_mul(row, depth)),
      matrix_view(right, SHAPE(depth, hidden), columns, column), 0);
  return true;
}

static void sum_add(Sum *sum, View view, int depth) {
  view = sum_resolve(sum, view);
  Node *node = view.base == sum->wall ? NULL : view.base->producer;
  View left, right;
  if (node_scalar_op(node) == OP_ADD && depth < MAX_SUM_DEPTH && !sum->overflowed &&
      view_of_operand(&view, node_input(node, 0), &left) &&
      view_of_operand(&view, node_input(node, 1), &right)) {
    sum_add(sum, left, depth + 1);
    sum_add(sum, right, depth + 1);
  } else if (!node || node->primitive != PRIM_MATMUL || !sum_add_matmul(sum, &view)) {
    sum_push(sum, (Summand){view});
    return;
  }
  PUSH(sum->cx, sum->nodes, node);
}

bool sum_take_apart(Sum *sum, View view) {
  sum_add(sum, view, 0);
  return !sum->overflowed;
}
