// The attention rule.
#include "tests/fuse/model.h"

#include <math.h>

enum { MOST_BATCH = 2, HEADS = 4, MOST_LENGTH = 5, DEPTH = 3 };
#define BATCH ranged(m, "batch", MOST_BATCH)
#define LENGTH ranged(m, "length", MOST_LENGTH)
enum { ON_QUERIES = 1, ON_KEYS = 2, ON_SCORES = 4, AFTER_MASKS = 8 };

typedef enum {
  NO_MASK,
  ADDED,
  CHOSEN,
  FILLED,
  FILLED_IF_TRUE,
  CAUSAL_ADDED,
  CAUSAL_FILLED,
  BANDED,
  CAUSAL_AND_PADDED, // by one condition
  PADDED_BY_EXPAND,  // in several steps, each as large as the scores
} MaskKind;
typedef struct {
  MaskKind kind;
  double fill;
} MaskForm;

typedef struct {
  int scaled;
  MaskForm masks[2];
  bool guarded, flat, shares_heads, leaks, over_queries;
} Form;

// Which keys each query sees: those up to its own, and `ahead` more.
static Value *triangle(Model *m, int ahead) {
  Builder *b = &m->builder;
  Value *last = build_with_number(b, OP_ADD, build_iota(b, 2, 0, LENGTH), ahead);
  return build_binary(b, OP_LESS_EQUAL, build_iota(b, 2, 1, LENGTH), last);
}

static Value *expanded_padding(Model *m, Shape shape, Value *fill) {
  Value *kept =
      named(m, build_broadcast(op(m, "Expand"), flags(m, shape_with(shape, 2, 1)), shape));
  Value *hidden = sub(m, number(m, 1), named(m, build_cast(op(m, "Cast"), kept, m->type)));
  return ternary(m, OP_SELECT, named(m, build_cast(op(m, "Cast"), hidden, TYPE_BOOL)), fill,
                 hidden);
}

static Value *apply_mask(Model *m, Value *scores, MaskForm mask) {
  Value *fill = number(m, mask.fill), *zero = number(m, 0);
  Shape shape = SHAPE(BATCH, 1, LENGTH, LENGTH);
  switch (mask.kind) {
  case NO_MASK: return scores;
  case ADDED: return add(m, scores, model_input(m, SHAPE(BATCH, 1, 1, LENGTH)));
  case CHOSEN: return add(m, scores, ternary(m, OP_SELECT, flags(m, shape), zero, fill));
  case FILLED: return ternary(m, OP_SELECT, flags(m, shape), scores, fill);
  case FILLED_IF_TRUE: return ternary(m, OP_SELECT, flags(m, shape), fill, scores);
  case CAUSAL_FILLED: return ternary(m, OP_SELECT, triangle(m, 0), scores, fill);
  case CAUSAL_AND_PADDED:
    return add(m, scores,
               ternary(m, OP_SELECT,
                       binary(m, OP_BIT_AND, triangle(m, 0), flags(m, SHAPE(BATCH, 1, 1, LENGTH))),
                       zero, fill));
  case PADDED_BY_EXPAND: return add(m, scores, expanded_padding(m, shape, fill));
  default:
    return add(m, scores, ternary(m, OP_SELECT, triangle(m, mask.kind == BANDED), zero, fill));
  }
}

static Value *heads(Model *m, const Form *form, bool is_shared, bool is_scaled) {
  Value *x = model_input(m, SHAPE(BATCH, LENGTH, is_shared ? HEADS / 2 : HEADS, DEPTH));
  x = transpose(m, is_scaled ? times(m, x, 0.75) : x, SHAPE(0, 2, 1, 3));
  if (is_shared) {
    x = reshape(m, x, SHAPE(BATCH, HEADS / 2, 1, LENGTH, DEPTH));
    x = named(m, build_broadcast(op(m, "Expand"), x, shape_with(x->shape, 2, 2)));
  }
  return reshape(m, x,
                 form->flat ? SHAPE(extent_mul(BATCH, HEADS), LENGTH, DEPTH)
                            : SHAPE(BATCH, HEADS, LENGTH, DEPTH));
}

static void attention(Model *m, const void *variant) {
  const Form *form = variant;
  Value *q = heads(m, form, false, form->scaled & ON_QUERIES);
  Value *k = heads(m, form, form->shares_heads, false);
  Value *v = heads(m, form, form->shares_heads, false);
  k = transpose(m, k, form->flat ? SHAPE(0, 2, 1) : SHAPE(0, 1, 3, 2));
  Value *scores = matmul(m, q, form->scaled & ON_KEYS ? times(m, k, 0.5) : k);
  Shape product = scores->shape;
  if (form->scaled & ON_SCORES) scores = over(m, scores, 3);
  if (form->masks[0].kind) scores = reshape(m, scores, SHAPE(BATCH, HEADS, LENGTH, LENGTH));
  scores = apply_mask(m, apply_mask(m, scores, form->masks[0]), form->masks[1]);
  if (form->scaled & AFTER_MASKS) scores = times(m, scores, 0.25);
  scores = reshape(m, scores, product);
  int axis = product.rank - 1 - form->over_queries;
  Value *p = named(m, build_softmax(op(m, "Softmax"), scores, axis, false));
  if (form->leaks) output(m, p);
  if (form->guarded) p = ternary(m, OP_SELECT, unary(m, OP_IS_NAN, p), number(m, 0), p);
  output(m, matmul(m, p, v));
}

