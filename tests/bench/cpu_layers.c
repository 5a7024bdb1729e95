// Times the CPU kernels on typical layers, beside the processor's measured peak, and attention
// on a cache beside a plain loop that reads as much.
// usage: layers [THREADS [PART_OF_A_NAME]]
#include "runtime/cpu/attention.h"
#include "runtime/cpu/channelwise.h"
#include "runtime/cpu/conv.h"
#include "runtime/cpu/keys.h"
#include "runtime/cpu/recurrent.h"
#include "runtime/cpu/strassen.h"
#include "runtime/cpu/winograd.h"
#include "tests/bench/layers.h"

#include <stdio.h>

typedef enum { CONV, SCALED_CONV, WINOGRAD, STRASSEN, DEPTHWISE, ATTENTION, CACHED, LSTM } Kind;
typedef struct {
  const char *name;
  Kind kind;
  // For attention: tokens, heads and their depth. For an LSTM: steps, batch, inputs and units.
  // For attention on a cache: queries, keys, depth, heads, key heads and the keys' AcKeyType.
  int64_t height, width, channels, filters, taps, stride;
  AcFunction function;
} Layer;

static const Layer layers[] = {
    {"7x7 stem", CONV, 224, 224, 3, 64, 7, 2, AC_RELU},
    {"3x3 stem", CONV, 224, 224, 3, 32, 3, 2, AC_RELU},
    {"3x3 narrow stem", CONV, 128, 128, 3, 16, 3, 1, AC_RELU},
    {"3x3 128 16>16", CONV, 128, 128, 16, 16, 3, 1, AC_RELU},
    {"3x3 256 32>32", CONV, 256, 256, 32, 32, 3, 1, AC_RELU},
    {"3x3 56 64>64", CONV, 56, 56, 64, 64, 3, 1, AC_RELU},
    {"3x3 28 128>128", CONV, 28, 28, 128, 128, 3, 1, AC_RELU},
    {"3x3 28 128>32", CONV, 28, 28, 128, 32, 3, 1, AC_IDENTITY},
    {"3x3 14 256>256", CONV, 14, 14, 256, 256, 3, 1, AC_RELU},
    {"3x3 7 512>512", CONV, 7, 7, 512, 512, 3, 1, AC_RELU},
    {"winograd 256 32>32", WINOGRAD, 256, 256, 32, 32, 3, 1, AC_RELU},
    {"winograd 56 64>64", WINOGRAD, 56, 56, 64, 64, 3, 1, AC_RELU},
    {"winograd 28 128>128", WINOGRAD, 28, 28, 128, 128, 3, 1, AC_RELU},
    {"winograd 28 128>32", WINOGRAD, 28, 28, 128, 32, 3, 1, AC_IDENTITY},
    {"winograd 64 256>128", WINOGRAD, 64, 64, 256, 128, 3, 1, AC_RELU},
    {"winograd 14 256>256", WINOGRAD, 14, 14, 256, 256, 3, 1, AC_RELU},
    {"winograd 32 512>256", WINOGRAD, 32, 32, 512, 256, 3, 1, AC_RELU},
    {"winograd 7 512>512", WINOGRAD, 7, 7, 512, 512, 3, 1, AC_RELU},
    {"1x1 128 16>2 planes", CONV, 128, 128, 16, 2, 1, 1, AC_IDENTITY},
    {"1x1 112 32>16", CONV, 112, 112, 32, 16, 1, 1, AC_IDENTITY},
    {"1x1 112 16>96", CONV, 112, 112, 16, 96, 1, 1, AC_RELU},
    {"1x1 112 16>96 silu", CONV, 112, 112, 16, 96, 1, 1, AC_SILU},
    {"1x1 56 144>24", CONV, 56, 56, 144, 24, 1, 1, AC_IDENTITY},
    {"1x1 56 64>256", CONV, 56, 56, 64, 256, 1, 1, AC_RELU},
    {"1x1 56 256>64", CONV, 56, 56, 256, 64, 1, 1, AC_RELU},
    {"1x1 28 384>128 scaled", SCALED_CONV, 28, 28, 384, 128, 1, 1, AC_RELU},
    {"1x1 14 1024>256", CONV, 14, 14, 1024, 256, 1, 1, AC_RELU},
    {"1x1 7 512>2048", CONV, 7, 7, 512, 2048, 1, 1, AC_RELU},
    {"matmul 1x2048x1000", CONV, 1, 1, 2048, 1000, 1, 1, AC_IDENTITY},
    {"matmul 2x384x1536", CONV, 1, 2, 384, 1536, 1, 1, AC_IDENTITY},
    {"matmul 4x384x1536", CONV, 1, 4, 384, 1536, 1, 1, AC_IDENTITY},
    {"matmul 13x384x1536", CONV, 1, 13, 384, 1536, 1, 1, AC_IDENTITY},
    {"matmul 7x384x1536", CONV, 1, 7, 384, 1536, 1, 1, AC_IDENTITY},
    {"matmul 19x384x1536", CONV, 1, 19, 384, 1536, 1, 1, AC_IDENTITY},
    {"matmul 256x384x1536 gelu", CONV, 1, 256, 384, 1536, 1, 1, AC_GELU},
    {"matmul 256x1536x384", CONV, 1, 256, 1536, 384, 1, 1, AC_IDENTITY},
    {"matmul 128x768x3072 gelu", CONV, 1, 128, 768, 3072, 1, 1, AC_GELU},
    {"matmul 128x3072x768", CONV, 1, 128, 3072, 768, 1, 1, AC_IDENTITY},
    {"matmul 1024x768x2304", CONV, 1, 1024, 768, 2304, 1, 1, AC_IDENTITY},
    {"strassen 128x768x3072 gelu", STRASSEN, 1, 128, 768, 3072, 1, 1, AC_GELU},
    {"strassen 128x3072x768", STRASSEN, 1, 128, 3072, 768, 1, 1, AC_IDENTITY},
    {"strassen 1024x768x2304", STRASSEN, 1, 1024, 768, 2304, 1, 1, AC_IDENTITY},
    {"depthwise 3x3 112 32", DEPTHWISE, 112, 112, 32, 32, 3, 1, AC_RELU},
    {"depthwise 3x3/2 112 96", DEPTHWISE, 112, 112, 96, 96, 3, 2, AC_RELU},
    {"depthwise 3x3 56 144", DEPTHWISE, 56, 56, 144, 144, 3, 1, AC_RELU},
    {"depthwise 3x3 14 576", DEPTHWISE, 14, 14, 576, 576, 3, 1, AC_RELU},
    {"depthwise 5x5 14 672", DEPTHWISE, 14, 14, 672, 672, 5, 1, AC_SILU},
    {"depthwise 5x5 7 1152", DEPTHWISE, 7, 7, 1152, 1152, 5, 1, AC_SILU},
    {"attention 197", ATTENTION, 197, 12, 64},
    {"attention 49 windows", ATTENTION, 49, 48, 32},
    {"attention 255 shallow", ATTENTION, 255, 12, 32},
    {"attention 1024", ATTENTION, 1024, 4, 64},
    {"cached 1x900 12", CACHED, 1, 900, 64, 12, 12},
    {"cached 1x900 12 fp16", CACHED, 1, 900, 64, 12, 12, AC_KEYS_FLOAT16},
    {"cached 1x900 12 int8", CACHED, 1, 900, 64, 12, 12, AC_KEYS_INT8},
    {"cached 1x900 9/3", CACHED, 1, 900, 64, 9, 3},
    {"cached 1x900 9/3 fp16", CACHED, 1, 900, 64, 9, 3, AC_KEYS_FLOAT16},
    {"cached 1x900 9/3 int8", CACHED, 1, 900, 64, 9, 3, AC_KEYS_INT8},
    {"cached 1x100 9/3", CACHED, 1, 100, 64, 9, 3},
    {"cached 1x2000 32/8 deep", CACHED, 1, 2000, 128, 32, 8},
    {"cached 4x900 9/3", CACHED, 4, 900, 64, 9, 3},
    {"cached 8x900 9/3", CACHED, 8, 900, 64, 9, 3},
    {"cached 16x900 9/3", CACHED, 16, 900, 64, 9, 3},
    {"cached 128x900 12", CACHED, 128, 900, 64, 12, 12},
    {"cached 128x900 9/3", CACHED, 128, 900, 64, 9, 3},
    {"cached 128x900 9/3 int8", CACHED, 128, 900, 64, 9, 3, AC_KEYS_INT8},
    {"lstm 64x8 256>256", LSTM, 64, 8, 256, 256},
    {"lstm 64x1 256>256", LSTM, 64, 1, 256, 256},
    {"lstm 300x1 384>192", LSTM, 300, 1, 384, 192},
};

