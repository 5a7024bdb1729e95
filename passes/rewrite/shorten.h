// Moves a slice from a product's result to its operands.
#pragma once

#include "ir/build.h"

// For a slice that cuts the scaled, shifted or masked result of a matmul short at an extent that
// varies, as one that conforms two sizes does: the same elements from a smaller product. Else NULL.
Value *shorten_product(Builder *b, const Node *slice);
