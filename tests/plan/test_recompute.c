// Each kind of recomputation happens, lowers the arena, and leaves the answer as it was.
#include "codegen/codegen.h"
#include "ir/remark.h"
#include "passes/pipeline.h"
#include "tests/plan/model.h"
#include "tests/plan/simulate.h"

#include <string.h>

static const ConvAttributes POINTWISE = {{2, {1, 1}, {1, 1}, {1, 1}}, 1};
static const ConvAttributes TALL = {{2, {3, 1}, {1, 1}, {1, 1}, {1}, {1}}, 1};
enum { ROWS = 128, COLUMNS = 16, WIDE = 32 };

static Value *wide_image(Model *m) {
  Value *x = model_input(m, SHAPE(1, 2, ROWS, COLUMNS));
  Value *wide = build_unary(&m->b, OP_TANH, convolve(m, x, TALL, WIDE));
  wide->name = "long_lived";
  return wide;
}

// The way down and up again mixes all the rows, so no one chain can span it.
static Value *skip_connection(Model *m) {
  Builder *b = &m->b;
  Value *skip = wide_image(m);
  Value *narrow = build_softmax(b, convolve(m, skip, TALL, 1), 2, false);
  narrow = build_softmax(b, build_with_number(b, OP_MUL, narrow, ROWS), 3, false);
  narrow =
      build_transpose(b, build_reshape(b, narrow, SHAPE(1, 1, COLUMNS, ROWS)), SHAPE(0, 1, 3, 2));
  return convolve(m, build_concat(b, VALUES(skip, convolve(m, narrow, TALL, 2)), 1), TALL, 1);
}

static Value *excite(Model *m, Value *image, Value *mean) {
  Value *gate = build_unary(&m->b, OP_SIGMOID, convolve(m, mean, POINTWISE, WIDE));
  return convolve(m, build_binary(&m->b, OP_MUL, image, gate), POINTWISE, 1);
}

static Value *squeeze_by_mean(Model *m) {
  Value *image = wide_image(m);
  return excite(m, image, build_mean(&m->b, image, axes_between(2, 4)));
}

static Value *squeeze_by_pool(Model *m) {
  Value *image = wide_image(m);
  const PoolAttributes pool = {POOL_AVERAGE, {2, {ROWS, COLUMNS}, {1, 1}, {1, 1}}};
  return excite(m, image, build_pool(&m->b, pool, image));
}

static Value *causal_attention(Model *m) {
  enum { TOKENS = 96, WIDTH = 64, HEADS = 2 };
  Builder *b = &m->b;
  Value *x = project(m, model_input(m, SHAPE(1, TOKENS, 4)), WIDTH);
  Value *normed = build_normalize(b, (NormalizeAttributes){2, true, 1e-5}, x, NULL, NULL);
  normed->name = "long_lived";
  Value *qkv = project(m, normed, 3 * (int64_t)WIDTH), *heads[3];
  for (int64_t i = 0; i < 3; i++) {
    Value *columns = build_narrow(b, qkv, 2, i * WIDTH, WIDTH);
    heads[i] =
        build_move_axis(b, build_reshape(b, columns, SHAPE(1, TOKENS, HEADS, WIDTH / HEADS)), 2, 1);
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

static Outcome plan_smallest(Value *(*build)(Model *), Device device, const char *disabled) {
  Model m = {builder_new(), {1}};
  Graph *graph = m.b.graph;
  graph->cx->disabled = disabled;
  build_yield(&m.b, VALUES(build(&m)));
  const Tensors expected = evaluate_graph(graph, m.inputs, NULL);
  Target target = *target_create(graph->cx, &(TargetOptions){device, .threads = 1});
  target.speeds.step_ns = 0; // or these small tensors would not be worth a GPU's launches
  const Plan *plan = pipeline_run(
      graph, &target, &(PipelineOptions){.limits_arena = true, .max_arena = ARENA_SMALLEST});
  expect_close(simulate_plan(plan, m.inputs), expected, device);
  Outcome outcome = {plan->arena_bytes};
  for (int i = 0; i < graph->remarks.count; i++)
    outcome.says_so |= !!strstr(graph->remarks.items[i]->text, "long_lived is computed again");
  builder_done(&m.b);
  return outcome;
}

static void expect_saving(Value *(*build)(Model *), double most_share) {
  for (Device device = DEVICE_CPU; device <= DEVICE_CUDA; device++) {
    const Outcome held = plan_smallest(build, device, "recompute"),
                  repeated = plan_smallest(build, device, NULL);
    cr_expect(repeated.says_so && !held.says_so, "on device %d", device);
    cr_expect_leq((double)repeated.arena_bytes, most_share * (double)held.arena_bytes,
                  "%lld bytes against %lld on device %d", (long long)repeated.arena_bytes,
                  (long long)held.arena_bytes, device);
  }
}

Test(recompute, a_skip_connection) { expect_saving(skip_connection, 0.5); }
Test(recompute, an_image_that_waits_for_its_mean) { expect_saving(squeeze_by_mean, 0.5); }
Test(recompute, an_image_that_waits_for_its_pool) { expect_saving(squeeze_by_pool, 0.5); }
Test(recompute, the_norm_before_deferred_queries) { expect_saving(causal_attention, 0.9); }
