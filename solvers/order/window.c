// The best order for up to 64 neighbouring tasks, with everything around them held still.
//
// What is alive depends only on the set of tasks that have run, so the search goes through those
// sets by size and keeps the best way to reach each. When there are too many it keeps the most
// promising, and is then a beam search.
#include "solvers/order/schedule.h"

#include <string.h>

typedef uint64_t TaskSet; // by position in the window

// A block that dies in the window, with the last of several readers there.
typedef struct {
  TaskSet readers;
  int64_t size, saving;
} SharedRead;

typedef struct {
  int task;
  TaskSet needs, enables;
  int64_t rise, growth; // of the live bytes, during and after it, leaving out shared reads
  int64_t saving;
  int shared_start, shared_end;
} Move;

typedef struct {
  TaskSet done, ready;
  int64_t live;
  OrderCost cost;
  int parent, move;
} State;

// How a state was reached: the step before it, in the layer before.
typedef struct {
  int parent, move;
} Trace;

struct Window {
  const TaskGraph *graph;
  int breadth, count;
  Move moves[WINDOW_TASKS];
  VECTOR(SharedRead) shared;
  TaskSet *readers; // by block; zero between calls
  TaskSet *member;  // by task; likewise
  State *layer, *next;
  int layer_count, next_count;
  int *slots; // a hash table of `next`: indices plus one
  int slot_bits;
  Trace *traces;
};

static int layer_room(int breadth) { return breadth + WINDOW_TASKS; }

static int slot_bits_for(int states) {
  int bits = 2;
  while (1 << bits < 2 * states) bits++;
  return bits;
}

Window *window_new(const TaskGraph *graph, int breadth) {
  Context *cx = graph->cx;
  int room = layer_room(breadth);
  Window *window = NEW(cx, Window);
  *window = (Window){.graph = graph,
                     .breadth = breadth,
                     .readers = NEW_ARRAY(cx, TaskSet, graph->block_count),
                     .member = NEW_ARRAY(cx, TaskSet, graph->task_count),
                     .layer = NEW_ARRAY(cx, State, room),
                     .next = NEW_ARRAY(cx, State, room),
                     .slots = NEW_ARRAY(cx, int, 1 << slot_bits_for(room)),
                     .traces = NEW_ARRAY(cx, Trace, (int64_t)room * WINDOW_TASKS)};
  return window;
}

static TaskSet members_among(const Window *window, Edges edges, int task) {
  TaskSet set = 0;
  for (int e = edges.starts[task]; e < edges.starts[task + 1]; e++)
    set |= window->member[edges.tasks[e]];
  return set;
}

static Move describe_move(Window *window, const Schedule *schedule, int t, int to) {
  const TaskGraph *graph = window->graph;
  const OrderTask *task = &graph->tasks[t];
  int64_t made = task_made_bytes(graph, t);
  Move move = {.task = t,
               .needs = members_among(window, graph->before, t),
               .enables = members_among(window, graph->after, t),
               .rise = made + task->workspace,
               .growth = made - task_unread_bytes(graph, t),
               .shared_start = window->shared.count};
  for (int i = 0; i < task->reads.count + task->overwritable.count; i++) {
    bool is_read = i < task->reads.count;
    int b = is_read ? task->reads.items[i] : task->overwritable.items[i - task->reads.count];
    if (graph->blocks[b].kept || schedule->last_read[b] >= to) continue;
    SharedRead read = {.readers = window->readers[b],
                       .size = is_read ? graph->blocks[b].size : 0,
                       .saving = is_read ? 0 : task_saving(graph, t, b)};
    if (read.readers == window->member[t]) {
      move.growth -= read.size;
      move.saving = max_i64(move.saving, read.saving);
    } else {
      PUSH(graph->cx, &window->shared, read);
    }
  }
  move.shared_end = window->shared.count;
  return move;
}

static void mark_members(Window *window, const int *tasks, bool marked) {
  for (int i = 0; i < window->count; i++) {
    TaskSet bit = window->member[tasks[i]] = (TaskSet)marked << i;
    const Indices *reads = &window->graph->tasks[tasks[i]].reads;
    for (int r = 0; r < reads->count; r++) {
      TaskSet *readers = &window->readers[reads->items[r]];
      *readers = marked ? *readers | bit : 0;
    }
  }
}

static void describe_moves(Window *window, const Schedule *schedule, int from, int to) {
  window->count = to - from;
  window->shared.count = 0;
  mark_members(window, schedule->order + from, true);
  for (int at = from; at < to; at++)
    window->moves[at - from] = describe_move(window, schedule, schedule->order[at], to);
  mark_members(window, schedule->order + from, false);
}

