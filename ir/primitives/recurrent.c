// The recurrent composite: its shapes, and its meaning as a loop over the steps.
//
// The input is projected for all steps at once, and each trip of the loop is one cell. A step past
// the end of its sequence keeps the state and gives zeros, which also starts a reversed sequence at
// its own last element. Half-precision gates are computed in float32.
#include "ir/descriptor.h"

void recurrent_infer(Context *cx, const Node *node, Signature *out) {
  Value *const *in = node->inputs.items;
  const Value *x = in[RECURRENT_X], *r = in[RECURRENT_R], *lengths = in[RECURRENT_LENGTHS];
  if (!x || !r || x->shape.rank != 3 || r->shape.rank != 2 || !dtype_is_float(x->type))
    fail(cx, "a recurrent layer needs a float input of rank 3 and a matrix of recurrent weights");
  Cell cell = node->as.recurrent.cell;
  DType type = x->type;
  int64_t steps = x->shape.dims[0], batch = x->shape.dims[1], hidden = r->shape.dims[0];
  int64_t width = cell_gates(cell) * hidden;
  Shape state = SHAPE(batch, hidden);
  if (!in[RECURRENT_W])
    expect_shape(cx, x, type, SHAPE(steps, batch, width), "the projected input");
  expect_shape(cx, in[RECURRENT_W], type, SHAPE(x->shape.dims[2], width), "the input matrix");
  expect_shape(cx, r, type, SHAPE(hidden, width), "the recurrent matrix");
  expect_shape(cx, in[RECURRENT_BIAS], type, SHAPE(width), "the bias");
  expect_shape(cx, in[RECURRENT_H0], type, state, "the initial state");
  expect_shape(cx, in[RECURRENT_C0], type, state, "the initial cell state");
  expect_shape(cx, in[RECURRENT_RESET_BIAS], type, SHAPE(hidden), "the reset bias");
  expect_shape(cx, in[RECURRENT_PEEPHOLES], type, SHAPE(3 * hidden), "the list of peepholes");
  if (lengths)
    expect_shape(cx, lengths, dtype_is_float(lengths->type) ? TYPE_I64 : lengths->type,
                 SHAPE(batch), "the list of lengths");
  signature_add(cx, out, type, SHAPE(steps, batch, hidden));
  signature_add(cx, out, type, state);
  if (cell == CELL_LSTM) signature_add(cx, out, type, state);
}

// One trip of the loop, while it is built.
typedef struct {
  Builder *b;
  const Node *node;
  const RecurrentAttributes *how;
  int64_t hidden;
  Value *projected; // [B, G * H]
} Step;

typedef struct {
  Value *h, *c;
} State;

static Value *widen(const Step *step, Value *x) {
  return dtype_is_half(x->type) ? build_cast(step->b, x, TYPE_F32) : x;
}

static Value *sum(const Step *step, Value *x, Value *y) {
  x = widen(step, x);
  return y ? build_binary(step->b, OP_ADD, x, widen(step, y)) : x;
}

static Value *product(const Step *step, Value *x, Value *y) {
  x = widen(step, x);
  return build_binary(step->b, OP_MUL, x, widen(step, y));
}

static Value *complement(const Step *step, Value *x) {
  return build_binary(step->b, OP_SUB, build_number(step->b, x->type, 1), x);
}

// The columns of `count` gates from `first` on.
static Value *gates(const Step *step, Value *x, int first, int count) {
  return build_narrow(step->b, x, x->shape.rank - 1, first * step->hidden, count * step->hidden);
}

static Value *recurrence(const Step *step, Value *h, int first, int count) {
  Value *r = gates(step, node_input(step->node, RECURRENT_R), first, count);
  return build_matmul(step->b, build_cast(step->b, h, r->type), r);
}

static Value *apply(const Step *step, int function, ScalarOp usual, Value *x) {
  const GateFunction *chosen = &step->how->functions[function];
  return chosen->apply ? chosen->apply(step->b, x, chosen->alpha, chosen->beta)
                       : build_unary(step->b, usual, x);
}

// Gate `index`, from the input's projection and the state's share.
static Value *gate(const Step *step, int index, int function, ScalarOp usual, Value *from_state) {
  Value *x = sum(step, gates(step, step->projected, index, 1), from_state);
  double clip = step->how->clip;
  if (clip > 0) x = build_activation(step->b, (Activation){OP_CLAMP, -clip, clip}, x);
  return apply(step, function, usual, x);
}

static State rnn_cell(const Step *step, State state) {
  return (State){gate(step, 0, 0, OP_TANH, recurrence(step, state.h, 0, 1))};
}

static State gru_cell(const Step *step, State state) {
  enum { UPDATE, RESET, CANDIDATE };
  bool linear = step->how->linear_before_reset;
  Value *shares = recurrence(step, state.h, 0, linear ? 3 : 2);
  Value *update = gate(step, UPDATE, 0, OP_SIGMOID, gates(step, shares, UPDATE, 1));
  Value *reset = gate(step, RESET, 0, OP_SIGMOID, gates(step, shares, RESET, 1));
  Value *bias = node_input(step->node, RECURRENT_RESET_BIAS);
  Value *share = linear ? product(step, reset, sum(step, gates(step, shares, CANDIDATE, 1), bias))
                        : recurrence(step, product(step, reset, state.h), CANDIDATE, 1);
  Value *candidate = gate(step, CANDIDATE, 1, OP_TANH, share);
  Value *fresh = product(step, complement(step, update), candidate);
  return (State){sum(step, fresh, product(step, update, state.h))};
}

