// Near misses: the matcher, allowed to be wrong about a node.
//
// Wherever matching could fail, at the root as anywhere else, the search may admit a difference and
// go on:
//
//   a changed node      its inputs are offered to the pattern's operands, in any order
//   an inserted node    one of its inputs is offered to the same pattern
//   a removed node      the value is offered to one of the pattern's operands
//   a detail            a wrong number, or a guard's objection, is let pass
//   a variant           one that the pattern itself spells out is matched, and is no mistake
//
// An operand of the pattern that is left with nothing is dropped. The search visits every reading
// with one mistake, or failing that with two, and keeps the best.
//
// What keeps ordinary graphs quiet is a balance. Each node, number and recurring capture that is as
// expected is evidence, and each difference is a doubt that the evidence must make up for. The
// evidence must also be twice what the graph lacks of the pattern. So x * tanh(x) is nearly a SiLU,
// while x * log(x), x * sigmoid(y) and x * sigmoid(conv(x)) are not.
#include "ir/descriptor.h"
#include "passes/fuse/goal.h"
#include "passes/fuse/words.h"

#include <string.h>

enum {
  LIGHT_DOUBT = 3,
  HEAVY_DOUBT = 6, // for another tensor, or a node that does much work of its own
  FURTHER_DOUBT =
      2, // for each difference after the first; a repeat of an earlier one has only this
  MOST_MISTAKES = 2,
  MAX_STEPS = 1 << 15,
  MAX_PRIMITIVES = 16, // of one ONNX node
};

typedef struct NearSearch {
  int credit;
  int mistakes;    // that are allowed
  bool wants_more; // a reading with some evidence ran out of them
  bool is_found;
  Match *best;
} NearSearch;

// Nodes as the model has them

static const Origin *only_origin(const Node *node) {
  return node && node->origins.count == 1 ? node->origins.items[0] : NULL;
}

static bool is_heavy(const Node *node) { return !node_descriptor(node)->is_light; }

static bool add_input(Maker *maker, Operand input) {
  for (int i = 0; i < maker->inputs.count; i++)
    if (maker->inputs.items[i].value == input.value) return true;
  if (maker->inputs.count == MAX_OPERANDS) return false;
  maker->inputs.items[maker->inputs.count++] = input;
  return true;
}

// Numbers are left out, since the model's node has them as attributes if at all.
static bool gather_inputs(const Node *node, Maker *maker, int *primitives) {
  if (++*primitives > MAX_PRIMITIVES || node->inputs.count > MAX_OPERANDS) return false;
  maker->is_heavy |= is_heavy(node);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    if (!input || value_is_scalar(input)) continue;
    bool is_inner = only_origin(input->producer) == only_origin(node) &&
                    input->producer->parent == node->parent;
    if (!(is_inner ? gather_inputs(input->producer, maker, primitives)
                   : add_input(maker, (Operand){input, node})))
      return false;
  }
  return true;
}

// A further difference must wait for some evidence. Most readings end here, soon after their first.
static bool may_differ_at(const Match *match, const Node *node) {
  const Progress *progress = &match->progress;
  for (int i = 0; i < progress->differences; i++)
    if (match->differences[i].node == node) return true;
  return !progress->differences || progress->evidence + match->near->credit >= LIGHT_DOUBT;
}

int near_makers(const Match *match, const Value *value, Maker out[2]) {
  const Node *node = local_producer(match, value);
  if (!node || !may_differ_at(match, node) || node->regions[0] || node->inputs.count > MAX_OPERANDS)
    return 0;
  out[0] = (Maker){.is_heavy = is_heavy(node)};
  bool has_more = false;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    if (!input) continue;
    out[0].inputs.items[out[0].inputs.count++] = (Operand){input, node};
    has_more |= only_origin(node) && only_origin(input->producer) == only_origin(node);
  }
  if (!has_more) return out[0].inputs.count > 0;
  int primitives = 0;
  out[1] = (Maker){0};
  return 1 + (gather_inputs(node, &out[1], &primitives) && out[1].inputs.count);
}

// Differences

// The nodes and numbers of a dropped pattern's first form, but for those that were matched
// elsewhere.
static int count_nodes(const Match *match, const Pattern *pattern) {
  if (!pattern->operands) return pattern->kind == PATTERN_NUMBER;
  switch (pattern->kind) {
  case PATTERN_CAPTURE:
    return match_get(match, pattern->capture) ? 0 : count_nodes(match, pattern->operands);
  case PATTERN_MAP:
  case PATTERN_NODE:
  case PATTERN_PASSAGE:
  case PATTERN_PRODUCT: break;
  default: return count_nodes(match, pattern->operands);
  }
  int count = 1;
  for (int i = 0; i < pattern_arity(pattern); i++)
    count += count_nodes(match, &pattern->operands[i]);
  return count;
}

