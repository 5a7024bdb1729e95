// The three tree ensembles. Each reads its attributes, which are parallel lists, into a Forest.
#include "frontend/ops/ml/forest.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const int64_t *ints_of(Call *call, const char *name, int count) {
  Ints list = attribute_ints(call, name);
  require_count(call->cx, name, list.count, count);
  return list.items;
}

static const int64_t *missing_tracks_true(Call *call, int count) {
  const char *name = "nodes_missing_value_tracks_true";
  return attribute_ints(call, name).count ? ints_of(call, name, count)
                                          : NEW_ARRAY(call->cx, int64_t, count);
}

// The numbers of a tensor attribute, or none.
static Floats numbers_of(Call *call, const char *name) {
  const Tensor *tensor = attribute_tensor(call, name);
  Floats list = {0};
  for (int64_t i = 0; tensor && i < tensor_count(tensor); i++)
    PUSH(call->cx, &list, tensor_get_float(tensor, i));
  return list;
}

// TreeEnsemble, which lists its branches and its leaves apart.

// The next of the sets, each of which ends with a NaN.
static Floats take_members(Context *cx, Floats *sets) {
  Floats members = {sets->items};
  while (members.count < sets->count && !isnan(members.items[members.count])) members.count++;
  if (members.count == sets->count) fail(cx, "membership_values has too few sets");
  *sets = (Floats){sets->items + members.count + 1, sets->count - members.count - 1};
  return members;
}

static int node_at(const Forest *forest, int branches, bool is_leaf, int64_t position) {
  Context *cx = forest->call->cx;
  if (!is_leaf)
    return forest->first_branch + (int)require_range(cx, "a node", position, 0, branches - 1);
  return FIRST_LEAF +
         (int)require_range(cx, "a leaf", position, 0, forest->first_branch - FIRST_LEAF - 1);
}

static void read_listed_branches(Forest *forest, Floats splits) {
  Call *call = forest->call;
  int count = splits.count;
  Floats modes = numbers_of(call, "nodes_modes"), sets = numbers_of(call, "membership_values");
  require_count(call->cx, "nodes_modes", modes.count, count);
  const int64_t *features = ints_of(call, "nodes_featureids", count);
  const int64_t *if_true = ints_of(call, "nodes_truenodeids", count);
  const int64_t *if_false = ints_of(call, "nodes_falsenodeids", count);
  const int64_t *true_is_leaf = ints_of(call, "nodes_trueleafs", count);
  const int64_t *false_is_leaf = ints_of(call, "nodes_falseleafs", count);
  const int64_t *nan_is_true = missing_tracks_true(call, count);
  for (int i = 0; i < count; i++) {
    if (!(modes.items[i] >= 0 && modes.items[i] <= TEST_MEMBER))
      fail(call->cx, "the mode %g is unknown", modes.items[i]);
    Branch branch = {features[i], (BranchTest)modes.items[i], {&splits.items[i], 1}};
    if (branch.test == TEST_MEMBER) branch.operands = take_members(call->cx, &sets);
    branch.if_true = node_at(forest, count, true_is_leaf[i], if_true[i]);
    branch.if_false = node_at(forest, count, false_is_leaf[i], if_false[i]);
    branch.nan_is_true = nan_is_true[i];
    forest_set_branch(forest, forest->first_branch + i, branch);
  }
}

static void import_tree_ensemble(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Floats splits = numbers_of(call, "nodes_splits"), weights = numbers_of(call, "leaf_weights");
  Forest forest = forest_new(call, attribute_count(call, "n_targets"), weights.count, splits.count);
  read_listed_branches(&forest, splits);
  const int64_t *targets = ints_of(call, "leaf_targetids", weights.count);
  for (int i = 0; i < weights.count; i++)
    PUSH(cx, &forest.votes, (Vote){FIRST_LEAF + i, targets[i], weights.items[i]});
  Ints roots = attribute_ints(call, "tree_roots");
  for (int i = 0; i < roots.count; i++)
    PUSH(cx, &forest.roots, node_at(&forest, splits.count, false, roots.items[i]));

  Aggregate aggregate =
      attribute_within(call, "aggregate_function", AGGREGATE_SUM, 0, AGGREGATE_MAX);
  Transform transform = attribute_within(call, "post_transform", 0, 0, TRANSFORM_PROBIT);
  Value *scores = build_cast(b, forest_scores(&forest, aggregate), forest.x->type);
  set_output(call, 0, build_cast(b, transformed(b, transform, scores), input(call, 0)->type));
}

