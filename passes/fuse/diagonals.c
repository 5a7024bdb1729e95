// Follows a mask back through views and elementwise nodes, to leaves of two kinds:
//
//   by key   a number, or a tensor that every query reads alike, such as the padding
//   steps    a number for each run of diagonals: a comparison of positions, or a triangular table
//
// On diagonals where all the steps are level, the formula is built again from numbers and rows.
#include "passes/fuse/diagonals.h"

#include "ir/descriptor.h"
#include "passes/fuse/view.h"

#include <math.h>
#include <string.h>

enum { MOST_TERMS = 128, MOST_EDGES = 2, MOST_OPERANDS = 3 };

typedef struct {
  int edge_count;
  Extent edges[MOST_EDGES]; // the last diagonal of each level but the last
  Scalar levels[MOST_EDGES + 1];
} Steps;

typedef struct MaskTerm {
  enum { TERM_BY_KEY, TERM_STEPS, TERM_MAP } kind;
  View view; // its base is the leaf, or the map's result
  Steps steps;
  const struct MaskTerm *operands[MOST_OPERANDS];
} MaskTerm;

typedef struct {
  Context *cx;
  int terms_left;
  Extents edges;
} Reader;

static Extent query_stride(const View *view) {
  return view->layout.strides[view->layout.shape.rank - 2];
}
static Extent key_stride(const View *view) {
  return view->layout.strides[view->layout.shape.rank - 1];
}

static bool is_one_matrix(const View *view) {
  for (int axis = 0; axis < view->layout.shape.rank - 2; axis++)
    if (view->layout.strides[axis] != 0) return false;
  return true;
}

static View resolved(View view) {
  view = view_resolve(view);
  return view_make(view.base, view.layout);
}

static bool operand_view(const View *view, int slot, View *out) {
  if (!view_of_operand(view, node_input(view->base->producer, slot), out)) return false;
  *out = resolved(*out);
  return true;
}

// Comparisons of positions

// origin + per_query * i + per_key * j
typedef struct {
  Extent origin, per_query, per_key;
} Ramp;

static bool constant_ramp(const View *view, Ramp *out) {
  const Tensor *numbers = view->base->constant;
  const int64_t count = tensor_count(numbers), first = tensor_get_int(numbers, 0);
  if (first < -INT32_MAX || first > INT32_MAX) return false;
  *out = (Ramp){first};
  if (value_is_number(view->base, NULL)) return true;
  for (int64_t i = 1; i < count; i++)
    if (tensor_get_int(numbers, i) != first + i) return false;
  *out = (Ramp){extent_add(first, view->layout.offset), query_stride(view), key_stride(view)};
  return true;
}

static Ramp ramp_plus(Ramp x, int times, Ramp y) {
  return (Ramp){extent_mul_add(times, y.origin, x.origin),
                extent_mul_add(times, y.per_query, x.per_query),
                extent_mul_add(times, y.per_key, x.per_key)};
}

// Of operand `slot` of the view's base. Narrower integers might wrap round.
static bool operand_ramp(Reader *r, const View *result, int slot, Ramp *out) {
  View view;
  if (--r->terms_left < 0 || !operand_view(result, slot, &view) || !is_one_matrix(&view) ||
      (view.base->type != TYPE_I64 && view.base->type != TYPE_I32))
    return false;
  if (view.base->constant) return constant_ramp(&view, out);
  const Extent *sizes = value_extents(r->cx, view.base);
  if (sizes) {
    if (query_stride(&view) != 0 || key_stride(&view) != 0 || extent_varies(view.layout.offset))
      return false;
    *out = (Ramp){sizes[extent_number(view.layout.offset)]};
    return true;
  }
  const ScalarOp op = node_scalar_op(view.base->producer);
  if (op == OP_CAST) return operand_ramp(r, &view, 0, out);
  Ramp left, right;
  if ((op != OP_ADD && op != OP_SUB) || !operand_ramp(r, &view, 0, &left) ||
      !operand_ramp(r, &view, 1, &right))
    return false;
  *out = ramp_plus(left, op == OP_ADD ? 1 : -1, right);
  return true;
}

