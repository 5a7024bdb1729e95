// Seeded graphs whose sizes vary, some by the inputs' shapes and some by their data. Each has one
// plan, which must compute what the graph does at every size, and refuse the sizes that it refuses.
#include "codegen/codegen.h"
#include "ir/varying.h"
#include "passes/pipeline.h"
#include "tests/ir/support.h"
#include "tests/plan/simulate.h"

#include <stdlib.h>

// Every value is [rows, columns, DEPTH].
enum { DEPTH = 4, LONGEST = 24, RUNS = 6 };

typedef struct {
  Builder b;
  Random *random;
  Values pool;
  Extents extents; // those that are known here
  int depth;
} Scope;

static int64_t below(const Scope *s, int64_t limit) { return random_below(s->random, limit); }

// Mostly a recent value, so that chains form and values die.
static Value *any(const Scope *s) {
  const int64_t reach = below(s, 3) ? min_i64(s->pool.count, 2) : s->pool.count;
  return s->pool.items[s->pool.count - 1 - below(s, reach)];
}

static Extent any_extent(const Scope *s) {
  return s->extents.items[below(s, 2) ? s->extents.count - 1 : below(s, s->extents.count)];
}

static Value *weight(Scope *s, Shape shape) {
  Value *whole =
      build_constant(&s->b, random_tensor(s->b.graph->cx, s->random, shape_largest(shape)));
  return build_slice(&s->b, whole, shape_filled(shape.rank, 0), shape_filled(shape.rank, 1), shape);
}

// Some value, summed along the axes where its shape is another.
static Value *any_of_shape(Scope *s, Shape shape) {
  if (below(s, 8) == 0)
    return below(s, 2) ? weight(s, shape) : build_filled(&s->b, TYPE_F32, shape, 2);
  Value *x = any(s);
  for (int axis = 0; axis < 2; axis++) {
    if (x->shape.dims[axis] == shape.dims[axis]) continue;
    x = build_reshape(&s->b, build_reduce(&s->b, OP_ADD, x, axis_bit(axis)),
                      shape_with(x->shape, axis, 1));
  }
  x = build_broadcast(&s->b, x, shape);
  return below(s, 2) ? build_unary(&s->b, OP_TANH, x) : x;
}

static Value *count_above(Scope *s, Value *x, double threshold) {
  Builder *b = &s->b;
  Value *is_above = build_binary(b, OP_LESS, build_number(b, TYPE_F32, threshold), x);
  return build_reshape(
      b, build_reduce(b, OP_ADD, build_cast(b, is_above, TYPE_I64), axes_between(0, x->shape.rank)),
      SCALAR_SHAPE);
}

// It counts rows of an input, so no rounding can change it, but it has to wait for `x`.
static void add_measure(Scope *s, Value *x) {
  Builder *b = &s->b;
  Value *input = b->graph->body->parameters.items[below(s, 2) ? 0 : 2];
  Value *marks = build_pick(b, build_pick(b, input, 2, below(s, DEPTH)), 1, 0);
  Value *count = build_binary(b, OP_ADD, count_above(s, marks, (double)below(s, 4) / 2 - 1.25),
                              count_above(s, x, 1e30));
  PUSH(b->graph->cx, &s->extents, build_measure(b, count, "kept", 0, input->shape.dims[0]));
}

// The last two leave requirements, which some runs fail.
static Value *random_slice(Scope *s, Value *x, int axis) {
  Builder *b = &s->b;
  const Extent whole = x->shape.dims[axis], other = any_extent(s), part = extent_min(whole, other);
  switch (below(s, 7)) {
  case 0: return build_narrow(b, x, axis, 0, part);
  case 1: return build_narrow(b, x, axis, part, extent_sub(whole, part));
  case 2: return build_narrow(b, x, axis, 0, extent_div(whole, 2));
  case 3:
    return build_narrow(b, weight(s, shape_with(x->shape, axis, 2 + extent_largest(other))), axis,
                        other, 2);
  case 4:
    return extent_below(whole, other) ? x
                                      : build_narrow(b, x, axis, other, extent_sub(whole, other));
  default: return build_conform_axis(b, x, axis, other);
  }
}

static Value *random_concat(Scope *s, Value *x, int axis) {
  if (extent_largest(x->shape.dims[axis]) > LONGEST) return random_slice(s, x, axis);
  Values parts = {0};
  const int64_t count = 2 + below(s, 2), own = below(s, count);
  for (int i = 0; i < count; i++) {
    Value *part = i == own ? x : any_of_shape(s, shape_with(x->shape, axis, any_extent(s)));
    if (below(s, 6) == 0) part = random_slice(s, part, axis);
    PUSH(s->b.graph->cx, &parts, part);
  }
  return build_concat(&s->b, parts, axis);
}

