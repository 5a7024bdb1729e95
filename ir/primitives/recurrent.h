// What a recurrent layer and its gradient share.
#pragma once

#include "ir/descriptor.h"

Value *in_tick_order(Builder *b, const Node *node, Value *x); // flips a reversed layer's sequence
void print_recurrent(const Node *node, Text *out);
bool differentiate_recurrent(Builder *b, const Node *node, const Gradients *gradients);
Value *build_input_product(Builder *b, const Node *node, Value *x); // x times W, if there is one
