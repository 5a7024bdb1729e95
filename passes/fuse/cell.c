// Reads one LSTM or GRU cell, once a pattern has found its gates:
//
//   cell_read
//     read_argument     a gate's function and clip, and then the summands inside them (sum.c)
//     add_to_gate       sorts a summand: a bias, a peephole, a product, or some other term
//     read_gru          also looks among the candidate's summands for the reset gate
//
// Whatever a gate adds can be kept as a term, and computed beforehand. So a wrong node inside a
// gate shows only later, as a cell without a product of its old state, or with a term that needs
// that state. The last part of this file finds the node to blame for those.
#include "passes/fuse/cell.h"

#include "ir/descriptor.h"
#include "passes/fuse/gate.h"
#include "passes/fuse/sum.h"

enum { GATE_FUNCTION, CANDIDATE_FUNCTION, STATE_FUNCTION }; // ONNX's f, g and h

#define GATE_SUM "a sum of products with the input and the old state"

typedef struct {
  Graph *graph;
  const Match *match;
  UnrolledCell *cell;
  const Node *clips[MAX_GATES]; // for blame
  double bounds[MAX_GATES];
} Reader;

// `value`, broadcast to the cell's shape, as [B, H].
static bool cell_view(const UnrolledCell *cell, Value *value, View *out) {
  View whole = view_of(cell->h, SHAPE(cell->batch, cell->hidden));
  if (!view_of_operand(&whole, value, out)) return false;
  *out = view_resolve(*out);
  return true;
}

static void add_nodes(Reader *reader, Nodes nodes) {
  for (int i = 0; i < nodes.count; i++)
    PUSH(reader->graph->cx, &reader->cell->nodes, nodes.items[i]);
}

static GateReading read_function(Graph *graph, Value *value) {
  GateReading reading = gate_read_curve(graph, value, NULL);
  return reading.argument ? reading : gate_read_line(graph, value, NULL);
}

static Reason too_tangled(const Reader *reader, const Value *gate) {
  return reason_because(gate->producer ? gate->producer : reader->cell->h->producer,
                        "a gate is not a short sum of slices");
}

// The summands inside a gate's function and clip. False when views cannot reach them.
static bool read_argument(Reader *reader, int gate, Value *value, Sum *out) {
  Context *cx = reader->graph->cx;
  UnrolledCell *cell = reader->cell;
  *out = (Sum){cx, &cell->nodes, cell->previous};
  View view;
  if (!cell_view(cell, value, &view)) return false;
  bool is_candidate = gate == cell_gates(cell->how.cell) - 1;
  GateReading reading = read_function(reader->graph, view.base);
  // Strides stopped short of the function that the pattern saw.
  if (!view.base->producer || node_descriptor(view.base->producer)->view) return false;
  cell->how.functions[is_candidate ? CANDIDATE_FUNCTION : GATE_FUNCTION] = reading.function;
  reader->cell->gate_nodes[gate] = view.base->producer;

  view.base = reading.argument;
  view = sum_resolve(out, view);
  GateReading clip = gate_read_clip(reader->graph, view.base, NULL);
  if (clip.argument) {
    reader->bounds[gate] = clip.bound;
    reader->clips[gate] = view.base->producer;
    add_nodes(reader, nodes_behind(cx, view.base, clip.argument, false));
    view.base = clip.argument;
  }
  cell->has_gate[gate] = true;
  return sum_take_apart(out, view);
}

// Summands

static View first_row(const View *view) {
  return view_make(view->base, layout_pick(&view->layout, 0, 0));
}

