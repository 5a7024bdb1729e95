// Makes extents of numbers that depend on the data.
//
// Each measure costs a run a look at its data, and may cost the user a --bound. So a number is
// measured once, what is computed from it stays a formula, and the graph's own bound is used
// wherever it gives one.
#include "frontend/sizes/element.h"

#include "frontend/flags.h"

#include <math.h>
#include <string.h>

// Names and --bound.

// The trips of an unrolled loop share a name, so that one flag bounds them all.
const char *size_name(Context *cx, const char *tensor_name) {
  Text name = text_new(cx);
  for (const char *at = tensor_name; *at; at++) {
    const size_t digits = *at == '[' ? strspn(at + 1, "0123456789") : 0;
    if (digits && starts_with(at + 1 + digits, "]/"))
      at += digits + 1;
    else
      text_append(&name, is_plain_in_flags(*at) ? at : "_", 1);
  }
  return text_string(&name);
}

int64_t bound_for(Importer *importer, const char *name) {
  if (words_find(importer->size_names, name) < 0) PUSH(importer->cx, &importer->size_names, name);
  const ImportOptions *options = importer->options;
  for (int i = options->bounds.count - 1; i >= 0; i--) // the last flag for a name wins
    if (strcmp(options->bounds.items[i].name, name) == 0) return options->bounds.items[i].largest;
  return NO_CEILING;
}

void refuse_unused_bounds(const Importer *importer) {
  for (int i = 0; i < importer->options->bounds.count; i++) {
    const char *name = importer->options->bounds.items[i].name;
    if (words_find(importer->size_names, name) < 0)
      fail_unknown_name(importer->cx, "--bound", name, "data-dependent size", importer->size_names);
  }
}

_Noreturn void refuse_unbounded(Importer *importer, const char *cause, const char *name,
                                bool offers_sample) {
  importer->lacks_bound = true;
  fail(importer->cx, "%s, and memory is planned ahead; give the most that it may be with %s%s",
       cause, flag_text(importer->cx, "--bound", name, "N"),
       offers_sample ? ", or pin it with --sample DIR" : "");
}

static _Noreturn void refuse_element(Call *call, Element element, const char *name) {
  Context *cx = call->cx;
  Importer *importer = call->site->importer;
  const Dependence on = dependence_of(importer, element.value);
  const char *source = on.input ? pool_format(cx, "the value of the input '%s'",
                                              quote_for_terminal(cx, on.input->name))
                                : "the data";
  refuse_unbounded(importer, pool_format(cx, "the size '%s' depends on %s", name, source), name,
                   on.input && !on.size && !on.lasting_trip && !importer->options->sample_folder);
}

// `name` is for an element that the operator has computed.
static const char *name_of(Call *call, Element element, const char *name) {
  const Value *value = element.value;
  if (!value->name) return name;
  name = size_name(call->cx, value->name);
  if (shape_count(value->shape) == 1) return name;
  return pool_format(call->cx, "%s.%lld", name, (long long)element.index);
}

// What has been measured.

bool element_measured(Inquiry *inquiry, Element element, Extent *out) {
  Importer *importer = inquiry->call->site->importer;
  importer_spend(importer, importer->measured.count / 64);
  for (int i = importer->measured.count - 1; i >= 0; i--) {
    const Measured *known = &importer->measured.items[i];
    Inquiry each = inquiry_new(inquiry->call);
    if (!region_is_within(importer, inquiry->call->b->region, known->region) ||
        !elements_same(&each, element, (Element){known->value, known->index}))
      continue;
    *out = known->extent;
    return true;
  }
  return false;
}

void forget_removed_measures(Importer *importer) {
  Extent newest = 0;
  int kept = 0;
  for (int i = 0; i < importer->measured.count; i++) {
    const Measured known = importer->measured.items[i];
    if (!known.region->last) continue;
    importer->measured.items[kept++] = known;
    if (extent_varies(known.extent)) newest = known.extent;
  }
  importer->measured.count = kept;

  Graph *graph = importer->graph;
  const SymbolList symbols = symbols_list(graph->symbols);
  int count = symbols.count;
  while (count && symbols.items[count - 1]->kind == SYMBOL_MEASURED &&
         symbols.items[count - 1]->extent != newest)
    count--;
  if (count)
    symbols_truncate(graph->symbols, count);
  else
    graph->symbols = NULL;
}

