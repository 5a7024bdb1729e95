#include "passes/memory/views.h"

#include "ir/descriptor.h"
#include "passes/memory/layouts.h"

// One that waits for any measure besides those of `a` and `b` might be tested too late.
static bool equates(const Requirement *requirement, Extent a, Extent b) {
  const Extent left = requirement->left, right = requirement->right;
  if (!requirement->equal) return false;
  if ((left == a && right == b) || (left == b && right == a)) return true;
  if (extent_mentions(left, SYMBOL_MEASURED) || extent_mentions(right, SYMBOL_MEASURED))
    return false;
  const Extent gap = extent_sub(left, right);
  return gap == extent_sub(a, b) || gap == extent_sub(b, a);
}

static bool are_required_equal(const Region *region, Extent a, Extent b) {
  if (a == b) return true;
  if (extent_mentions(a, SYMBOL_TRIP) || extent_mentions(b, SYMBOL_TRIP)) return false;
  for (; region; region = region->owner ? region->owner->parent : NULL)
    for (int i = 0; i < region->requirements.count; i++)
      if (equates(&region->requirements.items[i], a, b)) return true;
  return false;
}

bool view_only_respells(const Node *view) {
  if (view->primitive != PRIM_SLICE) return false;
  const SliceAttributes *slice = &view->as.slice;
  const Shape *from = &node_input(view, 0)->shape;
  if (!shape_varies(*from) && !shape_varies(slice->extents)) return false;
  for (int axis = 0; axis < from->rank; axis++)
    if (slice->starts.dims[axis] != 0 || slice->steps.dims[axis] != 1 ||
        !are_required_equal(view->parent, from->dims[axis], slice->extents.dims[axis]))
      return false;
  return true;
}

static Layout respelled(const Layout *layout, Shape shape) {
  const Shape order = layout_order_at_largest(layout);
  Layout result = layout_is_dense(layout, order) ? layout_ordered(shape, order) : *layout;
  result.shape = shape;
  result.offset = layout->offset;
  return result;
}

bool view_layout(const Node *view, const Layout *input, Layout *out) {
  if (!view_only_respells(view)) return view_apply(view, input, out);
  *out = respelled(input, node_output(view, 0)->shape);
  return true;
}

bool view_input_layout(const Node *view, const Layout *wanted, Layout *out) {
  if (!view_only_respells(view))
    return node_descriptor(view)->invert && view_unapply(view, wanted, out);
  *out = respelled(wanted, node_input(view, 0)->shape);
  const Layout again = respelled(out, wanted->shape);
  return layout_equal(&again, wanted);
}

bool trace_to_root(const Value *value, Layout *layout) {
  for (; value_lender(value); value = value_lender(value)) {
    const Layout wanted = *layout;
    if (!value->producer || !view_input_layout(value->producer, &wanted, layout)) return false;
  }
  return true;
}
