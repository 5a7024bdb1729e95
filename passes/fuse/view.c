// Strided views of values: following them back through view nodes, and building them again.
//
// A view's layout gives row-major positions in its base. Everything rests on walk_indices, which
// turns those positions into a start and one move an axis among the indices of some shape:
//
//   view_resolve     moves the walk to the view node's input, while strides can describe it
//   view_build       makes the walk a slice and a transpose, or failing that a gather
//
// Where sizes vary, a walk is guessed from the largest sizes and then proved to hold in every run.
#include "passes/fuse/view.h"

enum { MAX_VIEW_CHAIN = 32 };

View view_make(Value *base, Layout layout) {
  for (int axis = 0; axis < layout.shape.rank; axis++)
    if (layout.shape.dims[axis] == 1) layout.strides[axis] = 0;
  return (View){base, layout};
}

View view_of(Value *value, Shape shape) { return view_make(value, layout_row_major(shape)); }

bool view_is_whole(const View *view) {
  return shape_count(view->layout.shape) == shape_count(view->base->shape) &&
         view->layout.offset == 0 && layout_is_row_major(&view->layout);
}

// Following views back

// `position` as some whole rows of `row` elements, and the rest.
static Extent rows_before(Extent position, Extent row) {
  const int64_t most = extent_largest(position), longest = extent_largest(row);
  const int64_t rest = most % longest;
  Extent rows;
  if (extent_divides(row, position, &rows) ||
      extent_divides(row, extent_sub(position, rest), &rows))
    return rows;
  if (extent_divides(row, extent_add(position, longest - rest), &rows)) return extent_sub(rows, 1);
  return most / longest;
}

// An index at that row-major position, though it may lie outside the shape.
static Shape index_at(Extent position, Shape shape) {
  Shape index = {.rank = shape.rank};
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    const Extent rows = axis ? rows_before(position, shape.dims[axis]) : 0;
    index.dims[axis] = extent_sub(position, extent_mul(rows, shape.dims[axis]));
    position = rows;
  }
  return index;
}

// Reads `positions` as a walk through the indices of `shape`, from `start`, by moves[axis] along
// each of its axes. False when an index might carry over into the next.
static bool walk_indices(const Layout *positions, Shape shape, Shape *out_start, Shape *out_moves) {
  if (shape_largest_count(shape) == 0) return false;
  Shape start = index_at(positions->offset, shape), lowest = start, highest = start;
  for (int axis = 0; axis < positions->shape.rank; axis++) {
    const Extent steps = extent_sub(positions->shape.dims[axis], 1);
    Shape *move = &out_moves[axis];
    *move = steps != 0 ? index_at(extent_add(positions->offset, positions->strides[axis]), shape)
                       : start;
    for (int i = 0; i < shape.rank; i++) {
      const Extent by = move->dims[i] = extent_sub(move->dims[i], start.dims[i]);
      const bool rises = extent_at_most(0, by);
      if (!rises && !extent_at_most(by, 0)) return false;
      Extent *end = &(rises ? &highest : &lowest)->dims[i];
      *end = extent_mul_add(by, steps, *end);
    }
  }
  for (int i = 0; i < shape.rank; i++)
    if (!extent_at_most(0, lowest.dims[i]) || !extent_below(highest.dims[i], shape.dims[i]))
      return false;
  *out_start = start;
  return true;
}

static Extent distance_of(const Shape *move, const Layout *layout) {
  Extent distance = 0;
  for (int axis = 0; axis < move->rank; axis++)
    distance = extent_mul_add(move->dims[axis], layout->strides[axis], distance);
  return distance;
}

// Where the elements at the row-major `positions` of a tensor lie, if the tensor lies at `places`.
static bool layout_compose(const Layout *positions, const Layout *places, Layout *out) {
  Layout joined = *places;
  layouts_coalesce(&joined, 1); // so that a walk may run across axes that one stride covers
  Shape start, moves[MAX_RANK];
  if (!walk_indices(positions, joined.shape, &start, moves)) return false;
  *out = (Layout){.shape = positions->shape,
                  .offset = extent_add(joined.offset, distance_of(&start, &joined))};
  for (int axis = 0; axis < positions->shape.rank; axis++)
    out->strides[axis] = distance_of(&moves[axis], &joined);
  return true;
}

bool view_of_operand(const View *view, Value *operand, View *out) {
  Layout own = layout_row_major(operand->shape), layout;
  Layout places = layout_broadcast(&own, view->base->shape);
  if (!layout_compose(&view->layout, &places, &layout)) return false;
  *out = (View){operand, layout};
  return true;
}

View view_resolve(View view) {
  for (int hops = 0; hops < MAX_VIEW_CHAIN; hops++) {
    const Node *node = view.base->producer;
    if (!node || !primitive_is_view(node->primitive)) break;
    Layout own = layout_row_major(node_input(node, 0)->shape), places, layout;
    if (!view_apply(node, &own, &places) || !layout_compose(&view.layout, &places, &layout)) break;
    view = (View){node_input(node, 0), layout};
  }
  return view;
}

// Comparing

bool view_at_largest(const View *view, Tensor *out) {
  const Tensor *constant = view->base->constant;
  if (!constant) return false;
  *out = *constant;
  if (!layout_compose(&view->layout, &constant->layout, &out->layout)) return false;
  out->layout.shape = shape_largest(out->layout.shape);
  return !layout_varies(&out->layout);
}

