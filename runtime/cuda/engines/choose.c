// Chooses each step's engine at start-up, and runs it.
//
// A library offers the engines that fit, best first by its heuristics. Each is tried once, and the
// first that runs is taken, unless a tuning names another or the host asks for them to be timed.
// The order does not depend on the workspace, so more of it never gives a later engine. Steps that
// pose the same problem share one decision.
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/engines/rehearsal.h"
#include "runtime/cuda/state.h"

enum { MOST_TIMED = 8 };
// A later engine must be this much quicker, since less is within the noise of a timing.
static const float clearly_quicker = 0.97f;

static const char *const own_kernel_by_refusal = "own kernel: the library refused its engines";

// Problems. They are hashed field by field, because the padding of a struct may hold anything.

static uint64_t mix(uint64_t hash, const void *data, size_t size) {
  for (const unsigned char *at = data; size--; at++) hash = (hash ^ *at) * 0x100000001b3;
  return hash;
}
#define MIX(field) (hash = mix(hash, &(field), sizeof(field)))

static uint64_t hash_problem(const AcCudaProduct *product, const AcCudaConv *conv,
                             uint64_t workspace_size) {
  uint64_t hash = 0xcbf29ce484222325;
  MIX(workspace_size), MIX(product->type), MIX(product->in_place), MIX(product->activation);
  MIX(product->a), MIX(product->b), MIX(product->bias), MIX(product->residual), MIX(product->y);
  if (conv) MIX(conv->window), MIX(conv->groups), MIX(conv->transposed);
  return hash;
}

void ac_cuda_prefer(AcRun *run, const AcCudaPreference *preferences) {
  run->cuda->preferences = preferences;
}

static const char *preferred_key(const AcCuda *cuda, uint64_t problem) {
  for (const AcCudaPreference *each = cuda->preferences; each && each->key; each++)
    if (each->problem == problem) return each->key;
  return NULL;
}

// Deciding

typedef struct {
  AcRun *run;
  const AcCudaLibrary *library;
  const void *problem;
  size_t workspace_size;
  AcRehearsal rehearsal;
  AcCudaDecision *decision;
} Search;

// The next engine that passes its trial, and has that key if one is given.
static AcCudaEngine *next_working(const Search *s, AcCudaCursor *cursor, const char *key) {
  while (!ac_cuda_failed(s->run)) {
    AcCudaEngine *engine = s->library->next(s->run, s->problem, s->workspace_size, cursor);
    if (!engine) break;
    if (!key || strcmp(engine->key, key) == 0) {
      if (ac_rehearsal_try(s->run, &s->rehearsal, engine)) return engine;
      s->decision->refused++;
    }
    engine->destroy(engine);
  }
  return NULL;
}

static void take_quickest(const Search *s) {
  AcCudaDecision *decision = s->decision;
  AcCudaCursor cursor = {0};
  while (decision->timed < MOST_TIMED) {
    AcCudaEngine *engine = next_working(s, &cursor, NULL);
    if (!engine) break;
    float milliseconds = ac_rehearsal_time(s->run, &s->rehearsal, engine);
    bool wins = !decision->timed++ || milliseconds < clearly_quicker * decision->milliseconds;
    AcCudaEngine *loser = wins ? decision->engine : engine;
    if (loser) loser->destroy(loser);
    if (!wins) continue;
    decision->engine = engine;
    decision->milliseconds = milliseconds;
  }
}

// A tuning made on another card, or with another release of the library, finds no such key.
static void decide(const Search *s) {
  AcCudaDecision *decision = s->decision;
  if (s->run->cuda->trials.times_engines && s->rehearsal.has_room) {
    take_quickest(s);
    return;
  }
  const char *key = preferred_key(s->run->cuda, decision->problem);
  if (key) decision->engine = next_working(s, &(AcCudaCursor){0}, key);
  if (!decision->engine) decision->engine = next_working(s, &(AcCudaCursor){0}, NULL);
}

