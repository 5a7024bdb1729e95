// A register-blocked product. Slabs of b are packed into panels; a is read where it lies.
#include "runtime/emulator/gemm.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/emulator/tensor.h"

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=fast")
#endif

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

enum { TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES, BAND_ROWS = 16 * TILE_ROWS, SLAB_DEPTH = 256 };

static int64_t at_most(int64_t limit, int64_t x) { return x < limit ? x : limit; }

static void pack(float *panels, AcEmuMatrix b, int64_t depth, int64_t n) {
  for (int64_t j = 0; j < n; j += TILE_COLUMNS)
    for (int64_t p = 0; p < depth; p++, panels += TILE_COLUMNS)
      for (int64_t l = 0; l < at_most(TILE_COLUMNS, n - j); l++)
        panels[l] = b.data[b.rows[p] + b.columns[j + l]];
}

static void tile(int64_t m, int64_t n, int64_t depth, AcEmuMatrix a, const Vector *panel,
                 AcEmuMatrix c) {
  const float *rows[TILE_ROWS];
  for (int i = 0; i < TILE_ROWS; i++) rows[i] = a.data + a.rows[i < m ? i : 0];
  Vector sums[TILE_ROWS][2] = {0};
  for (int64_t p = 0; p < depth; p++, panel += 2) {
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
      sums[i][0] += rows[i][a.columns[p]] * panel[0];
      sums[i][1] += rows[i][a.columns[p]] * panel[1];
    }
  }
  float results[TILE_ROWS][TILE_COLUMNS];
  memcpy(results, sums, sizeof results);
  for (int64_t i = 0; i < m; i++)
    for (int64_t j = 0; j < n; j++) c.data[c.rows[i] + c.columns[j]] += results[i][j];
}

static AcEmuMatrix from(AcEmuMatrix matrix, int64_t row, int64_t column) {
  return (AcEmuMatrix){matrix.data, matrix.rows + row, matrix.columns + column};
}

void ac_emu_gemm(int64_t m, int64_t n, int64_t k, AcEmuMatrix a, AcEmuMatrix b, AcEmuMatrix c) {
  float *panels = ac_emu_allocate((n + TILE_COLUMNS) * at_most(SLAB_DEPTH, k) * sizeof *panels);
  for (int64_t p = 0; p < k; p += SLAB_DEPTH) {
    int64_t depth = at_most(SLAB_DEPTH, k - p);
    pack(panels, from(b, p, 0), depth, n);
    for (int64_t band = 0; band < m; band += BAND_ROWS)
      for (int64_t j = 0; j < n; j += TILE_COLUMNS)
        for (int64_t i = band; i < at_most(m, band + BAND_ROWS); i += TILE_ROWS)
          tile(at_most(TILE_ROWS, m - i), at_most(TILE_COLUMNS, n - j), depth, from(a, i, p),
               (const Vector *)(panels + j * depth), from(c, i, j));
  }
  free(panels);
}

AcEmuMatrix ac_emu_matrix_dense(float *data, int64_t rows, int64_t columns) {
  const int64_t one = 1;
  return (AcEmuMatrix){data, ac_emu_offsets(1, &rows, &columns), ac_emu_offsets(1, &columns, &one)};
}

void ac_emu_matrix_free(AcEmuMatrix matrix) {
  free(matrix.rows);
  free(matrix.columns);
}
