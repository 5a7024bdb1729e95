// The pace of a task that is about to join a chain. Its readers have joined before it, and it does
// what they ask. One without readers there keeps up with the last task.
#include "ir/narrow.h"
#include "passes/tile/chain.h"

// The rate of the root at the end of a link. It is 0 where that is read whole, or is a fraction.
static int64_t rate_at_source(const Link *link, int64_t rate) {
  if (link->axis == ALL_OF_IT) return 0;
  rate = hop_rate(&link->first, rate);
  for (int i = 0; i < link->length; i++) rate = hop_rate(&link->path[i], rate);
  return rate;
}

// After trip 0 the reader stands at its own lead. The
// source must have made all that the row before reads, and must keep all that the row after will.
Pace pace_asked(const Link *link, const Pace *reader, int reader_index) {
  Pace asked = {OTHERWISE, link->axis, rate_at_source(link, reader->rate),
                .last_reader = reader_index, .unit = link->moves ? link->root_unit : reader->unit};
  if (asked.rate == 0 || (link->moves && link->reader_unit != reader->unit)) return asked;
  asked.read = IN_BANDS;
  asked.lead = link_rows(link, (Rows){reader->lead - 1, reader->lead}).end;
  asked.keep = link_rows(link, (Rows){reader->resume, reader->resume + 1}).first;
  return asked;
}

// The last task's axis if this one has it too, unless only another is as long. Or else ALL_OF_IT.
static int likeliest_axis(const Chain *chain, int index) {
  const Task *task = chain_task(chain, index);
  if (axis_is_summed(chain->cut.axis))
    return index == chain->cut.last ? chain->cut.axis : ALL_OF_IT;
  const Shape own = chain_output(chain, index)->shape,
              last = chain_output(chain, chain->cut.last)->shape;
  const Extent extent = last.dims[chain->cut.axis];
  const bool has_same = own.rank == last.rank && task->links[chain->cut.axis];
  if (has_same && own.dims[chain->cut.axis] == extent) return chain->cut.axis;
  for (int axis = 0; axis < own.rank; axis++)
    if (task->links[axis] && own.dims[axis] == extent) return axis;
  return has_same ? chain->cut.axis : ALL_OF_IT;
}

// A weight's update waits for the loss, so it would hold back all that the loss is made from.
static int axis_of_family(const Chain *chain, int index, int first_axis) {
  const Task *task = chain_task(chain, index), *last = chain_task(chain, chain->cut.last);
  if (task == last) return chain->cut.axis;
  if (task->node->phase == PHASE_UPDATE && last->node->phase != PHASE_UPDATE) return ALL_OF_IT;
  const int family = chain_root(chain, last->first_root)->families[chain->cut.axis];
  for (int axis = first_axis; axis < CUT_AXES; axis++)
    if (task->links[axis] && chain_root(chain, task->first_root)->families[axis] == family)
      return axis;
  return ALL_OF_IT;
}

// The axis along which it reads a source as the members do, as a minimum beside a maximum; or else
// ALL_OF_IT.
static int axis_of_shared_source(const Chain *chain, const Task *task) {
  for (int axis = 0; axis < CUT_AXES; axis++)
    for (int slot = 0; task->links[axis] && slot < task->node->inputs.count; slot++) {
      const Link *link = &task->links[axis][slot];
      const Pace *theirs = link->source == NO_TASK ? NULL : root_pace(chain, link->root);
      if (theirs && !link->moves && theirs->read == IN_BANDS && theirs->axis == link->axis)
        return axis;
    }
  return ALL_OF_IT;
}

// It takes about as many trips as the last.
static Pace pace_in_step(const Chain *chain, int index, int axis) {
  const double rate = (double)chain->cut.rows * (double)chain_task(chain, index)->rows[axis] /
                      (double)chain_task(chain, chain->cut.last)->rows[chain->cut.axis];
  Pace pace = {UNREAD, axis, max_i64((int64_t)(rate + 0.5), 1), .last_reader = index,
               .unit = chain_task(chain, index)->units[axis]};
  if (pace.rate % extent_largest(pace.unit)) pace.unit = 1;
  return pace;
}

