#include "report/sizes.h"

#include "ir/varying.h"
#include "report/wording.h"

#include <inttypes.h>
#include <string.h>

enum { SHOWN_SIZES = 8, SHOWN_REQUIREMENTS = 4 };

// A symbol of a trial that the importer threw away has no measure.
static SymbolList sizes_in_use(Graph *graph) {
  const SymbolList all = symbols_list(graph->symbols);
  SymbolList used = {0};
  for (int i = 0; i < all.count; i++)
    if (all.items[i]->kind == SYMBOL_DIMENSION) PUSH(graph->cx, &used, all.items[i]);
  const Nodes nodes = all.count ? graph_nodes(graph) : (Nodes){0};
  for (int i = 0; i < nodes.count; i++)
    if (node_measures(nodes.items[i])) PUSH(graph->cx, &used, node_measures(nodes.items[i]));
  return used;
}

static const Growth *growth_of(Growths growths, const Symbol *symbol) {
  for (int i = 0; i < growths.count; i++)
    if (growths.items[i].symbol == symbol) return &growths.items[i];
  return NULL;
}

// Text

static void print_points(const Growth *growth, Text *out) {
  Context *cx = out->cx;
  static const char *const labels[] = {"if it ends at", "arena", "inputs and outputs", "state"};
  const int rows = COUNT_OF(labels) - !growth->points[0].carried_bytes;
  for (int row = 0; row < rows; row++) {
    text_print(out, "    %-18s", labels[row]);
    for (int i = 0; i < growth->point_count; i++) {
      const GrowthPoint *point = &growth->points[i];
      const int64_t cells[] = {point->largest, point->arena_bytes,
                               point->io_bytes - point->carried_bytes, point->carried_bytes};
      text_print(out, " %11s",
                 row ? size_text(cx, cells[row]) : pool_format(cx, "%" PRId64, cells[row]));
    }
    text_print(out, "\n");
  }
}

static const char *flag_text(Context *cx, const Symbol *symbol, bool is_pinned, int64_t largest) {
  const bool is_plain = strcmp(symbol->name, symbol->label) == 0;
  const char *name = is_plain ? symbol->name : shell_word(cx, symbol->name);
  if (symbol->kind == SYMBOL_MEASURED) return pool_format(cx, "--bound %s=%" PRId64, name, largest);
  if (is_pinned) return pool_format(cx, "--dim %s=%" PRId64, name, largest);
  return pool_format(cx, "--dim %s=%" PRId64 "..%" PRId64, name, symbol->least, largest);
}

static const char *flags_text(Context *cx, const Growth *growth, int64_t largest) {
  Words flags = {0};
  PUSH(cx, &flags, flag_text(cx, growth->symbol, growth->is_pinned, largest));
  for (int i = 0; i < growth->followers.count; i++)
    PUSH(cx, &flags, flag_text(cx, growth->followers.items[i], false, largest));
  return words_join(cx, flags, " ");
}

static const char *fit_text(Context *cx, const Growth *growth) {
  static const char *const reasons[] = {[FIT_LIMIT] = "",
                                        [FIT_MODEL] = ", and the model takes no more",
                                        [FIT_SEARCH] = ", and no more was tried"};
  if (growth->fit == FIT_NONE)
    return pool_format(cx, "no size of %s", short_name(cx, growth->symbol->name));
  return pool_format(cx, "%s%s", flags_text(cx, growth, growth->largest_that_fits),
                     reasons[growth->fit]);
}

static void print_capacity(const Growth *growth, Text *out) {
  Context *cx = out->cx;
  const int64_t resident = growth->largest_resident;
  const bool streaming_helps = resident < growth->largest_that_fits;
  text_print(out, "The largest capacity that fits:\n  all weights resident  %s\n",
             !streaming_helps ? fit_text(cx, growth)
             : resident       ? flags_text(cx, growth, resident)
                              : "none");
  if (streaming_helps) text_print(out, "  weights streamed      %s\n", fit_text(cx, growth));
}

void sizes_print_fits(Growths growths, Text *out) {
  for (int i = 0; i < growths.count; i++) {
    const Growth *growth = &growths.items[i];
    if (growth->is_capacity) print_capacity(growth, out);
    if (growth->is_capacity || growth->fit == FIT_UNASKED) continue;
    if (i == 0)
      text_print(out, "The largest that fits%s:\n",
                 growths.count > 1 ? ", for each size with the others as given" : "");
    text_print(out, "  %s\n", fit_text(out->cx, growth));
  }
}

static const char *source_text(const Graph *graph, const Symbol *symbol) {
  const int64_t bytes = graph_position_bytes(graph, symbol);
  if (!bytes) return symbol->kind == SYMBOL_MEASURED ? ", from the data" : "";
  return pool_format(graph->cx, ", the state's length, at %s a position",
                     size_text(graph->cx, bytes));
}