// Adds a constant or a trained weight to the bias of a gate, unless it differs from row to row.
static bool add_to_bias(Graph *graph, UnrolledCell *cell, int gate, const View *view) {
  Context *cx = graph->cx;
  if (value_is_trained(graph, view->base) && view->layout.strides[0] == 0) {
    PUSH(cx, &cell->trained_biases[gate], first_row(view));
    return true;
  }
  Tensor rows;
  if (!view_at_largest(view, &rows)) return false;
  const int64_t end = view->layout.strides[0] != 0 ? tensor_count(&rows) : 0;
  for (int64_t i = cell->hidden; i < end; i++)
    if (tensor_get_float(&rows, i) != tensor_get_float(&rows, i % cell->hidden)) return false;
  for (int64_t i = 0; i < cell->hidden; i++)
    cell->bias[gate * cell->hidden + i] += tensor_get_float(&rows, i);
  PUSH(cx, &cell->biases, view->base);
  return true;
}

// The output gate peeps at the new cell state, and the others at the old.
static bool add_as_peephole(Context *cx, UnrolledCell *cell, int gate, const View *term) {
  Node *node = term->base->producer;
  Value *watched = gate == LSTM_OUTPUT ? cell->c : cell->previous;
  View state;
  if (!cell->c || gate >= PEEPHOLES || cell->peepholes[gate].base || !watched ||
      node_scalar_op(node) != OP_MUL || !cell_view(cell, watched, &state))
    return false;
  for (int slot = 0; slot < 2; slot++) {
    View seen, weights;
    if (!view_of_operand(term, node_input(node, slot), &seen) ||
        !view_of_operand(term, node_input(node, 1 - slot), &weights))
      continue;
    seen = view_resolve(seen);
    weights = view_resolve(weights);
    if (!view_equal(&seen, &state) || weights.layout.strides[0]) continue;
    cell->peepholes[gate] = first_row(&weights);
    PUSH(cx, &cell->nodes, node);
    return true;
  }
  return false;
}

static bool product_takes(Product *product, int gate, const Summand *summand) {
  if (product->weights[gate].base || !view_equal(&product->input, &summand->input)) return false;
  product->weights[gate] = summand->weights;
  return true;
}

static void add_to_gate(Graph *graph, UnrolledCell *cell, int gate, const Summand *summand) {
  Context *cx = graph->cx;
  if (!summand->weights.base) {
    if (!add_to_bias(graph, cell, gate, &summand->input) &&
        !add_as_peephole(cx, cell, gate, &summand->input))
      PUSH(cx, &cell->terms[gate], summand->input);
    return;
  }
  bool is_reset = cell->how.cell == CELL_GRU && gate == GRU_CANDIDATE;
  if (!is_reset && product_takes(&cell->state, gate, summand)) return;
  for (int i = 0; i < cell->inputs.count; i++)
    if (product_takes(&cell->inputs.items[i], gate, summand)) return;
  PUSH(cx, &cell->inputs, (Product){summand->input});
  cell->inputs.items[cell->inputs.count - 1].weights[gate] = summand->weights;
}

static Reason read_gate(Reader *reader, int gate, Value *value) {
  Sum sum;
  if (!read_argument(reader, gate, value, &sum)) return too_tangled(reader, value);
  for (int i = 0; i < sum.count; i++) add_to_gate(reader->graph, reader->cell, gate, &sum.items[i]);
  return (Reason){0};
}

// A GRU's reset gate

// Blames whatever makes `value` from the old state, or failing that the reset gate's Mul.
static Reason resets_something_else(const Reader *reader, const Match *reset, const Value *value) {
  Context *cx = reader->graph->cx;
  const char *expected = "the reset gate to multiply the old state, or its product with weights";
  const Value *state = reader->cell->state.input.base;
  if (value == state)
    return reason_expected(
        cx, reset->root->producer,
        "a product of the old state with weights, before or after the reset gate", "none");
  if (state->producer && value_soon_reaches(cx, state, value))
    return reason_expected(cx, state->producer, "the same old state in the blend as in the gates",
                           describe_value(cx, state));
  if (value->producer && value_soon_reaches(cx, value, state))
    return reason_expected(cx, value->producer, expected, describe_value(cx, value));
  return reason_expected(cx, reset->root->producer, expected,
                         value_is_known(value) ? describe_value(cx, value) : value_name(value));
}

