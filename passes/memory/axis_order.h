// Which order of a root's axes suits its readers best.
#pragma once

#include "passes/memory/layouts.h"

enum { LONGEST_VIEW_CHAIN = 64 }; // bounds every walk between a value and its root

// Whether the root's producer and all its readers can work with it laid out so.
bool layout_suits(const Layouts *l, const Value *root, const Layout *layout);

// For a node's output, once its inputs are laid out and every kernel is chosen.
Layout best_layout(const Layouts *l, const Value *root);
