// Checks a matrix product against cuBLAS's documented rules, and computes it. A column-major matrix
// is its transpose in row-major order, so the work is done as Dᵀ = op(B)ᵀ * op(A)ᵀ.
#include "runtime/emulator/product.h"

#include <stdlib.h>

#include "runtime/cpu/matmul.h"
#include "runtime/emulator/hooks.h"
#include "runtime/emulator/integer_product.h"
#include "runtime/emulator/operation.h"
#include "runtime/emulator/stream.h"

cublasStatus_t ac_emu_blas_refuse(cublasStatus_t status, const char *reason) {
  ac_emu_say("cuBLAS: %s", reason);
  return status;
}

static int64_t rows_after(cublasOperation_t operation, const AcEmuLayout *layout) {
  return operation == CUBLAS_OP_N ? layout->rows : layout->columns;
}

static int64_t columns_after(cublasOperation_t operation, const AcEmuLayout *layout) {
  return operation == CUBLAS_OP_N ? layout->columns : layout->rows;
}

static unsigned activation_of(const AcEmuFormula *f) {
  return f->epilogue & ~CUBLASLT_EPILOGUE_BIAS;
}

static const char *invalid_part(const AcEmuProduct *product) {
  const AcEmuFormula *f = &product->formula;
  const AcEmuLayout *a = product->layouts, *b = a + 1, *c = a + 2, *d = a + 3;
  if (f->a_operation > CUBLAS_OP_C || f->b_operation > CUBLAS_OP_C) return "an unknown transpose";
  for (const AcEmuLayout *layout = a; layout <= d; layout++) {
    if (layout->rows < 0 || layout->columns < 0 || layout->batch_count < 0)
      return "a negative size";
    if (layout->batch_count != d->batch_count) return "the batch counts differ";
    bool is_broadcast = layout == c && layout->leading == 0;
    if (!is_broadcast && (layout->leading < layout->rows || layout->leading < 1))
      return "a leading dimension is less than the number of rows";
  }
  if (rows_after(f->a_operation, a) != d->rows || columns_after(f->b_operation, b) != d->columns ||
      columns_after(f->a_operation, a) != rows_after(f->b_operation, b) || c->rows != d->rows ||
      c->columns != d->columns)
    return "the shapes do not match";
  return NULL;
}

static const char *unsupported_part(const AcEmuProduct *product) {
  const AcEmuFormula *f = &product->formula;
  const AcEmuLayout *a = product->layouts, *b = a + 1, *c = a + 2, *d = a + 3;
  if (f->compute_type == CUBLAS_COMPUTE_32I) return ac_emu_integer_objection(product);
  if (a->type != CUDA_R_32F && a->type != CUDA_R_16F && a->type != CUDA_R_16BF)
    return "only float, half and bfloat16 matrices are emulated with float sums";
  if (a->type != b->type || c->type != d->type || (d->type != a->type && d->type != CUDA_R_32F))
    return "these types do not combine";
  if (f->compute_type != CUBLAS_COMPUTE_32F && f->compute_type != CUBLAS_COMPUTE_32F_PEDANTIC &&
      (f->compute_type != CUBLAS_COMPUTE_32F_FAST_TF32 || a->type != CUDA_R_32F))
    return "the compute type does not suit the matrices, or is not emulated";
  if (a->batch_stride < 0 || b->batch_stride < 0 || c->batch_stride < 0 || d->batch_stride < 0)
    return "negative batch strides are not emulated";
  unsigned activation = activation_of(f);
  if (f->epilogue != CUBLASLT_EPILOGUE_DEFAULT && f->epilogue != CUBLASLT_EPILOGUE_BIAS &&
      activation != CUBLASLT_EPILOGUE_RELU && activation != CUBLASLT_EPILOGUE_GELU)
    return "this epilogue is not emulated";
  return NULL;
}

cublasStatus_t ac_emu_product_validate(const AcEmuProduct *product) {
  const char *problem = invalid_part(product);
  if (problem) return ac_emu_blas_refuse(CUBLAS_STATUS_INVALID_VALUE, problem);
  problem = unsupported_part(product);
  return problem ? ac_emu_blas_refuse(CUBLAS_STATUS_NOT_SUPPORTED, problem) : CUBLAS_STATUS_SUCCESS;
}

static AcEmuTensor batch_view(const AcEmuProduct *product, int which) {
  const AcEmuLayout *layout = &product->layouts[which];
  return (AcEmuTensor){(void *)product->matrices[which],
                       layout->type == CUDA_R_32F   ? AC_EMU_FLOAT
                       : layout->type == CUDA_R_16F ? AC_EMU_HALF
                       : layout->type == CUDA_R_8I  ? AC_EMU_INT8
                       : layout->type == CUDA_R_32I ? AC_EMU_INT32
                                                    : AC_EMU_BFLOAT,
                       {layout->batch_count, 1, 1, layout->columns, layout->rows},
                       {layout->batch_stride, 0, 0, layout->leading, 1}};
}

static AcEmuTensor matrix_view(const AcEmuProduct *product, int which, int64_t index) {
  AcEmuTensor view = batch_view(product, which);
  if (view.data)
    view.data = (char *)view.data + index * view.strides[0] * ac_emu_type_size(view.type);
  view.dims[0] = 1;
  return view;
}

