// How large a size that depends on the data can be, by interval arithmetic: a sum of a mask is at
// most its length, an ArgMax is below its axis, a Clip is within its limits.
#include "frontend/sizes/element.h"

#include <math.h>

// Past this a number is as good as unbounded: no one plans for what an int32 can hold.
#define LARGEST_USEFUL 0x1p30

enum { MAX_SCANNED = 1 << 16 }; // elements of a constant

static const Bounds unbounded = {-INFINITY, INFINITY, NO_CEILING};

static Bounds between(double least, double largest) {
  return (Bounds){isnan(least) ? -INFINITY : least, isnan(largest) ? INFINITY : largest,
                  NO_CEILING};
}

static Bounds bounds_of_extent(Extent e) {
  return (Bounds){(double)extent_least(e), (double)extent_largest(e), e};
}

static Bounds bounds_of_type(DType type) {
  if (dtype_is_float(type)) return unbounded;
  const double least = (double)dtype_lowest(type).i;
  if (dtype_size(type) <= 2) return between(least, (double)dtype_highest(type).i);
  return between(least < 0 ? -INFINITY : 0, INFINITY);
}

// Ceilings.

static Extent ceiling_of(Bounds a) {
  const Extent number = fabs(a.largest) <= LARGEST_USEFUL ? (int64_t)ceil(a.largest) : NO_CEILING;
  const bool has_own = extent_magnitude(a.ceiling) <= (int64_t)LARGEST_USEFUL;
  return has_own ? extent_min(a.ceiling, number) : number;
}

static Bounds with_ceiling(Bounds result, Extent (*combine)(Extent, Extent), Bounds a, Bounds b) {
  const Extent left = ceiling_of(a), right = ceiling_of(b);
  if (left != NO_CEILING && right != NO_CEILING) result.ceiling = combine(left, right);
  return result;
}

// Operations.

static Bounds either(Bounds a, Bounds b) {
  const Bounds both = between(fmin(a.least, b.least), fmax(a.largest, b.largest));
  return with_ceiling(both, extent_max, a, b);
}

static Bounds minimum(Bounds a, Bounds b) {
  Bounds result = between(fmin(a.least, b.least), fmin(a.largest, b.largest));
  result.ceiling = extent_min(ceiling_of(a), ceiling_of(b));
  return result;
}

static Bounds maximum(Bounds a, Bounds b) {
  Bounds result = either(a, b);
  result.least = fmax(a.least, b.least);
  return result;
}

static Bounds negated(Bounds a) { return between(-a.largest, -a.least); }

static Bounds sum(Bounds a, Bounds b) {
  return with_ceiling(between(a.least + b.least, a.largest + b.largest), extent_add, a, b);
}

static double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }
static double over(double a, double b) { return isinf(b) ? 0 : a / b; }

static Bounds corners(double (*combine)(double, double), Bounds a, Bounds b) {
  const double p = combine(a.least, b.least), q = combine(a.least, b.largest),
               r = combine(a.largest, b.least), s = combine(a.largest, b.largest);
  return between(fmin(fmin(p, q), fmin(r, s)), fmax(fmax(p, q), fmax(r, s)));
}

static Bounds product(Bounds a, Bounds b) {
  const Bounds result = corners(times, a, b);
  return a.least >= 0 && b.least >= 0 ? with_ceiling(result, extent_mul, a, b) : result;
}

static Bounds quotient(Bounds a, Bounds b, bool is_float) {
  if (b.least <= 0 && b.largest >= 0) return between(a.least >= 0 && b.least >= 0 ? 0 : NAN, NAN);
  const Bounds result = corners(over, a, b), divisor = between(1, floor(b.least));
  if (a.least < 0 || b.least < 1) return result;
  return with_ceiling(result, is_float ? extent_ceil_div : extent_div, a, divisor);
}

static Bounds remainder_of(ScalarOp op, Bounds a, Bounds b, bool is_float) {
  if (b.least <= 0) return unbounded;
  Bounds result = sum(b, bounds_of_extent(is_float ? 0 : -1));
  result.least = op == OP_MOD || a.least >= 0 ? 0 : -b.largest;
  return a.least >= 0 ? minimum(result, a) : result;
}

