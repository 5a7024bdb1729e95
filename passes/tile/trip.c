// Positions are counted in the task's units here, and only a finished piece is scaled to rows.
#include "passes/tile/trip.h"

static int64_t in_units(const Pace *pace, int64_t rows) {
  return rows / extent_largest(pace->unit);
}

static Extent units_of(const Pace *pace) { return extent_div(pace->extent, pace->unit); }

// Where a task's lead or keep has come to at the trip's begin or end.
static Extent mark_at(const Trip *trip, const Pace *pace, int64_t mark, Extent when) {
  return extent_mul_add(when, in_units(pace, pace->rate),
                        in_units(pace, mark - pace->rate / trip->grain * trip->early));
}

// From one mark at one time to the lead at another.
static Piece piece_between(const Trip *trip, const Pace *pace, int64_t mark, Range when) {
  const Range window = {mark_at(trip, pace, mark, when.first),
                        mark_at(trip, pace, pace->lead, when.end)};
  const Piece units = piece_of_axis(window, units_of(pace));
  return piece_scaled(&units, pace->unit, 0);
}

Piece trip_band(const Trip *trip, const Pace *pace) {
  return piece_between(trip, pace, pace->resume, (Range){trip->begin, trip->end});
}

Piece trip_strip(const Trip *trip, const Pace *pace) {
  return piece_between(trip, pace, min_i64(pace->keep, pace->resume),
                       (Range){trip->begin, trip->end});
}

Piece trip_old_halo(const Trip *trip, const Pace *pace) {
  return piece_between(trip, pace, pace->keep, (Range){trip->begin, trip->begin});
}

Piece trip_next_halo(const Trip *trip, const Pace *pace) {
  return piece_between(trip, pace, pace->keep, (Range){trip->end, trip->end});
}

// The greatest divisor of the rates of all the chain's tasks, and of the views between them.
static int64_t finest_grain(const Chain *chain) {
  int64_t grain = 0;
  FOR_EACH_MEMBER (index, chain) {
    const Task *task = chain_task(chain, index);
    const Pace *pace = member_pace(chain, index);
    if (pace->unit != 1) return 1;
    grain = greatest_divisor(grain, pace->rate);
    for (int slot = 0; slot < task->node->inputs.count; slot++) {
      const Link *link = &task->links[pace->axis][slot];
      if (!link_is_cut(link, pace->rate)) continue;
      int64_t rate = hop_rate(&link->first, pace->rate);
      grain = greatest_divisor(grain, rate);
      for (int i = 0; i < link->length; i++) {
        rate = hop_rate(&link->path[i], rate);
        grain = greatest_divisor(grain, rate);
      }
    }
  }
  return grain;
}

static bool has_a_result(const Chain *chain, int index) {
  FOR_EACH_ROOT (root, chain_task(chain, index))
    if (chain_exports(chain, root) || root_pace(chain, root)->read == AS_ADDEND) return true;
  return false;
}

// A layer that runs backwards starts from its last row, even if only its first rows are read.
static bool must_reach_its_end(const Chain *chain, int index) {
  return has_a_result(chain, index) ||
         (chain->direction == BACKWARDS &&
          runs_in_time(chain_task(chain, index), member_pace(chain, index)));
}

// The first trip begins as late as it can without missing a row, so that a small size needs no
// other. The last is the one that completes what is read after the chain.
Trip trip_of_loop(const Chain *chain, Extent *out_trips) {
  Trip trip = {.grain = finest_grain(chain)};
  FOR_EACH_MEMBER (index, chain) {
    const Pace *pace = member_pace(chain, index);
    trip.early = max_i64(trip.early, ceil_div(pace->lead, pace->rate / trip.grain));
  }
  const Extent stretch = chain_stretch(chain);
  Extent trips = 0;
  for (int index = chain->cut.last; index >= chain->cut.first; index--) {
    if (chain->roles[index] != MEMBER || !must_reach_its_end(chain, index)) continue;
    const Pace *pace = member_pace(chain, index);
    const Extent left = extent_sub(units_of(pace), mark_at(&trip, pace, pace->lead, 0));
    const Extent rate = extent_mul(in_units(pace, pace->rate), stretch);
    trips = extent_max(trips, extent_add(extent_div(extent_sub(left, 1), rate), 1));
  }
  Extent number = symbols_trip(chain->sequence->graph->symbols, trips);
  if (chain->direction == BACKWARDS)
    number = extent_max(extent_sub(extent_sub(trips, 1), number), 0);
  trip.begin = extent_mul(number, stretch);
  trip.end = extent_add(trip.begin, stretch);
  *out_trips = trips;
  return trip;
}
