// Holds a real run of the optimised program against the evaluator on the unoptimised graph.
//
//   find the probes, by name                                                        probes.c
//   with --weights: round the reference's weights as the compiler did               weight_loss.c
//   evaluate the reference, and compare each probe                                  comparison.c
//   if some differ and the model has 16-bit floats: evaluate it once more, in float32
//   the culprit is the earliest probe, in the order of the run, that differs from every evaluation
//
// The second evaluation is there because the compiler keeps in float32 what would overflow as the
// model is written. The first is there because a model may rely on its rounding.
//
// In a quantised model one code that falls the other way at a tie changes every tensor after it. So
// there the reference follows the run, and each tensor is judged on the run's own inputs (doubt.h).
#include "driver/verify.h"

#include "driver/comparison.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const Probe *find_culprit(const Comparison *comparison) {
  const Probe *first = NULL;
  for (int i = 0; i < comparison->probes.all.count; i++) {
    const Probe *probe = comparison->probes.all.items[i];
    if (probe->kindest.differs &&
        (!first || probe_runs_before(probe, &probe->kindest, first, &first->kindest)))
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
  for (int i = 0; i < comparison->probes.all.count; i++) {
    Probe *probe = comparison->probes.all.items[i];
    if (!probe->kindest.is_made) continue;
    if (probe == culprit && !probe->step) break;
    if (culprit && culprit->step &&
        (!strcmp(probe->name, culprit->name) ||
         !probe_runs_before(probe, &first_visit, culprit, &culprit->kindest)))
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
  const CacheFormat cache = plan->target->cache_format;
  if (cache != CACHE_AS_STORED) tolerance = cache == CACHE_INT8 ? 5e-2 : 1e-2;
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
  for (int i = 0; i < probe_loop_depth(probe); i++)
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
               difference->relative, comparison_allowed_error(comparison, probe), difference->worst,
               shape_text(out->cx, probe->kindest.shape), difference->found, difference->expected);
  if (probe->step) report_step(probe->step, out);
}

static void report_agreement(const Comparison *comparison, Text *out) {
  const Probe *worst = NULL;
  double largest = 0;
  for (int i = 0; i < comparison->probes.all.count; i++) {
    const Probe *probe = comparison->probes.all.items[i];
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

// Returns whether every output is within the limit, of which 0 is none.
static bool report_loss(const Comparison *comparison, WeightLoss *loss, double limit, Text *out) {
  const Graph *unrounded = weight_loss_unrounded(loss);
  const Tensors results =
      weight_loss_accumulate(loss, comparison_load_inputs(comparison, unrounded));
  const OutputErrors errors = comparison_of_outputs(comparison, unrounded, results);
  weight_loss_print(loss, out);
  bool is_within = true;
  for (int i = 0; i < errors.count; i++) {
    const OutputError *error = &errors.items[i];
    text_print(out, "the output %s has a relative error of %.3g against the float model",
               quote_for_terminal(out->cx, error->name), error->relative);
    if (limit > 0 && !(error->relative <= limit)) {
      text_print(out, ", past %g", limit);
      is_within = false;
    }
    text_print(out, "\n");
  }
  return is_within;
}

Verdict verify_run(const Plan *plan, Graph *reference, const char *folder, double tolerance) {
  Context *cx = reference->cx;
  const bool rounds_weights = plan->target->weight_format != WEIGHTS_AS_STORED;
  const bool limits_kernels = tolerance > 0 && !rounds_weights;
  Comparison comparison = {cx, plan, folder,
                           limits_kernels ? tolerance : default_tolerance(plan, reference),
                           .follows_run = rounds_weights || graph_rounds_activations(reference)};
  WeightLoss *loss = rounds_weights ? weight_loss_begin(reference, plan->target) : NULL;
  comparison.loss = loss;
  context_show_progress(cx, "evaluating the unoptimised graph", 0, 0);
  comparison.probes = probes_find(plan, reference);
  comparison_run(&comparison, reference);
  comparison.loss = NULL;
  if (find_culprit(&comparison) && reference_widen(reference))
    comparison_run(&comparison, reference);

  Text text = text_new(cx);
  const Probe *culprit = find_culprit(&comparison);
  if (culprit) {
    report_culprit(&comparison, culprit, &text);
    return (Verdict){false, text_string(&text)};
  }
  report_agreement(&comparison, &text);
  const bool agrees = !loss || report_loss(&comparison, loss, tolerance, &text);
  return (Verdict){agrees, text_string(&text)};
}
