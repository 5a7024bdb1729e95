// A block of shifted windows rolls its image, and rolls its result back:
//
//   x + unroll(attend(roll(norm(x))))      becomes      unroll(r + attend(norm(r))),  r = roll(x)
//
// The first rows of the left side need the last windows, so it holds two images. On the right, the
// block works on one in place, band by band, and so does each roll, a few channels at a time.
#include "passes/loosen/loosen.h"

#include "ir/remark.h"

// Position p of the result is position p + shift of the source, around the end of the axis.
typedef struct {
  Value *source;
  Shape shifts;
  Node *first; // of the concatenations that make it
} Roll;

static const SliceAttributes *plain_slice(const Value *part, const Value *source, int axis) {
  const Node *node = part->producer;
  const bool is_so =
      node && node->primitive == PRIM_SLICE && node_input(node, 0) == source &&
      part->use_count == 1 &&
      shape_equal(node->as.slice.steps, shape_filled(part->shape.rank, 1)) &&
      shape_equal(shape_with(part->shape, axis, 0), shape_with(source->shape, axis, 0));
  return is_so ? &node->as.slice : NULL;
}

// Takes in the roll that makes the source, if there is one, along an axis not yet rolled.
static bool extend_roll(Roll *roll) {
  Node *concat = roll->source->producer;
  if (!concat || concat->primitive != PRIM_CONCAT || concat->inputs.count != 2) return false;
  const int axis = concat->as.along.axis;
  Value *source = value_lender(node_input(concat, 0));
  if (!source || !shape_equal(source->shape, roll->source->shape) || roll->shifts.dims[axis] != 0 ||
      (roll->first && roll->source->use_count != 2))
    return false;
  const SliceAttributes *tail = plain_slice(node_input(concat, 0), source, axis),
                        *head = plain_slice(node_input(concat, 1), source, axis);
  if (!tail || !head || head->starts.dims[axis] != 0 ||
      head->extents.dims[axis] != tail->starts.dims[axis])
    return false;
  *roll = (Roll){source, shape_with(roll->shifts, axis, tail->starts.dims[axis]), concat};
  return true;
}

// Its `first` is NULL if the value is no roll.
static Roll roll_making(Value *value) {
  Roll roll = {value, shape_filled(value->shape.rank, 0)};
  while (extend_roll(&roll)) continue;
  return roll;
}

static Value *build_roll(Builder *b, Value *x, Shape shifts) {
  for (int axis = 0; axis < shifts.rank; axis++) {
    const Extent shift = shifts.dims[axis], rest = extent_sub(x->shape.dims[axis], shift);
    if (shift != 0)
      x = build_concat(
          b, VALUES(build_narrow(b, x, axis, shift, rest), build_narrow(b, x, axis, 0, shift)),
          axis);
  }
  return x;
}

static bool undoes(const Roll *a, const Roll *b) {
  const Shape *shape = &a->source->shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    const Extent sum = extent_add(a->shifts.dims[axis], b->shifts.dims[axis]);
    if (sum != 0 && sum != shape->dims[axis]) return false;
  }
  return true;
}

// Whether the node does the same to each pixel, in just its first inputs. Channels come last.
static bool works_on_pixels(const Node *node, int images) {
  const Shape *shape = &node_output(node, 0)->shape;
  // What is cut by other attributes knows where a pixel lies, as causal attention does.
  if (node_descriptor(node)->cut || !shape_equal(*shape, node_input(node, 0)->shape)) return false;
  for (int axis = 0; axis < shape->rank - 1; axis++) {
    if (shape->dims[axis] == 1) continue;
    if (!node_splits(node, axis)) return false;
    for (int slot = 0; slot < node->inputs.count; slot++) {
      if (!node_input(node, slot)) continue;
      const Reach reach = node_reach(node, axis, slot);
      if (reach.axis != (slot < images ? axis : ALL_OF_IT) || !reach_keeps_positions(&reach))
        return false;
    }
  }
  return true;
}

