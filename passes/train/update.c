#include "passes/train/update.h"

Value *update_state(const Update *u, int index) {
  return u->graph->body->parameters.items[u->graph->states.items[index].input];
}

void update_set(Update *u, const Value *state, Value *next) {
  u->results.items[graph_state_of_value(u->graph, state)->result] = next;
}

static Value *add_state(Update *u, const char *name, DType type, Shape shape, GraphState state) {
  Context *cx = u->graph->cx;
  state.result = u->results.count;
  Value *parameter =
      graph_add_state(u->graph, pool_format(cx, "optimizer.%s", name), type, shape, state);
  PUSH(cx, &u->results, parameter);
  return parameter;
}

Value *update_add_setting(Update *u, const char *name, double value) {
  const Tensor *initial = build_number(&u->b, TYPE_F64, value)->constant;
  return add_state(u, name, TYPE_F64, SCALAR_SHAPE,
                   (GraphState){.role = STATE_SETTING, .initial = initial});
}

Value *update_add_counter(Update *u, const char *name) {
  return add_state(u, name, TYPE_I64, SCALAR_SHAPE, (GraphState){.role = STATE_OPTIMIZER});
}

Value *update_add_moment(Update *u, const Value *weight, const char *kind) {
  const Shape order = graph_state_of_value(u->graph, weight)->order;
  return add_state(u, pool_format(u->graph->cx, "%s.%s", weight->name, kind), weight->type,
                   weight->shape, (GraphState){.role = STATE_OPTIMIZER, .order = order});
}

static const char *module_of_reader(const Value *value) {
  FOR_EACH_USE (use, value) {
    const Node *reader = use->node;
    const char *module =
        primitive_is_view(reader->primitive) ? module_of_reader(node_output(reader, 0)) : NULL;
    if (!module) module = node_module(reader);
    if (module) return module;
  }
  return NULL;
}

void update_turn_to(Update *u, const Value *weight) {
  Context *cx = u->graph->cx;
  u->b.origins = u->common;
  if (!weight) return;
  Origin *origin = NEW(cx, Origin);
  *origin = (Origin){pool_format(cx, "optimizer.%s", weight->name), u->common.items[0]->op_type,
                     module_of_reader(weight)};
  u->b.origins = (Origins){0};
  PUSH(cx, &u->b.origins, origin);
}

Value *update_select(Update *u, Value *next, Value *old) {
  return choose(&u->b, u->applies, next, old);
}

// Adding a negative zero leaves every number as it is, even a zero.
Value *update_add_rows(Update *u, Value *whole, const GradientRows *list, Value *rows,
                       Value *factor) {
  Builder *b = &u->b;
  if (factor) rows = mul(b, rows, factor_for(b, factor, rows));
  rows = update_select(u, rows, like(b, rows, -0.0));
  return build_scatter(b, OP_ADD, whole, list->axis, list->indices, rows);
}
