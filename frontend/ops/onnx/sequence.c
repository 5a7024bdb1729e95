// Sequences of tensors. Their length is always known at compile time, so a sequence is a list of
// Values in the importer and costs nothing at run time.
#include "frontend/importer.h"

enum { ELEMENTS_PER_NODE = 16 }; // what copying a list counts for against the limit on nodes

static Values sequence_input(Call *call, int slot) {
  const OnnxValue *value = onnx_input(call, slot);
  return expect_sequence(call->cx, value, input_name(call, slot));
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
  set_output(call, 0, build_number(call->b, TYPE_I64, sequence_input(call, 0).count));
}

static void import_insert(Call *call) {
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

static bool can_stack(Values elements) {
  for (int i = 1; i < elements.count; i++)
    if (!tensors_alike(elements.items[0], elements.items[i])) return false;
  return elements.count > 0;
}

static void import_at(Call *call) {
  Builder *b = call->b;
  Values elements = sequence_input(call, 0);
  Value *position = position_input(call, 1);
  // Stacking on every trip of a loop would be quadratic. Asking for the position unrolls it.
  if (position->constant || call->site->scope->repeats || !can_stack(elements)) {
    set_output(call, 0,
               elements.items[known_position(call, 1, elements.count, elements.count - 1)]);
    return;
  }
  position = build_reshape(b, position, SCALAR_SHAPE);
  set_output(call, 0, build_gather(b, build_stack(b, elements, 0), 0, VALUES(position)));
}

static void import_concat(Call *call) {
  Values elements = sequence_input(call, 0);
  if (!elements.count) fail(call->cx, "the sequence is empty, so the result has no shape");
  require_attribute(call, "axis");
  bool new_axis = attribute_int(call, "new_axis", 0);
  int axis = resolve_axis(call->cx, attribute_int(call, "axis", 0),
                          elements.items[0]->shape.rank + new_axis);
  set_output(call, 0, (new_axis ? build_stack : build_concat)(call->b, elements, axis));
}

// One size for every part, of which the last may be short, or a list of sizes.
static Ints split_sizes(Call *call, int64_t extent) {
  Context *cx = call->cx;
  const Tensor *split = has_input(call, 1) ? known_input(call, 1) : NULL;
  if (split && (dtype_class(split->type) != CLASS_SIGNED || split->layout.shape.rank > 1))
    fail(cx, "its split is %s, and should be an integer or a list of them",
         onnx_value_text(cx, onnx_input(call, 1)));
  bool is_list = split && split->layout.shape.rank == 1;
  int64_t each = split && !is_list ? tensor_get_int(split, 0) : 1;
  if (each < 1) fail(cx, "it cannot split into parts of %lld", (long long)each);
  int64_t count = is_list ? tensor_count(split) : ceil_div(extent, each), left = extent;
  importer_spend(call->site->importer, count);

  Ints sizes = {0};
  for (int64_t i = 0; i < count && left >= 0; i++) {
    int64_t size = is_list ? tensor_get_int(split, i) : min_i64(each, left);
    left = size < 0 ? -1 : left - size;
    PUSH(cx, &sizes, size);
  }
  if (left != 0) fail(cx, "the sizes of its parts do not add up to %lld", (long long)extent);
  return sizes;
}

// The specification ignores keepdims whenever there is a split. PyTorch writes unbind with a split
// of 1 all the same, and ONNX Runtime obliges it.
static bool splits_singly(Call *call) {
  if (!has_input(call, 1)) return true;
  const Tensor *split = known_input(call, 1);
  return split->layout.shape.rank == 0 && tensor_get_int(split, 0) == 1;
}

static void import_split(Call *call) {
  Value *x = input(call, 0);
  int axis = resolve_axis(call->cx, attribute_int(call, "axis", 0), x->shape.rank);
  Ints sizes = split_sizes(call, x->shape.dims[axis]);
  bool drops_axis = !attribute_int(call, "keepdims", 1) && splits_singly(call);
  Values elements = {0};
  int64_t start = 0;
  for (int i = 0; i < sizes.count; start += sizes.items[i++])
    PUSH(call->cx, &elements,
         drops_axis ? build_pick(call->b, x, axis, start)
                    : build_narrow(call->b, x, axis, start, sizes.items[i]));
  set_sequence(call, 0, elements);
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
