// Streams, events and graphs. Work is only queued here; it runs when the host waits for it.
#include "runtime/emulator/stream.h"

#include <stdlib.h>
#include <time.h>

#include "runtime/emulator/footprint.h"
#include "runtime/emulator/memory.h"

// Streams and events outlive their destruction, so that a later use is reported.
struct CUstream_st {
  AcEmuQueue queue;     // first, so that the queue's peers are the other streams
  AcEmuQueue *captured; // where its work goes during a capture
  bool is_blocking;     // ordered against the legacy default stream
  bool is_destroyed;
};

struct CUevent_st {
  struct CUevent_st *next;
  AcEmuMark mark;
  int capture; // the number of the capture that recorded it, or 0
  bool is_timed, is_destroyed;
  double milliseconds;
};

struct CUgraph_st {
  AcEmuQueue *queues, *origin;
  int references;
};

struct CUgraphExec_st {
  cudaGraph_t graph;
};

static struct CUstream_st legacy; // heads the list of streams
static cudaEvent_t events;

static struct {
  cudaGraph_t graph; // NULL when no capture is in progress
  int number;
  bool is_ruined;
} capture;

static cudaStream_t stream_or_legacy(cudaStream_t stream) { return stream ? stream : &legacy; }
static cudaStream_t stream_next(cudaStream_t s) { return (cudaStream_t)s->queue.next_peer; }

static AcEmuQueue *stream_target(cudaStream_t stream) {
  stream = stream_or_legacy(stream);
  if (stream->captured) return stream->captured;
  if (stream->is_blocking) ac_emu_queue_wait(&stream->queue, ac_emu_queue_end(&legacy.queue));
  if (stream == &legacy)
    for (cudaStream_t other = stream_next(stream); other; other = stream_next(other))
      if (other->is_blocking) ac_emu_queue_wait(&legacy.queue, ac_emu_queue_end(&other->queue));
  return &stream->queue;
}

static cudaError_t capture_ruin(cudaError_t error, const char *what) {
  capture.is_ruined = true;
  return ac_emu_refuse(error, "%s is not allowed while a graph is captured", what);
}

cudaError_t ac_emu_forbid_capture(const char *call) {
  AC_EMU_TRY(ac_emu_enter());
  return capture.graph ? capture_ruin(cudaErrorStreamCaptureUnsupported, call) : cudaSuccess;
}

cudaError_t ac_emu_stream_check(cudaStream_t stream) {
  if (!stream) return ac_emu_forbid_capture("the default stream");
  AC_EMU_TRY(ac_emu_enter());
  if (!stream->is_destroyed) return cudaSuccess;
  return ac_emu_refuse(cudaErrorInvalidResourceHandle, "the stream was destroyed");
}

bool ac_emu_stream_is_capturing(cudaStream_t stream) { return stream && stream->captured; }

void *ac_emu_enqueue(cudaStream_t stream, AcEmuRun *run, size_t payload_size) {
  return ac_emu_queue_push(stream_target(stream), run, payload_size);
}

static cudaError_t host_wait(AcEmuMark mark) {
  if (!ac_emu_mark_has_passed(mark)) {
    ac_emu_memory_expose(true);
    ac_emu_queue_reach(mark, &legacy.queue);
    ac_emu_memory_expose(false);
  }
  return ac_emu_enter();
}

// The first few polls run nothing, which shows whether a call waited. A host that keeps polling has
// to see the work end.
static cudaError_t host_poll(AcEmuMark mark) {
  enum { IDLE_POLLS = 100 };
  static int polls;
  if (!ac_emu_mark_has_passed(mark) && ++polls <= IDLE_POLLS) return cudaErrorNotReady;
  polls = 0;
  return host_wait(mark);
}

