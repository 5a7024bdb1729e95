// A training step under construction.
#pragma once

#include "codegen/codegen.h"
#include "ir/descriptor.h"
#include "passes/pipeline.h"
#include "passes/train/train.h"
#include "tests/plan/model.h"

#include <string.h>

typedef struct {
  Model m;
  Values states; // their results
  const Target *target;
  PipelineOptions options;
  int64_t classes; // that its integer inputs count up to
} Job;

static inline Value *trained(Job *job, Shape shape, int64_t terms) {
  Graph *graph = job->m.b.graph;
  const GraphState state = {.result = job->states.count + 1,
                            .role = STATE_WEIGHT,
                            .initial = weight(&job->m, shape, terms)->constant};
  const char *name = pool_format(graph->cx, "w%d", job->states.count);
  PUSH(graph->cx, &job->states, graph_add_state(graph, name, TYPE_F32, shape, state));
  return job->states.items[job->states.count - 1];
}

static inline Job job_new(uint64_t seed, Device device) {
  Job job = {{builder_new(), {seed}, seed}};
  job.target = target_create(job.m.b.graph->cx, &(TargetOptions){.device = device, .threads = 1});
  job.options.training = (TrainingOptions){LOSS_MSE, .learning_rate = {true, 0.5}};
  return job;
}

static inline void job_finish(Job *job, Value *prediction) {
  Graph *graph = job->m.b.graph;
  Values results = values_of_one(graph->cx, prediction);
  for (int i = 0; i < job->states.count; i++) PUSH(graph->cx, &results, job->states.items[i]);
  build_yield(&job->m.b, results);
  PUSH(graph->cx, &graph->outputs, (GraphOutput){"prediction", 0, -1});
  add_loss(graph, job->options.training.loss);
  pipeline_optimise(graph, job->target, &job->options);
}

static inline const Tensor *draw_tensor(Job *job, DType type, Shape shape) {
  Context *cx = job->m.b.graph->cx;
  if (dtype_is_float(type)) return random_tensor(cx, &job->m.random, shape);
  const Tensor *tensor = tensor_new(cx, type, shape);
  for (int64_t i = 0; i < tensor_count(tensor); i++)
    scalar_store(type, tensor_address(tensor, i), (Scalar){.i = below(&job->m, job->classes)});
  return tensor;
}

// Every dimension comes to `samples`.
static inline Tensors draw_inputs(Job *job, int64_t samples) {
  Graph *graph = job->m.b.graph;
  Tensors inputs = {0};
  for (int port = 0; port < graph->body->parameters.count; port++) {
    const Value *input = graph->body->parameters.items[port];
    const GraphState *state = graph_state_of_input(graph, port);
    Shape shape = input->shape;
    for (int axis = 0; axis < shape.rank; axis++)
      shape.dims[axis] = extent_at(shape.dims[axis], (RunSizes){(int64_t[]){samples, samples}});
    PUSH(graph->cx, &inputs,
         !state           ? draw_tensor(job, input->type, shape)
         : state->initial ? state->initial
                          : tensor_new(graph->cx, input->type, shape));
  }
  return inputs;
}

static inline void expect_updates_in_place(const Plan *plan, uint64_t seed) {
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->kind != STEP_KERNEL || !step->node->rule || strcmp(step->node->rule, "reuse") != 0)
      continue;
    const Buffer *written = step->outputs[0].buffer;
    const bool is_a_band = value_bytes(step->outputs[0].value) < written->size;
    cr_assert(written->space == SPACE_ARENA || is_a_band || written->category == CATEGORY_IO,
              "seed %llu: %s is copied", (unsigned long long)seed, written->name);
  }
}
