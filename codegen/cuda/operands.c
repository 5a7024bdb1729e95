// Which operands the CUDA kernels take, and how they are described to them.
#include "codegen/cuda/kernels.h"

static bool sizes_fit(Values values) {
  for (int i = 0; i < values.count; i++) {
    int64_t count = values.items[i] ? shape_largest_count(values.items[i]->shape) : 1;
    if (count == 0 || count > CUDA_MAX_ELEMENTS) return false;
  }
  return true;
}

bool cuda_takes_sizes(const Node *node) {
  return sizes_fit(node->inputs) && sizes_fit(node->outputs);
}

bool cuda_takes_operands(const Node *node) {
  DType type = node_output(node, 0)->type;
  return (type == TYPE_F32 || dtype_is_half(type)) && node_input(node, 0)->type == type &&
         cuda_takes_sizes(node);
}

bool cuda_takes_gradient(const Node *node) {
  return node_input(node, 0)->type == TYPE_F32 && cuda_takes_sizes(node);
}

bool cuda_takes_batch(Shape result) {
  int axes = 0;
  for (int axis = 0; axis < result.rank - 2; axis++) axes += result.dims[axis] > 1;
  return axes <= AC_CUDA_ROW;
}

bool cuda_is_read_once(const Node *node, int slot) {
  for (int other = 0; other < node->inputs.count; other++)
    if (other != slot && node_input(node, other) == node_input(node, slot)) return false;
  return true;
}

OperandNeeds cuda_unit_among_last(const Value *value, int count) {
  int rank = value ? value->shape.rank : count;
  return (OperandNeeds){.unit_axes = axes_between(rank - count, rank)};
}

Shape cuda_order_columns(int rank) {
  Shape order = permutation_identity(rank);
  order.dims[rank - 2] = rank - 1;
  order.dims[rank - 1] = rank - 2;
  return order;
}

void cuda_need_packed(const Node *node, int slot, const char *packing, KernelNeeds *needs) {
  const Value *value = node_input(node, slot);
  if (value && value->constant)
    needs->inputs[slot] = (OperandNeeds){.packing = packing, .packed_bytes = value_bytes(value)};
}

void cuda_pack(const Value *constant, Shape order, void *out) {
  Tensor packed = {constant->type, layout_ordered(constant->shape, order), out};
  tensor_copy(&packed, constant->constant);
}

Operand cuda_packed(const Operand *operand, Shape order) {
  Operand packed = *operand;
  if (operand->value && operand->value->constant)
    packed.layout = layout_ordered(operand->value->shape, order);
  return packed;
}

arenac_element_type cuda_type(const Node *node) {
  return (arenac_element_type)node_output(node, 0)->type;
}

// What is left of an alignment after a move by any multiple of `bytes`.
static int realign(int alignment, Extent bytes) {
  while (!extent_divides(alignment, bytes, NULL)) alignment /= 2;
  return alignment;
}

static Extent first_byte(const Operand *operand) {
  return extent_mul_add(operand->layout.offset, dtype_size(operand->value->type),
                        operand->buffer->offset);
}

int cuda_alignment(const Operand *operand) {
  if (!operand->buffer) return 0;
  int size = dtype_size(operand->value->type);
  int alignment = realign(AC_CUDA_ALIGNMENT, first_byte(operand));
  for (const Advance *advance = operand->advance; advance; advance = advance->next)
    alignment = realign(alignment, extent_mul(advance->stride, size));
  return alignment;
}

static Extent advance_at(const Operand *operand, int depth) {
  Extent stride = 0;
  for (const Advance *advance = operand->advance; advance; advance = advance->next)
    if (advance->depth == depth) stride = extent_add(stride, advance->stride);
  return stride;
}

static bool follows(const Operand *operand, const Operand *leader) {
  for (const Advance *advance = leader->advance; advance; advance = advance->next)
    if (advance_at(operand, advance->depth) != advance_at(leader, advance->depth)) return false;
  return true;
}

bool cuda_same_place(const Operand *a, const Operand *b) {
  if (!a->buffer || !b->buffer || !follows(a, b) || !follows(b, a)) return false;
  return a->buffer->space == b->buffer->space && first_byte(a) == first_byte(b);
}

Extent cuda_count(const CudaTensor *tensor, int end_axis) {
  Extent count = 1;
  for (int axis = 0; axis < end_axis; axis++) count = extent_mul(count, tensor->extents[axis]);
  return count;
}

static int64_t largest_span(const Layout *layout) {
  Extent first, end;
  layout_span(layout, &first, &end);
  return extent_largest(extent_sub(end, first));
}

CudaTensor cuda_tensor(Context *cx, const Operand *operand) {
  CudaTensor tensor = {.extents = {1, 1, 1, 1, 1}, .alignment = cuda_alignment(operand)};
  if (!operand->buffer) return tensor;
  const Layout *layout = &operand->layout;
  if (largest_span(layout) > INT32_MAX)
    fail(cx, "'%s' is spread over 2^31 elements or more, which CUDA kernels cannot address",
         quote_for_terminal(cx, value_name(operand->value)));
  for (int axis = 0, at = AC_CUDA_AXES - layout->shape.rank; at < AC_CUDA_AXES; axis++, at++) {
    tensor.extents[at] = layout->shape.dims[axis];
    tensor.strides[at] = tensor.extents[at] > 1 ? layout->strides[axis] : 0;
  }
  return tensor;
}

// Whether `axis` can join the one before it in every operand.
static bool can_merge(const Operand *operands, int count, int axis) {
  for (int i = 0; i < count; i++) {
    const Layout *layout = &operands[i].layout;
    if (operands[i].buffer && layout->shape.dims[axis - 1] > 1 && layout->shape.dims[axis] > 1 &&
        layout->strides[axis - 1] != extent_mul(layout->strides[axis], layout->shape.dims[axis]))
      return false;
  }
  return true;
}

static void merge_axis(Layout *layout, int axis) {
  if (layout->shape.dims[axis] > 1) layout->strides[axis - 1] = layout->strides[axis];
  layout->shape.dims[axis - 1] = extent_mul(layout->shape.dims[axis - 1], layout->shape.dims[axis]);
  layout->shape.rank--;
  for (; axis < layout->shape.rank; axis++) {
    layout->shape.dims[axis] = layout->shape.dims[axis + 1];
    layout->strides[axis] = layout->strides[axis + 1];
  }
}

void cuda_matrices(Context *cx, const Operand *operands, CudaTensor *const *out_tensors,
                   int count) {
  Operand *merged = pool_copy(cx, operands, count, sizeof *operands);
  Shape batch = shape_range(operands->layout.shape, 0, operands->layout.shape.rank - 2);
  for (int i = 0; i < count; i++) {
    if (!merged[i].buffer) continue;
    Shape own = merged[i].layout.shape;
    Shape whole = shape_join(cx, batch, shape_range(own, own.rank - 2, own.rank));
    merged[i].layout = layout_broadcast(&merged[i].layout, whole);
  }
  for (int axis = batch.rank - 1; axis > 0; axis--) {
    if (!can_merge(merged, count, axis)) continue;
    for (int i = 0; i < count; i++)
      if (merged[i].buffer) merge_axis(&merged[i].layout, axis);
  }
  for (int i = 0; i < count; i++) *out_tensors[i] = cuda_tensor(cx, &merged[i]);
}
