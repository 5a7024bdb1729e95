// The CUDA kernel for the sums behind a batch norm's statistics and gradients.
#include "codegen/cuda/image.h"
#include "codegen/cuda/workspace.h"

static bool sums_accepts(const Target *target, const Node *node) {
  (void)target;
  const Shape shape = node_input(node, CHANNEL_SUMS_X)->shape;
  return cuda_takes_gradient(node) && shape.rank <= AC_CUDA_AXES &&
         !extent_varies(shape.dims[CHANNEL_AXIS]);
}

static void sums_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const Value *x = node_input(node, CHANNEL_SUMS_X);
  const int64_t jobs = ac_cuda_channel_jobs(shape_number(&x->shape, CHANNEL_AXIS));
  out->inputs[CHANNEL_SUMS_ADDEND].overwritable = true;
  out->inputs[CHANNEL_SUMS_SCALE].unit_axes = out->inputs[CHANNEL_SUMS_SHIFT].unit_axes =
      axis_bit(0);
  out->least_workspace = out->preferred_workspace =
      most_pixel_totals(jobs, image_pixels(x)) * AC_CUDA_CHANNEL_SUM_BYTES;
}

static void sums_emit(Emitter *e, const Step *step) {
  CudaTensor terms = image_tensor(e->cx, &step->inputs[CHANNEL_SUMS_TERMS]),
             x = image_tensor(e->cx, &step->inputs[CHANNEL_SUMS_X]);
  image_merge_pixels(&terms, &x);
  Fields fields = cuda_gradient_fields(e, step);
  cuda_print_tensor(&fields, "terms", &terms);
  cuda_print_tensor(&fields, "x", &x);
  cuda_print_operand(&fields, "addend", step->inputs[CHANNEL_SUMS_ADDEND]);
  cuda_print_operand(&fields, "y", step->outputs[0]);
  cuda_print_activation(&fields, "bounds", kernel_activation(step->node->as.activation));
  const char *name = fields_end(&fields, "AcCudaChannelSums");
  emit_call(e, "%s, %s)",
            cuda_open_call(e, step, "ac_cuda_channel_sums", name, CHANNEL_SUMS_INPUTS),
            emit_scratch(e, step));
}

const Kernel cuda_channel_sums_kernel = {"cuda_channel_sums", PRIM_CHANNEL_SUMS, sums_accepts,
                                         sums_needs, .emit = sums_emit};
