// Imports and plans a model. The planner knows the arena, the io and the weights; what else a
// budget has to cover is known here, where the executable is made.
#include "driver/planning.h"

#include "driver/tuning_file.h"
#include "passes/rewrite/rewrite.h"

// On the CPU, measured as the resident peak less the arena, io and weights, and rounded well up:
// the pages of the C library that get mapped vary from run to run.
enum {
  PROGRAM_BYTES = 3 << 20, // the runtime's code, the C library, the stack and the heap
  THREAD_BYTES = 96 << 10, // a worker's stack
  STEP_BYTES = 768,        // a step's code and its rows in the tables
  // cudaMalloc rounds up to 2 MiB, and each space within the allocation to its alignment.
  CUDA_ROUNDING_BYTES = (2 << 20) + 1024,
};

typedef struct {
  const Options *options;
  PipelineOptions pipeline;
  Graph *graph; // as imported
  Plan *plan;
} Attempt;

Graph *import_model(Context *cx, const Options *options) {
  Graph *graph = import_file(cx, options->model, &options->import);
  carry_states(graph, options->states);
  return graph;
}

Graph *import_model_again(Context *cx, const Options *options) {
  FILE *log = cx->log;
  cx->log = NULL;
  Graph *graph = import_model(cx, options);
  cx->log = log;
  return graph;
}

static void plan_attempt(Context *cx, void *argument) {
  Attempt *attempt = argument;
  const Options *options = attempt->options;
  const Target *target = target_create(cx, &options->target);
  cx->file = options->model;
  attempt->plan = pipeline_run(attempt->graph, target, &attempt->pipeline);
}

static bool has_work_for(Graph *graph, CudaLibrary library) {
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Primitive primitive = nodes.items[i]->primitive;
    bool multiplies =
        primitive == PRIM_MATMUL || primitive == PRIM_RECURRENT || primitive == PRIM_ATTENTION;
    if (library == CUDA_LIBRARY_CUDNN ? primitive == PRIM_CONV : multiplies) return true;
  }
  return false;
}

static void disable(Context *cx, CudaLibrary library) {
  cx->disabled =
      pool_format(cx, "%s,%s", cuda_library_names[library], cx->disabled ? cx->disabled : "");
}

static int64_t allowances(const Context *cx, const Options *options) {
  int64_t bytes = 0;
  for (CudaLibrary library = 0; library < CUDA_LIBRARY_COUNT; library++)
    if (context_enabled(cx, cuda_library_names[library]))
      bytes += min_i64(options->allowances[library], INT64_MAX / 4);
  return bytes;
}

// Libraries are not worth most of a budget if the weights then have to stream.
static bool plan_with_libraries(Context *cx, Attempt *attempt) {
  int64_t allowed = allowances(cx, attempt->options), budget = attempt->pipeline.budget;
  attempt->pipeline.reserved_bytes = CUDA_ROUNDING_BYTES + allowed;
  if (allowed > budget) return false;
  Status status = context_try(cx, plan_attempt, attempt);
  const Plan *plan = attempt->plan;
  if (status == STATUS_OK && (plan->resident_bytes == plan->weight_bytes || allowed <= budget / 2))
    return true;
  cx->file = cx->place = NULL;
  if (status != STATUS_OK && status != STATUS_LIMIT_MISSED)
    fail_with(cx, status, "%s", cx->message);
  attempt->graph = import_model_again(cx, attempt->options); // the passes have rewritten it
  return false;
}

static Plan *plan_within_cuda_budget(Context *cx, Attempt *attempt) {
  for (CudaLibrary library = 0; library < CUDA_LIBRARY_COUNT; library++)
    if (!has_work_for(attempt->graph, library)) disable(cx, library);
  for (CudaLibrary library = 0; library < CUDA_LIBRARY_COUNT; library++) {
    const char *name = cuda_library_names[library];
    if (!context_enabled(cx, name)) continue;
    if (plan_with_libraries(cx, attempt)) return attempt->plan;
    note(cx, "%s is not used: the budget leaves too little beside --allowance %s=%lld", name, name,
         (long long)attempt->options->allowances[library]);
    disable(cx, library);
  }
  attempt->pipeline.reserved_bytes = CUDA_ROUNDING_BYTES;
  plan_attempt(cx, attempt);
  return attempt->plan;
}

static Plan *plan_as_asked(Context *cx, Attempt *attempt) {
  const Options *options = attempt->options;
  if (options->pipeline.limits_total) {
    if (options->target.device == DEVICE_CUDA) return plan_within_cuda_budget(cx, attempt);
    if (options->emit == EMIT_EXECUTABLE) { // a library lives in a program that is not ours
      attempt->pipeline.reserved_bytes =
          PROGRAM_BYTES + (int64_t)options->target.threads * THREAD_BYTES;
      attempt->pipeline.reserved_bytes_a_step = STEP_BYTES;
    }
  }
  plan_attempt(cx, attempt);
  return attempt->plan;
}

Plan *plan_model(Graph *graph, const Options *options) {
  Context *cx = graph->cx;
  Attempt attempt = {options, options->pipeline, graph};
  TuningReport report = {0};
  if (options->tuning) {
    const Words subject = tuning_subject(graph, target_create(cx, &options->target), options);
    attempt.pipeline.tuning = tuning_read(cx, options->tuning, subject);
    attempt.pipeline.tuning_report = &report;
  }
  Plan *plan = plan_as_asked(cx, &attempt);
  for (int i = 0; i < report.lapses.count; i++)
    note(cx, "%s: %s", options->tuning, report.lapses.items[i]);
  return plan;
}
