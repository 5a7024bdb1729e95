// Builds what sizes that vary need: extents as values, values as extents, and requirements.
#include "ir/descriptor.h"
#include "ir/fold.h"

Value *build_sizes_as(Builder *b, DType type, const Tensor *extents) {
  extents = tensor_dense(b->graph->cx, extents);
  for (int64_t i = 0; i < tensor_count(extents); i++)
    if (extent_varies(((const Extent *)extents->data)[i]))
      return build_node(b, PRIM_SIZES, &(Attributes){.sizes = {type, extents}}, (Values){0})
          .items[0];
  return build_cast(b, build_constant(b, extents), type);
}

Value *build_sizes(Builder *b, Shape shape, const Extent *extents) {
  Context *cx = b->graph->cx;
  const void *copy = pool_copy(cx, extents, extent_number(shape_count(shape)), sizeof *extents);
  return build_sizes_as(b, TYPE_I64, tensor_wrap(cx, TYPE_I64, shape, copy));
}

Value *build_extent(Builder *b, DType type, Extent extent) {
  return build_cast(b, build_sizes(b, SCALAR_SHAPE, &extent), type);
}

const Extent *value_extents(Context *cx, const Value *value) {
  if (value->producer && value->producer->primitive == PRIM_SIZES)
    return value->producer->as.sizes.extents->data;
  if (!value->constant || dtype_is_float(value->type) || tensor_count(value->constant) > MAX_SIZES)
    return NULL;
  Extent *extents = NEW_ARRAY(cx, Extent, tensor_count(value->constant));
  for (int64_t i = 0; i < tensor_count(value->constant); i++)
    extents[i] = extent_from(tensor_get_int(value->constant, i));
  return extents;
}

Extent build_measure(Builder *b, Value *count, const char *name, int64_t least, Extent ceiling) {
  Graph *graph = b->graph;
  if (!graph->symbols) graph->symbols = symbols_new(graph->cx);
  const Symbol *symbol = symbols_add(graph->symbols, SYMBOL_MEASURED, name, least, ceiling);
  build_node(b, PRIM_MEASURE, &(Attributes){.symbol = symbol}, VALUES(count));
  return symbol->extent;
}

// Requirements

static void PRINTF_LIKE(4, 0) require(Builder *b, Requirement requirement, bool never_holds,
                                      const char *format, va_list arguments) {
  Context *cx = b->graph->cx;
  const char *cause = pool_vformat(cx, format, arguments);
  if (never_holds) fail(cx, "%s", cause);
  requirement.message = cx->place ? pool_format(cx, "%s: %s", cx->place, cause) : cause;
  region_require(cx, b->region, requirement);
}

void build_require_at_most(Builder *b, Extent left, Extent right, const char *format, ...) {
  if (extent_at_most(left, right)) return;
  va_list arguments;
  va_start(arguments, format);
  require(b, (Requirement){left, right}, extent_below(right, left), format, arguments);
  va_end(arguments);
}

void build_require_equal(Builder *b, Extent left, Extent right, const char *format, ...) {
  if (extent_same(left, right)) return;
  va_list arguments;
  va_start(arguments, format);
  require(b, (Requirement){left, right, .equal = true}, extent_differs(left, right), format,
          arguments);
  va_end(arguments);
}

// Conforming

// The one that needs less room; and else one that is known before the run, or is a plain symbol.
Extent extent_preferred(Extent a, Extent b) {
  if (!extent_varies(a) || !extent_varies(b)) return extent_varies(a) ? b : a;
  if (extent_largest(a) != extent_largest(b)) return extent_largest(a) < extent_largest(b) ? a : b;
  if (extent_mentions(a, SYMBOL_MEASURED) != extent_mentions(b, SYMBOL_MEASURED))
    return extent_mentions(a, SYMBOL_MEASURED) ? b : a;
  return extent_symbol(b) && !extent_symbol(a) ? b : a;
}

Value *build_conform_axis(Builder *b, Value *x, int axis, Extent extent) {
  const Extent own = x->shape.dims[axis];
  if (own == extent || extent_differs(own, extent)) return x;
  Context *cx = b->graph->cx;
  build_require_equal(b, own, extent, "axis %d of %s must be %s", axis, shape_text(cx, x->shape),
                      extent_text(cx, extent));
  return build_narrow(b, x, axis, 0, extent);
}

Value *build_conform(Builder *b, Value *x, Shape shape) {
  for (int place = 1; place <= x->shape.rank && place <= shape.rank; place++)
    if (x->shape.dims[x->shape.rank - place] != 1)
      x = build_conform_axis(b, x, x->shape.rank - place, shape.dims[shape.rank - place]);
  return x;
}

Values build_conform_all(Builder *b, Values values, Axes except) {
  bool varies = false;
  for (int i = 0; i < values.count; i++) varies |= shape_varies(values.items[i]->shape);
  if (!varies) return values;

  values =
      (Values){pool_copy(b->graph->cx, values.items, values.count, sizeof(Value *)), values.count};
  for (int from_end = 0; from_end < MAX_RANK; from_end++) {
    if (axes_have(except, from_end)) continue;
    Extent common = 1;
    for (int i = 0; i < values.count; i++) {
      const Shape *shape = &values.items[i]->shape;
      const Extent own = from_end < shape->rank ? shape->dims[shape->rank - 1 - from_end] : 1;
      if (own != 1) common = common == 1 ? own : extent_preferred(common, own);
    }
    for (int i = 0; i < values.count; i++) {
      const int axis = values.items[i]->shape.rank - 1 - from_end;
      if (axis >= 0 && values.items[i]->shape.dims[axis] != 1)
        values.items[i] = build_conform_axis(b, values.items[i], axis, common);
    }
  }
  return values;
}
