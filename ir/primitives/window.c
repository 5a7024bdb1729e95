#include "ir/primitives/window.h"

Window window_in_3d(const Window *window) {
  Window full = {MAX_SPATIAL, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  for (int from = 0, to = MAX_SPATIAL - window->rank; to < MAX_SPATIAL; from++, to++) {
    full.size[to] = window->size[from];
    full.stride[to] = window->stride[from];
    full.dilation[to] = window->dilation[from];
    full.pad_begin[to] = window->pad_begin[from];
    full.pad_end[to] = window->pad_end[from];
  }
  return full;
}

Layout layout_in_3d(const Layout *layout) {
  Layout full = {shape_filled(2 + MAX_SPATIAL, 1), .offset = layout->offset};
  for (int from = 0; from < layout->shape.rank; from++) {
    const int to = from < 2 ? from : from + full.shape.rank - layout->shape.rank;
    full.shape.dims[to] = layout->shape.dims[from];
    full.strides[to] = layout->strides[from];
  }
  return full;
}

void dims_in_3d(const Tensor *tensor, int64_t *out) {
  const Shape shape = layout_in_3d(&tensor->layout).shape;
  for (int axis = 0; axis < shape.rank; axis++) out[axis] = shape_number(&shape, axis);
}

int64_t window_taps(const Window *window) {
  int64_t taps = 1;
  for (int i = 0; i < window->rank; i++) taps *= window->size[i];
  return taps;
}

TapOverlap tap_overlap(const Window *window, const Shape *tap, const int64_t *coarse,
                       const int64_t *fine) {
  TapOverlap o;
  for (int i = 0; i < MAX_SPATIAL; i++) {
    o.shift[i] = shape_number(tap, i) * window->dilation[i] - extent_number(window->pad_begin[i]);
    o.first[i] = max_i64(0, ceil_div(-o.shift[i], window->stride[i]));
    o.end[i] = min_i64(coarse[i], ceil_div(fine[i] - o.shift[i], window->stride[i]));
    if (o.first[i] >= o.end[i]) return (TapOverlap){0};
  }
  return o;
}

static bool within(Extent value, int64_t lowest) {
  return extent_largest(value) >= lowest && extent_least(value) <= INT32_MAX / 4;
}

Shape window_result(Context *cx, const Window *window, Shape input, const Extent *overhang,
                    bool transposed) {
  if (window->rank < 1 || window->rank > MAX_SPATIAL)
    fail(cx, "a window has %d spatial axes, and must have 1 to %d", window->rank, MAX_SPATIAL);
  if (input.rank != window->rank + 2)
    fail(cx, "the shape %s does not suit a window of %d spatial axes", shape_text(cx, input),
         window->rank);
  Shape result = input, taps = {0};
  for (int i = 0; i < window->rank; i++) {
    const int64_t least_pad = transposed ? INT32_MIN / 4 : 0;
    if (!within(window->size[i], 1) || !within(window->stride[i], 1) ||
        !within(window->dilation[i], 1) || !within(window->pad_begin[i], least_pad) ||
        !within(window->pad_end[i], least_pad) || (overhang && !within(overhang[i], 0)))
      fail(cx, "the window's size, stride, dilation or padding on axis %d is out of range", 2 + i);
    const int64_t reach = window_span(window, i);
    const Extent extent = input.dims[2 + i],
                 padding = extent_add(window->pad_begin[i], window->pad_end[i]);
    const Extent room = extent_add(extent_add(extent, padding), overhang ? overhang[i] : 0);
    if (!transposed && extent_below(room, reach))
      fail(cx, "a window that spans %lld does not fit axis %d of %s", (long long)reach, 2 + i,
           shape_text(cx, input));
    result.dims[2 + i] =
        transposed
            ? extent_mul_add(extent_sub(extent, 1), window->stride[i], extent_sub(reach, padding))
            : extent_add(extent_div(extent_sub(room, reach), window->stride[i]), 1);
    shape_push(cx, &taps, window->size[i]);
  }
  shape_check(cx, taps);
  return result;
}

void window_require(Builder *b, const Node *node) {
  const Shape *result = &node_output(node, 0)->shape;
  for (int axis = 2; axis < result->rank; axis++)
    if (extent_least(result->dims[axis]) < 1)
      build_require_at_most(b, 1, result->dims[axis], "the window does not fit axis %d of %s", axis,
                            shape_text(b->graph->cx, node_input(node, 0)->shape));
}

void window_map(Window *window, const ExtentMap *map) {
  for (int i = 0; i < window->rank; i++) {
    extent_map(&window->pad_begin[i], map);
    extent_map(&window->pad_end[i], map);
  }
}

void window_print(const Window *window, Text *out) {
  static const char *const names[] = {"size", "stride", "dilation", "pad_begin", "pad_end"};
  const Extent *const lists[] = {window->size, window->stride, window->dilation, window->pad_begin,
                                 window->pad_end};
  for (int k = 0; k < COUNT_OF(lists); k++) {
    Shape list = {.rank = window->rank};
    for (int i = 0; i < window->rank; i++) list.dims[i] = lists[k][i];
    if (!shape_equal(list, shape_filled(list.rank, k < 3)))
      text_print(out, " %s=%s", names[k], shape_text(out->cx, list));
  }
}

// Every output position must read something, or a range could have no input at all.
Reach window_reach(const Window *window, int axis, Extent overhang, bool transposed) {
  const int i = axis - 2;
  const int64_t span = window_span(window, i), stride = window->stride[i];
  const Extent pad = window->pad_begin[i];
  if (transposed)
    return span >= stride && extent_at_most(0, pad) && extent_at_most(0, window->pad_end[i])
               ? (Reach){axis, 1, stride, extent_sub(pad, span - stride), pad}
               : reach_none();
  return extent_below(pad, span) && extent_below(extent_add(window->pad_end[i], overhang), span)
             ? (Reach){axis, stride, 1, extent_negate(pad), extent_sub(span - 1, pad)}
             : reach_none();
}

// The end takes up whatever is left, so that the result's extent is the range's, formula and all.
void window_cut(Window *window, Extent *overhang_or_null, int axis, Range range,
                const Value *input) {
  const int i = axis - 2;
  const Extent skipped = extent_mul(range.first, window->stride[i]);
  const Extent reached =
      extent_mul_add(extent_sub(range_length(range), 1), window->stride[i], window_span(window, i));
  window->pad_begin[i] =
      extent_clamp(extent_sub(window->pad_begin[i], skipped), 0, window->pad_begin[i]);
  const Extent excess =
      extent_sub(reached, extent_add(window->pad_begin[i], input->shape.dims[axis]));
  const bool overhangs = overhang_or_null && *overhang_or_null != 0;
  window->pad_end[i] = overhangs ? extent_min(window->pad_end[i], excess) : excess;
  if (overhangs) *overhang_or_null = extent_sub(excess, window->pad_end[i]);
}

// A transposed convolution's pads crop what the rows that are read spread over, down to the range.
void window_crop(Window *window, int axis, Range range, const Value *input) {
  const Reach reach = window_reach(window, axis, 0, true);
  const Extent first_read = extent_max(reach_range(&reach, range).first, 0);
  const int i = axis - 2;
  const Extent spread = extent_mul_add(extent_sub(input->shape.dims[axis], 1), window->stride[i],
                                       window_span(window, i));
  const Extent skipped = extent_sub(range.first, extent_mul(first_read, window->stride[i]));
  window->pad_begin[i] = extent_add(window->pad_begin[i], skipped);
  window->pad_end[i] = extent_sub(spread, extent_add(window->pad_begin[i], range_length(range)));
}

Window window_reversed(const Window *window, Shape result, Shape input) {
  Window reversed = *window;
  for (int i = 0; i < window->rank; i++) {
    const Extent spread = extent_mul_add(extent_sub(result.dims[2 + i], 1), window->stride[i],
                                         window_span(window, i));
    reversed.pad_end[i] = extent_sub(spread, extent_add(window->pad_begin[i], input.dims[2 + i]));
  }
  return reversed;
}

Axes window_chained_axes(const Window *window) {
  Axes axes = 0;
  for (int i = 0; i < window->rank; i++)
    if (window->size[i] > window->stride[i] && window->dilation[i] == 1) axes |= axis_bit(2 + i);
  return axes;
}
