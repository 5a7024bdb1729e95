// Half precision fails in three ways, and each is found where two walks of the graph meet:
//
//   fault       going forward, a value is          going back, a reader
//   overflow    sized past 65504, or DELICATE      is READ_WIDE: could scale it back
//               PAIRED, as a dot product is        has it MEASURED against a norm or its like
//   underflow   FADING, as a probability does      has it MAGNIFIED, by a logarithm or quotient
//   coarseness  anything                           needs it EXACT: a sine, a floor, a comparison
//
// The forward walk is in precision_sizes.c. Both start afresh at a layer, so what they find stays
// local.
#include "passes/rewrite/precision_needs.h"

#include "ir/descriptor.h"
#include "ir/narrow.h"
#include "passes/rewrite/precision_sizes.h"

enum { FEW = 16 }; // elements, which cost nothing in float32

// What readers demand of a value.
enum {
  READ_WIDE = 1,
  MAGNIFIED = 2,
  EXACT = 4,
  MEASURED = 8,
  DELIVERED = 16,                           // at a boundary, in the type that it has
  INHERITED = MAGNIFIED | EXACT | MEASURED, // by the operands of arithmetic
};

struct PrecisionNeeds {
  Context *cx;
  const Sizes *sizes;
  unsigned *demands; // by value id
  bool *wide_layers; // by node id
};

static unsigned demands_on(const PrecisionNeeds *needs, const Value *value) {
  return is_rounded_on_purpose(value) ? 0 : needs->demands[value->id];
}

static void demand(const PrecisionNeeds *needs, const Value *value, unsigned demands) {
  if (is_float(value)) needs->demands[value->id] |= demands;
}

// Rounding keeps a number on its side of zero and of the infinities.
static bool is_sign_test(const Estimate *estimates, const Term *comparison) {
  for (int k = 0; k < 2; k++) {
    const Estimate *operand = &estimates[comparison->operands[k]];
    if (operand->is_number && operand->size == -SIZE_LIMIT) return true;
  }
  return false;
}

// Constants have every trait, and so have the masks that are picked from them.
static bool has_computed_trait(Estimate x, unsigned traits) {
  return (x.traits & traits) && x.traits != ALL_TRAITS;
}

// What is divided by a norm, or added to a sum of squares, is likely to be as large as that is.
static bool measures(const Estimate *estimates, const Term *term, int operand) {
  if (term_arity(term) != 2) return false;
  const Estimate other = estimates[term->operands[!operand]];
  switch (term->op) {
  case OP_DIV: return operand == 1 || has_computed_trait(other, DELICATE | PAIRED);
  case OP_MUL: return has_computed_trait(other, DELICATE) && other.size < 0; // a reciprocal
  case OP_ADD:
  case OP_SUB: return has_computed_trait(other, PAIRED) && other.size >= LARGEST_HALF;
  default: return false;
  }
}

static unsigned demands_of_term(const Estimate *estimates, const Term *term, int operand) {
  switch (term->op) {
  case OP_SIN:
  case OP_COS:
  case OP_TAN:
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND:
  case OP_REM:
  case OP_BITCAST: return EXACT;
  case OP_CAST: return dtype_is_float(term->type) || term->type == TYPE_BOOL ? 0 : EXACT;
  case OP_EQUAL:
  case OP_LESS:
  case OP_LESS_EQUAL: return is_sign_test(estimates, term) ? 0 : EXACT;
  case OP_LOG:
  case OP_LOG1P:
  case OP_ATANH:
  case OP_RECIPROCAL:
  case OP_SQRT:
  case OP_POW: return MAGNIFIED;
  case OP_DIV: return operand == 1 ? MAGNIFIED : 0;
  default: return 0;
  }
}

static void demand_of_expression(const PrecisionNeeds *needs, const Node *node) {
  const Expression *expression = node_expression(node);
  const Estimate *estimates = estimate_terms(needs->sizes, node);
  unsigned *demands = NEW_ARRAY(needs->cx, unsigned, expression->count);
  demands[expression->count - 1] = demands_on(needs, node_output(node, 0)) & INHERITED;
  for (int t = expression->count - 1; t >= 0; t--) {
    const Term *term = &expression->items[t];
    const unsigned passed = dtype_is_float(term->type) ? demands[t] : 0;
    if (term->op == OP_INPUT)
      demand(needs, node_input(node, term->operands[0]), passed | READ_WIDE);
    for (int k = 0; k < term_arity(term); k++)
      demands[term->operands[k]] |= passed | demands_of_term(estimates, term, k) |
                                    (measures(estimates, term, k) ? MEASURED : 0);
  }
}

// A move that gives positions has compared its elements. One that delivers only a part of its
// operand had better widen that part.
static void demand_of_move(const PrecisionNeeds *needs, const Node *node) {
  const Value *output = node_output(node, 0);
  const unsigned demands = is_float(output) ? demands_on(needs, output) : READ_WIDE | EXACT;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    const bool is_part =
        input && shape_largest_count(output->shape) < shape_largest_count(input->shape);
    demand(needs, input, is_part ? demands & ~(unsigned)DELIVERED : demands);
  }
}

