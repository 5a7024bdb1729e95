// Builders for conversions between numbers and codes, and for arithmetic on codes.
#include "ir/narrow.h"

#include "ir/descriptor.h"
#include "ir/evaluate.h"
#include "ir/shorthand.h"

enum { NIBBLE_BITS = 4, NIBBLE_MASK = 15, NIBBLE_SIGN = 8 };
enum { MOST_UNFOLDED_NODES = 32 };

AcCodes codes_of_type(DType type, int bits, int32_t zero) {
  if (bits == 0) bits = 8 * dtype_size(type);
  const int32_t low = dtype_class(type) == CLASS_SIGNED ? -(1 << (bits - 1)) : 0;
  return (AcCodes){zero, low, low + (1 << bits) - 1};
}

static Value *build_conversion(Builder *b, Primitive primitive, Conversion how, Value *x,
                               Value *scale, Value *zero) {
  if (!zero) zero = build_filled(b, how.type, how.block ? scale->shape : SCALAR_SHAPE, 0);
  return build_node(b, primitive, &(Attributes){.conversion = how}, VALUES(x, scale, zero))
      .items[0];
}

Value *build_quantize(Builder *b, Conversion how, Value *x, Value *scale, Value *zero) {
  return build_conversion(b, PRIM_QUANTIZE, how, x, scale, zero);
}

Value *build_dequantize(Builder *b, Conversion how, Value *codes, Value *scale, Value *zero) {
  how.type = codes->type;
  return build_conversion(b, PRIM_DEQUANTIZE, how, codes, scale, zero);
}

static int add_with_number(Context *cx, Expression *e, ScalarOp op, int term, uint64_t number) {
  const int constant = expression_add(cx, e, (Term){OP_CONSTANT, TYPE_U16, .constant.u = number});
  return expression_add(cx, e, (Term){op, TYPE_U16, {term, constant}});
}

// It is one map with a wider result, which is what keeps the builder from folding it.
Value *build_unpacked_nibbles(Builder *b, Value *bytes, DType type) {
  Context *cx = b->graph->cx;
  const int last = bytes->shape.rank - 1;
  Attributes as = {.map = {0}};
  const int byte = expression_add(cx, &as.map, (Term){OP_INPUT, TYPE_U8, {0}});
  const int shift = expression_add(cx, &as.map, (Term){OP_INPUT, TYPE_U16, {1}});
  int code = expression_add(cx, &as.map, (Term){OP_CAST, TYPE_U16, {byte}});
  code = expression_add(cx, &as.map, (Term){OP_SHIFT_RIGHT, TYPE_U16, {code, shift}});
  code = add_with_number(cx, &as.map, OP_BIT_AND, code, NIBBLE_MASK);
  if (dtype_class(type) == CLASS_SIGNED) {
    code = add_with_number(cx, &as.map, OP_BIT_XOR, code, NIBBLE_SIGN);
    add_with_number(cx, &as.map, OP_SUB, code, NIBBLE_SIGN);
  }
  Value *shifts = build_cast(b, build_ints(b, (int64_t[]){0, NIBBLE_BITS}, 2), TYPE_U16);
  Value *pairs =
      build_node(b, PRIM_MAP, &as, VALUES(build_unsqueeze(b, bytes, last + 1), shifts)).items[0];
  return build_reshape(b, build_cast(b, pairs, type),
                       shape_with(bytes->shape, last, extent_mul(bytes->shape.dims[last], 2)));
}

Value *build_packed_nibbles(Builder *b, Value *codes) {
  const int last = codes->shape.rank - 1;
  const Shape bytes = shape_with(codes->shape, last, extent_div(codes->shape.dims[last], 2));
  Value *pairs =
      build_reshape(b, build_cast(b, codes, TYPE_U8), shape_join(b->graph->cx, bytes, SHAPE(2)));
  Value *low = build_with_number(b, OP_BIT_AND, build_pick(b, pairs, last + 1, 0), NIBBLE_MASK);
  Value *high = build_with_number(b, OP_SHIFT_LEFT, build_pick(b, pairs, last + 1, 1), NIBBLE_BITS);
  return build_binary(b, OP_BIT_OR, low, high);
}

Value *build_centered(Builder *b, Value *codes, int32_t zero) {
  return offset_by(b, build_cast(b, codes, TYPE_I32), -zero);
}

