// Attention needs all its keys and values, but its queries only a band at a time. So a block
//
//   x -> norm -> projection of q, k and v -> attention -> ... -> add x
//
// is rearranged until everything from the queries on is one chain that tiling can cut:
//
//   split the projection     into one for each of q, k and v
//   defer that of q          to just before the attention
//   repeat the norm for it   from x, which is held for the addition anyway
//   spell out a causal mask  since a band of a fixed axis does not know where it starts
#include "passes/loosen/loosen.h"
#include "passes/recompute/repeat.h"

#include <string.h>

// Only where that frees the projection's input, at no cost but the time.
static void repeat_cheap_feeder(const Sequence *s, Node *projection, const Node *attention) {
  Value *input = node_input(projection, MATMUL_A);
  const Value *fed = value_root(input);
  const Node *feeder = fed->producer;
  if (sequence_source(s, fed) == NO_TASK || !node_descriptor(feeder)->cheap_to_repeat) return;
  const int now = s->task_of[attention->id], source = sequence_source(s, node_input(feeder, 0));
  const bool would_be_dead = s->tasks.items[s->task_of[feeder->id]].last_reader < now;
  const bool source_lives_on = source != NO_TASK && s->tasks.items[source].last_reader > now;
  if (!would_be_dead || !source_lives_on) return;
  Value *again = node_output(repeat_node(s->graph, feeder, projection, feeder->inputs), 0);
  node_set_input(projection, MATMUL_A, repeat_views(s->graph, input, again, projection));
  remark_repeated(s->graph, fed, projection);
}

static bool defer_projection(const Sequence *s, Node *attention) {
  Node *projection = value_root(node_input(attention, ATTENTION_Q))->producer;
  if (!projection || projection->primitive != PRIM_MATMUL ||
      uses_by_tasks(s->graph->cx, node_output(projection, 0)).count != 1)
    return false;
  node_move_before(projection, attention);
  repeat_cheap_feeder(s, projection, attention);
  return true;
}

// The triangle becomes a mask, which slides along with the queries.
static bool spell_out_causal_mask(Graph *graph, Node *attention, Value **shared) {
  enum { LARGEST_MASK = 16 << 20 };
  const Shape q = node_input(attention, ATTENTION_Q)->shape,
              k = node_input(attention, ATTENTION_K)->shape;
  const Shape shape = SHAPE(q.dims[q.rank - 2], k.dims[k.rank - 2]);
  const int64_t queries = extent_largest(shape.dims[0]), keys = extent_largest(shape.dims[1]);
  if (!attention->as.attention.causal || !attention_is_plain(&attention->as.attention) ||
      extent_varies(shape.dims[0]) || node_input(attention, ATTENTION_MASK) ||
      queries > LARGEST_MASK / keys)
    return false;
  // Each row is the one above it moved along by one, so all are views of a single line.
  if (!*shared || !shape_equal((*shared)->shape, SHAPE(queries, keys))) {
    const Tensor *line = tensor_new(graph->cx, TYPE_BOOL, SHAPE(queries + keys));
    memset(line->data, true, (size_t)queries);
    *shared = graph_constant(
        graph, tensor_view(graph->cx, line, (Layout){SHAPE(queries, keys), {-1, 1}, queries - 1}));
  }
  Builder b = builder_at(graph, attention, "recompute");
  node_set_input(attention, ATTENTION_MASK,
                 build_slice(&b, *shared, SHAPE(0, 0), SHAPE(1, 1), shape));
  attention->as.attention.causal = false;
  return true;
}

static Nodes attentions_of(const Sequence *s) {
  Nodes attentions = {0};
  for (int i = 0; i < s->tasks.count; i++)
    if (s->tasks.items[i].node->primitive == PRIM_ATTENTION)
      PUSH(s->graph->cx, &attentions, s->tasks.items[i].node);
  return attentions;
}

bool defer_queries(Graph *graph, const Target *target) {
  bool changed = split_projections(graph, target);
  const Sequence s = sequence_new(graph, target);
  const Nodes attentions = attentions_of(&s);
  Value *triangle = NULL;
  for (int i = 0; i < attentions.count; i++) {
    changed |= defer_projection(&s, attentions.items[i]);
    changed |= spell_out_causal_mask(graph, attentions.items[i], &triangle);
  }
  settle_views(graph);
  return changed;
}
