// What epilogues and prologues share. Each addition is first tried on a draft of the product, and
// kept only if the target still picks the same kernel for it.
#pragma once

#include "passes/fuse/rule.h"

enum { ALPHA = FIRST_CAPTURE, BETA, FIRST_DRAFT_CAPTURE };

#define ACTIVATION_OF(x)                                                                           \
  EITHER(MAP(RELU, x), MAP(SIGMOID, x), MAP(TANH, x), MAP(SILU, x), MAP(GELU, x),                  \
         MAP(GELU_TANH, x), MAP(HARD_SWISH, x), MAP(LEAKY_RELU, x, AS(ALPHA, ANY_NUMBER)),         \
         MAP(CLAMP, x, AS(ALPHA, ANY_NUMBER), AS(BETA, ANY_NUMBER)),                               \
         MAP(HARD_SIGMOID, x, AS(ALPHA, ANY_NUMBER), AS(BETA, ANY_NUMBER)),                        \
         MAP(MAX, x, AS(ALPHA, ANY_NUMBER)), MAP(MIN, x, AS(BETA, ANY_NUMBER)))

Activation activation_of(const Match *match,
                         const Node *node); // after ACTIVATION_OF has matched it

// A node as it would be, which no value knows of.
typedef struct {
  Attributes as;
  Value *inputs[NARROW_INPUTS];
} Draft;

Draft draft_of(const Node *node);
bool draft_keeps_kernel(const Target *target, const Node *node, Draft *draft);
Value *draft_build(Builder *b, const Node *node, Draft *draft);

void fuse_prologues(Graph *graph, const Target *target);
