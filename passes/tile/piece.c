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

static Range range_scaled(Range range, Extent scale, Extent offset) {
  return (Range){extent_mul_add(range.first, scale, offset),
                 extent_mul_add(range.end, scale, offset)};
}

Piece piece_scaled(const Piece *piece, Extent scale, Extent offset) {
  return (Piece){range_scaled(piece->window, scale, offset),
                 range_scaled(piece->limits, scale, offset),
                 extent_mul_add(piece->position, scale, offset),
                 extent_mul_add(piece->start, scale, offset), extent_mul(piece->length, scale)};
}

// Whether consecutive positions read consecutive blocks, with no gap and no overlap.
static bool reads_blocks(const Reach *reach) {
  return reach->divisor == 1 && extent_sub(reach->high, reach->low) == extent_sub(reach->scale, 1);
}

Piece piece_reached(const Piece *output, const Reach *reach, Extent extent) {
  extent = extent_max(extent, 0);
  const Range reached = reach_range(reach, output->limits);
  // Operands that must agree with the output need the very formula that it has.
  if (reads_blocks(reach) && extent_at_most(0, reached.first) &&
      extent_at_most(reached.end, extent))
    return piece_scaled(output, reach->scale, reach->low);
  const Range limits = range_within(reached, extent);
  return piece_new(reach_range(reach, output->window),
                   (Range){limits.first, extent_max(limits.end, limits.first)});
}

Range range_viewed(const Reach *reach, Range output) {
  const Range reached = reach_range(reach, output);
  const Extent most = extent_mul(range_length(output), reach->scale);
  if (extent_mul(range_length(reached), reach->divisor) == most) return reached;
  return (Range){reached.first,
                 extent_add(reached.first, extent_clamp(range_length(reached), 0, most))};
}