// What the reset gate multiplies in r * (h x R + bias). The product is absent from a first tick.
static Reason read_reset_operand(Reader *reader, const Match *reset) {
  Context *cx = reader->graph->cx;
  UnrolledCell *cell = reader->cell;
  Value *operand = match_get(reset, RESET_OPERAND);
  Sum sum = {cx, &cell->nodes, cell->previous};
  View view;
  if (!cell_view(cell, operand, &view) || !sum_take_apart(&sum, view))
    return too_tangled(reader, reset->root);
  for (int i = 0; i < sum.count; i++) {
    const Summand *summand = &sum.items[i];
    if (summand->weights.base ? !product_takes(&cell->state, GRU_CANDIDATE, summand)
                              : !add_to_bias(reader->graph, cell, GRU_RESET_BIAS, &summand->input))
      return resets_something_else(reader, reset, summand->input.base);
  }
  cell->how.linear_before_reset = true;
  return (Reason){0};
}

static bool match_reset(const Reader *reader, Match *reset, Value *value) {
  return match_user(reset, &reset_product, value->producer,
                    match_get(reader->match, FIRST_FUNCTION));
}

// A summand of the candidate is r * (h x R + bias), or (r * h) x R, or has no r in it.
static Reason read_candidate_summand(Reader *reader, Summand summand) {
  UnrolledCell *cell = reader->cell;
  Match reset = match_new(reader->graph, reader->match->rule);
  if (cell->has_gate[GRU_RESET] || !view_is_whole(&summand.input) ||
      !shape_equal(summand.input.base->shape, cell->h->shape) ||
      !match_reset(reader, &reset, summand.input.base)) {
    add_to_gate(reader->graph, cell, GRU_CANDIDATE, &summand);
    return (Reason){0};
  }
  add_nodes(reader, match_nodes(&reset));
  Reason refusal = read_gate(reader, GRU_RESET, match_get(&reset, GATE + GRU_RESET));
  if (refusal.node) return refusal;
  if (!summand.weights.base) return read_reset_operand(reader, &reset);
  Value *operand = match_get(&reset, RESET_OPERAND);
  bool resets_state = cell_view(cell, operand, &summand.input) &&
                      product_takes(&cell->state, GRU_CANDIDATE, &summand);
  return resets_state ? refusal : resets_something_else(reader, &reset, operand);
}

// The reset gate may be nearly there, or lie behind a node that hides it, or be missing.
static Reason lacks_reset(const Reader *reader, const Sum *sum) {
  enum { EVIDENCE_OF_THE_BLEND = 5 };
  Context *cx = reader->graph->cx;
  Match reset = match_new(reader->graph, reader->match->rule);
  reset.quiet = true;
  Reason absence = reason_expected(cx, reader->cell->gate_nodes[GRU_CANDIDATE],
                                   "a reset gate in the candidate state", "none");
  for (int i = 0; i < sum->count; i++) {
    Value *value = sum->items[i].input.base;
    if (value != reader->cell->state.input.base &&
        match_nearly(&reset, &reset_product, value, match_get(reader->match, FIRST_FUNCTION),
                     EVIDENCE_OF_THE_BLEND) &&
        reset.progress.differences == 1) {
      if (match_get(&reset, GATE + GRU_RESET)) return reason_of(&reset);
      absence = reason_of(&reset);
    }
  }
  for (int i = 0; i < sum->count; i++) {
    Value *value = sum->items[i].input.base;
    Nodes nodes = nodes_behind(cx, value, reader->cell->previous, true);
    for (int j = 1; j < nodes.count; j++)
      if (nodes.items[j]->outputs.count == 1 &&
          match_reset(reader, &reset, node_output(nodes.items[j], 0)))
        return reason_expected(cx, value->producer, "a sum with the reset gate's product in it",
                               describe_value(cx, value));
  }
  return absence;
}

// Cells