static const AcCudaDecision *decision_for(AcRun *run, const AcCudaLibrary *library,
                                          const void *problem, size_t workspace_size) {
  AcCuda *cuda = run->cuda;
  const AcCudaConv *conv = library == &cuda->cudnn ? problem : NULL;
  const AcCudaProduct *product = conv ? &conv->product : problem;
  uint64_t hash = hash_problem(product, conv, workspace_size);
  AcCudaDecision **link = &cuda->decisions;
  while (*link && (*link)->problem != hash) link = &(*link)->next;
  if (*link) return *link;

  *link = calloc(1, sizeof **link);
  if (!*link) return NULL;
  (*link)->problem = hash;
  decide(&(Search){run, library, problem, workspace_size,
                   ac_rehearsal_stage(run, product, workspace_size), *link});
  return *link;
}

// The table of choices by step

static AcCudaChoice *reserve_choice(AcCuda *cuda, int step) {
  if (step < cuda->choice_count) return &cuda->choices[step];
  int count = 2 * step + 1;
  AcCudaChoice *choices = realloc(cuda->choices, (size_t)count * sizeof *choices);
  if (!choices) return NULL;
  memset(choices + cuda->choice_count, 0, (size_t)(count - cuda->choice_count) * sizeof *choices);
  cuda->choices = choices;
  cuda->choice_count = count;
  return &choices[step];
}

void ac_cuda_allow_tf32(AcRun *run) { run->cuda->allows_tf32 = true; }

void ac_cuda_choose(AcRun *run, int part, const AcCudaLibrary *library, const void *problem,
                    AcCudaWorkspace workspace) {
  if (!library->handle || ac_cuda_failed(run)) return;
  AcCudaChoice *choice = reserve_choice(run->cuda, run->step);
  const AcCudaDecision *decision = decision_for(run, library, problem, workspace.size);
  if (!choice || !decision) {
    ac_cuda_fail(run, "malloc", "out of host memory");
    return;
  }
  choice->parts[part].engine = decision->engine;
  choice->parts[part].workspace_offset =
      workspace.size ? (uintptr_t)workspace.address - (uintptr_t)run->arena : 0;
  if (choice->name) return;
  choice->name = decision->engine    ? decision->engine->name
                 : decision->refused ? own_kernel_by_refusal
                                     : "own kernel: no library engine fits";
}

// Then the recording has failed, which says nothing against the engine in an ordinary run.
static bool is_capture_spoiled(const AcRun *run) {
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(run->cuda->stream, &capture);
  return capture == cudaStreamCaptureStatusInvalidated;
}

// A run may not allocate, so an engine that is refused here gives way to our own kernel, for good.
bool ac_cuda_execute(AcRun *run, int part, AcCudaOperands operands) {
  if (ac_cuda_failed(run)) return true;
  if (run->step >= run->cuda->choice_count) return false;
  AcCudaChoice *choice = &run->cuda->choices[run->step];
  AcCudaEngine *engine = choice->parts[part].engine;
  if (!engine) return false;
  void *workspace = run->arena ? run->arena + choice->parts[part].workspace_offset : NULL;
  if (!engine->was_refused && engine->execute(run, engine, operands, workspace)) return true;
  if (is_capture_spoiled(run)) ac_cuda_fail(run, engine->name, "the capture was invalidated");
  if (ac_cuda_failed(run)) return true;
  engine->was_refused = true;
  choice->name = own_kernel_by_refusal;
  return false;
}

void ac_cuda_release(AcCuda *cuda) {
  while (cuda->decisions) {
    AcCudaDecision *decision = cuda->decisions;
    cuda->decisions = decision->next;
    if (decision->engine) decision->engine->destroy(decision->engine);
    free(decision);
  }
  free(cuda->choices);
  if (cuda->cudnn.handle) cuda->cudnn.close(cuda->cudnn.handle);
  if (cuda->cublas.handle) cuda->cublas.close(cuda->cublas.handle);
}
