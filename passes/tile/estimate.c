// What a chain would come to, without building it. Its peak is the sum of:
//
//   the wholes   what was alive before it, and the outputs and totals that it fills for later tasks
//   the halos    which are carried from trip to trip
//   one trip     the most strips and workspace alive at once
//
// or else that of the tasks that are moved before it or after it. Its time is every task's bands,
// the weights and totals read again on each trip, and the halos' copies.
#include "ir/liveness.h"
#include "passes/tile/chain.h"
#include "passes/tile/cost.h"

#include <math.h>
#include <string.h>

// As ratios to its tasks run whole.
static const double LEAST_CHAIN_COST = 1.001, LEAST_TRIP_COST = 0.0001, MOST_LEAST_COST = 1.01;

static int64_t halo_bytes(const Chain *chain, int root) {
  const Pace *pace = root_pace(chain, root);
  return min_i64(pace_halo(pace), extent_largest(pace->extent)) * pace->row_bytes;
}

// Nothing where the band is made straight in its whole, which takes no halo and no old rows there,
// or where its share is added straight to its total.
static int64_t strip_bytes(const Chain *chain, int root, bool replaces) {
  const Pace *pace = root_pace(chain, root);
  if (axis_is_summed(pace->axis)) {
    const int maker = chain_root(chain, root)->maker;
    const bool in_place = axis_is_summed(member_pace(chain, maker)->axis) &&
                          chain_task(chain, maker)->addend_slot != NO_ADDEND;
    return in_place ? 0 : chain_root(chain, root)->full_bytes;
  }
  const int64_t halo = halo_bytes(chain, root);
  if (halo == 0 && chain_exports(chain, root) && !replaces) return 0;
  return min_i64(halo + pace_band(pace) * pace->row_bytes, chain_root(chain, root)->full_bytes);
}

// Whether it may overwrite a band that another member makes, and not just a whole from before.
static bool may_overwrite_a_band(const Chain *chain, int index) {
  const Task *task = chain_task(chain, index);
  const Link *links = task->links[member_pace(chain, index)->axis];
  for (int slot = 0; slot < task->node->inputs.count; slot++)
    if (task->needs.inputs[slot].overwritable && chain_has_member(chain, links[slot].source))
      return true;
  return chain->sequence->trains || node_descriptor(task->node)->parts;
}

static bool works_in_place(const Chain *chain, int index) {
  const Task *task = chain_task(chain, index);
  return task->peak - task->needs.least_workspace < task->live_before + task->bytes &&
         halo_bytes(chain, task->first_root) == 0 && may_overwrite_a_band(chain, index);
}

static int64_t *empty_tally(const Chain *chain, int which) {
  const size_t count = (size_t)chain->cut.last - (size_t)chain->cut.first + 2;
  return memset(chain->scratch[which], 0, count * sizeof(int64_t));
}

static int64_t tally_peak(const Chain *chain, int64_t *live) {
  const int count = chain->cut.last - chain->cut.first + 1;
  tally_finish(chain->sequence->graph->cx, live, count);
  int64_t peak = 0;
  for (int i = 0; i < count; i++) peak = max_i64(peak, live[i]);
  return peak;
}

// A band that replaces old rows waits for the end of the trip.
static int64_t trip_peak(const Chain *chain, const Replacements *replacements) {
  Context *cx = chain->sequence->graph->cx;
  const int first = chain->cut.first;
  int64_t *live = empty_tally(chain, 0), *dying = empty_tally(chain, 1);
  FOR_EACH_MEMBER (index, chain) {
    const Task *task = chain_task(chain, index);
    const int now = index - first;
    int64_t taken_over = 0;
    FOR_EACH_ROOT (root, task) {
      const bool replaces = root_replaced_by(replacements, root) != NO_ROOT;
      const int64_t strip = strip_bytes(chain, root, replaces);
      if (root == task->first_root && works_in_place(chain, index))
        taken_over = min_i64(strip, dying[now]);
      const int last = (replaces ? chain->cut.last : root_pace(chain, root)->last_reader) - first;
      tally_add(cx, live, (Lifetime){now, last}, strip);
      dying[last] += strip;
    }
    const Pace *pace = member_pace(chain, index);
    const Effort effort = band_effort(chain->sequence, task, pace->axis, pace->rate);
    tally_add(cx, live, (Lifetime){now, now}, effort.least_workspace - taken_over);
  }
  return tally_peak(chain, live);
}

