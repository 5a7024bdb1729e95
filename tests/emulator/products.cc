// Scenarios of cuBLAS and cuBLASLt.
#include <cublasLt.h>
#include <cublas_v2.h>

#include "tests/emulator/scenario.h"

namespace {

constexpr float ONE = 1, ZERO = 0;

// Column-major, and batched.
struct Matrix {
  int rows, columns, leading, stride;
  Floats values;
  float *device;

  float &at(int batch, int row, int column) {
    return values[batch * stride + column * leading + row];
  }
};

Matrix random_matrix(int batches, int rows, int columns, bool is_shared = false) {
  int leading = rows + random_in(0, 3), stride = leading * columns + random_in(0, 3);
  Floats values = random_floats(static_cast<size_t>(batches) * stride);
  return {rows, columns, leading, is_shared ? 0 : stride, values, upload(values)};
}

struct Product {
  int batches;
  Matrix a, b, c, d;
  cublasOperation_t a_operation = CUBLAS_OP_N, b_operation = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  cublasComputeType_t compute_type = CUBLAS_COMPUTE_32F;
  Floats bias;
  float alpha = 1, beta = 0;
  uint32_t alignment = 4;
};

Product square_product(int batches) {
  auto matrix = [=] { return random_matrix(batches, 8, 8); };
  return {batches, matrix(), matrix(), matrix(), matrix()};
}

cublasLtMatrixLayout_t layout_create(const Matrix &matrix, int32_t batches) {
  cublasLtMatrixLayout_t layout;
  int64_t stride = matrix.stride;
  OK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, matrix.rows, matrix.columns, matrix.leading));
  OK(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, 4));
  OK(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
                                      8));
  return layout;
}

cublasLtMatmulDesc_t formula_create(const Product &p) {
  cublasLtMatmulDesc_t formula;
  const float *bias = upload(p.bias);
  OK(cublasLtMatmulDescCreate(&formula, p.compute_type, CUDA_R_32F));
  OK(cublasLtMatmulDescSetAttribute(formula, CUBLASLT_MATMUL_DESC_TRANSA, &p.a_operation, 4));
  OK(cublasLtMatmulDescSetAttribute(formula, CUBLASLT_MATMUL_DESC_TRANSB, &p.b_operation, 4));
  OK(cublasLtMatmulDescSetAttribute(formula, CUBLASLT_MATMUL_DESC_EPILOGUE, &p.epilogue, 4));
  OK(cublasLtMatmulDescSetAttribute(formula, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8));
  return formula;
}

Floats multiply(const Product &p) {
  cublasLtHandle_t handle;
  cublasLtMatmulPreference_t preference;
  OK(cublasLtCreate(&handle));
  OK(cublasLtMatmulPreferenceCreate(&preference));
  for (auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    OK(cublasLtMatmulPreferenceSetAttribute(preference, name, &p.alignment, 4));
  cublasLtMatmulDesc_t formula = formula_create(p);
  cublasLtMatrixLayout_t a = layout_create(p.a, p.batches), b = layout_create(p.b, p.batches),
                         c = layout_create(p.c, p.batches), d = layout_create(p.d, p.batches);
  cublasLtMatmulHeuristicResult_t choice;
  int count;
  OK(cublasLtMatmulAlgoGetHeuristic(handle, formula, a, b, c, d, preference, 1, &choice, &count));
  OK(cublasLtMatmul(handle, formula, &p.alpha, p.a.device, a, p.b.device, b, &p.beta, p.c.device, c,
                    p.d.device, d, &choice.algo, nullptr, 0, nullptr));
  for (cublasLtMatrixLayout_t layout : {a, b, c, d}) OK(cublasLtMatrixLayoutDestroy(layout));
  OK(cublasLtMatmulDescDestroy(formula));
  OK(cublasLtMatmulPreferenceDestroy(preference));
  OK(cublasLtDestroy(handle));
  return download(p.d.device, p.d.values.size());
}

float element_by_definition(Product &p, int batch, int i, int j) {
  float sum = 0;
  for (int k = 0; k < (p.a_operation ? p.a.rows : p.a.columns); k++)
    sum += (p.a_operation ? p.a.at(batch, k, i) : p.a.at(batch, i, k)) *
           (p.b_operation ? p.b.at(batch, j, k) : p.b.at(batch, k, j));
  sum = p.alpha * sum + p.beta * p.c.at(batch, i, j);
  if (p.epilogue & CUBLASLT_EPILOGUE_BIAS) sum += p.bias[i];
  if (p.epilogue & CUBLASLT_EPILOGUE_RELU) return fmaxf(sum, 0);
  if (!(p.epilogue & CUBLASLT_EPILOGUE_GELU)) return sum;
  return sum / 2 * (1 + tanhf(0.7978846f * (sum + 0.044715f * sum * sum * sum)));
}

// With whatever lies between D's columns left as it was.
Floats multiply_by_definition(Product p) {
  for (int batch = 0; batch < p.batches; batch++)
    for (int i = 0; i < p.d.rows; i++)
      for (int j = 0; j < p.d.columns; j++)
        p.d.at(batch, i, j) = element_by_definition(p, batch, i, j);
  return p.d.values;
}

} // namespace

