// Chooses each step's engine, and runs it.
//
// A library offers the engines that fit, best first by its heuristics. Each is tried once, and the
// first that runs is taken, unless a tuning names another or the host asks for them to be timed.
// The order does not depend on the workspace, so more of it never gives a later engine. Steps that
// pose the same problem share one decision.
//
// A step whose sizes vary poses its largest problem at start-up, and each other in the run that
// first has it. No memory is idle then, so that use is the engine's trial.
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

typedef struct {
  const AcCudaLibrary *library;
  const void *description; // as that library takes it
  const AcCudaProduct *product;
  size_t workspace_size;
  uint64_t hash;
} Problem;

static uint64_t hash_problem(const AcCudaProduct *product, const AcCudaConv *conv,
                             uint64_t workspace_size) {
  uint64_t hash = 0xcbf29ce484222325;
  MIX(workspace_size), MIX(product->type), MIX(product->in_place), MIX(product->activation);
  MIX(product->a), MIX(product->b), MIX(product->bias), MIX(product->residual), MIX(product->y);
  if (conv) MIX(conv->window), MIX(conv->groups), MIX(conv->transposed);
  if (conv && conv->is_weight_gradient) MIX(conv->is_weight_gradient);
  return hash;
}

static Problem pose(const AcCuda *cuda, const AcCudaLibrary *library, const void *description,
                    size_t workspace_size) {
  const AcCudaConv *conv = library == &cuda->cudnn ? description : NULL;
  const AcCudaProduct *product = conv ? &conv->product : description;
  return (Problem){library, description, product, workspace_size,
                   hash_problem(product, conv, workspace_size)};
}

// No library takes such a problem, and our own kernels do.
static bool has_empty_operand(const Problem *problem) {
  const AcCudaProduct *product = problem->product;
  return ac_cuda_is_empty(&product->a) || ac_cuda_is_empty(&product->b) ||
         ac_cuda_is_empty(&product->y);
}

static AcCudaEngine *next_engine(AcRun *run, const Problem *problem, AcCudaCursor *cursor) {
  if (ac_cuda_failed(run)) return NULL;
  return problem->library->next(run, problem->description, problem->workspace_size, cursor);
}

void ac_cuda_prefer(AcRun *run, const AcCudaPreference *preferences) {
  run->cuda->preferences = preferences;
}

static const char *preferred_key(const AcCuda *cuda, uint64_t problem) {
  for (const AcCudaPreference *each = cuda->preferences; each && each->key; each++)
    if (each->problem == problem) return each->key;
  return NULL;
}

// Deciding at start-up

typedef struct {
  AcRun *run;
  const Problem *problem;
  AcRehearsal rehearsal;
  AcCudaDecision *decision;
} Search;

