// What the rules share: the loop that applies a table of them, and the way they report.
#pragma once

#include "ir/build.h"
#include "ir/target.h"
#include "passes/fuse/miss.h"

typedef struct {
  const char *name;
  const char *title; // "a layer norm"
  const Pattern *pattern;
  // Builds what the match computes, and cannot fail. It may take in more with rewrite_extend.
  // NULL for a pattern that is only looked for as a near miss.
  Value *(*rewrite)(Builder *b, Match *match);
  // Adds to a near miss what the rule would have taken in besides the pattern. May be NULL.
  void (*surroundings)(const Match *match, NearMiss *miss);
  // Every near miss has such a node a little way before its root, so the search, which is dear,
  // keeps to where there is one. NULL searches everywhere.
  bool (*is_sign)(const Graph *graph, const Node *node);
} Rule;

// One round of recognition. Near misses are looked for at its end, among what no rule has taken.
typedef struct {
  Graph *graph;
  VECTOR(const Rule *) rules; // that have been applied
  NearMisses misses;          // to begin with, the matches that a rule refused
} Recogniser;

// Tries the rules, in order, on every floating-point value.
void rules_apply(Recogniser *recogniser, const Rule *rules, int count);
// Makes the only user of the match's root its new root.
void rewrite_extend(Builder *b, Match *match);
// Redirects the uses of `value`, and removes what only it needed.
void rewrite_replace(Graph *graph, Value *value, Value *replacement);

void rules_report_near_misses(Recogniser *recogniser);

bool nodes_have(Nodes nodes, const Node *node);
// A few of the nodes from which `value` is computed, nearest first. The walk does not go past
// `wall`, which may be NULL, nor past a matmul or convolution unless `past_products`, and keeps out
// of tensors many times the size of `value`.
Nodes nodes_behind(Context *cx, const Value *value, const Value *wall, bool past_products);
bool value_soon_reaches(Context *cx, const Value *value, const Value *source);

// Puts the remarks from `first` on in the model's order, after a pass that walked backwards.
void remarks_reverse(Graph *graph, int first);

Origins origins_of(Context *cx, Nodes nodes); // in order, each once
// "conv1, bn1 and relu1", or "a, b and 9 more".
const char *origins_text(Context *cx, Origins origins);

// The families of rules, in the order in which they run.
void recognise_activations(Recogniser *recogniser);
void recognise_norms(Recogniser *recogniser);
void recognise_rotations(Recogniser *recogniser);
void recognise_attention(Recogniser *recogniser);
void recognise_layers(Recogniser *recogniser, Cell cell);
void fold_batch_norms(Graph *graph);
