#include "ir/shape.h"

#include "base/text.h"

Extent shape_count(Shape shape) { return shape_count_of(shape, axes_between(0, shape.rank)); }

Extent shape_count_of(Shape shape, Axes axes) {
  Extent count = 1;
  for (int axis = 0; axis < shape.rank; axis++)
    if (axes_have(axes, axis)) count = extent_mul(count, shape.dims[axis]);
  return count;
}

bool shape_varies(Shape shape) {
  for (int axis = 0; axis < shape.rank; axis++)
    if (extent_varies(shape.dims[axis])) return true;
  return false;
}

Shape shape_largest(Shape shape) {
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = extent_largest(shape.dims[axis]);
  return shape;
}

// A band may have more rows while its other extents are small, and so never has all at their
// largest.
int64_t shape_largest_count(Shape shape) {
  const int64_t at_largest = extent_number(shape_count(shape_largest(shape)));
  for (int axis = 0; axis < shape.rank; axis++)
    if (extent_varies(shape.dims[axis]) && extent_mentions(shape.dims[axis], SYMBOL_TRIP))
      return min_i64(at_largest, extent_largest(shape_count(shape)));
  return at_largest;
}

Shape shape_at(Shape shape, RunSizes sizes) {
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = extent_at(shape.dims[axis], sizes);
  return shape;
}

bool shape_equal(Shape a, Shape b) {
  if (a.rank != b.rank) return false;
  for (int axis = 0; axis < a.rank; axis++)
    if (a.dims[axis] != b.dims[axis]) return false;
  return true;
}

// An empty axis does not excuse the others: strides are still products of them.
void shape_check(Context *cx, Shape shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank; axis++) {
    const int64_t dim = extent_largest(shape.dims[axis]);
    if (dim < 0) fail(cx, "the shape %s has a negative extent", shape_text(cx, shape));
    if (dim > MAX_ELEMENTS / count)
      fail(cx, "the shape %s is too large: the limit is 2^40 elements", shape_text(cx, shape));
    count *= max_i64(dim, 1);
  }
}

void shape_push(Context *cx, Shape *shape, Extent dim) {
  if (shape->rank == MAX_RANK) fail(cx, "a tensor needs a rank above the limit of %d", MAX_RANK);
  shape->dims[shape->rank++] = dim;
}

Shape shape_range(Shape shape, int first, int end) {
  Shape range = {0};
  for (int axis = first; axis < end; axis++) range.dims[range.rank++] = shape.dims[axis];
  return range;
}

Shape shape_join(Context *cx, Shape a, Shape b) {
  for (int axis = 0; axis < b.rank; axis++) shape_push(cx, &a, b.dims[axis]);
  return a;
}

Shape shape_with(Shape shape, int axis, Extent dim) {
  shape.dims[axis] = dim;
  return shape;
}

Shape shape_filled(int rank, Extent dim) {
  Shape shape = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) shape.dims[axis] = dim;
  return shape;
}

Shape shape_broadcast(Context *cx, Shape a, Shape b) {
  Shape result = a.rank >= b.rank ? a : b;
  const Shape other = a.rank >= b.rank ? b : a;
  for (int axis = 0; axis < other.rank; axis++) {
    Extent *dim = &result.dims[result.rank - other.rank + axis];
    if (*dim == 1)
      *dim = other.dims[axis];
    else if (other.dims[axis] != 1 && other.dims[axis] != *dim)
      fail(cx, "the shapes %s and %s do not broadcast", shape_text(cx, a), shape_text(cx, b));
  }
  return result;
}

bool shape_broadcasts_to(Shape from, Shape to) {
  if (from.rank > to.rank) return false;
  for (int axis = 0; axis < from.rank; axis++)
    if (from.dims[axis] != 1 && from.dims[axis] != to.dims[to.rank - from.rank + axis])
      return false;
  return true;
}

Shape shape_permute(Shape shape, Shape permutation) {
  Shape result = {.rank = shape.rank};
  for (int axis = 0; axis < shape.rank; axis++)
    result.dims[axis] = shape.dims[permutation.dims[axis]];
  return result;
}

