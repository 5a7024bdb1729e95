// Carries a list of rows back through a view, as if the gather had read the view's input. A table
// that lies transposed, or is one of a stack, then has its gradient as rows too.
#include "passes/gradient/sweep.h"

#include "ir/shorthand.h"

Value *build_index_from_start(Builder *b, Value *index, Extent extent) {
  index = build_cast(b, index, TYPE_I64);
  Value *wrapped = add(b, index, size_value(b, extent));
  return choose(b, less(b, index, integer(b, 0)), wrapped, index);
}

static Value *times_plus(Builder *b, Value *x, Extent factor, Value *addend) {
  return add(b, mul(b, x, size_value(b, factor)), addend);
}

// How many axes of the rows stand for the indexed ones.
static int index_rank(const GradientRows *rows, const Value *data) {
  return rows->rows->shape.rank - data->shape.rank + rows->indices.count;
}

// The indexed axes must stay together and in order.
static bool through_transpose(Builder *b, const Node *view, GradientRows *rows) {
  const Shape *permutation = &view->as.permutation, inverse = permutation_invert(*permutation);
  const int first = permutation_axis(permutation, rows->axis), count = rows->indices.count;
  for (int k = 1; k < count; k++)
    if (permutation_axis(permutation, rows->axis + k) != first + k) return false;
  const int spanned = index_rank(rows, node_output(view, 0));
  Shape order = {0};
  for (int axis = 0; axis < inverse.rank; axis++) {
    const int from = permutation_axis(&inverse, axis);
    if (from < rows->axis) order.dims[order.rank++] = from;
    for (int k = 0; k < spanned && from == rows->axis; k++) order.dims[order.rank++] = from + k;
    if (from >= rows->axis + count) order.dims[order.rank++] = from - count + spanned;
  }
  *rows = (GradientRows){first, rows->indices, build_transpose(b, rows->rows, order)};
  return true;
}

// Only indexed axes may be cut.
static bool through_slice(Builder *b, const Node *view, GradientRows *rows) {
  const SliceAttributes *slice = &view->as.slice;
  const Shape whole = node_input(view, 0)->shape;
  Axes cut = 0;
  for (int axis = 0; axis < whole.rank; axis++)
    if (slice->extents.dims[axis] != whole.dims[axis] || slice->steps.dims[axis] != 1)
      cut |= axis_bit(axis);
  if (cut & ~axes_between(rows->axis, rows->axis + rows->indices.count)) return false;
  Values indices = {0};
  for (int k = 0, axis = rows->axis; k < rows->indices.count; k++, axis++) {
    Value *index = rows->indices.items[k];
    if (axes_have(cut, axis))
      index = times_plus(b, build_index_from_start(b, index, slice->extents.dims[axis]),
                         slice->steps.dims[axis], size_value(b, slice->starts.dims[axis]));
    PUSH(b->graph->cx, &indices, index);
  }
  rows->indices = indices;
  return true;
}

// The first axis from `least` on that has `count` elements before it, or -1.
static int axis_after(Shape shape, Extent count, int least) {
  for (int axis = least; axis <= shape.rank; axis++)
    if (shape_count(shape_range(shape, 0, axis)) == count) return axis;
  return -1;
}

// The indices into a block of shape `to` of the elements that `indices` pick in one of `from`.
static Values reindex(Builder *b, Values indices, Shape from, Shape to) {
  Value *position = indices.items[0];
  const bool stays = from.rank == 1 && to.dims[to.rank - 1] == from.dims[0];
  if (!stays) position = build_index_from_start(b, position, from.dims[0]);
  for (int k = 1; k < from.rank; k++)
    position = times_plus(b, position, from.dims[k],
                          build_index_from_start(b, indices.items[k], from.dims[k]));
  Values result = {NEW_ARRAY(b->graph->cx, Value *, to.rank), to.rank};
  for (int k = to.rank - 1; k >= 0; k--) {
    result.items[k] = position;
    if (shape_count(shape_range(to, 0, k)) == 1) {
      position = integer(b, 0);
      continue;
    }
    Value *extent = size_value(b, to.dims[k]);
    result.items[k] = build_binary(b, OP_MOD, position, extent);
    position = build_binary(b, OP_DIV, position, extent);
  }
  return result;
}

// The indexed axes must be a regrouping of some of the input's. Axes of extent 1 before those are
// indexed too, since they are what a slice leaves of a stack.
static bool through_reshape(Builder *b, const Node *view, GradientRows *rows) {
  Context *cx = b->graph->cx;
  const Shape input = node_input(view, 0)->shape, output = node_output(view, 0)->shape;
  const int after = rows->axis + rows->indices.count;
  const int first = axis_after(input, shape_count(shape_range(output, 0, rows->axis)), 0);
  const int end = axis_after(input, shape_count(shape_range(output, 0, after)), first + 1);
  if (first < 0 || end < 0) return false;
  const Shape picked = shape_range(rows->rows->shape, rows->axis,
                                   rows->axis + index_rank(rows, node_output(view, 0)));
  if (first + picked.rank + input.rank - end > MAX_RANK) return false;
  const Shape shape = shape_join(cx, shape_join(cx, shape_range(input, 0, first), picked),
                                 shape_range(input, end, input.rank));
  const Values indices = reindex(b, rows->indices, shape_range(output, rows->axis, after),
                                 shape_range(input, first, end));
  *rows = (GradientRows){first, indices, build_reshape(b, rows->rows, shape)};
  return true;
}

bool rows_through_view(Builder *b, const Node *view, GradientRows *rows) {
  if (rows->indices.count == 0) return false;
  switch (view->primitive) {
  case PRIM_TRANSPOSE: return through_transpose(b, view, rows);
  case PRIM_SLICE: return through_slice(b, view, rows);
  case PRIM_RESHAPE: return through_reshape(b, view, rows);
  default: return false;
  }
}
