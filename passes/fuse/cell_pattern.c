// An LSTM is  h = o * H(c),  c = f * previous + i * g,  and a GRU is  h = z * previous + (1 - z) *
// n. The gates i, o, f, z and r share one function, usually Sigmoid; g and n have a second, and H
// is a third, both usually Tanh. What lies inside those functions is not a matter for patterns.
//
// A cell without curves for g and H looks like a great many things, so that form is tried last, and
// like the first tick that has lost its zero state, it is never a near miss.
#include "passes/fuse/cell_pattern.h"

#include "ir/descriptor.h"
#include "passes/fuse/gate.h"

// Passages

// The usual function is better evidence of a cell than any other.
static Value *pass_curve(Match *match, Value *value, const char *usual, GateFunction *out) {
  GateReading reading = gate_read_curve(match->graph, value, match);
  *out = reading.function;
  match->progress.evidence += reading.argument && gate_function_is(reading.function, usual);
  return reading.argument;
}

static Value *gate_function(Match *match, Value *value) {
  GateFunction function;
  Value *argument = pass_curve(match, value, "Sigmoid", &function);
  Value *first = match_get(match, FIRST_FUNCTION);
  if (!argument || (!first && !match_bind(match, FIRST_FUNCTION, value))) return NULL;
  bool agrees =
      !first || gate_functions_equal(function, gate_read_curve(match->graph, first, NULL).function);
  return agrees ? argument : NULL;
}

static const char *describe_odd_gate(const Match *match, const Value *value) {
  Context *cx = match->graph->cx;
  Value *first = match_get(match, FIRST_FUNCTION);
  GateReading own = gate_read_curve(match->graph, (Value *)value, NULL);
  if (!own.argument || !first) return NULL;
  return pool_format(cx, "%s, where %s is %s", describe_function(cx, own.function),
                     maker_name(first),
                     describe_function(cx, gate_read_curve(match->graph, first, NULL).function));
}

// Whether a product lies behind sums, views and clips, and at most `others` nodes of other kinds.
static bool adds_a_product(const Value *value, int others, int hops) {
  enum { MOST_HOPS = 7 };
  const Node *node = value ? value->producer : NULL;
  if (!node || hops == MOST_HOPS) return false;
  if (node_descriptor(node)->epilogue) return true;
  ScalarOp op = node_scalar_op(node);
  others -= op != OP_ADD && op != OP_CLAMP && !node_descriptor(node)->view;
  for (int slot = 0; others >= 0 && slot < node->inputs.count && slot < 2; slot++)
    if (adds_a_product(node_input(node, slot), others, hops + 1)) return true;
  return false;
}

static Value *state_function(Match *match, Value *value) {
  GateFunction function;
  Value *argument = pass_curve(match, value, "Tanh", &function);
  if (argument || !match_get(match, LINEAR)) return argument;
  return gate_read_line(match->graph, value, match).argument;
}

static Value *candidate_function(Match *match, Value *value) {
  GateFunction function;
  Value *argument = pass_curve(match, value, "Tanh", &function);
  if (argument) return match_bind(match, CANDIDATE_CURVE, value) ? argument : NULL;
  if (!match_get(match, LINEAR)) return NULL;
  argument = gate_read_line(match->graph, value, match).argument;
  return adds_a_product(argument, 0, 0) ? argument : NULL;
}

static Value *state_clip(Match *match, Value *value) {
  return gate_read_clip(match->graph, value, match).argument;
}

// Conditions

// A clip on the way to H is the gates' own if it has their bound.
static const char *check_clip(const Match *match, const Value *h) {
  Value *clip = match_get(match, CELL_CLIP);
  (void)h;
  if (!clip) return NULL;
  Value *gate = gate_read_curve(match->graph, match_get(match, FIRST_FUNCTION), NULL).argument;
  while (gate->producer && node_descriptor(gate->producer)->view)
    gate = node_input(gate->producer, 0);
  bool agrees = gate_read_clip(match->graph, clip, NULL).bound ==
                gate_read_clip(match->graph, gate, NULL).bound;
  return agrees ? NULL : "another";
}

// Arithmetic on curves is no cell unless its gates have weights, behind a function and perhaps a
// norm.
static bool has_weighted_gates(const Match *match) {
  int count = 0;
  for (int gate = 0; gate < MAX_GATES; gate++)
    count += adds_a_product(match_get(match, GATE + gate), 2, 0);
  return count >= 2;
}

static bool is_kept_by_next_tick(const Value *product) {
  const Node *user = value_only_user(product);
  return node_scalar_op(user) == OP_ADD &&
         node_scalar_op(node_input(user, node_input(user, 0) == product)->producer) == OP_MUL;
}

