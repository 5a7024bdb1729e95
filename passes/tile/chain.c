#include "passes/tile/chain.h"

static int64_t floor_div(int64_t a, int64_t b) { return -ceil_div(-a, b); }
static const Task *task_at(const Chain *chain, int index) {
  return &chain->sequence->tasks.items[index];
}
static const Value *output_of(const Chain *chain, int index) {
  return node_output(task_at(chain, index)->node, 0);
}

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
}

// A task that no later one in the chain reads keeps step with the last, along the likeliest axis.
static bool pace_unread(const Chain *chain, int index, Pace *out) {
  const Task *task = task_at(chain, index);
  if (task->node->outputs.count == 0) return false;
  const Shape own = output_of(chain, index)->shape, last = output_of(chain, chain->cut.last)->shape;
  const int64_t extent = last.dims[chain->cut.axis];
  int axis = own.rank == last.rank && task->links[chain->cut.axis] ? chain->cut.axis : ALL_OF_IT;
  for (int other = 0; other < own.rank; other++)
    if (task->links[other] && own.dims[other] == extent &&
        (axis == ALL_OF_IT || own.dims[axis] != extent))
      axis = other;
  if (axis == ALL_OF_IT) return false;
  const double rate = (double)chain->cut.rows * (double)own.dims[axis] / (double)extent;
  *out = (Pace){UNREAD, axis, max_i64((int64_t)(rate + 0.5), 1), .last_reader = index};
  return true;
}

// The rows of the input for each trip, or 0 where they are not a whole number.
static int64_t rate_through(const Reach *reach, int64_t rate) {
  return rate * reach->scale % reach->divisor ? 0 : rate * reach->scale / reach->divisor;
}

static void want(Chain *chain, const Link *link, const Pace *reader, int reader_index) {
  int64_t rate = link->axis == ALL_OF_IT ? 0 : rate_through(&link->first, reader->rate);
  for (int i = 0; i < link->length; i++) rate = rate_through(&link->path[i], rate);
  // The rows before `lead` reach up to one end, and those from it on reach down to the other.
  const Range edge = rate ? link_range(link, (Range){reader->lead, reader->lead}) : (Range){0};
  Pace *pace = &chain->paces[link->source];
  if (pace->read == UNREAD) {
    *pace = (Pace){IN_BANDS, link->axis, rate, edge.end, edge.first, reader_index};
    PUSH(chain->sequence->graph->cx, &chain->sources, link->source);
  }
  if (rate == 0 || rate != pace->rate || link->axis != pace->axis) pace->read = OTHERWISE;
  pace->lead = max_i64(pace->lead, edge.end);
  pace->keep = min_i64(pace->keep, edge.first);
}

// Narrows the steady trips to those whose band, given for trip 1, lies within the extent.
static void stay_within(Chain *chain, Range band, int64_t rate, int64_t extent) {
  chain->first_steady = max_i64(chain->first_steady, 1 + ceil_div(-band.first, rate));
  chain->last_steady = min_i64(chain->last_steady, 1 + floor_div(extent - band.end, rate));
}

bool chain_grow(Chain *chain) {
  const int index = chain->cut.first - 1;
  if (index < 0) return false;
  const Task *task = task_at(chain, index);
  Pace *pace = &chain->paces[index];
  if (pace->read == OTHERWISE || (pace->read == UNREAD && !pace_unread(chain, index, pace)))
    return false;
  const Link *links = task->links[pace->axis];
  if (!links) return false;

  const int64_t extent = output_of(chain, index)->shape.dims[pace->axis];
  const Range band = {pace->lead, pace->lead + pace->rate};
  stay_within(chain, band, pace->rate, extent);
  chain->first_trip = min_i64(chain->first_trip, floor_div(-pace->lead, pace->rate) + 1);
  chain->last_trip = max_i64(chain->last_trip, ceil_div(extent - pace->lead, pace->rate));
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Link *link = &links[slot];
    if (link->source != NO_TASK) want(chain, link, pace, index);
    if (link->first.axis == ALL_OF_IT) continue;
    const int64_t rate = rate_through(&link->first, pace->rate);
    if (rate == 0) return false;
    stay_within(chain, reach_range(&link->first, band), rate,
                node_input(task->node, slot)->shape.dims[link->first.axis]);
  }
  chain->cut.first = index;
  return true;
}

