// Tiling in two dimensions.
#pragma once

#include "passes/tile/tile.h"

// The tiling's widest chains, each cut into about `count` panes along another axis. NULL if that
// would not lower its peak by much, or would more than double some task's work.
const Panes *panes_for(const Tiling *tiling, const Target *target, int64_t count);
