// The lstm and gru rules, on one unrolled layer that can be spelled in many ways.
#include "tests/fuse/model.h"

#include <string.h>

enum { STEPS = 4, WIDTH = 5 }; // x is as wide as h, so that shapes cannot tell them apart
#define BATCH ranged(m, "batch", 3)

typedef enum { TWO_PRODUCTS, CONCATENATED, PER_GATE, HOISTED, GIVEN_PROJECTION } Products;
typedef enum { GIVEN, ZEROS, FOLDED_AWAY, LEARNED } Start;
typedef enum { WEIGHTED, DIFFERENCE, INVERTED, INVERTED_DIFFERENCE } Blend;

typedef struct {
  bool gru, reset_first;
  Blend blend;
  const char *order; // of the gates' columns
  Products products;
  Start start;
  bool forget_bias, joint_sigmoid, batch_first, backwards, given_weights, last_only;
  double sigmoid_one; // the constant of a spelled-out sigmoid, or 0 for the operator
  bool subtracts, feeds_back, peephole, changes_weights, overlaps, shows_gate, shows_cell;
} Form;

typedef struct {
  Model *m;
  const Form *form;
  int gates;
  Value *w, *r, *bias, *state_bias, *h, *c;
} Unrolled;

static Value *sigmoid(Unrolled *u, Value *x) {
  Model *m = u->m;
  if (!u->form->sigmoid_one) return unary(m, OP_SIGMOID, x);
  Value *denominator = plus(m, unary(m, OP_EXP, unary(m, OP_NEG, x)), u->form->sigmoid_one);
  return binary(m, OP_DIV, number(m, 1), denominator);
}

static Value *columns(Unrolled *u, Value *x, char gate) {
  const char *order = u->form->order ? u->form->order : u->form->gru ? "rzn" : "ifgo";
  int64_t start = (strchr(order, gate) - order) * (WIDTH - u->form->overlaps);
  return narrow(u->m, x, x->shape.rank - 1, start, WIDTH);
}

// x * w + h * r + bias for one gate, or for all of them when `gate` is 0.
static Value *affine(Unrolled *u, Value *x, Value *h, char gate) {
  Model *m = u->m;
  Value *w = gate ? columns(u, u->w, gate) : u->w, *r = gate ? columns(u, u->r, gate) : u->r;
  Value *bias = gate ? columns(u, u->bias, gate) : u->bias;
  if (h && u->form->products == CONCATENATED)
    return add(m, matmul(m, concat(m, VALUES(x, h), 1), concat(m, VALUES(w, r), 0)), bias);
  Value *sum = u->form->products < HOISTED ? add(m, matmul(m, x, w), bias)
               : gate                      ? columns(u, x, gate)
                                           : x;
  return h ? add(m, sum, matmul(m, h, r)) : sum;
}

static Value *argument(Unrolled *u, Value *x, Value *all, char gate) {
  Value *z = u->form->products == PER_GATE ? affine(u, x, u->h, gate) : columns(u, all, gate);
  return gate == 'f' && u->form->forget_bias ? plus(u->m, z, 1) : z;
}

static Value *gate_value(Unrolled *u, Value *x, Value *all, Value *joint, char gate) {
  return joint ? columns(u, joint, gate) : sigmoid(u, argument(u, x, all, gate));
}

static void lstm_step(Unrolled *u, Value *x, int step) {
  Model *m = u->m;
  const Form *form = u->form;
  Value *all = affine(u, x, u->h, 0);
  Value *joint = form->joint_sigmoid ? sigmoid(u, narrow(m, all, 1, 0, 3 * WIDTH)) : NULL;
  Value *i = gate_value(u, x, all, joint, 'i');
  Value *c = mul(m, i, unary(m, OP_TANH, argument(u, x, all, 'g')));
  if (u->c) {
    Value *kept = mul(m, gate_value(u, x, all, joint, 'f'), u->c);
    m->next_name = pool_format(m->cx, "cell_update_%d", step);
    c = form->subtracts ? sub(m, kept, c) : add(m, kept, c);
  }
  Value *o = form->peephole ? sigmoid(u, add(m, argument(u, x, all, 'o'), unary(m, OP_SIN, c)))
                            : gate_value(u, x, all, joint, 'o');
  u->h = mul(m, o, unary(m, OP_TANH, c));
  u->c = c;
  if (step == 1 && (form->shows_gate || form->shows_cell)) output(m, form->shows_gate ? i : c);
}