static Node *expect_fused(Form form) {
  Graph *graph = FUSE(attention, &form);
  cr_assert_eq(fusions(graph, "attention"), 1);
  cr_expect_eq(count_nodes(graph, PRIM_MATMUL) + count_nodes(graph, PRIM_SOFTMAX), 0);
  return find_node(graph, PRIM_ATTENTION);
}

static void expect_missed(Form form, const char *why) {
  Graph *graph = FUSE(attention, &form);
  cr_expect_eq(fusions(graph, "attention"), 0);
  EXPECT_REMARK(graph, why);
}

Test(attention, scales_anywhere_become_one) {
  for (int scaled = 0; scaled < 16; scaled++) {
    Graph *graph = FUSE(attention, &(Form){scaled, .flat = scaled % 3 == 0});
    cr_expect_eq(count_steps(graph), 1);
  }
}

Test(attention, every_pair_of_masks) {
  const MaskForm masks[] = {{NO_MASK},
                            {ADDED},
                            {CHOSEN, -INFINITY},
                            {FILLED, -INFINITY},
                            {FILLED, -3e38},
                            {FILLED_IF_TRUE, -INFINITY},
                            {CAUSAL_ADDED, -INFINITY},
                            {CAUSAL_FILLED, -INFINITY},
                            {CAUSAL_FILLED, -3e38},
                            {BANDED, -INFINITY}};
  for (int i = 1; i < COUNT_OF(masks); i++)
    for (int j = 0; j < COUNT_OF(masks); j++)
      expect_fused((Form){j % 3 ? ON_SCORES : AFTER_MASKS,
                          {masks[i], masks[j]},
                          .guarded = (i + j) % 2,
                          .flat = j % 2});
}

Test(attention, a_wholly_hidden_row_keeps_equal_weights) {
  expect_fused((Form){.masks = {{FILLED, -1e4}}});
  expect_fused((Form){.masks = {{FILLED, -1e9}}, .flat = true});
}

Test(attention, a_choice_of_zero_or_minus_infinity_stays_bool) {
  Node *node = expect_fused((Form){.masks = {{CHOSEN, -INFINITY}}, .guarded = true});
  cr_expect_eq(node_input(node, ATTENTION_MASK)->type, TYPE_BOOL);
  cr_expect(node->as.attention.zero_nan);
}

Test(attention, a_causal_mask_needs_no_tensor) {
  const MaskForm masks[] = {{CAUSAL_ADDED, -INFINITY}, {CAUSAL_ADDED, -1e9}, {CAUSAL_FILLED, -1e4}};
  for (int i = 0; i < COUNT_OF(masks); i++) {
    Node *node = expect_fused((Form){.masks = {masks[i]}});
    cr_expect(node->as.attention.causal && !node_input(node, ATTENTION_MASK));
  }
}

Test(attention, masks_that_are_not_quite_causal) {
  cr_expect_eq(expect_fused((Form){.masks = {{BANDED, -INFINITY}}})->as.attention.past, 1);
  cr_expect_not(expect_fused((Form){.masks = {{CAUSAL_ADDED, -5}}})->as.attention.causal);
  cr_expect_not(
      expect_fused((Form){.masks = {{CAUSAL_ADDED, -3e38}, {CHOSEN, -3e38}}})->as.attention.causal);
}

Test(attention, padding_is_one_row_for_all_queries) {
  const MaskForm masks[] = {{CAUSAL_AND_PADDED, -INFINITY}, {PADDED_BY_EXPAND, -3e38}};
  for (int i = 0; i < COUNT_OF(masks); i++) {
    const Node *node = expect_fused((Form){.masks = {masks[i]}, .guarded = true});
    cr_expect_eq(node->as.attention.causal, i == 0);
    cr_expect_eq(shape_count(node_input(node, ATTENTION_MASK)->shape), MOST_BATCH * MOST_LENGTH);
  }
}

// A query that sees nothing but padding then weighs all keys alike, those of its future too.
Test(attention, padding_and_a_finite_fill_keep_the_whole_mask) {
  cr_expect_not(expect_fused((Form){.masks = {{CAUSAL_AND_PADDED, -3e38}}})->as.attention.causal);
}

Test(attention, repeated_heads_are_not_copied) {
  for (int flat = 0; flat < 2; flat++) {
    Node *node = expect_fused((Form){ON_KEYS, {{ADDED}}, .flat = flat, .shares_heads = true});
    for (int slot = ATTENTION_K; slot <= ATTENTION_V; slot++)
      cr_expect_eq(shape_count(node_input(node, slot)->shape),
                   MOST_BATCH * HEADS / 2 * MOST_LENGTH * DEPTH);
  }
}

Test(attention, near_misses) {
  expect_missed((Form){.leaks = true}, "is a graph output");
  expect_missed((Form){.over_queries = true},
                "expected a softmax over the keys, found one over axis 2");
  expect_missed((Form){.masks = {{FILLED, -2}}}, "expected a mask of -10000 or less, found -2");
  expect_missed((Form){.masks = {{FILLED, -1e4}, {CHOSEN, -1e4}}},
                "expected one mask, where a Where fills with more than -1e30");
}
