#include "passes/fuse/words.h"

#include <ctype.h>
#include <string.h>

const char *describe_value(Context *cx, const Value *value) {
  double number;
  if (value_is_number(value, &number)) return pool_format(cx, "%g", number);
  if (value_is_known(value)) return "a constant";
  Extent size;
  if (value_is_size(value, false, &size)) return extent_text(cx, size);
  if (value_follows_sizes(value)) return "a number that varies with the sizes";
  const Node *node = value->producer;
  if (!node) return "an input";
  if (node->rule && node->origins.count > 1 && !primitive_is_view(node->primitive))
    return pool_format(cx, "a fused %s", node->rule);
  return node->origins.count ? node->origins.items[0]->op_type : primitive_name(node->primitive);
}

const char *describe_use(Context *cx, const Node *user) {
  if (!node_is_yield(user)) return pool_format(cx, "is also used by %s", node_name(user));
  return user->parent->owner ? "is a result of its subgraph" : "is a graph output";
}

const char *maker_name(const Value *value) {
  const Node *node = value->producer;
  return node && node->origins.count <= 1 ? node_name(node) : value_name(value);
}

// "HARD_SIGMOID" as ONNX would spell it, "HardSigmoid".
static const char *camel_case(Context *cx, const char *name) {
  char *result = NEW_ARRAY(cx, char, (int64_t)strlen(name) + 1), *end = result;
  for (const char *c = name; *c; c++)
    if (*c != '_') *end++ = (char)(c == name || c[-1] == '_' ? toupper(*c) : tolower(*c));
  return result;
}

const char *describe_pattern(Context *cx, const Pattern *pattern) {
  switch (pattern->kind) {
  case PATTERN_ANY: return "anything";
  case PATTERN_CONSTANT: return "a constant";
  case PATTERN_NUMBER: return pool_format(cx, "%g", pattern->number);
  case PATTERN_ANY_NUMBER:
  case PATTERN_ANY_SCALAR: return "a number";
  case PATTERN_PASSAGE: return "a function";
  case PATTERN_PRODUCT: return "a product";
  case PATTERN_NODE:
    if (pattern->op != OP_NONE) return pattern->op == OP_ADD ? "ReduceSum" : "ReduceMax";
    return pattern->primitive == PRIM_MATMUL ? "MatMul"
                                             : camel_case(cx, primitive_name(pattern->primitive));
  case PATTERN_MAP:
    if (pattern->op == OP_CLAMP) return "Clip";
    return pattern->op == OP_SELECT ? "Where" : camel_case(cx, scalar_op_info(pattern->op)->name);
  case PATTERN_GUARD:
  case PATTERN_CONDITION:
  case PATTERN_CALLED: return pattern->text;
  default: return describe_pattern(cx, pattern->operands);
  }
}

// Reasons

Reason reason_because(const Node *node, const char *text) {
  return (Reason){node, .text = text, .key = text};
}

Reason reason_expected(Context *cx, const Node *node, const char *expected, const char *found) {
  const char *text = pool_format(cx, "expected %s, found %s", expected, found);
  return (Reason){node, expected, found, text, text};
}

Reason reason_used_outside(Context *cx, const Value *value, const Node *outsider) {
  const char *text = pool_format(cx, "%s %s", value_name(value), describe_use(cx, outsider));
  return (Reason){value->producer, .text = text,
                  .key = node_is_yield(outsider) ? "is a result" : "is also used"};
}

bool nodes_share_origin(const Node *a, const Node *b) {
  return a && b && a->origins.count && b->origins.count &&
         a->origins.items[0] == b->origins.items[0];
}

static Reason reason_for_insertion(Context *cx, const Difference *difference) {
  const Node *node = difference->node;
  const char *found = describe_value(cx, node_output(node, 0));
  const char *before = maker_name(difference->value), *after = node_name(difference->other);
  // Such as the reshape with which a reduction drops its axes.
  if (nodes_share_origin(node, difference->value->producer) ||
      nodes_share_origin(node, difference->other))
    found = pool_format(cx, "a %s that is part of %s", primitive_name(node->primitive), found);
  Reason reason =
      reason_expected(cx, node, pool_format(cx, "nothing between %s and %s", before, after), found);
  reason.key = pool_format(cx, "%s after %s", found, describe_value(cx, difference->value));
  return reason;
}

static Reason reason_for_removal(Context *cx, const Difference *difference, const char *expected) {
  const char *place = difference->node == difference->value->producer
                          ? "after it"
                          : pool_format(cx, "between %s and it", maker_name(difference->value));
  Reason reason =
      reason_expected(cx, difference->node, pool_format(cx, "%s %s", expected, place), "none");
  reason.key = pool_format(cx, "no %s", expected);
  return reason;
}

static Reason reason_for_factor(Context *cx, const Difference *difference) {
  const Node *partner = difference->other;
  Reason reason = reason_expected(cx, difference->node,
                                  pool_format(cx, "a factor of %g", difference->pattern->number),
                                  pool_format(cx, "%g", difference->factor));
  if (partner)
    reason.text = pool_format(cx, "%s, together with %s", reason.text, node_name(partner));
  return reason;
}

static Reason reason_for(const Match *near_miss, const Difference *difference) {
  Context *cx = near_miss->graph->cx;
  const Value *value = difference->value;
  if (difference->kind == DIFFERS_IN_USE) return reason_used_outside(cx, value, difference->other);
  if (difference->kind == DIFFERS_BY_INSERTION) return reason_for_insertion(cx, difference);
  if (difference->kind == DIFFERS_IN_OPERAND) {
    Reason reason =
        reason_expected(cx, difference->node, value_name(difference->wanted),
                        value_is_known(value) ? describe_value(cx, value) : value_name(value));
    reason.key = "another operand";
    return reason;
  }
  if (difference->pattern->kind == PATTERN_PRODUCT && !difference->expected)
    return reason_for_factor(cx, difference);
  const char *expected =
      difference->expected ? difference->expected : describe_pattern(cx, difference->pattern);
  if (difference->kind == DIFFERS_BY_REMOVAL) return reason_for_removal(cx, difference, expected);
  const Pattern *pattern = difference->pattern;
  const char *found = difference->found;
  if ((pattern->kind == PATTERN_PASSAGE || pattern->kind == PATTERN_VARIANT) && pattern->guard)
    found = pattern->guard(near_miss, value);
  if (!found && difference->kind == DIFFERS_IN_DETAIL && !value_is_known(value) &&
      !value_follows_sizes(value))
    found = value_name(value);
  if (!found && value_is_known(value) && !value_is_number(value, NULL))
    found = pool_format(cx, "a constant of %s", shape_text(cx, value->shape));
  if (!found) found = describe_value(cx, value);
  if (!strcmp(found, expected)) found = "one in another form";
  return reason_expected(cx, difference->node, expected, found);
}

Reason reason_of(const Match *near_miss) {
  Context *cx = near_miss->graph->cx;
  Reason reason = reason_for(near_miss, &near_miss->differences[0]);
  for (int i = 1; i < near_miss->progress.differences; i++) {
    Reason more = reason_for(near_miss, &near_miss->differences[i]);
    reason.text = pool_format(cx, "%s; and at %s %s", reason.text, node_name(more.node),
                              near_miss->differences[i].is_repeat ? "the same" : more.text);
    reason.key = pool_format(cx, "%s; %s", reason.key, more.key);
  }
  return reason;
}