static void print_requirements(Requirements requirements, Text *out) {
  for (int i = 0; i < requirements.count && i < SHOWN_REQUIREMENTS; i++)
    text_print(out, "  A run needs %s\n", requirement_text(out->cx, &requirements.items[i]));
  if (requirements.count > SHOWN_REQUIREMENTS)
    text_print(out, "  and %d more, which --json lists\n", requirements.count - SHOWN_REQUIREMENTS);
}

void sizes_print(const Report *report, Text *out) {
  Context *cx = out->cx;
  Graph *graph = report->plan->graph;
  const SymbolList symbols = sizes_in_use(graph);
  if (!symbols.count) {
    if (report->growths.count) text_print(out, "\n");
    sizes_print_fits(report->growths, out);
    return;
  }
  bool is_limited = false;
  for (int i = 0; i < report->growths.count; i++)
    is_limited |= report->growths.items[i].fit != FIT_UNASKED;
  text_print(out, "\nSizes that vary; the plan is for the largest%s\n",
             is_limited ? ", and these tables for no limit" : "");
  int unshown = 0;
  for (int i = 0; i < symbols.count; i++) {
    const Symbol *symbol = symbols.items[i];
    const Growth *growth = growth_of(report->growths, symbol);
    if (i >= SHOWN_SIZES && !growth) {
      unshown++;
      continue;
    }
    text_print(out, "  %s: %" PRId64 "..%" PRId64 "%s\n", short_name(cx, symbol->name),
               symbol->least, symbol->largest, source_text(graph, symbol));
    if (growth && growth->point_count > 1) print_points(growth, out);
  }
  if (unshown) text_print(out, "  and %d more from the data\n", unshown);
  print_requirements(graph->body->requirements, out);
  sizes_print_fits(report->growths, out);
}

// JSON

static void add_growth(Context *cx, const Growth *growth, json_t *row) {
  static const char *const causes[] = {
      [FIT_NONE] = "limit", [FIT_LIMIT] = "limit", [FIT_MODEL] = "model", [FIT_SEARCH] = "search"};
  json_t *points = json_array();
  for (int i = 0; i < growth->point_count; i++) {
    json_t *point = json_object();
    json_put(cx, point, "largest", json_integer(growth->points[i].largest));
    json_put(cx, point, "arena_bytes", json_integer(growth->points[i].arena_bytes));
    json_put(cx, point, "io_bytes", json_integer(growth->points[i].io_bytes));
    json_put(cx, point, "carried_bytes", json_integer(growth->points[i].carried_bytes));
    json_push(cx, points, point);
  }
  json_put(cx, row, "growth", points);
  if (growth->fit == FIT_UNASKED) return;
  json_put(cx, row, "largest_that_fits",
           growth->fit == FIT_NONE ? json_null() : json_integer(growth->largest_that_fits));
  json_put(cx, row, "stopped_by", json_string(causes[growth->fit]));
  if (growth->is_capacity)
    json_put(cx, row, "largest_with_weights_resident",
             growth->largest_resident ? json_integer(growth->largest_resident) : json_null());
}

void sizes_print_json(const Report *report, JsonLines *lines) {
  Graph *graph = report->plan->graph;
  Context *cx = graph->cx;
  SymbolList symbols = sizes_in_use(graph);
  for (int i = 0; i < report->growths.count; i++)
    if (report->growths.items[i].is_pinned) PUSH(cx, &symbols, report->growths.items[i].symbol);
  json_begin_list(lines, "sizes");
  for (int i = 0; i < symbols.count; i++) {
    const Symbol *symbol = symbols.items[i];
    json_t *row = json_object();
    json_put(cx, row, "name", json_name(cx, symbol->name));
    json_put(cx, row, "label", json_string(symbol->label));
    json_put(cx, row, "from_data", json_boolean(symbol->kind == SYMBOL_MEASURED));
    const Growth *growth = growth_of(report->growths, symbol);
    json_put(cx, row, "least",
             json_integer(growth && growth->is_pinned ? symbol->largest : symbol->least));
    json_put(cx, row, "largest", json_integer(symbol->largest));
    if (growth) add_growth(cx, growth, row);
    const int64_t position_bytes = graph_position_bytes(graph, symbol);
    if (position_bytes) json_put(cx, row, "position_bytes", json_integer(position_bytes));
    json_print_row(lines, row);
  }
  json_end_list(lines);

  json_begin_list(lines, "requirements");
  for (int i = 0; i < graph->body->requirements.count; i++) {
    const Requirement *requirement = &graph->body->requirements.items[i];
    json_t *row = json_object();
    json_put(cx, row, "condition", json_string(requirement_text(cx, requirement)));
    json_put(cx, row, "text", json_name(cx, requirement->message));
    json_print_row(lines, row);
  }
  json_end_list(lines);
}
