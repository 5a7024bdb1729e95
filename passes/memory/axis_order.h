// Which layouts suit a kernel, and which order of a root's axes suits its readers best.
#pragma once

#include "passes/memory/layouts.h"

enum { LONGEST_VIEW_CHAIN = 64 }; // bounds every walk between a value and its root

// An order lists axes outermost first. This one is sure to meet the needs.
Shape order_needed(const OperandNeeds *needs, int rank);
bool layout_meets(const Layout *layout, const OperandNeeds *needs);
// How a constant is stored for a reader that does not pack it.
Layout constant_layout(const Value *constant, const OperandNeeds *needs);
// Whether the root's producer and all its readers can work with it laid out so.
bool layout_suits(const Layouts *l, const Value *root, const Layout *layout);

// For a node's output, once its inputs are laid out and every kernel is chosen.
Layout best_layout(const Layouts *l, const Value *root);
