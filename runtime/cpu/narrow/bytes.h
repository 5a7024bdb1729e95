// Vectors of 32-bit integers and of bytes. With dots.h, this is all that the narrow kernels know of
// the instruction sets.
#ifndef ARENAC_RUNTIME_CPU_NARROW_BYTES_H
#define ARENAC_RUNTIME_CPU_NARROW_BYTES_H

#include "runtime/cpu/narrow/layout.h"
#include "runtime/cpu/vector.h"

enum { VECTOR_BYTES = AC_WORD * AC_LANES };

// Sums may wrap on the way to a result that fits, so they are unsigned.
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t UnalignedWords __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t SignedShorts __attribute__((vector_size(VECTOR_BYTES)));

#if AC_LANES == 16
#define X86(name, ...) _mm512_##name(__VA_ARGS__)
typedef __m512i Register;
#elif AC_LANES == 8
#define X86(name, ...) _mm256_##name(__VA_ARGS__)
typedef __m256i Register;
#endif

#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

INLINE Words words_load(const void *from) { return *(const UnalignedWords *)from; }
INLINE void words_store(void *to, Words v) { *(UnalignedWords *)to = v; }
INLINE Words words_splat(uint32_t x) { return x + (Words){0}; }
INLINE Words bytes_splat(uint32_t byte) { return words_splat((byte & 0xff) * 0x01010101u); }
INLINE Vec words_to_floats(Words v) { return __builtin_convertvector((VecMask)v, Vec); }

INLINE Words word_spread(const void *from) {
  uint32_t word;
  memcpy(&word, from, sizeof word);
  return words_splat(word);
}

INLINE uint32_t words_sum(Words v) {
  uint32_t sum = 0;
  for (int i = 0; i < AC_LANES; i++) sum += v[i];
  return sum;
}

// Byte `j` of each word, extended.
INLINE Words byte_of(Words v, int j, bool is_signed) {
  return is_signed ? (Words)((VecMask)(v << (24 - 8 * j)) >> 24) : v >> 8 * j & 0xff;
}

// The lower or the upper four nibbles of each word, as bytes.
INLINE Words nibbles_of(Words v, int half) { return (half ? v >> 4 : v) & bytes_splat(15); }

// From a row that has `left` bytes to go, at least one. It touches no others, and has zeros beyond.
INLINE Words bytes_load_part(const void *from, int64_t left) {
  if (__builtin_expect(left >= VECTOR_BYTES, 1)) return words_load(from);
#if AC_LANES == 16
  return (Words)_mm512_maskz_loadu_epi8((1ull << left) - 1, from);
#else
  if (AC_LANES == 8 && left % AC_WORD == 0) return (Words)vec_load_few(from, (int)left / AC_WORD);
  Words v = {0};
  memcpy(&v, from, (size_t)left);
  return v;
#endif
}

INLINE void bytes_store_part(void *to, Words v, int64_t left) {
  if (__builtin_expect(left >= VECTOR_BYTES, 1)) {
    words_store(to, v);
    return;
  }
#if AC_LANES == 16
  _mm512_mask_storeu_epi8(to, (1ull << left) - 1, (Register)v);
#else
  if (AC_LANES == 8 && left % AC_WORD == 0)
    vec_store_few(to, (Vec)v, (int)left / AC_WORD);
  else
    memcpy(to, &v, (size_t)left);
#endif
}

// A byte to each lane, unsigned, from a row that has `left` to go.
INLINE Words lanes_load_bytes(const uint8_t *from, int64_t left) {
  if (__builtin_expect(left >= AC_LANES, 1)) return (Words)vec_load_bytes(from, AC_LANES);
#if AC_LANES == 16
  return (Words)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1u << left) - 1), from));
#else
  return (Words)vec_load_bytes(from, (int)left);
#endif
}

// The low byte of each lane.
INLINE void lanes_store_bytes(uint8_t *to, Words v, int64_t left) {
#if AC_LANES == 16
  if (__builtin_expect(left < AC_LANES, 0)) {
    _mm512_mask_cvtepi32_storeu_epi8(to, (__mmask16)((1u << left) - 1), (Register)v);
    return;
  }
  const VecBytes bytes = (VecBytes)_mm512_cvtepi32_epi8((Register)v);
#elif AC_LANES == 8
  const Register quads = _mm256_shuffle_epi8((Register)v, _mm256_set1_epi32(0x0c080400));
  const VecBytes bytes = (VecBytes)_mm_cvtsi128_si64(
      _mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256(quads, 1)));
#else
  const VecBytes bytes = __builtin_convertvector(v, VecBytes);
#endif
  if (__builtin_expect(left >= AC_LANES, 1))
    memcpy(to, &bytes, AC_LANES);
  else
    memcpy(to, &bytes, (size_t)left);
}

INLINE Words bytes_larger(Words a, Words b) { // as unsigned ones
#if AC_LANES > 4
  return (Words)X86(max_epu8, (Register)a, (Register)b);
#elif defined(AC_NEON)
  return (Words)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
#else
  const Words is_first = (Words)((Bytes)a > (Bytes)b);
  return (a & is_first) | (b & ~is_first);
#endif
}

// The sum plus x * y, where x is the signed lower half of each word, and y fits 16 bits.
INLINE Words add_short_products(Words sum, Words x, Words y) {
#if AC_LANES == 16 && defined(__AVX512VNNI__)
  return (Words)_mm512_dpwssd_epi32((Register)sum, (Register)x, (Register)(y & 0xffff));
#elif AC_LANES > 4
  return sum + (Words)X86(madd_epi16, (Register)x, (Register)(y & 0xffff));
#else
  return sum + (Words)((VecMask)(x << 16) >> 16) * y;
#endif
}

// Four vectors, each of one byte of every word, as the bytes in order.
INLINE void words_interleave(Words v[AC_WORD]) {
  EACH(round, 2) {
    const Words zipped[AC_WORD] = {
        (Words)vec_zip_low((Vec)v[0], (Vec)v[2]), (Words)vec_zip_high((Vec)v[0], (Vec)v[2]),
        (Words)vec_zip_low((Vec)v[1], (Vec)v[3]), (Words)vec_zip_high((Vec)v[1], (Vec)v[3])};
    EACH(i, AC_WORD) v[i] = zipped[i];
  }
}

#endif