static int count_dropped(const Match *match) {
  int count = 0;
  for (int i = 0; i < match->progress.dropped; i++) count += count_nodes(match, match->dropped[i]);
  return count;
}

// With whole operands gone, a second mistake would let almost anything pass.
static bool drops_a_node(const Match *match) { return count_dropped(match) > 0; }

static bool is_about_a_node(const Difference *difference) {
  return difference->kind == DIFFERS_BY_INSERTION || difference->kind == DIFFERS_BY_CHANGE;
}

// The same thing done in another place, as when every gate of a cell has one unusual function.
static bool repeats(const Difference *difference, const Difference *earlier) {
  Origins a = difference->node->origins, b = earlier->node->origins;
  return difference->kind == earlier->kind && is_about_a_node(difference) && a.count && b.count &&
         !strcmp(a.items[0]->op_type, b.items[0]->op_type);
}

bool near_admit(Match *match, Difference difference, bool by_heavy_node) {
  Progress *progress = &match->progress;
  if (!difference.node || progress->differences == MAX_DIFFERENCES) return false;
  bool is_repeat = false;
  for (int i = 0; i < progress->differences; i++) {
    const Difference *earlier = &match->differences[i];
    if (earlier->node == difference.node && earlier->kind == difference.kind &&
        is_about_a_node(earlier))
      return true; // one node, met again along another edge
    is_repeat |= repeats(&difference, earlier);
  }
  if (progress->differences) {
    if (!may_differ_at(match, NULL)) return false;
    if (!is_repeat && drops_a_node(match)) return false;
    if (!is_repeat && progress->mistakes == match->near->mistakes) {
      match->near->wants_more = true;
      return false;
    }
    progress->doubt += FURTHER_DOUBT;
  }
  if (!is_repeat) {
    progress->mistakes++;
    progress->doubt +=
        by_heavy_node || difference.kind == DIFFERS_IN_OPERAND ? HEAVY_DOUBT : LIGHT_DOUBT;
  }
  difference.is_repeat = is_repeat;
  match->differences[progress->differences++] = difference;
  return true;
}

bool near_admit_variant(Match *match, const Goal *goal) {
  Progress *progress = &match->progress;
  const Pattern *variant = goal->pattern;
  const Node *node = local_producer(match, goal->value);
  if (!node || progress->differences == MAX_DIFFERENCES) return false;
  // Without the nodes around it, it is a computation in its own right, such as a variance.
  for (int i = 0; i < progress->differences; i++)
    if (match->differences[i].kind >= DIFFERS_BY_CHANGE) return false;
  progress->doubt += progress->differences ? FURTHER_DOUBT : LIGHT_DOUBT;
  match->differences[progress->differences++] =
      (Difference){DIFFERS_IN_DETAIL,         node,
                   .value = goal->value,      .pattern = variant,
                   .expected = variant->text, .found = variant->found};
  return true;
}

bool near_excuse(Match *match, Difference difference, const Goal *next) {
  return near_admit(match, difference, false) && solve(match, next);
}

bool near_insertion(Match *match, const Goal *goal) {
  const Progress before = match->progress;
  Maker makers[2];
  int count = goal->pattern->kind == PATTERN_ANY ? 0 : near_makers(match, goal->value, makers);
  for (const Maker *maker = makers; maker < makers + count; maker++)
    for (int i = 0; i < maker->inputs.count; i++) {
      Goal past = *goal;
      past.value = maker->inputs.items[i].value;
      past.user = goal->value->producer;
      past.depth++;
      if (value_is_known(past.value) || value_follows_sizes(past.value)) continue;
      Difference difference = {DIFFERS_BY_INSERTION, past.user, goal->user, past.value,
                               goal->pattern};
      if (!near_admit(match, difference, maker->is_heavy)) return false;
      if (solve(match, &past)) return true;
      match->progress = before;
    }
  return false;
}

static bool is_activation(ScalarOp op) {
  return op == OP_TANH || op == OP_ERF || (op >= OP_RELU && op <= OP_HARD_SWISH);
}

