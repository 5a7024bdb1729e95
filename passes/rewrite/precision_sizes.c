// A size is an estimate, not a bound. Inputs and the results of layers are taken to be ordinary, or
// half precision would be of no use, and the rest follows by the rules of logarithms: a square
// doubles a size, a root halves it, and a quotient takes one from another.
#include "passes/rewrite/precision_sizes.h"

#include "ir/descriptor.h"
#include "ir/narrow.h"
#include "passes/rewrite/precision_roles.h"

#include <math.h>

enum { ORDINARY = 10, SQUARED = 2 * ORDINARY, EXPONENTIAL = 64 };
enum { LIGHT = 1 << 16 }; // weights, which cost little in float32

typedef struct {
  Estimate estimate;
  bool is_estimated; // a constant is read only when it is asked about
} Entry;

struct Sizes {
  Context *cx;
  Entry *values;   // by id
  bool *overflows; // by a layer's id
};

static const Estimate ordinary = {ORDINARY};

static double size_of(double number) {
  return number == 0 || !isfinite(number) ? -SIZE_LIMIT : log2(fabs(number));
}

static Estimate of_number(double number) {
  return (Estimate){size_of(number), ALL_TRAITS, true, number};
}

static double largest_finite(Context *cx, const Tensor *tensor) {
  const PoolMark mark = pool_mark(cx);
  const Tensor *dense =
      tensor_dense(cx, tensor_view(cx, tensor, layout_unbroadcast(&tensor->layout)));
  double largest = 0;
  for (int64_t i = 0, count = tensor_count(dense); i < count; i++) {
    const double x = fabs(scalar_load(dense->type, tensor_address(dense, i)).f);
    if (x > largest && x < INFINITY) largest = x;
  }
  pool_rewind(cx, mark);
  return largest;
}

// Weights were trained to keep their results ordinary, so they count only if half cannot hold them.
static Estimate of_constant(Context *cx, const Value *constant) {
  Scalar number;
  const Tensor *elements = constant->unrounded ? constant->unrounded : constant->constant;
  if (tensor_is_uniform(elements, &number)) return of_number(number.f);
  const double largest = elements->type == TYPE_F32 ? largest_finite(cx, elements) : 1;
  const double size = largest > 0 ? log2(largest) : 0;
  return (Estimate){size >= LARGEST_HALF || size < LEAST_NORMAL_HALF ? size : 0, ALL_TRAITS};
}

static bool is_size(const Value *value) {
  return value->producer && value->producer->primitive == PRIM_SIZES &&
         shape_count(value->shape) == 1;
}

static bool is_cast_size(const Value *value) {
  return node_scalar_op(value->producer) == OP_CAST && is_size(node_input(value->producer, 0));
}

// It counts as the number that it is at the largest, as the terms of a sum do.
static Estimate of_size(Context *cx, const Value *size) {
  return of_number((double)extent_magnitude(value_extents(cx, size)[0]));
}

Estimate estimate_of(const Sizes *sizes, const Value *value) {
  if (!is_float(value)) return of_number(0);
  if (is_cast_size(value)) return of_size(sizes->cx, node_input(value->producer, 0));
  value = judged_as(value);
  Entry *entry = &sizes->values[value->id];
  if (!entry->is_estimated)
    entry->estimate = value->constant ? of_constant(sizes->cx, value) : ordinary;
  entry->is_estimated = true;
  return entry->estimate;
}

static void set_estimate(const Sizes *sizes, const Value *value, Estimate estimate) {
  estimate.size = fmax(-SIZE_LIMIT, fmin(estimate.size, SIZE_LIMIT));
  sizes->values[value->id] = (Entry){{estimate.size, estimate.traits}, true};
}

static Estimate either(Estimate a, Estimate b) {
  return (Estimate){fmax(a.size, b.size), a.traits & b.traits};
}

static Estimate sum_of(Estimate term, Extent count) {
  return (Estimate){term.size + log2((double)max_i64(extent_largest(count), 1)),
                    term.traits | DELICATE};
}

static Estimate scaled(Estimate x, double by_size) {
  return (Estimate){x.size + by_size, x.traits | (by_size < -ORDINARY ? DELICATE : 0)};
}

static Estimate product_of(Estimate a, Estimate b) {
  enum { APART = 2 }; // two tensors seldom peak together, unlike the factors of a square
  if (a.is_number || b.is_number) return a.is_number ? scaled(b, a.size) : scaled(a, b.size);
  const double size = a.size + b.size - (a.size > 0 && b.size > 0 ? APART : 0);
  const bool scales_back = a.size < 0 || b.size < 0;
  return (Estimate){scales_back ? fmax(size, ORDINARY) : size, a.traits & b.traits};
}

static Estimate quotient_of(Estimate a, Estimate b) {
  if (b.is_number) return scaled(a, -b.size);
  if (a.is_number) return (Estimate){a.size - b.size, DELICATE};
  return (Estimate){fmax(a.size - b.size, ORDINARY), a.traits & b.traits};
}

