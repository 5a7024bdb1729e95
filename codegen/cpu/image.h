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
// The model's own images are, which is slower but spares a copy, and so are those of few channels.
bool is_read_as_it_lies(const Value *image);
// Whether a prologue is nothing, or a scale and shift with at most bounds after them.
bool is_folded_norm(const Value *scale, Activation activation);

// The runtime's name for a spatial axis. The first of a signal or a flat image is Y.
char axis_letter(int rank, int axis);
void fields_window_between(Fields *fields, const Window *window, bool transposed,
                           const Operand *input, const Operand *output, const Operand *residual);
// From the step's first input to its output.
void fields_window(Fields *fields, const Window *window, bool transposed, const Operand *residual);

// The direct convolution's parts, which the other convolutions build on.
bool conv_suits_kernels(const Node *node); // whatever its weights are
bool conv_accepts(const Target *target, const Node *node);
bool conv_is_channelwise(const Target *target, const Node *node);
void conv_need_channels_last(const Node *node, KernelNeeds *out);
void conv_need_images(const Node *node, KernelNeeds *out); // the same, but for the model's own
int64_t depthwise_weight_bytes(Context *cx, const Target *target, const Node *node);
void fields_conv(Fields *fields);
void fields_depthwise(Fields *fields);
Shape conv_taps(const Node *node);
// The channels by filters of one group and tap. The runtime takes a transposed one's taps in
// reverse.
PanelSource conv_tap_source(const Node *node, int64_t group, const Shape *tap);
Panels conv_group_panels(const Target *target, const Node *node);
void conv_pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out);

// The same for training. These are an AcFilters and an AcWeightGradient, whose window may be the
// transposed one.
void fields_filters(Fields *fields, const char *name, const ConvAttributes *conv,
                    const Layout *layout, bool reversed);
void fields_weight_gradient(Fields *fields, bool from_dy);
void weight_gradient_need_channels_last(KernelNeeds *out);
const char *gradient_operands(Emitter *e, const Step *step);
