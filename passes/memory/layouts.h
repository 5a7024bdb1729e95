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

Layout layout_of(const Layouts *l, const Value *value);
static inline const Choice *choice_of(const Layouts *l, const Node *node) {
  return &l->choices.items[node->id];
}
// Whether a node's output is one version of a tensor that tiling fills band by band.
bool fills_a_whole(const Value *root);
// Whether output 0 of the node could replace the input in `slot`, going by the kernel and the
// types.
bool slot_is_overwritable(const Layouts *l, const Node *node, int slot);
