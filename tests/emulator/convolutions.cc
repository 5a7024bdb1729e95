// Scenarios of cuDNN, whose real library validates every descriptor here.
#include <cudnn.h>

#include "tests/emulator/scenario.h"

namespace {

using Dims = std::vector<int64_t>;

class Descriptor {
public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    OK(cudnnBackendCreateDescriptor(type, &handle));
  }
  Descriptor(const Descriptor &) = delete;
  ~Descriptor() { cudnnBackendDestroyDescriptor(handle); }

  template <typename T>
  Descriptor &set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    OK(cudnnBackendSetAttribute(handle, name, type, 1, &value));
    return *this;
  }
  Descriptor &set(cudnnBackendAttributeName_t name, const Dims &values) {
    auto count = static_cast<int64_t>(values.size());
    OK(cudnnBackendSetAttribute(handle, name, CUDNN_TYPE_INT64, count, values.data()));
    return *this;
  }
  Descriptor &set(cudnnBackendAttributeName_t name, const Descriptor &value) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value.handle);
  }
  void finalize() const { OK(cudnnBackendFinalize(handle)); }

  cudnnBackendDescriptor_t handle = nullptr;
};

int64_t count_of(const Dims &dims, size_t from = 0) {
  return from == dims.size() ? 1 : dims[from] * count_of(dims, from + 1);
}

struct Problem {
  Dims x, w, y, strides, dilations, before, after; // all NCHW or NCDHW
  int64_t groups = 1, alignment = 4;
  bool is_backward = false;
  float beta = 0;
};

struct Tensor : Descriptor {
  Tensor(int64_t id, const Dims &dims, int64_t alignment)
      : Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
    Dims strides;
    for (size_t d = 1; d <= dims.size(); d++) strides.push_back(count_of(dims, d));
    set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Dims{id})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Dims{alignment})
        .finalize();
  }
};

void graph_describe(Descriptor &graph, const Problem &p, cudnnHandle_t handle) {
  Tensor x('x', p.x, p.alignment), w('w', p.w, p.alignment), y('y', p.y, p.alignment);
  Descriptor geometry(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  geometry.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Dims{static_cast<int64_t>(p.strides.size())})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, p.strides)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, p.dilations)
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, p.before)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, p.after)
      .finalize();
#define EITHER(ahead, back)                                                                        \
  (p.is_backward ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##back                                \
                 : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##ahead)
  Descriptor operation(p.is_backward ? CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                                     : CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  operation.set(EITHER(X, DX), x)
      .set(EITHER(W, W), w)
      .set(EITHER(Y, DY), y)
      .set(EITHER(CONV_DESC, CONV_DESC), geometry)
      .set(EITHER(ALPHA, ALPHA), CUDNN_TYPE_FLOAT, 1.0f)
      .set(EITHER(BETA, BETA), CUDNN_TYPE_FLOAT, p.beta)
      .finalize();
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .finalize();
}

// The first of cuDNN's suggestions that it can plan with at least so much workspace.
struct Convolution {
  explicit Convolution(const Problem &problem, int64_t least_workspace = 0) {
    OK(cudnnCreate(&handle));
    graph_describe(graph, problem, handle);
    EXPECT(choose(CUDNN_HEUR_MODE_A, least_workspace) ||
           choose(CUDNN_HEUR_MODE_FALLBACK, least_workspace));
  }
  Convolution(const Convolution &) = delete;
  ~Convolution() {
    delete plan;
    cudnnDestroy(handle);
  }

  bool choose(cudnnBackendHeurMode_t mode, int64_t least_workspace) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
        .finalize();
    enum { MOST = 16 };
    cudnnBackendDescriptor_t configs[MOST];
    for (auto &config : configs)
      OK(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &config));
    int64_t count = 0, i = 0;
    OK(cudnnBackendGetAttribute(heuristics.handle, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST, &count, configs));
    count = min<int64_t>(count, MOST);
    while (i < count && !(can_plan(configs[i]) && workspace_bytes >= least_workspace)) i++;
    for (auto &config : configs) OK(cudnnBackendDestroyDescriptor(config));
    return i < count;
  }

  bool can_plan(cudnnBackendDescriptor_t config) {
    delete plan;
    plan = new Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan->set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, config);
    if (cudnnBackendFinalize(plan->handle)) return false;
    int64_t count;
    OK(cudnnBackendGetAttribute(plan->handle, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                CUDNN_TYPE_INT64, 1, &count, &workspace_bytes));
    return true;
  }

  float *new_workspace() const { return device_floats(workspace_bytes / 4 + 1); }

  void queue(float *x, float *w, float *y, float *workspace) const {
    void *addresses[] = {x, w, y};
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    OK(cudnnBackendSetAttribute(pack.handle, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                                CUDNN_TYPE_VOID_PTR, 3, addresses));
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Dims{'x', 'w', 'y'})
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finalize();
    OK(cudnnBackendExecute(handle, plan->handle, pack.handle));
  }

  void run(float *x, float *w, float *y, float *workspace) const {
    queue(x, w, y, workspace);
    OK(cudaDeviceSynchronize());
  }

  cudnnHandle_t handle = nullptr;
  Descriptor graph{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR}, *plan = nullptr;
  int64_t workspace_bytes = 0;
};

