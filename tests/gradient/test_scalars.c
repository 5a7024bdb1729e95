// Every scalar operation's derivative: against differences where it is smooth, and against
// PyTorch's values where it is not.
#include "ir/activation.h"
#include "tests/gradient/differences.h"

#include <math.h>

static Value *build_operation(Builder *b, ScalarOp op, Value *const *in) {
  const int arity = scalar_op_info(op)->arity;
  return arity == 1   ? build_unary(b, op, in[0])
         : arity == 2 ? build_binary(b, op, in[0], in[1])
                      : build_ternary(b, op, in[0], in[1], in[2]);
}

static Value *operand_in_domain(Trial *t, ScalarOp op, Shape shape) {
  switch (op) {
  case OP_POW:
  case OP_SQRT:
  case OP_LOG:
  case OP_LOG1P: return trial_input_between(t, shape, 0.2, 3);
  case OP_ACOSH: return trial_input_between(t, shape, 1.2, 4);
  case OP_TAN:
  case OP_ASIN:
  case OP_ACOS:
  case OP_ATANH:
  case OP_HARD_SIGMOID: return trial_input_between(t, shape, -0.9, 0.9);
  default: return trial_input_between(t, shape, -4, 4);
  }
}

Test(scalars, every_float_operation_by_every_operand_with_broadcasts) {
  for (ScalarOp op = OP_SELECT + 1; op < OP_LIMIT; op++) {
    const ScalarOpInfo *info = scalar_op_info(op);
    if (!info->source[CLASS_FLOAT] || info->yields_bool) continue;
    Trial t = trial_new(op);
    const Extent n = trial_size(&t, 3, 5);
    const Shape shapes[] = {SHAPE(n, 1, 4), SHAPE(3, 4), SHAPE(n, 3, 1)};
    Value *in[3] = {0};
    for (int i = 0; i < info->arity; i++) in[i] = operand_in_domain(&t, op, shapes[i]);
    // The operand is an output too, so that a flat operation leaves something to learn.
    trial_check(&t, VALUES(build_operation(&t.b, op, in), in[0]), info->name);
  }
}

Test(scalars, fixed_parameters) {
  const Activation activations[] = {{OP_POW, 0},
                                    {OP_POW, 1},
                                    {OP_POW, 2},
                                    {OP_POW, 3},
                                    {OP_POW, -1},
                                    {OP_DIV, 3},
                                    {OP_LEAKY_RELU, 0.1},
                                    {OP_LEAKY_RELU, -0.5},
                                    {OP_LEAKY_RELU, 0},
                                    {OP_CLAMP, -0.3, 0.4},
                                    {OP_HARD_SIGMOID, 2, 0.5}};
  for (int i = 0; i < COUNT_OF(activations); i++) {
    Trial t = trial_new(i);
    Value *x = trial_input(&t, SHAPE(12));
    trial_check(&t, VALUES(build_activation(&t.b, activations[i], x), x),
                scalar_op_info(activations[i].op)->name);
  }
}

Test(scalars, select_and_casts) {
  Trial t = trial_new(1);
  Value *x = trial_input(&t, SHAPE(3, 4)), *y = trial_input(&t, SHAPE(4));
  Value *chosen = build_ternary(&t.b, OP_SELECT, build_binary(&t.b, OP_LESS, x, y), x, y);
  Value *whole = build_cast(&t.b, build_cast(&t.b, x, TYPE_I32), TYPE_F64);
  trial_check(&t, VALUES(chosen, build_binary(&t.b, OP_MUL, whole, y)), "select");

  t = trial_new(2);
  x = build_cast(&t.b, trial_given(&t, SHAPE(1), (double[]){1.5}), TYPE_F32);
  const Tensor *gradient = trial_gradients(&t, build_binary(&t.b, OP_MUL, x, x)).items[1];
  cr_expect(gradient->type == TYPE_F64 && tensor_get_float(gradient, 0) == 3);
  builder_done(&t.b);
}

