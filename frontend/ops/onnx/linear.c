// Matrix products and the determinant.
#include "frontend/ops/onnx/shared.h"

static void import_matmul(Call *call) {
  set_output(call, 0, matrix_product(call->b, input(call, 0), input(call, 1)));
}

Value *gemm_operand(Call *call, int slot, const char *name, const char *transposed) {
  Value *x = ranked_input(call, slot, name, 2, 2);
  return attribute_flag(call, transposed, false) ? build_transpose(call->b, x, SHAPE(1, 0)) : x;
}

// A fraction must not be rounded to the type of an integer matrix.
static Value *gemm_scaled(Builder *b, Value *x, double factor) {
  if (factor == 1 || dtype_is_float(x->type)) return scaled_by(b, x, factor);
  return build_cast(b, scaled_by(b, as_real(b, x), factor), x->type);
}

Value *gemm_of_inputs(Call *call) {
  Builder *b = call->b;
  Value *x = gemm_operand(call, 0, "A", "transA"), *weights = gemm_operand(call, 1, "B", "transB");
  Value *y = gemm_scaled(b, build_matmul(b, x, weights), attribute_float(call, "alpha", 1));
  Value *bias = optional_input(call, 2);
  double beta = attribute_float(call, "beta", 1);
  if (bias && beta != 0)
    y = add(b, y, gemm_scaled(b, conform_broadcast(call, "C", bias, y->shape), beta));
  return build_cast(b, y, x->type);
}

static void import_gemm(Call *call) { set_output(call, 0, gemm_of_inputs(call)); }

// One step of Gaussian elimination on matrices [count, n, n]: swaps the row with the largest
// element of column k into place and clears the column below it. Returns the new matrices and the
// factor that the step gives their determinants.
static Value *eliminate_column(Builder *b, Value *matrices, Value *k, Value **out_factor) {
  Value *row = build_iota(b, 2, 1, extent_of(matrices, 1));
  Value *size = build_unary(b, OP_ABS, build_gather(b, matrices, 2, VALUES(k)));
  Value *best = build_sort(b, choose(b, less(b, row, k), like(b, size, -1), size), 1, 1, true);
  Value *source = choose(b, equal(b, row, best), k, row);
  source = choose(b, equal(b, row, k), best, source);
  matrices = build_gather(b, matrices, 0, element_indices(b, source, 1));

  Value *column = build_gather(b, matrices, 2, VALUES(k));
  Value *pivot = build_unsqueeze(b, build_gather(b, column, 1, VALUES(k)), 1);
  Value *negated = build_unary(b, OP_NEG, pivot);
  *out_factor = choose(b, equal(b, best, k), pivot, negated);
  Value *can_divide = build_cast(b, pivot, TYPE_BOOL);
  Value *is_cleared = both(b, less(b, k, row), can_divide);
  Value *multiple = build_unsqueeze(b, zero_unless(b, is_cleared, divide(b, column, pivot)), 2);
  Value *pivot_row = build_unsqueeze(b, build_gather(b, matrices, 1, VALUES(k)), 1);
  return sub(b, matrices, mul(b, multiple, pivot_row));
}

static void import_det(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "X", 2, MAX_RANK);
  Extent n = extent_preferred(extent_of(x, -1), extent_of(x, -2));
  Shape batch = shape_range(x->shape, 0, rank_of(x) - 2);
  x = conform_shape(call, "X", x, shape_join(call->cx, batch, SHAPE(n, n)));
  Value *matrices = build_reshape(b, widened(b, x), SHAPE(shape_count(batch), n, n));
  Value *product = build_filled(b, matrices->type, SHAPE(shape_count(batch), 1), 1);
  if (shape_count(x->shape) != 0) {
    Value *columns = build_iota(b, 1, 0, n), *factor = NULL;
    Builder body = builder_nested(b);
    Value *before = state_parameter(&body, matrices), *so_far = state_parameter(&body, product);
    Value *after = eliminate_column(&body, before, row_parameter(&body, columns), &factor);
    build_yield(&body, VALUES(after, mul(&body, so_far, factor)));
    LoopAttributes loop = {.trips = n, .states = 2};
    product = build_loop(b, loop, VALUES(matrices, product, columns), body.region).items[1];
  }
  set_output(call, 0, build_cast(b, build_reshape(b, product, batch), x->type));
}

const Operator linear_operators[] = {
    {"Det", 11, 1, 1, TYPES_FLOAT, import_det},
    {"Gemm", 1, 2, 3, TYPES_NUMBER, import_gemm},
    {"MatMul", 1, 2, 2, TYPES_NUMBER, import_matmul},
    {0},
};
