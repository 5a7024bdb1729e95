// The recurrent composite: its shapes, and its meaning as a loop over the ticks of a sequence.
//
// The input is projected for all ticks at once, and each trip of the loop is one cell. A tick past
// the end of its sequence keeps the state and gives zeros, which also starts a reversed sequence at
// its own last element. Half-precision gates are computed in float32.
#include "ir/primitives/recurrent.h"

#include "ir/narrow.h"
#include "runtime/abi/gates.h"

int cell_gate_place(const RecurrentAttributes *how, int gate) {
  return ac_gate_place(how->cell == CELL_LSTM, how->pytorch_gates, gate);
}

enum { TO_SCALE = RECURRENT_W_SCALE - RECURRENT_W, TO_ZERO = RECURRENT_W_ZERO - RECURRENT_W };

bool recurrent_is_narrow(const Node *node) {
  return node_input(node, RECURRENT_R)->type != node_input(node, RECURRENT_X)->type;
}

static void expect_matrix(Context *cx, const Node *node, int slot, Shape shape, const char *role) {
  const Value *matrix = node_input(node, slot);
  if (!matrix) return;
  const bool may_differ = recurrent_is_narrow(node) && dtype_size(matrix->type) <= 2;
  expect_shape(cx, matrix, may_differ ? matrix->type : node_input(node, RECURRENT_X)->type, shape,
               role);
  const Shape row = shape_with(shape, 0, 1);
  expect_shape(cx, node_input(node, slot + TO_SCALE), TYPE_F32, row, "the scale");
  expect_shape(cx, node_input(node, slot + TO_ZERO), matrix->type, row, "the zero point");
}

static void infer_recurrent(Context *cx, const Node *node, Signature *out) {
  Value *const *in = node->inputs.items;
  const Value *x = in[RECURRENT_X], *r = in[RECURRENT_R], *lengths = in[RECURRENT_LENGTHS];
  if (!x || !r || x->shape.rank != 3 || r->shape.rank != 2 || !dtype_is_float(x->type))
    fail(cx, "a recurrent layer needs a float input of rank 3 and a matrix of recurrent weights");
  Cell cell = node->as.recurrent.cell;
  DType type = x->type;
  Extent ticks = x->shape.dims[0], batch = x->shape.dims[1], hidden = r->shape.dims[0];
  Extent width = extent_mul(cell_gates(cell), hidden);
  Shape state = SHAPE(batch, hidden);
  if (!in[RECURRENT_W])
    expect_shape(cx, x, type, SHAPE(ticks, batch, width), "the projected input");
  expect_matrix(cx, node, RECURRENT_W, SHAPE(x->shape.dims[2], width), "the input matrix");
  expect_matrix(cx, node, RECURRENT_R, SHAPE(hidden, width), "the recurrent matrix");
  expect_shape(cx, in[RECURRENT_BIAS], type, SHAPE(width), "the bias");
  expect_shape(cx, in[RECURRENT_H0], type, state, "the initial state");
  expect_shape(cx, in[RECURRENT_C0], type, state, "the initial cell state");
  expect_shape(cx, in[RECURRENT_RESET_BIAS], type, SHAPE(hidden), "the reset bias");
  expect_shape(cx, in[RECURRENT_PEEPHOLES], type, SHAPE(extent_mul(3, hidden)),
               "the list of peepholes");
  if (lengths)
    expect_shape(cx, lengths, dtype_is_float(lengths->type) ? TYPE_I64 : lengths->type,
                 SHAPE(batch), "the list of lengths");
  signature_add(cx, out, type, SHAPE(ticks, batch, hidden));
  signature_add(cx, out, type, state);
  if (cell == CELL_LSTM) signature_add(cx, out, type, state);
}

// One trip of the loop, while it is built.
typedef struct {
  Builder *b;
  const Node *node;
  const RecurrentAttributes *how;
  Extent hidden;
  Value *projected; // [B, G * H]
} Tick;

typedef struct {
  Value *h, *c;
} State;

static Value *widen(const Tick *tick, Value *x) {
  return dtype_is_half(x->type) ? build_cast(tick->b, x, TYPE_F32) : x;
}