static Estimate estimate_operation(ScalarOp op, Estimate a, Estimate b, Estimate c) {
  switch (op) {
  case OP_MUL: return product_of(a, b);
  case OP_DIV: return quotient_of(a, b);
  case OP_RECIPROCAL: return quotient_of(of_number(1), a);
  case OP_SQRT: return (Estimate){a.size / 2, a.traits};
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND: return (Estimate){a.size, DELICATE};
  case OP_POW:
    if (!b.is_number) return (Estimate){EXPONENTIAL, DELICATE};
    return (Estimate){a.size * b.number, DELICATE | (b.number == 2 ? PAIRED : 0)};
  case OP_EXP:
  case OP_SINH:
  case OP_COSH:
  case OP_TAN: return (Estimate){EXPONENTIAL, DELICATE};
  case OP_LOG:
  case OP_LOG1P:
  case OP_ASINH:
  case OP_ACOSH: return ordinary;
  case OP_SIGMOID:
  case OP_TANH:
  case OP_ERF: return (Estimate){0, FADING};
  case OP_SIN:
  case OP_COS:
  case OP_ATAN:
  case OP_SIGN:
  case OP_HARD_SIGMOID: return (Estimate){0};
  case OP_CLAMP:
    if (b.is_number && c.is_number && isfinite(b.number) && isfinite(c.number))
      return (Estimate){fmin(a.size, fmax(b.size, c.size)), a.traits};
    return either(a, either(b, c));
  default: return either(a, either(b, c));
  }
}

static bool is_square(const Node *node, const Term *term) {
  const Term *terms = node_expression(node)->items;
  const Term *a = &terms[term->operands[0]], *b = &terms[term->operands[1]];
  return a == b || (a->op == OP_INPUT && b->op == OP_INPUT &&
                    node_input(node, a->operands[0]) == node_input(node, b->operands[0]));
}

static Estimate of_integer(Context *cx, const Node *node, const Term *term) {
  if (term->op == OP_INPUT && is_size(node_input(node, term->operands[0])))
    return of_size(cx, node_input(node, term->operands[0]));
  if (dtype_size(term->type) > 1) return (Estimate){SQUARED, DELICATE};
  return (Estimate){term->type == TYPE_BOOL ? 0 : 8};
}

const Estimate *estimate_terms(const Sizes *sizes, const Node *node) {
  const Expression *expression = node_expression(node);
  Estimate *estimates = NEW_ARRAY(sizes->cx, Estimate, expression->count);
  for (int t = 0; t < expression->count; t++) {
    const Term *term = &expression->items[t];
    Estimate of[3] = {of_number(0), of_number(0), of_number(0)};
    for (int k = 0; k < term_arity(term); k++) of[k] = estimates[term->operands[k]];
    const Term *first = term_arity(term) ? &expression->items[term->operands[0]] : term;
    if (!dtype_is_float(term->type))
      estimates[t] = of_number(0);
    else if (term->op == OP_INPUT)
      estimates[t] = estimate_of(sizes, node_input(node, term->operands[0]));
    else if (term->op == OP_CONSTANT)
      estimates[t] = of_number(term->constant.f);
    else if (term->op == OP_CAST || term->op == OP_BITCAST)
      estimates[t] = dtype_is_float(first->type) ? of[0] : of_integer(sizes->cx, node, first);
    else if (term->op == OP_MUL && is_square(node, term))
      estimates[t] = (Estimate){2 * of[0].size, DELICATE | PAIRED};
    else
      estimates[t] = estimate_operation(term->op, of[0], of[1], of[2]);
  }
  return estimates;
}

static Estimate combined(ScalarOp combine, Estimate term, Extent count) {
  if (combine == OP_MUL) return (Estimate){EXPONENTIAL, DELICATE};
  return combine == OP_ADD ? sum_of(term, count) : term;
}

static Estimate estimate_expression(const Sizes *sizes, const Node *node) {
  const Estimate term = estimate_terms(sizes, node)[node_expression(node)->count - 1];
  if (!node_descriptor(node)->elementwise)
    return combined(node->as.reduce.combine, term,
                    shape_count_of(node_domain(sizes->cx, node), node->as.reduce.axes));
  return is_rounded_on_purpose(node_output(node, 0)) ? (Estimate){fmin(term.size, ORDINARY)} : term;
}

static Estimate estimate_operands(const Sizes *sizes, const Node *node) {
  Estimate any = of_number(0);
  for (int slot = 0; slot < node->inputs.count; slot++)
    any = either(any, estimate_of(sizes, node_input(node, slot)));
  return any;
}

static Estimate estimate_row(const Sizes *sizes, const Node *node) {
  const Estimate term = estimate_of(sizes, node_input(node, 0));
  if (node_descriptor(node)->combination) {
    const Combination c = node_descriptor(node)->combination(node);
    return c.averages ? term : combined(c.op, term, c.count);
  }
  if (node->primitive != PRIM_SOFTMAX) return ordinary;
  return node->as.along.logarithm ? (Estimate){fmax(term.size, ORDINARY)} : (Estimate){0, FADING};
}