static Reason read_gru(Reader *reader) {
  UnrolledCell *cell = reader->cell;
  // A zero state that is gone from the blend may still be in the gates.
  Value *previous =
      cell->previous ? cell->previous : build_number(&(Builder){reader->graph}, cell->h->type, 0);
  if (!cell_view(cell, previous, &cell->state.input)) return too_tangled(reader, cell->h);
  Reason refusal = read_gate(reader, GRU_UPDATE, match_get(reader->match, GATE + GRU_UPDATE));
  if (refusal.node) return refusal;
  Value *candidate = match_get(reader->match, GATE + GRU_CANDIDATE);
  Sum sum;
  if (!read_argument(reader, GRU_CANDIDATE, candidate, &sum)) return too_tangled(reader, candidate);
  for (int i = 0; i < sum.count && !refusal.node; i++)
    refusal = read_candidate_summand(reader, sum.items[i]);
  if (refusal.node || cell->has_gate[GRU_RESET] || view_is_zero(&cell->state.input)) return refusal;
  return lacks_reset(reader, &sum);
}

static Reason read_lstm(Reader *reader) {
  UnrolledCell *cell = reader->cell;
  Value *output = match_get(reader->match, CELL_FUNCTION);
  cell->how.functions[STATE_FUNCTION] = read_function(reader->graph, output).function;
  cell->output_node = output == cell->c ? cell->h->producer : output->producer;
  cell->how.coupled_forget = match_get(reader->match, COUPLED) || cell->inverted;
  cell->how.clips_cell = match_get(reader->match, CELL_CLIP) != NULL;
  if (!shape_equal(cell->c->shape, cell->h->shape))
    return reason_because(cell->h->producer, "its two states differ in shape");
  Reason refusal = {0};
  for (int gate = 0; gate < MAX_GATES && !refusal.node; gate++) {
    Value *value = match_get(reader->match, GATE + gate);
    if (value) refusal = read_gate(reader, gate, value);
  }
  return refusal;
}

static const char *describe_clip(Context *cx, double bound) {
  return bound ? pool_format(cx, "a Clip to %g", bound) : "no Clip";
}

// ONNX has one clip for all gates. A gate that differs from most is to blame.
static Reason settle_clip(Reader *reader) {
  Context *cx = reader->graph->cx;
  UnrolledCell *cell = reader->cell;
  int most_votes = 0, most = 0;
  for (int gate = 0; gate < MAX_GATES; gate++) {
    int votes = 0;
    for (int other = 0; other < MAX_GATES; other++)
      votes += cell->has_gate[other] && reader->bounds[other] == reader->bounds[gate];
    if (votes > most_votes) most_votes = votes, most = gate;
  }
  cell->how.clip = reader->bounds[most];
  for (int gate = 0; gate < MAX_GATES; gate++)
    if (cell->has_gate[gate] && reader->bounds[gate] != cell->how.clip)
      return reason_expected(
          cx, reader->clips[gate] ? reader->clips[gate] : reader->cell->gate_nodes[gate],
          pool_format(cx, "%s, as another gate has", describe_clip(cx, cell->how.clip)),
          describe_clip(cx, reader->bounds[gate]));
  return (Reason){0};
}

Reason cell_read(const Match *match, Cell kind, UnrolledCell *out) {
  Value *h = match->root;
  const Extent width = h->shape.rank ? h->shape.dims[h->shape.rank - 1] : 1;
  const int64_t hidden = extent_largest(width);
  *out = (UnrolledCell){.how = {kind},
                        .h = h,
                        .c = match_get(match, CELL),
                        .previous = match_get(match, PREVIOUS),
                        .batch = shape_count(shape_range(h->shape, 0, h->shape.rank - 1)),
                        .hidden = hidden,
                        .inverted = match_get(match, INVERTED) != NULL,
                        .bias = NEW_ARRAY(match->graph->cx, double, MAX_GATES *hidden)};
  if (extent_varies(width)) return reason_because(h->producer, "the width of its state varies");
  Reader reader = {match->graph, match, out};
  Reason refusal = kind == CELL_LSTM ? read_lstm(&reader) : read_gru(&reader);
  add_nodes(&reader, match_nodes(match));
  if (refusal.node) return refusal;
  if (out->inverted && !gate_function_is_symmetric(out->how.functions[GATE_FUNCTION]))
    return reason_because(out->gate_nodes[0],
                          "ONNX's cell has this gate the other way round, and its function is "
                          "not symmetric");
  return settle_clip(&reader);
}

