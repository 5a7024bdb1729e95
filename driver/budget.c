// The search knows the arena, the io and the weights. What else a budget has to cover is known
// here, where the executable is made: the program itself on the CPU, and the libraries on CUDA.
//
// A setup is one choice of libraries, with a search of its own. They are tried in order:
//
//   cuDNN and cuBLAS  ->  cuBLAS alone  ->  none      (the CPU has only the last)
//
// A budget works if it works for any setup, so the smallest budget is the least of theirs.
#include "driver/budget.h"

#include "ir/descriptor.h"
#include "passes/search/budget.h"

#include <math.h>

// On the CPU, measured as the resident peak less the arena, io and weights. Most of it is the C
// library, of which the system maps a little more or less from run to run.
enum {
  PROGRAM_BYTES = 2720 << 10, // the runtime's code, the C library, the stack and the heap
  THREAD_BYTES = 96 << 10,    // a worker's stack, or that of the thread that reads ahead
  STEP_BYTES = 768,           // a step's code and its rows in the tables
  VARYING_STEP_BYTES = 1024,  // with the code for its formulas
  MPI_BYTES = 32 << 20, // Open MPI takes 10 MiB over shared memory; networks' transports take more
  // cudaMalloc rounds up to 2 MiB, and each space within the allocation to its alignment.
  CUDA_ROUNDING_BYTES = (2 << 20) + 1024,
};

typedef struct {
  bool uses[CUDA_LIBRARY_COUNT];
  int64_t allowance; // of those together
  PipelineOptions pipeline;
  // Made on first use.
  Graph *graph;
  const Target *target;
  BudgetSearch *search;
} Setup;

typedef struct {
  Context *cx;
  Graph *graph;
  const Options *options;
  Setup setups[CUDA_LIBRARY_COUNT + 1];
  int count;
} Policy;

// Setups

static bool has_work_for(Graph *graph, CudaLibrary library) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    const Descriptor *descriptor = node_descriptor(nodes.items[i]);
    if (descriptor->product && descriptor->slides_window == (library == CUDA_LIBRARY_CUDNN))
      return true;
  }
  return false;
}

static void add_setup(Policy *policy, Setup setup) {
  const Options *options = policy->options;
  for (CudaLibrary library = 0; library < CUDA_LIBRARY_COUNT; library++)
    if (setup.uses[library])
      setup.allowance += min_i64(options->allowances[library], INT64_MAX / 4);
  if (options->target.device == DEVICE_CUDA) {
    setup.pipeline.reserved_bytes = CUDA_ROUNDING_BYTES + setup.allowance;
  } else if (options->emit == EMIT_EXECUTABLE) { // the program around a library is not ours
    setup.pipeline.reserved_bytes = PROGRAM_BYTES + (int64_t)options->target.threads * THREAD_BYTES;
    if (options->pipeline.training.parallel) setup.pipeline.reserved_bytes += MPI_BYTES;
    setup.pipeline.is_program = true;
    setup.pipeline.reserved_bytes_a_step = policy->graph->symbols ? VARYING_STEP_BYTES : STEP_BYTES;
  }
  policy->setups[policy->count++] = setup;
}

// In the pool, since a search keeps a pointer to its options.
static Policy *policy_new(Graph *graph, const Options *options, PipelineOptions pipeline) {
  Context *cx = graph->cx;
  Policy *policy = NEW(cx, Policy);
  *policy = (Policy){cx, graph, options};
  Setup setup = {.pipeline = pipeline};
  for (CudaLibrary library = 0; library < CUDA_LIBRARY_COUNT; library++)
    setup.uses[library] = options->target.device == DEVICE_CUDA &&
                          context_enabled(cx, cuda_library_names[library]) &&
                          has_work_for(graph, library);
  add_setup(policy, setup);
  for (CudaLibrary library = 0; library < CUDA_LIBRARY_COUNT; library++) {
    if (!setup.uses[library]) continue;
    setup.uses[library] = false;
    add_setup(policy, setup);
  }
  return policy;
}

static void optimise_for(const Policy *policy, Setup *setup) {
  if (setup->graph) return;
  Context *cx = policy->cx;
  const char *asked = cx->disabled;
  for (CudaLibrary library = 0; library < CUDA_LIBRARY_COUNT; library++)
    if (!setup->uses[library])
      cx->disabled =
          pool_format(cx, "%s,%s", cuda_library_names[library], cx->disabled ? cx->disabled : "");
  setup->target = target_create(cx, &policy->options->target);
  cx->disabled = asked;
  setup->graph = graph_clone(policy->graph);
  pipeline_optimise(setup->graph, setup->target, &setup->pipeline);
}

static BudgetSearch *search_of(const Policy *policy, Setup *setup) {
  optimise_for(policy, setup);
  if (!setup->search)
    setup->search =
        budget_open(&(Search){policy->cx, setup->target, &setup->pipeline}, setup->graph);
  return setup->search;
}

// Choosing

typedef struct {
  Setup *setup; // NULL if none fits
  Trial trial;
} Choice;