bool extent_is_known_in(const Importer *importer, Extent extent, const Region *region) {
  SymbolList symbols = {0};
  extent_collect_symbols(importer->cx, extent, &symbols);
  for (int i = 0; i < importer->measured.count; i++) {
    const Measured *known = &importer->measured.items[i];
    for (int k = 0; k < symbols.count; k++)
      if (symbols.items[k]->extent == known->extent &&
          !region_is_within(importer, region, known->region))
        return false;
  }
  return true;
}

Extent extent_seen_from(const Call *call, Extent extent) {
  const bool is_known = extent_is_known_in(call->site->importer, extent, call->b->region);
  return is_known ? extent : extent_largest(extent);
}

// Whether `outer` is max(inner, 0), as the length of a Range is of its limit.
static bool is_positive_part(Call *call, Element outer, Element *out_inner) {
  Element operands[3];
  Extent floor;
  Inquiry inquiry = inquiry_new(call);
  if (element_operation(outer, operands) != OP_MAX) return false;
  *out_inner = operands[0];
  return element_formula(&inquiry, operands[1], &floor) && floor == 0;
}

static bool reuse_positive_part(Call *call, Element element, const char *name, Extent *out) {
  const Importer *importer = call->site->importer;
  Builder *b = call->b;
  for (int i = 0; i < importer->measured.count; i++) {
    const Measured *known = &importer->measured.items[i];
    Inquiry inquiry = inquiry_new(call);
    Element inner;
    if (!region_is_within(importer, b->region, known->region) ||
        !is_positive_part(call, (Element){known->value, known->index}, &inner) ||
        !elements_same(&inquiry, inner, element))
      continue;
    Value *zero = build_number(b, TYPE_I64, 0);
    build_check(b, build_binary(b, OP_LESS_EQUAL, zero, build_element(b, element)),
                pool_format(call->cx, "the size '%s' is negative", name));
    *out = known->extent;
    return true;
  }
  return false;
}

// Measuring.

static void remember(Call *call, Element element, Extent extent) {
  PUSH(call->cx, &call->site->importer->measured,
       (Measured){element.value, element.index, call->b->region, extent});
}

// The run tests a size against numbers only. Unless `ceiling` holds by construction, it is checked.
static Extent measure(Call *call, Element element, const char *name, int64_t least, Extent ceiling,
                      bool is_sure) {
  Builder *b = call->b;
  Inquiry inquiry = inquiry_new(call);
  const Bounds bounds = element_bounds(&inquiry, element);
  const int64_t bound = bound_for(call->site->importer, name);
  const Extent sure = is_sure ? ceiling : NO_CEILING;
  if (!is_sure || extent_largest(bounds.ceiling) < extent_largest(ceiling))
    ceiling = extent_min(ceiling, bounds.ceiling);
  if (ceiling == NO_CEILING && bound == NO_CEILING) refuse_element(call, element, name);
  if (bounds.least > (double)least) least = (int64_t)fmin(bounds.least, (double)MAX_ELEMENTS);
  if (bound < least)
    fail(call->cx, "--bound: the size '%s' is never less than %lld", name, (long long)least);

  Value *count = build_element(b, element);
  if (extent_varies(ceiling) && ceiling != sure)
    build_check(b, build_binary(b, OP_LESS_EQUAL, count, build_extent(b, TYPE_I64, ceiling)),
                pool_format(call->cx, "the size '%s' is more than %s", name,
                            extent_text(call->cx, ceiling)));
  Extent extent = least;
  if (min_i64(extent_largest(ceiling), bound) > least) {
    extent = build_measure(b, count, name, least, extent_min(ceiling, bound));
    symbol_set_bounded(extent_symbol(extent), bound < extent_largest(ceiling));
  } else { // it has one value, and needs no symbol
    build_check(b, build_binary(b, OP_EQUAL, count, build_extent(b, TYPE_I64, least)),
                pool_format(call->cx, "the size '%s' is planned as %lld, and has another value",
                            name, (long long)least));
  }
  remember(call, element, extent);
  return extent;
}

