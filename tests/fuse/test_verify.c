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

static void save_step_output(void *state, const Value *value, const Tensor *tensor) {
  const Recorder *recorder = state;
  const Plan *plan = recorder->plan;
  for (int i = 0; i < plan->steps.count; i++)
    if (plan->steps.items[i]->node == value->producer)
      save(recorder, pool_format(plan->graph->cx, "step_%d_0", i), tensor);
}

static const char *verdict_on(const double *fault, bool *out_agrees) {
  Graph *graph = model_build(three_layers, fault);
  Context *cx = graph->cx;
  const Target *target = target_create(cx, &(TargetOptions){.threads = 1});
  Recorder recorder = {pipeline_run(graph, target, &(PipelineOptions){0}),
                       scratch_create(cx, NULL)};
  const Tensor *x = tensor_new(cx, TYPE_F32, SHAPE(ROWS, WIDTH));
  for (int i = 0; i < ROWS * WIDTH; i++) tensor_set(x, i, (Scalar){.f = sin(i)});
  save(&recorder, "input_0", x);
  Tensors results =
      evaluate_graph(graph, (Tensors){&x, 1}, &(Watcher){save_step_output, &recorder});
  save(&recorder, "output_0", results.items[0]);
  Graph *reference = model_build(three_layers, NULL);
  const Verdict verdict = verify_run(recorder.plan, reference, recorder.folder, 0);
  *out_agrees = verdict.agrees;
  model_release(graph); // and the folder with it
  return verdict.text;
}

Test(verify, a_right_run_agrees) {
  bool agrees;
  const char *verdict = verdict_on(NULL, &agrees);
  cr_expect(agrees, "%s", verdict);
}

Test(verify, names_the_first_wrong_tensor_and_its_rule) {
  const double faults[] = {1.1, NAN, INFINITY};
  for (int i = 0; i < COUNT_OF(faults); i++) {
    bool agrees;
    const char *verdict = verdict_on(&faults[i], &agrees);
    cr_expect_not(agrees);
    cr_expect(strstr(verdict, "differs is hidden1,"), "%s", verdict);
    cr_expect(strstr(verdict, "the rule epilogue; --why dense1 "), "%s", verdict);
  }
}
