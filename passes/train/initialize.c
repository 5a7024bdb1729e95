// --initialize: gives each trained weight the values that PyTorch's layers start from. What reads a
// weight tells its role.
#include "passes/train/train.h"

#include "ir/descriptor.h"

#include <math.h>

// A weight with several readers takes the last of these that any of them asks for, so an embedding
// that is also a head starts as a head does.
typedef struct {
  enum { AS_IN_FILE, FILLED, NORMAL, UNIFORM } kind;
  double number; // the filling, or the bound on either side of 0
} Scheme;

static Scheme uniform_for(int64_t fan_in) {
  return (Scheme){UNIFORM, 1 / sqrt((double)max_i64(fan_in, 1))};
}

static int64_t extent_from_end(const Value *x, int place) {
  return extent_largest(x->shape.dims[x->shape.rank - place]);
}

// For a layer's weights and its bias alike; AS_IN_FILE for a node that is no layer.
static Scheme scheme_of_layer(const Node *node) {
  if (node->primitive == PRIM_MATMUL)
    return uniform_for(extent_from_end(node_input(node, MATMUL_A), 1));
  if (node->primitive == PRIM_RECURRENT)
    return uniform_for(extent_from_end(node_input(node, RECURRENT_R), 2));
  if (node->primitive != PRIM_CONV) return (Scheme){AS_IN_FILE};
  const Shape weights = node_input(node, CONV_WEIGHTS)->shape;
  return uniform_for(shape_largest_count(shape_range(weights, 1, weights.rank)));
}

static bool comes_from(const Node *node, const char *op_type_suffix) {
  return node->origins.count && ends_with(node->origins.items[0]->op_type, op_type_suffix);
}

// The importer slices, joins and adds up a recurrent layer's biases on their way to it.
static bool passes_on(const Node *node, int slot) {
  const bool is_recurrent =
      comes_from(node, "LSTM") || comes_from(node, "GRU") || comes_from(node, "RNN");
  return primitive_is_view(node->primitive) || node->primitive == PRIM_CONCAT ||
         node_scalar_op(node) == OP_CAST || (node->primitive == PRIM_PAD && slot == 0) ||
         (is_recurrent && node_scalar_op(node) == OP_ADD);
}

static Scheme scheme_of_term(const Node *sum, int slot) {
  const Node *other = value_root(node_input(sum, 1 - slot))->producer;
  const Scheme bias = other ? scheme_of_layer(other) : (Scheme){AS_IN_FILE};
  return bias.kind ? bias : (Scheme){FILLED, 0};
}

static Scheme scheme_for_reader(const Node *node, int slot) {
  enum { SCALE = 1, SHIFT };
  const ScalarOp op = node_scalar_op(node);
  if (comes_from(node, "PRelu")) return (Scheme){FILLED, 0.25};
  if (op == OP_ADD) return scheme_of_term(node, slot);
  if (op == OP_MUL) return (Scheme){FILLED, 1};
  if (!op && comes_from(node, "Normalization") && (slot == SCALE || slot == SHIFT))
    return (Scheme){FILLED, slot == SCALE};
  if (slot == 0 && node->primitive == PRIM_GATHER) return (Scheme){NORMAL};
  return scheme_of_layer(node);
}

static Scheme scheme_of(const Value *value, int hops) {
  enum { MOST_HOPS = 12 };
  Scheme chosen = {AS_IN_FILE};
  FOR_EACH_USE (use, value) {
    const Node *reader = use->node;
    const Scheme scheme = !passes_on(reader, use->slot) ? scheme_for_reader(reader, use->slot)
                          : hops < MOST_HOPS ? scheme_of(node_output(reader, 0), hops + 1)
                                             : (Scheme){AS_IN_FILE};
    if (scheme.kind > chosen.kind) chosen = scheme;
  }
  return chosen;
}

// SplitMix64.
static uint64_t draw_bits(uint64_t *state) {
  uint64_t x = *state += 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

static double draw_fraction(uint64_t *state) { return (double)(draw_bits(state) >> 11) * 0x1p-53; }

static double draw(Scheme scheme, uint64_t *state) {
  if (scheme.kind == FILLED) return scheme.number;
  if (scheme.kind == UNIFORM) return (2 * draw_fraction(state) - 1) * scheme.number;
  const double radius = sqrt(-2 * log1p(-draw_fraction(state))); // Box and Muller's transform
  return radius * cos(2 * M_PI * draw_fraction(state));
}

// A weight's numbers follow from the seed and its name, whatever else is trained.
static const Tensor *draw_tensor(Context *cx, const Value *weight, Scheme scheme, uint64_t seed) {
  uint64_t state = seed;
  for (const char *at = weight->name; *at; at++) state = draw_bits(&state) ^ (unsigned char)*at;
  const Tensor *tensor = tensor_new(cx, weight->type, weight->shape);
  for (int64_t i = 0, count = tensor_count(tensor); i < count; i++)
    scalar_store(tensor->type, tensor_address(tensor, i),
                 scalar_of(tensor->type, draw(scheme, &state)));
  return tensor;
}

// A scalar is as likely to be a constant of some formula as a weight.
void initialize_weights(Graph *graph, uint64_t seed) {
  Context *cx = graph->cx;
  for (int i = 0; i < graph->states.count; i++) {
    GraphState *state = &graph->states.items[i];
    if (state->role != STATE_WEIGHT) continue;
    const Value *weight = graph->body->parameters.items[state->input];
    const Scheme scheme = weight->shape.rank ? scheme_of(weight, 0) : (Scheme){AS_IN_FILE};
    if (scheme.kind)
      state->initial = draw_tensor(cx, weight, scheme, seed);
    else
      note(cx, "--initialize leaves '%s' as in the file, since it has no role in a known layer",
           quote_for_terminal(cx, weight->name));
  }
}
