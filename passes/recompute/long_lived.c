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
  ALWAYS_RECOMPUTED = 8,
  MOST_TASKS_WALKED = 1 << 15,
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

typedef struct {
  Value *root;
  Node *late; // its first late reader
} Wait;

static Repetition repetition_for(Graph *graph, Wait wait) {
  return (Repetition){graph, wait.late, clearly_less_than(value_bytes(wait.root))};
}

static bool reads_early(Wait wait, const Node *reader) {
  const Node *node = wait.root->producer;
  while (node != wait.late && node != reader) node = node->next;
  return node != wait.late;
}

static void recompute_for_late_readers(Graph *graph, Wait wait) {
  const Repetition r = repetition_for(graph, wait);
  const Uses uses = uses_by_tasks(graph->cx, wait.root);
  Value *again = repeat_value(&r, wait.root);
  remark_repeated(graph, wait.root, r.before);
  for (int i = 0; i < uses.count; i++) {
    Node *user = uses.items[i].node;
    const int slot = uses.items[i].slot;
    if (reads_early(wait, user))
      reduce_by_rows(graph, user);
    else
      node_set_input(user, slot, repeat_views(graph, node_input(user, slot), again, user));
  }
  settle_views(graph);
}

static int64_t largest_long_lived(const Sequence *s) {
  int64_t largest = 0;
  for (int i = 0; i < s->tasks.count; i++)
    if (s->tasks.items[i].bytes > largest && first_late_reader(s, i) != NO_TASK)
      largest = s->tasks.items[i].bytes;
  return largest;
}

// The last before the task `*index` that can be repeated, to which that moves. It has no root if
// there is none.
static Wait previous_wait(const Sequence *s, int64_t least_bytes, int *index) {
  for (*index = (int)min_i64(*index, s->tasks.count) - 1; *index >= 0; --*index) {
    const Task *task = &s->tasks.items[*index];
    const int late = task->bytes > least_bytes ? first_late_reader(s, *index) : NO_TASK;
    if (late == NO_TASK) continue;
    const Wait wait = {node_output(task->node, 0), s->tasks.items[late].node};
    const Repetition r = repetition_for(s->graph, wait);
    if (count_repeats(&r, wait.root) <= MOST_REPEATED) return wait;
  }
  return (Wait){0};
}

// Later ones go first, since what is repeated for them may need an earlier one again. Each takes a
// walk over the graph, so a huge one gets fewer.
bool recompute_long_lived(Graph *graph, const Target *target, int halvings) {
  int64_t least = 0, most = MOST_RECOMPUTED;
  int done = 0;
  for (int index = INT32_MAX; done < most; done++) {
    const PoolMark mark = pool_mark(graph->cx);
    const Sequence s = sequence_new(graph, target);
    if (done == 0) least = clearly_less_than(largest_long_lived(&s) >> halvings);
    most = min_i64(most, max_i64(MOST_TASKS_WALKED / s.tasks.count, ALWAYS_RECOMPUTED));
    const Wait wait = least ? previous_wait(&s, least, &index) : (Wait){0};
    pool_rewind(graph->cx, mark);
    if (!wait.root) break;
    recompute_for_late_readers(graph, wait);
  }
  return done > 0;
}
