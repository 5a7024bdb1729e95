// Rewrites that cost a little time and shorten a large tensor's life, which tiling then turns into
// a lower peak. Neither is sure to pay, so each is tried on a copy of the graph.
#include "ir/remark.h"
#include "passes/tile/sequence.h"

#include <string.h>

enum { LONGEST_RECOMPUTATION = 8 };

static Node *repeat_node(Graph *graph, const Node *node, Node *before, Values inputs) {
  Builder b = builder_at(graph, before, "recompute");
  b.origins = node->origins;
  const Values outputs = build_node(&b, node->primitive, &node->as, inputs);
  for (int i = 0; i < outputs.count; i++)
    value_derive(graph->cx, outputs.items[i], VALUES(node_output(node, i)));
  return outputs.items[0]->producer;
}

typedef struct {
  Graph *graph;
  Node *before;
  bool (*is_source)(const Value *root, int64_t limit);
  int64_t limit;
} Repetition;

// `value` computed again, from the nearest roots that are sources.
static Value *repeat_value(const Repetition *r, Value *value) {
  if (!value || r->is_source(value_root(value), r->limit)) return value;
  Values inputs = {0};
  for (int slot = 0; slot < value->producer->inputs.count; slot++)
    PUSH(r->graph->cx, &inputs, repeat_value(r, node_input(value->producer, slot)));
  return node_output(repeat_node(r->graph, value->producer, r->before, inputs), value->slot);
}

// How many tasks repeat_value would make, or more than the longest allowed.
static int count_repeats(const Repetition *r, const Value *value, int depth) {
  if (!value || r->is_source(value_root(value), r->limit)) return 0;
  const Node *node = value_root(value)->producer;
  int count = node->regions[0] || node->outputs.count > 1 || depth == LONGEST_RECOMPUTATION
                  ? LONGEST_RECOMPUTATION + 1
                  : 1;
  for (int slot = 0; slot < node->inputs.count && count <= LONGEST_RECOMPUTATION; slot++)
    count += count_repeats(r, node_input(node, slot), depth + 1);
  return count;
}

static bool is_small(const Value *root, int64_t limit) {
  return !root->producer || value_bytes(root) <= limit;
}
static bool is_another(const Value *root, int64_t id) { return root->id != id; }

// The uses of a root by tasks, through its views.
typedef VECTOR(Use) Uses;

static void collect_uses(Context *cx, const Value *value, Uses *out) {
  FOR_EACH_USE (use, value) {
    if (primitive_is_view(use->node->primitive))
      collect_uses(cx, node_output(use->node, 0), out);
    else
      PUSH(cx, out, *use);
  }
}

static Uses uses_of(Context *cx, const Value *root) {
  Uses uses = {0};
  collect_uses(cx, root, &uses);
  return uses;
}

static Value *build_columns(Builder *b, Value *value, int axis, Range range) {
  const Node *node = value->producer;
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    const Reach reach = input ? node_reach(node, axis, slot) : (Reach){ALL_OF_IT};
    const Range read = reach.axis == ALL_OF_IT ? range : reach_range(&reach, range);
    if (reach.axis != ALL_OF_IT && primitive_is_view(node->primitive))
      input = build_columns(b, input, reach.axis, read);
    else if (reach.axis != ALL_OF_IT)
      input = build_narrow(b, input, reach.axis, read.first, read.end - read.first);
    PUSH(b->graph->cx, &inputs, input);
  }
  return build_range(b, node, axis, range, inputs).items[0];
}

