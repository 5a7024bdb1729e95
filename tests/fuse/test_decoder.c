// What decoders add to attention: masks with a past and a window, a cap, and the rotary embedding.
#include "tests/fuse/model.h"

#include <float.h>
#include <math.h>

enum { BATCH = 2, HEADS = 2, DEPTH = 4, MOST_NEW = 4, MOST_PAST = 5, WINDOW = 3, TABLE = 12 };
#define FRESH ranged_from(m, "new", 1, MOST_NEW)
#define PAST ranged(m, "past", MOST_PAST)
#define TOTAL extent_add(PAST, FRESH)

// How an exporter says which keys a query sees.
typedef enum {
  COMPARED,         // key <= past + query
  COMPARED_INVERSE, // not (past + query < key)
  ROWS_OF_A_TABLE,  // tril(ones)[past : total, : total]
  TRIANGLE_TIMES,   // triu(fill, 1) * (past + query < key), added
  PAST_THEN_TABLE,  // concat(zeros, triu(fill, 1)), added
  EVERY_OTHER,      // 2 * key <= past + query, which is not causal
} Sight;

typedef struct {
  Sight sight;
  double fill, cap;
  int window;
  bool padded, guarded, caps_the_mask;
} Form;

static Value *hidden_where(Model *m, Value *hidden, Value *otherwise, double fill) {
  return ternary(m, OP_SELECT, hidden, number(m, fill), otherwise);
}

static Value *above_diagonal(Model *m, Extent rows, Extent columns) {
  Builder *b = &m->builder;
  return build_binary(b, OP_LESS, build_iota(b, 2, 0, rows), build_iota(b, 2, 1, columns));
}

static Value *triangle(Model *m, Extent columns, double fill) {
  return hidden_where(m, above_diagonal(m, FRESH, columns), number(m, 0), fill);
}

static Value *future_term(Model *m, const Form *form, Value *own, Value *key) {
  Builder *b = &m->builder;
  Value *zero = number(m, 0);
  switch (form->sight) {
  case EVERY_OTHER: key = add(m, key, key); // fall through
  case COMPARED:
    return ternary(m, OP_SELECT, binary(m, OP_LESS_EQUAL, key, own), zero, number(m, form->fill));
  case COMPARED_INVERSE: return hidden_where(m, binary(m, OP_LESS, own, key), zero, form->fill);
  case ROWS_OF_A_TABLE: {
    Value *rows = narrow(m, above_diagonal(m, TABLE, TABLE), 0, PAST, FRESH);
    return hidden_where(m, narrow(m, rows, 1, 0, TOTAL), zero, form->fill);
  }
  case TRIANGLE_TIMES:
    return mul(m, triangle(m, TOTAL, form->fill),
               build_cast(b, binary(m, OP_LESS, own, key), m->type));
  default:
    return concat(
        m, VALUES(build_filled(b, m->type, SHAPE(FRESH, PAST), 0), triangle(m, FRESH, form->fill)),
        1);
  }
}

static Value *mask_term(Model *m, const Form *form) {
  Builder *b = &m->builder;
  Value *own = add(m, build_iota(b, 2, 0, FRESH), build_extent(b, TYPE_I64, PAST));
  Value *key = build_iota(b, 2, 1, TOTAL), *term = future_term(m, form, own, key);
  if (form->window) {
    Value *too_old = sub(m, own, build_number(b, TYPE_I64, form->window));
    term = hidden_where(m, binary(m, OP_LESS_EQUAL, key, too_old), term, form->fill);
  }
  if (!form->padded) return term;
  return ternary(m, OP_SELECT, flags(m, SHAPE(BATCH, 1, 1, TOTAL)), term, number(m, form->fill));
}

static Value *capped(Model *m, Value *scores, double cap) {
  return times(m, unary(m, OP_TANH, over(m, scores, cap)), cap);
}

static void decoder(Model *m, const void *variant) {
  const Form *form = variant;
  Value *q = model_input(m, SHAPE(BATCH, HEADS, FRESH, DEPTH));
  model_input(m, SHAPE(PAST));
  Value *k = model_input(m, SHAPE(BATCH, HEADS, DEPTH, TOTAL));
  Value *v = model_input(m, SHAPE(BATCH, HEADS, TOTAL, DEPTH));
  Value *scores = times(m, matmul(m, q, k), 0.5);
  if (form->cap && !form->caps_the_mask) scores = capped(m, scores, form->cap);
  scores = add(m, scores, mask_term(m, form));
  if (form->caps_the_mask) scores = capped(m, scores, form->cap);
  Value *p = named(m, build_softmax(op(m, "Softmax"), scores, 3, false));
  if (form->guarded) p = ternary(m, OP_SELECT, unary(m, OP_IS_NAN, p), number(m, 0), p);
  output(m, matmul(m, p, v));
}

