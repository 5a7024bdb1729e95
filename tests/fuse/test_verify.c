// `arenac verify`, on runs that the evaluator stands in for. The optimised model is given a fault
// that the reference lacks, as a wrong rule would give it.
#include "base/files.h"
#include "base/scratch.h"
#include "codegen/codegen.h"
#include "driver/verify.h"
#include "ir/evaluate.h"
#include "passes/pipeline.h"
#include "tests/fuse/model.h"

#include <math.h>
#include <string.h>

enum { ROWS = 4, WIDTH = 6 };

static void three_layers(Model *m, const void *fault) {
  Value *x = model_input(m, SHAPE(ROWS, WIDTH));
  for (int i = 0; i < 3; i++) {
    m->next_name = pool_format(m->cx, "dense%d", i);
    x = matmul(m, x, weight(m, SHAPE(WIDTH, WIDTH)));
    x = plus(m, reshape(m, x, SHAPE(2, 2, WIDTH)), i == 1 && fault ? *(const double *)fault : 1);
    x->name = pool_format(m->cx, "hidden%d", i); // only a view of the fused step has this name
    x = transpose(m, x, SHAPE(1, 0, 2));
    x = reshape(m, x, SHAPE(ROWS, WIDTH));
  }
  output(m, x);
}

// The fault caps a state that grows by about one a trip. From then on every tensor is off, those
// earlier in the body too.
static void counting_loop(Model *m, const void *fault) {
  Value *first = model_input(m, SHAPE(ROWS, WIDTH));
  const Builder outer = m->builder;
  m->builder = builder_nested(&outer);
  Value *x = region_add_parameter(outer.graph, m->builder.region, first->type, first->shape);
  Value *shares = named(m, build_softmax(op(m, "Softmax"), x, 1, false));
  x = binary(m, OP_MIN, plus(m, add(m, x, shares), 1),
             number(m, fault ? *(const double *)fault : 99));
  x->name = "capped";
  build_yield(&m->builder, VALUES(x));
  Region *body = m->builder.region;
  m->builder = outer;
  output(m, build_loop(op(m, "Loop"), (LoopAttributes){9, 1}, VALUES(first), body).items[0]);
}

// Its products pass float16's range, and its result does not. The fault is a wrong last factor.
static void overflowing_halves(Model *m, const void *fault) {
  Value *x =
      build_cast(op(m, "Cast"), model_input(m, SHAPE(ROWS, WIDTH)), fault ? TYPE_F32 : TYPE_F16);
  m->type = x->type;
  x = mul(m, mul(m, x, number(m, 1024)), number(m, 1024));
  x = mul(m, x, number(m, (fault ? *(const double *)fault : 1) / 1024));
  x->name = NULL;
  output(m, named(m, build_cast(op(m, "Cast"), x, TYPE_F32)));
}

typedef struct {
  const Plan *plan;
  const char *folder;
} Recorder;

static void save(const Recorder *recorder, const char *stem, const Tensor *tensor) {
  Context *cx = recorder->plan->graph->cx;
  Text header = text_new(cx);
  text_print(&header, "{'descr': '<f4', 'fortran_order': False, 'shape': (");
  for (int axis = 0; axis < tensor->layout.shape.rank; axis++)
    text_print(&header, "%d,", (int)tensor->layout.shape.dims[axis]);
  text_print(&header, ")}\n");
  FILE *file = fopen(pool_format(cx, "%s/%s.npy", recorder->folder, stem), "wb");
  cr_assert(file);
  fprintf(file, "\x93NUMPY%c%c%c%c%s", 1, 0, (int)header.length, 0, text_string(&header));
  fwrite(tensor_dense(cx, tensor)->data, sizeof(float), (size_t)tensor_count(tensor), file);
  fclose(file);
}

static void save_in_loop(void *state, const Value *value, const Tensor *tensor,
                         const int64_t *trips, int depth) {
  const Recorder *recorder = state;
  const Plan *plan = recorder->plan;
  const char *trip = depth ? pool_format(plan->graph->cx, "_trip_%d", (int)trips[0]) : "";
  for (int i = 0; i < plan->steps.count; i++)
    if (plan->steps.items[i]->node == value->producer)
      save(recorder, pool_format(plan->graph->cx, "step_%d_0%s", i, trip), tensor);
}

static void save_step_output(void *state, const Value *value, const Tensor *tensor) {
  save_in_loop(state, value, tensor, NULL, 0);
}

static const char *verdict_on(Spelling *model, const double *fault, bool *out_agrees) {
  Graph *graph = model_build(model, fault);
  Context *cx = graph->cx;
  const Target *target = target_create(cx, &(TargetOptions){.threads = 1});
  Recorder recorder = {pipeline_run(graph, target, &(PipelineOptions){0}),
                       scratch_create(cx, NULL)};
  const Tensor *x = tensor_new(cx, TYPE_F32, SHAPE(ROWS, WIDTH));
  for (int i = 0; i < ROWS * WIDTH; i++) tensor_set(x, i, (Scalar){.f = sin(i)});
  save(&recorder, "input_0", x);
  Tensors results = evaluate_graph(graph, (Tensors){&x, 1},
                                   &(Watcher){save_step_output, &recorder, save_in_loop});
  save(&recorder, "output_0", results.items[0]);
  Graph *reference = model_build(model, NULL);
  const Verdict verdict = verify_run(recorder.plan, reference, recorder.folder, 0);
  *out_agrees = verdict.agrees;
  model_release(graph); // and the folder with it
  return verdict.text;
}

Test(verify, a_right_run_agrees) {
  bool agrees;
  const char *verdict = verdict_on(three_layers, NULL, &agrees);
  cr_expect(agrees, "%s", verdict);
}

Test(verify, names_the_first_wrong_tensor_and_its_rule) {
  const double faults[] = {1.1, NAN, INFINITY};
  for (int i = 0; i < COUNT_OF(faults); i++) {
    bool agrees;
    const char *verdict = verdict_on(three_layers, &faults[i], &agrees);
    cr_expect_not(agrees);
    cr_expect(strstr(verdict, "differs is hidden1,"), "%s", verdict);
    cr_expect(strstr(verdict, "the rule epilogue; --why dense1 "), "%s", verdict);
  }
}

Test(verify, names_the_trip_on_which_a_loop_first_goes_wrong) {
  bool agrees;
  const char *verdict = verdict_on(counting_loop, NULL, &agrees);
  cr_expect(agrees, "%s", verdict);
  verdict = verdict_on(counting_loop, &(double){6}, &agrees);
  cr_expect_not(agrees);
  cr_expect(strstr(verdict, "differs is capped,") && strstr(verdict, "on trip 3 of"), "%s",
            verdict);
}

Test(verify, a_run_may_have_more_range_than_float16_but_no_other_result) {
  bool agrees;
  const char *verdict = verdict_on(overflowing_halves, &(double){1}, &agrees);
  cr_expect(agrees, "%s", verdict);
  verdict = verdict_on(overflowing_halves, &(double){1.1}, &agrees);
  cr_expect(!agrees && strstr(verdict, "relative error 0.1,"), "%s", verdict);
}
