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
  SymbolList followers;
  // Found.
  int64_t largest_taken; // by the model, up to `largest`; less than the symbol's least if none is
  GrowthPoint point;
  int64_t total_bytes, weight_bytes, position_bytes;
} Probe;

static ImportOptions with_range(Context *cx, ImportOptions import, const Probe *probe) {
  const Symbol *symbol = probe->symbol;
  const int64_t largest = probe->largest, least = probe->is_pinned ? largest : symbol->least;
  import.dims.capacity = import.bounds.capacity = 0; // the lists are the caller's
  if (symbol->kind == SYMBOL_DIMENSION)
    PUSH(cx, &import.dims, (DimRange){symbol->name, least, largest});
  else
    PUSH(cx, &import.bounds, (SizeBound){symbol->name, largest});
  for (int i = 0; i < probe->followers.count; i++) {
    const Symbol *follower = probe->followers.items[i];
    PUSH(cx, &import.dims, (DimRange){follower->name, min_i64(follower->least, largest), largest});
  }
  return import;
}

// The same dimension in a graph that was imported again, or NULL.
static const Symbol *counterpart(const Graph *graph, const Symbol *dimension) {
  const SymbolList symbols = symbols_list(graph->symbols);
  for (int i = 0; i < symbols.count; i++)
    if (symbols.items[i]->kind == SYMBOL_DIMENSION &&
        strcmp(symbols.items[i]->name, dimension->name) == 0)
      return symbols.items[i];
  return NULL;
}

// With the other dimensions at their largest, which no run of a state that grows can have.
static int64_t largest_taken(const Graph *graph, const Probe *probe) {
  const Symbol *symbol = counterpart(graph, probe->symbol);
  if (!symbol || graph_grows(graph)) return probe->largest;
  int64_t *sizes = sizes_at_largest(graph), *own = &sizes[symbol->index];
  for (; *own >= max_i64(probe->symbol->least, probe->largest - LONGEST_GAP); --*own)
    if (!requirement_unmet_on_entry(graph, sizes)) return *own;
  return probe->symbol->least - 1;
}

static Options options_of(Context *cx, const Probe *probe) {
  Options options = *probe->options;
  options.import = with_range(cx, options.import, probe);
  options.tuning = options.pipeline.dump_after = NULL;
  return options;
}

static void plan_probe(Context *cx, void *argument) {
  Probe *probe = argument;
  const Options options = options_of(cx, probe);
  Graph *graph = import_model(cx, &options);
  probe->largest_taken = largest_taken(graph, probe);
  const Plan *plan = plan_model(graph, &options);
  probe->point = (GrowthPoint){probe->largest, plan->arena_bytes, plan->io_bytes,
                               graph_carried_bytes(plan->graph, NULL)};
  probe->total_bytes = plan_total_bytes(plan);
  probe->weight_bytes = plan->resident_bytes;
  const Symbol *symbol = counterpart(plan->graph, probe->symbol);
  probe->position_bytes = symbol ? graph_position_bytes(plan->graph, symbol) : 0;
}

static Status run_probe(Context *cx, Probe *probe) {
  const Status status = context_try_apart(cx, plan_probe, probe);
  context_stop_if_asked(cx);
  return status;
}

static bool has_budget(const PipelineOptions *pipeline) {
  return pipeline->limits_total && pipeline->budget != BUDGET_SMALLEST;
}

static bool has_limit(const PipelineOptions *pipeline) {
  return (pipeline->limits_arena && pipeline->max_arena != ARENA_SMALLEST) || has_budget(pipeline);
}

