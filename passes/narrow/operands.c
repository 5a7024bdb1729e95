#include "passes/narrow/operands.h"

#include "ir/descriptor.h"
#include "ir/shorthand.h"

#include <math.h>

// Activations

bool is_dequantized(const Value *value) {
  return value->producer && value->producer->primitive == PRIM_DEQUANTIZE;
}

bool read_grid(const Node *conversion, Grid *out) {
  const Conversion *how = &conversion->as.conversion;
  double scale = 0, zero = 0;
  if (!dtype_is_byte(how->type) ||
      !value_is_number(node_input(conversion, CONVERT_SCALE), &scale) ||
      !value_is_number(node_input(conversion, CONVERT_ZERO), &zero) || !isnormal((float)scale) ||
      scale < 0)
    return false;
  *out = (Grid){how->type, scale, codes_of_type(how->type, how->bits, (int32_t)zero)};
  return true;
}

Coded read_coded(const Value *numbers) {
  const Node *node = numbers->producer;
  Coded coded = {0};
  if (is_dequantized(numbers) && read_grid(node, &coded.grid))
    coded.codes = node_input(node, CONVERT_X);
  return coded;
}

bool grids_agree(const Grid *a, const Grid *b) {
  return a->type == b->type && a->scale == b->scale && a->codes.zero == b->codes.zero;
}

int32_t grid_code_of(const Grid *grid, double number) {
  const double code = (double)rintf((float)(number / grid->scale)) + grid->codes.zero;
  return (int32_t)fmax(grid->codes.low, fmin(code, grid->codes.high));
}

bool grid_absorb_clamp(Grid *grid, const Node *node) {
  const ScalarOp op = node_scalar_op(node);
  double low = op == OP_RELU ? 0 : -INFINITY, high = INFINITY;
  const bool clamps = op == OP_RELU ||
                      (op == OP_MAX && value_is_number(node_input(node, 1), &low)) ||
                      (op == OP_MIN && value_is_number(node_input(node, 1), &high)) ||
                      (op == OP_CLAMP && value_is_number(node_input(node, 1), &low) &&
                       value_is_number(node_input(node, 2), &high));
  if (!clamps || !(low <= high) ||
      !shape_equal(node_input(node, 0)->shape, node_output(node, 0)->shape))
    return false;
  grid->codes = (AcCodes){grid->codes.zero, grid_code_of(grid, low), grid_code_of(grid, high)};
  return true;
}

Value *build_grid_quantize(Builder *b, Value *numbers, const Grid *grid) {
  const AcCodes all = codes_of_type(grid->type, 0, 0);
  Value *codes = build_quantize(b, (Conversion){grid->type}, numbers, like(b, numbers, grid->scale),
                                build_number(b, grid->type, grid->codes.zero));
  const bool is_whole = grid->codes.low == all.low && grid->codes.high == all.high;
  return is_whole ? codes : clamped(b, codes, grid->codes.low, grid->codes.high);
}

bool node_is_clamp(const Node *node) { return grid_absorb_clamp(&(Grid){TYPE_U8, 1}, node); }

bool node_keeps_elements(const Node *node) {
  return node->primitive == PRIM_RESHAPE || node->primitive == PRIM_TRANSPOSE;
}

bool node_picks_largest(const Node *node) {
  return (node->primitive == PRIM_POOL && node->as.pool.kind == POOL_MAX) ||
         (node->primitive == PRIM_REDUCE && node->as.reduce.combine == OP_MAX &&
          node->as.reduce.expression.count == 1);
}

bool node_is_plain_sum(const Node *node) {
  return node && node->primitive == PRIM_REDUCE && node->as.reduce.combine == OP_ADD &&
         node->as.reduce.expression.count == 1;
}

bool op_combines_codes(ScalarOp op) {
  return op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_MAX || op == OP_MIN;
}

// Weights

static Value *behind_float_cast(const Value *value) {
  const bool is_cast = node_scalar_op(value->producer) == OP_CAST &&
                       dtype_is_float(node_input(value->producer, 0)->type);
  return is_cast ? behind_float_cast(node_input(value->producer, 0)) : (Value *)value;
}

bool has_narrow_source(const Value *weights) {
  const Value *source = behind_float_cast(weights);
  return is_dequantized(source) || (source != weights && dtype_is_half(source->type));
}

static bool is_transposed_conv(const Node *node) {
  return node->primitive == PRIM_CONV && node->as.conv.transposed;
}

