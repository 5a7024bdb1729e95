// The graphs of a context, by the addresses that they hold.
//
// A set of addresses is recorded when it comes a second time. So its first run has loaded the code,
// and a caller whose addresses never repeat pays for no recording. The entry that has gone unused
// the longest makes room.
#include "runtime/host/cuda.h"

#include <stdlib.h>
#include <string.h>

static size_t port_count(const AcModel *model) {
  return (size_t)model->input_port_count + (size_t)model->output_port_count;
}

bool ac_graphs_open(AcHost *host) {
  AcGraphs *graphs = &ac_cuda_host(host)->graphs;
  for (AcGraph *entry = graphs->entries; entry < graphs->entries + AC_GRAPH_LIMIT; entry++) {
    entry->addresses = (void **)calloc(port_count(host->model) + 1, sizeof(void *));
    if (!entry->addresses) return ac_host_fail(host, ARENAC_NO_MEMORY, "out of host memory");
  }
  return AC_CUDA_CALL(&host->run, cudaStreamCreateWithFlags, &graphs->stream,
                      cudaStreamNonBlocking);
}

void ac_graphs_close(AcGraphs *graphs) {
  for (AcGraph *entry = graphs->entries; entry < graphs->entries + AC_GRAPH_LIMIT; entry++) {
    if (entry->graph) cudaGraphExecDestroy(entry->graph);
    free((void *)entry->addresses);
  }
  if (graphs->stream) cudaStreamDestroy(graphs->stream);
}

// Nothing runs while it is recorded. So a failure only means that runs stay as they were, and if
// something is really wrong the next one says so.
static cudaGraphExec_t record(AcHost *host) {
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
  if (!ac_cuda_failed(run)) AC_CUDA_CALL(run, cudaGraphInstantiate, &executable, graph, 0);
  if (graph) cudaGraphDestroy(graph);
  if (!ac_cuda_failed(run)) return executable;
  graphs->refusal.call = run->cuda->failure.call;
  graphs->refusal.cause = run->cuda->failure.cause;
  run->cuda->failure.call = NULL;
  cudaGetLastError(); // the caller's next check is not about this
  return NULL;
}

cudaGraphExec_t ac_graphs_find(AcHost *host) {
  AcGraphs *graphs = &ac_cuda_host(host)->graphs;
  const void *ports = (const void *)ac_host_ports(host);
  size_t count = port_count(host->model);
  AcGraph *oldest = graphs->entries;
  graphs->uses++;
  for (AcGraph *entry = graphs->entries; entry < graphs->entries + AC_GRAPH_LIMIT; entry++) {
    if (entry->last_use < oldest->last_use) oldest = entry;
    if (!entry->last_use || entry->addresses[count] != host->run.arena ||
        memcmp((const void *)entry->addresses, ports, count * sizeof(void *)) != 0)
      continue;
    entry->last_use = graphs->uses;
    if (host->run.observe) return NULL; // it wants to see each step
    if (!entry->graph && !graphs->refusal.call) entry->graph = record(host);
    return entry->graph;
  }
  if (oldest->graph) cudaGraphExecDestroy(oldest->graph); // CUDA lets its launches finish
  *oldest = (AcGraph){oldest->addresses, NULL, graphs->uses};
  memcpy((void *)oldest->addresses, ports, count * sizeof(void *));
  oldest->addresses[count] = host->run.arena;
  return NULL;
}
