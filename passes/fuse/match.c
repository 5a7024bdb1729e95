// The matcher. What remains to be matched is a list of goals on the C stack, so that a choice made
// early (an alternative, an order of operands) is undone when anything later fails, guards
// included.
#include "passes/fuse/match.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

// Bounds on one attempt, which keep recursive patterns from making a pass more than linear.
enum { MAX_STEPS = 4096, MAX_DEPTH = 24, MAX_OPERANDS = 6 };

typedef struct Goal {
  const Pattern *pattern;
  Value *value;
  const Node *user;
  int depth;
  const char *expected;
  bool shared, landmark;
  bool closing;       // the operands have matched; what is left is the guard or the coefficient
  double coefficient; // that a product was found to have
  const struct Goal *next;
} Goal;

typedef struct {
  Value *items[MAX_OPERANDS];
  int count;
  double coefficient;
} Operands;

static bool solve(Match *match, const Goal *goal);

// Words

const char *describe_value(Context *cx, const Value *value) {
  double number;
  if (value_is_number(value, &number)) return pool_format(cx, "%g", number);
  if (value->constant) return "a constant";
  const Node *node = value->producer;
  if (!node) return "an input";
  if (node->rule && node->origins.count > 1) return pool_format(cx, "a fused %s", node->rule);
  return node->origins.count ? node->origins.items[0]->op_type : primitive_name(node->primitive);
}

static const char *describe_use(Context *cx, const Node *user) {
  if (user->primitive != PRIM_YIELD) return pool_format(cx, "is also used by %s", node_name(user));
  return user->parent->owner ? "is a result of its subgraph" : "is a graph output";
}

const char *describe_other_use(Context *cx, const Value *value, const Node *user) {
  FOR_EACH_USE (use, value)
    if (use->node != user) return describe_use(cx, use->node);
  return "is used in another subgraph";
}

// "HARD_SIGMOID" as ONNX would spell it, "HardSigmoid".
static const char *camel_case(Context *cx, const char *name) {
  char *result = NEW_ARRAY(cx, char, (int64_t)strlen(name) + 1), *end = result;
  for (const char *c = name; *c; c++)
    if (*c != '_') *end++ = (char)(c == name || c[-1] == '_' ? toupper(*c) : tolower(*c));
  return result;
}

static const char *describe_pattern(Context *cx, const Pattern *pattern) {
  switch (pattern->kind) {
  case PATTERN_ANY: return "anything";
  case PATTERN_CONSTANT: return "a constant";
  case PATTERN_NUMBER: return pool_format(cx, "%g", pattern->number);
  case PATTERN_ANY_NUMBER: return "a number";
  case PATTERN_PRODUCT: return "a product";
  case PATTERN_NODE:
    return pattern->primitive == PRIM_MATMUL ? "MatMul"
                                             : camel_case(cx, primitive_name(pattern->primitive));
  case PATTERN_MAP:
    if (pattern->op == OP_NONE) return "an elementwise operator";
    return pattern->op == OP_SELECT ? "Where" : camel_case(cx, scalar_op_info(pattern->op)->name);
  case PATTERN_GUARD:
  case PATTERN_CALLED: return pattern->text;
  default: return describe_pattern(cx, pattern->operands);
  }
}

static const char *describe_failure(Context *cx, const Failure *failure) {
  if (!failure->pattern)
    return pool_format(cx, "%s %s", value_name(failure->value), describe_use(cx, failure->user));
  return pool_format(cx, "expected %s, found %s",
                     failure->expected ? failure->expected : describe_pattern(cx, failure->pattern),
                     failure->found ? failure->found : describe_value(cx, failure->value));
}

bool number_is_close(DType type, double number, double wanted) {
  double tolerance = type == TYPE_BF16 ? 8e-3 : type == TYPE_F16 ? 1e-3 : 2e-5;
  if (type == TYPE_F64) tolerance = 1e-9;
  return number == wanted || fabs(number - wanted) <= tolerance * fabs(wanted);
}

// The record of an attempt

static bool is_traced(const Match *match) {
  return match->graph->cx->log && match->graph->cx->verbosity >= 2 && !match->quiet;
}

