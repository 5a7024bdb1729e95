// cuBLASLt. Its heuristic offers the most demanding algorithm that the preferences allow: one that
// uses all of the workspace, and counts on all of the alignment promised. Its second choice takes
// no workspace.
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/emulator/footprint.h"
#include "runtime/emulator/product.h"
#include "runtime/emulator/stream.h"

enum { ALGORITHMS = 2 };

struct cublasLtContext {
  char unused;
};

// Serves as a set of preferences, and as the algorithm chosen under them.
typedef struct {
  uint64_t workspace_size;
  uint32_t alignments[AC_EMU_MATRICES], bias_alignment, reduction_schemes;
  uint32_t rank; // of an algorithm, among those offered
} Demands;

_Static_assert(sizeof(Demands) <= sizeof(cublasLtMatmulAlgo_t), "an algorithm holds its demands");

static void *duplicate(const void *object, size_t size) {
  return memcpy(ac_emu_allocate(size), object, size);
}

static cublasStatus_t release(void *object) {
  free(object);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t field_set(void *field, size_t field_size, const void *value, size_t size) {
  if (!value || size != field_size)
    return ac_emu_blas_refuse(CUBLAS_STATUS_INVALID_VALUE, "an attribute has the wrong size");
  memcpy(field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

#define SET(field) field_set(&(field), sizeof(field), value, size)

static cublasStatus_t unknown_attribute(void) {
  return ac_emu_blas_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this attribute is not emulated");
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS: return "success";
  case CUBLAS_STATUS_NOT_INITIALIZED: return "not initialized";
  case CUBLAS_STATUS_INVALID_VALUE: return "invalid value";
  case CUBLAS_STATUS_NOT_SUPPORTED: return "not supported";
  case CUBLAS_STATUS_EXECUTION_FAILED: return "execution failed";
  default: return "unknown status";
  }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *out_handle) {
  if (ac_emu_forbid_capture("cublasLtCreate")) return CUBLAS_STATUS_NOT_INITIALIZED;
  *out_handle = ac_emu_allocate(sizeof **out_handle);
  ac_emu_footprint_add(AC_EMU_CUBLAS_BYTES);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  if (handle) ac_emu_footprint_add(-AC_EMU_CUBLAS_BYTES);
  return release(handle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out_formula,
                                        cublasComputeType_t compute_type, cudaDataType scale_type) {
  if (scale_type != (compute_type == CUBLAS_COMPUTE_32I ? CUDA_R_32I : CUDA_R_32F))
    return ac_emu_blas_refuse(CUBLAS_STATUS_NOT_SUPPORTED,
                              "only scales of the sums' own type are emulated");
  AcEmuFormula formula = {.compute_type = compute_type, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
  *out_formula = duplicate(&formula, sizeof formula);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t formula) { return release(formula); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size) {
  AcEmuFormula *formula = (AcEmuFormula *)handle;
  switch (name) {
  case CUBLASLT_MATMUL_DESC_TRANSA: return SET(formula->a_operation);
  case CUBLASLT_MATMUL_DESC_TRANSB: return SET(formula->b_operation);
  case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(formula->epilogue);
  case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(formula->bias);
  default: return unknown_attribute();
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out_layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  AcEmuLayout layout = {type, 1, (int64_t)rows, (int64_t)columns, leading, 0};
  *out_layout = duplicate(&layout, sizeof layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return release(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t size) {
  AcEmuLayout *layout = (AcEmuLayout *)handle;
  switch (name) {
  case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return SET(layout->batch_count);
  case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return SET(layout->batch_stride);
  default: return unknown_attribute();
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out_preference) {
  Demands demands = {.alignments = {256, 256, 256, 256}};
  *out_preference = duplicate(&demands, sizeof demands);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return release(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size) {
  Demands *demands = (Demands *)handle;
  switch (name) {
  case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(demands->workspace_size);
  case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(demands->reduction_schemes);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(demands->alignments[AC_EMU_A]);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(demands->alignments[AC_EMU_B]);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(demands->alignments[AC_EMU_C]);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(demands->alignments[AC_EMU_D]);
  default: return unknown_attribute();
  }
}

// Returns false if a descriptor is missing.
static bool product_describe(AcEmuProduct *out_product, cublasLtMatmulDesc_t formula,
                             const cublasLtMatrixLayout_t layouts[AC_EMU_MATRICES]) {
  if (!formula) return false;
  out_product->formula = *(const AcEmuFormula *)formula;
  for (int m = 0; m < AC_EMU_MATRICES; m++) {
    if (!layouts[m]) return false;
    out_product->layouts[m] = *(const AcEmuLayout *)layouts[m];
  }
  return true;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t formula,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int capacity,
                                              cublasLtMatmulHeuristicResult_t out_results[],
                                              int *out_count) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  *out_count = 0;
  AcEmuProduct product = {0};
  if (!preference || capacity < 1 ||
      !product_describe(&product, formula, (cublasLtMatrixLayout_t[]){a, b, c, d}))
    return CUBLAS_STATUS_INVALID_VALUE;
  cublasStatus_t status = ac_emu_product_validate(&product);
  if (status) return status;

  Demands demands = *(const Demands *)preference;
  // The bias has no preference: its alignment is taken from the pointer set at this moment.
  uintptr_t bias = (uintptr_t)product.formula.bias | 16;
  demands.bias_alignment = (uint32_t)(bias & -bias);
  *out_count = capacity < ALGORITHMS ? capacity : ALGORITHMS;
  for (int rank = 0; rank < *out_count; rank++, demands.workspace_size = 0) {
    demands.rank = (uint32_t)rank;
    out_results[rank] =
        (cublasLtMatmulHeuristicResult_t){.workspaceSize = demands.workspace_size, .wavesCount = 1};
    memcpy(&out_results[rank].algo, &demands, offsetof(Demands, rank) + sizeof demands.rank);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t formula,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  AcEmuProduct product = {.matrices = {a, b, c, d}, .workspace = workspace};
  const cublasLtMatrixLayout_t layouts[] = {a_layout, b_layout, c_layout, d_layout};
  if (!alpha || !beta || !product_describe(&product, formula, layouts))
    return CUBLAS_STATUS_INVALID_VALUE;
  Demands demands = {.workspace_size = workspace_size};
  if (algorithm) memcpy(&demands, algorithm, sizeof demands);
  if (workspace_size < demands.workspace_size)
    return ac_emu_blas_refuse(CUBLAS_STATUS_INVALID_VALUE, "the algorithm needs more workspace");
  if (ac_emu_misbehaves(AC_EMU_CUBLAS_REFUSES_ALL) ||
      (ac_emu_misbehaves(AC_EMU_CUBLAS_REFUSES_BEST) && demands.rank == 0))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  ac_emu_load_code(handle);
  if (product.formula.compute_type != CUBLAS_COMPUTE_32I) {
    product.alpha = *(const float *)alpha;
    product.beta = *(const float *)beta;
  } else if (*(const int32_t *)alpha != 1 || *(const int32_t *)beta != 0) {
    return ac_emu_blas_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "scaled integers are not emulated");
  }
  product.workspace_size = demands.workspace_size;
  product.bias_alignment = demands.bias_alignment;
  memcpy(product.alignments, demands.alignments, sizeof product.alignments);
  return ac_emu_product_enqueue(&product, stream);
}