static bool comparison_steps(Reader *r, const View *view, Steps *out) {
  const ScalarOp op = node_scalar_op(view->base->producer);
  Ramp left, right;
  if ((op != OP_LESS && op != OP_LESS_EQUAL) || !operand_ramp(r, view, 0, &left) ||
      !operand_ramp(r, view, 1, &right))
    return false;
  const Ramp gap = ramp_plus(left, -1, right);
  const Extent excess = extent_add(gap.origin, op == OP_LESS); // excess ± diagonal <= 0
  if (gap.per_key == 1 && gap.per_query == -1)
    *out = (Steps){1, {extent_negate(excess)}, {{.u = true}, {.u = false}}};
  else if (gap.per_key == -1 && gap.per_query == 1)
    *out = (Steps){1, {extent_sub(excess, 1)}, {{.u = false}, {.u = true}}};
  else
    return false;
  return true;
}

// Tables

// A product with zero leaves zeros of both signs.
static bool same_level(DType type, Scalar x, Scalar y) {
  return dtype_is_float(type) ? x.f == y.f : x.u == y.u;
}

// Of a whole constant matrix, if each of its diagonals holds one number.
static bool matrix_steps(const Tensor *table, Steps *out) {
  const int rank = table->layout.shape.rank;
  const int64_t rows = tensor_dim(table, rank - 2), columns = tensor_dim(table, rank - 1);
  const int64_t along = tensor_stride(table, rank - 1), down = tensor_stride(table, rank - 2);
  *out = (Steps){0, .levels = {tensor_get(table, (rows - 1) * columns)}};
  for (int64_t diagonal = 2 - rows; diagonal < columns; diagonal++) {
    const Scalar level = tensor_get(table, diagonal < 0 ? -diagonal * columns : diagonal);
    if (same_level(table->type, level, out->levels[out->edge_count])) continue;
    if (out->edge_count == MOST_EDGES) return false;
    out->edges[out->edge_count++] = diagonal - 1;
    out->levels[out->edge_count] = level;
  }
  const int64_t size = dtype_size(table->type), origin = extent_number(table->layout.offset);
  for (int64_t row = 1; row < rows; row++)
    for (int64_t column = 1; column < columns; column++) {
      const int64_t at = origin + row * down + column * along;
      if (memcmp(tensor_address(table, at), tensor_address(table, at - down - along), size) != 0)
        return false;
    }
  return true;
}

static void shift_edges(Steps *steps, Extent by) {
  for (int i = 0; i < steps->edge_count; i++) steps->edges[i] = extent_add(steps->edges[i], by);
}

// The mask starts in the table's first column, at any row.
static bool table_steps(const View *view, Steps *out) {
  const Tensor *table = view->base->constant;
  const Shape shape = view->base->shape, read = view->layout.shape;
  if (!table || shape.rank < 2 || !is_one_matrix(view)) return false;
  const Extent columns = shape.dims[shape.rank - 1];
  Extent first_row;
  if (shape_count(shape) != extent_mul(shape.dims[shape.rank - 2], columns) ||
      query_stride(view) != columns || key_stride(view) != 1 ||
      !extent_at_most(read.dims[read.rank - 1], columns) ||
      !extent_divides(columns, view->layout.offset, &first_row) || !matrix_steps(table, out))
    return false;
  shift_edges(out, first_row);
  return true;
}

// A number for the keys of the past, and then a table for the new ones, which starts at that level.
static bool concatenation_steps(const View *view, Steps *out) {
  const Node *node = view->base->producer;
  if (!node || node->primitive != PRIM_CONCAT || node->inputs.count != 2) return false;
  Value *old = node_input(node, 0), *fresh = node_input(node, 1);
  const Shape whole = view->base->shape;
  const int last = whole.rank - 1;
  if (last < 1 || node->as.along.axis != last || !value_is_number(old, NULL) ||
      !is_one_matrix(view) || view->layout.offset != 0 || key_stride(view) != 1 ||
      query_stride(view) != whole.dims[last] ||
      shape_count(whole) != extent_mul(whole.dims[last - 1], whole.dims[last]))
    return false;
  const View table = resolved(view_of(fresh, fresh->shape));
  if (!table_steps(&table, out) || (out->edge_count && !extent_at_most(-1, out->edges[0])) ||
      out->levels[0].u != tensor_get(value_at_largest(old)->constant, 0).u)
    return false;
  shift_edges(out, old->shape.dims[last]);
  return true;
}

// Reading

static void note_edges(Reader *r, const Steps *steps) {
  for (int i = 0; i < steps->edge_count; i++) {
    bool is_new = true;
    for (int k = 0; k < r->edges.count; k++) is_new &= r->edges.items[k] != steps->edges[i];
    if (is_new) PUSH(r->cx, &r->edges, steps->edges[i]);
  }
}

