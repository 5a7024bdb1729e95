// RNN, GRU and LSTM, as one recurrent composite for each direction.
//
// Whatever changes nothing (zero states, full lengths, the usual activations) is left out, since
// the tuned kernels take only the plain cases.
#include "frontend/ops/onnx/shared.h"
#include "ir/activation.h"

#include <strings.h>

typedef enum { FORWARD, REVERSE, BIDIRECTIONAL } Direction;

typedef struct {
  Call *call;
  LayerForm form;
  bool batch_first;
  int directions;
  Extent batch;
  int64_t hidden;
  Value *x;       // [T, B, I]
  Value *lengths; // NULL when every sequence is whole
  RecurrentAttributes how[2];
} Layer;

static Value *unless_all(Value *x, double usual) {
  double number = 0;
  return x && value_is_number(x, &number) && number == usual ? NULL : x;
}

// The lists of alphas and betas have entries only for the functions that take them.
static void read_functions(Layer *layer) {
  Call *call = layer->call;
  Strings names = attribute_strings(call, "activations");
  Floats alphas = attribute_floats(call, "activation_alpha");
  Floats betas = attribute_floats(call, "activation_beta");
  int each = layer->form.cell == CELL_LSTM ? 3 : layer->form.cell == CELL_GRU ? 2 : 1;
  if (names.count == 0) return;
  // An RNN's default lists two functions, whatever its direction.
  if (layer->form.cell == CELL_RNN && names.count == 2) names.count = layer->directions;
  require_count(call->cx, "activations", names.count, each * layer->directions);
  for (int i = 0, alpha = 0, beta = 0; i < names.count; i++) {
    const char *name = names.items[i];
    if (strcasecmp(name, i % each == 0 && each > 1 ? "Sigmoid" : "Tanh") == 0) continue;
    const NamedActivation *activation = activation_by_name(name);
    if (!activation) fail(call->cx, "unknown activation '%s'", quote_for_terminal(call->cx, name));
    GateFunction function = activation->function;
    if (activation->parameters > 0 && alpha < alphas.count) function.alpha = alphas.items[alpha++];
    if (activation->parameters > 1 && beta < betas.count) function.beta = betas.items[beta++];
    layer->how[i / each].functions[i % each] = function;
  }
}

// Exporters write a batch of whole sequences as the number of steps, repeated.
static bool are_all_whole(Context *cx, Value *lengths, Extent steps) {
  if (!extent_varies(steps)) return !unless_all(lengths, (double)extent_number(steps));
  const Value *repeated = value_root(lengths);
  const Extent *each = value_extents(cx, repeated);
  for (int64_t i = 0; each && i < shape_largest_count(repeated->shape); i++)
    if (each[i] != steps) return false;
  return each;
}

static Value *read_lengths(const Layer *layer) {
  Call *call = layer->call;
  if (!has_input(call, LAYER_LENGTHS)) return NULL;
  Extent steps = extent_of(layer->x, 0);
  Value *lengths = index_input(call, LAYER_LENGTHS, "sequence_lens");
  lengths = conform_shape(call, "sequence_lens", lengths, SHAPE(layer->batch));
  if (are_all_whole(call->cx, lengths, steps)) return NULL;
  build_check(call->b, within_extent(call->b, lengths, 0, steps),
              "a sequence length is out of range");
  return lengths;
}

static Layer read_layer(Call *call, LayerForm form) {
  Layer layer = {call, form};
  Direction direction = ATTRIBUTE_CHOICE(call, "direction", "forward", "reverse", "bidirectional");
  layer.directions = direction == BIDIRECTIONAL ? 2 : 1;
  layer.batch_first = attribute_within(call, "layout", 0, 0, 1);
  layer.x = build_move_axis(call->b, ranked_input(call, LAYER_X, "X", 3, 3), layer.batch_first, 0);
  layer.batch = extent_of(layer.x, 1);
  Value *w = ranked_input(call, LAYER_W, "W", 3, 3), *r = ranked_input(call, LAYER_R, "R", 3, 3);
  layer.x = build_conform_axis(call->b, layer.x, 2, extent_of(w, form.depth_axis));
  int64_t width = require_fixed(call->cx, "the hidden size", extent_of(r, form.depth_axis));
  layer.hidden = attribute_within(call, "hidden_size", width, 1, MAX_PARAMETER);
  layer.lengths = read_lengths(&layer);
  for (int d = 0; d < layer.directions; d++) {
    RecurrentAttributes *how = &layer.how[d];
    how->cell = form.cell;
    how->rounds_input = form.rounds_input;
    how->reverse = d == 1 || direction == REVERSE;
    how->linear_before_reset =
        form.cell == CELL_GRU && attribute_flag(call, "linear_before_reset", false);
    how->coupled_forget = form.cell == CELL_LSTM && attribute_flag(call, "input_forget", false);
    how->clip = attribute_float(call, "clip", 0);
    if (!(how->clip >= 0)) fail(call->cx, "clip must be positive");
  }
  read_functions(&layer);
  return layer;
}