Problem random_problem() {
  Problem p;
  p.groups = random_in(1, 3);
  p.is_backward = random_in(0, 1);
  p.beta = static_cast<float>(random_in(0, 1));
  int64_t batch = random_in(1, 2), channels = random_in(1, 12), maps = random_in(1, 12) * p.groups;
  p.x = {batch, channels * p.groups}, p.w = {maps, channels}, p.y = {batch, maps};
  for (int s = random_in(2, 3); s > 0; s--) {
    p.w.push_back(random_in(1, 3));
    p.strides.push_back(random_in(1, 2));
    p.dilations.push_back(random_in(1, 2));
    p.before.push_back(random_in(0, 1));
    p.after.push_back(random_in(0, 1));
    int64_t reach = (p.w.back() - 1) * p.dilations.back() + 1;
    p.x.push_back(reach + random_in(0, 3));
    p.y.push_back((p.x.back() + p.before.back() + p.after.back() - reach) / p.strides.back() + 1);
  }
  return p;
}

// Where in one channel of x a tap reads for one position of y; -1 in the padding.
int64_t tapped_position(const Problem &p, int64_t position, int64_t tap) {
  int64_t at = 0;
  for (size_t s = 0, d = 2; d < p.x.size(); s++, d++) {
    int64_t i = position / count_of(p.y, d + 1) % p.y[d] * p.strides[s] +
                tap / count_of(p.w, d + 1) % p.w[d] * p.dilations[s] - p.before[s];
    if (i < 0 || i >= p.x[d]) return -1;
    at = at * p.x[d] + i;
  }
  return at;
}

void convolve_by_definition(const Problem &p, Floats &x, const Floats &w, Floats &y) {
  for (float &value : p.is_backward ? x : y) value *= p.beta;
  int64_t positions = count_of(p.y, 2), taps = count_of(p.w, 2), plane = count_of(p.x, 2);
  for (int64_t pair = 0; pair < positions * taps; pair++) {
    int64_t position = pair / taps, tap = pair % taps, at = tapped_position(p, position, tap);
    for (int64_t row = 0; at >= 0 && row < p.y[0] * p.y[1]; row++) {
      int64_t map = row % p.y[1],
              first = row / p.y[1] * p.x[1] + map / (p.y[1] / p.groups) * p.w[1];
      for (int64_t c = 0; c < p.w[1]; c++) {
        float &in = x[(first + c) * plane + at], &out = y[row * positions + position];
        (p.is_backward ? in : out) +=
            (p.is_backward ? out : in) * w[(map * p.w[1] + c) * taps + tap];
      }
    }
  }
}

Problem typical_problem() {
  return {{1, 64, 14, 14}, {64, 64, 3, 3}, {1, 64, 14, 14}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1, 16};
}

float *zeros(const Dims &dims, size_t more = 0) { return upload(Floats(count_of(dims) + more)); }

} // namespace

SCENARIO(random_convolutions) {
  for (int i = 0; i < 24; i++) {
    Problem p = random_problem();
    Floats x = random_floats(count_of(p.x)), w = random_floats(count_of(p.w)),
           y = random_floats(count_of(p.y));
    float *device_x = upload(x), *device_y = upload(y);
    Convolution convolution(p);
    convolution.run(device_x, upload(w), device_y, convolution.new_workspace());
    convolve_by_definition(p, x, w, y);
    expect_near(download(device_x, x.size()), x);
    expect_near(download(device_y, y.size()), y);
  }
}

SCENARIO(wrong_convolution_shape) {
  Problem p = typical_problem();
  p.y[3] += planted;
  Convolution convolution(p);
}

SCENARIO(convolution_in_place) {
  Problem p = typical_problem();
  Convolution convolution(p);
  float *x = zeros(p.x);
  convolution.run(x, zeros(p.w), planted ? x : zeros(p.y), convolution.new_workspace());
}

SCENARIO(plan_destroyed_early) {
  Problem p = typical_problem();
  {
    Convolution convolution(p);
    convolution.queue(zeros(p.x), zeros(p.w), zeros(p.y), convolution.new_workspace());
    if (!planted) OK(cudaDeviceSynchronize());
  }
  OK(cudaDeviceSynchronize());
}

SCENARIO(misaligned_convolution) {
  Problem p = typical_problem();
  Convolution convolution(p);
  convolution.run(zeros(p.x, 1) + planted, zeros(p.w), zeros(p.y), convolution.new_workspace());
}

SCENARIO(short_convolution_workspace) {
  Problem p = typical_problem();
  Convolution convolution(p, 64);
  convolution.run(zeros(p.x), zeros(p.w), zeros(p.y),
                  planted ? device_floats(4) : convolution.new_workspace());
}

SCENARIO(live_data_in_workspace) {
  Problem p = typical_problem();
  Convolution convolution(p, 64);
  float *live = zeros({convolution.workspace_bytes});
  convolution.run(zeros(p.x), zeros(p.w), zeros(p.y), planted ? live : convolution.new_workspace());
  expect_near(download(live, 4), Floats(4));
}
