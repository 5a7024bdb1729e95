// Builds the recurrent node for a layer of cells: the sequence of their inputs, their weights in
// ONNX's gate order, and a view of its result for each state that something else reads.
//
//   layer_replace
//     build_layer       x from the cells' inputs, in place if they line up; W, R, bias and
//     peepholes
//       add_terms       moves x's product out of the node, if there are other terms to add to it
//     replace_states    last cell first, so that a state that only the next cell read is gone
//   layer_restack       undoes the Concat with which the model gathered those views
#include "passes/fuse/layer.h"

#include "passes/fuse/gate.h"

#include <string.h>

typedef struct Matrix {
  const Product *products;
  int count;
  bool inverted;
  Value *value;
} Matrix;

typedef struct {
  Builder b;
  const Layer *layer;
  const UnrolledCell *model;
  DType type;
  int gates, ticks;
  bool reverse;
  View *scratch; // one for each tick
} Assembly;

bool product_shares_weights(const Product *a, const Product *b, const bool *gates) {
  if (a->input.layout.shape.dims[1] != b->input.layout.shape.dims[1]) return false;
  for (int gate = 0; gate < MAX_GATES; gate++)
    if ((!gates || gates[gate]) && !view_equal(&a->weights[gate], &b->weights[gate])) return false;
  return true;
}

// Sequences

static Value *build_sequence(Builder *b, const View *ticks, int count) {
  View whole;
  if (views_line_up(ticks, count, &whole)) return view_build(b, &whole);
  Values parts = {0};
  for (int i = 0; i < count; i++) PUSH(b->graph->cx, &parts, view_build(b, &ticks[i]));
  return build_stack(b, parts, 0);
}

// A reversed layer takes its first tick at the end of the sequence.
static int time_of(const Assembly *assembly, int tick) {
  return assembly->reverse ? assembly->ticks - 1 - tick : tick;
}

static Value *input_sequence(Assembly *assembly, int input) {
  for (int i = 0; i < assembly->ticks; i++)
    assembly->scratch[time_of(assembly, i)] =
        assembly->layer->cells.items[i]->inputs.items[input].input;
  return build_sequence(&assembly->b, assembly->scratch, assembly->ticks);
}

static Value *term_sequence(Assembly *assembly, int gate, int term) {
  View zero = view_of(build_filled(&assembly->b, assembly->type,
                                   SHAPE(assembly->model->batch, assembly->model->hidden), 0),
                      SHAPE(assembly->model->batch, assembly->model->hidden));
  for (int i = 0; i < assembly->ticks; i++) {
    const Views *terms = &assembly->layer->cells.items[i]->terms[gate];
    assembly->scratch[time_of(assembly, i)] = term < terms->count ? terms->items[term] : zero;
  }
  return build_sequence(&assembly->b, assembly->scratch, assembly->ticks);
}

static bool runs_backwards(const Layer *layer) {
  if (layer->cells.count < 2) return false;
  const UnrolledCell *first = layer->cells.items[0], *second = layer->cells.items[1];
  if (!first->inputs.count) return false;
  const View *early = &first->inputs.items[0].input, *late = &second->inputs.items[0].input;
  return early->base == late->base &&
         extent_largest(late->layout.offset) < extent_largest(early->layout.offset);
}

// Weights

// An inverted gate has a function for which 1 - f(x) is f(-x).
static Value *join_first_gates(Assembly *assembly, Value **gates, int count) {
  Builder *b = &assembly->b;
  if (assembly->model->inverted) gates[0] = build_unary(b, OP_NEG, gates[0]);
  return build_concat(b, (Values){gates, count}, gates[0]->shape.rank - 1);
}

static Value *join_gates(Assembly *assembly, Value **gates) {
  return join_first_gates(assembly, gates, assembly->gates);
}

static bool matrix_serves(const Matrix *matrix, const Matrix *wanted) {
  if (matrix->count != wanted->count || matrix->inverted != wanted->inverted) return false;
  for (int i = 0; i < wanted->count; i++)
    if (!product_shares_weights(&matrix->products[i], &wanted->products[i], NULL)) return false;
  return true;
}

