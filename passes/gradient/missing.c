// Why a wanted value has no gradient. There are three causes:
//
//   the loss does not depend on it       it stays as it is
//   only through a flat operation        its gradient is zeros, as in PyTorch, so it still decays
//   only through integers or truths      the model cannot learn it, which is refused, unless it is
//                                        a single number such as a threshold
#include "passes/gradient/sweep.h"

#include "ir/remark.h"

typedef struct {
  const Node *flat; // the gradient came as far as its output
  const Node *cut;  // its output is no float
} Causes;

// By node id, for the nodes of the body.
static bool *nodes_behind(const Graph *graph, const Value *loss) {
  bool *is_behind = NEW_ARRAY(graph->cx, bool, graph->node_count);
  if (loss->producer) is_behind[loss->producer->id] = true;
  for (const Node *node = loss->producer; node; node = node->previous) {
    const Values reads = is_behind[node->id] ? node_reads(graph->cx, node) : (Values){0};
    for (int i = 0; i < reads.count; i++)
      if (reads.items[i]->producer) is_behind[reads.items[i]->producer->id] = true;
  }
  return is_behind;
}

static const Node *outermost(const Node *node) {
  while (node->parent->owner) node = node->parent->owner;
  return node;
}

// Follows `value` toward the loss, for as long as it feeds floats that no gradient reached.
static Causes find_causes(Sweep *s, const bool *is_behind_loss, Value *value) {
  Context *cx = s->graph->cx;
  bool *seen = NEW_ARRAY(cx, bool, s->graph->node_count);
  Causes causes = {0};
  for (Values pending = VALUES(value); pending.count;) {
    const Value *fed = pending.items[--pending.count];
    FOR_EACH_USE (use, fed) {
      const Node *node = outermost(use->node);
      if (!is_behind_loss[node->id] || seen[node->id]) continue;
      seen[node->id] = true;
      for (int i = 0; i < node->outputs.count; i++) {
        Value *output = node_output(node, i);
        if (tally_of(s, output)->was_reached)
          causes.flat = node;
        else if (is_active(s, output))
          PUSH(cx, &pending, output);
        else if (!causes.cut)
          causes.cut = node;
      }
    }
  }
  pool_release(cx, seen, s->graph->node_count, sizeof *seen);
  return causes;
}

void explain_missing(Sweep *s, Builder *b, Values by, Gradient *gradients) {
  Graph *graph = s->graph;
  Context *cx = graph->cx;
  const bool *is_behind_loss = nodes_behind(graph, s->loss);
  bool learns = false;
  for (int i = 0; i < by.count; i++) learns |= !gradient_is_zero(&gradients[i]);
  for (int i = 0; i < by.count; i++) {
    if (!gradient_is_zero(&gradients[i])) continue;
    Value *value = by.items[i];
    const char *name = value_name(value);
    const Causes causes = find_causes(s, is_behind_loss, value);
    const Node *blamed = causes.flat ? causes.flat : causes.cut;
    if (blamed && (!learns || (!causes.flat && shape_count(value->shape) != 1))) {
      cx->place = node_place(cx, blamed);
      fail(cx,
           "it has no gradient, and the loss depends on '%s' only through it; leave that out "
           "with --trainable",
           quote_for_terminal(cx, name));
    }
    if (causes.flat) gradients[i].dense = build_filled(b, value->type, value->shape, 0);
    Remark *why =
        !blamed
            ? remark(graph, REMARK_MISSED, GRADIENT_RULE, NULL,
                     "%s gets no gradient: the loss does not depend on it", name)
            : remark(graph, REMARK_MISSED, GRADIENT_RULE, blamed,
                     "%s gets no gradient: the loss depends on it only through %s, which has none",
                     name, node_name(blamed));
    remark_about_value(graph, why, value);
  }
}
