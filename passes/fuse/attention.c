// Attention, softmax(Q x K' * scale + mask) x V, as one step that never holds the score matrix.
//
// Between the two products exporters put any sequence of scalings, masks and reshapes of the
// leading axes, and perhaps a tanh. The pattern collects those links, and the rewrite reduces them
// to one scale and one mask:
//
//   rewrite_attention
//     strip_scale      takes numbers off the queries and keys, into the scale
//     regroup          gives every operand the same leading axes, whatever reshapes lay between
//     share_heads      reads repeated key and value heads in place
//     apply_links      from the product outwards: a scale multiplies, and a mask goes to
//       apply_mask       which makes it the causal flag, a bool mask or a term
//     build_attention_by_position   finds a past and a window in the mask that is left
#include "passes/fuse/causal.h"
#include "passes/fuse/mask.h"
#include "passes/fuse/rule.h"
#include "passes/fuse/stand_in.h"
#include "passes/fuse/view.h"

#include <math.h>

enum { Q = FIRST_CAPTURE, KEYS, V, WEIGHTS, GUARDED, LINK, SOFTMAX, NUMBER_OPERAND };
enum { MAX_VIEW_CHAIN = 8 };

static Shape leading(Shape shape) { return shape_range(shape, 0, shape.rank - 2); }
static Shape matrix(Shape shape) { return shape_range(shape, shape.rank - 2, shape.rank); }

// Guards

static const char *check_matrix_kept(const Match *match, const Value *value) {
  Shape from = node_input(value->producer, 0)->shape;
  if (from.rank >= 2 && value->shape.rank >= 2 && shape_equal(matrix(from), matrix(value->shape)))
    return NULL;
  return pool_format(match->graph->cx, "one to %s", shape_text(match->graph->cx, value->shape));
}

static const char *check_last_axis(const Match *match, const Value *value) {
  const AxisAttributes *along = &value->producer->as.along;
  if (along->logarithm) return "LogSoftmax";
  if (along->axis == value->shape.rank - 1) return NULL;
  return pool_format(match->graph->cx, "one over axis %d", along->axis);
}

static const char *check_float_cast(const Match *match, const Value *value) {
  (void)match;
  bool is_float = dtype_is_float(node_input(value->producer, 0)->type);
  return is_float ? NULL : "one of integers";
}

// The operand of a link that is not the scores.
static Value *link_operand(const Node *link, const Value *scores) {
  int first = node_scalar_op(link) == OP_SELECT;
  return node_input(link, first + (node_input(link, first) == scores));
}

static bool is_mask_link(const Node *link) {
  ScalarOp op = node_scalar_op(link);
  return op == OP_ADD || op == OP_SUB || op == OP_SELECT;
}

static bool scales_by_sizes(const Values *links, int i) {
  const Node *link = links->items[i]->producer;
  const ScalarOp op = node_scalar_op(link);
  return (op == OP_MUL || op == OP_DIV) && !value_is_known(link_operand(link, links->items[i + 1]));
}

static double link_number(const Values *links, int i) {
  if (scales_by_sizes(links, i)) return 1; // the queries take it
  return number_of(link_operand(links->items[i]->producer, links->items[i + 1]));
}

// Whether one scale and one mask can stand for the links. They are listed outermost first, and the
// last is the product of the queries and the keys.
static const char *check_links(const Match *match, const Value *result) {
  Context *cx = match->graph->cx;
  Values links = match_all(match, LINK);
  const Value *product = links.items[links.count - 1];
  if (product->type != result->type ||
      shape_count(leading(result->shape)) != shape_count(leading(product->shape)))
    return "scores that are broadcast or converted";

  double outer_scale = 1;
  bool scale_varies = false, is_capped = false;
  for (int i = 0; i + 1 < links.count; i++) {
    const Node *link = links.items[i]->producer;
    ScalarOp op = node_scalar_op(link);
    if (shape_count(links.items[i]->shape) != shape_count(product->shape))
      return "scores that are broadcast or converted";

    scale_varies |= scales_by_sizes(&links, i);
    if (scale_varies && is_mask_link(link)) return "a mask whose scale varies with the sizes";

    if (is_capped && (is_mask_link(link) || op == OP_TANH)) return "a mask or a Tanh under a Tanh";
    is_capped |= op == OP_TANH;
    if (scale_varies && op == OP_TANH) return "a cap that varies with the sizes";

    double number = op == OP_MUL || op == OP_DIV || op == OP_SELECT ? link_number(&links, i) : 1;
    if (op == OP_SELECT && !(number * outer_scale <= HIDING / 16))
      return pool_format(cx, "one of %g once it is scaled", number * outer_scale);

    if (op != OP_SELECT) outer_scale *= op == OP_DIV ? 1 / number : number;
  }
  return NULL;
}

