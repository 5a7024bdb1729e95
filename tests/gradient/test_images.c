// The gradients of convolution, pooling and batch norm, against differences.
#include "tests/gradient/differences.h"

static int64_t random_between(Random *random, int64_t least, int64_t most) {
  return least + random_below(random, most - least + 1);
}

static Window random_window(Random *random, int rank, int least_pad) {
  Window window = {rank};
  for (int i = 0; i < rank; i++) {
    window.size[i] = random_between(random, 1, rank == 1 ? 3 : 2);
    window.stride[i] = random_between(random, 1, 3);
    window.dilation[i] = random_between(random, 1, 2);
    window.pad_begin[i] = random_between(random, least_pad, window.size[i] - 1);
    window.pad_end[i] = random_between(random, least_pad, window.size[i] - 1);
  }
  return window;
}

// In every other trial the batch and the first spatial axis vary.
static Shape random_image(Trial *t, bool varies, int64_t channels, int rank, int64_t least) {
  Shape shape = SHAPE(varies ? trial_size(t, rank < 3 ? 2 : 1, 3) : 1, channels);
  for (int i = 0; i < rank; i++) {
    const int64_t extent = least + random_between(&t->random, 0, 3 - rank);
    shape.dims[shape.rank++] = varies && i == 0 ? trial_size(t, extent, 9) : extent;
  }
  return shape;
}

Test(images, convolutions) {
  for (int seed = 0; seed < 48; seed++) {
    Trial t = trial_new(seed);
    const int rank = 1 + seed % 3;
    const bool transposed = seed / 3 % 2;
    const ConvAttributes conv = {random_window(&t.random, rank, -transposed),
                                 random_between(&t.random, 1, 2), transposed};
    const int64_t channels = random_between(&t.random, 1, 2), filters = 3 - channels;
    Shape weights = transposed ? SHAPE(conv.groups * channels, filters)
                               : SHAPE(conv.groups * filters, channels);
    for (int i = 0; i < rank; i++) weights.dims[weights.rank++] = conv.window.size[i];
    Value *x = trial_input(
        &t, random_image(&t, seed / 6 % 2, conv.groups * channels, rank, rank == 1 ? 5 : 3));
    Value *w = trial_input(&t, weights), *bias = trial_input(&t, SHAPE(conv.groups * filters));
    trial_check(&t, VALUES(build_conv(&t.b, conv, x, w, bias)), "a convolution");
  }
}

Test(images, pools) {
  static const PoolKind kinds[] = {POOL_MAX, POOL_SUM, POOL_AVERAGE, POOL_AVERAGE_PADDED};
  for (int seed = 0; seed < 48; seed++) {
    Trial t = trial_new(seed);
    const int rank = 1 + seed % 3;
    PoolAttributes pool = {kinds[seed / 3 % 4], random_window(&t.random, rank, 0)};
    if (pool.window.size[0] > 1 + pool.window.pad_end[0]) pool.overhang[0] = 1;
    Value *x = trial_input(&t, random_image(&t, seed / 12 % 2, 2, rank, rank == 1 ? 5 : 3));
    trial_check(&t, VALUES(build_pool(&t.b, pool, x)), "a pool");
  }
}

Test(images, pools_of_whole_images_with_more_taps_than_a_byte_counts) {
  Trial t = trial_new(1);
  Value *x = trial_input(&t, SHAPE(1, 1, 17, 16));
  const Window whole = {2, {17, 16}, {1, 1}, {1, 1}};
  double *elements = t.inputs.items[0]->data;
  elements[17 * 16 - 2] = 2;
  trial_check(&t,
              VALUES(build_pool(&t.b, (PoolAttributes){POOL_MAX, whole}, x),
                     build_pool(&t.b, (PoolAttributes){POOL_AVERAGE, whole}, x)),
              "global pools");
}

Test(images, a_tie_gives_its_gradient_to_the_first_maximum) {
  Trial t = trial_new(1);
  Value *x = trial_given(&t, SHAPE(1, 1, 5), (double[]){1, 1, 0, 2, 2});
  const PoolAttributes pool = {POOL_MAX, {1, {2}, {1}, {1}}};
  const Tensor *dx = trial_gradients(&t, build_pool(&t.b, pool, x)).items[1];
  const double expected[] = {1, 1, 0, 2, 0};
  for (int i = 0; i < COUNT_OF(expected); i++) cr_expect_eq(tensor_get_float(dx, i), expected[i]);
}

Test(images, batch_norms) {
  static const Activation activations[] = {{OP_NONE}, {OP_RELU}, {OP_CLAMP, -0.25, 0.5}};
  for (int seed = 0; seed < 12; seed++) {
    Trial t = trial_new(seed);
    const bool own = seed % 2;
    const Extent batch = trial_size(&t, 3, 4);
    Value *x = trial_input_between(&t, seed < 6 ? SHAPE(batch, 2, 2, 3) : SHAPE(batch, 2), 1, 3);
    Value *scale = trial_input(&t, SHAPE(2)), *shift = trial_input(&t, SHAPE(2));
    Statistics statistics = build_statistics(&t.b, x);
    if (!own) statistics.mean = trial_input_between(&t, SHAPE(2), 1, 3);
    if (!own) statistics.variance = trial_input_between(&t, SHAPE(2), 0.5, 2);
    const Attributes how = {.batch_norm = {1e-2, own, activations[seed % 3]}};
    trial_check(&t,
                build_node(&t.b, PRIM_BATCH_NORM, &how,
                           VALUES(x, scale, shift, statistics.mean, statistics.variance)),
                "a batch norm");
  }
}
