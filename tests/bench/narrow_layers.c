// Times the integer kernels beside the processor's measured peak of products of bytes, and one row
// against each kind of weights beside a plain loop that reads as much.
// usage: narrow-layers [THREADS [PART_OF_A_NAME]]
#include "runtime/cpu/matmul.h"
#include "runtime/cpu/narrow/dots.h"
#include "runtime/cpu/narrow/floats.h"
#include "runtime/cpu/narrow/integer.h"
#include "tests/bench/layers.h"

#include <stdio.h>

typedef struct {
  const char *name;
  int64_t side, channels, filters, taps, stride; // no filters for a depthwise one
} Layer;

static const Layer layers[] = {
    {"7x7 stem", 224, 3, 64, 7, 2},
    {"3x3 56 64>64", 56, 64, 64, 3, 1},
    {"3x3 14 256>256", 14, 256, 256, 3, 1},
    {"3x3 7 512>512", 7, 512, 512, 3, 1},
    {"1x1 112 16>96", 112, 16, 96, 1, 1},
    {"1x1 56 64>256", 56, 64, 256, 1, 1},
    {"1x1 14 1024>256", 14, 1024, 256, 1, 1},
    {"depthwise 3x3 56 144", 56, 144, 0, 3, 1},
    {"depthwise 3x3/2 112 96", 112, 96, 0, 3, 2},
};

enum { ROW_DEPTH = 1536, ROW_COLUMNS = 1536, BLOCK = 32 };
#define CODES .type = ARENAC_UINT8, .scale_type = ARENAC_FLOAT32

typedef struct {
  const char *name;
  int bits;
  AcNarrowFormat format;
} Row;

static const Row rows[] = {
    {"row float32", 32},
    {"row float16", 16, {.multiply = ac_multiply_widened, .type = ARENAC_FLOAT16}},
    {"row int8", 8, {.multiply = ac_multiply_widened, CODES}},
    {"row int4", 4, {.multiply = ac_multiply_widened, CODES, .nibbles = true, .block = BLOCK}},
    {"row int8 rounded", 8, {.multiply = ac_multiply_rounded, CODES, .block = BLOCK}},
    {"row int4 rounded",
     4,
     {.multiply = ac_multiply_rounded, CODES, .nibbles = true, .block = BLOCK}},
};

// In multiply-adds a second, by the instructions that the kernels use.
static double integer_peak(Bench *b) {
  enum { TRIPS = 200000, LINKS = 4 };
  const double start = now();
  const float *start_from = b->x;
  const Words x = words_load(start_from);
  // Each trip is a short chain of its own, so many run side by side.
  for (int trip = 0; trip < TRIPS; trip++) {
    Words sum = words_load(start_from);
    EACH(i, LINKS) sum = dot(sum, x, x, SIGNED_WEIGHTS);
    __asm__ volatile("" : : "X"(sum) : "memory");
  }
  return (double)TRIPS * LINKS * VECTOR_BYTES / DOT_STEPS / (now() - start);
}

// Returns its multiply-adds, those on the padding included.
static int64_t run_layer(Bench *b, const Layer *l, const float *scales) {
  const bool is_depthwise = !l->filters;
  const int64_t side = l->side / l->stride, filters = is_depthwise ? l->channels : l->filters;
  const int64_t depth = l->taps * l->taps * (is_depthwise ? 1 : l->channels);
  const AcIntegerConv conv = {
      {ac_finish_as_codes, .signed_weights = true, .codes = {0, 0, UINT8_MAX}},
      .groups = is_depthwise ? l->channels : 1,
      .channels = is_depthwise ? 1 : l->channels,
      .filters = is_depthwise ? 1 : filters,
      .window = {1, .y = {l->side, side, l->taps, l->stride, 1, l->taps / 2, 1},
                 .x = {l->side, side, l->taps, l->stride, 1, l->taps / 2, 1},
                 .input = {.y = l->side * l->channels, .x = l->channels, .channel = 1},
                 .output = {.y = side * filters, .x = filters, .channel = 1}}};
  const float *weights = fresh_weights(b, (depth / AC_WORD + 2) * ac_round_up(filters, AC_SPAN));
  (is_depthwise ? ac_integer_depthwise : ac_integer_conv)(
      &b->run, &conv, &(AcIntegerOperands){b->y, b->x, weights, .scale = scales});
  return side * side * depth * filters;
}

static void time_layer(Bench *b, const Layer *l, int threads) {
  float scales[1024];
  for (size_t i = 0; i < sizeof scales / sizeof *scales; i++) scales[i] = 1e-3F;
  double best = INFINITY, peak = 0, work = 0;
  for (const double end = now() + seconds_a_layer; now() < end;) {
    peak = fmax(peak, integer_peak(b) * threads);
    const double start = now();
    work = (double)run_layer(b, l, scales);
    best = fmin(best, now() - start);
  }
  printf("%-26s %8.3f ms %6.1f GMAC/s %4.0f%% of %.0f\n", l->name, best * 1e3, 1e-9 * work / best,
         100 * work / best / peak, 1e-9 * peak);
}

static void time_row(Bench *b, const Row *row) {
  const AcMatmul matmul = {1,
                           ROW_DEPTH,
                           ROW_COLUMNS,
                           .packed = row->bits == 32,
                           .c = {ROW_COLUMNS, 1},
                           .a = {ROW_DEPTH, 1}};
  const int64_t floats = (int64_t)ROW_DEPTH * ROW_COLUMNS * row->bits / 32;
  const int64_t blocks = row->bits > 8 ? 0 : row->format.block ? ROW_DEPTH / BLOCK : 1;
  const int64_t bytes = (floats + blocks * ROW_COLUMNS) * (int64_t)sizeof(float);
  double best = INFINITY, reading = INFINITY;
  for (const double end = now() + 2 * seconds_a_layer; now() < end;) {
    reading = fmin(reading, seconds_to_read(b, bytes));
    const float *weights = fresh_weights(b, bytes / (int64_t)sizeof(float));
    const AcNarrowWeights narrow = {&row->format, weights, blocks ? weights + floats : NULL};
    const double start = now();
    if (matmul.packed)
      ac_matmul(&b->run, &matmul, b->y, b->x, weights, NULL, NULL);
    else
      ac_narrow_matmul(&b->run, &matmul, b->y, b->x, &narrow, NULL, NULL);
    best = fmin(best, now() - start);
  }
  printf("%-26s %8.3f ms %6.1f GB/s   %4.0f%% of %.1f\n", row->name, best * 1e3,
         1e-9 * (double)bytes / best, 100 * reading / best, 1e-9 * (double)bytes / reading);
}

int main(int argc, char **argv) {
  const int threads = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
  const char *wanted = argc > 2 ? argv[2] : "";
  Bench b = bench_open(threads);
  for (size_t i = 0; i < sizeof layers / sizeof *layers; i++)
    if (strstr(layers[i].name, wanted)) time_layer(&b, &layers[i], threads);
  for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
    if (strstr(rows[i].name, wanted)) time_row(&b, &rows[i]);
  ac_threads_stop(b.run.threads);
  return 0;
}
