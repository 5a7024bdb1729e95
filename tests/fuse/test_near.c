// What near misses say and cost, and the ordinary graphs of which they must say nothing.
#include "ir/activation.h"
#include "ir/remark.h"
#include "tests/fuse/model.h"

#include <string.h>

enum { MOST_BATCH = 3, INPUTS = 6, HIDDEN = 8, TICKS = 3 };
#define BATCH ranged(m, "batch", MOST_BATCH)

static int count_misses(const Graph *graph, const Remark **out_first) {
  int count = 0;
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *said = graph->remarks.items[i];
    if (said->kind == REMARK_MISSED && strcmp(said->rule, "elementwise") != 0 && !count++)
      *out_first = said;
  }
  return count;
}

static const Remark *expect_misses(const Graph *graph, int count, const char *first_text) {
  const Remark *first = NULL;
  cr_assert_eq(count_misses(graph, &first), count, "%s", first ? first->text : "none");
  cr_expect(strstr(first->text, first_text), "'%s' is not in: %s", first_text, first->text);
  return first;
}

static Value *sigmoid(Model *m, Value *x) { return unary(m, OP_SIGMOID, x); }
static Value *one_minus(Model *m, Value *x) { return sub(m, number(m, 1), x); }

static Value *dense(Model *m, Value *x) {
  int64_t width = x->shape.dims[x->shape.rank - 1];
  Value *product = matmul(m, x, weight(m, SHAPE(width, width)));
  return add(m, product, weight(m, SHAPE(width)));
}

static Value *layer_norm(Model *m, Value *x, const char *name) {
  m->next_name = name;
  NormalizeAttributes how = {x->shape.rank - 1, true, 1e-5};
  return named(m, build_normalize(op(m, "LayerNormalization"), how, x, NULL, NULL));
}

// Cells

enum { CLAMPED = 1, STATE_NORM = 2, GATE_NORM = 4, ODD_GATES = 8, ONE_CLIP = 16, PROJECTED = 32 };
enum { ZONEOUT = 64, GATES_READ_C = 128, CROSSED = 256, NO_OUTPUT_GATE = 512 };

static Value *clipped(Model *m, Value *x) {
  m->next_name = "clamp";
  return named(m, build_activation(op(m, "Clip"), (Activation){OP_CLAMP, -1, 1}, x));
}

static void bent_cells(Model *m, const void *variant) {
  int bends = *(const int *)variant;
  int64_t width = bends & PROJECTED ? HIDDEN - 1 : HIDDEN;
  Value *w = weight(m, SHAPE(INPUTS, 4 * HIDDEN)), *r = weight(m, SHAPE(width, 4 * HIDDEN));
  Value *h = model_input(m, SHAPE(BATCH, width)), *c = model_input(m, SHAPE(BATCH, HIDDEN));
  Value *projection = weight(m, SHAPE(HIDDEN, width));
  for (int tick = 0; tick < TICKS; tick++) {
    m->next_name = "input_product";
    Value *all = matmul(m, model_input(m, SHAPE(BATCH, INPUTS)), w), *gates[4];
    all = add(m, all, matmul(m, bends & GATES_READ_C ? c : h, r));
    if (bends & GATE_NORM) all = layer_norm(m, all, "gate_norm");
    for (int gate = 0; gate < 4; gate++) {
      Value *sum = narrow(m, all, 1, gate * HIDDEN, HIDDEN);
      if (bends & ONE_CLIP && gate == 1) sum = clipped(m, sum);
      gates[gate] = unary(m, gate == 3 ? OP_TANH : bends & ODD_GATES ? OP_GELU : OP_SIGMOID, sum);
    }
    Value *old = c, *kept = mul(m, gates[1], c), *fresh = mul(m, gates[0], gates[3]);
    m->next_name = "update";
    c = add(m, kept, fresh);
    if (bends & CLAMPED) c = clipped(m, c);
    Value *shown = bends & STATE_NORM ? layer_norm(m, c, "state_norm") : c;
    m->next_name = "squash";
    h = unary(m, OP_TANH, shown);
    if (bends & NO_OUTPUT_GATE)
      output(m, reshape(m, h, SHAPE(1, BATCH, HIDDEN)));
    else
      h = mul(m, gates[2], h);
    if (bends & GATES_READ_C) output(m, h);
    if (bends & PROJECTED) h = matmul(m, h, projection);
    if (bends & ZONEOUT) {
      old = times(m, old, 0.1), c = times(m, c, 0.9);
      m->next_name = "zoneout";
      c = add(m, old, c);
    }
    if (bends & CROSSED) old = c, c = h, h = old;
  }
  output(m, h);
  output(m, c);
}