static bool fills_mildly(const Values *links, int i) {
  return node_scalar_op(links->items[i]->producer) == OP_SELECT &&
         link_number(links, i) > ABSORBING;
}

// A Where becomes an addition, which another mask could outweigh unless it absorbs everything.
static const char *check_other_masks(const Match *match, const Value *link) {
  Values links = match_all(match, LINK);
  int at = 0;
  while (links.items[at] != link) at++;
  for (int i = at + 1; i + 1 < links.count; i++)
    if (is_mask_link(links.items[i]->producer) &&
        (fills_mildly(&links, at) || fills_mildly(&links, i)))
      return pool_format(match->graph->cx, "%s as well", maker_name(links.items[i]));
  return NULL;
}

static const char *check_computed(const Match *match, const Value *value) {
  (void)match;
  return value_is_known(value) ? "constant ones" : NULL;
}

static const char *check_scale(const Match *match, const Value *value) {
  if (value_follows_sizes(value)) return NULL;
  double number = number_of(value);
  return number > 0 && isfinite(number) ? NULL : describe_value(match->graph->cx, value);
}

static const char *check_fill(const Match *match, const Value *value) {
  return number_of(value) <= HIDING ? NULL : describe_value(match->graph->cx, value);
}

// A constant or a trained weight, or one that is only dequantised or converted as the model runs.
static bool is_weight(const Graph *graph, const Value *value, int hops) {
  const Node *node = value ? value->producer : NULL;
  if (!node || hops == MAX_VIEW_CHAIN)
    return !value || value->constant || value_is_trained(graph, value);
  return node->inputs.count && is_weight(graph, node_input(node, 0), hops + 1) &&
         (node->inputs.count == 1 || !node_input(node, 1) || value_is_known(node_input(node, 1)));
}

// Two products around a function are any two layers, and a softmax of a product is any classifier.
// Attention is what multiplies activations by activations, for each of a batch of sequences.
static const char *check_is_attention(const Match *match, const Value *result) {
  if (!match->near) return NULL;
  const Value *keys = match_get(match, KEYS), *softmax = match_get(match, SOFTMAX);
  const Value *queries = match_get(match, Q);
  bool has_values = !is_weight(match->graph, match_get(match, V), 0);
  bool has_keys = !is_weight(match->graph, keys, 0) &&
                  (queries ? !is_weight(match->graph, queries, 0) : has_values);
  bool has_softmax = softmax && softmax->producer && softmax->producer->primitive == PRIM_SOFTMAX;
  bool is_likely =
      has_softmax && result->producer->primitive == PRIM_MATMUL
          ? (has_keys && has_values) || ((has_keys || has_values) && result->shape.rank > 2)
          : has_keys && keys->shape.rank > 2 && (has_softmax || has_values);
  return is_likely ? NULL : "other layers";
}

static const char *check_mixes_heads(const Match *match, const Value *weights) {
  Shape result = match->root->shape;
  Extent heads = result.rank > 2 ? result.dims[result.rank - 3] : 0;
  return shape_count(weights->shape) == extent_mul(heads, heads) ? NULL : "other weights";
}

#define HEADS_MIXED(expected, x)                                                                   \
  VARIANT(expected, "a product that mixes the heads",                                              \
          EITHER(NODE(MATMUL, THROUGH_VIEWS(USE(x)), USE(head_weights)),                           \
                 NODE(MATMUL, USE(head_weights), THROUGH_VIEWS(USE(x)))))
#define WITH_ANY_BIAS(product)                                                                     \
  THROUGH_VIEWS(EITHER(USE(product), OPTIONAL(MAP(ADD, USE(product), CONSTANT))))