Value *build_requantized(Builder *b, Value *sums, Value *factor, AcCodes codes, DType type) {
  Value *rescaled = build_binary(b, OP_RESCALE, sums, build_bitcast(b, factor, TYPE_I32));
  // A clamp of integers would be printed in 64 bits.
  Value *raised = build_with_number(b, OP_MAX, offset_by(b, rescaled, codes.zero), codes.low);
  return build_cast(b, build_with_number(b, OP_MIN, raised, codes.high), type);
}

Value *build_code_sum(Builder *b, Value *x, Value *y, const AcCodeSum *sum, DType type) {
  const Values terms = y ? build_conform_all(b, VALUES(x, y), 0) : values_of_one(b->graph->cx, x);
  return build_node(b, PRIM_CODE_SUM, &(Attributes){.code_sum = {type, *sum}}, terms).items[0];
}

static void absorb_zero(Value **zero, int32_t *fixed_zero) {
  double number = 0;
  if (!*zero || !value_is_number(*zero, &number)) return;
  *fixed_zero = (int32_t)number;
  *zero = NULL;
}

static void settle_parameters(Builder *b, Quantization *q, Value **in, Extent columns) {
  absorb_zero(&in[NARROW_ZERO], &q->weight_zero);
  absorb_zero(&in[NARROW_X_ZERO], &q->input_zero);
  for (int slot = NARROW_SCALE; slot <= NARROW_ZERO && !q->block; slot++) {
    if (!in[slot]) continue;
    Value *row = build_reshape(b, in[slot], SHAPE(1, shape_count(in[slot]->shape)));
    in[slot] = build_broadcast(b, row, SHAPE(1, columns));
  }
}

Value *build_narrow_matmul(Builder *b, MatmulAttributes how, Value *const *inputs) {
  Value **in = pool_copy(b->graph->cx, inputs, NARROW_INPUTS, sizeof(Value *));
  Value *x = in[NARROW_X], *w = in[NARROW_WEIGHTS];
  if (!how.quantization.bits) {
    const int x_axis = x->shape.rank - 1, w_axis = w->shape.rank - 2;
    const Extent depth = extent_preferred(x->shape.dims[x_axis], w->shape.dims[w_axis]);
    const Values factors = build_conform_all(
        b, VALUES(build_conform_axis(b, x, x_axis, depth), build_conform_axis(b, w, w_axis, depth)),
        axes_between(0, 2));
    in[NARROW_X] = factors.items[0];
    in[NARROW_WEIGHTS] = factors.items[1];
  }
  settle_parameters(b, &how.quantization, in, w->shape.dims[w->shape.rank - 1]);
  return build_node(b, PRIM_NARROW_MATMUL, &(Attributes){.matmul = how},
                    (Values){in, NARROW_INPUTS})
      .items[0];
}

Value *build_narrow_conv(Builder *b, ConvAttributes how, Value *const *inputs) {
  Value **in = pool_copy(b->graph->cx, inputs, NARROW_INPUTS, sizeof(Value *));
  const Extent *dims = in[NARROW_WEIGHTS]->shape.dims;
  settle_parameters(b, &how.quantization, in,
                    how.transposed ? extent_mul(dims[1], how.groups) : dims[0]);
  return build_node(b, PRIM_NARROW_CONV, &(Attributes){.conv = how}, (Values){in, NARROW_INPUTS})
      .items[0];
}

static bool is_foldable_within(const Value *value, int *nodes_left) {
  const Node *node = value->producer;
  if (!node) return value->constant;
  const Descriptor *d = node_descriptor(node);
  if (--*nodes_left < 0 || shape_varies(value->shape) || d->follows_trips ||
      !(d->view || d->elementwise || d->widens_codes))
    return false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (!is_foldable_within(node_input(node, slot), nodes_left)) return false;
  return true;
}

bool value_is_foldable(const Value *value) {
  return is_foldable_within(value, &(int){MOST_UNFOLDED_NODES});
}

static Value *fold_all(Builder *b, Value *value) {
  if (value->constant) return value;
  Context *cx = b->graph->cx;
  const Node *node = value->producer;
  Values sources = {0};
  Tensors inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    PUSH(cx, &sources, fold_all(b, node_input(node, slot)));
    PUSH(cx, &inputs, sources.items[slot]->constant);
  }
  return value_derive(cx, build_constant(b, evaluate_node(cx, node, inputs).items[0]), sources);
}

Value *build_folded(Builder *b, Value *value) {
  return value_is_foldable(value) ? fold_all(b, value) : NULL;
}
