// The gradients of views, loops over elements and matrix products, against differences.
#include "tests/gradient/differences.h"

static const ScalarOp combiners[] = {OP_ADD, OP_MUL, OP_MAX, OP_MIN};

Test(primitives, views) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  const Extent n = trial_size(&t, 3, 5);
  Value *x = trial_input(&t, SHAPE(n, 1, 4));
  Value *wide = build_broadcast(b, x, SHAPE(2, n, 3, 4));
  Value *flat = build_reshape(b, build_transpose(b, wide, SHAPE(2, 0, 3, 1)), SHAPE(24, n));
  trial_check(&t, VALUES(flat, build_reduce(b, OP_ADD, wide, axes_between(0, 3))), "views");
}

Test(primitives, slices_side_by_side_overlapping_strided_and_reversed) {
  for (int64_t now = 1; now <= 6; now++) {
    Trial t = trial_new(now);
    Builder *b = &t.b;
    const Extent n = trial_size(&t, now, 6), last = extent_sub(n, 1);
    Value *x = trial_input(&t, SHAPE(n, 7));
    const Extent evens = extent_ceil_div(n, 2), odds = extent_div(n, 2);
    trial_check(&t,
                VALUES(build_narrow(b, x, 1, 0, 2), build_narrow(b, x, 1, 4, 3),
                       build_narrow(b, x, 1, 1, 4), build_narrow(b, x, 1, 0, 2),
                       build_pick(b, x, 0, last), build_narrow(b, x, 0, 1, last),
                       build_narrow(b, x, 0, 3, extent_max(extent_sub(n, 3), 0)),
                       build_flip(b, x, 0),
                       build_slice(b, x, SHAPE(0, 1), SHAPE(2, 3), SHAPE(evens, 2)),
                       build_slice(b, x, SHAPE(1, 6), SHAPE(2, -2), SHAPE(odds, 4)),
                       build_slice(b, x, SHAPE(last, 0), SHAPE(-2, 1), SHAPE(evens, 7))),
                "slices");
  }
}

Test(primitives, sizes_that_only_a_run_finds_equal) {
  Trial t = trial_new(1);
  t.is_planned = true;
  const Extent n = trial_size(&t, 3, 4), m = trial_size(&t, 2, 6);
  Value *x = trial_input(&t, SHAPE(n, 2)), *y = trial_input(&t, SHAPE(m, 2));
  Value *longer = build_concat(&t.b, VALUES(y, trial_input(&t, SHAPE(1, 2))), 0);
  trial_check(&t, VALUES(build_binary(&t.b, OP_MUL, x, longer)), "conformed");
}

Test(primitives, reductions_and_scans) {
  for (int i = 0; i < COUNT_OF(combiners); i++) {
    Trial t = trial_new(i);
    Builder *b = &t.b;
    Value *x = trial_input(&t, SHAPE(trial_size(&t, 3, 4), 2, 3));
    trial_check(&t,
                VALUES(build_reduce(b, combiners[i], x, axis_bit(0) | axis_bit(2)),
                       build_mean(b, x, axis_bit(0)), build_scan(b, combiners[i], x, 0),
                       build_scan(b, combiners[i], x, 2)),
                scalar_op_info(combiners[i])->name);
  }
}

Test(primitives, products_with_factors_of_zero) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  Value *x = trial_given(&t, SHAPE(3, 4), (double[]){2, 0, 3, 5, 0, 2, 0, 3, 2, 3, 5, 0});
  Value *updates = trial_given(&t, SHAPE(2, 4), (double[]){0, 0, 2, 3, 0, 2, 3, 0});
  Value *same_row = build_ints(b, (int64_t[]){0, 0}, 2);
  trial_check(&t,
              VALUES(build_reduce(b, OP_MUL, x, axis_bit(1)), build_scan(b, OP_MUL, x, 1),
                     build_scatter(b, OP_MUL, x, 0, VALUES(same_row), updates)),
              "zeros");
}

Test(primitives, equal_maxima_share_evenly) {
  Trial t = trial_new(1);
  Value *x = trial_given(&t, SHAPE(3), (double[]){2, 1, 2});
  const Tensor *g = trial_gradients(&t, build_reduce(&t.b, OP_MAX, x, axis_bit(0))).items[1];
  cr_expect(tensor_get_float(g, 0) == 0.5 && tensor_get_float(g, 1) == 0 &&
            tensor_get_float(g, 2) == 0.5);
  builder_done(&t.b);
}

Test(primitives, a_reduction_of_an_expression) {
  Trial t = trial_new(1);
  Value *x = trial_input(&t, SHAPE(3, 1)), *y = trial_input(&t, SHAPE(4));
  Term terms[] = {{OP_INPUT, TYPE_F64, {0}},  {OP_INPUT, TYPE_F64, {1}},
                  {OP_MUL, TYPE_F64, {0, 1}}, {OP_CONSTANT, TYPE_F64, .constant.f = 2},
                  {OP_ADD, TYPE_F64, {2, 3}}, {OP_TANH, TYPE_F64, {4}},
                  {OP_SUB, TYPE_F64, {5, 0}}};
  const Expression expression = {terms, COUNT_OF(terms)};
  const Attributes map = {.map = expression}, sum = {.reduce = {expression, OP_ADD, axis_bit(1)}};
  trial_check(&t,
              VALUES(build_node(&t.b, PRIM_MAP, &map, VALUES(x, y)).items[0],
                     build_node(&t.b, PRIM_REDUCE, &sum, VALUES(x, y)).items[0]),
              "expression");
}

