// A narrow product's weights on CUDA. They lie with the depth innermost, or the filters if they are
// depthwise, and take no more bits than the model gave them.
#include "codegen/cuda/narrow.h"

static bool is_conv(const Node *node) { return node->primitive == PRIM_NARROW_CONV; }

bool narrow_is_depthwise(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  return is_conv(node) && !conv->transposed && conv->groups > 1 &&
         conv->groups == node_input(node, NARROW_X)->shape.dims[CHANNEL_AXIS] &&
         conv->groups == node_output(node, 0)->shape.dims[CHANNEL_AXIS];
}

// A convolution's 4-bit codes come one to a byte, and stay so unless they are constant.
int narrow_stored_bits(const Node *node) {
  const Value *weights = node_input(node, NARROW_WEIGHTS);
  const bool are_paired =
      node_quantization(node)->bits == 4 && (!is_conv(node) || weights->constant);
  return are_paired ? 4 : 8 * dtype_size(weights->type);
}

static bool packs_nibbles(const Node *node, int slot) {
  return slot == NARROW_WEIGHTS && is_conv(node) && narrow_stored_bits(node) == 4;
}

static int innermost_axis(const Node *node, int slot) {
  if (slot != NARROW_WEIGHTS || !is_conv(node)) return node_input(node, slot)->shape.rank - 2;
  return node->as.conv.transposed || narrow_is_depthwise(node) ? 0 : CHANNEL_AXIS;
}

static Shape stored_order(const Node *node, int slot) {
  return image_order_ending_with(node_input(node, slot)->shape.rank, innermost_axis(node, slot));
}

static const char *packing_name(const Node *node, int slot) {
  if (slot != NARROW_WEIGHTS || !is_conv(node)) return CUDA_BY_COLUMNS;
  const bool filters_last = innermost_axis(node, slot) == 0;
  if (!packs_nibbles(node, slot)) return filters_last ? "filters last" : "channels last";
  return filters_last ? "filters last, two to a byte" : "channels last, two to a byte";
}

// The scales of one column's blocks are read together. Packing would spell out what is broadcast.
static bool has_blocks_to_pack(const Node *node, int slot) {
  const Value *value = node_input(node, slot);
  return node_quantization(node)->block && value && value->constant &&
         tensor_stored_count(value->constant) == tensor_count(value->constant);
}

void narrow_need_weights(const Node *node, KernelNeeds *out) {
  OperandNeeds *weights = &out->inputs[NARROW_WEIGHTS];
  if (!narrow_is_depthwise(node))
    *weights = (OperandNeeds){.unit_axes = axis_bit(innermost_axis(node, NARROW_WEIGHTS))};
  for (int slot = NARROW_WEIGHTS; slot <= NARROW_ZERO; slot++)
    if (slot == NARROW_WEIGHTS || (slot >= NARROW_SCALE && has_blocks_to_pack(node, slot)))
      cuda_need_packed(node, slot, packing_name(node, slot), out);
  if (packs_nibbles(node, NARROW_WEIGHTS))
    weights->packed_bytes = ceil_div(weights->packed_bytes, 2);
}

void narrow_pack(Context *cx, const Target *target, const Node *node, int slot, void *out) {
  (void)target;
  const Value *value = node_input(node, slot);
  if (!packs_nibbles(node, slot)) {
    cuda_pack(value, stored_order(node, slot), out);
    return;
  }
  const PoolMark mark = pool_mark(cx);
  const int64_t count = value_bytes(value);
  uint8_t *codes = NEW_ARRAY(cx, uint8_t, count), *pairs = out;
  cuda_pack(value, stored_order(node, slot), codes);
  for (int64_t i = 0; i < count; i++) pairs[i / 2] |= (uint8_t)(codes[i] << i % 2 * 4);
  pool_rewind(cx, mark);
}

Operand narrow_stored(const Step *step, int slot) {
  const Node *node = step->node;
  Operand operand = step->inputs[slot];
  if (step->needs.inputs[slot].packing) operand = cuda_packed(&operand, stored_order(node, slot));
  if (slot == NARROW_WEIGHTS && !is_conv(node) && narrow_stored_bits(node) == 4) {
    const Shape x = node_input(node, NARROW_X)->shape;
    operand.layout.shape.dims[0] = x.dims[x.rank - 1];
    operand.layout.strides[0] = 1;
    operand.layout.strides[1] = extent_mul(operand.layout.strides[1], 2);
  }
  return operand;
}
