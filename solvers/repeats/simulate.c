// Runs the tasks on paper, knowing when each block is next read. When too much is held, it drops
// the block that costs least to make again for its size and for the time until it is needed. That
// takes effect in hindsight, from the block's last reading on.
//
//   wanted    a block that a later task reads, or that an owed task claims
//   owed      a task with a result that is wanted and not held. It claims what it reads
//   revived   a block that had died, and is held after all, so that a larger one can be dropped
//
// A block is held only while it is wanted, and every owed task is repeatable.
#include "solvers/repeats/itinerary.h"

#include <math.h>

enum {
  LONGEST_WALK = 256,  // tasks that may be owed on either side of one block
  MOST_COMPARED = 192, // blocks, for one drop
  REVIVAL_RATIO = 3,   // of a dropped block to one that may be revived for it
  WORK_A_TASK = 2048,  // steps of such walks, after which it gives up
  NEVER = INT32_MAX,
};

typedef struct {
  Indices readers;
  int readers_done; // in their first runs
  int claims, locks;
  bool is_held, was_dropped;
  int candidate; // its position among those that can be dropped, while it is one
  int visit;
} Block;

typedef struct {
  bool is_owed;
  int visit;
} TaskState;

typedef struct {
  Context *cx;
  const RepeatTask *tasks;
  const RepeatBlock *facts;
  Temperament temperament;
  int64_t limit, held_bytes;
  double most_cost;
  int64_t work_left;
  Block *blocks;
  TaskState *states;
  Indices candidates;
  int now;           // the task whose first run is next
  int visit, cursor; // the walk under way, and where the next comparison starts
  Itinerary itinerary;
} Simulation;

// Holding and owing

static int next_reader(const Block *block) {
  return block->readers_done < block->readers.count ? block->readers.items[block->readers_done]
                                                    : NEVER;
}

static bool is_wanted(const Block *block) { return block->claims || next_reader(block) != NEVER; }

static bool can_be_remade(const Simulation *s, int b) {
  return s->tasks[s->facts[b].maker].repeatable;
}

static void set_held(Simulation *s, int b, bool is_held) {
  Block *block = &s->blocks[b];
  if (block->is_held == is_held) return;
  block->is_held = is_held;
  s->held_bytes += is_held ? s->facts[b].size : -s->facts[b].size;
  if (!can_be_remade(s, b)) return;
  if (is_held) {
    block->was_dropped = false;
    block->candidate = s->candidates.count;
    PUSH(s->cx, &s->candidates, b);
  } else {
    const int last = s->candidates.items[--s->candidates.count];
    s->candidates.items[s->blocks[last].candidate = block->candidate] = last;
  }
}

// Of a block that is not held, when one of `dropped_size` needs it.
static bool would_revive(const Simulation *s, int b, int64_t dropped_size) {
  const Block *block = &s->blocks[b];
  return !can_be_remade(s, b) || (!is_wanted(block) && !block->was_dropped &&
                                  s->facts[b].size <= dropped_size / REVIVAL_RATIO);
}

static void review_block(Simulation *s, int b, int64_t dropped_size);

static void review_task(Simulation *s, int t, int64_t dropped_size) {
  const RepeatTask *task = &s->tasks[t];
  bool is_owed = false;
  for (int i = 0; i < task->makes.count; i++) {
    const Block *made = &s->blocks[task->makes.items[i]];
    is_owed |= !made->is_held && is_wanted(made);
  }
  if (is_owed == s->states[t].is_owed) return;
  s->states[t].is_owed = is_owed;
  for (int i = 0; i < task->reads.count; i++) {
    const int b = task->reads.items[i];
    if (is_owed && would_revive(s, b, dropped_size)) set_held(s, b, true);
    s->blocks[b].claims += is_owed ? 1 : -1;
    review_block(s, b, dropped_size);
  }
}

static void review_block(Simulation *s, int b, int64_t dropped_size) {
  if (!is_wanted(&s->blocks[b]) && !s->blocks[b].locks) set_held(s, b, false);
  review_task(s, s->facts[b].maker, dropped_size);
}

