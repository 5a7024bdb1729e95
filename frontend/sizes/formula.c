// Turns the operations behind an element into a formula, where one gives the same in every run.
//
// Floats are followed as fractions. A fraction is exact while the float can hold it. Once it
// cannot, as in floor(n * 0.1f), the formula that comes out is only a guess, and is kept if it
// agrees with the floats' own arithmetic at every size in the range.
#include "frontend/sizes/element.h"
#include "frontend/sizes/ratio.h"

#include <math.h>

enum { MAX_TRIED_STEPS = 1 << 22, MAX_BOTTOM = 1 << 20 };

typedef enum {
  EXACT,
  QUOTIENT, // the float nearest to it, which lies between the same two integers
  GUESS,
} Accuracy;

// One operation, or else a constant or a formula. The steps are what a guess is tried against.
typedef struct {
  ScalarOp op;
  DType type;
  int operands[3];
  Ratio value;
  Accuracy accuracy;
  Scalar result; // at the sizes being tried
} Step;

typedef struct {
  Context *cx;
  Inquiry *inquiry;
  VECTOR(Step) steps;
} Derivation;

// Fractions in floats.

int64_t whole_limit(DType type) {
  const int bits = type == TYPE_F64 ? 53 : type == TYPE_F32 ? 24 : type == TYPE_F16 ? 11 : 8;
  return (int64_t)1 << bits;
}

static bool float_holds(DType type, Ratio a) {
  if (extent_varies(a.bottom)) return false;
  const int64_t bottom = extent_number(a.bottom);
  return (bottom & (bottom - 1)) == 0 && bottom <= whole_limit(type) &&
         extent_magnitude(a.top) <= whole_limit(type);
}

static bool integer_holds(DType type, Extent e) {
  const int64_t highest = dtype_size(type) == 8 ? INT64_MAX : dtype_highest(type).i;
  return extent_least(e) >= dtype_lowest(type).i && extent_largest(e) <= highest;
}

// The simplest fraction that rounds to `number`, from its continued fraction.
static bool simplest_fraction(DType type, double number, Ratio *out) {
  double top = 1, bottom = 0, older_top = 0, older_bottom = 1;
  for (double rest = number; fabs(rest) < 0x1p40;) {
    const double whole = floor(rest);
    const double next_top = whole * top + older_top, next_bottom = whole * bottom + older_bottom;
    older_top = top, older_bottom = bottom;
    top = next_top, bottom = next_bottom;
    if (bottom > MAX_BOTTOM || fabs(top) > 0x1p53) return false;
    *out = (Ratio){(int64_t)top, (int64_t)bottom};
    if (scalar_of(type, top / bottom).f == number) return true;
    rest = 1 / (rest - whole);
  }
  return false;
}

// Operations.

static Extent magnitude_of(Extent e) { return extent_max(e, extent_negate(e)); }
static Extent is_positive(Extent e) { return extent_clamp(e, 0, 1); }
static Extent is_nonzero(Extent e) {
  return extent_add(is_positive(e), is_positive(extent_negate(e)));
}

static Extent truncated(Ratio a) {
  const Ratio above = {extent_max(a.top, 0), a.bottom};
  const Ratio below = {extent_max(extent_negate(a.top), 0), a.bottom};
  return extent_sub(ratio_floor(above), ratio_floor(below));
}

static bool whole(Extent e, Ratio *out) {
  *out = ratio_of(e);
  return true;
}

// Halves go to the even neighbour. Only a fraction that is never a half has a plain formula.
static bool rounded(Ratio a, Ratio *out) {
  const bool is_odd = !extent_varies(a.bottom) && extent_mod(a.bottom, 2) == 1;
  return is_odd && ratio_add(a, (Ratio){1, 2}, &a) && whole(ratio_floor(a), out);
}

static bool remainder_after(Extent quotient, const Ratio *x, Ratio *out) {
  return ratio_mul(ratio_of(quotient), x[1], out) && ratio_add(x[0], ratio_negate(*out), out);
}