// The most that the tasks moved after the chain add to what it leaves.
static int64_t peak_after(const Chain *chain) {
  Context *cx = chain->sequence->graph->cx;
  const int first = chain->cut.first;
  int64_t *live = empty_tally(chain, 0);
  for (int index = first; index <= chain->cut.last; index++) {
    if (chain->roles[index] != MOVED_AFTER) continue;
    const Task *task = chain_task(chain, index);
    const int now = index - first, last = (int)min_i64(task->last_reader, chain->cut.last) - first;
    tally_add(cx, live, (Lifetime){now, last}, task->bytes);
    tally_add(cx, live, (Lifetime){now, now}, task->peak - task->live_before - task->bytes);
  }
  return tally_peak(chain, live);
}

// What becomes of the wholes that are there before the chain.
typedef struct {
  int64_t spent_before; // by the tasks that are moved before it
  int64_t taken_over;   // by its own wholes and totals
  int64_t spent;        // by the time that it ends, with both of the above
  int64_t slid;         // the bytes that it reads in bands
} Sources;

static Sources sources_of(const Chain *chain, const Replacements *replacements) {
  Sources all = {0};
  for (int i = 0; i < chain->sources.count; i++) {
    const int source = chain->sources.items[i];
    const Root *root = chain_root(chain, source);
    const Pace *pace = root_pace(chain, source);
    if (root->maker != NO_TASK && root->maker >= chain->cut.first &&
        chain->roles[root->maker] != MOVED_BEFORE)
      continue;
    if (pace->read == IN_BANDS) all.slid += root->full_bytes;
    if (chain_exports(chain, source)) continue;
    all.spent += root->bytes;
    if (pace->read == UNREAD) all.spent_before += root->bytes;
    if (pace->read == AS_ADDEND || root_replacing(replacements, source) != NO_ROOT)
      all.taken_over += root->bytes;
  }
  return all;
}

// Whether a state's next value would need room of its own, since the old one is in the way.
static bool is_displaced(const Chain *chain, const Replacements *replacements, int result) {
  const int state = chain_root(chain, result)->state;
  return state != NO_ROOT && root_replaced_by(replacements, result) == NO_ROOT &&
         (root_pace(chain, state)->read != UNREAD || chain_exports(chain, state));
}

// A window's kernel works along the lines of an image, and starting one costs as much as a few
// pixels. Bands of columns have short lines.
static double short_line_factor(const Chain *chain, int index) {
  enum { PIXELS_TO_START = 1 };
  const Pace *pace = member_pace(chain, index);
  const bool cuts_lines = !chain->sequence->trains && !pace_is_total(pace) && pace->axis > 2 &&
                          pace->axis == chain_output(chain, index)->shape.rank - 1 &&
                          node_descriptor(chain_task(chain, index)->node)->slides_window;
  return cuts_lines ? 1 + PIXELS_TO_START / (double)pace->rate : 1;
}

static double trips_of(const Chain *chain, int index) {
  const Pace *pace = member_pace(chain, index);
  const int64_t extent = chain_task(chain, index)->rows[pace->axis];
  return (double)(ceil_div(extent - pace->lead, pace->rate) - floor_div(-pace->lead, pace->rate));
}

