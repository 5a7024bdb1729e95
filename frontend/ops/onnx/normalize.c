// The normalisations and the softmax family. Most are one composite, on a view of the input.
#include "frontend/ops/onnx/shared.h"

static double read_epsilon(Call *call) { return attribute_float(call, "epsilon", 1e-5F); }

typedef struct {
  Value *mean, *deviation, *variance;
} Moments;

static Moments moments_over(Builder *b, Value *x, Axes axes) {
  Value *mean = build_mean(b, x, axes), *deviation = sub(b, x, mean);
  return (Moments){mean, deviation, build_mean(b, mul(b, deviation, deviation), axes)};
}

// In training, the batch's own statistics take the place of the running ones, which they update.
// The node's outputs have the variance as ONNX defines it. A training step's state has PyTorch's.
static void use_batch_statistics(Call *call, Value **inputs) {
  Builder *b = call->b;
  const DType wide = inputs[BATCH_NORM_X]->type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
  const Statistics batch = build_statistics(b, inputs[BATCH_NORM_X]);
  const double momentum = attribute_float(call, "momentum", 0.9F);
  for (int i = 0; i < 2; i++) {
    const int slot = BATCH_NORM_MEAN + i;
    Value *current = i ? batch.variance : batch.mean;
    Value *kept = scaled_by(b, build_cast(b, inputs[slot], wide), momentum);
    Value *running = add(b, kept, scaled_by(b, build_cast(b, current, wide), 1 - momentum));
    Value *given = input(call, slot);
    set_output(call, 1 + i, build_cast(b, build_reshape(b, running, given->shape), given->type));
    set_output(call, 3 + i, build_cast(b, build_reshape(b, current, given->shape), given->type));
    inputs[slot] = current;
  }
  if (!call_trains(call)) return;
  Value *freedom = build_with_number(b, OP_MAX, build_with_number(b, OP_SUB, batch.count, 1), 1);
  Value *unbiased = mul(b, batch.variance, build_binary(b, OP_DIV, batch.count, freedom));
  move_statistic(call, BATCH_NORM_MEAN, batch.mean, momentum);
  move_statistic(call, BATCH_NORM_VARIANCE, unbiased, momentum);
}

static void import_batch_norm(Call *call) {
  static const char *const names[] = {"X", "scale", "B", "mean", "var"};
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "X", 1, MAX_RANK), *inputs[BATCH_NORM_INPUTS] = {x};
  bool training =
      call->opset < 14 ? call->output_count > 1 : attribute_flag(call, "training_mode", false);
  // Before opset 9, each element of a sample could have statistics of its own.
  bool per_element = call->opset < 9 && !attribute_flag(call, "spatial", true);
  Extent channels = extent_between(x, 1, per_element || rank_of(x) == 1 ? rank_of(x) : 2);
  if (per_element || rank_of(x) == 1)
    inputs[BATCH_NORM_X] = build_reshape(b, x, SHAPE(extent_of(x, 0), channels));

  for (int slot = BATCH_NORM_SCALE; slot <= BATCH_NORM_VARIANCE; slot++) {
    Value *parameter = require_type(call->cx, names[slot], input(call, slot), TYPES_FLOAT);
    if (per_element) parameter = flattened(b, parameter);
    inputs[slot] = conform_shape(call, names[slot], parameter, SHAPE(channels));
  }
  if (training) use_batch_statistics(call, inputs);
  const Attributes how = {.batch_norm = {read_epsilon(call), .own_statistics = training}};
  Value *y = build_node(b, PRIM_BATCH_NORM, &how, (Values){inputs, BATCH_NORM_INPUTS}).items[0];
  set_output(call, 0, build_reshape(b, y, x->shape));
}

static Value *normalized_from(Call *call, int axis, Value *x, Value *scale, Value *shift) {
  NormalizeAttributes how = {.first_axis = axis, .centered = true, .epsilon = read_epsilon(call)};
  return build_normalize(call->b, how, x, scale, shift);
}

// PyTorch writes a group norm as an instance norm of [batch, groups, the rest]. Merging channels
// with pixels would copy an image that lies channels-last, so this finds the image and splits it
// instead.
static Value *unmerged(Builder *b, Value *x) {
  if (!x->producer || x->producer->primitive != PRIM_RESHAPE) return x;
  Value *image = node_input(x->producer, 0);
  Extent groups = extent_of(x, 1), each = 0;
  if (rank_of(image) < 3 || rank_of(image) == MAX_RANK || shape_count(x->shape) == 0 ||
      extent_of(image, 0) != extent_of(x, 0) || !extent_divides(groups, extent_of(image, 1), &each))
    return x;
  return split_axis(b, image, 1, groups, each);
}

