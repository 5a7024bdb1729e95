// Holds a real run of the optimised program against the evaluator on the unoptimised graph.
//
// A value's name promises that it holds exactly the elements of that ONNX tensor, so any name that
// both graphs have is a point at which to compare them. The culprit is the earliest step that is
// off.
#include "driver/verify.h"

#include "frontend/import.h"
#include "ir/evaluate.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

enum { MAX_VIEW_CHAIN = 16 };
// Below this root mean square, errors are measured against it: such a tensor is mostly rounding.
#define SMALLEST_SCALE 1e-6

typedef struct {
  double relative; // L2; infinite where only one side is finite
  int64_t worst;   // the row-major position of the largest error
  double found, expected;
} Difference;

// A tensor of the run: a step's output, a view of one, or an output of the model.
typedef struct {
  const char *name;
  const Value *value;
  const Step *step; // NULL for an output of the model
  int slot;
  int namesakes; // in both graphs together; past two, the name identifies nothing
  bool is_compared;
  Difference difference;
} Probe;

typedef struct {
  Context *cx;
  const char *folder;
  VECTOR(Probe *) probes; // in the order of the run
  Table by_name;
} Comparison;

// Tensors

static Difference measure(const Tensor *found, const Tensor *expected) {
  Difference result = {0};
  double error_squares = 0, squares = 0, largest = -1;
  int64_t count = tensor_count(expected);
  for (int64_t i = 0; i < count; i++) {
    double a = tensor_get_float(found, i), b = tensor_get_float(expected, i);
    bool is_same = dtype_is_float(expected->type)
                       ? a == b || (isnan(a) && isnan(b))
                       : tensor_get(found, i).u == tensor_get(expected, i).u;
    double error = is_same ? 0 : isfinite(a - b) && a != b ? fabs(a - b) : INFINITY;
    if (error > largest) largest = error, result = (Difference){0, i, a, b};
    error_squares += error * error;
    squares += isfinite(b) ? b * b : 0;
  }
  double least = SMALLEST_SCALE * SMALLEST_SCALE * (double)count;
  if (error_squares) result.relative = sqrt(error_squares / fmax(squares, least));
  return result;
}

// The file's elements as `type`, which NumPy may have no name for.
static const Tensor *load(Context *cx, const char *path, DType type) {
  const Tensor *stored = import_tensor_file(cx, path);
  if (dtype_size(stored->type) != dtype_size(type))
    fail(cx, "%s holds %s, not %s", path, dtype_name(stored->type), dtype_name(type));
  Tensor *tensor = pool_copy(cx, stored, 1, sizeof *stored);
  tensor->type = type;
  return tensor;
}

// `value`, given the elements of the step's output that it is a view of.
static const Tensor *evaluate_views(Context *cx, const Value *value, const Tensor *output) {
  const Node *view = value->producer;
  if (!view || !primitive_is_view(view->primitive)) return output;
  const Tensor *input = evaluate_views(cx, node_input(view, 0), output);
  return evaluate_node(cx, view, (Tensors){&input, 1}).items[0];
}

// Probes

static void add_probes(Comparison *comparison, const Step *step, int slot, const Value *value,
                       int hops) {
  Context *cx = comparison->cx;
  if (value->name) {
    Probe *probe = table_get(&comparison->by_name, value->name);
    if (!probe) {
      probe = pool_copy(cx, &(Probe){value->name, value, step, slot}, 1, sizeof *probe);
      table_set(cx, &comparison->by_name, value->name, probe);
      PUSH(cx, &comparison->probes, probe);
    }
    probe->namesakes++;
  }
  FOR_EACH_USE (use, value)
    if (primitive_is_view(use->node->primitive) && hops < MAX_VIEW_CHAIN)
      add_probes(comparison, step, slot, node_output(use->node, 0), hops + 1);
}

static void find_probes(Comparison *comparison, const Plan *plan, Graph *reference) {
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->kind != STEP_KERNEL || step->loop_depth > 0) continue;
    for (int slot = 0; slot < step->output_count; slot++) {
      const Value *value = step->outputs[slot].value;
      if (value && value->producer == step->node && !primitive_is_view(step->node->primitive))
        add_probes(comparison, step, slot, value, 0);
    }
  }
  Nodes nodes = graph_nodes(reference);
  for (int i = 0; i < nodes.count; i++)
    for (int slot = 0; slot < nodes.items[i]->outputs.count; slot++) {
      const char *name = node_output(nodes.items[i], slot)->name;
      Probe *probe = name ? table_get(&comparison->by_name, name) : NULL;
      if (probe) probe->namesakes++;
    }
}

typedef struct {
  Probe *probe;
  const char *path;
  const Tensor *expected;
} Reading;

static void read_and_measure(Context *cx, void *argument) {
  const Reading *reading = argument;
  const Value *value = reading->probe->value;
  const Tensor *found = evaluate_views(cx, value, load(cx, reading->path, value->type));
  reading->probe->difference = measure(found, reading->expected);
  reading->probe->is_compared = true;
}

// A lower precision may have narrowed the run's tensor.
static bool is_comparable(const Value *a, const Value *b) {
  return shape_equal(a->shape, b->shape) &&
         (a->type == b->type || (dtype_is_float(a->type) && dtype_is_float(b->type)));
}

