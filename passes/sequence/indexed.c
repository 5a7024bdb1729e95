// A resize, or padding by reflection, is a gather whose indices are known and keep close to a line:
//
//   index = position * scale / divisor, give or take a few
//
// Where sizes vary, the indices are not known, and the importer says what course they keep to. So a
// band of its output reads only a window of its data, as a convolution's does.
#include "passes/sequence/describe.h"

enum { STEEPEST = 32, LEAST_WINDOWS = 4 };

// The one index input that changes along `axis`, if it changes along no other; or else 0.
static int only_index_along(const Node *node, int axis) {
  int found = 0;
  for (int slot = 1; slot < node->inputs.count; slot++) {
    const int own = node_reach(node, axis, slot).axis;
    if (own == ALL_OF_IT) continue;
    const Shape *shape = &node_input(node, slot)->shape;
    if (found || shape_count(*shape) != shape->dims[own]) return 0;
    found = slot;
  }
  return found;
}

// False if an index counts from the end, or is out of range and so has to fail the run.
static bool fit_line(const Tensor *indices, int64_t extent, Course *line) {
  line->low = INT64_MAX;
  line->high = INT64_MIN;
  for (int64_t position = 0; position < tensor_count(indices); position++) {
    const int64_t index = tensor_get(indices, position).i;
    if (index < 0 || index >= extent) return false;
    const int64_t above_line = index * line->divisor - position * line->scale;
    line->low = min_i64(line->low, above_line + line->divisor - 1);
    line->high = max_i64(line->high, above_line);
  }
  line->low = min_i64(line->low, line->high);
  return true;
}

// The ratio of the extents if that is simple, or else the whole ratio nearest to it.
static Course likeliest_line(int64_t from, int64_t to) {
  const int64_t common = greatest_divisor(from, to);
  if (max_i64(from, to) / common <= 4)
    return (Course){.scale = from / common, .divisor = to / common};
  return from > to ? (Course){.scale = (from + to / 2) / to, .divisor = 1}
                   : (Course){.scale = 1, .divisor = (to + from / 2) / from};
}

static bool find_course(const Value *indices, Extent extent, Course *out) {
  if (indices->constant && !extent_varies(extent)) {
    *out = likeliest_line(extent_number(extent), tensor_count(indices->constant));
    return fit_line(indices->constant, extent_number(extent), out);
  }
  if (indices->course) *out = *indices->course;
  return indices->course;
}

bool find_indexed_window(const Node *node, int axis, Reach *out, int *out_index_slot) {
  const int slot = node->primitive == PRIM_GATHER ? only_index_along(node, axis) : 0;
  if (!slot) return false;
  const Value *data = node_input(node, 0), *indices = node_input(node, slot);
  const int data_axis = node->as.along.axis + slot - 1;
  const Extent extent = data->shape.dims[data_axis];
  Course line;
  if (data->constant || indices->type != TYPE_I64 || extent_largest(extent) < LEAST_WINDOWS ||
      !find_course(indices, extent, &line) || max_i64(line.scale, line.divisor) > STEEPEST ||
      (line.high - line.low) / line.divisor > extent_largest(extent) / LEAST_WINDOWS)
    return false;
  *out = (Reach){data_axis, line.scale, line.divisor, line.low, line.high};
  *out_index_slot = slot;
  return true;
}
