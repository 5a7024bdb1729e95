// Chains in training steps. Seeded convolutional, attending and recurrent networks are cut in every
// kind of way that the tiler offers, and run on their own bytes against the same steps untiled.
#include "passes/search/strategy.h"
#include "passes/tile/menu.h"
#include "tests/plan/job.h"
#include "tests/plan/simulate.h"

#include <stdlib.h>

// The networks

static int64_t last_extent(const Value *x) { return x->shape.dims[x->shape.rank - 1]; }

static Value *linear(Job *job, Value *x, int64_t width) {
  Value *y = build_matmul(&job->m.b, x, trained(job, SHAPE(last_extent(x), width), last_extent(x)));
  return below(&job->m, 2) ? build_binary(&job->m.b, OP_ADD, y, trained(job, SHAPE(width), 9)) : y;
}

static Value *filter(Job *job, Value *x, int64_t channels, int64_t size, int64_t groups) {
  const int64_t stride = size > 1 && extent_least(x->shape.dims[2]) > 6 && below(&job->m, 3) == 0
                             ? 2
                             : 1,
                inputs = x->shape.dims[1] / groups, pad = size / 2;
  const ConvAttributes conv = {{2, {size, size}, {stride, 1}, {1, 1}, {pad, pad}, {pad, pad}},
                               groups};
  return build_conv(&job->m.b, conv, x,
                    trained(job, SHAPE(channels, inputs, size, size), inputs * size * size), NULL);
}

static Value *normalize_batch(Job *job, Value *x) {
  Builder *b = &job->m.b;
  const Statistics batch = build_statistics(b, x);
  const Shape channels = SHAPE(x->shape.dims[1]);
  const Values inputs =
      VALUES(x, trained(job, channels, 1), trained(job, channels, 4), batch.mean, batch.variance);
  const Attributes how = {.batch_norm = {0.1, .own_statistics = true}};
  return build_unary(b, OP_RELU, build_node(b, PRIM_BATCH_NORM, &how, inputs).items[0]);
}

static Value *image_block(Job *job, Value *x) {
  Builder *b = &job->m.b;
  const int64_t channels = x->shape.dims[1];
  switch (below(&job->m, 5)) {
  case 0: {
    Value *wide = normalize_batch(job, filter(job, x, 12, 1, 1));
    return filter(job, normalize_batch(job, filter(job, wide, 12, 3, 12)), channels, 1, 1);
  }
  case 1:
    return build_binary(
        b, OP_ADD, x,
        filter(job, build_unary(b, OP_TANH, filter(job, x, 8, 1, 1)), channels, 1, 1));
  case 2: {
    const Window window = {2, {3, 2}, {1, 1}, {1, 1}, {1, 0}, {1, 1}};
    return build_pool(b, (PoolAttributes){below(&job->m, 2) ? POOL_MAX : POOL_AVERAGE, window},
                      filter(job, x, 6, 3, 1));
  }
  case 3: {
    const ConvAttributes up = {{2, {3, 1}, {2, 1}, {1, 1}, {1, 0}, {0, 0}}, 1, true};
    if (extent_largest(x->shape.dims[2]) > 10) return x;
    return build_conv(b, up, x, trained(job, SHAPE(channels, 4, 3, 1), 6),
                      trained(job, SHAPE(4), 9));
  }
  default: return normalize_batch(job, filter(job, x, 4 + below(&job->m, 4), 3, 1));
  }
}

static Value *image_network(Job *job, Extent samples) {
  const bool rows_vary = job->m.b.graph->symbols && below(&job->m, 3) == 0;
  const Extent rows = rows_vary ? add_dimension(&job->m.b, "rows", 1, 9) : 9 + below(&job->m, 6);
  Value *x = filter(job, add_input(&job->m.b, "x", SHAPE(samples, 2, rows, 3)), 4, 3, 1);
  for (int i = 0; i < 3; i++) x = image_block(job, x);
  return x;
}

static Value *heads_of(Job *job, Value *x) {
  const Extent *dims = x->shape.dims;
  Value *split = build_reshape(&job->m.b, linear(job, x, 8), SHAPE(dims[0], dims[1], 2, 4));
  return build_transpose(&job->m.b, split, SHAPE(0, 2, 1, 3));
}

