// The CUDA kernel for recurrent layers. One with a gate function that is no epilogue's decomposes
// into a loop.
//
// The graph has a node for each direction. Where the plan has the two next to each other, and lets
// them run at the same time, the first one's step launches both.
#include "codegen/cuda/kernels.h"
#include "ir/activation.h"
#include "ir/narrow.h"
#include "runtime/cuda/sharing.h"

#include <string.h>

enum { OUTPUT_Y, OUTPUT_LAST_H, OUTPUT_LAST_C, OUTPUTS };

// At their largest. What has room for those has room for any.
typedef struct {
  int64_t steps, batch, hidden, gates;
  bool projects;
} Sizes;

static Sizes sizes_of(const Node *node) {
  const Extent *x = node_input(node, RECURRENT_X)->shape.dims;
  const Extent *r = node_input(node, RECURRENT_R)->shape.dims;
  return (Sizes){extent_largest(x[0]), extent_largest(x[1]), extent_largest(r[0]),
                 extent_largest(r[1]), node_input(node, RECURRENT_W) != NULL};
}

static int64_t workspace_for(const Node *node, int64_t chunk) {
  Sizes s = sizes_of(node);
  return ac_cuda_recurrent_space(cuda_type(node), s.batch, s.hidden, s.gates, s.projects * chunk)
      .end;
}

// Whether the weights fit the shared memory of a card is decided on the card. These two only say
// what is worth preparing for.
static const AcCudaRoom large_card = {192, 227 << 10}, small_card = {20, 99 << 10};

static bool fits_card(const Node *node, int directions, AcCudaRoom room) {
  const Sizes s = sizes_of(node);
  const Value *x = node_input(node, RECURRENT_X);
  const AcCudaLayerSizes layer = {s.batch,
                                  s.projects ? extent_largest(x->shape.dims[2]) : 0,
                                  s.hidden,
                                  cell_gates(node->as.recurrent.cell),
                                  dtype_size(x->type),
                                  directions};
  return ac_cuda_residence(layer, room).units > 0;
}

// ONNX's f, g or h. Its operation is OP_NONE if the kernels lack it.
static Activation gate_function(const RecurrentAttributes *layer, int which) {
  static const struct {
    const char *name;
    ScalarOp op;
  } known[] = {{"Sigmoid", OP_SIGMOID},
               {"Tanh", OP_TANH},
               {"Relu", OP_RELU},
               {"LeakyRelu", OP_LEAKY_RELU},
               {"HardSigmoid", OP_HARD_SIGMOID}};
  const GateFunction chosen = layer->functions[which];
  if (!chosen.apply)
    return (Activation){which == 0 && layer->cell != CELL_RNN ? OP_SIGMOID : OP_TANH};
  for (int i = 0; i < COUNT_OF(known); i++)
    if (strcmp(known[i].name, activation_by_function(chosen)->name) == 0)
      return (Activation){known[i].op, chosen.alpha, chosen.beta};
  return (Activation){OP_NONE};
}

static bool recurrent_accepts(const Target *target, const Node *node) {
  (void)target;
  const RecurrentAttributes *layer = &node->as.recurrent;
  for (int i = 0; i < COUNT_OF(layer->functions); i++)
    if (gate_function(layer, i).op == OP_NONE) return false;
  Sizes s = sizes_of(node);
  const Value *lengths = node_input(node, RECURRENT_LENGTHS);
  return cuda_takes_operands(node) && !recurrent_is_narrow(node) &&
         s.steps * s.batch * s.gates <= CUDA_MAX_ELEMENTS &&
         (!lengths || lengths->type == TYPE_I32 || lengths->type == TYPE_I64);
}

// Pairs

static bool resets_first(const Node *node) {
  return node->as.recurrent.cell == CELL_GRU && !node->as.recurrent.linear_before_reset;
}

// Their blocks must be alike, and wait for the grid equally often.
static bool are_opposite_directions(const Node *a, const Node *b) {
  return a->primitive == b->primitive && a->as.recurrent.reverse != b->as.recurrent.reverse &&
         a->as.recurrent.cell == b->as.recurrent.cell && resets_first(a) == resets_first(b) &&
         node_input(a, RECURRENT_X) == node_input(b, RECURRENT_X) &&
         shape_equal(node_input(a, RECURRENT_R)->shape, node_input(b, RECURRENT_R)->shape) &&
         sizes_of(a).projects == sizes_of(b).projects;
}

