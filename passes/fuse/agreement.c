// Whether one cell's weights and functions compute another too, so that both can be ticks of a
// layer. Where they differ in form, the cell with the unusual part is blamed, whichever comes
// first. An odd cell among its fellows is then blamed for the same node at both of its ends.
#include "passes/fuse/gate.h"
#include "passes/fuse/layer.h"

#include <math.h>

static int count_equal(const Views *views, const View *view) {
  int count = 0;
  for (int i = 0; i < views->count; i++) count += view_equal(&views->items[i], view);
  return count;
}

static bool biases_agree(const UnrolledCell *cell, const UnrolledCell *model, int row) {
  const Views *own = &cell->trained_biases[row], *other = &model->trained_biases[row];
  if (own->count != other->count) return false;
  for (int i = 0; i < own->count; i++)
    if (count_equal(own, &own->items[i]) != count_equal(other, &own->items[i])) return false;
  double tolerance = cell->h->type == TYPE_F64 ? 1e-15 : 1e-7; // a folded sum is rounded once more
  for (int64_t i = row * cell->hidden; i < (row + 1) * cell->hidden; i++)
    if (!(fabs(cell->bias[i] - model->bias[i]) <= tolerance * (1 + fabs(model->bias[i]))))
      return false;
  return true;
}

// Puts the inputs of `cell` in the order of the model's, by the weights that they meet.
static bool align_inputs(UnrolledCell *cell, const UnrolledCell *model) {
  if (cell->inputs.count != model->inputs.count) return false;
  Product *inputs = cell->inputs.items;
  for (int i = 0; i < model->inputs.count; i++) {
    int at = i;
    while (!product_shares_weights(&inputs[at], &model->inputs.items[i], cell->has_gate))
      if (++at == cell->inputs.count) return false;
    Product found = inputs[at];
    inputs[at] = inputs[i];
    inputs[i] = found;
  }
  return true;
}

static bool has_zero_start(const UnrolledCell *cell) {
  return !cell->previous || view_is_zero(&(View){cell->previous});
}

static bool has_zero_state(const UnrolledCell *cell) {
  return !cell->state.input.base || view_is_zero(&cell->state.input);
}

static Reason compare_function(Context *cx, const UnrolledCell *cell, const UnrolledCell *model,
                               int which) {
  if (gate_functions_equal(cell->how.functions[which], model->how.functions[which]))
    return (Reason){0};
  bool is_usual = gate_function_is(cell->how.functions[which], which ? "Tanh" : "Sigmoid");
  const UnrolledCell *odd = is_usual ? model : cell, *other = is_usual ? cell : model;
  const Node *nodes[] = {odd->gate_nodes[0], odd->gate_nodes[cell_gates(odd->how.cell) - 1],
                         odd->output_node};
  return reason_expected(cx, nodes[which],
                         pool_format(cx, "%s, as the cell beside it has",
                                     describe_function(cx, other->how.functions[which])),
                         describe_function(cx, odd->how.functions[which]));
}

static Reason compare_functions(Context *cx, const UnrolledCell *cell, const UnrolledCell *model) {
  for (int which = 0; which < 2 + (cell->c != NULL); which++) {
    Reason reason = compare_function(cx, cell, model, which);
    if (reason.node) return reason;
  }
  const Node *root = cell->h->producer;
  if (cell->how.clip != model->how.clip || cell->how.clips_cell != model->how.clips_cell)
    return reason_because(root, "its clip is different");
  if (cell->inverted != model->inverted ||
      (cell->previous && cell->how.coupled_forget != model->how.coupled_forget))
    return reason_because(root, "its gates are coupled in another way");
  return (Reason){0};
}

static int count_products(const UnrolledCell *cell, int gate) {
  int count = 0;
  for (int i = 0; i < cell->inputs.count; i++)
    count += cell->inputs.items[i].weights[gate].base != NULL;
  return count;
}

static Reason compare_sums(Context *cx, const UnrolledCell *cell, const UnrolledCell *model,
                           int gate) {
  if (!model->has_gate[gate]) return reason_because(model->h->producer, "one of them lacks a gate");
  const Views *own = &cell->terms[gate], *other = &model->terms[gate];
  if (own->count != other->count) {
    const Views *more = own->count > other->count ? own : other;
    const Value *term = more->items[more->count - 1].base;
    if (term->producer) return cell_blame_term(cx, term);
    return reason_because((more == own ? cell : model)->gate_nodes[gate],
                          "one of them has a further term in a gate");
  }
  int surplus = count_products(cell, gate) - count_products(model, gate);
  if (!has_zero_state(cell))
    surplus += (cell->state.weights[gate].base != NULL) - (model->state.weights[gate].base != NULL);
  if (!surplus) return (Reason){0};
  return reason_expected(cx, (surplus < 0 ? cell : model)->gate_nodes[gate],
                         "as many products in this gate as the cell beside it has", "fewer");
}

// An input that only the cell has, and that is made from its state or from another input.
static Reason find_detour(Context *cx, const UnrolledCell *cell, const UnrolledCell *other) {
  const Product *inputs = cell->inputs.items;
  for (int i = 0; cell->inputs.count > other->inputs.count && i < cell->inputs.count; i++) {
    const Value *input = inputs[i].input.base;
    for (int j = -1; j < cell->inputs.count; j++) {
      const Value *source = j < 0 ? cell->state.input.base : inputs[j].input.base;
      if (source != input && value_soon_reaches(cx, input, source))
        return reason_expected(
            cx, input->producer,
            "all gates to have the same input and state, as in the cell beside it",
            describe_value(cx, input));
    }
  }
  return (Reason){0};
}

static bool peepholes_agree(const UnrolledCell *cell, const UnrolledCell *model) {
  for (int gate = 0; gate < PEEPHOLES; gate++)
    if ((gate == LSTM_OUTPUT || !has_zero_start(cell)) &&
        !view_equal(&cell->peepholes[gate], &model->peepholes[gate]))
      return false;
  return true;
}

// A gate that a zero state hid may be anything.
Reason cell_disagreement(Context *cx, UnrolledCell *cell, const UnrolledCell *model) {
  Reason reason = compare_functions(cx, cell, model);
  for (int gate = 0; gate < MAX_GATES && !reason.node; gate++)
    if (cell->has_gate[gate]) reason = compare_sums(cx, cell, model, gate);
  if (!reason.node) reason = find_detour(cx, cell, model);
  if (!reason.node) reason = find_detour(cx, model, cell);
  if (reason.node) return reason;
  const Node *root = cell->h->producer;
  bool same_state =
      has_zero_state(cell) || (cell->how.linear_before_reset == model->how.linear_before_reset &&
                               product_shares_weights(&cell->state, &model->state, cell->has_gate));
  if (!same_state || !align_inputs(cell, model) || !peepholes_agree(cell, model))
    return reason_because(root, "its weights are different");
  for (int gate = 0; gate < MAX_GATES; gate++)
    if ((cell->has_gate[gate] || (!cell->c && gate == GRU_RESET_BIAS)) &&
        !biases_agree(cell, model, gate))
      return reason_because(root, "its biases are different");
  return reason;
}
