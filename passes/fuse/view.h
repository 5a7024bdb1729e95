// Which elements of which value: the common ground on which rules compare slices, splits, reshapes
// and transposes, however they were spelled.
#pragma once

#include "ir/build.h"

// Some elements of `base`, by their row-major positions in it. An axis of extent 1 has stride 0.
typedef struct {
  Value *base;
  Layout layout;
} View;
typedef VECTOR(View) Views;

// All of `value`, read in `shape`.
View view_of(Value *value, Shape shape);
View view_make(Value *base, Layout layout);
// The elements of `operand` that broadcast to those of `view`. False when no strides describe them.
bool view_of_operand(const View *view, Value *operand, View *out);
// The same elements, in the furthest value behind a chain of view nodes that strides can reach.
View view_resolve(View view);
bool view_is_whole(const View *view); // all of its base, in order
// Whether two resolved views hold the same elements. Constants are compared by content.
bool view_equal(const View *a, const View *b);
bool view_is_zero(const View *view);
// A resolved view's elements at the largest sizes, if in every run it is a prefix of those.
bool view_at_largest(const View *view, Tensor *out);

Value *view_build(Builder *b, const View *view);
Value *view_build_in_place(Builder *b, const View *view); // NULL where it would take a gather
// Views of one shape at equal distances in one base, as one view with a new first axis.
bool views_line_up(const View *views, int count, View *out);

// Does to another tensor what the view node `node` does to its input.
Value *view_node_replay(Builder *b, const Node *node, Value *x);
