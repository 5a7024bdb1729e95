// Recurrent layers, through runtime/cpu/recurrent.h. One with sequence lengths, or with a function
// that ONNX does not list for cells, decomposes into a loop.
#include "codegen/cpu/narrow.h"

#include "ir/activation.h"

#include <inttypes.h>
#include <string.h>

enum { OUTPUT_Y, OUTPUT_H, OUTPUT_C };
// Rows that are projected together. Under the least, reading W takes longer than using it.
enum { LEAST_ROWS = 24, PREFERRED_ROWS = 192 };

// At the largest. A run with a smaller batch fits more ticks into the same workspace.
typedef struct {
  int64_t steps, batch, hidden, gates;
} Sizes;

static Sizes sizes_of(const Node *node) {
  const Extent *dims = node_output(node, OUTPUT_Y)->shape.dims;
  return (Sizes){extent_largest(dims[0]), extent_largest(dims[1]), extent_largest(dims[2]),
                 cell_gates(node->as.recurrent.cell)};
}

static int64_t step_bytes(Sizes s) { return s.batch * s.gates * s.hidden * (int64_t)sizeof(float); }

static int64_t reset_bytes(const Node *node) {
  Sizes s = sizes_of(node);
  return node->as.recurrent.cell == CELL_GRU ? step_bytes(s) / s.gates : 0;
}

// The most ticks that are worth projecting together, if it takes `rows` rows to pay.
static int64_t chunk_for(const Node *node, int64_t rows) {
  Sizes s = sizes_of(node);
  return node_input(node, RECURRENT_W) ? min_i64(s.steps, ceil_div(rows, s.batch)) : 1;
}

static bool has_constant_weights(const Node *node) {
  const Value *w = node_input(node, RECURRENT_W);
  return node_input(node, RECURRENT_R)->constant && (!w || w->constant);
}

static Panels gate_panels(const Target *target, const Node *node, int slot) {
  return (Panels){cpu_arch(target), shape_number(&node_input(node, slot)->shape, 0),
                  sizes_of(node).hidden};
}

static int64_t packed_bytes(Context *cx, const Target *target, const Node *node, int slot) {
  return checked_mul(cx, sizes_of(node).gates * (int64_t)sizeof(float),
                     panels_elements(cx, gate_panels(target, node, slot)));
}

// Trained weights are packed by the step itself: R always, and W if there is room.
static int64_t packing_room(Context *cx, const Target *target, const Node *node, int slot) {
  const bool packs = target->trains && !has_constant_weights(node) && node_input(node, slot) &&
                     sizes_of(node).steps > 1;
  return packs ? packed_bytes(cx, target, node, slot) : 0;
}

// Its AcGateKind, or NULL if the kernel lacks it.
static const char *gate_kind(GateFunction function) {
  static const char *const kinds[][2] = {{"Sigmoid", "SIGMOID"},
                                         {"Tanh", "TANH"},
                                         {"Relu", "RELU"},
                                         {"Affine", "AFFINE"},
                                         {"LeakyRelu", "LEAKY_RELU"},
                                         {"ThresholdedRelu", "THRESHOLDED_RELU"},
                                         {"ScaledTanh", "SCALED_TANH"},
                                         {"HardSigmoid", "HARD_SIGMOID"},
                                         {"Elu", "ELU"},
                                         {"Softsign", "SOFTSIGN"},
                                         {"Softplus", "SOFTPLUS"}};
  if (!function.apply) return "USUAL";
  for (int i = 0; i < COUNT_OF(kinds); i++)
    if (!strcmp(kinds[i][0], activation_by_function(function)->name)) return kinds[i][1];
  return NULL;
}

static bool suits_kernel(const Node *node) {
  const RecurrentAttributes *layer = &node->as.recurrent;
  for (int i = 0; i < COUNT_OF(layer->functions); i++)
    if (!gate_kind(layer->functions[i])) return false;
  return cpu_takes_operands(node) && !node_input(node, RECURRENT_LENGTHS) &&
         extent_least(node_input(node, RECURRENT_X)->shape.dims[2]) > 0 &&
         (layer->linear_before_reset || !node_input(node, RECURRENT_RESET_BIAS));
}

