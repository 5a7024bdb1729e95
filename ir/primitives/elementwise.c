// Map and reduce. The evaluator runs an expression one term at a time over short rows, so that
// choosing the operation costs little beside doing it.
#include "ir/primitives/elementwise_gradient.h"

enum { ROW = 128 };

static void check_term(Context *cx, const Node *node, const Expression *expression, int position) {
  const Term *term = &expression->items[position];
  const ScalarOpInfo *info = scalar_op_info(term->op);
  if (term->op == OP_INPUT) {
    if (term->operands[0] < 0 || term->operands[0] >= node->inputs.count)
      fail(cx, "an expression reads input %d of %d", term->operands[0], node->inputs.count);
    expect_type(cx, node_input(node, term->operands[0]), term->type, "an expression's input");
  }
  DType types[3] = {term->type, term->type, term->type};
  for (int i = 0; i < info->arity; i++) {
    if (term->operands[i] < 0 || term->operands[i] >= position)
      fail(cx, "an expression uses a term before computing it");
    types[i] = expression->items[term->operands[i]].type;
  }
  if (info->arity == 0 || term->op == OP_CAST) return;
  if (term->op == OP_BITCAST) {
    if (dtype_size(types[0]) != dtype_size(term->type))
      fail(cx, "%s and %s differ in size", dtype_name(types[0]), dtype_name(term->type));
    return;
  }
  const int first = term->op == OP_SELECT;
  if (first && types[0] != TYPE_BOOL)
    fail(cx, "the condition is %s, and must be bool", dtype_name(types[0]));
  for (int i = first; i < info->arity; i++)
    if (types[i] != types[first])
      fail(cx, "the operands are %s and %s, and must be of one type", dtype_name(types[first]),
           dtype_name(types[i]));
  if ((!first && !info->source[dtype_class(types[0])]) ||
      term->type != (info->yields_bool ? TYPE_BOOL : types[first]))
    fail(cx, "the operation %s is not defined on %s", info->name, dtype_name(types[first]));
}

static ValueType infer_expression(Context *cx, const Node *node, const Expression *expression) {
  Shape shape = SCALAR_SHAPE;
  for (int slot = 0; slot < node->inputs.count; slot++)
    shape = shape_broadcast(cx, shape, node_input(node, slot)->shape);
  shape_check(cx, shape);
  for (int i = 0; i < expression->count; i++) check_term(cx, node, expression, i);
  return (ValueType){expression_result(expression)->type, shape};
}

const Expression *node_expression(const Node *node) {
  return node_descriptor(node)->elementwise ? &node->as.map : &node->as.reduce.expression;
}

ScalarOp node_scalar_op(const Node *node) {
  if (!node || node->primitive != PRIM_MAP || node->as.map.count != node->inputs.count + 1)
    return OP_NONE;
  const Term *terms = node->as.map.items, *result = expression_result(&node->as.map);
  if (result->op <= OP_CONSTANT || term_arity(result) != node->inputs.count) return OP_NONE;
  for (int i = 0; i < node->inputs.count; i++)
    if (terms[i].op != OP_INPUT || terms[i].operands[0] != i || result->operands[i] != i)
      return OP_NONE;
  return result->op;
}

Shape node_domain(Context *cx, const Node *node) {
  return infer_expression(cx, node, node_expression(node)).shape;
}

static void infer_map(Context *cx, const Node *node, Signature *out) {
  PUSH(cx, out, infer_expression(cx, node, &node->as.map));
}

static void infer_reduce(Context *cx, const Node *node, Signature *out) {
  ValueType result = infer_expression(cx, node, &node->as.reduce.expression);
  if (node->as.reduce.axes >> result.shape.rank)
    fail(cx, "the shape %s lacks an axis to reduce", shape_text(cx, result.shape));
  for (int axis = 0; axis < result.shape.rank; axis++)
    if (axes_have(node->as.reduce.axes, axis)) result.shape.dims[axis] = 1;
  PUSH(cx, out, result);
}

typedef struct {
  const char *address;
  int64_t stride; // in bytes
} Cursor;

static Scalar bitcast(DType from, DType to, Scalar value) {
  char bytes[sizeof(Scalar)];
  scalar_store(from, bytes, value);
  return scalar_load(to, bytes);
}

