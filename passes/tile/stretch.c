// A band has room for its rows at their largest. Where they are smaller in a run, more of them fit:
// the room for one sentence of 256 tokens holds eight of 32. The run then takes several trips of
// the timetable at once, and reads the chain's weights that much less often.
#include "passes/tile/chain.h"

enum {
  MOST_ROW_SIZES = 6, // each is a division in every formula of the loop
  SLIGHT = 32,        // a whole tensor that is so many times smaller than a band is not limited
};

static Extent row_elements(const Chain *chain, int index) {
  const Shape shape = chain_output(chain, index)->shape;
  const Pace *pace = &chain->paces[index];
  return shape_count(shape_with(shape, pace->axis, pace->unit));
}

static int64_t largest_band_bytes(const Chain *chain) {
  int64_t largest = 0;
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    const Pace *pace = &chain->paces[index];
    largest = max_i64(largest, pace->rate * chain_task(chain, index)->row_bytes[pace->axis]);
  }
  return largest;
}

// Halos would make the formulas too long to be worth it, since their rows are seldom few.
Extent chain_stretch(const Chain *chain) {
  const int64_t slight = largest_band_bytes(chain) / SLIGHT;
  Extent stretch = INT64_MAX, limits[MOST_ROW_SIZES];
  int count = 0;
  for (int index = chain->cut.first; index <= chain->cut.last; index++) {
    if (chain->paces[index].lead || chain->paces[index].keep) return 1;
    if (value_bytes(chain_output(chain, index)) <= slight) continue;
    const Extent row = row_elements(chain, index);
    if (!extent_varies(row) || extent_least(row) < 1) return 1;
    const Extent limit = extent_div(extent_largest(row), row);
    bool is_new = true;
    for (int i = 0; i < count; i++) is_new &= limits[i] != limit;
    if (!is_new) continue;
    if (count == MOST_ROW_SIZES) return 1;
    stretch = extent_min(stretch, limits[count++] = limit);
  }
  return count ? stretch : 1;
}
