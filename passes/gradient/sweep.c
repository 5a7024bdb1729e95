// The reverse sweep. Each forward node's backward nodes follow those of its readers at once, so an
// activation dies as early as its own layer allows.
#include "passes/gradient/sweep.h"

#include "ir/descriptor.h"
#include "ir/shorthand.h"

// What `for_training` has built carries this very string, and is not rewritten again.
static const char training_rule[] = "training";

// Tallies

static bool has_gradient(Sweep *s, const Value *value) {
  const Tally *tally = tally_of(s, value);
  return !gradient_is_zero(&tally->sum) || tally->patches.count > 0;
}

// As PyTorch calls it: "hidden.grad". That of a weight's view goes by the weight's name.
static Value *named_after(Context *cx, const Value *value, Value *gradient) {
  if (gradient->name || !gradient->producer || gradient->producer->phase != PHASE_BACKWARD)
    return gradient;
  const Value *root = value_root(value);
  const Value *known = root->parameter_of && root->name ? root : value_known_as(value);
  if (known->name) gradient->name = pool_format(cx, "%s.grad", known->name);
  return gradient;
}

// Summing at once lets a product add the earlier part as its residual.
void add_gradient(Sweep *s, Builder *b, const Value *value, Value *more) {
  if (!more || !is_active(s, value)) return;
  Context *cx = s->graph->cx;
  expect_shape(cx, more, value->type, value->shape, "internal error: a gradient");
  Gradient *sum = &tally_of(s, value)->sum;
  sum->dense = named_after(cx, value, accumulate(b, sum->dense, named_after(cx, value, more)));
}

// A list of rows is no use of its indices, so it misses their replacement with a loop's outputs.
static void refresh_indices(Sweep *s, const Gradient *sum) {
  for (int i = 0; i < sum->rows.count; i++) {
    const Values indices = sum->rows.items[i].indices;
    for (int k = 0; k < indices.count; k++)
      while (tally_of(s, indices.items[k])->successor)
        indices.items[k] = tally_of(s, indices.items[k])->successor;
  }
}

Gradient take_gradient(Sweep *s, Builder *b, const Value *value) {
  Tally *tally = tally_of(s, value);
  if (tally->patches.count) add_gradient(s, b, value, build_patchwork(b, value, tally->patches));
  const Gradient sum = tally->sum;
  refresh_indices(s, &sum);
  *tally = (Tally){tally->is_active, tally->was_reached || !gradient_is_zero(&sum)};
  return sum;
}

Value *take_dense(Sweep *s, Builder *b, const Value *value) {
  const Gradient gradient = take_gradient(s, b, value);
  return named_after(s->graph->cx, value, build_dense_gradient(b, value, &gradient));
}

Value *const *take_outputs(Sweep *s, Builder *b, const Node *node) {
  Value **gradients = NEW_ARRAY(s->graph->cx, Value *, node->outputs.count);
  for (int i = 0; i < node->outputs.count; i++)
    if (has_gradient(s, node_output(node, i)))
      gradients[i] = take_dense(s, b, node_output(node, i));
  return gradients;
}

// Rewriting the forward pass

void replace_forward(Sweep *s, Node *node, Values replacements) {
  for (int i = 0; i < node->outputs.count; i++) {
    if (s->loss == node_output(node, i)) s->loss = replacements.items[i];
    tally_of(s, node_output(node, i))->successor = replacements.items[i];
    value_replace(node_output(node, i), replacements.items[i]);
  }
  node_remove(node);
}

// Has the sweep go on through what `rewrite` makes of `node`. False if that makes nothing.
static bool sweep_instead(Sweep *s, Builder *b, Node *node, Value *const *of_outputs,
                          Values (*rewrite)(Builder *, const Node *), const char *rule) {
  if (!rewrite) return false;
  const Node *before = node->previous;
  Builder forward = builder_at(s->graph, node, rule);
  const Values replacements = rewrite(&forward, node);
  if (replacements.count == 0) return false;
  mark_active(s, before ? before->next : node->parent->first, node);
  for (int i = 0; i < node->outputs.count; i++)
    add_gradient(s, b, replacements.items[i], of_outputs[i]);
  replace_forward(s, node, replacements);
  return true;
}

// One node

static bool sweep_by_descriptor(Sweep *s, Builder *b, const Node *node, Value *const *of_outputs) {
  Context *cx = s->graph->cx;
  bool *wanted = NEW_ARRAY(cx, bool, node->inputs.count);
  for (int slot = 0; slot < node->inputs.count; slot++)
    wanted[slot] = is_active(s, node_input(node, slot));
  const Gradients gradients = {of_outputs, wanted, NEW_ARRAY(cx, Value *, node->inputs.count)};
  if (!node_descriptor(node)->gradient || !node_descriptor(node)->gradient(b, node, &gradients))
    return false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    add_gradient(s, b, node_input(node, slot), gradients.of_inputs[slot]);
  return true;
}

