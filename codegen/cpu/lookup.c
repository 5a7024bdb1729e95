// A gather of columns from weights that a product has packed, through runtime/cpu/lookup.h.
#include "codegen/cpu/narrow.h"

#include <inttypes.h>

static bool packs_in_panels(const Kernel *kernel, int slot) {
  return (kernel == &cpu_matmul && slot == MATMUL_B) ||
         (kernel == &cpu_narrow_matmul &&
          (slot == NARROW_WEIGHTS || slot == NARROW_SCALE || slot == NARROW_ZERO));
}

// The product's use of the table, or NULL.
static const Use *partner_of(const Target *target, const Node *gather) {
  FOR_EACH_USE (use, node_input(gather, 0))
    if (use->node->primitive != PRIM_GATHER &&
        packs_in_panels(target_select(target, use->node), use->slot))
      return use;
  return NULL;
}

static bool accepts(const Target *target, const Node *node) {
  const Value *table = node_input(node, 0);
  if (!table->constant || table->shape.rank != 2 || node->as.along.axis != 1 ||
      node->inputs.count != 2)
    return false;
  const DType type = node_input(node, 1)->type;
  const Use *partner = type == TYPE_I32 || type == TYPE_I64 ? partner_of(target, node) : NULL;
  return partner && (partner->node->primitive != PRIM_MATMUL || matmul_packs(target, table));
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const Use *partner = partner_of(target, node);
  out->inputs[0] = kernel_needs(cx, target, target_select(target, partner->node), partner->node)
                       .inputs[partner->slot];
  out->inputs[1].dense = true;
  out->outputs[0] = (OperandNeeds){.unit_axes = axis_bit(0), .dense = true};
}

static void pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out) {
  (void)slot;
  const Use *partner = partner_of(target, node);
  target_select(target, partner->node)->pack(cx, target, partner->node, partner->slot, zeroed_out);
}

static void emit(Emitter *e, const Step *step) {
  const Value *table = step->inputs[0].value, *indices = step->inputs[1].value;
  Fields fields = cpu_fields(e, step, "runtime/cpu/lookup.h");
  fields_line(&fields, ".rows = %" PRId64 ", .columns = %" PRId64 ", .element_bytes = %d,",
              shape_number(&table->shape, 0), shape_number(&table->shape, 1),
              dtype_size(table->type));
  const Use *partner = partner_of(e->target, step->node);
  const bool are_codes = dtype_is_byte(table->type) && partner->slot == NARROW_WEIGHTS;
  fields_flag(&fields, "in_words", are_codes);
  fields_flag(&fields, "nibbles", are_codes && node_quantization(partner->node)->bits);
  if (table->type == TYPE_I8) fields_line(&fields, ".flip = %d,", AC_SIGN_BIT);
  fields_line(&fields, ".count = %s, .index_bytes = %d,",
              emit_argument(e, shape_count(indices->shape)), dtype_size(indices->type));
  emit_call(e, "ac_lookup(run, &%s, %s)", fields_end(&fields, "AcLookup"),
            operand_addresses(e, step, 2));
}

const Kernel cpu_lookup = {"lookup", PRIM_GATHER, accepts, needs, pack, emit};