#define REGROUPED(...)                                                                             \
  WHERE(check_matrix_kept, "a reshape of the leading axes", NODE(RESHAPE, __VA_ARGS__))
#define CONVERTED(...) WHERE(check_float_cast, "a Cast between floats", MAP(CAST, __VA_ARGS__))

static const Pattern query_key_product =
    LANDMARK(NODE(MATMUL, CAPTURE(Q), WHERE(check_computed, "computed keys", CAPTURE(KEYS))));
static const Pattern scale_factor = WHERE(check_scale, "a positive scale", ANY_SCALAR);
static const Pattern fill = WHERE(check_fill, "a mask of -10000 or less", ANY_NUMBER);
static const Pattern scores, weights; // which are recursive
static const Pattern head_weights =
    ONLY_IF(check_mixes_heads, "a weight for each two heads", CONSTANT);
static const Pattern mixed_scores = HEADS_MIXED("only scales and masks before the softmax", scores);
static const Pattern mixed_weights = HEADS_MIXED("the softmax itself to weigh the values", weights);
static const Pattern mask_link = WHERE(
    check_other_masks, "one mask, where a Where fills with more than -1e30",
    EITHER(MAP(ADD, USE(scores), ANY), MAP(SUB, USE(scores), ANY),
           MAP(SELECT, ANY, USE(scores), USE(fill)), MAP(SELECT, ANY, USE(fill), USE(scores))));
static const Pattern any_link = OPTIONAL(
    EITHER(MAP(MUL, USE(scores), USE(scale_factor)), MAP(DIV, USE(scores), USE(scale_factor)),
           USE(mask_link), MAP(TANH, USE(scores)), REGROUPED(USE(scores))));
static const Pattern scores =
    CALLED("the product of queries and keys",
           EACH(LINK, EITHER(USE(query_key_product), USE(any_link), WITH_ANY_BIAS(mixed_scores))));
static const Pattern softmax_node =
    AS(SOFTMAX, LANDMARK(NODE(SOFTMAX, EITHER(USE(scores), OPTIONAL(CONVERTED(USE(scores)))))));
static const Pattern softmax = WHERE(check_last_axis, "a softmax over the keys", USE(softmax_node));
static const Pattern wider_softmax = OPTIONAL(NODE(SOFTMAX, OPTIONAL(NODE(CONCAT, USE(scores)))));
static const Pattern weights =
    EITHER(USE(softmax), OPTIONAL(REGROUPED(USE(weights))), OPTIONAL(CONVERTED(USE(weights))),
           OPTIONAL(AS(GUARDED, MAP(SELECT, MAP(IS_NAN, AS(WEIGHTS, USE(weights))), NUMBER(0),
                                    CAPTURE(WEIGHTS)))),
           WITH_ANY_BIAS(mixed_weights),
           VARIANT("a softmax over the keys alone", "part of one over further columns",
                   NODE(SLICE, USE(wider_softmax))),
           VARIANT_THAT_SAYS("Softmax", stand_in_describe, PAST(stand_in_pass, USE(scores))));
static const Pattern weighted_values =
    CALLED("MatMul with the values",
           NODE(MATMUL, USE(weights), WHERE(check_computed, "computed values", CAPTURE(V))));
static const Pattern attention =
    ONLY_IF(check_is_attention, "attention",
            WHERE(check_links, "scores of one shape, and masks that hide", USE(weighted_values)));

// Operands

static const Pattern scaled = EITHER(MAP(MUL, CAPTURE(Q), AS(NUMBER_OPERAND, ANY_NUMBER)),
                                     MAP(DIV, CAPTURE(Q), AS(NUMBER_OPERAND, ANY_NUMBER)));

