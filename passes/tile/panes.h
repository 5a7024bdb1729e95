// Tiling in two dimensions.
#pragma once

#include "passes/tile/tile.h"

enum { AS_ITS_BANDS = 0 }; // as a count: for a chain without halos, such as a row of windows

// The tiling's widest chains, each cut into about `count` panes along another axis. NULL if that
// would not lower its peak by much, or would more than double some task's work.
const Panes *panes_for(const Tiling *tiling, const Target *target, int64_t count);