// The older two, which list leaves among the branches, and refer to both by a tree's id and a
// node's.

// A list of floats, which may come as a tensor of higher precision.
static Floats floats_or_tensor(Call *call, const char *name) {
  Floats list = attribute_floats(call, name);
  return list.count ? list : numbers_of(call, pool_format(call->cx, "%s_as_tensor", name));
}

typedef struct {
  int64_t tree, id;
  int node; // in the forest
  bool has_parent;
} Entry;

// Sorted by their ids.
typedef VECTOR(Entry) Directory;

static int by_ids(const void *left, const void *right) {
  const Entry *a = left, *b = right;
  if (a->tree != b->tree) return a->tree < b->tree ? -1 : 1;
  return (a->id > b->id) - (a->id < b->id);
}

static Entry *find_entry(Context *cx, Directory directory, int64_t tree, int64_t id) {
  Entry *entry =
      bsearch(&(Entry){tree, id}, directory.items, (size_t)directory.count, sizeof(Entry), by_ids);
  if (!entry) fail(cx, "tree %lld has no node %lld", (long long)tree, (long long)id);
  return entry;
}

static bool is_leaf_mode(const char *mode) { return strcmp(mode, "LEAF") == 0; }

static BranchTest test_named(Context *cx, const char *mode) {
  static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                      "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  for (int i = 0; i < COUNT_OF(names); i++)
    if (strcmp(mode, names[i]) == 0) return (BranchTest)i;
  fail(cx, "the mode '%s' is unknown", quote_for_terminal(cx, mode));
}

static Directory number_nodes(const Forest *forest, Strings modes, const int64_t *trees) {
  Context *cx = forest->call->cx;
  const int64_t *ids = ints_of(forest->call, "nodes_nodeids", modes.count);
  Entry *entries = NEW_ARRAY(cx, Entry, modes.count);
  for (int i = 0, leaf = FIRST_LEAF, branch = forest->first_branch; i < modes.count; i++)
    entries[i] = (Entry){trees[i], ids[i], is_leaf_mode(modes.items[i]) ? leaf++ : branch++};
  qsort(entries, (size_t)modes.count, sizeof(Entry), by_ids);
  for (int i = 1; i < modes.count; i++)
    if (by_ids(&entries[i - 1], &entries[i]) == 0)
      fail(cx, "tree %lld has two nodes %lld", (long long)entries[i].tree,
           (long long)entries[i].id);
  return (Directory){entries, modes.count};
}

static int child_node(Context *cx, Directory directory, int64_t tree, int64_t id) {
  Entry *child = find_entry(cx, directory, tree, id);
  child->has_parent = true;
  return child->node;
}

static Directory read_mixed_nodes(Forest *forest, Strings modes) {
  Call *call = forest->call;
  Context *cx = call->cx;
  int count = modes.count;
  Floats thresholds = floats_or_tensor(call, "nodes_values");
  require_count(cx, "nodes_values", thresholds.count, count);
  const int64_t *trees = ints_of(call, "nodes_treeids", count);
  const int64_t *features = ints_of(call, "nodes_featureids", count);
  const int64_t *if_true = ints_of(call, "nodes_truenodeids", count);
  const int64_t *if_false = ints_of(call, "nodes_falsenodeids", count);
  const int64_t *nan_is_true = missing_tracks_true(call, count);
  Directory directory = number_nodes(forest, modes, trees);
  for (int i = 0, node = forest->first_branch; i < count; i++) {
    if (is_leaf_mode(modes.items[i])) continue;
    Branch branch = {features[i], test_named(cx, modes.items[i]), {&thresholds.items[i], 1}};
    branch.if_true = child_node(cx, directory, trees[i], if_true[i]);
    branch.if_false = child_node(cx, directory, trees[i], if_false[i]);
    branch.nan_is_true = nan_is_true[i];
    forest_set_branch(forest, node++, branch);
  }
  return directory;
}

// A tree's root is its first branch that has no parent, or else its leaf. Pruning may have left
// other nodes without one.
static void find_roots(Forest *forest, Directory directory) {
  Context *cx = forest->call->cx;
  for (const Entry *at = directory.items, *end = at + directory.count; at < end;) {
    const Entry *first = at, *root = NULL;
    bool has_branch = false;
    for (; at < end && at->tree == first->tree; at++) {
      if (at->node < forest->first_branch) continue;
      has_branch = true;
      if (!root && !at->has_parent) root = at;
    }
    if (has_branch && !root) fail(cx, "a tree has a cycle");
    PUSH(cx, &forest->roots, (root ? root : first)->node);
  }
}

