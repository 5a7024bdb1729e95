// Rearranges constant matrices into panels at compile time, so that a kernel reads its weights in
// one straight line.
#include "codegen/cpu/kernels.h"

#include <string.h>

// Rows copied together, which keeps a transposing copy within a few cache lines on both sides.
enum { ROW_BLOCK = 16 };

PanelSource panel_source(const Tensor *tensor, int row_axis) {
  const Layout *layout = &tensor->layout;
  return (PanelSource){
      tensor, extent_number(layout->offset), extent_number(layout->strides[row_axis]),
      extent_number(layout->strides[row_axis + 1]), .rows = shape_number(&layout->shape, row_axis)};
}

int64_t panels_elements(Context *cx, Panels panels) {
  return checked_mul(cx, panels.rows, round_up(panels.columns, panels.arch->lanes));
}

static inline void fill(Panels panels, PanelSource source, int64_t size, char *zeroed_out) {
  const char *data = tensor_address(source.tensor, source.offset);
  int64_t full = cpu_panel(panels.arch);
  for (int64_t left = 0; left < panels.columns; left += full) {
    int64_t columns = min_i64(full, panels.columns - left);
    int64_t width = round_up(columns, panels.arch->lanes);
    char *panel = zeroed_out + (left * panels.rows + source.first_row * width) * size;
    for (int64_t top = 0; top < source.rows; top += ROW_BLOCK)
      for (int64_t column = 0; column < columns; column++) {
        const char *from = data + (left + column) * source.column_stride * size;
        for (int64_t row = top; row < min_i64(top + ROW_BLOCK, source.rows); row++)
          memcpy(panel + (row * width + column) * size, from + row * source.row_stride * size,
                 (size_t)size);
      }
  }
}

// With a constant size, a float is copied in one move.
void panels_fill(Panels panels, PanelSource source, void *zeroed_out) {
  if (source.tensor->type == TYPE_F32)
    fill(panels, source, sizeof(float), zeroed_out);
  else
    fill(panels, source, dtype_size(source.tensor->type), zeroed_out);
}
