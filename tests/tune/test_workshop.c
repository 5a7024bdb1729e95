// The tuner's reasoning, on profiles that are made up and so need no clock.
#include "driver/driver.h"
#include "passes/search/workshop.h"
#include "tests/ir/support.h"

enum { BLOCKS = 3, SIDE = 48, NARROW = 16, WIDE = 192 };

static Value *convolve(Builder *b, Value *x, int64_t channels, int64_t pad) {
  Context *cx = b->graph->cx;
  Origin *origin = NEW(cx, Origin);
  *origin = (Origin){pool_format(cx, "conv%d", graph_nodes(b->graph).count), "Conv"};
  b->origins = (Origins){0};
  PUSH(cx, &b->origins, origin);
  const int64_t size = 2 * pad + 1;
  const ConvAttributes conv = {{2, {size, size}, {1, 1}, {1, 1}, {pad, pad}, {pad, pad}}, 1};
  Value *kernel =
      build_constant(b, tensor_new(cx, TYPE_F32, SHAPE(channels, x->shape.dims[1], size, size)));
  return build_conv(b, conv, x, kernel, NULL);
}

// Blocks that widen and narrow again, under a limit on the arena.
static const Workshop *open_blocks(int64_t max_arena) {
  Builder b = builder_new();
  Value *x = add_input(&b, "x", SHAPE(1, NARROW, SIDE, SIDE));
  for (int i = 0; i < BLOCKS; i++) x = convolve(&b, convolve(&b, x, WIDE, 0), NARROW, 1);
  build_yield(&b, VALUES(x));
  PUSH(b.graph->cx, &b.graph->outputs, (GraphOutput){"y", 0, -1});
  TuningReport report = {.opens_workshop = true};
  Options options = options_default();
  options.target.arch = "generic";
  options.pipeline = (PipelineOptions){0, true, max_arena, .tuning_report = &report};
  Plan *plan;
  cr_assert_eq(driver_plan(b.graph, &options, &plan), STATUS_OK, "%s", b.graph->cx->message);
  return report.workshop;
}

static Tuning each_block_in_bands(const Workshop *w, int64_t rows) {
  Tiling tiling = {w->graph};
  for (int i = BLOCKS - 1; i >= 0; i--)
    PUSH(w->search.cx, &tiling.cuts, (Cut){2 * i, 2 * i + 1, 2, rows});
  return (Tuning){tiling_store(&tiling, w->search.target)};
}

// In which the blocks take these times.
static Sample sample_of(const Workshop *w, Tuning tuning, const double *times) {
  const StoredCuts blocks = each_block_in_bands(w, 1).tiling.cuts;
  Sample sample = {tuning};
  for (int i = 0; i < BLOCKS; i++) {
    PUSH(w->search.cx, &sample.nodes, (NodeTime){blocks.items[BLOCKS - 1 - i].last_name, times[i]});
    sample.total += times[i];
  }
  return sample;
}

static int64_t rows_of_block(const Tuning *tuning, int block) {
  cr_assert_eq(tuning->tiling.cuts.count, BLOCKS);
  return tuning->tiling.cuts.items[BLOCKS - 1 - block].cut.rows;
}

Test(workshop, a_graft_takes_what_is_clearly_faster_and_fits) {
  const Workshop *w = open_blocks(1 << 20);
  Sample samples[] = {
      sample_of(w, each_block_in_bands(w, 4), (double[]){10, 10, 10}),
      sample_of(w, each_block_in_bands(w, 8), (double[]){8, 9.9, 12}),
      sample_of(w, each_block_in_bands(w, 2), (double[]){9, 11, 7}),
      sample_of(w, (Tuning){0}, (double[]){1, 1, 1}), // a whole block is over the limit
  };
  const Sample best = graft_fastest(w, samples, (Samples){samples, COUNT_OF(samples)});
  cr_assert_eq(rows_of_block(&best.tuning, 0), 8);
  cr_assert_eq(rows_of_block(&best.tuning, 1), 4);
  cr_assert_eq(rows_of_block(&best.tuning, 2), 2);
  cr_assert_float_eq(best.total, 25, 1e-9);
  context_destroy(w->search.cx);
}

Test(workshop, every_chain_is_reshaped_within_the_limit) {
  const Workshop *w = open_blocks(1 << 20);
  const Tuning usual = each_block_in_bands(w, 4);
  Tuning rivals[RESHAPING_COUNT];
  for (Reshaping how = 0; how < RESHAPING_COUNT; how++) {
    rivals[how] = rival_reshaped(w, &usual, how);
    cr_assert(workshop_fit(w, &rivals[how]));
  }
  for (int i = 0; i < BLOCKS; i++) {
    cr_assert_eq(rows_of_block(&usual, i), 4);
    cr_assert_gt(rows_of_block(&rivals[BANDS_TALLER], i), 4);
    cr_assert_lt(rows_of_block(&rivals[BANDS_SHORTER], i), 4);
    cr_assert_neq(rivals[BANDS_TURNED].tiling.cuts.items[i].cut.axis, 2);
  }
  context_destroy(w->search.cx);
}

// As a machine would give it that followed the cost model with `truth`, in nanoseconds.
static Sample profile_on(const Workshop *w, const Corrections *truth, Tuning tuning) {
  Search s;
  const Strategy strategy = workshop_restore(w, &tuning, &s);
  Target machine = *s.target;
  machine.speeds = corrected_speeds(&machine.speeds, truth);
  const Bill bill = bill_new(&strategy.tiling, &machine);
  double *ns = NEW_ARRAY(s.cx, double, bill.lines);
  Sample sample = {tuning, .total = bill_price(&bill, ns)};
  for (int i = 0; i < bill.lines; i++)
    PUSH(s.cx, &sample.nodes,
         (NodeTime){node_name(bill.sequences.items[0]->tasks.items[i].node), ns[i]});
  return sample;
}

Test(workshop, a_fit_predicts_tilings_that_it_has_not_seen) {
  const Workshop *w = open_blocks(1 << 20);
  const Corrections truth = {{[FIGURE_MACS] = 25, [FIGURE_FAR_RATE] = 40},
                             {&(KernelCost){"conv", 1, 20000}, 1}};
  const Tuning untiled = {.staging = 0};
  Sample seen[] = {profile_on(w, &truth, untiled), profile_on(w, &truth, each_block_in_bands(w, 8)),
                   profile_on(w, &truth, each_block_in_bands(w, 1))};
  const Corrections fitted = calibrate(w, (Samples){seen, COUNT_OF(seen)}, 1);
  for (int64_t rows = 2; rows <= 16; rows *= 2) {
    const Tuning tuning = each_block_in_bands(w, rows);
    Search s;
    const Tiling tiling = workshop_restore(w, &tuning, &s).tiling;
    const double real = profile_on(w, &truth, tuning).total;
    cr_assert_lt(tiling.estimated_ns, real / 2);
    cr_assert_float_eq(corrected_ns(s.target, &fitted, &tiling, tiling.estimated_ns) / real, 1,
                       0.03);
  }
  context_destroy(w->search.cx);
}
