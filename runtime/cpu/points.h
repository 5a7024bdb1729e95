// Winograd's transforms along one axis. Points come in pairs a and -a, which share their even and
// odd parts.
#ifndef ARENAC_RUNTIME_CPU_POINTS_H
#define ARENAC_RUNTIME_CPU_POINTS_H

#include "runtime/cpu/vector.h"

// The numbers for six points. In two dimensions they halve the error of the customary 1 and 2.
#define NEAR 0.625f
#define FAR 1.5f

enum { MOST_PAIRS = 5 };

// Where point i lies, short of the last one, which is at infinity. Among short fractions, the
// numbers for ten and twelve points spread rounding errors least.
INLINE float point_number(int points, int i) {
  static const float pairs[][MOST_PAIRS] = {{1},
                                            {NEAR, FAR},
                                            {1, 2, 0.5f},
                                            {0.4375f, 0.8125f, 1.25f, 2.25f},
                                            {0.375f, 0.6875f, 1, 1.5f, 2.75f}};
  if (i == 0) return 0;
  return i % 2 ? pairs[points / 2 - 2][(i - 1) / 2] : -pairs[points / 2 - 2][(i - 1) / 2];
}

INLINE Vec scaled_sum(float factor, Vec a, Vec b) { return vec_fma(vec_splat(factor), a, b); }

INLINE void set_pair(Vec *out, float a, Vec even, Vec odd) {
  out[0] = scaled_sum(a, odd, even);
  out[1] = scaled_sum(-a, odd, even);
}

// Every other one of `d`, times the coefficients of the even polynomial that is zero at each pair
// but that of point `spared`.
INLINE Vec zero_at_pairs(int points, int spared, const Vec *d) {
  float coefficients[MOST_PAIRS + 1] = {1}; // the highest first
  int degree = 0;
  UNROLLED for (int i = 1; i < points - 1; i += 2) {
    if (i == spared) continue;
    degree++;
    UNROLLED for (int k = MOST_PAIRS; k > 0; k--) {
      coefficients[k] -= point_number(points, i) * point_number(points, i) * coefficients[k - 1];
    }
  }
  Vec sum = d[2 * degree];
  UNROLLED for (int k = 1; k <= MOST_PAIRS; k++) {
    if (k <= degree) sum = scaled_sum(coefficients[k], d[2 * (degree - k)], sum);
  }
  return sum;
}

// Each point takes the coefficients of the polynomial that is zero at all the others.
INLINE void inputs_to_points(int points, const Vec *d, Vec *out) {
  if (points == 1) {
    out[0] = d[0];
  } else if (points == 4) {
    out[0] = d[2] - d[0];
    set_pair(out + 1, 1, d[2], d[1]);
    out[3] = d[3] - d[1];
  } else if (points == 6) {
    const float a = NEAR * NEAR, b = FAR * FAR;
    Vec even = scaled_sum(-a, d[2], d[4]), odd = scaled_sum(-a, d[1], d[3]);
    out[0] = scaled_sum(-b, scaled_sum(-a, d[0], d[2]), even);
    set_pair(out + 1, NEAR, scaled_sum(-b, d[2], d[4]), scaled_sum(-b, d[1], d[3]));
    set_pair(out + 3, FAR, even, odd);
    out[5] = scaled_sum(-b, odd, scaled_sum(-a, d[3], d[5]));
  } else {
    out[0] = zero_at_pairs(points, 0, d);
    UNROLLED for (int i = 1; i < points - 1; i += 2) {
      set_pair(out + i, point_number(points, i), zero_at_pairs(points, i, d + 2),
               zero_at_pairs(points, i, d + 1));
    }
    out[points - 1] = zero_at_pairs(points, 0, d + 1);
  }
}

// Output i is the sum of each point's value times its number to the power i. The last point, at
// infinity, counts only for the last output, and is left to the caller.
INLINE Vec points_to_output(int points, const Vec *m, int i) {
  Vec sum = i == 0 ? m[0] : vec_splat(-0.0f);
  UNROLLED for (int pair = 0; pair < points / 2 - 1; pair++) {
    float power = 1;
    UNROLLED for (int k = 0; k < points; k++) power *=
        k < i ? point_number(points, 2 * pair + 1) : 1;
    Vec plus = m[2 * pair + 1], minus = m[2 * pair + 2];
    sum = scaled_sum(power, i % 2 ? plus - minus : plus + minus, sum);
  }
  return sum;
}

// The polynomial whose coefficients are the taps.
INLINE void polynomial_at_points(int points, int taps, const Vec *g, Vec *out) {
  out[0] = g[0];
  UNROLLED for (int i = 1; i < points - 1; i += 2) {
    const float a = point_number(points, i);
    Vec parts[2]; // even and odd
    UNROLLED for (int t = taps - 1; t >= 0; t--) {
      parts[t % 2] = t + 2 < taps ? scaled_sum(a * a, parts[t % 2], g[t]) : g[t];
    }
    set_pair(out + i, a, parts[0], parts[1]);
  }
  out[points - 1] = g[taps - 1];
}

// What interpolation divides a point's value by.
INLINE float point_divisor(int points, int i) {
  float product = 1;
  UNROLLED for (int other = 0; other < points - 1; other++) {
    if (other != i) product *= point_number(points, i) - point_number(points, other);
  }
  return product;
}

// As points_to_output, for products with polynomial_at_points, which has left the division to this.
INLINE void interpolate(int points, int outputs, const Vec *m, Vec *out) {
  UNROLLED for (int k = 0; k < points - 1; k++) {
    Vec sum = k == 0             ? m[0] * (1 / point_divisor(points, 0))
              : k == outputs - 1 ? m[points - 1]
                                 : (Vec){0};
    UNROLLED for (int i = 1; i < points - 1; i += 2) {
      float factor = 1 / point_divisor(points, i);
      UNROLLED for (int n = 0; n < k; n++) factor *= point_number(points, i);
      sum = scaled_sum(factor, k % 2 ? m[i] - m[i + 1] : m[i] + m[i + 1], sum);
    }
    out[k] = sum;
  }
}

#endif