SCENARIO(random_products) {
  const cublasLtEpilogue_t epilogues[] = {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS,
                                          CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU};
  for (int i = 0; i < 32; i++) {
    int batches = random_in(1, 3), m = random_in(1, 40), n = random_in(1, i % 3 ? 20 : 120);
    int k = random_in(1, i % 5 ? 20 : 600);
    bool flips_a = i & 4, flips_b = i & 8;
    Product p = {batches,
                 random_matrix(batches, flips_a ? k : m, flips_a ? m : k, random_in(0, 1)),
                 random_matrix(batches, flips_b ? n : k, flips_b ? k : n),
                 random_matrix(batches, m, n),
                 random_matrix(batches, m, n),
                 flips_a ? CUBLAS_OP_T : CUBLAS_OP_N,
                 flips_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                 epilogues[i % 4],
                 CUBLAS_COMPUTE_32F,
                 random_floats(m),
                 i % 3 ? 1 : 0.5f,
                 static_cast<float>(random_in(0, 2))};
    if (i & 16) p.c = p.d;
    expect_near(multiply(p), multiply_by_definition(p), 1e-5f);
  }
}

SCENARIO(unwanted_tf32) {
  Product p = square_product(1);
  for (float &value : p.a.values) value *= 1.0003f;
  p.a.device = upload(p.a.values);
  if (planted) p.compute_type = CUBLAS_COMPUTE_32F_FAST_TF32;
  expect_near(multiply(p), multiply_by_definition(p), 1e-5f);
}

// Every byte is 127, and the sums are past the 2^24 up to which floats count exactly.
SCENARIO(integers_not_transposed) {
  constexpr int32_t DEPTH = 4164, SIDE = 4, WHOLE_ONE = 1, WHOLE_ZERO = 0;
  const cublasOperation_t operation = planted ? CUBLAS_OP_N : CUBLAS_OP_T;
  float *codes = device_floats(DEPTH * SIDE / sizeof(float)), *sums = device_floats(SIDE * SIDE);
  OK(cudaMemset(codes, 127, DEPTH * SIDE));
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t formula;
  cublasLtMatrixLayout_t a, b, d;
  OK(cublasLtCreate(&handle));
  OK(cublasLtMatmulDescCreate(&formula, CUBLAS_COMPUTE_32I, CUDA_R_32I));
  OK(cublasLtMatmulDescSetAttribute(formula, CUBLASLT_MATMUL_DESC_TRANSA, &operation, 4));
  const int rows = planted ? SIDE : DEPTH;
  OK(cublasLtMatrixLayoutCreate(&a, CUDA_R_8I, rows, DEPTH + SIDE - rows, rows));
  OK(cublasLtMatrixLayoutCreate(&b, CUDA_R_8I, DEPTH, SIDE, DEPTH));
  OK(cublasLtMatrixLayoutCreate(&d, CUDA_R_32I, SIDE, SIDE, SIDE));
  OK(cublasLtMatmul(handle, formula, &WHOLE_ONE, codes, a, codes, b, &WHOLE_ZERO, sums, d, sums, d,
                    nullptr, nullptr, 0, nullptr));
  int32_t results[SIDE * SIDE];
  OK(cudaMemcpy(results, sums, sizeof results, cudaMemcpyDeviceToHost));
  for (int32_t result : results) EXPECT(result == 127 * 127 * DEPTH);
  for (cublasLtMatrixLayout_t layout : {a, b, d}) OK(cublasLtMatrixLayoutDestroy(layout));
  OK(cublasLtMatmulDescDestroy(formula));
  OK(cublasLtDestroy(handle));
}

SCENARIO(short_leading_dimension) {
  Product p = square_product(1);
  p.b.leading = 8 - planted;
  multiply(p);
}

SCENARIO(overlapping_batches) {
  Product p = square_product(2);
  p.d.leading = 8;
  p.d.stride = 64 - planted;
  multiply(p);
}

// A and D are the upper and lower rows of one matrix, so their columns interleave.
SCENARIO(product_overwrites_factor) {
  Product p = square_product(1);
  p.a = p.d = random_matrix(1, 16, 8);
  p.a.rows = p.d.rows = 8;
  p.d.device += 8 - planted;
  p.d.values.resize(8);
  multiply(p);
}

SCENARIO(broken_alignment_promise) {
  Product p = square_product(1);
  p.a.device = upload(Floats(256)) + 2;
  p.alignment = planted ? 16 : 8;
  multiply(p);
}

SCENARIO(workspace_lost_to_set_stream) {
  enum { WORKSPACE_FLOATS = 4096 };
  Product p = square_product(1);
  cudaStream_t stream = new_stream();
  cublasHandle_t handle;
  OK(cublasCreate(&handle));
  if (!planted) OK(cublasSetStream(handle, stream));
  OK(cublasSetWorkspace(handle, device_floats(WORKSPACE_FLOATS), WORKSPACE_FLOATS * sizeof(float)));
  if (planted) OK(cublasSetStream(handle, stream));
  OK(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &ONE, p.a.device, CUDA_R_32F,
                  p.a.leading, p.b.device, CUDA_R_32F, p.b.leading, &ZERO, p.d.device, CUDA_R_32F,
                  p.d.leading, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  OK(cudaStreamSynchronize(stream));
  OK(cublasDestroy(handle));
  expect_near(download(p.d.device, p.d.values.size()), multiply_by_definition(p));
}
