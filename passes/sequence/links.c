// Along which axes a task can be cut, and where a band along each leads among its sources.
#include "ir/part.h"
#include "passes/sequence/describe.h"

static Hop hop_of(const Reach *reach) {
  return (Hop){reach->axis, extent_largest(reach->scale), extent_largest(reach->divisor),
               extent_least(reach->low), extent_largest(reach->high)};
}

// False where the link cannot go on through the view.
static bool link_extend(Link *link, const Node *view) {
  if (!node_splits(view, link->axis) || link->length == LONGEST_PATH) return false;
  const Reach reach = node_reach(view, link->axis, 0);
  link->axis = reach.axis;
  if (reach_keeps_positions(&reach)) return true;
  if (link->root_unit != 1 || (link->moves && extent_varies(reach.divisor))) return false;
  if (extent_varies(reach.divisor)) link->reader_unit = reach.divisor;
  if (extent_varies(reach.scale)) link->root_unit = reach.scale;
  link->varies |= extent_varies(reach.low);
  link->moves = true;
  link->path[link->length++] = hop_of(&reach);
  return true;
}

Link link_trace(const Sequence *s, const Value *value, Reach first) {
  Link link = {sequence_root(s, value),
               sequence_source(s, value),
               first.axis,
               hop_of(&first),
               .rows = first.axis < 0 ? 0 : extent_largest(value->shape.dims[first.axis]),
               .varies = extent_varies(first.low),
               .moves = !reach_keeps_positions(&first),
               .reader_unit = 1,
               .root_unit = 1};
  for (; link.axis != ALL_OF_IT; value = value_lender(value)) {
    link.varies |= extent_varies(value->shape.dims[link.axis]);
    if (!value_lender(value)) break;
    if (!value->producer || !link_extend(&link, value->producer)) link.axis = ALL_OF_IT;
  }
  return link;
}

Reach link_reach(const Task *task, int axis, int slot) {
  const Link *link = &task->links[axis][slot];
  const Hop *hop = &link->first;
  return link->index_slot ? (Reach){hop->axis, hop->scale, hop->divisor, hop->low, hop->high}
                          : node_reach(task->node, axis, slot);
}

Rows hop_rows(const Hop *hop, Rows output) {
  return (Rows){floor_div(output.first * hop->scale + hop->low, hop->divisor),
                floor_div((output.end - 1) * hop->scale + hop->high, hop->divisor) + 1};
}

Rows link_rows(const Link *link, Rows output) {
  Rows rows = hop_rows(&link->first, output);
  for (int i = 0; i < link->length; i++) rows = hop_rows(&link->path[i], rows);
  return rows;
}

static bool later_outputs_follow(const Node *node, int axis) {
  for (int i = 1; i < node->outputs.count; i++)
    if (node_output(node, i)->use_count && node_output_axis(node, axis, i) == UNSPLITTABLE)
      return false;
  return true;
}

// Packed weights are cut into parts that are each packed apart. Other readers would need a copy.
static bool can_cut_packed(const Sequence *s, const Value *weights, const Link *link) {
  return !s->trains && value_is_weight(weights) && weights->use_count == 1 && !link->varies;
}

static Link link_along(const Sequence *s, const Node *node, int axis, int slot) {
  const Value *input = node_operand(node, axis, slot);
  if (!input) return (Link){NO_ROOT, NO_TASK, ALL_OF_IT, {ALL_OF_IT}};
  Reach reach = node_reach(node, axis, slot);
  int index_slot = 0;
  if (slot == 0 && !axis_is_summed(axis)) find_indexed_window(node, axis, &reach, &index_slot);
  Link link = link_trace(s, input, reach);
  link.index_slot = index_slot;
  if (node->primitive == PRIM_CONCAT && axis == node->as.along.axis) {
    const Extent total = node_output(node, 0)->shape.dims[axis];
    link.is_minor = !extent_varies(total) && 2 * link.rows < extent_number(total);
  }
  return link;
}

static Link *links_along(const Sequence *s, Task *task, int axis) {
  const Node *node = task->node;
  if (!later_outputs_follow(node, axis) || (node_descriptor(node)->updates_input && !s->trains))
    return NULL;
  Link *links = NEW_ARRAY(s->graph->cx, Link, node->inputs.count);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    links[slot] = link_along(s, node, axis, slot);
    if (links[slot].first.axis == ALL_OF_IT || !task->needs.inputs[slot].packing) continue;
    if (!can_cut_packed(s, node_input(node, slot), &links[slot])) return NULL;
    task->weight_axes |= 1U << axis;
  }
  return links;
}

// A constraint that would leave fewer than two bands is dropped, and a chain just ends there.
static void coarsen(Task *task, int axis, int64_t grain) {
  const int64_t both = task->grains[axis] / greatest_divisor(task->grains[axis], grain) * grain;
  if (grain < task->rows[axis] && both < task->rows[axis]) task->grains[axis] = both;
}