static State state_after(const Window *window, const State *state, int m) {
  const Move *move = &window->moves[m];
  TaskSet bit = (TaskSet)1 << m;
  State next = {state->done | bit, state->ready & ~bit, state->live + move->growth, .move = m};
  int64_t saving = move->saving;
  for (int i = move->shared_start; i < move->shared_end; i++) {
    const SharedRead *read = &window->shared.items[i];
    if (read->readers & ~next.done) continue;
    next.live -= read->size;
    saving = max_i64(saving, read->saving);
  }
  int64_t during = state->live + move->rise - saving;
  next.cost = (OrderCost){max_i64(state->cost.peak, during), state->cost.total + (double)during};
  for (TaskSet rest = move->enables; rest; rest &= rest - 1)
    if (!(window->moves[__builtin_ctzll(rest)].needs & ~next.done)) next.ready |= rest & -rest;
  return next;
}

static void remember(Window *window, const State *state) {
  int slot = (int)(state->done * 0x9e3779b97f4a7c15 >> (64 - window->slot_bits));
  for (; window->slots[slot]; slot = (slot + 1) & ((1 << window->slot_bits) - 1)) {
    State *known = &window->next[window->slots[slot] - 1];
    if (known->done != state->done) continue;
    if (order_cost_below(state->cost, known->cost)) *known = *state;
    return;
  }
  window->next[window->next_count++] = *state;
  window->slots[slot] = window->next_count;
}

static bool more_promising(const State *a, const State *b) {
  if (a->cost.peak != b->cost.peak) return a->cost.peak < b->cost.peak;
  return a->live != b->live ? a->live < b->live : a->done < b->done;
}

// Quickselect: moves the `keep` most promising states to the front.
static void select_states(State *states, int count, int keep) {
  for (int low = 0, high = count - 1; low < high;) {
    State pivot = states[low + (high - low) / 2];
    int left = low, right = high;
    while (left <= right) {
      while (more_promising(&states[left], &pivot)) left++;
      while (more_promising(&pivot, &states[right])) right--;
      if (left > right) break;
      State swapped = states[left];
      states[left++] = states[right];
      states[right--] = swapped;
    }
    if (keep - 1 <= right)
      high = right;
    else if (keep - 1 >= left)
      low = left;
    else
      break;
  }
}

// Drops states until the rest have few enough moves, and returns how many they have.
static int narrow_layer(Window *window) {
  for (;;) {
    int64_t moves = 0;
    for (int i = 0; i < window->layer_count; i++)
      moves += __builtin_popcountll(window->layer[i].ready);
    if (moves <= layer_room(window->breadth)) return (int)moves;
    int keep = (int)max_i64(1, (int64_t)window->layer_count * window->breadth / moves);
    select_states(window->layer, window->layer_count, keep);
    window->layer_count = keep;
  }
}

static void advance_layer(Window *window, int64_t ceiling, Trace *traces) {
  window->slot_bits = slot_bits_for(narrow_layer(window));
  memset(window->slots, 0, sizeof(int) << window->slot_bits);
  window->next_count = 0;
  for (int i = 0; i < window->layer_count; i++) {
    const State *state = &window->layer[i];
    traces[i] = (Trace){state->parent, state->move};
    for (TaskSet rest = state->ready; rest; rest &= rest - 1) {
      State next = state_after(window, state, __builtin_ctzll(rest));
      next.parent = i;
      if (next.cost.peak <= ceiling) remember(window, &next);
    }
  }
  State *reached = window->next;
  window->next = window->layer;
  window->layer = reached;
  window->layer_count = window->next_count;
}

// Peaks up to `free_peak` count as equal. Writes the order only if it beats `*best`.
static void search(Window *window, int64_t live, int64_t free_peak, OrderCost *best,
                   int *out_order) {
  ptrdiff_t room = layer_room(window->breadth);
  window->layer[0] = (State){.live = live, .cost.peak = free_peak};
  window->layer_count = 1;
  for (int m = 0; m < window->count; m++)
    if (!window->moves[m].needs) window->layer[0].ready |= (TaskSet)1 << m;
  for (int size = 0; size < window->count && window->layer_count; size++)
    advance_layer(window, best->peak, window->traces + size * room);
  if (!window->layer_count || !order_cost_below(window->layer[0].cost, *best)) return;
  *best = window->layer[0].cost;
  Trace trace = {window->layer[0].parent, window->layer[0].move};
  for (int at = window->count - 1; at >= 0; at--) {
    out_order[at] = window->moves[trace.move].task;
    trace = window->traces[at * room + trace.parent];
  }
}

void window_improve(Window *window, Schedule *schedule, int from, int to, bool lower_peak) {
  describe_moves(window, schedule, from, to);
  OrderCost best = schedule_cost(schedule, from, to);
  // The best way to a set may not be the best start for a lower total, so the peak is found first.
  if (lower_peak) search(window, schedule->between[from], 0, &best, schedule->order + from);
  search(window, schedule->between[from], best.peak, &best, schedule->order + from);
}