// [the products' widths summed, G * H]
static Value *build_matrix(Assembly *assembly, const Product *products, int count,
                           Matrices *matrices) {
  enum { MOST_REMEMBERED = 32 };
  Builder *b = &assembly->b;
  Context *cx = b->graph->cx;
  Matrix wanted = {products, count, assembly->model->inverted};
  int64_t columns = assembly->gates * assembly->model->hidden;
  for (int i = matrices->count - 1; i >= 0 && i >= matrices->count - MOST_REMEMBERED; i--) {
    Value *known = matrices->items[i]->value;
    if (known->type == assembly->type && known->shape.dims[1] == columns &&
        matrix_serves(matrices->items[i], &wanted))
      return known;
  }
  Values bands = {0};
  for (const Product *product = products; product < products + count; product++) {
    Shape block = SHAPE(product->input.layout.shape.dims[1], assembly->model->hidden);
    Value *gates[MAX_GATES];
    for (int gate = 0; gate < assembly->gates; gate++)
      gates[gate] = product->weights[gate].base ? view_build(b, &product->weights[gate])
                                                : build_filled(b, assembly->type, block, 0);
    PUSH(cx, &bands, join_gates(assembly, gates));
  }
  wanted.products = pool_copy(cx, products, count, sizeof *products);
  wanted.value = count > 1 ? build_concat(b, bands, 0) : bands.items[0];
  if (wanted.value->constant) PUSH(cx, matrices, pool_copy(cx, &wanted, 1, sizeof wanted));
  return wanted.value;
}

static Value *gate_bias(Assembly *assembly, int gate) {
  int64_t hidden = assembly->model->hidden;
  Tensor *bias = tensor_new(assembly->b.graph->cx, assembly->type, SHAPE(hidden));
  for (int64_t i = 0; i < hidden; i++)
    tensor_set(bias, i, scalar_of(assembly->type, assembly->model->bias[gate * hidden + i]));
  Builder *b = &assembly->b;
  Value *sum = value_derive(b->graph->cx, build_constant(b, bias), assembly->model->biases);
  const Views *trained = &assembly->model->trained_biases[gate];
  for (int i = 0; i < trained->count; i++)
    sum = build_binary(b, OP_ADD, sum, view_build(b, &trained->items[i]));
  return sum;
}

static Value *build_peepholes(Assembly *assembly) {
  const View *views = assembly->model->peepholes;
  if (!views[LSTM_INPUT].base && !views[LSTM_OUTPUT].base && !views[LSTM_FORGET].base) return NULL;
  Value *gates[PEEPHOLES];
  for (int gate = 0; gate < PEEPHOLES; gate++)
    gates[gate] = views[gate].base ? view_build(&assembly->b, &views[gate])
                                   : build_filled(&assembly->b, assembly->type,
                                                  SHAPE(assembly->model->hidden), 0);
  return join_first_gates(assembly, gates, PEEPHOLES);
}

// The node

// The usual functions are left out, as the importer leaves them, for the kernels' quickest case.
static RecurrentAttributes layer_attributes(const Assembly *assembly) {
  RecurrentAttributes how = assembly->model->how;
  how.reverse = assembly->reverse;
  for (int i = 0; i < COUNT_OF(how.functions); i++)
    if (gate_function_is(how.functions[i], i ? "Tanh" : "Sigmoid"))
      how.functions[i] = (GateFunction){0};
  return how;
}

// Terms that are no product of ours, such as an attention context, go into a projection beforehand.
static void add_terms(Assembly *assembly, Value **inputs) {
  Builder *b = &assembly->b;
  int terms = 0;
  for (int gate = 0; gate < assembly->gates; gate++)
    terms = (int)max_i64(terms, assembly->model->terms[gate].count);
  Value *x = inputs[RECURRENT_X];
  if (x && !terms) return;
  if (x) x = build_matmul(b, x, inputs[RECURRENT_W]);
  for (int term = 0; term < terms || !x; term++) {
    Value *gates[MAX_GATES];
    for (int gate = 0; gate < assembly->gates; gate++)
      gates[gate] = term_sequence(assembly, gate, term);
    Value *joined = join_gates(assembly, gates);
    x = x ? build_binary(b, OP_ADD, x, joined) : joined;
  }
  inputs[RECURRENT_X] = x;
  inputs[RECURRENT_W] = NULL;
}