// For a function that never falls, and never passes the next integer up.
static Bounds rounded_by(double (*function)(double), Bounds a) {
  return (Bounds){function(a.least), function(a.largest), a.ceiling};
}

static Bounds truth(bool always, bool never) { return between(always, !never); }

static Bounds apply(ScalarOp op, DType type, const Bounds *x) {
  const bool is_float = dtype_is_float(type);
  const Bounds zero = bounds_of_extent(0);
  switch (op) {
  case OP_CAST: return type == TYPE_BOOL ? between(0, 1) : x[0];
  case OP_ADD: return sum(x[0], x[1]);
  case OP_SUB: return sum(x[0], negated(x[1]));
  case OP_MUL: return product(x[0], x[1]);
  case OP_DIV: return quotient(x[0], x[1], is_float);
  case OP_MOD:
  case OP_REM: return remainder_of(op, x[0], x[1], is_float);
  case OP_MIN: return minimum(x[0], x[1]);
  case OP_MAX: return maximum(x[0], x[1]);
  case OP_CLAMP: return minimum(maximum(x[0], x[1]), x[2]);
  case OP_NEG: return negated(x[0]);
  case OP_ABS: return maximum(maximum(x[0], negated(x[0])), zero);
  case OP_RELU: return maximum(x[0], zero);
  case OP_FLOOR: return rounded_by(floor, x[0]);
  case OP_CEIL: return rounded_by(ceil, x[0]);
  case OP_ROUND: return rounded_by(rint, x[0]);
  case OP_SQRT: return between(sqrt(fmax(x[0].least, 0)), sqrt(x[0].largest));
  case OP_EXP: return between(0, exp(x[0].largest) * (1 + 0x1p-20));
  case OP_SIGMOID:
  case OP_HARD_SIGMOID: return between(0, 1);
  case OP_SIGN: return between(x[0].least < 0 ? -1 : 0, 1);
  case OP_TANH:
  case OP_ERF:
  case OP_SIN:
  case OP_COS: return between(-1, 1);
  case OP_SELECT: return x[0].least > 0 ? x[1] : x[0].largest < 1 ? x[2] : either(x[1], x[2]);
  case OP_LESS: return truth(x[0].largest < x[1].least, x[0].least >= x[1].largest);
  case OP_LESS_EQUAL: return truth(x[0].largest <= x[1].least, x[0].least > x[1].largest);
  case OP_EQUAL: return truth(false, x[0].largest < x[1].least || x[1].largest < x[0].least);
  default: return bounds_of_type(type);
  }
}

// As `type` would round them. Where a narrow integer would wrap, nothing is known.
static Bounds in_type(DType type, Bounds a) {
  if (dtype_is_float(type) && a.largest > (double)whole_limit(type)) a.ceiling = NO_CEILING;
  if (dtype_is_float(type))
    return (Bounds){scalar_of(type, a.least).f, scalar_of(type, a.largest).f, a.ceiling};
  const Bounds all = bounds_of_type(type);
  a = rounded_by(trunc, a);
  return a.least < all.least || a.largest > all.largest ? all : a;
}

// Whole tensors.

static Bounds bounds_of_constant(const Tensor *tensor) {
  const Tensor distinct = {tensor->type, layout_unbroadcast(&tensor->layout), tensor->data};
  if (tensor_count(&distinct) > MAX_SCANNED) return bounds_of_type(tensor->type);
  Bounds result = {INFINITY, -INFINITY, NO_CEILING};
  for (int64_t i = 0; i < tensor_count(&distinct); i++) {
    result.least = fmin(result.least, tensor_get_float(&distinct, i));
    result.largest = fmax(result.largest, tensor_get_float(&distinct, i));
  }
  return result.least <= result.largest ? result : bounds_of_extent(0);
}

static Bounds bounds_of_sizes(const Extent *extents, int64_t count) {
  Bounds result = bounds_of_extent(extents[0]);
  for (int64_t i = 1; i < count; i++) result = either(result, bounds_of_extent(extents[i]));
  return result;
}

// Of `terms` numbers, joined by one operation.
static Bounds combined(ScalarOp combine, Bounds each, Bounds terms) {
  if (combine == OP_ADD) {
    // A sum of fractions is rounded at every term, and may pass their product.
    const bool drifts = each.least != floor(each.least) || each.largest != floor(each.largest);
    const double slack = drifts ? fmin(terms.largest * 0x1p-23, 1) : 0;
    return product(product(each, terms), between(1 - slack, 1 + slack));
  }
  return combine == OP_MIN || combine == OP_MAX ? each : unbounded;
}