static void trace(const Match *match, int depth, const Value *value, const char *outcome) {
  Context *cx = match->graph->cx;
  const char *name = value->producer ? node_name(value->producer) : value_name(value);
  const char *line = pool_format(cx, "%s: %*s%s: %s", match->rule, 2 * depth, "", name, outcome);
  fprintf(cx->log, "%s\n", quote_for_terminal(cx, line));
}

static bool record_failure(Match *match, int depth, Failure failure) {
  failure.progress = match->progress;
  failure.near |= match->near;
  if (is_traced(match))
    trace(match, depth, failure.value, describe_failure(match->graph->cx, &failure));
  const Failure *best = &match->failure;
  if (failure.near != best->near ? failure.near : failure.progress > best->progress)
    match->failure = failure;
  return false;
}

static bool reject(Match *match, const Goal *goal, const char *expected, const char *found) {
  Failure failure = {.value = goal->value,
                     .user = goal->user,
                     .pattern = goal->pattern,
                     .expected = expected ? expected : goal->expected,
                     .found = found};
  return record_failure(match, goal->depth, failure);
}

static void accept(Match *match, const Goal *goal) {
  match->progress++;
  match->near |= goal->landmark;
  Context *cx = match->graph->cx;
  if (is_traced(match))
    trace(match, goal->depth, goal->value,
          pool_format(cx, "matches %s", describe_pattern(cx, goal->pattern)));
}

static bool mark(Match *match, Mark entry) {
  if (match->mark_count == MAX_MARKS) return false;
  match->marks[match->mark_count++] = entry;
  return true;
}

static bool cover(Match *match, Value *value, bool shared) {
  return mark(match, (Mark){.value = value, .shared = shared});
}

static bool is_covered(const Match *match, const Node *node) {
  for (int i = 0; i < match->mark_count; i++)
    if (!match->marks[i].capture && match->marks[i].value->producer == node) return true;
  return false;
}

// The last goal of all: the rewrite would not remove an inner value that something else needs.
static bool check_closed(Match *match) {
  for (int i = 0; i < match->mark_count; i++) {
    const Mark *inner = &match->marks[i];
    if (inner->capture || inner->shared || inner->value == match->root) continue;
    FOR_EACH_USE (use, inner->value)
      if (!is_covered(match, use->node))
        return record_failure(match, 1,
                              (Failure){.near = true, .value = inner->value, .user = use->node});
  }
  return true;
}

// Operands

static int pattern_arity(const Pattern *pattern) {
  int count = 0;
  while (pattern->operands[count].kind != PATTERN_END) count++;
  return count;
}

static bool solve_in_order(Match *match, const Goal *goal, const Operands *operands,
                           const Goal *next) {
  Goal goals[MAX_OPERANDS];
  for (int i = operands->count - 1; i >= 0; i--) {
    goals[i] = (Goal){.pattern = &goal->pattern->operands[i],
                      .value = operands->items[i],
                      .user = goal->value->producer ? goal->value->producer : goal->user,
                      .depth = goal->depth + 1,
                      .next = next};
    next = &goals[i];
  }
  return solve(match, next);
}

// Tries every order of the operands from `fixed` on, their own first.
static bool solve_in_any_order(Match *match, const Goal *goal, Operands operands, int fixed,
                               const Goal *next) {
  if (fixed >= operands.count - 1) return solve_in_order(match, goal, &operands, next);
  for (int i = fixed; i < operands.count; i++) {
    Value *chosen = operands.items[i];
    if (i > fixed && chosen == operands.items[fixed]) continue;
    operands.items[i] = operands.items[fixed];
    operands.items[fixed] = chosen;
    if (solve_in_any_order(match, goal, operands, fixed + 1, next)) return true;
  }
  return false;
}

// Values from an enclosing region are inputs to a match, and never part of it.
static const Node *local_producer(const Match *match, const Value *value) {
  const Node *node = value->producer;
  return node && node->parent == match->root->producer->parent ? node : NULL;
}

static bool node_fits(const Pattern *pattern, const Node *node, int arity) {
  if (!node || node->inputs.count < arity) return false;
  for (int i = 0; i < arity; i++)
    if (!node_input(node, i)) return false;
  if (pattern->kind == PATTERN_NODE) return node->primitive == pattern->primitive;
  ScalarOp op = node_scalar_op(node);
  return op != OP_NONE && node->inputs.count == arity &&
         (pattern->op == op || pattern->op == OP_NONE);
}