static Value *initial_state(Builder *b, const View *state) {
  return state->base && !view_is_zero(state) ? view_build(b, state) : NULL;
}

static Values build_layer(Assembly *assembly, Matrices *matrices) {
  Builder *b = &assembly->b;
  const UnrolledCell *model = assembly->model, *first = assembly->layer->cells.items[0];
  Value *inputs[RECURRENT_INPUTS] = {0}, *biases[MAX_GATES];
  Values sequences = {0};
  for (int i = 0; i < model->inputs.count; i++)
    PUSH(b->graph->cx, &sequences, input_sequence(assembly, i));
  if (sequences.count) {
    inputs[RECURRENT_X] = sequences.count > 1 ? build_concat(b, sequences, 2) : sequences.items[0];
    inputs[RECURRENT_W] =
        build_matrix(assembly, model->inputs.items, model->inputs.count, matrices);
  }
  add_terms(assembly, inputs);

  Product state = model->state;
  state.input.layout.shape = SHAPE(model->batch, model->hidden);
  inputs[RECURRENT_R] = build_matrix(assembly, &state, 1, matrices);
  for (int gate = 0; gate < assembly->gates; gate++) biases[gate] = gate_bias(assembly, gate);
  inputs[RECURRENT_BIAS] = join_gates(assembly, biases);
  if (model->how.linear_before_reset)
    inputs[RECURRENT_RESET_BIAS] = gate_bias(assembly, GRU_RESET_BIAS);
  inputs[RECURRENT_H0] = initial_state(b, &first->state.input);
  if (first->c && first->previous && !view_is_zero(&(View){first->previous}))
    inputs[RECURRENT_C0] = build_reshape(b, build_broadcast(b, first->previous, first->c->shape),
                                         SHAPE(model->batch, model->hidden));
  inputs[RECURRENT_PEEPHOLES] = build_peepholes(assembly);
  return build_recurrent(b, layer_attributes(assembly), (Values){inputs, RECURRENT_INPUTS});
}

// Builds a view of one of the recurrent node's results, which stands for `old`.
static Value *state_view(Assembly *assembly, Value *result, int time, const Value *old) {
  Builder b = assembly->b;
  if (result->producer) b.before = result->producer->next;
  b.origins = old->producer->origins;
  return build_reshape(&b, time < 0 ? result : build_pick(&b, result, 0, time), old->shape);
}

// Going backwards, a state is still there only if something outside the layer reads it.
static void replace_states(Assembly *assembly, Values results) {
  Graph *graph = assembly->b.graph;
  UnrolledCell *const *cells = assembly->layer->cells.items;
  const UnrolledCell *last = cells[assembly->ticks - 1];
  if (last->c && cell_state_reader(last, NULL))
    rewrite_replace(graph, last->c, state_view(assembly, results.items[2], -1, last->c));
  Value *final = state_view(assembly, results.items[1], -1, last->h);
  Value *final_pick =
      state_view(assembly, results.items[0], time_of(assembly, assembly->ticks - 1), last->h);
  rewrite_replace(graph, last->h, final_pick);
  bool reads_sequence = false;
  for (int i = assembly->ticks - 2; i >= 0; i--) {
    Value *h = cells[i]->h;
    if (!h->producer->parent) continue;
    rewrite_replace(graph, h, state_view(assembly, results.items[0], time_of(assembly, i), h));
    reads_sequence = true;
  }
  if (!reads_sequence) value_replace(final_pick, final);
}