static Value *attend(Job *job, Value *x) {
  Builder *b = &job->m.b;
  Value *q = heads_of(job, x), *k = heads_of(job, x), *v = heads_of(job, x);
  Value *y = build_attention(b, (AttentionAttributes){0.5, below(&job->m, 2)}, q, k, v, NULL);
  y = build_reshape(b, build_transpose(b, y, SHAPE(0, 2, 1, 3)), shape_with(x->shape, 2, 8));
  y = build_binary(b, OP_ADD, x, linear(job, y, last_extent(x)));
  return build_normalize(b, (NormalizeAttributes){2, true, 0.1}, y, trained(job, SHAPE(4), 1),
                         NULL);
}

static Value *recur(Job *job, Value *x) {
  Builder *b = &job->m.b;
  const RecurrentAttributes how = {below(&job->m, 2) ? CELL_LSTM : CELL_GRU, below(&job->m, 2),
                                   true};
  const Shape weights = SHAPE(4, 4 * (int64_t)cell_gates(how.cell));
  Value *w = trained(job, weights, 4), *r = trained(job, weights, 4);
  const Values outputs = build_recurrent(b, how, VALUES(build_move_axis(b, x, 1, 0), w, r));
  Value *y = below(&job->m, 2) ? build_binary(b, OP_ADD, outputs.items[0], outputs.items[1])
                               : outputs.items[0];
  return build_move_axis(b, y, 0, 1);
}

// It has one product that it uses twice, and its head may share the embedding's weights.
static Value *text_network(Job *job, Extent samples, int64_t words, bool recurs) {
  Builder *b = &job->m.b;
  const Extent length =
      b->graph->symbols && below(&job->m, 2) ? add_dimension(b, "length", 1, 6) : 6;
  Value *tokens = region_add_parameter(b->graph, b->region, TYPE_I64, SHAPE(samples, length));
  tokens->name = "tokens";
  Value *table = trained(job, SHAPE(words, 4), 1), *shared = trained(job, SHAPE(4, 4), 4);
  Value *x = build_matmul(b, build_gather(b, table, 0, VALUES(tokens)), shared);
  x = build_unary(b, OP_TANH, build_matmul(b, (recurs ? recur : attend)(job, x), shared));
  x = build_reshape(b, x, SHAPE(extent_mul(samples, length), 4));
  job->classes = words;
  job->options.training.loss = LOSS_CROSS_ENTROPY;
  return job->m.seed % 4 == 3 ? linear(job, x, words)
                              : build_matmul(b, x, build_move_axis(b, table, 1, 0));
}

// Some pairs of features are picked from their products, as a recommender does.
static Value *pairs_network(Job *job, Extent samples) {
  Builder *b = &job->m.b;
  Value *x = linear(job, add_input(b, "x", SHAPE(samples, 3)), 24);
  x = build_reshape(b, build_unary(b, OP_SIN, x), SHAPE(samples, 6, 4));
  x = build_reshape(b, build_matmul(b, x, build_move_axis(b, x, 2, 1)), SHAPE(samples, 36));
  return linear(job, build_gather(b, x, 1, VALUES(build_ints(b, (int64_t[]){6, 13, 6, 20}, 4))), 2);
}

enum { NETWORKS = 4 };

// The rate is high, so that a small error in a gradient shows in its weight.
static Job random_job(uint64_t seed, int network) {
  Job job = job_new(seed, seed % 5 == 4 ? DEVICE_CUDA : DEVICE_CPU);
  TrainingOptions *training = &job.options.training;
  training->optimizer = below(&job.m, 2) ? OPTIMIZER_ADAMW : OPTIMIZER_SGD;
  training->learning_rate.value = 16;
  training->epsilon = (Hyperparameter){true, 1};
  training->momentum = (Hyperparameter){below(&job.m, 2), 0.9};
  const Extent samples =
      seed % 3 == 1 ? add_dimension(&job.m.b, "batch", 1, 8) : 4 + below(&job.m, 4);
  job_finish(&job, network == 0   ? image_network(&job, samples)
                   : network == 1 ? pairs_network(&job, samples)
                                  : text_network(&job, samples, 70, network == 2));
  return job;
}

// The kinds of chain

