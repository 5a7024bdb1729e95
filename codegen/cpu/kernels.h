// The CPU's tuned kernels, and what their descriptions share.
#pragma once

#include "codegen/cpu/arch.h"
#include "codegen/emit.h"

extern const Kernel cpu_matmul, cpu_strassen, cpu_conv, cpu_winograd, cpu_depthwise, cpu_pool,
    cpu_softmax, cpu_normalize, cpu_attention, cpu_recurrent;
extern const Kernel cpu_transpose;
// For quantised and half-precision models. All the others take float32 only.
extern const Kernel cpu_lookup;
extern const Kernel cpu_integer_matmul, cpu_integer_conv, cpu_integer_depthwise, cpu_byte_pool,
    cpu_byte_sum, cpu_narrow_matmul, cpu_narrow_conv, cpu_narrow_winograd, cpu_narrow_recurrent;
// For training convolutional networks.
extern const Kernel cpu_conv_unpacked, cpu_depthwise_unpacked, cpu_winograd_unpacked,
    cpu_weight_gradient, cpu_depthwise_gradient, cpu_winograd_gradient, cpu_channel_sums,
    cpu_pool_taps, cpu_unpool;
// For training everything else.
extern const Kernel cpu_unpacked_matmul, cpu_normalize_gradient, cpu_attention_gradient,
    cpu_recurrent_gradient;

enum { CPU_SPAN = 64 }; // AC_SPAN of runtime/cpu/operands.h

static inline const CpuArch *cpu_arch(const Target *target) { return target->details; }
static inline int64_t cpu_panel(const CpuArch *arch) {
  return (int64_t)arch->lanes * arch->panel_vectors;
}

// Whether the first output is float32, and no operand is always empty. A step whose outputs are all
// empty in a run is skipped, but an input may be empty all the same.
bool cpu_takes_operands(const Node *node);
static inline Axes last_axis_of(const Value *value) {
  return value && value->shape.rank ? axis_bit(value->shape.rank - 1) : 0;
}

// Packing weights (panels.c), into the panels that runtime/cpu/operands.h describes.

typedef struct {
  const CpuArch *arch;
  int64_t rows, columns;
} Panels;

// Some rows of a matrix, as they lie in a tensor.
typedef struct {
  const Tensor *tensor;
  int64_t offset, row_stride, column_stride;
  int64_t first_row, rows;
} PanelSource;

// The whole matrix that the axes from `row_axis` on make.
PanelSource panel_source(const Tensor *tensor, int row_axis);
int64_t panels_elements(Context *cx, Panels panels);
void panels_fill(Panels panels, PanelSource source, void *zeroed_out); // in the source's type

// Writing a kernel's parameters (fields.c).

// fields_begin, with a check that the source is compiled for the target's vectors.
Fields cpu_fields(Emitter *e, const Step *step, const char *runtime_header);
static inline const char *field_value(const Fields *fields, Extent extent) {
  return emit_argument(fields->emitter, extent);
}
// Of the outputs and then of so many first inputs, with commas between.
const char *operand_addresses(Emitter *e, const Step *step, int inputs);
void fields_activation(Fields *fields, const char *name, Activation activation);
// The strides of an operand's last two axes, unless it is absent.
void fields_matrix(Fields *fields, const char *name, const Layout *layout);

// 0 for an axis of extent 1, and for an absent operand's layout.
Extent stride_of(const Layout *layout, int axis);
// The same, but 1 for an axis of extent 1, since kernels are quickest along such an axis.
Extent inner_stride_of(const Layout *layout, int axis);

// The leading axes of a step, with those merged that all its operands cross evenly.
enum { BATCH_OPERANDS = 5 };
typedef struct {
  Extent extent, strides[BATCH_OPERANDS];
} BatchAxis;

typedef struct {
  int operand_count, rank;
  BatchAxis axes[MAX_RANK];
} Batch;

// The first `rank` axes of layouts[0]. The others broadcast to it; an absent one has rank 0.
Batch batch_of(const Layout *layouts, int count, int rank);
// Whether `outer` carries on where `inner` ends, in every operand.
bool batch_axis_continues(const BatchAxis *outer, const BatchAxis *inner);
void fields_batch(Fields *fields, const char *name, const Batch *batch);

// A matrix product's step (matmul.c). Its rows take in as much of the batch as they can.
enum { PRODUCT_C, PRODUCT_A, PRODUCT_B, PRODUCT_RESIDUAL, PRODUCT_OPERANDS };
typedef struct {
  Layout layouts[PRODUCT_OPERANDS];
  Batch batch;
  BatchAxis rows;
  Extent depth, columns;
} MatmulShape;

bool matmul_packs(const Target *target, const Value *b); // whether cpu_matmul puts it in panels
MatmulShape matmul_shape(Emitter *e, const Step *step);
const char *define_matmul(Emitter *e, const Step *step, const char *runtime_header); // an AcMatmul