static const Remark *expect_bent(int bends, const char *text) {
  Graph *graph = FUSE(bent_cells, &bends, .tolerance = 1e-4);
  cr_expect_eq(fusions(graph, "lstm"), 0);
  const Remark *miss = expect_misses(graph, TICKS, text);
  cr_expect_str_eq(miss->rule, "lstm");
  return miss;
}

static bool is_about(const Remark *remark, const char *name) {
  for (int i = 0; i < remark->subjects.count; i++)
    if (!strcmp(remark->subjects.items[i], name)) return true;
  return false;
}

Test(near, a_clamped_cell_state) {
  const Remark *miss = expect_bent(CLAMPED, "no match at clamp: expected nothing between update");
  cr_expect_str_eq(miss->differing, "clamp");
  cr_expect_str_eq(miss->expected, "nothing between update and squash");
  cr_expect_str_eq(miss->found, "Clip");
  cr_expect(is_about(miss, "input_product") && is_about(miss, "update") &&
            is_about(miss, "squash"));
}

// Two products, a loop for c and one for h. The next cell reads c and h, so they are stored anyway.
Test(near, costs_the_steps_and_bytes_that_are_left) {
  MissCost cost = expect_bent(CLAMPED, "clamp")->cost;
  cr_expect(cost.known && !cost.per_trip);
  cr_expect_eq(cost.steps, 3);
  cr_expect_eq(cost.bytes, 2 * MOST_BATCH * 4 * HIDDEN * sizeof(float));
}

Test(near, layer_norms_in_a_cell) {
  expect_bent(STATE_NORM, "at state_norm: expected nothing between update and squash, found Layer");
  expect_bent(GATE_NORM, "at gate_norm: expected a sum of products with the input and the old "
                         "state, found LayerNormalization");
}

Test(near, several_differences_are_told_together) {
  const Remark *miss = expect_bent(CLAMPED | STATE_NORM, "no match at state_norm");
  cr_expect(strstr(miss->text, "; and at clamp"), "%s", miss->text);
  expect_bent(STATE_NORM | GATE_NORM, "its gates also pass through gate_norm");
  expect_bent(ODD_GATES, "found Gelu; and at Gelu_9 the same");
}

Test(near, what_onnx_cells_cannot_do) {
  expect_bent(ONE_CLIP, "at clamp: expected no Clip, as another gate has, found a Clip to 1");
  expect_bent(PROJECTED, "expected a product of weights with a tensor as wide as the state");
}

Test(near, a_view_is_not_blamed_for_the_node_before_it) {
  expect_bent(NO_OUTPUT_GATE, "at squash: expected Mul of the output gate");
}

static void expect_unjoined(int bends, const char *text) {
  Graph *graph = FUSE(bent_cells, &bends, .tolerance = 1e-4);
  cr_expect_eq(fusions(graph, "lstm"), TICKS);
  expect_misses(graph, TICKS - 1, text);
}

Test(near, cells_that_stay_apart_say_why) {
  expect_unjoined(ZONEOUT, "for zoneout: expected the state to pass from cell to cell as it is");
  expect_unjoined(GATES_READ_C, "the old hidden state, found one with the cell state");
  expect_unjoined(CROSSED, "the old cell state, found the hidden state in its place");
}

enum { COUPLED_GATES = 1, ONE_SIGMOID = 2, ONE_TICK = 4 };

