// The shared compositions of compose.h: views, gathers and selections.
#include "frontend/ops/compose.h"

#include <inttypes.h>

Tensor *table_tensor(Context *cx, DType type, Shape shape) {
  shape_check(cx, shape);
  if (shape_count(shape) > MAX_FOLDED_GROWTH / dtype_size(type))
    fail(cx, "it needs a constant of shape %s, which is over the limit of %" PRId64 " MiB",
         shape_text(cx, shape), MAX_FOLDED_GROWTH >> 20);
  return tensor_new(cx, type, shape);
}

int64_t extent_between(const Value *x, int first, int end) {
  return shape_count(shape_range(x->shape, first, end));
}

Value *flattened(Builder *b, Value *x) { return build_reshape(b, x, SHAPE(shape_count(x->shape))); }

Value *split_axis(Builder *b, Value *x, int axis, int64_t outer, int64_t inner) {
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
  Context *cx = b->graph->cx;
  for (int axis = 0; axis < rank_of(x); axis++) {
    int64_t extent = extent_of(x, axis), *front = &before.dims[axis], *back = &after.dims[axis];
    int64_t total = checked_add(cx, checked_add(cx, extent, *front), *back);
    if (total < 0) fail(cx, "the pads remove more than the %" PRId64 " of axis %d", extent, axis);
    int64_t start = min_i64(max_i64(-*front, 0), extent);
    int64_t kept = max_i64(extent + min_i64(*back, 0) - start, 0);
    x = build_narrow(b, x, axis, start, kept);
    *front = min_i64(max_i64(*front, 0), total);
    *back = total - kept - *front;
  }
  return build_pad(b, x, before, after, fill);
}

Value *fitted(Builder *b, Value *x, int axis, int64_t extent, double fill) {
  Shape none = shape_filled(rank_of(x), 0);
  return padded(b, x, none, shape_with(none, axis, extent - extent_of(x, axis)), like(b, x, fill));
}

// Whether constant indices, all in range, step evenly.
static bool is_progression(const Tensor *indices, int64_t extent, int64_t *out_first,
                           int64_t *out_step) {
  *out_step = 1;
  for (int64_t i = 0; i < tensor_count(indices); i++) {
    int64_t index = tensor_get_int(indices, i);
    if (index < -extent || index >= extent) return false;
    if (index < 0) index += extent;
    if (i == 0) *out_first = index;
    if (i == 1) *out_step = index - *out_first;
    if (index != *out_first + i * *out_step || *out_step == 0) return false;
  }
  return tensor_count(indices) > 0;
}

Value *take(Builder *b, Value *x, int axis, Value *indices) {
  Context *cx = b->graph->cx;
  int64_t first = 0, step = 1;
  if (!indices->constant || !is_progression(indices->constant, extent_of(x, axis), &first, &step))
    return build_gather(b, x, axis, VALUES(indices));
  int rank = rank_of(x);
  Shape shape = shape_join(cx, shape_range(x->shape, 0, axis), indices->shape);
  shape = shape_join(cx, shape, shape_range(x->shape, axis + 1, rank));
  Value *slice = build_slice(b, x, shape_with(shape_filled(rank, 0), axis, first),
                             shape_with(shape_filled(rank, 1), axis, step),
                             shape_with(x->shape, axis, shape_count(indices->shape)));
  return build_reshape(b, slice, shape);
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

Value *reflected(Builder *b, Value *positions, int64_t extent, bool repeat_edge) {
  int64_t period = max_i64(2 * (extent - !repeat_edge), 1);
  Value *phase = build_binary(b, OP_MOD, positions, integer(b, period));
  return build_binary(b, OP_MIN, phase, sub(b, integer(b, period - repeat_edge), phase));
}

Selection select_true(Builder *b, Value *mask) {
  int64_t length = extent_of(mask, 0);
  if (length == 0) return (Selection){build_iota(b, 1, 0, 0), integer(b, 0)};
  Value *seen = build_scan(b, OP_ADD, build_cast(b, mask, TYPE_I64), 0);
  // Slot 0 receives the positions that are not wanted.
  Value *slots = build_scatter(b, OP_NONE, build_filled(b, TYPE_I64, SHAPE(length + 1), 0), 0,
                               VALUES(zero_unless(b, mask, seen)), build_iota(b, 1, 0, length));
  Value *positions = build_narrow(b, slots, 0, 1, length);
  return (Selection){positions, build_pick(b, seen, 0, length - 1)};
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