// Attention only adds its mask to scores, where -65504 stands for any lower number.
static bool is_mask(const Node *node, int slot) {
  return node->primitive == PRIM_ATTENTION && slot == ATTENTION_MASK;
}

static Activation activation_of(const Node *layer) {
  Attributes as = layer->as;
  return node_descriptor(layer)->epilogue ? *node_descriptor(layer)->epilogue(&as)
                                          : (Activation){OP_NONE};
}

static bool pairs_activations(const Sizes *sizes, const Node *node) {
  if (node->primitive != PRIM_MATMUL) return false;
  const Value *a = node_input(node, MATMUL_A), *b = node_input(node, MATMUL_B);
  return !judged_as(a)->constant && !judged_as(b)->constant &&
         fmin(estimate_of(sizes, a).size, estimate_of(sizes, b).size) >= ORDINARY;
}

// A narrow product of floats turns its weights into the type of its input.
static bool widened_weights_fit(const Sizes *sizes, const Node *node) {
  if (!node_is_narrow_product(node) || narrow_is_integer(node)) return true;
  const Value *scale = node_input(node, NARROW_SCALE), *weights = node_input(node, NARROW_WEIGHTS);
  const Tensor *numbers = judged_as(scale ? scale : weights)->constant;
  if (!numbers || (!scale && weights->type == TYPE_F16)) return true;
  const int code_bits = !scale ? 0 : node_quantization(node)->bits == 4 ? 4 : 8;
  const double largest = largest_finite(sizes->cx, numbers), size = size_of(largest) + code_bits;
  return largest == 0 || (size < LARGEST_HALF && size >= LEAST_NORMAL_HALF);
}

static Estimate estimate_layer(const Sizes *sizes, const Node *node) {
  double largest = ORDINARY;
  int64_t weights = 0;
  bool weights_fit = widened_weights_fit(sizes, node);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (!is_float(input) || is_mask(node, slot)) continue;
    const double size = estimate_of(sizes, input).size;
    largest = fmax(largest, size);
    input = judged_as(input);
    if (!input->constant) continue;
    const bool vanishes = slot < 2 && size < LEAST_NORMAL_HALF && size > -SIZE_LIMIT; // no bias
    weights_fit &=
        (input->type != TYPE_F32 && !input->unrounded) || (size < LARGEST_HALF && !vanishes);
    weights += tensor_count(input->constant);
  }
  const bool wide = !weights_fit || (largest >= SQUARED && weights <= LIGHT);
  sizes->overflows[node->id] = wide;
  Estimate sum = is_self_product(node) ? (Estimate){2 * largest, DELICATE}
                 : wide                ? (Estimate){largest, DELICATE}
                                       : ordinary;
  if (pairs_activations(sizes, node)) sum.traits |= PAIRED;
  const Activation f = activation_of(node);
  return estimate_operation(f.op, sum, of_number(f.alpha), of_number(f.beta));
}

static void estimate_region(const Sizes *sizes, const Region *region);

// A loop's inputs line up with its body's parameters, and any region's results with the outputs.
static void estimate_boundary(const Sizes *sizes, const Node *node) {
  for (int r = 0; r < 2 && node->regions[r]; r++) {
    const Region *region = node->regions[r];
    for (int i = 0; i < region->parameters.count; i++)
      set_estimate(sizes, region->parameters.items[i],
                   either(ordinary, estimate_of(sizes, node_input(node, i))));
    estimate_region(sizes, region);
    for (int i = 0; i < node->outputs.count; i++)
      set_estimate(sizes, node_output(node, i),
                   either(estimate_of(sizes, node_output(node, i)),
                          estimate_of(sizes, region_results(region).items[i])));
  }
}

static void estimate_region(const Sizes *sizes, const Region *region) {
  for (const Node *node = region->first; node; node = node->next) {
    Estimate estimate = ordinary;
    switch (precision_role(node)) {
    case ROLE_EXPRESSION: estimate = estimate_expression(sizes, node); break;
    case ROLE_MOVE: estimate = estimate_operands(sizes, node); break;
    case ROLE_ROW: estimate = estimate_row(sizes, node); break;
    case ROLE_LAYER: estimate = estimate_layer(sizes, node); break;
    case ROLE_BOUNDARY: estimate_boundary(sizes, node); continue;
    }
    for (int i = 0; i < node->outputs.count; i++)
      set_estimate(sizes, node_output(node, i), estimate);
  }
}

const Sizes *estimate_sizes(Graph *graph) {
  Sizes *sizes = NEW(graph->cx, Sizes);
  *sizes = (Sizes){graph->cx, NEW_ARRAY(graph->cx, Entry, graph->value_count),
                   NEW_ARRAY(graph->cx, bool, graph->node_count)};
  estimate_region(sizes, graph->body);
  return sizes;
}

bool layer_overflows(const Sizes *sizes, const Node *layer) { return sizes->overflows[layer->id]; }
