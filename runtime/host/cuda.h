// What a context holds on CUDA, beside what its steps share.
#pragma once

#include "runtime/cuda/state.h"
#include "runtime/host/cuda_turns.h"
#include "runtime/host/host.h"

enum { AC_GRAPH_LIMIT = 8 };

// A graph holds addresses, so each set of them has its own.
typedef struct {
  void **addresses;      // the ports, and then the arena
  cudaGraphExec_t graph; // NULL until they come a second time
  uint64_t last_use;     // 0 for an entry that is free
} AcGraph;

typedef struct {
  AcGraph entries[AC_GRAPH_LIMIT];
  uint64_t uses;
  cudaStream_t stream; // for capturing, which the caller's may not allow
  struct {
    const char *call, *cause;
  } refusal; // of a capture, after which none is tried
} AcGraphs;

typedef struct {
  AcCuda steps; // first, so that run.cuda points to both
  bool has_weights_on_device;
  cudaEvent_t finished; // follows all work so far, on whichever stream
  AcGraphs graphs;
  AcTurns turns;
} AcCudaHost;

static inline AcCudaHost *ac_cuda_host(const AcHost *host) { return (AcCudaHost *)host->run.cuda; }

// cuda.c. Queues the connected run's steps on the steps' stream.
void ac_cuda_launch_steps(AcHost *host);

// cuda_graphs.c
bool ac_graphs_open(AcHost *host);
void ac_graphs_close(AcGraphs *graphs); // also after an open that failed, or none
// The graph of the connected run, which it records if need be; NULL if there is to be none yet.
cudaGraphExec_t ac_graphs_find(AcHost *host);
