// A range decides fusions and tilings, so no formula gives the arena: each figure is imported and
// planned for real, in a context of its own.
#include "driver/growth.h"

#include "driver/planning.h"
#include "ir/varying.h"

#include <string.h>

enum {
  MOST_SIZES = 6,
  MOST_NODES = 10000,     // past this, the plans would take minutes
  FURTHEST_FACTOR = 1024, // by which a range is stretched in search of the limit
  LONGEST_GAP = 256,      // between two sizes that a model takes, as when it needs multiples of 64
};

typedef struct {
  const Options *options;
  const Symbol *symbol;
  bool is_pinned;
  int64_t largest;
  // Found.
  int64_t largest_taken; // by the model, up to `largest`; less than the symbol's least if none is
  GrowthPoint point;
} Probe;

static ImportOptions with_range(Context *cx, ImportOptions import, const Probe *probe) {
  const Symbol *symbol = probe->symbol;
  const int64_t largest = probe->largest, least = probe->is_pinned ? largest : symbol->least;
  import.dims.capacity = import.bounds.capacity = 0; // the lists are the caller's
  if (symbol->kind == SYMBOL_DIMENSION)
    PUSH(cx, &import.dims, (DimRange){symbol->name, least, largest});
  else
    PUSH(cx, &import.bounds, (SizeBound){symbol->name, largest});
  return import;
}

// With the other dimensions at their largest.
static int64_t largest_taken(const Graph *graph, const Probe *probe) {
  const SymbolList symbols = symbols_list(graph->symbols);
  int64_t *sizes = sizes_at_largest(graph), *own = NULL;
  for (int i = 0; i < symbols.count; i++)
    if (symbols.items[i]->kind == SYMBOL_DIMENSION &&
        strcmp(symbols.items[i]->name, probe->symbol->name) == 0)
      own = &sizes[i];
  if (!own) return probe->largest;
  for (; *own >= max_i64(probe->symbol->least, probe->largest - LONGEST_GAP); --*own)
    if (!requirement_unmet_on_entry(graph, sizes)) return *own;
  return probe->symbol->least - 1;
}

static void plan_probe(Context *cx, void *argument) {
  Probe *probe = argument;
  Options options = *probe->options;
  options.import = with_range(cx, options.import, probe);
  options.tuning = options.pipeline.dump_after = NULL;
  Graph *graph = import_model(cx, &options);
  probe->largest_taken = largest_taken(graph, probe);
  const Plan *plan = plan_model(graph, &options);
  probe->point = (GrowthPoint){probe->largest, plan->arena_bytes, plan->io_bytes};
}

static Status run_probe(Context *cx, Probe *probe) {
  const Status status = context_try_apart(cx, plan_probe, probe);
  context_stop_if_asked(cx);
  return status;
}

static bool has_limit(const PipelineOptions *pipeline) {
  return (pipeline->limits_arena && pipeline->max_arena != ARENA_SMALLEST) ||
         (pipeline->limits_total && pipeline->budget != BUDGET_SMALLEST);
}

// Under a limit every arena would be just below it, so these plans have none.
static void list_points(Context *cx, Options options, Growth *growth) {
  if (has_limit(&options.pipeline)) options.pipeline = options_unlimited(&options.pipeline);
  const Symbol *symbol = growth->symbol;
  int64_t previous = -1;
  for (int halvings = MOST_GROWTH_POINTS - 1; halvings >= 0; halvings--) {
    Probe probe = {&options, symbol, false,
                   max_i64(symbol->largest >> halvings, max_i64(symbol->least, 1))};
    if (probe.largest != previous && run_probe(cx, &probe) == STATUS_OK)
      growth->points[growth->point_count++] = probe.point;
    previous = probe.largest;
  }
}

// Stretches the range until it no longer fits, and then halves the gap. Whatever is found has been
// planned, and so has the size after it.
static void find_fit(Context *cx, const Options *options, Growth *growth) {
  const Symbol *symbol = growth->symbol;
  const int64_t least = max_i64(symbol->least, 1), furthest = symbol->largest * FURTHEST_FACTOR;
  int64_t fits = least - 1, fails = furthest + 1, taken = fits;
  growth->fit = FIT_SEARCH;
  for (int64_t next = symbol->largest; fits + 1 < fails;) {
    Probe probe = {options, symbol, growth->is_pinned, next};
    const Status status = run_probe(cx, &probe);
    if (status == STATUS_OK && (probe.largest_taken >= symbol->least || next <= symbol->largest)) {
      fits = next;
      taken = probe.largest_taken >= symbol->least ? probe.largest_taken : next;
    } else {
      fails = next;
      growth->fit = status == STATUS_LIMIT_MISSED ? FIT_LIMIT : FIT_MODEL;
    }
    next = fails > furthest ? min_i64(4 * fits, furthest)
           : fits < least   ? least
                            : fits + (fails - fits) / 2;
  }
  if (fits < least) growth->fit = FIT_NONE;
  growth->largest_that_fits = taken;
}

static bool is_users_choice(const Symbol *symbol, const ImportOptions *import) {
  for (int i = 0; i < import->bounds.count; i++)
    if (strcmp(import->bounds.items[i].name, symbol->name) == 0) return true;
  return symbol->kind == SYMBOL_DIMENSION;
}

static void add_size(Context *cx, Growths *growths, Growth growth) {
  for (int i = 0; i < growths->count; i++)
    if (strcmp(growths->items[i].symbol->name, growth.symbol->name) == 0) return;
  if (growths->count < MOST_SIZES) PUSH(cx, growths, growth);
}

static Growths sizes_to_survey(const Graph *graph, const Options *options) {
  Context *cx = graph->cx;
  Growths growths = {0};
  const SymbolList symbols = symbols_list(graph->symbols);
  for (int i = 0; i < symbols.count; i++)
    if (is_users_choice(symbols.items[i], &options->import))
      add_size(cx, &growths, (Growth){symbols.items[i]});
  if (!graph_trains(graph) || !has_limit(&options->pipeline)) return growths;
  for (int i = options->import.dims.count - 1; i >= 0; i--) { // the last flag for a name wins
    const DimRange *dim = &options->import.dims.items[i];
    const Symbol pinned = {SYMBOL_DIMENSION, -1, dim->name, identifier_from(cx, dim->name), 1,
                           dim->largest};
    add_size(cx, &growths, (Growth){pool_copy(cx, &pinned, 1, sizeof pinned), .is_pinned = true});
  }
  return growths;
}

Growths growth_survey(const Graph *graph, const Options *options, bool lists_points) {
  Context *cx = graph->cx;
  if (graph->node_count > MOST_NODES) return (Growths){0};
  const Growths growths = sizes_to_survey(graph, options);
  for (int i = 0; i < growths.count; i++) {
    Growth *growth = &growths.items[i];
    context_show_progress(cx, pool_format(cx, "other sizes of %s", growth->symbol->label), i,
                          growths.count);
    if (lists_points && !growth->is_pinned) list_points(cx, *options, growth);
    if (has_limit(&options->pipeline)) find_fit(cx, options, growth);
  }
  return growths;
}
