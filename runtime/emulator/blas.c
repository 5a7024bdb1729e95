// cuBLAS's handle API, as far as its general product. A product that would draw on the handle's own
// pool is refused: that memory lies outside any plan.
#include <cublas_v2.h>
#include <stdlib.h>

#include "runtime/emulator/product.h"
#include "runtime/emulator/stream.h"

struct cublasContext {
  cudaStream_t stream;
  bool has_workspace;
  void *workspace;
  size_t workspace_size;
};

const char *cublasGetStatusString(cublasStatus_t status) { return cublasLtGetStatusString(status); }

cublasStatus_t cublasCreate(cublasHandle_t *out_handle) {
  if (ac_emu_forbid_capture("cublasCreate")) return CUBLAS_STATUS_NOT_INITIALIZED;
  *out_handle = ac_emu_allocate(sizeof **out_handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

// As documented, this also puts the handle back on its own pool.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = (struct cublasContext){.stream = stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t size) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if ((uintptr_t)workspace % AC_EMU_WORKSPACE_ALIGNMENT)
    return ac_emu_blas_refuse(CUBLAS_STATUS_INVALID_VALUE, "the workspace is misaligned");
  *handle = (struct cublasContext){handle->stream, true, workspace, size};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
    int n, int k, const void *alpha, const void *a, cudaDataType a_type, int a_leading,
    long long a_stride, const void *b, cudaDataType b_type, int b_leading, long long b_stride,
    const void *beta, void *c, cudaDataType c_type, int c_leading, long long c_stride, int batches,
    cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) {
  (void)algorithm; // cuBLAS ignores it too, from sm_80 on
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!alpha || !beta) return CUBLAS_STATUS_INVALID_VALUE;
  if (!handle->has_workspace)
    return ac_emu_blas_refuse(CUBLAS_STATUS_NOT_SUPPORTED,
                              "the handle has no workspace; set it after cublasSetStream");
  bool is_a_plain = a_operation == CUBLAS_OP_N, is_b_plain = b_operation == CUBLAS_OP_N;
  AcEmuLayout result = {c_type, batches, m, n, c_leading, c_stride};
  AcEmuProduct product = {
      .formula = {compute_type, a_operation, b_operation, CUBLASLT_EPILOGUE_DEFAULT, NULL},
      .layouts = {{a_type, batches, is_a_plain ? m : k, is_a_plain ? k : m, a_leading, a_stride},
                  {b_type, batches, is_b_plain ? k : n, is_b_plain ? n : k, b_leading, b_stride},
                  result,
                  result},
      .matrices = {a, b, c, c},
      .alpha = *(const float *)alpha,
      .beta = *(const float *)beta,
      .workspace = handle->workspace,
      .workspace_size = handle->workspace_size,
  };
  return ac_emu_product_enqueue(&product, handle->stream);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int a_leading, const void *b,
                            cudaDataType b_type, int b_leading, const void *beta, void *c,
                            cudaDataType c_type, int c_leading, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type,
                                    a_leading, 0, b, b_type, b_leading, 0, beta, c, c_type,
                                    c_leading, 0, 1, compute_type, algorithm);
}
