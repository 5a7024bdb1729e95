// The trials' harness and main: `trials FAMILY COUNT` prints the engines and kernels that it met.
#include "tests/cuda/trial.h"

#include <cstdio>
#include <map>

#include "runtime/abi/scalar.h"

namespace {

constexpr int32_t INTEGER_GAP = 0x5a;

bool is_integer(arenac_element_type type) {
  return ac_cuda_size(type) == 1 || type == ARENAC_INT32;
}

double decode(arenac_element_type type, const char *bytes) {
  float wide;
  uint16_t narrow;
  int32_t whole;
  if (type == ARENAC_INT8) return (int8_t)*bytes;
  if (type == ARENAC_UINT8) return (uint8_t)*bytes;
  if (type == ARENAC_INT32) return memcpy(&whole, bytes, sizeof whole), whole;
  if (type == ARENAC_FLOAT32) return memcpy(&wide, bytes, sizeof wide), wide;
  memcpy(&narrow, bytes, sizeof narrow);
  return type == ARENAC_FLOAT16 ? ac_from_f16(narrow) : ac_from_bf16(narrow);
}

void encode(arenac_element_type type, double value, char *out) {
  if (is_integer(type)) {
    int32_t whole = std::isnan(value) ? INTEGER_GAP : (int32_t)value;
    memcpy(out, &whole, ac_cuda_size(type));
    return;
  }
  float wide = (float)value;
  uint16_t narrow = type == ARENAC_FLOAT16 ? ac_to_f16(wide) : ac_to_bf16(wide);
  memcpy(out, type == ARENAC_FLOAT32 ? (void *)&wide : (void *)&narrow, ac_cuda_size(type));
}

bool is_near(arenac_element_type type, double actual, double expected) {
  if (is_integer(type)) return actual == (std::isnan(expected) ? INTEGER_GAP : expected);
  if (!std::isfinite(expected))
    return std::isnan(expected) ? std::isnan(actual) : actual == expected;
  double tolerance = type == ARENAC_FLOAT32 ? 1e-5 : type == ARENAC_FLOAT16 ? 3e-3 : 2.4e-2;
  return fabs(actual - expected) <= tolerance * (1 + fabs(expected));
}

} // namespace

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
  static const arenac_element_type types[] = {ARENAC_FLOAT32, ARENAC_FLOAT16, ARENAC_BFLOAT16};
  type = types[seed % 3];
  uses_libraries = seed / 3 % 2;
  tidy_ = chance();
  run_.cuda = &cuda_;
  AC_CUDA_CALL(&run_, cudaStreamCreateWithFlags, &cuda_.stream, cudaStreamNonBlocking);
}

Trial::~Trial() {
  for (void *allocation : allocations_) cudaFree(allocation);
  ac_cuda_release(&cuda_);
  cudaStreamDestroy(cuda_.stream);
}

void Trial::fail(const std::string &why) {
  if (!failed) fprintf(stderr, "seed %d: %s\n", seed_, why.c_str());
  failed = true;
}

void Trial::require_no_failure() {
  AC_CUDA_CALL(&run_, cudaStreamSynchronize, cuda_.stream);
  if (ac_cuda_failed(&run_)) fail(std::string(cuda_.failure.call) + ": " + cuda_.failure.cause);
}

void Trial::copy(void *to, const void *from, size_t size, cudaMemcpyKind kind) {
  AC_CUDA_CALL(&run_, cudaMemcpyAsync, to, from, size, kind, cuda_.stream);
  require_no_failure();
}

char *Trial::allocate(size_t size) {
  void *allocation = nullptr;
  AC_CUDA_CALL(&run_, cudaMalloc, &allocation, size);
  allocations_.push_back(allocation);
  return static_cast<char *>(allocation);
}

Tensor Trial::tensor(Index extents, double magnitude, Arrangement arrangement) {
  return tensor_of(type, extents, -magnitude, magnitude, arrangement);
}