// `x` without a multiplication by a number, which may lie behind views and goes into `*scale`.
static Value *strip_scale(Builder *b, Value *x, double *scale, int hops) {
  Node *node = x->producer;
  if (!node || x->use_count != 1 || hops == MAX_VIEW_CHAIN) return x;
  if (primitive_is_view(node->primitive)) {
    Value *bare = strip_scale(b, node_input(node, 0), scale, hops + 1);
    return bare == node_input(node, 0) ? x : view_node_replay(b, node, bare);
  }
  Match match = match_new(b->graph, b->rule);
  if (!match_value(&match, &scaled, x)) return x;
  double number = match_number(&match, NUMBER_OPERAND);
  if (!(number > 0 && isfinite(number))) return x;
  *scale *= node_scalar_op(node) == OP_MUL ? number : 1 / number;
  origins_add(b->graph->cx, &b->origins, node->origins);
  return build_broadcast(b, match_get(&match, Q), x->shape);
}

// `x`, which broadcasts to the leading axes `from`, as it would to the same elements in `to`.
static Value *regroup(Builder *b, Value *x, Shape from, Shape to) {
  Context *cx = b->graph->cx;
  Shape shape = x->shape;
  while (shape.rank < 2) shape = shape_join(cx, SHAPE(1), shape);
  Shape whole = shape_join(cx, from, matrix(shape)), wanted = shape_join(cx, to, matrix(shape));
  Layout own = layout_row_major(shape), spread = layout_broadcast(&own, whole), layout;
  if (!layout_reshape(&spread, wanted, &layout))
    return build_reshape(b, build_broadcast(b, x, whole), wanted);
  for (int axis = 0; axis < wanted.rank; axis++)
    if (layout.strides[axis] == 0) wanted.dims[axis] = 1;
  return build_reshape(b, x, wanted);
}

// How many times a broadcast among the views behind `x` repeats each element.
static Extent repeats_behind(const Value *x) {
  for (int hops = 0; hops < MAX_VIEW_CHAIN && x->producer; hops++) {
    const Node *node = x->producer;
    if (!primitive_is_view(node->primitive)) break;
    if (node->primitive == PRIM_BROADCAST)
      return extent_div(shape_count(x->shape), shape_count(node_input(node, 0)->shape));
    x = node_input(node, 0);
  }
  return 1;
}

// Whether `x` repeats each head along the last of the axes `grouped`; if so, the heads once each.
static bool view_shared_heads(Context *cx, Value *x, Shape grouped, View *out) {
  if (shape_count(leading(x->shape)) != shape_count(grouped)) return false;
  *out = view_resolve(view_of(x, shape_join(cx, grouped, matrix(x->shape))));
  out->layout.shape.dims[grouped.rank - 1] = 1;
  return out->layout.strides[grouped.rank - 1] == 0;
}

// Grouped-query attention repeats its keys and values, which a further leading axis does for free.
// Returns the leading axes to use.
static Shape share_heads(Builder *b, Value **k, Value **v, Shape lead) {
  Context *cx = b->graph->cx;
  const Extent repeats = repeats_behind(*k);
  Extent groups;
  if (repeats == 1 || lead.rank == 0 || lead.rank + 3 > MAX_RANK ||
      !extent_divides(repeats, lead.dims[lead.rank - 1], &groups))
    return lead;
  Shape grouped = shape_with(lead, lead.rank - 1, groups);
  shape_push(cx, &grouped, repeats);
  View keys, values;
  if (!view_shared_heads(cx, *k, grouped, &keys) || !view_shared_heads(cx, *v, grouped, &values))
    return lead;
  *k = view_build(b, &keys);
  *v = view_build(b, &values);
  return grouped;
}

// Masks

typedef struct {
  Builder *b;
  DType type;
  Shape scores; // with the leading axes that the step will have
  Value *q;
  AttentionAttributes how;
  Value *mask; // of bool or of `type`
} Masking;

static Value *additive_mask(Masking *masking) {
  Builder *b = masking->b;
  Value *zero = build_number(b, masking->type, 0);
  if (!masking->mask) return zero;
  if (masking->mask->type != TYPE_BOOL) return masking->mask;
  return build_ternary(b, OP_SELECT, masking->mask, zero,
                       build_number(b, masking->type, -INFINITY));
}

