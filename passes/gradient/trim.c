// Computes only the part of a tensor that is read. A classifier reads one token of its last layer,
// and a language model drops the last token's logits. The rest would be computed, and in training
// kept and differentiated for a gradient of zeros.
//
// Walking last to first, a node whose readers are all slices of one range is built for that range
// alone. Its inputs are then sliced, so the range travels on for as long as nothing else reads
// them.
#include "passes/gradient/gradient.h"

#include "ir/descriptor.h"
#include "ir/remark.h"

enum { MOST_HOPS = 6 };

// The range along `axis` that every reader of `y` takes, if that is less than all.
static bool only_range_read(const Value *y, int axis, Range *out) {
  FOR_EACH_USE (use, y) {
    if (use->node->primitive != PRIM_SLICE) return false;
    const SliceAttributes *slice = &use->node->as.slice;
    const Extent first = slice->starts.dims[axis];
    const Range own = {first, extent_add(first, slice->extents.dims[axis])};
    if (use == y->first_use) *out = own;
    if (slice->steps.dims[axis] != 1 || own.first != out->first || own.end != out->end)
      return false;
  }
  const Extent whole = y->shape.dims[axis];
  return y->first_use && range_length(*out) != whole && extent_at_most(0, out->first) &&
         extent_at_most(out->end, whole) && !extent_mentions(out->end, SYMBOL_MEASURED) &&
         !extent_mentions(out->first, SYMBOL_MEASURED);
}

// The axis of an input that goes with `axis` position by position, ALL_OF_IT, or UNSPLITTABLE.
static int axis_of_input(const Node *node, int axis, int slot) {
  const Value *x = node_input(node, slot);
  if (!x) return ALL_OF_IT;
  const Reach reach = node_reach(node, axis, slot);
  if (reach.axis < 0) return reach.axis;
  const bool lines_up = reach_keeps_positions(&reach) &&
                        x->shape.dims[reach.axis] == node_output(node, 0)->shape.dims[axis];
  return lines_up ? reach.axis : UNSPLITTABLE;
}

// A node that can fail the run must do so for the unread part too.
static bool can_trim(const Node *node, int axis) {
  const Descriptor *descriptor = node_descriptor(node);
  if (node->outputs.count != 1 || descriptor->fault || descriptor->slides_window ||
      !node_splits(node, axis))
    return false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (axis_of_input(node, axis, slot) == UNSPLITTABLE) return false;
  return true;
}

// Whether the range would end up on a tensor of half the size or less, behind views and maps.
static bool comes_from_less(const Node *node, int axis, int hops) {
  if (hops == 0 || !node || !can_trim(node, axis)) return false;
  const int own = axis_of_input(node, axis, 0);
  const Value *x = node_input(node, 0);
  if (own == ALL_OF_IT) return false;
  if (!node_descriptor(node)->view && !node_descriptor(node)->elementwise)
    return 2 * value_bytes(x) <= value_bytes(node_output(node, 0));
  return x->use_count == 1 && comes_from_less(x->producer, own, hops - 1);
}

// Dropping a few rows saves less than their neighbours lose by lying apart.
static bool is_worth_trimming(const Node *node, int axis, Range range) {
  const int64_t whole = extent_largest(node_output(node, 0)->shape.dims[axis]);
  return 2 * extent_largest(range_length(range)) <= whole || comes_from_less(node, axis, MOST_HOPS);
}

// Whether the range would reach the rows of a product.
static bool spares_a_product(const Node *node, int axis, int hops) {
  if (hops == 0 || !node || !can_trim(node, axis)) return false;
  const Descriptor *descriptor = node_descriptor(node);
  if (descriptor->product) return descriptor->product(node).columns_axis != axis;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const int own = axis_of_input(node, axis, slot);
    if (own != ALL_OF_IT && spares_a_product(node_input(node, slot)->producer, own, hops - 1))
      return true;
  }
  return false;
}

static Value *build_part(Builder *b, const Node *node, int axis, Range range) {
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *x = node_input(node, slot);
    const int own = axis_of_input(node, axis, slot);
    PUSH(b->graph->cx, &inputs,
         own == ALL_OF_IT ? x : build_narrow(b, x, own, range.first, range_length(range)));
  }
  return build_range(b, node, axis, range, inputs).items[0];
}

static void replace_node(Node *node, Value *replacement) {
  value_replace(node_output(node, 0), replacement);
  node_remove(node);
}

static void trim(Graph *graph, Node *node, int axis, Range range) {
  Context *cx = graph->cx;
  Value *y = node_output(node, 0);
  Builder b = builder_at(graph, node, "trim");
  Value *part = build_part(&b, node, axis, range);
  if (!part->name && !part->constant) value_derive_piece(cx, part, y, "part of ");
  if (node_descriptor(node)->product)
    remark(graph, REMARK_DONE, "trim", node, "%s computes only %s of %s, since no more is read",
           node_name(node), shape_text(cx, part->shape), shape_text(cx, y->shape));
  while (y->first_use) {
    Node *reader = y->first_use->node;
    const SliceAttributes *slice = &reader->as.slice;
    b = builder_at(graph, reader, "trim");
    replace_node(reader, build_slice(&b, part, shape_with(slice->starts, axis, 0), slice->steps,
                                     slice->extents));
  }
  node_remove(node);
}

// Two slices would only change places, for ever.
static void merge_into_readers(Graph *graph, Node *slice) {
  for (const Value *y = node_output(slice, 0); y->first_use;) {
    Node *reader = y->first_use->node;
    Builder b = builder_at(graph, reader, "trim");
    replace_node(reader, slice_descriptor.merge(&b, slice, reader));
  }
  node_remove(slice);
}

// Returns whether it has replaced the node.
static bool trim_along(Graph *graph, Node *node, int axis, TrimScope scope) {
  Range range = {0};
  if (!only_range_read(node_output(node, 0), axis, &range) || !is_worth_trimming(node, axis, range))
    return false;
  if (scope == TRIM_FOR_PRODUCTS && !spares_a_product(node, axis, MOST_HOPS)) return false;
  if (node->primitive == PRIM_SLICE) {
    merge_into_readers(graph, node);
  } else if (node->primitive == PRIM_DROPOUT) {
    // Its mask goes by position, which its decomposition spells out, so a part keeps its own.
    Builder b = builder_at(graph, node, "trim");
    replace_node(node, build_decomposed(&b, node).items[0]);
  } else if (can_trim(node, axis)) {
    trim(graph, node, axis, range);
  }
  return !node->parent;
}

static bool trim_node(Graph *graph, Node *node, TrimScope scope) {
  if (node->outputs.count != 1) return false;
  for (int axis = 0; axis < node_output(node, 0)->shape.rank; axis++)
    if (trim_along(graph, node, axis, scope)) return true;
  return false;
}

void trim_unread(Graph *graph, TrimScope scope) {
  Nodes pending = {0};
  FOR_EACH_NODE (node, graph->body) PUSH(graph->cx, &pending, node);
  while (pending.count) {
    Node *node = pending.items[--pending.count];
    const Node *before = node->previous;
    const int first_new = graph->node_count;
    if (!node->parent || !trim_node(graph, node, scope)) continue;
    for (Node *made = before ? before->next : graph->body->first; made->id >= first_new;
         made = made->next)
      PUSH(graph->cx, &pending, made);
  }
}
