// Runs the trials of every kernel. usage: kernels [TRIALS [KERNEL | narrow]]
#include "tests/cpu/trial.h"

#include "runtime/abi/scalar.h"
#include "runtime/cpu/processor.h"
#include "runtime/cpu/threads.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GAP_BITS = 0x7fc0dead, SKIPPED = 77 };

#ifdef __SANITIZE_ADDRESS__
enum { MOST_STACK = 2 << 20 }; // it gives every variable of an unrolled loop a place of its own
#else
enum { MOST_STACK = 64 << 10 };
#endif

_Noreturn void fail_trial(const Trial *t, const char *what) {
  fprintf(stderr, "%s, seed %d, %d threads: %s\n", t->name, t->seed, ac_thread_count(t->run), what);
  exit(1);
}

static int64_t random_between(uint64_t *state, int64_t low, int64_t high) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  uint64_t mixed = (*state ^ *state >> 29) * 0xbf58476d1ce4e5b9u;
  return low + (int64_t)((mixed >> 32) * (uint64_t)(high - low + 1) >> 32);
}

int64_t draw(Trial *t, int64_t low, int64_t high) { return random_between(&t->problem, low, high); }
int64_t vary(Trial *t, int64_t low, int64_t high) {
  return random_between(&t->circumstances, low, high);
}
bool one_in(Trial *t, int odds) { return draw(t, 1, odds) == 1; }

int64_t draw_size(Trial *t, int64_t most) {
  int64_t size = draw(t, 1, ac_max(1, most >> 2 * draw(t, 0, 2)));
  return one_in(t, 4) && most >= 32 ? ac_round_up(size, 16) : size;
}

AcActivation draw_activation(Trial *t) {
  if (one_in(t, 3)) return (AcActivation){AC_IDENTITY};
  return (AcActivation){(AcFunction)draw(t, AC_RELU, AC_HARD_SWISH), 0.25f, 0.75f};
}

double activated(AcActivation f, double x) {
  switch (f.function) {
  case AC_IDENTITY: break;
  case AC_RELU: return x < 0 ? 0 : x;
  case AC_CLAMP: return ac_clamp_f64(x, f.alpha, f.beta);
  case AC_LEAKY_RELU: return x < 0 ? x * f.alpha : x;
  case AC_SIGMOID: return ac_sigmoid_f64(x);
  case AC_TANH: return tanh(x);
  case AC_SILU: return x * ac_sigmoid_f64(x);
  case AC_GELU: return ac_gelu_f64(x);
  case AC_GELU_TANH: return ac_gelu_tanh_f64(x);
  case AC_HARD_SIGMOID: return ac_clamp_f64(x * f.alpha + f.beta, 0, 1);
  case AC_HARD_SWISH: return x * ac_clamp_f64(x + 3, 0, 6) / 6;
  }
  return x;
}

void expect_near(Trial *t, float actual, double expected, int64_t terms) {
  t->digest = t->digest * 1000003 + (isnan(actual) ? 0 : ac_bits_of(actual));
  double tolerance = 2e-6 * (1 + fabs(expected)) + 2e-7 * (double)terms;
  if (actual == expected || fabs(actual - expected) < tolerance ||
      (isnan(actual) && isnan(expected)))
    return;
  char message[80];
  snprintf(message, sizeof message, "expected %.9g, found %.9g", expected, actual);
  fail_trial(t, message);
}

void expect_equal(Trial *t, double actual, double expected) {
  if (actual == expected) return;
  char message[80];
  snprintf(message, sizeof message, "expected %.0f, found %.0f", expected, actual);
  fail_trial(t, message);
}

