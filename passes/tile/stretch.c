// A band has room for its rows at their largest. Where they are smaller in a run, more of them fit:
// the room for one sentence of 256 tokens holds eight of 32. The run then takes several trips of
// the timetable at once, so that a small input is not cut into pieces too small to be quick.
//
// How many follows from the rows of one task, and is the same for all. The others' rows may shrink
// more slowly, or not at all, so the choice falls on the task that leaves the least to add.
#include "passes/tile/trip.h"

#include <math.h>

static const double MOST_GROWTH = 1.02; // of all the bands' room

static Extent unit_elements(const Chain *chain, int index) {
  const Pace *pace = member_pace(chain, index);
  return shape_count(shape_with(chain_output(chain, index)->shape, pace->axis, pace->unit));
}

static double room_with(const Chain *chain, Extent stretch) {
  double room = 0;
  FOR_EACH_MEMBER (index, chain) {
    if (axis_is_summed(member_pace(chain, index)->axis)) continue;
    const Value *output = chain_output(chain, index);
    const Pace *pace = member_pace(chain, index);
    const int64_t units = pace->rate / extent_largest(pace->unit);
    const int64_t elements = extent_largest(extent_mul(stretch, unit_elements(chain, index)));
    room += fmin((double)units * (double)elements * dtype_size(output->type),
                 (double)value_bytes(output));
  }
  return room;
}

Extent chain_stretch(const Chain *chain) {
  Extent best = 1;
  double least = room_with(chain, 1) * MOST_GROWTH;
  FOR_EACH_MEMBER (index, chain) {
    if (axis_is_summed(member_pace(chain, index)->axis)) continue;
    const Extent elements = unit_elements(chain, index);
    if (!extent_varies(elements) || extent_least(elements) < 1) continue;
    const Extent stretch = extent_div(extent_largest(elements), elements);
    if (stretch == 1 || stretch == best) continue;
    const double room = room_with(chain, stretch);
    if (room < least) best = stretch, least = room;
  }
  return best;
}
