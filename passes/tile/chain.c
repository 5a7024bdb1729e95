// Works out a chain's timetable (see chain.h), adding one task at a time from the last backwards:
//
//   its pace      is known, since all its readers in the chain have joined before it
//   the trips     widen to cover its rows, and the steady ones narrow to where its band is whole
//   its sources   learn the pace that it asks of them, through its reach and any views
//
// A source that two readers ask different rates or axes of cannot join. That ends the chain, unless
// the task can be moved out of the way.
#include "passes/tile/chain.h"

#include "passes/tile/cost.h"

Chain chain_new(const Sequence *sequence) {
  Context *cx = sequence->graph->cx;
  const int tasks = sequence->tasks.count;
  return (Chain){sequence, .demands = NEW_ARRAY(cx, Demand, sequence->roots.count),
                 .roles = NEW_ARRAY(cx, Role, tasks),
                 .scratch = {NEW_ARRAY(cx, int64_t, tasks + 1), NEW_ARRAY(cx, int64_t, tasks + 1)}};
}

void chain_restart(Chain *chain, Cut cut) {
  cut.first = cut.last + 1;
  for (int i = 0; i < chain->sources.count; i++)
    chain->demands[chain->sources.items[i]] = (Demand){0};
  *chain = (Chain){chain->sequence,
                   cut,
                   chain->demands,
                   chain->roles,
                   {chain->sources.items, 0, chain->sources.capacity},
                   .first_trip = INT64_MAX / 2,
                   .last_trip = INT64_MIN / 2,
                   .first_steady = INT64_MIN / 2,
                   .last_steady = INT64_MAX / 2,
                   .totals_begun = INT64_MIN / 2,
                   .scratch = {chain->scratch[0], chain->scratch[1]}};
}

static bool is_demanded(const Demand *demand) {
  return demand->pace.read != UNREAD || demand->read_before || demand->read_after;
}

static Demand *demand_of(Chain *chain, int root) {
  if (!is_demanded(&chain->demands[root])) PUSH(chain->sequence->graph->cx, &chain->sources, root);
  return &chain->demands[root];
}

// A source serves all its readers if they agree on its axis and rate: it runs ahead for the most
// eager, and keeps rows for the slowest. The first to ask is the last to run.
static void ask_of_source(Chain *chain, int root, Pace asked) {
  Pace *pace = &demand_of(chain, root)->pace;
  if (pace->read == UNREAD) {
    *pace = asked;
    return;
  }
  if (asked.read != IN_BANDS || !paces_agree(&asked, pace)) pace->read = OTHERWISE;
  pace->lead = max_i64(pace->lead, asked.lead);
  pace->keep = min_i64(pace->keep, asked.keep);
}

static int64_t first_trip_at(const Pace *pace) { return floor_div(-pace->resume, pace->rate) + 1; }

// Widens the trips to all those on which the task makes any of its rows.
static void cover_rows(Chain *chain, const Pace *pace, int64_t extent) {
  chain->first_trip = min_i64(chain->first_trip, first_trip_at(pace));
  chain->last_trip = max_i64(chain->last_trip, ceil_div(extent - pace->lead, pace->rate));
}

// Narrows the steady trips to those whose band, given for trip 1, lies within the extent.
static void stay_within(Chain *chain, Rows band, int64_t rate, int64_t extent) {
  chain->first_steady = max_i64(chain->first_steady, 1 + ceil_div(-band.first, rate));
  chain->last_steady = min_i64(chain->last_steady, 1 + floor_div(extent - band.end, rate));
}

// A sum that only starts another, as the gradients of a shared weight do, can share its total.
static bool may_share_total(const Chain *chain, const Task *task, const Pace *pace, int slot) {
  if (!axis_is_summed(pace->axis) || slot != task->addend_slot) return false;
  const Value *addend = node_input(task->node, slot);
  const int source = task->links[pace->axis][slot].source;
  return source != NO_TASK && addend->use_count == 1 && !value_lender(addend) &&
         chain_task(chain, source)->combine == OP_ADD && chain->sequence->trains;
}