// A slice that takes some columns of a product with weights becomes a narrower product.
static bool narrow_product(const Sequence *s, const Value *operand) {
  while (value_lender(operand) && operand->producer->primitive != PRIM_SLICE)
    operand = value_lender(operand);
  const Value *root = value_root(operand);
  if (operand == root || !root->producer || root->producer->primitive != PRIM_MATMUL ||
      !node_input(root->producer, MATMUL_B)->constant)
    return false;
  Value *sliced = value_lender(operand);
  const SliceAttributes *slice = &operand->producer->as.slice;
  for (int axis = 0; axis < sliced->shape.rank; axis++) {
    const Range range = {slice->starts.dims[axis],
                         slice->starts.dims[axis] + slice->extents.dims[axis]};
    if (!shape_equal(operand->shape, shape_with(sliced->shape, axis, range.end - range.first)) ||
        !shape_equal(slice->steps, shape_filled(sliced->shape.rank, 1)) ||
        link_trace(s, sliced, (Reach){axis, 1, 1}).axis != root->shape.rank - 1)
      continue;
    Builder b = builder_at(s->graph, root->producer, "recompute");
    value_replace((Value *)operand, build_columns(&b, sliced, axis, range));
    return true;
  }
  return false;
}

// Attention needs all keys and values, but its queries only a band at a time. So their projection
// is split from the others and goes last, with a cheap step that feeds it done again.
static bool defer_query(const Sequence *s, Node *attention) {
  Graph *graph = s->graph;
  Node *projection = value_root(node_input(attention, ATTENTION_Q))->producer;
  if (!projection || projection->primitive != PRIM_MATMUL ||
      uses_of(graph->cx, node_output(projection, 0)).count != 1)
    return false;
  node_move_before(projection, attention);
  const Value *fed = value_root(node_input(projection, MATMUL_A));
  const Node *feeder = fed->producer;
  if (!feeder || !node_descriptor(feeder)->cheap_to_repeat) return true;
  const int now = s->task_of[attention->id], source = sequence_source(s, node_input(feeder, 0));
  if (s->tasks.items[s->task_of[feeder->id]].last_reader < now && source != NO_TASK &&
      s->tasks.items[source].last_reader > now)
    node_set_input(projection, MATMUL_A,
                   repeat_value(&(Repetition){graph, projection, is_another, fed->id},
                                node_input(projection, MATMUL_A)));
  return true;
}

// A band of queries does not know where it starts, so the triangle becomes a mask that slides
// along.
static bool spell_out_causal_mask(Graph *graph, Node *attention, Value **shared) {
  enum { LARGEST_MASK = 16 << 20 };
  const Shape q = node_input(attention, ATTENTION_Q)->shape,
              k = node_input(attention, ATTENTION_K)->shape;
  const int64_t queries = q.dims[q.rank - 2], keys = k.dims[k.rank - 2];
  if (!attention->as.attention.causal || node_input(attention, ATTENTION_MASK) ||
      queries > LARGEST_MASK / keys)
    return false;
  // Each row is the one above it moved along by one, so all are views of a single line.
  if (!*shared || !shape_equal((*shared)->shape, SHAPE(queries, keys))) {
    const Tensor *line = tensor_new(graph->cx, TYPE_BOOL, SHAPE(queries + keys));
    memset(line->data, true, (size_t)queries);
    *shared = graph_constant(
        graph, tensor_view(graph->cx, line, (Layout){SHAPE(queries, keys), {-1, 1}, queries - 1}));
  }
  node_set_input(attention, ATTENTION_MASK, *shared);
  attention->as.attention.causal = false;
  return true;
}

bool defer_queries(Graph *graph, const Target *target) {
  Value *triangle = NULL;
  bool changed = false;
  for (int round = 0; round < 2; round++) {
    const Sequence s = sequence_new(graph, target);
    for (int i = 0; i < s.tasks.count; i++) {
      Node *node = s.tasks.items[i].node;
      if (node->primitive != PRIM_ATTENTION) continue;
      for (int slot = ATTENTION_Q; round == 0 && slot <= ATTENTION_V; slot++)
        changed |= narrow_product(&s, node_input(node, slot));
      if (round == 1) changed |= defer_query(&s, node);
      if (round == 1) changed |= spell_out_causal_mask(graph, node, &triangle);
    }
    settle_views(graph);
  }
  return changed;
}

