// The operators that look up labels, categories and columns.
#include "frontend/ops/ml/estimator.h"

// The indices are taken as one list. A vector of data counts as one row.
static void import_array_feature_extractor(Call *call) {
  Builder *b = call->b;
  Value *x = moved_input(call);
  if (rank_of(x) == 0) fail(call->cx, "X is a scalar, and must have an axis");
  if (rank_of(x) == 1) x = build_unsqueeze(b, x, 0);
  set_moved_output(call, take(b, x, rank_of(x) - 1, flattened(b, index_input(call, 1, "Y"))));
}

static void import_one_hot_encoder(Call *call) {
  Builder *b = call->b;
  if (attribute_strings(call, "cats_strings").count)
    fail(call->cx, "its categories are strings; " STRINGS_ADVICE);
  require_attribute(call, "cats_int64s");
  Value *x = build_cast(b, input(call, 0), TYPE_I64);
  int axis = rank_of(x);
  Value *is_hot = equal(b, build_unsqueeze(b, x, axis), int_vector(call, "cats_int64s"));
  if (!attribute_flag(call, "zeros", true))
    build_check(b, build_reduce(b, OP_MAX, is_hot, axis_bit(axis)),
                "an element is none of the known categories");
  set_output(call, 0, build_cast(b, is_hot, TYPE_F32));
}

// A LabelEncoder's "keys" or "values".
static Value *encoder_list(Call *call, const char *stem) {
  Context *cx = call->cx;
  const char *floats = pool_format(cx, "%s_floats", stem),
             *ints = pool_format(cx, "%s_int64s", stem);
  if (has_attribute(call, floats)) return float_vector(call, floats);
  if (has_attribute(call, ints)) return int_vector(call, ints);
  const char *name = pool_format(cx, "%s_tensor", stem);
  if (has_attribute(call, name))
    return flattened(call->b, named_constant(call, name, attribute_tensor(call, name)));
  if (has_attribute(call, pool_format(cx, "%s_strings", stem)) || call->opset < 2)
    fail(cx, "its %s are strings; " STRINGS_ADVICE, stem);
  fail(cx, "it has no %s", stem);
}

static Value *encoder_default(Call *call, DType type) {
  Builder *b = call->b;
  const Tensor *given = attribute_tensor(call, "default_tensor");
  if (given && tensor_count(given) != 1) fail(call->cx, "default_tensor must be one number");
  if (given) return build_cast(b, build_scalar(b, given->type, tensor_get(given, 0)), type);
  if (dtype_is_float(type))
    return build_number(b, type, attribute_float(call, "default_float", -0.0));
  return build_cast(b, integer(b, attribute_int(call, "default_int64", -1)), type);
}

// For each element of `x`, the position of the last of the sorted keys that is no greater, or 0.
static Value *binary_search(Builder *b, Value *keys, Value *x) {
  int64_t count = shape_number(&keys->shape, 0), stride = 1;
  while (2 * stride < count) stride *= 2;
  Value *found = integer(b, 0), *last = integer(b, count - 1);
  for (; stride > 0; stride /= 2) {
    Value *probe = build_binary(b, OP_MIN, add(b, found, integer(b, stride)), last);
    found = choose(b, at_most(b, build_gather(b, keys, 0, VALUES(probe)), x), probe, found);
  }
  return found;
}

// Of keys that repeat, the last counts. A NaN key, which sorts after all others, matches any NaN.
static Value *looked_up(Builder *b, Value *keys, Value *values, Value *fallback, Value *x) {
  int64_t count = shape_number(&keys->shape, 0);
  if (count == 0) return build_broadcast(b, fallback, x->shape);
  Value *order = build_sort(b, keys, 0, count, false);
  keys = build_gather(b, keys, 0, VALUES(order));
  values = build_gather(b, values, 0, VALUES(order));
  Value *at = binary_search(b, keys, x);
  Value *is_known = equal(b, build_gather(b, keys, 0, VALUES(at)), x);
  Value *y = choose(b, is_known, build_gather(b, values, 0, VALUES(at)), fallback);
  if (!dtype_is_float(x->type)) return y;
  Value *has_nan_key = build_unary(b, OP_IS_NAN, build_pick(b, keys, 0, count - 1));
  Value *for_nan = choose(b, has_nan_key, build_pick(b, values, 0, count - 1), fallback);
  return choose(b, build_unary(b, OP_IS_NAN, x), for_nan, y);
}

static void import_label_encoder(Call *call) {
  Value *keys = encoder_list(call, "keys"), *values = encoder_list(call, "values");
  require_shape(call->cx, "the list of values", values, keys->shape);
  Value *x = input(call, 0);
  if (x->type != keys->type)
    fail(call->cx, "X is %s, and its keys are %s", dtype_name(x->type), dtype_name(keys->type));
  set_output(call, 0, looked_up(call->b, keys, values, encoder_default(call, values->type), x));
}

// A map from labels to scores can only be an output of the model, where the scores stand for it.
static void import_zip_map(Call *call) {
  Value *scores = ranked_input(call, 0, "X", 1, 2);
  int64_t labels = class_count(call, "classlabels_int64s");
  scores = conform_shape(call, "X", scores, shape_with(scores->shape, rank_of(scores) - 1, labels));
  note(call->cx, "%s gives a tensor in place of its maps, with a column for each label in order",
       call->cx->place);
  set_output(call, 0, scores);
}

const Operator ml_lookup_operators[] = {
    {"ArrayFeatureExtractor", 1, 2, 2, TYPES_ANY, import_array_feature_extractor},
    {"LabelEncoder", 1, 1, 1, TYPES_NUMBER, import_label_encoder},
    {"OneHotEncoder", 1, 1, 1, TYPES_NUMBER, import_one_hot_encoder},
    {"ZipMap", 1, 1, 1, TYPES_FLOAT, import_zip_map},
    {0},
};
