// Fits the cost model to profiles. The unknowns are the Speeds, and a factor and a price for each
// call of each kernel. They are moved one at a time, by ratios that shrink, to lower the sum of:
//
//   each stretch's   squared log error, weighted by its share of its plan's time
//   each plan's      the same, of its total
//   each unknown's   squared log distance from its usual value, so that what the profiles say
//                    little about stays near that
#include "passes/search/workshop.h"

#include <math.h>
#include <string.h>

static const double TOTAL_WEIGHT = 4, USUAL_WEIGHT = 0.0005;
static const double FIRST_RATIO = 2, LAST_RATIO = 1.01, USUAL_CALL_NS = 50;
enum { MOST_SWEEPS = 6 }; // at one ratio

typedef struct {
  Bill bill;
  const bool *starts;
  double *measured, *estimated; // by line
} Evidence;

typedef struct {
  double *value, usual;
} Unknown;

typedef struct {
  Context *cx;
  const Speeds *usual;
  Corrections corrections;
  VECTOR(Evidence) evidence;
  VECTOR(Unknown) unknowns;
} Fit;

static double squared_log(double a, double b) { return log(a / b) * log(a / b); }

// A nanosecond more on each side keeps what takes no time from being infinitely wrong.
static double plan_error(const Evidence *e) {
  const double estimated = bill_price(&e->bill, e->estimated);
  double error = 0, measured = 0, stretch_measured = 1, stretch_estimated = 1;
  for (int line = 0; line < e->bill.lines; line++) {
    measured += e->measured[line];
    stretch_measured += e->measured[line];
    stretch_estimated += e->estimated[line];
    if (!e->starts[line + 1]) continue;
    error += stretch_measured * squared_log(stretch_estimated, stretch_measured);
    stretch_measured = stretch_estimated = 1;
  }
  return error / (measured + 1) + TOTAL_WEIGHT * squared_log(estimated + 1, measured + 1);
}

static double error_of(const Fit *fit) {
  double error = 0;
  for (int i = 0; i < fit->evidence.count; i++) {
    fit->evidence.items[i].bill.target->speeds = corrected_speeds(fit->usual, &fit->corrections);
    error += plan_error(&fit->evidence.items[i]) / fit->evidence.count;
  }
  for (int i = 0; i < fit->unknowns.count; i++)
    error +=
        USUAL_WEIGHT * squared_log(*fit->unknowns.items[i].value, fit->unknowns.items[i].usual);
  return error;
}

// A nearer cache is no slower and no larger, whatever a noisy profile suggests.
static bool caches_are_in_order(const double *figures) {
  return figures[FIGURE_NEAR_RATE] >= figures[FIGURE_FAR_RATE] &&
         figures[FIGURE_FAR_RATE] >= figures[FIGURE_MEMORY_RATE] &&
         figures[FIGURE_NEAR_BYTES] <= figures[FIGURE_FAR_BYTES];
}

static bool move_if_better(const Fit *fit, double *value, double ratio, double *error) {
  const double was = *value;
  *value = fmin(fmax(was * ratio, LEAST_FIGURE), LARGEST_FIGURE);
  const double moved = caches_are_in_order(fit->corrections.figures) ? error_of(fit) : INFINITY;
  const bool is_better = moved < *error;
  if (is_better)
    *error = moved;
  else
    *value = was;
  return is_better;
}

static void descend(const Fit *fit) {
  double error = error_of(fit), ratio = FIRST_RATIO;
  for (int sweeps = 0; ratio >= LAST_RATIO;) {
    context_stop_if_asked(fit->cx);
    bool has_moved = false;
    for (int i = 0; i < fit->unknowns.count; i++) {
      double *value = fit->unknowns.items[i].value;
      has_moved |= move_if_better(fit, value, ratio, &error) ||
                   move_if_better(fit, value, 1 / ratio, &error);
    }
    if (!has_moved || ++sweeps == MOST_SWEEPS) ratio = sqrt(ratio), sweeps = 0;
  }
}