// Each of these runs a layer once, and returns its multiply-adds, those on the padding included.
static int64_t run_window(Bench *b, const Layer *l) {
  int64_t height = ac_ceil_div(l->height, l->stride), width = ac_ceil_div(l->width, l->stride);
  AcWindow w = {1, .y = {l->height, height, l->taps, l->stride, 1, l->taps / 2, 1},
                .x = {l->width, width, l->taps, l->stride, 1, l->taps / 2, 1},
                .input = {.y = l->width * l->channels, .x = l->channels, .channel = 1},
                .output = {.y = width * l->filters, .x = l->filters, .channel = 1}};
  if (l->channels == 3) w.input = (AcImage){.y = l->width, .x = 1, .channel = l->width * l->height};
  if (l->filters < 4) w.output = (AcImage){.y = width, .x = 1, .channel = width * height};
  int64_t depth = l->taps * l->taps * (l->kind == DEPTHWISE ? 1 : l->channels);
  int64_t rows = l->kind == STRASSEN ? depth * 7 / 4 : depth;
  const float *weights = fresh_weights(b, rows * ac_round_up(l->filters, AC_LANES));
  const float *scale = l->kind == SCALED_CONV ? b->x : NULL;
  AcActivation f = {l->function}, input = {scale ? AC_RELU : AC_IDENTITY};
  AcConv conv = {1, l->channels, l->filters, w, input, f};
  AcWinograd patches = {conv, height > 8 ? 6 : 4,      6, ARENAC_FLOAT32, 64,
                        16,   ac_thread_count(&b->run)};
  AcStrassen halves = {l->channels,
                       l->filters,
                       {1, {{height * width, {l->filters, l->channels}}}},
                       height * width,
                       144,
                       ac_thread_count(&b->run),
                       f};
  if (l->kind == STRASSEN)
    ac_strassen(&b->run, &halves, b->y, b->x, weights, b->x, NULL, b->y + IMAGE_FLOATS / 2);
  else if (l->kind == WINOGRAD)
    ac_winograd(&b->run, &patches, b->y, b->x, weights, b->x, NULL, NULL, NULL,
                b->y + IMAGE_FLOATS / 2);
  else if (l->kind == DEPTHWISE)
    ac_depthwise(&b->run, &(AcDepthwise){l->channels, 1, w, f}, b->y, b->x, weights, b->x, NULL);
  else
    ac_conv(&b->run, &conv, b->y, b->x, weights, b->x, NULL, scale, scale);
  return height * width * depth * l->filters;
}