static bool may_be_paired(const Node *node) {
  FOR_EACH_USE (use, node_input(node, RECURRENT_X))
    if (are_opposite_directions(node, use->node)) return fits_card(node, 2, large_card);
  return false;
}

static bool reads_buffer(const Step *step, const Buffer *buffer) {
  for (int slot = 0; slot < step->input_count; slot++)
    if (step->inputs[slot].buffer == buffer) return true;
  return false;
}

static bool is_alive_at(const Operand *operand, const Step *step) {
  return operand->buffer->first <= step->index;
}

// A result that nothing reads may lie in an output of the model, and leave its bytes to the next
// step's results.
static bool leaves_its_bytes_to(const Operand *early, const Step *second) {
  for (int slot = 0; slot < second->output_count; slot++)
    if (early->value->use_count == 0 && second->outputs[slot].buffer == early->buffer) return true;
  return false;
}

// The second must find its results' buffers alive a step early, and neither may write to a buffer
// that is read. A result that nothing uses or names need not be written at all.
static bool can_run_together(const Step *first, const Step *second) {
  if (first->kernel != &cuda_recurrent_kernel || second->kernel != first->kernel ||
      !are_opposite_directions(first->node, second->node) || !may_be_paired(first->node))
    return false;
  for (int slot = 0; slot < first->output_count; slot++) {
    const Operand *early = &first->outputs[slot], *late = &second->outputs[slot];
    const bool is_wanted = late->value->use_count > 0 || late->value->name;
    if ((!is_alive_at(late, first) && is_wanted) || reads_buffer(second, early->buffer) ||
        reads_buffer(first, late->buffer) || reads_buffer(second, late->buffer) ||
        leaves_its_bytes_to(early, second))
      return false;
  }
  return true;
}

// The step that runs with this one, or NULL. A longer row of such steps pairs off from its start.
static const Step *partner_of(const Plan *plan, const Step *step) {
  Step *const *steps = plan->steps.items;
  int at = step->index, start = at;
  while (start > 0 && can_run_together(steps[start - 1], steps[start])) start--;
  if ((at - start) % 2) return steps[at - 1];
  return at + 1 < plan->steps.count && can_run_together(step, steps[at + 1]) ? steps[at + 1] : NULL;
}

// Needs and calls

static void recurrent_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  // Each x is used up before the y of its time is written, though not by the other direction.
  out->inputs[RECURRENT_X] = (OperandNeeds){axis_bit(2), .overwritable = !may_be_paired(node)};
  out->inputs[RECURRENT_LENGTHS].unit_axes = out->inputs[RECURRENT_PEEPHOLES].unit_axes =
      axis_bit(0);
  out->inputs[RECURRENT_W].unit_axes = out->inputs[RECURRENT_R].unit_axes = axes_between(0, 2);
  out->inputs[RECURRENT_BIAS].unit_axes = out->inputs[RECURRENT_RESET_BIAS].unit_axes = axis_bit(0);
  out->outputs[OUTPUT_Y].unit_axes = axis_bit(2);
  cuda_need_packed(node, RECURRENT_W, CUDA_BY_COLUMNS, out);
  cuda_need_packed(node, RECURRENT_R, CUDA_BY_COLUMNS, out);
  out->least_workspace = workspace_for(node, 1);
  out->preferred_workspace = workspace_for(node, sizes_of(node).steps);
}