static bool solve_node(Match *match, const Goal *goal) {
  const Node *node = local_producer(match, goal->value);
  Operands operands = {.count = pattern_arity(goal->pattern)};
  if (!node_fits(goal->pattern, node, operands.count)) return reject(match, goal, NULL, NULL);
  if (!cover(match, goal->value, goal->shared)) return false;
  accept(match, goal);
  for (int i = 0; i < operands.count; i++) operands.items[i] = node_input(node, i);
  bool commutes = goal->pattern->kind == PATTERN_MAP && operands.count == 2 &&
                  (goal->pattern->op == OP_NONE || scalar_op_commutes(goal->pattern->op));
  return commutes ? solve_in_any_order(match, goal, operands, 0, goal->next)
                  : solve_in_order(match, goal, &operands, goal->next);
}

// Products

static bool add_factor(Operands *factors, Value *value, int times) {
  if (factors->count + times > MAX_OPERANDS) return false;
  for (int i = 0; i < times; i++) factors->items[factors->count++] = value;
  return true;
}

// Opens up only what the product alone uses, so a factor that is itself a product stays whole.
static bool gather_factors(Match *match, Value *value, bool is_whole, Operands *factors) {
  double number;
  if (value_is_number(value, &number)) {
    factors->coefficient *= number;
    return true;
  }
  const Node *node = is_whole || value->use_count == 1 ? local_producer(match, value) : NULL;
  ScalarOp op = node_scalar_op(node);
  if (op == OP_MUL)
    return cover(match, value, false) &&
           gather_factors(match, node_input(node, 0), false, factors) &&
           gather_factors(match, node_input(node, 1), false, factors);
  if ((op != OP_DIV && op != OP_POW) || !value_is_number(node_input(node, 1), &number))
    return add_factor(factors, value, 1);
  if (op == OP_DIV) {
    factors->coefficient /= number;
    return cover(match, value, false) && gather_factors(match, node_input(node, 0), false, factors);
  }
  if (number != 2 && number != 3) return add_factor(factors, value, 1);
  return cover(match, value, false) && add_factor(factors, node_input(node, 0), (int)number);
}

static bool solve_product(Match *match, const Goal *goal) {
  Operands factors = {.coefficient = 1};
  if (!gather_factors(match, goal->value, true, &factors) ||
      factors.count != pattern_arity(goal->pattern))
    return reject(match, goal, NULL, NULL);
  accept(match, goal);
  Goal closing = *goal;
  closing.closing = true;
  closing.coefficient = factors.coefficient;
  return solve_in_any_order(match, goal, factors, 0, &closing);
}

static bool close_product(Match *match, const Goal *goal) {
  Context *cx = match->graph->cx;
  if (number_is_close(goal->value->type, goal->coefficient, goal->pattern->number))
    return solve(match, goal->next);
  return reject(match, goal, pool_format(cx, "a factor of %g", goal->pattern->number),
                pool_format(cx, "%g", goal->coefficient));
}

// The other kinds

static bool leaf_fits(const Pattern *pattern, const Value *value) {
  double number;
  switch (pattern->kind) {
  case PATTERN_CONSTANT: return value->constant != NULL;
  case PATTERN_ANY_NUMBER: return value_is_number(value, &number);
  case PATTERN_NUMBER:
    return value_is_number(value, &number) && number_is_close(value->type, number, pattern->number);
  default: return true;
  }
}

static bool solve_leaf(Match *match, const Goal *goal) {
  if (!leaf_fits(goal->pattern, goal->value)) return reject(match, goal, NULL, NULL);
  accept(match, goal);
  return solve(match, goal->next);
}

static bool solve_capture(Match *match, const Goal *goal, const Goal *inner) {
  int capture = goal->pattern->capture;
  const Value *bound = goal->pattern->kind == PATTERN_CAPTURE ? match_get(match, capture) : NULL;
  if (!bound) return mark(match, (Mark){goal->value, capture}) && solve(match, inner);
  if (bound != goal->value)
    return reject(match, goal, value_name(bound),
                  goal->value->constant ? NULL : value_name(goal->value));
  accept(match, goal);
  return solve(match, goal->next);
}

