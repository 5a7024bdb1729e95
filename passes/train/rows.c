// An embedding's gradient as the optimizers want it, without its ever being as large as the table.
#include "passes/train/update.h"

static Gradient as_dense(Builder *b, const Value *weight, const Gradient *gradient) {
  return (Gradient){build_dense_gradient(b, weight, gradient)};
}

// The shape that a scatter of the list writes.
static Shape list_domain(Context *cx, const Value *weight, const GradientRows *list) {
  Shape indices = SCALAR_SHAPE;
  for (int i = 0; i < list->indices.count; i++)
    indices = shape_broadcast(cx, indices, list->indices.items[i]->shape);
  const Shape shape = weight->shape;
  return shape_join(cx, shape_join(cx, shape_range(shape, 0, list->axis), indices),
                    shape_range(shape, list->axis + list->indices.count, shape.rank));
}

Gradient gradient_in_one_form(Builder *b, const Value *weight, Gradient gradient) {
  int64_t listed = 0;
  for (int i = 0; i < gradient.rows.count; i++)
    listed += shape_largest_count(list_domain(b->graph->cx, weight, &gradient.rows.items[i]));
  const bool rows_pay = !gradient.dense && listed < shape_largest_count(weight->shape);
  return rows_pay ? gradient : as_dense(b, weight, &gradient);
}

static bool lists_index_one_axis(const Gradient *gradient) {
  for (int i = 0; i < gradient->rows.count; i++) {
    const GradientRows *list = &gradient->rows.items[i];
    if (list->indices.count != 1 || list->axis != gradient->rows.items[0].axis) return false;
  }
  return true;
}

// Each index writes its position into a table with one number a row. Whichever is left there owns
// the row, and receives the sum of its repeats.
Gradient gradient_without_repeats(Builder *b, const Value *weight, Gradient gradient) {
  Context *cx = b->graph->cx;
  if (gradient.dense) return gradient;
  if (!lists_index_one_axis(&gradient)) return as_dense(b, weight, &gradient);
  const int axis = gradient.rows.items[0].axis;
  Values lists = {0};
  for (int i = 0; i < gradient.rows.count; i++) {
    Value *indices = build_cast(b, gradient.rows.items[i].indices.items[0], TYPE_I64);
    PUSH(cx, &lists, build_reshape(b, indices, SHAPE(shape_count(indices->shape))));
  }
  Value *all = build_concat(b, lists, 0);
  const Extent count = all->shape.dims[0];
  const DType narrow = extent_largest(count) <= INT32_MAX ? TYPE_I32 : TYPE_I64;
  Value *owners = build_filled(b, narrow, SHAPE(weight->shape.dims[axis]), 0);
  Value *positions = build_cast(b, build_iota(b, 1, 0, count), narrow);
  owners = build_scatter(b, OP_NONE, owners, 0, VALUES(all), positions);

  Value *sums = build_filled(b, weight->type, shape_with(weight->shape, axis, count), 0);
  for (int i = 0; i < gradient.rows.count; i++) {
    const GradientRows *list = &gradient.rows.items[i];
    Value *owner = build_gather(b, owners, 0, list->indices);
    sums = build_scatter(b, OP_ADD, sums, axis, VALUES(owner), list->rows);
  }
  Gradient merged = {0};
  PUSH(cx, &merged.rows, (GradientRows){axis, .rows = sums});
  PUSH(cx, &merged.rows.items[0].indices, all);
  return merged;
}
