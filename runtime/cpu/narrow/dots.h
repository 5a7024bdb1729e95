// Dot products of four bytes in each lane, exactly, on every instruction set.
//
//   VNNI, Arm's dot products   one instruction
//   other x86                  two steps, on the even and then the odd bytes as 16-bit numbers;
//                              the one instruction on bytes that it has would saturate
//   other Arm                  widening products, added in pairs
//   anything else              a byte at a time
//
// x86 multiplies unsigned bytes by signed ones, and Arm signed by signed. `Signs` says which
// operand has the sign where only one can.
#ifndef ARENAC_RUNTIME_CPU_NARROW_DOTS_H
#define ARENAC_RUNTIME_CPU_NARROW_DOTS_H

#include "runtime/cpu/narrow/bytes.h"

// With AC_EVEX_VNNI, a processor that has only AVX-512's encoding can try the kernels of AVX-VNNI.
#if (AC_LANES == 16 && defined(__AVX512VNNI__)) ||                                                 \
    (AC_LANES == 8 && (defined(__AVXVNNI__) || defined(AC_EVEX_VNNI)))
#define DOT_VNNI
#define DOT_STEPS 1
#elif AC_LANES > 4
#define DOT_STEPS 2
#else
#define DOT_STEPS 1
#endif

#ifdef AC_NEON
enum { DOT_IS_ALL_SIGNED = true };
#else
enum { DOT_IS_ALL_SIGNED = false };
#endif

typedef enum { SIGNED_WEIGHTS, SIGNED_INPUTS } Signs;

// With two steps, the inputs of each lie in a plane of their own, which this gives.
INLINE Words dot_plane(Words bytes, int step, bool is_signed) {
  if (DOT_STEPS == 1) return bytes;
  if (!is_signed) return (Words)(step ? (Shorts)bytes >> 8 : (Shorts)bytes & 0xff);
  return (Words)((SignedShorts)(step ? (Shorts)bytes : (Shorts)bytes << 8) >> 8);
}

// What `dot` takes, of a plane's words. One such operand serves many products.
INLINE Words dot_operand(Words words) {
#if defined(AC_NEON) && !defined(__ARM_FEATURE_DOTPROD)
  const uint8x16_t pairs_apart = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  return (Words)vqtbl1q_u8((uint8x16_t)words, pairs_apart);
#else
  return words;
#endif
}

INLINE Words dot_weights(Words bytes, int step, Signs signs) {
  return dot_operand(dot_plane(bytes, step, signs == SIGNED_WEIGHTS));
}

// In assembly, since GCC otherwise copies and spills the sums of an unrolled loop.
INLINE Words dot(Words sum, Words inputs, Words weights, Signs signs) {
  __attribute__((unused)) const Words with_sign = signs == SIGNED_WEIGHTS ? weights : inputs,
                                      without = signs == SIGNED_WEIGHTS ? inputs : weights;
#if defined(DOT_VNNI) && (AC_LANES == 16 || defined(AC_EVEX_VNNI))
  __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(without), "v"(with_sign));
#elif defined(DOT_VNNI)
  __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(without), "x"(with_sign));
#elif AC_LANES > 4
  Words products;
  __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                   : "+v"(sum), "=&v"(products)
                   : "v"(inputs), "v"(weights));
#elif defined(AC_NEON) && defined(__ARM_FEATURE_DOTPROD)
  sum = (Words)vdotq_s32((int32x4_t)sum, (int8x16_t)inputs, (int8x16_t)weights);
#elif defined(AC_NEON)
  const int8x16_t x = (int8x16_t)inputs, w = (int8x16_t)weights;
  sum = (Words)vpadalq_s16((int32x4_t)sum, vmull_s8(vget_low_s8(x), vget_low_s8(w)));
  sum = (Words)vpadalq_s16((int32x4_t)sum, vmull_high_s8(x, w));
#else
  EACH(j, AC_WORD) sum += byte_of(with_sign, j, true) * byte_of(without, j, false);
#endif
  return sum;
}

// The sum plus the products of byte `j` of each word alone, with signed weights.
INLINE Words dot_one_byte(Words sum, Words inputs, Words weights, int j) {
#if AC_LANES > 4 || defined(__ARM_FEATURE_DOTPROD)
  const Words alone = dot_weights(weights & 0xffu << 8 * j, j % DOT_STEPS, SIGNED_WEIGHTS);
  return dot(sum, dot_plane(inputs, j % DOT_STEPS, false), alone, SIGNED_WEIGHTS);
#else
  return sum + byte_of(inputs, j, DOT_IS_ALL_SIGNED) * byte_of(weights, j, true);
#endif
}

// The sum plus the four inputs of each word.
INLINE Words add_inputs(Words sum, Words bytes, Signs signs) {
  EACH(step, DOT_STEPS) {
    const Words inputs = dot_operand(dot_plane(bytes, step, signs == SIGNED_INPUTS));
    sum = dot(sum, inputs, dot_weights(bytes_splat(1), step, signs), signs);
  }
  return sum;
}

#endif
