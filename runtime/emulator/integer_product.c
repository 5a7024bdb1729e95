#include "runtime/emulator/integer_product.h"

enum { WORD = 4 };

const char *ac_emu_integer_objection(const AcEmuProduct *product) {
  const AcEmuFormula *f = &product->formula;
  const AcEmuLayout *a = product->layouts, *b = a + 1, *c = a + 2, *d = a + 3;
  if (a->type != CUDA_R_8I || b->type != CUDA_R_8I || c->type != CUDA_R_32I ||
      d->type != CUDA_R_32I)
    return "integer sums are emulated only from int8 to int32";
  if (f->a_operation != CUBLAS_OP_T || f->b_operation != CUBLAS_OP_N)
    return "a product of integers needs A transposed, and B not";
  if ((a->rows | a->columns | a->leading | b->leading | a->batch_stride | b->batch_stride) % WORD)
    return "a product of integers needs m, k and its factors' strides to be multiples of 4";
  if (((uintptr_t)product->matrices[AC_EMU_A] | (uintptr_t)product->matrices[AC_EMU_B]) % WORD)
    return "a product of integers needs its factors aligned to 4 bytes";
  return f->epilogue == CUBLASLT_EPILOGUE_DEFAULT ? NULL : "a product of integers has no epilogue";
}

void ac_emu_integer_multiply(const AcEmuProduct *product, int64_t index_in_batch) {
  const AcEmuLayout *a = product->layouts, *b = a + 1, *d = a + 3;
  const int8_t *left = product->matrices[AC_EMU_A], *right = product->matrices[AC_EMU_B];
  uint32_t *sums = (uint32_t *)product->matrices[AC_EMU_D] + index_in_batch * d->batch_stride;
  left += index_in_batch * a->batch_stride;
  right += index_in_batch * b->batch_stride;
  for (int64_t column = 0; column < d->columns; column++)
    for (int64_t row = 0; row < d->rows; row++) {
      uint32_t sum = 0;
      for (int64_t k = 0; k < a->rows; k++)
        sum += (uint32_t)(left[row * a->leading + k] * right[column * b->leading + k]);
      sums[column * d->leading + row] = sum;
    }
}