Shape permutation_identity(int rank) {
  Shape identity = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) identity.dims[axis] = axis;
  return identity;
}

Shape permutation_invert(Shape permutation) {
  Shape inverse = {.rank = permutation.rank};
  for (int axis = 0; axis < permutation.rank; axis++) inverse.dims[permutation.dims[axis]] = axis;
  return inverse;
}

Shape permutation_moving(int rank, int from, int to) {
  Shape permutation = {.rank = rank};
  for (int axis = 0, other = 0; axis < rank; axis++) {
    if (other == from) other++;
    permutation.dims[axis] = axis == to ? from : other++;
  }
  return permutation;
}

const char *shape_text(Context *cx, Shape shape) {
  Text text = text_new(cx);
  text_print(&text, "[");
  for (int axis = 0; axis < shape.rank; axis++)
    text_print(&text, "%s%s", axis ? "," : "", extent_text(cx, shape.dims[axis]));
  text_print(&text, "]");
  return text.chars;
}

bool index_advance(Shape *index, const Shape *shape) {
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    index->dims[axis] = shape_number(index, axis) + 1;
    if (shape_number(index, axis) < shape_number(shape, axis)) return true;
    index->dims[axis] = 0;
  }
  return false;
}

Layout layout_row_major(Shape shape) {
  return layout_ordered(shape, permutation_identity(shape.rank));
}

Layout layout_ordered(Shape shape, Shape order) {
  Layout layout = {.shape = shape};
  Extent stride = 1;
  for (int i = shape.rank - 1; i >= 0; i--) {
    layout.strides[order.dims[i]] = stride;
    stride = extent_mul(stride, shape.dims[order.dims[i]]);
  }
  return layout;
}

// An axis that does not move says nothing about order, so it keeps its place.
Shape layout_order(const Layout *layout) {
  Shape order = permutation_identity(layout->shape.rank);
  int places[MAX_RANK], count = 0;
  for (int axis = 0; axis < order.rank; axis++) {
    if (layout->shape.dims[axis] == 1 || layout->strides[axis] == 0) continue;
    places[count] = axis;
    int i = count++;
    const int64_t stride = extent_magnitude(layout->strides[axis]);
    for (; i > 0 && extent_magnitude(layout->strides[order.dims[places[i - 1]]]) < stride; i--)
      order.dims[places[i]] = order.dims[places[i - 1]];
    order.dims[places[i]] = axis;
  }
  return order;
}

bool layout_is_dense(const Layout *layout, Shape order) {
  Layout dense = layout_ordered(layout->shape, order);
  dense.offset = layout->offset;
  return layout_equal(layout, &dense);
}

bool layout_is_row_major(const Layout *layout) {
  return layout_is_dense(layout, permutation_identity(layout->shape.rank));
}

