// Constant, whose value may be in any one of several attributes.
#include "frontend/ops/arguments.h"

static Value *constant_value(Call *call) {
  Builder *b = call->b;
  if (has_attribute(call, "sparse_value"))
    return build_constant(b, attribute_tensor(call, "sparse_value"));
  if (has_attribute(call, "value_float"))
    return build_number(b, TYPE_F32, attribute_float(call, "value_float", 0));
  if (has_attribute(call, "value_floats"))
    return build_constant(b, float_vector(call, "value_floats")->constant);
  if (has_attribute(call, "value_int"))
    return build_scalar(b, TYPE_I64, (Scalar){.i = attribute_int(call, "value_int", 0)});
  if (has_attribute(call, "value_ints")) {
    Ints numbers = attribute_ints(call, "value_ints");
    return build_ints(b, numbers.items, numbers.count);
  }
  if (has_attribute(call, "value_string") || has_attribute(call, "value_strings"))
    fail(call->cx, "the element type string is not supported; " STRINGS_ADVICE);
  fail(call->cx, "it has no value");
}

static void import_constant(Call *call) {
  if (has_attribute(call, "value"))
    set_attribute_output(call, 0, "value");
  else
    set_output(call, 0, constant_value(call));
}

const Operator constant_operators[] = {
    {"Constant", 1, 0, 0, TYPES_ANY, import_constant},
    {0},
};
