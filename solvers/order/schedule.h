// What the parts of the scheduler share: the problem's edges both ways, and the cost of an order.
#pragma once

#include "solvers/order/order.h"

// Lists of tasks, one for each task, in a single array.
typedef struct {
  int *starts, *tasks;
} Edges;

typedef struct {
  Context *cx;
  const OrderTask *tasks;
  const OrderBlock *blocks;
  int task_count, block_count;
  Edges before, after; // without repeats
  int *reader_count;   // by block
} TaskGraph;

// An order, and what is alive along it.
typedef struct {
  int *order;
  int64_t *during, *between; // by position: while the task runs, and just before it
  int *last_read;            // by block: a position, or -1
} Schedule;

// Lower is better: first the peak, then the sum of live bytes over the steps.
typedef struct {
  int64_t peak;
  double total;
} OrderCost;

static inline bool order_cost_below(OrderCost a, OrderCost b) {
  return a.peak < b.peak || (a.peak == b.peak && a.total < b.total);
}

TaskGraph task_graph_new(Context *cx, const OrderProblem *problem);
int64_t task_made_bytes(const TaskGraph *graph, int task);
int64_t task_unread_bytes(const TaskGraph *graph, int task); // made, and dead at once
// What the task saves by writing over `block`, if it may and the block dies there.
int64_t task_saving(const TaskGraph *graph, int task, int block);

Schedule schedule_new(const TaskGraph *graph);                     // in the problem's own order
void schedule_measure(const TaskGraph *graph, Schedule *schedule); // after its order has changed
OrderCost schedule_cost(const Schedule *schedule, int from, int to);

// Ways to walk back from the results, running each task just before the first that needs it.
typedef enum {
  WALK_SMALL_TREES, // only little trees that start from nothing move; the rest keeps its order
  WALK_DEEPEST,     // the longest chain of inputs first
  WALK_HUNGRIEST,   // first the input that needs most beyond its result, as in Sethi-Ullman
  WALK_EARLIEST,    // inputs in the problem's order
  WALK_COUNT,
} Walk;

void order_depth_first(const TaskGraph *graph, Walk walk, int *out_order);
// Follows `order`, but runs a task as soon as it is ready and frees more than it makes.
void order_free_early(const TaskGraph *graph, const int *order, int *out_order);

enum { MOST_REORDERED = 64 };
typedef struct Reordering Reordering;

// `breadth` is how many moves the search may try for each task it orders. It is exact when that is
// enough for all of them.
Reordering *reordering_new(const TaskGraph *graph, int breadth);
// Reorders positions [from, to) if that lowers their cost, or only its total without `lower_peak`.
// The measures of other positions stay true.
void reorder_stretch(Reordering *search, Schedule *schedule, int from, int to, bool lower_peak);
