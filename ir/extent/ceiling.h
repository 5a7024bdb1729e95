// What can be said of an extent before a run starts.
#pragma once

#include "ir/extent.h"

// A formula of the dimensions alone that `e` never exceeds, whatever the run measures.
Extent extent_ceiling(Extent e);
