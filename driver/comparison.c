// For each named tensor of the reference, on each trip of the model's own loops:
//   for each probe of that name, and each trip of its tiled loop: compare what the run saved
#include "driver/comparison.h"

#include "base/files.h"
#include "driver/recorded_states.h"
#include "frontend/import.h"
#include "ir/varying.h"

#include <inttypes.h>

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

double comparison_allowed_error(const Comparison *comparison, const Probe *probe) {
  return dtype_is_float(probe->value->type) ? comparison->tolerance : 0;
}

static void add_finding(const Comparison *comparison, Probe *probe, Finding found,
                        const int64_t *trips) {
  const Difference difference = found.difference;
  Finding *finding = &probe->latest;
  if (finding->differs || (finding->is_made && difference.relative <= finding->difference.relative))
    return;
  *finding = found;
  finding->is_made = true;
  finding->differs = !(difference.relative <= comparison_allowed_error(comparison, probe));
  for (int i = 0; i < probe_loop_depth(probe); i++) finding->trips[i] = trips[i];
}

// A tensor of the reference, or some of its rows.
typedef struct {
  const Tensor *tensor;
  Doubt doubt;
  const Tensor *followed; // a copy, to take the run's elements; NULL where none does
} Expected;

static const Tensor *rows_of(Context *cx, const Tensor *whole, const Band *rows) {
  return whole ? tensor_view(cx, whole, band_layout(rows, &whole->layout, 0)) : NULL;
}

static Finding judge(Context *cx, const Tensor *found, Expected expected,
                     double least_mean_square) {
  const Tensor *nearest = doubt_nearest(cx, expected.doubt, expected.tensor, found);
  return (Finding){.difference = reference_compare(found, nearest, least_mean_square),
                   .shape = found->layout.shape};
}

// One time that a probe's step ran.
typedef struct {
  const Comparison *comparison;
  Probe *probe;
  const int64_t *trips;
  Expected expected;
  double least_mean_square;
  const char *path;
  int64_t first_row;
} Visit;

static RunSizes sizes_of(const Visit *visit) {
  return (RunSizes){visit->comparison->sizes, probe_loop_depth(visit->probe) ? visit->trips[0] : 0};
}

static void read_and_compare(Context *cx, void *argument) {
  const Visit *visit = argument;
  const Value *value = visit->probe->value;
  const Tensor *found =
      evaluate_views(cx, value, load(cx, visit->path, value->type), sizes_of(visit));
  Finding finding = judge(cx, found, visit->expected, visit->least_mean_square);
  finding.first_row = visit->first_row;
  add_finding(visit->comparison, visit->probe, finding, visit->trips);

  const Doubt doubt = visit->expected.doubt;
  const Tensor *followed = visit->expected.followed;
  if (!followed || finding.difference.worst < 0) return;
  tensor_copy(followed, tensor_convert(cx, found, followed->type));
  if (doubt.other) tensor_copy(doubt.other, followed);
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
  if (!is_comparable(probe->value, visit.expected.tensor, sizes_of(&visit))) return false;
  Text stem = text_new(cx);
  text_print(&stem, "step_%d_%d", probe->step->index, probe->slot);
  for (int i = 0; i < probe_loop_depth(probe); i++)
    text_print(&stem, "%s_%" PRId64, i ? "" : "_trip", visit.trips[i]);
  visit.path = pool_format(cx, "%s/%s.npy", visit.comparison->folder, text_string(&stem));
  if (!path_exists(visit.path)) return false;
  context_require(cx, context_try_apart(cx, read_and_compare, &visit));
  return true;
}

static void compare_bands(Visit visit) {
  Context *cx = visit.comparison->cx;
  const Band *band = visit.probe->band;
  const Expected whole = visit.expected;
  if (band->axis >= whole.tensor->layout.shape.rank) return;
  const Extent trips =
      probe_loop_depth(visit.probe) ? visit.probe->loops[0]->node->as.loop.trips : 1;
  for (RunSizes now = {visit.comparison->sizes}; now.trip < extent_at(trips, now); now.trip++) {
    const int64_t first = extent_at(band->start, now) + now.trip * band->advance,
                  count = extent_at(band->extent, now);
    if (count <= 0) continue;
    if (first < 0 || first + count > tensor_dim(whole.tensor, band->axis)) return;
    const Band rows = {band->axis, first, 0, count};
    visit.expected.tensor = rows_of(cx, whole.tensor, &rows);
    visit.expected.doubt.other = rows_of(cx, whole.doubt.other, &rows);
    visit.expected.followed = rows_of(cx, whole.followed, &rows);
    visit.trips = &now.trip;
    visit.first_row = first;
    if (!compare_visit(visit)) return;
  }
}

static Doubt doubt_about(const Comparison *comparison, const Value *value) {
  return comparison->doubts ? *doubts_about(comparison->doubts, value) : (Doubt){0};
}

// One band or one trip may be all but zero, so its error is set against the whole tensor, or
// against all the trips so far.
static void compare_subject(const Comparison *comparison, Subject *subject, Expected expected,
                            const Evaluated *at) {
  subject->sum_of_mean_squares += reference_mean_square(expected.tensor);
  subject->visits++;
  Visit visit = {comparison, subject->probes, at->trips, expected,
                 subject->sum_of_mean_squares / (double)subject->visits};
  for (; visit.probe; visit.probe = visit.probe->namesake) {
    if (visit.probe->band && !at->depth) compare_bands(visit);
    if (!visit.probe->band && probe_loop_depth(visit.probe) == at->depth) compare_visit(visit);
  }
}