// The kernels that the samples' tasks have, which must be known before any bill points to one.
static void add_costs(Fit *fit, const Tiling *tiling, const Target *target) {
  KernelCosts *costs = &fit->corrections.costs;
  const Sequences all = sequences_of(graph_clone(tiling->graph), target);
  for (int region = 0; region < all.count; region++)
    for (int i = 0; i < all.items[region]->tasks.count; i++) {
      const Task *task = &all.items[region]->tasks.items[i];
      const char *name = cost_name(target, task->node);
      if (!task->node->regions[0] && task->work.elements > 0 && !cost_called(*costs, name))
        PUSH(fit->cx, costs, (KernelCost){name, 1, USUAL_CALL_NS});
    }
}

static void add_evidence(Fit *fit, const Tiling *tiling, Target target, NodeTimes nodes,
                         double untuned_ns) {
  target.speeds.costs = fit->corrections.costs;
  Evidence e = {bill_new(tiling, &target)};
  e.starts = bill_starts(&e.bill, tiling->cuts);
  e.measured = bill_enter(&e.bill, nodes);
  e.estimated = NEW_ARRAY(fit->cx, double, e.bill.lines);
  for (int line = 0; line < e.bill.lines; line++) e.measured[line] *= untuned_ns;
  PUSH(fit->cx, &fit->evidence, e);
}

static void add_unknown(Fit *fit, double *value) {
  if (*value > 0) PUSH(fit->cx, &fit->unknowns, (Unknown){value, *value});
}

// Streaming slows kernels as well as adding steps, so all that the fit leaves over counts as its.
static double loading_factor(const Workshop *w, Samples samples, double untuned_ns,
                             const Corrections *fitted) {
  double measured = 0, estimated = 0;
  for (const Sample *sample = samples.items; sample < samples.items + samples.count; sample++) {
    if (!sample->tuning.staging) continue;
    Search s;
    const Strategy strategy = workshop_restore(w, &sample->tuning, &s);
    const Tiling *tiling = &strategy.tiling;
    measured +=
        sample->total * untuned_ns - corrected_ns(s.target, fitted, tiling, tiling->estimated_ns);
    estimated += strategy_try(&s, strategy).ns - tiling->estimated_ns;
  }
  return estimated > 0 ? fmax(measured / estimated, LEAST_FIGURE) : 1;
}

// Those that do not stream, if there are any.
static Samples clearest(Context *cx, Samples samples) {
  Samples whole = {0};
  for (int i = 0; i < samples.count; i++)
    if (!samples.items[i].tuning.staging) PUSH(cx, &whole, samples.items[i]);
  return whole.count ? whole : samples;
}

Corrections calibrate(const Workshop *w, Samples all, double untuned_ns) {
  Context *cx = w->search.cx;
  if (graph_trains(w->graph)) return (Corrections){0};
  Fit fit = {cx, &w->search.target->speeds, corrections_none(&w->search.target->speeds)};
  const Samples samples = clearest(cx, all);
  Search *searches = NEW_ARRAY(cx, Search, samples.count);
  Tiling *tilings = NEW_ARRAY(cx, Tiling, samples.count);
  for (int i = 0; i < samples.count; i++) {
    tilings[i] = workshop_restore(w, &samples.items[i].tuning, &searches[i]).tiling;
    add_costs(&fit, &tilings[i], searches[i].target);
  }
  for (int i = 0; i < samples.count; i++)
    add_evidence(&fit, &tilings[i], *searches[i].target, samples.items[i].nodes, untuned_ns);
  for (Figure i = 0; i < FIGURE_LOADING; i++) add_unknown(&fit, &fit.corrections.figures[i]);
  for (int i = 0; i < fit.corrections.costs.count; i++) {
    add_unknown(&fit, &fit.corrections.costs.items[i].factor);
    add_unknown(&fit, &fit.corrections.costs.items[i].call_ns);
  }
  descend(&fit);
  fit.corrections.figures[FIGURE_LOADING] = loading_factor(w, all, untuned_ns, &fit.corrections);
  return fit.corrections;
}
