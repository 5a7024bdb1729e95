// Shapes, and the strided layouts that place their elements in memory.
#pragma once

#include "ir/extent.h"

enum { MAX_RANK = 12 };
#define MAX_ELEMENTS ((int64_t)1 << 40)

// Also serves as any short list with one number an axis: a permutation, strides, an index.
typedef struct {
  int rank;
  Extent dims[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){COUNT_OF(((Extent[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR_SHAPE ((Shape){0})

// A set of axes, one bit each.
typedef uint32_t Axes;
static inline Axes axis_bit(int axis) { return (Axes)1 << axis; }
static inline Axes axes_between(int first, int end) { return axis_bit(end) - axis_bit(first); }
static inline bool axes_have(Axes axes, int axis) { return axes >> axis & 1; }

// The axis that is `place` from the end, where 1 is the last; none if the rank is lower.
static inline Axes axis_from_end(int rank, int place) {
  return rank < place ? 0 : axis_bit(rank - place);
}

// An entry that cannot vary: of a permutation, an index, or a tensor's shape. See extent_number.
static inline int64_t shape_number(const Shape *shape, int axis) {
  return extent_number(shape->dims[axis]);
}
static inline int permutation_axis(const Shape *permutation, int i) {
  return (int)shape_number(permutation, i);
}

Extent shape_count(Shape shape);
Extent shape_count_of(Shape shape, Axes axes);
bool shape_varies(Shape shape);
Shape shape_largest(Shape shape);         // every extent at its largest
int64_t shape_largest_count(Shape shape); // what plans and costs go by
Shape shape_at(Shape shape, RunSizes sizes);
bool shape_equal(Shape a, Shape b);
// Fails on an extent that is always negative, or more than MAX_ELEMENTS at the largest.
void shape_check(Context *cx, Shape shape);
void shape_push(Context *cx, Shape *shape, Extent dim); // fails past MAX_RANK
Shape shape_range(Shape shape, int first, int end);
Shape shape_join(Context *cx, Shape a, Shape b);
Shape shape_with(Shape shape, int axis, Extent dim);
Shape shape_filled(int rank, Extent dim);
Shape shape_broadcast(Context *cx, Shape a, Shape b); // NumPy's rule; fails naming both
bool shape_broadcasts_to(Shape from, Shape to);
Shape shape_permute(Shape shape, Shape permutation); // result[i] = shape[permutation[i]]
Shape permutation_identity(int rank);
Shape permutation_invert(Shape permutation);
Shape permutation_moving(int rank, int from, int to); // one axis; the others keep their order
const char *shape_text(Context *cx, Shape shape);     // "[1,3,224,224]"

// Steps `index` through a fixed `shape` in row-major order; false once it has wrapped around.
bool index_advance(Shape *index, const Shape *shape);
#define FOR_EACH_INDEX(index, shape)                                                               \
  for (Shape index = {(shape).rank, {0}}, *index##_open = shape_count(shape) ? &(index) : NULL;    \
       index##_open; index##_open = index_advance(&(index), &(shape)) ? &(index) : NULL)

// Element (i, j, ...) lies at offset + i * strides[0] + j * strides[1] + ..., counted in elements.
// A stride may be zero or negative; that of an axis of extent 1 means nothing. Strides follow the
// extents, so a dense tensor is dense at every size.
typedef struct {
  Shape shape;
  Extent strides[MAX_RANK];
  Extent offset;
} Layout;

Layout layout_row_major(Shape shape);
Layout layout_ordered(Shape shape, Shape order); // without gaps; `order` lists axes outermost first
Shape layout_order(const Layout *layout);        // axes by falling stride
bool layout_is_dense(const Layout *layout, Shape order);
bool layout_is_row_major(const Layout *layout);
bool layout_equal(const Layout *a, const Layout *b);
const char *strides_text(Context *cx, const Layout *layout); // "[150528,1,672,3]"
bool layout_varies(const Layout *layout);
Layout layout_at(const Layout *layout, RunSizes sizes);
int64_t layout_locate(const Layout *layout, const Shape *index); // of a fixed layout
// A stride that varies keeps its sign, though it is 0 while the tensor is empty.
static inline bool stride_is_negative(Extent stride) {
  return extent_largest(stride) <= 0 && stride;
}
static inline bool stride_is_positive(Extent stride) { return extent_largest(stride) > 0; }
// The lowest element that it touches and the one past the highest, in a run where it touches any.
void layout_span(const Layout *layout, Extent *out_first, Extent *out_end);

Layout layout_transpose(const Layout *layout, Shape permutation);
Layout layout_slice(const Layout *layout, Shape starts, Shape steps, Shape shape);
Layout layout_pick(const Layout *layout, int axis, Extent position); // drops the axis
Layout layout_broadcast(const Layout *layout, Shape shape);
// False when no strides describe the same elements in the new shape.
bool layout_reshape(const Layout *layout, Shape shape, Layout *out);
// Rewrites layouts of one shape over as few axes as visit the same elements in the same order. At
// least one axis remains.
void layouts_coalesce(Layout *layouts, int count);
// The same elements once each: an axis of stride 0 gets extent 1.
Layout layout_unbroadcast(const Layout *layout);
