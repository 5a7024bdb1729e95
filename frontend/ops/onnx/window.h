// The sliding window that convolutions and pools describe with the same attributes.
#pragma once

#include "frontend/ops/compose.h"

// An attribute with `count` values of at least `low`, which is also their default.
void attribute_per_axis(Call *call, const char *name, int count, int64_t low, int64_t *out);
// A window of `size` with the node's strides, dilations and explicit pads.
Window window_read(Call *call, Shape size);
// The same over the spatial axes of `x`, with auto_pad resolved.
Window window_read_over(Call *call, Shape size, const Value *x);

// How far the window can move over a padded axis of `extent` elements; negative if it does not fit.
static inline Extent window_travel(const Window *window, int axis, Extent extent) {
  const Extent padding = extent_add(window->pad_begin[axis], window->pad_end[axis]);
  return extent_sub(extent_add(extent, padding), window_span(window, axis));
}
// How many places it takes there. Fails if there is none.
Extent window_places(Builder *b, const Window *window, int axis, Extent extent);

// An input of shape [N, C, ...] with 1 to MAX_SPATIAL more axes.
static inline Value *image_input(Call *call, int slot, const char *what) {
  return ranked_input(call, slot, what, 3, 2 + MAX_SPATIAL);
}
static inline Shape spatial_shape(const Value *x) { return shape_range(x->shape, 2, rank_of(x)); }

// The size of a convolution's window, checked against its kernel_shape.
Shape kernel_of_weights(Call *call, const Value *x, Value *weights);
// The node's attributes, of a forward convolution. Go on with `x` as this leaves it.
ConvAttributes conv_read(Call *call, Value **x, Value *weights);
// That convolution. `bias` may be NULL.
Value *convolved(Call *call, Value *x, Value *weights, Value *bias);
