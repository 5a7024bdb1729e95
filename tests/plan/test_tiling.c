// Seeded chains of windows with odd sizes, strides, dilations, padding and branches, and
// transformer and recurrent blocks. Every tiling that the search could choose must compute what the
// graph does, and where sizes vary it must do so at every length of the longest axis.
#include "codegen/codegen.h"
#include "passes/pipeline.h"
#include "tests/plan/simulate.h"
#include "tests/plan/tilings.h"

#include <stdlib.h>
#include <string.h>

static int64_t most(const Value *x, int axis) { return extent_largest(x->shape.dims[axis]); }

static Window random_window(Model *m, const Value *x) {
  Window window = {2};
  for (int i = 0; i < 2; i++) {
    window.size[i] = 1 + below(m, min_i64(4, most(x, 2 + i)));
    window.stride[i] = most(x, 2 + i) > 12 && below(m, 3) == 0 ? 2 + below(m, 2) : 1;
    window.dilation[i] = most(x, 2 + i) > 12 ? 1 + below(m, 2) : 1;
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
  const Extent *d = x->shape.dims;
  const int64_t size = 2 + below(m, 3);
  if (below(m, 2))
    return convolve(
        m, x,
        (ConvAttributes){
            {2, {size, 1}, {2, 1}, {1, 1}, {below(m, size - 1)}, {below(m, size - 1)}}, 1, true},
        3);
  Value *doubled =
      build_broadcast(&m->b, build_unsqueeze(&m->b, x, 3), SHAPE(d[0], d[1], d[2], 2, d[3]));
  return build_reshape(&m->b, doubled, SHAPE(d[0], d[1], extent_mul(2, d[2]), d[3]));
}

static Value *crop_rows(Model *m, Value *x) {
  const int64_t start = below(m, 3), step = m->b.graph->symbols ? 1 + below(m, 2) : 1;
  const Extent rows = extent_ceil_div(extent_sub(x->shape.dims[2], 3), step);
  return build_slice(&m->b, x, SHAPE(0, 0, start, 0), SHAPE(1, 1, step, 1),
                     shape_with(x->shape, 2, rows));
}

static Value *random_layer(Model *m, Value *x) {
  Builder *b = &m->b;
  const int64_t channels = most(x, 1), rows = most(x, 2);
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
    pool.overhang[0] = below(m, pool.window.size[0] - extent_number(pool.window.pad_end[0]));
    return build_pool(b, pool, x);
  }
  case 3: return rows < 40 && rows > 3 ? upsample(m, x) : x;
  case 4:
    return build_binary(b, OP_MUL, x,
                        build_unary(b, OP_SIGMOID, build_mean(b, x, axes_between(2, 4))));
  case 5: return rows > 8 ? crop_rows(m, x) : x;
  case 6: return build_binary(b, OP_SUB, x, table(m, SHAPE(x->shape.dims[2], 1)));
  default: return convolve(m, x, (ConvAttributes){random_window(m, x), 1}, 2 + below(m, 10));
  }
}

// ONNX's SAME_UPPER, whose padding follows the remainder of the height.
static Value *convolve_same(Model *m, Value *x) {
  const int64_t size = 2 + below(m, 4), stride = 2 + below(m, 2);
  const Extent rows = x->shape.dims[2];
  const Extent total =
      extent_max(extent_add(extent_sub(extent_round_up(rows, stride), rows), size - stride), 0);
  const Extent before = extent_div(total, 2);
  const Window window = {2, {size, 1}, {stride, 1}, {1, 1}, {before}, {extent_sub(total, before)}};
  return convolve(m, x, (ConvAttributes){window, 1}, 6);
}

// Down and up again, which loses the odd rows, and then back to the height of `x` or its middle.
static Value *skip_connection(Model *m, Value *x) {
  Builder *b = &m->b;
  const int64_t factor = 2 + below(m, 3);
  const Window window = {2, {factor, 1}, {factor, 1}, {1, 1}};
  Value *y = convolve(m, x, (ConvAttributes){window, 1}, 8);
  y = convolve(m, same_size(m, y, 8), (ConvAttributes){window, 1, true}, 4);
  const Extent rows = x->shape.dims[2], lost = extent_sub(rows, y->shape.dims[2]);
  const Extent before = extent_div(lost, 2), after = extent_sub(lost, before);
  const int64_t how = below(m, 3);
  if (how == 0) {
    x = build_narrow(b, x, 2, before, y->shape.dims[2]);
  } else if (how == 1) {
    y = build_pad(b, y, SHAPE(0, 0, before, 0), SHAPE(0, 0, after, 0),
                  build_number(b, TYPE_F32, 1));
  } else {
    const Attributes as = {
        .blend = {2, {4, 1}, {1, 1}, {1, 1}, {extent_add(before, 1)}, {extent_add(after, 2)}}};
    y = build_node(b, PRIM_BLEND, &as, VALUES(y, table(m, SHAPE(4, rows)))).items[0];
  }
  return build_concat(b, VALUES(x, y), 1);
}

