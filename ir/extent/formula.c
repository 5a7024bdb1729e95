// Stores each atom and formula once, and answers what an extent is made of.
#include "ir/extent/formula.h"

#include <string.h>

typedef struct InternedSlot {
  uint64_t hash;
  void *item;
} Slot;

typedef bool Matches(const void *item, const void *key);

static uint64_t hash_in(uint64_t hash, int64_t word) {
  hash = (hash ^ (uint64_t)word) * 0x9e3779b97f4a7c15U;
  return hash ^ hash >> 32;
}

static Slot *probe(const Interned *set, uint64_t hash, Matches *matches, const void *key) {
  for (uint64_t at = hash;; at++) {
    Slot *slot = &set->slots[at & (uint64_t)(set->capacity - 1)];
    if (!slot->item || (matches && slot->hash == hash && matches(slot->item, key))) return slot;
  }
}

// The slot that holds `key`, or an empty one that the caller must fill.
static Slot *find_slot(Context *cx, Interned *set, uint64_t hash, Matches *matches,
                       const void *key) {
  if (2 * set->count >= set->capacity) {
    const Interned old = *set;
    const int capacity = old.capacity ? 4 * old.capacity : 64;
    *set = (Interned){pool_alloc_lasting(cx, capacity, sizeof(Slot)), old.count, capacity};
    for (int i = 0; i < old.capacity; i++)
      if (old.slots[i].item) *probe(set, old.slots[i].hash, NULL, NULL) = old.slots[i];
  }
  Slot *slot = probe(set, hash, matches, key);
  slot->hash = hash;
  set->count += !slot->item;
  return slot;
}

static unsigned symbol_kinds_of(Extent e) {
  return extent_varies(e) ? formula_of(e)->symbol_kinds : 0;
}

static bool atom_matches(const void *item, const void *key) {
  const Atom *a = item, *b = key;
  if (a->kind != b->kind) return false;
  if (a->kind != ATOM_SYMBOL) return a->left == b->left && a->right == b->right;
  // An index may be used again after symbols_truncate, but only trips share a label's bytes.
  return a->symbol->label == b->symbol->label && a->symbol->ceiling == b->symbol->ceiling;
}

Atom *atom_intern(Symbols *symbols, Atom atom) {
  const uint64_t hash = atom.symbol ? hash_in(hash_in(0, atom.symbol->index), atom.symbol->ceiling)
                                    : hash_in(hash_in(atom.kind, atom.left), atom.right);
  Slot *slot = find_slot(symbols->cx, &symbols->atoms, hash, atom_matches, &atom);
  if (slot->item) return slot->item;
  atom.id = symbols->atoms.count;
  atom.symbol_kinds = atom.symbol ? 1U << atom.symbol->kind
                                  : symbol_kinds_of(atom.left) | symbol_kinds_of(atom.right);
  atom_find_bounds(&atom);
  atom_find_corners(&atom);
  slot->item = memcpy(pool_alloc_lasting(symbols->cx, 1, sizeof atom), &atom, sizeof atom);
  return slot->item;
}

Extent extent_of_atom(Symbols *symbols, const Atom *atom) {
  Polynomial p;
  polynomial_clear(&p);
  polynomial_add_monomial(&p, &(Monomial){1, 1, {atom}});
  return extent_of_polynomial(symbols, &p);
}

static bool formula_matches(const void *item, const void *key) {
  const Formula *formula = item;
  const Polynomial *p = key;
  if (formula->count != p->count) return false;
  for (int i = 0; i < p->count; i++) {
    const Monomial *a = &formula->terms[i], *b = &p->terms[i];
    if (a->coefficient != b->coefficient || a->degree != b->degree ||
        memcmp(a->atoms, b->atoms, (size_t)a->degree * sizeof *a->atoms) != 0)
      return false;
  }
  return true;
}

static Formula *formula_new(Symbols *symbols, const Polynomial *p) {
  const size_t term_bytes = (size_t)p->count * sizeof *p->terms;
  Formula *formula = pool_alloc_lasting(symbols->cx, 1, sizeof *formula + term_bytes);
  if ((uint64_t)(uintptr_t)formula >> EXTENT_TAG_SHIFT)
    fail(symbols->cx, "sizes that vary need addresses of at most %d bits", EXTENT_TAG_SHIFT);
  *formula = (Formula){symbols, polynomial_bounds(p), .count = p->count};
  memcpy(formula->terms, p->terms, term_bytes);
  for (int i = 0; i < p->count; i++)
    for (int k = 0; k < p->terms[i].degree; k++)
      formula->symbol_kinds |= p->terms[i].atoms[k]->symbol_kinds;
  return formula;
}

Extent extent_of_polynomial(Symbols *symbols, const Polynomial *p) {
  if (p->overflowed)
    fail(symbols->cx, "a size that varies is too large or too intricate to follow");
  if (p->count == 0 || p->terms[0].degree == 0) return extent_from(polynomial_constant(p));
  uint64_t hash = 0;
  for (int i = 0; i < p->count; i++) {
    hash = hash_in(hash, p->terms[i].coefficient);
    for (int k = 0; k < p->terms[i].degree; k++) hash = hash_in(hash, p->terms[i].atoms[k]->id);
  }
  Slot *slot = find_slot(symbols->cx, &symbols->formulas, hash, formula_matches, p);
  if (!slot->item) slot->item = formula_new(symbols, p);
  const Formula *formula = slot->item;
  if (formula->bounds.least == formula->bounds.largest) return extent_from(formula->bounds.least);
  return (Extent)((uint64_t)EXTENT_TAG << EXTENT_TAG_SHIFT | (uintptr_t)formula);
}

int64_t extent_varying_number(Extent e) {
  Context *cx = formula_of(e)->symbols->cx;
  fail(cx, "the size %s varies from run to run, and must be fixed here", extent_text(cx, e));
}

// A bound that would read as a formula is moved outward.
int64_t extent_least(Extent e) {
  if (!extent_varies(e)) return e;
  return min_i64(formula_of(e)->bounds.least, ((int64_t)EXTENT_TAG << EXTENT_TAG_SHIFT) - 1);
}

int64_t extent_largest(Extent e) {
  return extent_varies(e) ? extent_from(formula_of(e)->bounds.largest) : e;
}

int64_t extent_magnitude(Extent e) {
  return max_i64(saturating_mul(extent_least(e), -1), extent_largest(e));
}

const Symbol *extent_symbol(Extent e) {
  if (!extent_varies(e)) return NULL;
  const Symbol *first = formula_of(e)->terms[0].atoms[0]->symbol;
  return first && first->extent == e ? first : NULL;
}

bool extent_mentions(Extent e, SymbolKind kind) { return symbol_kinds_of(e) >> kind & 1; }

static void collect_from_atom(Context *cx, const Atom *atom, SymbolList *out) {
  if (!atom->symbol) {
    extent_collect_symbols(cx, atom->left, out);
    extent_collect_symbols(cx, atom->right, out);
    return;
  }
  for (int i = 0; i < out->count; i++)
    if (out->items[i] == atom->symbol) return;
  PUSH(cx, out, atom->symbol);
}

void extent_collect_symbols(Context *cx, Extent e, SymbolList *out) {
  if (!extent_varies(e)) return;
  const Formula *formula = formula_of(e);
  for (int i = 0; i < formula->count; i++)
    for (int k = 0; k < formula->terms[i].degree; k++)
      collect_from_atom(cx, formula->terms[i].atoms[k], out);
}