bool cell_is_evident(Graph *graph, const UnrolledCell *cell) {
  GateFunction candidate = cell->how.functions[CANDIDATE_FUNCTION];
  if (!cell->previous || gate_function_is(candidate, "Affine")) return false;
  if (cell->c) return true;
  if (is_sru_blend(graph, cell->h)) return false;
  if (cell->has_gate[GRU_RESET]) return true;
  // Gates that never read the old state are not a GRU's: a coupled LSTM has this blend too.
  bool reads_state =
      cell->state.weights[GRU_UPDATE].base || cell_stray_term(graph->cx, cell, cell->previous).node;
  return (reads_state || value_is_known(cell->previous)) && gate_function_is(candidate, "Tanh");
}

const Node *cell_state_reader(const UnrolledCell *cell, const UnrolledCell *next) {
  FOR_EACH_USE (use, cell->c)
    if (!nodes_have(cell->nodes, use->node) && !(next && nodes_have(next->nodes, use->node)))
      return use->node;
  return NULL;
}

// Blame

Reason cell_blame_term(Context *cx, const Value *term) {
  const Node *node = term->producer;
  const char *found = describe_value(cx, term);
  if (node->primitive == PRIM_MATMUL || node_scalar_op(node) == OP_ADD)
    found = pool_format(cx, "a %s that cannot be taken apart by gates", found);
  return reason_expected(cx, node, GATE_SUM, found);
}

Reason cell_stray_term(Context *cx, const UnrolledCell *cell, const Value *state) {
  for (int gate = 0; state && gate < MAX_GATES; gate++)
    for (int i = 0; i < cell->terms[gate].count; i++) {
      const Value *term = cell->terms[gate].items[i].base;
      if (term == state)
        return reason_expected(cx, cell->gate_nodes[gate], GATE_SUM, "the state itself in it");
      if (value_soon_reaches(cx, term, state)) return cell_blame_term(cx, term);
    }
  return (Reason){0};
}

// How likely a term is to hide the product with the old state.
static int suspicion(Context *cx, const UnrolledCell *cell, const Value *term) {
  int suspicion = term->producer != NULL;
  Nodes nodes = nodes_behind(cx, term, NULL, false);
  for (int i = 0; i < nodes.count; i++) {
    if (!node_descriptor(nodes.items[i])->product) continue;
    Shape input = node_input(nodes.items[i], 0)->shape;
    suspicion = (int)max_i64(suspicion, 2 + (shape_count(input) == shape_count(cell->h->shape)));
  }
  return suspicion;
}

Reason cell_lacks_state(Context *cx, const UnrolledCell *cell) {
  const Value *culprit = NULL;
  int worst = 1;
  for (int gate = 0; gate < MAX_GATES; gate++)
    for (int i = 0; i < cell->terms[gate].count; i++) {
      const Value *term = cell->terms[gate].items[i].base;
      int own = suspicion(cx, cell, term);
      if (own >= worst) culprit = term, worst = own;
    }
  if (culprit) return cell_blame_term(cx, culprit);
  if (cell->previous && value_is_known(cell->previous))
    return reason_because(cell->h->producer,
                          "its old state is a constant, and no cell follows that it could join");
  const Node *product = cell->h->producer;
  for (int i = 0; i < cell->nodes.count; i++)
    if (cell->nodes.items[i]->primitive == PRIM_MATMUL) product = cell->nodes.items[i];
  if (!cell->c)
    return reason_expected(cx, product, "a product of weights with the old state", "none");
  return reason_expected(cx, product, "a product of weights with a tensor as wide as the state",
                         cell->inputs.count ? "only other widths, as a projection leaves" : "none");
}
