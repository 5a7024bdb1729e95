// What the integer kernels share: their zero points, the way out for their sums, and their threads.
#ifndef ARENAC_RUNTIME_CPU_NARROW_FINISH_H
#define ARENAC_RUNTIME_CPU_NARROW_FINISH_H

#include "runtime/cpu/narrow/dots.h"
#include "runtime/cpu/narrow/integer.h"

// Whole sums, but for the bias of a float result.
struct AcSums {
  const AcIntegerForm *form;
  const AcIntegerOperands *operands;
  const uint32_t *sums;
  int64_t stride, rows;
  int64_t first_column, columns;
  const int64_t *outputs, *residuals; // where each row starts
};

// What makes inputs the signed or unsigned bytes that `dot` takes.
static inline uint8_t input_flip(const AcIntegerForm *form) {
  return form->signed_input == DOT_IS_ALL_SIGNED ? 0 : AC_SIGN_BIT;
}

// The input's zero point once it is so flipped.
static inline int32_t input_zero(const AcIntegerForm *form, const AcIntegerOperands *in) {
  const uint8_t own = in->x_zero ? *(const uint8_t *)in->x_zero : (uint8_t)form->input_zero;
  const int32_t flipped = own ^ input_flip(form);
  return DOT_IS_ALL_SIGNED ? (flipped ^ AC_SIGN_BIT) - AC_SIGN_BIT : flipped;
}

// The same for weights, which are packed signed.
static inline uint8_t weight_flip(const AcIntegerForm *form) {
  return form->signed_weights || form->nibbles ? 0 : AC_SIGN_BIT;
}

static inline bool has_weight_zeros(const AcIntegerForm *form, const AcIntegerOperands *in) {
  return in->zero || (uint8_t)form->weight_zero != weight_flip(form);
}

INLINE Words weight_zeros(const AcIntegerForm *form, const AcIntegerOperands *in, int64_t column,
                          int64_t left) {
  const Words own = in->zero ? lanes_load_bytes((const uint8_t *)in->zero + column, left)
                             : words_splat((uint32_t)form->weight_zero);
  return byte_of(own ^ weight_flip(form), 0, true);
}

INLINE Words integer_bias(const AcIntegerForm *form, const AcIntegerOperands *in, int64_t column,
                          int64_t left) {
  if (!in->bias || form->gives_floats) return (Words){0};
  return bytes_load_part((const int32_t *)in->bias + column, left * AC_WORD);
}

#ifdef AC_PORTABLE

INLINE int32_t code_of(int32_t sum, uint32_t factor, AcCodes codes) {
  const int32_t code = ac_rescale_in_integers(sum, factor) + codes.zero;
  return code < codes.low ? codes.low : code > codes.high ? codes.high : code;
}

// Rescaled sums less the zero point, within the codes. Only their lower halves mean anything.
INLINE Words rescaled(Words sums, Words factors, AcCodes codes) {
  for (int i = 0; i < AC_LANES; i++)
    sums[i] = (uint32_t)(code_of((int32_t)sums[i], factors[i], codes) - codes.zero);
  return sums;
}

#else

INLINE Words rescaled(Words sums, Words factors, AcCodes codes) {
  const uint32_t rounder = ac_bits_of(AC_ROUNDER) - (uint32_t)codes.zero;
  const Vec rounded = vec_fma(words_to_floats(sums), (Vec)factors, vec_splat(AC_ROUNDER));
  return (Words)vec_clamp(rounded, (Vec)words_splat(rounder + (uint32_t)codes.low),
                          (Vec)words_splat(rounder + (uint32_t)codes.high));
}

#endif

// As ac_share_grid, with costs that are whole numbers of a float product's multiply-adds.
typedef struct {
  int64_t lines, units, cell_cost, line_cost, unit_cost, least_lines;
} AcIntegerGrid;

void ac_share_integer_grid(AcRun *run, AcIntegerGrid grid,
                           void (*work)(const void *job, AcShare share), const void *job);

#endif
