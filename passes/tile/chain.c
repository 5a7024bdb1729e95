// Works out a chain's timetable (see chain.h), adding one task at a time from the last backwards:
//
//   its pace      is known, since all its readers in the chain have joined before it
//   the trips     widen to cover its rows, and the steady ones narrow to where its band is whole
//   its sources   learn the pace that it asks of them, through its reach and any views
//
// A source that two readers ask different rates or axes of cannot join, and so ends the chain.
#include "passes/tile/chain.h"

Chain chain_new(const Sequence *sequence) {
  return (Chain){sequence, .paces = NEW_ARRAY(sequence->graph->cx, Pace, sequence->tasks.count)};
}

void chain_restart(Chain *chain, int last, int axis, int64_t rows) {
  for (int i = 0; i < chain->sources.count; i++)
    chain->paces[chain->sources.items[i]].read = UNREAD;
  chain->sources.count = 0;
  chain->cut = (Cut){last + 1, last, axis, rows};
  chain->first_trip = chain->last_steady = INT64_MAX / 2;
  chain->last_trip = chain->first_steady = INT64_MIN / 2;
  chain->varies = false;
}

// The last task's axis if this one has it too, unless only another is as long. Or else ALL_OF_IT.
static int likeliest_axis(const Chain *chain, int index) {
  const Task *task = chain_task(chain, index);
  const Shape own = chain_output(chain, index)->shape,
              last = chain_output(chain, chain->cut.last)->shape;
  const Extent extent = last.dims[chain->cut.axis];
  const bool has_same = own.rank == last.rank && task->links[chain->cut.axis];
  if (has_same && own.dims[chain->cut.axis] == extent) return chain->cut.axis;
  for (int axis = 0; axis < own.rank; axis++)
    if (task->links[axis] && own.dims[axis] == extent) return axis;
  return has_same ? chain->cut.axis : ALL_OF_IT;
}

// A task that no later one in the chain reads takes about as many trips as the last.
static bool pace_unread(const Chain *chain, int index, Pace *out) {
  if (chain_task(chain, index)->node->outputs.count == 0) return false;
  const int axis = likeliest_axis(chain, index);
  if (axis == ALL_OF_IT) return false;
  const double rate = (double)chain->cut.rows * (double)chain_task(chain, index)->rows[axis] /
                      (double)chain_task(chain, chain->cut.last)->rows[chain->cut.axis];
  *out = (Pace){UNREAD, axis, max_i64((int64_t)(rate + 0.5), 1), .last_reader = index,
                .unit = chain_task(chain, index)->units[axis]};
  if (out->rate % extent_largest(out->unit)) out->unit = 1;
  return true;
}

// The rate of the root at the end of a link. It is 0 where that is read whole, or is a fraction.
static int64_t rate_at_source(const Link *link, int64_t rate) {
  if (link->axis == ALL_OF_IT) return 0;
  rate = hop_rate(&link->first, rate);
  for (int i = 0; i < link->length; i++) rate = hop_rate(&link->path[i], rate);
  return rate;
}

// What one reader would have its source do. After trip 0 the reader stands at its own lead. The
// source must have made all that the row before reads, and must keep all that the row after will.
static Pace pace_asked(const Link *link, const Pace *reader, int reader_index) {
  Pace asked = {OTHERWISE, link->axis, rate_at_source(link, reader->rate),
                .last_reader = reader_index, .unit = link->moves ? link->root_unit : reader->unit};
  if (asked.rate == 0 || (link->moves && link->reader_unit != reader->unit)) return asked;
  asked.read = IN_BANDS;
  asked.lead = link_rows(link, (Rows){reader->lead - 1, reader->lead}).end;
  asked.keep = link_rows(link, (Rows){reader->lead, reader->lead + 1}).first;
  return asked;
}

