// Describes a convolution to cuDNN and picks its engine. A transposed one is cuDNN's backward pass
// to the data, with our x as its dy, and the gradient of the weights is its pass to the filter.
#include "runtime/cuda/engines/cudnn_graph.h"

typedef cudnnBackendDescriptor_t Descriptor;

enum { MAX_OPERATIONS = 4, MAX_CANDIDATES = 128 };

// After a refusal every later call does nothing, so that a description reads as a plain list.
typedef struct {
  const AcCudnn *cudnn;
  const AcCudaConv *conv;
  AcCudnnPlan *plan; // owns the descriptors
  AcCudaCursor *cursor;
  bool refused;
  int first_axis; // of the spatial axes that cuDNN sees, which are two or three
  Descriptor operations[MAX_OPERATIONS];
  int operation_count;
} Builder;

static Descriptor create(Builder *b, cudnnBackendDescriptorType_t kind) {
  Descriptor descriptor = NULL;
  b->refused = b->refused || b->plan->owned_count == AC_CUDNN_DESCRIPTORS ||
               b->cudnn->create(kind, &descriptor) != CUDNN_STATUS_SUCCESS;
  if (!b->refused) b->plan->owned[b->plan->owned_count++] = descriptor;
  return descriptor;
}

static void release_from(const AcCudnn *cudnn, AcCudnnPlan *plan, int kept) {
  while (plan->owned_count > kept) cudnn->destroy(plan->owned[--plan->owned_count]);
}

static void set(Builder *b, Descriptor descriptor, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
  b->refused =
      b->refused || b->cudnn->set(descriptor, name, type, count, values) != CUDNN_STATUS_SUCCESS;
}
#define SET(descriptor, name, type, Type, value)                                                   \
  set(b, descriptor, CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1, &(Type){value})
#define LINK(descriptor, name, other) SET(descriptor, name, BACKEND_DESCRIPTOR, Descriptor, other)

// Returns how many values it got.
static int get(Builder *b, Descriptor descriptor, cudnnBackendAttributeName_t name,
               cudnnBackendAttributeType_t type, int capacity, void *out_values) {
  int64_t count = 0;
  b->refused = b->refused || b->cudnn->get(descriptor, name, type, capacity, &count, out_values) !=
                                 CUDNN_STATUS_SUCCESS;
  return b->refused ? 0 : count < capacity ? (int)count : capacity;
}

static Descriptor finalize(Builder *b, Descriptor descriptor) {
  b->refused = b->refused || b->cudnn->finalize(descriptor) != CUDNN_STATUS_SUCCESS;
  return descriptor;
}

// The graph

