// What a kernel's needs mean for a layout, and questions about the layouts that were chosen.
#include "passes/memory/layouts.h"

Shape order_needed(const OperandNeeds *needs, int rank) {
  for (int axis = rank - 1; axis >= 0; axis--)
    if (axes_have(needs->unit_axes, axis)) return permutation_moving(rank, axis, rank - 1);
  return permutation_identity(rank);
}

bool layout_meets(const Layout *layout, const OperandNeeds *needs) {
  if (shape_count(layout->shape) == 0) return true;
  if (needs->dense) return layout_is_dense(layout, order_needed(needs, layout->shape.rank));
  if (!needs->unit_axes) return true;
  bool has_unit = false;
  for (int axis = 0; axis < layout->shape.rank; axis++) {
    const bool single = layout->shape.dims[axis] == 1;
    if (!single && !stride_is_positive(layout->strides[axis])) return false;
    has_unit |= axes_have(needs->unit_axes, axis) && (single || layout->strides[axis] == 1);
  }
  return has_unit;
}

Layout layout_at_largest(const Layout *layout) {
  Layout largest = {shape_largest(layout->shape)};
  for (int axis = 0; axis < largest.shape.rank; axis++) {
    const int64_t magnitude = extent_magnitude(layout->strides[axis]);
    largest.strides[axis] = stride_is_negative(layout->strides[axis]) ? -magnitude : magnitude;
  }
  return largest;
}

Shape layout_order_at_largest(const Layout *layout) {
  if (!layout_varies(layout)) return layout_order(layout);
  const Layout largest = layout_at_largest(layout);
  return layout_order(&largest);
}

Layout constant_layout(const Value *constant, const OperandNeeds *needs) {
  if (needs->dense || needs->unit_axes)
    return layout_ordered(constant->shape, order_needed(needs, constant->shape.rank));
  const Layout distinct = layout_row_major(layout_unbroadcast(&constant->constant->layout).shape);
  return layout_broadcast(&distinct, constant->shape);
}

bool fills_a_whole(const Value *root) {
  const Node *node = root->producer;
  if (node_is_loop(node)) node = node_input(node->regions[0]->last, root->slot)->producer;
  return node && node_descriptor(node)->fills_a_whole;
}

Layout layout_of(const Layouts *l, const Value *value) {
  return value->constant ? constant_layout(value, &(OperandNeeds){0}) : l->layouts.items[value->id];
}

bool slot_is_overwritable(const Layouts *l, const Node *node, int slot) {
  const Value *input = node_input(node, slot);
  if (!input || value_at_largest(input)) return false;
  if (node_descriptor(node)->updates_input) return slot == 0;
  if (!choice_of(l, node)->needs.inputs[slot].overwritable) return false;
  const Value *output = node_output(node, 0);
  return shape_equal(input->shape, output->shape) &&
         dtype_size(input->type) == dtype_size(output->type);
}

static void print_strides(const void *layouts, const Value *value, Text *out) {
  const Layout layout = layout_of(layouts, value);
  text_print(out, " strides=%s", strides_text(out->cx, &layout));
  if (layout.offset) text_print(out, "+%s", extent_text(out->cx, layout.offset));
}

static void print_kernel(const void *layouts, const Node *node, Text *out) {
  const Kernel *kernel = choice_of(layouts, node)->kernel;
  if (kernel) text_print(out, " kernel=%s", kernel->name);
}

void layouts_print(const Layouts *l, Text *out) {
  graph_print_annotated(l->graph, &(Annotator){l, print_strides, print_kernel}, out);
}