int64_t chain_looped_trips(const Chain *chain) {
  const int64_t steady = chain->last_steady - chain->first_steady + 1;
  return steady > 1 ? steady : 0;
}

// The shape without its axes of extent 1, and with the tiled one marked by its sign.
static Shape outline_of(const Value *value, int tiled_axis) {
  Shape outline = {0};
  for (int axis = 0; axis < value->shape.rank; axis++)
    if (value->shape.dims[axis] > 1)
      outline.dims[outline.rank++] =
          axis == tiled_axis ? -value->shape.dims[axis] : value->shape.dims[axis];
  return outline;
}

int chain_overwrites(const Chain *chain) {
  const Cut *cut = &chain->cut;
  const Value *result = output_of(chain, cut->last);
  for (int i = 0; i < chain->sources.count; i++) {
    const int source = chain->sources.items[i];
    const Pace *pace = &chain->paces[source];
    if (source < cut->first && !chain_exports(chain, source) && pace->read == IN_BANDS &&
        pace->rate == cut->rows && pace->keep >= 0 &&
        output_of(chain, source)->type == result->type &&
        shape_equal(outline_of(output_of(chain, source), pace->axis),
                    outline_of(result, cut->axis)))
      return source;
  }
  return NO_TASK;
}

static int64_t row_bytes(const Chain *chain, int index) {
  const Value *output = output_of(chain, index);
  return value_bytes(output) / output->shape.dims[chain->paces[index].axis];
}

static int64_t held_bytes(const Chain *chain, int index) {
  const Pace *pace = &chain->paces[index];
  return max_i64(0, pace->lead - pace->keep) * row_bytes(chain, index);
}

// A band and the rows held before it, unless the band is made straight in the whole tensor.
static int64_t window_bytes(const Chain *chain, int index, bool overwrites) {
  const int64_t held = held_bytes(chain, index);
  if (held == 0 && chain_exports(chain, index) && !(overwrites && index == chain->cut.last))
    return 0;
  return held + chain->paces[index].rate * row_bytes(chain, index);
}

// The most bytes of windows and workspace alive within one trip.
static int64_t trip_peak(const Chain *chain, bool overwrites) {
  int64_t freed[LONGEST_CHAIN] = {0}, live = 0, peak = 0;
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    const Task *task = task_at(chain, index);
    const int64_t window = window_bytes(chain, index, overwrites),
                  dying = freed[index - chain->cut.first];
    const bool in_place =
        task->peak < task->live_before + task->bytes && held_bytes(chain, index) == 0;
    peak = max_i64(peak, live + window - (in_place ? min_i64(window, dying) : 0) +
                             task->needs.least_workspace);
    freed[chain->paces[index].last_reader - chain->cut.first] += window;
    live += window - freed[index - chain->cut.first];
  }
  return peak;
}

void chain_estimate(const Chain *chain, int64_t *out_peak, double *out_ns) {
  const Speeds *speeds = &chain->sequence->target->speeds;
  const int overwritten = chain_overwrites(chain);
  int64_t wholes = task_at(chain, chain->cut.first)->live_before,
          working = trip_peak(chain, overwritten != NO_TASK), weights = 0;
  if (overwritten != NO_TASK) wholes -= task_at(chain, overwritten)->bytes;
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    if (chain_exports(chain, index)) wholes += task_at(chain, index)->bytes;
    working += held_bytes(chain, index);
    weights += task_weight_bytes(task_at(chain, index));
  }
  *out_peak = wholes + working;

  double ns = transfer_ns(speeds, (double)weights, INT64_MAX);
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    const Task *task = task_at(chain, index);
    const Pace *pace = &chain->paces[index];
    const int64_t extent = output_of(chain, index)->shape.dims[pace->axis],
                  held = held_bytes(chain, index);
    const double trips =
        (double)(ceil_div(extent - pace->lead, pace->rate) - floor_div(-pace->lead, pace->rate));
    ns += trips * task_ns(chain->sequence, task, 1 / trips, working);
    ns += (trips - 1) * transfer_ns(speeds, (double)task_weight_bytes(task), working + weights);
    if (held) ns += trips * 2 * (speeds->step_ns + transfer_ns(speeds, 2 * (double)held, working));
  }
  *out_ns = ns;
}