Test(scalars, smooth_activations_are_smooth_at_zero_and_finite_far_from_it) {
  const char *const names[] = {"Softplus", "Mish", "Softsign", "Elu", "Celu", "Swish"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    Trial t = trial_new(i);
    t.tolerance = 1e-5;
    Value *x = trial_given(&t, SHAPE(5), (double[]){0, -0.7, 0.4, 800, -800});
    const GateFunction f = activation_by_name(names[i])->function;
    trial_check(&t, VALUES(f.apply(&t.b, x, f.alpha, f.beta)), names[i]);
  }
}

Test(scalars, kinks_and_ties_go_as_in_pytorch) {
  const struct {
    Activation activation;
    double x, slope;
  } cases[] = {
      {{OP_RELU}, 0, 0},         {{OP_LEAKY_RELU, 0.25}, 0, 0.25},
      {{OP_ABS}, 0, 0},          {{OP_CLAMP, 0, 6}, 0, 0},
      {{OP_CLAMP, 0, 6}, 6, 0},  {{OP_MAX, 1}, 1, 0.5},
      {{OP_MIN, 1}, 1, 0.5},     {{OP_POW, 2}, 0, 0},
      {{OP_POW, 1}, 0, 1},       {{OP_HARD_SWISH}, -3, 0},
      {{OP_HARD_SWISH}, 3, 1},   {{OP_HARD_SIGMOID, 0.25, 0.5}, 2, 0},
      {{OP_SIGMOID}, -800, 0},   {{OP_SILU}, 800, 1},
      {{OP_GELU}, -800, 0},      {{OP_GELU_TANH}, 800, 1},
      {{OP_GELU_TANH}, -800, 0},
  };
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Trial t = trial_new(0);
    Value *y = build_activation(&t.b, cases[i].activation, trial_given(&t, SHAPE(1), &cases[i].x));
    const double slope = tensor_get_float(trial_gradients(&t, y).items[1], 0);
    cr_expect_eq(slope, cases[i].slope, "case %d has the slope %g", i, slope);
    builder_done(&t.b);
  }
}

Test(scalars, a_branch_that_is_masked_out_makes_no_nan) {
  const struct {
    ScalarOp op;
    double x;
  } cases[] = {{OP_EXP, 800},  {OP_EXPM1, 800},   {OP_LOG, 0},  {OP_LOG1P, -1}, {OP_SQRT, 0},
               {OP_SQRT, -1},  {OP_ASIN, 1},      {OP_ACOS, 2}, {OP_ATANH, 1},  {OP_ACOSH, 0},
               {OP_SINH, 800}, {OP_COSH, 800},    {OP_DIV, 0},  {OP_POW, -0.5}, {OP_POW, 0},
               {OP_REM, 0},    {OP_RECIPROCAL, 0}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Trial t = trial_new(0);
    Value *x = trial_given(&t, SHAPE(1), &cases[i].x);
    Value *masked = build_operation(&t.b, cases[i].op, (Value *[]){x, x, x});
    Value *y =
        build_ternary(&t.b, OP_SELECT, build_with_number(&t.b, OP_LESS, x, INFINITY), x, masked);
    cr_expect_eq(tensor_get_float(trial_gradients(&t, y).items[1], 0), 1, "case %d", i);
    builder_done(&t.b);
  }
}

Test(scalars, the_norm_of_a_zero_vector_has_the_gradient_zero) {
  Trial t = trial_new(0);
  Value *x = trial_given(&t, SHAPE(2), (double[]){0, 0});
  Value *squares = build_reduce(&t.b, OP_ADD, build_binary(&t.b, OP_MUL, x, x), axis_bit(0));
  cr_expect_eq(
      tensor_get_float(trial_gradients(&t, build_unary(&t.b, OP_SQRT, squares)).items[1], 0), 0);
  builder_done(&t.b);
}
