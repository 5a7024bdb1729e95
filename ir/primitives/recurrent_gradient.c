// The gradient of a recurrent layer, which keeps nothing but the layer's input and output.
//
// Once every state is known, no tick waits for another, so the gates' sums are made again by large
// products. Only the way back through the ticks is a primitive of its own. It turns the sums into
// their gradients, from which those of the input and the weights are large products too.
#include "ir/gradient.h"
#include "ir/primitives/recurrent.h"
#include "ir/shorthand.h"

enum { LSTM_I, LSTM_O, LSTM_F, LSTM_C };
enum { GRU_Z, GRU_R, GRU_FROM_INPUT, GRU_FROM_STATE };
enum { GRU_H = GRU_FROM_INPUT }; // among the weights

// Matrices whose columns are blocks of `hidden`, one for each gate.
typedef struct {
  Builder *b;
  const RecurrentAttributes *how;
  Extent hidden;
} Blocks;

static Value *blocks(Blocks of, Value *x, int first, int count) {
  if (!x) return NULL;
  return build_narrow(of.b, x, x->shape.rank - 1, extent_mul(first, of.hidden),
                      extent_mul(count, of.hidden));
}

static Value *block(Blocks of, Value *x, int index) {
  return blocks(of, x, cell_gate_place(of.how, index), 1);
}

static Value *side_by_side(Builder *b, Values parts) {
  return build_concat(b, parts, parts.items[0]->shape.rank - 1);
}

// Of four blocks, given in ONNX's order.
static Value *joined_sums(Blocks of, Values sums) {
  Value *placed[MOST_GATES];
  for (int i = 0; i < MOST_GATES; i++) placed[cell_gate_place(of.how, i)] = sums.items[i];
  return side_by_side(of.b, (Values){placed, MOST_GATES});
}

static Value *transposed(Builder *b, Value *matrix) { return build_move_axis(b, matrix, 0, 1); }
static Value *plus(Builder *b, Value *x, Value *y) { return y ? add(b, x, y) : x; }

static Value *state_or_zeros(Builder *b, Value *state, const Value *like_this, Shape shape) {
  return state ? state : build_filled(b, like_this->type, shape, 0);
}

// The gradient by the state before a tick, through its share of the sums.
static Value *through_weights(Blocks of, Cell cell, Value *by_sums, Value *r) {
  if (cell == CELL_GRU)
    by_sums = side_by_side(
        of.b, VALUES(blocks(of, by_sums, GRU_Z, 2), block(of, by_sums, GRU_FROM_STATE)));
  return build_matmul(of.b, by_sums, transposed(of.b, r));
}

// The primitive

static void infer_gradient(Context *cx, const Node *node, Signature *out) {
  Value *const *in = node->inputs.items;
  const Value *sums = in[UNWIND_SUMS], *r = in[UNWIND_R];
  const Cell cell = node->as.recurrent.cell;
  expect_float(cx, sums, "the gates' sums");
  if (sums->shape.rank != 3 || r->shape.rank != 2 || (cell == CELL_GRU && !in[UNWIND_PREVIOUS]))
    fail(cx, "a recurrent layer's gradient needs sums of rank 3, a matrix, and a GRU's states");
  const DType type = sums->type;
  const Extent ticks = sums->shape.dims[0], batch = sums->shape.dims[1], hidden = r->shape.dims[0];
  expect_shape(cx, sums, type, SHAPE(ticks, batch, extent_mul(cell_sums(cell), hidden)),
               "the gates' sums");
  expect_shape(cx, r, type, SHAPE(hidden, extent_mul(cell_gates(cell), hidden)),
               "the recurrent matrix");
  for (int slot = UNWIND_DY; slot < UNWIND_INPUTS; slot++)
    if (slot == UNWIND_DY || slot == UNWIND_PREVIOUS)
      expect_shape(cx, in[slot], type, SHAPE(ticks, batch, hidden), "a sequence");
    else
      expect_shape(cx, in[slot], type, SHAPE(batch, hidden), "a state");
  signature_add(cx, out, type, sums->shape);
  signature_add(cx, out, type, SHAPE(batch, hidden));
  if (cell == CELL_LSTM) signature_add(cx, out, type, SHAPE(batch, hidden));
}

typedef struct {
  Value *y, *slope;
} Gate;

static Gate apply(Builder *b, ScalarOp function, Value *sum) {
  Value *y = build_unary(b, function, sum), *one = like(b, y, 1);
  return (Gate){y, function == OP_TANH ? sub(b, one, mul(b, y, y)) : mul(b, y, sub(b, one, y))};
}

