// Scan and sort. The lines along the axis run in parallel, and each in order.
#include "codegen/generic/nest.h"

typedef struct {
  const char *pointer; // to the line's first element
  Extent stride;
} Line;

static Line line_of(Nest *n, const char *pointer, const Operand *operand) {
  const int axis = n->step->node->as.along.axis;
  Layout starts = operand->layout;
  starts.shape.dims[axis] = 1;
  const char *line = pool_format(n->cx, "%s_line", pointer);
  text_line(&n->body, "%s%s *%s = &%s;", operand == n->step->inputs ? "const " : "",
            emit_storage_type(operand->value->type), line, nest_element(n, pointer, &starts));
  return (Line){line, operand->layout.strides[axis]};
}

static const char *line_element(Nest *n, Line line, const char *position) {
  return pool_format(n->cx, "%s[%s]", line.pointer, nest_times(n, position, line.stride));
}

// Returns their length.
static const char *open_lines(Nest *n, Line *out_x, Line *out_y) {
  const Step *step = n->step;
  const Shape shape = step->inputs[0].layout.shape;
  const char *x = nest_input(n, 0), *y = nest_output(n);
  nest_open(n, shape_with(shape, step->node->as.along.axis, 1));
  *out_x = line_of(n, x, step->inputs);
  *out_y = line_of(n, y, step->outputs);
  return nest_extent(n, shape.dims[step->node->as.along.axis]);
}

static void scan_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->inputs[0].overwritable = true;
}

static void emit_scan(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const ScalarOp combine = step->node->as.along.combine;
  const DType type = step->inputs[0].value->type, wide = total_type(type, combine);
  Line x, y;
  const char *length = open_lines(&n, &x, &y);
  text_line(&n.body, "%s total = %s;", value_type(wide),
            emit_literal(n.cx, wide, scalar_identity(combine, wide)));
  text_line(&n.body, "for (int64_t at = 0; at < %s; at++) {", length);
  const char *term = nest_variable(&n, wide, print_load(&n, type, line_element(&n, x, "at")));
  text_line(&n.body, "total = %s;",
            print_operation(&n, combine, wide, (const char *[]){"total", term, NULL}));
  nest_store(&n, type, line_element(&n, y, "at"), "total");
  nest_finish(&n, shape_count(step->inputs[0].layout.shape));
}

static void emit_sort(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  n.holds_lengths = true; // a heap cannot be empty
  const AxisAttributes *along = &step->node->as.along;
  Line x, y;
  const char *length = open_lines(&n, &x, &y);
  const char *stride = nest_extent(&n, y.stride), *count = nest_extent(&n, along->count);
  text_print(&n.body, "#define KEY(at) (%s)\n", print_sort_key(&n, line_element(&n, x, "(at)")));
  text_line(&n.body, "AC_SORT(%s, %s, %s, %s, KEY)", y.pointer, stride, count, length);
  text_print(&n.body, "#undef KEY\n");
  nest_finish(&n, extent_mul(4, shape_count(step->inputs[0].layout.shape)));
}

const Kernel generic_scan = {"scan", PRIM_SCAN, .needs = scan_needs, .emit = emit_scan};
const Kernel generic_sort = {"sort", PRIM_SORT, .emit = emit_sort};
