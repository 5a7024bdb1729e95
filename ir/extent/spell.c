// Writes formulas, for people and for C.
#include "base/text.h"
#include "ir/extent/formula.h"

#include <stdlib.h>

static bool is_slash(const Atom *atom, const Notation *notation) {
  if (atom->kind != ATOM_QUOTIENT) return false;
  return !notation->floor_div || (extent_least(atom->left) >= 0 && extent_least(atom->right) > 0);
}

static void spell_atom(Text *out, const Atom *atom, const Notation *notation, bool as_factor) {
  Context *cx = out->cx;
  const char *space = notation->space;
  if (atom->symbol) {
    text_print(out, "%s", notation->symbol(cx, atom->symbol, notation->state));
  } else if (is_slash(atom, notation)) {
    const bool is_single = !extent_varies(atom->right) || extent_symbol(atom->right);
    text_print(out, "%s%s%s/%s%s%s%s%s", as_factor ? "(" : "",
               extent_spell(cx, atom->left, notation, true), space, space, is_single ? "" : "(",
               extent_spell(cx, atom->right, notation, false), is_single ? "" : ")",
               as_factor ? ")" : "");
  } else {
    const char *function = atom->kind == ATOM_QUOTIENT ? notation->floor_div
                           : atom->kind == ATOM_MIN    ? notation->min
                                                       : notation->max;
    const char *left = extent_spell(cx, atom->left, notation, false);
    const char *call = pool_format(cx, "%s(%s,%s%s)", function, left, space,
                                   extent_spell(cx, atom->right, notation, false));
    text_print(out, "%s",
               notation->abbreviate ? notation->abbreviate(cx, call, notation->state) : call);
  }
}

// The oldest atoms go first, so that dimensions keep the model's order.
static void spell_term(Text *out, const Monomial *term, const Notation *notation, bool is_first,
                       bool as_factor) {
  const char *space = notation->space;
  const bool negative = term->coefficient < 0;
  if (!is_first)
    text_print(out, "%s%c%s", space, negative ? '-' : '+', space);
  else if (negative)
    text_print(out, "-");
  const bool shows_number = llabs(term->coefficient) != 1 || term->degree == 0;
  if (shows_number) text_print(out, "%lld", llabs(term->coefficient));
  as_factor |= shows_number || term->degree > 1 || (is_first && negative);
  for (int k = term->degree - 1; k >= 0; k--) {
    if (shows_number || k < term->degree - 1) text_print(out, "%s*%s", space, space);
    spell_atom(out, term->atoms[k], notation, as_factor);
  }
}

const char *extent_spell(Context *cx, Extent e, const Notation *notation, bool as_factor) {
  if (!extent_varies(e)) return pool_format(cx, "%lld", (long long)e);
  const Formula *formula = formula_of(e);
  const bool encloses = as_factor && formula->count > 1;
  Text out = text_new(cx);
  // What is added goes before what is taken away, and the constant after its like.
  const int varying = formula->count - (formula->terms[formula->count - 1].degree == 0);
  for (int negative = 0; negative < 2; negative++) {
    for (int i = 0; i < formula->count; i++) {
      const Monomial *term = &formula->terms[i < varying ? varying - 1 - i : i];
      if ((term->coefficient < 0) == negative)
        spell_term(&out, term, notation, out.length == 0, as_factor && !encloses);
    }
  }
  return encloses ? pool_format(cx, "(%s)", out.chars) : out.chars;
}

static const char *label_of(Context *cx, const Symbol *symbol, void *state) {
  (void)cx, (void)state;
  return symbol->label;
}

const char *extent_text(Context *cx, Extent e) {
  static const Notation for_people = {label_of, .min = "min", .max = "max", .space = ""};
  return extent_spell(cx, e, &for_people, false);
}
