// Matrix products through cuBLASLt, which fuses more than the classic interface and keeps no pool
// of its own. It is column-major, so it is asked for the transpose: y' = b' a'.
#include <cublasLt.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/cuda/state.h"

enum { STRIDED_AXIS = AC_CUDA_ROW - 1 };

// In the library's names: D = A B + C.
enum { A, B, C, D, MATRICES };

typedef struct {
  AcCudaEngine base;
  AcCudaProduct product;
  size_t workspace_size;
  bool fused; // whether the library adds the bias and applies the activation
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t layouts[MATRICES];
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulHeuristicResult_t choice;
} Engine;

static bool check(AcRun *run, const char *call, cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ||
         ac_cuda_fail(run, call, cublasLtGetStatusString(status));
}
#define CALL(function, ...) check(run, #function, function(__VA_ARGS__))
#define SET(Kind, object, attribute, Type, value)                                                  \
  CALL(cublasLt##Kind##SetAttribute, object, attribute, &(Type){value}, sizeof(Type))

static const AcCudaTensor *tensor_of(const AcCudaProduct *product, int matrix) {
  if (matrix == A) return &product->b;
  if (matrix == B) return &product->a;
  return matrix == C && ac_cuda_present(&product->residual) ? &product->residual : &product->y;
}

static arenac_element_type type_of(const AcCudaProduct *product, int matrix) {
  return matrix <= B ? ac_cuda_factor_type(product) : product->type;
}

// The distance between lines if a matrix is made of lines without gaps along `axis`, or else 0.
static int leading_dimension(const AcCudaTensor *tensor, int axis) {
  int across = AC_CUDA_ROW + AC_CUDA_COLUMN - axis, length = tensor->extents[axis];
  if (length > 1 && tensor->strides[axis] != 1) return 0;
  if (tensor->extents[across] == 1) return length;
  return tensor->strides[across] >= length ? tensor->strides[across] : 0;
}

static bool is_row_major(const AcCudaTensor *tensor) {
  return leading_dimension(tensor, AC_CUDA_COLUMN) != 0;
}

static bool can_describe(const AcCudaProduct *product) {
  for (int matrix = A; matrix < MATRICES; matrix++) {
    const AcCudaTensor *tensor = tensor_of(product, matrix);
    if (!is_row_major(tensor) && (matrix >= C || !leading_dimension(tensor, AC_CUDA_ROW)))
      return false;
  }
  return ac_cuda_count(&product->y, STRIDED_AXIS) <= AC_CUDA_MOST_CALLS;
}

// What every matrix of a batch is aligned to.
static int batch_alignment(arenac_element_type type, const AcCudaTensor *tensor) {
  int alignment = tensor->alignment;
  for (int axis = 0; axis < AC_CUDA_ROW; axis++)
    alignment = ac_cuda_realign(alignment, (int64_t)tensor->strides[axis] * ac_cuda_size(type));
  return alignment;
}

static bool describe_matrix(AcRun *run, Engine *engine, int matrix) {
  static const cudaDataType_t types[] = {[ARENAC_FLOAT32] = CUDA_R_32F,
                                         [ARENAC_INT8] = CUDA_R_8I,
                                         [ARENAC_INT32] = CUDA_R_32I,
                                         [ARENAC_FLOAT16] = CUDA_R_16F,
                                         [ARENAC_BFLOAT16] = CUDA_R_16BF};
  static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
      CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
      CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
  const AcCudaProduct *product = &engine->product;
  const AcCudaTensor *tensor = tensor_of(product, matrix);
  arenac_element_type type = type_of(product, matrix);
  int along = is_row_major(tensor) ? AC_CUDA_COLUMN : AC_CUDA_ROW;
  cublasLtMatrixLayout_t *layout = &engine->layouts[matrix];
  return CALL(cublasLtMatrixLayoutCreate, layout, types[type], tensor->extents[along],
              tensor->extents[AC_CUDA_ROW + AC_CUDA_COLUMN - along],
              leading_dimension(tensor, along)) &&
         SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
             product->y.extents[STRIDED_AXIS]) &&
         SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
             tensor->strides[STRIDED_AXIS]) &&
         SET(MatmulPreference, engine->preference, alignments[matrix], uint32_t,
             batch_alignment(type, tensor));
}