// One direction's part of an input, which has `shape` beside an axis of directions; or NULL.
static Value *part_of(const Layer *layer, int slot, const char *name, int d, Shape shape) {
  Call *call = layer->call;
  if (!has_input(call, slot)) return NULL;
  int axis = layer->batch_first && (slot == LAYER_H0 || slot == LAYER_C0);
  Shape whole = axis ? SHAPE(layer->batch, layer->directions, layer->hidden)
                     : shape_join(call->cx, SHAPE(layer->directions), shape);
  Value *x = require_type(call->cx, name, input(call, slot), 1U << layer->x->type);
  return build_pick(call->b, conform_shape(call, name, x, whole), axis, d);
}

// One direction's W or R, as floats [depth, G * H].
static Value *matrix_of(const Layer *layer, int slot, const char *name, int d, Extent depth) {
  Call *call = layer->call;
  const LayerForm *form = &layer->form;
  const int64_t width = cell_gates(form->cell) * layer->hidden;
  const Shape whole = shape_with(SHAPE(layer->directions, width, width), form->depth_axis, depth);
  Value *matrix = build_pick(call->b, conform_shape(call, name, input(call, slot), whole), 0, d);
  matrix = build_move_axis(call->b, matrix, form->depth_axis - 1, 0);
  if (form->decode) matrix = form->decode(call, slot, d, matrix);
  return require_type(call->cx, name, matrix, 1U << layer->x->type);
}

// ONNX has a bias for each product. They add up, except where a GRU's reset gate comes between.
static void merge_biases(const Layer *layer, int d, Value *inputs[RECURRENT_INPUTS]) {
  Builder *b = layer->call->b;
  int64_t hidden = layer->hidden, width = cell_gates(layer->form.cell) * hidden;
  Value *biases = part_of(layer, LAYER_B, "B", d, SHAPE(2 * width));
  if (!biases) return;
  Value *of_input = build_narrow(b, biases, 0, 0, width);
  Value *of_state = build_narrow(b, biases, 0, width, width);
  if (layer->how[d].linear_before_reset) {
    inputs[RECURRENT_RESET_BIAS] = build_narrow(b, of_state, 0, 2 * hidden, hidden);
    of_state = fitted(b, build_narrow(b, of_state, 0, 0, 2 * hidden), 0, width, 0);
  }
  inputs[RECURRENT_BIAS] = add(b, of_input, of_state);
}

static Values run_direction(const Layer *layer, int d) {
  Builder *b = layer->call->b;
  int64_t hidden = layer->hidden;
  Shape state = SHAPE(layer->batch, hidden);
  Value *inputs[RECURRENT_INPUTS] = {
      [RECURRENT_X] = layer->x, [RECURRENT_LENGTHS] = layer->lengths};
  inputs[RECURRENT_W] = matrix_of(layer, LAYER_W, "W", d, extent_of(layer->x, 2));
  inputs[RECURRENT_R] = matrix_of(layer, LAYER_R, "R", d, hidden);
  inputs[RECURRENT_H0] = unless_all(part_of(layer, LAYER_H0, "initial_h", d, state), 0);
  inputs[RECURRENT_C0] = unless_all(part_of(layer, LAYER_C0, "initial_c", d, state), 0);
  inputs[RECURRENT_PEEPHOLES] = unless_all(part_of(layer, LAYER_P, "P", d, SHAPE(3 * hidden)), 0);
  merge_biases(layer, d, inputs);
  return build_recurrent(b, layer->how[d], (Values){inputs, RECURRENT_INPUTS});
}

// The directions are stacked beside the hidden axis, the order that exporters go on to ask for.
static Value *join_steps(const Layer *layer, Values parts) {
  Builder *b = layer->call->b;
  return build_transpose(b, build_stack(b, parts, 2),
                         layer->batch_first ? SHAPE(1, 0, 2, 3) : SHAPE(0, 2, 1, 3));
}

// A sequence with no steps has a last state of zero, as in ONNX Runtime.
static Value *join_states(const Layer *layer, Values parts) {
  Builder *b = layer->call->b;
  Value *states = build_stack(b, parts, layer->batch_first);
  if (!layer->lengths) return states;
  Value *has_steps = build_cast(b, layer->lengths, TYPE_BOOL);
  return zero_unless(b, placed_at(b, has_steps, !layer->batch_first, 3), states);
}

void import_layer(Call *call, LayerForm form) {
  Layer layer = read_layer(call, form);
  Values outputs[3] = {0};
  for (int d = 0; d < layer.directions; d++) {
    Values results = run_direction(&layer, d);
    for (int i = 0; i < results.count; i++) PUSH(call->cx, &outputs[i], results.items[i]);
  }
  for (int i = 0; i < COUNT_OF(outputs); i++)
    if (outputs[i].count && wants_output(call, i))
      set_output(call, i, i ? join_states(&layer, outputs[i]) : join_steps(&layer, outputs[i]));
}

static void import_recurrent(Call *call) {
  import_layer(call, (LayerForm){call->op->variant, .depth_axis = 2});
}

const Operator recurrent_operators[] = {
    {"GRU", 1, 3, 6, TYPES_FLOAT, import_recurrent, CELL_GRU},
    {"LSTM", 1, 3, 8, TYPES_FLOAT, import_recurrent, CELL_LSTM},
    {"RNN", 1, 3, 6, TYPES_FLOAT, import_recurrent, CELL_RNN},
    {0},
};