static void import_instance_norm(Call *call) {
  Value *x = ranked_input(call, 0, "input", 3, MAX_RANK), *grouped = unmerged(call->b, x),
        *parameters[2];
  for (int i = 0; i < 2; i++) {
    Value *given =
        conform_shape(call, i ? "B" : "scale", input(call, 1 + i), SHAPE(extent_of(x, 1)));
    parameters[i] = placed_at(call->b, given, 0, rank_of(grouped) - 1);
  }
  Value *y = normalized_from(call, 2, grouped, parameters[0], parameters[1]);
  set_output(call, 0, build_reshape(call->b, y, x->shape));
}

// The scale and bias were for each group until opset 21, and are for each channel since.
static void import_group_norm(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "X", 2, MAX_RANK), *parameters[2];
  int64_t groups = attribute_count(call, "num_groups");
  int64_t channels = require_fixed(call->cx, "the number of channels", extent_of(x, 1));
  if (channels % groups != 0)
    fail(call->cx, "num_groups does not divide the channels of %s", shape_text(call->cx, x->shape));
  int64_t each = call->opset < 21 ? 1 : channels / groups;
  for (int i = 0; i < 2; i++) {
    Value *given =
        conform_shape(call, i ? "bias" : "scale", input(call, 1 + i), SHAPE(groups * each));
    parameters[i] = placed_at(b, split_axis(b, given, 0, groups, each), 0, rank_of(x));
  }
  Value *grouped = split_axis(b, x, 1, groups, channels / groups);
  Value *y = normalized_from(call, 2, grouped, parameters[0], parameters[1]);
  set_output(call, 0, build_reshape(b, y, x->shape));
}

NormStatistics norm_statistics(Builder *b, NormalizeAttributes how, Value *x) {
  const Axes axes = axes_between(how.first_axis, rank_of(x));
  x = widened(b, x);
  const Moments moments = how.centered ? moments_over(b, x, axes)
                                       : (Moments){.variance = build_mean(b, mul(b, x, x), axes)};
  Value *spread = build_unary(b, OP_SQRT, offset_by(b, moments.variance, how.epsilon));
  return (NormStatistics){moments.mean, build_unary(b, OP_RECIPROCAL, spread)};
}

static NormStatistics stashed_statistics(Call *call, bool centered) {
  Value *x = input(call, 0);
  const NormalizeAttributes how = {attribute_axis(call, -1, rank_of(x)), centered,
                                   read_epsilon(call)};
  const DType type = attribute_dtype(call, "stash_type", TYPE_F32);
  const NormStatistics wide = norm_statistics(call->b, how, x);
  return (NormStatistics){centered ? build_cast(call->b, wide.mean, type) : NULL,
                          build_cast(call->b, wide.inverse_spread, type)};
}

// ONNX Runtime's optimiser writes it at any opset. There the result has the type of the scale,
// which may differ from that of X.
static void import_layer_norm(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0), *scale = input(call, 1), *shift = optional_input(call, 2);
  int axis = attribute_axis(call, -1, rank_of(x));
  require_type(call->cx, "Scale", scale, TYPES_FLOAT);
  scale = build_conform(b, scale, x->shape);
  if (shift) shift = build_conform(b, shift, x->shape);
  if (scale->type == x->type) {
    set_output(call, 0, normalized_from(call, axis, x, scale, shift));
  } else {
    Value *y = build_cast(b, normalized_from(call, axis, x, NULL, NULL), scale->type);
    y = mul(b, y, require_broadcast(call->cx, "Scale", scale, x->shape));
    set_output(call, 0, shift ? add(b, y, require_broadcast(call->cx, "B", shift, x->shape)) : y);
  }
  if (!wants_output(call, 1) && !wants_output(call, 2)) return;
  const NormStatistics statistics = stashed_statistics(call, true);
  set_output(call, 1, statistics.mean);
  set_output(call, 2, statistics.inverse_spread);
}

// The result has the type of the scale, which may differ from that of X.
static void import_rms_norm(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0), *scale = require_type(call->cx, "scale", input(call, 1), TYPES_FLOAT);
  scale = conform_broadcast(call, "scale", scale, x->shape);
  NormalizeAttributes how = {.first_axis = attribute_axis(call, -1, rank_of(x))};
  how.epsilon = read_epsilon(call);
  bool same_type = scale->type == x->type;
  Value *y = build_normalize(b, how, x, same_type ? scale : NULL, NULL);
  set_output(call, 0, same_type ? y : mul(b, build_cast(b, y, scale->type), scale));
}