// The ways in which the depth may be split. Adding up in place needs only a few counters, which
// also fix the order, but it keeps the partial sums in the output's type.
static uint32_t reduction_schemes(const AcCudaProduct *product) {
  return CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE |
         (product->type == ARENAC_FLOAT32 ? CUBLASLT_REDUCTION_SCHEME_INPLACE : 0);
}

static cublasComputeType_t compute_type(const AcRun *run, const AcCudaProduct *product) {
  if (product->type == ARENAC_INT32) return CUBLAS_COMPUTE_32I;
  bool tf32 = run->cuda->allows_tf32 && product->type == ARENAC_FLOAT32;
  return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

static bool describe(AcRun *run, Engine *engine) {
  const AcCudaProduct *product = &engine->product;
  bool described =
      CALL(cublasLtMatmulDescCreate, &engine->operation, compute_type(run, product),
           product->type == ARENAC_INT32 ? CUDA_R_32I : CUDA_R_32F) &&
      SET(MatmulDesc, engine->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
          is_row_major(&product->b) ? CUBLAS_OP_N : CUBLAS_OP_T) &&
      SET(MatmulDesc, engine->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
          is_row_major(&product->a) ? CUBLAS_OP_N : CUBLAS_OP_T) &&
      CALL(cublasLtMatmulPreferenceCreate, &engine->preference) &&
      SET(MatmulPreference, engine->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
          engine->workspace_size) &&
      SET(MatmulPreference, engine->preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          uint32_t, reduction_schemes(product));
  for (int matrix = A; described && matrix < MATRICES; matrix++)
    described = describe_matrix(run, engine, matrix);
  return described;
}

// The library's name for a product's bias and activation; 0 if it has none.
static uint32_t epilogue_of(const AcCudaProduct *product) {
  bool bias = ac_cuda_present(&product->bias);
  switch (product->activation.function) {
  case AC_IDENTITY: return bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  case AC_RELU: return bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  case AC_GELU_TANH: return bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  default: return 0;
  }
}

static bool set_bias(AcRun *run, const Engine *engine, const void *bias) {
  return CALL(cublasLtMatmulDescSetAttribute, engine->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
              &bias, sizeof bias);
}

// False if the heuristics have no algorithm of that rank.
static bool find_algorithm(AcRun *run, Engine *engine, int rank) {
  uint32_t epilogue = engine->fused ? epilogue_of(&engine->product) : CUBLASLT_EPILOGUE_DEFAULT;
  // The search looks at the bias's address only for its alignment, so any such address will do.
  int alignment = engine->fused ? engine->product.bias.alignment : 0;
  // A training step may have no weights that are constant.
  const char *aligned = run->weights ? run->weights : run->arena;
  const char *bias = alignment ? aligned + alignment % AC_CUDA_ALIGNMENT : NULL;
  if (!epilogue || !set_bias(run, engine, bias) ||
      !SET(MatmulDesc, engine->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, epilogue))
    return false;
  int found = 0;
  cublasLtMatmulHeuristicResult_t results[AC_CUDA_OFFERS_A_LIST] = {0};
  const cublasLtMatrixLayout_t *layouts = engine->layouts;
  cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      run->cuda->cublas.handle, engine->operation, layouts[A], layouts[B], layouts[C], layouts[D],
      engine->preference, AC_CUDA_OFFERS_A_LIST, results, &found);
  if (status != CUBLAS_STATUS_SUCCESS || rank >= found) return false;
  engine->choice = results[rank];
  return engine->choice.state == CUBLAS_STATUS_SUCCESS;
}

// In bytes, to the matrices of one call.
static int64_t call_offset(const AcCudaProduct *product, int matrix, int call) {
  const int *strides = tensor_of(product, matrix)->strides;
  int64_t outer = call / product->y.extents[1], inner = call % product->y.extents[1];
  return (outer * strides[0] + inner * strides[1]) * ac_cuda_size(type_of(product, matrix));
}

// An argument that the library does not take is refused before any work starts.
static bool was_turned_down(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
         status == CUBLAS_STATUS_ARCH_MISMATCH;
}

