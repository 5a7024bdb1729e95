// Asks cuDNN, with no card present, how much workspace a convolution's best engine takes.
#pragma once

#include "codegen/cuda/kernels.h"

// Loads cuDNN for as long as the context lives, to plan for every card that code built for `arch`
// runs on; NULL means any. Returns NULL if cuDNN is not installed.
CudnnProbe *cudnn_probe_open(Context *cx, const char *arch, bool allows_tf32);
// The most that any of the cards would take with no limit, at the largest sizes; negative if none
// has an engine.
int64_t cudnn_probe_workspace(CudnnProbe *probe, const CudaConv *conv);