static void inherit_grain(const Sequence *s, Task *task, int axis, const Link *link) {
  enum { COARSEST = 1 << 16 };
  int64_t scale = 1, divisor = 1;
  for (int i = -1; i < link->length; i++) {
    const Hop *hop = i < 0 ? &link->first : &link->path[i];
    if (max_i64(max_i64(scale, divisor), max_i64(hop->scale, hop->divisor)) > COARSEST) return;
    scale *= hop->scale, divisor *= hop->divisor;
    coarsen(task, axis, divisor / greatest_divisor(scale, divisor));
  }
  if (link->source == NO_TASK || link->axis == ALL_OF_IT || link->is_minor) return;
  const Task *source = &s->tasks.items[link->source];
  const int theirs = s->roots.items[link->root].cut_by[link->axis];
  if (theirs < 0 || source->grains[theirs] > COARSEST) return;
  divisor *= source->grains[theirs];
  coarsen(task, axis, divisor / greatest_divisor(scale, divisor));
  if (has_axis(source->column_axes, theirs)) task->column_axes |= 1U << axis;
}

static void find_grain(const Sequence *s, Task *task, int axis) {
  task->grains[axis] = 1;
  for (int slot = 0; task->links[axis] && slot < task->node->inputs.count; slot++)
    if (task->links[axis][slot].first.axis != ALL_OF_IT)
      inherit_grain(s, task, axis, &task->links[axis][slot]);
  if (!has_axis(task->weight_axes, axis)) return;
  task->column_axes |= 1U << axis;
  coarsen(task, axis, WIDEST_VECTOR);
}

static Extent unit_along(const Sequence *s, const Task *task, int axis) {
  Extent unit = 1;
  for (int slot = 0; task->links[axis] && slot < task->node->inputs.count && unit == 1; slot++) {
    const Link *link = &task->links[axis][slot];
    if (link->axis == ALL_OF_IT) continue;
    const bool inherits = !link->moves && link->source != NO_TASK;
    const int theirs = inherits ? s->roots.items[link->root].cut_by[link->axis] : UNSPLITTABLE;
    unit = theirs >= 0 ? s->tasks.items[link->source].units[theirs] : link->reader_unit;
  }
  return unit;
}

static void describe_axis(const Sequence *s, Task *task, int axis, Extent extent, bool splits) {
  task->links[axis] = splits ? links_along(s, task, axis) : NULL;
  task->units[axis] = unit_along(s, task, axis);
  task->extents[axis] = extent;
  task->rows[axis] = extent_largest(extent);
  find_grain(s, task, axis);
}

static void match_output_axes(Sequence *s, const Task *task) {
  for (int index = task->first_root; index < task->end_root; index++) {
    Root *root = &s->roots.items[index];
    for (int own = 0; own < MAX_RANK; own++) root->cut_by[own] = UNSPLITTABLE;
    for (int axis = 0; axis < MAX_RANK; axis++) {
      const int own =
          task->links[axis] ? node_output_axis(task->node, axis, root->value->slot) : UNSPLITTABLE;
      if (own >= 0) root->cut_by[own] = axis;
    }
  }
}

// Floats that are summed a band at a time round differently than in one go.
static Summation summation_to_cut(const Sequence *s, const Node *node) {
  const Summation sum = node_summation(s->graph->cx, node);
  if (s->trains) return sum.needs_finish ? (Summation){0} : sum;
  const bool is_exact =
      !dtype_is_float(node_output(node, 0)->type) || sum.combine == OP_MAX || sum.combine == OP_MIN;
  return is_exact || context_enabled(s->graph->cx, "sums") ? sum : (Summation){0};
}

void describe_axes(Sequence *s, Task *task) {
  const Node *node = task->node;
  if (node->outputs.count == 0) return;
  const Shape *shape = &node_output(node, 0)->shape;
  for (int axis = 0; axis < shape->rank; axis++)
    describe_axis(s, task, axis, shape->dims[axis], node_splits(node, axis));
  match_output_axes(s, task);
  const Summation sum = summation_to_cut(s, node);
  task->addend_slot = sum.addend_slot;
  task->needs_finish = sum.needs_finish;
  if (sum.terms.rank) task->combine = sum.addend_slot == NO_ADDEND ? sum.combine : OP_ADD;
  for (int i = 0; i < sum.terms.rank; i++) {
    const int axis = FIRST_SUMMED_AXIS + i;
    describe_axis(s, task, axis, sum.terms.dims[i],
                  sum.terms.dims[i] > 1 && node_reach(node, axis, 0).axis != UNSPLITTABLE);
  }
}
