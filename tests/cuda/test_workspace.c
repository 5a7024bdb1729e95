// The workspace that is planned for a range of sizes, against what each run in it takes.
#include <criterion/criterion.h>

#include "codegen/cuda/workspace.h"

enum { TRIALS = 300, RUNS = 200, SIZES = 3 };

typedef struct {
  Context *cx;
  uint64_t state;
  int64_t least[SIZES], largest[SIZES];
  Extent extents[SIZES];
} Ranges;

static int64_t below(Ranges *r, int64_t end) {
  r->state = r->state * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(r->state >> 33) % end;
}

// As often under 10 as from 10 to 100, since the thresholds are of every magnitude.
static int64_t up_to(Ranges *r, int64_t most) {
  int bits = 0;
  while (most >> bits) bits++;
  return min_i64(below(r, (int64_t)2 << below(r, bits + 1)), most);
}

// A third of the sizes are fixed.
static Ranges ranges_new(int seed, const int64_t limits[SIZES]) {
  Ranges r = {context_create(), (uint64_t)seed};
  Symbols *symbols = symbols_new(r.cx);
  for (int i = 0; i < SIZES; i++) {
    r.extents[i] = r.least[i] = r.largest[i] = 1 + up_to(&r, limits[i]);
    if (below(&r, 3) == 0) continue;
    r.least[i] = up_to(&r, r.largest[i] - 1);
    r.extents[i] = symbols_add(symbols, SYMBOL_DIMENSION, "n", r.least[i], r.largest[i])->extent;
  }
  return r;
}

static int64_t draw(Ranges *r, int i) {
  const int64_t step = up_to(r, r->largest[i] - r->least[i]);
  return below(r, 2) ? r->least[i] + step : r->largest[i] - step;
}

// A step that has no results is not run.
static int64_t draw_some(Ranges *r, int i) { return max_i64(draw(r, i), 1); }

static void check(int64_t limit_0, int64_t limit_1, int64_t limit_2,
                  int64_t (*planned)(const Extent *sizes), int64_t (*taken)(Ranges *r)) {
  int needing = 0;
  for (int seed = 0; seed < TRIALS; seed++) {
    Ranges r = ranges_new(seed, (int64_t[]){limit_0, limit_1, limit_2});
    int64_t most = 0;
    for (int run = 0; run < RUNS; run++) most = max_i64(most, taken(&r));
    cr_assert_leq(most, planned(r.extents), "seed %d", seed);
    if (!extent_varies(r.extents[0]) && !extent_varies(r.extents[1]) &&
        !extent_varies(r.extents[2]))
      cr_assert_eq(most, planned(r.extents), "seed %d", seed);
    needing += most > 0;
    context_destroy(r.cx);
  }
  cr_assert_gt(needing, TRIALS / 20);
}

static int64_t taken_totals(Ranges *r, bool terms_adjoin) {
  const int64_t jobs = draw_some(r, 0);
  const AcCudaTeams teams = ac_cuda_teams(jobs, draw(r, 1), terms_adjoin);
  return ac_cuda_part_totals(&teams);
}

static int64_t planned_along(const Extent *n) { return most_part_totals(n[0], n[1], true); }
static int64_t taken_along(Ranges *r) { return taken_totals(r, true); }
static int64_t planned_across(const Extent *n) { return most_part_totals(n[0], n[1], false); }
static int64_t taken_across(Ranges *r) { return taken_totals(r, false); }

Test(workspace, of_reductions) {
  check(1 << 9, 1 << 22, 0, planned_along, taken_along);
  check(1 << 14, 1 << 20, 0, planned_across, taken_across);
}

static int64_t planned_rows(const Extent *n) { return most_rows_workspace(n[0], n[1]); }
static int64_t taken_rows(Ranges *r) {
  const int64_t count = draw_some(r, 0);
  return ac_cuda_rows_workspace(count, draw_some(r, 1));
}

Test(workspace, of_rows) { check(1 << 8, 1 << 22, 0, planned_rows, taken_rows); }

static int64_t planned_sort(const Extent *n) {
  return most_sort_workspace(n[0], n[1], extent_min(n[1], n[2]), false);
}
static int64_t taken_sort(Ranges *r) {
  const int64_t lines = draw_some(r, 0), length = draw_some(r, 1);
  return ac_cuda_sort_workspace(ac_cuda_first_runs(lines, length, min_i64(length, draw_some(r, 2))),
                                false);
}
static int64_t planned_scatter(const Extent *n) { return most_sort_workspace(1, n[0], n[0], true); }
static int64_t taken_scatter(Ranges *r) {
  const int64_t count = draw(r, 0);
  return ac_cuda_sort_workspace(ac_cuda_first_runs(1, count, count), true);
}

Test(workspace, of_sorts) {
  check(1 << 8, 1 << 20, 1 << 20, planned_sort, taken_sort);
  check(1 << 20, 0, 0, planned_scatter, taken_scatter);
}

static int64_t planned_attention(const Extent *n) {
  return most_attention_workspace(n[0], n[1], n[2], 64);
}
static int64_t taken_attention(Ranges *r) {
  const int64_t heads = draw_some(r, 0), queries = draw_some(r, 1);
  return ac_cuda_attention_workspace(heads, queries, draw(r, 2), 64);
}

Test(workspace, of_attention) {
  check(1 << 11, 1 << 10, 1 << 16, planned_attention, taken_attention);
}

Test(workspace, self_attention_needs_none_at_any_length) {
  Context *cx = context_create();
  const Extent length = symbols_add(symbols_new(cx), SYMBOL_DIMENSION, "length", 0, 4096)->extent;
  cr_assert_eq(most_attention_workspace(12, length, length, 64), 0);
  context_destroy(cx);
}
