#include "ir/reach.h"

#include "ir/descriptor.h"

enum { NO_SPLIT = -2 };

static Reach same(int axis) { return (Reach){axis, 1, 1, 0, 0}; }
static Reach same_if(bool splits, int axis) { return same(splits ? axis : NO_SPLIT); }
static int64_t floor_div(int64_t a, int64_t b) { return -ceil_div(-a, b); }

// For an input whose last axes line up with the output's, and which may be broadcast.
static Reach aligned(const Node *node, int axis, int slot) {
  const Shape shape = node_input(node, slot)->shape;
  axis -= node_output(node, 0)->shape.rank - shape.rank;
  return same(axis >= 0 && shape.dims[axis] > 1 ? axis : ALL_OF_IT);
}

// An axis survives a reshape if the same number of elements lies before it on both sides.
static Reach reshape_reach(const Node *node, int axis) {
  const Shape from = node_input(node, 0)->shape, to = node->as.shape;
  const int64_t before = shape_count_of(to, axes_between(0, axis)), extent = to.dims[axis];
  for (int input_axis = 0; input_axis < from.rank; input_axis++) {
    const int64_t input_extent = from.dims[input_axis];
    if (input_extent == 1 || shape_count_of(from, axes_between(0, input_axis)) != before) continue;
    if (input_extent % extent == 0)
      return (Reach){input_axis, input_extent / extent, 1, 0, input_extent / extent - 1};
    if (extent % input_extent == 0) return (Reach){input_axis, 1, extent / input_extent, 0, 0};
  }
  return same(NO_SPLIT);
}

// Every output position must read something, or a range could have no input at all.
static Reach window_reach(const Window *window, int axis, int64_t overhang, bool transposed) {
  const int i = axis - 2;
  const int64_t span = (window->size[i] - 1) * window->dilation[i] + 1, stride = window->stride[i],
                pad = window->pad_begin[i];
  if (transposed)
    return span >= stride && pad >= 0 && window->pad_end[i] >= 0
               ? (Reach){axis, 1, stride, pad - span + stride, pad}
               : same(NO_SPLIT);
  return pad < span && window->pad_end[i] + overhang < span
             ? (Reach){axis, stride, 1, -pad, span - 1 - pad}
             : same(NO_SPLIT);
}

static Reach conv_reach(const Node *node, int axis, int slot) {
  const ConvAttributes *conv = &node->as.conv;
  if (slot == CONV_RESIDUAL) return same(axis);
  if (axis == 1)
    return same_if(conv->groups == 1, slot == CONV_BIAS      ? 0
                                      : slot == CONV_WEIGHTS ? conv->transposed
                                                             : ALL_OF_IT);
  if (slot != CONV_X) return same(ALL_OF_IT);
  return axis == 0 ? same(0) : window_reach(&conv->window, axis, 0, conv->transposed);
}

static Reach matmul_reach(const Node *node, int axis, int slot) {
  const int from_end = node_output(node, 0)->shape.rank - axis;
  const bool contracted =
      (slot == MATMUL_A && from_end == 1) || (slot == MATMUL_B && from_end == 2);
  return contracted ? same(ALL_OF_IT) : aligned(node, axis, slot);
}

static Reach attention_reach(const Node *node, int axis, int slot) {
  const int from_end = node_output(node, 0)->shape.rank - axis;
  if (from_end == 1 || (from_end == 2 && node->as.attention.causal)) return same(NO_SPLIT);
  return from_end == 2 && (slot == ATTENTION_K || slot == ATTENTION_V) ? same(ALL_OF_IT)
                                                                       : aligned(node, axis, slot);
}

static Reach recurrent_reach(const Node *node, int axis, int slot) {
  const bool in_order = !node->as.recurrent.reverse && !node_input(node, RECURRENT_LENGTHS);
  if (slot == RECURRENT_X) return same_if(axis == 1 || (axis == 0 && in_order), axis);
  return same(axis == 1 &&
                      (slot == RECURRENT_H0 || slot == RECURRENT_C0 || slot == RECURRENT_LENGTHS)
                  ? 0
                  : ALL_OF_IT);
}

static Reach gather_reach(const Node *node, int axis, int slot) {
  const int first = node->as.along.axis, count = node->inputs.count - 1;
  const int added = node_output(node, 0)->shape.rank - node_input(node, 0)->shape.rank,
            end = first + count + added;
  const bool indexed = axis >= first && axis < end;
  if (slot == 0) return same(indexed ? ALL_OF_IT : axis < first ? axis : axis - added);
  const Shape indices = node_input(node, slot)->shape;
  const int own = axis - (end - indices.rank);
  return same(indexed && own >= 0 && indices.dims[own] > 1 ? own : ALL_OF_IT);
}

