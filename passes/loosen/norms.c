// A norm needs whole rows, and a product along the tokens, as in an MLP-Mixer, needs whole columns.
// No chain can hold both. In two passes the norm is a few numbers for each row, and then a map that
// can be cut any way.
#include "passes/loosen/loosen.h"
#include "passes/recompute/repeat.h"

#include "ir/remark.h"
#include "ir/shorthand.h"

// Whether the one task that reads a norm can be cut only across its rows, or by its own weights.
static bool is_read_crosswise(const Sequence *s, const Node *norm) {
  const Uses uses = uses_by_tasks(s->graph->cx, node_output(norm, 0));
  if (uses.count != 1 || uses.items[0].node->parent != s->region) return false;
  const Task *reader = &s->tasks.items[s->task_of[uses.items[0].node->id]];
  bool is_cut_across = false;
  for (int axis = 0; axis < MAX_RANK; axis++)
    is_cut_across |= reader->links[axis] &&
                     reader->links[axis][uses.items[0].slot].axis >= norm->as.normalize.first_axis;
  return is_cut_across && reader->node->primitive != PRIM_CONV && reader->work.columns > 0;
}

static int add_input_term(Context *cx, Expression *e, Values *inputs, Value *input) {
  PUSH(cx, inputs, input);
  return expression_add(cx, e, (Term){OP_INPUT, input->type, {inputs->count - 1}});
}

// Appends `op` of the expression so far and one more input, unless that is absent.
static void then_apply(Context *cx, Expression *e, Values *inputs, ScalarOp op, Value *operand) {
  if (!operand) return;
  const int left = e->count - 1, right = add_input_term(cx, e, inputs, operand);
  expression_add(cx, e, (Term){op, operand->type, {left, right}});
}

static Value *build_in_two_passes(Builder *b, const Node *norm) {
  Context *cx = b->graph->cx;
  const NormalizeAttributes *how = &norm->as.normalize;
  Value *x = node_input(norm, NORMALIZE_X);
  const Axes axes = axes_between(how->first_axis, x->shape.rank);
  Value *mean = how->centered ? build_mean(b, x, axes) : NULL;

  Attributes squares = {.reduce = {.combine = OP_ADD, .axes = axes}};
  Expression *e = &squares.reduce.expression;
  Values inputs = {0};
  add_input_term(cx, e, &inputs, x);
  then_apply(cx, e, &inputs, OP_SUB, mean);
  expression_add(cx, e, (Term){OP_MUL, x->type, {e->count - 1, e->count - 1}});
  Value *variance = divide(b, build_node(b, PRIM_REDUCE, &squares, inputs).items[0],
                           build_extent(b, x->type, shape_count_of(x->shape, axes)));
  Value *deviation = build_unary(b, OP_SQRT, offset_by(b, variance, how->epsilon));
  Value *factor = divide(b, like(b, deviation, 1), deviation);

  Attributes map = {0};
  inputs = (Values){0};
  add_input_term(cx, &map.map, &inputs, x);
  then_apply(cx, &map.map, &inputs, OP_SUB, mean);
  then_apply(cx, &map.map, &inputs, OP_MUL, factor);
  then_apply(cx, &map.map, &inputs, OP_MUL, node_input(norm, NORMALIZE_SCALE));
  then_apply(cx, &map.map, &inputs, OP_ADD, node_input(norm, NORMALIZE_SHIFT));
  return build_node(b, PRIM_MAP, &map, inputs).items[0];
}

bool split_norms(Graph *graph, const Target *target) {
  if (!context_enabled(graph->cx, "sums")) return false;
  const Sequence s = sequence_new(graph, target);
  Nodes norms = {0};
  for (int i = 0; i < s.tasks.count; i++) {
    Node *node = s.tasks.items[i].node;
    if (node->primitive == PRIM_NORMALIZE && node_output(node, 0)->type == TYPE_F32 &&
        is_read_crosswise(&s, node))
      PUSH(graph->cx, &norms, node);
  }
  for (int i = 0; i < norms.count; i++) {
    Builder b = builder_at(graph, norms.items[i], "tile");
    value_replace(node_output(norms.items[i], 0), build_in_two_passes(&b, norms.items[i]));
    remark(graph, REMARK_DONE, "tile", norms.items[i],
           "%s finds its statistics in a pass of their own", node_name(norms.items[i]));
  }
  graph_remove_dead(graph);
  return norms.count > 0;
}