// Choosing what to drop

typedef struct {
  int64_t size, gain;
  double cost, most_cost;
  int need; // the first task that would have to wait for the block
  int tasks_left;
} Appraisal;

static bool is_hopeless(const Appraisal *a) {
  return a->gain <= 0 || a->cost >= a->most_cost || a->tasks_left < 0;
}

static bool enter_task(Simulation *s, int t, double weight, Appraisal *a) {
  if (s->states[t].visit == s->visit || is_hopeless(a)) return false;
  s->states[t].visit = s->visit;
  a->cost += weight * s->tasks[t].cost;
  a->tasks_left--;
  s->work_left--;
  return true;
}

static void appraise_makers(Simulation *s, int t, Appraisal *a) {
  if (!enter_task(s, t, s->states[t].is_owed ? s->temperament.owed_before : 1, a)) return;
  for (int i = 0; i < s->tasks[t].reads.count; i++) {
    const int b = s->tasks[t].reads.items[i];
    Block *block = &s->blocks[b];
    if (block->is_held || block->visit == s->visit) continue;
    block->visit = s->visit;
    if (would_revive(s, b, a->size))
      a->gain -= s->facts[b].size;
    else
      appraise_makers(s, s->facts[b].maker, a);
  }
}

static void appraise_claimants(Simulation *s, int b, Appraisal *a) {
  const Block *block = &s->blocks[b];
  a->need = (int)min_i64(a->need, next_reader(block));
  for (int i = 0; block->claims && i < block->readers_done; i++) {
    const int t = block->readers.items[i];
    if (!s->states[t].is_owed || !enter_task(s, t, s->temperament.owed_after, a)) continue;
    for (int k = 0; k < s->tasks[t].makes.count; k++)
      if (!s->blocks[s->tasks[t].makes.items[k]].is_held)
        appraise_claimants(s, s->tasks[t].makes.items[k], a);
  }
}

static Appraisal appraisal_new(Simulation *s, int b) {
  s->visit++;
  return (Appraisal){s->facts[b].size, s->facts[b].size, 0, INFINITY, NEVER, LONGEST_WALK};
}

// The cost of dropping a block for each byte gained; infinite if that is no less than `best`.
static double regret(Simulation *s, int b, double best) {
  Appraisal a = appraisal_new(s, b);
  appraise_claimants(s, b, &a);
  const bool is_pending = a.need <= s->now;
  const double distance = s->temperament.minds_distance ? (double)a.need - s->now + 1
                          : is_pending                  ? 1
                                                        : LONGEST_WALK;
  a.most_cost = best * distance * (double)a.size;
  if (a.tasks_left >= 0) a.tasks_left = LONGEST_WALK;
  appraise_makers(s, s->facts[b].maker, &a);
  return is_hopeless(&a) ? INFINITY : a.cost / distance / (double)a.gain;
}

// Where there are very many to choose from, it takes the best of the next few.
static bool drop_one(Simulation *s) {
  int chosen = -1;
  double least = INFINITY;
  for (int i = 0; i < s->candidates.count && (i < MOST_COMPARED || chosen < 0); i++) {
    s->cursor = (s->cursor + 1) % s->candidates.count;
    const int b = s->candidates.items[s->cursor];
    const double own = s->blocks[b].locks ? INFINITY : regret(s, b, least);
    if (own < least) least = own, chosen = b;
  }
  if (chosen < 0) return false;
  set_held(s, chosen, false);
  s->blocks[chosen].was_dropped = true;
  review_block(s, chosen, s->facts[chosen].size);
  return true;
}

static bool make_room(Simulation *s, int64_t workspace) {
  while (s->held_bytes + workspace > s->limit)
    if (s->work_left < 0 || !drop_one(s)) return false;
  return true;
}

// Running

static void unlock(Simulation *s, int b) {
  s->blocks[b].locks--;
  review_block(s, b, 0);
}

