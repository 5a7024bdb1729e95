// What some models put in place of attention's softmax: several nodes of arithmetic on the scores,
// such as a squared Relu or exp / (1 + sum). Only near misses ask.
#pragma once

#include "passes/fuse/match.h"

// A Passage from the weights to the scores.
Value *stand_in_pass(Match *match, Value *weights);
// A Guard that names the nodes which that passed.
const char *stand_in_describe(const Match *match, const Value *weights);
