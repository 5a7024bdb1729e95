// Which rows each task of a chain deals with on one trip of a run.
#pragma once

#include "passes/tile/chain.h"
#include "passes/tile/piece.h"

// It runs from where the timetable's trip `begin` ends to where its trip `end` does, but earlier by
// `early` parts of a trip. A trip has `grain` parts, each a whole number of every task's rows.
typedef struct {
  Extent begin, end;
  int64_t early, grain;
} Trip;

static inline Trip trip_numbered(int64_t number) { return (Trip){number - 1, number, .grain = 1}; }
// For a chain that varies: each trip of its loop in turn, and how many there are.
Trip trip_of_loop(const Chain *chain, Extent *out_trips);

Piece trip_band(const Trip *trip, const Pace *pace);
Piece trip_strip(const Trip *trip, const Pace *pace);
Piece trip_old_halo(const Trip *trip, const Pace *pace);
Piece trip_next_halo(const Trip *trip, const Pace *pace);

// stretch.c: how many of the timetable's trips a run takes at once.
Extent chain_stretch(const Chain *chain);
