// PRODUCT patterns. A tree of multiplications, divisions by numbers, squares and cubes is flattened
// into a coefficient and a list of factors, which may then match in any order.
//
// A near miss can have another coefficient, lack factors, or have one wrong node in the tree. Each
// node that the flattening met is suspected in turn, and the tree is flattened again with that node
// read as the product of its inputs, as a power of its first, or as if it were not there.
#include "passes/fuse/goal.h"
#include "passes/fuse/words.h"

enum { MAX_SUSPECTS = 16 };

// Flattens `value` as the product of `parts`, whatever makes it; with none, it stays one factor.
typedef struct {
  const Value *value;
  Operands parts;
  bool is_power; // the parts are one value, which stays whole
} Misreading;

typedef struct Factors {
  Operands factors;
  double coefficient;
  bool is_coefficient_known;
  const Node *scalers[2]; // the first and the last node that brought a number
  int nodes;              // that were covered
  const Misreading *misreading;
  Operand suspects[MAX_SUSPECTS];
  int suspect_count;
} Factors;

static bool add_factor(Factors *found, Operand factor, int times) {
  Operands *factors = &found->factors;
  if (factors->count + times > MAX_OPERANDS) return false;
  for (int i = 0; i < times; i++) factors->items[factors->count++] = factor;
  return true;
}

static void add_number(Factors *found, double number, const Node *scaler) {
  found->coefficient *= number;
  found->scalers[found->scalers[0] != NULL] = scaler;
}

static bool multiplies(const Node *node, double *out_number) {
  ScalarOp op = node_scalar_op(node);
  if (op != OP_DIV && op != OP_POW) return op == OP_MUL;
  return value_is_number(node_input(node, 1), out_number) &&
         (op == OP_DIV || *out_number == 2 || *out_number == 3);
}

// An operator of several primitives may read its input more than once.
static bool is_read_only_by(const Value *value, const Node *reader) {
  FOR_EACH_USE (use, value)
    if (!nodes_share_origin(use->node, reader)) return false;
  return true;
}

// Opens up only what the product alone uses, so a factor that is itself a product stays whole.
static bool gather(Match *match, Operand at, bool is_whole, Factors *found) {
  double number;
  if (value_is_number(at.value, &number)) {
    add_number(found, number, at.user);
    return true;
  }
  if (found->misreading && found->misreading->value == at.value) {
    const Operands *parts = &found->misreading->parts;
    if (!parts->count) return add_factor(found, at, 1);
    if (found->misreading->is_power) return add_factor(found, parts->items[0], parts->count);
    for (int i = 0; i < parts->count; i++)
      if (!gather(match, parts->items[i],
                  is_read_only_by(parts->items[i].value, at.value->producer), found))
        return false;
    return true;
  }
  if (found->suspect_count < MAX_SUSPECTS) found->suspects[found->suspect_count++] = at;
  const Node *node = is_whole || at.value->use_count == 1 ? local_producer(match, at.value) : NULL;
  if (!multiplies(node, &number)) return add_factor(found, at, 1);
  if (!match_cover(match, at.value)) return false;
  found->nodes++;
  Operand first = {node_input(node, 0), node};
  if (node_scalar_op(node) == OP_POW) return add_factor(found, first, (int)number);
  if (!gather(match, first, false, found)) return false;
  if (node_scalar_op(node) == OP_MUL)
    return gather(match, (Operand){node_input(node, 1), node}, false, found);
  add_number(found, 1 / number, node);
  return true;
}

static bool flatten(Match *match, const Goal *goal, const Misreading *misreading, Factors *out) {
  *out = (Factors){.coefficient = 1, .is_coefficient_known = true, .misreading = misreading};
  return gather(match, (Operand){goal->value, goal->user}, true, out) &&
         out->factors.count <= pattern_arity(goal->pattern);
}

static bool solve_factors(Match *match, const Goal *goal, const Factors *found) {
  goal_accept(match, goal, found->nodes);
  Goal closing = *goal;
  closing.closing = true;
  closing.is_edge = false;
  closing.factors = found;
  return solve_in_any_order(match, goal, found->factors, &closing);
}

static bool close_product(Match *match, const Goal *goal) {
  Context *cx = match->graph->cx;
  const Factors *found = goal->factors;
  double wanted = goal->pattern->number;
  bool is_right = number_is_close(goal->value->type, found->coefficient, wanted);
  match->progress.evidence += is_right && wanted != 1;
  if (is_right || !found->is_coefficient_known) return solve(match, goal->next);
  if (match_is_traced(match))
    goal_reject(match, goal, pool_format(cx, "a factor of %g", wanted),
                pool_format(cx, "%g", found->coefficient));
  if (!match->near) return false;
  const Node *node = found->scalers[0];
  if (!node) node = found->nodes || !goal->user ? goal->value->producer : goal->user;
  Difference difference = {found->scalers[0] ? DIFFERS_IN_DETAIL : DIFFERS_BY_REMOVAL,
                           node,
                           found->scalers[1],
                           goal->value,
                           goal->pattern,
                           .factor = found->coefficient};
  return near_excuse(match, difference, goal->next);
}

