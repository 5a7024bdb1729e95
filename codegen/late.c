#include "codegen/late.h"

#include "ir/late.h"

static bool reads_late_sizes(const Emitter *e) { return e->plan && e->plan->late_sizes; }

static Extent at_one_length(const Emitter *e, Extent extent, bool longest) {
  if (!reads_late_sizes(e)) return extent;
  const SymbolList symbols = extent_late_symbols(e->plan->graph, extent);
  for (int i = 0; i < symbols.count; i++) {
    const Symbol *symbol = symbols.items[i];
    extent = extent_substitute(extent, symbol, longest ? symbol->largest : symbol->least);
  }
  return extent;
}

Extent late_bound(const Emitter *e, Extent extent) {
  const Extent longest = at_one_length(e, extent, true);
  if (longest == extent) return extent;
  const int64_t largest = extent_largest(extent);
  return extent_at_most(extent, longest) ? extent_min(longest, largest) : largest;
}

// Late sizes are stored once a run, so none can follow a loop's trips.
static Late split_at(Emitter *e, Extent extent, Extent early) {
  const Late whole = {extent};
  if (early == extent) return whole;
  const Extent rest = extent_sub(extent, early);
  if (extent_mentions(rest, SYMBOL_TRIP)) return whole;
  int number = 0;
  while (number < e->late_sizes.count && e->late_sizes.items[number] != rest) number++;
  if (number * (int64_t)sizeof(int64_t) >= e->plan->late_sizes->size) return whole;
  if (number == e->late_sizes.count) PUSH(e->cx, &e->late_sizes, rest);
  return (Late){early, number};
}

Late late_split(Emitter *e, Extent extent) {
  return split_at(e, extent, at_one_length(e, extent, false));
}

Late late_split_from_above(Emitter *e, Extent extent) {
  return split_at(e, extent, late_bound(e, extent));
}

void late_begin(Emitter *e) {
  if (!reads_late_sizes(e)) return;
  e->spelled_sizes = NEW_ARRAY(e->cx, bool, symbols_list(e->plan->graph->symbols).count);
  PUSH(e->cx, &e->late_sizes, 0);
}

static void write_held_sizes(Emitter *e, Text *out) {
  const SymbolList symbols = symbols_list(e->plan->graph->symbols);
  text_line(out, "static const bool launches_hold[] = {");
  for (int i = 0; i < symbols.count; i++)
    text_line(out, "%s, // %s", e->spelled_sizes[i] ? "true" : "false", symbols.items[i]->label);
  text_line(out, "};\n");
}

static void write_store(Emitter *e, Text *out) {
  const Extents sizes = e->late_sizes;
  text_line(out, "static void store_late(AcRun *run) {");
  text_line(out, "const AcLateSizes<%d> sizes = {", sizes.count);
  for (int i = 0; i < sizes.count; i++) text_line(out, "%s,", emit_argument(e, sizes.items[i]));
  text_line(out, "};");
  text_line(out, "ac_store_late(run, sizes);");
  text_line(out, "}\n");
}

void late_finish(Emitter *e) {
  if (!reads_late_sizes(e)) return;
  emit_include(e, "runtime/cuda/late.cuh");
  write_held_sizes(e, &e->definitions); // first, since the store spells them all
  write_store(e, &e->definitions);
  text_line(&e->setup, "static const AcCudaLate late = {%lld, store_late, launches_hold};",
            (long long)e->plan->late_sizes->offset);
  text_line(&e->setup, "run->cuda->late = &late;");
}
