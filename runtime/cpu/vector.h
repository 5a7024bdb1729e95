// A vector of floats, for the kernels' own use. This is the only file that knows the instruction
// sets: arithmetic and comparison are the compiler's operators, and the rest is below.
#ifndef ARENAC_RUNTIME_CPU_VECTOR_H
#define ARENAC_RUNTIME_CPU_VECTOR_H

#include "runtime/abi/scalar.h"
#include "runtime/cpu/operands.h"

#if AC_LANES > 4
#include <immintrin.h>
#elif defined(AC_NEON)
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))
// For loops whose bounds are constants once inlined, so that their arrays become registers.
#if defined(AC_PORTABLE) && defined(__OPTIMIZE_SIZE__)
#define UNROLLED
#elif defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

// Hide where a value came from, so that the compiler keeps it in one register. Left alone, it
// reloads a vector for each use, and works out every address of an unrolled loop in advance and
// spills them.
#define KEEP(scalar) __asm__ volatile("" : "+r"(scalar))
#if AC_LANES > 4
#define KEEP_VEC(v) __asm__("" : "+v"(v))
#else
#define KEEP_VEC(v) (void)(v)
#endif

typedef float Vec __attribute__((vector_size(4 * AC_LANES)));
typedef float UnalignedVec __attribute__((vector_size(4 * AC_LANES), aligned(4)));
typedef int VecMask __attribute__((vector_size(4 * AC_LANES))); // what comparisons give
typedef uint32_t VecBits __attribute__((vector_size(4 * AC_LANES)));

INLINE Vec vec_load(const float *from) { return *(const UnalignedVec *)from; }
INLINE void vec_store(float *to, Vec v) { *(UnalignedVec *)to = v; }
INLINE Vec vec_splat(float x) { return x - (Vec){0}; }

// The address may lie outside the operand.
INLINE void prefetch_at(const float *base, int64_t offset) {
  __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset * sizeof(float)));
}

INLINE Vec vec_select(VecMask mask, Vec yes, Vec no) {
  return (Vec)((mask & (VecMask)yes) | (~mask & (VecMask)no));
}

// Each instruction set supplies these:
//   vec_fma(a, b, c)               a * b + c
//   vec_at_least, vec_at_most      x limited by a bound; a NaN x stays
//   vec_load_few, vec_store_few    the first `count` lanes, touching no other memory; zeros beyond
//   vec_permute(v, from)           lane i is v[from[i]]
//   VEC_LANE_NUMBERS               0, 1, 2, ...
//   VEC_ZIP(first)                 the lanes of two vectors in turn, from lane `first` on
#if AC_LANES == 16

#define VEC_LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define VEC_ZIP(first)                                                                             \
  VEC_ZIP_4(first), VEC_ZIP_4(first + 2), VEC_ZIP_4(first + 4), VEC_ZIP_4(first + 6)
INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec vec_at_least(Vec x, Vec bound) { return _mm512_max_ps(bound, x); }
INLINE Vec vec_at_most(Vec x, Vec bound) { return _mm512_min_ps(bound, x); }
INLINE Vec vec_permute(Vec v, VecMask from) { return _mm512_permutexvar_ps((__m512i)from, v); }
INLINE Vec vec_load_few(const float *from, int count) {
  return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
}
INLINE void vec_store_few(float *to, Vec v, int count) {
  _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), v);
}

#elif AC_LANES == 8