static Value *sum(const Tick *tick, Value *x, Value *y) {
  x = widen(tick, x);
  return y ? build_binary(tick->b, OP_ADD, x, widen(tick, y)) : x;
}

static Value *product(const Tick *tick, Value *x, Value *y) {
  x = widen(tick, x);
  return build_binary(tick->b, OP_MUL, x, widen(tick, y));
}

static Value *complement(const Tick *tick, Value *x) {
  return build_binary(tick->b, OP_SUB, build_number(tick->b, x->type, 1), x);
}

// The columns of `count` gates from `first` on.
static Value *gates(const Tick *tick, Value *x, int first, int count) {
  return build_narrow(tick->b, x, x->shape.rank - 1, extent_mul(first, tick->hidden),
                      extent_mul(count, tick->hidden));
}

static Value *one_gate(const Tick *tick, Value *x, int index) {
  return gates(tick, x, cell_gate_place(tick->how, index), 1);
}

// x times some columns of W or R.
static Value *times_matrix(Builder *b, const Node *node, Value *x, int slot, Range columns) {
  Value *in[NARROW_INPUTS] = {
      build_cast(b, x, node_input(node, RECURRENT_X)->type),
      node_input(node, slot), [NARROW_SCALE] = node_input(node, slot + TO_SCALE),
      [NARROW_ZERO] = node_input(node, slot + TO_ZERO)};
  for (int i = NARROW_WEIGHTS; i < NARROW_INPUTS; i++)
    if (in[i]) in[i] = build_narrow(b, in[i], 1, columns.first, range_length(columns));
  if (!recurrent_is_narrow(node)) return build_matmul(b, in[NARROW_X], in[NARROW_WEIGHTS]);
  const Attributes as = {.matmul.quantization.rounds_input = node->as.recurrent.rounds_input};
  return build_node(b, PRIM_NARROW_MATMUL, &as, (Values){in, NARROW_INPUTS}).items[0];
}

static Value *recurrence(const Tick *tick, Value *h, int first, int count) {
  const Range columns = {extent_mul(first, tick->hidden), extent_mul(first + count, tick->hidden)};
  return times_matrix(tick->b, tick->node, h, RECURRENT_R, columns);
}

static Value *apply(const Tick *tick, int function, ScalarOp usual, Value *x) {
  const GateFunction *chosen = &tick->how->functions[function];
  return chosen->apply ? chosen->apply(tick->b, x, chosen->alpha, chosen->beta)
                       : build_unary(tick->b, usual, x);
}

static Value *clipped(const Tick *tick, Value *x) {
  double clip = tick->how->clip;
  return clip > 0 ? build_activation(tick->b, (Activation){OP_CLAMP, -clip, clip}, x) : x;
}

// Gate `index`, from the input's projection and the state's share.
static Value *gate(const Tick *tick, int index, int function, ScalarOp usual, Value *from_state) {
  Value *x = sum(tick, one_gate(tick, tick->projected, index), from_state);
  return apply(tick, function, usual, clipped(tick, x));
}

static State rnn_cell(const Tick *tick, State state) {
  return (State){gate(tick, 0, 0, OP_TANH, recurrence(tick, state.h, 0, 1))};
}

static State gru_cell(const Tick *tick, State state) {
  enum { UPDATE, RESET, CANDIDATE };
  bool linear = tick->how->linear_before_reset;
  Value *shares = recurrence(tick, state.h, 0, linear ? 3 : 2);
  Value *update = gate(tick, UPDATE, 0, OP_SIGMOID, one_gate(tick, shares, UPDATE));
  Value *reset = gate(tick, RESET, 0, OP_SIGMOID, one_gate(tick, shares, RESET));
  Value *bias = node_input(tick->node, RECURRENT_RESET_BIAS);
  Value *share = linear ? product(tick, reset, sum(tick, one_gate(tick, shares, CANDIDATE), bias))
                        : recurrence(tick, product(tick, reset, state.h), CANDIDATE, 1);
  Value *candidate = gate(tick, CANDIDATE, 1, OP_TANH, share);
  Value *fresh = product(tick, complement(tick, update), candidate);
  return (State){sum(tick, fresh, product(tick, update, state.h))};
}

