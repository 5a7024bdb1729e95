// cudnnBackendExecute: reads a plan's graph out of its descriptors, binds the variant pack's
// addresses, checks them, and queues the whole as one piece of work.
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/emulator/descriptor.h"
#include "runtime/emulator/footprint.h"
#include "runtime/emulator/hooks.h"
#include "runtime/emulator/operation.h"
#include "runtime/emulator/stream.h"

enum { MAX_OPERATIONS = 8, MAX_TENSORS = 3 * MAX_OPERATIONS, NO_TENSOR = -1 };

typedef struct {
  AcEmuTensor view;
  int64_t id, alignment;
  bool is_virtual, is_written;
  bool is_gathered; // read by a convolution, rather than element by element
} Tensor;

typedef struct {
  int first, second, output; // indices of tensors
  bool is_convolution;
  AcEmuConvolution convolution;
  AcEmuPointwise pointwise;
} Operation;

typedef struct {
  const AcEmuDescriptor *plan;
  Tensor tensors[MAX_TENSORS];
  Operation operations[MAX_OPERATIONS];
  int tensor_count, operation_count;
  void *workspace;
  size_t workspace_size;
  const char *unsupported; // the first thing that is not emulated
} Program;

// Reading descriptors, which cuDNN has already validated

static const void *values_of(const AcEmuDescriptor *d, cudnnBackendAttributeName_t name) {
  const AcEmuAttribute *attribute = ac_emu_attribute(d, name);
  return attribute ? attribute->values : NULL;
}

static const AcEmuDescriptor *nested(const AcEmuDescriptor *d, cudnnBackendAttributeName_t name) {
  const AcEmuDescriptor *const *value = values_of(d, name);
  return value ? *value : NULL;
}

// An integer, a boolean or an enumeration; zero if it was not set.
static int64_t integer(const AcEmuDescriptor *d, cudnnBackendAttributeName_t name) {
  const AcEmuAttribute *attribute = ac_emu_attribute(d, name);
  if (!attribute) return 0;
  const void *value = attribute->values;
  return attribute->type == CUDNN_TYPE_INT64     ? *(const int64_t *)value
         : attribute->type == CUDNN_TYPE_BOOLEAN ? *(const bool *)value
                                                 : *(const int *)value;
}

static float number(const AcEmuDescriptor *d, cudnnBackendAttributeName_t name, float usual) {
  const AcEmuAttribute *attribute = ac_emu_attribute(d, name);
  if (!attribute) return usual;
  const void *value = attribute->values;
  return attribute->type == CUDNN_TYPE_DOUBLE ? (float)*(const double *)value
                                              : *(const float *)value;
}

// Pads at the front, from `count` spatial dimensions to all three.
static void spatial(int64_t *out_values, const int64_t *values, int64_t count, int64_t missing) {
  for (int64_t s = 0, at = count - AC_EMU_SPATIAL; s < AC_EMU_SPATIAL; s++, at++)
    out_values[s] = at < 0 ? missing : values[at];
}

static void channels_last(int64_t *out_values, const int64_t *values, int64_t rank) {
  out_values[0] = values[0];
  spatial(out_values + 1, values + 2, rank - 2, 1);
  out_values[AC_EMU_CHANNEL] = values[1];
}

