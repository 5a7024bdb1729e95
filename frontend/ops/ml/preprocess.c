// The operators that prepare features: scaling, imputing, normalising, binarising and joining.
#include "frontend/ops/ml/estimator.h"

#include <math.h>

// A parameter with one number for all of the last axis, or one for each feature along it.
static Value *per_feature(Call *call, const char *name, Value *vector, const Value *x) {
  int64_t count = shape_number(&vector->shape, 0);
  int64_t features = count == 1 ? 1 : feature_count(call, x);
  if (count != features)
    fail(call->cx, "%s has %lld values, and X has %lld features", name, (long long)count,
         (long long)features);
  return build_cast(call->b, vector, x->type);
}

// The models compute in float32, and so does what prepares for them, unless it is given float64.
static Value *real_input(Call *call, int highest_rank) {
  Value *x = ranked_input(call, 0, "X", 1, highest_rank);
  return x->type == TYPE_F64 ? x : build_cast(call->b, x, TYPE_F32);
}

static void import_scaler(Call *call) {
  Builder *b = call->b;
  Value *x = real_input(call, MAX_RANK);
  if (has_attribute(call, "offset"))
    x = sub(b, x, per_feature(call, "offset", float_vector(call, "offset"), x));
  if (has_attribute(call, "scale"))
    x = mul(b, x, per_feature(call, "scale", float_vector(call, "scale"), x));
  set_output(call, 0, build_cast(b, x, TYPE_F32));
}

static Value *is_missing(Call *call, Value *x) {
  Builder *b = call->b;
  if (!dtype_is_float(x->type)) {
    Value *mark = integer(b, attribute_int(call, "replaced_value_int64", 0));
    return equal(b, build_cast(b, x, TYPE_I64), mark);
  }
  double mark = attribute_float(call, "replaced_value_float", 0);
  return isnan(mark) ? build_unary(b, OP_IS_NAN, x) : equal(b, x, like(b, x, mark));
}

static void import_imputer(Call *call) {
  Value *x = ranked_input(call, 0, "X", 1, MAX_RANK);
  bool is_float = dtype_is_float(x->type);
  const char *name = is_float ? "imputed_value_floats" : "imputed_value_int64s";
  require_attribute(call, name);
  Value *fill = per_feature(call, name, (is_float ? float_vector : int_vector)(call, name), x);
  set_output(call, 0, choose(call->b, is_missing(call, x), fill, x));
}

static Value *row_norms(Call *call, Value *x) {
  enum { NORM_MAX, NORM_L1, NORM_L2 };
  Builder *b = call->b;
  Axes row = axis_bit(rank_of(x) - 1);
  switch (ATTRIBUTE_CHOICE(call, "norm", "MAX", "L1", "L2")) {
  case NORM_MAX: return build_reduce(b, OP_MAX, x, row);
  case NORM_L1: return build_reduce(b, OP_ADD, build_unary(b, OP_ABS, x), row);
  default: return build_unary(b, OP_SQRT, build_reduce(b, OP_ADD, mul(b, x, x), row));
  }
}

static void import_normalizer(Call *call) {
  Builder *b = call->b;
  Value *x = real_input(call, 2);
  set_output(call, 0, build_cast(b, divide_unless_zero(b, x, row_norms(call, x)), TYPE_F32));
}

static void import_binarizer(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0), *real = as_real(b, x);
  Value *threshold = like(b, real, attribute_float(call, "threshold", 0));
  set_output(call, 0, build_cast(b, less(b, threshold, real), x->type));
}

// An input is cut, or extended with zeros, to the width that is listed for it.
static void import_feature_vectorizer(Call *call) {
  enum { MAX_WIDTH = 1 << 24 };
  Builder *b = call->b;
  Ints widths = attribute_ints(call, "inputdimensions");
  if (widths.count) require_count(call->cx, "inputdimensions", widths.count, call->input_count);
  Values parts = {0};
  for (int slot = 0; slot < call->input_count; slot++) {
    Value *part = build_cast(b, sample_rows(call, slot), TYPE_F32);
    int64_t width = widths.count ? widths.items[slot] : feature_count(call, part);
    require_range(call->cx, "an input's width", width, 0, MAX_WIDTH);
    PUSH(call->cx, &parts, fitted(b, part, 1, width, 0));
  }
  set_output(call, 0, build_concat(b, parts, 1));
}

const Operator ml_preprocess_operators[] = {
    {"Binarizer", 1, 1, 1, TYPES_NUMBER, import_binarizer},
    {"FeatureVectorizer", 1, 1, VARIADIC, TYPES_NUMBER, import_feature_vectorizer},
    {"Imputer", 1, 1, 1, TYPES_NUMBER, import_imputer},
    {"Normalizer", 1, 1, 1, TYPES_NUMBER, import_normalizer},
    {"Scaler", 1, 1, 1, TYPES_NUMBER, import_scaler},
    {0},
};
