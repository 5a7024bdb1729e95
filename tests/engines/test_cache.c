// The cache of engines for sizes that vary, with a library whose engines only count.
#include <criterion/criterion.h>
#include <stdlib.h>

#include "runtime/cuda/state.h"

enum { KEPT = AC_CUDA_KEPT_A_STEP, MOST_ROWS = 100 };

typedef struct {
  AcCudaEngine base;
  int rows, rank;
} Engine;

static struct {
  int made, alive[MOST_ROWS + 1]; // by rows
  int refuses_below;              // a rank
  int last_rank;
} library;

static AcCuda cuda;
static AcRun run = {.cuda = &cuda};
static void *device_byte;

// It leaves work on the stream, which the emulator holds back until the host waits.
static bool execute(AcRun *of, const AcCudaEngine *base, AcCudaOperands operands, void *workspace) {
  (void)operands, (void)workspace;
  library.last_rank = ((const Engine *)base)->rank;
  return library.last_rank >= library.refuses_below &&
         AC_CUDA_CALL(of, cudaMemsetAsync, device_byte, 0, 1, cuda.stream);
}

static void destroy(AcCudaEngine *base) {
  library.alive[((Engine *)base)->rows]--;
  free(base);
}

static AcCudaEngine *next(AcRun *of, const void *problem, size_t size, AcCudaCursor *cursor) {
  (void)of, (void)size;
  if (cursor->rank == AC_CUDA_OFFERS_A_LIST) return NULL;
  Engine *engine = malloc(sizeof *engine);
  *engine = (Engine){{.execute = execute, .destroy = destroy},
                     ((const AcCudaProduct *)problem)->y.extents[AC_CUDA_ROW],
                     cursor->rank++};
  library.made++;
  library.alive[engine->rows]++;
  return &engine->base;
}

static void close_library(void *handle) { (void)handle; }

static int alive(void) {
  int count = 0;
  for (int rows = 0; rows <= MOST_ROWS; rows++) count += library.alive[rows];
  return count;
}

static void start(void) {
  cr_assert_eq(cudaStreamCreateWithFlags(&cuda.stream, cudaStreamNonBlocking), cudaSuccess);
  cr_assert_eq(cudaMalloc(&device_byte, 1), cudaSuccess);
  cuda.cublas = (AcCudaLibrary){&library, 0, next, close_library};
  ac_cuda_prepare_varying(&run, 0, 0, 0);
}

static void stop(void) {
  cudaStreamSynchronize(cuda.stream);
  ac_cuda_release(&cuda);
  cr_assert_eq(alive(), 0);
}

TestSuite(cache, .init = start, .fini = stop);

// Whether an engine did it.
static bool queue(int rows) {
  const AcCudaTensor matrix = {{1, 1, 1, rows, 8}, {0, 0, 0, 8, 1}, AC_CUDA_ALIGNMENT};
  const AcCudaProduct product = {ARENAC_FLOAT32, matrix, matrix, .y = matrix};
  const bool ran = ac_cuda_execute(&run, 0, &cuda.cublas, &product, (AcCudaOperands){0});
  cr_assert_not(ac_cuda_failed(&run));
  return ran;
}

static void run_each(int first_rows, int last_rows) {
  for (int rows = first_rows; rows <= last_rows; rows++) {
    cr_assert(queue(rows));
    cudaStreamSynchronize(cuda.stream);
  }
}

Test(cache, a_size_is_planned_once) {
  run_each(1, KEPT);
  run_each(1, KEPT);
  cr_assert_eq(library.made, KEPT);
}

Test(cache, the_longest_unused_goes) {
  run_each(1, KEPT);
  run_each(1, 1);
  run_each(KEPT + 1, KEPT + 1);
  cr_assert(library.alive[1] && !library.alive[2]);
  run_each(1, MOST_ROWS);
  cr_assert_eq(alive(), KEPT);
}

Test(cache, queued_work_keeps_its_engines_and_is_not_waited_for) {
  for (int rows = 1; rows <= 3 * KEPT; rows++) queue(rows);
  cr_assert_eq(cudaStreamQuery(cuda.stream), cudaErrorNotReady);
  cr_assert_eq(alive(), 3 * KEPT);
  run_each(MOST_ROWS - 2, MOST_ROWS);
  cr_assert_eq(alive(), KEPT);
}

Test(cache, a_graph_keeps_its_engines_until_its_last_launch_is_over) {
  cuda.cache.holder = 4;
  run_each(1, 1);
  cuda.cache.holder = 0;
  run_each(2, 3 * KEPT);
  cr_assert_eq(alive(), KEPT + 1);
  ac_cuda_cache_let_go(&cuda.cache, 4);
  run_each(MOST_ROWS - 1, MOST_ROWS - 1);
  cr_assert(library.alive[1]);
  run_each(MOST_ROWS, MOST_ROWS);
  cr_assert_not(library.alive[1]);
}

Test(cache, a_refusal_leads_to_the_next_engine_and_then_to_our_own_kernel) {
  library.refuses_below = 2;
  cr_assert(queue(1) && library.last_rank == 2 && alive() == 1);
  library.refuses_below = AC_CUDA_OFFERS_A_LIST;
  cr_assert_not(queue(2));
  const int made = library.made;
  cr_assert_not(queue(2) || queue(1));
  cr_assert_eq(library.made, made);
}

Test(cache, an_empty_product_goes_to_no_library) {
  cr_assert_not(queue(0));
  cr_assert_eq(library.made, 0);
}
