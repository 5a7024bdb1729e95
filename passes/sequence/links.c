// Along which axes a task can be cut, and where a band along each leads among its sources.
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
    if (!link_extend(&link, value->producer)) link.axis = ALL_OF_IT;
  }
  if (!s->trains && value_root(value)->slot != 0) link.axis = ALL_OF_IT;
  return link;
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

static bool later_outputs_follow(const Sequence *s, const Node *node, int axis) {
  const bool carries_states = node_descriptor(node)->first_state_slot && axis == 0;
  for (int i = 1; i < node->outputs.count; i++)
    if (node_output(node, i)->use_count &&
        (!s->trains || carries_states || node_output_axis(node, axis, i) == UNSPLITTABLE))
      return false;
  return true;
}

// A kernel's packed weights cannot slide.
static Link *links_along(const Sequence *s, const Task *task, int axis) {
  const Node *node = task->node;
  if (!later_outputs_follow(s, node, axis) || (node_descriptor(node)->updates_input && !s->trains))
    return NULL;
  Link *links = NEW_ARRAY(s->graph->cx, Link, node->inputs.count);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_operand(node, axis, slot);
    links[slot] = input ? link_trace(s, input, node_reach(node, axis, slot))
                        : (Link){NO_ROOT, NO_TASK, ALL_OF_IT, {ALL_OF_IT}};
    if (links[slot].first.axis != ALL_OF_IT && task->needs.inputs[slot].packing) return NULL;
  }
  return links;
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

// Outside training, a result must have the same bits however it is tiled. The last task of a chain
// may still take its terms a band at a time, if their order does not matter.
static Summation summation_to_cut(const Sequence *s, const Node *node) {
  const Summation sum = node_summation(s->graph->cx, node);
  const bool is_exact =
      !dtype_is_float(node_output(node, 0)->type) || sum.combine == OP_MAX || sum.combine == OP_MIN;
  return s->trains || (is_exact && sum.addend_slot == NO_ADDEND) ? sum : (Summation){0};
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
  if (sum.terms.rank) task->combine = sum.addend_slot == NO_ADDEND ? sum.combine : OP_ADD;
  for (int i = 0; i < sum.terms.rank; i++) {
    const int axis = FIRST_SUMMED_AXIS + i;
    describe_axis(s, task, axis, sum.terms.dims[i],
                  sum.terms.dims[i] > 1 && node_reach(node, axis, 0).axis != UNSPLITTABLE);
  }
}