static void demand_of_row(const PrecisionNeeds *needs, const Node *node) {
  const bool only_adds = node_descriptor(node)->combination != NULL;
  const unsigned passed = demands_on(needs, node_output(node, 0)) & INHERITED;
  demand(needs, node_input(node, 0), READ_WIDE | (only_adds ? passed : 0));
}

static bool underflows(const PrecisionNeeds *needs, const Value *value) {
  return (estimate_of(needs->sizes, value).traits & FADING) &&
         (demands_on(needs, value) & MAGNIFIED);
}

static bool is_measured_pair(const PrecisionNeeds *needs, const Value *value) {
  return (estimate_of(needs->sizes, value).traits & PAIRED) &&
         (demands_on(needs, value) & MEASURED);
}

static Value *residual_of(const Node *layer) {
  return node_descriptor(layer)->epilogue ? node_input(layer, MATMUL_RESIDUAL) : NULL;
}

// A scale is often too small for float16. A product of codes has no form in half precision.
static void demand_of_narrow_product(const PrecisionNeeds *needs, const Node *node) {
  for (int slot = NARROW_SCALE; slot < NARROW_INPUTS; slot++) {
    const Value *scale = node_input(node, slot);
    if (scale && scale->type == TYPE_F32) demand(needs, scale, READ_WIDE | EXACT);
  }
  needs->wide_layers[node->id] = narrow_is_integer(node);
}

// A learned result is no more exact in float32. A formula is, and a table of angles, and a grid of
// coordinates that a learned offset is added to.
static void demand_of_layer(const PrecisionNeeds *needs, const Node *node) {
  const Value *output = node_output(node, 0);
  const unsigned exact = demands_on(needs, output) & EXACT;
  const bool is_table = is_table_lookup(node);
  const bool is_usable = demands_on(needs, output) & (READ_WIDE | DELIVERED);
  const bool is_measured = is_measured_pair(needs, output);
  if (node_is_narrow_product(node)) demand_of_narrow_product(needs, node);
  if (is_table && output->type != TYPE_F32 && !judged_as(node_input(node, 0))->unrounded)
    return; // too late
  if (!layer_overflows(needs->sizes, node) && !underflows(needs, output) && !is_measured &&
      !(is_usable && is_self_product(node)) &&
      !(exact && (is_shallow_product(node) || is_table || residual_of(node))))
    return;
  needs->wide_layers[node->id] = true;
  for (int slot = 0; slot < node->inputs.count; slot++)
    demand(needs, node_input(node, slot),
           READ_WIDE | (is_shallow_product(node) ? exact : 0) | (is_measured ? MEASURED : 0));
  demand(needs, residual_of(node), exact);
}

static void demand_of_region(const PrecisionNeeds *needs, const Region *region);

static void demand_of_boundary(const PrecisionNeeds *needs, const Node *node) {
  for (int r = 0; r < 2 && node->regions[r]; r++) {
    const Region *region = node->regions[r];
    for (int i = 0; i < node->outputs.count; i++)
      demand(needs, region_results(region).items[i], demands_on(needs, node_output(node, i)));
    demand_of_region(needs, region);
    for (int i = 0; i < region->parameters.count; i++)
      demand(needs, node_input(node, i), demands_on(needs, region->parameters.items[i]));
  }
  for (int slot = 0; slot < node->inputs.count; slot++)
    demand(needs, node_input(node, slot), DELIVERED);
}

static void demand_of_region(const PrecisionNeeds *needs, const Region *region) {
  for (const Node *node = region->last; node; node = node->previous) {
    switch (precision_role(node)) {
    case ROLE_EXPRESSION: demand_of_expression(needs, node); break;
    case ROLE_MOVE: demand_of_move(needs, node); break;
    case ROLE_ROW: demand_of_row(needs, node); break;
    case ROLE_LAYER: demand_of_layer(needs, node); break;
    case ROLE_BOUNDARY: demand_of_boundary(needs, node); break;
    }
  }
}

const PrecisionNeeds *precision_needs(Graph *graph) {
  PrecisionNeeds *needs = NEW(graph->cx, PrecisionNeeds);
  *needs = (PrecisionNeeds){graph->cx, estimate_sizes(graph),
                            NEW_ARRAY(graph->cx, unsigned, graph->value_count),
                            NEW_ARRAY(graph->cx, bool, graph->node_count)};
  demand_of_region(needs, graph->body);
  return needs;
}

bool value_needs_float32(const PrecisionNeeds *needs, const Value *value) {
  const Estimate estimate = estimate_of(needs->sizes, value);
  const unsigned demands = demands_on(needs, value);
  if (judged_as(value)->constant)
    return (demands & EXACT) || estimate.size >= LARGEST_HALF ||
           (estimate.size < LEAST_NORMAL_HALF && estimate.size > -SIZE_LIMIT);
  const bool is_wide = value->type == TYPE_F32;
  const bool at_risk = estimate.size >= LARGEST_HALF || (estimate.traits & DELICATE) ||
                       (is_wide && shape_largest_count(value->shape) <= FEW);
  return (at_risk && (demands & READ_WIDE)) || is_measured_pair(needs, value) ||
         underflows(needs, value) || (demands & EXACT) || (is_wide && (demands & DELIVERED));
}

bool layer_needs_float32(const PrecisionNeeds *needs, const Node *layer) {
  return needs->wide_layers[layer->id];
}
