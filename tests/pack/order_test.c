// The scheduler against brute force on small graphs, and against known best orders on large ones.
#include "solvers/order/order.h"
#include "tests/pack/random.h"

#include <criterion/criterion.h>

enum { MOST_TASKS = 9, NONE = -1 };

static Context *cx;
static void set_up(void) { cx = context_create(); }
static void tear_down(void) { context_destroy(cx); }
TestSuite(order, .init = set_up, .fini = tear_down);

static void add_read(OrderProblem *problem, int task, int block) {
  PUSH(cx, &problem->tasks.items[task].reads, block);
}

// Adds a task that makes one block, which has the same number as long as all tasks do.
static int add_task(OrderProblem *problem, int64_t size, int input, int other_input) {
  int task = problem->tasks.count;
  PUSH(cx, &problem->tasks, (OrderTask){0});
  PUSH(cx, &problem->tasks.items[task].makes, problem->blocks.count);
  PUSH(cx, &problem->blocks, (OrderBlock){size});
  if (input != NONE) add_read(problem, task, input);
  if (other_input != NONE) add_read(problem, task, other_input);
  return task;
}

static bool contains(const Indices *list, int value) {
  for (int i = 0; i < list->count; i++)
    if (list->items[i] == value) return true;
  return false;
}

static OrderProblem random_problem(uint64_t seed, int count, int reach) {
  OrderProblem problem = {0};
  for (int t = 0; t < count; t++) {
    int known = problem.blocks.count, oldest = known > reach ? known - reach : 0;
    add_task(&problem, random_between(&seed, 0, 30), NONE, NONE);
    OrderTask *task = &problem.tasks.items[t];
    for (int reads = known ? random_between(&seed, 0, 3) : 0; reads > 0; reads--) {
      int block = random_between(&seed, oldest, known - 1);
      if (contains(&task->reads, block)) continue;
      add_read(&problem, t, block);
      if (!random_between(&seed, 0, 2)) PUSH(cx, &task->overwritable, block);
    }
    if (!random_between(&seed, 0, 4)) {
      PUSH(cx, &task->makes, problem.blocks.count);
      PUSH(cx, &problem.blocks, (OrderBlock){random_between(&seed, 1, 30), seed % 3 == 0});
    }
    if (!random_between(&seed, 0, 3)) task->workspace = random_between(&seed, 1, 30);
    if (t && !random_between(&seed, 0, 5)) PUSH(cx, &task->after, random_between(&seed, 0, t - 1));
  }
  return problem;
}

static int *solve_checked(const OrderProblem *problem) {
  int count = problem->tasks.count, *order = order_solve(cx, problem);
  bool *ran = NEW_ARRAY(cx, bool, count), *made = NEW_ARRAY(cx, bool, problem->blocks.count);
  bool valid = true;
  for (int at = 0; at < count; at++) {
    const OrderTask *task = &problem->tasks.items[order[at]];
    valid &= !ran[order[at]];
    for (int i = 0; i < task->after.count; i++) valid &= ran[task->after.items[i]];
    for (int i = 0; i < task->reads.count; i++) valid &= made[task->reads.items[i]];
    for (int i = 0; i < task->makes.count; i++) made[task->makes.items[i]] = true;
    ran[order[at]] = true;
  }
  cr_assert(valid);
  return order;
}

static int64_t solved_peak(const OrderProblem *problem) {
  return order_peak(cx, problem, solve_checked(problem));
}

static int64_t given_peak(const OrderProblem *problem) {
  int *order = NEW_ARRAY(cx, int, problem->tasks.count);
  for (int t = 0; t < problem->tasks.count; t++) order[t] = t;
  return order_peak(cx, problem, order);
}

// The bytes alive while `task` runs after the set `done`, straight from the definition. -1 if it
// may not run.
static int64_t bytes_during(const OrderProblem *problem, unsigned done, int task) {
  const OrderTask *tasks = problem->tasks.items, *running = &tasks[task];
  int64_t bytes = running->workspace, saving = 0;
  for (int i = 0; i < running->after.count; i++)
    if (!(done >> running->after.items[i] & 1)) return -1;
  for (int b = 0; b < problem->blocks.count; b++) {
    const OrderBlock *block = &problem->blocks.items[b];
    bool made = false, needed_later = block->kept, read = contains(&running->reads, b);
    for (int t = 0; t < problem->tasks.count; t++) {
      if (done >> t & 1)
        made |= contains(&tasks[t].makes, b);
      else if (t != task)
        needed_later |= contains(&tasks[t].reads, b);
    }
    if (read && !made) return -1;
    if ((made && (read || needed_later)) || contains(&running->makes, b)) bytes += block->size;
    if (!needed_later && contains(&running->overwritable, b))
      saving = max_i64(saving,
                       min_i64(block->size, problem->blocks.items[running->makes.items[0]].size));
  }
  return bytes - saving;
}