// Near misses

static bool try_misreading(Match *match, const Goal *goal, Misreading misreading,
                           Difference difference, bool is_heavy) {
  const Progress before = match->progress;
  Factors found;
  if (near_admit(match, difference, is_heavy) && flatten(match, goal, &misreading, &found)) {
    bool is_change = difference.kind == DIFFERS_BY_CHANGE;
    // The node that was there may have brought a number.
    found.is_coefficient_known = !is_change;
    if ((is_change || found.factors.count == pattern_arity(goal->pattern)) &&
        solve_factors(match, goal, &found))
      return true;
  }
  match->progress = before;
  return false;
}

static bool try_powers(Match *match, const Goal *goal, const Value *value, const Maker *maker) {
  const Node *node = value->producer;
  if (maker->inputs.count > 1 && !value_is_number(maker->inputs.items[1].value, NULL)) return false;
  for (int power = 2; power <= 3 && power <= pattern_arity(goal->pattern); power++) {
    double own;
    if (node_scalar_op(node) == OP_POW && multiplies(node, &own) && own == power) continue;
    Operand base = maker->inputs.items[0];
    Difference difference = {DIFFERS_BY_CHANGE,
                             node,
                             .value = value,
                             .pattern = goal->pattern,
                             .expected = power == 2 ? "a square" : "a cube",
                             .found = node_scalar_op(node) == OP_POW ? "another power" : NULL};
    if (try_misreading(match, goal, (Misreading){value, {{base}, power}, true}, difference,
                       maker->is_heavy))
      return true;
  }
  return false;
}

static bool try_suspect(Match *match, const Goal *goal, Operand suspect, const Maker *maker) {
  const Value *value = suspect.value;
  const Node *node = value->producer;
  ScalarOp op = node_scalar_op(node);
  Difference difference = {DIFFERS_BY_CHANGE, node, suspect.user, value, goal->pattern, "Mul"};
  double number;
  // A product that stayed whole because something else needs it.
  bool is_shared = op == OP_MUL && value != goal->value && value->use_count > 1;
  if (is_shared) difference.kind = DIFFERS_IN_USE;
  FOR_EACH_USE (use, value)
    if (difference.kind == DIFFERS_IN_USE && use->node != suspect.user) {
      difference.other = use->node;
      break;
    }
  if ((is_shared ? difference.other != suspect.user : !multiplies(node, &number)) &&
      try_misreading(match, goal, (Misreading){value, maker->inputs}, difference, maker->is_heavy))
    return true;
  for (int i = 0; value != goal->value && i < maker->inputs.count; i++) {
    Operand input = maker->inputs.items[i];
    difference = (Difference){DIFFERS_BY_INSERTION, node, suspect.user, input.value, goal->pattern};
    if (!value_is_known(input.value) &&
        try_misreading(match, goal, (Misreading){value, {{input}, 1}}, difference, maker->is_heavy))
      return true;
  }
  return try_powers(match, goal, value, maker);
}

// Where the node between two products is gone, they run together.
static bool try_as_one_factor(Match *match, const Goal *goal, const Value *value) {
  const Progress before = match->progress;
  Misreading misreading = {value};
  Factors found;
  double number;
  if (multiplies(value->producer, &number) && flatten(match, goal, &misreading, &found) &&
      found.factors.count == pattern_arity(goal->pattern) && solve_factors(match, goal, &found))
    return true;
  match->progress = before;
  return false;
}

static bool solve_near_product(Match *match, const Goal *goal, const Factors *found) {
  for (int i = 0; i < found->suspect_count; i++) {
    if (found->factors.count > pattern_arity(goal->pattern) &&
        try_as_one_factor(match, goal, found->suspects[i].value))
      return true;
    Maker makers[2];
    int count = near_makers(match, found->suspects[i].value, makers);
    for (int j = 0; j < count; j++)
      if (try_suspect(match, goal, found->suspects[i], &makers[j])) return true;
  }
  return false;
}

bool solve_product(Match *match, const Goal *goal) {
  if (goal->closing) return close_product(match, goal);
  const Progress before = match->progress;
  Factors found;
  bool is_short_enough = flatten(match, goal, NULL, &found);
  bool fits = is_short_enough && found.factors.count == pattern_arity(goal->pattern);
  if (!match->near)
    return fits ? solve_factors(match, goal, &found) : goal_reject(match, goal, NULL, NULL);

  const Node *node = found.nodes || !goal->user ? goal->value->producer : goal->user;
  Difference lack = {DIFFERS_BY_REMOVAL, node,          goal->user,
                     goal->value,        goal->pattern, "another factor"};
  if (is_short_enough && (fits || near_admit(match, lack, false)) &&
      solve_factors(match, goal, &found))
    return true;
  match->progress = before;
  return solve_near_product(match, goal, &found);
}
