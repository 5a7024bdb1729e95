// What the kernels for convolution and pooling share. Images are channels-last.
#pragma once

#include "codegen/cpu/kernels.h"

enum { CHANNEL_AXIS = 1, FIRST_SPATIAL_AXIS = 2 };
// Fewer channels than this leave most of a vector idle, and are as quick to read from planes.
enum { FEW_CHANNELS = 4 };

// Of a convolution that conv_accepts.
static inline int64_t channels_of(const Value *image) {
  return shape_number(&image->shape, CHANNEL_AXIS);
}

// Whether it is an input of the model or a view of one, whose layout is the caller's.
bool is_model_input(const Value *value);

void fields_window(Fields *fields, const Window *window, bool transposed, const Operand *residual);

// The direct convolution's parts, which the other convolutions build on.
bool conv_accepts(const Target *target, const Node *node);
void conv_need_channels_last(const Node *node, KernelNeeds *out);
Panels conv_group_panels(const Target *target, const Node *node);
void conv_pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out);
