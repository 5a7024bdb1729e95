#include "driver/doubt.h"

#include "driver/reference.h"
#include "ir/descriptor.h"
#include "ir/narrow.h"

#include <math.h>

// Two roundings of the same numbers may be as far from each other as both are from those.
enum { MIXED_MARGIN = 2 };
enum { FEW_NUMBERS = 16 };

struct Doubts {
  Context *cx;
  double tolerance;
  Doubt *by_value;
  Table bias_errors; // in codes, by the name of an ONNX node
};

static bool rounds_input(const Node *node) {
  if (node->primitive == PRIM_RECURRENT) return node->as.recurrent.rounds_input;
  return node_is_narrow_product(node) && node_quantization(node)->rounds_input;
}

bool graph_rounds_activations(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->primitive == PRIM_QUANTIZE || rounds_input(nodes.items[i])) return true;
  return false;
}

// An integer product rounds its bias to a whole sum, of which each is worth `factor` codes.
static void note_bias_error(Doubts *doubts, const Node *node) {
  if (!node_is_narrow_product(node) || !dtype_is_byte(node_output(node, 0)->type)) return;
  const Tensor *factors = value_root(node_input(node, NARROW_SCALE))->constant;
  if (!factors || !node_input(node, NARROW_BIAS)) return;
  double *error = NEW(doubts->cx, double);
  for (int64_t i = 0; i < tensor_count(factors); i++)
    *error = fmax(*error, fmin(fabs(tensor_get_float(factors, i)), 1) / 2);
  for (int i = 0; i < node->origins.count; i++) {
    const double *known = table_get(&doubts->bias_errors, node->origins.items[i]->name);
    if (!known || *known < *error)
      table_set(doubts->cx, &doubts->bias_errors, node->origins.items[i]->name, error);
  }
}

Doubts *doubts_new(const Graph *reference, const Plan *plan, double tolerance) {
  Context *cx = reference->cx;
  Doubts *doubts = NEW(cx, Doubts);
  *doubts = (Doubts){cx, tolerance, NEW_ARRAY(cx, Doubt, reference->value_count)};
  for (int i = 0; i < plan->steps.count; i++)
    if (plan->steps.items[i]->kind == STEP_KERNEL)
      note_bias_error(doubts, plan->steps.items[i]->node);
  return doubts;
}

Doubt *doubts_about(const Doubts *doubts, const Value *value) {
  return &doubts->by_value[value->id];
}

static double distance_at(const Tensor *a, const Tensor *b, int64_t position) {
  const double distance = fabs(tensor_get_float(a, position) - tensor_get_float(b, position));
  return isfinite(distance) ? distance : 0;
}

static double largest_distance(const Tensor *a, const Tensor *b) {
  double largest = 0;
  for (int64_t i = 0, count = tensor_count(a); i < count; i++)
    largest = fmax(largest, distance_at(a, b, i));
  return largest;
}

static double l2_distance(const Tensor *a, const Tensor *b) {
  double squares = 0;
  for (int64_t i = 0, count = tensor_count(a); i < count; i++)
    squares += pow(distance_at(a, b, i), 2);
  return sqrt(squares);
}

// How far each element may be off: `everywhere`, and where the ties are not mixed, by its own.
typedef struct {
  const Tensor *tensor, *other;
  double everywhere;
} Leeway;

static Leeway leeway_of(const Tensor *tensor, Doubt doubt) {
  if (!doubt.other || !doubt.is_mixed) return (Leeway){tensor, doubt.other};
  return (Leeway){tensor, .everywhere = largest_distance(tensor, doubt.other)};
}

static double leeway_at(const Leeway *leeway, int64_t position) {
  return leeway->other ? distance_at(leeway->tensor, leeway->other, position) : leeway->everywhere;
}

// Carrying

// Quantises the least and the most that each number may have been, and keeps the farther code.
static const Tensor *other_codes(const Doubts *doubts, const Evaluated *at, Tensors inputs) {
  Context *cx = doubts->cx;
  const Tensor *x = at->inputs.items[CONVERT_X], *codes = at->outputs.items[0];
  const Tensor *other = reference_copy(cx, codes);
  const int64_t count = tensor_count(x);
  if (!count) return other;
  const Leeway leeway = leeway_of(x, *doubts_about(doubts, node_input(at->node, CONVERT_X)));
  const double *bias_error = table_get(&doubts->bias_errors, node_name(at->node));
  const double bias =
      bias_error ? *bias_error * tensor_get_float(inputs.items[CONVERT_SCALE], 0) : 0;
  const double typical = sqrt(reference_mean_square(x));
  for (int sign = -1; sign <= 1; sign += 2) {
    const PoolMark mark = pool_mark(cx);
    const Tensor *moved = inputs.items[CONVERT_X] = tensor_new(cx, x->type, x->layout.shape);
    for (int64_t i = 0; i < count; i++) {
      const double number = tensor_get_float(x, i);
      const double error = doubts->tolerance * fmax(fabs(number), typical) + bias;
      const double reach = isfinite(number) ? error + leeway_at(&leeway, i) : 0;
      tensor_set(moved, i, scalar_of(x->type, number + sign * reach));
    }
    const Tensor *bound = evaluate_node(cx, at->in_run, inputs).items[0];
    for (int64_t i = 0; i < count; i++)
      if (distance_at(bound, codes, i) > distance_at(other, codes, i))
        tensor_set(other, i, tensor_get(bound, i));
    pool_rewind(cx, mark);
  }
  return other;
}