// Libraries are not worth most of a budget if the weights then have to stream, unless nothing fits
// without them.
static Choice choose(Policy *policy, int64_t budget) {
  Choice last_resort = {0};
  for (Setup *setup = policy->setups; setup < policy->setups + policy->count; setup++) {
    Choice choice = {setup};
    if (setup->pipeline.reserved_bytes > budget ||
        !budget_find(search_of(policy, setup), budget, &choice.trial))
      continue;
    if (choice.trial.resident == choice.trial.weights || setup->allowance <= budget / 2)
      return choice;
    last_resort = choice;
  }
  return last_resort;
}

// The one that works under the smallest budget. Nearly always it has no library.
static Setup *leanest(Policy *policy) {
  Setup *best = &policy->setups[policy->count - 1];
  for (int i = policy->count - 2; i >= 0; i--) {
    Setup *setup = &policy->setups[i];
    const int64_t least = budget_smallest(search_of(policy, best));
    if (setup->pipeline.reserved_bytes < least && budget_smallest(search_of(policy, setup)) < least)
      best = setup;
  }
  return best;
}

static int64_t smallest_budget(Policy *policy) {
  return budget_smallest(search_of(policy, leanest(policy)));
}

static bool drops(const Policy *policy, const Setup *setup, CudaLibrary library) {
  return policy->setups[0].uses[library] && !setup->uses[library];
}

Plan *budget_plan(Graph *graph, const Options *options, const PipelineOptions *pipeline) {
  Policy *policy = policy_new(graph, options, *pipeline);
  const bool is_given = pipeline->budget != BUDGET_SMALLEST;
  if (pipeline->tuning && is_given && policy->count == 1) { // nothing is left to search for
    Setup *only = policy->setups;
    optimise_for(policy, only);
    return pipeline_finish(only->graph, only->target, &only->pipeline, NULL);
  }
  const int64_t budget = is_given ? pipeline->budget : smallest_budget(policy);
  const Choice choice = choose(policy, budget);
  Setup *setup = choice.setup;
  if (!setup) budget_refuse(search_of(policy, leanest(policy)), budget);
  for (CudaLibrary library = 0; library < CUDA_LIBRARY_COUNT; library++)
    if (drops(policy, setup, library))
      note(policy->cx, "%s is not used: the budget leaves too little beside --allowance %s=%lld",
           cuda_library_names[library], cuda_library_names[library],
           (long long)options->allowances[library]);
  setup->pipeline.budget = budget;
  // A tuning may change kernels, and what was found for the usual ones may then not fit.
  return pipeline_finish(setup->graph, setup->target, &setup->pipeline,
                         pipeline->tuning ? NULL : &choice.trial.strategy);
}

// Trade-offs

typedef VECTOR(int64_t) Sizes;

// Up to a size that is easy to type: at most 32 times a power of two.
static int64_t rounded(double bytes) {
  int64_t unit = 1;
  while (bytes > 32 * (double)unit) unit *= 2;
  return round_up((int64_t)bytes, unit);
}

// What each setup takes unlimited, and from the last of those in equal ratios down to the smallest.
static Sizes budgets_to_list(Policy *policy, int rungs) {
  Sizes budgets = {0};
  for (int i = 0; i < policy->count; i++)
    PUSH(policy->cx, &budgets, budget_default(search_of(policy, &policy->setups[i])).total);
  const double top = (double)budgets.items[budgets.count - 1];
  const int64_t smallest = smallest_budget(policy);
  for (int i = 1; i < rungs; i++)
    PUSH(policy->cx, &budgets, rounded(top * pow((double)smallest / top, (double)i / rungs)));
  PUSH(policy->cx, &budgets, smallest);
  return budgets;
}

static bool is_as_good(const Tradeoff *row, const Tradeoff *larger) {
  return !larger->is_default && row->estimated_ns <= larger->estimated_ns &&
         row->drops_cudnn == larger->drops_cudnn && row->drops_cublas == larger->drops_cublas;
}

static Tradeoffs list_budgets(Policy *policy, int rungs) {
  const Sizes budgets = budgets_to_list(policy, rungs);
  Tradeoffs rows = {0};
  for (int i = 0; i < budgets.count; i++) {
    if (rows.count && budgets.items[i] >= rows.items[rows.count - 1].total_bytes) continue;
    const Choice choice = choose(policy, budgets.items[i]);
    const Search s = {policy->cx, choice.setup->target, &choice.setup->pipeline};
    Tradeoff row = trial_as_tradeoff(&s, &choice.trial);
    row.total_bytes = budgets.items[i];
    row.is_default = i == 0;
    row.drops_cudnn = drops(policy, choice.setup, CUDA_LIBRARY_CUDNN);
    row.drops_cublas = drops(policy, choice.setup, CUDA_LIBRARY_CUBLAS);
    while (rows.count && is_as_good(&row, &rows.items[rows.count - 1])) rows.count--;
    PUSH(policy->cx, &rows, row);
  }
  return rows;
}

void budget_list_tradeoffs(Graph *graph, const Options *options, int rungs, Alternatives *out) {
  PipelineOptions unlimited = options_unlimited(&options->pipeline);
  unlimited.dump_after = options->pipeline.dump_after;
  unlimited.corrections = options->pipeline.corrections;
  Policy *policy = policy_new(graph, options, unlimited);
  out->tradeoffs = budget_arena_tradeoffs(search_of(policy, policy->setups));
  out->budgets = list_budgets(policy, rungs);
}
