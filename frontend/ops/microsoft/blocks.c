// Weights of 2, 4 or 8 bits, with a scale and a zero point for each block along one axis. Codes of
// fewer than 8 bits fill bytes from the low end, and the zero points may too.
#include "frontend/ops/onnx/quantize.h"

enum { BYTE_BITS = 8, LEAST_BLOCK = 16 };

static int read_bits(Call *call) {
  const int64_t bits = attribute_int(call, "bits", NIBBLE_BITS);
  if (bits != 2 && bits != NIBBLE_BITS && bits != BYTE_BITS)
    fail(call->cx, "bits is %lld, but must be 2, 4 or 8", (long long)bits);
  return (int)bits;
}

static int64_t read_block(Call *call) {
  const int64_t block = attribute_within(call, "block_size", 128, LEAST_BLOCK, MAX_PARAMETER);
  if (block & (block - 1))
    fail(call->cx, "block_size is %lld, but must be a power of two", (long long)block);
  return block;
}

static int middle_code(int bits) { return 1 << (bits - 1); }
static Extent bytes_for(Extent codes, int bits) { return extent_ceil_div(codes, BYTE_BITS / bits); }

// [..., n] bytes of 2-bit codes as [..., 2 * n] bytes of 4-bit ones.
static Value *spread_to_nibbles(Builder *b, Value *bytes) {
  const int last = rank_of(bytes) - 1;
  Value *shifts = build_cast(b, build_ints(b, (int64_t[]){0, NIBBLE_BITS}, 2), TYPE_U8);
  Value *halves = build_binary(b, OP_SHIFT_RIGHT, build_unsqueeze(b, bytes, last + 1), shifts);
  Value *low = build_with_number(b, OP_BIT_AND, halves, 0x3);
  Value *high =
      build_with_number(b, OP_SHIFT_LEFT, build_with_number(b, OP_BIT_AND, halves, 0xc), 2);
  return build_reshape(b, build_binary(b, OP_BIT_OR, low, high),
                       shape_with(bytes->shape, last, extent_mul(extent_of(bytes, last), 2)));
}

// The first `count` codes of each row of bytes, as uint8.
static Value *unpacked(Builder *b, Value *bytes, int bits, Extent count) {
  if (bits < NIBBLE_BITS) bytes = spread_to_nibbles(b, bytes);
  Value *codes = bits == BYTE_BITS ? bytes : build_unpacked_nibbles(b, bytes, TYPE_U8);
  return build_narrow(b, codes, rank_of(codes) - 1, 0, count);
}

// MatMulNBits

enum { SLOT_A, SLOT_B, SLOT_SCALES, SLOT_ZEROS, SLOT_GROUPS, SLOT_BIAS };

// Each tensor has a row for each column of the product.
typedef struct {
  int bits;
  int64_t depth, columns, block, blocks;
  Value *bytes, *scale;
  Value *zero; // uint8 or floats; NULL for the middle code
} BlockWeights;

// Older files have these tensors flat.
static Value *row_per_column(Call *call, int slot, const char *name, TypeSet types, Shape shape) {
  Value *x = require_type(call->cx, name, input(call, slot), types);
  if (shape_count(x->shape) != shape_count(shape) ||
      (rank_of(x) > 1 && extent_of(x, 0) != shape.dims[0]))
    require_shape(call->cx, name, x, shape);
  return build_reshape(call->b, x, shape);
}

static Value *read_zeros(Call *call, const BlockWeights *w) {
  if (!has_input(call, SLOT_ZEROS)) return NULL;
  const bool are_packed = input(call, SLOT_ZEROS)->type == TYPE_U8;
  const Shape shape = SHAPE(w->columns, are_packed ? bytes_for(w->blocks, w->bits) : w->blocks);
  Value *zero = row_per_column(call, SLOT_ZEROS, "zero_points", TYPES_FLOAT | 1 << TYPE_U8, shape);
  if (!are_packed) return zero;
  zero = unpacked(call->b, zero, w->bits, w->blocks);
  return value_is_foldable(zero) ? build_folded(call->b, zero) : zero;
}

static BlockWeights read_weights(Call *call) {
  require_attribute(call, "block_size");
  BlockWeights w = {read_bits(call), .block = read_block(call)};
  w.depth = attribute_count(call, "K");
  w.columns = attribute_count(call, "N");
  w.blocks = ceil_div(w.depth, w.block);
  w.bytes = row_per_column(call, SLOT_B, "B", 1 << TYPE_U8,
                           SHAPE(w.columns, bytes_for(w.blocks * w.block, w.bits)));
  w.scale = row_per_column(call, SLOT_SCALES, "scales", TYPES_FLOAT, SHAPE(w.columns, w.blocks));
  w.zero = read_zeros(call, &w);
  return w;
}

static Value *transposed(Builder *b, Value *matrix) {
  return matrix ? build_move_axis(b, matrix, 0, 1) : NULL;
}