static int64_t run_attention(Bench *b, const Layer *l) {
  int64_t tokens = l->height, depth = l->channels, row = l->width * depth;
  AcAttention a = {tokens,
                   tokens,
                   depth,
                   depth,
                   0.125f,
                   .y = {row, 1},
                   .q = {3 * row, 1},
                   .k = {3 * row, 1},
                   .v = {3 * row, 1},
                   .batch = {1, {{l->width, {depth, depth, depth, depth}}}},
                   .threads = ac_thread_count(&b->run),
                   .span = AC_QUERY_SPAN};
  ac_attention(&b->run, &a,
               &(AcAttentionOperands){b->y, b->x, b->x + row, b->x + 2 * row,
                                      .workspace = b->y + IMAGE_FLOATS / 2});
  return 2 * tokens * tokens * row;
}

// Of K and V together.
static int64_t cache_bytes(const Layer *l) {
  return 2 * l->width * l->taps * l->channels * ac_key_element_bytes((AcKeyType)l->stride);
}

static int64_t run_cached(Bench *b, const Layer *l) {
  const int64_t queries = l->height, keys = l->width, depth = l->channels, heads = l->filters;
  const int64_t key_heads = l->taps, group = heads / key_heads;
  const AcAttention a = {queries,
                         keys,
                         depth,
                         depth,
                         0.125f,
                         .causal = true,
                         .past = keys - queries,
                         .y = {heads * depth, 1},
                         .q = {heads * depth, 1},
                         .k = {key_heads * depth, 1},
                         .v = {key_heads * depth, 1},
                         .batch = {2,
                                   {{key_heads, {group * depth, group * depth, depth, depth}},
                                    {group, {depth, depth}}}},
                         .k_type = (AcKeyType)l->stride,
                         .v_type = (AcKeyType)l->stride,
                         .k_scales = key_heads,
                         .v_scales = key_heads,
                         .scale_batch = {2, {{key_heads, {1, 1}}, {group}}},
                         .threads = ac_thread_count(&b->run),
                         .span = AC_QUERY_SPAN,
                         .few_rows = AC_FEW_ROWS,
                         .few_threads = ac_thread_count(&b->run)};
  const float *k = fresh_weights(b, cache_bytes(l) / 8), *v = fresh_weights(b, cache_bytes(l) / 8);
  const float *scales = a.k_type == AC_KEYS_INT8 ? fresh_weights(b, 2 * keys * key_heads) : NULL;
  ac_attention(&b->run, &a,
               &(AcAttentionOperands){b->y, b->x, k, v, NULL, scales,
                                      ac_optional(scales, keys * key_heads),
                                      b->y + IMAGE_FLOATS / 2});
  return queries * (2 * keys - queries + 1) * heads * depth;
}