Tensor Trial::tensor_of(arenac_element_type element, Index extents, double low, double high,
                        Arrangement arrangement) {
  static const Index orders[] = {{4, 3, 2, 1, 0}, {3, 4, 2, 1, 0}, {0, 4, 3, 2, 1}};
  Tensor result;
  int unit = tidy_ ? tidy_unit : 1, span = 1, size = ac_cuda_size(element);
  for (int axis : orders[(int)arrangement.order]) {
    result.shape.extents[axis] = extents[axis];
    result.shape.strides[axis] = extents[axis] > 1 ? span : 0;
    span *= extents[axis];
    if (extents[axis] > 1 && arrangement.may_have_gaps && chance(6)) span += unit * between(1, 3);
  }
  result.type = element;
  result.start = chance(3) ? unit * between(1, 3) : 0;
  result.shape.alignment = ac_cuda_realign(AC_CUDA_ALIGNMENT, result.start * size);
  for (int &extent : extents) extent--;
  result.image.assign(result.locate(extents) + 1, NAN);
  for_each_index(result.extents(), [&](Index index) {
    char rounded[4];
    encode(element,
           is_integer(element) ? between((int)low, (int)high)
                               : (low + high) / 2 + (high - low) / 2 * between(-1000, 1000) / 1000,
           rounded);
    result.at(index) = decode(element, rounded);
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
  copy(tensor.allocation, contents.data(), contents.size(), cudaMemcpyHostToDevice);
}

void *Trial::bytes(const std::vector<uint8_t> &contents) {
  char *address = allocate(contents.size());
  copy(address, contents.data(), contents.size(), cudaMemcpyHostToDevice);
  return address;
}

AcCudaWorkspace Trial::workspace(size_t size) {
  run_.arena = size ? allocate(size) : nullptr;
  return {run_.arena, size};
}

void Trial::run(std::function<void(AcRun *)> prepare, std::function<void(AcRun *)> step) {
  if (prepare) prepare(&run_);
  ac_reach(&run_, 0);
  ac_emu_watch_launches(
      [](void *trial, AcEmuLaunch launch) {
        static_cast<Trial *>(trial)->kernels.insert(launch.name);
      },
      this);
  step(&run_);
  ac_emu_watch_launches(nullptr, nullptr);
  require_no_failure();
  const char *name = cuda_.choice_count ? cuda_.choices[0].name : nullptr;
  engine = name ? name : "none";
}

void Trial::expect(const Tensor &result, const std::function<double(Index)> &expected) {
  if (!result.address) return;
  Tensor wanted = result;
  for_each_index(result.extents(), [&](Index index) { wanted.at(index) = expected(index); });
  size_t size = ac_cuda_size(type);
  std::vector<char> contents(result.image.size() * size);
  copy(contents.data(), result.allocation, contents.size(), cudaMemcpyDeviceToHost);
  for (size_t i = 0; i < wanted.image.size() && !failed; i++) {
    double actual = decode(type, &contents[i * size]);
    if (!is_near(allows_tf32 && type == ARENAC_FLOAT32 ? ARENAC_FLOAT16 : type, actual,
                 wanted.image[i]))
      fail("element " + std::to_string(i) + " is " + std::to_string(actual) + ", not " +
           std::to_string(wanted.image[i]) + " (engine: " + engine + ")");
  }
}

int main(int argc, char **argv) {
  const std::map<std::string, void (*)(Trial &)> families = {
      {"matmul", try_matmul},
      {"conv", try_conv},
      {"depthwise", try_depthwise},
      {"narrow_matmul", try_narrow_matmul},
      {"narrow_large", try_narrow_large},
      {"narrow_thin", try_narrow_thin},
      {"narrow_conv", try_narrow_conv},
      {"narrow_depthwise", try_narrow_depthwise},
      {"narrow_cublas", try_narrow_cublas},
      {"pool", try_pool},
      {"softmax", try_softmax},
      {"normalize", try_normalize},
      {"attention", try_attention},
      {"recurrent", try_recurrent},
      {"weight_gradient", try_weight_gradient},
      {"filter_gradient", try_filter_gradient},
      {"unpool", try_unpool},
      {"norm_gradient", try_norm_gradient},
      {"attention_gradient", try_attention_gradient}};
  if (argc != 3 || !families.count(argv[1])) return 2;
  std::set<std::string> met;
  bool failed = false;
  for (int seed = 0; seed < std::stoi(argv[2]) && !failed; seed++) {
    Trial trial(seed);
    families.at(argv[1])(trial);
    failed |= trial.failed;
    met.insert(trial.engine);
    met.merge(trial.kernels);
  }
  for (const std::string &name : met) puts(name.c_str());
  return failed;
}