// Under a limit every arena would be just below it, so these plans have none.
static void list_points(Context *cx, Options options, Growth *growth) {
  if (has_limit(&options.pipeline)) options.pipeline = options_unlimited(&options.pipeline);
  const Symbol *symbol = growth->symbol;
  int64_t previous = -1;
  for (int halvings = MOST_GROWTH_POINTS - 1; halvings >= 0; halvings--) {
    Probe probe = {&options, symbol, false,
                   max_i64(symbol->largest >> halvings, max_i64(symbol->least, 1)),
                   growth->followers};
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
    Probe probe = {options, symbol, growth->is_pinned, next, growth->followers};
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

// The capacity of a state
//
// Memory grows with it almost along a line, so a few plans find it where halving would take twenty.

static SymbolList followers_of(const Graph *graph, const Symbol *length) {
  const SymbolList symbols = symbols_list(graph->symbols);
  const Requirements requirements = graph->body->requirements;
  const Extent next = graph_next_length(graph, length);
  SymbolList followers = {0};
  for (int i = 0; next != length->extent && i < symbols.count; i++) {
    const Extent own = symbols.items[i]->extent, gap = extent_sub(own, next);
    bool follows = own == next;
    for (const Requirement *r = requirements.items; r < requirements.items + requirements.count;
         r++)
      follows |= r->equal &&
                 (extent_sub(r->left, r->right) == gap || extent_sub(r->right, r->left) == gap);
    if (follows) PUSH(graph->cx, &followers, symbols.items[i]);
  }
  return followers;
}

// Fails unless the shortest run can fill the last position.
static void try_filling(Context *cx, void *argument) {
  const Probe *probe = argument;
  const Options options = options_of(cx, probe);
  const Graph *graph = import_model(cx, &options);
  const SymbolList symbols = symbols_list(graph->symbols);
  const Symbol *length = counterpart(graph, probe->symbol);
  int64_t *sizes = sizes_at_largest(graph);
  for (int i = 0; i < symbols.count; i++) sizes[i] = symbols.items[i]->least;
  for (int i = 0; i < probe->followers.count; i++) {
    const Symbol *follower = counterpart(graph, probe->followers.items[i]);
    if (follower) sizes[follower->index] = probe->largest;
  }
  const int64_t furthest = max_i64(length->least, probe->largest - LONGEST_GAP);
  for (int64_t held = probe->largest; held >= furthest; held--) {
    sizes[length->index] = held;
    const bool fills =
        extent_at(graph_next_length(graph, length), (RunSizes){sizes}) >= probe->largest;
    if (fills && !requirement_unmet_on_entry(graph, sizes)) return;
  }
  fail(cx, "no run fills the state");
}

// Up to `ceiling`, and at least what was asked for.
static int64_t capacity_of_model(Context *cx, Probe probe, int64_t ceiling) {
  int64_t taken = min_i64(probe.symbol->largest, ceiling), refused = ceiling + 1;
  for (probe.largest = ceiling; taken + 1 < refused;
       probe.largest = taken + (refused - taken) / 2) {
    *(context_try_apart(cx, try_filling, &probe) == STATUS_OK ? &taken : &refused) = probe.largest;
    context_stop_if_asked(cx);
  }
  return taken;
}

typedef struct {
  Probe probe;          // the last that was planned
  int64_t budget, most; // of bytes, and of positions
  int64_t slope;        // the bytes that a position was last seen to cost
} CapacitySearch;

static int64_t guess_capacity(const CapacitySearch *search, int64_t total_bytes) {
  return search->probe.largest + floor_div(search->budget - total_bytes, search->slope);
}

// The largest whose plan with these options is within the budget, or 0.
static int64_t find_capacity(Context *cx, CapacitySearch *search, const Options *options,
                             int64_t guess) {
  int64_t fits = search->probe.symbol->least, fails = search->most + 1, found = 0;
  for (bool has_planned = false; fits + 1 < fails;) {
    Probe probe = search->probe;
    probe.options = options;
    probe.largest = min_i64(max_i64(guess, fits + 1), fails - 1);
    if (run_probe(cx, &probe) != STATUS_OK) {
      fails = probe.largest;
      guess = fits + (fails - fits) / 2;
      continue;
    }
    if (has_planned)
      search->slope =
          max_i64(probe.position_bytes, (probe.total_bytes - search->probe.total_bytes) /
                                            (probe.largest - search->probe.largest));
    has_planned = true;
    search->probe = probe;
    guess = guess_capacity(search, probe.total_bytes);
    if (probe.total_bytes > search->budget)
      fails = probe.largest;
    else
      found = fits = probe.largest;
    if (guess == found) break;
  }
  return found;
}

static void fit_capacity(Context *cx, const Options *options, Growth *growth) {
  Options resident = *options, streamed = *options;
  resident.pipeline.budget = INT64_MAX / 4;
  streamed.pipeline.budget = BUDGET_SMALLEST;
  Probe first = {&resident, growth->symbol, false, growth->symbol->largest, growth->followers};
  if (run_probe(cx, &first) != STATUS_OK || !first.position_bytes) return;
  const int64_t budget = options->pipeline.budget, ceiling = budget / first.position_bytes;
  CapacitySearch search = {first, budget, capacity_of_model(cx, first, ceiling),
                           first.position_bytes};
  int64_t found = growth->largest_resident =
      find_capacity(cx, &search, &resident, guess_capacity(&search, first.total_bytes));
  if (found < search.most) {
    const int64_t guess =
        guess_capacity(&search, search.probe.total_bytes - search.probe.weight_bytes);
    found = max_i64(found, find_capacity(cx, &search, &streamed, guess));
  }
  growth->is_capacity = true;
  growth->largest_that_fits = found;
  growth->fit = !found ? FIT_NONE : found == search.most && found < ceiling ? FIT_MODEL : FIT_LIMIT;
}

// The survey

static bool is_users_choice(const Symbol *symbol, const ImportOptions *import) {
  for (int i = 0; i < import->bounds.count; i++)
    if (strcmp(import->bounds.items[i].name, symbol->name) == 0) return true;
  return symbol->kind == SYMBOL_DIMENSION;
}

static bool is_follower(const Graph *graph, const Symbol *symbol) {
  const SymbolList symbols = symbols_list(graph->symbols);
  for (int i = 0; i < symbols.count; i++) {
    const SymbolList followers = followers_of(graph, symbols.items[i]);
    for (int k = 0; k < followers.count; k++)
      if (followers.items[k] == symbol) return true;
  }
  return false;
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
    if (is_users_choice(symbols.items[i], &options->import) &&
        !is_follower(graph, symbols.items[i]))
      add_size(cx, &growths,
               (Growth){symbols.items[i], .followers = followers_of(graph, symbols.items[i])});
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
  // Beside a state that grows the other sizes cost little, and fitting them would take far longer.
  const bool fits_capacity = graph_grows(graph) && has_budget(&options->pipeline);
  for (int i = 0; i < growths.count; i++) {
    Growth *growth = &growths.items[i];
    context_show_progress(cx, pool_format(cx, "other sizes of %s", growth->symbol->label), i,
                          growths.count);
    if (lists_points && !growth->is_pinned) list_points(cx, *options, growth);
    if (fits_capacity && graph_position_bytes(graph, growth->symbol))
      fit_capacity(cx, options, growth);
    if (!fits_capacity && has_limit(&options->pipeline)) find_fit(cx, options, growth);
  }
  return growths;
}