static Footprint footprint_of(const Chain *chain, int64_t working) {
  Footprint held = {working};
  FOR_EACH_MEMBER (index, chain) {
    const Task *task = chain_task(chain, index);
    const int axis = member_pace(chain, index)->axis;
    if (rereads_weights(task, axis)) held.weights += task->work.weight_bytes;
    held.wholes += task->whole_bytes[axis];
  }
  return held;
}

// Of the members. `working` is the bytes of the halos and of one trip.
static double members_ns(const Chain *chain, int64_t working) {
  const Speeds *speeds = &chain->sequence->target->speeds;
  const Footprint held = footprint_of(chain, working);
  double ns = 0;
  FOR_EACH_MEMBER (index, chain) {
    const Task *task = chain_task(chain, index);
    const double trips = trips_of(chain, index);
    const Pace *pace = member_pace(chain, index);
    ns += bands_ns(chain->sequence, task, (Slicing){pace->axis, pace->rate, trips}, held) *
          short_line_factor(chain, index);
    if (pace_is_total(pace) && task->needs_finish)
      ns += 2 * transfer_ns(speeds, 2 * (double)task->bytes, chain->untiled.peak);
    // A halo is copied out of one strip and into the next.
    FOR_EACH_ROOT (root, task) {
      const int64_t halo = halo_bytes(chain, root);
      if (halo)
        ns += trips * 2 * (speeds->step_ns + transfer_ns(speeds, 2 * (double)halo, working));
    }
  }
  return ns;
}

// The bands of a training step's wholes come from memory and go there, however small a trip is.
static double wholes_ns(const Chain *chain, const Replacements *replacements,
                        const Sources *sources, int64_t working) {
  const Speeds *speeds = &chain->sequence->target->speeds;
  const double bytes = (double)(sources->slid + chain->added_bytes);
  double ns = transfer_ns(speeds, bytes, chain->untiled.peak) - transfer_ns(speeds, bytes, working);
  for (int i = 0; i < replacements->count; i++)
    ns += transfer_ns(speeds, 2 * (double)chain_root(chain, replacements->results[i])->full_bytes,
                      working);
  return ns;
}

static int64_t working_bytes(const Chain *chain, const Replacements *replacements) {
  int64_t bytes = trip_peak(chain, replacements);
  FOR_EACH_MEMBER (index, chain)
    FOR_EACH_ROOT (root, chain_task(chain, index)) bytes += halo_bytes(chain, root);
  return bytes;
}

int64_t chain_working_bytes(const Chain *chain) {
  const Replacements replacements = chain_replacements(chain);
  return working_bytes(chain, &replacements);
}

Estimate chain_estimate(const Chain *chain) {
  const Replacements replacements = chain_replacements(chain);
  FOR_EACH_MEMBER (index, chain)
    FOR_EACH_ROOT (root, chain_task(chain, index))
      if (is_displaced(chain, &replacements, root)) return (Estimate){INT64_MAX, chain->untiled.ns};
  const Sources sources = sources_of(chain, &replacements);
  const int64_t wholes = chain_task(chain, chain->cut.first)->live_before + chain->added_bytes,
                working = working_bytes(chain, &replacements);
  Estimate estimate = {max_i64(wholes - sources.spent_before - sources.taken_over + working,
                               wholes - sources.spent + peak_after(chain)),
                       members_ns(chain, working) + chain->bystanders_ns};
  if (chain->sequence->trains) estimate.ns += wholes_ns(chain, &replacements, &sources, working);
  if (chain->sequence->target->speeds.costs.count) return estimate; // by measured speeds
  // Staying in the cache may offset the chain's own costs. That gain is too unsure to pay for other
  // chains, or to be a reason to tile, so a chain always counts as a little slower than none, and
  // the more so the more trips it takes.
  const double least_cost = LEAST_CHAIN_COST + (double)chain_trips(chain) * LEAST_TRIP_COST;
  estimate.ns = fmax(estimate.ns, chain->untiled.ns * fmin(least_cost, MOST_LEAST_COST));
  return estimate;
}