// `stem` starts the names of the lists. A vote at a branch is never reached.
static void read_votes(Forest *forest, Directory directory, const char *stem) {
  Call *call = forest->call;
  Context *cx = call->cx;
  Floats weights = floats_or_tensor(call, pool_format(cx, "%s_weights", stem));
  forest->votes.items = NEW_ARRAY(cx, Vote, weights.count);
  forest->votes.capacity = weights.count;
  const PoolMark mark = pool_mark(cx); // the lists are several times as long as the nodes
  const int64_t *trees = ints_of(call, pool_format(cx, "%s_treeids", stem), weights.count);
  const int64_t *ids = ints_of(call, pool_format(cx, "%s_nodeids", stem), weights.count);
  const int64_t *targets = ints_of(call, pool_format(cx, "%s_ids", stem), weights.count);
  for (int i = 0; i < weights.count; i++) {
    int node = find_entry(cx, directory, trees[i], ids[i])->node;
    if (node < forest->first_branch)
      forest->votes.items[forest->votes.count++] = (Vote){node, targets[i], weights.items[i]};
  }
  pool_rewind(cx, mark);
}

static Forest read_mixed_forest(Call *call, int64_t targets, const char *vote_stem) {
  Strings modes = attribute_strings(call, "nodes_modes");
  int leaves = 0;
  for (int i = 0; i < modes.count; i++) leaves += is_leaf_mode(modes.items[i]);
  Forest forest = forest_new(call, targets, leaves, modes.count - leaves);
  Directory directory = read_mixed_nodes(&forest, modes);
  find_roots(&forest, directory);
  read_votes(&forest, directory, vote_stem);
  return forest;
}

// As float32. `base` has a value for each target, one for all, or none.
static Value *based_scores(const Forest *forest, Aggregate aggregate, Floats base) {
  Call *call = forest->call;
  Value *scores = forest_scores(forest, aggregate);
  if (base.count > 1) require_count(call->cx, "base_values", base.count, (int)forest->targets);
  if (base.count) {
    const Tensor *vector = tensor_wrap(call->cx, TYPE_F64, SHAPE(base.count), base.items);
    scores = add(call->b, scores, named_constant(call, "base_values", vector));
  }
  return build_cast(call->b, scores, TYPE_F32);
}

static void import_tree_regressor(Call *call) {
  static const Aggregate aggregates[] = {AGGREGATE_SUM, AGGREGATE_AVERAGE, AGGREGATE_MIN,
                                         AGGREGATE_MAX};
  int choice = ATTRIBUTE_CHOICE(call, "aggregate_function", "SUM", "AVERAGE", "MIN", "MAX");
  Forest forest = read_mixed_forest(call, attribute_count(call, "n_targets"), "target");
  Value *scores = based_scores(&forest, aggregates[choice], floats_or_tensor(call, "base_values"));
  set_output(call, 0, transformed(call->b, attribute_transform(call), scores));
}

// Exporters give a binary classifier one score, which is the second class's though its votes name
// the first. Without negative votes, it is a probability unless the transform is to make it one.
static void import_tree_classifier(Call *call) {
  Builder *b = call->b;
  Transform transform = attribute_transform(call);
  Forest forest = read_mixed_forest(call, class_count(call, "classlabels_int64s"), "class");
  Floats base = floats_or_tensor(call, "base_values");
  bool has_one_score = forest.targets == 2, has_negative_vote = false;
  for (int i = 0; i < forest.votes.count; i++) {
    has_one_score &= forest.votes.items[i].target == 0;
    has_negative_vote |= forest.votes.items[i].weight < 0;
  }
  if (has_one_score) {
    forest.targets = 1;
    base.count = (int)min_i64(base.count, 1);
  }
  Value *scores = based_scores(&forest, AGGREGATE_SUM, base);
  if (has_one_score)
    scores = both_classes(b, scores, takes_probabilities(transform) && !has_negative_vote);
  set_best_label(call, "classlabels_int64s", scores);
  set_output(call, 1, transformed(b, transform, scores));
}

const Operator ml_tree_operators[] = {
    {"TreeEnsemble", 5, 1, 1, TYPES_FLOAT, import_tree_ensemble},
    {"TreeEnsembleClassifier", 1, 1, 1, TYPES_NUMBER, import_tree_classifier},
    {"TreeEnsembleRegressor", 1, 1, 1, TYPES_NUMBER, import_tree_regressor},
    {0},
};