static bool compare(ScalarOp op, Ratio a, Ratio b, Ratio *out) {
  if (!ratios_align(&a, &b)) return false;
  const Extent lead = extent_sub(b.top, a.top);
  switch (op) {
  case OP_MIN: *out = (Ratio){extent_min(a.top, b.top), a.bottom}; return true;
  case OP_MAX: *out = (Ratio){extent_max(a.top, b.top), a.bottom}; return true;
  case OP_LESS: return whole(is_positive(lead), out);
  case OP_LESS_EQUAL: return whole(is_positive(extent_add(lead, 1)), out);
  default: return whole(extent_sub(1, is_nonzero(lead)), out);
  }
}

// Between two formulas that differ by more than a number, the bounds would come out too loose.
static bool select_between(const Ratio *x, Ratio *out) {
  if (!extent_varies(x[0].top)) {
    *out = x[x[0].top == 0 ? 2 : 1];
    return true;
  }
  Ratio gap;
  return ratio_add(x[1], ratio_negate(x[2]), &gap) && !extent_varies(gap.top) &&
         ratio_mul(x[0], gap, &gap) && ratio_add(x[2], gap, out);
}

static bool apply_logic(ScalarOp op, Extent a, Extent b, Ratio *out) {
  return whole(op == OP_BIT_AND  ? extent_min(a, b)
               : op == OP_BIT_OR ? extent_max(a, b)
                                 : magnitude_of(extent_sub(a, b)),
               out);
}

static bool apply(ScalarOp op, DType type, const Ratio *x, Ratio *out) {
  const bool is_float = dtype_is_float(type);
  switch (op) {
  case OP_CAST:
    *out = is_float ? x[0] : ratio_of(type == TYPE_BOOL ? is_nonzero(x[0].top) : truncated(x[0]));
    return true;
  case OP_ADD: return ratio_add(x[0], x[1], out);
  case OP_SUB: return ratio_add(x[0], ratio_negate(x[1]), out);
  case OP_MUL: return ratio_mul(x[0], x[1], out);
  case OP_DIV: return ratio_div(x[0], x[1], out) && (is_float || whole(truncated(*out), out));
  case OP_RECIPROCAL: return ratio_div(ratio_of(1), x[0], out);
  case OP_MOD: return ratio_div(x[0], x[1], out) && remainder_after(ratio_floor(*out), x, out);
  case OP_REM: return ratio_div(x[0], x[1], out) && remainder_after(truncated(*out), x, out);
  case OP_NEG: *out = ratio_negate(x[0]); return true;
  case OP_ABS: return compare(OP_MAX, x[0], ratio_negate(x[0]), out);
  case OP_RELU: return compare(OP_MAX, x[0], ratio_of(0), out);
  case OP_CLAMP: return compare(OP_MAX, x[0], x[1], out) && compare(OP_MIN, *out, x[2], out);
  case OP_FLOOR: return whole(ratio_floor(x[0]), out);
  case OP_CEIL: return whole(ratio_ceil(x[0]), out);
  case OP_ROUND: return rounded(x[0], out);
  case OP_MIN:
  case OP_MAX:
  case OP_LESS:
  case OP_LESS_EQUAL:
  case OP_EQUAL: return compare(op, x[0], x[1], out);
  case OP_NOT: return whole(extent_sub(1, is_nonzero(x[0].top)), out);
  case OP_BIT_AND:
  case OP_BIT_OR:
  case OP_BIT_XOR: return type == TYPE_BOOL && apply_logic(op, x[0].top, x[1].top, out);
  case OP_SELECT: return select_between(x, out);
  default: return false;
  }
}

static Accuracy accuracy_of(const Derivation *derivation, const Step *step) {
  const bool is_float = dtype_is_float(step->type);
  const bool rounds = step->op == OP_FLOOR || step->op == OP_CEIL ||
                      (step->op == OP_CAST && !is_float && step->type != TYPE_BOOL);
  for (int i = 0; i < scalar_op_info(step->op)->arity; i++) {
    const Accuracy operand = derivation->steps.items[step->operands[i]].accuracy;
    if (operand == GUESS || (operand == QUOTIENT && !rounds)) return GUESS;
  }
  if (!is_float || float_holds(step->type, step->value)) return EXACT;
  // A fraction that is no integer is at least 1/bottom from one, and is rounded by less than that.
  const bool stays_clear = extent_magnitude(step->value.top) < whole_limit(step->type) &&
                           extent_largest(step->value.bottom) < whole_limit(step->type);
  return step->op == OP_DIV && stays_clear ? QUOTIENT : GUESS;
}