static bool sweep_softplus(Sweep *s, Builder *b, const Node *node, Value *g) {
  Value *x = softplus_operand(node);
  if (x) add_gradient(s, b, x, mul(b, g, build_unary(b, OP_SIGMOID, x)));
  return x != NULL;
}

// Rows stay a list on their way to a parameter, which may be updated by them alone.
static void pass_rows_on(Sweep *s, Builder *b, const Node *view) {
  Value *x = node_input(view, 0);
  if (!value_root(x)->parameter_of) return;
  Gradient *sum = &tally_of(s, node_output(view, 0))->sum;
  refresh_indices(s, sum);
  int left = 0;
  for (int i = 0; i < sum->rows.count; i++) {
    GradientRows rows = sum->rows.items[i];
    if (rows_through_view(b, view, &rows))
      PUSH(s->graph->cx, &tally_of(s, x)->sum.rows, rows);
    else
      sum->rows.items[left++] = rows;
  }
  sum->rows.count = left;
}

// The gradients of slices and gathers are mostly zeros, so they are only noted here.
static bool sweep_part(Sweep *s, const Node *node, Value *g) {
  if (node->primitive != PRIM_SLICE && node->primitive != PRIM_GATHER) return false;
  Context *cx = s->graph->cx;
  Tally *whole = tally_of(s, node_input(node, 0));
  if (node->primitive == PRIM_SLICE) {
    PUSH(cx, &whole->patches, (Patch){node->as.slice, g});
    return true;
  }
  const int count = node->inputs.count - 1;
  const Values indices = {pool_copy(cx, node->inputs.items + 1, count, sizeof(Value *)), count};
  PUSH(cx, &whole->sum.rows, (GradientRows){node->as.along.axis, indices, g});
  return true;
}

static void sweep_operation(Sweep *s, Builder *b, Node *node) {
  const Descriptor *descriptor = node_descriptor(node);
  Value *const *of_outputs = take_outputs(s, b, node);
  const bool is_prepared = node->rule == training_rule;
  const bool is_swept =
      sweep_cross_entropy(s, b, node, of_outputs[0]) || sweep_softplus(s, b, node, of_outputs[0]) ||
      sweep_part(s, node, of_outputs[0]) ||
      (!is_prepared &&
       sweep_instead(s, b, node, of_outputs, descriptor->for_training, training_rule)) ||
      sweep_by_descriptor(s, b, node, of_outputs) ||
      sweep_instead(s, b, node, of_outputs, descriptor->decompose, "decompose");
  if (!is_swept)
    fail(s->graph->cx, "its %s has no gradient, and the loss depends on trained weights through it",
         descriptor->name);
}

static bool receives_gradient(Sweep *s, const Node *node) {
  for (int i = 0; i < node->outputs.count; i++)
    if (has_gradient(s, node_output(node, i))) return true;
  return false;
}

// Without a scaled loss small gradients would vanish, and small updates would be rounded away.
static void refuse_halves(Sweep *s, const Node *node) {
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (is_active(s, input) && dtype_is_half(input->type))
      fail(s->graph->cx,
           "gradients are not computed in %s; export the model in float32 to train it",
           dtype_name(input->type));
  }
}

static void sweep_node(Sweep *s, Builder *b, Node *node) {
  if (!receives_gradient(s, node)) return;
  s->graph->cx->place = node_place(s->graph->cx, node);
  b->origins = node->origins;
  refuse_halves(s, node);
  if (primitive_is_view(node->primitive)) pass_rows_on(s, b, node);
  if (node->regions[0])
    sweep_control(s, b, node);
  else if (receives_gradient(s, node))
    sweep_operation(s, b, node);
}

// A node that is replaced leaves new ones in its place, so the walk goes by the node after it. The
// last one has none until its own backward nodes are built, and so gets a stand-in.
void sweep_from(Sweep *s, Builder *b, Node *last_or_null) {
  if (!last_or_null) return;
  const char *const place = s->graph->cx->place;
  Node *end = NEW(s->graph->cx, Node);
  end->primitive = PRIM_YIELD;
  region_insert(last_or_null->parent, end, last_or_null->next);
  for (const Node *after = end; after->previous;) {
    Node *node = after->previous;
    sweep_node(s, b, node);
    if (node->parent) after = node;
  }
  node_remove(end);
  s->graph->cx->place = place;
}
