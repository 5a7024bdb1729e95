// What the files on narrow products share on CUDA.
#pragma once

#include "codegen/cuda/image.h"
#include "ir/narrow.h"
#include "runtime/cuda/narrow_steps.h"

extern const Kernel cuda_narrow_matmul_kernel, cuda_narrow_conv_kernel;
extern const Kernel cuda_narrow_depthwise_kernel;

// The weights, the scales and the zero points: how they must lie, and how constants are packed.

bool narrow_is_depthwise(const Node *node);
int narrow_stored_bits(const Node *node); // of each weight
void narrow_need_weights(const Node *node, KernelNeeds *out);
void narrow_pack(Context *cx, const Target *target, const Node *node, int slot, void *out);
// One of the three as the kernel finds it, with a layout in its own elements, even of four bits.
Operand narrow_stored(const Step *step, int slot);

// How a product would run on cuBLASLt. All is zero for one that never should.
typedef struct {
  int least_rows;
  int64_t own_bytes;
} CublasUse;

CublasUse narrow_cublas_use(const Target *target, const Node *node);