// Its weights are [channels, filters of a group, ...], and a channel may be a whole group.
static Value *by_spread_filter(Builder *b, const Node *conv, Shape weights, Value *parameter) {
  const int64_t groups = conv->as.conv.groups;
  Shape filters = shape_with(shape_filled(weights.rank, 1), 1, weights.dims[1]);
  if (weights.dims[0] == groups) filters.dims[0] = groups;
  if (!shape_broadcasts_to(parameter->shape, filters)) return NULL;
  return build_broadcast(b, parameter, shape_with(filters, 0, groups));
}

// A parameter with one number, or one for each column in order; or NULL.
static Value *by_column(Builder *b, const Node *product, const Value *weights, Value *parameter) {
  double number = 0;
  if (value_is_number(parameter, &number)) return like(b, parameter, number);
  if (is_transposed_conv(product)) return by_spread_filter(b, product, weights->shape, parameter);
  const int rank = weights->shape.rank, axis = product->primitive == PRIM_CONV ? 0 : rank - 1;
  const Shape columns = shape_with(shape_filled(rank, 1), axis, weights->shape.dims[axis]);
  if (!shape_broadcasts_to(parameter->shape, columns)) return NULL;
  return build_reshape(b, parameter, SHAPE(1, shape_count(parameter->shape)));
}

static Value *folded_if_known(Builder *b, Value *value) {
  return value_is_foldable(value) ? build_folded(b, value) : value;
}

const char *read_narrow_weights(Builder *b, const Node *product, int slot, NarrowWeights *out) {
  Value *source = behind_float_cast(node_input(product, slot));
  if (!is_dequantized(source)) {
    *out = (NarrowWeights){dtype_is_half(source->type) ? build_folded(b, source) : NULL};
    return out->codes ? NULL : "its weights are not quantised";
  }
  const Node *node = source->producer;
  const Conversion *how = &node->as.conversion;
  if (!dtype_is_byte(how->type)) return "its weights have more than 8 bits";
  *out = (NarrowWeights){folded_if_known(b, node_input(node, CONVERT_X)),
                         folded_if_known(b, behind_float_cast(node_input(node, CONVERT_SCALE))),
                         folded_if_known(b, node_input(node, CONVERT_ZERO)), how->bits};
  if (!out->codes->constant) out->bits = 0;
  if (how->block && out->scale->shape.dims[how->axis] != 1) {
    out->block = how->block;
    const bool suits = product->primitive == PRIM_MATMUL && source->shape.rank == 2;
    return suits && how->axis == 0 ? NULL
                                   : "its weights' blocks do not run down a matrix's columns";
  }
  out->scale = by_column(b, product, source, out->scale);
  out->zero = by_column(b, product, source, out->zero);
  return out->scale && out->zero ? NULL : "its weights' scale changes within a column";
}

const char *narrow_weights_text(Context *cx, const NarrowWeights *weights) {
  const char *type = weights->bits ? "int4" : dtype_name(weights->codes->type);
  if (!weights->block) return pool_format(cx, "%s weights", type);
  return pool_format(cx, "%s weights in blocks of %lld", type, (long long)weights->block);
}

// The same numbers from 0 to 15.
static Value *unsigned_nibbles(Builder *b, Value *codes) {
  enum { SIGN = 8 };
  if (codes->type == TYPE_U8) return codes;
  return build_cast(b, offset_by(b, codes, SIGN), TYPE_U8);
}

static Value *with_rows_paired(Builder *b, Value *matrix) {
  const Shape more = SHAPE(extent_mod(matrix->shape.dims[0], 2), 0);
  matrix = build_pad(b, matrix, SHAPE(0, 0), more, like(b, matrix, 0));
  return build_move_axis(b, build_packed_nibbles(b, build_move_axis(b, matrix, 0, 1)), 0, 1);
}

void give_weights(Builder *b, Primitive product, NarrowWeights weights, Value **inputs,
                  Quantization *quantization) {
  if (product == PRIM_MATMUL && weights.codes->shape.rank != 2) weights.bits = 0;
  if (weights.bits) {
    weights.codes = unsigned_nibbles(b, weights.codes);
    weights.zero = unsigned_nibbles(b, weights.zero);
    if (product == PRIM_MATMUL) weights.codes = with_rows_paired(b, weights.codes);
  }
  inputs[NARROW_WEIGHTS] = weights.codes;
  inputs[NARROW_SCALE] = weights.scale;
  inputs[NARROW_ZERO] = weights.zero;
  quantization->bits = weights.bits;
  quantization->block = weights.block;
}