// A target may round a product's input or leave it, so this does what the reference does not. A
// layer as imported has float weights and leaves it; it rounds once they are narrow.
static Node rounding_otherwise(Context *cx, Node node, Tensors inputs) {
  if (node.primitive == PRIM_NARROW_MATMUL) node.as.matmul.quantization.rounds_input = false;
  if (node.primitive != PRIM_RECURRENT || !rounds_input(&node)) return node;
  if (recurrent_is_narrow(&node)) {
    node.as.recurrent.rounds_input = false;
    return node;
  }
  node.inputs.items = pool_copy(cx, node.inputs.items, node.inputs.count, sizeof(Value *));
  for (int slot = RECURRENT_W; slot <= RECURRENT_R; slot++) {
    if (!inputs.items[slot]) continue;
    node.inputs.items[slot] = pool_copy(cx, node_input(&node, slot), 1, sizeof(Value));
    node.inputs.items[slot]->type = TYPE_F16;
    inputs.items[slot] = tensor_convert(cx, inputs.items[slot], TYPE_F16);
  }
  return node;
}

// Whether each element of the result follows from just one of each input.
static bool keeps_elements_apart(const Node *node) {
  const Descriptor *descriptor = node_descriptor(node);
  return descriptor->elementwise || descriptor->view || descriptor->moved_inputs ||
         node->primitive == PRIM_QUANTIZE || node->primitive == PRIM_DEQUANTIZE;
}

// A few numbers, such as the ends of a tensor's range, may hardly move by chance. So they are taken
// to be as far off as the floats that they came from.
static const Tensor *no_nearer_than_inputs(Context *cx, const Evaluated *at, Tensors other_inputs,
                                           const Tensor *other) {
  const Tensor *result = at->outputs.items[0];
  if (!dtype_is_float(result->type) || tensor_count(result) > FEW_NUMBERS) return other;
  double relative = 0;
  for (int slot = 0; slot < other_inputs.count; slot++) {
    const Tensor *input = at->inputs.items[slot];
    if (input != other_inputs.items[slot] && dtype_is_float(input->type))
      relative = fmax(relative, reference_compare(other_inputs.items[slot], input, 0).relative);
  }
  if (!isfinite(relative) || reference_compare(other, result, 0).relative >= relative) return other;
  other = tensor_new(cx, result->type, result->layout.shape);
  for (int64_t i = 0; i < tensor_count(result); i++)
    tensor_set(other, i, scalar_of(result->type, tensor_get_float(result, i) * (1 + relative)));
  return other;
}

void doubts_carry(const Doubts *doubts, const Evaluated *at) {
  Context *cx = doubts->cx;
  const Node *node = at->node;
  if (node->regions[0] || !node->outputs.count || node_measures(node)) return;
  const Tensors inputs = {pool_copy(cx, at->inputs.items, at->inputs.count, sizeof(Tensor *)),
                          at->inputs.count};
  bool is_doubtful = rounds_input(node), is_mixed = !keeps_elements_apart(node);
  for (int slot = 0; slot < inputs.count; slot++) {
    const Doubt *doubt = inputs.items[slot] ? doubts_about(doubts, node_input(node, slot)) : NULL;
    if (!doubt || !doubt->other) continue;
    inputs.items[slot] = doubt->other;
    is_doubtful = true;
    is_mixed |= doubt->is_mixed;
  }
  if (node->primitive == PRIM_QUANTIZE) {
    *doubts_about(doubts, node_output(node, 0)) = (Doubt){other_codes(doubts, at, inputs)};
    return;
  }
  const Node again = rounding_otherwise(cx, *at->in_run, inputs);
  const Tensors others = is_doubtful ? evaluate_node(cx, &again, inputs) : (Tensors){0};
  if (is_doubtful && is_mixed)
    others.items[0] = no_nearer_than_inputs(cx, at, inputs, others.items[0]);
  for (int slot = 0; slot < node->outputs.count; slot++)
    *doubts_about(doubts, node_output(node, slot)) =
        is_doubtful ? (Doubt){others.items[slot], is_mixed} : (Doubt){0};
}

// Judging

const Tensor *doubt_nearest(Context *cx, Doubt doubt, const Tensor *expected, const Tensor *found) {
  if (!doubt.other || !shape_equal(found->layout.shape, expected->layout.shape)) return expected;
  // Mixed floats are held to the size of the whole error, which is tighter than its largest part.
  const bool by_size = doubt.is_mixed && dtype_is_float(expected->type);
  const double share =
      by_size ? MIXED_MARGIN * l2_distance(expected, doubt.other) / l2_distance(expected, found)
              : 0;
  const Leeway leeway = leeway_of(expected, doubt);
  const Tensor *nearest = reference_copy(cx, expected);
  for (int64_t i = 0, count = tensor_count(expected); i < count; i++) {
    const double number = tensor_get_float(expected, i),
                 error = tensor_get_float(found, i) - number;
    if (!isfinite(error) || error == 0) continue;
    const double explained =
        fmin(fabs(error), by_size ? share * fabs(error) : leeway_at(&leeway, i));
    tensor_set(nearest, i, scalar_of(expected->type, number + copysign(explained, error)));
  }
  return nearest;
}
