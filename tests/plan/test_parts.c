// Loops that slide over weights: what the plan stores, and what each trip reads.
#include "codegen/codegen.h"
#include "ir/evaluate.h"
#include "passes/search/strategy.h"
#include "tests/plan/model.h"
#include "tests/plan/simulate.h"

#include <string.h>

enum { ROWS = 5, DEPTH = 32, COLUMNS = 64, DEPTH_PARTS = 3, COLUMN_PARTS = 4 };

static Value *sum_over_depth(Builder *b, Value *x, Value *columns) {
  Value *zeros = build_filled(b, TYPE_F32, SHAPE(x->shape.dims[0], COLUMNS), 0);
  Builder body = builder_nested(b);
  Value *sum = region_add_parameter(b->graph, body.region, TYPE_F32, zeros->shape);
  Value *terms = build_matmul(&body, build_slide(&body, x, (Band){1, 0, DEPTH, DEPTH}),
                              build_slide(&body, columns, (Band){0, 0, DEPTH, DEPTH}));
  build_yield(&body, VALUES(build_binary(&body, OP_ADD, sum, terms)));
  return build_loop(b, (LoopAttributes){DEPTH_PARTS, 1}, VALUES(zeros), body.region).items[0];
}

// A product by columns, and within that by depth. Returns its weights.
static const Tensor *build_nested_product(Model *m) {
  Builder *b = &m->b, body = builder_nested(b);
  const Shape shape = SHAPE(ROWS, COLUMN_PARTS * COLUMNS);
  const Band band = {1, 0, COLUMNS, COLUMNS};
  Value *x = model_input(m, SHAPE(ROWS, DEPTH_PARTS * DEPTH));
  Value *weights = weight(m, SHAPE(DEPTH_PARTS * DEPTH, COLUMN_PARTS * COLUMNS), DEPTH);
  Value *blank = build_blank(b, TYPE_F32, shape, permutation_identity(2));
  Value *whole = region_add_parameter(b->graph, body.region, TYPE_F32, shape);
  Value *part = sum_over_depth(&body, x, build_slide(&body, weights, band));
  build_yield(&body, VALUES(build_update(&body, whole, part, band)));
  build_yield(b, build_loop(b, (LoopAttributes){COLUMN_PARTS, 1}, VALUES(blank), body.region));
  return weights->constant;
}

static Plan *plan_as_written(Graph *graph, Device device, int64_t staging, int64_t room) {
  const Search s = {graph->cx,
                    target_create(graph->cx, &(TargetOptions){.device = device, .threads = 1}),
                    &(PipelineOptions){0}};
  Plan *plan = plan_strategy(&s, &(Strategy){tiling_none(graph, s.target), staging, room}, true);
  plan_verify(plan);
  return plan;
}

static const Buffer *packed_weight(const Plan *plan) {
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i]->packer) return plan->buffers.items[i];
  return NULL;
}

Test(parts, each_trip_reads_its_own_part_held_or_streamed) {
  for (Device device = DEVICE_CPU; device <= DEVICE_CUDA; device++)
    for (int streams = 0; streams < 2; streams++) {
      Model m = {builder_new(), {1}, 1};
      const Tensor *weights = build_nested_product(&m);
      const Plan *plan = plan_as_written(m.b.graph, device, streams << 20, 0);
      const Buffer *packed = packed_weight(plan);
      cr_assert_eq(packed->size, tensor_count(weights) * 4);
      cr_assert_eq(packed->part_bytes, DEPTH * COLUMNS * 4);
      cr_assert_eq(packed->streamed, streams);
      cr_assert_lt(plan->arena_bytes, packed->size / 4);
      expect_close(simulate_plan(plan, m.inputs), evaluate_graph(m.b.graph, m.inputs, NULL), 1);
      builder_done(&m.b);
    }
}

Test(parts, a_part_is_packed_as_a_constant_of_its_own_would_be) {
  Model m = {builder_new(), {2}, 2};
  Context *cx = m.b.graph->cx;
  const Tensor *weights = build_nested_product(&m);
  const Plan *plan = plan_as_written(m.b.graph, DEVICE_CPU, 0, 0);
  const Buffer *all = packed_weight(plan);
  char *bytes = pool_alloc(cx, all->size, 1);
  plan_fill_weight(plan, all, bytes);
  for (int64_t i = 0; i < COLUMN_PARTS * DEPTH_PARTS; i++) {
    Builder b = builder_new();
    Value *part =
        build_narrow(&b, build_constant(&b, weights), 1, i / DEPTH_PARTS * COLUMNS, COLUMNS);
    part = build_narrow(&b, part, 0, i % DEPTH_PARTS * DEPTH, DEPTH);
    build_yield(&b, VALUES(build_matmul(&b, add_input(&b, "x", SHAPE(ROWS, DEPTH)), part)));
    const Plan *alone = plan_as_written(b.graph, DEVICE_CPU, 0, 0);
    char *expected = pool_alloc(cx, all->part_bytes, 1);
    plan_fill_weight(alone, packed_weight(alone), expected);
    cr_assert_eq(memcmp(bytes + i * all->part_bytes, expected, (size_t)all->part_bytes), 0);
    builder_done(&b);
  }
  builder_done(&m.b);
}

// A loop of three layers, of which one is a loop itself, and one is read again afterwards.
static void build_repeating_network(Model *m) {
  Builder *b = &m->b, body = builder_nested(b);
  const int64_t width = 160 + 16 * below(m, 8), hidden = (int64_t)DEPTH_PARTS * DEPTH;
  const int64_t rows = m->seed % 3 ? 16 : 1; // one is too little work to read ahead beside
  Value *x = project(m, model_input(m, SHAPE(rows, 200)), width);
  Value *up = weight(m, SHAPE(width, hidden), width),
        *down = weight(m, SHAPE(COLUMNS, width), COLUMNS);
  Value *state = region_add_parameter(b->graph, body.region, TYPE_F32, x->shape);
  Value *inner = build_unary(&body, OP_TANH, build_matmul(&body, state, up));
  inner = sum_over_depth(&body, inner, weight(m, SHAPE(hidden, COLUMNS), hidden));
  build_yield(&body, VALUES(build_matmul(&body, inner, down)));
  x = build_loop(b, (LoopAttributes){1 + below(m, 3), 1}, VALUES(x), body.region).items[0];
  build_yield(b, VALUES(build_matmul(b, x, up)));
}

Test(parts, loads_arrive_in_time_whatever_is_held_or_read_ahead) {
  int ahead = 0, held = 0;
  for (uint64_t seed = 0; seed < 24; seed++) {
    Model m = {builder_new(), {seed}, seed};
    build_repeating_network(&m);
    const int64_t room = 12000 * (int64_t)(seed + 1);
    const Plan *plan = plan_as_written(m.b.graph, DEVICE_CPU, 10000 << below(&m, 4), room);
    for (int i = 0; i < plan->steps.count; i++) {
      const Step *step = plan->steps.items[i];
      ahead += step->ahead_in != NULL;
      for (int k = 0; step->kind == STEP_LOAD && k < step->output_count; k++)
        held +=
            shape_number(&step->outputs[k].layout.shape, 0) > step->inputs[k].buffer->part_bytes;
    }
    if (room > 130000) cr_assert_leq(plan->live_peak_bytes + plan->resident_bytes, room);
    expect_close(simulate_plan(plan, m.inputs), evaluate_graph(m.b.graph, m.inputs, NULL), seed);
    builder_done(&m.b);
  }
  cr_assert(ahead > 0 && held > 0, "%d and %d", ahead, held);
}
