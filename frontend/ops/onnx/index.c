// The gathers and scatters. Each is the one primitive, given an index for every axis that it spans.
#include "frontend/ops/compose.h"

static void import_gather(Call *call) {
  Value *data = input(call, 0), *indices = index_input(call, 1, "indices");
  set_output(call, 0, take(call->b, data, attribute_axis(call, 0, rank_of(data)), indices));
}

static Values indices_along_axis(Call *call) {
  Context *cx = call->cx;
  Value *data = input(call, 0), *indices = index_input(call, 1, "indices");
  int rank = rank_of(data), axis = attribute_axis(call, 0, rank);
  require_rank(cx, "indices", indices, rank, rank);
  for (int i = 0; i < rank; i++)
    if (i != axis)
      build_require_at_most(call->b, extent_of(indices, i), extent_of(data, i),
                            "indices of shape %s reach outside data of shape %s along axis %d",
                            shape_text(cx, indices->shape), shape_text(cx, data->shape), i);
  return element_indices(call->b, indices, axis);
}

static void import_gather_elements(Call *call) {
  set_output(call, 0, build_gather(call->b, input(call, 0), 0, indices_along_axis(call)));
}

// The last axis of `indices` holds coordinates, and its first `batch` axes are those of the data.
static Values indices_from_tuples(Call *call, int batch) {
  Context *cx = call->cx;
  Value *data = input(call, 0), *tuples = index_input(call, 1, "indices");
  require_rank(cx, "indices", tuples, batch + 1, MAX_RANK);
  int last = rank_of(tuples) - 1;
  const char *what = "the last extent of indices";
  int64_t width = require_range(cx, what, require_fixed(cx, what, extent_of(tuples, last)), 1,
                                rank_of(data) - batch);
  Values indices = {0};
  for (int axis = 0; axis < batch; axis++) {
    build_require_equal(call->b, extent_of(tuples, axis), extent_of(data, axis),
                        "indices of shape %s and data of shape %s differ in batch axis %d",
                        shape_text(cx, tuples->shape), shape_text(cx, data->shape), axis);
    PUSH(cx, &indices, build_iota(call->b, last, axis, extent_of(tuples, axis)));
  }
  for (int i = 0; i < width; i++) PUSH(cx, &indices, build_pick(call->b, tuples, last, i));
  return indices;
}

static void import_gather_nd(Call *call) {
  int batch = (int)attribute_within(call, "batch_dims", 0, 0, MAX_RANK - 1);
  set_output(call, 0, build_gather(call->b, input(call, 0), 0, indices_from_tuples(call, batch)));
}

static void scatter_updates(Call *call, Values indices, Shape shape) {
  static const ScalarOp combines[] = {OP_NONE, OP_ADD, OP_MUL, OP_MAX, OP_MIN};
  int reduction = ATTRIBUTE_CHOICE(call, "reduction", "none", "add", "mul", "max", "min");
  Value *updates = conform_shape(call, "updates", input(call, 2), shape);
  set_output(call, 0,
             build_scatter(call->b, combines[reduction], input(call, 0), 0, indices, updates));
}

static void import_scatter_elements(Call *call) {
  scatter_updates(call, indices_along_axis(call), input(call, 1)->shape);
}

static void import_scatter_nd(Call *call) {
  Values indices = indices_from_tuples(call, 0);
  Shape data = input(call, 0)->shape, slice = shape_range(data, indices.count, data.rank);
  scatter_updates(call, indices, shape_join(call->cx, indices.items[0]->shape, slice));
}

// Writes new entries into a cache of keys or values, at a position for each item of the batch.
static void import_tensor_scatter(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *cache = ranked_input(call, 0, "past_cache", 2, MAX_RANK);
  Value *update = ranked_input(call, 1, "update", rank_of(cache), rank_of(cache));
  int axis = attribute_axis(call, -2, rank_of(cache)), rank = axis + 1;
  if (axis == 0) fail(cx, "axis cannot be 0, which is the batch");
  Extent room = extent_of(cache, axis);
  Extent length = require_extent(call, "the length of update", extent_of(update, axis), 0, room);
  update = conform_shape(call, "update", update, shape_with(cache->shape, axis, length));

  Value *position = build_iota(b, rank, axis, length);
  if (has_input(call, 2)) {
    Value *starts = index_input(call, 2, "write_indices");
    starts = conform_shape(call, "write_indices", starts, SHAPE(extent_of(cache, 0)));
    position = add(b, position, placed_at(b, build_cast(b, starts, TYPE_I64), 0, rank));
  }
  if (ATTRIBUTE_CHOICE(call, "mode", "linear", "circular"))
    position = build_binary(b, OP_MOD, position, size_value(b, room));
  position = build_broadcast(b, position, shape_range(update->shape, 0, rank));
  set_output(call, 0,
             build_scatter(b, OP_NONE, cache, 0, element_indices(b, position, axis), update));
}

static void import_reverse_sequence(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "input", 2, MAX_RANK);
  int time = (int)attribute_within(call, "time_axis", 0, 0, 1), batch = 1 - time;
  attribute_within(call, "batch_axis", 1, batch, batch);
  Value *lengths = index_input(call, 1, "sequence_lens");
  lengths = conform_shape(call, "sequence_lens", lengths, SHAPE(extent_of(x, batch)));
  lengths = placed_at(b, build_cast(b, lengths, TYPE_I64), batch, 2);
  build_check(b, within_extent(b, lengths, 0, extent_of(x, time)),
              "a sequence length is out of range");
  Value *step = build_iota(b, 2, time, extent_of(x, time));
  Value *mirrored = sub(b, offset_by(b, lengths, -1), step);
  Value *source = choose(b, less(b, step, lengths), mirrored, step);
  set_output(call, 0, build_gather(b, x, 0, element_indices(b, source, time)));
}

const Operator index_operators[] = {
    {"Gather", 1, 2, 2, TYPES_ANY, import_gather},
    {"GatherElements", 11, 2, 2, TYPES_ANY, import_gather_elements},
    {"GatherND", 11, 2, 2, TYPES_ANY, import_gather_nd},
    {"ReverseSequence", 10, 2, 2, TYPES_ANY, import_reverse_sequence},
    {"Scatter", 9, 3, 3, TYPES_ANY, import_scatter_elements},
    {"ScatterElements", 11, 3, 3, TYPES_ANY, import_scatter_elements},
    {"ScatterND", 11, 3, 3, TYPES_ANY, import_scatter_nd},
    {"TensorScatter", 24, 2, 3, TYPES_ANY, import_tensor_scatter},
    {0},
};
