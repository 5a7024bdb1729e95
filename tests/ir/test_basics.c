// The pool, quoting, element types and layouts.
#include "tests/ir/support.h"

#include <math.h>

static void overflow_a_size(Context *cx, void *unused) {
  (void)unused;
  cx->file = "m.onnx";
  cx->place = "node 'n'";
  checked_mul(cx, INT64_MAX, 2);
}

Test(context, a_failure_names_file_place_and_cause) {
  Context *cx = context_create();
  cr_assert_eq(context_try(cx, overflow_a_size, NULL), STATUS_BAD_INPUT);
  cr_assert_str_eq(cx->message, "m.onnx: node 'n': a size overflows: 9223372036854775807 x 2");
  context_destroy(cx);
}

Test(context, memory_is_zero_again_after_a_rewind) {
  Context *cx = context_create();
  int *kept = NEW(cx, int);
  *kept = 7;
  const PoolMark mark = pool_mark(cx);
  *NEW(cx, int) = 9;
  pool_release(cx, NEW_ARRAY(cx, int, 100000), 100000, sizeof(int));
  pool_rewind(cx, mark);
  cr_assert_eq(*NEW(cx, int), 0);
  cr_assert_eq(*kept, 7);
  context_destroy(cx);
}

Test(context, only_whole_names_are_disabled) {
  const Context cx = {.disabled = "lstm,batchnorm"};
  cr_assert(!context_enabled(&cx, "lstm") && !context_enabled(&cx, "batchnorm"));
  cr_assert(context_enabled(&cx, "norm") && context_enabled(&cx, "batch"));
}

Test(text, names_stay_text) {
  Context *cx = context_create();
  cr_assert_str_eq(quote_for_c(cx, "a\"\\\n?\xff"), "\"a\\\"\\\\\\012\\?\\377\"");
  cr_assert_str_eq(quote_for_comment(cx, "x\\\ny"), "x\\x5c\\x0ay");
  cr_assert_str_eq(identifier_from(cx, "/1/conv.a"), "n1_conv_a");
  Table taken = {0};
  cr_assert_str_eq(table_claim(cx, &taken, "a.1", '.'), "a.1");
  cr_assert_str_eq(table_claim(cx, &taken, "a", '.'), "a");
  cr_assert_str_eq(table_claim(cx, &taken, "a", '.'), "a.2");
  context_destroy(cx);
}

Test(dtype, every_half_survives_a_round_trip) {
  for (int i = 0; i < 2 << 16; i++) {
    const DType type = i >> 16 ? TYPE_BF16 : TYPE_F16;
    uint16_t bits = (uint16_t)i, again;
    const Scalar value = scalar_load(type, &bits);
    scalar_store(type, &again, value);
    if (!isnan(value.f) && again != bits)
      cr_assert_fail("%s %04x became %04x", dtype_name(type), bits, again);
  }
}

Test(dtype, casts_round_wrap_and_saturate) {
  cr_assert_eq(scalar_of(TYPE_F16, 2049).f, 2048);
  cr_assert_eq(scalar_of(TYPE_F16, 2051).f, 2052);
  cr_assert_eq(scalar_of(TYPE_F16, 65519).f, 65504);
  cr_assert(isinf(scalar_of(TYPE_F16, 65520).f));
  cr_assert_eq(scalar_of(TYPE_I8, 200).i, -56);
  cr_assert_eq(scalar_of(TYPE_I32, -2.9).i, -2);
  cr_assert_eq(scalar_of(TYPE_I64, 1e30).i, INT64_MAX);
  cr_assert_eq(scalar_of(TYPE_I64, NAN).i, 0);
  cr_assert_eq(dtype_lowest(TYPE_I16).i, -32768);
}

Test(scalar, integer_division_never_traps) {
  const Scalar lowest = {.i = INT64_MIN}, minus_one = {.i = -1}, zero = {.i = 0};
  cr_assert_eq(scalar_apply(OP_DIV, TYPE_I64, lowest, minus_one, zero).i, INT64_MIN);
  cr_assert_eq(scalar_apply(OP_DIV, TYPE_I64, lowest, zero, zero).i, 0);
  cr_assert_eq(scalar_apply(OP_MOD, TYPE_I32, (Scalar){.i = -7}, (Scalar){.i = 3}, zero).i, 2);
  cr_assert_eq(scalar_apply(OP_REM, TYPE_I32, (Scalar){.i = -7}, (Scalar){.i = 3}, zero).i, -1);
}

static Shape random_factors(Random *random, int64_t count) {
  Shape shape = shape_filled(1 + (int)random_below(random, 4), 1);
  for (int64_t prime = 2; count > 1; prime++)
    for (; count % prime == 0; count /= prime)
      shape.dims[random_below(random, shape.rank)] *= prime;
  return shape;
}

// Strides exist exactly when those read off the first neighbours reach every element.
Test(layout, a_reshape_finds_strides_whenever_there_are_any) {
  Random random = {1};
  int found = 0;
  for (int round = 0; round < 2000; round++) {
    const Shape from = random_factors(&random, 24), to = random_factors(&random, 24);
    const Layout layout = layout_ordered(from, random_permutation(&random, from.rank));
    int64_t offsets[24] = {0};
    int position = 0;
    FOR_EACH_INDEX (index, from) offsets[position++] = layout_locate(&layout, &index);
    Layout guess = layout_row_major(to), reshaped;
    for (int axis = 0; axis < to.rank; axis++)
      guess.strides[axis] = to.dims[axis] > 1 ? offsets[guess.strides[axis]] : 0;
    bool exists = true;
    position = 0;
    FOR_EACH_INDEX (index, to) exists &= layout_locate(&guess, &index) == offsets[position++];
    cr_assert_eq(layout_reshape(&layout, to, &reshaped), exists);
    cr_assert(!exists || layout_equal(&reshaped, &guess));
    found += exists;
  }
  cr_assert(found > 200 && found < 1800);
}