static Value *peeping_gate(const Step *step, int index, Value *shares, Value *c) {
  Value *peepholes = node_input(step->node, RECURRENT_PEEPHOLES);
  Value *share = gates(step, shares, index, 1);
  if (peepholes) share = sum(step, share, product(step, gates(step, peepholes, index, 1), c));
  return gate(step, index, 0, OP_SIGMOID, share);
}

static State lstm_cell(const Step *step, State state) {
  enum { INPUT, OUTPUT, FORGET, CANDIDATE };
  Value *shares = recurrence(step, state.h, 0, 4);
  Value *input = peeping_gate(step, INPUT, shares, state.c);
  Value *forget = step->how->coupled_forget ? complement(step, input)
                                            : peeping_gate(step, FORGET, shares, state.c);
  Value *candidate = gate(step, CANDIDATE, 1, OP_TANH, gates(step, shares, CANDIDATE, 1));
  Value *kept = product(step, forget, state.c);
  Value *c = sum(step, kept, product(step, input, candidate));
  Value *output = peeping_gate(step, OUTPUT, shares, c);
  return (State){product(step, output, apply(step, 2, OP_TANH, c)), c};
}

static Value *where_active(Builder *b, Value *active, Value *fresh, Value *otherwise) {
  fresh = build_cast(b, fresh, otherwise->type);
  return active ? build_ternary(b, OP_SELECT, active, fresh, otherwise) : fresh;
}

// `inputs` are the loop's: the states, the projected steps and, with lengths, which are active.
static Region *build_body(const Builder *outer, const Node *node, Values inputs, int states) {
  Builder b = builder_nested(outer);
  Value *parameters[4] = {0};
  for (int i = 0; i < inputs.count; i++) {
    Shape shape = inputs.items[i]->shape;
    parameters[i] = region_add_parameter(b.graph, b.region, inputs.items[i]->type,
                                         shape_range(shape, i >= states, shape.rank));
  }
  const RecurrentAttributes *how = &node->as.recurrent;
  Step step = {&b, node, how, node_input(node, RECURRENT_R)->shape.dims[0], parameters[states]};
  State state = {parameters[0], states == 2 ? parameters[1] : NULL};
  State next = how->cell == CELL_LSTM  ? lstm_cell(&step, state)
               : how->cell == CELL_GRU ? gru_cell(&step, state)
                                       : rnn_cell(&step, state);

  Value *active = parameters[states + 1], *results[3];
  next.h = build_cast(&b, next.h, state.h->type);
  results[0] = where_active(&b, active, next.h, state.h);
  if (state.c) results[1] = where_active(&b, active, next.c, state.c);
  results[states] = where_active(&b, active, next.h, build_number(&b, state.h->type, 0));
  build_yield(&b, (Values){results, states + 1});
  return b.region;
}

static Value *in_step_order(Builder *b, const Node *node, Value *x) {
  return node->as.recurrent.reverse ? build_flip(b, x, 0) : x;
}

static Value *project_input(Builder *b, const Node *node) {
  Value *x = node_input(node, RECURRENT_X), *w = node_input(node, RECURRENT_W);
  Value *bias = node_input(node, RECURRENT_BIAS);
  if (w) x = build_matmul(b, x, w);
  return bias ? build_binary(b, OP_ADD, x, bias) : x;
}

// Whether each step is within each sequence, as [T, B, 1].
static Value *active_steps(Builder *b, Value *lengths, int64_t steps) {
  lengths = build_unsqueeze(b, build_cast(b, lengths, TYPE_I64), 1);
  return build_binary(b, OP_LESS, build_iota(b, 3, 0, steps), lengths);
}

Values recurrent_decompose(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Value *x = node_input(node, RECURRENT_X), *lengths = node_input(node, RECURRENT_LENGTHS);
  Shape state = SHAPE(x->shape.dims[1], node_input(node, RECURRENT_R)->shape.dims[0]);
  LoopAttributes loop = {x->shape.dims[0], node->as.recurrent.cell == CELL_LSTM ? 2 : 1};
  Values inputs = {0};
  for (int i = 0; i < loop.states; i++) {
    Value *initial = node_input(node, RECURRENT_H0 + i);
    PUSH(cx, &inputs, initial ? initial : build_filled(b, x->type, state, 0));
  }
  PUSH(cx, &inputs, in_step_order(b, node, project_input(b, node)));
  if (lengths) PUSH(cx, &inputs, in_step_order(b, node, active_steps(b, lengths, loop.trips)));

  Values results = build_loop(b, loop, inputs, build_body(b, node, inputs, loop.states));
  Values outputs = {0};
  PUSH(cx, &outputs, in_step_order(b, node, results.items[loop.states]));
  for (int i = 0; i < loop.states; i++) PUSH(cx, &outputs, results.items[i]);
  return outputs;
}
