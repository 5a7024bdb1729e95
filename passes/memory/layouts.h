// Which kernel runs each node, and in what order each value's elements lie.
#pragma once

#include "ir/descriptor.h"
#include "ir/target.h"

typedef struct {
  const Kernel *kernel; // NULL for a view, a concatenation and control flow
  KernelNeeds needs;
} Choice;

typedef struct {
  Graph *graph;
  const Target *target;
  VECTOR(Choice) choices; // by node id
  VECTOR(Layout) layouts; // by value id, within the value's root
} Layouts;

// Inserts a copy wherever no order of a root suits all of its readers.
Layouts *choose_layouts(Graph *graph, const Target *target);
// The graph, with the strides of each value and the kernel of each node.
void layouts_print(const Layouts *l, Text *out);

// An order lists axes outermost first. This one is sure to meet the needs.
Shape order_needed(const OperandNeeds *needs, int rank);
bool layout_meets(const Layout *layout, const OperandNeeds *needs);
// Orders of axes go by the largest sizes, so that they are those of the model pinned there.
Layout layout_at_largest(const Layout *layout); // without its offset
Shape layout_order_at_largest(const Layout *layout);
// How a constant is stored for a reader that does not pack it.
Layout constant_layout(const Value *constant, const OperandNeeds *needs);

Layout layout_of(const Layouts *l, const Value *value);
static inline const Choice *choice_of(const Layouts *l, const Node *node) {
  return &l->choices.items[node->id];
}
// Whether a node's output is one version of a tensor that tiling fills band by band.
bool fills_a_whole(const Value *root);
// Whether output 0 of the node could replace the input in `slot`, going by the kernel and the
// types.
bool slot_is_overwritable(const Layouts *l, const Node *node, int slot);
