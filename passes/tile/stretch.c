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
  const Pace *pace = &chain->paces[index];
  return shape_count(shape_with(chain_output(chain, index)->shape, pace->axis, pace->unit));
}

static double room_with(const Chain *chain, Extent stretch) {
  double room = 0;
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    const Value *output = chain_output(chain, index);
    const Pace *pace = &chain->paces[index];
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
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    const Extent elements = unit_elements(chain, index);
    if (!extent_varies(elements) || extent_least(elements) < 1) continue;
    const Extent stretch = extent_div(extent_largest(elements), elements);
    if (stretch == 1 || stretch == best) continue;
    const double room = room_with(chain, stretch);
    if (room < least) best = stretch, least = room;
  }
  return best;
}
