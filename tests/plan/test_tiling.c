// Seeded chains of windows with odd sizes, strides, dilations, padding and branches, and
// transformer and recurrent blocks. Every tiling that the search could choose must compute what the
// graph does.
#include "codegen/codegen.h"
#include "passes/memory/memory.h"
#include "passes/pipeline.h"
#include "passes/tile/tile.h"
#include "tests/plan/model.h"
#include "tests/plan/simulate.h"

#include <string.h>

static Value *model_begin(Model *m, uint64_t seed, Shape (*shape_of)(Model *)) {
  *m = (Model){builder_new(), {seed}, seed};
  return model_input(m, shape_of(m));
}

static Window random_window(Model *m, const Value *x) {
  Window window = {2};
  for (int i = 0; i < 2; i++) {
    window.size[i] = 1 + below(m, min_i64(4, x->shape.dims[2 + i]));
    window.stride[i] = x->shape.dims[2 + i] > 12 && below(m, 3) == 0 ? 2 + below(m, 2) : 1;
    window.dilation[i] = x->shape.dims[2 + i] > 12 ? 1 + below(m, 2) : 1;
    window.pad_begin[i] = below(m, window.size[i]);
    window.pad_end[i] = below(m, window.size[i]);
  }
  return window;
}

static Value *same_size(Model *m, Value *x, int64_t channels) {
  const int64_t half = below(m, 3);
  return convolve(m, x, (ConvAttributes){{2, {2 * half + 1, 1}, {1, 1}, {1, 1}, {half}, {half}}, 1},
                  channels);
}

static Value *upsample(Model *m, Value *x) {
  const int64_t *d = x->shape.dims, size = 2 + below(m, 3);
  if (below(m, 2))
    return convolve(
        m, x,
        (ConvAttributes){
            {2, {size, 1}, {2, 1}, {1, 1}, {below(m, size - 1)}, {below(m, size - 1)}}, 1, true},
        3);
  Value *doubled =
      build_broadcast(&m->b, build_unsqueeze(&m->b, x, 3), SHAPE(d[0], d[1], d[2], 2, d[3]));
  return build_reshape(&m->b, doubled, SHAPE(d[0], d[1], 2 * d[2], d[3]));
}

static Value *random_layer(Model *m, Value *x) {
  Builder *b = &m->b;
  const int64_t channels = x->shape.dims[1], rows = x->shape.dims[2];
  switch (below(m, 9)) {
  case 0:
    return build_binary(b, OP_ADD,
                        same_size(m, build_unary(b, OP_TANH, same_size(m, x, 8)), channels), x);
  case 1:
    return build_concat(b, VALUES(x, same_size(m, x, 2), same_size(m, same_size(m, x, 4), 2)), 1);
  case 2: {
    static const PoolKind kinds[] = {POOL_MAX, POOL_AVERAGE, POOL_AVERAGE_PADDED};
    PoolAttributes pool = {kinds[below(m, 3)], random_window(m, x)};
    pool.window.dilation[0] = pool.window.dilation[1] = 1;
    pool.overhang[0] = below(m, pool.window.size[0] - pool.window.pad_end[0]);
    return build_pool(b, pool, x);
  }
  case 3: return rows < 40 && rows > 3 ? upsample(m, x) : x;
  case 4:
    return build_binary(b, OP_MUL, x,
                        build_unary(b, OP_SIGMOID, build_mean(b, x, axes_between(2, 4))));
  case 5: return rows > 8 ? build_narrow(b, x, 2, below(m, 3), rows - 3) : x;
  case 6: return build_binary(b, OP_SUB, x, weight(m, SHAPE(rows, 1), 1));
  default: return convolve(m, x, (ConvAttributes){random_window(m, x), 1}, 2 + below(m, 10));
  }
}

static Shape image_shape(Model *m) {
  const int64_t batch = below(m, 4) ? 1 : 3, rows = 17 + below(m, 30);
  return SHAPE(batch, 2, rows, 4 + below(m, 3));
}

static Shape tokens_shape(Model *m) { return SHAPE(1, 9 + below(m, 30), 8); }

