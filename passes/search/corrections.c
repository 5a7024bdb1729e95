#include "passes/search/corrections.h"

#include "passes/tile/bill.h"

#include <math.h>

const char *const figure_names[FIGURE_COUNT] = {
    "macs_per_ns",      "byte_macs_per_ns",    "operations_per_ns", "step_ns",
    "rows_at_once",     "near_bytes",          "far_bytes",         "near_bytes_per_ns",
    "far_bytes_per_ns", "memory_bytes_per_ns", "loading",           "sizes"};

Corrections corrections_none(const Speeds *s) {
  return (Corrections){{s->macs_per_ns, s->byte_macs_per_ns, s->operations_per_ns, s->step_ns,
                        (double)s->rows_at_once, (double)s->near_bytes, (double)s->far_bytes,
                        s->near_bytes_per_ns, s->far_bytes_per_ns, s->memory_bytes_per_ns, 1, 1}};
}

static Corrections completed(const Speeds *usual, const Corrections *corrections) {
  Corrections all = corrections_none(usual);
  for (Figure i = 0; i < FIGURE_COUNT; i++)
    if (corrections->figures[i] > 0) all.figures[i] = corrections->figures[i];
  return all;
}

Speeds corrected_speeds(const Speeds *usual, const Corrections *corrections) {
  const Corrections all = completed(usual, corrections);
  Speeds s = *usual;
  s.macs_per_ns = all.figures[FIGURE_MACS];
  s.byte_macs_per_ns = all.figures[FIGURE_BYTE_MACS];
  s.operations_per_ns = all.figures[FIGURE_OPERATIONS];
  s.step_ns = all.figures[FIGURE_STEP];
  s.rows_at_once = llround(all.figures[FIGURE_ROWS_AT_ONCE]);
  s.near_bytes = llround(all.figures[FIGURE_NEAR_BYTES]);
  s.far_bytes = llround(all.figures[FIGURE_FAR_BYTES]);
  s.near_bytes_per_ns = all.figures[FIGURE_NEAR_RATE];
  s.far_bytes_per_ns = all.figures[FIGURE_FAR_RATE];
  s.memory_bytes_per_ns = all.figures[FIGURE_MEMORY_RATE];
  s.costs = corrections->costs;
  return s;
}

double corrected_ns(const Target *target, const Corrections *corrections, const Tiling *tiling,
                    double ns) {
  if (!corrections || !corrections->costs.count) return ns;
  Context *cx = tiling->graph->cx;
  const PoolMark mark = pool_mark(cx);
  Target corrected = *target;
  corrected.speeds = corrected_speeds(&target->speeds, corrections);
  const Bill bill = bill_new(tiling, &corrected);
  const double computing = bill_price(&bill, NEW_ARRAY(cx, double, bill.lines));
  pool_rewind(cx, mark);
  const Corrections all = completed(&target->speeds, corrections);
  const bool has_sizes = target->sizes.count || target->engines.count;
  return (computing + (ns - tiling->estimated_ns) * all.figures[FIGURE_LOADING]) *
         (has_sizes ? all.figures[FIGURE_SIZES] : 1);
}
