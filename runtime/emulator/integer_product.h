// cuBLASLt's product of int8 matrices into int32, with an alpha of 1 and a beta of 0.
#ifndef ARENAC_RUNTIME_EMULATOR_INTEGER_PRODUCT_H
#define ARENAC_RUNTIME_EMULATOR_INTEGER_PRODUCT_H

#include "runtime/emulator/product.h"

// Why the library's integer kernels would not take it, or NULL.
const char *ac_emu_integer_objection(const AcEmuProduct *product);
void ac_emu_integer_multiply(const AcEmuProduct *product, int64_t index_in_batch);

#endif
