// Tries NAME_enqueue on a card or under the emulator, with any CUDA library whose name is `model`
// and that does not branch:
//
//   arenac compile MODEL.onnx --target cuda --emit lib --name model -o lib
//   nvcc tests/library/enqueue.c -Ilib -Llib -lmodel -Xlinker -rpath=$PWD/lib -o enqueue
//   ./enqueue lib/model.weights INPUT.npy... OUTPUT.npy...
//
// NAME_run must give the float32 outputs of the files. Every other way to run must then give the
// very bytes of NAME_run, over outputs and arenas that are poisoned each time.
#include "cuda_client.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INPUTS = MODEL_INPUT_COUNT, OUTPUTS = MODEL_OUTPUT_COUNT, MORE_THAN_ARE_KEPT = 10 };

static const arenac_description *description;
static char *input_files[INPUTS];

// A .npy file ends with its elements.
static char *read_end(const char *path, size_t size) {
  FILE *file = fopen(path, "rb");
  char *bytes = malloc(size + 1);
  CHECK(file && bytes && !fseek(file, -(long)size, SEEK_END));
  CHECK(fread(bytes, 1, size, file) == size && !fclose(file));
  return bytes;
}

static void *allocate(size_t size) {
  void *memory = NULL;
  CUDA(cudaMalloc(&memory, size + 1));
  return memory;
}

// Everything that one run needs, as a server would keep for each request in flight.
typedef struct {
  void *inputs[INPUTS], *outputs[OUTPUTS];
  arenac_launch launch;
} Slot;

static void slot_create(Slot *slot) {
  cudaStream_t stream;
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (int i = 0; i < INPUTS; i++) slot->inputs[i] = allocate(description->inputs[i].bytes);
  for (int i = 0; i < OUTPUTS; i++) slot->outputs[i] = allocate(description->outputs[i].bytes);
  slot->launch = (arenac_launch){.inputs = (const void *const *)slot->inputs,
                                 .outputs = slot->outputs,
                                 .arena = allocate(MODEL_ARENA_BYTES),
                                 .arena_bytes = MODEL_ARENA_BYTES,
                                 .stream = stream};
}

// There are two sets of inputs: the files, and zeros.
enum { FILES, ZEROS, SETS };
static char *expected[SETS][OUTPUTS];

static void slot_fill(Slot *slot, int set) {
  for (int i = 0; i < INPUTS; i++) {
    size_t size = description->inputs[i].bytes;
    CUDA(set == ZEROS ? cudaMemset(slot->inputs[i], 0, size)
                      : cudaMemcpy(slot->inputs[i], input_files[i], size, cudaMemcpyHostToDevice));
  }
  for (int i = 0; i < OUTPUTS; i++)
    CUDA(cudaMemset(slot->outputs[i], 0xff, description->outputs[i].bytes));
  CUDA(cudaMemset(slot->launch.arena, 0xff, MODEL_ARENA_BYTES));
  MODEL(model_reset(&context));
  CUDA(cudaDeviceSynchronize());
}

static char *download(const Slot *slot, int output) {
  size_t size = description->outputs[output].bytes;
  char *bytes = malloc(size + 1);
  CHECK(bytes);
  CUDA(cudaMemcpy(bytes, slot->outputs[output], size, cudaMemcpyDeviceToHost));
  return bytes;
}

static void slot_check(const Slot *slot, int set) {
  for (int i = 0; i < OUTPUTS; i++) {
    char *bytes = download(slot, i);
    CHECK(memcmp(bytes, expected[set][i], description->outputs[i].bytes) == 0);
    free(bytes);
  }
}

// Returns how it was started.
static uint32_t enqueue_and_check(Slot *slot, int set) {
  slot_fill(slot, set);
  MODEL(model_enqueue(&context, &slot->launch));
  MODEL(model_wait(&context));
  slot_check(slot, set);
  return slot->launch.how;
}

static void check_against_file(int output, const char *path) {
  const arenac_tensor *tensor = &description->outputs[output];
  if (tensor->type != ARENAC_FLOAT32) return;
  float *wanted = (float *)read_end(path, tensor->bytes), *got = (float *)expected[FILES][output];
  double errors = 0, squares = 0;
  for (size_t i = 0; i < tensor->bytes / sizeof(float); i++) {
    errors += (double)(got[i] - wanted[i]) * (got[i] - wanted[i]);
    squares += (double)wanted[i] * wanted[i];
  }
  CHECK(errors <= 1e-6 * squares);
  free(wanted);
}