// The next engine that passes its trial, and has that key if one is given.
static AcCudaEngine *next_working(const Search *s, AcCudaCursor *cursor, const char *key) {
  for (AcCudaEngine *engine; (engine = next_engine(s->run, s->problem, cursor));) {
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

// Where the decision of start-up is, or else the end of their list.
static AcCudaDecision **find_decision(AcCuda *cuda, const Problem *problem) {
  AcCudaDecision **link = &cuda->decisions;
  while (*link && (*link)->problem != problem->hash) link = &(*link)->next;
  return link;
}

static const AcCudaDecision *decision_for(AcRun *run, const Problem *problem) {
  AcCudaDecision **link = find_decision(run->cuda, problem);
  if (*link) return *link;
  *link = calloc(1, sizeof **link);
  if (!*link) return NULL;
  (*link)->problem = problem->hash;
  decide(&(Search){run, problem, ac_rehearsal_stage(run, problem->product, problem->workspace_size),
                   *link});
  return *link;
}

static const char *name_of(const AcCudaDecision *decision) {
  return decision->engine    ? decision->engine->name
         : decision->refused ? own_kernel_by_refusal
                             : "own kernel: no library engine fits";
}

static bool fail_for_memory(AcRun *run) {
  return ac_cuda_fail(run, "malloc", "out of host memory");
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

void ac_cuda_prepare_varying(AcRun *run, int step, size_t workspace_offset, size_t workspace_size) {
  AcCudaChoice *choice = reserve_choice(run->cuda, step);
  if (!choice) {
    fail_for_memory(run);
    return;
  }
  *choice = (AcCudaChoice){
      .varies = true, .workspace_offset = workspace_offset, .workspace_size = workspace_size};
  ac_cuda_cache_widen(run);
}

void ac_cuda_choose(AcRun *run, int part, const AcCudaLibrary *library, const void *problem,
                    AcCudaWorkspace workspace) {
  const Problem posed = pose(run->cuda, library, problem, workspace.size);
  if (!library->handle || ac_cuda_failed(run) || has_empty_operand(&posed)) return;
  AcCudaChoice *choice = reserve_choice(run->cuda, run->step);
  const AcCudaDecision *decision = decision_for(run, &posed);
  if (!choice || !decision) {
    fail_for_memory(run);
    return;
  }
  choice->parts[part].engine = decision->engine;
  choice->parts[part].workspace_offset =
      workspace.size ? (uintptr_t)workspace.address - (uintptr_t)run->arena : 0;
  if (!choice->name) choice->name = name_of(decision);
}

void ac_cuda_forget_names(AcCuda *cuda) {
  for (int step = 0; step < cuda->choice_count; step++)
    if (cuda->choices[step].varies) cuda->choices[step].name = NULL;
}

// Running

// False if the library refuses, with nothing spoiled. A recording that it spoils has failed, which
// says nothing against the engine in an ordinary run.
static bool run_engine(AcRun *run, const AcCudaEngine *engine, AcCudaOperands operands,
                       size_t workspace_offset) {
  if (engine->execute(run, engine, operands, run->arena ? run->arena + workspace_offset : NULL))
    return true;
  if (ac_cuda_capture_status(run) == cudaStreamCaptureStatusInvalidated)
    ac_cuda_fail(run, engine->name, "the capture was invalidated");
  return ac_cuda_failed(run);
}

// An engine that is refused once it has been chosen gives way to our own kernel, for good.
static bool run_chosen(AcRun *run, AcCudaEngine *engine, AcCudaOperands operands,
                       size_t workspace_offset) {
  if (!engine) return false;
  if (!engine->was_refused && run_engine(run, engine, operands, workspace_offset)) return true;
  engine->was_refused = true;
  run->cuda->choices[run->step].name = own_kernel_by_refusal;
  return false;
}

static bool run_first_working(AcRun *run, const Problem *problem, AcCudaDecision *decision,
                              AcCudaOperands operands, size_t workspace_offset) {
  AcCudaCursor cursor = {0};
  while ((decision->engine = next_engine(run, problem, &cursor))) {
    if (run_engine(run, decision->engine, operands, workspace_offset)) return true;
    decision->engine->destroy(decision->engine);
    decision->refused++;
  }
  return false;
}

static bool run_varying(AcRun *run, AcCudaChoice *choice, const Problem *problem,
                        AcCudaOperands operands) {
  if (has_empty_operand(problem)) return false;
  AcCudaDecision *decision = *find_decision(run->cuda, problem);
  if (!decision) decision = ac_cuda_cache_find(&run->cuda->cache, problem->hash);
  const bool is_new = !decision;
  if (is_new) decision = ac_cuda_cache_add(run, problem->hash);
  if (!decision) return fail_for_memory(run);
  const bool ran =
      is_new ? run_first_working(run, problem, decision, operands, choice->workspace_offset)
             : run_chosen(run, decision->engine, operands, choice->workspace_offset);
  if (!choice->name) choice->name = name_of(decision);
  return ran;
}

bool ac_cuda_execute(AcRun *run, int part, const AcCudaLibrary *library, const void *problem,
                     AcCudaOperands operands) {
  if (ac_cuda_failed(run)) return true;
  if (run->step >= run->cuda->choice_count) return false;
  AcCudaChoice *choice = &run->cuda->choices[run->step];
  if (!choice->varies)
    return run_chosen(run, choice->parts[part].engine, operands,
                      choice->parts[part].workspace_offset);
  const Problem posed = pose(run->cuda, library, problem, choice->workspace_size);
  return run_varying(run, choice, &posed, operands);
}

void ac_cuda_release(AcCuda *cuda) {
  while (cuda->decisions) {
    AcCudaDecision *decision = cuda->decisions;
    cuda->decisions = decision->next;
    if (decision->engine) decision->engine->destroy(decision->engine);
    free(decision);
  }
  ac_cuda_cache_close(&cuda->cache);
  free(cuda->choices);
  if (cuda->cudnn.handle) cuda->cudnn.close(cuda->cudnn.handle);
  if (cuda->cublas.handle) cuda->cublas.close(cuda->cublas.handle);
}
