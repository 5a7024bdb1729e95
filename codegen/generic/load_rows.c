// The gather that loads rows: its embedding table is never resident, and each run fetches just the
// rows that its indices name, from the weights file on the CPU and from pinned memory on CUDA.
// It takes the tables that a budget has found too large to hold (Target.largest_held_table).
#include "codegen/generic/generic.h"

static bool accepts(const Target *target, const Node *node) {
  const Value *table = node_input(node, 0);
  const bool is_whole = table->constant && table->use_count; // a part's stand-in has no uses
  if (!target->largest_held_table || !is_whole || node->as.along.axis != 0 ||
      node->inputs.count != 2)
    return false;
  const DType type = node_input(node, 1)->type;
  return (type == TYPE_I32 || type == TYPE_I64) &&
         value_bytes(table) >
             max_i64(target->largest_held_table, value_bytes(node_output(node, 0)));
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->inputs[0] = (OperandNeeds){.dense = true, .read_from_file = true};
  out->inputs[1].dense = out->outputs[0].dense = true;
}

static void emit(Emitter *e, const Step *step) {
  const Operand *table = &step->inputs[0], *indices = &step->inputs[1];
  const int64_t rows = shape_number(&table->value->shape, 0);
  Fields fields = fields_begin(e, step, "runtime/abi/load.h");
  fields_line(&fields, ".offset = %lld, .rows = %lld, .row_bytes = %lld,",
              (long long)table->buffer->offset, (long long)rows,
              (long long)(value_bytes(table->value) / rows));
  fields_line(&fields, ".count = %s, .index_bytes = %d,",
              emit_argument(e, shape_count(indices->value->shape)),
              dtype_size(indices->value->type));
  emit_call(e, "ac_load_rows(run, &%s, %s, %s)", fields_end(&fields, "AcRowLoad"),
            emit_address(e, &step->outputs[0]), emit_address(e, indices));
}

const Kernel generic_load_rows = {"load_rows", PRIM_GATHER, accepts, needs, .emit = emit};