static Gate gate(Blocks of, Value *sums, int index, ScalarOp function) {
  return apply(of.b, function, block(of, sums, index));
}

static Value *next_cells(Blocks of, Value *sums, Value *c) {
  Value *kept = mul(of.b, gate(of, sums, LSTM_F, OP_SIGMOID).y, c);
  Value *input = gate(of, sums, LSTM_I, OP_SIGMOID).y;
  return add(of.b, kept, mul(of.b, input, gate(of, sums, LSTM_C, OP_TANH).y));
}

static Value *add_tick_parameter(Builder *body, const Value *sequence) {
  return region_add_parameter(body->graph, body->region, sequence->type,
                              shape_range(sequence->shape, 1, 3));
}

// An LSTM's cell states before each tick, in the order of the ticks.
static Value *previous_cells(Builder *b, const Node *node, Value *sums, Shape state) {
  Builder body = builder_nested(b);
  Value *c = region_add_parameter(b->graph, body.region, sums->type, state);
  Value *next = next_cells((Blocks){&body, &node->as.recurrent, state.dims[1]},
                           add_tick_parameter(&body, sums), c);
  build_yield(&body, VALUES(next, c));
  Value *c0 = state_or_zeros(b, node_input(node, UNWIND_C0), sums, state);
  return build_loop(b, (LoopAttributes){sums->shape.dims[0], 1}, VALUES(c0, sums), body.region)
      .items[1];
}

// The gradients around one tick. A cell replaces those by its states with what they give the states
// before it directly, if anything, and fills in that by its sums.
typedef struct {
  Value *h, *c, *sums;
} Flow;

static Flow rnn_back(Blocks of, Flow by, Value *sums) {
  return (Flow){.sums = mul(of.b, by.h, apply(of.b, OP_TANH, sums).slope)};
}

static Flow gru_back(Blocks of, Flow by, Value *sums, Value *previous) {
  Builder *b = of.b;
  const Gate z = gate(of, sums, GRU_Z, OP_SIGMOID), r = gate(of, sums, GRU_R, OP_SIGMOID);
  Value *share = block(of, sums, GRU_FROM_STATE), *kept = mul(b, by.h, z.y);
  const Gate candidate =
      apply(b, OP_TANH, add(b, block(of, sums, GRU_FROM_INPUT), mul(b, r.y, share)));
  Value *by_candidate = mul(b, sub(b, by.h, kept), candidate.slope);
  Value *by_z = mul(b, mul(b, by.h, sub(b, previous, candidate.y)), z.slope);
  Value *by_r = mul(b, mul(b, by_candidate, share), r.slope);
  Value *by_share = mul(b, by_candidate, r.y);
  return (Flow){kept, .sums = joined_sums(of, VALUES(by_z, by_r, by_candidate, by_share))};
}

static Flow lstm_back(Blocks of, Flow by, Value *sums, Value *previous) {
  Builder *b = of.b;
  const Gate i = gate(of, sums, LSTM_I, OP_SIGMOID), o = gate(of, sums, LSTM_O, OP_SIGMOID);
  const Gate f = gate(of, sums, LSTM_F, OP_SIGMOID), candidate = gate(of, sums, LSTM_C, OP_TANH);
  Value *kept = mul(b, f.y, previous);
  const Gate shown = apply(b, OP_TANH, add(b, kept, mul(b, i.y, candidate.y)));
  Value *by_c = add(b, by.c, mul(b, mul(b, by.h, o.y), shown.slope));
  Value *by_i = mul(b, mul(b, by_c, candidate.y), i.slope);
  Value *by_o = mul(b, mul(b, by.h, shown.y), o.slope);
  Value *by_f = mul(b, mul(b, by_c, previous), f.slope);
  Value *by_candidate = mul(b, mul(b, by_c, i.y), candidate.slope);
  Value *by_sums = joined_sums(of, VALUES(by_i, by_o, by_f, by_candidate));
  return (Flow){NULL, mul(b, by_c, f.y), by_sums};
}

