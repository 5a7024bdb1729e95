// Convolutions and the reading of a window's attributes, and Col2Im, which adds windows back up.
#include "frontend/ops/onnx/window.h"

typedef enum { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } AutoPad;

static AutoPad read_auto_pad(Call *call) {
  if (!*attribute_string(call, "auto_pad", "")) return PAD_EXPLICIT;
  return ATTRIBUTE_CHOICE(call, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER");
}

void attribute_per_axis(Call *call, const char *name, int count, int64_t low, int64_t *out) {
  Ints listed = attribute_ints(call, name);
  if (listed.count) require_count(call->cx, name, listed.count, count);
  for (int i = 0; i < count; i++)
    out[i] =
        listed.count ? require_range(call->cx, name, listed.items[i], low, MAX_PARAMETER) : low;
}

Window window_read(Call *call, Shape size) {
  Context *cx = call->cx;
  Window window = {.rank = size.rank};
  int64_t pads[2 * MAX_SPATIAL] = {0};
  require_range(cx, "the rank of the window", size.rank, 1, MAX_SPATIAL);
  attribute_per_axis(call, "strides", size.rank, 1, window.stride);
  attribute_per_axis(call, "dilations", size.rank, 1, window.dilation);
  attribute_per_axis(call, "pads", 2 * size.rank, 0, pads);
  for (int i = 0; i < size.rank; i++) {
    const char *what = "the size of the window";
    window.size[i] =
        require_range(cx, what, require_fixed(cx, what, size.dims[i]), 1, MAX_PARAMETER);
    require_range(cx, "the reach of the window", window_span(&window, i), 1, MAX_PARAMETER);
    window.pad_begin[i] = pads[i];
    window.pad_end[i] = pads[size.rank + i];
  }
  return window;
}

static void share_padding(Window *window, int axis, Extent total, AutoPad mode) {
  total = extent_max(total, 0);
  const Extent half = extent_div(total, 2);
  window->pad_begin[axis] = mode == PAD_SAME_UPPER ? half : extent_sub(total, half);
  window->pad_end[axis] = extent_sub(total, window->pad_begin[axis]);
}

Window window_read_over(Call *call, Shape size, const Value *x) {
  require_count(call->cx, "kernel_shape", size.rank, rank_of(x) - 2);
  Window window = window_read(call, size);
  AutoPad mode = read_auto_pad(call);
  for (int i = 0; mode != PAD_EXPLICIT && i < window.rank; i++) {
    const Extent extent = extent_of(x, 2 + i);
    const int64_t stride = window.stride[i];
    const Extent needed =
        extent_add(extent_round_up(extent, stride), window_span(&window, i) - stride);
    share_padding(&window, i, mode == PAD_VALID ? 0 : extent_sub(needed, extent), mode);
  }
  return window;
}

Extent window_places(Builder *b, const Window *window, int axis, Extent extent) {
  const Extent travel = window_travel(window, axis, extent);
  build_require_at_most(b, 0, travel,
                        "a window of %lld does not fit in an extent of %s and its padding",
                        (long long)window_span(window, axis), extent_text(b->graph->cx, extent));
  return extent_add(extent_div(travel, window->stride[axis]), 1);
}

Shape kernel_of_weights(Call *call, const Value *x, Value *weights) {
  Context *cx = call->cx;
  Shape size = spatial_shape(require_rank(cx, "W", weights, rank_of(x), rank_of(x)));
  Shape stated = shape_of_ints(cx, attribute_ints(call, "kernel_shape"));
  if (stated.rank && !shape_equal(stated, size))
    fail(cx, "kernel_shape is %s, but W has shape %s", shape_text(cx, stated),
         shape_text(cx, weights->shape));
  return size;
}

ConvAttributes conv_read(Call *call, Value **x, Value *weights) {
  ConvAttributes conv = {window_read_over(call, kernel_of_weights(call, *x, weights), *x)};
  conv.groups = attribute_within(call, "group", 1, 1, MAX_PARAMETER);
  *x = build_conform_axis(call->b, *x, 1, extent_mul(extent_of(weights, 1), conv.groups));
  return conv;
}

Value *convolved(Call *call, Value *x, Value *weights, Value *bias) {
  const ConvAttributes conv = conv_read(call, &x, weights);
  return build_conv(call->b, conv, x, weights, bias);
}

static void import_conv(Call *call) {
  Value *x = image_input(call, 0, "X"), *weights = input(call, 1);
  set_output(call, 0, convolved(call, x, weights, optional_input(call, 2)));
}

// The pads crop the full result, so output_padding is so much less cropping at the end.
static void crop_transposed(Call *call, Window *window, const Value *x) {
  Context *cx = call->cx;
  AutoPad mode = read_auto_pad(call);
  int64_t extra[MAX_SPATIAL] = {0};
  attribute_per_axis(call, "output_padding", window->rank, 0, extra);
  Shape wanted = shape_of_ints(cx, attribute_ints(call, "output_shape"));
  if (wanted.rank == rank_of(x)) wanted = shape_range(wanted, 2, wanted.rank);
  if (wanted.rank) require_count(cx, "output_shape", wanted.rank, window->rank);
  shape_check(cx, wanted);
  for (int i = 0; i < window->rank; i++) {
    if (!wanted.rank && mode <= PAD_VALID) {
      if (mode == PAD_VALID) share_padding(window, i, 0, mode);
      window->pad_end[i] = extent_sub(window->pad_end[i], extra[i]);
      continue;
    }
    const Extent stretched = extent_mul(extent_of(x, 2 + i), window->stride[i]);
    require_extent(call, "the extent of the output", stretched, 0, MAX_ELEMENTS);
    const Extent full = extent_add(stretched, window_span(window, i) - window->stride[i]);
    const Extent excess = extent_sub(full, wanted.rank ? wanted.dims[i] : stretched);
    share_padding(window, i, extent_add(excess, extra[i]), mode);
    window->pad_end[i] = extent_sub(excess, window->pad_begin[i]);
  }
}

static void import_conv_transpose(Call *call) {
  Value *x = image_input(call, 0, "X"), *weights = input(call, 1);
  ConvAttributes conv = {.window = window_read(call, kernel_of_weights(call, x, weights)),
                         .transposed = true};
  conv.groups = attribute_within(call, "group", 1, 1, MAX_PARAMETER);
  crop_transposed(call, &conv.window, x);
  x = build_conform_axis(call->b, x, 1, extent_of(weights, 0));
  set_output(call, 0, build_conv(call->b, conv, x, weights, optional_input(call, 2)));
}

// Scatters columns [N, C, window..., places...] into a padded image, and crops that.
static void import_col2im(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *columns = ranked_input(call, 0, "input", 3, 3);
  Shape image = shape_input(call, 1, "image_shape");
  Shape block = shape_of_ints(cx, known_ints(call, 2, "block_shape"));
  require_count(cx, "block_shape", block.rank, image.rank);
  Window window = window_read(call, block);
  shape_check(cx, block);

  int rank = window.rank;
  Shape leading =
      SHAPE(extent_of(columns, 0), extent_div(extent_of(columns, 1), shape_count(block)));
  Shape places = image, canvas = leading;
  for (int i = 0; i < rank; i++) {
    places.dims[i] = window_places(b, &window, i, image.dims[i]);
    shape_push(cx, &canvas,
               extent_add(image.dims[i], extent_add(window.pad_begin[i], window.pad_end[i])));
  }
  shape_check(cx, places);
  const Extent rows = extent_mul(leading.dims[1], shape_count(block));
  columns =
      conform_shape(call, "input", columns, SHAPE(leading.dims[0], rows, shape_count(places)));
  Values indices = {0};
  for (int i = 0; i < rank; i++) {
    Value *tap = build_iota(b, 2 * rank, i, block.dims[i]);
    Value *place = build_iota(b, 2 * rank, rank + i, places.dims[i]);
    tap = scaled_by(b, tap, (double)window.dilation[i]);
    PUSH(cx, &indices, add(b, tap, scaled_by(b, place, (double)window.stride[i])));
  }
  Shape spread = shape_join(cx, shape_join(cx, leading, block), places);
  Value *updates = build_reshape(b, widened(b, columns), spread);
  Value *y = build_filled(b, updates->type, canvas, 0);
  y = build_scatter(b, OP_ADD, y, 2, indices, updates);
  for (int i = 0; i < rank; i++) y = build_narrow(b, y, 2 + i, window.pad_begin[i], image.dims[i]);
  set_output(call, 0, build_cast(b, y, columns->type));
}

const Operator conv_operators[] = {
    {"Col2Im", 18, 3, 3, TYPES_NUMBER, import_col2im},
    {"Conv", 1, 2, 3, TYPES_FLOAT, import_conv},
    {"ConvTranspose", 1, 2, 3, TYPES_FLOAT, import_conv_transpose},
    {0},
};
