// The matcher. What remains to be matched is a list of goals on the C stack, so that a choice made
// early (an alternative, an order of operands) is undone when anything later fails, guards
// included:
//
//   solve(goal)                 undoes on failure; with no goal left, checks for outside uses
//     solve_goal                a wrapper becomes the goal of what it wraps
//       solve_node              covers a node, and puts its operands' goals before the rest
//       solve_product           the same for a tree of multiplications (factors.c)
//       solve_leaf, _capture    go on with the next goal
//
// In the search for a near miss, each place that could fail also offers a difference (near.c).
#include "passes/fuse/goal.h"
#include "passes/fuse/words.h"

#include <math.h>

// Bounds on one attempt, which keep recursive patterns from making a pass more than linear.
enum { MAX_STEPS = 4096, MAX_DEPTH = 24 };

bool number_is_close(DType type, double number, double wanted) {
  double tolerance = type == TYPE_BF16 ? 8e-3 : type == TYPE_F16 ? 1e-3 : 2e-5;
  if (type == TYPE_F64) tolerance = 1e-9;
  return number == wanted || fabs(number - wanted) <= tolerance * fabs(wanted);
}

// The trace

bool match_is_traced(const Match *match) {
  const Context *cx = match->graph->cx;
  return cx->log && cx->verbosity >= 2 && !match->quiet && !match->near;
}

static void trace(const Match *match, int depth, const Value *value, const char *outcome) {
  Context *cx = match->graph->cx;
  const char *line =
      pool_format(cx, "%s: %*s%s: %s", match->rule, 2 * depth, "", maker_name(value), outcome);
  fprintf(context_log(cx), "%s\n", quote_for_terminal(cx, line));
}

bool goal_reject(Match *match, const Goal *goal, const char *expected, const char *found) {
  if (!match_is_traced(match)) return false;
  Context *cx = match->graph->cx;
  if (!expected) expected = goal->expected ? goal->expected : describe_pattern(cx, goal->pattern);
  if (!found) found = describe_value(cx, goal->value);
  trace(match, goal->depth, goal->value, pool_format(cx, "expected %s, found %s", expected, found));
  return false;
}

void goal_accept(Match *match, const Goal *goal, int evidence) {
  match->progress.evidence += evidence + (evidence && goal->landmark);
  Context *cx = match->graph->cx;
  if (match_is_traced(match))
    trace(match, goal->depth, goal->value,
          pool_format(cx, "matches %s",
                      goal->pattern->passage && goal->expected
                          ? goal->expected
                          : describe_pattern(cx, goal->pattern)));
}

// Marks

static bool mark(Match *match, Mark entry) {
  if (match->progress.marks == MAX_MARKS) return false;
  match->marks[match->progress.marks++] = entry;
  return true;
}

static bool cover(Match *match, Value *value, bool shared) {
  return mark(match, (Mark){.value = value, .shared = shared});
}

bool match_cover(Match *match, Value *value) { return cover(match, value, false); }

bool match_bind(Match *match, int capture, Value *value) {
  return mark(match, (Mark){value, capture});
}

static bool is_covered(const Match *match, const Node *node) {
  for (int i = 0; i < match->progress.marks; i++)
    if (!match->marks[i].capture && match->marks[i].value->producer == node) return true;
  return false;
}

const Use *use_outside(const Match *match) {
  for (int i = 0; i < match->progress.marks; i++) {
    const Mark *inner = &match->marks[i];
    if (inner->capture || inner->shared || inner->value == match->root) continue;
    FOR_EACH_USE (use, inner->value)
      if (!is_covered(match, use->node)) return use;
  }
  return NULL;
}

static bool check_closed(Match *match) {
  const Use *use = use_outside(match);
  if (use && match_is_traced(match))
    trace(match, 1, node_input(use->node, use->slot), describe_use(match->graph->cx, use->node));
  return !use;
}

// Operands

int pattern_arity(const Pattern *pattern) {
  int count = 0;
  while (pattern->operands[count].kind != PATTERN_END) count++;
  return count;
}

static bool solve_in_order(Match *match, const Goal *goal, const Operands *operands,
                           const Goal *next) {
  Goal goals[MAX_OPERANDS];
  for (int i = pattern_arity(goal->pattern) - 1; i >= 0; i--) {
    goals[i] = (Goal){.pattern = &goal->pattern->operands[i],
                      .value = operands->items[i].value,
                      .user = operands->items[i].user,
                      .depth = goal->depth + 1,
                      .is_edge = true,
                      .next = next};
    next = &goals[i];
  }
  return solve(match, next);
}

static bool solve_permutations(Match *match, const Goal *goal, Operands operands, int fixed,
                               const Goal *next) {
  if (fixed == pattern_arity(goal->pattern)) return solve_in_order(match, goal, &operands, next);
  for (int i = fixed; i < operands.count; i++) {
    Operand chosen = operands.items[i];
    if (i > fixed && chosen.value == operands.items[fixed].value) continue;
    operands.items[i] = operands.items[fixed];
    operands.items[fixed] = chosen;
    if (solve_permutations(match, goal, operands, fixed + 1, next)) return true;
  }
  return false;
}