static bool execute(AcRun *run, const AcCudaEngine *base, AcCudaOperands operands,
                    void *workspace) {
  const Engine *engine = (const Engine *)base;
  const AcCudaProduct *product = &engine->product;
  const cublasLtMatrixLayout_t *layouts = engine->layouts;
  const char *a = operands.b, *b = operands.a;
  const char *c = operands.residual ? operands.residual : operands.y;
  char *d = operands.y;
  union {
    float real;
    int32_t whole;
  } alpha = {1}, beta = {operands.residual ? 1 : 0};
  if (product->type == ARENAC_INT32) alpha.whole = 1;
  if (engine->fused && operands.bias && !set_bias(run, engine, operands.bias)) return false;
  for (int call = 0; call < ac_cuda_count(&product->y, STRIDED_AXIS); call++) {
    cublasStatus_t status = cublasLtMatmul(
        run->cuda->cublas.handle, engine->operation, &alpha, a + call_offset(product, A, call),
        layouts[A], b + call_offset(product, B, call), layouts[B], &beta,
        c + call_offset(product, C, call), layouts[C], d + call_offset(product, D, call),
        layouts[D], &engine->choice.algo, engine->workspace_size ? workspace : NULL,
        engine->workspace_size, run->cuda->stream);
    if (status == CUBLAS_STATUS_SUCCESS) continue;
    cudaGetLastError(); // of a launch that failed within the library
    if (product->in_place && (call > 0 || !was_turned_down(status)))
      check(run, "cublasLtMatmul", status);
    return false;
  }
  operands.residual = NULL;
  if (!engine->fused) ac_cuda_finish(run, product, operands);
  return true;
}

static void destroy(AcCudaEngine *base) {
  Engine *engine = (Engine *)base;
  if (engine->preference) cublasLtMatmulPreferenceDestroy(engine->preference);
  for (int matrix = A; matrix < MATRICES; matrix++)
    if (engine->layouts[matrix]) cublasLtMatrixLayoutDestroy(engine->layouts[matrix]);
  if (engine->operation) cublasLtMatmulDescDestroy(engine->operation);
  free(engine);
}

// The algorithm's bytes are documented to identify it within one release of the library.
static void name_engine(Engine *engine, int rank) {
  uint64_t hash = 0;
  const uint64_t *words = engine->choice.algo.data;
  for (size_t i = 0; i < sizeof engine->choice.algo.data / sizeof *words; i++)
    hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15;
  snprintf(engine->base.key, sizeof engine->base.key, "cublas-%s-%08x",
           engine->fused ? "fused" : "plain", (unsigned)(hash >> 32));
  snprintf(engine->base.name, sizeof engine->base.name, "cuBLASLt%s, choice %d, workspace %zu",
           engine->fused ? "" : " + epilogue kernel", rank + 1, engine->choice.workspaceSize);
}

static AcCudaEngine *next(AcRun *run, const void *problem, size_t workspace_size,
                          AcCudaCursor *cursor) {
  enum { FUSED, PLAIN };
  const AcCudaProduct *product = problem;
  if (!can_describe(product)) return NULL;
  Engine *engine = malloc(sizeof *engine);
  if (!engine) {
    ac_cuda_fail(run, "malloc", "out of host memory");
    return NULL;
  }
  *engine = (Engine){.base = {.execute = execute, .destroy = destroy},
                     .product = *product,
                     .workspace_size = workspace_size};
  int last_list = epilogue_of(product) == CUBLASLT_EPILOGUE_DEFAULT ? FUSED : PLAIN;
  for (describe(run, engine); cursor->list <= last_list && !ac_cuda_failed(run);
       ac_cuda_next_list(cursor)) {
    engine->fused = cursor->list == FUSED;
    if (!find_algorithm(run, engine, cursor->rank)) continue;
    name_engine(engine, cursor->rank++);
    return &engine->base;
  }
  destroy(&engine->base);
  return NULL;
}

static void close_library(void *handle) { cublasLtDestroy(handle); }

void ac_cublas_open(AcRun *run) {
  int64_t before = ac_cuda_free_bytes(run);
  cublasLtHandle_t handle;
  if (!ac_cuda_failed(run) && CALL(cublasLtCreate, &handle))
    run->cuda->cublas =
        (AcCudaLibrary){handle, before - ac_cuda_free_bytes(run), next, close_library};
}