// Deriving.

static bool read_leaf(Derivation *derivation, Element element, Step *step) {
  const Value *value = element.value;
  Extent extent;
  if (value->constant && dtype_is_float(value->type)) {
    step->op = OP_CONSTANT;
    step->result = tensor_get(value->constant, element.index);
    if (!simplest_fraction(value->type, step->result.f, &step->value)) return false;
    step->accuracy = float_holds(value->type, step->value) ? EXACT : GUESS;
    return true;
  }
  if (value->constant) {
    const int64_t number = tensor_get_int(value->constant, element.index);
    return !extent_varies(number) && integer_holds(value->type, number) &&
           whole(number, &step->value);
  }
  const Extent *extents = value_extents(derivation->cx, value);
  if (extents) return whole(extents[element.index], &step->value);
  return !dtype_is_float(value->type) && element_measured(derivation->inquiry, element, &extent) &&
         whole(extent, &step->value);
}

static bool derive(Derivation *derivation, Element element);

static bool finish_step(Derivation *derivation, Step step) {
  Ratio x[3] = {0};
  for (int i = 0; i < scalar_op_info(step.op)->arity; i++)
    x[i] = derivation->steps.items[step.operands[i]].value;
  if (!apply(step.op, step.type, x, &step.value)) return false;
  if (!dtype_is_float(step.type) && !integer_holds(step.type, step.value.top)) return false;
  step.accuracy = accuracy_of(derivation, &step);
  PUSH(derivation->cx, &derivation->steps, step);
  return true;
}

// where(a < b, a, b) is how some exporters write a minimum.
static ScalarOp plainer_selection(Inquiry *inquiry, Element operands[3]) {
  Element compared[3];
  const ScalarOp test = element_operation(operands[0], compared);
  if (test != OP_LESS && test != OP_LESS_EQUAL) return OP_SELECT;
  for (int side = 0; side < 2; side++) {
    if (!elements_same(inquiry, operands[1], compared[side]) ||
        !elements_same(inquiry, operands[2], compared[1 - side]))
      continue;
    operands[0] = operands[2];
    return side ? OP_MAX : OP_MIN;
  }
  return OP_SELECT;
}

// Adds the steps of a source, its own last.
static bool derive(Derivation *derivation, Element element) {
  Inquiry *inquiry = derivation->inquiry;
  Step step = {OP_INPUT, element.value->type};
  if (--inquiry->steps_left < 0) return false;
  if (read_leaf(derivation, element, &step)) {
    PUSH(derivation->cx, &derivation->steps, step);
    return true;
  }
  Element operands[3];
  step.op = element_operation(element, operands);
  if (step.op == OP_NONE) return false;
  if (step.op == OP_SELECT) step.op = plainer_selection(inquiry, operands);
  for (int i = 0; i < scalar_op_info(step.op)->arity; i++) {
    if (!derive(derivation, operands[i])) return false;
    step.operands[i] = derivation->steps.count - 1;
  }
  return finish_step(derivation, step);
}

// Trying a guess.

static int64_t run_steps(const Derivation *derivation, RunSizes sizes) {
  Step *steps = derivation->steps.items;
  for (Step *step = steps; step < steps + derivation->steps.count; step++) {
    const Step *a = &steps[step->operands[0]], *b = &steps[step->operands[1]],
               *c = &steps[step->operands[2]];
    if (step->op == OP_INPUT)
      step->result.i = extent_at(step->value.top, sizes);
    else if (step->op == OP_CAST)
      step->result = scalar_cast(a->type, step->type, a->result);
    else if (step->op == OP_SELECT)
      step->result = a->result.u ? b->result : c->result;
    else if (step->op != OP_CONSTANT)
      step->result = scalar_apply(step->op, a->type, a->result, b->result, c->result);
  }
  return steps[derivation->steps.count - 1].result.i;
}

static bool advance_sizes(SymbolList symbols, int64_t *sizes) {
  for (int i = 0; i < symbols.count; i++) {
    const Symbol *symbol = symbols.items[i];
    if (sizes[symbol->index]++ < symbol->largest) return true;
    sizes[symbol->index] = symbol->least;
  }
  return false;
}