// As many steps as the scratch has room to project at once.
static int64_t chunk_of(const Step *step) {
  int64_t low = 1, high = sizes_of(step->node).steps;
  while (low < high) {
    int64_t middle = high - (high - low) / 2;
    if (workspace_for(step->node, middle) <= step_scratch_bytes(step))
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

// With constant weights and few enough rows, every product is a thin one.
static bool wants_library(const Step *step) {
  if (fits_card(step->node, 1, small_card)) return false;
  Sizes s = sizes_of(step->node);
  const Value *w = node_input(step->node, RECURRENT_W), *r = node_input(step->node, RECURRENT_R);
  return s.batch * (w ? chunk_of(step) : 1) > AC_THIN_ROWS || !r->constant || (w && !w->constant);
}

static const char *define_layer(Emitter *e, const Step *step, bool is_paired) {
  static const char *const outputs[OUTPUTS] = {"y", "last_h", "last_c"};
  const Operand *inputs = step->inputs;
  const RecurrentAttributes *how = &step->node->as.recurrent;
  const Value *lengths = inputs[RECURRENT_LENGTHS].value;
  Fields fields = cuda_fields(e, step);
  cuda_print_type(&fields, cuda_type(step->node));
  cuda_print_operand(&fields, "x", inputs[RECURRENT_X]);
  cuda_print_operand(&fields, "w", cuda_packed(&inputs[RECURRENT_W], cuda_order_columns(2)));
  cuda_print_operand(&fields, "r", cuda_packed(&inputs[RECURRENT_R], cuda_order_columns(2)));
  cuda_print_operand(&fields, "h0", inputs[RECURRENT_H0]);
  cuda_print_operand(&fields, "c0", inputs[RECURRENT_C0]);
  for (int slot = 0; slot < OUTPUTS && slot < step->output_count; slot++)
    cuda_print_operand(&fields, outputs[slot], step->outputs[slot]);
  cuda_print_cell(&fields, how->cell);
  fields_line(&fields, ".functions = {");
  for (int i = 0; i < COUNT_OF(how->functions); i++)
    fields_line(&fields, "%s,",
                activation_literal(e->cx, kernel_activation(gate_function(how, i))));
  fields_line(&fields, "},");
  fields_flag(&fields, "reverse", how->reverse);
  fields_flag(&fields, "pytorch_gates", how->pytorch_gates);
  fields_flag(&fields, "coupled_forget", how->coupled_forget);
  fields_flag(&fields, "resets_first", resets_first(step->node));
  if (how->clip > 0) fields_float(&fields, "clip", how->clip);
  fields_flag(&fields, "clips_cell", how->clips_cell);
  fields_flag(&fields, "has_long_lengths", lengths && lengths->type == TYPE_I64);
  fields_flag(&fields, "is_paired", is_paired);
  fields_line(&fields, ".chunk = %d,", (int)chunk_of(step));
  return fields_end(&fields, "AcCudaRecurrent");
}

// The AcCudaRecurrentOperands of `step`, for the call that `caller` makes.
static const char *operands_text(Emitter *e, const Step *step, const Step *caller) {
  Text text = text_new(e->cx);
  for (int slot = 0; slot <= RECURRENT_PEEPHOLES; slot++)
    text_print(&text, "%s%s", slot ? ", " : "{", emit_address(e, &step->inputs[slot]));
  for (int slot = 0; slot < OUTPUTS; slot++) {
    const bool is_written = slot < step->output_count && is_alive_at(&step->outputs[slot], caller);
    text_print(&text, ", %s", is_written ? emit_address(e, &step->outputs[slot]) : "NULL");
  }
  text_print(&text, "}");
  return text_string(&text);
}

static void recurrent_emit(Emitter *e, const Step *step) {
  const Step *partner = partner_of(e->plan, step);
  const char *name = define_layer(e, step, partner != NULL),
             *operands = operands_text(e, step, step);
  if (wants_library(step))
    cuda_prepare(e, step, LIBRARY_CUBLAS, "ac_cuda_prepare_recurrent", name,
                 workspace_for(step->node, chunk_of(step)));
  if (partner && partner->index > step->index)
    emit_call(e, "ac_cuda_recurrent_pair(run, &%s, %s, &%s, %s, %s)", name, operands,
              define_layer(e, partner, true), operands_text(e, partner, step),
              emit_scratch(e, step));
  else
    emit_call(e, "ac_cuda_recurrent(run, &%s, %s, %s)", name, operands, emit_scratch(e, step));
}

const Kernel cuda_recurrent_kernel = {"cuda_recurrent", PRIM_RECURRENT,    recurrent_accepts,
                                      recurrent_needs,  cuda_pack_columns, recurrent_emit};
