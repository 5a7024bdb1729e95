// Holds runtime/abi/scalar.h to its stated error bounds and its corner cases.
// usage: scalar [STEP]    tries every STEP-th float; 1 tries them all
#include "runtime/abi/scalar.h"

#include "runtime/cpu/activation.h"
#include "runtime/cpu/processor.h"

#include <float.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1024, SKIPPED = 77 };

#define EXPECT(condition)                                                                          \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static bool same(float a, float b) {
  return ac_bits_of(a) == ac_bits_of(b) || (isnan(a) && isnan(b));
}

static double last_place(double x) { return ldexp(1, fabs(x) < FLT_MIN ? -149 : ilogb(x) - 23); }

typedef enum { LAST_PLACES, LAST_PLACES_IF_NORMAL, LAST_PLACES_BY_X, TIMES_X } Measure;
typedef struct {
  const char *name;
  void (*in_a_loop)(float *restrict y, const float *restrict x);
  float (*alone)(float x);
  double (*exact)(double x);
  Measure measure;
  double bound;
} Function;

// clang-format off
#define FUNCTIONS(X) \
  X(exp, LAST_PLACES, 1.5) \
  X(expm1, LAST_PLACES, 4) \
  X(log, LAST_PLACES, 2) \
  X(log1p, LAST_PLACES, 3) \
  X(sigmoid, LAST_PLACES_IF_NORMAL, 3) \
  X(tanh, LAST_PLACES, 7) \
  X(erf, LAST_PLACES, 7) \
  X(gelu, TIMES_X, 4e-7) \
  X(gelu_tanh, TIMES_X, 4e-7)
// clang-format on
#define DEFINE_LOOP(name, ...)                                                                     \
  static void name##_loop(float *restrict y, const float *restrict x) {                            \
    for (int i = 0; i < CHUNK; i++) y[i] = ac_##name##_f32(x[i]);                                  \
  }
#define DESCRIBE(name, ...) {#name, name##_loop, ac_##name##_f32, ac_##name##_f64, __VA_ARGS__},
FUNCTIONS(DEFINE_LOOP)

// What the kernels compute in a way of their own.
#define DEFINE_KERNEL(name, function)                                                              \
  static void name##_in_kernel(float *restrict y, const float *restrict x) {                       \
    memcpy(y, x, CHUNK * sizeof *y);                                                               \
    ac_activate((AcActivation){function}, y, 0, 1, CHUNK);                                         \
  }                                                                                                \
  static float name##_alone(float x) {                                                             \
    ac_activate((AcActivation){function}, &x, 0, 1, 1);                                            \
    return x;                                                                                      \
  }
DEFINE_KERNEL(silu, AC_SILU)
DEFINE_KERNEL(gelu_tanh, AC_GELU_TANH)
static double exact_silu(double x) { return x * ac_sigmoid_f64(x); }

static const Function functions[] = {
    {"kernels' silu", silu_in_kernel, silu_alone, exact_silu, LAST_PLACES_BY_X, 3},
    {"kernels' gelu_tanh", gelu_tanh_in_kernel, gelu_tanh_alone, ac_gelu_tanh_f64, TIMES_X, 4e-7},
    FUNCTIONS(DESCRIBE)};

static double error_of(const Function *f, float x, float y) {
  double exact = f->exact(x);
  if (!isfinite(x) || !isfinite((float)exact)) return same(y, (float)exact) ? 0 : INFINITY;
  if (!isfinite(y)) return INFINITY;
  double error = fabs(y - exact);
  if (f->measure == TIMES_X) return error / fmaxf(fabsf(x), FLT_MIN);
  if (f->measure == LAST_PLACES_BY_X)
    return error < 1e-36 ? 0 : error / last_place(exact) / (1 + fabsf(x));
  return f->measure == LAST_PLACES_IF_NORMAL && error < 1e-38 ? 0 : error / last_place(exact);
}

static bool check_bound(const Function *f, uint64_t step) {
  double worst = 0;
  float x[CHUNK] = {INFINITY, -INFINITY, NAN, 0, -0.0f, FLT_MAX, -FLT_MAX}, y[CHUNK];
  for (uint64_t bits = 0; bits <= UINT32_MAX + step * CHUNK;) {
    f->in_a_loop(y, x);
    for (int i = 0; i < CHUNK; i++, bits += step) {
      EXPECT(same(y[i], f->alone(x[i])));
      worst = fmax(worst, error_of(f, x[i], y[i]));
      x[i] = ac_float_of((uint32_t)bits);
    }
  }
  printf("%-18s worst error %.3g, bound %g\n", f->name, worst, f->bound);
  return worst <= f->bound;
}

// Every finite value comes back, and the point halfway to the next goes to the even one.
static void check_narrow(float (*widen)(uint16_t), uint16_t (*narrow)(float), uint16_t infinity) {
  for (uint16_t bits = 0; bits < infinity; bits++) {
    float x = widen(bits), gap = bits + 1 < infinity ? widen(bits + 1) - x : x - widen(bits - 1);
    float middle = x + gap / 2;
    EXPECT(narrow(x) == bits && narrow(-x) == (bits | 0x8000) && same(widen(bits | 0x8000), -x));
    EXPECT(narrow(middle) == bits + bits % 2);
    EXPECT(narrow(nextafterf(middle, 0)) == bits &&
           narrow(nextafterf(middle, INFINITY)) == bits + 1);
  }
  EXPECT(widen(infinity) == INFINITY && narrow(INFINITY) == infinity &&
         narrow(FLT_MAX) == infinity);
  EXPECT(isnan(widen(infinity + 1)) && isnan(widen(narrow(ac_float_of(0x7f800001)))));
}

