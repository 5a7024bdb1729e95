// The steps between a run's sizes and its tensors: one writes extents out, and one reads a size in.
#include "codegen/generic/nest.h"

#include <string.h>

static void emit_sizes(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const Layout *layout = &step->outputs[0].layout;
  const Extent *extents = step->node->as.sizes.extents->data;
  const char *y = nest_output(&n), *type = emit_storage_type(step->node->as.sizes.type);
  nest_open(&n, SCALAR_SHAPE);
  FOR_EACH_INDEX (index, layout->shape) {
    Extent offset = 0;
    for (int axis = 0; axis < index.rank; axis++)
      offset = extent_mul_add(index.dims[axis], layout->strides[axis], offset);
    const char *place = nest_extent(&n, offset);
    const char *value = extent_varies(*extents)
                            ? nest_extent(&n, *extents)
                            : emit_literal(n.cx, TYPE_I64, (Scalar){.i = extent_number(*extents)});
    text_line(&n.body, "%s[%s] = (%s)%s;", y, place, type, value);
    extents++;
  }
  nest_finish(&n, 1);
}

static void measure_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->inputs[0].overwritable = true;
}

// The program tests the size after this step.
static void emit_measure(Emitter *e, const Step *step) {
  const char *x = emit_address(e, step->inputs);
  if (step->outputs->buffer && strcmp(x, emit_address(e, step->outputs)) != 0) {
    Nest n = nest_begin(e, step);
    const char *from = nest_input(&n, 0), *to = nest_output(&n);
    nest_open(&n, SCALAR_SHAPE);
    text_line(&n.body, "*%s = *%s;", to, from);
    nest_finish(&n, 1);
    emit_call(e, ", ");
  }
  emit_call(e, "AC_SIZE(%d) = %s%s)", step->node->as.symbol->index,
            e->target->device == DEVICE_CUDA ? "ac_read_size(run, " : "*(", x);
}

const Kernel generic_sizes = {"sizes", PRIM_SIZES, .emit = emit_sizes};
const Kernel generic_measure = {"measure", PRIM_MEASURE, .needs = measure_needs,
                                .emit = emit_measure};
