// What the rules share: the loop that applies a table of them, and the way they report.
#pragma once

#include "ir/build.h"
#include "ir/remark.h"
#include "ir/target.h"
#include "passes/fuse/match.h"

typedef struct {
  const char *rule;
  Node *root;
  const Node *culprit;
  const Value *value;
  const char *complaint;
} NearMiss;

// One round of recognition. Near misses wait until its end, since most turn out to be a part of
// some other match.
typedef struct {
  Graph *graph;
  VECTOR(NearMiss) misses;
} Recogniser;

typedef struct {
  const char *name;
  const char *title; // "a layer norm"
  const Pattern *pattern;
  // Builds what the match computes, and cannot fail. It may take in more with rewrite_extend.
  Value *(*rewrite)(Builder *b, Match *match);
} Rule;

// Tries the rules, in order, on every floating-point value.
void rules_apply(Recogniser *recogniser, const Rule *rules, int count);
// Makes the only user of the match's root its new root.
void rewrite_extend(Builder *b, Match *match);
// Redirects the uses of `value`, and removes what only it needed.
void rewrite_replace(Graph *graph, Value *value, Value *replacement);

void near_miss_hold(Recogniser *recogniser, const Match *failed);
void near_misses_report(Recogniser *recogniser);

// Puts the remarks from `first` on in the model's order, after a pass that walked backwards.
void remarks_reverse(Graph *graph, int first);

Origins origins_of(Context *cx, Nodes nodes); // in order, each once
// "conv1, bn1 and relu1", or "a, b and 9 more".
const char *origins_text(Context *cx, Origins origins);

// The families of rules, in the order in which they run.
void recognise_activations(Recogniser *recogniser);
void recognise_norms(Recogniser *recogniser);
void recognise_attention(Recogniser *recogniser);
void recognise_layers(Recogniser *recogniser, Cell cell);
void fold_batch_norms(Graph *graph);
