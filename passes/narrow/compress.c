// --weights. Each large float weight of a product or an embedding is rounded to nearest, and
// replaced by the dequantisation or the widening of what is left.
//
//   int8   one scale for each column or filter, or each row of a table, symmetric about zero
//   int4   a half scale and a zero point for each BLOCK along a matrix's depth or a table's row;
//          convolutions and recurrent layers, which lose too much so, get int8
#include "passes/narrow/narrow.h"

#include "ir/descriptor.h"
#include "passes/narrow/operands.h"
#include "runtime/abi/scalar.h"

#define RULE "compress"

enum { FEWEST_WEIGHTS = 1024, BLOCK = 32, LARGEST_INT8 = 127, LARGEST_INT4 = 15 };
static const float LARGEST_HALF = 65504, LEAST_NORMAL_HALF = 6.103515625e-5F;

// The weights as rows of numbers that may share a scale.
typedef struct {
  const float *numbers;
  int64_t count, length;
} Rows;

typedef struct {
  float low, high; // both take in zero
} Span;

static Span span_of(const float *numbers, int64_t count) {
  Span span = {0, 0};
  for (int64_t i = 0; i < count; i++) {
    span.low = numbers[i] < span.low ? numbers[i] : span.low;
    span.high = numbers[i] > span.high || isnan(numbers[i]) ? numbers[i] : span.high;
  }
  return span;
}

static float peak_of(Span span) { return -span.low > span.high ? -span.low : span.high; }

static void round_to_int8(Rows rows, int8_t *codes, float *scales) {
  for (int64_t row = 0; row < rows.count; row++) {
    const float *numbers = rows.numbers + row * rows.length;
    const float scale = peak_of(span_of(numbers, rows.length)) / LARGEST_INT8;
    scales[row] = isnormal(scale) ? scale : 1;
    for (int64_t i = 0; i < rows.length; i++) *codes++ = (int8_t)lrintf(numbers[i] / scales[row]);
  }
}

static void round_to_int4(Rows rows, uint8_t *codes, AcHalf *scales, uint8_t *zeros) {
  for (int64_t row = 0; row < rows.count; row++)
    for (int64_t first = 0; first < rows.length; first += BLOCK) {
      const float *numbers = rows.numbers + row * rows.length + first;
      const int64_t count = min_i64(BLOCK, rows.length - first);
      const Span span = span_of(numbers, count);
      const AcHalf stored = ac_to_f16((span.high - span.low) / LARGEST_INT4);
      const float scale = ac_from_f16(*scales++ = stored ? stored : 1);
      const float zero = fminf(rintf(-span.low / scale), LARGEST_INT4);
      *zeros++ = (uint8_t)zero;
      for (int64_t i = 0; i < count; i++)
        *codes++ = (uint8_t)ac_clamp_f32(rintf(numbers[i] / scale) + zero, 0, LARGEST_INT4);
    }
}

// `axis` is the one along which the scales differ.
static Value *build_rounded(Builder *b, Value *weights, int axis, WeightFormat format) {
  Context *cx = b->graph->cx;
  const Value *by_row = build_move_axis(b, weights, axis, 0);
  const Shape shape = by_row->shape;
  const int64_t count = shape_number(&shape, 0), length = shape_largest_count(shape) / count;
  const bool is_int4 = format == WEIGHTS_INT4;
  const Shape groups = is_int4 ? SHAPE(count, ceil_div(length, BLOCK))
                               : shape_with(shape_filled(shape.rank, 1), 0, count);
  const Tensor *parts[CONVERT_INPUTS] = {tensor_new(cx, is_int4 ? TYPE_U8 : TYPE_I8, shape),
                                         tensor_new(cx, is_int4 ? TYPE_F16 : TYPE_F32, groups),
                                         is_int4 ? tensor_new(cx, TYPE_U8, groups) : NULL};
  const PoolMark mark = pool_mark(cx);
  const Rows rows = {tensor_dense(cx, tensor_convert(cx, by_row->constant, TYPE_F32))->data, count,
                     length};
  if (is_int4)
    round_to_int4(rows, parts[CONVERT_X]->data, parts[CONVERT_SCALE]->data,
                  parts[CONVERT_ZERO]->data);
  else
    round_to_int8(rows, parts[CONVERT_X]->data, parts[CONVERT_SCALE]->data);
  pool_rewind(cx, mark);

  Value *in[CONVERT_INPUTS] = {0};
  for (int i = 0; i < CONVERT_INPUTS && parts[i]; i++)
    in[i] =
        value_derive(cx, build_move_axis(b, build_constant(b, parts[i]), 0, axis), VALUES(weights));
  const Conversion how = {.bits = is_int4 ? 4 : 0, .axis = !axis, .block = is_int4 ? BLOCK : 0};
  return build_dequantize(b, how, in[CONVERT_X], build_cast(b, in[CONVERT_SCALE], weights->type),
                          in[CONVERT_ZERO]);
}