static Value *narrow_product(Call *call, Value *x, const BlockWeights *w, Value *bias) {
  enum { ACCURACY_OF_INT8 = 4 };
  Builder *b = call->b;
  const int held_bits = w->bits == BYTE_BITS ? BYTE_BITS : NIBBLE_BITS;
  const Quantization q = {.bits = held_bits % BYTE_BITS,
                          .block = w->block,
                          .rounds_input =
                              attribute_int(call, "accuracy_level", 0) == ACCURACY_OF_INT8,
                          .weight_zero = w->zero ? 0 : middle_code(w->bits)};
  Value *bytes = w->bits < held_bits ? spread_to_nibbles(b, w->bytes) : w->bytes;
  bytes = build_narrow(b, bytes, 1, 0, bytes_for(w->depth, held_bits));
  Value *in[NARROW_INPUTS] = {
      x, transposed(b, bytes),
      bias, [NARROW_SCALE] = transposed(b, w->scale), [NARROW_ZERO] = transposed(b, w->zero)};
  return build_narrow_matmul(b, (MatmulAttributes){.quantization = q}, in);
}

// Which block each of B's rows takes its parameters from. It is left to the run, since folding
// would store a scale for every weight.
static Value *blocks_of_rows(Call *call, const BlockWeights *w) {
  Builder *b = call->b;
  if (!has_input(call, SLOT_GROUPS))
    return build_copy(b, divide(b, build_iota(b, 1, 0, w->depth), integer(b, w->block)));
  Value *groups = index_input(call, SLOT_GROUPS, "g_idx");
  if (!shape_equal(groups->shape, SHAPE(w->blocks * w->block)))
    require_shape(call->cx, "g_idx", groups, SHAPE(w->depth));
  return build_copy(b, build_narrow(b, groups, 0, 0, w->depth));
}

// For what a narrow product cannot say: rows in any order, and zero points between the codes.
static Value *plain_product(Call *call, Value *x, const BlockWeights *w, Value *bias) {
  Builder *b = call->b;
  const Values blocks = VALUES(blocks_of_rows(call, w));
  Value *scale = widened(b, build_gather(b, w->scale, 1, blocks));
  Value *zero = w->zero ? build_cast(b, build_gather(b, w->zero, 1, blocks), scale->type)
                        : like(b, scale, middle_code(w->bits));
  Value *codes = build_cast(b, unpacked(b, w->bytes, w->bits, w->depth), scale->type);
  Value *weights = build_cast(b, mul(b, sub(b, codes, zero), scale), x->type);
  Value *y = build_matmul(b, x, transposed(b, weights));
  return bias ? add(b, y, bias) : y;
}

static void import_matmul_nbits(Call *call) {
  Builder *b = call->b;
  const BlockWeights w = read_weights(call);
  Value *x = ranked_input(call, SLOT_A, "A", 1, MAX_RANK);
  const int last = rank_of(x) - 1;
  x = conform_shape(call, "A", x, shape_with(x->shape, last, w.depth));
  Value *bias = optional_operand(call, SLOT_BIAS, "bias", x->type, SHAPE(w.columns));
  Value *rows = last ? x : build_unsqueeze(b, x, 0);
  const bool is_narrow = !has_input(call, SLOT_GROUPS) && (!w.zero || w.zero->type == TYPE_U8);
  Value *y = (is_narrow ? narrow_product : plain_product)(call, rows, &w, bias);
  set_output(call, 0, build_reshape(b, y, shape_with(x->shape, last, w.columns)));
}

// GatherBlockQuantized, which gathers first and unpacks only what it has gathered.

enum { SLOT_DATA, SLOT_INDICES };

// int64 indices that count from the start.
static Value *plain_indices(Builder *b, Value *indices, Extent extent) {
  indices = build_cast(b, indices, TYPE_I64);
  indices =
      choose(b, less(b, indices, integer(b, 0)), add(b, indices, size_value(b, extent)), indices);
  build_check(b, within_extent(b, indices, 0, extent_sub(extent, 1)), "an index is out of range");
  return indices;
}

// The row-major position in `table` of each element that a gather would take from it.
static Value *gathered_positions(Builder *b, const Value *table, int axis, Value *indices) {
  const int rank = rank_of(table), added = rank_of(indices) - 1;
  Value *position = NULL;
  for (int i = 0; i < rank; i++) {
    const Extent extent = extent_of(table, i);
    Value *along = i == axis ? placed_at(b, plain_indices(b, indices, extent), axis, rank + added)
                             : build_iota(b, rank + added, i < axis ? i : i + added, extent);
    position =
        accumulate(b, position, mul(b, along, size_value(b, extent_between(table, i + 1, rank))));
  }
  return position;
}

