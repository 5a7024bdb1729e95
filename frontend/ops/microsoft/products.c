// Products with 8-bit weights, and the recurrent layer that is made of them.
#include "frontend/ops/onnx/quantize.h"
#include "frontend/ops/onnx/shared.h"

// C joins the sums, so it has their scale. Without a scale of its own the result is float32.
static void import_qgemm(Call *call) {
  enum { BIAS = 6 };
  static const Slots A = {0, 1, 2}, B = {3, 4, 5}, Y = {-1, 7, 8};
  Builder *b = call->b;
  Quantity x = left_factor(call, gemm_operand(call, A.codes, "A", "transA"), A);
  const Quantity w = right_factor(call, gemm_operand(call, B.codes, "B", "transB"), B);
  x.scale = scaled_by(b, x.scale, attribute_float(call, "alpha", 1));
  Value *bias = optional_input(call, BIAS);
  if (bias)
    bias = conform_broadcast(call, "C", require_type(call->cx, "C", bias, 1U << TYPE_I32),
                             SHAPE(extent_of(x.codes, 0), extent_of(w.codes, 1)));
  if (has_input(call, Y.scale) || has_input(call, Y.zero)) {
    set_output(call, 0, integer_product(call, x, w, bias, read_requantization(call, x, w, Y)));
    return;
  }
  if (bias) bias = mul(b, build_cast(b, bias, TYPE_F32), mul(b, x.scale, w.scale));
  set_output(call, 0, dequantized_product(call, x, w, bias));
}

// The inputs B and bias, multiplied and added as floats of `type`.
static void set_float_product(Call *call, Quantity x, Slots at, int bias_slot, DType type) {
  const Quantity w = right_factor(call, ranked_input(call, at.codes, "B", 1, MAX_RANK), at);
  const Extent columns = rank_of(w.codes) > 1 ? extent_of(w.codes, -1) : 1;
  Value *bias = optional_operand(call, bias_slot, "bias", type, SHAPE(columns));
  set_output(call, 0, build_cast(call->b, dequantized_product(call, x, w, bias), type));
}

static void import_matmul_integer_to_float(Call *call) {
  enum { BIAS = 6 };
  static const Slots A = {0, 2, 4}, B = {1, 3, 5};
  const Quantity x = left_factor(call, input(call, A.codes), A);
  set_float_product(call, x, B, BIAS, input(call, A.scale)->type);
}

static void import_dynamic_quantize_matmul(Call *call) {
  enum { BIAS = 4 };
  static const Slots B = {1, 2, 3};
  set_float_product(call, quantized_to_range(call->b, input(call, 0)), B, BIAS, TYPE_F32);
}

// A parameter of W or R is [directions], or [directions, 4 * H] with one for each column.
static Value *layer_parameter(Call *call, int slot, const char *name, int direction,
                              const Value *codes) {
  Value *all = ranked_input(call, slot, name, 1, 2);
  const Shape each_column = SHAPE(extent_of(input(call, LAYER_W), 0), extent_of(codes, 1));
  all = conform_shape(call, name, all, shape_range(each_column, 0, rank_of(all)));
  return parameter_along(call, name, build_pick(call->b, all, 0, direction), codes, 1);
}

static Value *dequantized_matrix(Call *call, int slot, int direction, Value *codes) {
  const bool is_w = slot == LAYER_W;
  const int scale_slot = LAYER_INPUTS + 2 * !is_w;
  require_type(call->cx, is_w ? "W" : "R", codes, TYPES_BYTE);
  Value *scale = layer_parameter(call, scale_slot, is_w ? "W_scale" : "R_scale", direction, codes);
  Value *zero = layer_parameter(call, scale_slot + 1, is_w ? "W_zero_point" : "R_zero_point",
                                direction, codes);
  return build_dequantize(call->b, (Conversion){0}, codes, scale, zero);
}

static void import_dynamic_quantize_lstm(Call *call) {
  import_layer(call, (LayerForm){CELL_LSTM, .depth_axis = 1, .decode = dequantized_matrix,
                                 .rounds_input = true});
}

const Operator microsoft_product_operators[] = {
    {"DynamicQuantizeLSTM", 1, 12, 12, 1 << TYPE_F32, import_dynamic_quantize_lstm},
    {"DynamicQuantizeMatMul", 1, 3, 5, 1 << TYPE_F32, import_dynamic_quantize_matmul},
    {"MatMulIntegerToFloat", 1, 4, 7, TYPES_BYTE, import_matmul_integer_to_float},
    {"QGemm", 1, 6, 9, TYPES_BYTE, import_qgemm},
    {0},
};