static Value *blend(Model *m, Blend how, Value *z, Value *n, Value *h) {
  if (how == DIFFERENCE) return add(m, mul(m, h ? sub(m, h, n) : unary(m, OP_NEG, n), z), n);
  if (how == INVERTED_DIFFERENCE && h) return add(m, h, mul(m, z, sub(m, n, h)));
  Value *rest = sub(m, number(m, 1), z);
  Value *fresh = mul(m, how == WEIGHTED ? rest : z, n);
  return h ? add(m, fresh, mul(m, how == WEIGHTED ? z : rest, h)) : fresh;
}

static void gru_step(Unrolled *u, Value *x) {
  Model *m = u->m;
  Value *all = affine(u, x, u->h, 0), *h = u->h, *n;
  Value *joint = u->form->joint_sigmoid ? sigmoid(u, narrow(m, all, 1, 0, 2 * WIDTH)) : NULL;
  Value *r = gate_value(u, x, all, joint, 'r'), *z = gate_value(u, x, all, joint, 'z');
  if (u->form->reset_first) {
    n = affine(u, x, h ? mul(m, r, u->form->peephole ? x : h) : NULL, 'n');
  } else {
    Value *inner = h ? add(m, matmul(m, h, columns(u, u->r, 'n')), u->state_bias) : u->state_bias;
    n = add(m, affine(u, x, NULL, 'n'), mul(m, r, inner));
  }
  u->h = blend(m, u->form->blend, z, unary(m, OP_TANH, n), h);
}

static Value *initial(Model *m, Start start) {
  Shape shape = SHAPE(BATCH, WIDTH);
  if (start == GIVEN) return model_input(m, shape);
  if (start == LEARNED) return weight(m, shape);
  return start == ZEROS ? build_filled(&m->builder, m->type, shape, 0) : NULL;
}

static Unrolled layer_new(Model *m, const Form *form, int64_t input_width) {
  Unrolled u = {m, form, form->gru ? 3 : 4};
  Value *(*source)(Model *, Shape) = form->given_weights ? model_input : weight;
  u.w = source(m, SHAPE(input_width, u.gates * WIDTH));
  u.r = source(m, SHAPE(WIDTH, u.gates * WIDTH));
  u.bias = source(m, SHAPE(u.gates * WIDTH));
  u.state_bias = weight(m, SHAPE(WIDTH));
  u.h = initial(m, form->start);
  u.c = form->gru ? NULL : initial(m, form->start);
  return u;
}

// Replaces each step's input by its state.
static void layer_run(Unrolled *u, Value **steps) {
  for (int i = 0; i < STEPS; i++) {
    int t = u->form->backwards ? STEPS - 1 - i : i;
    Value *x = u->form->feeds_back && i ? unary(u->m, OP_SIN, u->h) : steps[t];
    if (u->form->changes_weights && i == 2) u->r = weight(u->m, u->r->shape);
    if (u->form->gru)
      gru_step(u, x);
    else
      lstm_step(u, x, i);
    steps[t] = u->h;
  }
}

static void one_layer(Model *m, const void *variant) {
  const Form *form = variant;
  Unrolled u = layer_new(m, form, WIDTH);
  int64_t width = form->products == GIVEN_PROJECTION ? u.gates * WIDTH : WIDTH;
  Value *x =
      model_input(m, form->batch_first ? SHAPE(BATCH, STEPS, width) : SHAPE(STEPS, BATCH, width));
  if (form->products == HOISTED) x = add(m, matmul(m, x, u.w), u.bias);
  Value *steps[STEPS];
  for (int t = 0; t < STEPS; t++) steps[t] = pick(m, x, form->batch_first, t);
  layer_run(&u, steps);
  output(m, form->last_only ? u.h : stack(m, (Values){steps, STEPS}, form->batch_first));
  if (u.c) output(m, u.c);
}