// Returns the tensor with whatever the run saved of it, about which no doubt remains.
static const Tensor *follow_subject(const Comparison *comparison, Subject *subject,
                                    const Evaluated *at, int slot) {
  Context *cx = comparison->cx;
  const Tensor *tensor = at->outputs.items[slot], *followed = reference_copy(cx, tensor);
  Doubt *doubt = doubts_about(comparison->doubts, node_output(at->node, slot));
  if (doubt->other) doubt->other = reference_copy(cx, doubt->other); // which may have been a view
  compare_subject(comparison, subject, (Expected){tensor, *doubt, followed}, at);
  if (doubt->other && tensor_equal(doubt->other, followed)) *doubt = (Doubt){0};
  return followed;
}

static void compare_node(void *state, const Evaluated *at) {
  const Comparison *comparison = state;
  context_stop_if_asked(comparison->cx);
  if (comparison->loss) weight_loss_see(comparison->loss, at);
  if (comparison->doubts) doubts_carry(comparison->doubts, at);
  const Symbol *measured = node_measures(at->node);
  if (measured) comparison->sizes[measured->index] = tensor_get_int(at->outputs.items[0], 0);
  for (int slot = 0; slot < at->outputs.count; slot++) {
    Subject *subject = probes_subject(&comparison->probes, node_output(at->node, slot));
    if (!subject || subject->definitions != 1) continue;
    if (comparison->follows_run && !measured)
      at->outputs.items[slot] = follow_subject(comparison, subject, at, slot);
    else
      compare_subject(comparison, subject, (Expected){at->outputs.items[slot]}, at);
  }
}

// The part of an output that is filled.
static const Tensor *filled_part(Context *cx, const Tensor *whole, const GraphOutput *output,
                                 Tensors results) {
  if (output->extent_result < 0) return whole;
  const int64_t extent = tensor_get_int(results.items[output->extent_result], 0);
  return rows_of(cx, whole, &(Band){output->extent_axis, 0, 0, extent});
}

static Finding judge_output(const Comparison *comparison, const Probe *probe, int file_number,
                            const Graph *reference, Tensors results) {
  Context *cx = comparison->cx;
  const GraphOutput *output = &reference->outputs.items[probe->slot];
  Doubt doubt = doubt_about(comparison, region_results(reference->body).items[output->result]);
  doubt.other = filled_part(cx, doubt.other, output, results);
  const Tensor *expected = filled_part(cx, results.items[output->result], output, results);
  const char *path = pool_format(cx, "%s/output_%d.npy", comparison->folder, file_number);
  return judge(cx, load(cx, path, probe->value->type), (Expected){expected, doubt}, 0);
}

OutputErrors comparison_of_outputs(const Comparison *comparison, const Graph *reference,
                                   Tensors results) {
  OutputErrors errors = {0};
  for (int i = 0; i < comparison->probes.all.count; i++) {
    const Probe *probe = comparison->probes.all.items[i];
    if (probe->step) continue;
    const Finding found = judge_output(comparison, probe, errors.count, reference, results);
    PUSH(comparison->cx, &errors, ((OutputError){probe->name, found.difference.relative}));
  }
  return errors;
}

// A state has no file of this kind.
Tensors comparison_load_inputs(const Comparison *comparison, const Graph *reference) {
  Context *cx = comparison->cx;
  Tensors inputs = {0};
  for (int i = 0, files = 0; i < reference->body->parameters.count; i++) {
    const Value *input = reference->body->parameters.items[i];
    if (graph_state_of_input(reference, i)) {
      PUSH(cx, &inputs, NULL);
      continue;
    }
    const char *path = pool_format(cx, "%s/input_%d.npy", comparison->folder, files++);
    const Tensor *saved = load(cx, path, comparison->plan->graph->body->parameters.items[i]->type);
    PUSH(cx, &inputs, tensor_convert(cx, saved, input->type));
  }
  recorded_states_fill(reference, comparison->folder, inputs);
  return inputs;
}

// Agreement with one evaluation is enough. Of two that differ, the one that held out longer counts.
static void keep_kindest(Probe *probe) {
  const Finding *latest = &probe->latest, *kindest = &probe->kindest;
  if (!latest->is_made || (kindest->is_made && !kindest->differs)) return;
  if (!kindest->is_made || !latest->differs || !probe_runs_before(probe, latest, probe, kindest))
    probe->kindest = *latest;
}

void comparison_run(Comparison *comparison, Graph *reference) {
  const Tensors inputs = comparison_load_inputs(comparison, reference);
  comparison->sizes = sizes_from_inputs(reference, inputs.items);
  if (comparison->follows_run)
    comparison->doubts = doubts_new(reference, comparison->plan, comparison->tolerance);
  const Tensors results =
      evaluate_graph(reference, inputs, &(Watcher){.state = comparison, .amend = compare_node});
  for (int i = 0, outputs = 0; i < comparison->probes.all.count; i++) {
    Probe *probe = comparison->probes.all.items[i];
    if (!probe->step)
      add_finding(comparison, probe, judge_output(comparison, probe, outputs++, reference, results),
                  NULL);
    keep_kindest(probe);
    probe->latest = (Finding){0};
    Subject *subject = table_get(&comparison->probes.subjects, probe->name);
    if (subject) subject->sum_of_mean_squares = 0, subject->visits = 0;
  }
  comparison->doubts = NULL;
}