// Without a curve for H, the next tick's f * c would pass for this one's o * c, and so would a
// GRU's r * h.
static const char *check_output_gate(const Match *match, const Value *h) {
  if (gate_read_curve(match->graph, match_get(match, CELL_FUNCTION), NULL).argument) return NULL;
  return is_kept_by_next_tick(h) || match_get(match, COUPLED) ? "a gate of the next tick" : NULL;
}

// share * kept + (1 - share) * fresh, as it can be rearranged, and with a zero state folded away.
enum { SHARE = FIRST_CAPTURE, KEPT, FRESH };
static const Pattern fresh_part = MAP(MUL, MAP(SUB, NUMBER(1), CAPTURE(SHARE)), CAPTURE(FRESH));
static const Pattern kept_less_fresh =
    EITHER(MAP(SUB, CAPTURE(KEPT), CAPTURE(FRESH)), MAP(NEG, CAPTURE(FRESH)));
static const Pattern average =
    EITHER(MAP(ADD, USE(fresh_part), MAP(MUL, CAPTURE(SHARE), CAPTURE(KEPT))), USE(fresh_part),
           MAP(ADD, MAP(MUL, USE(kept_less_fresh), ANY), CAPTURE(FRESH)));

static bool match_average(Graph *graph, Value *value, Match *out) {
  *out = match_new(graph, NULL);
  out->quiet = true;
  return value && match_value(out, &average, value);
}

// Whether `value` is an input, a sum, a product with weights or a state, and no function of one.
static bool is_bare(Graph *graph, Value *value) {
  const Node *node = value ? value->producer : NULL;
  Match state;
  if (!node) return true;
  if (primitive_is_view(node->primitive)) return is_bare(graph, node_input(node, 0));
  return node_descriptor(node)->product || node_scalar_op(node) == OP_ADD ||
         match_average(graph, value, &state);
}

static bool could_be_a_candidate(Graph *graph, Value *value) {
  Match state;
  return !is_bare(graph, value) &&
         !match_average(graph, gate_read_curve(graph, value, NULL).argument, &state);
}

// A near miss may have found the curve behind an inserted node.
static bool has_candidate(const Match *match, int gate) {
  Value *curve = match_get(match, CANDIDATE_CURVE);
  return could_be_a_candidate(match->graph, curve ? curve : match_get(match, GATE + gate));
}

// Asks the graph and not the match, whose captures a near miss may have filled in any way.
bool is_sru_blend(Graph *graph, Value *value) {
  Match blend;
  return match_average(graph, value, &blend) &&
         !could_be_a_candidate(graph, match_get(&blend, KEPT)) &&
         !could_be_a_candidate(graph, match_get(&blend, FRESH));
}

// A near miss could take f * c for o * H(c) too. With coupled gates and no output gate, it is a
// highway layer before an activation. With coupled gates and a bare candidate it is an SRU, in
// which nothing tells the candidate from the old state.
static const char *check_is_lstm(const Match *match, const Value *h) {
  if (!match->near) return NULL;
  if (match_get(match, COUPLED) &&
      (!match_get(match, GATE + LSTM_OUTPUT) || !has_candidate(match, LSTM_CANDIDATE)))
    return "another gated layer";
  return is_kept_by_next_tick(h) || !has_weighted_gates(match) ? "something else" : NULL;
}

// Whether a hidden state could be made of `c`, through a function, a norm or a gate.
static bool may_be_shown(const Value *c, int hops) {
  enum { MOST_HOPS = 3 };
  FOR_EACH_USE (use, c) {
    const Node *node = use->node;
    ScalarOp op = node_scalar_op(node);
    bool passes_on = op == OP_ADD || op == OP_CAST || primitive_is_view(node->primitive);
    if (passes_on ? hops < MOST_HOPS && may_be_shown(node_output(node, 0), hops + 1)
                  : op != OP_NONE || node->primitive == PRIM_NORMALIZE)
      return true;
  }
  return false;
}

// As a GRU's old state is, and an LSTM's old cell state is not.
static bool is_weighted(const Value *state) {
  FOR_EACH_USE (use, state)
    if (node_descriptor(use->node)->product || use->node->primitive == PRIM_CONCAT) return true;
  return false;
}

// Half a cell must be exact. With coupled gates it is any blend, unless it continues an LSTM.
static const char *check_is_last_cell(const Match *match, const Value *c) {
  const Value *old = match_get(match, PREVIOUS);
  if (match->progress.differences > 1 || !has_weighted_gates(match) || may_be_shown(c, 0))
    return "something else";
  const Node *layer = old->producer;
  while (layer && primitive_is_view(layer->primitive)) layer = node_input(layer, 0)->producer;
  if (layer && layer->primitive == PRIM_RECURRENT && layer->as.recurrent.cell == CELL_LSTM)
    return NULL;
  return match_get(match, COUPLED) || (!value_is_known(old) && is_weighted(old)) ? "a blend" : NULL;
}

