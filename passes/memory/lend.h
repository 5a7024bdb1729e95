// Lends the model's outputs to other tensors, until their own turns come.
#pragma once

#include "passes/memory/placement.h"
#include "passes/memory/profile.h"
#include "passes/memory/timeline.h"

// `live` holds the arena's bytes at each moment, and is kept up to date with the placement's peak.
void lend_outputs(Placement *placement, const Timeline *timeline, Profile *live);
