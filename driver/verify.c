// Holds a real run of the optimised program against the evaluator on the unoptimised graph.
//
// A value's name promises that it holds exactly the elements of that ONNX tensor, and a band's
// lineage that it holds some of its rows. Each such place in the plan is a probe.
//
//   find the probes, by name
//   evaluate the reference; for each named tensor, on each trip of the model's own loops:
//     for each probe of that name (and each trip of its tiled loop): compare what the run saved
//   if some differ and the model has 16-bit floats: evaluate it once more, in float32
//   the culprit is the earliest probe, in the order of the run, that differs from every evaluation
//
// The second evaluation is there because the compiler keeps in float32 what would overflow as the
// model is written. The first is there because a model may rely on its rounding.
#include "driver/verify.h"

#include "base/files.h"
#include "driver/reference.h"
#include "frontend/import.h"
#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/varying.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_VIEW_CHAIN = 16, MAX_LOOPS = MAX_REGION_DEPTH + 4 };

// What one evaluation showed of a probe: the first visit that differs, or else the worst.
typedef struct {
  bool is_made, differs;
  Difference difference;
  int64_t trips[MAX_LOOPS];
  Shape shape;       // as the run had it
  int64_t first_row; // of a band
} Finding;

// A tensor of the run: a step's output, a view of one, or an output of the model.
typedef struct Probe {
  const char *name;
  const Value *value;
  const Step *step;             // NULL for an output of the model
  int slot;                     // among the outputs of the one or the other
  const Band *band;             // if it is only some rows of the tensor
  const Step *loops[MAX_LOOPS]; // those around the step, outermost first
  Finding latest, kindest;      // of the evaluation in progress, and of those that are done
  struct Probe *namesake;
} Probe;

// An ONNX tensor that the run may hold.
typedef struct {
  Probe *probes;
  int definitions; // in the reference; past one, the name identifies nothing
  double sum_of_mean_squares;
  int64_t visits;
} Subject;

typedef struct {
  Context *cx;
  const Plan *plan;
  const char *folder;
  double tolerance;
  VECTOR(Probe *) probes; // the steps' in their order, and then the outputs'
  Table subjects;         // by name
  int64_t *sizes;         // as far as the reference has run; both graphs number their symbols alike
} Comparison;

// Probes

static void add_probe(Comparison *comparison, Probe probe) {
  Context *cx = comparison->cx;
  Subject *subject = table_get(&comparison->subjects, probe.name);
  if (!subject) table_set(cx, &comparison->subjects, probe.name, subject = NEW(cx, Subject));
  probe.namesake = subject->probes;
  subject->probes = pool_copy(cx, &probe, 1, sizeof probe);
  PUSH(cx, &comparison->probes, subject->probes);
}

static void add_named_views(Comparison *comparison, Probe probe, int hops) {
  const Value *value = probe.value;
  probe.name = value->name;
  if (value->name) add_probe(comparison, probe);
  FOR_EACH_USE (use, value)
    if (primitive_is_view(use->node->primitive) && hops < MAX_VIEW_CHAIN) {
      probe.value = node_output(use->node, 0);
      add_named_views(comparison, probe, hops + 1);
    }
}

static void add_probes_of_output(Comparison *comparison, Probe probe) {
  const Lineage *lineage = probe.value->lineage;
  if (lineage && lineage->band && probe.step->loop_depth <= 1) {
    probe.name = lineage->tensors.items[0];
    probe.band = lineage->band;
    add_probe(comparison, probe);
  } else {
    add_named_views(comparison, probe, 0);
  }
}

static void find_probes(Comparison *comparison) {
  const Plan *plan = comparison->plan;
  Probe probe = {0};
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = probe.step = plan->steps.items[i];
    if (step->kind == STEP_LOOP) probe.loops[step->loop_depth] = step;
    if (step->kind != STEP_KERNEL) continue;
    for (probe.slot = 0; probe.slot < step->output_count; probe.slot++) {
      probe.value = step->outputs[probe.slot].value;
      if (probe.value && probe.value->producer == step->node &&
          !primitive_is_view(step->node->primitive))
        add_probes_of_output(comparison, probe);
    }
  }
  for (int i = 0; i < plan->graph->outputs.count; i++) {
    const GraphOutput *output = &plan->graph->outputs.items[i];
    if (graph_state_of_result(plan->graph, output->result)) continue;
    probe =
        (Probe){output->name, region_results(plan->graph->body).items[output->result], .slot = i};
    PUSH(comparison->cx, &comparison->probes, pool_copy(comparison->cx, &probe, 1, sizeof probe));
  }
}