// The steady trips pass a minor part by, so they cannot make it.
static void ask_through(Chain *chain, int index, const Pace *pace, int slot) {
  const Task *task = chain_task(chain, index);
  const Link *link = &task->links[pace->axis][slot];
  Pace asked = pace_asked(link, pace, index);
  if (may_share_total(chain, task, pace, slot)) asked.read = AS_ADDEND;
  if (link->is_minor) asked.read = OTHERWISE;
  const bool starts_total = pace_is_total(pace) && slot == task->addend_slot;
  if (starts_total && asked.read != AS_ADDEND && !chain->sequence->trains)
    demand_of(chain, link->root)->read_before = true;
  else
    ask_of_source(chain, link->root, asked);
}

static void ask_of_sources(Chain *chain, int index, const Pace *pace) {
  const Task *task = chain_task(chain, index);
  const Rows band = {pace->resume, pace->lead + pace->rate};
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Link *link = &task->links[pace->axis][slot];
    if (link->root != NO_ROOT) ask_through(chain, index, pace, slot);
    if (!link_is_cut(link, pace->rate)) continue;
    chain->varies |= link->varies;
    if (link->is_minor) continue;
    stay_within(chain, hop_rows(&link->first, band), hop_rate(&link->first, pace->rate),
                link->rows);
  }
}

static void set_pace_of_output(Chain *chain, int root, Pace made) {
  const Root *output = chain_root(chain, root);
  const Task *task = chain_task(chain, output->maker);
  Pace *pace = &chain->demands[root].pace;
  const bool is_read = pace->read != UNREAD;
  made.read = pace->read;
  made.keep = pace->read == IN_BANDS ? pace->keep : made.resume;
  made.last_reader = is_read ? pace->last_reader : output->maker;
  const int64_t rows = task->rows[made.axis];
  const int own = node_output_axis(task->node, made.axis, output->value->slot);
  made.row_bytes = own >= 0 ? output->full_bytes / max_i64(rows, 1) : 0;
  if (root != task->first_root) made.axis = own >= 0 ? own : FIRST_SUMMED_AXIS;
  *pace = made;
  if (chain_exports(chain, root)) chain->added_bytes += output->bytes;
  chain->has_halos |= made.lead != 0 || made.keep < 0;
  if (own != SUMMED_OVER) return;
  chain->sums = true;
  chain->totals_begun = max_i64(chain->totals_begun, first_trip_at(pace));
  const bool has_addend = axis_is_summed(member_pace(chain, output->maker)->axis) &&
                          task->addend_slot != NO_ADDEND &&
                          node_input(task->node, task->addend_slot);
  if (!has_addend) chain->zeroed_bytes += output->full_bytes;
}

bool runs_in_time(const Task *task, const Pace *pace) {
  return node_descriptor(task->node)->first_state_slot && pace->axis == 0;
}

// False if an earlier member runs the other way.
static bool take_direction(Chain *chain, const Task *task, const Pace *pace) {
  if (!runs_in_time(task, pace)) return true;
  const bool backwards = node_descriptor(task->node)->runs_backwards(task->node);
  if (chain->direction == (backwards ? FORWARDS : BACKWARDS)) return false;
  chain->direction = backwards ? BACKWARDS : FORWARDS;
  return true;
}

// A formula knows only the trip of the outermost loop.
static bool is_within_a_loop(const Region *region) {
  return region->owner && (node_is_loop(region->owner) || is_within_a_loop(region->owner->parent));
}

static bool cuts_groups(const Node *node, int axis) {
  const bool is_conv = node->primitive == PRIM_CONV || node->primitive == PRIM_NARROW_CONV;
  return is_conv && axis == 1 && node->as.conv.groups > 1;
}

// Along an axis that varies, a task that waits for others makes empty bands, and libraries refuse
// sums of no terms. Overlapping bands would count terms and ticks twice.
static bool is_workable(const Chain *chain) {
  if (chain->cut.overlaps && ((chain->sums && chain->has_halos) || chain->direction != EITHER_WAY))
    return false;
  if (chain->varies && (chain->needs_fixed_bands || is_within_a_loop(chain->sequence->region)))
    return false;
  return !(chain->varies && chain->sums && chain->runs_ahead) &&
         !(chain->direction == BACKWARDS && chain->has_halos);
}