static void expect_by_position(Graph *graph, const Form *form) {
  const Node *node = find_node(graph, PRIM_ATTENTION);
  cr_assert_not_null(node);
  const AttentionAttributes *how = &node->as.attention;
  const Value *mask = node_input(node, ATTENTION_MASK);
  cr_expect(how->causal && extent_largest(how->past) == MOST_PAST && how->window == form->window,
            "sight %d, window %d, padded %d", form->sight, form->window, form->padded);
  cr_expect_eq(mask ? shape_largest_count(mask->shape) : 0,
               form->padded ? BATCH * (MOST_PAST + MOST_NEW) : 0);
}

// The first sample is all padding, so with a finite fill its queries weigh every key alike.
Test(decoder, masks_become_a_past_and_a_window) {
  for (Sight sight = COMPARED; sight < EVERY_OTHER; sight++)
    for (int bits = 0; bits < 4; bits++) {
      const Form form = {sight, -FLT_MAX, .window = bits & 1 ? WINDOW : 0, .padded = bits & 2};
      expect_by_position(FUSE(decoder, &form, .may_differ = true), &form);
      expect_by_position(FUSE_RANGED(decoder, &form), &form);
    }
}

Test(decoder, a_row_hidden_by_minus_infinity_stays_empty) {
  const Form form = {COMPARED, -INFINITY, .window = WINDOW, .padded = true, .guarded = true};
  expect_by_position(FUSE(decoder, &form), &form);
}

Test(decoder, masks_that_stay_whole) {
  const Form forms[] = {{EVERY_OTHER, -FLT_MAX}, {COMPARED, -5}, {COMPARED, -1e4, .padded = true}};
  for (int i = 0; i < COUNT_OF(forms); i++)
    cr_expect_not(
        find_node(FUSE(decoder, &forms[i], .tolerance = 1e-2, .may_differ = true), PRIM_ATTENTION)
            ->as.attention.causal);
}

Test(decoder, a_tanh_becomes_the_cap) {
  Form form = {COMPARED, -FLT_MAX, .cap = 2};
  const AttentionAttributes how = find_node(FUSE(decoder, &form), PRIM_ATTENTION)->as.attention;
  cr_expect(how.cap == 2 && how.scale == 0.5 && how.causal);
  form.caps_the_mask = true;
  EXPECT_REMARK(FUSE(decoder, &form, .may_differ = true), "a mask or a Tanh under a Tanh");
}

static Value *repeated_head(Model *m) {
  Value *x = model_input(m, SHAPE(BATCH, 1, TOTAL, DEPTH));
  return named(m, build_broadcast(op(m, "Expand"), x, shape_with(x->shape, 1, HEADS)));
}

static void one_operator(Model *m, const void *variant) {
  Value *q = model_input(m, SHAPE(BATCH, HEADS, FRESH, DEPTH));
  model_input(m, SHAPE(PAST));
  Value *k = repeated_head(m), *v = repeated_head(m), *mask = mask_term(m, variant);
  const AttentionAttributes how = {.scale = 0.5, .zero_nan = true};
  output(m, named(m, build_attention(op(m, "Attention"), how, q, k, v, mask)));
}

Test(decoder, an_attention_operator_sheds_its_mask_and_repeated_heads) {
  const Form form = {COMPARED, -INFINITY, .window = WINDOW, .padded = true};
  Graph *graph = FUSE(one_operator, &form);
  expect_by_position(graph, &form);
  cr_expect_eq(shape_count(node_input(find_node(graph, PRIM_ATTENTION), ATTENTION_K)->shape),
               BATCH * (MOST_PAST + MOST_NEW) * DEPTH);
}

// The variant says which half is negated and comes first.
static void rotary(Model *m, const void *variant) {
  const int negated = *(const int *)variant;
  Value *x = transpose(m, model_input(m, SHAPE(BATCH, FRESH, HEADS, DEPTH)), SHAPE(0, 2, 1, 3));
  Value *halves[] = {narrow(m, x, 3, 0, DEPTH / 2), narrow(m, x, 3, DEPTH / 2, DEPTH / 2)};
  Value *swapped = concat(m, VALUES(unary(m, OP_NEG, halves[negated]), halves[!negated]), 3);
  Value *cosine = model_input(m, SHAPE(FRESH, DEPTH)), *sine = model_input(m, SHAPE(FRESH, DEPTH));
  output(m, add(m, mul(m, x, cosine), mul(m, swapped, sine)));
}

Test(decoder, a_rotary_embedding_is_one_step) {
  Graph *graph = FUSE(rotary, &(int){1});
  cr_expect_eq(fusions(graph, "rotary"), 1);
  cr_expect_eq(count_steps(graph), 1);
  cr_expect_eq(fusions(FUSE(rotary, &(int){0}), "rotary"), 0);
}
