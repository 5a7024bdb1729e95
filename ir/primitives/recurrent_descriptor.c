#include "ir/descriptor.h"

static void print_recurrent(const Node *node, Text *out) {
  static const char *const cells[] = {[CELL_RNN] = "rnn", [CELL_GRU] = "gru", [CELL_LSTM] = "lstm"};
  const RecurrentAttributes *how = &node->as.recurrent;
  text_print(out, " %s%s", cells[how->cell], how->reverse ? " reverse" : "");
  if (how->clip > 0)
    text_print(out, " clip=%.9g%s", how->clip, how->clips_cell ? " clips_cell" : "");
}

static int64_t recurrent_depth(const Node *node) {
  return shape_count(node_input(node, RECURRENT_R)->shape);
}

static Reach recurrent_reach(const Node *node, int axis, int slot) {
  const bool in_order = !node->as.recurrent.reverse && !node_input(node, RECURRENT_LENGTHS);
  if (slot == RECURRENT_X) return reach_same_if(axis == 1 || (axis == 0 && in_order), axis);
  return reach_same(
      axis == 1 && (slot == RECURRENT_H0 || slot == RECURRENT_C0 || slot == RECURRENT_LENGTHS)
          ? 0
          : ALL_OF_IT);
}

// Each tick of time is a product of its own.
static ProductForm recurrent_product(const Node *node) {
  const Shape shape = node_output(node, 0)->shape;
  const Value *w = node_input(node, RECURRENT_W);
  const int64_t weights = recurrent_depth(node) + (w ? shape_count(w->shape) : 0);
  return (ProductForm){.columns_axis = 2,
                       .weights_slot = RECURRENT_R,
                       .terms = (double)weights / (double)shape.dims[2],
                       .rounds = shape.dims[0]};
}

static Axes recurrent_mixed_axes(const Node *node, int slot) {
  (void)node;
  return slot == RECURRENT_X ? axis_bit(0) | axis_bit(2) : 0;
}

const Descriptor recurrent_descriptor = {
    .name = "recurrent",
    .slots = RECURRENT_INPUTS,
    .required = 1,
    .infer = recurrent_infer,
    .decompose = recurrent_decompose,
    .print = print_recurrent,
    .first_state_slot = RECURRENT_H0,
    .mixed_axes = recurrent_mixed_axes,
    .reach = recurrent_reach,
    .ignores_input_order = true,
    .depth = recurrent_depth,
    .product = recurrent_product,
};
