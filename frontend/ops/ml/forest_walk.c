// Scores a forest by walking all samples down many trees at once. The nodes are rows of tables, and
// the state is the node that each sample has reached in each tree:
//
//   for each group of trees                  as many as keep the state small
//     for each level of the deepest tree
//       node = next[node][x[feature[node]] <= threshold[node]]
//     scores += the sum over the group of weights[node]
//
// So time grows with samples * trees * depth, and memory with neither the nodes nor the trees.
//
// A leaf has a weight for every target, unless each tree serves just one, as in boosting. Then a
// leaf has one weight, and the trees stand in a lane for each target.
#include "frontend/ops/ml/forest.h"

#include <math.h>

enum { MAX_WALKS = 1 << 16, MAX_GATHERED_WEIGHTS = 1 << 18 }; // at once, if the samples allow it
enum { MAX_TABLE_ELEMENTS = 1 << 29 };

// The shape of the trees.

enum { NO_TARGET = -1, SEVERAL_TARGETS = -2 };

// What lies at and below a node.
typedef struct {
  enum { UNSEEN, OPEN, KNOWN } state;
  int depth;
  int target;
} Subtree;

static int joint_target(int a, int b) {
  return a == NO_TARGET ? b : b == NO_TARGET || b == a ? a : SEVERAL_TARGETS;
}

static void survey_tree(const Forest *forest, Subtree *subtrees, int root) {
  Context *cx = forest->call->cx;
  VECTOR(int) path = {0};
  if (subtrees[root].state == UNSEEN) PUSH(cx, &path, root);
  while (path.count) {
    int node = path.items[path.count - 1];
    const Decision *decision = &forest->nodes.items[node];
    subtrees[node].state = OPEN;
    Subtree low = subtrees[decision->low], high = subtrees[decision->high];
    if (low.state == OPEN || high.state == OPEN) fail(cx, "a tree has a cycle");
    if (low.state == UNSEEN || high.state == UNSEEN) {
      PUSH(cx, &path, low.state == UNSEEN ? decision->low : decision->high);
      continue;
    }
    int depth = 1 + (int)max_i64(low.depth, high.depth);
    subtrees[node] = (Subtree){KNOWN, depth, joint_target(low.target, high.target)};
    path.count--;
  }
}

static const Subtree *survey(const Forest *forest) {
  Context *cx = forest->call->cx;
  Subtree *subtrees = NEW_ARRAY(cx, Subtree, forest->nodes.count);
  for (int leaf = 0; leaf < forest->first_branch; leaf++)
    subtrees[leaf] = (Subtree){KNOWN, 0, NO_TARGET};
  for (int i = 0; i < forest->votes.count; i++) {
    const Vote *vote = &forest->votes.items[i];
    require_range(cx, "a leaf's class or target", vote->target, 0, forest->targets - 1);
    subtrees[vote->leaf].target = joint_target(subtrees[vote->leaf].target, (int)vote->target);
  }
  for (int i = 0; i < forest->roots.count; i++)
    survey_tree(forest, subtrees, forest->roots.items[i]);
  return subtrees;
}

// The tables.

typedef struct {
  Value *x;
  ScalarOp combine;
  int depth;
  int64_t lanes, width;         // their product is the number of targets
  Value *features, *thresholds; // [nodes]
  Value *nan_goes_low;          // [nodes], or NULL if it never does
  Value *next;                  // [nodes, 2]
  Value *weights;               // [leaves, width]
  Value *roots;                 // [groups, trees, lanes, 1]
} Walk;

static Tensor *forest_table(Context *cx, DType type, Shape shape) {
  shape_check(cx, shape);
  if (shape_largest_count(shape) > MAX_TABLE_ELEMENTS)
    fail(cx, "its trees need a table of %s, which passes the limit of %d elements",
         shape_text(cx, shape), MAX_TABLE_ELEMENTS);
  return tensor_new(cx, type, shape);
}

