// Strided views of values: following them back through view nodes, and building them again.
//
// A view's layout gives row-major positions in its base. Everything rests on walk_indices, which
// turns those positions into a start and one move an axis among the indices of some shape:
//
//   view_resolve     moves the walk to the view node's input, for as long as strides can describe
//   it view_build       makes the walk a slice and a transpose, or failing that a gather
#include "passes/fuse/view.h"

#include <stdlib.h>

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

static Shape index_at(int64_t position, Shape shape) {
  Shape index = {.rank = shape.rank};
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    index.dims[axis] = position % shape.dims[axis];
    position /= shape.dims[axis];
  }
  return index;
}

// Reads `positions` as a walk through the indices of `shape`, from `start`, by moves[axis] along
// each of its axes. False when an index would carry over into the next.
static bool walk_indices(const Layout *positions, Shape shape, Shape *out_start, Shape *out_moves) {
  if (shape_count(shape) == 0) return false;
  Shape start = index_at(positions->offset, shape), lowest = start, highest = start;
  for (int axis = 0; axis < positions->shape.rank; axis++) {
    int64_t steps = positions->shape.dims[axis] - 1;
    Shape *move = &out_moves[axis];
    *move = steps ? index_at(positions->offset + positions->strides[axis], shape) : start;
    for (int i = 0; i < shape.rank; i++) {
      move->dims[i] -= start.dims[i];
      if (move->dims[i] && steps > shape.dims[i] / llabs(move->dims[i])) return false;
      (move->dims[i] < 0 ? &lowest : &highest)->dims[i] += move->dims[i] * steps;
    }
  }
  for (int i = 0; i < shape.rank; i++)
    if (lowest.dims[i] < 0 || highest.dims[i] >= shape.dims[i]) return false;
  *out_start = start;
  return true;
}

// Where the elements at the row-major `positions` of a tensor lie, if the tensor lies at `places`.
static bool layout_compose(const Layout *positions, const Layout *places, Layout *out) {
  Layout joined = *places;
  layouts_coalesce(&joined, 1); // so that a walk may run across axes that one stride covers
  Shape start, moves[MAX_RANK];
  if (!walk_indices(positions, joined.shape, &start, moves)) return false;
  *out = (Layout){.shape = positions->shape, .offset = layout_locate(&joined, &start)};
  for (int axis = 0; axis < positions->shape.rank; axis++)
    for (int i = 0; i < joined.shape.rank; i++)
      out->strides[axis] += moves[axis].dims[i] * joined.strides[i];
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

static bool view_tensor(const View *view, Tensor *out) {
  const Tensor *constant = view->base->constant;
  if (!constant) return false;
  *out = *constant;
  return layout_compose(&view->layout, &constant->layout, &out->layout);
}

bool view_equal(const View *a, const View *b) {
  if (!a->base || !b->base) return a->base == b->base;
  if (a->base == b->base && layout_equal(&a->layout, &b->layout)) return true;
  Tensor x, y;
  return view_tensor(a, &x) && view_tensor(b, &y) && tensor_equal(&x, &y);
}

bool view_is_zero(const View *view) {
  double number;
  return value_is_number(view->base, &number) && number == 0;
}

bool views_line_up(const View *views, int count, View *out) {
  Layout first = views[0].layout;
  if (first.shape.rank == MAX_RANK) return false;
  int64_t distance = count > 1 ? views[1].layout.offset - first.offset : 0;
  for (int i = 1; i < count; i++) {
    Layout wanted = first;
    wanted.offset += i * distance;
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
      if (moved++ || axes_have(taken, i)) return NULL;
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
static bool shape_from_strides(const Layout *layout, int64_t count, Shape *out) {
  *out = (Shape){0};
  while (count > 1) {
    int64_t stride = 1;
    for (int axis = 0; axis < layout->shape.rank; axis++)
      if (llabs(layout->strides[axis]) < count)
        stride = max_i64(stride, llabs(layout->strides[axis]));
    if (count % stride || out->rank == MAX_RANK) return false;
    out->dims[out->rank++] = count / stride;
    count = stride;
  }
  return true;
}

static Value *build_as_gather(Builder *b, Value *base, const Layout *layout) {
  Tensor *positions = tensor_new(b->graph->cx, TYPE_I64, layout->shape);
  int64_t *next = positions->data;
  FOR_EACH_INDEX (index, layout->shape) *next++ = layout_locate(layout, &index);
  Value *flat = build_reshape(b, base, SHAPE(shape_count(base->shape)));
  return build_gather(b, flat, 0, VALUES(build_constant(b, positions)));
}

Value *view_build(Builder *b, const View *view) {
  if (view_is_whole(view)) return build_reshape(b, view->base, view->layout.shape);
  Layout once = layout_unbroadcast(&view->layout);
  Shape shape;
  Value *value = build_as_slice(b, view->base, view->base->shape, &once);
  if (!value && shape_from_strides(&once, shape_count(view->base->shape), &shape))
    value = build_as_slice(b, view->base, shape, &once);
  if (!value) value = build_as_gather(b, view->base, &once);
  return build_broadcast(b, value, view->layout.shape);
}

// View nodes

Value *view_node_replay(Builder *b, const Node *node, Value *x) {
  Builder own = *b;
  own.origins = node->origins;
  return build_node(&own, node->primitive, &node->as, VALUES(x)).items[0];
}
