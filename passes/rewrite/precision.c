// --precision fp16. The weights and the values between nodes become float16, but for those that
// need float32 (precision_needs.c). Expressions still compute in float32, and the model's own
// inputs and outputs keep their types.
#include "passes/rewrite/rewrite.h"

#include "ir/descriptor.h"
#include "ir/narrow.h"
#include "passes/rewrite/precision_needs.h"

#include <math.h>

static const double LARGEST_HALF = 65504;

// Masks use the lowest float32 as a finite number. As an infinity it would turn into NaNs.
static Value *narrow_constant(Builder *b, const Value *value) {
  Context *cx = b->graph->cx;
  const Tensor *from =
      tensor_view(cx, value->constant, layout_unbroadcast(&value->constant->layout));
  const Tensor *to = tensor_new(cx, TYPE_F16, from->layout.shape);
  const PoolMark mark = pool_mark(cx);
  const float *numbers = tensor_dense(cx, from)->data;
  for (int64_t i = 0, count = tensor_count(to); i < count; i++) {
    const double x = numbers[i];
    const double held = isfinite(x) ? fmax(-LARGEST_HALF, fmin(x, LARGEST_HALF)) : x;
    scalar_store(TYPE_F16, tensor_address(to, i), (Scalar){.f = held});
  }
  pool_rewind(cx, mark);
  Value *narrow = build_broadcast(b, build_constant(b, to), value->shape);
  narrow->name = value->name;
  narrow->lineage = value->lineage;
  return narrow;
}

typedef struct {
  Graph *graph;
  const PrecisionNeeds *needs;
  DType **input_types; // by node id: as they were
  Value **narrowed;    // by the id of a value that stays float32: its latest copy in float16
} Lowering;

static int add_number(Context *cx, Expression *expression, double number) {
  return expression_add(cx, expression, (Term){OP_CONSTANT, TYPE_F32, .constant.f = number});
}

// Ends a float32 expression in float16, as a constant is narrowed: what was finite stays finite,
// and an infinity stays one.
static void narrow_result(Context *cx, Expression *e) {
  const int x = e->count - 1;
  const int low = add_number(cx, e, -LARGEST_HALF), high = add_number(cx, e, LARGEST_HALF);
  const int clamped = expression_add(cx, e, (Term){OP_CLAMP, TYPE_F32, {x, low, high}});
  const int size = expression_add(cx, e, (Term){OP_ABS, TYPE_F32, {x}});
  const int infinity = add_number(cx, e, INFINITY);
  const int is_infinite = expression_add(cx, e, (Term){OP_EQUAL, TYPE_BOOL, {size, infinity}});
  const int held = expression_add(cx, e, (Term){OP_SELECT, TYPE_F32, {is_infinite, x, clamped}});
  expression_add(cx, e, (Term){OP_CAST, TYPE_F16, {held}});
}

static Value *narrow_at_run_time(Builder *b, Value *value) {
  Attributes as = {.map = {0}};
  expression_add(b->graph->cx, &as.map, (Term){OP_INPUT, TYPE_F32});
  narrow_result(b->graph->cx, &as.map);
  return build_node(b, PRIM_MAP, &as, VALUES(value)).items[0];
}

// The readers of a computed value share a copy. An input is always at hand to be narrowed again.
static Value *narrow(Lowering *l, Builder *b, Value *value) {
  if (value->type != TYPE_F32) return value;
  Value *whole = value_at_largest(value);
  if (whole && whole != value) return build_prefix_like(b, narrow(l, b, whole), value);
  Value **copy = &l->narrowed[value->id];
  if (value->constant && !*copy) *copy = narrow_constant(b, value);
  if (!value->constant && (!*copy || !value->producer || value_region(*copy) != b->region))
    *copy = narrow_at_run_time(b, value);
  return *copy;
}

// The same computation on inputs that may have become float16.
static Expression adapt_expression(Context *cx, const Node *node) {
  const Expression *old = node_expression(node);
  Expression adapted = {0};
  int *moved = NEW_ARRAY(cx, int, old->count);
  for (int t = 0; t < old->count; t++) {
    Term term = old->items[t];
    for (int k = 0; k < term_arity(&term); k++) term.operands[k] = moved[term.operands[k]];
    if (term.op == OP_INPUT && node_input(node, term.operands[0])->type != term.type)
      term = (Term){OP_CAST,
                    term.type,
                    {expression_add(cx, &adapted, (Term){OP_INPUT, TYPE_F16, {term.operands[0]}})}};
    moved[t] = expression_add(cx, &adapted, term);
  }
  return adapted;
}

