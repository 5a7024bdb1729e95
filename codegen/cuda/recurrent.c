// The CUDA kernel for recurrent layers as exporters write them. Any other decomposes into a loop.
#include "codegen/cuda/kernels.h"

enum { OUTPUT_Y, OUTPUT_LAST_H, OUTPUT_LAST_C, OUTPUTS };

typedef struct {
  int64_t steps, batch, hidden, gates;
  bool projects;
} Sizes;

static Sizes sizes_of(const Node *node) {
  const int64_t *x = node_input(node, RECURRENT_X)->shape.dims;
  const int64_t *r = node_input(node, RECURRENT_R)->shape.dims;
  return (Sizes){x[0], x[1], r[0], r[1], node_input(node, RECURRENT_W) != NULL};
}

static int64_t workspace_for(const Node *node, int64_t chunk) {
  Sizes s = sizes_of(node);
  return ac_cuda_recurrent_space(cuda_type(node), s.batch, s.hidden, s.gates, s.projects * chunk)
      .end;
}

static bool recurrent_accepts(const Target *target, const Node *node) {
  (void)target;
  const RecurrentAttributes *layer = &node->as.recurrent;
  for (int i = 0; i < COUNT_OF(layer->functions); i++)
    if (layer->functions[i].apply) return false;
  Sizes s = sizes_of(node);
  return cuda_takes_operands(node) && s.steps * s.batch * s.gates <= CUDA_MAX_ELEMENTS &&
         !node_input(node, RECURRENT_LENGTHS) && !node_input(node, RECURRENT_PEEPHOLES) &&
         layer->clip == 0 && !layer->coupled_forget &&
         (layer->cell != CELL_GRU || layer->linear_before_reset);
}

static void recurrent_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  // Each x is used up before the y of its time is written.
  out->inputs[RECURRENT_X] = (OperandNeeds){axis_bit(2), .overwritable = true};
  out->inputs[RECURRENT_W].unit_axes = out->inputs[RECURRENT_R].unit_axes = axes_between(0, 2);
  out->inputs[RECURRENT_BIAS].unit_axes = out->inputs[RECURRENT_RESET_BIAS].unit_axes = axis_bit(0);
  out->outputs[OUTPUT_Y].unit_axes = axis_bit(2);
  cuda_need_packed(node, RECURRENT_W, "by columns", out);
  cuda_need_packed(node, RECURRENT_R, "by columns", out);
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

static void print_operand(Fields *fields, const char *name, Operand operand) {
  AcCudaTensor tensor = cuda_tensor(fields->text.cx, &operand);
  cuda_print_tensor(fields, name, &tensor);
}

// With constant weights and few enough rows, every product is a thin one.
static bool wants_library(const Step *step, int64_t chunk) {
  Sizes s = sizes_of(step->node);
  const Value *w = node_input(step->node, RECURRENT_W), *r = node_input(step->node, RECURRENT_R);
  return s.batch * (w ? chunk : 1) > AC_THIN_ROWS || !r->constant || (w && !w->constant);
}

static void recurrent_emit(Emitter *e, const Step *step) {
  static const char *const cells[] = {[CELL_RNN] = "RNN", [CELL_GRU] = "GRU", [CELL_LSTM] = "LSTM"};
  static const char *const outputs[OUTPUTS] = {"y", "last_h", "last_c"};
  const Operand *inputs = step->inputs;
  int64_t chunk = chunk_of(step);
  Fields fields = cuda_fields(e, step);
  cuda_print_type(&fields, cuda_type(step->node));
  print_operand(&fields, "x", inputs[RECURRENT_X]);
  print_operand(&fields, "w", cuda_packed(&inputs[RECURRENT_W], cuda_order_columns(2)));
  print_operand(&fields, "r", cuda_packed(&inputs[RECURRENT_R], cuda_order_columns(2)));
  print_operand(&fields, "h0", inputs[RECURRENT_H0]);
  print_operand(&fields, "c0", inputs[RECURRENT_C0]);
  for (int slot = 0; slot < OUTPUTS && slot < step->output_count; slot++)
    print_operand(&fields, outputs[slot], step->outputs[slot]);
  fields_line(&fields, ".cell = AC_CUDA_%s,", cells[step->node->as.recurrent.cell]);
  fields_flag(&fields, "reverse", step->node->as.recurrent.reverse);
  fields_line(&fields, ".chunk = %d,", (int)chunk);
  const char *name = fields_end(&fields, "AcCudaRecurrent");
  if (wants_library(step, chunk))
    cuda_prepare(e, step, LIBRARY_CUBLAS, "ac_cuda_prepare_recurrent", name);
  emit_call(e, "%s%s, %s)",
            cuda_open_call(e, step, "ac_cuda_recurrent", name, RECURRENT_RESET_BIAS + 1),
            step->output_count < OUTPUTS ? ", NULL" : "", emit_scratch(e, step));
}

const Kernel cuda_recurrent_kernel = {"cuda_recurrent", PRIM_RECURRENT,    recurrent_accepts,
                                      recurrent_needs,  cuda_pack_columns, recurrent_emit};