// Whole bytes are gathered where rows end with them. Otherwise each code is found by itself.
static Value *gathered_nibbles(Builder *b, Codes table, int axis, Value *indices) {
  if (!table.bytes) return take(b, table.codes, axis, indices);
  const DType type = table.codes->type;
  if (rank_of(table.bytes) == rank_of(table.codes) && axis < rank_of(table.codes) - 1)
    return build_unpacked_nibbles(b, take(b, table.bytes, axis, indices), type);
  Value *positions = gathered_positions(b, table.codes, axis, indices);
  Value *bytes = take(b, flattened(b, table.bytes), 0, build_with_number(b, OP_DIV, positions, 2));
  const int last = rank_of(bytes);
  Value *pairs = build_unpacked_nibbles(b, build_unsqueeze(b, bytes, last), type);
  Value *is_high = build_cast(b, build_with_number(b, OP_BIT_AND, positions, 1), TYPE_BOOL);
  return choose(b, is_high, build_pick(b, pairs, last, 1), build_pick(b, pairs, last, 0));
}

typedef struct {
  Codes data, zero;
  Value *scale, *indices;
  int bits, gather_axis, quantize_axis;
  int64_t block;
  Shape codes; // the table's, unpacked
} BlockTable;

// uint8 holds packed codes along its last axis, where int4 and uint4 count the codes themselves.
static BlockTable read_table(Call *call) {
  Context *cx = call->cx;
  BlockTable t = {codes_input(call, SLOT_DATA), optional_codes(call, SLOT_ZEROS)};
  const int rank = rank_of(require_rank(cx, "data", t.data.codes, 1, MAX_RANK));
  t.indices = index_input(call, SLOT_INDICES, "indices");
  t.bits = read_bits(call);
  t.block = read_block(call);
  t.gather_axis = resolve_axis(cx, attribute_int(call, "gather_axis", 0), rank);
  t.quantize_axis = resolve_axis(cx, attribute_int(call, "quantize_axis", 1), rank);
  t.codes = t.data.codes->shape;
  if (t.data.bits) {
    require_range(cx, "bits", t.bits, NIBBLE_BITS, NIBBLE_BITS);
  } else {
    if (t.quantize_axis != rank - 1 || t.gather_axis == rank - 1)
      fail(cx, "uint8 data must be quantised along its last axis, and gathered along another");
    t.codes.dims[rank - 1] = extent_mul(t.codes.dims[rank - 1], BYTE_BITS / t.bits);
  }
  const Extent blocks = extent_ceil_div(t.codes.dims[t.quantize_axis], t.block);
  t.scale = require_type(cx, "scales", input(call, SLOT_SCALES), TYPES_FLOAT);
  t.scale = conform_shape(call, "scales", t.scale, shape_with(t.codes, t.quantize_axis, blocks));
  if (!t.zero.codes) return t;
  if (t.zero.bits != t.data.bits || t.zero.codes->type != t.data.codes->type)
    fail(cx, "zero_points must have the type of data");
  const Extent stored = t.data.bits ? blocks : bytes_for(blocks, t.bits);
  t.zero.codes = conform_shape(call, "zero_points", t.zero.codes,
                               shape_with(t.codes, t.quantize_axis, stored));
  return t;
}

// Of the data or the zero points, whose rows have `count` codes.
static Value *gathered_codes(Builder *b, const BlockTable *t, Codes source, Value *indices,
                             Extent count) {
  if (source.bits) return gathered_nibbles(b, source, t->gather_axis, indices);
  return unpacked(b, take(b, source.codes, t->gather_axis, indices), t->bits, count);
}

static void import_gather_block_quantized(Call *call) {
  Builder *b = call->b;
  const BlockTable t = read_table(call);
  const int axis = t.gather_axis;
  Conversion how = {.bits = t.bits < BYTE_BITS ? NIBBLE_BITS : 0};
  Value *rows = t.indices; // of the scales and the zero points
  if (t.quantize_axis == axis) {
    rows = divide(b, plain_indices(b, rows, t.codes.dims[axis]), integer(b, t.block));
  } else {
    how.axis = t.quantize_axis < axis ? t.quantize_axis : t.quantize_axis + rank_of(rows) - 1;
    how.block = t.block;
  }
  Value *codes = gathered_codes(b, &t, t.data, t.indices, t.codes.dims[t.codes.rank - 1]);
  Value *scale = take(b, t.scale, axis, rows);
  Value *zero = t.zero.codes ? gathered_codes(b, &t, t.zero, rows, extent_of(t.scale, -1))
                             : build_filled(b, codes->type, scale->shape,
                                            t.data.bits ? 0 : middle_code(t.bits));
  set_output(call, 0, build_dequantize(b, how, codes, scale, zero));
}

const Operator microsoft_block_operators[] = {
    {"GatherBlockQuantized", 1, 3, 4, 1 << TYPE_U8, import_gather_block_quantized},
    {"MatMulNBits", 1, 3, 6, TYPES_FLOAT, import_matmul_nbits},
    {0},
};