static bool run_task(Simulation *s, Run run);

static double cost_to_remake(Simulation *s, int b) {
  Appraisal a = appraisal_new(s, b);
  a.size = 0;
  appraise_makers(s, s->facts[b].maker, &a);
  return a.cost;
}

// The dearest comes first, so that the others are not held all through its making.
static int next_missing(Simulation *s, const Indices *reads) {
  int chosen = -1;
  for (int i = 0; i < reads->count; i++) {
    const int b = reads->items[i];
    if (!s->blocks[b].is_held && (chosen < 0 || cost_to_remake(s, b) > cost_to_remake(s, chosen)))
      chosen = b;
  }
  return chosen;
}

// Leaves each of the reads held, with one more lock.
static bool gather(Simulation *s, const Indices *reads) {
  Indices remade = {0};
  for (int b; (b = next_missing(s, reads)) >= 0;) {
    s->blocks[b].locks++;
    PUSH(s->cx, &remade, b);
    if (!run_task(s, (Run){s->facts[b].maker, true})) return false;
  }
  for (int i = 0; i < reads->count; i++) s->blocks[reads->items[i]].locks++;
  for (int i = 0; i < remade.count; i++) s->blocks[remade.items[i]].locks--;
  return true;
}

// The read that dies here, or else one that could be dropped here; -1 for none.
static int likeliest_overwritten(const Simulation *s, const RepeatTask *task) {
  int chosen = -1;
  for (int i = 0; i < task->overwritable.count; i++) {
    const int b = task->overwritable.items[i];
    if (s->blocks[b].locks > 1) continue;
    if (!is_wanted(&s->blocks[b])) return b;
    if (chosen < 0 && can_be_remade(s, b)) chosen = b;
  }
  return chosen;
}

static bool run_task(Simulation *s, Run run) {
  const RepeatTask *task = &s->tasks[run.task];
  s->itinerary.cost += run.is_repeat ? task->cost : 0;
  if (s->itinerary.cost > s->most_cost || !gather(s, &task->reads)) return false;
  PUSH(s->cx, &s->itinerary.runs, run);
  for (int i = 0; i < task->makes.count; i++) {
    set_held(s, task->makes.items[i], true);
    s->blocks[task->makes.items[i]].locks++;
  }
  for (int i = 0; !run.is_repeat && i < task->reads.count; i++)
    s->blocks[task->reads.items[i]].readers_done++;
  review_task(s, run.task, 0);

  const int overwritten = likeliest_overwritten(s, task);
  if (overwritten >= 0) unlock(s, overwritten);
  if (task->banding == RUNS_WHOLE && !make_room(s, task->workspace)) return false;
  for (int i = 0; i < task->reads.count; i++)
    if (task->reads.items[i] != overwritten) unlock(s, task->reads.items[i]);
  for (int i = 0; i < task->makes.count; i++) unlock(s, task->makes.items[i]);
  return task->banding != ENDS_BANDS || make_room(s, 0);
}

Itinerary simulate_drops(Context *cx, const RepeatProblem *problem, int64_t limit, double most_cost,
                         Temperament temperament) {
  Simulation s = {cx,
                  problem->tasks.items,
                  problem->blocks.items,
                  temperament,
                  limit,
                  .most_cost = most_cost,
                  .work_left = (int64_t)WORK_A_TASK * problem->tasks.count,
                  .blocks = NEW_ARRAY(cx, Block, problem->blocks.count),
                  .states = NEW_ARRAY(cx, TaskState, problem->tasks.count)};
  for (int t = 0; t < problem->tasks.count; t++) {
    s.itinerary.cost += s.tasks[t].cost;
    for (int i = 0; i < s.tasks[t].reads.count; i++)
      PUSH(cx, &s.blocks[s.tasks[t].reads.items[i]].readers, t);
  }
  for (; s.now < problem->tasks.count; s.now++)
    if (!run_task(&s, (Run){s.now})) return (Itinerary){0};
  return s.itinerary;
}