static void run_plainly(Slot *slot, const char *weights, char **output_paths) {
  MODEL(model_open(&context, &(arenac_options){.weights_path = weights}));
  for (int set = 0; set < SETS; set++) {
    slot_fill(slot, set);
    MODEL(model_run(&context, slot->launch.inputs, slot->outputs));
    for (int i = 0; i < OUTPUTS; i++) expected[set][i] = download(slot, i);
  }
  CHECK(memcmp(expected[FILES][0], expected[ZEROS][0], description->outputs[0].bytes) != 0);
  for (int i = 0; i < OUTPUTS; i++) check_against_file(i, output_paths[i]);
  model_close(&context);
}

static void open_on_device_weights(const char *path) {
  char *file = read_end(path, MODEL_WEIGHTS_FILE_BYTES);
  void *weights = allocate(MODEL_WEIGHTS_FILE_BYTES);
  CUDA(cudaMemcpy(weights, file, MODEL_WEIGHTS_FILE_BYTES, cudaMemcpyHostToDevice));
  CUDA(cudaDeviceSynchronize());
  free(file);
  MODEL(model_open(&context, &(arenac_options){.weights = weights,
                                               .weights_bytes = MODEL_WEIGHTS_FILE_BYTES,
                                               .flags = ARENAC_ARENA_PER_RUN}));
}

static void replay_by_address(Slot *slots) {
  for (int round = 0; round < 3; round++)
    for (int i = 0; i < 2; i++)
      CHECK(enqueue_and_check(&slots[i], (round + i) % SETS) ==
            (round ? ARENAC_REPLAYED : ARENAC_STEPPED));
  slots[0].launch.flags = ARENAC_NO_GRAPH;
  CHECK(enqueue_and_check(&slots[0], FILES) == ARENAC_STEPPED);
  slots[0].launch.flags = 0;
}

static void outgrow_the_cache(Slot *slots) {
  for (int i = 2; i < MORE_THAN_ARE_KEPT; i++)
    CHECK(enqueue_and_check(&slots[i], FILES) == ARENAC_STEPPED);
  CHECK(enqueue_and_check(&slots[1], FILES) == ARENAC_STEPPED);
  CHECK(enqueue_and_check(&slots[1], ZEROS) == ARENAC_REPLAYED);
}

static void poll_on_the_default_stream(Slot *slot) {
  arenac_launch launch = slot->launch;
  launch.stream = NULL;
  slot_fill(slot, FILES);
  MODEL(model_enqueue(&context, &launch));
  arenac_status status;
  while ((status = model_poll(&context)) == ARENAC_PENDING) continue;
  MODEL(status);
  CHECK(launch.how == ARENAC_REPLAYED);
  slot_check(slot, FILES);
}

static void join_the_callers_graph(Slot *slot) {
  cudaStream_t stream = slot->launch.stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  MODEL(model_enqueue(&context, &slot->launch));
  CUDA(cudaStreamEndCapture(stream, &graph));
  CHECK(slot->launch.how == ARENAC_CAPTURED);
  CUDA(cudaGraphInstantiate(&executable, graph, 0));
  for (int set = 0; set < SETS; set++) {
    slot_fill(slot, set);
    CUDA(cudaGraphLaunch(executable, stream));
    CUDA(cudaStreamSynchronize(stream));
    MODEL(model_poll(&context));
    slot_check(slot, set);
  }
  CUDA(cudaGraphExecDestroy(executable));
  CUDA(cudaGraphDestroy(graph));
}

int main(int argc, char **argv) {
  static Slot slots[MORE_THAN_ARE_KEPT];
  if (argc != 2 + INPUTS + OUTPUTS) {
    fprintf(stderr, "usage: %s WEIGHTS, %d inputs and %d outputs\n", argv[0], INPUTS, OUTPUTS);
    return 2;
  }
  description = model_describe();
  for (int i = 0; i < INPUTS; i++)
    input_files[i] = read_end(argv[2 + i], description->inputs[i].bytes);
  for (int i = 0; i < MORE_THAN_ARE_KEPT; i++) slot_create(&slots[i]);
  run_plainly(&slots[0], argv[1], argv + 2 + INPUTS);

  open_on_device_weights(argv[1]);
  replay_by_address(slots);
  outgrow_the_cache(slots);
  poll_on_the_default_stream(&slots[1]);
  join_the_callers_graph(&slots[1]);
  model_close(&context);
  puts("ok");
}