// Reading a source's rows just as they are made adds nothing to its halo.
static void fall_in_with_sources(const Chain *chain, const Task *task, Pace *pace) {
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Link *link = &task->links[pace->axis][slot];
    if (link->source == NO_TASK || link->moves) continue;
    const Pace *theirs = root_pace(chain, link->root);
    if (theirs->read != IN_BANDS || theirs->axis != link->axis) continue;
    pace->rate = theirs->rate;
    pace->unit = theirs->unit;
    pace->lead = pace->keep = theirs->lead;
  }
}

// Whether the task would keep a source out of the chain, by asking what that cannot give.
static bool shuts_out_a_source(const Chain *chain, int index, const Pace *pace) {
  const Task *task = chain_task(chain, index);
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Link *link = &task->links[pace->axis][slot];
    if (link->source == NO_TASK) continue;
    const Pace *theirs = root_pace(chain, link->root), asked = pace_asked(link, pace, index);
    if (theirs->read == IN_BANDS && (asked.read != IN_BANDS || !paces_agree(theirs, &asked)))
      return true;
    if (asked.read != IN_BANDS && link->first.axis != ALL_OF_IT && index != chain->cut.last &&
        chain_root(chain, link->root)->bytes >= value_bytes(node_input(task->node, slot)))
      return true;
  }
  return false;
}

static bool pace_unread(const Chain *chain, int index, bool must_sum, Pace *out) {
  const bool trains = chain->sequence->trains;
  int axis = trains ? axis_of_family(chain, index, must_sum ? FIRST_SUMMED_AXIS : 0)
                    : likeliest_axis(chain, index);
  const bool follows_last = !trains && axis != ALL_OF_IT;
  if (!trains && !follows_last) axis = axis_of_shared_source(chain, chain_task(chain, index));
  if (axis == ALL_OF_IT) return false;
  *out = pace_in_step(chain, index, axis);
  if (follows_last) return true;
  fall_in_with_sources(chain, chain_task(chain, index), out);
  return !shuts_out_a_source(chain, index, out);
}

// The readers of all its outputs must agree.
static bool pace_for_readers(const Chain *chain, const Task *task, Pace *out) {
  FOR_EACH_ROOT (root, task) {
    Pace asked = *root_pace(chain, root);
    if (chain->demands[root].read_before || asked.read == OTHERWISE) return false;
    if (asked.read != IN_BANDS) continue;
    asked.axis = chain_root(chain, root)->cut_by[asked.axis];
    if (asked.axis == UNSPLITTABLE || (out->read == IN_BANDS && !paces_agree(out, &asked)))
      return false;
    if (out->read == IN_BANDS) {
      asked.lead = max_i64(asked.lead, out->lead);
      asked.keep = min_i64(asked.keep, out->keep);
    }
    *out = asked;
  }
  return true;
}

// If a unit may be empty and their count negative, no formula shows that the bands' rows agree.
static bool has_whole_units(const Pace *pace) {
  Extent count;
  return pace->unit == 1 || (extent_divides(pace->unit, pace->extent, &count) &&
                             (extent_least(pace->unit) > 0 || extent_least(count) >= 0));
}

bool pace_to_join(const Chain *chain, Pace *out) {
  const int index = chain->cut.first - 1;
  const Task *task = chain_task(chain, index);
  *out = (Pace){UNREAD};
  if (task->node->outputs.count == 0 || !pace_for_readers(chain, task, out)) return false;
  const bool is_addend = member_pace(chain, index)->read == AS_ADDEND;
  if (is_addend && task->node->outputs.count > 1) return false;
  if (out->read == UNREAD && !pace_unread(chain, index, is_addend, out)) return false;
  const Link *links = task->links[out->axis];
  if (!links) return false;
  out->extent = task->extents[out->axis];
  out->resume = chain->cut.overlaps ? min_i64(out->keep, out->lead) : out->lead;
  if (has_axis(task->weight_axes, out->axis) && out->rate % WIDEST_VECTOR) return false;
  // The blocks of narrow weights start where the terms do.
  if (pace_is_total(out) && node_is_narrow_product(task->node) && out->lead != 0) return false;
  for (int slot = 0; slot < task->node->inputs.count; slot++)
    if (link_is_cut(&links[slot], out->rate) && hop_rate(&links[slot].first, out->rate) == 0)
      return false;
  return has_whole_units(out);
}
