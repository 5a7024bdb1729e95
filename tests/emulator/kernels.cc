// Scenarios of memory, launches, barriers and warps.
#include "tests/emulator/scenario.h"

enum { THREADS = 96 };
extern __shared__ __align__(16) char ac_shared[];

static __global__ void write_ramp(float *out, int first, int end) {
  int i = first + static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < end) out[i] = static_cast<float>(i);
}

static void ramp_between(int count, int first, int end) {
  float *out = device_floats(count);
  launch(write_ramp, 4, THREADS, nullptr, out, first, end);
  expect_near(download(out, count), ramp(count));
}

SCENARIO(overrun) { ramp_between(256, 0, 256 + planted); }
SCENARIO(overrun_within_alignment) { ramp_between(250, 0, 250 + planted); }
SCENARIO(underrun) { ramp_between(250, -planted, 250); }
SCENARIO(unwritten_output) { ramp_between(250, 0, 250 - planted); }

SCENARIO(host_read) {
  const volatile float *address = upload({1, 2});
  EXPECT((planted ? address[1] : download(const_cast<float *>(address), 2)[1]) == 2);
}

SCENARIO(host_pointer) {
  Floats host(8);
  launch(write_ramp, 1, 8, nullptr, planted ? host.data() : device_floats(8), 0, 8);
  OK(cudaDeviceSynchronize());
}

SCENARIO(use_after_free) {
  float *out = device_floats(8);
  if (planted) OK(cudaFree(out));
  launch(write_ramp, 1, 8, nullptr, out, 0, 8);
  OK(cudaDeviceSynchronize());
}

SCENARIO(long_copy) { download(upload(ramp(8)), 8 + planted); }

SCENARIO(memory_is_counted) {
  size_t before, during, after, total;
  OK(cudaMemGetInfo(&before, &total));
  float *address = device_floats(1000);
  EXPECT(reinterpret_cast<uintptr_t>(address) % 256 == 0);
  OK(cudaMemGetInfo(&during, &total));
  OK(cudaFree(address));
  OK(cudaMemGetInfo(&after, &total));
  EXPECT(before - during == 4096 && after == before);
  EXPECT(cudaMalloc(&address, total + 1) == cudaErrorMemoryAllocation);
  EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation);
  OK(cudaGetLastError());
}

SCENARIO(large_grid) { launch(write_ramp, {1, 65535u + planted}, 1, nullptr, nullptr, 0, 0); }
SCENARIO(large_block) { launch(write_ramp, 1, {32, 32u + planted}, nullptr, nullptr, 0, 0); }

static __global__ void number_threads(float *out) {
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x;
  __syncthreads();
  atomicAdd(&out[i + threadIdx.x], static_cast<float>(i + threadIdx.x));
}

SCENARIO(three_dimensions) {
  enum { COUNT = 2 * 3 * 4 * 5 * 6 * 7 };
  float *out = upload(Floats(COUNT));
  launch(number_threads, {2, 3, 4}, {5, 6, 7}, nullptr, out);
  expect_near(download(out, COUNT), ramp(COUNT));
}

static __global__ void copy_vector(const float *in, float *out) {
  *reinterpret_cast<float4 *>(out) = *reinterpret_cast<const float4 *>(in);
}

SCENARIO(misaligned_vector) {
  float *out = device_floats(4);
  launch(copy_vector, 1, 1, nullptr, upload(ramp(8)) + planted, out);
  expect_near(download(out, 4), ramp(4));
}

// One thread tells all the others a number.
static __global__ void broadcast(float *out, unsigned teller, bool waits) {
  __shared__ float number;
  if (threadIdx.x == teller) number = 7;
  if (waits) __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = number;
}

static void broadcast_from(unsigned teller, bool waits) {
  float *out = device_floats(THREADS);
  launch(broadcast, 1, THREADS, nullptr, out, teller, waits);
  expect_near(download(out, THREADS), Floats(THREADS, 7));
}

SCENARIO(missing_barrier_after_first) { broadcast_from(0, !planted); }
SCENARIO(missing_barrier_after_last) { broadcast_from(THREADS - 1, !planted); }

static __global__ void inherit(float *out, bool only_middle_skips) {
  __shared__ float number;
  if (!only_middle_skips || blockIdx.x != 1) number = 7;
  out[blockIdx.x] = number;
}

SCENARIO(stale_shared_memory) {
  float *out = device_floats(3);
  launch(inherit, 3, 1, nullptr, out, planted);
  expect_near(download(out, 3), Floats(3, 7));
}

static __global__ void leave_early(bool some_leave) {
  if (some_leave && threadIdx.x >= 40) return;
  __syncthreads();
}

static __global__ void wait_apart(bool diverges) {
  if (diverges && threadIdx.x % 2) {
    __syncthreads();
    return;
  }
  __syncthreads();
}

static __global__ void shuffle_apart(bool diverges) {
  if (!diverges || threadIdx.x % 2) __shfl_xor_sync(~0u, 1, 1);
  __syncthreads();
}

static void run_block(void (*kernel)(bool), bool argument) {
  launch(kernel, 2, THREADS, nullptr, argument);
  OK(cudaDeviceSynchronize());
}

SCENARIO(divergent_barrier) { run_block(leave_early, planted); }
SCENARIO(two_barriers) { run_block(wait_apart, planted); }
SCENARIO(divergent_shuffle) { run_block(shuffle_apart, planted); }