bool layout_equal(const Layout *a, const Layout *b) {
  if (!shape_equal(a->shape, b->shape) || a->offset != b->offset) return false;
  for (int axis = 0; axis < a->shape.rank; axis++)
    if (a->shape.dims[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
  return true;
}

const char *strides_text(Context *cx, const Layout *layout) {
  Shape strides = {.rank = layout->shape.rank};
  for (int axis = 0; axis < strides.rank; axis++) strides.dims[axis] = layout->strides[axis];
  return shape_text(cx, strides);
}

bool layout_varies(const Layout *layout) {
  for (int axis = 0; axis < layout->shape.rank; axis++)
    if (layout->shape.dims[axis] != 1 && extent_varies(layout->strides[axis])) return true;
  return shape_varies(layout->shape) || extent_varies(layout->offset);
}

Layout layout_at(const Layout *layout, RunSizes sizes) {
  Layout result = {shape_at(layout->shape, sizes), .offset = extent_at(layout->offset, sizes)};
  for (int axis = 0; axis < layout->shape.rank; axis++)
    result.strides[axis] = extent_at(layout->strides[axis], sizes);
  return result;
}

int64_t layout_locate(const Layout *layout, const Shape *index) {
  int64_t offset = extent_number(layout->offset);
  for (int axis = 0; axis < layout->shape.rank; axis++)
    offset += shape_number(index, axis) * extent_number(layout->strides[axis]);
  return offset;
}

void layout_span(const Layout *layout, Extent *out_first, Extent *out_end) {
  *out_first = *out_end = layout->offset;
  if (shape_count(layout->shape) == 0) return;
  for (int axis = 0; axis < layout->shape.rank; axis++) {
    Extent *side = stride_is_negative(layout->strides[axis]) ? out_first : out_end;
    *side = extent_mul_add(extent_sub(layout->shape.dims[axis], 1), layout->strides[axis], *side);
  }
  *out_end = extent_add(*out_end, 1);
}

Layout layout_transpose(const Layout *layout, Shape permutation) {
  Layout result = {shape_permute(layout->shape, permutation), .offset = layout->offset};
  for (int axis = 0; axis < permutation.rank; axis++)
    result.strides[axis] = layout->strides[permutation.dims[axis]];
  return result;
}

Layout layout_slice(const Layout *layout, Shape starts, Shape steps, Shape shape) {
  Layout result = {shape, .offset = layout->offset};
  for (int axis = 0; axis < shape.rank; axis++) {
    const Extent stride = layout->strides[axis];
    result.offset = extent_mul_add(starts.dims[axis], stride, result.offset);
    result.strides[axis] = shape.dims[axis] > 1 ? extent_mul(stride, steps.dims[axis]) : stride;
  }
  return result;
}

Layout layout_pick(const Layout *layout, int axis, Extent position) {
  Layout result = layout_transpose(
      layout, permutation_moving(layout->shape.rank, axis, layout->shape.rank - 1));
  result.shape.rank--;
  result.offset = extent_mul_add(position, layout->strides[axis], result.offset);
  return result;
}

Layout layout_broadcast(const Layout *layout, Shape shape) {
  Layout result = {shape, .offset = layout->offset};
  const int added = shape.rank - layout->shape.rank;
  for (int axis = 0; axis < layout->shape.rank; axis++)
    if (layout->shape.dims[axis] == shape.dims[added + axis])
      result.strides[added + axis] = layout->strides[axis];
  return result;
}

// Coalescing leaves the longest evenly spaced runs. Each new axis must then lie within one run.
bool layout_reshape(const Layout *layout, Shape shape, Layout *out) {
  Layout runs = *layout, result = layout_row_major(shape);
  result.offset = layout->offset;
  if (shape_count(shape) != 0) {
    layouts_coalesce(&runs, 1);
    int run = runs.shape.rank - 1;
    Extent taken = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
      if (taken == runs.shape.dims[run] && run > 0 && shape.dims[axis] > 1) run--, taken = 1;
      result.strides[axis] = extent_mul(runs.strides[run], taken);
      taken = extent_mul(taken, shape.dims[axis]);
      if (!extent_divides(taken, runs.shape.dims[run], NULL)) return false;
    }
  }
  *out = result;
  return true;
}

void layouts_coalesce(Layout *layouts, int count) {
  const Shape shape = layouts[0].shape;
  Shape merged = {0};
  for (int axis = 0; axis < shape.rank; axis++) {
    if (shape.dims[axis] == 1) continue;
    bool joins = merged.rank > 0;
    for (int i = 0; i < count && joins; i++)
      joins = layouts[i].strides[merged.rank - 1] ==
              extent_mul(layouts[i].strides[axis], shape.dims[axis]);
    if (!joins) merged.dims[merged.rank++] = 1;
    merged.dims[merged.rank - 1] = extent_mul(merged.dims[merged.rank - 1], shape.dims[axis]);
    for (int i = 0; i < count; i++) layouts[i].strides[merged.rank - 1] = layouts[i].strides[axis];
  }
  for (int i = 0; i < count; i++) {
    layouts[i].shape = merged.rank ? merged : SHAPE(1);
    if (!merged.rank) layouts[i].strides[0] = 1;
  }
}

Layout layout_unbroadcast(const Layout *layout) {
  Layout result = *layout;
  for (int axis = 0; axis < result.shape.rank; axis++)
    if (result.strides[axis] == 0 && result.shape.dims[axis] != 0) result.shape.dims[axis] = 1;
  return result;
}