static const MaskTerm *read_term(Reader *r, View view) {
  if (--r->terms_left < 0) return NULL;
  MaskTerm *term = NEW(r->cx, MaskTerm);
  *term = (MaskTerm){TERM_BY_KEY, view};
  if (query_stride(&view) == 0 || value_is_number(view.base, NULL)) return term;
  if (comparison_steps(r, &view, &term->steps) || table_steps(&view, &term->steps) ||
      concatenation_steps(&view, &term->steps)) {
    term->kind = TERM_STEPS;
    note_edges(r, &term->steps);
    return term;
  }
  const Node *node = view.base->producer;
  if (node_scalar_op(node) == OP_NONE) return NULL;
  term->kind = TERM_MAP;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    View operand;
    if (!operand_view(&view, slot, &operand)) return NULL;
    term->operands[slot] = read_term(r, operand);
    if (!term->operands[slot]) return NULL;
  }
  return term;
}

bool mask_formula(Context *cx, Value *mask, MaskFormula *out) {
  Reader r = {cx, MOST_TERMS};
  out->root = read_term(&r, resolved(view_of(mask, mask->shape)));
  out->edges = r.edges;
  return out->root != NULL;
}

// Building

static Value *row_of(Builder *b, View view) {
  const Value *base = view.base;
  if (value_is_number(base, NULL))
    return build_scalar(b, base->type, tensor_get(value_at_largest(base)->constant, 0));
  view.layout = layout_unbroadcast(&view.layout);
  return view_build(b, &view);
}

static Value *level_on(Builder *b, const MaskTerm *term, Diagonals on) {
  const Steps *steps = &term->steps;
  for (int i = 0; i <= steps->edge_count; i++)
    if ((i == 0 || extent_at_most(steps->edges[i - 1], on.after)) &&
        (i == steps->edge_count || extent_at_most(on.last, steps->edges[i])))
      return build_scalar(b, term->view.base->type, steps->levels[i]);
  return NULL;
}

static bool is_just(const Value *value_or_null, double wanted) {
  double number;
  return value_or_null && value_is_number(value_or_null, &number) && number == wanted;
}

static bool is_finite(const MaskTerm *term) {
  const Value *value = term->view.base;
  double number;
  if (!dtype_is_float(value->type)) return true;
  switch (term->kind) {
  case TERM_BY_KEY: return value_is_number(value, &number) && isfinite(number);
  case TERM_STEPS:
    for (int i = 0; i <= term->steps.edge_count; i++)
      if (!isfinite(term->steps.levels[i].f)) return false;
    return true;
  case TERM_MAP:
    return node_scalar_op(value->producer) == OP_SELECT && is_finite(term->operands[1]) &&
           is_finite(term->operands[2]);
  }
  return false;
}

// The operand that a map gives back unchanged, whatever the others are; or NULL. So may they be.
static Value *deciding_operand(const MaskTerm *term, Value *const *in) {
  const ScalarOp op = node_scalar_op(term->view.base->producer);
  double number;
  if (op == OP_SELECT) {
    if (in[0] && value_is_number(in[0], &number)) return in[number != 0 ? 1 : 2];
    return in[1] && value_is_number(in[1], &number) && is_just(in[2], number) ? in[1] : NULL;
  }
  const bool is_logic = term->view.base->type == TYPE_BOOL && (op == OP_BIT_AND || op == OP_BIT_OR);
  for (int slot = 0; slot < 2; slot++) {
    Value *own = in[slot], *other = in[1 - slot];
    if (is_logic && is_just(own, op == OP_BIT_OR)) return own;
    if (is_logic && is_just(own, op == OP_BIT_AND)) return other;
    if (op == OP_ADD && is_just(own, 0)) return other;
    if (op == OP_MUL && is_just(own, 1)) return other;
    if (op == OP_MUL && is_just(own, 0) && is_finite(term->operands[1 - slot])) return own;
  }
  return NULL;
}

static Value *term_on(Builder *b, const MaskTerm *term, Diagonals on) {
  if (term->kind == TERM_BY_KEY) return row_of(b, term->view);
  if (term->kind == TERM_STEPS) return level_on(b, term, on);
  const Node *node = term->view.base->producer;
  Value *in[MOST_OPERANDS] = {0};
  bool has_all = true;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    in[slot] = term_on(b, term->operands[slot], on);
    has_all &= in[slot] != NULL;
  }
  Value *decided = deciding_operand(term, in);
  if (decided || !has_all) return decided;
  return build_node(b, node->primitive, &node->as, (Values){in, node->inputs.count}).items[0];
}

Value *mask_on_diagonals(Builder *b, const MaskFormula *formula, Diagonals diagonals) {
  return term_on(b, formula->root, diagonals);
}