typedef enum {
  SUMS_SAMPLES,
  SUMS_UNDER_WINDOWS,
  SUMS_VARYING_AXIS,
  SUMS_INNER_AXIS,
  SHARES_A_TOTAL,
  CUTS_CHANNELS,
  CUTS_SEVERAL_OUTPUTS,
  CUTS_A_SCATTER,
  MOVES_BEFORE,
  SPANS_THE_LOSS,
  REPLACES_A_WHOLE,
  REPLACES_A_STATE,
  KINDS
} Kind;

static void note_member(const Chain *chain, int index, bool *is) {
  const Task *task = chain_task(chain, index);
  const Pace *pace = member_pace(chain, index);
  const Primitive primitive = task->node->primitive;
  is[SUMS_SAMPLES] |= pace->axis == FIRST_SUMMED_AXIS && task->work.columns;
  is[SUMS_UNDER_WINDOWS] |=
      primitive == PRIM_CONV_WEIGHT_GRADIENT && pace->axis >= FIRST_SUMMED_AXIS + 2;
  is[SUMS_INNER_AXIS] |= primitive == PRIM_MATMUL && pace->axis == FIRST_SUMMED_AXIS + 1;
  is[SHARES_A_TOTAL] |= pace->read == AS_ADDEND;
  is[CUTS_CHANNELS] |= primitive == PRIM_CONV && task->node->as.conv.groups > 1 && pace->axis == 1;
  is[CUTS_SEVERAL_OUTPUTS] |=
      task->node->outputs.count > 1 && node_output(task->node, 1)->use_count;
  is[CUTS_A_SCATTER] |= primitive == PRIM_SCATTER;
}

static void find_kinds(const Chain *chain, bool *is) {
  is[SUMS_VARYING_AXIS] = chain->sums && chain->varies;
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    if (chain->roles[index] == MEMBER) note_member(chain, index, is);
    is[MOVES_BEFORE] |= chain->roles[index] == MOVED_BEFORE;
    is[SPANS_THE_LOSS] |=
        chain_task(chain, index)->node->primitive == PRIM_GUARD && chain->members > 12;
  }
  const Replacements all = chain_replacements(chain);
  for (int i = 0; i < all.count; i++)
    is[chain_root(chain, all.results[i])->state == NO_ROOT ? REPLACES_A_WHOLE : REPLACES_A_STATE] =
        true;
}

// One of each kind that is on the menu, each as likely as any other of its kind.
static void pick_cuts(Job *job, Graph *graph, Cut *picked) {
  const Sequence sequence = sequence_new(graph, job->target);
  Chain chain = chain_new(&sequence);
  Options options = {0};
  for (int last = 0; last < sequence.tasks.count; last++)
    add_chains_ending_at(&chain, last, ALL_CHAINS, &options);
  int64_t seen[KINDS] = {0};
  for (int i = 0; i < options.count; i++) {
    const Cut cut = options.items[i].cut;
    bool is[KINDS] = {0};
    cr_assert(chain_grow_to(&chain, cut));
    find_kinds(&chain, is);
    for (Kind kind = 0; kind < KINDS; kind++)
      if (is[kind] && below(&job->m, ++seen[kind]) == 0) picked[kind] = cut;
  }
}

static void check_tiling(const Job *job, Tiling tiling, Tensors inputs, Tensors expected) {
  const Plan *plan =
      pipeline_finish(graph_clone(job->m.b.graph), job->target, &job->options, &(Strategy){tiling});
  expect_close(simulate_plan(plan, inputs), expected, job->m.seed);
  expect_updates_in_place(plan, job->m.seed);
}

// A kind is tried until it has been `most` times. Then comes the smallest tiling of all.
static void check_job(Job *job, int *tried, long most) {
  Graph *graph = job->m.b.graph;
  const Tensors inputs = draw_inputs(job, 1 + below(&job->m, 6));
  const Tensors expected = evaluate_graph(graph, inputs, NULL);
  const Tilings tilings = tilings_list(graph, job->target, true);
  const Tiling *smallest = &tilings.items[0];
  for (int i = 0; i < tilings.count; i++)
    if (tilings.items[i].estimated_peak < smallest->estimated_peak) smallest = &tilings.items[i];
  Graph *variant = below(&job->m, 2) ? graph : graph_clone(smallest->graph);
  Cut picked[KINDS] = {0};
  pick_cuts(job, variant, picked);
  for (Kind kind = 0; kind < KINDS; kind++) {
    if (!picked[kind].rows || tried[kind] >= most) continue;
    check_tiling(job, (Tiling){variant, .cuts = {&picked[kind], 1}}, inputs, expected);
    tried[kind]++;
  }
  check_tiling(job, *smallest, inputs, expected);
}

