// Makes symbols: the dimensions and measured sizes that a run keeps, and the trips of loops.
#include "base/text.h"
#include "ir/extent/formula.h"

#include <string.h>

enum { MAX_SYMBOLS = 4096 };

Symbols *symbols_new(Context *cx) {
  Symbols *symbols = pool_alloc_lasting(cx, 1, sizeof *symbols);
  symbols->cx = cx;
  symbols->sizes.items = pool_alloc_lasting(cx, MAX_SYMBOLS, sizeof *symbols->sizes.items);
  return symbols;
}

SymbolList symbols_list(const Symbols *symbols_or_null) {
  return symbols_or_null ? symbols_or_null->sizes : (SymbolList){0};
}

static const char *lasting_text(Context *cx, const char *text) {
  const size_t size = strlen(text) + 1;
  return memcpy(pool_alloc_lasting(cx, 1, size), text, size);
}

static const char *unique_label(const Symbols *symbols, const char *name) {
  Context *cx = symbols->cx;
  const char *label = identifier_from(cx, name);
  bool taken = strcmp(label, "trip") == 0;
  for (int i = 0; i < symbols->sizes.count; i++)
    taken |= strcmp(label, symbols->sizes.items[i]->label) == 0;
  // No identifier_from has two underscores together.
  return taken ? pool_format(cx, "%s__%d", label, symbols->sizes.count) : label;
}

// Returns the equal symbol that is stored already, if there is one.
static const Symbol *intern(Symbols *symbols, Symbol wanted) {
  wanted.largest = max_i64(extent_largest(wanted.ceiling), wanted.least);
  Atom *atom = atom_intern(symbols, (Atom){.kind = ATOM_SYMBOL, .symbol = &wanted});
  if (atom->symbol != &wanted) return atom->symbol;
  Symbol *symbol = pool_alloc_lasting(symbols->cx, 1, sizeof *symbol);
  *symbol = wanted;
  atom->symbol = symbol;
  symbol->extent = extent_of_atom(symbols, atom);
  return symbol;
}

const Symbol *symbols_add(Symbols *symbols, SymbolKind kind, const char *name, int64_t least,
                          Extent ceiling) {
  Context *cx = symbols->cx;
  if (symbols->sizes.count == MAX_SYMBOLS)
    fail(cx, "the model has more sizes that vary than the limit of %d", MAX_SYMBOLS);
  const Symbol *symbol = intern(
      symbols, (Symbol){kind, symbols->sizes.count, lasting_text(cx, name),
                        lasting_text(cx, unique_label(symbols, name)), least, .ceiling = ceiling});
  symbols->sizes.items[symbols->sizes.count++] = symbol;
  return symbol;
}

void symbol_set_bounded(const Symbol *symbol, bool is_bounded) {
  ((Symbol *)symbol)->is_bounded = is_bounded;
}

void symbols_truncate(Symbols *symbols, int count) { symbols->sizes.count = count; }

Extent symbols_trip(Symbols *symbols, Extent trips) {
  static const char name[] = "trip";
  const Symbol trip = {SYMBOL_TRIP, -1, name, name, .ceiling = extent_sub(trips, 1)};
  return intern(symbols, trip)->extent;
}

Extent extent_trip(Extent trips) { return symbols_trip(formula_of(trips)->symbols, trips); }