static bool accepts(const Target *target, const Node *node) {
  (void)target;
  return suits_kernel(node) && !recurrent_is_narrow(node);
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  for (int slot = 0; slot < node->outputs.count; slot++)
    out->outputs[slot].unit_axes = last_axis_of(node_output(node, slot));
  for (int slot = RECURRENT_BIAS; slot <= RECURRENT_PEEPHOLES; slot++)
    out->inputs[slot].unit_axes = last_axis_of(node_input(node, slot));
  if (!node_input(node, RECURRENT_W))
    out->inputs[RECURRENT_X].unit_axes = last_axis_of(node_input(node, RECURRENT_X));
  out->inputs[RECURRENT_X].overwritable = true; // a tick's input is projected before it is written

  Sizes s = sizes_of(node);
  for (int slot = RECURRENT_W; slot <= RECURRENT_R; slot++) {
    if (!has_constant_weights(node) || !node_input(node, slot)) continue;
    out->inputs[slot].packing = pool_format(cx, "panels of %" PRId64 " gates", s.gates);
    out->inputs[slot].packed_bytes = packed_bytes(cx, target, node, slot);
  }
  const int64_t fixed = reset_bytes(node) + packing_room(cx, target, node, RECURRENT_R);
  out->least_workspace = chunk_for(node, LEAST_ROWS) * step_bytes(s) + fixed;
  out->preferred_workspace = chunk_for(node, PREFERRED_ROWS) * step_bytes(s) + fixed +
                             packing_room(cx, target, node, RECURRENT_W);
}

// Few ticks have few gates to hold.
static Effort effort(const Target *target, const Node *node, int axis, int64_t rows) {
  (void)target;
  Sizes band = sizes_of(node);
  *(axis == 0 ? &band.steps : &band.batch) = rows;
  const int64_t ticks =
      node_input(node, RECURRENT_W) ? min_i64(band.steps, ceil_div(LEAST_ROWS, band.batch)) : 1;
  return (Effort){1, ticks * step_bytes(band) + reset_bytes(node)};
}

static void pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out) {
  const Tensor *weights = node_input(node, slot)->constant;
  Panels panels = gate_panels(target, node, slot);
  for (int64_t gate = 0; gate < sizes_of(node).gates; gate++) {
    PanelSource source = panel_source(weights, 0);
    source.offset += gate * panels.columns * source.column_stride;
    panels_fill(panels, source, (float *)zeroed_out + gate * panels_elements(cx, panels));
  }
}

static const char *cell_name(const RecurrentAttributes *layer) {
  if (layer->cell == CELL_GRU)
    return layer->linear_before_reset ? "AC_GRU_LINEAR_BEFORE_RESET" : "AC_GRU";
  return layer->cell == CELL_LSTM ? "AC_LSTM" : "AC_RNN";
}

static void fields_sequence(Fields *fields, const char *name, const Operand *sequence) {
  if (!sequence->value) return;
  const Layout *layout = &sequence->layout;
  fields_line(fields, ".%s = {.step = %s, .row = %s, .column = %s},", name,
              field_value(fields, stride_of(layout, 0)), field_value(fields, stride_of(layout, 1)),
              field_value(fields, inner_stride_of(layout, 2)));
}

static void fields_state(Fields *fields, const char *name, const Operand *state) {
  if (state->buffer) fields_extent(fields, name, stride_of(&state->layout, 0));
}

static void fields_variant(Context *cx, Fields *fields, const RecurrentAttributes *layer) {
  for (int i = 0; i < COUNT_OF(layer->functions); i++) {
    GateFunction function = layer->functions[i];
    if (function.apply)
      fields_line(fields, ".functions[%d] = {AC_GATE_%s, %s, %s},", i, gate_kind(function),
                  float_literal(cx, function.alpha), float_literal(cx, function.beta));
  }
  if (layer->clip > 0) fields_line(fields, ".clip = %s,", float_literal(cx, layer->clip));
  if (layer->clips_cell) fields_line(fields, ".clips_cell = true,");
  fields_flag(fields, "pytorch_gates", layer->pytorch_gates);
  if (layer->coupled_forget) fields_line(fields, ".coupled_forget = true,");
}

// As many ticks as so much room holds.
static Extent chunk_of(const Node *node, int64_t room) {
  const Extent *dims = node_output(node, OUTPUT_Y)->shape.dims;
  const Sizes s = sizes_of(node);
  const int64_t at_largest =
      min_i64(chunk_for(node, PREFERRED_ROWS), (room - reset_bytes(node)) / step_bytes(s));
  return extent_min(dims[0], extent_div(at_largest * s.batch, dims[1]));
}

