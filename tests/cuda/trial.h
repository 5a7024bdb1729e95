// Seeded random trials of the CUDA steps on the emulated device, against plain loops in double.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "runtime/cuda/gradient_steps.h"
#include "runtime/cuda/state.h"

using Index = std::array<int, AC_CUDA_AXES>;
void for_each_index(Index extents, const std::function<void(Index)> &visit);

enum class Order { ROWS, COLUMNS, FIRST_AXIS_LAST };
struct Arrangement {
  Order order = Order::ROWS;
  bool may_have_gaps = true;
};

// A tensor in a device allocation of its own, which is NaN wherever the tensor is not.
struct Tensor {
  arenac_element_type type = ARENAC_FLOAT32;
  AcCudaTensor shape = {};
  char *allocation = nullptr, *address = nullptr;
  std::vector<double> image; // of the whole allocation
  int start = 0;

  int locate(Index index) const;
  double &at(Index index) { return image[locate(index)]; }
  // An absent tensor reads as zero.
  double operator[](Index index) const { return address ? image[locate(index)] : 0; }
  Index extents() const;
  // Sees an axis of extent 1 as one of this extent.
  void broadcast(int axis, int extent) { shape.extents[axis] = extent; }
};

class Trial {
public:
  arenac_element_type type;
  bool uses_libraries;
  int tidy_unit = 8;        // of the gaps and offsets of a tidy trial's tensors
  bool allows_tf32 = false; // float32 results are then held to the tolerance of float16

  explicit Trial(int seed);
  ~Trial();

  int between(int low, int high) { return low + (int)(random_() % (unsigned)(high - low + 1)); }
  bool chance(int one_in = 2) { return between(1, one_in) == 1; }
  int one_of(std::initializer_list<int> choices) {
    return choices.begin()[between(0, (int)choices.size() - 1)];
  }
  // Up to `limit`. Half of the trials are tidy: such sizes are multiples of 8, and all is aligned.
  int width(int limit) { return tidy_ ? 8 * between(1, limit / 8) : between(1, limit); }

  Tensor tensor(Index extents, double magnitude = 1, Arrangement arrangement = {});
  // Integers are spread evenly over their range. Their gaps hold a number that stands for NaN.
  Tensor tensor_of(arenac_element_type element, Index extents, double low, double high,
                   Arrangement arrangement = {});
  Tensor vector(int length) { return tensor({1, 1, 1, 1, length}, 1, {Order::ROWS, false}); }
  void upload(const Tensor &tensor);
  void *bytes(const std::vector<uint8_t> &contents);
  AcCudaWorkspace workspace(size_t size); // which is the run's whole arena

  // Prepares and runs step 0, and notes which engine it got.
  void run(std::function<void(AcRun *)> prepare, std::function<void(AcRun *)> step);
  // Also that nothing between the elements was written.
  void expect(const Tensor &result, const std::function<double(Index)> &expected);

  bool failed = false;
  std::string engine;
  std::set<std::string> kernels; // that were launched

private:
  void fail(const std::string &why);
  void require_no_failure();
  void copy(void *to, const void *from, size_t size, cudaMemcpyKind kind);
  char *allocate(size_t size);

  int seed_;
  std::mt19937 random_;
  bool tidy_;
  AcCuda cuda_ = {};
  AcRun run_ = {};
  std::vector<void *> allocations_;
};

void try_matmul(Trial &trial), try_conv(Trial &trial), try_depthwise(Trial &trial);
void try_pool(Trial &trial), try_softmax(Trial &trial), try_normalize(Trial &trial);
void try_attention(Trial &trial), try_recurrent(Trial &trial);
void try_weight_gradient(Trial &trial), try_filter_gradient(Trial &trial), try_unpool(Trial &trial);
void try_narrow_matmul(Trial &trial), try_narrow_large(Trial &trial), try_narrow_conv(Trial &trial);
void try_narrow_depthwise(Trial &trial), try_narrow_thin(Trial &trial),
    try_narrow_cublas(Trial &trial);
void try_norm_gradient(Trial &trial), try_attention_gradient(Trial &trial);
