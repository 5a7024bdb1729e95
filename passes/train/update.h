// What the optimizers share: the update phase under construction, and the rules for one weight.
//
// Each state's next value is one map over its old one, which the planner then makes in place, and
// perhaps a scatter of rows into that. A failing step selects the old value in the same map.
#pragma once

#include "ir/shorthand.h"
#include "passes/train/train.h"

typedef struct {
  Graph *graph;
  const TrainingOptions *options;
  Builder b;
  Origins common; // of the work that belongs to no one weight
  Values results; // of the body, as they will be
  Value *applies; // a bool scalar: whether this run changes the weights
} Update;

// update.c

// The value of state `index` as the step starts, and as it ends.
Value *update_state(const Update *u, int index);
void update_set(Update *u, const Value *state, Value *next);
Value *update_add_setting(Update *u, const char *name, double value);       // a float64 scalar
Value *update_add_counter(Update *u, const char *name);                     // an int64 scalar
Value *update_add_moment(Update *u, const Value *weight, const char *kind); // zeros like `weight`
// Builds on behalf of the layer that reads the weight; NULL goes back to the common work.
void update_turn_to(Update *u, const Value *weight_or_null);
// `next` where the update applies, and otherwise `old`.
Value *update_select(Update *u, Value *next, Value *old);
// Where the update applies, adds `rows` times a scalar to those that `list` names.
Value *update_add_rows(Update *u, Value *whole, const GradientRows *list, Value *rows,
                       Value *factor);
// A float64 scalar in the type of `x`.
static inline Value *factor_for(Builder *b, Value *factor, const Value *x) {
  return build_cast(b, factor, x->type);
}

// parallel.c

// Replaces the loss by its mean over the ranks, and returns whether the step is sound on them all.
Value *ranks_agree(Update *u, Value **loss, Value *is_sound);
// Replaces each gradient, and the next value of each running statistic, by its mean over the ranks.
void ranks_average(Update *u, WeightGradients gradients);

// rows.c

// The same gradient as either one tensor, or lists of rows that are smaller than that.
Gradient gradient_in_one_form(Builder *b, const Value *weight, Gradient gradient);
// The same again, where all the lists are one and at most one row for each index is not zero.
Gradient gradient_without_repeats(Builder *b, const Value *weight, Gradient gradient);

// sgd.c and adamw.c. `step` is the number of this update, from 1 on.
void update_by_sgd(Update *u, WeightGradients gradients);
void update_by_adamw(Update *u, WeightGradients gradients, Value *step);
