// What a chain would come to, without building it. Its peak is the sum of:
//
//   the wholes   what was alive before it, and the outputs that it fills for later tasks
//   the halos    which are carried from trip to trip
//   one trip     the most strips and workspace alive at once
//
// Its time is every task's bands, the weights read again on each trip, and the halos' copies.
#include "ir/liveness.h"
#include "passes/tile/chain.h"
#include "passes/tile/cost.h"

#include <math.h>

static const double LEAST_CHAIN_COST = 1.001; // as a ratio to its tasks run whole

static int64_t row_bytes(const Chain *chain, int index) {
  return chain_task(chain, index)->row_bytes[chain->paces[index].axis];
}

static int64_t halo_bytes(const Chain *chain, int index) {
  const Pace *pace = &chain->paces[index];
  return max_i64(0, pace->lead - pace->keep) * row_bytes(chain, index);
}

// Nothing where the band is made straight in its whole, which takes no halo and no old rows there.
static int64_t strip_bytes(const Chain *chain, int index, bool overwrites) {
  const int64_t halo = halo_bytes(chain, index);
  if (halo == 0 && chain_exports(chain, index) && !(overwrites && index == chain->cut.last))
    return 0;
  return halo + chain->paces[index].rate * row_bytes(chain, index);
}

static bool works_in_place(const Chain *chain, int index) {
  const Task *task = chain_task(chain, index);
  return task->peak < task->live_before + task->bytes && halo_bytes(chain, index) == 0;
}

static int64_t trip_peak(const Chain *chain, bool overwrites) {
  Context *cx = chain->sequence->graph->cx;
  const int first = chain->cut.first, count = chain->cut.last - first + 1;
  int64_t live[LONGEST_CHAIN + 1] = {0}, dying[LONGEST_CHAIN] = {0};
  for (int i = 0; i < count; i++) {
    const int64_t strip = strip_bytes(chain, first + i, overwrites);
    const int64_t taken_over = works_in_place(chain, first + i) ? min_i64(strip, dying[i]) : 0;
    const int last = chain->paces[first + i].last_reader - first;
    tally_add(cx, live, (Lifetime){i, last}, strip);
    tally_add(cx, live, (Lifetime){i, i},
              chain_task(chain, first + i)->needs.least_workspace - taken_over);
    dying[last] += strip;
  }
  tally_finish(cx, live, count);
  int64_t peak = 0;
  for (int i = 0; i < count; i++) peak = max_i64(peak, live[i]);
  return peak;
}

// A window's kernel works along the lines of an image, and starting one costs as much as a few
// pixels. Bands of columns have short lines. Only chains that vary are charged for this so far.
static double short_line_factor(const Chain *chain, int index) {
  enum { PIXELS_TO_START = 2 };
  const Pace *pace = &chain->paces[index];
  const bool cuts_lines = chain->varies && pace->axis > 2 &&
                          pace->axis == chain_output(chain, index)->shape.rank - 1 &&
                          node_descriptor(chain_task(chain, index)->node)->slides_window;
  return cuts_lines ? 1 + PIXELS_TO_START / (double)pace->rate : 1;
}

// `working` is the bytes of the halos and of one trip.
static double chain_ns(const Chain *chain, int64_t working) {
  const Speeds *speeds = &chain->sequence->target->speeds;
  int64_t weights = 0;
  for (int index = chain->cut.first; index <= chain->cut.last; index++)
    weights += chain_task(chain, index)->work.weight_bytes;
  double ns = transfer_ns(speeds, (double)weights, INT64_MAX);
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    const Task *task = chain_task(chain, index);
    const Pace *pace = &chain->paces[index];
    const int64_t extent = task->rows[pace->axis], halo = halo_bytes(chain, index);
    const double trips =
        (double)(ceil_div(extent - pace->lead, pace->rate) - floor_div(-pace->lead, pace->rate));
    ns += trips * task_ns(chain->sequence, task, 1 / trips, working) *
          short_line_factor(chain, index);
    ns += (trips - 1) * transfer_ns(speeds, (double)task->work.weight_bytes, working + weights);
    // A halo is copied out of one strip and into the next.
    if (halo) ns += trips * 2 * (speeds->step_ns + transfer_ns(speeds, 2 * (double)halo, working));
  }
  return ns;
}

Estimate chain_estimate(const Chain *chain, double untiled_ns) {
  const int overwritten = chain_overwrites(chain);
  int64_t wholes = chain_task(chain, chain->cut.first)->live_before,
          working = trip_peak(chain, overwritten != NO_TASK);
  if (overwritten != NO_TASK) wholes -= chain_task(chain, overwritten)->bytes;
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    if (chain_exports(chain, index)) wholes += chain_task(chain, index)->bytes;
    working += halo_bytes(chain, index);
  }
  // Staying in the cache may offset the chain's own costs. That gain is too unsure to pay for other
  // chains, or to be a reason to tile, so a chain always counts as a little slower than none.
  return (Estimate){wholes + working,
                    fmax(chain_ns(chain, working), untiled_ns * LEAST_CHAIN_COST)};
}

double chain_extra_ns(const Chain *chain) {
  double untiled_ns = 0;
  for (int index = chain->cut.first; index <= chain->cut.last; index++)
    untiled_ns += whole_task_ns(chain->sequence, chain_task(chain, index));
  return chain_estimate(chain, untiled_ns).ns - untiled_ns;
}