// A source serves all its readers if they agree on its axis and rate: it runs ahead for the most
// eager, and keeps rows for the slowest. The first to ask is the last to run.
static void ask_of_source(Chain *chain, int source, Pace asked) {
  Pace *pace = &chain->paces[source];
  if (pace->read == UNREAD) {
    *pace = asked;
    PUSH(chain->sequence->graph->cx, &chain->sources, source);
    return;
  }
  if (asked.rate != pace->rate || asked.axis != pace->axis || asked.unit != pace->unit)
    pace->read = OTHERWISE;
  pace->lead = max_i64(pace->lead, asked.lead);
  pace->keep = min_i64(pace->keep, asked.keep);
}

// Widens the trips to all those on which the task makes any of its rows.
static void cover_rows(Chain *chain, const Pace *pace, int64_t extent) {
  chain->first_trip = min_i64(chain->first_trip, floor_div(-pace->lead, pace->rate) + 1);
  chain->last_trip = max_i64(chain->last_trip, ceil_div(extent - pace->lead, pace->rate));
}

// Narrows the steady trips to those whose band, given for trip 1, lies within the extent.
static void stay_within(Chain *chain, Rows band, int64_t rate, int64_t extent) {
  chain->first_steady = max_i64(chain->first_steady, 1 + ceil_div(-band.first, rate));
  chain->last_steady = min_i64(chain->last_steady, 1 + floor_div(extent - band.end, rate));
}

bool chain_grow(Chain *chain) {
  const int index = chain->cut.first - 1;
  if (index < 0) return false;
  const Task *task = chain_task(chain, index);
  Pace *pace = &chain->paces[index];
  if (pace->read == OTHERWISE || (pace->read == UNREAD && !pace_unread(chain, index, pace)))
    return false;
  const Link *links = task->links[pace->axis];
  if (!links) return false;
  const Extent real_extent = chain_output(chain, index)->shape.dims[pace->axis];
  if (pace->unit != 1 && !extent_divides(pace->unit, real_extent, NULL)) return false;

  const int64_t extent = task->rows[pace->axis];
  const Rows band = {pace->lead, pace->lead + pace->rate};
  chain->varies |= extent_varies(real_extent);
  cover_rows(chain, pace, extent);
  stay_within(chain, band, pace->rate, extent);
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Link *link = &links[slot];
    if (link->source != NO_TASK) ask_of_source(chain, link->source, pace_asked(link, pace, index));
    if (link->first.axis == ALL_OF_IT) continue;
    const int64_t rate = hop_rate(&link->first, pace->rate);
    if (rate == 0) return false;
    chain->varies |= link->varies;
    stay_within(chain, hop_rows(&link->first, band), rate,
                extent_largest(node_input(task->node, slot)->shape.dims[link->first.axis]));
  }
  chain->cut.first = index;
  return true;
}

int64_t chain_looped_trips(const Chain *chain) {
  if (chain->varies) return chain_trips(chain);
  const int64_t steady = chain->last_steady - chain->first_steady + 1;
  return steady > 1 ? steady : 0;
}

// The shape without its axes of extent 1, and with the tiled one marked by its sign.
static Shape outline_of(const Value *value, int tiled_axis) {
  Shape outline = {0};
  for (int axis = 0; axis < value->shape.rank; axis++)
    if (value->shape.dims[axis] > 1)
      outline.dims[outline.rank++] =
          axis == tiled_axis ? extent_negate(value->shape.dims[axis]) : value->shape.dims[axis];
  return outline;
}

int chain_overwrites(const Chain *chain) {
  const Cut *cut = &chain->cut;
  const Value *result = chain_output(chain, cut->last);
  for (int i = 0; i < chain->sources.count; i++) {
    const int source = chain->sources.items[i];
    const Pace *pace = &chain->paces[source];
    if (source < cut->first && !chain_exports(chain, source) && pace->read == IN_BANDS &&
        pace->rate == cut->rows && pace->unit == chain->paces[cut->last].unit && pace->keep >= 0 &&
        chain_output(chain, source)->type == result->type &&
        shape_equal(outline_of(chain_output(chain, source), pace->axis),
                    outline_of(result, cut->axis)))
      return source;
  }
  return NO_TASK;
}
