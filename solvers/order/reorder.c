// The best order for up to 64 neighbouring tasks, with everything around them held still.
//
// What is alive depends only on the set of tasks that have run, so the search goes through those
// sets by size and keeps the best way to reach each. When there are too many it keeps the most
// promising, and is then a beam search.
#include "solvers/order/schedule.h"

#include <string.h>

typedef uint64_t TaskSet; // by position in the stretch

// A block that dies in the stretch, with the last of several readers there.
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

struct Reordering {
  const TaskGraph *graph;
  int breadth, count;
  Move moves[MOST_REORDERED];
  VECTOR(SharedRead) shared;
  TaskSet *readers; // by block; zero between calls
  TaskSet *member;  // by task; likewise
  State *layer, *next;
  int layer_count, next_count;
  int *slots; // a hash table of `next`: indices plus one
  int slot_bits;
  Trace *traces;
};

static int layer_room(int breadth) { return breadth + MOST_REORDERED; }

static int slot_bits_for(int states) {
  int bits = 2;
  while (1 << bits < 2 * states) bits++;
  return bits;
}

Reordering *reordering_new(const TaskGraph *graph, int breadth) {
  Context *cx = graph->cx;
  int room = layer_room(breadth);
  Reordering *search = NEW(cx, Reordering);
  *search = (Reordering){.graph = graph,
                         .breadth = breadth,
                         .readers = NEW_ARRAY(cx, TaskSet, graph->block_count),
                         .member = NEW_ARRAY(cx, TaskSet, graph->task_count),
                         .layer = NEW_ARRAY(cx, State, room),
                         .next = NEW_ARRAY(cx, State, room),
                         .slots = NEW_ARRAY(cx, int, 1 << slot_bits_for(room)),
                         .traces = NEW_ARRAY(cx, Trace, (int64_t)room * MOST_REORDERED)};
  return search;
}

static TaskSet members_among(const Reordering *search, Edges edges, int task) {
  TaskSet set = 0;
  for (int e = edges.starts[task]; e < edges.starts[task + 1]; e++)
    set |= search->member[edges.tasks[e]];
  return set;
}

static Move describe_move(Reordering *search, const Schedule *schedule, int t, int to) {
  const TaskGraph *graph = search->graph;
  const OrderTask *task = &graph->tasks[t];
  int64_t made = task_made_bytes(graph, t);
  Move move = {.task = t,
               .needs = members_among(search, graph->before, t),
               .enables = members_among(search, graph->after, t),
               .rise = made + task->workspace,
               .growth = made - task_unread_bytes(graph, t),
               .shared_start = search->shared.count};
  for (int i = 0; i < task->reads.count + task->overwritable.count; i++) {
    bool is_read = i < task->reads.count;
    int b = is_read ? task->reads.items[i] : task->overwritable.items[i - task->reads.count];
    if (graph->blocks[b].kept || schedule->last_read[b] >= to) continue;
    SharedRead read = {.readers = search->readers[b],
                       .size = is_read ? graph->blocks[b].size : 0,
                       .saving = is_read ? 0 : task_saving(graph, t, b)};
    if (read.readers == search->member[t]) {
      move.growth -= read.size;
      move.saving = max_i64(move.saving, read.saving);
    } else {
      PUSH(graph->cx, &search->shared, read);
    }
  }
  move.shared_end = search->shared.count;
  return move;
}

static void mark_members(Reordering *search, const int *tasks, bool marked) {
  for (int i = 0; i < search->count; i++) {
    TaskSet bit = search->member[tasks[i]] = (TaskSet)marked << i;
    const Indices *reads = &search->graph->tasks[tasks[i]].reads;
    for (int r = 0; r < reads->count; r++) {
      TaskSet *readers = &search->readers[reads->items[r]];
      *readers = marked ? *readers | bit : 0;
    }
  }
}

static void describe_moves(Reordering *search, const Schedule *schedule, int from, int to) {
  search->count = to - from;
  search->shared.count = 0;
  mark_members(search, schedule->order + from, true);
  for (int at = from; at < to; at++)
    search->moves[at - from] = describe_move(search, schedule, schedule->order[at], to);
  mark_members(search, schedule->order + from, false);
}