static void tabulate_nodes(const Forest *forest, Walk *walk) {
  Call *call = forest->call;
  int64_t count = forest->nodes.count;
  Tensor *features = forest_table(call->cx, TYPE_I32, SHAPE(count));
  Tensor *thresholds = forest_table(call->cx, forest->x->type, SHAPE(count));
  Tensor *nan_goes_low = forest_table(call->cx, TYPE_BOOL, SHAPE(count));
  Tensor *next = forest_table(call->cx, TYPE_I32, SHAPE(count, 2));
  bool any_goes_low = false;
  for (int64_t i = 0; i < count; i++) {
    const Decision *decision = &forest->nodes.items[i];
    table_put(features, i, decision->feature);
    table_put(thresholds, i, decision->threshold);
    table_put(nan_goes_low, i, decision->nan_goes_low);
    table_put(next, 2 * i, decision->high);
    table_put(next, 2 * i + 1, decision->low);
    any_goes_low |= decision->nan_goes_low;
  }
  walk->features = named_constant(call, "features", features);
  walk->thresholds = named_constant(call, "thresholds", thresholds);
  walk->nan_goes_low = any_goes_low ? named_constant(call, "missing", nan_goes_low) : NULL;
  walk->next = named_constant(call, "children", next);
}

static double combined(ScalarOp combine, double a, double b) {
  return combine == OP_ADD ? a + b : combine == OP_MIN ? fmin(a, b) : fmax(a, b);
}

static Value *tabulate_weights(const Forest *forest, const Walk *walk) {
  DType type = forest->x->type;
  Tensor *weights = forest_table(forest->call->cx, type, SHAPE(forest->first_branch, walk->width));
  Scalar no_vote = scalar_identity(walk->combine, type);
  for (int64_t i = 0; i < tensor_count(weights); i++) tensor_set(weights, i, no_vote);
  for (int i = 0; i < forest->votes.count; i++) {
    const Vote *vote = &forest->votes.items[i];
    int64_t at = vote->leaf * walk->width + vote->target % walk->width;
    table_put(weights, at, combined(walk->combine, tensor_get_float(weights, at), vote->weight));
  }
  return named_constant(forest->call, "leaves", weights);
}

// Places that no tree takes hold the empty leaf.
static Value *tabulate_roots(const Forest *forest, const Walk *walk, const Subtree *subtrees) {
  Context *cx = forest->call->cx;
  int count = forest->roots.count;
  int64_t *places = NEW_ARRAY(cx, int64_t, count), *filled = NEW_ARRAY(cx, int64_t, walk->lanes);
  int64_t longest = 1;
  for (int i = 0; i < count; i++) {
    int64_t lane = walk->lanes == 1 ? 0 : max_i64(subtrees[forest->roots.items[i]].target, 0);
    places[i] = filled[lane] * walk->lanes + lane;
    longest = max_i64(longest, ++filled[lane]);
  }
  int64_t samples = extent_largest(extent_of(forest->x, 0));
  int64_t most = min_i64(MAX_WALKS / walk->lanes, MAX_GATHERED_WEIGHTS / forest->targets) / samples;
  int64_t groups = ceil_div(longest, max_i64(most, 1));
  Tensor *roots =
      forest_table(cx, TYPE_I32, SHAPE(groups, ceil_div(longest, groups), walk->lanes, 1));
  for (int i = 0; i < count; i++) table_put(roots, places[i], forest->roots.items[i]);
  return named_constant(forest->call, "roots", roots);
}

static Walk tabulate(const Forest *forest, ScalarOp combine) {
  const Subtree *subtrees = survey(forest);
  Walk walk = {forest->x, combine, .lanes = forest->targets};
  for (int i = 0; i < forest->roots.count; i++) {
    Subtree tree = subtrees[forest->roots.items[i]];
    walk.depth = (int)max_i64(walk.depth, tree.depth);
    if (tree.target == SEVERAL_TARGETS) walk.lanes = 1;
  }
  walk.width = forest->targets / walk.lanes;
  tabulate_nodes(forest, &walk);
  walk.weights = tabulate_weights(forest, &walk);
  walk.roots = tabulate_roots(forest, &walk, subtrees);
  return walk;
}

