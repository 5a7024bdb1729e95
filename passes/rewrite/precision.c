// --precision fp16. Values between nodes become float16, and so do the weights. Expressions still
// compute in float32, and so do the steps within one operator. A sum stays float32 until something
// has scaled it, and the model's own inputs and outputs keep their types.
#include "passes/rewrite/rewrite.h"

#include "ir/descriptor.h"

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
  return narrow;
}

typedef struct {
  Graph *graph;
  Value **narrowed; // by the id of a constant
  int constant_limit;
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

static Value *narrow(Lowering *l, Builder *b, Value *value) {
  if (!value || value->type != TYPE_F32) return value;
  if (!value->constant) return narrow_at_run_time(b, value);
  if (value->id >= l->constant_limit) return narrow_constant(b, value);
  if (!l->narrowed[value->id]) l->narrowed[value->id] = narrow_constant(b, value);
  return l->narrowed[value->id];
}

static void retype(Values values) {
  for (int i = 0; i < values.count; i++)
    if (values.items[i]->type == TYPE_F32) values.items[i]->type = TYPE_F16;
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

// The steps that operators such as LRN and NonMaxSuppression are built from, besides expressions.
static bool keeps_its_input_type(const Node *node) {
  return primitive_is_view(node->primitive) ||
         (node->primitive == PRIM_GATHER && !node_input(node, 0)->constant) ||
         (node->primitive == PRIM_POOL && node->as.pool.kind >= POOL_SUM);
}

// Coordinates, squares and scales do not fit in float16. They have no name in the model, or are too
// few to cost anything, and stay float32 as long as they lead only to expressions.
static bool stays_wide(const Value *value, int depth) {
  enum { FEW = 16, DEEPEST = 16 };
  if (depth > DEEPEST || (value->name && shape_count(value->shape) > FEW)) return false;
  FOR_EACH_USE (use, value) {
    const Node *user = use->node;
    if (user->primitive == PRIM_MAP || user->primitive == PRIM_REDUCE) continue;
    if (!keeps_its_input_type(user) || !stays_wide(node_output(user, 0), depth + 1)) return false;
  }
  return true;
}

static void lower_region(Lowering *l, Region *region);

static void lower_node(Lowering *l, Node *node) {
  Context *cx = l->graph->cx;
  Builder b = builder_at(l->graph, node, "precision");
  if (primitive_is_view(node->primitive) ||
      (keeps_its_input_type(node) && stays_wide(node_output(node, 0), 0))) {
    node_output(node, 0)->type = node_input(node, 0)->type;
  } else if (node->primitive == PRIM_REDUCE) {
    node->as.reduce.expression = adapt_expression(cx, node);
  } else if (node->primitive == PRIM_MAP) {
    Value *output = node_output(node, 0);
    const bool narrows = output->type == TYPE_F32 && !stays_wide(output, 0) &&
                         !(node->parent == l->graph->body && value_is_result(output));
    node->as.map = adapt_expression(cx, node);
    if (!narrows) return;
    narrow_result(cx, &node->as.map);
    output->type = TYPE_F16;
  } else {
    for (int slot = 0; slot < node->inputs.count; slot++)
      node_set_input(node, slot, narrow(l, &b, node_input(node, slot)));
    for (int i = 0; i < 2 && node->regions[i]; i++) {
      retype(node->regions[i]->parameters);
      lower_region(l, node->regions[i]);
    }
    retype(node->outputs);
  }
}

static void lower_region(Lowering *l, Region *region) {
  FOR_EACH_NODE (node, region)
    if (node != l->graph->body->last) lower_node(l, node);
}

void lower_precision(Graph *graph, const Target *target) {
  if (target->precision != PRECISION_FP16) return;
  Node *yield = graph->body->last;
  DType *types = NEW_ARRAY(graph->cx, DType, yield->inputs.count);
  for (int slot = 0; slot < yield->inputs.count; slot++)
    types[slot] = node_input(yield, slot)->type;

  Lowering l = {graph, NEW_ARRAY(graph->cx, Value *, graph->value_count), graph->value_count};
  lower_region(&l, graph->body);
  for (int slot = 0; slot < yield->inputs.count; slot++) {
    Value *result = node_input(yield, slot);
    Builder b = builder_at(graph, yield, "precision");
    if (result->producer) b.origins = result->producer->origins;
    node_set_input(yield, slot, build_cast(&b, result, types[slot]));
  }
  decompose(graph, target); // a kernel that took float32 may not take float16
}