static bool add_member(Chain *chain, int index, const Pace *pace) {
  const Task *task = chain_task(chain, index);
  const int64_t rows = task->rows[pace->axis];
  chain->roles[index] = MEMBER;
  chain->members++;
  chain->largest_bytes = max_i64(chain->largest_bytes, (int64_t)task->work.moved_bytes / 2);
  chain->varies |= extent_varies(pace->extent);
  chain->needs_fixed_bands |=
      has_axis(task->weight_axes, pace->axis) || cuts_groups(task->node, pace->axis);
  chain->runs_ahead |= pace->lead != 0;
  chain->cuts_weights |= has_axis(task->weight_axes, pace->axis);
  if (!chain->cut.overlaps || chain_exports(chain, task->first_root) ||
      task->node->outputs.count > 1 || index == chain->cut.last)
    cover_rows(chain, pace, rows);
  stay_within(chain, (Rows){pace->resume, pace->lead + pace->rate}, pace->rate, rows);
  FOR_EACH_ROOT (root, task) set_pace_of_output(chain, root, *pace);
  ask_of_sources(chain, index, pace);
  return take_direction(chain, task, pace) && is_workable(chain);
}

// A large tensor that is made whole gains nothing from a chain that goes on past it.
static bool move_aside(Chain *chain, int index) {
  enum { MOST_HEAVY_AFTER = 4 };
  const Task *task = chain_task(chain, index);
  const Node *node = task->node;
  if (index == chain->cut.last || node->regions[0] || node_measures(node)) return false;
  bool is_needed = false;
  FOR_EACH_ROOT (root, task)
    is_needed |= root_pace(chain, root)->read != UNREAD || chain->demands[root].read_before;
  if (task->bytes * 2 > chain->largest_bytes && node->phase != PHASE_UPDATE &&
      (is_needed || ++chain->heavy_bystanders > MOST_HEAVY_AFTER))
    return false;
  chain->roles[index] = is_needed ? MOVED_BEFORE : MOVED_AFTER;
  chain->bystanders_ns += whole_task_ns(chain->sequence, task);
  if (is_needed) chain->added_bytes += task->bytes;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    const int root = input ? sequence_root(chain->sequence, input) : NO_ROOT;
    if (root == NO_ROOT) continue;
    Demand *demand = demand_of(chain, root);
    *(is_needed ? &demand->read_before : &demand->read_after) = true;
  }
  return true;
}

bool chain_grow(Chain *chain) {
  enum { MOST_BYSTANDERS = 64 }; // in a row, outside training
  const int earliest =
      chain->sequence->trains ? 0 : (int)max_i64(chain->cut.first - MOST_BYSTANDERS, 0);
  for (int index = chain->cut.first - 1; index >= earliest; index--) {
    Pace pace;
    const bool joins = pace_to_join(chain, &pace);
    if (!(joins ? add_member(chain, index, &pace) : move_aside(chain, index))) return false;
    const Task *task = chain_task(chain, index);
    chain->cut.first = index;
    chain->untiled.peak = max_i64(chain->untiled.peak, task->peak);
    chain->untiled.ns += whole_task_ns(chain->sequence, task);
    if (joins) return true;
  }
  return false;
}

bool chain_grow_to(Chain *chain, Cut cut) {
  chain_restart(chain, cut);
  while (chain->cut.first > cut.first)
    if (!chain_grow(chain)) return false;
  return chain->cut.first == cut.first;
}

// A loop's totals must start from zeros, unless their first trip is written out before it. That
// doubles the code, so it is done for short chains whose zeros would take a while.
int64_t chain_first_steady(const Chain *chain) {
  enum { MOST_MEMBERS_TWICE = 48 };
  static const double NEGLIGIBLE = 0.01;
  const double zeros_ns =
      transfer_ns(&chain->sequence->target->speeds, 2 * (double)chain->zeroed_bytes, INT64_MAX);
  if (chain->members > MOST_MEMBERS_TWICE || chain->direction == BACKWARDS ||
      zeros_ns <= NEGLIGIBLE * (chain->untiled.ns - chain->bystanders_ns))
    return chain->first_steady;
  return max_i64(chain->first_steady, chain->totals_begun + 1);
}

// Panes leave the one loop that formulas can know to the chains within them.
int64_t chain_looped_trips(const Chain *chain) {
  if (chain->cut.overlaps && chain->sequence->graph->symbols) return 0;
  if (chain->varies) return chain_trips(chain);
  const int64_t steady = chain->last_steady - chain_first_steady(chain) + 1;
  return steady > 1 ? steady : 0;
}