static void encoder(Model *m, const void *variant) {
  int form = *(const int *)variant;
  Value *w = weight(m, SHAPE(INPUTS, 4 * HIDDEN)), *r = weight(m, SHAPE(HIDDEN, 4 * HIDDEN));
  Value *h = model_input(m, SHAPE(BATCH, HIDDEN)), *c = model_input(m, SHAPE(BATCH, HIDDEN));
  for (int left = form & ONE_TICK ? 1 : TICKS; left--;) {
    Value *all = matmul(m, model_input(m, SHAPE(BATCH, INPUTS)), w), *gates[3];
    all = add(m, all, matmul(m, h, r));
    Value *shared = form & ONE_SIGMOID ? sigmoid(m, narrow(m, all, 1, 0, 3 * HIDDEN)) : NULL;
    for (int gate = 0; gate < (left ? 3 : 2); gate++)
      gates[gate] = gate == 1 && form & COUPLED_GATES ? one_minus(m, gates[0])
                    : shared                          ? narrow(m, shared, 1, gate * HIDDEN, HIDDEN)
                             : sigmoid(m, narrow(m, all, 1, gate * HIDDEN, HIDDEN));
    Value *fresh = mul(m, gates[0], unary(m, OP_TANH, narrow(m, all, 1, 3 * HIDDEN, HIDDEN)));
    Value *kept = mul(m, gates[1], c);
    m->next_name = left ? NULL : "last";
    c = add(m, kept, fresh);
    if (left) h = mul(m, gates[2], unary(m, OP_TANH, c));
  }
  output(m, c);
}

Test(near, a_last_cell_without_a_hidden_state_is_no_gru) {
  static const int forms[] = {0, COUPLED_GATES, ONE_SIGMOID, ONE_TICK, ONE_TICK | ONE_SIGMOID};
  for (int i = 0; i < COUNT_OF(forms); i++) {
    const Remark *miss = expect_misses(FUSE(encoder, &forms[i], .tolerance = 1e-4), 1,
                                       "at last: expected an output gate and a hidden state");
    cr_expect_str_eq(miss->rule, "lstm");
  }
}

enum { SQUASHED = 1, PEEPING = 2, REARRANGED = 4, SRU_FORMS = 8 };

static Value *blend(Model *m, int form, Value *gate, Value *kept, Value *fresh) {
  if (form & REARRANGED) return add(m, mul(m, sub(m, kept, fresh), gate), fresh);
  kept = mul(m, gate, kept);
  return add(m, kept, mul(m, one_minus(m, gate), fresh));
}

static void sru(Model *m, const void *variant) {
  int form = *(const int *)variant;
  Value *w = weight(m, SHAPE(HIDDEN, 3 * HIDDEN)), *peephole = weight(m, SHAPE(HIDDEN));
  Value *c = model_input(m, SHAPE(BATCH, HIDDEN));
  for (int tick = 0; tick < TICKS; tick++) {
    Value *x = model_input(m, SHAPE(BATCH, HIDDEN)), *all = matmul(m, x, w), *gates[2];
    for (int gate = 0; gate < 2; gate++) {
      Value *sum = narrow(m, all, 1, gate * HIDDEN, HIDDEN);
      gates[gate] = sigmoid(m, form & PEEPING ? add(m, sum, mul(m, peephole, c)) : sum);
    }
    c = blend(m, form, gates[0], c, narrow(m, all, 1, 2 * HIDDEN, HIDDEN));
    output(m, blend(m, form, gates[1], form & SQUASHED ? unary(m, OP_TANH, c) : c, x));
  }
  output(m, c);
}

Test(near, an_sru_is_neither_an_lstm_nor_a_gru) {
  for (int form = 0; form < SRU_FORMS; form++) {
    const Remark *first = NULL;
    int count = count_misses(FUSE(sru, &form, .tolerance = 1e-4), &first);
    cr_expect_eq(count, 0, "form %d: %s: %s", form, count ? first->rule : "",
                 count ? first->text : "");
  }
}

