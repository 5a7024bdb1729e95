// Whole orders in near-linear time. Each suits some graphs and not others, so the scheduler
// measures them all and takes the best stretches of each.
#include "solvers/order/schedule.h"

#include <stdlib.h>

enum { SMALL_TREE_TASKS = 8 };

typedef struct {
  int64_t urgency;
  int task;
} Input;

static int compare_inputs(const void *left, const void *right) {
  const Input *a = left, *b = right;
  if (a->urgency != b->urgency) return a->urgency > b->urgency ? -1 : 1;
  return (a->task > b->task) - (a->task < b->task);
}

// How far above its result a task's need rises, were its inputs a tree, computed in this order.
static int64_t hunger(const TaskGraph *graph, int task, const Input *inputs, int count,
                      const int64_t *made) {
  double held = 0, need = 0; // shared inputs count many times, so integers could overflow
  for (int i = 0; i < count; i++) {
    held += (double)made[inputs[i].task];
    if (held + (double)inputs[i].urgency > need) need = held + (double)inputs[i].urgency;
  }
  held += (double)(made[task] + graph->tasks[task].workspace);
  double rise = (held > need ? held : need) - (double)made[task];
  return rise < 0x1p62 ? (int64_t)rise : INT64_C(1) << 62;
}

// Fills `inputs` like graph->before, with each task's list in the order to visit it.
static void rank_inputs(const TaskGraph *graph, Walk walk, Input *inputs) {
  int64_t *urgency = NEW_ARRAY(graph->cx, int64_t, graph->task_count);
  int64_t *made = NEW_ARRAY(graph->cx, int64_t, graph->task_count);
  for (int t = 0; t < graph->task_count; t++) {
    int start = graph->before.starts[t], count = graph->before.starts[t + 1] - start;
    for (int e = start; e < start + count; e++)
      inputs[e] = (Input){urgency[graph->before.tasks[e]], graph->before.tasks[e]};
    if (count > 1) qsort(inputs + start, (size_t)count, sizeof *inputs, compare_inputs);
    made[t] = task_made_bytes(graph, t);
    if (walk == WALK_DEEPEST) urgency[t] = count ? inputs[start].urgency + 1 : 0;
    if (walk == WALK_HUNGRIEST) urgency[t] = hunger(graph, t, inputs + start, count, made);
  }
  pool_release(graph->cx, urgency, graph->task_count, sizeof *urgency);
  pool_release(graph->cx, made, graph->task_count, sizeof *made);
}

// The size of the tree of tasks that feed only `task`; more than small if they are no such tree.
static int tree_size(const TaskGraph *graph, int task, const int *sizes) {
  int size = 1;
  for (int e = graph->before.starts[task]; e < graph->before.starts[task + 1]; e++) {
    int input = graph->before.tasks[e];
    size += sizes[input];
    if (size > SMALL_TREE_TASKS || graph->after.starts[input + 1] - graph->after.starts[input] > 1)
      return SMALL_TREE_TASKS + 1;
  }
  return size;
}

void order_depth_first(const TaskGraph *graph, Walk walk, int *out_order) {
  Context *cx = graph->cx;
  int count = graph->task_count, done = 0;
  const int *starts = graph->before.starts;
  Input *inputs = NEW_ARRAY(cx, Input, starts[count]);
  int *scratch = NEW_ARRAY(cx, int, 3 * (int64_t)count);
  int *stack = scratch, *visits = stack + count, *tree_sizes = visits + count;
  rank_inputs(graph, walk, inputs);
  for (int root = 0; root < count; root++) {
    tree_sizes[root] = tree_size(graph, root, tree_sizes);
    bool waits = walk != WALK_SMALL_TREES || tree_sizes[root] <= SMALL_TREE_TASKS;
    if (waits && graph->after.starts[root + 1] > graph->after.starts[root]) continue;
    stack[0] = root;
    for (int depth = 1; depth > 0;) {
      int task = stack[depth - 1], edge = starts[task] + visits[task]++;
      if (edge == starts[task + 1])
        out_order[done++] = stack[--depth];
      else if (!visits[inputs[edge].task])
        stack[depth++] = inputs[edge].task;
    }
  }
  pool_release(cx, inputs, starts[count], sizeof *inputs);
  pool_release(cx, scratch, 3 * (int64_t)count, sizeof *scratch);
}

typedef struct {
  int waiting_for;
  bool taken;
  int64_t growth; // of the live bytes, were it run now
} EagerTask;

typedef struct {
  int readers_left;
  int readers_xor; // the last reader, when one is left
} EagerBlock;

typedef struct {
  const TaskGraph *graph;
  EagerTask *tasks;
  EagerBlock *blocks;
  int *order, count;
} Eager;

static void eager_consider(Eager *eager, int t) {
  EagerTask *task = &eager->tasks[t];
  if (task->taken || task->waiting_for || task->growth >= 0) return;
  task->taken = true;
  eager->order[eager->count++] = t;
}

static void eager_credit_last_reader(Eager *eager, int b) {
  const EagerBlock *block = &eager->blocks[b];
  if (block->readers_left != 1 || eager->graph->blocks[b].kept) return;
  eager->tasks[block->readers_xor].growth -= eager->graph->blocks[b].size;
  eager_consider(eager, block->readers_xor);
}

static void eager_run(Eager *eager, int t) {
  const TaskGraph *graph = eager->graph;
  const Indices *reads = &graph->tasks[t].reads;
  for (int i = 0; i < reads->count; i++) {
    eager->blocks[reads->items[i]].readers_left--;
    eager->blocks[reads->items[i]].readers_xor ^= t;
    eager_credit_last_reader(eager, reads->items[i]);
  }
  for (int e = graph->after.starts[t]; e < graph->after.starts[t + 1]; e++) {
    eager->tasks[graph->after.tasks[e]].waiting_for--;
    eager_consider(eager, graph->after.tasks[e]);
  }
}

void order_free_early(const TaskGraph *graph, const int *order, int *out_order) {
  Eager eager = {.graph = graph,
                 .tasks = NEW_ARRAY(graph->cx, EagerTask, graph->task_count),
                 .blocks = NEW_ARRAY(graph->cx, EagerBlock, graph->block_count),
                 .order = out_order};
  for (int t = 0; t < graph->task_count; t++) {
    eager.tasks[t].waiting_for = graph->before.starts[t + 1] - graph->before.starts[t];
    eager.tasks[t].growth = task_made_bytes(graph, t) - task_unread_bytes(graph, t);
    const Indices *reads = &graph->tasks[t].reads;
    for (int i = 0; i < reads->count; i++) {
      eager.blocks[reads->items[i]].readers_left++;
      eager.blocks[reads->items[i]].readers_xor ^= t;
    }
  }
  for (int b = 0; b < graph->block_count; b++) eager_credit_last_reader(&eager, b);
  for (int at = 0, ran = 0; at < graph->task_count; at++) {
    if (eager.tasks[order[at]].taken) continue;
    eager.tasks[order[at]].taken = true;
    out_order[eager.count++] = order[at];
    while (ran < eager.count) eager_run(&eager, out_order[ran++]);
  }
  pool_release(graph->cx, eager.tasks, graph->task_count, sizeof *eager.tasks);
  pool_release(graph->cx, eager.blocks, graph->block_count, sizeof *eager.blocks);
}