// Streams

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out_stream, unsigned flags) {
  AC_EMU_TRY(ac_emu_enter());
  cudaStream_t stream = *out_stream = ac_emu_allocate(sizeof *stream);
  stream->is_blocking = !(flags & cudaStreamNonBlocking);
  stream->queue.next_peer = legacy.queue.next_peer;
  legacy.queue.next_peer = &stream->queue;
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *out_stream) {
  return cudaStreamCreateWithFlags(out_stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  AC_EMU_TRY(ac_emu_stream_check(stream));
  if (!stream) return ac_emu_refuse(cudaErrorInvalidResourceHandle, "the default stream stays");
  stream->is_destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  AC_EMU_TRY(ac_emu_stream_check(stream));
  if (ac_emu_stream_is_capturing(stream)) return ac_emu_forbid_capture("cudaStreamSynchronize");
  return host_wait(ac_emu_queue_end(stream_target(stream)));
}

cudaError_t cudaDeviceSynchronize(void) {
  AC_EMU_TRY(ac_emu_forbid_capture("waiting for the device"));
  for (AcEmuQueue *queue = &legacy.queue; queue; queue = queue->next_peer)
    AC_EMU_TRY(host_wait(ac_emu_queue_end(queue)));
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  AC_EMU_TRY(ac_emu_stream_check(stream));
  if (ac_emu_stream_is_capturing(stream)) return ac_emu_forbid_capture("cudaStreamQuery");
  return host_poll(ac_emu_queue_end(stream_target(stream)));
}

// Graphs

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *out_status) {
  AC_EMU_TRY(stream ? ac_emu_stream_check(stream) : ac_emu_enter());
  *out_status = !ac_emu_stream_is_capturing(stream) ? cudaStreamCaptureStatusNone
                : capture.is_ruined                 ? cudaStreamCaptureStatusInvalidated
                                                    : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

static AcEmuQueue *capture_add_queue(void) {
  AcEmuQueue *queue = ac_emu_allocate(sizeof *queue);
  *queue = (AcEmuQueue){.next_peer = capture.graph->queues, .is_replayed = true};
  return capture.graph->queues = queue;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  (void)mode; // all are as strict as cudaStreamCaptureModeGlobal
  AC_EMU_TRY(ac_emu_stream_check(stream));
  if (!stream)
    return ac_emu_refuse(cudaErrorStreamCaptureUnsupported, "capture needs a stream of its own");
  if (capture.graph) return ac_emu_refuse(cudaErrorIllegalState, "a capture is in progress");
  capture.graph = ac_emu_allocate(sizeof *capture.graph);
  capture.graph->references = 1;
  capture.graph->origin = stream->captured = capture_add_queue();
  capture.number++;
  capture.is_ruined = false;
  return cudaSuccess;
}

static cudaError_t capture_verdict(cudaGraph_t graph) {
  if (capture.is_ruined || ac_emu_misbehaves(AC_EMU_CAPTURE_FAILS))
    return ac_emu_refuse(cudaErrorStreamCaptureInvalidated, "the capture failed earlier");
  for (AcEmuQueue *queue = graph->queues; queue; queue = queue->next_peer)
    if (!ac_emu_mark_follows(ac_emu_queue_end(graph->origin), ac_emu_queue_end(queue)))
      return ac_emu_refuse(cudaErrorStreamCaptureUnjoined, "a captured stream was not joined");
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out_graph) {
  *out_graph = NULL;
  AC_EMU_TRY(ac_emu_stream_check(stream));
  cudaGraph_t graph = capture.graph;
  if (!graph || stream_or_legacy(stream)->captured != graph->origin)
    return ac_emu_refuse(cudaErrorIllegalState, "no capture began on this stream");
  capture.graph = NULL;
  for (cudaStream_t each = &legacy; each; each = stream_next(each)) each->captured = NULL;
  cudaError_t error = capture_verdict(graph);
  if (error)
    cudaGraphDestroy(graph);
  else
    *out_graph = graph;
  return error;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  if (!graph) return ac_emu_refuse(cudaErrorInvalidValue, "cudaGraphDestroy: no graph");
  if (--graph->references) return ac_emu_enter();
  while (graph->queues) {
    AcEmuQueue *queue = graph->queues;
    graph->queues = queue->next_peer;
    ac_emu_queue_clear(queue);
    free(queue);
  }
  free(graph);
  return ac_emu_enter();
}

static int64_t graph_bytes(cudaGraph_t graph) {
  int64_t nodes = 1;
  for (AcEmuQueue *queue = graph->queues; queue; queue = queue->next_peer)
    nodes += (int64_t)queue->count;
  return nodes * AC_EMU_NODE_BYTES;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *out_executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  AC_EMU_TRY(ac_emu_enter());
  if (!graph || flags)
    return ac_emu_refuse(cudaErrorInvalidValue, "cudaGraphInstantiate needs a graph and no flags");
  *out_executable = ac_emu_allocate(sizeof **out_executable);
  (*out_executable)->graph = graph;
  graph->references++;
  ac_emu_footprint_add(graph_bytes(graph));
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  if (!executable) return ac_emu_refuse(cudaErrorInvalidValue, "cudaGraphExecDestroy: no graph");
  ac_emu_footprint_add(-graph_bytes(executable->graph));
  cudaError_t error = cudaGraphDestroy(executable->graph);
  free(executable);
  return error;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  AC_EMU_TRY(ac_emu_stream_check(stream));
  if (!executable) return ac_emu_refuse(cudaErrorInvalidValue, "there is no graph to launch");
  return ac_emu_stream_is_capturing(stream) ? ac_emu_forbid_capture("a graph") : cudaSuccess;
}

static void graph_replay(const void *payload) {
  cudaGraph_t graph = *(const cudaGraph_t *)payload;
  for (AcEmuQueue *queue = graph->queues; queue; queue = queue->next_peer)
    ac_emu_queue_rewind(queue);
  ac_emu_queue_reach(ac_emu_queue_end(graph->origin), graph->queues);
  cudaGraphDestroy(graph);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  AC_EMU_TRY(cudaGraphUpload(executable, stream));
  if (ac_emu_misbehaves(AC_EMU_GRAPH_LEAKS)) ac_emu_footprint_add(AC_EMU_NODE_BYTES);
  if (ac_emu_misbehaves(AC_EMU_GRAPH_DOES_NOTHING)) return cudaSuccess;
  executable->graph->references++; // it may be destroyed before it has run
  *(cudaGraph_t *)ac_emu_enqueue(stream, graph_replay, sizeof(cudaGraph_t)) = executable->graph;
  return cudaSuccess;
}

// Events

static cudaError_t event_check(cudaEvent_t event) {
  AC_EMU_TRY(ac_emu_enter());
  if (event && !event->is_destroyed) return cudaSuccess;
  return ac_emu_refuse(cudaErrorInvalidResourceHandle, "not a live event");
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out_event, unsigned flags) {
  AC_EMU_TRY(ac_emu_enter());
  cudaEvent_t event = ac_emu_allocate(sizeof *event);
  *event = (struct CUevent_st){.next = events, .is_timed = !(flags & cudaEventDisableTiming)};
  *out_event = events = event;
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *out_event) {
  return cudaEventCreateWithFlags(out_event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  AC_EMU_TRY(event_check(event));
  event->is_destroyed = true;
  return cudaSuccess;
}

static void event_stamp(const void *payload) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  (*(const cudaEvent_t *)payload)->milliseconds =
      (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  AC_EMU_TRY(event_check(event));
  AC_EMU_TRY(ac_emu_stream_check(stream));
  AcEmuQueue *queue = stream_target(stream);
  event->capture = ac_emu_stream_is_capturing(stream) ? capture.number : 0;
  if (!event->capture)
    *(cudaEvent_t *)ac_emu_queue_push(queue, event_stamp, sizeof(cudaEvent_t)) = event;
  event->mark = ac_emu_queue_end(queue);
  return cudaSuccess;
}

// An event that was never recorded has passed, so waiting for it waits for nothing.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  (void)flags;
  AC_EMU_TRY(event_check(event));
  AC_EMU_TRY(ac_emu_stream_check(stream));
  bool is_inside = capture.graph && event->capture == capture.number;
  if (event->capture && !is_inside)
    return ac_emu_refuse(cudaErrorInvalidValue, "the event belongs to a capture that has ended");
  if (ac_emu_stream_is_capturing(stream) && !is_inside && event->mark.queue)
    return capture_ruin(cudaErrorStreamCaptureIsolation, "waiting for uncaptured work");
  if (is_inside && !stream->captured) stream->captured = capture_add_queue();
  ac_emu_queue_wait(stream_target(stream), event->mark);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  AC_EMU_TRY(event_check(event));
  if (event->capture) return ac_emu_refuse(cudaErrorInvalidValue, "the event is a captured one");
  return host_wait(event->mark);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  AC_EMU_TRY(event_check(event));
  if (event->capture) return ac_emu_refuse(cudaErrorInvalidValue, "the event is a captured one");
  return host_poll(event->mark);
}

cudaError_t cudaEventElapsedTime(float *out_milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const cudaEvent_t both[] = {start, end};
  for (int i = 0; i < 2; i++) {
    AC_EMU_TRY(event_check(both[i]));
    if (!both[i]->is_timed || !both[i]->mark.queue || both[i]->capture)
      return ac_emu_refuse(cudaErrorInvalidResourceHandle, "the event has recorded no time");
    if (!ac_emu_mark_has_passed(both[i]->mark)) return cudaErrorNotReady;
  }
  *out_milliseconds = (float)(end->milliseconds - start->milliseconds);
  return cudaSuccess;
}
