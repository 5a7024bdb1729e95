// A transformer's layer norms, each with the sum that comes before it.
#include "frontend/ops/onnx/shared.h"

static NormalizeAttributes over_last_axis(Call *call, const Value *x, bool centered) {
  return (NormalizeAttributes){rank_of(x) - 1, centered, attribute_float(call, "epsilon", 1e-12F)};
}

// One number for each position along the last axis of `x`, or NULL.
static Value *optional_row(Call *call, int slot, const char *name, const Value *x) {
  return optional_operand(call, slot, name, x->type, SHAPE(extent_of(x, -1)));
}

// The scale is at `gamma_slot`, and a centered norm's shift follows it.
static Value *normalized(Call *call, NormalizeAttributes how, Value *x, int gamma_slot) {
  Value *scale = conform_shape(call, "gamma", input(call, gamma_slot), SHAPE(extent_of(x, -1)));
  Value *shift = how.centered ? optional_row(call, gamma_slot + 1, "beta", x) : NULL;
  return build_normalize(call->b, how, x, scale, shift);
}

enum { SIMPLIFIED, CENTERED };

// The bias is added before the skip, in the order that a product's epilogue takes them.
static void import_skip_layer_norm(Call *call) {
  enum { SLOT_X, SLOT_SKIP, SLOT_GAMMA };
  enum { OUTPUT_Y, OUTPUT_MEAN, OUTPUT_INVERSE_SPREAD, OUTPUT_SUM };
  Builder *b = call->b;
  Value *sum = ranked_input(call, SLOT_X, "input", 2, 3);
  const NormalizeAttributes how = over_last_axis(call, sum, call->op->variant == CENTERED);
  Value *bias = optional_row(call, call->op->max_inputs - 1, "bias", sum);
  if (bias) sum = add(b, sum, bias);
  sum = add(b, sum, conform_broadcast(call, "skip", input(call, SLOT_SKIP), sum->shape));
  set_output(call, OUTPUT_Y, normalized(call, how, sum, SLOT_GAMMA));
  set_output(call, OUTPUT_SUM, sum);
  if (!wants_output(call, OUTPUT_MEAN) && !wants_output(call, OUTPUT_INVERSE_SPREAD)) return;
  const NormStatistics statistics = norm_statistics(b, how, sum);
  set_output(call, OUTPUT_MEAN, statistics.mean);
  set_output(call, OUTPUT_INVERSE_SPREAD, statistics.inverse_spread);
}

// EmbedLayerNormalization

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

static Value *table_like(Call *call, int slot, const char *name, const Value *words) {
  Value *table = ranked_input(call, slot, name, 2, 2);
  require_type(call->cx, name, table, 1U << words->type);
  return conform_shape(call, name, table, SHAPE(extent_of(table, 0), extent_of(words, -1)));
}

static Value *embedded_positions(Call *call, const Value *words, Shape tokens) {
  Value *table = table_like(call, POSITIONS, "position_embedding", words);
  if (!has_input(call, POSITION_IDS)) {
    require_extent(call, "the length of input_ids", tokens.dims[1], 0, extent_of(table, 0));
    return build_narrow(call->b, table, 0, 0, tokens.dims[1]);
  }
  Value *ids = index_input(call, POSITION_IDS, "position_ids");
  return take(call->b, table, 0, conform_broadcast(call, "position_ids", ids, tokens));
}

static Value *embedded_sum(Call *call, Value *ids) {
  Builder *b = call->b;
  Value *words = ranked_input(call, WORDS, "word_embedding", 2, 2);
  Value *sum = take(b, require_type(call->cx, "word_embedding", words, TYPES_FLOAT), 0, ids);
  sum = add(b, sum, embedded_positions(call, words, ids->shape));
  if (!has_input(call, SEGMENT_IDS) && !has_input(call, SEGMENTS)) return sum;
  Value *segments = table_like(call, SEGMENTS, "segment_embedding", words);
  Value *segment_ids = index_input(call, SEGMENT_IDS, "segment_ids");
  return add(b, sum,
             take(b, segments, 0, conform_shape(call, "segment_ids", segment_ids, ids->shape)));
}

// How many tokens of each sentence the mask keeps, which is what Attention takes in its place.
static Value *mask_index(Call *call, Shape tokens) {
  Builder *b = call->b;
  if (!has_input(call, MASK)) return build_filled(b, TYPE_I32, SHAPE(tokens.dims[0]), 0);
  Value *mask = conform_shape(call, "mask", index_input(call, MASK, "mask"), tokens);
  Value *kept = build_cast(b, equal(b, mask, like(b, mask, 1)), TYPE_I32);
  return build_reshape(b, build_reduce(b, OP_ADD, kept, axis_bit(1)), SHAPE(tokens.dims[0]));
}

static void import_embed_layer_norm(Call *call) {
  Value *ids = ranked_input(call, WORD_IDS, "input_ids", 2, 2), *sum = embedded_sum(call, ids);
  set_output(call, 0, normalized(call, over_last_axis(call, sum, true), sum, GAMMA));
  if (wants_output(call, 1)) set_output(call, 1, mask_index(call, ids->shape));
  set_output(call, 2, sum);
}

const Operator microsoft_normalize_operators[] = {
    {"EmbedLayerNormalization", 1, 7, 9, 1 << TYPE_I32, import_embed_layer_norm},
    {"SkipLayerNormalization", 1, 3, 5, TYPES_FLOAT, import_skip_layer_norm, CENTERED},
    {"SkipSimplifiedLayerNormalization", 1, 3, 4, TYPES_FLOAT, import_skip_layer_norm, SIMPLIFIED},
    {0},
};