static bool has_formulas(Inquiry *inquiry, ScalarOp op, const Element *operands) {
  switch (op) {
  case OP_SELECT: {
    const Bounds condition = element_bounds(inquiry, operands[0]);
    return condition.least == condition.largest;
  }
  case OP_DIV:
  case OP_MOD:
  case OP_REM: return element_bounds(inquiry, operands[1]).least > 0;
  case OP_CAST:
  case OP_ADD:
  case OP_SUB:
  case OP_MUL:
  case OP_MIN:
  case OP_MAX:
  case OP_CLAMP:
  case OP_RELU:
  case OP_FLOOR:
  case OP_CEIL:
  case OP_LESS:
  case OP_LESS_EQUAL:
  case OP_EQUAL: return true;
  default: return false;
  }
}

// The earliest size that `element` is a formula of, which other sizes may be formulas of too. It
// is `element` itself where there is no single one that can be measured.
static Element root_of(Inquiry *inquiry, Element element, bool must_be_bounded) {
  Element operands[3], root = {0};
  const ScalarOp op = element_operation(element, operands);
  if (--inquiry->steps_left < 0 || !has_formulas(inquiry, op, operands)) return element;
  for (int i = 0; i < scalar_op_info(op)->arity; i++) {
    Extent known;
    if (operands[i].value->constant || element_formula(inquiry, operands[i], &known)) continue;
    const Element own = root_of(inquiry, operands[i], must_be_bounded);
    if (root.value && !elements_same(inquiry, root, own)) return element;
    root = own;
  }
  if (!root.value || dtype_class(root.value->type) != CLASS_SIGNED || !root.value->name)
    return element;
  const Bounds bounds = element_bounds(inquiry, root);
  return bounds.least >= 0 && (bounds.ceiling != NO_CEILING || !must_be_bounded) ? root : element;
}

bool element_is_formula(Call *call, Element element, Extent *out) {
  Inquiry inquiry = inquiry_new(call);
  return element_formula(&inquiry, element, out);
}

static Extent measure_from_root(Call *call, Element element, const char *name, int64_t least,
                                Extent ceiling, bool is_sure) {
  Inquiry inquiry = inquiry_new(call);
  const bool is_bounded =
      ceiling != NO_CEILING || element_bounds(&inquiry, element).ceiling != NO_CEILING;
  inquiry = inquiry_new(call);
  const Element root = root_of(&inquiry, element, is_bounded);
  Extent extent;
  if (root.value != element.value) {
    measure(call, root, name_of(call, root, name), 0, NO_CEILING, false);
    if (element_is_formula(call, element, &extent)) return extent;
  }
  if (reuse_positive_part(call, element, name, &extent)) return extent;
  return measure(call, element, name, least, ceiling, is_sure);
}

// Operators' sizes.

const char *output_size_name(const Call *call, int slot) {
  const char *output = slot < call->output_count ? call->site->node->proto->output[slot] : "";
  return size_name(call->cx, *output ? output : call->site->node->name);
}

// An input may be a nameless view of something else, and is known to the user by its own name.
const char *element_name(Call *call, Element element) {
  Element source = element_source(element), inner;
  if (!source.value->name && is_positive_part(call, source, &inner)) source = inner;
  return name_of(call, source, name_of(call, element, output_size_name(call, 0)));
}

// A size that --bound names is measured even where there is a sample.
bool element_is_pinned(Call *call, Element element) {
  Importer *importer = call->site->importer;
  if (!can_be_known(call, element.value)) return false;
  if (!importer->options->sample_folder) return true;
  Inquiry inquiry = inquiry_new(call);
  const Element root = root_of(&inquiry, element_source(element), false);
  const char *name = element_name(call, element);
  return bound_for(importer, name) == NO_CEILING &&
         bound_for(importer, name_of(call, root, name)) == NO_CEILING;
}

