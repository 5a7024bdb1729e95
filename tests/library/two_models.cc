// Links the static libraries of two models into one C++ program. They take turns in one arena while
// every allocation is counted, and then two contexts of one of them run on two threads.
#include "digits.h"
#include "total.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#define CHECK(condition)                                                                           \
  ((condition) ? (void)0 : (std::fprintf(stderr, "line %d failed\n", __LINE__), std::exit(1)))

static std::atomic<int> allocations;

// The linker's --wrap sends the libraries' calls here.
#define COUNT(Result, function, parameters, arguments)                                             \
  extern "C" Result __real_##function parameters;                                                  \
  extern "C" Result __wrap_##function parameters {                                                 \
    return allocations++, __real_##function arguments;                                             \
  }
COUNT(void *, malloc, (size_t size), (size))
COUNT(void *, calloc, (size_t count, size_t size), (count, size))
COUNT(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNT(int, posix_memalign, (void **out, size_t alignment, size_t size), (out, alignment, size))

alignas(DIGITS_ALIGNMENT) static char arena[std::max(DIGITS_ARENA_BYTES, TOTAL_ARENA_BYTES)];
alignas(DIGITS_ALIGNMENT) static char digits_weights[DIGITS_WEIGHTS_FILE_BYTES];
alignas(TOTAL_ALIGNMENT) static char resident[TOTAL_RESIDENT_BYTES], state[TOTAL_STATE_BYTES];

struct Reading {
  int64_t digits[DIGITS_OUTPUT_0_ELEMENTS];
  float probabilities[DIGITS_OUTPUT_1_ELEMENTS];
  bool operator==(const Reading &other) const { return !std::memcmp(this, &other, sizeof other); }
};

static Reading read_digits(digits_context *context, int seed) {
  float images[DIGITS_INPUT_0_ELEMENTS];
  for (int i = 0; i < DIGITS_INPUT_0_ELEMENTS; i++) images[i] = float((i + seed) % 7) / 7;
  Reading reading;
  const void *inputs[] = {images};
  void *outputs[] = {reading.digits, reading.probabilities};
  CHECK(digits_run(context, inputs, outputs) == ARENAC_OK);
  return reading;
}

static float add_ones(total_context *context) {
  float ones[TOTAL_INPUT_0_ELEMENTS], sums[TOTAL_OUTPUT_0_ELEMENTS];
  std::fill_n(ones, TOTAL_INPUT_0_ELEMENTS, 1.0f);
  const void *inputs[] = {ones};
  void *outputs[] = {sums};
  CHECK(total_run(context, inputs, outputs) == ARENAC_OK);
  return sums[0];
}

static int read_file(void *file, uint64_t offset, void *out, size_t size) {
  return std::fseek((FILE *)file, (long)offset, SEEK_SET) ||
         !std::fread(out, size, 1, (FILE *)file);
}

static void take_turns(digits_context *digits, FILE *total_file) {
  total_context total;
  arenac_options options = {};
  options.read = read_file;
  options.reader = total_file;
  options.arena = arena;
  options.resident = resident;
  options.state = state;
  CHECK(total_open(&total, &options) == ARENAC_OK);
  Reading first = read_digits(digits, 0);
  for (int turn = 1; turn <= 3; turn++) {
    CHECK(add_ones(&total) == float(turn * TOTAL_INPUT_0_ELEMENTS));
    CHECK(read_digits(digits, 0) == first);
  }
  total_context moved = total;
  CHECK(total_reset(&moved) == ARENAC_BAD_ARGUMENT);
  total_close(&total);
  total_close(&total);
  CHECK(total_reset(&total) == ARENAC_BAD_ARGUMENT && *total_error(&total));
}

static void run_on_two_threads(digits_context *one, digits_context *other) {
  Reading expected[] = {read_digits(one, 0), read_digits(one, 1)};
  CHECK(!(expected[0] == expected[1]));
  auto repeat = [&](digits_context *context, int seed) {
    for (int i = 0; i < 200; i++) CHECK(read_digits(context, seed) == expected[seed]);
  };
  std::thread thread(repeat, other, 1);
  repeat(one, 0);
  thread.join();
}

int main() {
  FILE *digits_file = std::fopen("digits.weights", "rb");
  FILE *total_file = std::fopen("total.weights", "rb");
  CHECK(digits_file && total_file);
  CHECK(!read_file(digits_file, 0, digits_weights, sizeof digits_weights));

  digits_context one, other;
  arenac_options options = {};
  options.weights = digits_weights;
  options.weights_bytes = sizeof digits_weights;
  options.arena = arena;
  CHECK(digits_open(&one, &options) == ARENAC_OK);
  take_turns(&one, total_file);
  CHECK(allocations == 0);

  options.arena = nullptr;
  CHECK(digits_open(&other, &options) == ARENAC_OK);
  CHECK(allocations == 1);
  run_on_two_threads(&one, &other);
  digits_close(&one);
  digits_close(&other);
}