// As many of the first rows as the data says.
static Value *measured_rows(Model *m, Value *x) {
  Builder *b = &m->b;
  Value *corner = build_slice(b, b->region->parameters.items[0], SHAPE(0, 0, 0, 0),
                              SHAPE(1, 1, 1, 1), SHAPE(1, 1, 1, 1));
  Value *share = build_unary(b, OP_ABS, build_reshape(b, corner, SCALAR_SHAPE));
  const Extent rows = x->shape.dims[2];
  Value *count = build_cast(
      b, build_binary(b, OP_MUL, build_unary(b, OP_SQRT, share), build_extent(b, TYPE_F32, rows)),
      TYPE_I64);
  return build_narrow(b, x, 2, 0, build_measure(b, count, "kept", 0, rows));
}

// What only sizes that vary bring about, among the other layers.
static Value *ranged_layer(Model *m, Value *x) {
  switch (most(x, 2) > 8 ? below(m, 8) : -1) {
  case 0: return convolve_same(m, x);
  case 1:
  case 2: return skip_connection(m, x);
  case 3: return measured_rows(m, x);
  default: return random_layer(m, x);
  }
}

static Shape image_shape(Model *m) {
  const int64_t batch = below(m, 4) ? 1 : 3;
  const Extent rows = size_up_to(m, "height", 17 + below(m, 30));
  const Extent columns = size_up_to(m, "width", 4 + below(m, 3));
  return SHAPE(size_up_to(m, "batch", batch), 2, rows, columns);
}

static Shape tokens_shape(Model *m) {
  if (!m->b.graph->symbols) return SHAPE(1, 9 + below(m, 30), 8);
  const Extent tokens = size_up_to(m, "tokens", 5 + below(m, 8));
  return SHAPE(size_up_to(m, "batch", 1 + below(m, 5)), tokens, 8);
}

static Shape sequence_shape(Model *m) {
  const Extent steps = size_up_to(m, "steps", 5 + below(m, 20));
  return SHAPE(steps, size_up_to(m, "batch", 1 + below(m, 5)), 4);
}

static Value *transformer_block(Model *m, Value *x) {
  Builder *b = &m->b;
  const Extent batch = x->shape.dims[0], tokens = x->shape.dims[1];
  const NormalizeAttributes norm = {2, true, 1e-5};
  Value *qkv = project(m, build_normalize(b, norm, x, NULL, NULL), 24), *heads[3];
  for (int i = 0; i < 3; i++)
    heads[i] = build_move_axis(
        b, build_reshape(b, build_narrow(b, qkv, 2, 8 * (int64_t)i, 8), SHAPE(batch, tokens, 2, 4)),
        2, 1);
  Value *mask = below(m, 2) ? table(m, SHAPE(tokens, tokens)) : NULL;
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

// The same block as exporters write it for a Gemm, with the batch and the tokens as one axis.
static Value *flattened_block(Model *m, Value *x) {
  Builder *b = &m->b;
  const Extent batch = x->shape.dims[0], tokens = x->shape.dims[1];
  Value *rows = build_reshape(b, x, SHAPE(extent_mul(batch, tokens), 8)), *heads[3];
  Value *qkv = build_reshape(b, project(m, rows, 24), SHAPE(batch, tokens, 3, 2, 4));
  const Shape each =
      below(m, 2) ? SHAPE(batch, 2, tokens, 4) : SHAPE(extent_mul(batch, 2), tokens, 4);
  for (int i = 0; i < 3; i++)
    heads[i] = build_reshape(b, build_move_axis(b, build_pick(b, qkv, 2, i), 2, 1), each);
  Value *mixed = build_attention(b, (AttentionAttributes){0.5}, heads[0], heads[1], heads[2], NULL);
  mixed = build_move_axis(b, build_reshape(b, mixed, SHAPE(batch, 2, tokens, 4)), 1, 2);
  rows = build_binary(b, OP_ADD, project(m, build_reshape(b, mixed, rows->shape), 8), rows);
  rows = project(m, build_unary(b, OP_TANH, project(m, rows, 32)), 8);
  x = build_reshape(b, rows, x->shape);
  return below(m, 2) ? x : build_binary(b, OP_SUB, x, build_mean(b, x, axis_bit(1)));
}

static Value *recurrent_layer(Model *m, Value *x) {
  const RecurrentAttributes how = {(Cell)below(m, 3), .reverse = below(m, 4) == 0};
  const int64_t width = 12 * (int64_t)cell_gates(how.cell);
  Value *w = weight(m, SHAPE(x->shape.dims[2], width), 8), *r = weight(m, SHAPE(12, width), 12);
  Value *first = below(m, 2) ? table(m, SHAPE(x->shape.dims[1], 12)) : NULL;
  return build_recurrent(&m->b, how, VALUES(x, w, r, NULL, first)).items[0];
}

static const Family images = {image_shape, random_layer, 6},
                    ranged_images = {image_shape, ranged_layer, 6},
                    transformers = {tokens_shape, transformer_block, 3},
                    flattened = {tokens_shape, flattened_block, 3},
                    recurrent_layers = {sequence_shape, recurrent_layer, 3};

Test(tiling, images) { check_models(&images, PINNED, 120); }
Test(tiling, transformers) { check_models(&transformers, PINNED, 20); }
Test(tiling, recurrent_layers) { check_models(&recurrent_layers, PINNED, 30); }

Test(ranged_tiling, images) { check_models(&ranged_images, RANGED, 40); }
Test(ranged_tiling, transformers) { check_models(&transformers, RANGED, 4); }
Test(ranged_tiling, merged_axes) { check_models(&flattened, RANGED, 12); }
Test(ranged_tiling, recurrent_layers) { check_models(&recurrent_layers, RANGED, 30); }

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
