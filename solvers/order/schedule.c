// The scheduler's view of a problem, and the one definition of how many bytes an order keeps alive.
#include "solvers/order/schedule.h"

// A task follows those it names and the makers of what it reads.
static Edges edges_before(const TaskGraph *graph) {
  Context *cx = graph->cx;
  int *maker = NEW_ARRAY(cx, int, graph->block_count);
  int *listed_by = NEW_ARRAY(cx, int, graph->task_count); // a task, plus one
  int64_t most = 0;
  for (int t = 0; t < graph->task_count; t++) {
    const OrderTask *task = &graph->tasks[t];
    for (int i = 0; i < task->makes.count; i++) maker[task->makes.items[i]] = t;
    most += task->after.count + task->reads.count;
  }
  Edges edges = {NEW_ARRAY(cx, int, graph->task_count + 1), NEW_ARRAY(cx, int, most)};
  for (int t = 0, count = 0; t < graph->task_count; t++) {
    const OrderTask *task = &graph->tasks[t];
    for (int i = 0; i < task->after.count + task->reads.count; i++) {
      int earlier = i < task->after.count ? task->after.items[i]
                                          : maker[task->reads.items[i - task->after.count]];
      if (earlier >= t) fail(cx, "internal error: task %d is listed before task %d", t, earlier);
      if (listed_by[earlier] != t + 1) edges.tasks[count++] = earlier;
      listed_by[earlier] = t + 1;
    }
    edges.starts[t + 1] = count;
  }
  return edges;
}

static Edges edges_reversed(Context *cx, Edges edges, int task_count) {
  int total = edges.starts[task_count];
  Edges reversed = {NEW_ARRAY(cx, int, task_count + 2), NEW_ARRAY(cx, int, total)};
  for (int e = 0; e < total; e++) reversed.starts[edges.tasks[e] + 2]++;
  for (int t = 0; t < task_count; t++) reversed.starts[t + 2] += reversed.starts[t + 1];
  for (int t = 0; t < task_count; t++)
    for (int e = edges.starts[t]; e < edges.starts[t + 1]; e++)
      reversed.tasks[reversed.starts[edges.tasks[e] + 1]++] = t;
  return reversed;
}

TaskGraph task_graph_new(Context *cx, const OrderProblem *problem) {
  TaskGraph graph = {.cx = cx,
                     .tasks = problem->tasks.items,
                     .blocks = problem->blocks.items,
                     .task_count = problem->tasks.count,
                     .block_count = problem->blocks.count,
                     .reader_count = NEW_ARRAY(cx, int, problem->blocks.count)};
  int64_t all_bytes = 0, workspace = 0;
  for (int b = 0; b < graph.block_count; b++)
    all_bytes = checked_add(cx, all_bytes, graph.blocks[b].size);
  for (int t = 0; t < graph.task_count; t++) {
    const OrderTask *task = &graph.tasks[t];
    workspace = max_i64(workspace, task->workspace);
    for (int i = 0; i < task->reads.count; i++) graph.reader_count[task->reads.items[i]]++;
  }
  checked_add(cx, all_bytes, workspace); // so no count of live bytes can overflow
  graph.before = edges_before(&graph);
  graph.after = edges_reversed(cx, graph.before, graph.task_count);
  return graph;
}

int64_t task_made_bytes(const TaskGraph *graph, int task) {
  const Indices *makes = &graph->tasks[task].makes;
  int64_t bytes = 0;
  for (int i = 0; i < makes->count; i++) bytes += graph->blocks[makes->items[i]].size;
  return bytes;
}

int64_t task_unread_bytes(const TaskGraph *graph, int task) {
  const Indices *makes = &graph->tasks[task].makes;
  int64_t bytes = 0;
  for (int i = 0; i < makes->count; i++) {
    const OrderBlock *block = &graph->blocks[makes->items[i]];
    if (!block->kept && !graph->reader_count[makes->items[i]]) bytes += block->size;
  }
  return bytes;
}

int64_t task_saving(const TaskGraph *graph, int task, int block) {
  const Indices *makes = &graph->tasks[task].makes;
  if (!makes->count || graph->blocks[block].kept) return 0;
  return min_i64(graph->blocks[block].size, graph->blocks[makes->items[0]].size);
}

Schedule schedule_new(const TaskGraph *graph) {
  Schedule schedule = {.order = NEW_ARRAY(graph->cx, int, graph->task_count),
                       .during = NEW_ARRAY(graph->cx, int64_t, graph->task_count),
                       .between = NEW_ARRAY(graph->cx, int64_t, graph->task_count),
                       .last_read = NEW_ARRAY(graph->cx, int, graph->block_count)};
  for (int t = 0; t < graph->task_count; t++) schedule.order[t] = t;
  schedule_measure(graph, &schedule);
  return schedule;
}

void schedule_measure(const TaskGraph *graph, Schedule *schedule) {
  int *last_read = schedule->last_read;
  for (int b = 0; b < graph->block_count; b++) last_read[b] = -1;
  for (int at = 0; at < graph->task_count; at++) {
    const Indices *reads = &graph->tasks[schedule->order[at]].reads;
    for (int i = 0; i < reads->count; i++) last_read[reads->items[i]] = at;
  }
  int64_t live = 0;
  for (int at = 0; at < graph->task_count; at++) {
    int t = schedule->order[at];
    const OrderTask *task = &graph->tasks[t];
    int64_t saving = 0;
    for (int i = 0; i < task->overwritable.count; i++) {
      int block = task->overwritable.items[i];
      if (last_read[block] == at) saving = max_i64(saving, task_saving(graph, t, block));
    }
    schedule->between[at] = live;
    live += task_made_bytes(graph, t);
    schedule->during[at] = live + task->workspace - saving;
    live -= task_unread_bytes(graph, t);
    for (int i = 0; i < task->reads.count; i++) {
      const OrderBlock *block = &graph->blocks[task->reads.items[i]];
      if (last_read[task->reads.items[i]] == at && !block->kept) live -= block->size;
    }
  }
}

OrderCost schedule_cost(const Schedule *schedule, int from, int to) {
  OrderCost cost = {0};
  for (int at = from; at < to; at++) {
    cost.peak = max_i64(cost.peak, schedule->during[at]);
    cost.total += (double)schedule->during[at];
  }
  return cost;
}