// The walk. Its state is [trees, lanes, samples].

static Value *row_of(Builder *b, Value *table, Value *nodes) {
  return build_gather(b, table, 0, VALUES(nodes));
}

static Value *one_level_down(Builder *b, const Walk *walk, Value *nodes) {
  Value *samples = build_iota(b, 1, 0, extent_of(walk->x, 0));
  Value *x = build_gather(b, walk->x, 0, VALUES(samples, row_of(b, walk->features, nodes)));
  Value *goes_low = at_most(b, x, row_of(b, walk->thresholds, nodes));
  if (walk->nan_goes_low) {
    Value *as_nan = both(b, build_unary(b, OP_IS_NAN, x), row_of(b, walk->nan_goes_low, nodes));
    goes_low = build_binary(b, OP_BIT_OR, goes_low, as_nan);
  }
  return build_gather(b, walk->next, 0, VALUES(nodes, build_cast(b, goes_low, TYPE_I32)));
}

static Value *leaves_reached(Builder *b, const Walk *walk, Value *roots) {
  Value *nodes = build_broadcast(b, roots, shape_with(roots->shape, 2, extent_of(walk->x, 0)));
  if (walk->depth == 0) return nodes;
  Builder level = builder_nested(b);
  Value *next = one_level_down(&level, walk, state_parameter(&level, nodes));
  build_yield(&level, VALUES(next));
  LoopAttributes loop = {.trips = walk->depth, .states = 1};
  return build_loop(b, loop, VALUES(nodes), level.region).items[0];
}

// [1, lanes, samples, width]. Sums are in float64, so that the grouping cannot break a tie between
// classes with equal votes.
static Value *group_scores(Builder *b, const Walk *walk, Value *roots) {
  Value *weights = row_of(b, walk->weights, leaves_reached(b, walk, roots));
  return build_reduce(b, walk->combine, build_cast(b, weights, TYPE_F64), axis_bit(0));
}

static Value *all_scores(Builder *b, const Walk *walk, Value *no_vote) {
  Extent groups = extent_of(walk->roots, 0);
  if (groups == 1) return group_scores(b, walk, build_pick(b, walk->roots, 0, 0));
  Value *start =
      build_broadcast(b, no_vote, SHAPE(1, walk->lanes, extent_of(walk->x, 0), walk->width));
  Builder group = builder_nested(b);
  Value *so_far = state_parameter(&group, start);
  Value *scores = group_scores(&group, walk, row_parameter(&group, walk->roots));
  build_yield(&group, VALUES(build_binary(&group, walk->combine, so_far, scores)));
  LoopAttributes loop = {.trips = groups, .states = 1};
  return build_loop(b, loop, VALUES(start, walk->roots), group.region).items[0];
}

Value *forest_scores(const Forest *forest, Aggregate aggregate) {
  Builder *b = forest->call->b;
  Shape shape = SHAPE(extent_of(forest->x, 0), forest->targets);
  if (shape.dims[0] == 0 || forest->roots.count == 0) return build_filled(b, TYPE_F64, shape, 0);
  ScalarOp combine = aggregate == AGGREGATE_MIN   ? OP_MIN
                     : aggregate == AGGREGATE_MAX ? OP_MAX
                                                  : OP_ADD;
  Walk walk = tabulate(forest, combine);
  Value *no_vote = build_scalar(b, TYPE_F64, scalar_identity(combine, TYPE_F64));
  Value *scores = build_reshape(b, build_move_axis(b, all_scores(b, &walk, no_vote), 2, 0), shape);
  if (aggregate == AGGREGATE_AVERAGE)
    return build_with_number(b, OP_DIV, scores, forest->roots.count);
  if (combine == OP_ADD) return scores;
  return choose(b, equal(b, scores, no_vote), like(b, scores, 0), scores);
}
