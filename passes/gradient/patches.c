// Joins the gradients of a tensor's slices. Those that lie side by side, as gates or the queries,
// keys and values of one projection do, become one concatenation, and each is made in its place.
// Zeros fill only the gaps, and only patches that overlap are added.
#include "passes/gradient/sweep.h"

#include "ir/shorthand.h"

#include <stdlib.h>

static Value *assemble(Builder *b, Shape shape, Patches patches);

// With rising steps, and within the tensor even while it is empty.
static Patch regular_patch(Builder *b, Shape shape, Patch patch) {
  SliceAttributes *slice = &patch.slice;
  for (int axis = 0; axis < shape.rank; axis++) {
    Extent *start = &slice->starts.dims[axis], *step = &slice->steps.dims[axis];
    const Extent extent = slice->extents.dims[axis];
    if (stride_is_negative(*step)) {
      *start = extent_mul_add(extent_sub(extent, 1), *step, *start);
      *step = extent_negate(*step);
      patch.gradient = build_flip(b, patch.gradient, axis);
    }
    if (extent_least(extent) <= 0) *start = extent_clamp(*start, 0, shape.dims[axis]);
  }
  return patch;
}

// Steps

static Shape with_axis_split(Context *cx, Shape shape, int axis, Extent outer, Extent inner) {
  return shape_join(cx, shape_join(cx, shape_range(shape, 0, axis), SHAPE(outer, inner)),
                    shape_range(shape, axis + 1, shape.rank));
}

// Seen as rows of `step` positions, an axis has each patch of that step in one column.
static Value *interleave(Builder *b, Shape shape, Patches patches, int axis, int64_t step) {
  Context *cx = b->graph->cx;
  Patches columns = {0}, others = {0};
  for (int i = 0; i < patches.count; i++) {
    const Patch *patch = &patches.items[i];
    const SliceAttributes *slice = &patch->slice;
    if (slice->steps.dims[axis] != step) {
      PUSH(cx, &others, *patch);
      continue;
    }
    const Extent start = slice->starts.dims[axis];
    const SliceAttributes column = {
        with_axis_split(cx, slice->starts, axis, extent_div(start, step), extent_mod(start, step)),
        with_axis_split(cx, slice->steps, axis, 1, 1),
        with_axis_split(cx, slice->extents, axis, slice->extents.dims[axis], 1)};
    PUSH(cx, &columns, (Patch){column, build_reshape(b, patch->gradient, column.extents)});
  }
  const Extent rows = extent_ceil_div(shape.dims[axis], step);
  Value *sum = assemble(b, with_axis_split(cx, shape, axis, rows, step), columns);
  sum = build_reshape(b, sum, shape_with(shape, axis, extent_mul(rows, step)));
  sum = build_narrow(b, sum, axis, 0, shape.dims[axis]);
  return others.count ? accumulate(b, sum, assemble(b, shape, others)) : sum;
}

// Side by side

typedef struct {
  Extent start, extent;
  int first;       // the position of its first patch among all, which keeps the sort stable
  Patches patches; // each from the start of the strip
} Strip;
typedef VECTOR(Strip) Strips;

static int compare_strips(const void *left, const void *right) {
  const Strip *a = left, *b = right;
  const int64_t here = extent_largest(a->start), there = extent_largest(b->start);
  return here != there ? (here > there) - (here < there) : a->first - b->first;
}

// The patches by the positions that they cover along one axis, in order.
static Strips strips_along(Context *cx, Patches patches, int axis) {
  Strips strips = {NEW_ARRAY(cx, Strip, patches.count), 0, patches.count};
  for (int i = 0; i < patches.count; i++) {
    Patch patch = patches.items[i];
    const Extent start = patch.slice.starts.dims[axis], extent = patch.slice.extents.dims[axis];
    int at = 0;
    while (at < strips.count &&
           (strips.items[at].start != start || strips.items[at].extent != extent))
      at++;
    if (at == strips.count) PUSH(cx, &strips, (Strip){start, extent, i});
    patch.slice.starts.dims[axis] = 0;
    PUSH(cx, &strips.items[at].patches, patch);
  }
  qsort(strips.items, (size_t)strips.count, sizeof(Strip), compare_strips);
  return strips;
}

// Concatenates the strips that are sure to follow each other, and leaves the rest in the list.
static Value *lay_strips(Builder *b, Shape shape, int axis, Strips *strips) {
  Context *cx = b->graph->cx;
  const DType type = strips->items[0].patches.items[0].gradient->type;
  Values parts = {0};
  Extent end = 0;
  int left = 0;
  for (int i = 0; i < strips->count; i++) {
    const Strip strip = strips->items[i];
    if (i > 0 && !extent_at_most(end, strip.start)) {
      strips->items[left++] = strip;
      continue;
    }
    PUSH(cx, &parts,
         build_filled(b, type, shape_with(shape, axis, extent_sub(strip.start, end)), 0));
    PUSH(cx, &parts, assemble(b, shape_with(shape, axis, strip.extent), strip.patches));
    end = extent_add(strip.start, strip.extent);
  }
  strips->count = left;
  const Extent rest = extent_sub(shape.dims[axis], end);
  PUSH(cx, &parts, build_filled(b, type, shape_with(shape, axis, rest), 0));
  return build_concat(b, parts, axis);
}

static Value *side_by_side(Builder *b, Shape shape, Patches patches, int axis) {
  Value *sum = NULL;
  for (Strips strips = strips_along(b->graph->cx, patches, axis); strips.count;)
    sum = accumulate(b, sum, lay_strips(b, shape, axis, &strips));
  return sum;
}

static Value *assemble(Builder *b, Shape shape, Patches patches) {
  for (int axis = 0; axis < shape.rank; axis++) {
    bool is_cut = false;
    for (int i = 0; i < patches.count; i++) {
      const SliceAttributes *slice = &patches.items[i].slice;
      const int64_t step = shape_number(&slice->steps, axis);
      if (step > 1) return interleave(b, shape, patches, axis, step);
      is_cut |= slice->starts.dims[axis] != 0 || slice->extents.dims[axis] != shape.dims[axis];
    }
    if (is_cut) return side_by_side(b, shape, patches, axis);
  }
  Value *sum = NULL;
  for (int i = 0; i < patches.count; i++) sum = accumulate(b, sum, patches.items[i].gradient);
  return sum;
}

Value *build_patchwork(Builder *b, const Value *whole, Patches patches) {
  Patches regular = {0};
  for (int i = 0; i < patches.count; i++)
    PUSH(b->graph->cx, &regular, regular_patch(b, whole->shape, patches.items[i]));
  return assemble(b, whole->shape, regular);
}