bool solve_in_any_order(Match *match, const Goal *goal, Operands operands, const Goal *next) {
  while (operands.count < pattern_arity(goal->pattern))
    operands.items[operands.count++] = (Operand){0};
  return solve_permutations(match, goal, operands, 0, next);
}

// Nodes

const Node *local_producer(const Match *match, const Value *value) {
  const Node *node = value->producer;
  return node && node->parent == match->root->producer->parent ? node : NULL;
}

static bool node_fits(const Pattern *pattern, const Node *node, int arity) {
  if (!node || node->inputs.count < arity) return false;
  for (int i = 0; i < arity; i++)
    if (!node_input(node, i)) return false;
  if (pattern->kind == PATTERN_MAP)
    return node_scalar_op(node) == pattern->op && node->inputs.count == arity;
  return node->primitive == pattern->primitive &&
         (pattern->op == OP_NONE ||
          (node->as.reduce.combine == pattern->op && node->as.reduce.expression.count == 1));
}

static bool solve_operands(Match *match, const Goal *goal, const Node *node) {
  const Pattern *pattern = goal->pattern;
  Operands operands = {.count = pattern_arity(pattern)};
  for (int i = 0; i < operands.count; i++) operands.items[i] = (Operand){node_input(node, i), node};
  if (operands.count != 2) return solve_in_order(match, goal, &operands, goal->next);
  if (pattern->kind == PATTERN_MAP && scalar_op_commutes(pattern->op))
    return solve_in_any_order(match, goal, operands, goal->next);
  if (solve_in_order(match, goal, &operands, goal->next)) return true;
  Difference swapped = {DIFFERS_IN_DETAIL, node, .value = goal->value, .pattern = pattern,
                        .found = "one with its operands the other way round"};
  return match->near && near_admit(match, swapped, false) &&
         solve_in_order(match, goal, &(Operands){{operands.items[1], operands.items[0]}, 2},
                        goal->next);
}

static bool solve_node(Match *match, const Goal *goal) {
  const Node *node = local_producer(match, goal->value);
  const Progress before = match->progress;
  bool fits = node_fits(goal->pattern, node, pattern_arity(goal->pattern));
  if (!fits) {
    goal_reject(match, goal, NULL, NULL);
  } else if (cover(match, goal->value, goal->shared)) {
    goal_accept(match, goal, 1);
    if (solve_operands(match, goal, node)) return true;
  }
  match->progress = before;
  return match->near && near_change_or_removal(match, goal, fits);
}

static bool solve_passage(Match *match, const Goal *goal) {
  const Progress before = match->progress;
  Passage *passage = goal->pattern->passage;
  Value *argument = passage ? passage(match, goal->value) : NULL;
  if (argument) {
    for (int i = before.marks; i < match->progress.marks; i++)
      if (match->marks[i].value == goal->value) match->marks[i].shared = goal->shared;
    goal_accept(match, goal, 1);
    Operands operands = {{{argument, goal->value->producer}}, 1};
    if (solve_in_order(match, goal, &operands, goal->next)) return true;
  } else if (passage) {
    goal_reject(match, goal, NULL, NULL);
  }
  match->progress = before;
  // A passage may bind what later ones must agree with, so one that fits may still be the odd one.
  return match->near && near_change_or_removal(match, goal, false);
}

// The other kinds

static bool leaf_fits(const Pattern *pattern, const Value *value) {
  double number;
  switch (pattern->kind) {
  case PATTERN_CONSTANT: return value->constant != NULL;
  case PATTERN_ANY_NUMBER: return value_is_number(value, &number);
  case PATTERN_ANY_SCALAR: return value_is_scalar(value);
  case PATTERN_NUMBER:
    return value_is_number(value, &number) && number_is_close(value->type, number, pattern->number);
  default: return true;
  }
}

static bool solve_leaf(Match *match, const Goal *goal) {
  if (leaf_fits(goal->pattern, goal->value)) {
    goal_accept(match, goal, goal->pattern->kind == PATTERN_NUMBER);
    return solve(match, goal->next);
  }
  if (!match->near) return goal_reject(match, goal, NULL, NULL);
  Difference difference = {DIFFERS_IN_DETAIL, goal->user, .value = goal->value,
                           .pattern = goal->pattern, .expected = goal->expected};
  return near_excuse(match, difference, goal->next);
}

static bool solve_capture(Match *match, const Goal *goal, const Goal *inner) {
  int capture = goal->pattern->capture;
  const Value *bound = goal->pattern->kind == PATTERN_CAPTURE ? match_get(match, capture) : NULL;
  if (!bound) return match_bind(match, capture, goal->value) && solve(match, inner);
  if (bound == goal->value) {
    goal_accept(match, goal, 1);
    return solve(match, goal->next);
  }
  if (!match->near)
    return goal_reject(match, goal, value_name(bound),
                       value_is_known(goal->value) ? NULL : value_name(goal->value));
  Difference difference = {DIFFERS_IN_OPERAND, goal->user, .value = goal->value,
                           .pattern = goal->pattern, .wanted = bound};
  return near_excuse(match, difference, goal->next);
}