static bool try_change(Match *match, const Goal *goal, const Maker *maker) {
  const Node *node = goal->value->producer;
  Difference difference = {DIFFERS_BY_CHANGE, node,          goal->user,
                           goal->value,       goal->pattern, goal->expected};
  // A sum is more likely the argument of a function that is gone than a stand-in for it.
  if (goal->pattern->passage && (node_scalar_op(node) == OP_ADD || node->primitive == PRIM_MATMUL))
    return false;
  if (!near_admit(match, difference, maker->is_heavy)) return false;
  // One activation for another is half right.
  match->progress.evidence += goal->pattern->kind == PATTERN_MAP &&
                              is_activation(goal->pattern->op) &&
                              is_activation(node_scalar_op(node));
  return solve_in_any_order(match, goal, maker->inputs, goal->next);
}

bool near_change_or_removal(Match *match, const Goal *goal, bool fits) {
  if (goal->optional) return false;
  const Progress before = match->progress;
  Maker makers[2];
  int count = fits ? 0 : near_makers(match, goal->value, makers);
  for (int i = 0; i < count; i++) {
    if (try_change(match, goal, &makers[i])) return true;
    match->progress = before;
  }
  const Node *node = goal->user ? goal->user : goal->value->producer;
  Difference difference = {DIFFERS_BY_REMOVAL, node,          goal->user,
                           goal->value,        goal->pattern, goal->expected};
  return near_admit(match, difference, false) &&
         solve_in_any_order(match, goal, (Operands){{{goal->value, goal->user}}, 1}, goal->next);
}

bool near_drop(Match *match, const Goal *goal) {
  if (match->progress.dropped == MAX_DROPPED) return false;
  match->dropped[match->progress.dropped++] = goal->pattern;
  if (match->progress.mistakes > 1 && drops_a_node(match)) return false;
  return solve(match, goal->next);
}

// Judging a reading

static int count_lost(const Match *match) {
  int lost = count_dropped(match);
  for (int i = 0; i < match->progress.differences; i++) {
    const Difference *difference = &match->differences[i];
    // A part of an operator is a poorer culprit than a whole one.
    lost += difference->kind >= DIFFERS_BY_CHANGE ||
            (difference->kind == DIFFERS_BY_INSERTION &&
             nodes_share_origin(difference->node, difference->value->producer));
    // And a view is more likely the neighbour of a node that is gone than a stand-in for it.
    lost += difference->kind == DIFFERS_BY_CHANGE && node_descriptor(difference->node)->view;
  }
  return lost;
}

// How the importer spells one operator is nothing that the user could change.
static bool lies_in_one_operator(const Match *match) {
  const Origin *origin = NULL;
  int primitives = 0;
  for (int i = 0; i < match->progress.marks; i++) {
    if (match->marks[i].capture) continue;
    const Origin *own = only_origin(match->marks[i].value->producer);
    if (!own || (primitives++ && own != origin)) return false;
    origin = own;
  }
  return primitives != 1 || only_origin(match->differences[0].node) == origin;
}

int match_merit(const Match *match) {
  enum { RANGE = 16 }; // of each lesser criterion
  const Progress *progress = &match->progress;
  int merit = progress->evidence - progress->doubt;
  merit = merit * RANGE - (int)min_i64(match->lost, RANGE - 1);
  return merit * RANGE - (int)match->differences[0].kind;
}

static void judge(Match *match) {
  NearSearch *search = match->near;
  int evidence = match->progress.evidence + search->credit;
  match->lost = count_lost(match);
  if (evidence < match->progress.doubt || evidence < 2 * match->lost) return;

  if (!search->credit && lies_in_one_operator(match)) return;
  if (search->is_found && match_merit(match) <= match_merit(search->best)) return;
  search->is_found = true;
  *search->best = *match;
}

// Uses outside count only where nothing else differs. A wrong node leaves loose ends of its own.
bool near_finish(Match *match) {
  const Progress before = match->progress;
  if (!before.differences) {
    const Use *use = use_outside(match);
    if (!use) return true;
    const Value *value = node_input(use->node, use->slot);
    near_admit(match, (Difference){DIFFERS_IN_USE, value->producer, use->node, value}, false);
  }
  judge(match);
  match->progress = before;
  return false;
}

bool match_nearly(Match *match, const Pattern *pattern, Value *value, Value *fed, int credit) {
  Match best;
  NearSearch search = {credit, .wants_more = true, .best = &best};
  bool is_exact = false;
  match->near = &search;
  while (!is_exact && !search.is_found && search.wants_more && search.mistakes < MOST_MISTAKES) {
    search.mistakes++;
    search.wants_more = false;
    is_exact = solve_from(match, pattern, value, fed, MAX_STEPS);
  }
  if (search.is_found) *match = best;
  match->near = NULL;
  return search.is_found && !is_exact;
}
