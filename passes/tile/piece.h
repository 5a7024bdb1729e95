// The rows of one tensor that one trip deals with.
//
// A window of one length moves along the tensor from trip to trip. On the first trips it may
// start before the rows that exist, and on the last it may end after them:
//
//   window.first      position
//        |--- skipped ---|------ length ------|---------|    the window
//                        |------------ limits ...
//
// Where the tensor's extent varies, these are formulas in it and in the trip. They are written so
// that their bounds can be read off: the length is at most the window's, and the piece lies within
// both the window and the limits. An empty piece may not be able to lie within both, so it has a
// place in each.
#pragma once

#include "ir/reach.h"

typedef struct {
  Range window;
  Range limits;    // the same on every trip
  Extent position; // of its first row, within the window
  Extent start;    // the same, within the limits
  Extent length;
} Piece;

Piece piece_of_axis(Range window, Extent extent);
Piece piece_scaled(const Piece *piece, Extent scale, Extent offset);
// What is read for `output` of an input whose axis has that extent. It leaves out the padding.
Piece piece_reached(const Piece *output, const Reach *reach, Extent extent);

static inline Range piece_in_window(const Piece *piece) {
  return (Range){piece->position, extent_add(piece->position, piece->length)};
}
static inline Range piece_in_limits(const Piece *piece) {
  return (Range){piece->start, extent_add(piece->start, piece->length)};
}

// What a view reads for a range of its output: as reach_range, but nothing for an empty range.
Range range_viewed(const Reach *reach, Range output);