bool index_next(int64_t *index, const int64_t *dims) {
  for (int axis = ARRAY_RANK - 1; axis >= 0; axis--) {
    if (++index[axis] < dims[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

// Returns the number of floats from the first element to the last.
static int64_t choose_strides(Trial *t, Array *array, int unit_axis) {
  int order[ARRAY_RANK] = {4, 3, 2, 1, 0}; // innermost first
  bool shuffled = unit_axis != ROW_MAJOR && vary(t, 0, 1),
       gaps = unit_axis != ROW_MAJOR && vary(t, 0, 1);
  for (int i = 0; i < ARRAY_RANK; i++) {
    int other = shuffled ? (int)vary(t, i, ARRAY_RANK - 1) : i, axis = order[other];
    order[other] = order[i];
    order[i] = axis;
  }
  int64_t stride = unit_axis >= 0 ? array->dims[unit_axis] : 1, span = stride;
  if (unit_axis >= 0) array->strides[unit_axis] = 1;
  for (int i = 0; i < ARRAY_RANK; i++) {
    int axis = order[i];
    if (axis == unit_axis || array->dims[axis] == 0) continue;
    array->strides[axis] = stride += gaps ? vary(t, 0, 1) : 0;
    span += (array->dims[axis] - 1) * stride;
    stride *= array->dims[axis];
  }
  return span;
}

Array array_blank(Trial *t, const int64_t *dims, int unit_axis) {
  Array array = {0};
  memcpy(array.dims, dims, sizeof array.dims);
  int64_t span = choose_strides(t, &array, unit_axis), page = sysconf(_SC_PAGESIZE) / 4;
  array.mapped_floats = ac_round_up(span, page);
  float *fenced = mmap(NULL, (size_t)(array.mapped_floats + 2 * page) * 4, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fenced == MAP_FAILED || t->array_count == MOST_ARRAYS ||
      mprotect(fenced + page, (size_t)array.mapped_floats * 4, PROT_READ | PROT_WRITE))
    fail_trial(t, "no room for an array");
  array.mapping = fenced + page;
  for (int64_t i = 0; i < array.mapped_floats; i++) array.mapping[i] = ac_float_of(GAP_BITS);
  array.data = array.mapping + (vary(t, 0, 3) ? array.mapped_floats - span : 0);
  return t->arrays[t->array_count++] = array;
}

Array array_random(Trial *t, const int64_t *dims, int unit_axis) {
  Array array = array_blank(t, dims, unit_axis);
  EACH_INDEX(i, array.dims) * array_at(&array, i) = (float)draw(t, -9999, 9999) / 9999;
  return array;
}

Array array_copy(Trial *t, Array from, int unit_axis) {
  Array array = array_blank(t, from.dims, unit_axis);
  EACH_INDEX(i, array.dims) * array_at(&array, i) = *array_at(&from, i);
  return array;
}

const float *array_pack(Trial *t, Array matrices, int64_t panel) {
  int64_t rows = matrices.dims[1], columns = matrices.dims[2],
          padded = ac_round_up(columns, AC_LANES);
  float *packed = array_blank(t, DIMS(matrices.dims[0] * rows * padded), ROW_MAJOR).data,
        *to = packed;
  for (int64_t matrix = 0; matrix < matrices.dims[0]; matrix++)
    for (int64_t left = 0; left < padded; left += panel)
      for (int64_t row = 0; row < rows; row++)
        for (int64_t column = left; column < ac_min(left + panel, padded); column++)
          *to++ = column < columns ? AT(matrices, matrix, row, column) : 0;
  return packed;
}

static void check_gaps_and_free(Trial *t, Array *array) {
  EACH_INDEX(i, array->dims) * array_at(array, i) = ac_float_of(GAP_BITS);
  for (int64_t i = 0; i < array->mapped_floats; i++)
    if (ac_bits_of(array->mapping[i]) != GAP_BITS) fail_trial(t, "a write outside an array");
  int64_t page = sysconf(_SC_PAGESIZE) / 4;
  munmap(array->mapping - page, (size_t)(array->mapped_floats + 2 * page) * 4);
}

static const struct {
  const char *name;
  void (*trial)(Trial *t);
  bool is_narrow;
} kernels[] = {{"matmul", matmul_trial},
               {"strassen", strassen_trial},
               {"conv", conv_trial},
               {"winograd", winograd_trial},
               {"depthwise", depthwise_trial},
               {"pool", pool_trial},
               {"weight_gradient", weight_gradient_trial},
               {"depthwise_gradient", depthwise_gradient_trial},
               {"winograd_unpacked", winograd_unpacked_trial},
               {"winograd_gradient", winograd_gradient_trial},
               {"unpool", unpool_trial},
               {"channel_sums", channel_sums_trial},
               {"softmax", softmax_trial},
               {"normalize", normalize_trial},
               {"attention", attention_trial},
               {"cached_attention", cached_attention_trial},
               {"recurrent", recurrent_trial},
               {"unpacked", unpacked_trial},
               {"normalize_gradient", normalize_gradient_trial},
               {"attention_gradient", attention_gradient_trial},
               {"recurrent_gradient", recurrent_gradient_trial},
               {"integer_matmul", integer_matmul_trial, true},
               {"quantizing_matmul", quantizing_matmul_trial, true},
               {"integer_conv", integer_conv_trial, true},
               {"integer_depthwise", integer_depthwise_trial, true},
               {"byte_pool", byte_pool_trial, true},
               {"byte_sum", byte_sum_trial, true},
               {"widened_matmul", widened_matmul_trial, true},
               {"rounded_matmul", rounded_matmul_trial, true},
               {"widened_conv", widened_conv_trial, true}};

static void run_twice(size_t kernel, int seed, AcThreads *threads) {
  uint64_t digest = 0;
  for (int pass = 0; pass < 2; pass++) {
    AcRun run = {.threads = pass ? threads : NULL};
    Trial t = {kernels[kernel].name, seed, &run, (uint64_t)seed, (uint64_t)(2 * seed + pass) << 20};
    kernels[kernel].trial(&t);
    for (int i = 0; i < t.array_count; i++) check_gaps_and_free(&t, &t.arrays[i]);
    if (pass && t.digest != digest) fail_trial(&t, "the bits depend on strides, threads or tiling");
    digest = t.digest;
  }
}

typedef struct {
  size_t kernel;
  int trials;
  AcThreads *threads;
  uintptr_t first_frame;
} Series;

static void *run_series(void *argument) {
  Series *series = argument;
  series->first_frame = (uintptr_t)__builtin_frame_address(0);
  for (int seed = 0; seed < series->trials; seed++)
    run_twice(series->kernel, seed, series->threads);
  return NULL;
}

// The narrow kernels and Winograd's keep their tiles on the stack. It is fresh from the system, so
// the deepest byte that is not zero shows how much they and their trials took.
static int64_t stack_taken_by(Series *series) {
  enum { ROOM = 4 << 20 };
  uint8_t *stack = mmap(NULL, ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  pthread_attr_t attributes;
  pthread_t thread;
  if (stack == MAP_FAILED || pthread_attr_init(&attributes) ||
      pthread_attr_setstack(&attributes, stack, ROOM) ||
      pthread_create(&thread, &attributes, run_series, series) || pthread_join(thread, NULL))
    fail_trial(&(Trial){kernels[series->kernel].name, .run = &(AcRun){0}}, "no thread to run on");
  pthread_attr_destroy(&attributes);
  const uint8_t *deepest = stack;
  while (!*deepest) deepest++;
  const int64_t taken = (int64_t)(series->first_frame - (uintptr_t)deepest);
  munmap(stack, ROOM);
  return taken;
}

static bool is_chosen(size_t kernel, const char *only) {
  return !only || strcmp(only, kernels[kernel].name) == 0 ||
         (kernels[kernel].is_narrow && strcmp(only, "narrow") == 0);
}

static __attribute__((noinline)) int run_all(int trials, const char *only) {
  AcThreads *threads = ac_threads_start(3);
  if (!threads) return 1;
  int64_t most_stack = 0;
  for (size_t kernel = 0; kernel < sizeof kernels / sizeof kernels[0]; kernel++) {
    if (!is_chosen(kernel, only)) continue;
    Series series = {kernel, trials, threads};
    if (kernels[kernel].is_narrow || kernels[kernel].trial == winograd_trial)
      most_stack = ac_max(most_stack, stack_taken_by(&series));
    else
      run_series(&series);
    printf("%s: %d trials with %d lanes\n", kernels[kernel].name, trials, AC_LANES);
  }
  ac_threads_stop(threads);
  printf("the kernels took %lld bytes of stack\n", (long long)most_stack);
  return most_stack > MOST_STACK;
}

int main(int argc, char **argv) {
  const char *missing = ac_missing_instructions();
  if (!missing)
    return run_all(argc > 1 ? (int)strtol(argv[1], NULL, 10) : 60, argc > 2 ? argv[2] : NULL);
  printf("skipped: this processor lacks %s\n", missing);
  return SKIPPED;
}
