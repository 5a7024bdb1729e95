#include "driver/reference.h"

#include "ir/descriptor.h"

#include <math.h>

// A tensor whose root mean square is below this is mostly rounding.
static const double SMALLEST_SCALE = 1e-6;

const Tensor *reference_copy(Context *cx, const Tensor *tensor) {
  const Tensor *copy = tensor_new(cx, tensor->type, tensor->layout.shape);
  tensor_copy(copy, tensor);
  return copy;
}

double reference_mean_square(const Tensor *expected) {
  const int64_t count = tensor_count(expected);
  double sum = 0;
  for (int64_t i = 0; i < count; i++) {
    const double x = tensor_get_float(expected, i);
    sum += isfinite(x) ? x * x : 0;
  }
  return count ? sum / (double)count : 0;
}

Difference reference_compare(const Tensor *found, const Tensor *expected,
                             double least_mean_square) {
  if (!shape_equal(found->layout.shape, expected->layout.shape)) return (Difference){INFINITY, -1};
  Difference result = {0};
  double error_squares = 0, largest = -1;
  const int64_t count = tensor_count(expected);
  for (int64_t i = 0; i < count; i++) {
    const double a = tensor_get_float(found, i), b = tensor_get_float(expected, i);
    const bool is_same = dtype_is_float(expected->type)
                             ? a == b || (isnan(a) && isnan(b))
                             : tensor_get(found, i).u == tensor_get(expected, i).u;
    const double error = is_same ? 0 : isfinite(a - b) && a != b ? fabs(a - b) : INFINITY;
    if (error > largest) largest = error, result = (Difference){0, i, a, b};
    error_squares += error * error;
  }
  if (!error_squares) return result;
  const double least = fmax(least_mean_square, SMALLEST_SCALE * SMALLEST_SCALE);
  result.relative =
      sqrt(error_squares / (double)count / fmax(reference_mean_square(expected), least));
  return result;
}

static Expression terms_of(const Node *node) {
  return node_descriptor(node)->has_expression ? *node_expression(node) : (Expression){0};
}

static bool casts_bits_of_halves(const Node *node) {
  const Expression terms = terms_of(node);
  for (int i = 0; i < terms.count; i++) {
    const Term *term = &terms.items[i];
    if (term->op == OP_BITCAST &&
        (dtype_is_half(term->type) || dtype_is_half(terms.items[term->operands[0]].type)))
      return true;
  }
  return false;
}

// Returns how many there were.
static int widen_values(Context *cx, Values values) {
  int widened = 0;
  for (int i = 0; i < values.count; i++) {
    Value *value = values.items[i];
    if (!value || !dtype_is_half(value->type)) continue;
    value->type = TYPE_F32;
    if (value->constant)
      value->constant =
          value->unrounded ? value->unrounded : tensor_convert(cx, value->constant, TYPE_F32);
    widened++;
  }
  return widened;
}

static void widen_attributes(Node *node) {
  const Expression terms = terms_of(node);
  for (int i = 0; i < terms.count; i++)
    if (dtype_is_half(terms.items[i].type)) terms.items[i].type = TYPE_F32;
  if (node->primitive == PRIM_BLANK) node->as.blank.type = node_output(node, 0)->type;
}

bool reference_widen(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (casts_bits_of_halves(nodes.items[i])) return false;
  int widened = 0;
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (node_is_yield(node)) widened += widen_values(graph->cx, node->parent->parameters);
    widened += widen_values(graph->cx, node->inputs) + widen_values(graph->cx, node->outputs);
    widen_attributes(node);
  }
  return widened > 0;
}