static Value *flat_tanh(Builder *b, Value *x) {
  return build_reshape(
      b, build_unary(b, OP_TANH, build_reshape(b, x, SHAPE(shape_count(x->shape)))), x->shape);
}

static Value *random_value(Scope *s, Value *x) {
  Builder *b = &s->b;
  const int axis = (int)below(s, 2);
  switch (below(s, 14)) {
  case 0: return build_unary(b, OP_TANH, x);
  case 1: return build_binary(b, OP_MUL, x, any_of_shape(s, x->shape));
  case 2: return build_softmax(b, x, (int)below(s, 3), false);
  case 3:
  case 4:
    return build_binary(b, OP_ADD, build_matmul(b, x, weight(s, SHAPE(DEPTH, DEPTH))),
                        any_of_shape(s, x->shape));
  case 5: return build_move_axis(b, x, 0, 1);
  case 6: return build_flip(b, x, axis);
  case 7: return flat_tanh(b, x);
  case 8:
  case 9:
  case 10: return random_concat(s, x, axis);
  default: return random_slice(s, x, axis);
  }
}

static void grow(Scope *s, int count);

static Scope nested(const Scope *s) {
  return (Scope){builder_nested(&s->b),
                 s->random,
                 {s->pool.items, s->pool.count},
                 {s->extents.items, s->extents.count},
                 s->depth + 1};
}

static Region *random_branch(const Scope *s, Shape shape) {
  Scope branch = nested(s);
  grow(&branch, (int)below(s, 4));
  build_yield(&branch.b, VALUES(any_of_shape(&branch, shape)));
  return branch.b.region;
}

static Values random_if(Scope *s, Value *x) {
  Value *is_small =
      build_with_number(&s->b, OP_LESS, build_extent(&s->b, TYPE_I64, any_extent(s)), 3);
  Region *then = random_branch(s, x->shape);
  return build_if(&s->b, is_small, then, random_branch(s, x->shape));
}

// One trip for each row of `x`.
static Values random_loop(Scope *s, Value *x) {
  Context *cx = s->b.graph->cx;
  Value *first = any(s);
  Scope body = nested(s);
  PUSH(cx, &body.pool, add_input(&body.b, NULL, first->shape));
  Value *row = build_unsqueeze(&body.b, add_input(&body.b, NULL, shape_range(x->shape, 1, 3)), 0);
  PUSH(cx, &body.pool, row);
  grow(&body, (int)below(s, 4));
  Value *next = build_unary(&body.b, OP_TANH, any_of_shape(&body, first->shape));
  build_yield(&body.b, VALUES(next, build_pick(&body.b, any_of_shape(&body, row->shape), 0, 0)));
  return build_loop(&s->b, (LoopAttributes){x->shape.dims[0], 1}, VALUES(first, x), body.b.region);
}

static void grow(Scope *s, int count) {
  for (int i = 0; i < count; i++) {
    Value *x = any(s), *single = NULL;
    const int64_t kind = below(s, 14);
    if (kind > 10) add_measure(s, x);
    Values made = {&single, 1};
    if (kind < 2 && s->depth == 0)
      made = kind ? random_if(s, x) : random_loop(s, x);
    else
      single = random_value(s, kind > 10 ? any(s) : x);
    for (int k = 0; k < made.count; k++) PUSH(s->b.graph->cx, &s->pool, made.items[k]);
  }
}

static Graph *random_graph(Random *random) {
  Scope s = {builder_new(), random};
  Context *cx = s.b.graph->cx;
  const Extent rows = add_dimension(&s.b, "rows", 0, 5),
               columns = add_dimension(&s.b, "columns", 1, 4),
               twin = add_dimension(&s.b, "twin", 0, 4 + below(&s, 3));
  const Extent extents[] = {1, 3, columns, twin, rows};
  for (int i = 0; i < COUNT_OF(extents); i++) PUSH(cx, &s.extents, extents[i]);
  PUSH(cx, &s.pool, add_input(&s.b, "x", SHAPE(rows, columns, DEPTH)));
  PUSH(cx, &s.pool, add_input(&s.b, "y", SHAPE(columns, 3, DEPTH)));
  PUSH(cx, &s.pool, add_input(&s.b, "z", SHAPE(twin, columns, DEPTH)));
  grow(&s, 3 + (int)below(&s, 10));
  Values results = {0};
  for (int64_t count = 1 + below(&s, 3); results.count < count;) PUSH(cx, &results, any(&s));
  build_yield(&s.b, results);
  graph_remove_dead(s.b.graph); // an unused branch would refuse sizes that its plan does not
  return s.b.graph;
}

