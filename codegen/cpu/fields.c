// What the descriptions of the CPU's kernels share: activations, strides and batches. A field that
// would be zero is left out where that reads better.
#include "codegen/cpu/kernels.h"

#include <inttypes.h>

bool cpu_takes_operands(const Node *node) {
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (node_input(node, slot) && shape_count(node_input(node, slot)->shape) == 0) return false;
  const Value *result = node_output(node, 0);
  return result->type == TYPE_F32 && shape_count(result->shape) != 0;
}

// Packed weights and workspaces fit one shape of vector, so compiling for another must fail.
static void assert_vector_shape(Emitter *e) {
  static const char key[] = "the vector shape";
  if (table_get(&e->defined, key)) return;
  table_set(e->cx, &e->defined, key, e);
  const CpuArch *arch = cpu_arch(e->target);
  text_print(&e->definitions,
             "_Static_assert(AC_LANES == %d && AC_PANEL == %" PRId64
             ", \"this model needs the compiler flags for %s\");\n\n",
             arch->lanes, cpu_panel(arch), arch->name);
}

Fields cpu_fields(Emitter *e, const Step *step, const char *runtime_header) {
  assert_vector_shape(e);
  return fields_begin(e, step, runtime_header);
}

const char *operand_addresses(Emitter *e, const Step *step, int inputs) {
  Text list = text_new(e->cx);
  for (int i = 0; i < step->output_count; i++)
    text_print(&list, "%s%s", i ? ", " : "", emit_address(e, &step->outputs[i]));
  for (int i = 0; i < inputs; i++) text_print(&list, ", %s", emit_address(e, &step->inputs[i]));
  return text_string(&list);
}

void fields_activation(Fields *fields, const char *name, Activation activation) {
  if (activation.op == OP_NONE) return;
  fields_line(fields, ".%s = %s,", name,
              activation_literal(fields->text.cx, kernel_activation(activation)));
}

Extent stride_of(const Layout *layout, int axis) {
  return axis >= 0 && axis < layout->shape.rank && layout->shape.dims[axis] > 1
             ? layout->strides[axis]
             : 0;
}

Extent inner_stride_of(const Layout *layout, int axis) {
  return layout->shape.dims[axis] > 1 ? layout->strides[axis] : 1;
}

void fields_matrix(Fields *fields, const char *name, const Layout *layout) {
  int rank = layout->shape.rank;
  if (rank == 0) return;
  fields_line(fields, ".%s = {.row = %s, .column = %s},", name,
              field_value(fields, stride_of(layout, rank - 2)),
              field_value(fields, inner_stride_of(layout, rank - 1)));
}

bool batch_axis_continues(const BatchAxis *outer, const BatchAxis *inner) {
  for (int i = 0; i < BATCH_OPERANDS; i++)
    if (outer->strides[i] != extent_mul(inner->extent, inner->strides[i])) return false;
  return true;
}

Batch batch_of(const Layout *layouts, int count, int rank) {
  Batch batch = {.operand_count = count};
  const Shape *shape = &layouts[0].shape;
  for (int axis = 0; axis < rank; axis++) {
    BatchAxis next = {shape->dims[axis]};
    if (next.extent == 1) continue;
    for (int i = 0; i < count; i++)
      next.strides[i] = stride_of(&layouts[i], axis - shape->rank + layouts[i].shape.rank);
    if (batch.rank && batch_axis_continues(&batch.axes[batch.rank - 1], &next))
      next.extent = extent_mul(next.extent, batch.axes[--batch.rank].extent);
    batch.axes[batch.rank++] = next;
  }
  return batch;
}

void fields_batch(Fields *fields, const char *name, const Batch *batch) {
  if (!batch->rank) return;
  fields_line(fields, ".%s.rank = %d,", name, batch->rank);
  for (int axis = 0; axis < batch->rank; axis++) {
    Text strides = text_new(fields->text.cx);
    for (int i = 0; i < batch->operand_count; i++)
      text_print(&strides, "%s%s", i ? ", " : "",
                 field_value(fields, batch->axes[axis].strides[i]));
    fields_line(fields, ".%s.axes[%d] = {.extent = %s, .strides = {%s}},", name, axis,
                field_value(fields, batch->axes[axis].extent), text_string(&strides));
  }
}