static void compute_term(const Expression *expression, int position, const Cursor *inputs,
                         Scalar (*rows)[ROW], int count) {
  const Term *term = &expression->items[position];
  Scalar *out = rows[position];
  if (term->op == OP_INPUT) {
    const Cursor input = inputs[term->operands[0]];
    for (int i = 0; i < count; i++)
      out[i] = scalar_load(term->type, input.address + i * input.stride);
    return;
  }
  const Scalar *x[3] = {out, out, out};
  for (int k = 0; k < term_arity(term); k++) x[k] = rows[term->operands[k]];
  const DType from = term_arity(term) ? expression->items[term->operands[0]].type : term->type;
  if (term->op > OP_SELECT) {
    scalar_apply_row(term->op, from, out, x, count);
    return;
  }
  for (int i = 0; i < count; i++) {
    switch (term->op) {
    case OP_CAST: out[i] = scalar_cast(from, term->type, x[0][i]); break;
    case OP_BITCAST: out[i] = bitcast(from, term->type, x[0][i]); break;
    case OP_SELECT: out[i] = x[0][i].u ? x[1][i] : x[2][i]; break;
    default: out[i] = term->constant;
    }
  }
}

// `layouts` holds one for each input, and then the result's, all of one shape.
static void compute_rows(Context *cx, const Expression *expression, const Tensor *const *inputs,
                         int input_count, Layout *layouts, const Tensor *result) {
  Scalar(*rows)[ROW] = pool_alloc(cx, expression->count, sizeof *rows);
  Cursor *cursors = NEW_ARRAY(cx, Cursor, input_count);
  layouts_coalesce(layouts, input_count + 1);
  const int last = layouts[0].shape.rank - 1;
  const int64_t length = shape_number(&layouts[0].shape, last);
  const Shape pieces = shape_with(layouts[0].shape, last, ceil_div(length, ROW));
  FOR_EACH_INDEX (piece, pieces) {
    const int64_t done = shape_number(&piece, last) * ROW;
    const Shape start = shape_with(piece, last, done);
    const int count = (int)min_i64(ROW, length - done);
    for (int k = 0; k < input_count; k++)
      cursors[k] = (Cursor){tensor_address(inputs[k], layout_locate(&layouts[k], &start)),
                            extent_number(layouts[k].strides[last]) * dtype_size(inputs[k]->type)};
    for (int t = 0; t < expression->count; t++) compute_term(expression, t, cursors, rows, count);
    char *out = tensor_address(result, layout_locate(&layouts[input_count], &start));
    const int64_t size = dtype_size(result->type);
    for (int i = 0; i < count; i++)
      scalar_store(result->type, out + i * size, rows[expression->count - 1][i]);
  }
}

// An axis along which no input moves is computed once, so a filled constant stays small.
static const Tensor *evaluate_map(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Expression *expression = node_expression(node);
  const int count = node->inputs.count;
  const Shape shape = node_domain(cx, node);
  Shape distinct = shape_filled(shape.rank, 1);
  for (int k = 0; k < count; k++)
    distinct = shape_broadcast(cx, distinct, layout_unbroadcast(&inputs[k]->layout).shape);
  const Tensor *result = tensor_new(cx, expression_result(expression)->type, distinct);

  const PoolMark mark = pool_mark(cx);
  Layout *layouts = NEW_ARRAY(cx, Layout, count + 1);
  for (int k = 0; k < count; k++) layouts[k] = layout_broadcast(&inputs[k]->layout, distinct);
  layouts[count] = result->layout;
  compute_rows(cx, expression, inputs, count, layouts, result);
  pool_rewind(cx, mark);
  return tensor_view(cx, result, layout_broadcast(&result->layout, shape));
}

static const Tensor *evaluate_reduce(Context *cx, const Node *node, const Tensor *const *inputs) {
  const ScalarOp combine = node->as.reduce.combine;
  const Tensor *result = tensor_new(cx, node_output(node, 0)->type, node_output(node, 0)->shape);
  const DType wide = accumulator_type(result->type);

  const PoolMark mark = pool_mark(cx);
  const Tensor *terms = evaluate_map(cx, node, inputs);
  Scalar *totals = NEW_ARRAY(cx, Scalar, tensor_count(result));
  for (int64_t i = 0; i < tensor_count(result); i++) totals[i] = scalar_identity(combine, wide);
  const Layout targets = layout_broadcast(&result->layout, terms->layout.shape);
  FOR_EACH_INDEX (index, targets.shape) {
    const Scalar term =
        scalar_load(terms->type, tensor_address(terms, layout_locate(&terms->layout, &index)));
    Scalar *total = &totals[layout_locate(&targets, &index)];
    *total = scalar_apply(combine, wide, *total, term, term);
  }
  tensor_from_scalars(result, totals);
  pool_rewind(cx, mark);
  return result;
}

