// The `gradient` entries of map and reduce.
#pragma once

#include "ir/descriptor.h"

bool map_gradient(Builder *b, const Node *node, const Gradients *gradients);
bool reduce_gradient(Builder *b, const Node *node, const Gradients *gradients);