static bool solve_through_views(Match *match, Goal *inner) {
  for (const Node *view;
       (view = local_producer(match, inner->value)) && primitive_is_view(view->primitive);) {
    if (!cover(match, inner->value, inner->shared)) return false;
    inner->user = view;
    inner->value = node_input(view, 0);
  }
  return solve(match, inner);
}

static bool close_guard(Match *match, const Goal *goal) {
  const char *found = goal->pattern->guard(match, goal->value);
  return found ? reject(match, goal, goal->pattern->text, found) : solve(match, goal->next);
}

static bool solve_goal(Match *match, const Goal *goal) {
  const Pattern *pattern = goal->pattern;
  Goal inner = *goal, closing = *goal;
  inner.pattern = pattern->operands;
  closing.closing = true;
  switch (pattern->kind) {
  case PATTERN_MAP:
  case PATTERN_NODE: return solve_node(match, goal);
  case PATTERN_PRODUCT:
    return goal->closing ? close_product(match, goal) : solve_product(match, goal);
  case PATTERN_EITHER:
    for (; inner.pattern->kind != PATTERN_END; inner.pattern++)
      if (solve(match, &inner)) return true;
    return false;
  case PATTERN_VIEWS: return solve_through_views(match, &inner);
  case PATTERN_CAPTURE:
  case PATTERN_COLLECT: return solve_capture(match, goal, &inner);
  case PATTERN_GUARD:
    if (goal->closing) return close_guard(match, goal);
    inner.next = &closing;
    break;
  case PATTERN_CALLED: inner.expected = pattern->text; break;
  case PATTERN_SHARED: inner.shared = true; break;
  case PATTERN_LANDMARK: inner.landmark = true; break;
  case PATTERN_USE: break;
  default: return solve_leaf(match, goal);
  }
  return solve(match, &inner);
}

// Matches `goal` and all that follow it, or leaves the match as it was.
static bool solve(Match *match, const Goal *goal) {
  if (!goal) return check_closed(match);
  if (goal->depth > MAX_DEPTH || --match->steps_left < 0) return false;
  int mark_count = match->mark_count, progress = match->progress;
  bool near = match->near;
  if (solve_goal(match, goal)) return true;
  match->mark_count = mark_count;
  match->progress = progress;
  match->near = near;
  return false;
}

static bool match_from(Match *match, const Pattern *pattern, Value *root, Value *fed) {
  match->root = root;
  match->mark_count = match->progress = 0;
  match->steps_left = MAX_STEPS;
  match->near = false;
  match->failure = (Failure){.progress = -1, .value = root, .pattern = pattern};
  if (fed) mark(match, (Mark){fed, FED});
  return root->producer && solve(match, &(Goal){.pattern = pattern, .value = root});
}

bool match_value(Match *match, const Pattern *pattern, Value *value) {
  return match_from(match, pattern, value, NULL);
}

bool match_user(Match *match, const Pattern *pattern, Node *user, Value *fed) {
  return user && user->outputs.count == 1 && user->parent == fed->producer->parent &&
         match_from(match, pattern, node_output(user, 0), fed);
}

// Results

Value *match_get(const Match *match, int capture) {
  for (int i = 0; i < match->mark_count; i++)
    if (match->marks[i].capture == capture) return match->marks[i].value;
  return NULL;
}

double match_number(const Match *match, int capture) {
  return tensor_get_float(match_get(match, capture)->constant, 0);
}

Values match_all(const Match *match, int capture) {
  Values values = {0};
  for (int i = 0; i < match->mark_count; i++)
    if (match->marks[i].capture == capture) PUSH(match->graph->cx, &values, match->marks[i].value);
  return values;
}

Nodes match_nodes(const Match *match) {
  Nodes nodes = {0};
  for (int i = match->mark_count - 1; i >= 0; i--)
    if (!match->marks[i].capture) PUSH(match->graph->cx, &nodes, match->marks[i].value->producer);
  return nodes;
}

const Node *match_culprit(const Match *match) {
  const Failure *failure = &match->failure;
  if (!failure->pattern) return match->root->producer;
  return failure->value->producer ? failure->value->producer : failure->user;
}

const char *match_complaint(const Match *match) {
  return describe_failure(match->graph->cx, &match->failure);
}
