// The contract between generated code and whatever hosts it. Nothing here is global, so any number
// of runs may exist at once.
#ifndef ARENAC_RUNTIME_RUN_H
#define ARENAC_RUNTIME_RUN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct AcThreads AcThreads; // runtime/cpu/threads.h
typedef struct AcCuda AcCuda;       // runtime/cuda/state.h
typedef struct AcRun AcRun;

// On CUDA every address of data is a device address.
struct AcRun {
  char *arena;
  const char *weights;
  const void *const *inputs; // by port
  void *const *outputs;
  AcThreads *threads; // NULL runs everything on the caller's thread
  AcCuda *cuda;
  // Zero, or one more than a step that met a bad index or failed its check. The run goes on to its
  // end within its buffers, and its outputs mean nothing.
  int32_t *fault;
  // Called before each step that the run reaches, and last with the number of steps. May be NULL.
  void (*observe)(AcRun *run, int step);
  void *observer;
  int step; // the one being run
  // The sizes that vary, in the host's memory: the inputs' dimensions, and those that steps
  // measure.
  int64_t *sizes;
  // Zero, or one more than the requirement of ac_model that the sizes failed. That ends the run at
  // once, and it is then for the host to announce the end.
  int unmet;
};

// Generated. Preparing happens once, before there are inputs or outputs; it may allocate, and
// running may not. Each run may have another arena and another stream.
void ac_model_prepare(AcRun *run);
void ac_model_run(AcRun *run);

static inline void ac_reach(AcRun *run, int step) {
  run->step = step;
  if (run->observe) run->observe(run, step);
}

// For formulas of sizes. A quotient is rounded down, and is 0 if its divisor is.
static inline int64_t ac_size_div(int64_t a, int64_t b) { return b > 0 ? a / b - (a % b < 0) : 0; }
static inline int64_t ac_size_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ac_size_max(int64_t a, int64_t b) { return a > b ? a : b; }

// Generated code spells its steps and addresses with these. Offsets are in bytes.
#define AC_STEP(step, ...) (ac_reach(run, step), __VA_ARGS__)
#define AC_REQUIRE(requirement, condition)                                                         \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      run->unmet = (requirement) + 1;                                                              \
      return;                                                                                      \
    }                                                                                              \
  } while (0)
#define AC_SIZE(index) (run->sizes[index])
#define AC_ARENA(Type, offset) ((Type *)(run->arena + (offset)))
#define AC_WEIGHT(Type, offset) ((const Type *)(run->weights + (offset)))
#define AC_INPUT(Type, port, offset) ((const Type *)((const char *)run->inputs[port] + (offset)))
#define AC_OUTPUT(Type, port, offset) ((Type *)((char *)run->outputs[port] + (offset)))

#ifdef __cplusplus
}
#endif
#endif