Node *layer_replace(Graph *graph, const Layer *layer, const char *rule, Matrices *matrices) {
  Context *cx = graph->cx;
  Nodes nodes = {0};
  for (int i = 0; i < layer->cells.count; i++)
    for (int j = 0; j < layer->cells.items[i]->nodes.count; j++)
      PUSH(cx, &nodes, layer->cells.items[i]->nodes.items[j]);
  Value *last = layer->cells.items[layer->cells.count - 1]->h;
  Assembly assembly = {.b = builder_at(graph, last->producer, rule),
                       .layer = layer,
                       .model = layer->model,
                       .type = last->type,
                       .gates = cell_gates(layer->model->how.cell),
                       .ticks = layer->cells.count,
                       .reverse = runs_backwards(layer),
                       .scratch = NEW_ARRAY(cx, View, layer->cells.count)};
  Origins origins = origins_of(cx, nodes);
  Values results = build_layer(&assembly, matrices);
  Node *recurrent = results.items[0]->producer;
  if (recurrent) recurrent->origins = origins;
  replace_states(&assembly, results);
  return recurrent;
}

// Stacks

static bool is_layer_result(const Value *value, const char *rule) {
  const Node *node = value->producer;
  return node && node->primitive == PRIM_RECURRENT && node->rule && !strcmp(node->rule, rule);
}

static bool states_line_up(Context *cx, Values states, const char *rule, View *out) {
  View *views = NEW_ARRAY(cx, View, states.count);
  for (int i = 0; i < states.count; i++) {
    if (!shape_equal(states.items[i]->shape, states.items[0]->shape)) return false;
    views[i] = view_resolve(view_of(states.items[i], states.items[i]->shape));
    if (!is_layer_result(views[i].base, rule)) return false;
  }
  return views_line_up(views, states.count, out);
}

// The concatenation along the last axis that `part` is, but for axes of extent 1; or NULL.
static const Node *pairing_behind(Value *part) {
  View view = view_resolve(view_of(part, part->shape));
  const Node *node = view.base->producer;
  Shape shape = view.base->shape;
  bool is_pairing = node && node->primitive == PRIM_CONCAT && node->inputs.count == 2 &&
                    node->as.along.axis == shape.rank - 1 && view_is_whole(&view) &&
                    shape.dims[shape.rank - 1] == part->shape.dims[part->shape.rank - 1];
  return is_pairing ? node : NULL;
}

// Ticks that each join the states of two directions, as the two whole sequences joined.
static Value *stack_both_directions(Builder *b, Values parts) {
  Context *cx = b->graph->cx;
  Values halves[2] = {0};
  for (int i = 0; i < parts.count; i++) {
    const Node *pairing = pairing_behind(parts.items[i]);
    if (!pairing || !shape_equal(parts.items[i]->shape, parts.items[0]->shape)) return NULL;
    for (int side = 0; side < 2; side++) PUSH(cx, &halves[side], node_input(pairing, side));
  }
  View left, right;
  if (!states_line_up(cx, halves[0], b->rule, &left) ||
      !states_line_up(cx, halves[1], b->rule, &right))
    return NULL;
  Value *joined = build_concat(b, VALUES(view_build(b, &left), view_build(b, &right)),
                               left.layout.shape.rank - 1);
  return build_reshape(b, joined, shape_join(cx, SHAPE(parts.count), parts.items[0]->shape));
}

void layer_restack(Graph *graph, Node *concat, const char *rule) {
  Value *result = node_output(concat, 0);
  if (concat->inputs.count < 2 || result->shape.rank == MAX_RANK) return;
  Builder b = builder_at(graph, concat, rule);
  View whole;
  Value *stack = states_line_up(graph->cx, concat->inputs, rule, &whole)
                     ? view_build(&b, &whole)
                     : stack_both_directions(&b, concat->inputs);
  if (!stack) return;
  remark(graph, REMARK_DONE, rule, concat, "%s reads whole sequences, and not each state",
         node_name(concat))
      ->count = 0;
  stack = build_move_axis(&b, stack, 0, concat->as.along.axis);
  rewrite_replace(graph, result, build_reshape(&b, stack, result->shape));
}
