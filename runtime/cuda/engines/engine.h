// Engines: the libraries' ways to do a product or a convolution. One is chosen for each at
// start-up, or where sizes vary when a run first poses it. Behind every engine stands a kernel of
// our own.
#ifndef ARENAC_RUNTIME_CUDA_ENGINES_ENGINE_H
#define ARENAC_RUNTIME_CUDA_ENGINES_ENGINE_H

#include "runtime/cuda/steps.h"

#ifdef __cplusplus
extern "C" {
#endif

// The addresses of an AcCudaProduct's operands.
typedef struct {
  const void *a, *b, *bias, *residual;
  void *y;
} AcCudaOperands;

typedef struct {
  void *address;
  size_t size;
} AcCudaWorkspace;

// It is the first member of the library's own, larger struct.
typedef struct AcCudaEngine AcCudaEngine;
struct AcCudaEngine {
  char name[128]; // for the profile
  char key[32];   // one word that finds it again, on the same card with the same library
  bool was_refused;
  // False if the library refuses. That is a failure only if it may have spoiled an operand.
  bool (*execute)(AcRun *run, const AcCudaEngine *engine, AcCudaOperands operands, void *workspace);
  void (*destroy)(AcCudaEngine *engine);
};

// A place in a library's engines. They come from a few lists, each in the order of its heuristics.
typedef struct {
  int list, rank;
  int offered;    // from this list so far
  int64_t lacked; // the workspace of the first that was passed over for its size, or 0
} AcCudaCursor;
enum { AC_CUDA_OFFERS_A_LIST = 4 };

static inline void ac_cuda_next_list(AcCudaCursor *cursor) {
  cursor->list++;
  cursor->rank = cursor->offered = 0;
}

// Reached only through pointers, so that a program links no library that it does not open.
typedef struct {
  void *handle; // NULL unless it is open
  int64_t device_bytes;
  // The next engine that fits the workspace and keeps to the precision, or NULL. `problem` is an
  // AcCudaConv for cuDNN and an AcCudaProduct for cuBLAS.
  AcCudaEngine *(*next)(AcRun *run, const void *problem, size_t workspace_size,
                        AcCudaCursor *cursor);
  void (*close)(void *handle);
} AcCudaLibrary;

// What was chosen for all the steps that pose one problem with one size of workspace.
typedef struct AcCudaDecision {
  struct AcCudaDecision *next;
  uint64_t problem;     // a hash of both
  AcCudaEngine *engine; // NULL leaves it to our own kernel
  int refused, timed;   // how many engines were
  float milliseconds;   // of the chosen one, if it was timed
} AcCudaDecision;

enum { AC_CUDA_PARTS = 3 }; // the most products that one step is made of
typedef struct {
  struct {
    AcCudaEngine *engine;
    size_t workspace_offset; // a run may bring another arena than the one at start-up
  } parts[AC_CUDA_PARTS];
  // The problems of a step that varies are looked up in each run, and all have this workspace.
  bool varies;
  size_t workspace_offset, workspace_size;
  const char *name; // for the profile
} AcCudaChoice;

// What the host offers and asks of the choice. It sets these before ac_model_prepare.
typedef struct {
  // Device memory that holds nothing yet, and how much lies at AcRun.weights. Engines are tried on
  // these. One whose operands do not fit meets its trial in the first run.
  AcCudaWorkspace idle;
  size_t weight_bytes;
  bool times_engines; // take the quickest of the first few, and not simply the first
} AcCudaTrials;

// Asks a library, if it is open, for an engine for one part of the current step. The workspace lies
// in the arena.
void ac_cuda_choose(AcRun *run, int part, const AcCudaLibrary *library, const void *problem,
                    AcCudaWorkspace workspace);
// Runs that part. False if that is left to our own kernel.
bool ac_cuda_execute(AcRun *run, int part, const AcCudaLibrary *library, const void *problem,
                     AcCudaOperands operands);
// Before a run's steps. A step that varies is named after the first engine that it then uses.
void ac_cuda_forget_names(AcCuda *cuda);
// Destroys the engines and closes the libraries.
void ac_cuda_release(AcCuda *cuda);

#ifdef __cplusplus
}
#endif
#endif
