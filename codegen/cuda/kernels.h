// The CUDA back end's kernel rows, and what they share: turning a step's operands into the
// descriptions of runtime/cuda/steps.h, and those into source text.
#pragma once

#include "codegen/emit.h"
#include "runtime/cuda/gradient_steps.h"

extern const Kernel cuda_depthwise_kernel, cuda_conv_kernel, cuda_pool_kernel, cuda_matmul_kernel;
extern const Kernel cuda_softmax_kernel, cuda_normalize_kernel, cuda_attention_kernel;
extern const Kernel cuda_recurrent_kernel, cuda_reduce_kernel, cuda_scan_kernel, cuda_sort_kernel;
extern const Kernel cuda_scatter_kernel, cuda_weight_gradient_kernel, cuda_filter_gradient_kernel;
extern const Kernel cuda_channel_sums_kernel, cuda_unpool_kernel, cuda_norm_gradient_kernel;
extern const Kernel cuda_attention_gradient_kernel, cuda_unwind_kernel, cuda_map_kernel;
extern const Kernel cuda_lookup_kernel;

typedef struct CudnnProbe CudnnProbe;

// Target.details.
typedef struct {
  bool allows_cudnn, allows_cublas;
  CudnnProbe *probe; // NULL unless workspace is worth asking about and cuDNN can be asked
} CudaDetails;

static inline const CudaDetails *cuda_details(const Target *target) { return target->details; }

// Which nodes the kernels take

// Kernels index with int, and this leaves room to step past an end. Loop nests take the rest.
enum { CUDA_MAX_ELEMENTS = 1 << 30 };

// Whether no operand is always empty or ever huge.
bool cuda_takes_sizes(const Node *node);
// The same, and whether the result is of a float type that the kernels know.
bool cuda_takes_operands(const Node *node);
// The same for the steps that only training has, whose first input is float32.
bool cuda_takes_gradient(const Node *node);
// Whether the axes before the last two fit the three of an AcCudaTensor.
bool cuda_takes_batch(Shape result);
bool cuda_is_read_once(const Node *node, int slot);
// One of the last `count` axes has no gaps.
OperandNeeds cuda_unit_among_last(const Value *value, int count);

// Constants are stored with their axes in the `order` that a kernel likes, outermost first.

#define CUDA_BY_COLUMNS "by columns"
Shape cuda_order_columns(int rank); // of matrices under that packing
// Asks for a constant to be packed under the name `packing`. Any other input is left alone.
void cuda_need_packed(const Node *node, int slot, const char *packing, KernelNeeds *needs);
void cuda_pack(const Value *constant, Shape order, void *out);
void cuda_pack_columns(Context *cx, const Target *target, const Node *node, int slot, void *out);
// The operand with the layout that it has after cuda_need_packed.
Operand cuda_packed(const Operand *operand, Shape order);

// Descriptions. These are those of steps.h, with extents in place of the numbers that may vary.

typedef struct {
  Extent extents[AC_CUDA_AXES], strides[AC_CUDA_AXES];
  int alignment; // in every run; 0 if the operand is absent
} CudaTensor;

typedef struct {
  arenac_element_type type;
  CudaTensor a, b, bias, residual, y;
  bool in_place;
  AcActivation activation;
} CudaProduct;

typedef struct {
  CudaProduct product;
  Window window; // with all of AC_CUDA_SPATIAL axes
  int groups;
  bool transposed, is_weight_gradient;
} CudaConv;

static inline bool cuda_present(const CudaTensor *tensor) { return tensor->alignment != 0; }
Extent cuda_count(const CudaTensor *tensor, int end_axis); // of the extents before that axis

arenac_element_type cuda_type(const Node *node);
int cuda_alignment(const Operand *operand); // in every run and on every trip; 0 if it is absent
bool cuda_same_place(const Operand *a, const Operand *b);
// With axes of extent 1 put before the operand's own.
CudaTensor cuda_tensor(Context *cx, const Operand *operand);
// Batches of matrices, broadcast to the first one's batch, and merged into as few axes as will do.
void cuda_matrices(Context *cx, const Operand *operands, CudaTensor *const *out_tensors, int count);

// Source text. The fields of a description are printed in the order of their declaration.

#define CUDA_GRADIENT_HEADER "runtime/cuda/gradient_steps.h"
Fields cuda_fields(Emitter *e, const Step *step);
Fields cuda_gradient_fields(Emitter *e, const Step *step); // of a step in that header
const char *cuda_int(Emitter *e, Extent extent);           // as an int
const char *cuda_type_name(arenac_element_type type);
void cuda_print_type(Fields *fields, arenac_element_type type);
void cuda_print_tensor(Fields *fields, const char *name, const CudaTensor *tensor);
void cuda_print_operand(Fields *fields, const char *name, Operand operand); // by cuda_tensor
void cuda_print_cell(Fields *fields, Cell cell);
void cuda_print_activation(Fields *fields, const char *name, AcActivation activation);
void cuda_print_product(Fields *fields, const CudaProduct *product);
void cuda_print_window(Fields *fields, const Window *window);
void cuda_print_conv(Fields *fields, const CudaConv *conv);
// "function(run, &description, inputs..., outputs...", with the first `input_count` inputs.
const char *cuda_open_call(Emitter *e, const Step *step, const char *function,
                           const char *description, int input_count);

void cuda_need_product_workspace(const Target *target, Extent rows, Extent columns, Extent depth,
                                 KernelNeeds *out);
// A whole step whose first inputs are the product's a, b, bias and residual.
void cuda_emit_product(Emitter *e, const Step *step, const CudaProduct *product);

typedef enum { LIBRARY_CUDNN, LIBRARY_CUBLAS } CudaLibrary;
// Has `function` choose the step's engines at start-up, unless the library is disabled. Where the
// description varies, those are for the largest sizes, and runs find the others. The step keeps the
// first `own_bytes` of its scratch for itself.
void cuda_prepare(Emitter *e, const Step *step, CudaLibrary library, const char *function,
                  const char *description, int64_t own_bytes);
