// Sequences of tensors. One of a fixed length is a list of Values in the importer, and costs
// nothing at run time. One whose length varies is the rows of a tensor, so its elements are all
// alike.
#include "frontend/importer.h"
#include "frontend/ops/compose.h"

enum { ELEMENTS_PER_NODE = 16 }; // what copying a list counts for against the limit on nodes

static Values sequence_input(Call *call, int slot) {
  const OnnxValue *value = onnx_input(call, slot);
  return expect_sequence(call->cx, value, input_name(call, slot));
}

// NULL unless the length of input 0 varies.
static Value *rows_input(Call *call) {
  const OnnxValue *value = onnx_input(call, 0);
  return value->kind == ONNX_ROWS ? value->elements.items[0] : NULL;
}

static void set_sequence(Call *call, int slot, Values elements) {
  importer_spend(call->site->importer, elements.count / ELEMENTS_PER_NODE);
  set_onnx_output(call, slot, onnx_sequence(call->cx, elements));
}

static void check_same_type(Context *cx, Values elements, const Value *element) {
  if (elements.count && elements.items[0]->type != element->type)
    fail(cx, "a sequence of %s cannot hold %s", dtype_name(elements.items[0]->type),
         dtype_name(element->type));
}

static Value *position_input(Call *call, int slot) {
  Value *position = input(call, slot);
  if (dtype_class(position->type) != CLASS_SIGNED || shape_count(position->shape) != 1)
    fail(call->cx, "its position is %s, and should be one integer",
         onnx_value_text(call->cx, onnx_input(call, slot)));
  return position;
}

// A position from 0 to `last`, which is also the default. A negative one counts from the end.
static int known_position(Call *call, int slot, int length, int last) {
  int64_t position = last;
  if (has_input(call, slot)) {
    position_input(call, slot);
    position = tensor_get_int(known_input(call, slot), 0);
  }
  if (position < -length || position > last)
    fail(call->cx, "position %lld is out of range for a sequence of length %d", (long long)position,
         length);
  return (int)(position < 0 ? position + length : position);
}

static void import_empty(Call *call) { set_sequence(call, 0, (Values){0}); }

static void import_construct(Call *call) {
  Values elements = {0};
  for (int i = 0; i < call->input_count; i++) {
    check_same_type(call->cx, elements, input(call, i));
    PUSH(call->cx, &elements, input(call, i));
  }
  set_sequence(call, 0, elements);
}

static void import_length(Call *call) {
  const Value *rows = rows_input(call);
  set_output(call, 0,
             size_value(call->b, rows ? extent_of(rows, 0) : sequence_input(call, 0).count));
}

// False where the sequence has a fixed length.
static bool append_to_varying(Call *call) {
  const OnnxValue *sequence = onnx_input(call, 0);
  Value *rows = rows_input(call);
  if (rows) {
    rows = build_concat(call->b, VALUES(rows, build_unsqueeze(call->b, input(call, 1), 0)), 0);
    set_onnx_output(call, 0, onnx_rows(call->cx, rows));
  } else if (sequence->kind == ONNX_APPENDED) {
    set_onnx_output(call, 0, onnx_sequence_append(call->cx, sequence, input(call, 1)));
  }
  return rows || sequence->kind == ONNX_APPENDED;
}

static void import_insert(Call *call) {
  if (!has_input(call, 2) && append_to_varying(call)) return;
  Values old = sequence_input(call, 0), elements = {0};
  Value *element = input(call, 1);
  check_same_type(call->cx, old, element);
  int position = known_position(call, 2, old.count, old.count);
  if (position == old.count) {
    set_onnx_output(call, 0, onnx_sequence_append(call->cx, onnx_input(call, 0), element));
    return;
  }
  for (int i = 0; i < old.count; i++) {
    if (i == position) PUSH(call->cx, &elements, element);
    PUSH(call->cx, &elements, old.items[i]);
  }
  set_sequence(call, 0, elements);
}

