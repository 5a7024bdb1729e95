// Queues runs of more lengths than a context keeps graphs and engines for, on a card or under the
// emulator. The library's name is `model`. Its one input and one output are float32, and the
// input's last axis takes any length from 1 to LENGTHS.
//
//   ./lengths lib/model.weights
//
// Every run must give the very bytes that NAME_run_shaped gave for its length, and write no others.
#include "cuda_client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTHS = 34, QUEUED = 22, GRAPHS = 8, POISON = 0xff };

static cudaStream_t stream;
static const arenac_tensor *input, *output;
static void *device_input, *device_output;
static char *expected[LENGTHS + 1], *results[LENGTHS + 1]; // by length; the second are pinned

static void set_up(void) {
  input = model_describe()->inputs;
  output = model_describe()->outputs;
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CUDA(cudaMalloc(&device_input, input->bytes));
  CUDA(cudaMalloc(&device_output, output->bytes));
  float *values = malloc(input->bytes);
  CHECK(values);
  for (size_t i = 0; i < input->bytes / sizeof *values; i++) values[i] = (float)(i * 37 % 19) - 9;
  CUDA(cudaMemcpy(device_input, values, input->bytes, cudaMemcpyHostToDevice));
  CUDA(cudaDeviceSynchronize());
  free(values);
  for (int length = 1; length <= LENGTHS; length++) {
    CUDA(cudaHostAlloc((void **)&expected[length], output->bytes, 0));
    CUDA(cudaHostAlloc((void **)&results[length], output->bytes, 0));
  }
}

// All lengths have the same addresses, so nothing but the length tells their graphs apart.
static arenac_input input_of(int length) {
  arenac_input shaped = {device_input, input->bytes, input->rank, {0}};
  memcpy(shaped.shape, input->shape, (size_t)input->rank * sizeof *input->shape);
  shaped.shape[input->rank - 1] = length;
  return shaped;
}

static void poison(void) { CUDA(cudaMemsetAsync(device_output, POISON, output->bytes, stream)); }
static void fetch(char *to) {
  CUDA(cudaMemcpyAsync(to, device_output, output->bytes, cudaMemcpyDeviceToHost, stream));
}

static void run_plainly(int length) {
  const arenac_input shaped = input_of(length);
  poison();
  MODEL(
      model_run_shaped(&context, &shaped, &(arenac_output){device_output, output->bytes, 0, {0}}));
  fetch(expected[length]);
  CUDA(cudaStreamSynchronize(stream));
  CHECK(length == 1 || memcmp(expected[length], expected[length - 1], output->bytes) != 0);
}

// It does not wait. Returns how the run was started.
static uint32_t enqueue(int length) {
  const arenac_input shaped = input_of(length);
  arenac_launch launch = {.stream = stream};
  poison();
  MODEL(model_enqueue_shaped(&context, &launch, &shaped,
                             &(arenac_output){device_output, output->bytes, 0, {0}}));
  fetch(results[length]);
  return launch.how;
}

static void check_results(int first, int last) {
  CUDA(cudaStreamSynchronize(stream));
  MODEL(model_wait(&context));
  for (int length = first; length <= last; length++) {
    CHECK(memcmp(results[length], expected[length], output->bytes) == 0);
    memset(results[length], 0, output->bytes);
  }
}

static void replay_in_turn(int first, int last) {
  for (int round = 0; round < 3; round++) {
    for (int length = first; length <= last; length++)
      CHECK(enqueue(length) == (round ? ARENAC_REPLAYED : ARENAC_STEPPED));
    check_results(first, last);
  }
}

// Graphs and engines make room while their runs are still queued.
static void outgrow_the_caches(void) {
  for (int length = QUEUED; length > 1; length--) {
    enqueue(length);
    CHECK(enqueue(length) == ARENAC_REPLAYED);
  }
  check_results(2, QUEUED);
}

static cudaGraphExec_t capture(int length) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(enqueue(length) == ARENAC_CAPTURED);
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphInstantiate(&executable, graph, 0));
  CUDA(cudaGraphDestroy(graph));
  return executable;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s WEIGHTS\n", argv[0]);
    return 2;
  }
  set_up();
  MODEL(model_open(&context, &(arenac_options){.weights_path = argv[1], .stream = stream}));
  for (int length = 1; length <= QUEUED; length++) run_plainly(length);

  replay_in_turn(1, GRAPHS);
  cudaGraphExec_t callers = capture(1);
  outgrow_the_caches();
  // New lengths push out every engine that no graph holds.
  for (int length = QUEUED + 1; length <= LENGTHS; length++) run_plainly(length);
  CHECK(enqueue(2) == ARENAC_REPLAYED);
  CUDA(cudaGraphLaunch(callers, stream));
  check_results(1, 2);
  CHECK(enqueue(QUEUED) == ARENAC_STEPPED);
  check_results(QUEUED, QUEUED);

  CUDA(cudaGraphExecDestroy(callers));
  model_close(&context);
  puts("ok");
}