static Graph *expect_cells(Form form, int cells, int layers) {
  Graph *graph = FUSE(one_layer, &form);
  cr_expect_eq(fusions(graph, form.gru ? "gru" : "lstm"), cells);
  cr_expect_eq(count_nodes(graph, PRIM_RECURRENT), layers);
  return graph;
}

static void expect_one_step(Form form) {
  cr_expect_eq(count_steps(expect_cells(form, STEPS, 1)), 1);
}

Test(lstm, every_product_with_every_zero_or_given_start) {
  for (Products products = TWO_PRODUCTS; products <= HOISTED; products++)
    for (Start start = GIVEN; start <= FOLDED_AWAY; start++)
      expect_one_step((Form){.products = products, .start = start});
}

Test(lstm, any_gate_order) {
  const char *orders[] = {"iofg", "igfo", "fgoi", "ogif"};
  for (int i = 0; i < COUNT_OF(orders); i++) expect_one_step((Form){.order = orders[i]});
}

Test(lstm, forget_bias) { expect_one_step((Form){.forget_bias = true, .start = FOLDED_AWAY}); }
Test(lstm, spelled_out_sigmoid) { expect_one_step((Form){.sigmoid_one = 1}); }
Test(lstm, one_sigmoid_for_three_gates) {
  expect_one_step((Form){.order = "ifog", .joint_sigmoid = true});
}
Test(lstm, batch_first) { expect_one_step((Form){.batch_first = true, .products = HOISTED}); }
Test(lstm, slices_that_overlap_are_read_as_they_are) { expect_one_step((Form){.overlaps = true}); }
Test(lstm, given_projection) { expect_cells((Form){.products = GIVEN_PROJECTION}, STEPS, 1); }
Test(lstm, weights_that_are_inputs) { expect_cells((Form){.given_weights = true}, STEPS, 1); }

Test(lstm, backwards) {
  Graph *graph = expect_cells((Form){.backwards = true}, STEPS, 1);
  cr_expect(find_node(graph, PRIM_RECURRENT)->as.recurrent.reverse);
  cr_expect_eq(count_steps(graph), 1);
}

Test(lstm, last_state_alone_leaves_the_sequence_unused) {
  Graph *graph = expect_cells((Form){.last_only = true}, STEPS, 1);
  cr_expect_eq(node_output(find_node(graph, PRIM_RECURRENT), 0)->use_count, 0);
}

Test(lstm, learned_start) {
  expect_cells((Form){.start = LEARNED}, STEPS, 2); // the first product was folded into a constant
  expect_one_step((Form){.start = LEARNED, .products = CONCATENATED});
}

Test(lstm, cell_state_used_elsewhere_ends_a_layer) {
  EXPECT_REMARK(expect_cells((Form){.shows_cell = true}, STEPS, 2), "used elsewhere too");
}

Test(lstm, changed_weights_end_a_layer) {
  EXPECT_REMARK(expect_cells((Form){.changes_weights = true}, STEPS, 2), "are different");
}

Test(lstm, feedback_keeps_steps_apart_but_shares_their_weights) {
  Graph *graph = expect_cells((Form){.feeds_back = true, .start = ZEROS}, STEPS, STEPS);
  EXPECT_REMARK(graph, "depends on an earlier cell");
  cr_expect_eq(node_input(find_node(graph, PRIM_RECURRENT), RECURRENT_R)->use_count, STEPS);
}

Test(lstm, near_misses) {
  EXPECT_REMARK(
      expect_cells((Form){.subtracts = true}, 0, 0),
      "lstm: no match at cell_update_0: expected Add of the kept and the new cell state, found Sub");
  Graph *graph = expect_cells((Form){.subtracts = true}, 0, 0);
  cr_expect_not(remarked(graph, "gru: ") || remarked(graph, "gelu: "));
  EXPECT_REMARK(expect_cells((Form){.sigmoid_one = 2}, 0, 0), "expected 1, found 2");
  EXPECT_REMARK(expect_cells((Form){.peephole = true}, 0, 0), "not through a peephole");
  EXPECT_REMARK(expect_cells((Form){.shows_gate = true}, STEPS - 1, 2), "is a graph output");
}