static void emit_layer(Emitter *e, const Step *step, const char *function, const char *matrices) {
  const Node *node = step->node;
  const Operand *in = step->inputs, *out = step->outputs;
  const Operand *last_c = step->output_count > OUTPUT_C ? &out[OUTPUT_C] : &(Operand){0};
  const Extent *dims = out[OUTPUT_Y].layout.shape.dims;
  const bool has_all_room = step_scratch_bytes(step) >= step->needs.preferred_workspace;
  const int64_t for_r = packing_room(e->cx, e->target, node, RECURRENT_R);
  const int64_t for_w = has_all_room ? packing_room(e->cx, e->target, node, RECURRENT_W) : 0;

  Fields fields = cpu_fields(e, step, "runtime/cpu/recurrent.h");
  fields_line(&fields, ".cell = %s,%s%s", cell_name(&node->as.recurrent),
              node->as.recurrent.reverse ? " .reverse = true," : "",
              has_constant_weights(node) && !recurrent_is_narrow(node) ? " .packed = true," : "");
  fields_line(&fields, ".steps = %s, .batch = %s, .inputs = %s, .hidden = %s, .chunk = %s,",
              emit_argument(e, dims[0]), emit_argument(e, dims[1]),
              emit_argument(e, in[RECURRENT_X].layout.shape.dims[2]), emit_argument(e, dims[2]),
              emit_argument(e, chunk_of(node, step_scratch_bytes(step) - for_r - for_w)));
  if (for_r) fields_line(&fields, ".packs = %d,", for_w ? 2 : 1);
  if (!has_constant_weights(node)) {
    if (in[RECURRENT_W].value) fields_matrix(&fields, "w", &in[RECURRENT_W].layout);
    fields_matrix(&fields, "r", &in[RECURRENT_R].layout);
  }
  fields_sequence(&fields, "y", &out[OUTPUT_Y]);
  fields_sequence(&fields, "x", &in[RECURRENT_X]);
  fields_state(&fields, "last_h", &out[OUTPUT_H]);
  fields_state(&fields, "last_c", last_c);
  fields_state(&fields, "h0", &in[RECURRENT_H0]);
  fields_state(&fields, "c0", &in[RECURRENT_C0]);
  fields_variant(e->cx, &fields, &node->as.recurrent);

  Text call = text_new(e->cx);
  text_print(&call, "%s(run, &%s, %s, %s, %s, %s, %s", function, fields_end(&fields, "AcRecurrent"),
             emit_address(e, &out[OUTPUT_Y]), emit_address(e, &out[OUTPUT_H]),
             emit_address(e, last_c), emit_address(e, &in[RECURRENT_X]), matrices);
  for (int slot = RECURRENT_BIAS; slot <= RECURRENT_C0; slot++)
    text_print(&call, ", %s", emit_address(e, &in[slot]));
  int per_unit = node->as.recurrent.cell == CELL_LSTM ? RECURRENT_PEEPHOLES : RECURRENT_RESET_BIAS;
  emit_call(e, "%s, %s, %s)", text_string(&call), emit_address(e, &in[per_unit]),
            emit_scratch(e, step));
}

static void emit(Emitter *e, const Step *step) {
  emit_layer(e, step, "ac_recurrent",
             pool_format(e->cx, "%s, %s", emit_address(e, &step->inputs[RECURRENT_W]),
                         emit_address(e, &step->inputs[RECURRENT_R])));
}

const Kernel cpu_recurrent = {"recurrent", PRIM_RECURRENT, accepts,         needs,
                              pack,        emit,           .effort = effort};

// With narrow weights

// `which` is 0 for W, and 1 for R.
static FloatsWeights narrow_matrix(const Node *node, int which) {
  const Value *matrix = node_input(node, RECURRENT_W + which);
  const Sizes s = sizes_of(node);
  return (FloatsWeights){node,
                         RECURRENT_W + which,
                         RECURRENT_W_SCALE + which,
                         RECURRENT_W_ZERO + which,
                         s.gates,
                         matrix ? extent_largest(matrix->shape.dims[0]) : 0,
                         s.hidden,
                         {.rounds_input = node->as.recurrent.rounds_input}};
}

static bool narrow_accepts(const Target *target, const Node *node) {
  (void)target;
  return suits_kernel(node) && recurrent_is_narrow(node) && has_constant_weights(node);
}

static void narrow_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  needs(cx, target, node, out);
  out->inputs[RECURRENT_X].unit_axes = last_axis_of(node_input(node, RECURRENT_X));
  for (int which = 0; which < 2; which++) {
    const FloatsWeights matrix = narrow_matrix(node, which);
    floats_weights_need(cx, target, &matrix, out);
  }
}