static void gru_with_a_normed_candidate(Model *m, const void *variant) {
  (void)variant;
  Value *x = model_input(m, SHAPE(BATCH, HIDDEN)), *h = model_input(m, SHAPE(BATCH, HIDDEN));
  Value *gates[2];
  for (int i = 0; i < 2; i++) {
    Value *from_input = dense(m, x);
    gates[i] = sigmoid(m, add(m, from_input, dense(m, h)));
  }
  Value *sum = mul(m, gates[0], dense(m, h));
  sum = add(m, sum, dense(m, x));
  Value *candidate = unary(m, OP_TANH, layer_norm(m, sum, "norm"));
  Value *fresh = mul(m, one_minus(m, gates[1]), candidate);
  output(m, add(m, fresh, mul(m, gates[1], h)));
}

Test(near, a_reset_gate_behind_a_norm_is_not_called_missing) {
  expect_misses(FUSE(gru_with_a_normed_candidate, NULL, .tolerance = 1e-4), 1,
                "at norm: expected a sum with the reset gate's product in it, found LayerNorm");
}

// Smaller patterns

static void quick_gelu(Model *m, const void *variant) {
  (void)variant;
  Value *x = dense(m, model_input(m, SHAPE(4, 4)));
  m->next_name = "steeper";
  output(m, mul(m, x, sigmoid(m, times(m, x, 1.702))));
}

Test(near, is_told_by_one_rule) {
  const Remark *miss = expect_misses(FUSE(quick_gelu, NULL), 1, "no match at steeper");
  cr_expect_str_eq(miss->rule, "silu");
  cr_expect_eq(miss->cost.steps, 1); // it would have been the product's epilogue
  cr_expect_eq(miss->cost.bytes, 4 * 4 * sizeof(float));
}

static void soft_capped_attention(Model *m, const void *variant) {
  (void)variant;
  Shape shape = SHAPE(2, 5, 5);
  Value *q = model_input(m, shape), *k = model_input(m, shape), *v = model_input(m, shape);
  Value *scores = over(m, matmul(m, q, k), 50);
  m->next_name = "cap";
  scores = unary(m, OP_ERF, scores);
  scores = times(m, scores, 50);
  output(m, matmul(m, named(m, build_softmax(op(m, "Softmax"), scores, 2, false)), v));
}

Test(near, attention_stores_its_scores) {
  const Remark *miss = expect_misses(FUSE(soft_capped_attention, NULL), 1, "no match at cap");
  cr_expect_eq(miss->cost.steps, 3);
  cr_expect_eq(miss->cost.bytes, 3 * 2 * 5 * 5 * sizeof(float));
}

static Value *mix_heads(Model *m, Value *x, const char *name) {
  x = transpose(m, x, SHAPE(0, 2, 3, 1));
  Value *weights = weight(m, SHAPE(3, 3));
  m->next_name = name;
  return transpose(m, matmul(m, x, weights), SHAPE(0, 3, 1, 2));
}

static void talking_heads(Model *m, const void *variant) {
  Shape shape = SHAPE(2, 3, 4, 4);
  Value *q = model_input(m, shape), *k = model_input(m, shape), *v = model_input(m, shape);
  Value *x = matmul(m, q, k);
  x = variant ? concat(m, VALUES(x, weight(m, SHAPE(2, 3, 4, 1))), 3) : mix_heads(m, x, "before");
  x = named(m, build_softmax(op(m, "Softmax"), x, 3, false));
  output(m, matmul(m, variant ? narrow(m, x, 3, 0, 4) : mix_heads(m, x, "after"), v));
}

Test(near, variants_of_attention) {
  const Remark *miss = expect_misses(FUSE(talking_heads, NULL), 1, "no match at after");
  cr_expect_str_eq(miss->found, "a product that mixes the heads");
  cr_expect(strstr(miss->text, "; and at before"), "%s", miss->text);
  expect_misses(FUSE(talking_heads, "a sink"), 1, "found part of one over further columns");
}

static Value *mean(Model *m, Value *x) {
  return named(m, build_mean(op(m, "ReduceMean"), x, axis_bit(x->shape.rank - 1)));
}

