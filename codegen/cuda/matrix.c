// The CUDA kernel for matrix products.
#include "codegen/cuda/kernels.h"

// What NVIDIA advises for cuBLAS on Hopper and later, and on the cards before.
enum { ADVISED_WORKSPACE = 32 << 20, MODEST_WORKSPACE = 4 << 20 };

static bool matmul_accepts(const Target *target, const Node *node) {
  (void)target;
  return cuda_takes_operands(node) && cuda_takes_batch(node_output(node, 0)->shape) &&
         kernels_take_activation(node->as.matmul.activation);
}

// A deep product with few tiles leaves most of a card idle unless cuBLASLt splits its depth. With
// room it keeps each part's sums apart. With just a counter for each tile, it adds them in place.
void cuda_need_product_workspace(const Target *target, Extent rows, Extent columns, Extent depth,
                                 KernelNeeds *out) {
  enum { MOST_SPLITS = 16, DEEP = 512, TILE = 128 * 128, ENOUGH_TILES = 128, COUNTERS = 16 << 10 };
  if (extent_largest(rows) <= AC_THIN_ROWS || !cuda_details(target)->allows_cublas) return;
  const Extent count = extent_mul(rows, columns);
  const int64_t sums = extent_largest(count) * (int64_t)sizeof(float);
  if (extent_largest(depth) >= DEEP && extent_least(count) < (int64_t)ENOUGH_TILES * TILE)
    out->least_workspace = min_i64(COUNTERS, sums / 16);
  out->preferred_workspace =
      min_i64(MOST_SPLITS * sums, target->spends_workspace ? ADVISED_WORKSPACE : MODEST_WORKSPACE);
}

static void matmul_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx;
  for (int slot = 0; slot < MATMUL_INPUTS; slot++)
    out->inputs[slot] = cuda_unit_among_last(node_input(node, slot), slot <= MATMUL_B ? 2 : 1);
  out->inputs[MATMUL_RESIDUAL].overwritable = cuda_is_read_once(node, MATMUL_RESIDUAL);
  out->outputs[0] = cuda_unit_among_last(node_output(node, 0), 1);
  cuda_need_packed(node, MATMUL_B, CUDA_BY_COLUMNS, out);
  Shape a = node_input(node, MATMUL_A)->shape, y = node_output(node, 0)->shape;
  cuda_need_product_workspace(target, shape_count_of(y, ~axis_bit(y.rank - 1)), y.dims[y.rank - 1],
                              a.dims[a.rank - 1], out);
}

// A constant is stored with its depth innermost, which tensor cores and thin products both want.
void cuda_pack_columns(Context *cx, const Target *target, const Node *node, int slot, void *out) {
  (void)cx, (void)target;
  const Value *value = node_input(node, slot);
  cuda_pack(value, cuda_order_columns(value->shape.rank), out);
}

// A batch that shares one b is just more rows, where its matrices lie one after another.
static void fold_batch_into_rows(CudaProduct *product) {
  enum { BATCH = AC_CUDA_ROW - 1 };
  CudaTensor *tensors[] = {&product->a, &product->y, &product->residual};
  const int count = cuda_present(&product->residual) ? 3 : 2;
  const Extent rows = product->y.extents[AC_CUDA_ROW];
  if (product->y.extents[BATCH] == 1 || product->b.strides[BATCH] != 0) return;
  for (int i = 0; i < count && rows > 1; i++)
    if (tensors[i]->strides[BATCH] != extent_mul(rows, tensors[i]->strides[AC_CUDA_ROW])) return;
  for (int i = 0; i < count; i++) {
    CudaTensor *tensor = tensors[i];
    if (rows == 1) tensor->strides[AC_CUDA_ROW] = tensor->strides[BATCH];
    tensor->extents[AC_CUDA_ROW] = extent_mul(rows, tensor->extents[BATCH]);
    tensor->extents[BATCH] = 1;
    tensor->strides[BATCH] = 0;
  }
  product->b.extents[BATCH] = 1;
}

// Whether ac_cuda_is_thin holds in every run.
static bool is_always_thin(const CudaProduct *product) {
  return extent_largest(cuda_count(&product->y, AC_CUDA_ROW)) == 1 &&
         extent_largest(product->y.extents[AC_CUDA_ROW]) <= AC_THIN_ROWS &&
         product->b.strides[AC_CUDA_ROW] == 1;
}

void cuda_emit_product(Emitter *e, const Step *step, const CudaProduct *product) {
  Fields fields = cuda_fields(e, step);
  cuda_print_product(&fields, product);
  const char *name = fields_end(&fields, "AcCudaProduct");
  if (!is_always_thin(product))
    cuda_prepare(e, step, LIBRARY_CUBLAS, "ac_cuda_prepare_matmul", name, 0);
  emit_call(e, "%s)", cuda_open_call(e, step, "ac_cuda_matmul", name, MATMUL_INPUTS));
}

static void matmul_emit(Emitter *e, const Step *step) {
  const Operand *inputs = step->inputs, *b = &inputs[MATMUL_B];
  CudaProduct product = {.type = cuda_type(step->node),
                         .bias = cuda_tensor(e->cx, &inputs[MATMUL_BIAS]),
                         .in_place = cuda_same_place(&inputs[MATMUL_RESIDUAL], step->outputs),
                         .activation = kernel_activation(step->node->as.matmul.activation)};
  Operand operands[] = {step->outputs[0], inputs[MATMUL_A],
                        cuda_packed(b, cuda_order_columns(b->value->shape.rank)),
                        inputs[MATMUL_RESIDUAL]};
  CudaTensor *tensors[] = {&product.y, &product.a, &product.b, &product.residual};
  cuda_matrices(e->cx, operands, tensors, COUNT_OF(operands));
  fold_batch_into_rows(&product);
  cuda_emit_product(e, step, &product);
}

const Kernel cuda_matmul_kernel = {"cuda_matmul", PRIM_MATMUL,       matmul_accepts,
                                   matmul_needs,  cuda_pack_columns, matmul_emit};
