// Scenarios of streams, events and graphs.
#include "tests/emulator/scenario.h"

static __global__ void assign(float *to, float value) { *to = value; }
static __global__ void accumulate(float *sum, const float *more) { *sum += *more; }

static void wait_for(cudaStream_t waiter, cudaStream_t other) {
  cudaEvent_t event;
  OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  OK(cudaEventRecord(event, other));
  OK(cudaStreamWaitEvent(waiter, event));
  OK(cudaEventDestroy(event));
}

static void expect_after(cudaStream_t stream, const float *address, float value) {
  OK(cudaStreamSynchronize(stream));
  expect_near(download(address, 1), {value});
}

// One stream fills a slot with 1 and then 2, and another adds each to a sum.
static void stream_through_slot(cudaStream_t user, cudaStream_t filler, float *sum, float *slot,
                                bool user_waits, bool filler_waits) {
  for (int value = 1; value <= 2; value++) {
    if (filler_waits || value == 1) wait_for(filler, user);
    launch(assign, 1, 1, filler, slot, value);
    if (user_waits) wait_for(user, filler);
    launch(accumulate, 1, 1, user, sum, slot);
  }
}

static void run_through_slot(bool user_waits, bool filler_waits) {
  cudaStream_t user = new_stream();
  float *sum = upload({0});
  stream_through_slot(user, new_stream(), sum, device_floats(1), user_waits, filler_waits);
  expect_after(user, sum, 3);
}

SCENARIO(missing_wait_for_writer) { run_through_slot(!planted, true); }
SCENARIO(missing_wait_for_reader) { run_through_slot(true, !planted); }

SCENARIO(wait_before_record) {
  cudaStream_t writer = new_stream(), reader = new_stream();
  float *sum = upload({0}), *slot = device_floats(1);
  cudaEvent_t event;
  OK(cudaEventCreate(&event));
  launch(assign, 1, 1, writer, slot, 5);
  if (planted) OK(cudaStreamWaitEvent(reader, event));
  OK(cudaEventRecord(event, writer));
  if (!planted) OK(cudaStreamWaitEvent(reader, event));
  launch(accumulate, 1, 1, reader, sum, slot);
  expect_after(reader, sum, 5);
}

SCENARIO(missing_host_wait) {
  cudaStream_t stream = new_stream();
  float *pinned;
  OK(cudaMallocHost(&pinned, sizeof(float)));
  OK(cudaMemcpyAsync(pinned, upload({5}), sizeof(float), cudaMemcpyDeviceToHost, stream));
  if (!planted) OK(cudaStreamSynchronize(stream));
  expect_near({*pinned}, {5});
  OK(cudaFreeHost(pinned));
}

SCENARIO(pinning_read_only_memory) {
  static const float constant = 5;
  float *host = const_cast<float *>(&constant), *mapped, *sum = upload({0});
  OK(cudaHostRegister(host, sizeof constant, planted ? 0 : cudaHostRegisterReadOnly));
  OK(cudaHostGetDevicePointer(&mapped, host, 0));
  launch(accumulate, 1, 1, nullptr, sum, mapped);
  expect_after(nullptr, sum, 5);
  OK(cudaHostUnregister(host));
  EXPECT(cudaHostGetDevicePointer(&mapped, host, 0) == cudaErrorInvalidValue);
}

// cudaMemcpy may return before the data arrives, and only a blocking stream waits for it.
SCENARIO(upload_still_in_flight) {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, planted ? cudaStreamNonBlocking : cudaStreamDefault));
  float *sum = upload({0}), *slot = device_floats(1), value = 5;
  OK(cudaMemcpy(slot, &value, sizeof value, cudaMemcpyHostToDevice));
  launch(accumulate, 1, 1, stream, sum, slot);
  expect_after(stream, sum, 5);
}

SCENARIO(event_times) {
  cudaEvent_t start, end;
  float milliseconds = -1;
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&end));
  OK(cudaEventRecord(start));
  OK(cudaMemset(device_floats(1 << 16), 0, 1 << 18));
  OK(cudaEventRecord(end));
  EXPECT(cudaEventElapsedTime(&milliseconds, start, end) == cudaErrorNotReady);
  OK(cudaEventSynchronize(end));
  OK(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT(milliseconds >= 0);
}

enum class Misstep { NONE, NO_WAIT, NO_JOIN, SYNCHRONIZE, ALLOCATE };

static void replay_three_times(Misstep misstep) {
  cudaStream_t user = new_stream(), filler = new_stream();
  float *sum = upload({0}), *slot = device_floats(1);
  OK(cudaStreamBeginCapture(user, cudaStreamCaptureModeThreadLocal));
  stream_through_slot(user, filler, sum, slot, true, misstep != Misstep::NO_WAIT);
  if (misstep == Misstep::NO_JOIN) launch(assign, 1, 1, filler, slot, 0);
  if (misstep == Misstep::SYNCHRONIZE) cudaStreamSynchronize(user);
  if (misstep == Misstep::ALLOCATE) cudaMalloc(&slot, 4);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamEndCapture(user, &graph));
  OK(cudaGraphInstantiate(&executable, graph, 0));
  OK(cudaGraphDestroy(graph));
  expect_after(user, sum, 0);
  for (int i = 0; i < 3; i++) OK(cudaGraphLaunch(executable, user));
  OK(cudaGraphExecDestroy(executable));
  expect_after(user, sum, 9);
}

SCENARIO(missing_wait_in_graph) { replay_three_times(planted ? Misstep::NO_WAIT : Misstep::NONE); }
SCENARIO(unjoined_capture) { replay_three_times(planted ? Misstep::NO_JOIN : Misstep::NONE); }
SCENARIO(wait_in_capture) { replay_three_times(planted ? Misstep::SYNCHRONIZE : Misstep::NONE); }
SCENARIO(malloc_in_capture) { replay_three_times(planted ? Misstep::ALLOCATE : Misstep::NONE); }
