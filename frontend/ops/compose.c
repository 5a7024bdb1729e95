// The shared compositions of compose.h: views, gathers and selections.
#include "frontend/ops/compose.h"

#include <inttypes.h>

Tensor *table_tensor(Context *cx, DType type, Shape shape) {
  shape_check(cx, shape);
  if (extent_number(shape_count(shape)) > MAX_FOLDED_GROWTH / dtype_size(type))
    fail(cx, "it needs a constant of shape %s, which is over the limit of %" PRId64 " MiB",
         shape_text(cx, shape), MAX_FOLDED_GROWTH >> 20);
  return tensor_new(cx, type, shape);
}

Extent extent_between(const Value *x, int first, int end) {
  return shape_count(shape_range(x->shape, first, end));
}

Value *flattened(Builder *b, Value *x) { return build_reshape(b, x, SHAPE(shape_count(x->shape))); }

Value *split_axis(Builder *b, Value *x, int axis, Extent outer, Extent inner) {
  Context *cx = b->graph->cx;
  Shape leading = shape_join(cx, shape_range(x->shape, 0, axis), SHAPE(outer, inner));
  return build_reshape(b, x, shape_join(cx, leading, shape_range(x->shape, axis + 1, rank_of(x))));
}

Value *placed_at(Builder *b, Value *x, int axis, int rank) {
  Context *cx = b->graph->cx;
  Shape shape = shape_join(cx, shape_filled(axis, 1), x->shape);
  while (shape.rank < rank) shape_push(cx, &shape, 1);
  return build_reshape(b, x, shape);
}

Value *padded(Builder *b, Value *x, Shape before, Shape after, Value *fill) {
  for (int axis = 0; axis < rank_of(x); axis++) {
    Extent *front = &before.dims[axis], *back = &after.dims[axis];
    if (extent_at_most(0, *front) && extent_at_most(0, *back)) continue;
    const Extent extent = extent_of(x, axis);
    const Extent total = extent_add(extent, extent_add(*front, *back));
    build_require_at_most(b, 0, total, "the pads remove more than the %s of axis %d",
                          extent_text(b->graph->cx, extent), axis);
    const Extent start = extent_clamp(extent_negate(*front), 0, extent);
    const Extent kept = extent_max(extent_sub(extent_add(extent, extent_min(*back, 0)), start), 0);
    x = build_narrow(b, x, axis, start, kept);
    *front = extent_at_most(*front, 0) ? 0 : extent_min(extent_max(*front, 0), total);
    *back = extent_sub(total, extent_add(kept, *front));
  }
  return build_pad(b, x, before, after, fill);
}

Value *fitted(Builder *b, Value *x, int axis, Extent extent, double fill) {
  const Shape none = shape_filled(rank_of(x), 0);
  x = build_narrow(b, x, axis, 0, extent_min(extent, extent_of(x, axis)));
  const Shape after = shape_with(none, axis, extent_sub(extent, extent_of(x, axis)));
  return build_pad(b, x, none, after, like(b, x, fill));
}

// Whether `count` indices, all in range in every run, step evenly.
static bool is_progression(const Extent *indices, int64_t count, Extent extent, Extent *out_first,
                           Extent *out_step) {
  *out_step = 1;
  for (int64_t i = 0; i < count; i++) {
    const Extent index = extent_below(indices[i], 0) ? extent_add(indices[i], extent) : indices[i];
    if (!extent_at_most(0, index) || !extent_below(index, extent)) return false;
    if (i == 0) *out_first = index;
    if (i == 1) *out_step = extent_sub(index, *out_first);
    if (extent_varies(*out_step) || *out_step == 0) return false;
    if (index != extent_mul_add(i, *out_step, *out_first)) return false;
  }
  return count > 0;
}

static bool shape_is_list(Shape shape) {
  int long_axes = 0;
  for (int axis = 0; axis < shape.rank; axis++) long_axes += shape.dims[axis] != 1;
  return long_axes <= 1;
}