static Shape sequence_shape(Model *m) {
  const int64_t steps = 5 + below(m, 20);
  return SHAPE(steps, 1 + below(m, 5), 4);
}

static Value *transformer_block(Model *m, Value *x) {
  Builder *b = &m->b;
  const int64_t tokens = x->shape.dims[1];
  const NormalizeAttributes norm = {2, true, 1e-5};
  Value *qkv = project(m, build_normalize(b, norm, x, NULL, NULL), 24), *heads[3];
  for (int i = 0; i < 3; i++)
    heads[i] = build_move_axis(
        b, build_reshape(b, build_narrow(b, qkv, 2, 8 * (int64_t)i, 8), SHAPE(1, tokens, 2, 4)), 2,
        1);
  Value *mask = below(m, 2) ? weight(m, SHAPE(tokens, tokens), 1) : NULL;
  Value *mixed = build_attention(b, (AttentionAttributes){0.5, below(m, 4) == 0}, heads[0],
                                 heads[1], heads[2], mask);
  x = build_binary(b, OP_ADD,
                   project(m, build_reshape(b, build_move_axis(b, mixed, 1, 2), x->shape), 8), x);
  return build_binary(
      b, OP_ADD,
      project(m, build_unary(b, OP_GELU, project(m, build_normalize(b, norm, x, NULL, NULL), 48)),
              8),
      x);
}

static Value *recurrent_layer(Model *m, Value *x) {
  const RecurrentAttributes how = {(Cell)below(m, 3), .reverse = below(m, 4) == 0};
  const int64_t width = 12 * (int64_t)cell_gates(how.cell);
  Value *w = weight(m, SHAPE(x->shape.dims[2], width), 8), *r = weight(m, SHAPE(12, width), 12);
  Value *first = below(m, 2) ? weight(m, SHAPE(x->shape.dims[1], 12), 1) : NULL;
  return build_recurrent(&m->b, how, VALUES(x, w, r, NULL, first)).items[0];
}

// Returns how many tilings had a loop in them.
static int check_tilings(Model *m, Value *result) {
  Graph *graph = m->b.graph;
  build_yield(&m->b, VALUES(result));
  const Tensors expected = evaluate_graph(graph, m->inputs, NULL);
  const Target *target = target_create(
      graph->cx, &(TargetOptions){m->seed % 3 ? DEVICE_CPU : DEVICE_CUDA, .threads = 1});
  pipeline_run(graph, target, &(PipelineOptions){0}); // too small to be tiled unasked
  const Tilings tilings = tilings_list(graph, target, true);
  int looped = 0;
  for (int i = (int)below(m, 3); i < tilings.count; i += 3) {
    Graph *tiled = tiling_apply(&tilings.items[i], target);
    graph_verify(tiled, "tiling");
    Plan *plan = lower_to_plan(schedule_and_place(choose_layouts(tiled, target)));
    assign_offsets(plan, 0, true);
    plan_verify(plan);
    expect_close(simulate_plan(plan, m->inputs), expected, m->seed);
    bool has_loop = false;
    for (int step = 0; step < plan->steps.count; step++)
      has_loop |= plan->steps.items[step]->kind == STEP_LOOP;
    looped += has_loop;
  }
  builder_done(&m->b);
  return looped;
}

static void check_models(int count, Shape (*shape_of)(Model *), Value *(*layer)(Model *, Value *),
                         int most_layers) {
  int looped = 0;
  for (int seed = 0; seed < count; seed++) {
    Model m;
    Value *x = model_begin(&m, (uint64_t)seed, shape_of);
    for (int64_t layers = 2 + below(&m, most_layers - 1); layers > 0; layers--) x = layer(&m, x);
    looped += check_tilings(&m, x);
  }
  cr_assert_geq(looped, count / 2);
}

Test(tiling, images) { check_models(120, image_shape, random_layer, 6); }
Test(tiling, transformers) { check_models(20, tokens_shape, transformer_block, 3); }
Test(tiling, recurrent_layers) { check_models(30, sequence_shape, recurrent_layer, 3); }

