// Which products of codes go to cuBLASLt. It needs a launch before it and one after, and its rows
// and int32 sums pass through memory, so only a large and deep product gains.
#include "codegen/cuda/narrow.h"

enum { LEAST_MACS = 1 << 29, LEAST_ROWS = 128, LEAST_MACS_A_BYTE = 48 };

// Whether it is one matrix of int8, of fixed sizes.
static bool has_plain_weights(const Node *node) {
  const Value *weights = node_input(node, NARROW_WEIGHTS);
  if (weights->type != TYPE_I8 || shape_varies(weights->shape)) return false;
  if (node->primitive == PRIM_NARROW_CONV)
    return node->as.conv.groups == 1 && !node->as.conv.transposed;
  return shape_count_of(weights->shape, axes_between(0, weights->shape.rank - 2)) == 1;
}

CublasUse narrow_cublas_use(const Target *target, const Node *node) {
  if (!cuda_details(target)->allows_cublas || !dtype_is_byte(node_input(node, NARROW_X)->type) ||
      !has_plain_weights(node))
    return (CublasUse){0};
  const Shape weights = node_input(node, NARROW_WEIGHTS)->shape, y = node_output(node, 0)->shape;
  const bool is_conv = node->primitive == PRIM_NARROW_CONV;
  const int64_t inputs = shape_number(&weights, is_conv ? CHANNEL_AXIS : weights.rank - 2);
  const int64_t columns = shape_number(&weights, is_conv ? 0 : weights.rank - 1);
  const int64_t row_macs = shape_largest_count(weights), depth = row_macs / columns;
  const int64_t rows = shape_largest_count(y) / columns;
  const int64_t row_bytes = 2 * (depth + columns * (int64_t)sizeof(int32_t)); // written, then read
  const int64_t least_rows = max_i64(LEAST_ROWS, ceil_div(LEAST_MACS, row_macs));
  if (inputs % AC_CUDA_CUBLAS_DEPTH || columns % AC_CUDA_CUBLAS_COLUMNS || rows < least_rows ||
      row_macs < LEAST_MACS_A_BYTE * row_bytes || rows * depth > CUDA_MAX_ELEMENTS)
    return (CublasUse){0};
  return (CublasUse){(int)least_rows, ac_cuda_narrow_space(rows, depth, columns).end};
}