Test(training_bands, random_chains_of_every_kind_give_the_same) {
  const char *asked = getenv("TRAINING_ROUNDS");
  const long rounds = asked ? strtol(asked, NULL, 10) : 3;
  int tried[KINDS] = {0};
  for (long seed = 0; seed < rounds; seed++)
    for (int network = 0; network < NETWORKS; network++) {
      Job job = random_job((uint64_t)seed, network);
      check_job(&job, tried, 2 * (seed + 1));
      builder_done(&job.m.b);
    }
  for (Kind kind = 0; kind < KINDS; kind++) cr_assert_gt(tried[kind], 0, "kind %d", kind);
}

// What they save

static Plan *plan_smallest(const Job *job, const char *disabled) {
  job->m.b.graph->cx->disabled = disabled;
  const PipelineOptions options = {.limits_arena = true, .max_arena = ARENA_SMALLEST};
  return pipeline_finish(graph_clone(job->m.b.graph), job->target, &options, NULL);
}

static int64_t largest_buffer(const Plan *plan) {
  int64_t largest = 0;
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i]->space == SPACE_ARENA)
      largest = max_i64(largest, plan->buffers.items[i]->size);
  return largest;
}

// Nothing is computed twice, and each weight's gradient is held once.
Test(training_bands, a_whole_step_runs_a_few_samples_at_a_time) {
  enum { LAYERS = 8, SAMPLES = 16384, WIDTH = 256, MATRIX = WIDTH * WIDTH * 4 };
  Job job = job_new(1, DEVICE_CPU);
  Value *x = add_input(&job.m.b, "x", SHAPE(add_dimension(&job.m.b, "batch", 1, SAMPLES), WIDTH));
  for (int i = 0; i < LAYERS; i++) x = build_unary(&job.m.b, OP_SIN, linear(&job, x, WIDTH));
  job_finish(&job, x);
  const Plan *plan = plan_smallest(&job, "recompute");
  cr_assert_leq(plan->arena_bytes, (int64_t)(LAYERS + 3) * MATRIX);
  const CategoryBytes *bytes = plan_category_bytes(plan);
  cr_assert_geq(bytes[plan->steps.count / 2].of[CATEGORY_WEIGHT_GRADIENTS],
                (int64_t)LAYERS * MATRIX);
  builder_done(&job.m.b);
}

Test(training_bands, neither_the_logits_nor_a_large_head_s_gradient_exist_whole) {
  enum { WORDS = 4096, WIDTH = 128, TOKENS = 256, TABLE = WORDS * WIDTH * 4 };
  Job job = job_new(1, DEVICE_CPU);
  Builder *b = &job.m.b;
  job.options.training = (TrainingOptions){LOSS_CROSS_ENTROPY, OPTIMIZER_ADAMW};
  Value *tokens = region_add_parameter(b->graph, b->region, TYPE_I64, SHAPE(TOKENS));
  tokens->name = "tokens";
  Value *table = trained(&job, SHAPE(WORDS, WIDTH), 1);
  Value *x =
      build_unary(b, OP_TANH, linear(&job, build_gather(b, table, 0, VALUES(tokens)), WIDTH));
  job_finish(&job, build_matmul(b, x, build_move_axis(b, table, 1, 0)));
  const Plan *plan = plan_smallest(&job, NULL);
  cr_assert_leq(largest_buffer(plan), TABLE / 4);
  expect_updates_in_place(plan, job.m.seed);
  builder_done(b);
}

Test(training_bands, batch_norms_run_a_few_channels_at_a_time) {
  enum { NARROW = 16, WIDE = 256, IMAGE = 32 * 32 * WIDE * 4 };
  Job job = job_new(1, DEVICE_CPU);
  Value *x = add_input(&job.m.b, "x", SHAPE(1, NARROW, 4, 256));
  x = normalize_batch(&job, filter(&job, x, WIDE, 1, 1));
  x = normalize_batch(&job, filter(&job, x, WIDE, 3, WIDE));
  job_finish(&job, filter(&job, x, NARROW, 1, 1));
  cr_assert_leq(largest_buffer(plan_smallest(&job, NULL)), IMAGE / 4);
  builder_done(&job.m.b);
}
