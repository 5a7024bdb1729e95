// The scheduler's strategy. It starts from the problem's own order and changes a stretch only when
// that lowers its cost: first for stretches of heuristic orders, then by search.
//
// A narrow point is a task that every other must precede or follow. The pieces between them can be
// ordered apart, so small ones are searched whole. The others are searched a stretch at a time.
#include "solvers/order/schedule.h"

#include <string.h>

// Moves that a search may try: in one sweep over the graph, and for each task.
enum { MOVES_PER_SWEEP = 1 << 20, LEAST_BREADTH = 32, MOST_BREADTH = 1 << 13 };

typedef struct {
  int from, to;
} Stretch;

typedef VECTOR(Stretch) Stretches;

// Wherever two orders have run the same set of tasks, either can go on from the other.
static void adopt_better_stretches(const TaskGraph *graph, Schedule *best, Schedule *rival,
                                   int *position) {
  schedule_measure(graph, rival);
  for (int at = 0; at < graph->task_count; at++) position[best->order[at]] = at;
  for (int from = 0, to = 1, reach = 0; to <= graph->task_count; to++) {
    reach = (int)max_i64(reach, position[rival->order[to - 1]] + 1);
    if (reach > to) continue;
    if (order_cost_below(schedule_cost(rival, from, to), schedule_cost(best, from, to)))
      memcpy(best->order + from, rival->order + from, (size_t)(to - from) * sizeof(int));
    from = to;
  }
  schedule_measure(graph, best);
}

static void try_heuristics(const TaskGraph *graph, Schedule *best) {
  Schedule rival = schedule_new(graph);
  int *walked = NEW_ARRAY(graph->cx, int, graph->task_count);
  int *position = NEW_ARRAY(graph->cx, int, graph->task_count);
  for (Walk walk = 0; walk < WALK_COUNT; walk++) {
    order_depth_first(graph, walk, walked);
    memcpy(rival.order, walked, (size_t)graph->task_count * sizeof(int));
    adopt_better_stretches(graph, best, &rival, position);
    order_free_early(graph, walked, rival.order);
    adopt_better_stretches(graph, best, &rival, position);
  }
}

// A task is a narrow point if each earlier one has a successor no later than it, and each later one
// a predecessor no earlier. The pieces hold the same positions in every valid order.
static Stretches find_pieces(const TaskGraph *graph) {
  int count = graph->task_count;
  bool *leads_to_all = NEW_ARRAY(graph->cx, bool, count);
  for (int t = count - 1, reach = count; t >= 0; t--) {
    leads_to_all[t] = reach >= t;
    int latest = -1;
    for (int e = graph->before.starts[t]; e < graph->before.starts[t + 1]; e++)
      latest = (int)max_i64(latest, graph->before.tasks[e]);
    reach = (int)min_i64(reach, latest);
  }
  Stretches pieces = {0};
  for (int t = 0, from = 0, reach = 0; t <= count; t++) {
    if (t == count || (reach <= t && leads_to_all[t])) {
      if (t - from > 1) PUSH(graph->cx, &pieces, (Stretch){from, t});
      from = t + 1;
    }
    if (t == count) break;
    int first = graph->after.starts[t];
    reach =
        (int)max_i64(reach, first < graph->after.starts[t + 1] ? graph->after.tasks[first] : count);
  }
  return pieces;
}

// The second sweep's stretches straddle the seams of the first's. Only those that come near the
// piece's peak spend effort on lowering their own.
static void sweep_piece(Reordering *search, Schedule *best, Stretch piece, int sweep) {
  if (piece.to - piece.from <= MOST_REORDERED) {
    if (sweep == 0) reorder_stretch(search, best, piece.from, piece.to, true);
    return;
  }
  int64_t peak = schedule_cost(best, piece.from, piece.to).peak;
  for (int from = piece.from + sweep * MOST_REORDERED / 2; from < piece.to;
       from += MOST_REORDERED) {
    int to = (int)min_i64(from + MOST_REORDERED, piece.to);
    reorder_stretch(search, best, from, to, schedule_cost(best, from, to).peak > peak / 2);
  }
}

int *order_solve(Context *cx, const OrderProblem *problem) {
  TaskGraph graph = task_graph_new(cx, problem);
  Schedule best = schedule_new(&graph);
  Stretches pieces = find_pieces(&graph);
  if (!pieces.count) return best.order;
  try_heuristics(&graph, &best);

  int movable = 0, longest = 0;
  for (int i = 0; i < pieces.count; i++) {
    movable += pieces.items[i].to - pieces.items[i].from;
    longest = (int)max_i64(longest, pieces.items[i].to - pieces.items[i].from);
  }
  int64_t breadth = min_i64(MOST_BREADTH, max_i64(LEAST_BREADTH, MOVES_PER_SWEEP / movable));
  if (longest < 16) breadth = min_i64(breadth, longest << longest);
  Reordering *search = reordering_new(&graph, (int)breadth);
  for (int sweep = 0; sweep < 2; sweep++) {
    for (int i = 0; i < pieces.count; i++) sweep_piece(search, &best, pieces.items[i], sweep);
    schedule_measure(&graph, &best);
  }
  return best.order;
}

int64_t order_peak(Context *cx, const OrderProblem *problem, const int *order) {
  TaskGraph graph = task_graph_new(cx, problem);
  Schedule schedule = schedule_new(&graph);
  for (int at = 0; at < graph.task_count; at++) schedule.order[at] = order[at];
  schedule_measure(&graph, &schedule);
  return schedule_cost(&schedule, 0, graph.task_count).peak;
}