static Value *peeping_gate(const Tick *tick, int index, Value *shares, Value *c) {
  Value *peepholes = node_input(tick->node, RECURRENT_PEEPHOLES);
  Value *share = one_gate(tick, shares, index);
  if (peepholes) share = sum(tick, share, product(tick, gates(tick, peepholes, index, 1), c));
  return gate(tick, index, 0, OP_SIGMOID, share);
}

static State lstm_cell(const Tick *tick, State state) {
  enum { INPUT, OUTPUT, FORGET, CANDIDATE };
  Value *shares = recurrence(tick, state.h, 0, 4);
  Value *input = peeping_gate(tick, INPUT, shares, state.c);
  Value *forget = tick->how->coupled_forget ? complement(tick, input)
                                            : peeping_gate(tick, FORGET, shares, state.c);
  Value *candidate = gate(tick, CANDIDATE, 1, OP_TANH, one_gate(tick, shares, CANDIDATE));
  Value *kept = product(tick, forget, state.c);
  Value *c = sum(tick, kept, product(tick, input, candidate));
  Value *output = peeping_gate(tick, OUTPUT, shares, c);
  Value *shown = apply(tick, 2, OP_TANH, tick->how->clips_cell ? clipped(tick, c) : c);
  return (State){product(tick, output, shown), c};
}

static Value *where_active(Builder *b, Value *active, Value *fresh, Value *otherwise) {
  fresh = build_cast(b, fresh, otherwise->type);
  return active ? build_ternary(b, OP_SELECT, active, fresh, otherwise) : fresh;
}

// `inputs` are the loop's: the states, the projected ticks and, with lengths, which are active.
static Region *build_body(const Builder *outer, const Node *node, Values inputs, int states) {
  Builder b = builder_nested(outer);
  Value *parameters[4] = {0};
  for (int i = 0; i < inputs.count; i++) {
    Shape shape = inputs.items[i]->shape;
    parameters[i] = region_add_parameter(b.graph, b.region, inputs.items[i]->type,
                                         shape_range(shape, i >= states, shape.rank));
  }
  const RecurrentAttributes *how = &node->as.recurrent;
  Tick tick = {&b, node, how, node_input(node, RECURRENT_R)->shape.dims[0], parameters[states]};
  State state = {parameters[0], states == 2 ? parameters[1] : NULL};
  State next = how->cell == CELL_LSTM  ? lstm_cell(&tick, state)
               : how->cell == CELL_GRU ? gru_cell(&tick, state)
                                       : rnn_cell(&tick, state);

  Value *active = parameters[states + 1], *results[3];
  next.h = build_cast(&b, next.h, state.h->type);
  results[0] = where_active(&b, active, next.h, state.h);
  if (state.c) results[1] = where_active(&b, active, next.c, state.c);
  results[states] = where_active(&b, active, next.h, build_number(&b, state.h->type, 0));
  build_yield(&b, (Values){results, states + 1});
  return b.region;
}

Value *in_tick_order(Builder *b, const Node *node, Value *x) {
  return node->as.recurrent.reverse ? build_flip(b, x, 0) : x;
}

Value *build_input_product(Builder *b, const Node *node, Value *x) {
  const Value *w = node_input(node, RECURRENT_W);
  return w ? times_matrix(b, node, x, RECURRENT_W, (Range){0, w->shape.dims[1]}) : x;
}

static Value *project_input(Builder *b, const Node *node) {
  Value *x = build_input_product(b, node, node_input(node, RECURRENT_X));
  Value *bias = node_input(node, RECURRENT_BIAS);
  return bias ? build_binary(b, OP_ADD, x, bias) : x;
}

// Whether each tick is within each sequence, as [T, B, 1].
static Value *active_ticks(Builder *b, Value *lengths, Extent ticks) {
  lengths = build_unsqueeze(b, build_cast(b, lengths, TYPE_I64), 1);
  return build_binary(b, OP_LESS, build_iota(b, 3, 0, ticks), lengths);
}

