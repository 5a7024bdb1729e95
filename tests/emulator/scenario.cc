// scenarios NAME [planted]: runs one. With no arguments it lists them.
#include "tests/emulator/scenario.h"

#include <unistd.h>

static const Scenario *scenarios;

Scenario::Scenario(const char *name, void (*run)(bool)) noexcept
    : name(name), run(run), next(scenarios) {
  scenarios = this;
}

void fail(const char *what, long detail) {
  fprintf(stderr, "%s (%ld)\n", what, detail);
  _exit(1);
}

int random_in(int low, int high) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return low + static_cast<int>((state >> 33) % (high - low + 1));
}

Floats random_floats(size_t count) {
  Floats values(count);
  for (float &value : values) value = static_cast<float>(random_in(-16, 16)) / 8;
  return values;
}

Floats ramp(size_t count) {
  Floats values(count);
  for (size_t i = 0; i < count; i++) values[i] = static_cast<float>(i);
  return values;
}

void expect_near(const Floats &got, const Floats &wanted, float tolerance) {
  EXPECT(got.size() == wanted.size());
  for (size_t i = 0; i < got.size(); i++) {
    if (fabsf(got[i] - wanted[i]) <= tolerance * (1 + fabsf(wanted[i]))) continue;
    fprintf(stderr, "%g, not %g: ", got[i], wanted[i]);
    fail("wrong result", static_cast<long>(i));
  }
}

float *device_floats(size_t count) {
  float *address;
  OK(cudaMalloc(&address, count * sizeof(float)));
  return address;
}

float *upload(const Floats &values) {
  float *address = device_floats(values.size());
  OK(cudaMemcpy(address, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
  OK(cudaDeviceSynchronize());
  return address;
}

Floats download(const float *address, size_t count) {
  Floats values(count);
  OK(cudaMemcpy(values.data(), address, count * sizeof(float), cudaMemcpyDeviceToHost));
  return values;
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

int main(int argc, char **argv) {
  for (const Scenario *scenario = scenarios; scenario; scenario = scenario->next) {
    if (argc == 1) {
      puts(scenario->name);
    } else if (strcmp(argv[1], scenario->name) == 0) {
      scenario->run(argc > 2);
      return 0;
    }
  }
  return argc == 1 ? 0 : 2;
}