// The same for a tensor of them, if it is known.
static bool steps_evenly(Context *cx, const Value *indices, Extent extent, Extent *out_first,
                         Extent *out_step) {
  const int64_t count = shape_largest_count(indices->shape);
  const Value *whole = value_at_largest(indices);
  if (!whole) {
    const Extent *formulas = value_extents(cx, indices);
    return formulas && is_progression(formulas, count, extent, out_first, out_step);
  }
  // A list that varies is a prefix of the longest, so only its own last index need be in range.
  const bool varies = whole != indices;
  if (varies && (count != tensor_count(whole->constant) || !shape_is_list(indices->shape)))
    return false;
  Extent *numbers = NEW_ARRAY(cx, Extent, count);
  bool is_even = true;
  for (int64_t i = 0; i < count; i++) {
    numbers[i] = extent_from(tensor_get_int(whole->constant, i));
    is_even &= !varies || extent_at_most(0, numbers[i]);
  }
  is_even = is_even && is_progression(numbers, count, varies ? extent_largest(extent) : extent,
                                      out_first, out_step);
  pool_release(cx, numbers, count, sizeof *numbers);
  if (!is_even || !varies) return is_even;
  const Extent last =
      extent_mul_add(extent_sub(shape_count(indices->shape), 1), *out_step, *out_first);
  return extent_below(0, *out_step) && extent_below(last, extent);
}

Value *take(Builder *b, Value *x, int axis, Value *indices) {
  Context *cx = b->graph->cx;
  Extent first = 0, step = 1;
  if (!steps_evenly(cx, indices, extent_of(x, axis), &first, &step))
    return build_gather(b, x, axis, VALUES(indices));
  int rank = rank_of(x);
  Shape shape = shape_join(cx, shape_range(x->shape, 0, axis), indices->shape);
  shape = shape_join(cx, shape, shape_range(x->shape, axis + 1, rank));
  Value *slice = build_slice(b, x, shape_with(shape_filled(rank, 0), axis, first),
                             shape_with(shape_filled(rank, 1), axis, step),
                             shape_with(x->shape, axis, shape_count(indices->shape)));
  return build_reshape(b, slice, shape);
}

Value *on_course(Builder *b, Value *indices, Course course) {
  if (course.divisor) indices->course = pool_copy(b->graph->cx, &course, 1, sizeof course);
  return indices;
}

Value *take_each_axis(Builder *b, Value *x, Value *const positions[MAX_RANK]) {
  int first = 0, end = rank_of(x);
  while (first < end && !positions[first]) first++;
  while (first < end && !positions[end - 1]) end--;
  if (end - first < 2) return first == end ? x : take(b, x, first, positions[first]);
  Values indices = {0};
  for (int axis = first; axis < end; axis++) {
    Value *list = positions[axis] ? positions[axis] : build_iota(b, 1, 0, extent_of(x, axis));
    PUSH(b->graph->cx, &indices, placed_at(b, list, axis - first, end - first));
    indices.items[axis - first]->course = list->course;
  }
  return build_gather(b, x, first, indices);
}

Values element_indices(Builder *b, Value *indices, int axis) {
  Values all = {0};
  int rank = rank_of(indices);
  for (int i = 0; i < rank; i++)
    PUSH(b->graph->cx, &all, i == axis ? indices : build_iota(b, rank, i, extent_of(indices, i)));
  return all;
}

Value *reflected(Builder *b, Value *positions, Extent extent, bool repeat_edge) {
  const Extent period = extent_max(extent_mul(2, extent_sub(extent, !repeat_edge)), 1);
  Value *phase = build_binary(b, OP_MOD, positions, size_value(b, period));
  Value *back = sub(b, size_value(b, extent_sub(period, repeat_edge)), phase);
  return build_binary(b, OP_MIN, phase, back);
}

Value *matrix_product(Builder *b, Value *x, Value *y) {
  require_rank(b->graph->cx, "A", x, 1, MAX_RANK);
  require_rank(b->graph->cx, "B", y, 1, MAX_RANK);
  bool is_row = rank_of(x) == 1, is_column = rank_of(y) == 1;
  if (is_row) x = build_unsqueeze(b, x, 0);
  if (is_column) y = build_unsqueeze(b, y, 1);
  Value *product = build_matmul(b, x, y);
  int rank = rank_of(product);
  return build_squeeze(b, product,
                       (is_row ? axis_bit(rank - 2) : 0) | (is_column ? axis_bit(rank - 1) : 0));
}

Value *state_parameter(Builder *body, const Value *state) {
  return region_add_parameter(body->graph, body->region, state->type, state->shape);
}

Value *row_parameter(Builder *body, const Value *stack) {
  return region_add_parameter(body->graph, body->region, stack->type,
                              shape_range(stack->shape, 1, rank_of(stack)));
}
