// The operators that compute nothing: they introduce a constant, or pass an item along.
#include "frontend/importer.h"

static Value *constant_from_floats(Call *call, Floats numbers) {
  Tensor *tensor = tensor_new(call->cx, TYPE_F32, SHAPE(numbers.count));
  for (int i = 0; i < numbers.count; i++) tensor_set(tensor, i, (Scalar){.f = numbers.items[i]});
  return build_constant(call->b, tensor);
}

static Value *constant_value(Call *call) {
  Builder *b = call->b;
  if (has_attribute(call, "value")) return build_constant(b, attribute_tensor(call, "value"));
  if (has_attribute(call, "sparse_value"))
    return build_constant(b, attribute_tensor(call, "sparse_value"));
  if (has_attribute(call, "value_float"))
    return build_number(b, TYPE_F32, attribute_float(call, "value_float", 0));
  if (has_attribute(call, "value_floats"))
    return constant_from_floats(call, attribute_floats(call, "value_floats"));
  if (has_attribute(call, "value_int"))
    return build_scalar(b, TYPE_I64, (Scalar){.i = attribute_int(call, "value_int", 0)});
  if (has_attribute(call, "value_ints")) {
    Ints numbers = attribute_ints(call, "value_ints");
    return build_ints(b, numbers.items, numbers.count);
  }
  if (has_attribute(call, "value_string") || has_attribute(call, "value_strings"))
    fail(call->cx, "the element type string is not supported");
  fail(call->cx, "it has no value");
}

static void import_constant(Call *call) { set_output(call, 0, constant_value(call)); }

static void import_identity(Call *call) { set_output_item(call, 0, input_item(call, 0)); }

static void import_optional(Call *call) {
  static const Item nothing = {ITEM_EMPTY_OPTIONAL};
  set_output_item(call, 0, has_input(call, 0) ? input_item(call, 0) : &nothing);
}

static bool holds_element(Call *call) {
  return has_input(call, 0) && input_item(call, 0)->kind != ITEM_EMPTY_OPTIONAL;
}

static void import_optional_has_element(Call *call) {
  set_output(call, 0, build_number(call->b, TYPE_BOOL, holds_element(call)));
}

static void import_optional_get_element(Call *call) {
  if (!holds_element(call)) fail(call->cx, "the optional is empty");
  import_identity(call);
}

const Operator plumbing_operators[] = {
    {"Constant", 1, 0, 0, TYPES_ANY, import_constant},
    {"Identity", 1, 1, 1, TYPES_ANY, import_identity},
    {"Optional", 15, 0, 1, TYPES_ANY, import_optional},
    {"OptionalGetElement", 15, 1, 1, TYPES_ANY, import_optional_get_element},
    {"OptionalHasElement", 15, 0, 1, TYPES_ANY, import_optional_has_element},
    {0},
};