// ONNX Runtime's name for the same, with the statistic as a second output.
static void import_simplified_layer_norm(Call *call) {
  import_rms_norm(call);
  if (wants_output(call, 1)) set_output(call, 1, stashed_statistics(call, false).inverse_spread);
}

// Before opset 9 it was experimental, and had two flags in place of its axes.
static void import_mean_variance_norm(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  Ints axes = attribute_ints(call, "axes");
  int64_t usual[] = {0, 2, 3, 1};
  bool across_channels = attribute_flag(call, "across_channels", false);
  if (!has_attribute(call, "axes")) axes = (Ints){usual, 3 + across_channels};
  Moments moments = moments_over(b, widened(b, x), resolve_axis_set(call->cx, axes, rank_of(x)));
  Value *y = moments.deviation;
  if (attribute_flag(call, "normalize_variance", true))
    y = divide(b, y, offset_by(b, build_unary(b, OP_SQRT, moments.variance), 1e-9));
  set_output(call, 0, build_cast(b, y, x->type));
}

static void import_lp_norm(Call *call) {
  Builder *b = call->b;
  Value *x = widened(b, input(call, 0));
  Axes axis = axis_bit(attribute_axis(call, -1, rank_of(x)));
  Value *norm = attribute_within(call, "p", 2, 1, 2) == 1
                    ? build_reduce(b, OP_ADD, build_unary(b, OP_ABS, x), axis)
                    : build_unary(b, OP_SQRT, build_reduce(b, OP_ADD, mul(b, x, x), axis));
  set_output(call, 0, build_cast(b, divide_unless_zero(b, x, norm), input(call, 0)->type));
}

static Value *hardmax(Builder *b, Value *x, int axis) {
  if (extent_of(x, axis) == 0) return x;
  // An axis that may be empty gets one more element, which wins only there.
  Extent entrants = extent_max(extent_of(x, axis), 1);
  Value *winner = build_sort(b, fitted(b, x, axis, entrants, 0), axis, 1, true);
  Value *position = build_iota(b, rank_of(x), axis, extent_of(x, axis));
  return build_cast(b, equal(b, position, winner), x->type);
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

// Before opset 13 these worked on all the axes from `axis` on, as if those were one.
static Value *rows_along(Builder *b, Value *x, int axis, int64_t opset) {
  if (opset >= 13) return x;
  Shape row = SHAPE(extent_between(x, axis, rank_of(x)));
  return build_reshape(b, x, shape_join(b->graph->cx, shape_range(x->shape, 0, axis), row));
}

Value *softmax_in_opset(Builder *b, Value *x, int axis, int64_t opset) {
  return build_reshape(b, build_softmax(b, rows_along(b, x, axis, opset), axis, false), x->shape);
}

static void import_softmax(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  int rank = rank_of(x), axis = attribute_axis(call, call->opset < 13 && rank > 1 ? 1 : -1, rank);
  Value *rows = rows_along(b, x, axis, call->opset);
  int kind = call->op->variant;
  Value *y =
      kind == HARDMAX ? hardmax(b, rows, axis) : build_softmax(b, rows, axis, kind == LOG_SOFTMAX);
  set_output(call, 0, build_reshape(b, y, x->shape));
}

const Operator normalize_operators[] = {
    {"BatchNormalization", 1, 5, 5, TYPES_FLOAT, import_batch_norm},
    {"GroupNormalization", 18, 3, 3, TYPES_FLOAT, import_group_norm},
    {"Hardmax", 1, 1, 1, TYPES_FLOAT, import_softmax, HARDMAX},
    {"InstanceNormalization", 1, 3, 3, TYPES_FLOAT, import_instance_norm},
    {"LayerNormalization", 1, 2, 3, TYPES_FLOAT, import_layer_norm},
    {"LogSoftmax", 1, 1, 1, TYPES_FLOAT, import_softmax, LOG_SOFTMAX},
    {"LpNormalization", 1, 1, 1, TYPES_FLOAT, import_lp_norm},
    {"MeanVarianceNormalization", 1, 1, 1, TYPES_FLOAT, import_mean_variance_norm},
    {"RMSNormalization", 23, 2, 2, TYPES_FLOAT, import_rms_norm},
    {"SimplifiedLayerNormalization", 1, 2, 2, TYPES_FLOAT, import_simplified_layer_norm},
    {"Softmax", 1, 1, 1, TYPES_FLOAT, import_softmax, SOFTMAX},
    {0},
};