// A double just off the point halfway between two values is nearest to a float that is on it.
static void check_from_double(float (*widen)(uint16_t), uint16_t (*narrow)(double),
                              uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; bits++) {
    double middle = ((double)widen(bits) + widen(bits + 1)) / 2;
    EXPECT(narrow(middle) == bits + bits % 2 && narrow(nextafter(middle, 0)) == bits);
    EXPECT(narrow(-nextafter(middle, INFINITY)) == ((bits + 1) | 0x8000));
  }
  EXPECT(narrow(DBL_MAX) == infinity && narrow(-INFINITY) == (infinity | 0x8000));
  EXPECT(narrow(DBL_MIN) == 0 && isnan(widen(narrow(NAN))));
}

static void check_integers(void) {
  EXPECT(ac_add_i64(INT64_MAX, 1) == INT64_MIN && ac_mul_i64(INT64_MIN, -1) == INT64_MIN);
  EXPECT(ac_quotient_i64(-7, 2) == -3 && ac_quotient_i64(1, 0) == 0);
  EXPECT(ac_quotient_i64(INT64_MIN, -1) == INT64_MIN && ac_rem_i64(INT64_MIN, -1) == 0);
  EXPECT(ac_rem_i64(-7, 2) == -1 && ac_mod_i64(-7, 2) == 1 && ac_mod_i64(7, -2) == -1);
  EXPECT(ac_mod_i64(7, 0) == 0 && ac_mod_i64(-6, 2) == 0);
  EXPECT(ac_power_i64(-3, 3) == -27 && ac_power_i64(2, -1) == 0 && ac_power_i64(0, 0) == 1);
  EXPECT(ac_power_i64(-1, -3) == -1 && ac_power_i64(-1, -2) == 1 && ac_power_u64(2, 64) == 0);
  EXPECT(ac_to_i64(-2.9) == -2 && ac_to_i64(NAN) == 0 && ac_to_u64(NAN) == 0);
  EXPECT(ac_to_i64(1e19) == INT64_MAX && ac_to_i64(-1e19) == INT64_MIN);
  EXPECT(ac_to_u64(1e19) == 10000000000000000000u && ac_to_u64(1e20) == UINT64_MAX);
  EXPECT(ac_to_u64(-1) == UINT64_MAX && ac_clamp_i64(5, 9, 7) == 7);
}

// A double holds the product of two floats.
static void check_rescale(int32_t sum, float factor) {
  const double exact = rint((double)(float)sum * factor);
  const int32_t held = (int32_t)fmax(-AC_RESCALE_LIMIT, fmin(exact, AC_RESCALE_LIMIT));
  EXPECT(ac_rescale_in_integers(sum, ac_bits_of(factor)) == held);
  EXPECT(ac_rescale(sum, ac_bits_of(factor)) == held);
}

static void check_rescales(uint64_t step) {
  static const int32_t sums[] = {
      0,        1,         -1,       3,         255,       -32768,         16777215,
      16777217, -16777219, 33554435, 123456789, INT32_MAX, INT32_MAX - 64, INT32_MIN};
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 8 * step + 1) {
    const float factor = ac_float_of((uint32_t)bits);
    if (!isfinite(factor)) continue;
    for (size_t i = 0; i < sizeof sums / sizeof sums[0]; i++) check_rescale(sums[i], factor);
  }
  // Ties, and the factors on either side of each.
  for (int shift = 1; shift <= 22; shift++)
    for (int32_t halves = -1023; halves <= 1023; halves += 2) {
      const int32_t sum = halves * (1 << (shift - 1));
      const float factor = ldexpf(1, -shift);
      check_rescale(sum, factor);
      check_rescale(sum, nextafterf(factor, 0));
      check_rescale(sum, nextafterf(factor, 1));
    }
}

static __attribute__((noinline)) int check_all(uint64_t step) {
  EXPECT(ac_from_f16(0x3c00) == 1 && ac_from_f16(0x7bff) == 65504 && ac_from_f16(1) == 0x1p-24f);
  check_narrow(ac_from_f16, ac_to_f16, 0x7c00);
  check_narrow(ac_from_bf16, ac_to_bf16, 0x7f80);
  check_from_double(ac_from_f16, ac_f64_to_f16, 0x7c00);
  check_from_double(ac_from_bf16, ac_f64_to_bf16, 0x7f80);
  check_integers();
  check_rescales(step);
  bool within = true;
  for (size_t i = 0; i < sizeof functions / sizeof functions[0]; i++)
    within &= check_bound(&functions[i], step);
  return !within;
}

int main(int argc, char **argv) {
  if (ac_missing_instructions()) return SKIPPED;
  return check_all(argc > 1 ? strtoul(argv[1], NULL, 10) : 8191);
}