#define VEC_LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#define VEC_ZIP(first) VEC_ZIP_4(first), VEC_ZIP_4(first + 2)
INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vec vec_at_least(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }
INLINE Vec vec_at_most(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
INLINE Vec vec_permute(Vec v, VecMask from) { return _mm256_permutevar8x32_ps(v, (__m256i)from); }
INLINE Vec vec_load_few(const float *from, int count) {
  return _mm256_maskload_ps(from, (__m256i)((VecMask){VEC_LANE_NUMBERS} < count));
}
INLINE void vec_store_few(float *to, Vec v, int count) {
  _mm256_maskstore_ps(to, (__m256i)((VecMask){VEC_LANE_NUMBERS} < count), v);
}

#else

#define VEC_LANE_NUMBERS 0, 1, 2, 3
#define VEC_ZIP(first) VEC_ZIP_4(first)
#ifdef AC_NEON
INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
INLINE Vec vec_at_least(Vec x, Vec bound) { return vmaxq_f32(x, bound); }
INLINE Vec vec_at_most(Vec x, Vec bound) { return vminq_f32(x, bound); }
#else
INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return a * b + c; }
INLINE Vec vec_at_least(Vec x, Vec bound) { return vec_select(x < bound, bound, x); }
INLINE Vec vec_at_most(Vec x, Vec bound) { return vec_select(x > bound, bound, x); }
#endif
INLINE Vec vec_permute(Vec v, VecMask from) {
  return (Vec){v[from[0]], v[from[1]], v[from[2]], v[from[3]]};
}
INLINE Vec vec_load_few(const float *from, int count) {
  return (Vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
INLINE void vec_store_few(float *to, Vec v, int count) {
  to[0] = v[0];
  if (count > 1) to[1] = v[1];
  if (count > 2) to[2] = v[2];
}

#endif
#define VEC_ZIP_4(first) first, first + AC_LANES, first + 1, first + 1 + AC_LANES

// vec_fma that leaves the result in the register of `sum`. GCC otherwise moves and spills the sums
// of an unrolled loop.
INLINE Vec vec_fma_in_place(Vec a, Vec b, Vec sum) {
#if AC_LANES > 4
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return vec_fma(a, b, sum);
#endif
}

// A vector from a row that has `left` elements to go, at least one.
INLINE Vec vec_load_part(const float *from, int64_t left) {
  return __builtin_expect(left >= AC_LANES, 1) ? vec_load(from) : vec_load_few(from, (int)left);
}

INLINE void vec_store_part(float *to, Vec v, int64_t left) {
  if (__builtin_expect(left >= AC_LANES, 1))
    vec_store(to, v);
  else
    vec_store_few(to, v, (int)left);
}

// So many bytes, one a lane.
typedef uint8_t VecBytes __attribute__((vector_size(AC_LANES)));
INLINE VecMask vec_load_bytes(const uint8_t *from, int count) {
  VecBytes bytes = {0};
  __builtin_memcpy(&bytes, from, (size_t)count);
#if AC_LANES == 16
  return (VecMask)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif AC_LANES == 8
  return (VecMask)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#else
  return __builtin_convertvector(bytes, VecMask);
#endif
}

INLINE void vec_store_bytes(uint8_t *to, VecMask numbers, int count) {
  VecBytes bytes = __builtin_convertvector(numbers, VecBytes);
  __builtin_memcpy(to, &bytes, (size_t)count);
}

INLINE Vec vec_load_int8(const void *from) {
  typedef int8_t Codes __attribute__((vector_size(AC_LANES)));
  Codes codes;
  __builtin_memcpy(&codes, from, sizeof codes);
#if AC_LANES == 16
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32((__m128i)codes));
#elif AC_LANES == 8
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((int64_t)codes)));
#else
  return __builtin_convertvector(__builtin_convertvector(codes, VecMask), Vec);
#endif
}

INLINE Vec vec_load_halves(const void *from, bool is_bfloat) {
  typedef uint16_t Halves __attribute__((vector_size(2 * AC_LANES)));
  Halves halves;
  __builtin_memcpy(&halves, from, sizeof halves);
#if AC_LANES == 16
  if (is_bfloat) return (Vec)((VecBits)_mm512_cvtepu16_epi32((__m256i)halves) << 16);
  return _mm512_cvtph_ps((__m256i)halves);
#elif AC_LANES == 8
  if (is_bfloat) return (Vec)((VecBits)_mm256_cvtepu16_epi32((__m128i)halves) << 16);
  return _mm256_cvtph_ps((__m128i)halves);
#else
  if (is_bfloat) return (Vec)(__builtin_convertvector(halves, VecBits) << 16);
#ifdef AC_NEON
  return vcvt_f32_f16((float16x4_t)halves);
#else
  return (Vec){ac_from_f16(halves[0]), ac_from_f16(halves[1]), ac_from_f16(halves[2]),
               ac_from_f16(halves[3])};
#endif
#endif
}

// The lanes before `count`, which may be any number.
INLINE VecMask vec_lanes_below(int64_t count) {
  return (VecMask){VEC_LANE_NUMBERS} < (int32_t)ac_clamp_i64(count, 0, AC_LANES);
}

INLINE Vec vec_clamp(Vec x, Vec low, Vec high) { return vec_at_most(vec_at_least(x, low), high); }

// NaN if either is.
INLINE Vec vec_larger(Vec a, Vec b) { return vec_select(b >= -INFINITY, vec_at_least(a, b), b); }

#ifdef __clang__
#define VEC_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define VEC_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (VecMask){__VA_ARGS__})
#endif
INLINE Vec vec_zip_low(Vec a, Vec b) { return VEC_SHUFFLE(a, b, VEC_ZIP(0)); }
INLINE Vec vec_zip_high(Vec a, Vec b) { return VEC_SHUFFLE(a, b, VEC_ZIP(AC_LANES / 2)); }

// Each lane changes places with the one so many away, a power of two.
INLINE Vec vec_exchange(Vec v, int distance) {
#ifdef __clang__
  return vec_permute(v, (VecMask){VEC_LANE_NUMBERS} ^ distance);
#else
  return __builtin_shuffle(v, (VecMask){VEC_LANE_NUMBERS} ^ distance);
#endif
}

