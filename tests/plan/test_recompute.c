// Each kind of recomputation happens, lowers the arena, and leaves the answer as it was, whether
// the rows are pinned or vary.
#include "codegen/codegen.h"
#include "ir/remark.h"
#include "passes/pipeline.h"
#include "tests/plan/model.h"
#include "tests/plan/simulate.h"

#include <string.h>

static const ConvAttributes POINTWISE = {{2, {1, 1}, {1, 1}, {1, 1}}, 1};
static const ConvAttributes TALL = {{2, {3, 1}, {1, 1}, {1, 1}, {1}, {1}}, 1};
enum { ROWS = 128, COLUMNS = 16, WIDE = 32, TOKENS = 96 };

static Value *wide_image(Model *m, Extent rows) {
  Value *x = add_input(&m->b, "x", SHAPE(1, 2, rows, COLUMNS));
  Value *wide = build_unary(&m->b, OP_TANH, convolve(m, x, TALL, WIDE));
  wide->name = "long_lived";
  return wide;
}

// The way down and up again mixes all the rows, so no one chain can span it.
static Value *skip_connection(Model *m, Extent rows) {
  Builder *b = &m->b;
  Value *skip = wide_image(m, rows);
  Value *narrow = build_softmax(b, convolve(m, skip, TALL, 1), 2, false);
  narrow = build_softmax(b, build_with_number(b, OP_MUL, narrow, ROWS), 3, false);
  narrow =
      build_transpose(b, build_reshape(b, narrow, SHAPE(1, 1, COLUMNS, rows)), SHAPE(0, 1, 3, 2));
  return convolve(m, build_concat(b, VALUES(skip, convolve(m, narrow, TALL, 2)), 1), TALL, 1);
}

static Value *excite(Model *m, Value *image, Value *mean) {
  Value *gate = build_unary(&m->b, OP_SIGMOID, convolve(m, mean, POINTWISE, WIDE));
  return convolve(m, build_binary(&m->b, OP_MUL, image, gate), POINTWISE, 1);
}

static Value *squeeze_by_mean(Model *m, Extent rows) {
  Value *image = wide_image(m, rows);
  return excite(m, image, build_mean(&m->b, image, axes_between(2, 4)));
}

static Value *squeeze_by_pool(Model *m, Extent rows) {
  Value *image = wide_image(m, rows);
  const PoolAttributes pool = {POOL_AVERAGE, {2, {extent_number(rows), COLUMNS}, {1, 1}, {1, 1}}};
  return excite(m, image, build_pool(&m->b, pool, image));
}

static Value *causal_attention(Model *m, Extent tokens) {
  enum { WIDTH = 64, HEADS = 1 };
  Builder *b = &m->b;
  Value *x = project(m, add_input(b, "x", SHAPE(1, tokens, 4)), WIDTH);
  Value *normed = build_normalize(b, (NormalizeAttributes){2, true, 1e-5}, x, NULL, NULL);
  normed->name = "long_lived";
  Value *qkv = project(m, normed, 3 * (int64_t)WIDTH), *heads[3];
  for (int64_t i = 0; i < 3; i++) {
    Value *columns = build_narrow(b, qkv, 2, i * WIDTH, WIDTH);
    heads[i] =
        build_move_axis(b, build_reshape(b, columns, SHAPE(1, tokens, HEADS, WIDTH / HEADS)), 2, 1);
  }
  Value *mixed =
      build_attention(b, (AttentionAttributes){0.2, true}, heads[0], heads[1], heads[2], NULL);
  mixed = build_reshape(b, build_move_axis(b, mixed, 1, 2), x->shape);
  return project(m, build_binary(b, OP_ADD, project(m, mixed, WIDTH), x), 2);
}

typedef struct {
  int64_t arena_bytes;
  bool says_so;
} Outcome;

typedef struct {
  Value *(*build)(Model *, Extent rows);
  int64_t least, largest; // rows
} Network;

static Outcome plan_smallest(Network network, Device device, const char *disabled) {
  enum { MOST_RUNS = 4 };
  Model m = {builder_new(), {1}};
  Graph *graph = m.b.graph;
  graph->cx->disabled = disabled;
  const bool varies = network.least < network.largest;
  const Extent rows =
      varies ? add_dimension(&m.b, "rows", network.least, network.largest) : network.largest;
  build_yield(&m.b, VALUES(network.build(&m, rows)));

  const int64_t sizes[MOST_RUNS] = {network.largest, network.least, 6, network.largest / 3 + 1};
  const int runs = varies ? MOST_RUNS : 1;
  Tensors inputs[MOST_RUNS] = {0}, expected[MOST_RUNS];
  for (int i = 0; i < runs; i++) {
    const Shape shape = shape_at(graph->body->parameters.items[0]->shape, (RunSizes){&sizes[i]});
    PUSH(graph->cx, &inputs[i], random_tensor(graph->cx, &m.random, shape));
    expected[i] = evaluate_graph(graph, inputs[i], NULL);
  }

  Target target = *target_create(graph->cx, &(TargetOptions){device, .threads = 1});
  target.speeds.step_ns = 0; // or these small tensors would not be worth a GPU's launches
  const Plan *plan = pipeline_run(
      graph, &target, &(PipelineOptions){.limits_arena = true, .max_arena = ARENA_SMALLEST});
  for (int i = 0; i < runs; i++) expect_close(simulate_plan(plan, inputs[i]), expected[i], device);
  Outcome outcome = {plan->arena_bytes};
  for (int i = 0; i < graph->remarks.count; i++)
    outcome.says_so |= !!strstr(graph->remarks.items[i]->text, "long_lived is computed again");
  builder_done(&m.b);
  return outcome;
}

static void expect_saving(Network network, double most_share) {
  for (Device device = DEVICE_CPU; device <= DEVICE_CUDA; device++) {
    const Outcome held = plan_smallest(network, device, "sums,recompute"),
                  repeated = plan_smallest(network, device, "sums");
    cr_expect(repeated.says_so && !held.says_so, "on device %d", device);
    cr_expect_leq((double)repeated.arena_bytes, most_share * (double)held.arena_bytes,
                  "%lld bytes against %lld on device %d", (long long)repeated.arena_bytes,
                  (long long)held.arena_bytes, device);
  }
}

Test(recompute, a_skip_connection) { expect_saving((Network){skip_connection, ROWS, ROWS}, 0.5); }
Test(recompute, an_image_that_waits_for_its_mean) {
  expect_saving((Network){squeeze_by_mean, ROWS, ROWS}, 0.5);
}
Test(recompute, an_image_that_waits_for_its_pool) {
  expect_saving((Network){squeeze_by_pool, ROWS, ROWS}, 0.5);
}
Test(recompute, the_norm_before_deferred_queries) {
  expect_saving((Network){causal_attention, TOKENS, TOKENS}, 0.9);
}

Test(recompute, a_skip_connection_of_any_height) {
  expect_saving((Network){skip_connection, 1, ROWS}, 0.5);
}
Test(recompute, a_mean_of_any_height) { expect_saving((Network){squeeze_by_mean, 1, ROWS}, 0.5); }
Test(recompute, deferred_queries_of_any_length) {
  expect_saving((Network){causal_attention, 1, TOKENS}, 0.9);
}