static bool solve_through_views(Match *match, Goal *inner) {
  for (const Node *view;
       (view = local_producer(match, inner->value)) && primitive_is_view(view->primitive);) {
    if (!cover(match, inner->value, inner->shared)) return false;
    inner->user = view;
    inner->value = node_input(view, 0);
    inner->is_edge = true;
  }
  return solve(match, inner);
}

static bool close_guard(Match *match, const Goal *goal) {
  const Pattern *pattern = goal->pattern;
  bool is_excusable = match->near && pattern->kind == PATTERN_GUARD;
  if (is_excusable && match->progress.differences) return solve(match, goal->next);
  const char *found = pattern->guard(match, goal->value);
  if (!found) return solve(match, goal->next);
  if (!is_excusable) return goal_reject(match, goal, pattern->text, found);
  const Node *node = is_covered(match, goal->value->producer) ? goal->value->producer : goal->user;
  Difference difference = {DIFFERS_IN_DETAIL, node, .value = goal->value, .pattern = pattern,
                           .found = found};
  return near_excuse(match, difference, goal->next);
}

static bool solve_wrapper(Match *match, const Goal *goal) {
  const Pattern *pattern = goal->pattern;
  Goal inner = *goal, closing;
  inner.pattern = pattern->operands;
  inner.is_edge = false;
  switch (pattern->kind) {
  case PATTERN_EITHER:
    for (; inner.pattern->kind != PATTERN_END; inner.pattern++)
      if (solve(match, &inner)) return true;
    return false;
  case PATTERN_EXACT: return !match->near && solve(match, &inner);
  case PATTERN_VARIANT:
    return match->near && near_admit_variant(match, goal) && solve(match, &inner);
  case PATTERN_VIEWS: return solve_through_views(match, &inner);
  case PATTERN_CAPTURE:
  case PATTERN_COLLECT: return solve_capture(match, goal, &inner);
  case PATTERN_GUARD:
  case PATTERN_CONDITION:
    if (goal->closing) return close_guard(match, goal);
    closing = *goal;
    closing.closing = true;
    closing.is_edge = false;
    inner.next = &closing;
    break;
  case PATTERN_CALLED: inner.expected = pattern->text; break;
  case PATTERN_OPTIONAL: inner.optional = true; break;
  case PATTERN_SHARED: inner.shared = true; break;
  case PATTERN_LANDMARK: inner.landmark = true; break;
  default: break;
  }
  return solve(match, &inner);
}

static bool solve_goal(Match *match, const Goal *goal) {
  if (!goal->value) return near_drop(match, goal);
  switch (goal->pattern->kind) {
  case PATTERN_MAP:
  case PATTERN_NODE: return solve_node(match, goal);
  case PATTERN_PASSAGE: return solve_passage(match, goal);
  case PATTERN_PRODUCT: return solve_product(match, goal);
  default: return goal->pattern->operands ? solve_wrapper(match, goal) : solve_leaf(match, goal);
  }
}

bool solve(Match *match, const Goal *goal) {
  if (!goal) return match->near ? near_finish(match) : check_closed(match);
  if (goal->depth > MAX_DEPTH || --match->steps_left < 0) return false;
  const Progress before = match->progress;
  if (solve_goal(match, goal)) return true;
  match->progress = before;
  return match->near && goal->is_edge && goal->value && near_insertion(match, goal);
}

bool solve_from(Match *match, const Pattern *pattern, Value *root, Value *fed, int steps) {
  match->root = root;
  match->progress = (Progress){0};
  match->steps_left = steps;
  if (fed) match_bind(match, FED, fed);
  return root->producer && solve(match, &(Goal){.pattern = pattern, .value = root});
}

bool match_value(Match *match, const Pattern *pattern, Value *value) {
  return solve_from(match, pattern, value, NULL, MAX_STEPS);
}

bool match_user(Match *match, const Pattern *pattern, Node *user, Value *fed) {
  return user && user->outputs.count == 1 && user->parent == fed->producer->parent &&
         solve_from(match, pattern, node_output(user, 0), fed, MAX_STEPS);
}

// Results

Value *match_get(const Match *match, int capture) {
  for (int i = 0; i < match->progress.marks; i++)
    if (match->marks[i].capture == capture) return match->marks[i].value;
  return NULL;
}

double match_number(const Match *match, int capture) {
  return number_of(match_get(match, capture));
}

Values match_all(const Match *match, int capture) {
  Values values = {0};
  for (int i = 0; i < match->progress.marks; i++)
    if (match->marks[i].capture == capture) PUSH(match->graph->cx, &values, match->marks[i].value);
  return values;
}

Nodes match_nodes(const Match *match) {
  Nodes nodes = {0};
  for (int i = match->progress.marks - 1; i >= 0; i--)
    if (!match->marks[i].capture) PUSH(match->graph->cx, &nodes, match->marks[i].value->producer);
  return nodes;
}