static float largest_magnitude(Context *cx, const Value *weights) {
  const PoolMark mark = pool_mark(cx);
  const Tensor *stored = tensor_view(
      cx, weights->constant,
      layout_transpose(&weights->constant->layout, layout_order(&weights->constant->layout)));
  const Tensor *dense = tensor_dense(cx, tensor_convert(cx, stored, TYPE_F32));
  const float peak = peak_of(span_of(dense->data, tensor_count(dense)));
  pool_rewind(cx, mark);
  return peak;
}

// The axis of input `slot` that counts columns, filters or a table's rows; -1 if it is no weight.
static int scaled_axis(const Node *node, int slot) {
  const Shape shape = node_input(node, slot)->shape;
  switch (node->primitive) {
  case PRIM_MATMUL: return slot <= MATMUL_B && shape.rank == 2 ? slot : -1;
  case PRIM_RECURRENT: return slot == RECURRENT_W || slot == RECURRENT_R ? 1 : -1;
  case PRIM_GATHER:
    return slot == 0 && shape.rank == 2 && node->as.along.axis == 0 && node->inputs.count == 2 ? 0
                                                                                               : -1;
  case PRIM_CONV: {
    const bool is_depthwise =
        node->as.conv.groups > 1 && shape.dims[!node->as.conv.transposed] ==
                                        (node->as.conv.transposed ? node->as.conv.groups : 1);
    return slot == CONV_WEIGHTS && !is_depthwise ? node->as.conv.transposed : -1;
  }
  default: return -1;
  }
}

const char *weight_format_name(WeightFormat format) {
  static const char *const names[] = {
      [WEIGHTS_FP16] = "float16", [WEIGHTS_INT8] = "int8", [WEIGHTS_INT4] = "int4"};
  return names[format];
}

static WeightFormat format_for(const Node *reader, WeightFormat wanted) {
  const bool takes_blocks = reader->primitive == PRIM_MATMUL || reader->primitive == PRIM_GATHER;
  return wanted == WEIGHTS_INT4 && !takes_blocks ? WEIGHTS_INT8 : wanted;
}

static int64_t rounded_bytes(const Value *weights, int axis, WeightFormat format) {
  const int64_t count = tensor_count(weights->constant), rows = shape_number(&weights->shape, axis);
  if (format == WEIGHTS_FP16) return count * dtype_size(TYPE_F16);
  if (format == WEIGHTS_INT8) return count + rows * dtype_size(TYPE_F32);
  const int64_t blocks = rows * ceil_div(count / rows, BLOCK);
  return ceil_div(count, 2) + blocks * (dtype_size(TYPE_F16) + dtype_size(TYPE_U8));
}

static Value *compressed(Builder *b, const Node *reader, Value *weights, int axis,
                         WeightFormat format) {
  Graph *graph = b->graph;
  if (format == WEIGHTS_FP16 && dtype_is_half(weights->type)) return weights;
  const float peak = largest_magnitude(graph->cx, weights);
  if (!isfinite(peak) ||
      (format != WEIGHTS_INT8 && (peak > LARGEST_HALF || peak < LEAST_NORMAL_HALF))) {
    remark(graph, REMARK_MISSED, RULE, reader, "the weights of %s stay %s: their largest is %g",
           node_name(reader), dtype_name(weights->type), peak);
    return weights;
  }
  remark(graph, REMARK_DONE, RULE, reader, "the weights of %s are rounded to %s", node_name(reader),
         weight_format_name(format));
  if (format != WEIGHTS_FP16) return build_rounded(b, weights, axis, format);
  Value *halves = build_constant(b, tensor_convert(graph->cx, weights->constant, TYPE_F16));
  return build_cast(b, value_derive(graph->cx, halves, VALUES(weights)), weights->type);
}

static bool is_large_weight(const Value *value) {
  return value && value->constant && dtype_is_float(value->type) && value->type != TYPE_F64 &&
         tensor_stored_count(value->constant) >= FEWEST_WEIGHTS &&
         tensor_stored_count(value->constant) == tensor_count(value->constant);
}

Roundings round_weights(Graph *graph, WeightFormat wanted) {
  Roundings roundings = {0};
  Table done = {0}; // readers of one weight share what it becomes
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    for (int slot = 0; slot < node->inputs.count; slot++) {
      Value *weights = node_input(node, slot);
      const int axis = is_large_weight(weights) ? scaled_axis(node, slot) : -1;
      if (axis < 0) continue;
      const char *key = pool_format(graph->cx, "%d %d %d", weights->id, node->primitive, axis);
      Value *narrow = table_get(&done, key);
      Builder b = builder_at(graph, graph->body->first, RULE);
      b.origins = node->origins;
      const WeightFormat format = format_for(node, wanted);
      if (!narrow) narrow = compressed(&b, node, weights, axis, format);
      table_set(graph->cx, &done, key, narrow);
      if (narrow == weights) continue;
      node_set_input(node, slot, narrow);
      PUSH(graph->cx, &roundings,
           ((RoundedWeights){node, slot, weights, format, rounded_bytes(weights, axis, format)}));
    }
  }
  return roundings;
}

void compress_weights(Graph *graph, const Target *target) {
  if (target->weight_format == WEIGHTS_AS_STORED) return;
  round_weights(graph, target->weight_format);
  sink_dequantizations(graph);
}
