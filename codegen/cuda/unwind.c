// The CUDA kernel for the way back through a recurrent layer.
#include "codegen/cuda/kernels.h"

enum { D_SUMS, DH0, DC0, OUTPUTS };

static bool unwind_accepts(const Target *target, const Node *node) {
  (void)target;
  return cuda_takes_gradient(node);
}

static void unwind_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  out->inputs[UNWIND_SUMS] =
      (OperandNeeds){axis_bit(2), .overwritable = cuda_is_read_once(node, UNWIND_SUMS)};
  out->inputs[UNWIND_R].unit_axes = axis_bit(1);
  out->outputs[D_SUMS].unit_axes = axis_bit(2);
  if (node->as.recurrent.cell == CELL_LSTM)
    out->least_workspace = out->preferred_workspace =
        value_bytes(node_output(node, D_SUMS)) / cell_sums(CELL_LSTM);
}

static void unwind_emit(Emitter *e, const Step *step) {
  static const char *const inputs[UNWIND_INPUTS] = {"sums", "r",  "dy",      "dh",
                                                    "dc",   "c0", "previous"};
  static const char *const outputs[OUTPUTS] = {"d_sums", "dh0", "dc0"};
  Fields fields = cuda_gradient_fields(e, step);
  for (int slot = 0; slot < UNWIND_INPUTS; slot++)
    cuda_print_operand(&fields, inputs[slot], step->inputs[slot]);
  for (int slot = 0; slot < OUTPUTS && slot < step->output_count; slot++)
    cuda_print_operand(&fields, outputs[slot], step->outputs[slot]);
  cuda_print_cell(&fields, step->node->as.recurrent.cell);
  fields_flag(&fields, "reverse", step->node->as.recurrent.reverse);
  fields_flag(&fields, "pytorch_gates", step->node->as.recurrent.pytorch_gates);
  const char *name = fields_end(&fields, "AcCudaUnwind");
  emit_call(e, "%s%s, %s)", cuda_open_call(e, step, "ac_cuda_unwind", name, UNWIND_INPUTS),
            step->output_count < OUTPUTS ? ", NULL" : "", emit_scratch(e, step));
}

const Kernel cuda_unwind_kernel = {"cuda_unwind", PRIM_RECURRENT_GRADIENT, unwind_accepts,
                                   unwind_needs, .emit = unwind_emit};
