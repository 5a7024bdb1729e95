// A large head's logits exist only in bands of tokens, so its weight's gradient grows whole beside
// them. If the weight is an embedding too, that gradient then waits for the whole backward pass.
//
// Here it is computed just before its update instead, from a repeat of the logits and of their
// gradient. All of those can then run in bands of classes, each of which updates its own rows.
#include "passes/recompute/repeat.h"

#include "passes/memory/layouts.h"
#include "passes/memory/updates.h"

enum {
  SHARE_OF_PEAK = 8,     // that the gradient must come to, as a divisor
  MOST_FOR_GRADIENT = 3, // tasks that are repeated
};

static bool is_added_to_by_rows(const Node *reader, const Value *gradient) {
  return reader->primitive == PRIM_SCATTER && reader->as.along.combine == OP_ADD &&
         reader->inputs.count == 3 && node_input(reader, 0) == gradient && gradient->use_count == 1;
}

// What a scatter adds to each row of its data, as a gather, which can be cut along those rows. Each
// index writes its position into a table. The one left there receives the sum of its repeats, and a
// row without any points past them, at zeros.
static Value *build_added_rows(Builder *b, const Node *scatter) {
  const Value *data = node_input(scatter, 0);
  const int axis = scatter->as.along.axis;
  Value *indices = node_input(scatter, 2);
  const Extent count = shape_count(indices->shape);
  Value *unowned =
      build_broadcast(b, build_extent(b, TYPE_I64, count), SHAPE(data->shape.dims[axis]));
  Value *positions = build_reshape(b, build_iota(b, 1, 0, count), indices->shape);
  Value *owners = build_scatter(b, OP_NONE, unowned, 0, VALUES(indices), positions);
  Value *sums = build_filled(b, data->type, shape_with(data->shape, axis, extent_add(count, 1)), 0);
  sums = build_scatter(b, OP_ADD, sums, axis, VALUES(build_gather(b, owners, 0, VALUES(indices))),
                       node_input(scatter, 1));
  return build_gather(b, sums, axis, VALUES(owners));
}

// NULL unless only updates read it.
static Node *first_update(const Sequence *s, const Value *gradient) {
  const Uses uses = uses_by_tasks(s->graph->cx, gradient);
  Node *first = NULL;
  for (int i = 0; i < uses.count; i++) {
    Node *reader = uses.items[i].node;
    if (reader->phase != PHASE_UPDATE || reader->parent != s->graph->body) return NULL;
    if (!first || s->task_of[reader->id] < s->task_of[first->id]) first = reader;
  }
  return first;
}

static bool defer_gradient(const Sequence *s, const Task *task) {
  const Node *product = task->node;
  Value *gradient = node_output(product, 0);
  Node *update = first_update(s, gradient);
  const Repetition r = {s->graph, update, task->bytes / 2};
  const int repeats = update ? count_repeats(&r, gradient) : 0;
  if (repeats < 2 || repeats > 1 + MOST_FOR_GRADIENT) return false;

  Value *added = NULL;
  if (is_added_to_by_rows(update, gradient) && !node_input(product, task->addend_slot)) {
    Builder b = builder_at(s->graph, update, "recompute");
    added = build_added_rows(&b, update);
  }
  Values inputs = {0};
  for (int slot = 0; slot < product->inputs.count; slot++)
    PUSH(s->graph->cx, &inputs,
         added && slot == task->addend_slot ? added : repeat_value(&r, node_input(product, slot)));
  Builder b = builder_at(s->graph, update, "recompute");
  b.origins = product->origins;
  b.phase = product->phase;
  Value *late = build_node(&b, product->primitive, &product->as, inputs).items[0];
  remark_repeated(s->graph, gradient, update);
  value_replace(gradient, late);
  if (added) value_replace(node_output(update, 0), late);
  return true;
}

bool defer_large_gradient(Graph *graph, const Target *target) {
  const Sequence s = sequence_new(graph, target);
  const Task *largest = NULL;
  int64_t peak = 0;
  for (int i = 0; i < s.tasks.count; i++) {
    const Task *task = &s.tasks.items[i];
    peak = max_i64(peak, task->peak);
    const bool is_sum =
        task->work.columns && task->combine == OP_ADD && task->addend_slot != NO_ADDEND;
    if (is_sum && (!largest || task->bytes > largest->bytes) &&
        first_update(&s, node_output(task->node, 0)))
      largest = task;
  }
  if (!largest || largest->bytes < peak / SHARE_OF_PEAK || !defer_gradient(&s, largest))
    return false;
  settle_views(graph);
  choose_layouts(graph, target);
  if (context_enabled(graph->cx, "schedule")) order_updates(graph);
  return true;
}