static void print_term(const Term *term, Text *out) {
  if (term->op != OP_CONSTANT)
    text_print(out, "%s", scalar_op_info(term->op)->name);
  else if (dtype_is_float(term->type))
    text_print(out, "%.17g", term->constant.f);
  else
    text_print(out, "%lld", (long long)term->constant.i);
  if (term->op == OP_CAST || term->op == OP_BITCAST) text_print(out, ".%s", dtype_name(term->type));
}

// Inputs are $0, $1, ... and earlier terms #0, #1, ...
static void print_map(const Node *node, Text *out) {
  const Expression *expression = node_expression(node);
  for (int t = 0; t < expression->count; t++) {
    const Term *term = &expression->items[t];
    if (term->op == OP_INPUT) continue;
    text_print(out, " ");
    if (t + 1 < expression->count) text_print(out, "#%d=", t);
    print_term(term, out);
    for (int k = 0; k < term_arity(term); k++) {
      const Term *operand = &expression->items[term->operands[k]];
      const bool is_input = operand->op == OP_INPUT;
      text_print(out, "%c%c%d", k ? ',' : '(', is_input ? '$' : '#',
                 is_input ? operand->operands[0] : term->operands[k]);
    }
    if (term_arity(term)) text_print(out, ")");
  }
}

static void print_reduce(const Node *node, Text *out) {
  print_map(node, out);
  text_print(out, " by=%s", scalar_op_info(node->as.reduce.combine)->name);
}

static int64_t reduce_depth(const Node *node) {
  int64_t largest = 1;
  for (int slot = 0; slot < node->inputs.count; slot++)
    largest = max_i64(largest, shape_largest_count(node_input(node, slot)->shape));
  return largest / max_i64(shape_largest_count(node_output(node, 0)->shape), 1);
}

// Half-precision sums are left whole, since the rows' would be rounded.
static Value *reduce_by_rows(Builder *b, const Node *node) {
  const ReduceAttributes *whole = &node->as.reduce;
  Attributes rows = node->as;
  rows.reduce.axes &= whole->axes - 1; // all but the outermost
  if (!rows.reduce.axes || dtype_is_half(node_output(node, 0)->type)) return NULL;
  Value *partial = build_node(b, PRIM_REDUCE, &rows, node->inputs).items[0];
  return build_reduce(b, whole->combine, partial, whole->axes);
}

static Summation reduce_summation(Context *cx, const Node *node) {
  Shape terms = node_domain(cx, node);
  for (int axis = 0; axis < terms.rank; axis++)
    if (!axes_have(node->as.reduce.axes, axis)) terms.dims[axis] = 1;
  return (Summation){terms, NO_ADDEND, node->as.reduce.combine};
}

static Axes reduce_mixed_axes(const Node *node, int slot) {
  const int added = node_output(node, 0)->shape.rank - node_input(node, slot)->shape.rank;
  return node->as.reduce.axes >> added;
}

const Descriptor map_descriptor = {
    .name = "map",
    .infer = infer_map,
    .evaluate = evaluate_map,
    .print = print_map,
    .has_expression = true,
    .elementwise = true,
    .gradient = map_gradient,
    .reach = reach_aligned,
    .cheap_to_repeat = true,
    .merges_repeats = true,
    .is_light = true,
};

const Descriptor reduce_descriptor = {
    .name = "reduce",
    .infer = infer_reduce,
    .evaluate = evaluate_reduce,
    .print = print_reduce,
    .has_expression = true,
    .mixed_axes = reduce_mixed_axes,
    .gradient = reduce_gradient,
    .reach = reach_aligned,
    .summation = reduce_summation,
    .term_reach = reach_aligned,
    .by_rows = reduce_by_rows,
    .depth = reduce_depth,
    .merges_repeats = true,
    .is_light = true,
};