static void import_erase(Call *call) {
  Values old = sequence_input(call, 0), elements = {0};
  int position = known_position(call, 1, old.count, old.count - 1);
  for (int i = 0; i < old.count; i++)
    if (i != position) PUSH(call->cx, &elements, old.items[i]);
  set_sequence(call, 0, elements);
}

static void import_at(Call *call) {
  Builder *b = call->b;
  Value *position = position_input(call, 1);
  if (rows_input(call)) {
    set_output(call, 0, take(b, rows_input(call), 0, build_reshape(b, position, SCALAR_SHAPE)));
    return;
  }
  Values elements = sequence_input(call, 0);
  // Stacking on every trip of a loop would be quadratic. Asking for the position unrolls it.
  if (position->constant || (call->site->scope->repeats && can_be_known(call, position)) ||
      !tensors_stack(elements)) {
    set_output(call, 0,
               elements.items[known_position(call, 1, elements.count, elements.count - 1)]);
    return;
  }
  position = build_reshape(b, position, SCALAR_SHAPE);
  set_output(call, 0, build_gather(b, build_stack(b, elements, 0), 0, VALUES(position)));
}

static Value *joined_rows(Call *call, Value *rows, bool new_axis) {
  const int axis = attribute_axis(call, 0, rank_of(rows) - !new_axis);
  Value *moved = build_move_axis(call->b, rows, 0, axis);
  if (new_axis) return moved;
  const Shape each = shape_range(rows->shape, 1, rank_of(rows));
  return build_reshape(call->b, moved,
                       shape_with(each, axis, extent_between(moved, axis, axis + 2)));
}

static void import_concat(Call *call) {
  require_attribute(call, "axis");
  const bool new_axis = attribute_flag(call, "new_axis", false);
  if (rows_input(call)) {
    set_output(call, 0, joined_rows(call, rows_input(call), new_axis));
    return;
  }
  Values elements = sequence_input(call, 0);
  if (!elements.count) fail(call->cx, "the sequence is empty, so the result has no shape");
  const int axis = attribute_axis(call, 0, rank_of(elements.items[0]) + new_axis);
  set_output(call, 0, (new_axis ? build_stack : build_concat)(call->b, elements, axis));
}

static Extents listed_sizes(Call *call, Extent extent) {
  Context *cx = call->cx;
  const int count = list_length(call, 1, "split", TYPES_SIGNED);
  const char *cause =
      pool_format(cx, "the sizes of its parts do not add up to %s", extent_text(cx, extent));
  importer_spend(call->site->importer, count);
  Extents sizes = {0};
  Extent total = 0;
  for (int i = 0; i < count; i++) {
    PUSH(cx, &sizes, input_extent(call, 1, i, 0, extent));
    build_require_at_most(call->b, 0, sizes.items[i], "%s", cause);
    total = extent_add(total, sizes.items[i]);
  }
  build_require_equal(call->b, total, extent, "%s", cause);
  return sizes;
}

// The last may be short.
static Extents equal_sizes(Call *call, Extent extent, Extent each, int64_t count) {
  importer_spend(call->site->importer, count);
  Extents sizes = {0};
  for (int64_t i = 0; i < count; i++)
    PUSH(call->cx, &sizes, i < count - 1 ? each : extent_sub(extent, extent_mul(i, each)));
  return sizes;
}

static Value *equal_rows(Call *call, Value *x, int axis, Extent each, bool drops_axis) {
  Builder *b = call->b;
  const Extent extent = extent_of(x, axis), count = extent_div(extent, each);
  build_require_equal(b, extent, extent_mul(count, each),
                      "its parts vary in number, so %s must be a multiple of %s",
                      extent_text(call->cx, extent), extent_text(call->cx, each));
  return build_move_axis(b, drops_axis ? x : split_axis(b, x, axis, count, each), axis, 0);
}

