// The operands of cuDNN and cuBLAS. Whatever their type and strides, the emulator computes on dense
// float copies.
#ifndef ARENAC_RUNTIME_EMULATOR_TENSOR_H
#define ARENAC_RUNTIME_EMULATOR_TENSOR_H

#include "runtime/emulator/device.h"

enum { AC_EMU_RANK = 5 };

// Integers are checked like the others, but never copied to floats.
typedef enum { AC_EMU_FLOAT, AC_EMU_HALF, AC_EMU_BFLOAT, AC_EMU_INT8, AC_EMU_INT32 } AcEmuType;

typedef struct {
  void *data;
  AcEmuType type;
  int64_t dims[AC_EMU_RANK], strides[AC_EMU_RANK]; // unused dimensions are 1; strides in elements
} AcEmuTensor;

static inline size_t ac_emu_type_size(AcEmuType type) {
  return type == AC_EMU_INT8 ? 1 : type == AC_EMU_FLOAT || type == AC_EMU_INT32 ? 4 : 2;
}

int64_t ac_emu_count(int rank, const int64_t *dims);
// The offset of every index, in row-major order. The caller frees it.
int64_t *ac_emu_offsets(int rank, const int64_t *dims, const int64_t *strides);

AcEmuTensor ac_emu_tensor_dense(void *data, AcEmuType type, const int64_t dims[AC_EMU_RANK]);
// A row-major copy, which the caller frees. TF32 keeps ten bits of each mantissa.
float *ac_emu_tensor_load(const AcEmuTensor *tensor, bool as_tf32);
void ac_emu_tensor_store(const AcEmuTensor *tensor, const float *values);
// values = alpha * values + beta * addend. A zero beta reads nothing.
void ac_emu_blend(float *values, float alpha, float beta, const AcEmuTensor *addend);
// Leaves a workspace as a library's kernel might: full of rubbish, which reads as NaN.
void ac_emu_scribble(void *workspace, size_t size);

// Computing on copies would forgive what a card does not, so these fault the device in its place.
cudaError_t ac_emu_check_operand(const AcEmuTensor *tensor, size_t alignment, const char *name);
cudaError_t ac_emu_check_output(const AcEmuTensor *tensor, const char *name);
// An input that is read element by element may be the very same view as the output.
cudaError_t ac_emu_check_apart(const AcEmuTensor *output, const AcEmuTensor *input,
                               bool may_be_same, const char *name);
cudaError_t ac_emu_check_workspace(void *workspace, size_t size, const AcEmuTensor *operand);

#endif
