// Reductions, running sums and products, and the operators that rank elements along an axis.
#include "frontend/ops/compose.h"

#include <math.h>

typedef enum {
  REDUCE_SUM,
  REDUCE_PRODUCT,
  REDUCE_MAX,
  REDUCE_MIN,
  REDUCE_MEAN,
  REDUCE_L1,
  REDUCE_L2,
  REDUCE_SUM_SQUARE,
  REDUCE_LOG_SUM,
  REDUCE_LOG_SUM_EXP,
} Reduction;

static Value *sum_of_squares(Builder *b, Value *x, Axes axes) {
  return build_reduce(b, OP_ADD, mul(b, x, x), axes);
}

// Shifts by the largest element, unless that is infinite, so that exp cannot overflow.
static Value *log_sum_exp(Builder *b, Value *x, Axes axes) {
  Value *peak = build_reduce(b, OP_MAX, x, axes);
  peak =
      zero_unless(b, build_with_number(b, OP_LESS, build_unary(b, OP_ABS, peak), INFINITY), peak);
  Value *sum = build_reduce(b, OP_ADD, build_unary(b, OP_EXP, sub(b, x, peak)), axes);
  return add(b, build_unary(b, OP_LOG, sum), peak);
}

static Value *reduced(Builder *b, Reduction reduction, Value *x, Axes axes) {
  switch (reduction) {
  case REDUCE_SUM: return build_reduce(b, OP_ADD, widened(b, x), axes);
  case REDUCE_PRODUCT: return build_reduce(b, OP_MUL, widened(b, x), axes);
  case REDUCE_MAX: return build_reduce(b, OP_MAX, x, axes);
  case REDUCE_MIN: return build_reduce(b, OP_MIN, x, axes);
  case REDUCE_MEAN: return build_mean(b, x, axes);
  case REDUCE_L1: return build_reduce(b, OP_ADD, build_unary(b, OP_ABS, widened(b, x)), axes);
  case REDUCE_L2: return build_unary(b, OP_SQRT, sum_of_squares(b, as_real(b, x), axes));
  case REDUCE_SUM_SQUARE: return sum_of_squares(b, widened(b, x), axes);
  case REDUCE_LOG_SUM: return build_unary(b, OP_LOG, build_reduce(b, OP_ADD, as_real(b, x), axes));
  default: return log_sum_exp(b, as_real(b, x), axes);
  }
}

static void set_reduced_output(Call *call, Value *y, Axes axes) {
  set_output(call, 0, attribute_flag(call, "keepdims", true) ? y : build_squeeze(call->b, y, axes));
}

static void import_reduce(Call *call) {
  Value *x = input(call, 0);
  Reduction reduction = call->op->variant;
  Ints listed = moved_ints(call, "axes", 1, reduction == REDUCE_SUM ? 13 : 18);
  bool no_axes = listed.count == 0 && attribute_flag(call, "noop_with_empty_axes", false);
  Axes axes = no_axes ? 0 : resolve_axis_set(call->cx, listed, rank_of(x));
  Value *y = reduced(call->b, reduction, x, axes);
  set_reduced_output(call, build_cast(call->b, y, x->type), axes);
}

enum { SMALLEST, LARGEST };

static void import_arg_extreme(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  int axis = attribute_axis(call, 0, rank_of(x));
  if (extent_of(x, axis) == 0) fail(call->cx, "axis %d is empty", axis);
  bool last = attribute_flag(call, "select_last_index", false);
  Value *position =
      build_sort(b, last ? build_flip(b, x, axis) : x, axis, 1, call->op->variant == LARGEST);
  if (last) position = sub(b, size_value(b, extent_sub(extent_of(x, axis), 1)), position);
  set_reduced_output(call, position, axis_bit(axis));
}

static void import_top_k(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  int axis = attribute_axis(call, -1, rank_of(x));
  Extent extent = extent_of(x, axis);
  if (call->opset < 10) require_attribute(call, "k");
  Extent k = call->opset < 10
                 ? require_extent(call, "k", extent_from(attribute_int(call, "k", 0)), 0, extent)
                 : extent_input(call, 1, "K", 0, extent);
  Value *positions = build_sort(b, x, axis, k, attribute_flag(call, "largest", true));
  if (wants_output(call, 0))
    set_output(call, 0, build_gather(b, x, 0, element_indices(b, positions, axis)));
  set_output(call, 1, positions);
}

static void import_cumulative(Call *call) {
  Builder *b = call->b;
  ScalarOp combine = call->op->variant;
  Value *x = widened(b, input(call, 0));
  int rank = rank_of(x);
  int axis = resolve_axis(call->cx, known_int(call, 1, "axis", INT64_MIN, INT64_MAX), rank);
  bool reverse = attribute_flag(call, "reverse", false);
  if (reverse) x = build_flip(b, x, axis);
  if (attribute_flag(call, "exclusive", false)) {
    Shape none = shape_filled(rank, 0);
    Value *identity = build_scalar(b, x->type, scalar_identity(combine, x->type));
    x = padded(b, x, shape_with(none, axis, 1), shape_with(none, axis, -1), identity);
  }
  x = build_scan(b, combine, x, axis);
  if (reverse) x = build_flip(b, x, axis);
  set_output(call, 0, build_cast(b, x, input(call, 0)->type));
}

const Operator reduce_operators[] = {
    {"ArgMax", 1, 1, 1, TYPES_NUMBER, import_arg_extreme, LARGEST},
    {"ArgMin", 1, 1, 1, TYPES_NUMBER, import_arg_extreme, SMALLEST},
    {"CumProd", 26, 2, 2, TYPES_NUMBER, import_cumulative, OP_MUL},
    {"CumSum", 11, 2, 2, TYPES_NUMBER, import_cumulative, OP_ADD},
    {"ReduceL1", 1, 1, 2, TYPES_NUMBER, import_reduce, REDUCE_L1},
    {"ReduceL2", 1, 1, 2, TYPES_NUMBER, import_reduce, REDUCE_L2},
    {"ReduceLogSum", 1, 1, 2, TYPES_NUMBER, import_reduce, REDUCE_LOG_SUM},
    {"ReduceLogSumExp", 1, 1, 2, TYPES_NUMBER, import_reduce, REDUCE_LOG_SUM_EXP},
    {"ReduceMax", 1, 1, 2, TYPES_ANY, import_reduce, REDUCE_MAX},
    {"ReduceMean", 1, 1, 2, TYPES_NUMBER, import_reduce, REDUCE_MEAN},
    {"ReduceMin", 1, 1, 2, TYPES_ANY, import_reduce, REDUCE_MIN},
    {"ReduceProd", 1, 1, 2, TYPES_NUMBER, import_reduce, REDUCE_PRODUCT},
    {"ReduceSum", 1, 1, 2, TYPES_NUMBER, import_reduce, REDUCE_SUM},
    {"ReduceSumSquare", 1, 1, 2, TYPES_NUMBER, import_reduce, REDUCE_SUM_SQUARE},
    {"TopK", 1, 1, 2, TYPES_NUMBER, import_top_k},
    {0},
};