// Each file is read in a context of its own, so that they are not all in memory at once.
static void see_reference(void *state, const Value *value, const Tensor *expected) {
  Comparison *comparison = state;
  Context *cx = comparison->cx;
  Probe *probe = value->name ? table_get(&comparison->by_name, value->name) : NULL;
  if (!probe || probe->namesakes != 2 || !is_comparable(probe->value, value)) return;
  const char *path =
      pool_format(cx, "%s/step_%d_%d.npy", comparison->folder, probe->step->index, probe->slot);
  if (access(path, R_OK) != 0) return;
  Context *scratch = context_create();
  if (!scratch) fail(cx, "out of memory");
  Status status = context_try(scratch, read_and_measure, &(Reading){probe, path, expected});
  char message[sizeof scratch->message];
  snprintf(message, sizeof message, "%s", scratch->message);
  context_destroy(scratch);
  if (status != STATUS_OK) fail(cx, "%s", message);
}

static void compare_output(Comparison *comparison, const Graph *reference, int index,
                           Tensors results) {
  Context *cx = comparison->cx;
  const GraphOutput *output = &reference->outputs.items[index];
  Tensor expected = *results.items[output->result];
  if (output->extent_result >= 0)
    expected.layout.shape.dims[output->extent_axis] =
        tensor_get_int(results.items[output->extent_result], 0);
  const Tensor *found =
      load(cx, pool_format(cx, "%s/output_%d.npy", comparison->folder, index), expected.type);
  Probe *probe = NEW(cx, Probe);
  *probe = (Probe){output->name, region_results(reference->body).items[output->result],
                   .is_compared = true, .difference = {INFINITY, -1}};
  if (shape_equal(found->layout.shape, expected.layout.shape))
    probe->difference = measure(found, &expected);
  PUSH(cx, &comparison->probes, probe);
}

// The verdict

// Rounding errors flow on into wider types, so the narrowest type in the model decides.
static double default_tolerance(const Plan *plan, Graph *reference) {
  double tolerance = plan->target->precision == PRECISION_FP32 ? 1e-9 : 1e-2;
  Nodes nodes = graph_nodes(reference);
  for (int i = 0; i < nodes.count; i++)
    for (int slot = 0; slot < nodes.items[i]->outputs.count; slot++) {
      DType type = node_output(nodes.items[i], slot)->type;
      if (type == TYPE_F32) tolerance = fmax(tolerance, 1e-3);
      if (dtype_is_half(type)) tolerance = fmax(tolerance, type == TYPE_F16 ? 1e-2 : 5e-2);
    }
  return tolerance;
}

static void report_step(const Step *step, Text *out) {
  Context *cx = out->cx;
  const Node *node = step->node;
  text_print(out, "  step %d, kernel %s: %s\n", step->index, step->kernel->name,
             quote_for_terminal(cx, step_title(cx, step)));
  if (node->rule)
    text_print(out, "  made by the rule %s; --why %s lists every rule that touched it\n",
               node->rule, quote_for_terminal(cx, node_name(node)));
  else
    text_print(out, "  no rule rewrote this step\n");
}

static void report_culprit(const Probe *probe, int agreeing, double tolerance, Text *out) {
  const Difference *difference = &probe->difference;
  text_print(out, "the first tensor that differs is %s, after %d that agree\n",
             quote_for_terminal(out->cx, probe->name), agreeing);
  if (difference->worst < 0)
    text_print(out, "  its shape is different\n");
  else
    text_print(out, "  relative error %.3g, past %g; element %" PRId64 " of %s is %.7g, not %.7g\n",
               difference->relative, tolerance, difference->worst,
               shape_text(out->cx, probe->value->shape), difference->found, difference->expected);
  if (probe->step) report_step(probe->step, out);
}

static bool report(const Comparison *comparison, double tolerance, Text *out) {
  const Probe *worst = NULL;
  int agreeing = 0;
  for (int i = 0; i < comparison->probes.count; i++) {
    const Probe *probe = comparison->probes.items[i];
    if (!probe->is_compared) continue;
    double allowed = dtype_is_float(probe->value->type) ? tolerance : 0;
    if (!(probe->difference.relative <= allowed)) {
      report_culprit(probe, agreeing, allowed, out);
      return false;
    }
    agreeing++;
    if (!worst || probe->difference.relative > worst->difference.relative) worst = probe;
  }
  text_print(out, "all %d tensors compared agree with the unoptimised graph", agreeing);
  if (worst && worst->difference.relative > 0)
    text_print(out, "; the largest relative error is %.3g, in %s", worst->difference.relative,
               quote_for_terminal(out->cx, worst->name));
  text_print(out, "\n");
  return true;
}

bool verify_run(const Plan *plan, Graph *reference, const char *folder, double tolerance,
                Text *out) {
  Context *cx = reference->cx;
  Comparison comparison = {cx, folder};
  find_probes(&comparison, plan, reference);
  Tensors inputs = {0};
  for (int i = 0; i < reference->body->parameters.count; i++)
    PUSH(cx, &inputs,
         load(cx, pool_format(cx, "%s/input_%d.npy", folder, i),
              reference->body->parameters.items[i]->type));
  Tensors results = evaluate_graph(reference, inputs, &(Watcher){see_reference, &comparison});
  for (int i = 0; i < reference->outputs.count; i++)
    compare_output(&comparison, reference, i, results);
  return report(&comparison, tolerance > 0 ? tolerance : default_tolerance(plan, reference), out);
}