static int64_t run_lstm(Bench *b, const Layer *l) {
  int64_t batch = l->width, units = l->filters, floats = (l->channels + units) * 4 * units;
  AcRecurrent layer = {AC_LSTM,
                       false,
                       l->height,
                       batch,
                       l->channels,
                       units,
                       .chunk = ac_ceil_div(24, batch),
                       .packed = true,
                       .y = {batch * units, units, 1},
                       .x = {batch * l->channels, l->channels, 1},
                       .last_c = units};
  const float *r = fresh_weights(b, floats), *w = r + 4 * units * units;
  float *cells = b->y + IMAGE_FLOATS / 2;
  ac_recurrent(&b->run, &layer, b->y, NULL, cells, b->x, w, r, b->x, NULL, NULL, NULL,
               cells + batch * units);
  return l->height * batch * floats;
}

static double peak_gflops(Bench *b) {
  enum { TRIPS = 100000 };
  Vec sums[CHAINS], x = vec_load(b->x);
  for (int64_t i = 0; i < CHAINS; i++) sums[i] = vec_load(b->x + i);
  double start = now();
  for (int trip = 0; trip < TRIPS; trip++)
    UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = vec_fma(x, x, sums[i]);
  for (int64_t i = 0; i < CHAINS; i++) vec_store(b->y + i * AC_LANES, sums[i]);
  return 2e-9 * TRIPS * CHAINS * AC_LANES / (now() - start);
}

int main(int argc, char **argv) {
  int threads = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
  Bench b = bench_open(threads);
  for (const Layer *l = layers; l < layers + sizeof layers / sizeof layers[0]; l++) {
    if (argc > 2 && !strstr(l->name, argv[2])) continue;
    double best = INFINITY, peak = 0, work = 0, reading = INFINITY;
    for (double end = now() + seconds_a_layer; now() < end;) {
      peak = fmax(peak, peak_gflops(&b) * threads);
      if (l->kind == CACHED) reading = fmin(reading, seconds_to_read(&b, cache_bytes(l)));
      double start = now();
      work = (double)(l->kind == LSTM        ? run_lstm
                      : l->kind == CACHED    ? run_cached
                      : l->kind == ATTENTION ? run_attention
                                             : run_window)(&b, l);
      best = fmin(best, now() - start);
    }
    double gflops = 2e-9 * work / best;
    printf("%-26s %8.3f ms %6.1f GFLOP/s %4.0f%% of %.0f", l->name, best * 1e3, gflops,
           100 * gflops / peak, peak);
    if (l->kind == CACHED)
      printf(" %6.1f GB/s %4.0f%% of %.1f", 1e-9 * (double)cache_bytes(l) / best,
             100 * reading / best, 1e-9 * (double)cache_bytes(l) / reading);
    printf("\n");
  }
  ac_threads_stop(b.run.threads);
  return 0;
}