// Where replaces a score and a mask adds to it, which shows in a row that is wholly hidden: it must
// get equal weights. Zeroing that row's query makes its scores equal.
static void level_hidden_rows(Masking *masking, Value *visible) {
  Builder *b = masking->b;
  Value *any =
      build_reduce(b, OP_MAX, build_cast(b, visible, TYPE_U8), axis_bit(visible->shape.rank - 1));
  double number;
  if (value_is_number(any, &number) && number == 1) return;
  masking->q = build_ternary(b, OP_SELECT, build_cast(b, any, TYPE_BOOL), masking->q,
                             build_number(b, masking->type, 0));
}

static bool takes_as_causal(Masking *masking, const Mask *mask, double hidden) {
  const Shape pairs = matrix(masking->scores);
  const bool is_causal = mask_is_causal(mask, pairs.dims[0], pairs.dims[1], hidden);
  masking->how.causal |= is_causal;
  return is_causal;
}

// What is left of a Where once the causal flag has done its part. Its condition is NULL if nothing
// is. A finite fill leaves a wholly hidden row its future, so there the flag does all or nothing.
static Mask beyond_causal(Masking *masking, Mask mask, double hidden) {
  const Masks all = mask_conjuncts(masking->b->graph, &mask);
  const bool may_split = all.count == 1 || mask.fill == -INFINITY;
  Masks left = {0};
  for (int i = 0; i < all.count; i++)
    if (!may_split || !takes_as_causal(masking, &all.items[i], hidden))
      PUSH(masking->b->graph->cx, &left, all.items[i]);
  if (left.count == 0) return (Mask){0};
  // Several conditions are better combined once, by the model's own nodes, than in each layer.
  if (left.count == 1 && (all.count > 1 || !left.items[0].hides_when_true)) return left.items[0];
  mask.condition = mask_without_repeats(masking->b->graph, mask.condition);
  return mask;
}

static void apply_mask(Masking *masking, Mask mask, Shape lead, double hidden) {
  Builder *b = masking->b;
  if (mask.term) {
    if (takes_as_causal(masking, &mask, hidden)) return;
    Value *term = regroup(b, mask.term, lead, leading(masking->scores));
    masking->mask = masking->mask ? build_binary(b, OP_ADD, additive_mask(masking), term) : term;
    return;
  }
  mask = beyond_causal(masking, mask, hidden);
  if (!mask.condition) return;
  Value *visible = regroup(b, mask.condition, lead, leading(masking->scores));
  if (mask.hides_when_true) visible = build_unary(b, OP_NOT, visible);
  if (mask.fill == -INFINITY && (!masking->mask || masking->mask->type == TYPE_BOOL)) {
    masking->mask = masking->mask ? build_binary(b, OP_BIT_AND, masking->mask, visible) : visible;
    return;
  }
  if (mask.fill > ABSORBING && !mask_spares_every_row(&mask)) level_hidden_rows(masking, visible);
  masking->mask = build_ternary(b, OP_SELECT, visible, additive_mask(masking),
                                build_number(b, masking->type, mask.fill));
}

// What link `at` must add to the future to be a causal mask. A finite number does only while
// nothing else hides the past as much, or scales it down; and nothing does if a Where then uncovers
// it (NaN).
static double causal_threshold(const Values *links, int at) {
  double threshold = HIDING;
  for (int i = 0; i + 1 < links->count; i++) {
    const Node *link = links->items[i]->producer;
    ScalarOp op = node_scalar_op(link);
    if (i < at && op == OP_SELECT && link_number(links, i) != -INFINITY) return NAN;
    if (i < at ? op != OP_NONE : i > at && is_mask_link(link)) threshold = -INFINITY;
  }
  return threshold;
}

