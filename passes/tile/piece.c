#include "passes/tile/piece.h"

static Piece piece_new(Range window, Range limits) {
  const Extent room = range_length(window);
  const Extent skipped = extent_clamp(extent_sub(limits.first, window.first), 0, room);
  const Extent start = extent_clamp(window.first, limits.first, limits.end);
  return (Piece){window, limits, extent_add(window.first, skipped), start,
                 extent_min(extent_sub(limits.end, start), extent_sub(room, skipped))};
}

// An extent may be negative at sizes that a requirement rules out.
Piece piece_of_axis(Range window, Extent extent) {
  return piece_new(window, (Range){0, extent_max(extent, 0)});
}

// Whether consecutive positions read consecutive blocks, with no gap and no overlap.
static bool reads_blocks(const Reach *reach) {
  return reach->divisor == 1 && reach->high - reach->low + 1 == reach->scale;
}

Piece piece_reached(const Piece *output, const Reach *reach, Extent extent) {
  extent = extent_max(extent, 0);
  const Range window = reach_range(reach, output->window),
              reached = reach_range(reach, output->limits);
  // Operands that must agree with the output need the very formula that it has.
  if (reads_blocks(reach) && extent_at_most(0, reached.first) &&
      extent_at_most(reached.end, extent))
    return (Piece){window, reached, extent_mul_add(output->position, reach->scale, reach->low),
                   extent_mul_add(output->start, reach->scale, reach->low),
                   extent_mul(output->length, reach->scale)};
  const Range limits = range_within(reached, extent);
  return piece_new(window, (Range){limits.first, extent_max(limits.end, limits.first)});
}

Range range_viewed(const Reach *reach, Range output) {
  const Range reached = reach_range(reach, output);
  if (reads_blocks(reach)) return reached;
  const Extent most = extent_mul(range_length(output), reach->scale);
  return (Range){reached.first,
                 extent_add(reached.first, extent_clamp(range_length(reached), 0, most))};
}
