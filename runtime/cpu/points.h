// Winograd's transforms along one axis. Points come in pairs a and -a, which share their even and
// odd parts.
#ifndef ARENAC_RUNTIME_CPU_POINTS_H
#define ARENAC_RUNTIME_CPU_POINTS_H

#include "runtime/cpu/vector.h"

// The numbers for six points. In two dimensions they halve the error of the customary 1 and 2.
#define NEAR 0.625f
#define FAR 1.5f

INLINE Vec scaled_sum(float factor, Vec a, Vec b) { return vec_fma(vec_splat(factor), a, b); }

INLINE void set_pair(Vec *out, float a, Vec even, Vec odd) {
  out[0] = scaled_sum(a, odd, even);
  out[1] = scaled_sum(-a, odd, even);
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
#define PART(i, low, middle) scaled_sum(low, d[i], scaled_sum(middle, d[(i) + 2], d[(i) + 4]))
    out[0] = scaled_sum(5.25f, d[2] - d[4], d[6] - d[0]);
    set_pair(out + 1, 1, PART(2, 1, -4.25f), PART(1, 1, -4.25f));
    set_pair(out + 3, 2, PART(2, 0.25f, -1.25f), PART(1, 0.25f, -1.25f));
    set_pair(out + 5, 0.5f, PART(2, 4, -5), PART(1, 4, -5));
    out[7] = scaled_sum(5.25f, d[3] - d[5], d[7] - d[1]);
#undef PART
  }
}

// Output i is the sum of each point's value times its number to the power i. The last point, at
// infinity, counts only for the last output, and is left to the caller.
INLINE Vec points_to_output(int points, const Vec *m, int i) {
  if (points == 1) return m[0];
  const float numbers[] = {points == 6 ? NEAR : 1, points == 6 ? FAR : 2, 0.5f};
  Vec sum = i == 0 ? m[0] : vec_splat(-0.0f);
  UNROLLED for (int pair = 0; pair < points / 2 - 1; pair++) {
    float power = 1;
    UNROLLED for (int k = 0; k < points; k++) power *= k < i ? numbers[pair] : 1;
    Vec plus = m[2 * pair + 1], minus = m[2 * pair + 2];
    sum = scaled_sum(power, i % 2 ? plus - minus : plus + minus, sum);
  }
  return sum;
}

// Where point i lies, short of the last one, which is at infinity.
INLINE float point_number(int points, int i) {
  const float numbers[] = {0, points == 6 ? NEAR : 1, points == 6 ? FAR : 2, 0.5f};
  return i % 2 ? numbers[(i + 1) / 2] : -numbers[i / 2];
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
