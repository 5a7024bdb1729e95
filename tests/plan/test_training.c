// Random training steps, planned under many limits and run on their own bytes, against the same
// steps evaluated with no repeat and no tile. And what a step's plan promises of its memory.
#include "passes/search/workshop.h"
#include "tests/plan/job.h"
#include "tests/plan/simulate.h"

#include "ir/descriptor.h"
#include "passes/search/arena.h"

#include <stdlib.h>
#include <string.h>

static int64_t width_of(const Value *x) { return x->shape.dims[1]; }

static Value *dense(Job *job, Value *x, int64_t width) {
  return build_matmul(&job->m.b, x, trained(job, SHAPE(width_of(x), width), width_of(x)));
}

static Value *activate(Job *job, Value *x) {
  static const ScalarOp kinds[] = {OP_TANH, OP_SIGMOID, OP_SIN};
  return build_unary(&job->m.b, kinds[below(&job->m, COUNT_OF(kinds))], x);
}

// As a batch norm does, it makes every sample depend on every other.
static Value *centre_on_batch(Job *job, Value *x) {
  Builder *b = &job->m.b;
  Value *centred = build_binary(b, OP_SUB, x, build_mean(b, x, axis_bit(0)));
  return build_binary(b, OP_MUL, centred, trained(job, SHAPE(width_of(x)), 1));
}

static Value *random_block(Job *job, Value *x, Value *skip, Value *tied) {
  Builder *b = &job->m.b;
  const int64_t width = width_of(x);
  switch (below(&job->m, 7)) {
  case 0:
    return build_binary(b, OP_ADD, x, dense(job, activate(job, dense(job, x, 3 * width)), width));
  case 1: return activate(job, centre_on_batch(job, dense(job, x, width)));
  case 2: return dense(job, build_concat(b, VALUES(activate(job, x), skip), 1), width);
  case 3: return activate(job, build_matmul(b, x, tied));
  case 4: return activate(job, project(&job->m, x, width)); // frozen
  case 5:
    return build_normalize(b, (NormalizeAttributes){1, true, 0.1}, dense(job, x, width),
                           trained(job, SHAPE(width), 1), NULL);
  default: return build_binary(b, OP_MUL, activate(job, dense(job, x, width)), x);
  }
}

static Job random_job(uint64_t seed) {
  enum { WIDTH = 4, SAMPLES = 64 };
  Job job = job_new(seed, seed % 4 == 3 ? DEVICE_CUDA : DEVICE_CPU);
  TrainingOptions *training = &job.options.training;
  training->momentum = (Hyperparameter){below(&job.m, 2), 0.9};
  training->clip_norm = (Hyperparameter){below(&job.m, 4) == 0, 0.1};
  const Extent samples = seed % 3 == 2 ? add_dimension(&job.m.b, "batch", 1, SAMPLES) : SAMPLES;
  Value *tied = trained(&job, SHAPE(WIDTH, WIDTH), WIDTH);
  Value *x = build_matmul(&job.m.b, add_input(&job.m.b, "x", SHAPE(samples, WIDTH)), tied);
  Value *skip = x;
  for (int64_t blocks = 5 + below(&job.m, 6); blocks > 0; blocks--) {
    x = random_block(&job, x, skip, tied);
    if (below(&job.m, 4) == 0) skip = x;
  }
  job_finish(&job, x);
  return job;
}

// Layers that are alike, of which each needs its activation's input and output for the way back.
static Job tower(int layers, int64_t samples, int64_t width, Device device) {
  Job job = job_new(1, device);
  job.options.training.optimizer = OPTIMIZER_ADAMW;
  Value *x = add_input(&job.m.b, "x", SHAPE(samples, width));
  for (int i = 0; i < layers; i++) x = build_unary(&job.m.b, OP_SIN, dense(&job, x, width));
  job_finish(&job, x);
  return job;
}

static Plan *plan_job(const Job *job, PipelineOptions options, const char *disabled) {
  job->m.b.graph->cx->disabled = disabled;
  return pipeline_finish(graph_clone(job->m.b.graph), job->target, &options, NULL);
}

static PipelineOptions arena_of(int64_t bytes) {
  return (PipelineOptions){.limits_arena = true, .max_arena = bytes};
}

static void expect_categories_to_add_up(const Plan *plan) {
  const int64_t *live = plan_live_bytes(plan);
  const CategoryBytes *bytes = plan_category_bytes(plan);
  for (int step = 0; step < plan->steps.count; step++) {
    int64_t sum = 0;
    for (Category category = 0; category < CATEGORY_COUNT; category++) {
      cr_assert_geq(bytes[step].of[category], 0);
      sum += bytes[step].of[category];
    }
    cr_assert_eq(sum - live[step], plan_total_bytes(plan) - plan->arena_bytes);
  }
}

