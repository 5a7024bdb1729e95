// Launching kernels, and what their threads share. The emulator runs this text too, which is why
// nothing is launched with <<< >>>.
#ifndef ARENAC_RUNTIME_CUDA_LAUNCH_CUH
#define ARENAC_RUNTIME_CUDA_LAUNCH_CUH

#ifdef __CUDACC__
#include <cuda_runtime.h>
#endif
#include <string.h>

#include "runtime/cuda/state.h"

#define AC_DEVICE __device__ __forceinline__
#define AC_PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __CUDACC__
#define AC_UNROLL AC_PRAGMA(unroll)
#define AC_UNROLL_BY(count) AC_PRAGMA(unroll count)
#else
#define AC_UNROLL AC_PRAGMA(GCC unroll 4)
#define AC_UNROLL_BY(count)
#endif

extern __shared__ __align__(16) char ac_shared[];

// The shared memory that the launch asked for.
template <typename T> static AC_DEVICE T *ac_shared_memory() {
  return reinterpret_cast<T *>(ac_shared);
}

static inline cudaLaunchConfig_t ac_launch_config(const AcRun *run, int64_t blocks,
                                                  int block_threads, size_t shared_bytes) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3((unsigned)blocks);
  config.blockDim = dim3((unsigned)block_threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = run->cuda->stream;
  return config;
}

constexpr size_t AC_PLAIN_SHARED_BYTES = 48 << 10; // a block may have so much on any card

template <typename... Parameters, typename... Arguments>
static void ac_launch_shared(AcRun *run, void (*kernel)(Parameters...), int64_t blocks,
                             int block_threads, size_t shared_bytes, Arguments... arguments) {
  if (blocks == 0 || ac_cuda_failed(run)) return;
  cudaLaunchConfig_t config = ac_launch_config(run, blocks, block_threads, shared_bytes);
  AC_CUDA_CALL(run, cudaLaunchKernelEx, &config, kernel, arguments...);
}

template <typename... Parameters, typename... Arguments>
static void ac_launch_blocks(AcRun *run, void (*kernel)(Parameters...), int64_t blocks,
                             int block_threads, Arguments... arguments) {
  ac_launch_shared(run, kernel, blocks, block_threads, 0, arguments...);
}

// Launches whole warps for a kernel that loops with AC_GRID_STRIDE, so it may get fewer threads.
template <typename... Parameters, typename... Arguments>
static void ac_launch(AcRun *run, void (*kernel)(Parameters...), int64_t threads,
                      Arguments... arguments) {
  int64_t blocks = (threads + AC_BLOCK_THREADS - 1) / AC_BLOCK_THREADS;
  int block_threads =
      blocks == 1 ? (int)(threads + AC_WARP - 1) / AC_WARP * AC_WARP : AC_BLOCK_THREADS;
  ac_launch_blocks(run, kernel, blocks < AC_MAX_BLOCKS ? blocks : AC_MAX_BLOCKS, block_threads,
                   arguments...);
}

// Neighbouring steps may be the members of one kernel, which does those that it is told to.
struct AcMembers {
  int first, end;
  AC_DEVICE bool has(int member) const { return member >= first && member < end; }
};

static inline int64_t ac_one_block(int64_t threads) {
  return threads < AC_BLOCK_THREADS ? threads : AC_BLOCK_THREADS;
}

// The first member's step does them all, unless an observer is to see each.
template <typename... Parameters, typename... Arguments>
static void ac_launch_member(AcRun *run, void (*kernel)(Parameters...), int64_t threads, int member,
                             int count, Arguments... arguments) {
  if (run->observe || member == 0)
    ac_launch(run, kernel, threads, AcMembers{member, run->observe ? member + 1 : count},
              arguments...);
}

// The next index of a thread, which never overflows however near `count` is to the type's limit.
template <typename Index> static AC_DEVICE Index ac_stride_on(Index i, Index count) {
  Index stride = (Index)gridDim.x * (Index)blockDim.x;
  return count - i > stride ? i + stride : count;
}

#define AC_GRID_STRIDE(Type, i, count)                                                             \
  for (Type i = (Type)blockIdx.x * (Type)blockDim.x + (Type)threadIdx.x; i < (Type)(count);        \
       i = ac_stride_on<Type>(i, count))

// The value of the lane whose number differs by the bits of `lane_mask`. The whole warp must call.
template <typename T> static AC_DEVICE T ac_warp_xor(T value, int lane_mask) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
  for (unsigned &word : words) word = __shfl_xor_sync(0xffffffffu, word, lane_mask);
  memcpy(&value, words, sizeof value);
  return value;
}

#endif