// One element for each of D's rows, repeated along its columns.
static AcEmuTensor bias_view(const AcEmuProduct *product) {
  AcEmuTensor view = matrix_view(product, AC_EMU_D, 0);
  view.data = (void *)product->formula.bias;
  view.strides[AC_EMU_RANK - 2] = 0;
  return view;
}

static cudaError_t operand_check(const AcEmuProduct *product, AcEmuTensor view, size_t alignment,
                                 bool may_be_output, const char *name) {
  AcEmuTensor output = batch_view(product, AC_EMU_D);
  AC_EMU_TRY(ac_emu_check_operand(&view, alignment, name));
  AC_EMU_TRY(ac_emu_check_workspace(product->workspace, product->workspace_size, &view));
  return ac_emu_check_apart(&output, &view, may_be_output, name);
}

static cudaError_t product_check(const AcEmuProduct *product) {
  static const char *const names[] = {"cuBLAS's A", "cuBLAS's B", "cuBLAS's C", "cuBLAS's D"};
  for (int m = AC_EMU_D; m >= AC_EMU_A; m--)
    if (m != AC_EMU_C || product->beta != 0)
      AC_EMU_TRY(operand_check(product, batch_view(product, m), product->alignments[m],
                               m >= AC_EMU_C, names[m]));
  if (product->formula.epilogue & CUBLASLT_EPILOGUE_BIAS)
    AC_EMU_TRY(operand_check(product, bias_view(product), product->bias_alignment, false,
                             "cuBLAS's bias"));
  AcEmuTensor output = batch_view(product, AC_EMU_D);
  return ac_emu_check_output(&output, names[AC_EMU_D]);
}

static float *factor_load(const AcEmuProduct *product, int which, int64_t index) {
  AcEmuTensor view = matrix_view(product, which, index);
  return ac_emu_tensor_load(&view, product->formula.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32);
}

// Of op(X)ᵀ, in a dense copy of X.
static AcStrides factor_strides(cublasOperation_t operation, const AcEmuLayout *layout) {
  return operation == CUBLAS_OP_N ? (AcStrides){layout->rows, 1} : (AcStrides){1, layout->rows};
}

static void epilogue_apply(const AcEmuProduct *product, float *values, int64_t index) {
  AcEmuTensor c = matrix_view(product, AC_EMU_C, index), d = matrix_view(product, AC_EMU_D, index);
  AcEmuTensor bias = bias_view(product), sum = ac_emu_tensor_dense(values, AC_EMU_FLOAT, d.dims);
  ac_emu_blend(values, product->alpha, product->beta, &c);
  if (product->formula.epilogue & CUBLASLT_EPILOGUE_BIAS) ac_emu_blend(values, 1, 1, &bias);
  AcEmuPointwise function = {.x_scale = 1, .upper_clip = __builtin_inff()};
  switch (activation_of(&product->formula)) {
  case CUBLASLT_EPILOGUE_RELU: function.mode = CUDNN_POINTWISE_RELU_FWD; break;
  case CUBLASLT_EPILOGUE_GELU: function.mode = CUDNN_POINTWISE_GELU_APPROX_TANH_FWD; break;
  default: ac_emu_tensor_store(&d, values); return;
  }
  ac_emu_pointwise(&function, &sum, NULL, &d);
}

static void product_run(const void *payload) {
  const AcEmuProduct *product = payload;
  const AcEmuFormula *f = &product->formula;
  const AcEmuLayout *a = product->layouts, *b = a + 1, *d = a + 3;
  AcMatmul matmul = {d->columns,
                     columns_after(f->a_operation, a),
                     d->rows,
                     .c = {d->rows, 1},
                     .a = factor_strides(f->b_operation, b),
                     .b = factor_strides(f->a_operation, a)};
  ac_emu_scribble(product->workspace, product->workspace_size);
  for (int64_t index = 0; index < d->batch_count; index++) {
    if (f->compute_type == CUBLAS_COMPUTE_32I) {
      ac_emu_integer_multiply(product, index);
      continue;
    }
    float *values = ac_emu_allocate(d->rows * d->columns * sizeof *values);
    float *left = factor_load(product, AC_EMU_B, index),
          *right = factor_load(product, AC_EMU_A, index);
    if (matmul.rows && matmul.depth && matmul.columns)
      ac_matmul(&(AcRun){0}, &matmul, values, left, right, NULL, NULL);
    epilogue_apply(product, values, index);
    free(values);
    free(left);
    free(right);
  }
}

cublasStatus_t ac_emu_product_enqueue(const AcEmuProduct *product, cudaStream_t stream) {
  cublasStatus_t status = ac_emu_product_validate(product);
  if (status) return status;
  if (product->workspace_size && (uintptr_t)product->workspace % AC_EMU_WORKSPACE_ALIGNMENT)
    return ac_emu_blas_refuse(CUBLAS_STATUS_INVALID_VALUE, "the workspace is misaligned");
  if (ac_emu_stream_check(stream) || product_check(product)) return CUBLAS_STATUS_EXECUTION_FAILED;
  ac_emu_log_library_call("cuBLASLt");
  *(AcEmuProduct *)ac_emu_enqueue(stream, product_run, sizeof *product) = *product;
  return CUBLAS_STATUS_SUCCESS;
}