static Subject *subject_of(const Comparison *comparison, const Value *value) {
  return value->name ? table_get(&comparison->subjects, value->name) : NULL;
}

static void count_definitions(const Comparison *comparison, Graph *reference) {
  const Nodes nodes = graph_nodes(reference);
  for (int i = 0; i < nodes.count; i++)
    for (int slot = 0; slot < nodes.items[i]->outputs.count; slot++) {
      Subject *subject = subject_of(comparison, node_output(nodes.items[i], slot));
      if (subject) subject->definitions++;
    }
}

// Comparing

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
static const Tensor *evaluate_views(Context *cx, const Value *value, const Tensor *output,
                                    RunSizes sizes) {
  const Node *view = value->producer;
  if (!view || !primitive_is_view(view->primitive)) return output;
  const Tensor *input = evaluate_views(cx, node_input(view, 0), output, sizes);
  return evaluate_node(cx, node_in_run(cx, view, sizes), (Tensors){&input, 1}).items[0];
}

static double allowed_error(const Comparison *comparison, const Probe *probe) {
  return dtype_is_float(probe->value->type) ? comparison->tolerance : 0;
}

static int loop_depth(const Probe *probe) { return probe->step ? probe->step->loop_depth : 0; }

static void add_finding(const Comparison *comparison, Probe *probe, Finding found,
                        const int64_t *trips) {
  const Difference difference = found.difference;
  Finding *finding = &probe->latest;
  if (finding->differs || (finding->is_made && difference.relative <= finding->difference.relative))
    return;
  *finding = found;
  finding->is_made = true;
  finding->differs = !(difference.relative <= allowed_error(comparison, probe));
  for (int i = 0; i < loop_depth(probe); i++) finding->trips[i] = trips[i];
}

// One time that a probe's step ran.
typedef struct {
  const Comparison *comparison;
  Probe *probe;
  const int64_t *trips;
  const Tensor *expected;
  double least_mean_square;
  const char *path;
  int64_t first_row;
} Visit;

static RunSizes sizes_of(const Visit *visit) {
  return (RunSizes){visit->comparison->sizes, loop_depth(visit->probe) ? visit->trips[0] : 0};
}

static void read_and_compare(Context *cx, void *argument) {
  const Visit *visit = argument;
  const Value *value = visit->probe->value;
  const Tensor *found =
      evaluate_views(cx, value, load(cx, visit->path, value->type), sizes_of(visit));
  const Difference difference = reference_compare(found, visit->expected, visit->least_mean_square);
  add_finding(visit->comparison, visit->probe,
              (Finding){.difference = difference,
                        .shape = found->layout.shape,
                        .first_row = visit->first_row},
              visit->trips);
}

// A lower precision may have narrowed the run's tensor.
static bool is_comparable(const Value *value, const Tensor *expected, RunSizes sizes) {
  return shape_equal(shape_at(value->shape, sizes), expected->layout.shape) &&
         (value->type == expected->type ||
          (dtype_is_float(value->type) && dtype_is_float(expected->type)));
}

// Returns false if the run did not save it. Each file is read in a context of its own, so that they
// are not all in memory at once.
static bool compare_visit(Visit visit) {
  Context *cx = visit.comparison->cx;
  const Probe *probe = visit.probe;
  if (!is_comparable(probe->value, visit.expected, sizes_of(&visit))) return false;
  Text stem = text_new(cx);
  text_print(&stem, "step_%d_%d", probe->step->index, probe->slot);
  for (int i = 0; i < loop_depth(probe); i++)
    text_print(&stem, "%s_%" PRId64, i ? "" : "_trip", visit.trips[i]);
  visit.path = pool_format(cx, "%s/%s.npy", visit.comparison->folder, text_string(&stem));
  if (!path_exists(visit.path)) return false;
  context_require(cx, context_try_apart(cx, read_and_compare, &visit));
  return true;
}

