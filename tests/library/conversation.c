// Queues a whole conversation without waiting, on a card or under the emulator. The library's name
// is `model`. It has a cache, its inputs are int64 tokens and a mask for all positions so far, and
// it has one output.
//
//   ./conversation lib/model.weights
//
// Every token must give the very bytes that it gave when its steps were launched one by one.
#include "cuda_client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 36, CAPTURED = 33, WORDS = 50 };

static cudaStream_t streams[2];
static int64_t *device_token, *device_mask, *tokens; // the last are pinned, as are the results
static void *device_output;
static char *expected[TOKENS], *results[TOKENS];
static size_t room, output_bytes;

static void set_up(void) {
  int64_t mask[TOKENS];
  room = model_describe()->outputs->bytes;
  CUDA(cudaMalloc((void **)&device_token, sizeof *device_token));
  CUDA(cudaMalloc((void **)&device_mask, sizeof mask));
  CUDA(cudaMalloc(&device_output, room));
  CUDA(cudaHostAlloc((void **)&tokens, TOKENS * sizeof *tokens, 0));
  for (int i = 0; i < TOKENS; i++) {
    mask[i] = 1, tokens[i] = i * 37 % WORDS;
    CUDA(cudaHostAlloc((void **)&expected[i], room, 0));
    CUDA(cudaHostAlloc((void **)&results[i], room, 0));
  }
  CUDA(cudaMemcpy(device_mask, mask, sizeof mask, cudaMemcpyHostToDevice));
  CUDA(cudaDeviceSynchronize());
  for (int i = 0; i < 2; i++) CUDA(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
}

// It does not wait. Returns how the run was started.
static uint32_t enqueue(int position, cudaStream_t stream, uint32_t flags, char *to) {
  const arenac_input inputs[] = {{device_token, sizeof *device_token, 2, {1, 1}},
                                 {device_mask, TOKENS * sizeof *device_mask, 2, {1, position + 1}}};
  arenac_output output = {device_output, room, 0, {0}};
  arenac_launch launch = {.stream = stream, .flags = flags};
  CUDA(cudaMemcpyAsync(device_token, tokens + position, sizeof *tokens, cudaMemcpyHostToDevice,
                       stream));
  MODEL(model_enqueue_shaped(&context, &launch, inputs, &output));
  output_bytes = (size_t)output.shape[output.rank - 1] * sizeof(float);
  CUDA(cudaMemcpyAsync(to, device_output, output_bytes, cudaMemcpyDeviceToHost, stream));
  return launch.how;
}

static void check_results(int first, int end) {
  CUDA(cudaDeviceSynchronize());
  MODEL(model_wait(&context));
  for (int i = first; i < end; i++) {
    CHECK(memcmp(results[i], expected[i], output_bytes) == 0);
    memset(results[i], 0, output_bytes);
  }
}

static void converse_step_by_step(void) {
  for (int i = 0; i < TOKENS; i++) {
    CHECK(enqueue(i, streams[0], ARENAC_NO_GRAPH, expected[i]) == ARENAC_STEPPED);
    CUDA(cudaStreamSynchronize(streams[0]));
    CHECK(i == 0 || memcmp(expected[i], expected[i - 1], output_bytes) != 0);
  }
}

// The caller's graph is that one token at that one position, whatever has run since.
static void capture_a_token(void) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  MODEL(model_truncate_state(&context, NULL, CAPTURED));
  CUDA(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
  CHECK(enqueue(CAPTURED, streams[0], 0, results[CAPTURED]) == ARENAC_CAPTURED);
  CUDA(cudaStreamEndCapture(streams[0], &graph));
  CUDA(cudaGraphInstantiate(&executable, graph, 0));
  for (int i = CAPTURED + 1; i < TOKENS; i++) {
    CUDA(cudaGraphLaunch(executable, streams[0]));
    CHECK(enqueue(i, streams[0], 0, results[i]) == ARENAC_REPLAYED);
    check_results(CAPTURED, CAPTURED + 1);
  }
  check_results(CAPTURED + 1, TOKENS);
  CUDA(cudaGraphExecDestroy(executable));
  CUDA(cudaGraphDestroy(graph));
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s WEIGHTS\n", argv[0]);
    return 2;
  }
  set_up();
  MODEL(model_open(&context, &(arenac_options){.weights_path = argv[1], .stream = streams[0]}));
  converse_step_by_step();

  MODEL(model_reset(&context));
  for (int i = 0; i < TOKENS; i++)
    CHECK(enqueue(i, streams[1], 0, results[i]) == (i ? ARENAC_REPLAYED : ARENAC_STEPPED));
  check_results(0, TOKENS);
  capture_a_token();
  model_close(&context);
  puts("ok");
}