static bool holds_at_every_size(const Derivation *derivation, Extent guess) {
  Context *cx = derivation->cx;
  SymbolList symbols = {0};
  for (int i = 0; i < derivation->steps.count; i++)
    if (derivation->steps.items[i].op == OP_INPUT)
      extent_collect_symbols(cx, derivation->steps.items[i].value.top, &symbols);
  const Graph *graph = derivation->inquiry->call->b->graph;
  int64_t *sizes = NEW_ARRAY(cx, int64_t, symbols_list(graph->symbols).count);
  double work = derivation->steps.count;
  for (int i = 0; i < symbols.count; i++) {
    sizes[symbols.items[i]->index] = symbols.items[i]->least;
    work *= (double)(symbols.items[i]->largest - symbols.items[i]->least + 1);
  }
  if (work > MAX_TRIED_STEPS) return false;
  importer_spend(derivation->inquiry->call->site->importer, (int64_t)work / 1024);
  do {
    if (run_steps(derivation, (RunSizes){sizes}) != extent_at(guess, (RunSizes){sizes}))
      return false;
  } while (advance_sizes(symbols, sizes));
  return true;
}

bool element_formula(Inquiry *inquiry, Element element, Extent *out) {
  Derivation derivation = {inquiry->call->cx, inquiry};
  element = element_source(element);
  const bool is_float = dtype_is_float(element.value->type);
  if (is_float && element_measured(inquiry, element, out)) return true;
  if (!derive(&derivation, element)) return false;
  if (is_float &&
      !finish_step(&derivation, (Step){OP_CAST, TYPE_I64, {derivation.steps.count - 1}}))
    return false;
  const Step *last = &derivation.steps.items[derivation.steps.count - 1];
  *out = last->value.top;
  return last->accuracy == EXACT || holds_at_every_size(&derivation, *out);
}

// Differences.

typedef struct {
  Element element;
  Extent times;
} Multiple;

// A formula, plus multiples of elements that have none.
typedef struct {
  Extent known;
  VECTOR(Multiple) multiples;
} Sum;

static void add_unknown(Inquiry *inquiry, Sum *sum, Element element, Extent times) {
  for (int i = 0; i < sum->multiples.count; i++) {
    Multiple *multiple = &sum->multiples.items[i];
    if (!elements_same(inquiry, multiple->element, element)) continue;
    multiple->times = extent_add(multiple->times, times);
    return;
  }
  PUSH(inquiry->call->cx, &sum->multiples, (Multiple){element, times});
}

static bool is_modest_formula(Inquiry *inquiry, Element element, Extent times, Extent *out) {
  return element_formula(inquiry, element, out) &&
         (double)extent_magnitude(*out) * (double)extent_magnitude(times) <= (double)MAX_ELEMENTS;
}

static void add_multiple(Inquiry *inquiry, Sum *sum, Element element, Extent times) {
  Extent known;
  Element x[3];
  if (is_modest_formula(inquiry, element, times, &known)) {
    sum->known = extent_mul_add(known, times, sum->known);
    return;
  }
  const ScalarOp op = inquiry->steps_left > 0 ? element_operation(element, x) : OP_NONE;
  if (op == OP_ADD || op == OP_SUB) {
    add_multiple(inquiry, sum, x[0], times);
    add_multiple(inquiry, sum, x[1], op == OP_ADD ? times : extent_negate(times));
  } else if (op == OP_CAST && x[0].value->type == TYPE_I64 && element.value->type == TYPE_I32) {
    add_multiple(inquiry, sum, x[0], times);
  } else if (op == OP_MUL && is_modest_formula(inquiry, x[0], times, &known)) {
    add_multiple(inquiry, sum, x[1], extent_mul(known, times));
  } else if (op == OP_MUL && is_modest_formula(inquiry, x[1], times, &known)) {
    add_multiple(inquiry, sum, x[0], extent_mul(known, times));
  } else {
    add_unknown(inquiry, sum, element, times);
  }
}

bool element_difference(Inquiry *inquiry, Element a, Element b, Extent *out) {
  Sum sum = {0};
  add_multiple(inquiry, &sum, element_source(a), 1);
  add_multiple(inquiry, &sum, element_source(b), -1);
  for (int i = 0; i < sum.multiples.count; i++)
    if (sum.multiples.items[i].times != 0) return false;
  *out = sum.known;
  return true;
}