// cuDNN lists axes as N, C, spatial, and tells the layout from the strides, even of an axis of
// extent 1. A virtual tensor has no gaps, and a real one is offered only if it is channels-last.
static Descriptor describe_tensor(Builder *b, const AcCudaTensor *tensor, int64_t id) {
  static const cudnnDataType_t types[] = {[ARENAC_FLOAT32] = CUDNN_DATA_FLOAT,
                                          [ARENAC_FLOAT16] = CUDNN_DATA_HALF,
                                          [ARENAC_BFLOAT16] = CUDNN_DATA_BFLOAT16};
  bool is_virtual = id > AC_CUDNN_Y;
  int64_t extents[AC_CUDA_AXES], strides[AC_CUDA_AXES], span = 1;
  for (int axis = AC_CUDA_COLUMN; axis >= 0; axis--) {
    if (axis > 0 && axis <= b->first_axis) continue;
    int at = axis == AC_CUDA_COLUMN ? 1 : axis == 0 ? 0 : axis + 1 - b->first_axis;
    extents[at] = tensor->extents[axis];
    strides[at] = is_virtual || extents[at] == 1 ? span : tensor->strides[axis];
    b->refused |= strides[at] < span;
    span = strides[at] * extents[at];
  }
  int rank = AC_CUDA_AXES - b->first_axis;
  Descriptor descriptor = create(b, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  SET(descriptor, TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t,
      is_virtual ? CUDNN_DATA_FLOAT : types[b->conv->product.type]);
  set(b, descriptor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, extents);
  set(b, descriptor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, strides);
  SET(descriptor, TENSOR_UNIQUE_ID, INT64, int64_t, id);
  SET(descriptor, TENSOR_BYTE_ALIGNMENT, INT64, int64_t,
      is_virtual ? AC_CUDA_ALIGNMENT : tensor->alignment);
  SET(descriptor, TENSOR_IS_VIRTUAL, BOOLEAN, bool, is_virtual);
  return finalize(b, descriptor);
}

// The operand that has a pixel for each window.
static const AcCudaTensor *responses_of(const AcCudaConv *conv) {
  const AcCudaProduct *product = &conv->product;
  return conv->transposed ? &product->a : conv->is_weight_gradient ? &product->b : &product->y;
}

// The operand over which the windows slide.
static const AcCudaTensor *image_of(const AcCudaConv *conv) {
  return conv->transposed ? &conv->product.y : &conv->product.a;
}

// Any padding at the end that gives the same number of windows gives the same result. The most
// engines take the symmetric one. Negative if no padding that cuDNN takes will do.
static int64_t end_padding(const AcCudaConv *conv, int axis) {
  const AcCudaWindow *window = &conv->window;
  int64_t positions = image_of(conv)->extents[axis + 1];
  int64_t windows = responses_of(conv)->extents[axis + 1];
  int64_t stride = window->stride[axis], begin = window->pad_begin[axis];
  int64_t reach = (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
  int64_t least = (windows - 1) * stride + reach - begin - positions, most = least + stride - 1;
  return begin < least ? least : begin > most ? most : begin;
}

static Descriptor describe_window(Builder *b) {
  const AcCudaWindow *window = &b->conv->window;
  int64_t strides[AC_CUDA_SPATIAL], dilations[AC_CUDA_SPATIAL];
  int64_t begins[AC_CUDA_SPATIAL], ends[AC_CUDA_SPATIAL];
  int rank = AC_CUDA_SPATIAL - b->first_axis;
  for (int i = 0, axis = b->first_axis; i < rank; i++, axis++) {
    strides[i] = window->stride[axis];
    dilations[i] = window->dilation[axis];
    begins[i] = window->pad_begin[axis];
    ends[i] = end_padding(b->conv, axis);
    b->refused |= begins[i] < 0 || ends[i] < 0;
  }
  Descriptor descriptor = create(b, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  SET(descriptor, CONVOLUTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT);
  SET(descriptor, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, cudnnConvolutionMode_t,
      CUDNN_CROSS_CORRELATION);
  SET(descriptor, CONVOLUTION_SPATIAL_DIMS, INT64, int64_t, rank);
  set(b, descriptor, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, strides);
  set(b, descriptor, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, dilations);
  set(b, descriptor, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank, begins);
  set(b, descriptor, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank, ends);
  return finalize(b, descriptor);
}

// The result of the next operation: y if it is the last of `total`.
static Descriptor next_result(Builder *b, int total) {
  int ahead = total - 1 - b->operation_count;
  return describe_tensor(b, &b->conv->product.y, AC_CUDNN_Y + ahead);
}

// What cuDNN calls one kind of convolution and its parts.
typedef struct {
  cudnnBackendDescriptorType_t kind;
  cudnnBackendAttributeName_t a, b, y, window, alpha, beta;
} Names;

#define NAMES(kind, prefix, a, b, y)                                                               \
  {                                                                                                \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, NAME(prefix, a), NAME(prefix, b),     \
        NAME(prefix, y), NAME(prefix, CONV_DESC), NAME(prefix, ALPHA), NAME(prefix, BETA)          \
  }
#define NAME(prefix, part) CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##part
static const Names forward = NAMES(FORWARD, FORWARD, X, W, Y);
static const Names to_data = NAMES(BACKWARD_DATA, BWD_DATA, DY, W, DX);
static const Names to_filter = NAMES(BACKWARD_FILTER, BWD_FILTER, X, DY, DW);
#undef NAME
#undef NAMES

static Descriptor add_convolution(Builder *b, float beta, int total) {
  const AcCudaConv *conv = b->conv;
  const Names *names = conv->transposed           ? &to_data
                       : conv->is_weight_gradient ? &to_filter
                                                  : &forward;
  Descriptor first = describe_tensor(b, &conv->product.a, AC_CUDNN_X);
  Descriptor second = describe_tensor(b, &conv->product.b, AC_CUDNN_WEIGHTS);
  Descriptor y = next_result(b, total), window = describe_window(b);
  Descriptor operation = create(b, names->kind);
  set(b, operation, names->a, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &first);
  set(b, operation, names->b, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &second);
  set(b, operation, names->y, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &y);
  set(b, operation, names->window, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &window);
  set(b, operation, names->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
  set(b, operation, names->beta, CUDNN_TYPE_FLOAT, 1, &beta);
  b->operations[b->operation_count++] = finalize(b, operation);
  return y;
}

static Descriptor add_pointwise(Builder *b, cudnnPointwiseMode_t mode, Descriptor x,
                                Descriptor other, int total) {
  Descriptor function = create(b, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  SET(function, POINTWISE_MODE, POINTWISE_MODE, cudnnPointwiseMode_t, mode);
  SET(function, POINTWISE_MATH_PREC, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT);
  Descriptor y = next_result(b, total);
  Descriptor operation = create(b, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  LINK(operation, OPERATION_POINTWISE_PW_DESCRIPTOR, finalize(b, function));
  LINK(operation, OPERATION_POINTWISE_XDESC, x);
  if (other) LINK(operation, OPERATION_POINTWISE_BDESC, other);
  LINK(operation, OPERATION_POINTWISE_YDESC, y);
  b->operations[b->operation_count++] = finalize(b, operation);
  return y;
}

static Descriptor add_addend(Builder *b, Descriptor x, const AcCudaTensor *addend, int64_t id,
                             int total) {
  if (!ac_cuda_present(addend)) return x;
  return add_pointwise(b, CUDNN_POINTWISE_ADD, x, describe_tensor(b, addend, id), total);
}

static int epilogue_length(const AcCudaProduct *product) {
  return ac_cuda_present(&product->residual) + ac_cuda_present(&product->bias) +
         (product->activation.function != AC_IDENTITY);
}

static Descriptor describe_graph(Builder *b) {
  const AcCudaProduct *product = &b->conv->product;
  if (b->plan->fused) {
    // In the order of cuDNN's precompiled convolution, add, bias and activation.
    int total = 1 + epilogue_length(product);
    Descriptor x = add_convolution(b, 0, total);
    x = add_addend(b, x, &product->residual, AC_CUDNN_RESIDUAL, total);
    x = add_addend(b, x, &product->bias, AC_CUDNN_BIAS, total);
    if (product->activation.function == AC_RELU)
      add_pointwise(b, CUDNN_POINTWISE_RELU_FWD, x, NULL, total);
  } else {
    add_convolution(b, product->in_place ? 1 : 0, 1);
  }
  Descriptor graph = create(b, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  set(b, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, b->operation_count,
      b->operations);
  if (b->cudnn->handle) SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t, b->cudnn->handle);
  return finalize(b, graph);
}

// The engines

static bool is_strict(const AcCudnn *cudnn, const AcCudaConv *conv) {
  return conv->product.type == ARENAC_FLOAT32 && !cudnn->allows_tf32;
}

static bool keeps_precision(Builder *b, Descriptor engine) {
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  int count = get(b, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                  CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
  for (int i = 0; i < count; i++)
    if (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
        notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
        notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
        (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && is_strict(b->cudnn, b->conv)))
      return false;
  return true;
}

// An engine that is compiled when its plan is made adds about a second to every start.
static bool is_precompiled(Builder *b, Descriptor engine) {
  cudnnBackendBehaviorNote_t notes[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
  int count = get(b, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                  CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, notes);
  for (int i = 0; i < count; i++)
    if (notes[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) return false;
  return true;
}

// cuDNN's engine of last resort, which its heuristics may still put before better ones. Backward,
// it is a direct loop, and our own kernels at least work in tiles.
static bool is_last_resort(const Builder *b) {
  return (b->conv->transposed || b->conv->is_weight_gradient) && b->plan->engine == 0;
}

static bool try_candidate(Builder *b, Descriptor candidate, int64_t workspace_limit) {
  AcCudnnPlan *plan = b->plan;
  Descriptor engine = create(b, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  get(b, candidate, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
  get(b, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &plan->engine);
  if (is_last_resort(b) || !keeps_precision(b, engine) || !is_precompiled(b, engine)) return false;

  Descriptor execution = create(b, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  if (b->cudnn->handle)
    SET(execution, EXECUTION_PLAN_HANDLE, HANDLE, cudnnHandle_t, b->cudnn->handle);
  else
    LINK(execution, EXECUTION_PLAN_DEVICEPROP, b->cudnn->device);
  LINK(execution, EXECUTION_PLAN_ENGINE_CONFIG, candidate);
  plan->execution = finalize(b, execution);
  get(b, execution, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
      &plan->workspace_size);
  if (b->refused) return false;
  if (plan->workspace_size > workspace_limit && !b->cursor->lacked)
    b->cursor->lacked = plan->workspace_size;
  return plan->workspace_size <= workspace_limit;
}

// Goes on from the cursor's candidate, and leaves the cursor past the one that it takes.
static bool search(Builder *b, cudnnBackendHeurMode_t mode, int64_t workspace_limit) {
  int *rank = &b->cursor->rank;
  const AcCudnn *cudnn = b->cudnn;
  Descriptor graph = describe_graph(b), heuristics = create(b, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  LINK(heuristics, ENGINEHEUR_OPERATION_GRAPH, graph);
  SET(heuristics, ENGINEHEUR_MODE, HEUR_MODE, cudnnBackendHeurMode_t, mode);
  if (!cudnn->handle) LINK(heuristics, ENGINEHEUR_DEVICEPROP, cudnn->device);
  finalize(b, heuristics);

  Descriptor candidates[MAX_CANDIDATES], chosen = NULL;
  int made = 0;
  while (!b->refused && made < MAX_CANDIDATES &&
         cudnn->create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &candidates[made]) ==
             CUDNN_STATUS_SUCCESS)
    made++;
  int count = get(b, heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, made,
                  candidates);
  for (int kept = b->plan->owned_count; *rank < count && !chosen; ++*rank) {
    b->refused = false;
    if (try_candidate(b, candidates[*rank], workspace_limit))
      chosen = b->plan->configuration = candidates[*rank];
    else
      release_from(cudnn, b->plan, kept);
  }
  for (int i = 0; i < made; i++)
    if (candidates[i] != chosen) cudnn->destroy(candidates[i]);
  return chosen != NULL;
}

static bool is_planar(const AcCudaConv *conv) {
  return image_of(conv)->extents[1] == 1 && responses_of(conv)->extents[1] == 1 &&
         conv->window.size[0] == 1 && conv->window.pad_begin[0] == 0;
}

// What cuDNN's precompiled engines can fuse.
static bool can_fuse(const AcCudaConv *conv) {
  AcActivation activation = conv->product.activation;
  return epilogue_length(&conv->product) > 0 && !conv->transposed && !conv->is_weight_gradient &&
         (activation.function == AC_IDENTITY || activation.function == AC_RELU);
}

bool ac_cudnn_plan(const AcCudnn *cudnn, const AcCudaConv *conv, int64_t workspace_limit,
                   AcCudaCursor *cursor, AcCudnnPlan *out_plan) {
  // A good engine and a separate epilogue beat a fused engine that is merely able.
  static const struct {
    bool fused;
    cudnnBackendHeurMode_t mode;
  } lists[] = {
      {true, CUDNN_HEUR_MODE_A}, {false, CUDNN_HEUR_MODE_A}, {false, CUDNN_HEUR_MODE_FALLBACK}};
  enum { LISTS = sizeof lists / sizeof *lists };
  for (; cursor->list < LISTS; ac_cuda_next_list(cursor)) {
    bool fused = lists[cursor->list].fused;
    if (cursor->offered == AC_CUDA_OFFERS_A_LIST || (fused && !can_fuse(conv))) continue;
    *out_plan = (AcCudnnPlan){.fused = fused};
    Builder b = {cudnn, conv, out_plan, cursor, .first_axis = is_planar(conv) ? 1 : 0};
    if (search(&b, lists[cursor->list].mode, workspace_limit)) {
      cursor->offered++;
      return true;
    }
    ac_cudnn_plan_release(cudnn, out_plan);
  }
  return false;
}

void ac_cudnn_plan_release(const AcCudnn *cudnn, AcCudnnPlan *plan) {
  release_from(cudnn, plan, 0);
  if (plan->configuration) cudnn->destroy(plan->configuration);
  plan->configuration = plan->execution = NULL;
}