Test(lstm, can_be_disabled) {
  cr_expect_eq(count_nodes(FUSE(one_layer, &(Form){0}, "lstm"), PRIM_RECURRENT), 0);
}

Test(gru, every_blend_reset_and_start) {
  for (Blend how = WEIGHTED; how <= INVERTED_DIFFERENCE; how++)
    for (int reset_first = 0; reset_first < 2; reset_first++)
      for (Start start = GIVEN; start <= FOLDED_AWAY; start++)
        expect_one_step((Form){true, reset_first, how, .start = start});
  expect_one_step(
      (Form){true, true, INVERTED_DIFFERENCE, .products = CONCATENATED, .start = ZEROS});
}

Test(gru, every_product) {
  for (Products products = CONCATENATED; products <= HOISTED; products++)
    expect_one_step(
        (Form){true, true, .products = products, .joint_sigmoid = products != PER_GATE});
  expect_cells((Form){true, .blend = INVERTED, .products = GIVEN_PROJECTION}, STEPS, 1);
}

Test(gru, learned_start) {
  expect_cells((Form){true, .start = LEARNED}, STEPS - 1, 1); // its reset gate meets a constant
  expect_cells((Form){true, true, .start = LEARNED}, STEPS, 2);
}

Test(gru, near_miss) {
  EXPECT_REMARK(expect_cells((Form){true, true, .peephole = true}, 0, 0),
                "expected the reset gate to multiply the old state");
}

static void two_bidirectional_layers(Model *m, const void *variant) {
  Form forms[2] = {*(const Form *)variant, *(const Form *)variant};
  forms[1].backwards = true;
  Value *x = model_input(m, SHAPE(STEPS, BATCH, 2 * WIDTH)), *steps[STEPS], *states[2][STEPS];
  for (int t = 0; t < STEPS; t++) steps[t] = pick(m, x, 0, t);
  for (int depth = 0; depth < 2; depth++) {
    for (int side = 0; side < 2; side++) {
      Unrolled u = layer_new(m, &forms[side], 2 * WIDTH);
      memcpy(states[side], steps, sizeof steps);
      layer_run(&u, states[side]);
    }
    for (int t = 0; t < STEPS; t++) steps[t] = concat(m, VALUES(states[0][t], states[1][t]), 1);
  }
  output(m, stack(m, (Values){steps, STEPS}, 0));
}

Test(lstm, stacked_in_both_directions) {
  for (int gru = 0; gru < 2; gru++) {
    Graph *graph = FUSE(two_bidirectional_layers, &(Form){gru, .start = ZEROS});
    cr_expect_eq(fusions(graph, gru ? "gru" : "lstm"), 4 * STEPS);
    cr_expect_eq(count_nodes(graph, PRIM_RECURRENT), 4);
    cr_expect_leq(count_steps(graph), 7); // and the joins of the two directions
  }
}

// Two layers step together. With `variant`, each reads what the other yielded a step earlier.
static void interleaved_layers(Model *m, const void *variant) {
  Form form = {0};
  Unrolled lower = layer_new(m, &form, WIDTH), upper = layer_new(m, &form, WIDTH);
  Value *x = model_input(m, SHAPE(STEPS, BATCH, WIDTH)), *steps[STEPS];
  for (int t = 0; t < STEPS; t++) {
    Value *earlier = lower.h;
    lstm_step(&lower, variant ? unary(m, OP_SIN, upper.h) : pick(m, x, 0, t), t);
    lstm_step(&upper, variant ? unary(m, OP_SIN, earlier) : lower.h, t);
    steps[t] = upper.h;
  }
  output(m, stack(m, (Values){steps, STEPS}, 0));
  output(m, lower.h);
}

Test(lstm, stacked_layers_that_step_together) {
  cr_expect_eq(count_steps(FUSE(interleaved_layers, NULL)), 2);
}

Test(lstm, layers_that_feed_each_other_make_no_cycle) {
  cr_expect_eq(fusions(FUSE(interleaved_layers, "crossed"), "lstm"), 2 * STEPS);
}
