// The scalar functions of generated code, the runtime and the compiler's evaluator, for C11, C++
// and CUDA alike.
//
// Each call f(...) in ir/scalar_ops.def is ac_f_f32, _f64, _i64 or _u64 here. On the CPU the common
// float32 activations are branch-free polynomials, so a loop around them vectorises. They use fused
// multiply-adds only where they say so, and give the same bits in a vector lane as alone.
#ifndef ARENAC_RUNTIME_SCALAR_H
#define ARENAC_RUNTIME_SCALAR_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define AC_SCALAR static __host__ __device__ __forceinline__
#else
#define AC_SCALAR static inline __attribute__((always_inline))
#endif

// Bits and narrow floats

typedef uint16_t AcHalf;
typedef uint16_t AcBFloat;

AC_SCALAR uint32_t ac_bits_of(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

AC_SCALAR float ac_float_of(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

AC_SCALAR float ac_from_f16(AcHalf half) {
#ifdef __CUDA_ARCH__
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
#else
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffu;
  uint32_t subnormal = ac_bits_of((float)(int32_t)magnitude * (1.0f / (1 << 24)));
  uint32_t rebias = magnitude >= 0x7c00 ? 255u - 31 : 127u - 15;
  return ac_float_of(sign | (magnitude < 0x400 ? subnormal : (magnitude << 13) + (rebias << 23)));
#endif
}

// Rounds to nearest, ties to even, as ac_to_bf16 does.
AC_SCALAR AcHalf ac_to_f16(float x) {
#ifdef __CUDA_ARCH__
  AcHalf half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
#else
  uint32_t sign = ac_bits_of(x) >> 16 & 0x8000, magnitude = ac_bits_of(x) & 0x7fffffff;
  // Floats just above one half are as far apart as subnormal halves, so the addition rounds.
  uint32_t subnormal = ac_bits_of(ac_float_of(magnitude) + 0.5f) - ac_bits_of(0.5f);
  uint32_t normal = (magnitude - ((127u - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  uint32_t finite = magnitude < (127u - 14) << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
  return (AcHalf)(sign | (magnitude > 0x7f800000 ? 0x7e00 : finite));
#endif
}

AC_SCALAR float ac_from_bf16(AcBFloat x) { return ac_float_of((uint32_t)x << 16); }

AC_SCALAR AcBFloat ac_to_bf16(float x) {
  uint32_t bits = ac_bits_of(x);
  return (AcBFloat)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// What to narrow a double through. Rounding to the nearest float and then to a half could round
// twice the same way, so an inexact result is whichever neighbour is odd, which is never a tie.
AC_SCALAR float ac_round_to_odd(double x) {
  float nearest = (float)x;
  if (nearest == x || x != x) return nearest;
  return ac_float_of((ac_bits_of(nearest) - (fabsf(nearest) > fabs(x))) | 1);
}

AC_SCALAR AcHalf ac_f64_to_f16(double x) { return ac_to_f16(ac_round_to_odd(x)); }
AC_SCALAR AcBFloat ac_f64_to_bf16(double x) { return ac_to_bf16(ac_round_to_odd(x)); }

// Integers. Nothing here overflows or traps.

// Toward zero and saturating; NaN becomes 0.
AC_SCALAR int64_t ac_to_i64(double x) {
  if (x >= 9223372036854775808.0) return INT64_MAX;
  if (x <= -9223372036854775808.0) return INT64_MIN;
  return x == x ? (int64_t)x : 0;
}

// The same, but that a negative number wraps.
AC_SCALAR uint64_t ac_to_u64(double x) {
  if (x >= 18446744073709551616.0) return UINT64_MAX;
  return x > 0 ? (uint64_t)x : (uint64_t)ac_to_i64(x);
}

AC_SCALAR int64_t ac_add_i64(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
AC_SCALAR int64_t ac_sub_i64(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
AC_SCALAR int64_t ac_mul_i64(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

AC_SCALAR int64_t ac_quotient_i64(int64_t a, int64_t b) {
  return b == 0 ? 0 : b == -1 ? ac_sub_i64(0, a) : a / b;
}

AC_SCALAR int64_t ac_rem_i64(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

AC_SCALAR int64_t ac_mod_i64(int64_t a, int64_t b) {
  int64_t remainder = ac_rem_i64(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

AC_SCALAR uint64_t ac_power_u64(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

AC_SCALAR int64_t ac_power_i64(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  return (int64_t)ac_power_u64((uint64_t)base, (uint64_t)exponent);
}

// min(max(x, low), high). A NaN x stays NaN.
#define AC_DEFINE_CLAMP(suffix, Type)                                                              \
  AC_SCALAR Type ac_clamp_##suffix(Type x, Type low, Type high) {                                  \
    Type raised = x < low ? low : x;                                                               \
    return raised > high ? high : raised;                                                          \
  }
AC_DEFINE_CLAMP(f32, float)
AC_DEFINE_CLAMP(f64, double)
AC_DEFINE_CLAMP(i64, int64_t)
AC_DEFINE_CLAMP(u64, uint64_t)
#undef AC_DEFINE_CLAMP

// Quantised sums

// A rescaled sum is held within this, which is past any code.
#define AC_RESCALE_LIMIT (1 << 20)
// Added to a number of under 2^22, this rounds it, and leaves it in the low bits.
#define AC_ROUNDER 12582912.0f

// Halves go to even.
AC_SCALAR uint64_t ac_shift_rounding(uint64_t x, int shift) {
  return (x + ((uint64_t)1 << (shift - 1)) - 1 + (x >> shift & 1)) >> shift;
}

// ac_rescale with no floating point.
AC_SCALAR int32_t ac_rescale_in_integers(int32_t sum, uint32_t factor) {
  const uint32_t one = 1u << 23, exponent = factor >> 23 & 0xff;
  uint64_t size = sum < 0 ? 0 - (uint32_t)sum : (uint32_t)sum;
  const int shift = 127 + 23 - (int)exponent, upper_shift = shift - 24;
  if (size < 2 * one && upper_shift > 0 && upper_shift < 32) {
    // The usual case needs only the upper word of one product, and whether the lower is zero.
    const uint64_t product = (uint64_t)(uint32_t)size * (uint32_t)(factor << 8 | one << 8);
    const uint32_t upper = (uint32_t)(product >> 32), half = 1u << (upper_shift - 1);
    size =
        (upper + half - 1 + ((upper >> upper_shift & 1) | ((uint32_t)product != 0))) >> upper_shift;
  } else {
    int excess = 0;
    while (size >> excess >= 2 * one) excess++;
    if (excess) size = ac_shift_rounding(size, excess) << excess;
    size *= factor % one + one;
    size = shift > 60 ? 0 : shift > 0 ? ac_shift_rounding(size, shift) : size;
  }
  const int32_t held = size > AC_RESCALE_LIMIT ? AC_RESCALE_LIMIT : (int32_t)size;
  return (sum < 0) != (factor >> 31) ? -held : held;
}

// The sum as a float32, times the finite float32 with these bits, rounded once to an integer. A
// fused multiply-add does just that, and microcontrollers get the same from integers.
AC_SCALAR int32_t ac_rescale(int32_t sum, uint32_t factor) {
#if (defined(__FMA__) || defined(__aarch64__) || defined(__CUDA_ARCH__)) && !defined(AC_PORTABLE)
  const float rounded = ac_clamp_f32(fmaf((float)sum, ac_float_of(factor), AC_ROUNDER),
                                     AC_ROUNDER - AC_RESCALE_LIMIT, AC_ROUNDER + AC_RESCALE_LIMIT);
  return (int32_t)(ac_bits_of(rounded) - ac_bits_of(AC_ROUNDER));
#else
  return ac_rescale_in_integers(sum, factor);
#endif
}

AC_SCALAR int64_t ac_rescale_i64(int64_t sum, int64_t factor) {
  return ac_rescale((int32_t)sum, (uint32_t)factor);
}

// What libm has already

#define AC_DEFINE_UNARY(name)                                                                      \
  AC_SCALAR float ac_##name##_f32(float x) { return name##f(x); }                                  \
  AC_SCALAR double ac_##name##_f64(double x) { return name(x); }
AC_DEFINE_UNARY(fabs)
AC_DEFINE_UNARY(floor)
AC_DEFINE_UNARY(ceil)
AC_DEFINE_UNARY(rint)
AC_DEFINE_UNARY(sqrt)
AC_DEFINE_UNARY(sin)
AC_DEFINE_UNARY(cos)
AC_DEFINE_UNARY(tan)
AC_DEFINE_UNARY(asin)
AC_DEFINE_UNARY(acos)
AC_DEFINE_UNARY(atan)
AC_DEFINE_UNARY(sinh)
AC_DEFINE_UNARY(cosh)
AC_DEFINE_UNARY(asinh)
AC_DEFINE_UNARY(acosh)
AC_DEFINE_UNARY(atanh)
#undef AC_DEFINE_UNARY

AC_SCALAR float ac_fmod_f32(float a, float b) { return fmodf(a, b); }
AC_SCALAR double ac_fmod_f64(double a, double b) { return fmod(a, b); }
AC_SCALAR float ac_pow_f32(float a, float b) { return powf(a, b); }
AC_SCALAR double ac_pow_f64(double a, double b) { return pow(a, b); }

// Activations. At minus infinity both GELUs are NaN, as their formulas are.

AC_SCALAR double ac_exp_f64(double x) { return exp(x); }
AC_SCALAR double ac_expm1_f64(double x) { return expm1(x); }
AC_SCALAR double ac_log_f64(double x) { return log(x); }
AC_SCALAR double ac_log1p_f64(double x) { return log1p(x); }
AC_SCALAR double ac_erf_f64(double x) { return erf(x); }
AC_SCALAR double ac_tanh_f64(double x) { return tanh(x); }
AC_SCALAR double ac_sigmoid_f64(double x) { return 1 / (1 + exp(-x)); }
AC_SCALAR double ac_gelu_f64(double x) { return 0.5 * x * erfc(x * -0.70710678118654752); }

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
AC_SCALAR double ac_gelu_tanh_f64(double x) {
  return x * ac_sigmoid_f64(1.5957691216057308 * (x + 0.044715 * x * x * x));
}

// a * b + c, rounded once where the processor can.
AC_SCALAR float ac_fma(float a, float b, float c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__CUDA_ARCH__)
  return fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

#ifdef __CUDA_ARCH__

AC_SCALAR float ac_exp_f32(float x) { return expf(x); }
AC_SCALAR float ac_expm1_f32(float x) { return expm1f(x); }
AC_SCALAR float ac_log_f32(float x) { return logf(x); }
AC_SCALAR float ac_log1p_f32(float x) { return log1pf(x); }
AC_SCALAR float ac_erf_f32(float x) { return erff(x); }
AC_SCALAR float ac_tanh_f32(float x) { return tanhf(x); }
AC_SCALAR float ac_sigmoid_f32(float x) { return 1 / (1 + expf(-x)); }

#else

// The polynomials are minimax fits for relative error, given from the highest degree down.
AC_SCALAR float ac_quartic(float x, float c4, float c3, float c2, float c1, float c0) {
  return ac_fma(ac_fma(ac_fma(ac_fma(c4, x, c3), x, c2), x, c1), x, c0);
}

AC_SCALAR float ac_quintic(float x, float c5, float c4, float c3, float c2, float c1, float c0) {
  return ac_fma(ac_quartic(x, c5, c4, c3, c2, c1), x, c0);
}

// Adding this rounds to an integer n, and leaves n + 127, the exponent field of 2^n, in the low
// bits.
#define AC_EXP_ROUNDER (12582912.0f + 127)

// Splits exp(x) into a factor near 1 and a power of two, held as AC_EXP_ROUNDER + n. Returns the
// factor if `one` is 1, and its excess over 1 if `one` is 0.
AC_SCALAR float ac_exp_split(float x, float one, float *out_power) {
  *out_power = ac_fma(x, 1.44269504f, AC_EXP_ROUNDER);
  float n = *out_power - AC_EXP_ROUNDER;
  float r = ac_fma(n, 2.12194440e-4f, ac_fma(n, -0.693359375f, x)); // x - n log(2)
  float slope = ac_quintic(r, 0.00139013087f, 0.00836317952f, 0.0416668538f, 0.166665771f, 0.5f, 1);
  return ac_fma(slope, r, one);
}

// Within 1.5 units in the last place, subnormal results included.
AC_SCALAR float ac_exp_f32(float x) {
  float power, fraction = ac_exp_split(ac_clamp_f32(x, -104, 89), 1, &power);
  // In two factors, since 2^n itself may be out of range.
  uint32_t fields = ac_bits_of(power) - ac_bits_of(AC_EXP_ROUNDER) + 2 * 127, first = fields / 2;
  return fraction * ac_float_of(first << 23) * ac_float_of((fields - first) << 23);
}

// Quicker, for x from -88 to 89, at the price of 0 below -87.6 and infinity above 88.3.
AC_SCALAR float ac_exp_in_range(float x) {
  float power, fraction = ac_exp_split(x, 1, &power);
  return fraction * ac_float_of(ac_bits_of(power) << 23);
}

// Within 4 units in the last place.
AC_SCALAR float ac_expm1_f32(float x) {
  float power, excess = ac_exp_split(ac_clamp_f32(x, -20, 89), 0, &power);
  float half = ac_float_of((ac_bits_of(power) - 1) << 23); // 2^n itself may be out of range
  return fabsf(x) > 1e-8f ? 2 * ac_fma(half, excess, half - 0.5f) : x;
}

// Within 2 units in the last place. It splits x into 2^n and 1 + f, between the square roots of a
// half and of two, whose logarithm is 2 atanh(s) for s = f / (2 + f).
AC_SCALAR float ac_log_f32(float x) {
  const uint32_t lowest = ac_bits_of(0.707106781f), mantissa = (1u << 23) - 1;
  int subnormal = x < 1.17549435e-38f;
  uint32_t shifted = ac_bits_of(subnormal ? x * (1 << 23) : x) + (ac_bits_of(1) - lowest);
  float n = (float)((int32_t)(shifted >> 23) - (subnormal ? 127 + 23 : 127));
  float f = ac_float_of((shifted & mantissa) + lowest) - 1, s = f / (2 + f);
  float tail = ac_quartic(s * s, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, -f);
  float y = ac_fma(n, 0.693359375f, ac_fma(n, -2.12194440e-4f, ac_fma(s, tail, f)));
  return x > 0 ? (x < INFINITY ? y : x) : x == 0 ? -INFINITY : NAN;
}

// Within 3 units in the last place. The quotient makes up for the rounding of 1 + x.
AC_SCALAR float ac_log1p_f32(float x) {
  float sum = 1 + x, lost = ((sum > 0) & (sum < INFINITY)) ? (x - (sum - 1)) / sum : 0;
  return sum == 1 ? x : ac_log_f32(sum) + lost;
}

// Within 3 units in the last place, or 1e-38.
AC_SCALAR float ac_sigmoid_f32(float x) {
  return 1 / (1 + ac_exp_in_range(ac_clamp_f32(-x, -88, 89)));
}

// Within 7 units in the last place, and never past 1.
AC_SCALAR float ac_tanh_f32(float x) {
  float t = x * x;
  float y = x * ac_quartic(t, 1.33546787e-8f, 2.06090972e-5f, 0.00349558913f, 0.133810265f, 1) /
            ac_quartic(t, 7.77656607e-7f, 0.000328563639f, 0.0258769861f, 0.467143421f, 1);
  return copysignf(((t > 9.0f * 9.0f) | (fabsf(y) > 1)) ? 1 : y, x);
}

// Within 7 units in the last place, and never past 1.
AC_SCALAR float ac_erf_f32(float x) {
  float t = x * x;
  float y =
      x *
      ac_quintic(t, 2.06646741e-6f, 0.000285062972f, 0.00373837981f, 0.0526681867f, 0.189667609f,
                 1.12837915f) /
      ac_quintic(t, 3.82700007e-5f, 0.00115738438f, 0.0149143446f, 0.113819282f, 0.501421323f, 1);
  return copysignf(((t > 3.9f * 3.9f) | (fabsf(y) > 1)) ? 1 : y, x);
}

#endif

// Both are within 4e-7 * |x|.
AC_SCALAR float ac_gelu_f32(float x) { return 0.5f * x * (1 + ac_erf_f32(x * 0.707106781f)); }

AC_SCALAR float ac_gelu_tanh_f32(float x) {
  return x * ac_sigmoid_f32(x * ac_fma(x * x, 0.0713548163f, 1.59576912f));
}

#endif