static void view_read(Program *program, const AcEmuDescriptor *d, AcEmuTensor *out_view) {
  int64_t rank = ac_emu_attribute(d, CUDNN_ATTR_TENSOR_DIMENSIONS)->count;
  if (rank < 3 || rank > AC_EMU_RANK || integer(d, CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    program->unsupported = "a tensor of this rank, or passed by value,";
    return;
  }
  channels_last(out_view->dims, values_of(d, CUDNN_ATTR_TENSOR_DIMENSIONS), rank);
  channels_last(out_view->strides, values_of(d, CUDNN_ATTR_TENSOR_STRIDES), rank);
  switch (integer(d, CUDNN_ATTR_TENSOR_DATA_TYPE)) {
  case CUDNN_DATA_FLOAT: out_view->type = AC_EMU_FLOAT; break;
  case CUDNN_DATA_HALF: out_view->type = AC_EMU_HALF; break;
  case CUDNN_DATA_BFLOAT16: out_view->type = AC_EMU_BFLOAT; break;
  default: program->unsupported = "a tensor of this type";
  }
}

static int tensor_read(Program *program, const AcEmuDescriptor *operation,
                       cudnnBackendAttributeName_t name) {
  const AcEmuDescriptor *d = nested(operation, name);
  if (!d) return NO_TENSOR;
  int64_t id = integer(d, CUDNN_ATTR_TENSOR_UNIQUE_ID);
  for (int t = 0; t < program->tensor_count; t++)
    if (program->tensors[t].id == id) return t;
  Tensor *tensor = &program->tensors[program->tensor_count];
  tensor->id = id;
  tensor->alignment = integer(d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  tensor->is_virtual = integer(d, CUDNN_ATTR_TENSOR_IS_VIRTUAL);
  view_read(program, d, &tensor->view);
  return program->tensor_count++;
}

typedef struct {
  cudnnBackendAttributeName_t geometry, first, second, output, alpha, beta;
} ConvolutionNames;

#define NAME(prefix, part) CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##part
#define NAMES(prefix, first, second, output)                                                       \
  {                                                                                                \
    NAME(prefix, CONV_DESC), NAME(prefix, first), NAME(prefix, second), NAME(prefix, output),      \
        NAME(prefix, ALPHA), NAME(prefix, BETA)                                                    \
  }
static const ConvolutionNames convolution_names[] = {
    [AC_EMU_TO_RESPONSES] = NAMES(FORWARD, X, W, Y),
    [AC_EMU_TO_IMAGE] = NAMES(BWD_DATA, DY, W, DX),
    [AC_EMU_TO_FILTER] = NAMES(BWD_FILTER, X, DY, DW),
};
#undef NAMES
#undef NAME

static Operation convolution_read(Program *program, const AcEmuDescriptor *d,
                                  AcEmuDirection direction, bool as_tf32) {
  const ConvolutionNames *names = &convolution_names[direction];
  const AcEmuDescriptor *geometry = nested(d, names->geometry);
  AcEmuConvolution c = {
      .direction = direction,
      .as_tf32 = as_tf32,
      .flips_filter = integer(geometry, CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CONVOLUTION,
      .alpha = number(d, names->alpha, 1),
      .beta = number(d, names->beta, 0),
  };
  int64_t rank = integer(geometry, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  spatial(c.strides, values_of(geometry, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), rank, 1);
  spatial(c.dilations, values_of(geometry, CUDNN_ATTR_CONVOLUTION_DILATIONS), rank, 1);
  spatial(c.pads_before, values_of(geometry, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), rank, 0);
  Operation operation = {.is_convolution = true, .convolution = c};
  operation.first = tensor_read(program, d, names->first);
  operation.second = tensor_read(program, d, names->second);
  operation.output = tensor_read(program, d, names->output);
  program->tensors[operation.first].is_gathered = true;
  program->tensors[operation.second].is_gathered = true;
  return operation;
}

static Operation pointwise_read(Program *program, const AcEmuDescriptor *d) {
  const AcEmuDescriptor *function = nested(d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  AcEmuPointwise p = {
      .mode = (cudnnPointwiseMode_t)integer(function, CUDNN_ATTR_POINTWISE_MODE),
      .x_scale = number(d, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1),
      .b_scale = number(d, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1),
      .lower_clip = number(function, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, 0),
      .upper_clip = number(function, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, FLT_MAX),
      .lower_slope = number(function, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, 0),
      .swish_beta = number(function, CUDNN_ATTR_POINTWISE_SWISH_BETA, 1),
  };
  if (!ac_emu_pointwise_is_known(p.mode)) program->unsupported = "this pointwise mode";
  Operation operation = {.pointwise = p};
  operation.first = tensor_read(program, d, CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
  operation.second = tensor_read(program, d, CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
  operation.output = tensor_read(program, d, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  return operation;
}

static bool is_available(const Program *program, int t) {
  return t == NO_TENSOR || !program->tensors[t].is_virtual || program->tensors[t].is_written;
}

static void operation_add(Program *program, const AcEmuDescriptor *d, bool as_tf32) {
  Operation operation;
  switch (d->type) {
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
    operation = convolution_read(program, d, AC_EMU_TO_RESPONSES, as_tf32);
    break;
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
    operation = convolution_read(program, d, AC_EMU_TO_IMAGE, as_tf32);
    break;
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
    operation = convolution_read(program, d, AC_EMU_TO_FILTER, as_tf32);
    break;
  case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: operation = pointwise_read(program, d); break;
  default: program->unsupported = "this kind of operation"; return;
  }
  if (program->unsupported) return;
  if (!is_available(program, operation.first) || !is_available(program, operation.second))
    program->unsupported = "a graph whose operations are out of order";
  program->tensors[operation.output].is_written = true;
  program->operations[program->operation_count++] = operation;
}

static void program_read(Program *program, const AcEmuDescriptor *plan) {
  const AcEmuAttribute *list = ac_emu_attribute(plan->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const AcEmuDescriptor *const *operations = (const void *)list->values;
  if (list->count > MAX_OPERATIONS) program->unsupported = "so large a graph";
  for (int64_t i = 0; i < list->count && !program->unsupported; i++)
    operation_add(program, operations[i], plan->uses_tensor_cores);
  program->workspace_size = (size_t)integer(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
}

// Binding and checking addresses. One that the pack lacks stays NULL, and fails the checks.

static void program_bind(Program *program, const AcEmuDescriptor *pack) {
  const AcEmuAttribute *list = ac_emu_attribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const int64_t *ids = (const void *)list->values;
  void *const *addresses = values_of(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  for (Tensor *tensor = program->tensors; tensor < program->tensors + program->tensor_count;
       tensor++)
    for (int64_t i = 0; i < list->count; i++)
      if (ids[i] == tensor->id) tensor->view.data = addresses[i];
  void *const *workspace = values_of(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  program->workspace = workspace ? *workspace : NULL;
}

static cudaError_t output_check(const Program *program, const Tensor *output) {
  AC_EMU_TRY(ac_emu_check_output(&output->view, "cuDNN's output"));
  for (const Tensor *t = program->tensors; t < program->tensors + program->tensor_count; t++)
    if (t != output && !t->is_virtual)
      AC_EMU_TRY(ac_emu_check_apart(&output->view, &t->view, !t->is_gathered, "cuDNN's input"));
  return cudaSuccess;
}

static cudaError_t program_check(const Program *program) {
  if (program->workspace_size && (uintptr_t)program->workspace % 16)
    return ac_emu_fault(cudaErrorMisalignedAddress, "cuDNN's workspace is misaligned");
  for (const Tensor *t = program->tensors; t < program->tensors + program->tensor_count; t++) {
    if (t->is_virtual) continue;
    AC_EMU_TRY(ac_emu_check_operand(&t->view, (size_t)t->alignment, "a cuDNN tensor"));
    AC_EMU_TRY(ac_emu_check_workspace(program->workspace, program->workspace_size, &t->view));
    if (t->is_written) AC_EMU_TRY(output_check(program, t));
  }
  return cudaSuccess;
}

// Running

static void program_run(const void *payload) {
  const Program *program = payload;
  if (!program->plan->real) {
    ac_emu_fault(cudaErrorIllegalAddress, "a cuDNN plan was destroyed before its work had run");
    return;
  }
  AcEmuTensor views[MAX_TENSORS] = {0};
  for (int t = 0; t < program->tensor_count; t++) {
    const AcEmuTensor *view = &program->tensors[t].view;
    views[t] = *view;
    if (!program->tensors[t].is_virtual) continue;
    void *room = ac_emu_allocate(ac_emu_count(AC_EMU_RANK, view->dims) * sizeof(float));
    views[t] = ac_emu_tensor_dense(room, view->type, view->dims);
  }
  ac_emu_scribble(program->workspace, program->workspace_size);
  for (int i = 0; i < program->operation_count; i++) {
    const Operation *o = &program->operations[i];
    const AcEmuTensor *second = o->second == NO_TENSOR ? NULL : &views[o->second];
    if (o->is_convolution)
      ac_emu_convolve(&o->convolution, &views[o->first], second, &views[o->output]);
    else
      ac_emu_pointwise(&o->pointwise, &views[o->first], second, &views[o->output]);
  }
  for (int t = 0; t < program->tensor_count; t++)
    if (program->tensors[t].is_virtual) free(views[t].data);
}

static bool is_usable(const AcEmuDescriptor *d, cudnnBackendDescriptorType_t type) {
  return d && d->real && d->is_final && d->type == type;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  if (!handle || !is_usable(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) ||
      !is_usable(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR))
    return CUDNN_STATUS_BAD_PARAM;
  Program program = {plan};
  program_read(&program, plan);
  if (program.unsupported) {
    ac_emu_say("cuDNN: %s is not emulated", program.unsupported);
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  if (ac_emu_misbehaves(AC_EMU_CUDNN_REFUSES_ALL) ||
      (ac_emu_misbehaves(AC_EMU_CUDNN_REFUSES_FUSED) && program.operation_count > 1))
    return CUDNN_STATUS_NOT_SUPPORTED;
  if (ac_emu_misbehaves(AC_EMU_CUDNN_SPOILS_CAPTURE) && ac_emu_forbid_capture("cuDNN"))
    return CUDNN_STATUS_EXECUTION_FAILED;
  program_bind(&program, pack);
  if (ac_emu_stream_check(handle->stream) || program_check(&program))
    return CUDNN_STATUS_EXECUTION_FAILED;
  static const char engines[256]; // the plans of one engine share its code
  ac_emu_load_code(&engines[((const AcEmuDescriptor *)plan)->engine % sizeof engines]);
  ac_emu_log_library_call("cuDNN");
  *(Program *)ac_emu_enqueue(handle->stream, program_run, sizeof program) = program;
  return CUDNN_STATUS_SUCCESS;
}