static void compare_bands(Visit visit) {
  const Band *band = visit.probe->band;
  const Tensor *whole = visit.expected;
  if (band->axis >= whole->layout.shape.rank) return;
  const Extent trips = loop_depth(visit.probe) ? visit.probe->loops[0]->node->as.loop.trips : 1;
  for (RunSizes now = {visit.comparison->sizes}; now.trip < extent_at(trips, now); now.trip++) {
    const int64_t first = extent_at(band->start, now) + now.trip * band->advance,
                  count = extent_at(band->extent, now);
    if (count <= 0) continue;
    if (first < 0 || first + count > tensor_dim(whole, band->axis)) return;
    const Tensor rows = {whole->type,
                         band_layout(&(Band){band->axis, first, 0, count}, &whole->layout, 0),
                         whole->data};
    visit.expected = &rows;
    visit.trips = &now.trip;
    visit.first_row = first;
    if (!compare_visit(visit)) return;
  }
}

// One band or one trip may be all but zero, so its error is set against the whole tensor, or
// against all the trips so far.
static void see_in_loop(void *state, const Value *value, const Tensor *expected,
                        const int64_t *trips, int depth) {
  const Comparison *comparison = state;
  context_stop_if_asked(comparison->cx);
  const Symbol *measured = value->producer ? node_measures(value->producer) : NULL;
  if (measured) comparison->sizes[measured->index] = tensor_get_int(expected, 0);
  Subject *subject = subject_of(comparison, value);
  if (!subject || subject->definitions != 1) return;
  subject->sum_of_mean_squares += reference_mean_square(expected);
  subject->visits++;
  Visit visit = {comparison, subject->probes, trips, expected,
                 subject->sum_of_mean_squares / (double)subject->visits};
  for (; visit.probe; visit.probe = visit.probe->namesake) {
    if (visit.probe->band && !depth) compare_bands(visit);
    if (!visit.probe->band && loop_depth(visit.probe) == depth) compare_visit(visit);
  }
}

static void see(void *state, const Value *value, const Tensor *expected) {
  see_in_loop(state, value, expected, NULL, 0);
}

static void compare_output(const Comparison *comparison, Probe *probe, int file_number,
                           const Graph *reference, Tensors results) {
  Context *cx = comparison->cx;
  const GraphOutput *output = &reference->outputs.items[probe->slot];
  Tensor expected = *results.items[output->result];
  if (output->extent_result >= 0)
    expected.layout.shape.dims[output->extent_axis] =
        tensor_get_int(results.items[output->extent_result], 0);
  const Tensor *found = load(
      cx, pool_format(cx, "%s/output_%d.npy", comparison->folder, file_number), probe->value->type);
  add_finding(
      comparison, probe,
      (Finding){.difference = reference_compare(found, &expected, 0), .shape = found->layout.shape},
      NULL);
}

// A state starts as zeros or from its initial value, and has no file.
static Tensors load_inputs(const Comparison *comparison, const Graph *reference) {
  Context *cx = comparison->cx;
  Tensors inputs = {0};
  for (int i = 0, files = 0; i < reference->body->parameters.count; i++) {
    const Value *input = reference->body->parameters.items[i];
    const GraphState *state = graph_state_of_input(reference, i);
    if (state) {
      PUSH(cx, &inputs,
           state->initial ? state->initial : tensor_new(cx, input->type, input->shape));
      continue;
    }
    const char *path = pool_format(cx, "%s/input_%d.npy", comparison->folder, files++);
    const Tensor *saved = load(cx, path, comparison->plan->graph->body->parameters.items[i]->type);
    PUSH(cx, &inputs, tensor_convert(cx, saved, input->type));
  }
  return inputs;
}

// The order of the run: by the trips of the loops that both are in, and then by step.
static bool runs_before(const Probe *a, const Finding *at_a, const Probe *b, const Finding *at_b) {
  if (!a->step || !b->step) return a->step;
  for (int i = 0; i < loop_depth(a) && i < loop_depth(b) && a->loops[i] == b->loops[i]; i++)
    if (at_a->trips[i] != at_b->trips[i]) return at_a->trips[i] < at_b->trips[i];
  return a->step->index < b->step->index;
}

// Agreement with one evaluation is enough. Of two that differ, the one that held out longer counts.
static void keep_kindest(Probe *probe) {
  const Finding *latest = &probe->latest, *kindest = &probe->kindest;
  if (!latest->is_made || (kindest->is_made && !kindest->differs)) return;
  if (!kindest->is_made || !latest->differs || !runs_before(probe, latest, probe, kindest))
    probe->kindest = *latest;
}