static Values decompose_gradient(Builder *b, const Node *node) {
  enum { SUMS, DY, PREVIOUS, SEQUENCES };
  Context *cx = b->graph->cx;
  Value *const *in = node->inputs.items;
  const Cell cell = node->as.recurrent.cell;
  const Shape state = node_output(node, 1)->shape;
  const LoopAttributes loop = {in[UNWIND_SUMS]->shape.dims[0], node->outputs.count - 1};
  Value *sequences[SEQUENCES] = {in[UNWIND_SUMS], in[UNWIND_DY], in[UNWIND_PREVIOUS]};
  for (int i = 0; i < SEQUENCES; i++)
    if (sequences[i]) sequences[i] = in_tick_order(b, node, sequences[i]);
  if (cell == CELL_LSTM) sequences[PREVIOUS] = previous_cells(b, node, sequences[SUMS], state);

  Builder body = builder_nested(b);
  Values inputs = {0};
  Value *states[2] = {0}, *now[SEQUENCES] = {0};
  for (int i = 0; i < loop.states; i++) {
    PUSH(cx, &inputs, state_or_zeros(b, in[UNWIND_DH + i], in[UNWIND_SUMS], state));
    states[i] = region_add_parameter(b->graph, body.region, in[UNWIND_SUMS]->type, state);
  }
  for (int i = 0; i < SEQUENCES; i++) {
    if (!sequences[i]) continue;
    PUSH(cx, &inputs, build_flip(b, sequences[i], 0));
    now[i] = add_tick_parameter(&body, sequences[i]);
  }
  const Blocks of = {&body, &node->as.recurrent, state.dims[1]};
  Flow by = {plus(&body, states[0], now[DY]), states[1]};
  by = cell == CELL_LSTM  ? lstm_back(of, by, now[SUMS], now[PREVIOUS])
       : cell == CELL_GRU ? gru_back(of, by, now[SUMS], now[PREVIOUS])
                          : rnn_back(of, by, now[SUMS]);
  by.h = plus(&body, through_weights(of, cell, by.sums, in[UNWIND_R]), by.h);
  build_yield(&body, by.c ? VALUES(by.h, by.c, by.sums) : VALUES(by.h, by.sums));

  const Values results = build_loop(b, loop, inputs, body.region);
  Values outputs = {0};
  PUSH(cx, &outputs, in_tick_order(b, node, build_flip(b, results.items[loop.states], 0)));
  for (int i = 0; i < loop.states; i++) PUSH(cx, &outputs, results.items[i]);
  return outputs;
}

static int batch_axis(const Value *value) { return value->shape.rank - 2; }

static Reach gradient_reach(const Node *node, int axis, int slot) {
  if (axis != 1) return reach_none();
  return reach_same(slot == UNWIND_R ? ALL_OF_IT : batch_axis(node_input(node, slot)));
}

static int gradient_output_axis(const Node *node, int axis, int output) {
  (void)axis;
  return batch_axis(node_output(node, output));
}

static Axes gradient_mixed_axes(const Node *node, int slot) {
  const Value *input = node_input(node, slot);
  return axes_between(0, input->shape.rank) & ~(slot == UNWIND_R ? 0 : axis_bit(batch_axis(input)));
}

static int64_t gradient_depth(const Node *node) {
  return shape_largest_count(node_input(node, UNWIND_R)->shape);
}

static ProductForm gradient_product(const Node *node) {
  const Shape shape = node_output(node, 0)->shape;
  return (ProductForm){.columns_axis = 2,
                       .weights_slot = UNWIND_R,
                       .terms =
                           (double)gradient_depth(node) / (double)extent_largest(shape.dims[2]),
                       .rounds = extent_largest(shape.dims[0]),
                       .reread_slots = 1U << UNWIND_R};
}

const Descriptor recurrent_gradient_descriptor = {
    .name = "recurrent_gradient",
    .slots = UNWIND_INPUTS,
    .required = 2,
    .infer = infer_gradient,
    .decompose = decompose_gradient,
    .print = print_recurrent,
    .mixed_axes = gradient_mixed_axes,
    .reach = gradient_reach,
    .output_axis = gradient_output_axis,
    .depth = gradient_depth,
    .product = gradient_product,
};

// The products around it

static bool is_usual(const Node *node) {
  const RecurrentAttributes *how = &node->as.recurrent;
  for (int i = 0; i < COUNT_OF(how->functions); i++)
    if (how->functions[i].apply) return false;
  return how->clip == 0 && !how->coupled_forget && !node_input(node, RECURRENT_LENGTHS) &&
         !node_input(node, RECURRENT_PEEPHOLES) &&
         (how->cell != CELL_GRU || how->linear_before_reset);
}