static int64_t least_peak_by_force(const OrderProblem *problem) {
  int64_t least[1 << MOST_TASKS] = {0};
  unsigned all = (1u << problem->tasks.count) - 1;
  for (unsigned done = all; done-- > 0;) {
    least[done] = INT64_MAX;
    for (int t = 0; t < problem->tasks.count; t++) {
      int64_t bytes = done >> t & 1 ? -1 : bytes_during(problem, done, t);
      if (bytes >= 0) least[done] = min_i64(least[done], max_i64(bytes, least[done | 1u << t]));
    }
  }
  return least[0];
}

Test(order, agrees_with_brute_force) {
  int improved = 0;
  for (int seed = 0; seed < 600; seed++) {
    OrderProblem problem = random_problem((uint64_t)seed, seed % (MOST_TASKS + 1), 2 + seed % 7);
    int64_t peak = solved_peak(&problem);
    cr_assert_eq(peak, least_peak_by_force(&problem), "seed %d", seed);
    improved += peak < given_peak(&problem);
  }
  cr_assert_gt(improved, 50);
}

Test(order, is_never_worse_than_the_given_order) {
  for (int seed = 0; seed < 12; seed += 2) {
    OrderProblem problem = random_problem((uint64_t)seed, 60 + 25 * seed, 2 + seed * seed);
    cr_assert_leq(solved_peak(&problem), given_peak(&problem), "seed %d", seed);
  }
}

Test(order, keeps_the_given_order_where_nothing_is_gained) {
  OrderProblem problem = {0};
  int tip = add_task(&problem, 8, NONE, NONE);
  for (int i = 0; i < 50; i++) {
    int left = add_task(&problem, 4, tip, NONE), right = add_task(&problem, 4, tip, NONE);
    tip = add_task(&problem, 8, left, right);
  }
  const int *order = solve_checked(&problem);
  for (int at = 0; at < problem.tasks.count; at++) cr_assert_eq(order[at], at);
}

Test(order, prefers_fewer_live_bytes_below_the_peak) {
  OrderProblem problem = {0};
  int small = add_task(&problem, 1, add_task(&problem, 1000, NONE, NONE), NONE);
  int early = add_task(&problem, 50, small, NONE);
  int chain = add_task(&problem, 1, add_task(&problem, 1, small, NONE), NONE);
  add_task(&problem, 1, early, chain);
  cr_assert_eq(solve_checked(&problem)[4], early);
}

Test(order, an_unread_block_dies_at_its_maker) {
  OrderProblem problem = {0};
  add_task(&problem, 10, NONE, NONE);
  add_task(&problem, 7, NONE, NONE);
  cr_assert_eq(given_peak(&problem), 10);
  problem.blocks.items[0].kept = true;
  cr_assert_eq(given_peak(&problem), 17);
  cr_assert_eq(solved_peak(&problem), 10);
}

// As an exporter writes it: every step's input first, then the cells, then every step's head.
Test(order, interleaves_an_unrolled_recurrence) {
  enum { STEPS = 20000 };
  OrderProblem problem = {0};
  for (int i = 0; i < STEPS; i++) add_task(&problem, 400, add_task(&problem, 50, NONE, NONE), NONE);
  for (int i = 0, state = NONE; i < STEPS; i++) state = add_task(&problem, 100, 2 * i + 1, state);
  for (int i = 0; i < STEPS; i++) add_task(&problem, 0, 2 * STEPS + i, NONE);
  int gather = add_task(&problem, 0, NONE, NONE);
  for (int i = 0; i < STEPS; i++) add_read(&problem, gather, 3 * STEPS + i);
  cr_assert_eq(solved_peak(&problem), 600);
}

Test(order, finishes_one_branch_of_a_wide_graph_at_a_time) {
  enum { BRANCHES = 500 };
  OrderProblem problem = {0};
  for (int i = 0; i < BRANCHES; i++) add_task(&problem, 1000, NONE, NONE);
  for (int i = 0; i < BRANCHES; i++) add_task(&problem, 2000, i, NONE);
  for (int i = 0; i < BRANCHES; i++) add_task(&problem, 1, BRANCHES + i, NONE);
  int gather = add_task(&problem, 1, NONE, NONE);
  for (int i = 0; i < BRANCHES; i++) add_read(&problem, gather, 2 * BRANCHES + i);
  cr_assert_eq(solved_peak(&problem), 3000 + BRANCHES - 1);
}

Test(order, sums_a_tree_depth_first) {
  enum { LEVELS = 10 };
  OrderProblem problem = {0};
  for (int i = 0; i < 1 << LEVELS; i++) add_task(&problem, 1, NONE, NONE);
  for (int i = 0; i + 1 < problem.tasks.count; i += 2) add_task(&problem, 1, i, i + 1);
  cr_assert_eq(solved_peak(&problem), LEVELS + 2);
}
