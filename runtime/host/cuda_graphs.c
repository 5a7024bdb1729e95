// The graphs of a context, by the addresses and the sizes that they hold. They hold no size that
// kernels read from the device (runtime/cuda/late.h).
//
// A set of those is recorded when it comes a second time. So its first run has loaded the code and
// made the engines, and a caller whose runs never repeat pays for no recording. The entry that has
// gone unused the longest makes room.
#include "runtime/host/cuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t port_count(const AcModel *model) {
  return (size_t)model->input_port_count + (size_t)model->output_port_count;
}

static size_t size_count(const AcModel *model) { return model->shapes.dimension_count; }

bool ac_graphs_open(AcHost *host) {
  AcGraphs *graphs = &ac_cuda_host(host)->graphs;
  for (AcGraph *entry = graphs->entries; entry < graphs->entries + AC_GRAPH_LIMIT; entry++) {
    entry->addresses = (void **)calloc(port_count(host->model) + 1, sizeof(void *));
    entry->sizes = calloc(size_count(host->model) + 1, sizeof *entry->sizes);
    if (!entry->addresses || !entry->sizes)
      return ac_host_fail(host, ARENAC_NO_MEMORY, "out of host memory");
  }
  return AC_CUDA_CALL(&host->run, cudaStreamCreateWithFlags, &graphs->stream,
                      cudaStreamNonBlocking);
}

void ac_graphs_close(AcGraphs *graphs) {
  for (AcGraph *entry = graphs->entries; entry < graphs->entries + AC_GRAPH_LIMIT; entry++) {
    if (entry->graph) cudaGraphExecDestroy(entry->graph);
    free((void *)entry->addresses);
    free(entry->sizes);
  }
  if (graphs->stream) cudaStreamDestroy(graphs->stream);
}

// Nothing runs while it is recorded. So a failure only means that runs stay as they were, and if
// something is really wrong the next one says so. That goes for sizes that end the run early too.
static void record(AcHost *host, AcGraph *entry) {
  AcRun *run = &host->run;
  AcGraphs *graphs = &ac_cuda_host(host)->graphs;
  cudaStream_t callers_stream = run->cuda->stream;
  cudaGraph_t graph = NULL;
  cudaGraphExec_t executable = NULL;
  run->cuda->stream = graphs->stream;
  if (AC_CUDA_CALL(run, cudaStreamBeginCapture, graphs->stream, cudaStreamCaptureModeThreadLocal)) {
    ac_cuda_launch_steps(host);
    AC_CUDA_CALL(run, cudaStreamEndCapture, graphs->stream, &graph);
  }
  run->cuda->stream = callers_stream;
  if (!ac_cuda_failed(run) && !run->unmet &&
      AC_CUDA_CALL(run, cudaGraphInstantiate, &executable, graph, 0)) {
    entry->graph = executable;
    entry->streamed_bytes = host->streamed_bytes;
    graphs->changes++;
  }
  if (graph) cudaGraphDestroy(graph);
  run->unmet = 0;
  if (!ac_cuda_failed(run)) return;
  snprintf(graphs->refusal, sizeof graphs->refusal, "%s failed: %s", run->cuda->failure.call,
           run->cuda->failure.cause);
  run->cuda->failure.call = NULL;
  cudaGetLastError(); // the caller's next check is not about this
}

static bool holds_sizes_of_this_run(const AcHost *host, const AcGraph *entry) {
  const AcCudaLate *late = host->run.cuda->late;
  for (size_t i = 0; i < size_count(host->model); i++)
    if (entry->sizes[i] != host->run.sizes[i] && (!late || late->is_held[i])) return false;
  return true;
}

static bool is_of_this_run(AcHost *host, const AcGraph *entry) {
  size_t ports = port_count(host->model);
  return entry->last_use && entry->addresses[ports] == host->run.arena &&
         !memcmp((const void *)entry->addresses, (const void *)ac_host_ports(host),
                 ports * sizeof(void *)) &&
         holds_sizes_of_this_run(host, entry);
}

static AcCudaHolders holder_of(const AcGraphs *graphs, const AcGraph *entry) {
  return (AcCudaHolders)1 << (entry - graphs->entries);
}

static void give_to_this_run(AcHost *host, AcGraph *entry) {
  AcGraphs *graphs = &ac_cuda_host(host)->graphs;
  if (entry->graph) {
    cudaGraphExecDestroy(entry->graph); // CUDA lets its launches finish
    entry->graph = NULL;
    graphs->changes++;
  }
  ac_cuda_cache_let_go(&host->run.cuda->cache, holder_of(graphs, entry));
  size_t ports = port_count(host->model);
  memcpy((void *)entry->addresses, (const void *)ac_host_ports(host), ports * sizeof(void *));
  entry->addresses[ports] = host->run.arena;
  memcpy(entry->sizes, host->run.sizes, size_count(host->model) * sizeof *entry->sizes);
}

cudaGraphExec_t ac_graphs_find(AcHost *host) {
  AcGraphs *graphs = &ac_cuda_host(host)->graphs;
  AcGraph *found = NULL, *oldest = graphs->entries;
  for (AcGraph *entry = graphs->entries; entry < graphs->entries + AC_GRAPH_LIMIT; entry++) {
    if (entry->last_use < oldest->last_use) oldest = entry;
    if (is_of_this_run(host, entry)) found = entry;
  }
  if (!found) give_to_this_run(host, oldest);
  AcGraph *entry = found ? found : oldest;
  entry->last_use = ++graphs->uses;
  host->run.cuda->cache.holder = holder_of(graphs, entry);
  if (!found || host->run.observe) return NULL; // an observer wants to see each step
  if (!entry->graph && !*graphs->refusal) record(host, entry);
  host->streamed_bytes = entry->streamed_bytes;
  return entry->graph;
}