// The states are copied, or they would be made in this concatenation and copied to any other.
static Value *previous_states(Builder *b, const Node *node) {
  Value *y = node_output(node, 0);
  Value *h0 = state_or_zeros(b, node_input(node, RECURRENT_H0), y, node_output(node, 1)->shape);
  h0 = build_unsqueeze(b, h0, 0);
  y = build_copy(b, y);
  const bool reverse = node->as.recurrent.reverse;
  Value *all = build_concat(b, reverse ? VALUES(y, h0) : VALUES(h0, y), 0);
  return build_narrow(b, all, 0, reverse, y->shape.dims[0]);
}

static Value *product(Builder *b, Value *x, Value *weights, Value *bias, Value *residual) {
  return build_node(b, PRIM_MATMUL, &(Attributes){0}, VALUES(x, weights, bias, residual)).items[0];
}

static Value *input_share(Blocks of, const Node *node, int first, int count) {
  Value *x = node_input(node, RECURRENT_X), *w = node_input(node, RECURRENT_W);
  Value *bias = blocks(of, node_input(node, RECURRENT_BIAS), first, count);
  return w ? product(of.b, x, blocks(of, w, first, count), bias, NULL)
           : plus(of.b, blocks(of, x, first, count), bias);
}

static Value *sums_again(Blocks of, const Node *node, Value *previous) {
  const Cell cell = node->as.recurrent.cell;
  const int whole = cell == CELL_GRU ? GRU_H : cell_gates(cell); // gates that are one sum
  Value *r = node_input(node, RECURRENT_R), *sums = input_share(of, node, 0, whole);
  sums = product(of.b, previous, blocks(of, r, 0, whole), NULL, sums);
  if (cell != CELL_GRU) return sums;
  Value *from_input = input_share(of, node, GRU_H, 1);
  Value *from_state =
      product(of.b, previous, block(of, r, GRU_H), node_input(node, RECURRENT_RESET_BIAS), NULL);
  return side_by_side(of.b, VALUES(sums, from_input, from_state));
}

bool differentiate_recurrent(Builder *b, const Node *node, const Gradients *gradients) {
  if (!is_usual(node)) return false;
  Value *const *in = node->inputs.items, *const *by_output = gradients->of_outputs;
  Value **by = gradients->of_inputs;
  const bool *wanted = gradients->wanted;
  const Cell cell = node->as.recurrent.cell;
  const Blocks of = {b, &node->as.recurrent, in[RECURRENT_R]->shape.dims[0]};
  Value *previous = previous_states(b, node), *sums = sums_again(of, node, previous);
  const Values back = build_node(b, PRIM_RECURRENT_GRADIENT, &node->as,
                                 VALUES(sums, in[RECURRENT_R], by_output[0], by_output[1],
                                        cell == CELL_LSTM ? by_output[2] : NULL, in[RECURRENT_C0],
                                        cell == CELL_GRU ? previous : NULL));
  for (int i = 1; i < back.count; i++) by[RECURRENT_H0 + i - 1] = back.items[i];

  Value *by_sums = back.items[0], *by_projection = blocks(of, by_sums, 0, cell_gates(cell));
  if (wanted[RECURRENT_BIAS])
    by[RECURRENT_BIAS] = build_sum_to(b, by_projection, in[RECURRENT_BIAS]->shape);
  if (wanted[RECURRENT_RESET_BIAS])
    by[RECURRENT_RESET_BIAS] =
        build_sum_to(b, block(of, by_sums, GRU_FROM_STATE), SHAPE(of.hidden));
  if (wanted[RECURRENT_R] && cell == CELL_GRU) {
    Value *r = in[RECURRENT_R];
    Value *gates =
        build_weight_gradient(b, previous, blocks(of, r, GRU_Z, 2), blocks(of, by_sums, GRU_Z, 2));
    Value *candidate =
        build_weight_gradient(b, previous, block(of, r, GRU_H), block(of, by_sums, GRU_FROM_STATE));
    by[RECURRENT_R] = side_by_side(b, VALUES(gates, candidate));
  } else if (wanted[RECURRENT_R]) {
    by[RECURRENT_R] = build_weight_gradient(b, previous, in[RECURRENT_R], by_sums);
  }
  Value *w = in[RECURRENT_W];
  if (wanted[RECURRENT_X])
    by[RECURRENT_X] = w ? build_matmul(b, by_projection, transposed(b, w)) : by_projection;
  if (wanted[RECURRENT_W])
    by[RECURRENT_W] = build_weight_gradient(b, in[RECURRENT_X], w, by_projection);
  return true;
}