static void attention_without_a_softmax(Model *m, const void *variant) {
  Shape shape = SHAPE(2, 5, 5);
  Value *q = model_input(m, shape), *k = model_input(m, shape), *v = model_input(m, shape);
  Value *x = times(m, matmul(m, q, k), 0.5);
  m->next_name = "first";
  x = unary(m, variant ? OP_EXP : OP_RELU, x);
  Value *other = x;
  if (variant)
    other = plus(m, named(m, build_reduce(op(m, "ReduceSum"), OP_ADD, x, axis_bit(2))), 1);
  m->next_name = "last";
  output(m, matmul(m, binary(m, variant ? OP_DIV : OP_MUL, x, other), v));
}

Test(near, several_nodes_in_place_of_a_softmax) {
  const Remark *miss =
      expect_misses(FUSE(attention_without_a_softmax, NULL), 1,
                    "at last: expected Softmax, found first and last in its place");
  cr_expect_str_eq(miss->rule, "attention");
  cr_expect_eq(miss->cost.steps, 2);
  expect_misses(FUSE(attention_without_a_softmax, "exp / (1 + sum)"), 1,
                "at last: expected Softmax, found first, ");
}

enum { CENTERED = 1, UNBIASED = 2, OUTSIDE = 4, ABSOLUTE = 8, ONE_PASS = 16, UNDIVIDED = 32 };

static void bent_norm(Model *m, const void *variant) {
  int bends = *(const int *)variant;
  Value *x = model_input(m, SHAPE(3, 8)), *center = bends & CENTERED ? mean(m, x) : NULL;
  Value *deviation = center ? sub(m, x, center) : x, *term = bends & ONE_PASS ? x : deviation;
  Value *spread = mean(m, bends & ABSOLUTE ? unary(m, OP_ABS, term) : mul(m, term, term));
  if (bends & ONE_PASS) spread = sub(m, spread, mul(m, center, center));
  if (bends & UNBIASED) spread = over(m, times(m, spread, 8), 7);
  if (bends & OUTSIDE) spread = unary(m, OP_SQRT, spread);
  spread = plus(m, spread, 1e-5);
  if (!(bends & (OUTSIDE | ABSOLUTE))) spread = unary(m, OP_SQRT, spread);
  output(m, bends & UNDIVIDED ? spread : binary(m, OP_DIV, deviation, spread));
}

Test(near, variants_of_norms) {
  static const struct {
    int bends;
    const char *text;
  } cases[] = {
      {CENTERED | UNBIASED, "found it rescaled, as an unbiased variance is"},
      {CENTERED | UNBIASED | OUTSIDE, "found it added to the root; and at Div"},
      {CENTERED | ONE_PASS, "found the mean square less the squared mean"},
      {CENTERED | ABSOLUTE, "found a mean of absolute values"},
      {OUTSIDE, "expected the epsilon under the root"},
      {ABSOLUTE, "found a mean of absolute values"},
  };
  for (int i = 0; i < COUNT_OF(cases); i++) {
    const Remark *miss = expect_misses(FUSE(bent_norm, &cases[i].bends), 1, cases[i].text);
    cr_expect_str_eq(miss->rule, cases[i].bends & CENTERED ? "layernorm" : "rmsnorm");
  }
  const Remark *first = NULL;
  cr_expect_eq(count_misses(FUSE(bent_norm, &(int){CENTERED | UNBIASED | UNDIVIDED}), &first), 0);
}

Test(near, a_step_is_charged_to_one_miss) {
  Graph *graph = FUSE(bent_norm, &(int){CENTERED | OUTSIDE});
  int steps = 0;
  for (int i = 0; i < graph->remarks.count; i++) steps += graph->remarks.items[i]->cost.steps;
  cr_expect_eq(steps, count_steps(graph) - 1);
}

static void before_a_norm(Model *m, const void *variant) {
  Value *x = model_input(m, SHAPE(1, 2, 3, 3));
  if (variant) {
    x = conv(m, x, weight(m, SHAPE(2, 2, 1, 1)), NULL);
    m->next_name = "flip";
    x = sub(m, weight(m, SHAPE(2, 1, 1)), x);
  }
  output(m, conv(m, batch_norm(m, x), weight(m, SHAPE(2, 2, 1, 1)), NULL));
}

Test(near, a_batch_norm_that_a_prologue_takes_costs_nothing) {
  MissCost cost = expect_misses(FUSE(before_a_norm, NULL), 1, "found an input")->cost;
  cr_expect(cost.known && cost.steps == 0 && cost.bytes == 0);
}