static Bounds value_bounds(Inquiry *inquiry, const Value *value);

static Bounds any_of(Inquiry *inquiry, const Node *node, int count) {
  Bounds result = value_bounds(inquiry, node_input(node, 0));
  for (int slot = 1; slot < count; slot++)
    result = either(result, value_bounds(inquiry, node_input(node, slot)));
  return result;
}

// A size that is measured inside a branch means nothing outside it.
static Bounds of_branches(Inquiry *inquiry, const Node *node, int slot) {
  Bounds result = either(value_bounds(inquiry, region_results(node->regions[0]).items[slot]),
                         value_bounds(inquiry, region_results(node->regions[1]).items[slot]));
  if (extent_mentions(result.ceiling, SYMBOL_MEASURED)) result.ceiling = NO_CEILING;
  return result;
}

static Bounds computed_bounds(Inquiry *inquiry, const Value *value) {
  const Node *node = value->producer;
  if (node_scalar_op(node)) {
    Bounds x[3] = {0};
    for (int slot = 0; slot < node->inputs.count; slot++)
      x[slot] = value_bounds(inquiry, node_input(node, slot));
    return apply(node_scalar_op(node), value->type, x);
  }
  if (primitive_is_view(node->primitive)) return any_of(inquiry, node, 1);
  if (node->regions[1]) return of_branches(inquiry, node, value->slot);
  if (node->inputs.count == 0) return unbounded;
  const Shape *from = &node_input(node, 0)->shape;
  switch (node->primitive) {
  case PRIM_GATHER: return any_of(inquiry, node, 1);
  case PRIM_CONCAT:
  case PRIM_PAD: return any_of(inquiry, node, node->inputs.count);
  case PRIM_SCATTER: return node->as.along.combine ? unbounded : any_of(inquiry, node, 2);
  case PRIM_SOFTMAX: return node->as.along.logarithm ? unbounded : between(0, 1);
  case PRIM_SORT: {
    const Bounds last = bounds_of_extent(extent_sub(from->dims[node->as.along.axis], 1));
    return either(bounds_of_extent(0), last);
  }
  case PRIM_REDUCE:
    return combined(node->as.reduce.combine, any_of(inquiry, node, 1),
                    bounds_of_extent(shape_count_of(*from, node->as.reduce.axes)));
  case PRIM_SCAN:
    return combined(node->as.along.combine, any_of(inquiry, node, 1),
                    either(bounds_of_extent(1), bounds_of_extent(from->dims[node->as.along.axis])));
  default: return unbounded;
  }
}

static Bounds value_bounds(Inquiry *inquiry, const Value *value) {
  if (value->constant) return bounds_of_constant(value->constant);
  if (!value->producer || --inquiry->steps_left < 0) return bounds_of_type(value->type);
  const Extent *extents = value_extents(inquiry->call->cx, value);
  if (extents) return bounds_of_sizes(extents, shape_largest_count(value->shape));
  return in_type(value->type, computed_bounds(inquiry, value));
}

// Elements.

Bounds element_bounds(Inquiry *inquiry, Element element) {
  const Value *value = (element = element_source(element)).value;
  if (value->constant) {
    const double number = tensor_get_float(value->constant, element.index);
    return between(number, number);
  }
  const Extent *extents = value_extents(inquiry->call->cx, value);
  if (extents) return bounds_of_extent(extents[element.index]);
  Extent measured;
  if (!dtype_is_float(value->type) && element_measured(inquiry, element, &measured))
    return bounds_of_extent(measured);

  Element operands[3];
  const ScalarOp op = --inquiry->steps_left < 0 ? OP_NONE : element_operation(element, operands);
  Bounds x[3] = {0};
  for (int i = 0; op != OP_NONE && i < scalar_op_info(op)->arity; i++)
    x[i] = element_bounds(inquiry, operands[i]);
  Bounds result = op == OP_NONE ? value_bounds(inquiry, value)
                                : in_type(value->type, apply(op, value->type, x));
  result.ceiling = ceiling_of(result);
  return result;
}