// The least sizes, the largest, and then any. Requirements hold most often where sizes agree.
static Tensors random_inputs(Graph *graph, Random *random, int run) {
  const SymbolList symbols = symbols_list(graph->symbols);
  const int64_t common = run == 0 ? 0 : run == 1 ? 5 : 1 + random_below(random, 4);
  int64_t sizes[3];
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    const int64_t wanted = run > 2 && random_below(random, 2) ? random_below(random, 7) : common;
    sizes[i] = min_i64(max_i64(wanted, symbols.items[i]->least), symbols.items[i]->largest);
  }
  Tensors inputs = {0};
  for (int i = 0; i < graph->body->parameters.count; i++) {
    const Shape shape = shape_at(graph->body->parameters.items[i]->shape, (RunSizes){sizes});
    PUSH(graph->cx, &inputs, random_tensor(graph->cx, random, shape));
  }
  return inputs;
}

typedef struct {
  Graph *graph;
  const Plan *plan; // NULL to evaluate the graph
  Tensors inputs, results;
  bool is_refused;
} Run;

static void perform(Context *cx, void *argument) {
  (void)cx;
  Run *run = argument;
  run->results = run->plan ? simulate_plan(run->plan, run->inputs)
                           : evaluate_graph(run->graph, run->inputs, NULL);
}

static Run run_on(Graph *graph, const Plan *plan_or_null, Tensors inputs) {
  Run run = {graph, plan_or_null, inputs};
  run.is_refused = context_try(graph->cx, perform, &run) != STATUS_OK;
  graph->cx->place = NULL;
  return run;
}

typedef struct {
  Device device;
  const char *disabled;
  PipelineOptions options;
} Setting;

typedef struct {
  Graph *graph;
  const Setting *setting;
  const Plan *plan;
} Planning;

static void make_plan(Context *cx, void *argument) {
  Planning *planning = argument;
  const Setting *setting = planning->setting;
  cx->disabled = setting->disabled;
  const Target *target = target_create(cx, &(TargetOptions){setting->device, .threads = 1});
  planning->plan = pipeline_run(planning->graph, target, &setting->options);
}

// Returns how many of its runs gave results.
static int check_seed(uint64_t seed, const Setting *setting) {
  Random random = {seed};
  Graph *graph = random_graph(&random);
  Context *cx = graph->cx;
  Run expected[RUNS];
  for (int i = 0; i < RUNS; i++)
    expected[i] = run_on(graph, NULL, random_inputs(graph, &random, i));

  Planning planning = {graph, setting};
  const Status status = context_try(cx, make_plan, &planning);
  cr_assert_eq(status, STATUS_OK, "seed %d: %s", (int)seed, cx->message);
  int answered = 0;
  for (int i = 0; i < RUNS; i++) {
    const Run got = run_on(graph, planning.plan, expected[i].inputs);
    cr_assert_eq(got.is_refused, expected[i].is_refused, "seed %d, run %d: %s", (int)seed, i,
                 cx->message);
    if (!got.is_refused) expect_close(got.results, expected[i].results, seed);
    answered += !got.is_refused;
  }
  context_destroy(cx);
  return answered;
}

static void check_seeds(uint64_t first, int count, Setting setting) {
  const char *rounds = getenv("PLAN_ROUNDS");
  if (rounds) count *= (int)strtol(rounds, NULL, 10);
  int answered = 0;
  for (int i = 0; i < count; i++) answered += check_seed(first + (uint64_t)i, &setting);
  cr_assert_gt(answered, count * RUNS / 2);
}

Test(random_sizes, on_the_cpu) { check_seeds(0, 200, (Setting){DEVICE_CPU}); }

Test(random_sizes, on_cuda) { check_seeds(100000, 100, (Setting){DEVICE_CUDA}); }

Test(random_sizes, unfused) {
  check_seeds(200000, 300, (Setting){DEVICE_CPU, "elementwise,simplify"});
}

Test(random_sizes, within_the_smallest_budget) {
  check_seeds(300000, 40, (Setting){.options = {.limits_total = true, .budget = BUDGET_SMALLEST}});
}

// Graphs that only the long runs draw.

Test(random_sizes, a_part_waits_for_the_measure_that_sizes_its_whole) {
  check_seed(204841, &(Setting){DEVICE_CPU, "elementwise,simplify"});
}

Test(random_sizes, merged_axes_that_may_be_empty_and_negative) {
  check_seed(300598, &(Setting){.options = {.limits_total = true, .budget = BUDGET_SMALLEST}});
}