bool element_settled(Call *call, Element element, Extent *out) {
  const Value *whole = element.value;
  const Tensor *known = whole->constant;
  if (!known) {
    if (element_is_formula(call, element, out)) return true;
    if (call->site->importer->options->bounds.count || !can_be_known(call, element.value))
      element = element_source(element); // which may be known though its neighbours are not
    if (!element_is_pinned(call, element)) return false;
    known = known_value(call, element.value,
                        pool_format(call->cx, "'%s' must be known to compile it",
                                    quote_for_terminal(call->cx, value_name(whole))));
  }
  *out = extent_from(scalar_cast(known->type, TYPE_I64, tensor_get(known, element.index)).i);
  return true;
}

Extent element_extent(Call *call, Element element, int64_t least, Extent ceiling) {
  Extent extent;
  if (element_settled(call, element, &extent)) return extent;
  const char *name = element_name(call, element);
  return measure_from_root(call, element_source(element), name, least, ceiling, false);
}

Extent input_extent(Call *call, int slot, int index, int64_t least, Extent ceiling) {
  return element_extent(call, (Element){input(call, slot), index}, least, ceiling);
}

bool input_is_formula(Call *call, int slot, Extent *out) {
  return element_is_formula(call, (Element){input(call, slot), 0}, out);
}

Extent count_extent(Call *call, Value *count, const char *name, int64_t least, Extent ceiling) {
  const Element element = element_source((Element){count, 0});
  Extent extent;
  if (element_is_formula(call, element, &extent)) return extent;
  return measure_from_root(call, element, name, least, ceiling, true);
}

Extent measured_extent(Call *call, int slot, Value *count, int64_t least, Extent ceiling) {
  return count_extent(call, count, output_size_name(call, slot), least, ceiling);
}

Value *folded_to_sizes(Call *call, Value *x) {
  const int64_t count = shape_largest_count(x->shape);
  if (!call->b->graph->symbols || x->constant || dtype_class(x->type) != CLASS_SIGNED ||
      shape_varies(x->shape) || count > MAX_SIZES || value_extents(call->cx, x))
    return x;
  Extent extents[MAX_SIZES];
  for (int i = 0; i < count; i++)
    if (!element_is_formula(call, (Element){x, i}, &extents[i])) return x;
  return build_cast(call->b, build_sizes(call->b, x->shape, extents), x->type);
}

// Results that are held at their upper bound.

struct Bounded {
  Call call;
  Builder builder;
  const char *name;
  const OnnxValue *exact;
};

void set_bounded_output(Call *call, int slot, Value *value, int axis, Value *count) {
  Context *cx = call->cx;
  Extent extent;
  if (!wants_output(call, slot)) return;
  if (element_is_formula(call, (Element){count, 0}, &extent)) {
    set_output(call, slot, build_narrow(call->b, value, axis, 0, extent));
    return;
  }
  OnnxValue *bounded = NEW(cx, OnnxValue);
  Bounded *later = NEW(cx, Bounded);
  *later = (Bounded){*call, *call->b, output_size_name(call, slot)};
  later->call.b = &later->builder;
  later->call.site = pool_copy(cx, call->site, 1, sizeof *call->site);
  later->call.site->scope = NULL;
  *bounded = (OnnxValue){ONNX_BOUNDED_TENSOR, value, .bound = {count, axis, later}};
  const bool is_flagged = bound_for(call->site->importer, later->name) != NO_CEILING;
  set_onnx_output(call, slot, is_flagged ? onnx_value_exact(bounded) : bounded);
}

// The measure goes in the region that made the value, which is open for as long as it is in scope.
const OnnxValue *onnx_value_exact(const OnnxValue *value) {
  if (value->kind != ONNX_BOUNDED_TENSOR) return value;
  Bounded *later = value->bound.later;
  if (later->exact) return later->exact;
  Value *whole = value->tensor;
  const int axis = value->bound.axis;
  const Extent extent =
      count_extent(&later->call, value->bound.count, later->name, 0, whole->shape.dims[axis]);
  Value *exact = build_narrow(&later->builder, whole, axis, 0, extent);
  if (!exact->name) {
    exact->name = whole->name;
    whole->name = NULL;
  }
  return later->exact = onnx_tensor(later->call.cx, exact);
}
