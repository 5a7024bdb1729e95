// The gather that loads rows: each run fetches just those that its indices name, from the weights
// file on the CPU and from pinned memory on CUDA. It takes the tables that a budget may find too
// large to hold, and those of which a run reads too little to map them for.
#include "codegen/generic/generic.h"

static bool accepts(const Target *target, const Node *node) {
  const Value *table = node_input(node, 0);
  if (!table->constant || node->as.along.axis != 0 || node->inputs.count != 2) return false;
  const DType type = node_input(node, 1)->type;
  if (type != TYPE_I32 && type != TYPE_I64) return false;
  if (!target->largest_held_table) return target->fetches_few_rows && node_reads_few_rows(node);
  return value_bytes(table) >
         max_i64(target->largest_held_table, value_bytes(node_output(node, 0)));
}

// The one axis of the indices that is longer than 1, or any if none is; -1 if there are several.
static int list_axis(const Value *indices) {
  int found = 0, count = 0;
  for (int axis = 0; axis < indices->shape.rank; axis++)
    if (indices->shape.dims[axis] != 1) found = axis, count++;
  return count > 1 || indices->shape.rank == 0 ? -1 : found;
}

// A list of plain rows may lie anywhere, such as in its place in a concatenation.
static bool takes_strides(const Node *node) {
  return node_input(node, 0)->shape.rank == 2 && list_axis(node_input(node, 1)) >= 0;
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  out->inputs[0] = (OperandNeeds){.dense = true, .read_from_file = true};
  out->inputs[1].dense = out->outputs[0].dense = !takes_strides(node);
  if (takes_strides(node))
    out->outputs[0].unit_axes = axis_bit(node_output(node, 0)->shape.rank - 1);
}

static void fields_strides(Fields *fields, const Step *step, int64_t row_bytes) {
  const Operand *indices = &step->inputs[1], *rows = &step->outputs[0];
  const int axis = list_axis(indices->value);
  const bool is_strided = takes_strides(step->node);
  fields_extent(fields, "index_stride", is_strided ? indices->layout.strides[axis] : 1);
  fields_extent(fields, "to_stride",
                is_strided ? extent_mul(rows->layout.strides[axis], dtype_size(rows->value->type))
                           : row_bytes);
}

static void emit(Emitter *e, const Step *step) {
  const Operand *table = &step->inputs[0], *indices = &step->inputs[1];
  const int64_t rows = shape_number(&table->value->shape, 0);
  const int64_t row_bytes = value_bytes(table->value) / rows;
  const char *offset = pool_format(e->cx, "%lld", (long long)table->buffer->offset);
  if (table->advance)
    offset = pool_format(e->cx, "%s + %d * (0%s)", offset, dtype_size(table->value->type),
                         emit_advance(e, table->advance));
  Fields fields = fields_begin(e, step, "runtime/abi/load.h");
  fields_line(&fields, ".rows = %lld, .row_bytes = %lld,", (long long)rows, (long long)row_bytes);
  fields_extent(&fields, "count", shape_count(indices->value->shape));
  fields_strides(&fields, step, row_bytes);
  fields_extent(&fields, "index_bytes", dtype_size(indices->value->type));
  emit_call(e, "ac_load_rows(run, &%s, %s, %s, %s)", fields_end(&fields, "AcRowLoad"), offset,
            emit_address(e, &step->outputs[0]), emit_address(e, indices));
}

const Kernel generic_load_rows = {"load_rows", PRIM_GATHER, accepts, needs, .emit = emit};
