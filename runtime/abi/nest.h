// What the generated loop nests need, on the CPU and on a CUDA device alike.
#ifndef ARENAC_RUNTIME_NEST_H
#define ARENAC_RUNTIME_NEST_H

// GCC 12 vectorises two things wrongly once it has unrolled a short row:
//
//   a load that it has sunk into one arm of a select   all of the row gets one vector's mask
//   a total of comparisons outside any loop            a true one counts as -1
//
// Older versions forget the command line's choice of contraction at this pragma.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__cplusplus)
#pragma GCC optimize("no-tree-sink", "no-tree-slp-vectorize", "fp-contract=off")
#endif

#include "runtime/abi/run.h"
#include "runtime/abi/scalar.h"

#include <stdbool.h>
#include <string.h>

// Where a step reports that it failed, and what it reports. The first report stands.
typedef struct {
  int32_t *word;
  int32_t code;
} AcFault;

static inline AcFault ac_fault_of(const AcRun *run) {
  AcFault fault = {run->fault, run->step + 1};
  return fault;
}

AC_SCALAR void ac_fail(AcFault fault) {
#ifdef __cplusplus
  if (*fault.word == 0) *fault.word = fault.code; // a kernel's threads all write the same
#else
  int32_t none = 0;
  __atomic_compare_exchange_n(fault.word, &none, fault.code, false, __ATOMIC_RELAXED,
                              __ATOMIC_RELAXED);
#endif
}

// An index that may count from the end. One out of range fails the run, and stands for 0 meanwhile.
AC_SCALAR int64_t ac_index(int64_t index, int64_t extent, AcFault fault) {
  if (index >= -extent && index < extent) return index < 0 ? index + extent : index;
  ac_fail(fault);
  return 0;
}

// Unsigned keys that order as the numbers do, with NaN last.
AC_SCALAR uint64_t ac_key_u64(uint64_t x) { return x; }
AC_SCALAR uint64_t ac_key_i64(int64_t x) { return (uint64_t)x ^ (uint64_t)1 << 63; }
AC_SCALAR uint64_t ac_key_f64(double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  return x != x ? UINT64_MAX : x < 0 ? ~bits : bits | (uint64_t)1 << 63;
}

// Writes to `out`, `stride` apart, the first `count` of `length` positions in the stable order of
// KEY(position). It is a heap sort within `out`, whose root is the worst position kept so far.
#define AC_SORT(out, stride, count, length, KEY)                                                   \
  for (int64_t turn = 0; turn < (length) + (count)-1; turn++) {                                    \
    int64_t size = (count), hole = 0, moved = turn;                                                \
    if (turn < (count)) { /* filling, from the leaves up */                                        \
      hole = moved = (count)-1 - turn;                                                             \
    } else if (turn < (length)) { /* replacing the root */                                         \
      if (KEY(turn) >= KEY((out)[0])) continue;                                                    \
    } else { /* draining */                                                                        \
      size = (length) + (count)-1 - turn;                                                          \
      moved = (out)[size * (stride)];                                                              \
      (out)[size * (stride)] = (out)[0];                                                           \
    }                                                                                              \
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {                             \
      if (child + 1 < size &&                                                                      \
          AC_SORTS_AFTER((out)[(child + 1) * (stride)], (out)[child * (stride)], KEY))             \
        child++;                                                                                   \
      if (!AC_SORTS_AFTER((out)[child * (stride)], moved, KEY)) break;                             \
      (out)[hole * (stride)] = (out)[child * (stride)];                                            \
    }                                                                                              \
    (out)[hole * (stride)] = moved;                                                                \
  }
#define AC_SORTS_AFTER(a, b, KEY) (KEY(a) != KEY(b) ? KEY(a) > KEY(b) : (a) > (b))

#ifdef __cplusplus
// Four elements that a CUDA thread reads or writes in one access.
template <typename T> struct alignas(4 * sizeof(T)) AcQuad { T at[4]; };
#else
// On the CPU a nest is an AcWork over a list of addresses, and does a range of its pieces. Code
// that uses AC_PARALLEL includes runtime/cpu/threads.h.
#define AC_NEST(name)                                                                              \
  static __attribute__((noinline)) void name(const void *job, int64_t begin, int64_t end,          \
                                             __attribute__((unused)) int thread)
#define AC_OPERAND(position) (((void *const *)job)[position])
#define AC_SERIAL(nest, pieces, ...) nest((const void *[]){__VA_ARGS__}, 0, pieces, 0)
#define AC_PARALLEL(nest, pieces, ...) ac_parallel(run, nest, (const void *[]){__VA_ARGS__}, pieces)
#define AC_PARALLEL_IF(worth_it, nest, pieces, ...)                                                \
  ac_parallel_if(run, worth_it, nest, (const void *[]){__VA_ARGS__}, pieces)
#define AC_FAULT ((const AcFault[]){ac_fault_of(run)})
#define AC_SIZES(...) ((const int64_t[]){__VA_ARGS__})
// Adds one to an index, which wraps around at `extent` and then does `carry`.
#define AC_COUNT(index, extent, carry) (++(index) < (extent) ? (void)0 : (void)((index) = 0, carry))

// An output may lie exactly on an input, but no turn of the loop reads what another writes.
#if defined(__clang__)
#define AC_INDEPENDENT
#else
#define AC_INDEPENDENT _Pragma("GCC ivdep")
#endif

// GCC writes a short loop out in full before it vectorises, and then misses maxima and minima.
#if defined(__clang__)
#define AC_STAYS_A_LOOP
#else
#define AC_STAYS_A_LOOP _Pragma("GCC unroll 4")
#endif
#endif

#endif
