// A walk forward from a convolution or matmul, along values that have one user each. It steps over
// reshapes and transposes, and knows at each point where the output channels have gone.
#pragma once

#include "passes/fuse/rule.h"

typedef struct {
  Graph *graph;
  Nodes nodes;     // the head, then the views passed and the nodes taken
  int taken;       // how many of them the rewrite replaces; views at the end wait for a taker
  Extent channels; // of the head: a convolution's axis 1, a matmul's last
  Extent inner;    // row-major distance between channels at the tip; 0 once they are scattered
} Chain;

bool chain_can_start(const Node *node);
Chain chain_start(Graph *graph, Node *head);
Value *chain_tip(const Chain *chain);
// Moves past views to the next node, which has the tip's shape and type. NULL where the chain ends.
Node *chain_next(Chain *chain);
void chain_take(Chain *chain, Node *node);

// Whether a tensor that broadcasts to the tip has one number for each channel, or one for all.
bool chain_is_per_channel(const Chain *chain, Shape shape);
// A tensor of the tip's shape, rearranged as the head's result is.
Value *chain_pull_back(Builder *b, const Chain *chain, Value *value);

// Builds just before the last node taken, on behalf of all that are not views.
Builder chain_builder(const Chain *chain, const char *rule);
// The ONNX nodes that were taken, besides the head's own: a Gemm's bias is no news.
Origins chain_gains(const Chain *chain);
// Replaces what was taken by the same views of `result`, which has the head's shape.
void chain_replace(Builder *b, const Chain *chain, Value *result);
