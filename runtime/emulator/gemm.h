// The one matrix product behind cuBLAS and both directions of convolution.
#ifndef ARENAC_RUNTIME_EMULATOR_GEMM_H
#define ARENAC_RUNTIME_EMULATOR_GEMM_H

#include <stdint.h>

// Element (i, j) is data[rows[i] + columns[j]]. That describes any strided matrix, and also the
// patches of a padded image: a row is a position, and a column a tap and channel.
typedef struct {
  float *data;
  int64_t *rows, *columns;
} AcEmuMatrix;

// c += a * b, where c is m by n. Elements of c may coincide.
void ac_emu_gemm(int64_t m, int64_t n, int64_t k, AcEmuMatrix a, AcEmuMatrix b, AcEmuMatrix c);

AcEmuMatrix ac_emu_matrix_dense(float *data, int64_t rows, int64_t columns);
// Frees the offsets, but not the data.
void ac_emu_matrix_free(AcEmuMatrix matrix);

static inline AcEmuMatrix ac_emu_transpose(AcEmuMatrix matrix) {
  return (AcEmuMatrix){matrix.data, matrix.columns, matrix.rows};
}

#endif
