// A large tensor may wait while the graph narrows to a fraction of its size, as a U-Net's skip
// does, an image while a squeeze-and-excite block takes its mean, or a tensor while its range is
// found for quantising it:
//
//   small -> ... -> LARGE -> early readers -> narrow -> ... -> late readers
//
// The late readers get a repeat of it, computed from the nearest smaller tensors, which are then
// held in its place. The early ones keep the original, and go row by row if they reduce it.
#include "passes/recompute/repeat.h"

enum {
  NARROWING = 8,        // the ratio by which the graph must narrow
  MOST_RECOMPUTED = 48, // tensors, in one graph
};

static int64_t clearly_less_than(int64_t bytes) { return bytes / 4 * 3; }

// The first task that reads this one's output after the graph has narrowed, or NO_TASK.
static int first_late_reader(const Sequence *s, int index) {
  const Task *task = &s->tasks.items[index];
  if (task->node->outputs.count != 1) return NO_TASK;
  int narrow = index + 1, first = NO_TASK;
  while (narrow < task->last_reader && s->tasks.items[narrow].bytes > task->bytes / NARROWING)
    narrow++;
  const Uses uses = uses_by_tasks(s->graph->cx, node_output(task->node, 0));
  for (int i = 0; i < uses.count; i++) {
    const Node *user = uses.items[i].node;
    if (user->parent != s->graph->body || node_is_yield(user)) return NO_TASK;
    const int reader = s->task_of[user->id];
    const bool only_reduces = node_descriptor(user)->by_rows && reader < task->last_reader &&
                              s->tasks.items[reader].bytes <= task->bytes / NARROWING;
    if (reader > narrow && !only_reduces && (first == NO_TASK || reader < first)) first = reader;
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

static bool recompute_for_late_readers(const Sequence *s, int index, int late) {
  Graph *graph = s->graph;
  Value *root = node_output(s->tasks.items[index].node, 0);
  const Repetition r = {graph, s->tasks.items[late].node, clearly_less_than(value_bytes(root))};
  if (count_repeats(&r, root) > MOST_REPEATED) return false;
  const Uses uses = uses_by_tasks(graph->cx, root);
  Value *again = repeat_value(&r, root);
  remark_repeated(graph, root, r.before);
  for (int i = 0; i < uses.count; i++) {
    Node *user = uses.items[i].node;
    const int slot = uses.items[i].slot;
    if (s->task_of[user->id] < late)
      reduce_by_rows(graph, user);
    else
      node_set_input(user, slot, repeat_views(graph, node_input(user, slot), again, user));
  }
  return true;
}

static int64_t largest_long_lived(const Sequence *s) {
  int64_t largest = 0;
  for (int i = 0; i < s->tasks.count; i++)
    if (s->tasks.items[i].bytes > largest && first_late_reader(s, i) != NO_TASK)
      largest = s->tasks.items[i].bytes;
  return largest;
}

// Later ones go first, since what is repeated for them may need an earlier one again.
bool recompute_long_lived(Graph *graph, const Target *target, int halvings) {
  Sequence s = sequence_new(graph, target);
  const int64_t least = clearly_less_than(largest_long_lived(&s) >> halvings);
  int done = 0;
  for (int index = s.tasks.count - 1; least && index >= 0 && done < MOST_RECOMPUTED; index--) {
    const int late = s.tasks.items[index].bytes > least ? first_late_reader(&s, index) : NO_TASK;
    if (late == NO_TASK || !recompute_for_late_readers(&s, index, late)) continue;
    done++;
    settle_views(graph);
    s = sequence_new(graph, target);
    index = (int)min_i64(index, s.tasks.count);
  }
  return done > 0;
}