// Follows the links outwards from the product, as the model applies them.
static void apply_links(Masking *masking, const Values *links) {
  Builder *b = masking->b;
  for (int i = links->count - 2; i >= 0; i--) {
    const Node *link = links->items[i]->producer;
    Shape lead = leading(links->items[i]->shape);
    ScalarOp op = node_scalar_op(link);
    if (op == OP_TANH) masking->how.cap = 1; // c * tanh(s) caps c * s at c
    if (op == OP_NONE || op == OP_TANH) continue;
    Value *operand = link_operand(link, links->items[i + 1]);
    if (scales_by_sizes(links, i)) {
      masking->q = build_binary(b, op, masking->q, build_reshape(b, operand, SCALAR_SHAPE));
    } else if (op == OP_MUL || op == OP_DIV) {
      double number = link_number(links, i);
      masking->how.scale *= op == OP_MUL ? number : 1 / number;
      masking->how.cap *= op == OP_MUL ? number : 1 / number;
      if (masking->mask && masking->mask->type != TYPE_BOOL)
        masking->mask = build_with_number(b, op, masking->mask, number);
    } else if (op == OP_SELECT) {
      Mask mask = {node_input(link, 0), node_input(link, 1) == operand, link_number(links, i)};
      apply_mask(masking, mask, lead, causal_threshold(links, i));
    } else {
      operand = mask_without_repeats(b->graph, operand);
      if (op == OP_SUB) operand = build_unary(b, OP_NEG, operand);
      apply_mask(masking, mask_of_term(operand), lead, causal_threshold(links, i));
    }
  }
}

static Value *rewrite_attention(Builder *b, Match *match) {
  Context *cx = b->graph->cx;
  Values links = match_all(match, LINK);
  Shape product = links.items[links.count - 1]->shape, lead = leading(product);
  for (int i = 0; i < links.count; i++)
    if (links.items[i]->shape.rank > lead.rank + 2) lead = leading(links.items[i]->shape);

  AttentionAttributes how = {.scale = 1, .zero_nan = match_get(match, GUARDED) != NULL};
  Value *q = strip_scale(b, match_get(match, Q), &how.scale, 0);
  Value *k = strip_scale(b, match_get(match, KEYS), &how.scale, 0);
  k = regroup(b, build_move_axis(b, k, k->shape.rank - 1, k->shape.rank - 2), leading(product),
              lead);
  Value *v = regroup(b, match_get(match, V), leading(match->root->shape), lead);
  lead = share_heads(b, &k, &v, lead);
  q = regroup(b, q, leading(product), lead);
  q = build_broadcast(b, q, shape_join(cx, lead, matrix(q->shape)));

  Masking masking = {b, q->type, shape_join(cx, lead, matrix(product)), q, how};
  apply_links(&masking, &links);
  Value *result = build_attention_by_position(b, masking.how, masking.q, k, v, masking.mask);
  if (!result) result = build_attention(b, masking.how, masking.q, k, v, masking.mask);
  return build_reshape(b, result, match->root->shape);
}

// A model's own Attention operator may be given repeated heads and a whole mask too.
static void refine_attention(Graph *graph, Node *node) {
  Builder b = builder_at(graph, node, "attention");
  Value *q = node_input(node, ATTENTION_Q), *k = node_input(node, ATTENTION_K);
  Value *v = node_input(node, ATTENTION_V), *mask = node_input(node, ATTENTION_MASK);
  const Shape given = leading(q->shape), lead = share_heads(&b, &k, &v, given);
  const bool is_regrouped = lead.rank != given.rank;
  if (is_regrouped) q = regroup(&b, q, given, lead);
  if (is_regrouped && mask) mask = regroup(&b, mask, given, lead);
  Value *result = build_attention_by_position(&b, node->as.attention, q, k, v, mask);
  if (!result && is_regrouped) result = build_attention(&b, node->as.attention, q, k, v, mask);
  Value *old = node_output(node, 0);
  if (result) rewrite_replace(graph, old, build_reshape(&b, result, old->shape));
}

static bool is_softmax_or_product_of_activations(const Graph *graph, const Node *node) {
  if (node->primitive != PRIM_MATMUL) return node->primitive == PRIM_SOFTMAX;
  return !is_weight(graph, node_input(node, 0), 0) && !is_weight(graph, node_input(node, 1), 0);
}

void recognise_attention(Recogniser *recogniser) {
  static const Rule rule = {"attention", "attention", &attention, rewrite_attention,
                            .is_sign = is_softmax_or_product_of_activations};
  const Nodes nodes = graph_nodes(recogniser->graph);
  for (int i = 0; i < nodes.count && context_enabled(recogniser->graph->cx, rule.name); i++)
    if (nodes.items[i]->parent && nodes.items[i]->primitive == PRIM_ATTENTION)
      refine_attention(recogniser->graph, nodes.items[i]);
  rules_apply(recogniser, &rule, 1);
}