static __global__ void reverse_in_place(float *data) {
  auto *room = reinterpret_cast<float *>(ac_shared);
  room[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = room[blockDim.x - 1 - threadIdx.x];
}

SCENARIO(dynamic_shared_overrun) {
  float *data = upload(ramp(4));
  cudaLaunchConfig_t config = {1, 4, (4u - planted) * sizeof(float)};
  OK(cudaLaunchKernelEx(&config, reverse_in_place, data));
  expect_near(download(data, 4), {3, 2, 1, 0});
}

SCENARIO(large_shared_memory) {
  enum { BYTES = 90 << 10 };
  float *data = upload(ramp(4));
  if (!planted)
    OK(cudaFuncSetAttribute(reinterpret_cast<const void *>(reverse_in_place),
                            cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES));
  cudaLaunchConfig_t config = {1, 4, BYTES};
  OK(cudaLaunchKernelEx(&config, reverse_in_place, data));
  expect_near(download(data, 4), {3, 2, 1, 0});
}

// Each block passes its numbers to the next, twice, and keeps a sum of them in shared memory.
static __global__ void pass_around(float *slots, float *out, unsigned absent, bool waits_to_write) {
  __shared__ float sums[THREADS];
  unsigned own = blockIdx.x * THREADS + threadIdx.x, next = (own + THREADS) % (gridDim.x * THREADS);
  float number = sums[threadIdx.x] = static_cast<float>(own);
  for (int round = 0; round < 2 && blockIdx.x != absent; round++) {
    slots[own] = number;
    cooperative_groups::this_grid().sync();
    sums[threadIdx.x] += number = slots[next];
    if (waits_to_write) cooperative_groups::this_grid().sync();
  }
  out[own] = sums[threadIdx.x];
}

static void pass_among(unsigned blocks, bool is_cooperative, unsigned absent, bool waits_to_write) {
  unsigned count = blocks * THREADS;
  float *out = device_floats(count);
  cudaLaunchAttribute attribute = {cudaLaunchAttributeCooperative};
  attribute.val.cooperative = is_cooperative;
  cudaLaunchConfig_t config = {blocks, THREADS, 0, nullptr, &attribute, 1};
  OK(cudaLaunchKernelEx(&config, pass_around, device_floats(count), out, absent, waits_to_write));
  Floats sums(count);
  for (unsigned i = 0; i < count; i++)
    sums[i] = static_cast<float>(i + (i + THREADS) % count + (i + 2 * THREADS) % count);
  expect_near(download(out, count), sums);
}

enum : unsigned { NO_BLOCK = ~0u };
SCENARIO(missing_grid_barrier) { pass_among(20, true, NO_BLOCK, !planted); }
SCENARIO(divergent_grid_barrier) { pass_among(3, true, planted ? 1u : NO_BLOCK, true); }
SCENARIO(grid_barrier_in_plain_launch) { pass_among(3, !planted, NO_BLOCK, true); }
SCENARIO(large_cooperative_grid) { pass_among(planted ? 5000 : 1, true, NO_BLOCK, true); }

static __global__ void sum_rows(const float *in, float *out) {
  __shared__ float partial[32];
  float sum = in[blockIdx.x * blockDim.x + threadIdx.x];
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = partial[threadIdx.x];
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

SCENARIO(block_reduction) {
  Floats in = random_floats(5 * 1024UL), sums(5);
  for (size_t i = 0; i < in.size(); i++) sums[i / 1024] += in[i];
  float *out = device_floats(5);
  launch(sum_rows, 5, 1024, nullptr, upload(in), out);
  expect_near(download(out, 5), sums);
}

// Each thread counts the answers that are not the documented ones.
static __global__ void question_warp(float *mistakes) {
  int lane = static_cast<int>(threadIdx.x % 32), count = 0;
  count += __shfl_sync(~0u, lane, 11, 8) != lane / 8 * 8 + 3;
  count += __shfl_up_sync(~0u, lane, 3, 16) != (lane % 16 < 3 ? lane : lane - 3);
  count += __shfl_down_sync(~0u, 0.5 * lane, 5) != 0.5 * (lane < 27 ? lane + 5 : lane);
  count += __shfl_xor_sync(~0u, lane, 16, 16) != lane % 16;
  count += __ballot_sync(~0u, lane % 4 == 0) != 0x11111111;
  count += !__any_sync(~0u, lane == 9) + __all_sync(~0u, lane != 9);
  count += __syncthreads_count(lane < 3) != 3 * THREADS / 32;
  count += !__syncthreads_or(threadIdx.x == 50) + __syncthreads_and(threadIdx.x != 50);
  unsigned half = lane < 16 ? 0xffffu : 0xffff0000u;
  count += __shfl_xor_sync(half, lane, 1) != (lane ^ 1);
  if (lane % 2) count += __ballot_sync(~0u, 1) != 0xaaaaaaaa; // the even lanes have returned
  mistakes[threadIdx.x] = static_cast<float>(count);
}

SCENARIO(warp_functions) {
  float *mistakes = device_floats(THREADS);
  launch(question_warp, 1, THREADS, nullptr, mistakes);
  expect_near(download(mistakes, THREADS), Floats(THREADS));
}

static __global__ void swap_neighbours(float *out) {
  out[threadIdx.x] = __shfl_xor_sync(~0u, 7.0f, 1);
}

SCENARIO(shuffle_from_absent_lane) {
  unsigned count = 34 - planted;
  float *out = device_floats(count);
  launch(swap_neighbours, 1, count, nullptr, out);
  expect_near(download(out, count), Floats(count, 7));
}