static void compare_with(Comparison *comparison, Graph *reference) {
  const Tensors inputs = load_inputs(comparison, reference);
  comparison->sizes = sizes_from_inputs(reference, inputs.items);
  const Tensors results =
      evaluate_graph(reference, inputs, &(Watcher){see, comparison, see_in_loop});
  for (int i = 0, outputs = 0; i < comparison->probes.count; i++) {
    Probe *probe = comparison->probes.items[i];
    if (!probe->step) compare_output(comparison, probe, outputs++, reference, results);
    keep_kindest(probe);
    probe->latest = (Finding){0};
    Subject *subject = table_get(&comparison->subjects, probe->name);
    if (subject) subject->sum_of_mean_squares = 0, subject->visits = 0;
  }
}

// The verdict

static const Probe *find_culprit(const Comparison *comparison) {
  const Probe *first = NULL;
  for (int i = 0; i < comparison->probes.count; i++) {
    const Probe *probe = comparison->probes.items[i];
    if (probe->kindest.differs &&
        (!first || runs_before(probe, &probe->kindest, first, &first->kindest)))
      first = probe;
  }
  return first;
}

// The tensors that were compared, however many bands and trips each has. With a culprit, only those
// that the run reached before it.
static int count_agreeing(const Comparison *comparison, const Probe *culprit) {
  static const Finding first_visit = {0};
  Table counted = {0};
  int outputs = 0;
  for (int i = 0; i < comparison->probes.count; i++) {
    Probe *probe = comparison->probes.items[i];
    if (!probe->kindest.is_made) continue;
    if (probe == culprit && !probe->step) break;
    if (culprit && culprit->step &&
        (!strcmp(probe->name, culprit->name) ||
         !runs_before(probe, &first_visit, culprit, &culprit->kindest)))
      continue;
    if (probe->step)
      table_set(comparison->cx, &counted, probe->name, probe);
    else
      outputs++;
  }
  return counted.count + outputs;
}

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

static void report_visit(const Probe *probe, Text *out) {
  const int64_t *trips = probe->kindest.trips;
  if (probe->band) {
    const int64_t first = probe->kindest.first_row;
    text_print(out, "  in the band from %" PRId64 " to %" PRId64 " along axis %d\n", first,
               first + shape_number(&probe->kindest.shape, probe->band->axis) - 1,
               probe->band->axis);
    return;
  }
  for (int i = 0; i < loop_depth(probe); i++)
    text_print(out, "  on trip %" PRId64 " of the loop %s\n", trips[i],
               quote_for_terminal(out->cx, node_name(probe->loops[i]->node)));
}

static void report_culprit(const Comparison *comparison, const Probe *probe, Text *out) {
  const Difference *difference = &probe->kindest.difference;
  text_print(out, "the first tensor that differs is %s, after %d that agree\n",
             quote_for_terminal(out->cx, probe->name), count_agreeing(comparison, probe));
  report_visit(probe, out);
  if (difference->worst < 0)
    text_print(out, "  its shape is different\n");
  else
    text_print(out, "  relative error %.3g, past %g; element %" PRId64 " of %s is %.7g, not %.7g\n",
               difference->relative, allowed_error(comparison, probe), difference->worst,
               shape_text(out->cx, probe->kindest.shape), difference->found, difference->expected);
  if (probe->step) report_step(probe->step, out);
}

static void report_agreement(const Comparison *comparison, Text *out) {
  const Probe *worst = NULL;
  double largest = 0;
  for (int i = 0; i < comparison->probes.count; i++) {
    const Probe *probe = comparison->probes.items[i];
    if (probe->kindest.difference.relative > largest)
      worst = probe, largest = probe->kindest.difference.relative;
  }
  text_print(out, "all %d tensors compared agree with the unoptimised graph",
             count_agreeing(comparison, NULL));
  if (worst)
    text_print(out, "; the largest relative error is %.3g, in %s", largest,
               quote_for_terminal(out->cx, worst->name));
  text_print(out, "\n");
}

Verdict verify_run(const Plan *plan, Graph *reference, const char *folder, double tolerance) {
  Context *cx = reference->cx;
  Comparison comparison = {cx, plan, folder,
                           tolerance > 0 ? tolerance : default_tolerance(plan, reference)};
  find_probes(&comparison);
  count_definitions(&comparison, reference);
  compare_with(&comparison, reference);
  if (find_culprit(&comparison) && reference_widen(reference)) compare_with(&comparison, reference);

  const Probe *culprit = find_culprit(&comparison);
  Text text = text_new(cx);
  if (culprit)
    report_culprit(&comparison, culprit, &text);
  else
    report_agreement(&comparison, &text);
  return (Verdict){!culprit, text_string(&text)};
}
