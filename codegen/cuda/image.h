// What convolution and pooling share on CUDA.
#pragma once

#include "codegen/cuda/kernels.h"

enum { CHANNEL_AXIS = 1 };
extern const OperandNeeds image_channels_last;

bool image_takes_window(const Window *window);
Window image_window(const Window *window); // with axes put before its own, to make three
// The axes in their own order, but for one that goes last.
Shape image_order_ending_with(int rank, int last);
// [N, C, spatial...] as [N, D, H, W, C].
CudaTensor image_tensor(Context *cx, const Operand *operand);
Extent image_pixels(const Value *image); // of the whole batch
// Joins the axes of pixels into the first, if they continue one another in both images.
bool image_merge_pixels(CudaTensor *first, CudaTensor *second);

// Target.weight_order.
Shape conv_trained_order(const Target *target, const Node *node, int slot);

// These take a convolution or the gradient of its weights.
typedef CudaConv ConvDescriber(Context *cx, const Node *node, const Operand *inputs,
                               const Operand *output);
bool conv_prefers_cublas(const Target *target, const Node *node); // where it is a matrix product
void conv_need_cudnn_workspace(Context *cx, const Target *target, const Node *node,
                               ConvDescriber *describe, KernelNeeds *out);

// Whether each pixel of a convolution's output comes from one pixel of its input.
bool conv_is_pixelwise(const Node *node);
// Such a convolution as a batch of matrix products. False if the layouts make too many of them.
bool conv_as_product(const CudaConv *conv, CudaProduct *out_product);