Test(primitives, concatenation_and_padding) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  const Extent n = trial_size(&t, 2, 4);
  Value *x = trial_input(&t, SHAPE(n, 3)), *y = trial_input(&t, SHAPE(2, 3));
  Value *fill = trial_input(&t, SCALAR_SHAPE), *frozen = trial_frozen(&t, SHAPE(1, 3));
  trial_check(&t,
              VALUES(build_concat(b, VALUES(x, frozen, y, x), 0),
                     build_pad(b, x, SHAPE(n, 0), SHAPE(1, 2), build_number(b, TYPE_F64, 7)),
                     build_pad(b, y, SHAPE(1, 1), SHAPE(0, n), fill)),
              "concat");
}

Test(primitives, the_largest_few) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  const Extent n = trial_size(&t, 3, 4);
  Value *x = trial_input(&t, SHAPE(n, 5)), *positions = build_sort(b, x, 1, 2, true);
  trial_check(&t, VALUES(build_gather(b, x, 0, VALUES(build_iota(b, 2, 0, n), positions))),
              "top k");
}

Test(primitives, gathers_through_views) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  Value *x = trial_input(&t, SHAPE(3, 4, 2));
  Value *i = trial_indices(&t, SHAPE(trial_size(&t, 3, 4), 2), -2, 2);
  Value *j = trial_indices(&t, SHAPE(2), -2, 2);
  Value *const views[] = {
      x,
      build_unary(b, OP_TANH, x),
      build_pick(b, x, 0, 1),
      build_pick(b, x, 1, 2),
      build_transpose(b, x, SHAPE(1, 2, 0)),
      build_reshape(b, x, SHAPE(12, 2)),
      build_reshape(b, x, SHAPE(2, 6, 2)),
      build_reshape(b, x, SHAPE(3, 2, 2, 2)),
      build_slice(b, x, SHAPE(0, 3, 0), SHAPE(1, -2, 1), SHAPE(3, 2, 2)),
      build_broadcast(b, x, SHAPE(2, 3, 4, 2)),
  };
  Values outputs = {0};
  for (int k = 0; k < COUNT_OF(views); k++) {
    PUSH(b->graph->cx, &outputs, build_gather(b, views[k], 0, VALUES(i)));
    PUSH(b->graph->cx, &outputs, build_gather(b, views[k], 1, VALUES(i)));
    PUSH(b->graph->cx, &outputs, build_gather(b, views[k], 0, VALUES(i, j)));
  }
  trial_check(&t, outputs, "gather");
}

Test(primitives, scatters) {
  for (int i = 0; i <= COUNT_OF(combiners); i++) {
    const ScalarOp combine = i < COUNT_OF(combiners) ? combiners[i] : OP_NONE;
    Trial t = trial_new(i);
    Builder *b = &t.b;
    const Extent n = trial_size(&t, 2, 3);
    Value *data = trial_input(&t, SHAPE(n, 4, 2)), *updates = trial_input(&t, SHAPE(3, 2));
    Value *indices = build_ints(b, (int64_t[]){-1, 0, combine ? 3 : 2}, 3);
    trial_check(&t, VALUES(build_scatter(b, combine, data, 1, VALUES(indices), updates)),
                scalar_op_info(combine)->name);
  }
}

Test(primitives, blend) {
  Trial t = trial_new(1);
  const Extent n = trial_size(&t, 4, 6);
  Value *x = trial_input(&t, SHAPE(1, 2, n, 2, 3));
  const Window window = {3, {3, 1, 2}, {1, 1, 1}, {1, 1, 1}, {1, 0, 1}, {2, 0, 0}};
  Value *down = trial_frozen(&t, SHAPE(3, extent_add(n, 1))),
        *across = trial_frozen(&t, SHAPE(2, 3));
  trial_check(
      &t,
      build_node(&t.b, PRIM_BLEND, &(Attributes){.blend = window}, VALUES(x, down, NULL, across)),
      "blend");
}

static Value *matrices(Trial *t, Shape batch, Extent rows, Extent columns, bool transposed) {
  Context *cx = t->b.graph->cx;
  if (!transposed) return trial_input(t, shape_join(cx, batch, SHAPE(rows, columns)));
  Value *x = trial_input(t, shape_join(cx, SHAPE(columns), shape_join(cx, batch, SHAPE(rows))));
  return build_move_axis(&t->b, x, 0, batch.rank + 1);
}

Test(primitives, products_batched_broadcast_and_transposed) {
  enum { BATCHES = 5 };
  for (int i = 0; i < BATCHES * BATCHES * 4; i++) {
    Trial t = trial_new(i);
    const Extent n = trial_size(&t, 2, 3);
    trial_frozen(&t, SHAPE(n));
    const Shape batches[BATCHES] = {SCALAR_SHAPE, SHAPE(1), SHAPE(2), SHAPE(n, 1), SHAPE(n, 2)};
    Value *x = matrices(&t, batches[i / 4 % BATCHES], n, 3, i & 1);
    Value *y = matrices(&t, batches[i / 4 / BATCHES], 3, 2, i & 2);
    trial_check(&t, VALUES(build_matmul(&t.b, x, y)), "matmul");
  }
}

Test(primitives, a_product_with_its_epilogue) {
  for (int activated = 0; activated < 2; activated++) {
    Trial t = trial_new(1);
    Value *x = trial_input(&t, SHAPE(2, 3, 4)), *y = trial_input(&t, SHAPE(4, 2));
    Value *bias = trial_input(&t, SHAPE(2)), *residual = trial_input(&t, SHAPE(2, 3, 2));
    const Attributes as = {.matmul.activation.op = activated ? OP_GELU : OP_NONE};
    trial_check(&t, build_node(&t.b, PRIM_MATMUL, &as, VALUES(x, y, bias, residual)), "epilogue");
  }
}
