// The geometry of a sliding window, which convolution and pooling share.
#pragma once

#include "ir/descriptor.h"

// The extents of a window's result over [N, C, spatial...], which keeps N and C.
Shape window_result(Context *cx, const Window *window, Shape input, const Extent *overhang,
                    bool transposed);
void window_require(Builder *b, const Node *node); // that it fits input 0 at least once
void window_map(Window *window, const ExtentMap *map);
void window_print(const Window *window, Text *out);
// Both are for a spatial axis. A range of the node's output keeps only the padding and the overhang
// that it reaches past `input`, the rows that it reads.
Reach window_reach(const Window *window, int axis, Extent overhang, bool transposed);
void window_cut(Window *window, Extent *overhang_or_null, int axis, Range range,
                const Value *input);
void window_crop(Window *window, int axis, Range range, const Value *input); // a transposed one
// The transposed window that leads from the shape of this one's result back to that of its input.
Window window_reversed(const Window *window, Shape result, Shape input);
// The spatial axes that overlapping windows chain together.
Axes window_chained_axes(const Window *window);

// For the evaluators, over three spatial axes. A tap ties each point p of a coarse plane, from
// `first` to `end`, to the point p * stride + shift of a fine one.
typedef struct {
  int64_t shift[MAX_SPATIAL], first[MAX_SPATIAL], end[MAX_SPATIAL];
} TapOverlap;
TapOverlap tap_overlap(const Window *window, const Shape *tap, const int64_t *coarse,
                       const int64_t *fine);
void dims_in_3d(const Tensor *tensor, int64_t *out);

// Entries of descriptors that lie in another file, or that two share.
bool conv_gradient(Builder *b, const Node *node, const Gradients *gradients);
bool pool_gradient(Builder *b, const Node *node, const Gradients *gradients);
void conv_print(const Node *node, Text *out);
void conv_map_extents(Attributes *as, const ExtentMap *map);