Reach node_reach(const Node *node, int axis, int slot) {
  const Attributes *as = &node->as;
  switch (node->primitive) {
  case PRIM_RESHAPE: return reshape_reach(node, axis);
  case PRIM_TRANSPOSE: return same((int)as->permutation.dims[axis]);
  case PRIM_SLICE: {
    const int64_t start = as->slice.starts.dims[axis], step = as->slice.steps.dims[axis];
    return (Reach){step > 0 ? axis : NO_SPLIT, step, 1, start, start};
  }
  case PRIM_BROADCAST:
  case PRIM_MAP:
  case PRIM_REDUCE: return aligned(node, axis, slot);
  case PRIM_SCAN:
  case PRIM_SORT:
  case PRIM_CONCAT:
  case PRIM_SOFTMAX: return same_if(axis != as->along.axis, axis);
  case PRIM_NORMALIZE:
    return axis < as->normalize.first_axis ? aligned(node, axis, slot) : same(NO_SPLIT);
  case PRIM_GATHER: return gather_reach(node, axis, slot);
  case PRIM_MATMUL: return matmul_reach(node, axis, slot);
  case PRIM_CONV: return conv_reach(node, axis, slot);
  case PRIM_POOL:
    if (axis < 2 || as->pool.kind == POOL_ARGMAX) return same_if(axis < 2, axis);
    return window_reach(&as->pool.window, axis, as->pool.overhang[axis - 2], false);
  case PRIM_ATTENTION: return attention_reach(node, axis, slot);
  case PRIM_RECURRENT: return recurrent_reach(node, axis, slot);
  default: return same(NO_SPLIT);
  }
}

bool node_splits(const Node *node, int axis) {
  return node->outputs.count > 0 && node->inputs.count > 0 &&
         node_output(node, 0)->shape.dims[axis] > 1 && node_reach(node, axis, 0).axis != NO_SPLIT;
}

Range reach_range(const Reach *reach, Range output) {
  return (Range){floor_div(output.first * reach->scale + reach->low, reach->divisor),
                 floor_div((output.end - 1) * reach->scale + reach->high, reach->divisor) + 1};
}

Range range_within(Range range, int64_t extent) {
  return (Range){min_i64(max_i64(range.first, 0), extent), min_i64(max_i64(range.end, 0), extent)};
}

// A range keeps only the padding that it reaches.
static void cut_window(const Node *node, int axis, Range range, Attributes *as) {
  const int i = axis - 2;
  const Reach reach = node_reach(node, axis, 0);
  const Range reached = reach_range(&reach, range),
              read = range_within(reached, node_input(node, 0)->shape.dims[axis]);
  Window *window = node->primitive == PRIM_CONV ? &as->conv.window : &as->pool.window;
  if (node->primitive == PRIM_CONV && as->conv.transposed) {
    const int64_t spread = (read.end - read.first - 1) * window->stride[i] +
                           (window->size[i] - 1) * window->dilation[i] + 1;
    window->pad_begin[i] += range.first - read.first * window->stride[i];
    window->pad_end[i] = spread - window->pad_begin[i] - (range.end - range.first);
    return;
  }
  const int64_t excess = reached.end - read.end;
  window->pad_begin[i] = read.first - reached.first;
  window->pad_end[i] = min_i64(window->pad_end[i], excess);
  if (node->primitive == PRIM_POOL) as->pool.overhang[i] = excess - window->pad_end[i];
}

// Where one input position holds several output positions, the input may cover more than is asked.
static Value *reshape_range(Builder *b, const Node *node, int axis, Range range, Value *x) {
  const Reach reach = reshape_reach(node, axis);
  const int64_t covered = x->shape.dims[reach.axis] * reach.divisor / reach.scale;
  return build_narrow(b, build_reshape(b, x, shape_with(node->as.shape, axis, covered)), axis,
                      range.first % reach.divisor, range.end - range.first);
}

Values build_range(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  Attributes as = node->as;
  const int64_t extent = range.end - range.first;
  if (node->primitive == PRIM_RESHAPE)
    return values_of_one(b->graph->cx, reshape_range(b, node, axis, range, inputs.items[0]));
  if (node->primitive == PRIM_BROADCAST) as.shape.dims[axis] = extent;
  if (node->primitive == PRIM_SLICE)
    as.slice.starts.dims[axis] = 0, as.slice.extents.dims[axis] = extent;
  if ((node->primitive == PRIM_CONV || node->primitive == PRIM_POOL) && axis >= 2)
    cut_window(node, axis, range, &as);
  return build_node(b, node->primitive, &as, inputs);
}