static State state_after(const Reordering *search, const State *state, int m) {
  const Move *move = &search->moves[m];
  TaskSet bit = (TaskSet)1 << m;
  State next = {state->done | bit, state->ready & ~bit, state->live + move->growth, .move = m};
  int64_t saving = move->saving;
  for (int i = move->shared_start; i < move->shared_end; i++) {
    const SharedRead *read = &search->shared.items[i];
    if (read->readers & ~next.done) continue;
    next.live -= read->size;
    saving = max_i64(saving, read->saving);
  }
  int64_t during = state->live + move->rise - saving;
  next.cost = (OrderCost){max_i64(state->cost.peak, during), state->cost.total + (double)during};
  for (TaskSet rest = move->enables; rest; rest &= rest - 1)
    if (!(search->moves[__builtin_ctzll(rest)].needs & ~next.done)) next.ready |= rest & -rest;
  return next;
}

static void remember(Reordering *search, const State *state) {
  int slot = (int)(state->done * 0x9e3779b97f4a7c15 >> (64 - search->slot_bits));
  for (; search->slots[slot]; slot = (slot + 1) & ((1 << search->slot_bits) - 1)) {
    State *known = &search->next[search->slots[slot] - 1];
    if (known->done != state->done) continue;
    if (order_cost_below(state->cost, known->cost)) *known = *state;
    return;
  }
  search->next[search->next_count++] = *state;
  search->slots[slot] = search->next_count;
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
static int narrow_layer(Reordering *search) {
  for (;;) {
    int64_t moves = 0;
    for (int i = 0; i < search->layer_count; i++)
      moves += __builtin_popcountll(search->layer[i].ready);
    if (moves <= layer_room(search->breadth)) return (int)moves;
    int keep = (int)max_i64(1, (int64_t)search->layer_count * search->breadth / moves);
    select_states(search->layer, search->layer_count, keep);
    search->layer_count = keep;
  }
}

static void advance_layer(Reordering *search, int64_t ceiling, Trace *traces) {
  search->slot_bits = slot_bits_for(narrow_layer(search));
  memset(search->slots, 0, sizeof(int) << search->slot_bits);
  search->next_count = 0;
  for (int i = 0; i < search->layer_count; i++) {
    const State *state = &search->layer[i];
    traces[i] = (Trace){state->parent, state->move};
    for (TaskSet rest = state->ready; rest; rest &= rest - 1) {
      State next = state_after(search, state, __builtin_ctzll(rest));
      next.parent = i;
      if (next.cost.peak <= ceiling) remember(search, &next);
    }
  }
  State *reached = search->next;
  search->next = search->layer;
  search->layer = reached;
  search->layer_count = search->next_count;
}

// Peaks up to `free_peak` count as equal. Writes the order only if it beats `*best`.
static void search_sets(Reordering *search, int64_t live, int64_t free_peak, OrderCost *best,
                        int *out_order) {
  ptrdiff_t room = layer_room(search->breadth);
  search->layer[0] = (State){.live = live, .cost.peak = free_peak};
  search->layer_count = 1;
  for (int m = 0; m < search->count; m++)
    if (!search->moves[m].needs) search->layer[0].ready |= (TaskSet)1 << m;
  for (int size = 0; size < search->count && search->layer_count; size++)
    advance_layer(search, best->peak, search->traces + size * room);
  if (!search->layer_count || !order_cost_below(search->layer[0].cost, *best)) return;
  *best = search->layer[0].cost;
  Trace trace = {search->layer[0].parent, search->layer[0].move};
  for (int at = search->count - 1; at >= 0; at--) {
    out_order[at] = search->moves[trace.move].task;
    trace = search->traces[at * room + trace.parent];
  }
}

void reorder_stretch(Reordering *search, Schedule *schedule, int from, int to, bool lower_peak) {
  describe_moves(search, schedule, from, to);
  OrderCost best = schedule_cost(schedule, from, to);
  // The best way to a set may not be the best start for a lower total, so the peak is found first.
  if (lower_peak) search_sets(search, schedule->between[from], 0, &best, schedule->order + from);
  search_sets(search, schedule->between[from], best.peak, &best, schedule->order + from);
}
