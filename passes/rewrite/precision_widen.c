// Computes in float32 those parts of a half-precision model that need it. Each such node gets a
// twin in float32, which reads the twins of the values that must not be rounded. Then every value
// with a twin becomes a cast of it, for the other readers. Fusion later absorbs most of the casts.
//
// On a target that computes in float32, every layer gets a twin, and what follows stays wide.
#include "passes/rewrite/rewrite.h"

#include "ir/descriptor.h"
#include "ir/narrow.h"
#include "passes/rewrite/precision_needs.h"

typedef struct {
  Graph *graph;
  const PrecisionNeeds *needs;
  bool widens_layers;
  Value **twins; // by id
} Widening;

static Builder builder_for(Graph *graph, Node *node) {
  return builder_at(graph, node, node->rule ? node->rule : "widen");
}

static bool is_half(const Value *value) { return value && dtype_is_half(value->type); }

static bool any_half(Values values) {
  for (int i = 0; i < values.count; i++)
    if (is_half(values.items[i])) return true;
  return false;
}

// Whether readers must take its twin, in float32.
static bool stays_wide(const Widening *w, const Value *value) {
  if (!is_half(value) || !(w->twins[value->id] || value->unrounded)) return false;
  return value_needs_float32(w->needs, value) ||
         (w->widens_layers && !value->constant && !is_rounded_on_purpose(value));
}

// Widening some tensors only to move them would cost more than rounding the others.
static bool moves_only_wide(const Widening *w, const Node *node) {
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (is_half(input) && !stays_wide(w, input) && !value_is_number(input, NULL)) return false;
  }
  return true;
}

static bool is_computed_in_float32(const Widening *w, const Node *node, bool reads_wide) {
  if (!w->widens_layers || is_table_lookup(node)) return false;
  switch (precision_role(node)) {
  case ROLE_EXPRESSION: return reads_wide && !is_rounded_on_purpose(node_output(node, 0));
  case ROLE_MOVE: return reads_wide && moves_only_wide(w, node);
  default: return node->primitive != PRIM_DEQUANTIZE;
  }
}

static bool gets_twin(const Widening *w, const Node *node) {
  const Role role = precision_role(node);
  if (role == ROLE_BOUNDARY || node_scalar_op(node) == OP_BITCAST ||
      (!any_half(node->inputs) && !any_half(node->outputs)))
    return false;
  bool reads_wide = false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    reads_wide |= stays_wide(w, node_input(node, slot));
  if (is_computed_in_float32(w, node, reads_wide)) return true;
  if (role == ROLE_LAYER) return layer_needs_float32(w->needs, node);
  const Value *output = node_output(node, 0);
  const bool writes_wide = is_half(output) && value_needs_float32(w->needs, output);
  if (role == ROLE_MOVE) return reads_wide && (writes_wide || !is_half(output));
  return reads_wide || writes_wide;
}

static Value *wide_operand(const Widening *w, Builder *b, Value *input) {
  if (!is_half(input)) return input;
  Value *whole = value_at_largest(input);
  if (whole && whole != input && whole->unrounded)
    return build_prefix_like(b, wide_operand(w, b, whole), input);
  if (!input->unrounded)
    return stays_wide(w, input) ? w->twins[input->id] : build_cast(b, input, TYPE_F32);
  Value **twin = &w->twins[input->id];
  if (!*twin) *twin = build_constant(b, input->unrounded);
  (*twin)->name = input->name;
  return *twin;
}

static void build_twin(Widening *w, Node *node) {
  Context *cx = w->graph->cx;
  Builder b = builder_for(w->graph, node);
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    const bool is_stored = node_is_narrow_product(node) && slot == NARROW_SCALE;
    PUSH(cx, &inputs, is_stored ? input : wide_operand(w, &b, input));
  }
  const Attributes as = attributes_in_float32(cx, node);
  const Values outputs = build_node(&b, node->primitive, &as, inputs);
  for (int i = 0; i < outputs.count; i++) {
    Value *original = node_output(node, i);
    w->twins[original->id] = outputs.items[i];
    if (stays_wide(w, original)) outputs.items[i]->name = original->name;
  }
}

static void replace_by_twins(const Widening *w, Node *node) {
  Builder b = builder_for(w->graph, node);
  for (int i = 0; i < node->outputs.count; i++) {
    Value *original = node_output(node, i), *twin = w->twins[original->id];
    if (twin) value_replace(original, build_cast(&b, twin, original->type));
  }
}

static Value *sum_of_products(Builder *b, Value *left, Value *right) {
  Value *terms = build_binary(b, OP_MUL, build_unsqueeze(b, left, left->shape.rank),
                              build_unsqueeze(b, right, right->shape.rank - 2));
  const Axes depth = axis_from_end(terms->shape.rank, 2);
  return build_squeeze(b, build_reduce(b, OP_ADD, terms, depth), depth);
}

// TF32 has the digits of a half, and the libraries may round any product's operands to it.
static void spell_out_product(Graph *graph, Node *node) {
  Builder b = builder_for(graph, node);
  Value *left = node_input(node, MATMUL_A), *right = node_input(node, MATMUL_B), *sum = NULL;
  const Extent depth = left->shape.dims[left->shape.rank - 1];
  if (extent_varies(depth)) {
    value_replace(node_output(node, 0), sum_of_products(&b, left, right));
    return;
  }
  for (int64_t k = 0; k < extent_number(depth); k++) {
    Value *term = build_binary(&b, OP_MUL, build_narrow(&b, left, left->shape.rank - 1, k, 1),
                               build_narrow(&b, right, right->shape.rank - 2, k, 1));
    sum = sum ? build_binary(&b, OP_ADD, sum, term) : term;
  }
  if (sum) value_replace(node_output(node, 0), sum);
}

static bool is_plain_formula(const PrecisionNeeds *needs, const Node *node) {
  return is_shallow_product(node) && layer_needs_float32(needs, node) &&
         node_output(node, 0)->type == TYPE_F32 && !node_input(node, MATMUL_BIAS) &&
         !node_input(node, MATMUL_RESIDUAL) && node->as.matmul.activation.op == OP_NONE;
}

void widen_halves(Graph *graph, const Target *target) {
  const Nodes nodes = graph_nodes(graph);
  const bool rounds_products = target->precision == PRECISION_TF32;
  bool has_halves = false;
  for (int i = 0; i < nodes.count; i++) has_halves |= any_half(nodes.items[i]->outputs);
  if (!has_halves && !rounds_products) return;

  Widening w = {graph, precision_needs(graph), target->computes_in_float32,
                NEW_ARRAY(graph->cx, Value *, graph->value_count)};
  for (int i = 0; i < nodes.count; i++)
    if (gets_twin(&w, nodes.items[i])) build_twin(&w, nodes.items[i]);
  for (int i = 0; i < nodes.count; i++) replace_by_twins(&w, nodes.items[i]);
  for (int i = 0; i < nodes.count && rounds_products; i++)
    if (is_plain_formula(w.needs, nodes.items[i])) spell_out_product(graph, nodes.items[i]);
  graph_remove_dead(graph);
}
