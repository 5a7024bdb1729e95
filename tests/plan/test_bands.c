// What bands along an axis that varies come to: their room, their trips and their rows.
#include "tests/plan/plans.h"

typedef Value *Network(Builder *b, Extent first, Extent second);

static Plan *plan_smallest(Builder *b, Network *network, Extent first, Extent second) {
  if (!b->graph->cx->disabled) b->graph->cx->disabled = "recompute,sums"; // so that it has one loop
  build_yield(b, VALUES(network(b, first, second)));
  return plan_under(b, (PipelineOptions){.limits_arena = true, .max_arena = ARENA_SMALLEST});
}

static Plan *plan_ranged(Builder *b, Network *network, int64_t first, int64_t second) {
  const Extent outer = add_dimension(b, "first", 1, first);
  return plan_smallest(b, network, outer, add_dimension(b, "second", 1, second));
}

static void expect_room_as_pinned(const Plan *ranged, Network *network, int64_t first,
                                  int64_t second) {
  Builder b = builder_new();
  b.graph->cx->disabled = ranged->graph->cx->disabled;
  const int64_t pinned = plan_smallest(&b, network, first, second)->arena_bytes;
  cr_expect_leq(ranged->arena_bytes, pinned + pinned / 8, "%lld bytes against %lld",
                (long long)ranged->arena_bytes, (long long)pinned);
  builder_done(&b);
}

static Extent trips_of_only_loop(const Plan *plan) {
  Extents trips = {0};
  for (int i = 0; i < plan->steps.count; i++)
    if (plan->steps.items[i]->kind == STEP_LOOP)
      PUSH(plan->graph->cx, &trips, plan->steps.items[i]->node->as.loop.trips);
  cr_assert_eq(trips.count, 1);
  return trips.items[0];
}

static int64_t trips_at(const Plan *plan, int64_t first, int64_t second) {
  return extent_at(trips_of_only_loop(plan), (RunSizes){(int64_t[]){first, second}});
}

// The division by the height is by a `sizes` node, in the middle of the chain.
static Value *image_network(Builder *b, Extent height, Extent width) {
  Value *x = convolve(b, convolve(b, add_input(b, "x", SHAPE(1, 2, height, width)), 32), 32);
  x = build_binary(b, OP_DIV, x, build_extent(b, TYPE_F32, height));
  return convolve(b, convolve(b, x, 32), 1);
}

static int64_t pixels_convolved(const Plan *plan, int64_t height, int64_t width) {
  RunSizes run = {(int64_t[]){height, width}};
  int64_t pixels = 0;
  for (; run.trip < trips_at(plan, height, width); run.trip++)
    for (int i = 0; i < plan->steps.count; i++) {
      const Node *node = plan->steps.items[i]->node;
      if (node->primitive == PRIM_CONV)
        pixels += extent_at(shape_count_of(node_output(node, 0)->shape, axes_between(2, 4)), run);
    }
  return pixels;
}

Test(bands, each_row_of_the_real_image_is_computed_once) {
  Builder b = builder_new();
  const Plan *plan = plan_ranged(&b, image_network, 200, 64);
  expect_room_as_pinned(plan, image_network, 200, 64);
  for (int64_t height = 1; height <= 200; height++) {
    const int64_t width = 64 - height * 7 % 64;
    cr_assert_eq(pixels_convolved(plan, height, width), 4 * height * width);
  }
  cr_assert_geq(trips_at(plan, 200, 64), 50);
  cr_assert_eq(trips_at(plan, 8, 4), 1);
  builder_done(&b);
}

Test(bands, wide_rows_are_cut_into_panes) {
  Builder rows = builder_new(), panes = builder_new();
  panes.graph->cx->disabled = "";
  const Plan *plan = plan_ranged(&panes, image_network, 200, 64);
  expect_room_as_pinned(plan, image_network, 200, 64);
  cr_assert_lt(3 * plan->arena_bytes, plan_ranged(&rows, image_network, 200, 64)->arena_bytes);
  builder_done(&rows);
  builder_done(&panes);
}

// As a segmenter's head does, it enlarges 16 times.
static Value *enlarging_network(Builder *b, Extent height, Extent width) {
  int64_t sources[16 * 16];
  for (int i = 0; i < COUNT_OF(sources); i++) sources[i] = i / 16;
  Value *x = convolve(b, add_input(b, "x", SHAPE(1, 2, height, width)), 8);
  for (int axis = 2; axis < 4; axis++)
    x = build_gather(b, x, axis, VALUES(build_ints(b, sources, COUNT_OF(sources))));
  return build_reduce(b, OP_MAX, build_softmax(b, x, 1, false), axis_bit(1));
}

Test(bands, may_be_finer_than_the_steps_of_a_resize) {
  enum { SOURCE = 8 * 16 * 16 * 4, ROW = 8 * 256 * 4 };
  Builder b = builder_new();
  cr_assert_leq(plan_smallest(&b, enlarging_network, 16, 16)->arena_bytes, SOURCE + 4 * ROW);
  builder_done(&b);
}

static Value *widen(Builder *b, Value *x, int64_t width) {
  const Shape shape = SHAPE(x->shape.dims[x->shape.rank - 1], width);
  return build_matmul(b, x, build_filled(b, TYPE_F32, shape, 0.5));
}

// The tokens are mixed, so it can only be cut between sentences.
static Value *sentence_network(Builder *b, Extent batch, Extent tokens) {
  Value *x = widen(b, add_input(b, "x", SHAPE(batch, tokens, 4)), 128);
  return widen(b, build_softmax(b, widen(b, build_softmax(b, x, 1, false), 128), 1, false), 2);
}

static Value *flattened_network(Builder *b, Extent batch, Extent tokens) {
  const Extent rows = extent_mul(batch, tokens);
  Value *x = add_input(b, "x", SHAPE(batch, tokens, 4));
  for (int layer = 0; layer < 2; layer++) {
    x = widen(b, build_reshape(b, x, SHAPE(rows, x->shape.dims[2])), 128);
    x = build_softmax(b, build_reshape(b, x, SHAPE(batch, tokens, 128)), 1, false);
  }
  return widen(b, build_reshape(b, x, SHAPE(rows, 128)), 2);
}

static void expect_sentences_to_share_bands(Network *network) {
  enum { TWO_SENTENCES = 2 * 256 * 128 * 4 }; // any less would take panes
  Builder b = builder_new();
  const Extent batch = add_dimension(&b, "batch", 1, 8);
  build_yield(&b, VALUES(network(&b, batch, add_dimension(&b, "tokens", 1, 256))));
  const Plan *plan =
      plan_under(&b, (PipelineOptions){.limits_arena = true, .max_arena = TWO_SENTENCES});
  cr_assert_eq(trips_at(plan, 8, 256), 8);
  cr_assert_eq(trips_at(plan, 3, 256), 3);
  cr_assert_eq(trips_at(plan, 7, 100), 4);
  cr_assert_eq(trips_at(plan, 8, 32), 1);
  builder_done(&b);
}

Test(bands, short_sentences_share_the_room_of_a_long_one) {
  expect_sentences_to_share_bands(sentence_network);
}
Test(bands, an_axis_of_batch_times_tokens_follows_the_batch) {
  expect_sentences_to_share_bands(flattened_network);
}