// Some models keep their pixels in one axis, and make an image of them only to roll it.
static bool only_regroups_pixels(const Node *node) {
  if (!node || node->primitive != PRIM_RESHAPE) return false;
  const Shape *from = &node_input(node, 0)->shape, *to = &node->as.shape;
  return from->rank && to->rank && from->dims[from->rank - 1] == to->dims[to->rank - 1];
}

// The result of rolling `x` in as many axes as are rolled before anything else reads it.
static Value *rolled_further(Value *x) {
  while (x->use_count == 2 && x->first_use->node->primitive == PRIM_SLICE) {
    const Node *concat = value_only_user(node_output(x->first_use->node, 0));
    if (!concat || concat->primitive != PRIM_CONCAT || !roll_making(node_output(concat, 0)).first)
      break;
    x = node_output(concat, 0);
  }
  return x;
}

static Value *build_like(Builder *b, const Node *node, Values first_inputs) {
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++)
    PUSH(b->graph->cx, &inputs,
         slot < first_inputs.count ? first_inputs.items[slot] : node_input(node, slot));
  b->origins = node->origins;
  return build_node(b, node->primitive, &node->as, inputs).items[0];
}

// Returns the roll of what a norm of `x` makes, or NULL.
static Value *rolled_norm(const Node *norm, const Value *x, Roll *out) {
  if (norm->outputs.count != 1 || node_input(norm, 0) != x || !works_on_pixels(norm, 1))
    return NULL;
  Value *image = node_output(norm, 0);
  if (only_regroups_pixels(value_only_user(image))) image = node_output(value_only_user(image), 0);
  Value *rolled = rolled_further(image);
  *out = roll_making(rolled);
  return out->first && out->source == image && out->shifts.dims[image->shape.rank - 1] == 0 ? rolled
                                                                                            : NULL;
}

// `sum` adds the image in `slot` to a result that has been rolled back.
static bool roll_the_stream(Graph *graph, Node *sum, int slot) {
  Value *x = node_input(sum, slot), *rolled_back = node_input(sum, 1 - slot);
  if (x->use_count != 2 || rolled_back->use_count != 1 ||
      !shape_equal(x->shape, rolled_back->shape))
    return false;
  if (only_regroups_pixels(rolled_back->producer)) rolled_back = value_lender(rolled_back);
  const Roll back = roll_making(rolled_back);
  Node *norm = (x->first_use->node == sum ? x->last_use : x->first_use)->node;
  Roll forth;
  Value *rolled = back.first && norm->parent == sum->parent ? rolled_norm(norm, x, &forth) : NULL;
  if (!rolled || !shape_equal(rolled->shape, rolled_back->shape) || !undoes(&forth, &back) ||
      !works_on_pixels(sum, 2))
    return false;

  Builder b = builder_at(graph, norm, "tile");
  b.origins = forth.first->origins;
  Value *stream = build_roll(&b, build_reshape(&b, x, rolled->shape), forth.shifts);
  Value *normed = build_like(&b, norm, VALUES(build_reshape(&b, stream, x->shape)));
  value_replace(rolled, build_reshape(&b, normed, rolled->shape));
  b = builder_at(graph, sum, "tile");
  Value *total =
      build_like(&b, sum, slot == 0 ? VALUES(stream, back.source) : VALUES(back.source, stream));
  total = build_reshape(&b, total, stream->shape); // a further input may have added axes of 1
  b.origins = back.first->origins;
  value_replace(node_output(sum, 0),
                build_reshape(&b, build_roll(&b, total, back.shifts), x->shape));
  remark(graph, REMARK_DONE, "tile", sum, "%s stays rolled from %s to %s", value_name(x),
         node_name(norm), node_name(sum));
  return true;
}

bool move_rolls(Graph *graph, const Target *target) {
  (void)target;
  bool changed = false;
  FOR_EACH_NODE (node, graph->body)
    if (node->primitive == PRIM_MAP && node->inputs.count >= 2)
      changed |= roll_the_stream(graph, node, 0) || roll_the_stream(graph, node, 1);
  graph_remove_dead(graph);
  if (changed) region_sort(graph, graph->body); // a sum need not have come after its norm
  return changed;
}
