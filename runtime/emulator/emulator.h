// Turns g++ into a compiler of CUDA: `g++ -x c++ -include runtime/emulator/emulator.h model.cu`.
//
// NVIDIA's own headers declare the API. This one adds what only nvcc knows (shared memory, the
// built-in variables, the intrinsics) and catches launches while their argument types are known.
#ifndef ARENAC_RUNTIME_EMULATOR_EMULATOR_H
#define ARENAC_RUNTIME_EMULATOR_EMULATOR_H

#define AC_EMULATED 1

// Blocks run one after another on one host thread, so thread-local storage can stand for shared
// memory. Unlike `static` it combines with `extern`, and it can be found and filled with NaN.
#define __shared__ thread_local
#define __launch_bounds__(...)
#define __grid_constant__

#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <math.h>
#include <string.h>

#include "runtime/emulator/hooks.h"

// Launches

template <typename T> const void *ac_emu_pointer_in(const T &) { return nullptr; }
template <typename T> const void *ac_emu_pointer_in(T *argument) { return argument; }

template <typename T> struct AcEmuExactly { using Type = T; };

template <typename... Parameters>
cudaError_t ac_emu_launch_kernel(const cudaLaunchConfig_t *config, void (*function)(Parameters...),
                                 typename AcEmuExactly<Parameters>::Type... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 32764, "too many bytes of kernel parameters");
  auto closure = [=] { function(arguments...); };
  using Closure = decltype(closure);
  const void *pointers[] = {ac_emu_pointer_in(arguments)..., nullptr};
  AcEmuKernel kernel = {reinterpret_cast<const void *>(function),
                        [](const void *copy) { (*static_cast<const Closure *>(copy))(); },
                        &closure,
                        sizeof closure,
                        pointers,
                        sizeof...(Parameters)};
  return ac_emu_launch(config, &kernel);
}

#define cudaLaunchKernelEx ac_emu_launch_kernel

// Barriers

#define __syncthreads() ((void)ac_emu_barrier(0, __FILE__, __LINE__))
#define __syncthreads_count(predicate) ac_emu_barrier(!!(predicate), __FILE__, __LINE__)
#define __syncthreads_or(predicate) (__syncthreads_count(predicate) != 0)
#define __syncthreads_and(predicate) (__syncthreads_count(!(predicate)) == 0)

namespace cooperative_groups {
struct grid_group {
  void sync() const { ac_emu_grid_barrier(); }
};
inline grid_group this_grid() { return {}; }
} // namespace cooperative_groups

inline void __syncwarp(unsigned mask = ~0u) { ac_emu_ballot(mask, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}

// Votes and shuffles

inline unsigned __ballot_sync(unsigned mask, int vote) { return ac_emu_ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return ac_emu_ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return ac_emu_ballot(mask, !vote) == 0; }

template <typename T> T ac_emu_shuffle(unsigned mask, T value, int source) {
  static_assert(sizeof(T) <= sizeof(uint64_t), "a shuffle moves at most eight bytes");
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = ac_emu_exchange(mask, bits, source);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <typename T> T __shfl_sync(unsigned mask, T value, int source, int width = AC_EMU_WARP) {
  return ac_emu_shuffle(mask, value, (ac_emu_lane() & -width) + (source & (width - 1)));
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = AC_EMU_WARP) {
  int lane = ac_emu_lane(), source = lane ^ (bits & (AC_EMU_WARP - 1));
  return ac_emu_shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}

template <typename T> T __shfl_up_sync(unsigned mask, T value, int delta, int width = AC_EMU_WARP) {
  int lane = ac_emu_lane();
  return ac_emu_shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = AC_EMU_WARP) {
  int lane = ac_emu_lane();
  return ac_emu_shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}

// Atomics. Threads switch only where they wait, so a plain update is indivisible.

#define AC_EMU_ATOMIC(name, update)                                                                \
  template <typename T> T name(T *address, typename AcEmuExactly<T>::Type value) {                 \
    T old = *address;                                                                              \
    *address = (update);                                                                           \
    return old;                                                                                    \
  }
AC_EMU_ATOMIC(atomicAdd, old + value)
AC_EMU_ATOMIC(atomicMin, (value < old ? value : old))
AC_EMU_ATOMIC(atomicMax, (value > old ? value : old))
AC_EMU_ATOMIC(atomicOr, old | value)
AC_EMU_ATOMIC(atomicExch, value)
#undef AC_EMU_ATOMIC

template <typename T>
T atomicCAS(T *address, typename AcEmuExactly<T>::Type expected,
            typename AcEmuExactly<T>::Type value) {
  T old = *address;
  if (old == expected) *address = value;
  return old;
}

// Arithmetic. The fast approximations are exact here.

template <typename T> T __ldg(const T *address) { return *address; }
template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return b > a ? b : a; }

template <typename To, typename From> To ac_emu_bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline unsigned __float_as_uint(float x) { return ac_emu_bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return ac_emu_bit_cast<float>(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}
inline float __fmul_rn(float a, float b) {
  volatile float unfused = a * b;
  return unfused;
}
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __expf expf
#define __logf logf

#endif