static void narrow_pack(Context *cx, const Target *target, const Node *node, int slot,
                        void *zeroed_out) {
  const FloatsWeights matrix = narrow_matrix(
      node, slot == RECURRENT_R || slot == RECURRENT_R_SCALE || slot == RECURRENT_R_ZERO);
  floats_weights_pack(cx, target, &matrix, slot, zeroed_out);
}

static void narrow_emit(Emitter *e, const Step *step) {
  const FloatsWeights w = narrow_matrix(step->node, 0), r = narrow_matrix(step->node, 1);
  const char *first = floats_weights_argument(e, step, &w);
  emit_layer(e, step, "ac_narrow_recurrent",
             pool_format(e->cx, "%s, %s", first, floats_weights_argument(e, step, &r)));
}

const Kernel cpu_narrow_recurrent = {"narrow_recurrent", PRIM_RECURRENT, narrow_accepts,
                                     narrow_needs,       narrow_pack,    narrow_emit,
                                     .effort = effort};

// Going back

static bool gradient_accepts(const Target *target, const Node *node) {
  (void)target;
  return cpu_takes_operands(node);
}

static void gradient_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  for (int i = 0; i < node->outputs.count; i++)
    out->outputs[i].unit_axes = last_axis_of(node_output(node, i));
  for (int slot = 0; slot < UNWIND_INPUTS; slot++)
    if (slot != UNWIND_R) out->inputs[slot].unit_axes = last_axis_of(node_input(node, slot));
  out->inputs[UNWIND_SUMS].overwritable = true;

  const Cell cell = node->as.recurrent.cell;
  const Value *sums = node_input(node, UNWIND_SUMS);
  const int64_t hidden = extent_largest(node_input(node, UNWIND_R)->shape.dims[0]);
  const int64_t weights = panels_elements(cx, (Panels){cpu_arch(target), hidden, hidden});
  const int64_t states = 2 * value_bytes(node_output(node, OUTPUT_H));
  const int64_t cells = cell == CELL_LSTM ? value_bytes(sums) / cell_sums(cell) : 0;
  out->least_workspace = out->preferred_workspace =
      checked_mul(cx, weights, cell_gates(cell) * (int64_t)sizeof(float)) + states + cells;
}

static void gradient_emit(Emitter *e, const Step *step) {
  const RecurrentAttributes *layer = &step->node->as.recurrent;
  const Operand *in = step->inputs, *out = step->outputs;
  const Operand *dc0 = step->output_count > OUTPUT_C ? &out[OUTPUT_C] : &(Operand){0};
  const Extent *dims = in[UNWIND_SUMS].layout.shape.dims;
  Fields fields = cpu_fields(e, step, "runtime/cpu/recurrent.h");
  fields_line(&fields, ".cell = %s,", cell_name(layer));
  fields_flag(&fields, "reverse", layer->reverse);
  fields_flag(&fields, "pytorch_gates", layer->pytorch_gates);
  fields_line(&fields, ".steps = %s, .batch = %s, .hidden = %s,", emit_argument(e, dims[0]),
              emit_argument(e, dims[1]), emit_argument(e, in[UNWIND_R].layout.shape.dims[0]));
  fields_matrix(&fields, "r", &in[UNWIND_R].layout);
  fields_sequence(&fields, "d_sums", &out[0]);
  fields_sequence(&fields, "sums", &in[UNWIND_SUMS]);
  fields_sequence(&fields, "dy", &in[UNWIND_DY]);
  fields_sequence(&fields, "previous", &in[UNWIND_PREVIOUS]);
  fields_state(&fields, "dh0", &out[OUTPUT_H]);
  fields_state(&fields, "dc0", dc0);
  fields_state(&fields, "dh", &in[UNWIND_DH]);
  fields_state(&fields, "dc", &in[UNWIND_DC]);
  fields_state(&fields, "c0", &in[UNWIND_C0]);

  Text call = text_new(e->cx);
  text_print(&call, "ac_recurrent_gradient(run, &%s, %s, %s, %s",
             fields_end(&fields, "AcRecurrentGradient"), emit_address(e, &out[0]),
             emit_address(e, &out[OUTPUT_H]), emit_address(e, dc0));
  for (int slot = 0; slot < UNWIND_INPUTS; slot++)
    text_print(&call, ", %s", emit_address(e, &in[slot]));
  emit_call(e, "%s, %s)", text_string(&call), emit_scratch(e, step));
}

const Kernel cpu_recurrent_gradient = {
    "recurrent_gradient", PRIM_RECURRENT_GRADIENT, gradient_accepts, gradient_needs, NULL,
    gradient_emit};