static void set_parts(Call *call, Value *x, int axis, Extents sizes, bool drops_axis) {
  Values elements = {0};
  Extent start = 0;
  for (int i = 0; i < sizes.count; start = extent_add(start, sizes.items[i++]))
    PUSH(call->cx, &elements,
         drops_axis ? build_pick(call->b, x, axis, start)
                    : build_narrow(call->b, x, axis, start, sizes.items[i]));
  set_sequence(call, 0, elements);
}

// The split is a list of sizes, or one size for every part.
static void import_split(Call *call) {
  Context *cx = call->cx;
  Value *x = input(call, 0), *split = optional_input(call, 1);
  const int axis = attribute_axis(call, 0, rank_of(x));
  const Extent extent = extent_of(x, axis);
  if (split && (dtype_class(split->type) != CLASS_SIGNED || rank_of(split) > 1))
    fail(cx, "its split is %s, and should be an integer or a list of them",
         onnx_value_text(cx, onnx_input(call, 1)));
  if (split && rank_of(split) == 1) {
    set_parts(call, x, axis, listed_sizes(call, extent), false);
    return;
  }
  const Extent each = split ? input_extent(call, 1, 0, 1, extent) : 1;
  build_require_at_most(call->b, 1, each, "it cannot split into parts of %s",
                        extent_text(cx, each));
  // The specification ignores keepdims whenever there is a split. PyTorch writes unbind with a
  // split of 1 all the same, and ONNX Runtime obliges it.
  const bool drops_axis = !attribute_flag(call, "keepdims", true) && each == 1;
  const Extent count = extent_ceil_div(extent, each);
  if (extent_least(count) == extent_largest(count))
    set_parts(call, x, axis, equal_sizes(call, extent, each, extent_least(count)), drops_axis);
  else
    set_onnx_output(call, 0, onnx_rows(cx, equal_rows(call, x, axis, each, drops_axis)));
}

// One element of each sequence, and the whole of each tensor.
static OnnxValues map_arguments(Call *call, int position, int length) {
  OnnxValues arguments = {0};
  for (int i = 0; i < call->input_count; i++) {
    const OnnxValue *value = onnx_input(call, i);
    if (value->kind == ONNX_SEQUENCE) {
      if (value->elements.count != length)
        fail(call->cx, "its sequences have the lengths %d and %d", length, value->elements.count);
      value = onnx_tensor(call->cx, value->elements.items[position]);
    }
    PUSH(call->cx, &arguments, value);
  }
  return arguments;
}

static void import_map(Call *call) {
  Subgraph subgraph = attribute_subgraph(call, "body");
  Strings names = subgraph.body->results;
  int length = sequence_input(call, 0).count;
  Values *outputs = NEW_ARRAY(call->cx, Values, names.count);
  for (int position = 0; position < length; position++) {
    OnnxValues arguments = map_arguments(call, position, length);
    OnnxValues results = import_subgraph(call, subgraph, call->b, arguments, position, AS_TRIP);
    for (int i = 0; i < names.count; i++)
      PUSH(call->cx, &outputs[i], expect_tensor(call->cx, results.items[i], names.items[i]));
  }
  for (int i = 0; i < names.count; i++) set_sequence(call, i, outputs[i]);
}

const Operator sequence_operators[] = {
    {"ConcatFromSequence", 11, 1, 1, TYPES_ANY, import_concat},
    {"SequenceAt", 11, 2, 2, TYPES_ANY, import_at},
    {"SequenceConstruct", 11, 1, VARIADIC, TYPES_ANY, import_construct},
    {"SequenceEmpty", 11, 0, 0, TYPES_ANY, import_empty},
    {"SequenceErase", 11, 1, 2, TYPES_ANY, import_erase},
    {"SequenceInsert", 11, 2, 3, TYPES_ANY, import_insert},
    {"SequenceLength", 11, 1, 1, TYPES_ANY, import_length},
    {"SequenceMap", 17, 1, VARIADIC, TYPES_ANY, import_map},
    {"SplitToSequence", 11, 1, 2, TYPES_ANY, import_split},
    {0},
};