// The first task that reads a result again after the graph has narrowed to a fraction of its size,
// as a U-Net does under a skip and a squeeze-and-excite block does to its mean. NO_TASK if none
// does.
static int late_reader(const Sequence *s, int index) {
  const Task *task = &s->tasks.items[index];
  if (task->node->outputs.count != 1) return NO_TASK;
  int narrows = index + 1, first = NO_TASK;
  while (narrows < task->last_reader && s->tasks.items[narrows].bytes > task->bytes / 8) narrows++;
  const Uses uses = uses_of(s->graph->cx, node_output(task->node, 0));
  for (int i = 0; i < uses.count; i++) {
    const Node *user = uses.items[i].node;
    if (user->parent != s->graph->body || node_is_yield(user)) return NO_TASK;
    if (s->task_of[user->id] > narrows && (first == NO_TASK || s->task_of[user->id] < first))
      first = s->task_of[user->id];
  }
  return first;
}

// A reader that reduces the whole tensor would need it all at once, unless it goes row by row.
static void reduce_by_rows(Graph *graph, Node *node) {
  if (!node_descriptor(node)->by_rows) return;
  Builder b = builder_at(graph, node, "recompute");
  Value *reduced = node_descriptor(node)->by_rows(&b, node);
  if (reduced) value_replace(node_output(node, 0), reduced);
}

// The views that lead to `value`, over another root.
static Value *view_again(Graph *graph, Value *value, Value *root, Node *before) {
  if (!value_lender(value)) return root;
  return node_output(repeat_node(graph, value->producer, before,
                                 VALUES(view_again(graph, value_lender(value), root, before))),
                     0);
}

static bool recompute_for_late_readers(const Sequence *s, int index, int late) {
  Graph *graph = s->graph;
  Value *root = node_output(s->tasks.items[index].node, 0);
  Repetition r = {graph, s->tasks.items[late].node, is_small, value_bytes(root) / 4 * 3};
  if (count_repeats(&r, root, 0) > LONGEST_RECOMPUTATION) return false;
  const Uses uses = uses_of(graph->cx, root);
  Value *again = repeat_value(&r, root);
  remark(graph, REMARK_DONE, "recompute", root->producer, "%s is computed again for %s",
         value_name(root), node_name(r.before));
  for (int i = 0; i < uses.count; i++) {
    Node *user = uses.items[i].node;

    if (s->task_of[user->id] < late)
      reduce_by_rows(graph, user);
    else
      node_set_input(user, uses.items[i].slot,
                     view_again(graph, node_input(user, uses.items[i].slot), again, user));
  }
  return true;
}

static int64_t largest_long_lived(const Sequence *s) {
  int64_t largest = 0;
  for (int i = 0; i < s->tasks.count; i++)
    if (s->tasks.items[i].bytes > largest && late_reader(s, i) != NO_TASK)
      largest = s->tasks.items[i].bytes;
  return largest;
}

// Takes the largest such tensors, down to about that size halved so many times. Later ones go
// first, since what is repeated for them may need an earlier one again.
bool recompute_long_lived(Graph *graph, const Target *target, int halvings) {
  enum { MOST_RECOMPUTED = 8 };
  Sequence s = sequence_new(graph, target);
  const int64_t least = (largest_long_lived(&s) >> halvings) / 4 * 3;
  int done = 0;
  for (int index = s.tasks.count - 1; least && index >= 0 && done < MOST_RECOMPUTED; index--) {
    const int late = s.tasks.items[index].bytes > least ? late_reader(&s, index) : NO_TASK;
    if (late == NO_TASK || !recompute_for_late_readers(&s, index, late)) continue;
    done++;
    settle_views(graph);
    s = sequence_new(graph, target);
    index = (int)min_i64(index, s.tasks.count);
  }
  return done > 0;
}