static void lower_expression(Lowering *l, Node *node) {
  Context *cx = l->graph->cx;
  Value *output = node_output(node, 0);
  if (node_scalar_op(node) == OP_CAST && node_input(node, 0)->type == TYPE_F16 &&
      (output->type == TYPE_F32 || output->type == TYPE_F16)) {
    value_replace(output, node_input(node, 0));
  } else if (!node_descriptor(node)->elementwise) {
    node->as.reduce.expression = adapt_expression(cx, node);
  } else {
    node->as.map = adapt_expression(cx, node);
    if (output->type != TYPE_F32 || value_needs_float32(l->needs, output)) return;
    narrow_result(cx, &node->as.map);
    output->type = TYPE_F16;
  }
}

static bool runs_in_float32(const Lowering *l, const Node *node) {
  int floats = 0, wide = 0;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    if (l->input_types[node->id][slot] != TYPE_F32) continue;
    floats++;
    wide += node_input(node, slot)->type == TYPE_F32;
  }
  switch (precision_role(node)) {
  case ROLE_MOVE:
    return wide && (floats == 1 || value_needs_float32(l->needs, node_output(node, 0)));
  case ROLE_ROW:
    return node_input(node, 0)->type == TYPE_F32 ||
           value_needs_float32(l->needs, node_output(node, 0));
  case ROLE_LAYER: return layer_needs_float32(l->needs, node);
  default: return true;
  }
}

static bool keeps_its_type(const Node *node, int slot) {
  if (node->primitive == PRIM_ATTENTION) return slot >= ATTENTION_K_SCALE;
  return node_is_narrow_product(node) && !narrow_is_integer(node) && slot == NARROW_SCALE;
}

// Any node but an expression has all its floats in one type, apart from the scales of codes.
static void lower_node(Lowering *l, Node *node) {
  const bool is_wide = runs_in_float32(l, node);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    if (l->input_types[node->id][slot] != TYPE_F32 || keeps_its_type(node, slot)) continue;
    Value *input = node_input(node, slot);
    Builder b = builder_at(l->graph, node, "precision");
    if (!b.origins.count && input->producer) b.origins = input->producer->origins;
    node_set_input(node, slot, is_wide ? build_cast(&b, input, TYPE_F32) : narrow(l, &b, input));
  }
  for (int i = 0; i < node->outputs.count && !is_wide; i++)
    if (node_output(node, i)->type == TYPE_F32) node_output(node, i)->type = TYPE_F16;
}

static DType **note_input_types(Graph *graph, Nodes nodes) {
  DType **types = NEW_ARRAY(graph->cx, DType *, graph->node_count);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    types[node->id] = NEW_ARRAY(graph->cx, DType, node->inputs.count);
    for (int slot = 0; slot < node->inputs.count; slot++)
      if (node_input(node, slot)) types[node->id][slot] = node_input(node, slot)->type;
  }
  return types;
}

void lower_precision(Graph *graph, const Target *target) {
  if (target->precision != PRECISION_FP16) return;
  const Nodes nodes = graph_nodes(graph);
  Lowering l = {graph, precision_needs(graph), note_input_types(graph, nodes),
                NEW_ARRAY(graph->cx, Value *, graph->value_count)};
  for (int i = 0; i < nodes.count; i++) {
    if (precision_role(nodes.items[i]) == ROLE_EXPRESSION)
      lower_expression(&l, nodes.items[i]);
    else
      lower_node(&l, nodes.items[i]);
  }
  decompose(graph, target); // a kernel that took float32 may not take float16
}

static void narrow_input(Graph *graph, Value *input) {
  Builder b = {graph, graph->body, graph->body->first, .rule = "precision"};
  if (input->first_use) b.origins = input->first_use->node->origins;
  input->type = TYPE_F16;
  Value *wide = build_cast(&b, input, TYPE_F32);
  value_replace(input, wide);
  if (wide->producer) node_set_input(wide->producer, 0, input); // it has none if it is empty
  wide->name = NULL;                                            // the name stays the input's
}

void narrow_io(Graph *graph) {
  const Values inputs = graph->body->parameters;
  for (int i = 0; i < inputs.count; i++)
    if (inputs.items[i]->type == TYPE_F32) narrow_input(graph, inputs.items[i]);
  Node *yield = graph->body->last;
  for (int slot = 0; slot < yield->inputs.count; slot++) {
    Value *result = node_input(yield, slot);
    if (result->type != TYPE_F32) continue;
    Builder b = builder_at(graph, yield, "precision");
    if (result->producer) b.origins = result->producer->origins;
    node_set_input(yield, slot, build_cast(&b, result, TYPE_F16));
  }
  graph_remove_dead(graph);
}
