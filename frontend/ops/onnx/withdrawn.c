// The experimental operators that ONNX withdrew in 2019, and that older conversions from Core ML
// and Caffe2 hold. Those that are forms of a current operator are in the file of its family.
#include "frontend/ops/compose.h"

static void import_scale(Call *call) {
  set_output(call, 0, scaled_by(call->b, input(call, 0), attribute_float(call, "scale", 1)));
}

static void import_image_scaler(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "input", 2, MAX_RANK), *bias = float_vector(call, "bias");
  Value *y = scaled_by(b, widened(b, x), attribute_float(call, "scale", 1));
  if (extent_of(bias, 0)) {
    bias = conform_shape(call, "bias", bias, SHAPE(extent_of(x, 1)));
    y = add(b, y, build_per_channel(b, build_cast(b, bias, y->type), x));
  }
  set_output(call, 0, build_cast(b, y, x->type));
}

// The borders are left, top, right and bottom. `scale` is a height and a width, which overrule the
// last two.
static void import_crop(Call *call) {
  Context *cx = call->cx;
  Value *x = ranked_input(call, 0, "input", 4, 4);
  Ints border = attribute_ints(call, "border"), size = attribute_ints(call, "scale");
  if (!border.count && size.count) border = (Ints){NEW_ARRAY(cx, int64_t, 4), 4};
  require_count(cx, "border", border.count, 4);
  if (size.count) require_count(cx, "scale", size.count, 2);
  for (int i = 0; i < 2; i++) {
    Extent extent = extent_of(x, 2 + i);
    Extent start = require_extent(call, "a border", extent_from(border.items[1 - i]), 0, extent);
    Extent left = extent_sub(extent, start);
    Extent kept = size.count
                      ? require_extent(call, "scale", extent_from(size.items[i]), 0, left)
                      : extent_sub(left, require_extent(call, "a border",
                                                        extent_from(border.items[3 - i]), 0, left));
    x = build_narrow(call->b, x, 2 + i, start, kept);
  }
  set_output(call, 0, x);
}

// From an attribute, or else from the input's shape or elements, followed by extra_shape.
static Shape shape_to_fill(Call *call) {
  Context *cx = call->cx;
  Shape shape = shape_of_ints(cx, attribute_ints(call, "shape"));
  if (has_input(call, 0))
    shape = attribute_flag(call, "input_as_shape", false) ? shape_input(call, 0, "the shape")
                                                          : input(call, 0)->shape;
  return shape_join(cx, shape, shape_of_ints(cx, attribute_ints(call, "extra_shape")));
}

static void import_constant_fill(Call *call) {
  DType type = attribute_dtype(call, "dtype", TYPE_F32);
  set_output(call, 0,
             build_filled(call->b, type, shape_to_fill(call), attribute_float(call, "value", 0)));
}

static void import_given_tensor_fill(Call *call) {
  Shape shape = shape_to_fill(call);
  require_fixed(call->cx, "the number of values", shape_count(shape));
  set_output(call, 0, float_array(call, "values", shape));
}

static Value *as_matrix(Call *call, int slot, const char *axis_name) {
  Value *x = input(call, slot);
  int axis = resolve_axis(call->cx, attribute_int(call, axis_name, 1), rank_of(x));
  return build_reshape(call->b, x,
                       SHAPE(extent_between(x, 0, axis), extent_between(x, axis, rank_of(x))));
}

static void import_fully_connected(Call *call) {
  Builder *b = call->b;
  Value *x = as_matrix(call, 0, "axis"), *weights = as_matrix(call, 1, "axis_w");
  Value *bias = conform_shape(call, "B", input(call, 2), SHAPE(extent_of(weights, 0)));
  set_output(call, 0, add(b, build_matmul(b, x, build_transpose(b, weights, SHAPE(1, 0))), bias));
}

// The end of one step of a GRU. The gates are the reset gate, which has done its work, the update
// gate and the candidate, all before their activations.
static void import_gru_unit(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *state = ranked_input(call, 0, "hidden_prev", 2, 3), *before = widened(b, state);
  int axis = rank_of(state) - 1;
  int64_t width = require_fixed(cx, "the hidden size", extent_of(state, axis));
  Value *gates =
      conform_shape(call, "gates", input(call, 1), shape_with(state->shape, axis, 3 * width));
  gates = widened(b, gates);
  Value *update = build_unary(b, OP_SIGMOID, build_narrow(b, gates, axis, width, width));
  Value *candidate = build_unary(b, OP_TANH, build_narrow(b, gates, axis, 2 * width, width));
  Value *after = add(b, candidate, mul(b, update, sub(b, before, candidate)));

  Value *lengths = conform_shape(call, "seq_lengths", input(call, 2), SHAPE(extent_of(state, -2)));
  lengths = build_unsqueeze(b, build_cast(b, lengths, TYPE_I64), 1);
  Value *time = conform_shape(call, "t", flattened(b, input(call, 3)), SHAPE(1));
  Value *is_running = less(b, build_cast(b, time, TYPE_I64), lengths);
  Value *ended = attribute_flag(call, "drop_states", false) ? like(b, before, 0) : before;
  set_output(call, 0, build_cast(b, choose(b, is_running, after, ended), state->type));
}

const Operator withdrawn_operators[] = {
    {"ConstantFill", 1, 0, 1, TYPES_ANY, import_constant_fill},
    {"Crop", 1, 1, 1, TYPES_ANY, import_crop},
    {"FC", 1, 3, 3, TYPES_FLOAT, import_fully_connected},
    {"GRUUnit", 1, 4, 4, TYPES_FLOAT, import_gru_unit},
    {"GivenTensorFill", 1, 0, 1, TYPES_ANY, import_given_tensor_fill},
    {"ImageScaler", 1, 1, 1, TYPES_FLOAT, import_image_scaler},
    {"Scale", 1, 1, 1, TYPES_FLOAT, import_scale},
    {0},
};
