// The trials' harness and main: `trials FAMILY COUNT` prints the engines that it met, one a line.
#include "tests/cuda/trial.h"

#include <cstdio>
#include <map>
#include <set>

#include "runtime/abi/scalar.h"

namespace {

// The harness stands in for generated code, and `observer` carries the trial's two functions.
struct Program {
  std::function<void(AcRun *)> prepare, step;
};

double decode(AcCudaType type, const char *bytes) {
  float wide;
  uint16_t narrow;
  if (type == AC_CUDA_F32) return memcpy(&wide, bytes, sizeof wide), wide;
  memcpy(&narrow, bytes, sizeof narrow);
  return type == AC_CUDA_F16 ? ac_from_f16(narrow) : ac_from_bf16(narrow);
}

void encode(AcCudaType type, double value, char *out) {
  float wide = (float)value;
  uint16_t narrow = type == AC_CUDA_F16 ? ac_to_f16(wide) : ac_to_bf16(wide);
  memcpy(out, type == AC_CUDA_F32 ? (void *)&wide : (void *)&narrow, ac_cuda_size(type));
}

bool is_near(AcCudaType type, double actual, double expected) {
  if (!std::isfinite(expected))
    return std::isnan(expected) ? std::isnan(actual) : actual == expected;
  double tolerance = type == AC_CUDA_F32 ? 1e-5 : type == AC_CUDA_F16 ? 3e-3 : 2.4e-2;
  return fabs(actual - expected) <= tolerance * (1 + fabs(expected));
}

} // namespace

void ac_model_prepare(AcRun *run) { static_cast<Program *>(run->observer)->prepare(run); }
void ac_model_run(AcRun *run) { AC_STEP(0, static_cast<Program *>(run->observer)->step(run)); }

void for_each_index(Index extents, const std::function<void(Index)> &visit) {
  for (Index index = {};;) {
    visit(index);
    int axis = AC_CUDA_COLUMN;
    for (; axis >= 0 && ++index[axis] == extents[axis]; axis--) index[axis] = 0;
    if (axis < 0) return;
  }
}

int Tensor::locate(Index index) const {
  int offset = start;
  for (int axis = 0; axis < AC_CUDA_AXES; axis++) offset += index[axis] * shape.strides[axis];
  return offset;
}

Index Tensor::extents() const {
  Index result;
  memcpy(result.data(), shape.extents, sizeof shape.extents);
  return result;
}

Trial::Trial(int seed) : seed_(seed), random_((unsigned)seed) {
  type = (AcCudaType)(seed % 3);
  uses_libraries = seed / 3 % 2;
  tidy_ = chance();
  require(ac_device_open(&device_, &model_, nullptr, &error_));
}

Trial::~Trial() {
  for (void *allocation : allocations_) cudaFree(allocation);
  ac_device_close(&device_);
}

void Trial::require(bool succeeded) {
  if (!succeeded && !failed) fprintf(stderr, "seed %d: %s\n", seed_, error_.message);
  failed |= !succeeded;
}

char *Trial::allocate(size_t size) {
  void *allocation = nullptr;
  require(cudaMalloc(&allocation, size) == cudaSuccess || ac_error(&error_, "cudaMalloc failed"));
  allocations_.push_back(allocation);
  return static_cast<char *>(allocation);
}

Tensor Trial::tensor(Index extents, double magnitude, Arrangement arrangement) {
  static const Index orders[] = {{4, 3, 2, 1, 0}, {3, 4, 2, 1, 0}, {0, 4, 3, 2, 1}};
  Tensor result;
  int unit = tidy_ ? 8 : 1, span = 1, size = ac_cuda_size(type);
  for (int axis : orders[(int)arrangement.order]) {
    result.shape.extents[axis] = extents[axis];
    result.shape.strides[axis] = extents[axis] > 1 ? span : 0;
    span *= extents[axis];
    if (extents[axis] > 1 && arrangement.may_have_gaps && chance(6)) span += unit * between(1, 3);
  }
  result.type = type;
  result.start = chance(3) ? unit * between(1, 3) : 0;
  result.shape.alignment = ac_cuda_realign(AC_CUDA_ALIGNMENT, result.start * size);
  for (int &extent : extents) extent--;
  result.image.assign(result.locate(extents) + 1, NAN);
  for_each_index(result.extents(), [&](Index index) {
    char rounded[4];
    encode(type, magnitude * between(-1000, 1000) / 1000, rounded);
    result.at(index) = decode(type, rounded);
  });
  result.allocation = allocate(result.image.size() * size);
  result.address = result.allocation + result.start * size;
  upload(result);
  return result;
}

void Trial::upload(const Tensor &tensor) {
  size_t size = ac_cuda_size(tensor.type);
  std::vector<char> contents(tensor.image.size() * size);
  for (size_t i = 0; i < tensor.image.size(); i++)
    encode(tensor.type, tensor.image[i], &contents[i * size]);
  require(ac_device_upload(&device_, tensor.allocation, contents.data(), contents.size(), &error_));
}

void *Trial::bytes(const std::vector<uint8_t> &contents) {
  char *address = allocate(contents.size());
  require(ac_device_upload(&device_, address, contents.data(), contents.size(), &error_));
  return address;
}

AcCudaWorkspace Trial::workspace(size_t size) { return {size ? allocate(size) : nullptr, size}; }

void Trial::run(std::function<void(AcRun *)> prepare, std::function<void(AcRun *)> step) {
  Program program = {prepare ? prepare : [](AcRun *) {}, step};
  device_.run.observer = &program;
  require(ac_device_prepare(&device_, &error_) && ac_device_run(&device_, &error_) &&
          ac_device_synchronize(&device_, &error_));
  const char *name = ac_device_engine(&device_, 0);
  engine = name ? name : "none";
}

void Trial::expect(const Tensor &result, const std::function<double(Index)> &expected) {
  if (!result.address) return;
  Tensor wanted = result;
  for_each_index(result.extents(), [&](Index index) { wanted.at(index) = expected(index); });
  size_t size = ac_cuda_size(type);
  std::vector<char> contents(result.image.size() * size);
  require(
      ac_device_download(&device_, contents.data(), result.allocation, contents.size(), &error_));
  for (size_t i = 0; i < wanted.image.size() && !failed; i++) {
    double actual = decode(type, &contents[i * size]);
    require(is_near(type, actual, wanted.image[i]) ||
            ac_error(&error_, "element %zu is %g, not %g (engine: %s)", i, actual, wanted.image[i],
                     engine.c_str()));
  }
}

int main(int argc, char **argv) {
  const std::map<std::string, void (*)(Trial &)> families = {
      {"matmul", try_matmul},       {"conv", try_conv},          {"depthwise", try_depthwise},
      {"pool", try_pool},           {"softmax", try_softmax},    {"normalize", try_normalize},
      {"attention", try_attention}, {"recurrent", try_recurrent}};
  if (argc != 3 || !families.count(argv[1])) return 2;
  std::set<std::string> engines;
  bool failed = false;
  for (int seed = 0; seed < std::stoi(argv[2]); seed++) {
    Trial trial(seed);
    families.at(argv[1])(trial);
    failed |= trial.failed;
    engines.insert(trial.engine);
  }
  for (const std::string &engine : engines) puts(engine.c_str());
  return failed;
}