// The blend alone is any gated layer. A GRU has a second gate inside its candidate.
static const char *check_is_gru(const Match *match, const Value *h) {
  const Value *candidate = match_get(match, GATE + GRU_CANDIDATE);
  if (!match->near) return NULL;
  if (!has_weighted_gates(match)) return "no weights";
  if (!has_candidate(match, GRU_CANDIDATE) || is_sru_blend(match->graph, match->root))
    return "an SRU";
  Nodes nodes = nodes_behind(match->graph->cx, candidate, match_get(match, PREVIOUS), true);
  const Value *update = match_get(match, FIRST_FUNCTION);
  for (int i = 1; i < nodes.count; i++) {
    ScalarOp op = node_scalar_op(nodes.items[i]);
    if ((op == OP_SIGMOID || op == OP_HARD_SIGMOID) &&
        (node_output(nodes.items[i], 0) != update || !shape_equal(update->shape, h->shape)))
      return NULL;
  }
  return "no reset gate";
}

// Of two curves that are multiplied, this tells which is the gate.
static const char *check_invertible(const Match *match, const Value *h) {
  GateReading gate = gate_read_curve(match->graph, match_get(match, FIRST_FUNCTION), NULL);
  (void)h;
  return gate_function_is_symmetric(gate.function) ? NULL : "another";
}

// A zero state is a number, but any other number is only a scale.
static const char *check_state(const Match *match, const Value *value) {
  double number;
  return match->near && value_is_number(value, &number) && number != 0 ? "a number" : NULL;
}

// Patterns. One function may serve several gates, and be split afterwards.

#define GATE_OF(gate, name)                                                                        \
  AS(GATE + (gate), CALLED("Sigmoid for the " name " gate (or one ONNX function for all gates)",   \
                           THROUGH_VIEWS(PAST_OR_SAY(gate_function, describe_odd_gate, ANY))))
#define CANDIDATE_OF(gate)                                                                         \
  AS(GATE + (gate), CALLED("Tanh for the candidate state (or another ONNX function)",              \
                           THROUGH_VIEWS(PAST(candidate_function, ANY))))
#define ONE_MINUS(name, gate)                                                                      \
  CALLED("1 minus the " name " gate",                                                              \
         EITHER(MAP(SUB, NUMBER(1), USE(gate)),                                                    \
                OPTIONAL(MAP(ADD, OPTIONAL(MAP(NEG, USE(gate))), NUMBER(1)))))
#define NEW_CELL(gate)                                                                             \
  CALLED("Mul of the input gate and the candidate state", MAP(MUL, USE(gate), USE(cell_candidate)))
#define KEPT_CELL(gate)                                                                            \
  CALLED("Mul of the forget gate and the old cell state", MAP(MUL, USE(gate), USE(previous)))

static const Pattern previous = ONLY_IF(check_state, "the old state", CAPTURE(PREVIOUS));
static const Pattern input_gate = GATE_OF(LSTM_INPUT, "input");
static const Pattern output_gate = GATE_OF(LSTM_OUTPUT, "output");
static const Pattern forget_gate = GATE_OF(LSTM_FORGET, "forget");
static const Pattern cell_candidate = CANDIDATE_OF(LSTM_CANDIDATE);
static const Pattern not_input = AS(COUPLED, OPTIONAL(ONE_MINUS("input", input_gate)));
static const Pattern lone_forget_gate = GATE_OF(LSTM_INPUT, "forget");
static const Pattern not_forget = AS(INVERTED, OPTIONAL(ONE_MINUS("forget", lone_forget_gate)));

static const Pattern new_cell = NEW_CELL(input_gate), new_by_forget = NEW_CELL(not_forget);
static const Pattern kept_cell = EITHER(KEPT_CELL(forget_gate), KEPT_CELL(not_input));
static const Pattern kept_by_forget = AS(COUPLED, KEPT_CELL(lone_forget_gate));
static const Pattern cell_sum = CALLED("Add of the kept and the new cell state",
                                       EITHER(MAP(ADD, USE(new_cell), USE(kept_cell)),
                                              MAP(ADD, USE(new_by_forget), USE(kept_by_forget))));
static const Pattern cell_state =
    AS(CELL, SHARED(EITHER(USE(cell_sum), EXACTLY(EITHER(USE(new_cell), USE(new_by_forget))))));
static const Pattern clipped_state = EITHER(
    USE(cell_state), EXACTLY(AS(CELL_CLIP, CALLED("a Clip", PAST(state_clip, USE(cell_state))))));
static const Pattern cell_output =
    AS(CELL_FUNCTION, CALLED("Tanh of the cell state (or another ONNX function)",
                             PAST(state_function, USE(clipped_state))));
static const Pattern output_product = CALLED("Mul of the output gate and the cell's output",
                                             MAP(MUL, USE(cell_output), USE(output_gate)));
