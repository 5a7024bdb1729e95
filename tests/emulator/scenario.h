// A scenario is a small CUDA program that checks its own results. Most hold a bug as well, which
// they commit only when `planted`. test_emulator.py runs each both ways.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <vector>

struct Scenario {
  Scenario(const char *name, void (*run)(bool planted)) noexcept;
  const char *name;
  void (*run)(bool planted);
  const Scenario *next;
};

#define SCENARIO(name)                                                                             \
  static void name(bool planted);                                                                  \
  static const Scenario name##_scenario(#name, name);                                              \
  static void name([[maybe_unused]] bool planted)

[[noreturn]] void fail(const char *what, long detail);

// For CUDA's, cuDNN's and cuBLAS's statuses alike.
#define OK(call)                                                                                   \
  do {                                                                                             \
    if (long status = (call)) fail(#call, status);                                                 \
  } while (0)

#define EXPECT(condition) ((condition) ? (void)0 : fail("wrong result: " #condition, __LINE__))

using Floats = std::vector<float>;

// The same sequence on every run.
int random_in(int low, int high);
// Multiples of 1/8 up to 2 in size, which every type holds exactly.
Floats random_floats(size_t count);
Floats ramp(size_t count);
void expect_near(const Floats &got, const Floats &wanted, float tolerance = 0);

float *device_floats(size_t count);
float *upload(const Floats &values);
Floats download(const float *address, size_t count);
cudaStream_t new_stream();

template <typename Kernel, typename... Arguments>
void launch(Kernel *kernel, dim3 grid, dim3 block, cudaStream_t stream, Arguments... arguments) {
  cudaLaunchConfig_t config = {grid, block, 0, stream};
  OK(cudaLaunchKernelEx(&config, kernel, arguments...));
}