// A table and wide products, with weights of about 1.5 MB.
static const Plan *plan_in_budget(Model *m, int64_t budget, Tensors *out_expected) {
  *m = (Model){builder_new(), {7}};
  Graph *graph = m->b.graph;
  const Tensor *tokens = tensor_new(graph->cx, TYPE_I64, SHAPE(1, 24));
  for (int i = 0; i < 24; i++) tensor_set(tokens, i, (Scalar){.i = below(m, 4000) - 2000});
  PUSH(graph->cx, &m->inputs, tokens);
  Value *x = build_gather(&m->b, weight(m, SHAPE(2000, 64), 1), 0,
                          VALUES(region_add_parameter(graph, graph->body, TYPE_I64, SHAPE(1, 24))));
  for (int i = 0; i < 2; i++)
    x = build_binary(&m->b, OP_ADD,
                     project(m,
                             build_unary(&m->b, OP_TANH,
                                         build_binary(&m->b, OP_ADD, project(m, x, 1000),
                                                      weight(m, SHAPE(1000), 1))),
                             64),
                     x);
  build_yield(&m->b, VALUES(x));
  *out_expected = evaluate_graph(graph, m->inputs, NULL);
  const PipelineOptions options = {
      .limits_total = true, .budget = budget, .reserved_bytes = 1000, .reserved_bytes_a_step = 10};
  return pipeline_run(
      graph,
      target_create(graph->cx,
                    &(TargetOptions){budget % 2 ? DEVICE_CPU : DEVICE_CUDA, .threads = 1}),
      &options);
}

Test(limits, weights_stream_when_a_budget_has_no_room_for_them) {
  static const int64_t budgets[] = {4000001, 1200001, 1000000, 600001, 400000, 300001, 200000};
  for (int i = 0; i < COUNT_OF(budgets); i++) {
    Model m;
    Tensors expected;
    const Plan *plan = plan_in_budget(&m, budgets[i], &expected);
    cr_assert_leq(plan->arena_bytes + plan->io_bytes + plan->resident_bytes + plan->reserved_bytes,
                  budgets[i]);
    cr_assert_eq(plan->resident_bytes == plan->weight_bytes, i == 0);
    expect_close(simulate_plan(plan, m.inputs), expected, (uint64_t)i);
    builder_done(&m.b);
  }
}

typedef struct {
  int64_t rows, limit;
  const Plan *plan;
} Request;

static void plan_tall_image(Context *cx, void *argument) {
  Request *request = argument;
  Graph *graph = graph_new(cx, "tall");
  Model m = {{graph, graph->body}};
  const ConvAttributes conv = {{2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1};
  Value *x = add_input(&m.b, "x", SHAPE(1, 3, request->rows, 16));
  build_yield(&m.b,
              VALUES(convolve(&m, convolve(&m, convolve(&m, x, conv, 16), conv, 16), conv, 1)));
  request->plan =
      pipeline_run(graph, target_create(cx, &(TargetOptions){.threads = 1}),
                   &(PipelineOptions){.limits_arena = true, .max_arena = request->limit});
}

Test(limits, a_refusal_offers_a_size_that_works_and_code_does_not_grow_with_the_image) {
  Context *cx = context_create();
  Request impossible = {256, 64};
  cr_assert_eq(context_try(cx, plan_tall_image, &impossible), STATUS_LIMIT_MISSED);
  const int64_t offer =
      strtoll(strstr(cx->message, "--max-arena ") + strlen("--max-arena "), NULL, 10);
  Request offered = {256, offer}, taller = {4096, offer};
  cr_assert_eq(context_try(cx, plan_tall_image, &offered), STATUS_OK);
  cr_assert_eq(context_try(cx, plan_tall_image, &taller), STATUS_OK);
  cr_assert(offered.plan->arena_bytes == offer && offer < 256 * 16 * 16 * 4 / 16);
  cr_assert_eq(taller.plan->steps.count, offered.plan->steps.count);
  context_destroy(cx);
}
