// Packs narrow weights, and describes those that products of floats take.
#include "codegen/cpu/narrow.h"

#include <inttypes.h>

bool narrow_takes_operands(const Node *node) {
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (node_input(node, slot) && extent_largest(shape_count(node_input(node, slot)->shape)) == 0)
      return false;
  return shape_count(node_output(node, 0)->shape) != 0 &&
         kernels_take_activation(narrow_activation(node));
}

AcCodeMatrix code_matrix(const Target *target, int64_t depth, int64_t columns, bool nibbles,
                         bool has_sums) {
  const CpuArch *arch = cpu_arch(target);
  return (AcCodeMatrix){arch->lanes, cpu_panel(arch), depth, columns, nibbles, has_sums};
}

AcCodeSource code_source(PanelSource source, uint8_t flip) {
  return (AcCodeSource){tensor_address(source.tensor, source.offset),
                        source.row_stride,
                        source.column_stride,
                        source.first_row,
                        source.rows,
                        .flip = flip};
}

// The weights of products of floats

static const Value *operand(const FloatsWeights *w, int slot) { return node_input(w->node, slot); }
static bool are_codes(const FloatsWeights *w) { return operand(w, w->scale_slot); }
static bool is_conv(const FloatsWeights *w) { return w->node->primitive == PRIM_NARROW_CONV; }

static uint8_t flip_of(const FloatsWeights *w) {
  return operand(w, w->weights_slot)->type == TYPE_I8 ? AC_SIGN_BIT : 0;
}

// One block that takes in the whole depth is none.
static int64_t block_of(const FloatsWeights *w) {
  return w->quantization.block < w->depth ? w->quantization.block : 0;
}

bool floats_weights_suit(const FloatsWeights *w) {
  const Value *scale = operand(w, w->scale_slot), *zero = operand(w, w->zero_slot);
  return operand(w, w->weights_slot)->constant && (!zero || zero->constant) &&
         (!scale || (scale->constant && scale->type != TYPE_F64)) &&
         block_of(w) % ac_codes_in_word(true) == 0;
}

static Panels panels_of(const Target *target, const FloatsWeights *w, int slot) {
  const int64_t blocks = block_of(w) ? ceil_div(w->depth, block_of(w)) : 1;
  return (Panels){cpu_arch(target), slot == w->weights_slot ? w->depth : blocks, w->columns};
}

static AcCodeMatrix matrix_of(const Target *target, const FloatsWeights *w) {
  return code_matrix(target, w->depth, w->columns, w->quantization.bits, false);
}

static int64_t group_bytes(Context *cx, const Target *target, const FloatsWeights *w, int slot) {
  const AcCodeMatrix matrix = matrix_of(target, w);
  if (slot == w->weights_slot && are_codes(w)) return ac_code_matrix_bytes(&matrix);
  return panels_elements(cx, panels_of(target, w, slot)) * dtype_size(operand(w, slot)->type);
}

void floats_weights_need(Context *cx, const Target *target, const FloatsWeights *w,
                         KernelNeeds *out) {
  const int slots[] = {w->weights_slot, w->scale_slot, w->zero_slot};
  static const char *const roles[] = {"narrow weights", "scales", "zero points"};
  for (int i = 0; i < COUNT_OF(slots); i++) {
    if (!operand(w, slots[i])) continue;
    out->inputs[slots[i]].packing = pool_format(
        cx, "%s of %" PRId64 " groups, %" PRId64 " deep, %d bits%s", roles[i], w->groups, w->depth,
        w->quantization.bits, is_conv(w) && w->node->as.conv.transposed ? ", transposed" : "");
    out->inputs[slots[i]].packed_bytes =
        checked_mul(cx, w->groups, group_bytes(cx, target, w, slots[i]));
  }
}

static void pack_rows(const Target *target, const FloatsWeights *w, int slot, PanelSource source,
                      uint8_t *out) {
  if (slot != w->weights_slot || !are_codes(w)) {
    panels_fill(panels_of(target, w, slot), source, out);
    return;
  }
  const AcCodeMatrix matrix = matrix_of(target, w);
  AcCodeSource codes = code_source(source, flip_of(w));
  codes.has_paired_rows = matrix.nibbles && !is_conv(w);
  if (codes.has_paired_rows) codes.rows = w->depth;
  ac_pack_codes(&matrix, codes, out);
}

void floats_weights_pack(Context *cx, const Target *target, const FloatsWeights *w, int slot,
                         void *zeroed_out) {
  const int64_t bytes = group_bytes(cx, target, w, slot);
  for (int64_t group = 0; group < w->groups; group++) {
    uint8_t *out = (uint8_t *)zeroed_out + group * bytes;
    if (is_conv(w) && slot == w->weights_slot) {
      const Shape taps = conv_taps(w->node);
      int64_t row = 0;
      FOR_EACH_INDEX (tap, taps) {
        PanelSource source = conv_tap_source(w->node, group, &tap);
        source.first_row = row;
        pack_rows(target, w, slot, source, out);
        row += source.rows;
      }
    } else {
      PanelSource source = panel_source(operand(w, slot)->constant, 0);
      source.offset += group * w->columns * source.column_stride;
      pack_rows(target, w, slot, source, out);
    }
    for (int64_t i = 0; slot == w->zero_slot && i < bytes; i++) out[i] ^= flip_of(w);
  }
}

const char *stored_type_name(DType type) {
  if (dtype_is_byte(type)) return "ARENAC_UINT8";
  return type == TYPE_F32   ? "ARENAC_FLOAT32"
         : type == TYPE_F16 ? "ARENAC_FLOAT16"
                            : "ARENAC_BFLOAT16";
}

const char *floats_weights_argument(Emitter *e, const Step *step, const FloatsWeights *w) {
  const Operand *in = step->inputs;
  if (!in[w->weights_slot].value) return "NULL";
  Fields fields = cpu_fields(e, step, "runtime/cpu/narrow/floats.h");
  const bool rounds = w->quantization.rounds_input && are_codes(w);
  fields_line(&fields, ".multiply = ac_multiply_%s,", rounds ? "rounded" : "widened");
  fields_line(&fields, ".type = %s,", stored_type_name(in[w->weights_slot].value->type));
  fields_flag(&fields, "nibbles", w->quantization.bits);
  if (are_codes(w))
    fields_line(&fields, ".scale_type = %s, .block = %" PRId64 ", .zero = %d,",
                stored_type_name(in[w->scale_slot].value->type), block_of(w),
                w->quantization.weight_zero + flip_of(w));
  return pool_format(e->cx, "&(AcNarrowWeights){&%s, %s, %s, %s, 0}",
                     fields_end(&fields, "AcNarrowFormat"), emit_address(e, &in[w->weights_slot]),
                     emit_address(e, &in[w->scale_slot]), emit_address(e, &in[w->zero_slot]));
}