INLINE float vec_sum(Vec v) {
  UNROLLED for (int half = AC_LANES / 2; half > 0; half /= 2) v += vec_exchange(v, half);
  return v[0];
}

// The largest lane, in every lane.
INLINE Vec vec_largest(Vec v) {
  UNROLLED for (int half = AC_LANES / 2; half > 0; half /= 2) {
    v = vec_at_least(v, vec_exchange(v, half));
  }
  return v;
}

// Lane i is the sum of rows[i]. It spoils the rows.
INLINE Vec vec_sums(Vec rows[AC_LANES]) {
  UNROLLED for (int half = AC_LANES / 2; half > 0; half /= 2) {
    UNROLLED for (int i = 0; i < half; i++) {
      rows[i] = vec_zip_low(rows[i], rows[i + half]) + vec_zip_high(rows[i], rows[i + half]);
    }
  }
  return rows[0];
}

INLINE void vec_transpose(Vec rows[AC_LANES]) {
#if AC_LANES == 8 // these stay within a half, where shuffles are cheap
  UNROLLED for (int i = 0; i < AC_LANES; i += 4) {
    Vec *r = rows + i;
    const Vec low[] = {_mm256_unpacklo_ps(r[0], r[1]), _mm256_unpacklo_ps(r[2], r[3])};
    const Vec high[] = {_mm256_unpackhi_ps(r[0], r[1]), _mm256_unpackhi_ps(r[2], r[3])};
    r[0] = _mm256_shuffle_ps(low[0], low[1], 0x44);
    r[1] = _mm256_shuffle_ps(low[0], low[1], 0xee);
    r[2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
    r[3] = _mm256_shuffle_ps(high[0], high[1], 0xee);
  }
  UNROLLED for (int i = 0; i < 4; i++) {
    const Vec upper = rows[i], lower = rows[i + 4];
    rows[i] = _mm256_permute2f128_ps(upper, lower, 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(upper, lower, 0x31);
  }
#else
  UNROLLED for (int width = AC_LANES; width > 1; width /= 2) {
    Vec zipped[AC_LANES];
    UNROLLED for (int i = 0; i < AC_LANES / 2; i++) {
      zipped[2 * i] = vec_zip_low(rows[i], rows[i + AC_LANES / 2]);
      zipped[2 * i + 1] = vec_zip_high(rows[i], rows[i + AC_LANES / 2]);
    }
    UNROLLED for (int i = 0; i < AC_LANES; i++) rows[i] = zipped[i];
  }
#endif
}

// vec_NAME is a function of runtime/abi/scalar.h in every lane. The compiler makes its loop one
// trip.
#define VEC_DEFINE_LANEWISE(name, function)                                                        \
  INLINE Vec vec_##name(Vec v) {                                                                   \
    float lanes[AC_LANES];                                                                         \
    vec_store(lanes, v);                                                                           \
    _Pragma("GCC unroll 1") for (int i = 0; i < AC_LANES; i++) lanes[i] = function(lanes[i]);      \
    return vec_load(lanes);                                                                        \
  }
VEC_DEFINE_LANEWISE(tanh, ac_tanh_f32)
VEC_DEFINE_LANEWISE(gelu, ac_gelu_f32)
VEC_DEFINE_LANEWISE(exp_in_range, ac_exp_in_range)

// 0 below -87.6 and infinity above 88.3.
INLINE Vec vec_exp(Vec x) { return vec_exp_in_range(vec_clamp(x, vec_splat(-88), vec_splat(89))); }
INLINE Vec vec_sigmoid(Vec x) { return 1 / (1 + vec_exp(-x)); }

// 2^x for x within a half of 0, by a minimax fit.
INLINE Vec vec_exp2_near_zero(Vec x) {
  static const float terms[] = {0.00967151297f, 0.0555073375f, 0.240222421f, 0.693146978f, 1};
  Vec sum = vec_splat(0.00132647274f);
  UNROLLED for (int i = 0; i < 5; i++) sum = vec_fma(sum, x, vec_splat(terms[i]));
  return sum;
}

// 1 + 2^x, which a logistic function divides by. It is quicker than by way of vec_exp, and the
// rounding of x costs no more than that of the function's own argument.
#define VEC_LOG2_E 1.44269504f
INLINE Vec vec_one_plus_exp2(Vec x) {
#if AC_LANES == 16
  const Vec rest = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  return 1 + _mm512_scalef_ps(vec_exp2_near_zero(rest), x - rest);
#else
  x = vec_clamp(x, vec_splat(-126), vec_splat(128));
  const Vec power = x + AC_EXP_ROUNDER;
  return vec_fma(vec_exp2_near_zero(x - (power - AC_EXP_ROUNDER)), (Vec)((VecBits)power << 23),
                 vec_splat(1));
#endif
}

#endif