Test(near, a_batch_norm_blames_the_node_that_is_no_scale_or_shift) {
  cr_expect_str_eq(expect_misses(FUSE(before_a_norm, "flip"), 1, "found another Sub")->differing,
                   "flip");
}

// Ordinary graphs

static Value *function(Model *m, const char *name, Value *x) {
  return named(m, activation_by_name(name)->function.apply(op(m, name), x, 1.5, 0));
}

static Value *gating_idiom(Model *m, int form, Value *x, Value *y) {
  Value *gate = sigmoid(m, dense(m, x));
  switch (form) {
  case 0: return mul(m, x, gate);                                                  // self-gating
  case 1: return mul(m, narrow(m, x, 2, 0, 2), sigmoid(m, narrow(m, x, 2, 2, 2))); // GLU
  case 2: return mul(m, unary(m, OP_TANH, dense(m, x)), gate);                     // WaveNet
  case 3: return add(m, mul(m, gate, x), mul(m, one_minus(m, gate), y));           // a gated blend
  case 4: return add(m, mul(m, gate, x), mul(m, sigmoid(m, dense(m, y)), y));
  case 5: // a highway layer, and an activation
    y = mul(m, gate, unary(m, OP_RELU, dense(m, x)));
    return unary(m, OP_RELU, add(m, y, mul(m, one_minus(m, gate), x)));
  case 6: // squeeze and excitation
    return mul(m, x, ternary(m, OP_HARD_SIGMOID, mean(m, y), number(m, 1.0 / 6), number(m, 0.5)));
  case 7: // the same, spelled out
    y = ternary(m, OP_CLAMP, plus(m, mean(m, y), 3), number(m, 0), number(m, 6));
    return mul(m, x, over(m, y, 6));
  default: return mul(m, dense(m, y), mul(m, x, sigmoid(m, x))); // SwiGLU
  }
}

static Value *other_idiom(Model *m, int form, Value *x, Value *y) {
  switch (form) {
  case 0: return dense(m, unary(m, OP_RELU, dense(m, x)));
  case 1: return named(m, build_softmax(op(m, "Softmax"), dense(m, x), 2, false));
  case 2: return mean(m, binary(m, OP_POW, sub(m, x, y), number(m, 2)));
  case 3: return mul(m, x, unary(m, OP_LOG, x));
  case 4: return times(m, sub(m, x, mean(m, x)), 2);
  case 5: return unary(m, OP_SIN, function(m, "Swish", function(m, "Mish", x)));
  case 6:
    return add(m, mul(m, x, unary(m, OP_COS, y)), mul(m, unary(m, OP_NEG, x), unary(m, OP_SIN, y)));
  case 7: return ternary(m, OP_CLAMP, plus(m, x, 1), number(m, 0), number(m, 6));
  case 8: return times(m, plus(m, unary(m, OP_TANH, x), 1), 0.5);
  case 9: return unary(m, OP_RELU, matmul(m, x, y));
  case 10: return dense(m, named(m, build_softmax(op(m, "Softmax"), dense(m, x), 2, false)));
  default: return binary(m, OP_DIV, x, plus(m, unary(m, OP_ABS, x), 1));
  }
}

enum { GATING_IDIOMS = 9, IDIOMS = GATING_IDIOMS + 12 };

static void idiom(Model *m, const void *variant) {
  int form = *(const int *)variant;
  Value *x = model_input(m, SHAPE(2, 4, 4)), *y = model_input(m, SHAPE(2, 4, 4));
  output(m, form < GATING_IDIOMS ? gating_idiom(m, form, x, y)
                                 : other_idiom(m, form - GATING_IDIOMS, x, y));
}

Test(near, ordinary_graphs_are_no_near_misses) {
  for (int form = 0; form < IDIOMS; form++) {
    const Remark *first = NULL;
    int count = count_misses(FUSE(idiom, &form), &first);
    cr_expect_eq(count, 0, "idiom %d: %s: %s", form, count ? first->rule : "",
                 count ? first->text : "");
  }
}