bool view_equal(const View *a, const View *b) {
  if (!a->base || !b->base) return a->base == b->base;
  if (a->base == b->base && layout_equal(&a->layout, &b->layout)) return true;
  Tensor x, y;
  return shape_equal(a->layout.shape, b->layout.shape) && view_at_largest(a, &x) &&
         view_at_largest(b, &y) && tensor_equal(&x, &y);
}

bool view_is_zero(const View *view) {
  double number;
  return value_is_number(view->base, &number) && number == 0;
}

bool views_line_up(const View *views, int count, View *out) {
  Layout first = views[0].layout;
  if (first.shape.rank == MAX_RANK) return false;
  Extent distance = count > 1 ? extent_sub(views[1].layout.offset, first.offset) : 0;
  for (int i = 1; i < count; i++) {
    Layout wanted = first;
    wanted.offset = extent_mul_add(i, distance, first.offset);
    if (views[i].base != views[0].base || !layout_equal(&views[i].layout, &wanted)) return false;
  }
  Layout layout = {.shape = {first.shape.rank + 1, {count}}, {distance}, first.offset};
  for (int axis = 0; axis < first.shape.rank; axis++) {
    layout.shape.dims[axis + 1] = first.shape.dims[axis];
    layout.strides[axis + 1] = first.strides[axis];
  }
  *out = (View){views[0].base, layout};
  return true;
}

// Building

// A slice and a transpose of `base` read in `shape`, or NULL unless each axis of `layout` runs
// along an axis of its own there.
static Value *build_as_slice(Builder *b, Value *base, Shape shape, const Layout *layout) {
  Shape starts, moves[MAX_RANK], order = {0};
  if (!walk_indices(layout, shape, &starts, moves)) return NULL;
  Shape steps = shape_filled(shape.rank, 1), extents = steps;
  Axes taken = 0;
  for (int axis = 0; axis < layout->shape.rank; axis++)
    for (int i = 0, moved = 0; i < shape.rank; i++) {
      if (!moves[axis].dims[i]) continue;
      if (moved++ || axes_have(taken, i) || extent_varies(moves[axis].dims[i])) return NULL;
      taken |= axis_bit(i);
      steps.dims[i] = moves[axis].dims[i];
      extents.dims[i] = layout->shape.dims[axis];
      order.dims[order.rank++] = i;
    }
  // The axes of extent 1 stay where they are, so that most views need no transpose.
  Shape permutation = permutation_identity(shape.rank);
  for (int i = 0, next = 0; i < shape.rank; i++)
    if (axes_have(taken, i)) permutation.dims[i] = order.dims[next++];
  Value *slice = build_slice(b, build_reshape(b, base, shape), starts, steps, extents);
  return build_reshape(b, build_transpose(b, slice, permutation), layout->shape);
}

// The shape of `count` elements that has an axis for each stride of `layout`.
static bool shape_from_strides(const Layout *layout, Extent count, Shape *out) {
  *out = (Shape){0};
  while (count > 1) {
    Extent stride = 1;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
      const Extent own = layout->strides[axis];
      if (extent_magnitude(own) < extent_largest(count) &&
          extent_magnitude(own) > extent_largest(stride))
        stride = stride_is_negative(own) ? extent_negate(own) : own;
    }
    if (out->rank == MAX_RANK || !extent_divides(stride, count, &out->dims[out->rank++]))
      return false;
    count = stride;
  }
  return true;
}

static Value *build_as_gather(Builder *b, Value *base, const Layout *layout) {
  Value *positions = build_extent(b, TYPE_I64, layout->offset);
  for (int axis = 0; axis < layout->shape.rank; axis++) {
    Value *steps = build_iota(b, layout->shape.rank, axis, layout->shape.dims[axis]);
    Value *stride = build_extent(b, TYPE_I64, layout->strides[axis]);
    positions = build_binary(b, OP_ADD, positions, build_binary(b, OP_MUL, steps, stride));
  }
  return build_gather(b, build_reshape(b, base, SHAPE(shape_count(base->shape))), 0,
                      VALUES(positions));
}

Value *view_build_in_place(Builder *b, const View *view) {
  if (view_is_whole(view)) return build_reshape(b, view->base, view->layout.shape);
  Layout once = layout_unbroadcast(&view->layout);
  Shape shape;
  Value *value = build_as_slice(b, view->base, view->base->shape, &once);
  if (!value && shape_from_strides(&once, shape_count(view->base->shape), &shape))
    value = build_as_slice(b, view->base, shape, &once);
  return value ? build_broadcast(b, value, view->layout.shape) : NULL;
}

Value *view_build(Builder *b, const View *view) {
  Value *in_place = view_build_in_place(b, view);
  if (in_place) return in_place;
  const Layout once = layout_unbroadcast(&view->layout);
  return build_broadcast(b, build_as_gather(b, view->base, &once), view->layout.shape);
}

// View nodes

Value *view_node_replay(Builder *b, const Node *node, Value *x) {
  Builder own = *b;
  own.origins = node->origins;
  return build_node(&own, node->primitive, &node->as, VALUES(x)).items[0];
}
