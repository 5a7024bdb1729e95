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
// The spatial axes that overlapping windows chain together.
Axes window_chained_axes(const Window *window);