static const Pattern gated_output = ONLY_IF(check_clip, "the gates' own Clip", USE(output_product));
static const Pattern linear_lstm =
    AS(LINEAR, ONLY_IF(check_output_gate, "this tick's output gate", USE(gated_output)));
static const Pattern last_cell = ONLY_IF(check_is_last_cell, "a last cell", USE(cell_sum));
static const Pattern lstm =
    EITHER(ONLY_IF(check_is_lstm, "an LSTM", USE(gated_output)), EXACTLY(USE(linear_lstm)),
           VARIANT("an output gate and a hidden state after it", "only the cell state in use",
                   USE(last_cell)));

// The blend in the ways it can be rearranged, and with z the other way round.
static const Pattern update = SHARED(GATE_OF(GRU_UPDATE, "update"));
static const Pattern candidate = CANDIDATE_OF(GRU_CANDIDATE);
static const Pattern rest = ONE_MINUS("update", update);
static const Pattern blend = EITHER(
    MAP(ADD, MAP(MUL, USE(rest), USE(candidate)), MAP(MUL, USE(update), USE(previous))),
    MAP(ADD, MAP(MUL, MAP(SUB, USE(previous), USE(candidate)), USE(update)), USE(candidate)));
static const Pattern inverted_blend =
    EITHER(MAP(ADD, MAP(MUL, USE(rest), USE(previous)), MAP(MUL, USE(update), USE(candidate))),
           MAP(ADD, MAP(MUL, MAP(SUB, USE(candidate), USE(previous)), USE(update)), USE(previous)));
static const Pattern inverted_first_blend =
    AS(INVERTED, ONLY_IF(check_invertible, "a symmetric gate function",
                         MAP(MUL, USE(update), USE(candidate))));
static const Pattern first_blend = EITHER(
    MAP(MUL, USE(rest), USE(candidate)),
    MAP(ADD, MAP(MUL, MAP(NEG, USE(candidate)), USE(update)), USE(candidate)),
    MAP(SUB, USE(candidate), MAP(MUL, USE(update), USE(candidate))), USE(inverted_first_blend));
static const Pattern any_blend =
    EITHER(USE(blend), AS(INVERTED, USE(inverted_blend)), EXACTLY(USE(first_blend)));
static const Pattern gru =
    EITHER(ONLY_IF(check_is_gru, "a GRU", USE(any_blend)), EXACTLY(AS(LINEAR, USE(any_blend))));

static const Pattern reset_gate = SHARED(GATE_OF(GRU_RESET, "reset"));
static const Pattern reset_operand = ONLY_IF(check_state, "a state", CAPTURE(RESET_OPERAND));
const Pattern reset_product =
    CALLED("Mul by the reset gate", MAP(MUL, USE(reset_gate), USE(reset_operand)));

// The sums and products that the gates are functions of. No pattern sees a norm among them, and a
// cell that has one on its state usually has some there too.
static void add_gate_arguments(const Match *match, NearMiss *miss) {
  Context *cx = match->graph->cx;
  Nodes norms = {0};
  for (int gate = 0; gate < MAX_GATES; gate++) {
    const Value *value = match_get(match, GATE + gate);
    Nodes nodes = value ? nodes_behind(cx, value, match_get(match, PREVIOUS), false) : (Nodes){0};
    for (int i = 0; i < nodes.count; i++) {
      Node *node = nodes.items[i];
      if (nodes_have(miss->work, node)) continue;
      PUSH(cx, &miss->work, node);
      if (node->primitive == PRIM_NORMALIZE && node != miss->reason.node) PUSH(cx, &norms, node);
    }
  }
  if (norms.count)
    miss->reason.text = pool_format(cx, "%s; its gates also pass through %s", miss->reason.text,
                                    origins_text(cx, origins_of(cx, norms)));
}

// A gate at work. Its function, a norm, a stray node and `1 - z` may lie between it and its
// weights.
static bool multiplies_by_a_gate(const Graph *graph, const Node *node) {
  (void)graph;
  enum { MOST_BETWEEN = 4, EXTRA_HOPS = 2 };
  if (node_scalar_op(node) != OP_MUL) return false;
  return adds_a_product(node_input(node, 0), MOST_BETWEEN, -EXTRA_HOPS) ||
         adds_a_product(node_input(node, 1), MOST_BETWEEN, -EXTRA_HOPS);
}

const Rule *cell_rule(Cell kind) {
  static const Rule lstm_rule = {"lstm", "an LSTM cell",     &lstm,
                                 NULL,   add_gate_arguments, multiplies_by_a_gate};
  static const Rule gru_rule = {"gru", "a GRU cell",       &gru,
                                NULL,  add_gate_arguments, multiplies_by_a_gate};
  return kind == CELL_LSTM ? &lstm_rule : &gru_rule;
}
