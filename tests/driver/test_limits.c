// Seeded chains of convolutions and products. Under either limit, the one that a refusal names
// works, as does every larger one, and no smaller one does.
#include "driver/driver.h"
#include "tests/ir/support.h"

#include <stdlib.h>
#include <string.h>

#ifndef SEEDS
#define SEEDS 2
#endif

static Value *weight(Builder *b, Shape shape) {
  return build_constant(b, tensor_new(b->graph->cx, TYPE_F32, shape));
}

static Value *convolve(Builder *b, Random *random, Value *x) {
  const int64_t channels = 16 * (1 + random_below(random, 6)), pad = random_below(random, 2);
  const int64_t size = 2 * pad + 1;
  const ConvAttributes conv = {{2, {size, size}, {1, 1}, {1, 1}, {pad, pad}, {pad, pad}}, 1};
  Value *kernel = weight(b, SHAPE(channels, x->shape.dims[1], size, size));
  return build_unary(b, OP_TANH, build_conv(b, conv, x, kernel, weight(b, SHAPE(channels))));
}

static Graph *random_model(Random *random) {
  Builder b = builder_new();
  const int64_t side = 12 + random_below(random, 20);
  Value *x = add_input(&b, "x", SHAPE(1, 3, side, side));
  for (int64_t layers = 2 + random_below(random, 2); layers > 0; layers--)
    x = convolve(&b, random, x);
  x = build_reshape(&b, x, SHAPE(x->shape.dims[1], side * side));
  x = build_matmul(&b, x, weight(&b, SHAPE(side * side, 32 + random_below(random, 300))));
  build_yield(&b, VALUES(x));
  PUSH(b.graph->cx, &b.graph->outputs, (GraphOutput){"y", 0, -1});
  return b.graph;
}

typedef struct {
  Status status;
  int64_t arena, total;      // of the plan
  int64_t max_arena, budget; // that a refusal names, or 0
} Answer;

static int64_t named(const char *message, const char *flag) {
  const char *at = strstr(message, flag);
  return at ? strtoll(at + strlen(flag), NULL, 10) : 0;
}

// A limit of 0 is none.
static Answer ask(Graph *graph, Options options, int64_t max_arena, int64_t budget) {
  options.pipeline = (PipelineOptions){options.pipeline.extra_workspace, max_arena != 0, max_arena,
                                       budget != 0, budget};
  Plan *plan;
  Answer answer = {driver_plan(graph_clone(graph), &options, &plan)};
  if (answer.status != STATUS_OK) {
    cr_assert_eq(answer.status, STATUS_LIMIT_MISSED, "%s", graph->cx->message);
    answer.max_arena = named(graph->cx->message, "--max-arena");
    answer.budget = named(graph->cx->message, "--budget");
    return answer;
  }
  answer.arena = plan->arena_bytes;
  answer.total = plan_total_bytes(plan);
  cr_expect(max_arena <= 0 || answer.arena <= max_arena);
  cr_expect(budget <= 0 || answer.total <= budget);
  return answer;
}

// The CPU's executable and library, and CUDA with libraries that cost much, a little and nothing.
static Options options_for(int variant) {
  Options options = options_default();
  options.emit = variant == 1 ? EMIT_LIBRARY : EMIT_EXECUTABLE;
  options.target.device = variant < 2 ? DEVICE_CPU : DEVICE_CUDA;
  for (int i = 0; variant > 2 && i < CUDA_LIBRARY_COUNT; i++)
    options.allowances[i] = variant == 3 ? 40000 : 0;
  return options;
}

static void for_each_case(void (*check)(Graph *, Options, Random *)) {
  enum { VARIANTS = 5 };
  for (uint64_t seed = 0; seed < (uint64_t)SEEDS * VARIANTS; seed++) {
    Random random = {seed};
    Graph *graph = random_model(&random);
    check(graph, options_for((int)(seed % VARIANTS)), &random);
    context_destroy(graph->cx);
  }
}

static int64_t distance(Random *random) {
  return 1 + random_below(random, (int64_t)64 << random_below(random, 13));
}

static void check_arena(Graph *graph, Options options, Random *random) {
  const int64_t least = ask(graph, options, 1, 0).max_arena;
  cr_expect_eq(ask(graph, options, least, 0).arena, least);
  cr_expect_eq(ask(graph, options, least - 1, 0).max_arena, least);
  cr_expect_eq(ask(graph, options, max_i64(1, least - distance(random)), 0).max_arena, least);
  cr_expect_geq(ask(graph, options, least + distance(random), 0).arena, least);
  cr_expect_geq(ask(graph, options, ARENA_SMALLEST, 0).arena, least);
}

static void check_budget(Graph *graph, Options options, Random *random) {
  const int64_t least = ask(graph, options, 0, 1).budget;
  cr_expect_eq(ask(graph, options, 0, least).total, least);
  cr_expect_eq(ask(graph, options, 0, BUDGET_SMALLEST).total, least);
  cr_expect_eq(ask(graph, options, 0, least - 1).budget, least);
  cr_expect_eq(ask(graph, options, 0, max_i64(1, least - distance(random))).budget, least);
  for (int i = 0; i < 3; i++)
    cr_expect_geq(ask(graph, options, 0, least + distance(random)).total, least);
}

static void check_both(Graph *graph, Options options, Random *random) {
  const Answer both = ask(graph, options, 1, 1);
  cr_assert(both.max_arena && both.budget);
  cr_expect_eq(ask(graph, options, both.max_arena, both.budget).status, STATUS_OK);
  const int64_t arena = both.max_arena + distance(random),
                least = ask(graph, options, arena, 1).budget;
  cr_expect_eq(ask(graph, options, arena, BUDGET_SMALLEST).total, least);
  cr_expect_eq(ask(graph, options, arena, least - 1).budget, least);
  cr_expect_eq(ask(graph, options, arena + distance(random), least).status, STATUS_OK);
}

static void check_tradeoffs(Graph *graph, Options options, Random *random) {
  (void)random;
  Alternatives listed;
  cr_assert_eq(driver_list_tradeoffs(graph, &options, &listed), STATUS_OK);
  const Tradeoff *rows = listed.budgets.items, *last = &rows[listed.budgets.count - 1];
  cr_expect(rows[0].is_default && rows[0].streamed_bytes == 0);
  cr_expect_eq(last->total_bytes, ask(graph, options, 0, BUDGET_SMALLEST).total);
  cr_expect_gt(last->streamed_bytes, 0);
  for (const Tradeoff *row = rows; row <= last; row++) {
    cr_expect(row == rows || row->total_bytes < row[-1].total_bytes);
    cr_expect_eq(ask(graph, options, 0, row->total_bytes).arena, row->arena_bytes);
  }
}

// A plan that streams takes no extra workspace, so asking for some leaves the smallest within
// reach.
static void check_workspace(Graph *graph, Options options, Random *random) {
  (void)random;
  const Answer least = ask(graph, options, 0, BUDGET_SMALLEST);
  options.pipeline.extra_workspace = 64 << 20;
  cr_expect_leq(ask(graph, options, 0, 1).budget, least.total + least.arena / 4);
}

Test(limits, with_extra_workspace) { for_each_case(check_workspace); }
Test(limits, on_the_arena) { for_each_case(check_arena); }
Test(limits, on_everything) { for_each_case(check_budget); }
Test(limits, on_both) { for_each_case(check_both); }
Test(limits, each_listed_budget_gives_its_plan) { for_each_case(check_tradeoffs); }
