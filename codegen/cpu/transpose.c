// Copies that transpose, through runtime/cpu/transpose.h. Strides are known only when a step is
// printed, so this takes every copy of floats and hands the others on to the loop nest.
#include "codegen/cpu/kernels.h"

#include "codegen/generic/nest.h"

enum { Y, X, OPERANDS };
enum { LEAST_ELEMENTS = 4096 }; // under this, the kernel's code is not worth linking

static bool accepts(const Target *target, const Node *node) {
  (void)target;
  return node->inputs.count == 1 && expression_result(&node->as.map)->op == OP_INPUT &&
         cpu_takes_operands(node);
}

// The axis with a stride of 1, if it may fill a vector; or -1.
static int vector_axis(const Target *target, const Layout *layout) {
  const int axis = innermost_axis(layout);
  const bool fills = axis >= 0 && layout->strides[axis] == 1 &&
                     extent_largest(layout->shape.dims[axis]) >= cpu_arch(target)->lanes;
  return fills ? axis : -1;
}

static void emit(Emitter *e, const Step *step) {
  const Layout *y = &step->outputs[0].layout;
  Layout layouts[OPERANDS] = {*y, layout_broadcast(&step->inputs[0].layout, y->shape)};
  arrange_layouts(layouts, OPERANDS, layout_order(y));
  const int rank = layouts[Y].shape.rank;
  const int columns = vector_axis(e->target, &layouts[Y]),
            rows = vector_axis(e->target, &layouts[X]);
  if (rows < 0 || columns < 0 || rows == columns ||
      shape_largest_count(y->shape) < LEAST_ELEMENTS) {
    generic_map.emit(e, step);
    return;
  }

  Shape order = {0};
  for (int axis = 0; axis < rank; axis++)
    if (axis != rows && axis != columns) shape_push(e->cx, &order, axis);
  order = shape_join(e->cx, order, SHAPE(rows, columns));
  for (int i = 0; i < OPERANDS; i++) layouts[i] = layout_transpose(&layouts[i], order);
  Fields fields = cpu_fields(e, step, "runtime/cpu/transpose.h");
  fields_extent(&fields, "rows", layouts[Y].shape.dims[rank - 2]);
  fields_extent(&fields, "columns", layouts[Y].shape.dims[rank - 1]);
  fields_matrix(&fields, "y", &layouts[Y]);
  fields_matrix(&fields, "x", &layouts[X]);
  const Batch batch = batch_of(layouts, OPERANDS, rank - 2);
  fields_batch(&fields, "batch", &batch);
  emit_call(e, "ac_transpose(run, &%s, %s)", fields_end(&fields, "AcTranspose"),
            operand_addresses(e, step, 1));
}

const Kernel cpu_transpose = {"map", PRIM_MAP, accepts, map_needs, .emit = emit};