static Values decompose_recurrent(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Value *x = node_input(node, RECURRENT_X), *lengths = node_input(node, RECURRENT_LENGTHS);
  Shape state = SHAPE(x->shape.dims[1], node_input(node, RECURRENT_R)->shape.dims[0]);
  LoopAttributes loop = {x->shape.dims[0], node->as.recurrent.cell == CELL_LSTM ? 2 : 1};
  Values inputs = {0};
  for (int i = 0; i < loop.states; i++) {
    Value *initial = node_input(node, RECURRENT_H0 + i);
    PUSH(cx, &inputs, initial ? initial : build_filled(b, x->type, state, 0));
  }
  PUSH(cx, &inputs, in_tick_order(b, node, project_input(b, node)));
  if (lengths) PUSH(cx, &inputs, in_tick_order(b, node, active_ticks(b, lengths, loop.trips)));

  Values results = build_loop(b, loop, inputs, build_body(b, node, inputs, loop.states));
  Values outputs = {0};
  PUSH(cx, &outputs, in_tick_order(b, node, results.items[loop.states]));
  for (int i = 0; i < loop.states; i++) PUSH(cx, &outputs, results.items[i]);
  return outputs;
}

void print_recurrent(const Node *node, Text *out) {
  static const char *const cells[] = {[CELL_RNN] = "rnn", [CELL_GRU] = "gru", [CELL_LSTM] = "lstm"};
  const RecurrentAttributes *how = &node->as.recurrent;
  text_print(out, " %s%s", cells[how->cell], how->reverse ? " reverse" : "");
  if (how->pytorch_gates) text_print(out, " pytorch_gates");
  if (how->rounds_input) text_print(out, " rounds_input");
  if (how->clip > 0)
    text_print(out, " clip=%.9g%s", how->clip, how->clips_cell ? " clips_cell" : "");
}

static int64_t recurrent_depth(const Node *node) {
  return shape_largest_count(node_input(node, RECURRENT_R)->shape);
}

static Reach recurrent_reach(const Node *node, int axis, int slot) {
  const bool in_order = !node_input(node, RECURRENT_LENGTHS);
  if (slot == RECURRENT_X) return reach_same_if(axis == 1 || (axis == 0 && in_order), axis);
  return reach_same(
      axis == 1 && (slot == RECURRENT_H0 || slot == RECURRENT_C0 || slot == RECURRENT_LENGTHS)
          ? 0
          : ALL_OF_IT);
}

static int recurrent_output_axis(const Node *node, int axis, int output) {
  return axis == 1 ? node_output(node, output)->shape.rank - 2 : CARRIED_OVER;
}

static bool recurrent_runs_backwards(const Node *node) { return node->as.recurrent.reverse; }

// Each tick of time is a product of its own.
static ProductForm recurrent_product(const Node *node) {
  const Shape shape = node_output(node, 0)->shape;
  const Value *w = node_input(node, RECURRENT_W);
  const int64_t weights = recurrent_depth(node) + (w ? shape_largest_count(w->shape) : 0);
  return (ProductForm){.columns_axis = 2,
                       .weights_slot = RECURRENT_R,
                       .terms = (double)weights / (double)extent_largest(shape.dims[2]),
                       .rounds = extent_largest(shape.dims[0]),
                       .on_bytes = node->as.recurrent.rounds_input && recurrent_is_narrow(node)};
}

static Axes recurrent_mixed_axes(const Node *node, int slot) {
  (void)node;
  return slot == RECURRENT_X ? axis_bit(0) | axis_bit(2) : 0;
}

const Descriptor recurrent_descriptor = {
    .name = "recurrent",
    .slots = RECURRENT_INPUTS,
    .required = 1,
    .infer = infer_recurrent,
    .decompose = decompose_recurrent,
    .print = print_recurrent,
    .first_state_slot = RECURRENT_H0,
    .runs_backwards = recurrent_runs_backwards,
    .mixed_axes = recurrent_mixed_axes,
    .gradient = differentiate_recurrent,
    .reach = recurrent_reach,
    .output_axis = recurrent_output_axis,
    .ignores_input_order = true,
    .depth = recurrent_depth,
    .product = recurrent_product,
};