// Returns how many of the plans repeat something.
static int check_every_limit(Job *job, const char *disabled) {
  enum { MOST_PLANS = 5 };
  Graph *graph = job->m.b.graph;
  graph->cx->disabled = disabled;
  const Tensors inputs = draw_inputs(job, 37), expected = evaluate_graph(graph, inputs, NULL);
  const Search search = {graph->cx, job->target, &job->options};
  const Tilings tilings = arena_candidates(&search, graph);
  int repeating = 0;
  for (int i = tilings.count - 1; i >= 0; i -= (int)ceil_div(tilings.count, MOST_PLANS)) {
    const Plan *plan = pipeline_finish(graph_clone(graph), job->target, &job->options,
                                       &(Strategy){tilings.items[i]});
    expect_close(simulate_plan(plan, inputs), expected, job->m.seed);
    expect_updates_in_place(plan, job->m.seed);
    expect_categories_to_add_up(plan);
    repeating += tilings.items[i].recomputes;
  }
  return repeating;
}

Test(training, random_steps_give_the_same_under_every_limit) {
  const char *asked = getenv("TRAINING_ROUNDS");
  const long rounds = asked ? strtol(asked, NULL, 10) : 6;
  long repeating = 0;
  for (long seed = 0; seed < rounds; seed++) {
    Job job = random_job((uint64_t)seed);
    repeating += check_every_limit(&job, "tile") + check_every_limit(&job, NULL);
    builder_done(&job.m.b);
  }
  cr_assert_geq(repeating, 2 * rounds);
}

enum { LAYERS = 36, SAMPLES = 512, WIDTH = 256, TENSOR = SAMPLES * WIDTH * 4 };

Test(training, the_default_repeats_what_is_cheap) {
  for (Device device = DEVICE_CPU; device <= DEVICE_CUDA; device++) {
    const Job job = tower(LAYERS / 3, 32 * SAMPLES, 4 * WIDTH, device);
    const Plan *plain = plan_job(&job, job.options, "tile,recompute");
    const Plan *usual = plan_job(&job, job.options, "tile");
    cr_assert_leq(usual->arena_bytes, plain->arena_bytes / 8 * 5);
    cr_assert_leq(usual->estimated_ns, plain->estimated_ns * 1.06);
    builder_done(&job.m.b);
  }
}

// With checkpoints every six layers it would hold six of them, six within one, and four to work in.
Test(training, one_more_forward_pass_buys_a_square_root) {
  const Job job = tower(LAYERS, SAMPLES, WIDTH, DEVICE_CPU);
  const Plan *plain = plan_job(&job, job.options, "tile,recompute");
  const Plan *limited = plan_job(&job, arena_of(13 * (int64_t)TENSOR), "tile");
  cr_assert_geq(plain->arena_bytes, 2 * (int64_t)(LAYERS - 1) * TENSOR);
  cr_assert_leq(limited->estimated_ns, plain->estimated_ns * 1.3);
  const Plan *smallest = plan_job(&job, arena_of(ARENA_SMALLEST), "tile");
  cr_assert_leq(smallest->arena_bytes, 5 * (int64_t)TENSOR);
  builder_done(&job.m.b);
}

Test(training, memory_is_told_by_category_and_phase) {
  const int64_t matrix = (int64_t)WIDTH * WIDTH * 4;
  const Job job = tower(8, SAMPLES, WIDTH, DEVICE_CPU);
  const Plan *plan = plan_job(&job, job.options, "tile");
  cr_assert_eq(plan->trained_bytes / 1024, 8 * matrix / 1024);
  cr_assert_eq(plan->optimizer_bytes / 1024, 16 * matrix / 1024);
  cr_assert_eq(plan->io_bytes / 1024, 2 * TENSOR / 1024);
  const CategoryBytes *bytes = plan_category_bytes(plan);
  int repeats = 0, meanings = 0;
  int64_t most_gradients = 0;
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    most_gradients = max_i64(most_gradients, bytes[i].of[CATEGORY_WEIGHT_GRADIENTS]);
    if (step->phase == PHASE_FORWARD) cr_assert_lt(bytes[i].of[CATEGORY_WEIGHT_GRADIENTS], matrix);
    if (step->node->phase != PHASE_FORWARD || step->phase != PHASE_BACKWARD) continue;
    repeats++;
    cr_assert_eq(buffer_category_at(step->outputs[0].buffer, i), CATEGORY_ACTIVATIONS);
    cr_assert_geq(bytes[i].of[CATEGORY_ACTIVATION_GRADIENTS], TENSOR);
  }
  for (int i = 0; i < plan->buffers.count; i++) meanings += plan->buffers.items[i]->meanings.count;
  cr_assert_eq(most_gradients / 1024, matrix / 1024); // never two together
  cr_assert(repeats > 0 && meanings > 0);
  builder_done(&job.m.b);
}

Test(training, a_stored_tiling_repeats_the_same) {
  const Job job = tower(8, SAMPLES, WIDTH, DEVICE_CPU);
  PipelineOptions options = arena_of(5 * (int64_t)TENSOR);
  TuningReport listed = {.opens_workshop = true}, replayed = {0};
  options.tuning_report = &listed;
  const Plan *found = plan_job(&job, options, "tile");
  options.tuning = &listed.workshop->untuned;
  options.tuning_report = &replayed;
  const Plan *again = plan_job(&job, options, "tile");
  cr_assert_geq(options.tuning->tiling.variant, VARIANT_FIRST_RUNG);
  cr_assert_eq(replayed.lapses.count, 0);
  cr_assert(again->arena_bytes == found->arena_bytes && again->steps.count == found->steps.count);
  builder_done(&job.m.b);
}
