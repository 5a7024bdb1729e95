// What a context holds on CUDA, beside what its steps share.
#pragma once

#include "runtime/cuda/state.h"
#include "runtime/host/cuda_turns.h"
#include "runtime/host/host.h"

// Each entry holds engines by the bit of its number. The next bit is for all the caller's graphs.
enum { AC_GRAPH_LIMIT = 8, AC_CALLERS_GRAPHS = 1 << AC_GRAPH_LIMIT };

// A graph holds addresses and sizes, so each set of them has its own.
typedef struct {
  void **addresses; // the ports, and then the arena
  int64_t *sizes;
  cudaGraphExec_t graph;  // NULL until they come a second time
  int64_t streamed_bytes; // by each of its launches
  uint64_t last_use;      // 0 for an entry that is free
} AcGraph;

typedef struct {
  AcGraph entries[AC_GRAPH_LIMIT];
  uint64_t uses, changes; // the second counts the graphs that were recorded or destroyed
  uint64_t recordings, launches;
  cudaStream_t stream; // for capturing, which the caller's may not allow
  char refusal[256];   // why a capture failed, after which none is tried
} AcGraphs;

typedef struct {
  AcCuda steps; // first, so that run.cuda points to both
  bool has_weights_on_device;
  cudaEvent_t finished; // follows all work so far, on whichever stream
  AcGraphs graphs;
  AcTurns turns;
} AcCudaHost;

static inline AcCudaHost *ac_cuda_host(const AcHost *host) { return (AcCudaHost *)host->run.cuda; }

// Why a run has to wait for the device, and so cannot be recorded; NULL if it does not.
static inline const char *ac_cuda_reason_to_wait(const AcModel *model) {
  return model->branches   ? "the model branches on its data"
         : model->measures ? "the model has a size that depends on its data"
                           : NULL;
}

// cuda.c. Queues the connected run's steps on the steps' stream.
void ac_cuda_launch_steps(AcHost *host);

// cuda_graphs.c
bool ac_graphs_open(AcHost *host);
void ac_graphs_close(AcGraphs *graphs); // also after an open that failed, or none
// The graph of the connected run, which it records if need be; NULL if there is to be none yet.
// Either way, the engines that the run uses are kept for that graph.
cudaGraphExec_t ac_graphs_find(AcHost *host);
