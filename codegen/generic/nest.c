#include "codegen/generic/nest.h"

#include "ir/descriptor.h"

#include <string.h>

enum {
  LONGEST_ROW = 4096, // elements in one piece, so that a flat tensor still spreads over threads
  WORTH_THREADS = 1 << 14, // operations
};

static bool fits_32_bits(const Operand *operands, int count) {
  for (int i = 0; i < count; i++) {
    Extent first, end;
    layout_span(&operands[i].layout, &first, &end);
    const int64_t reach = extent_largest(extent_sub(end, first));
    if (max_i64(reach, shape_largest_count(operands[i].layout.shape)) > INT32_MAX / 64)
      return false;
  }
  return true;
}

Nest nest_begin(Emitter *emitter, const Step *step) {
  Context *cx = emitter->cx;
  const bool on_cuda = emitter->target->device == DEVICE_CUDA;
  // A window's positions reach into its padding, which no operand bounds.
  const bool windowed = node_descriptor(step->node)->slides_window;
  const bool narrow = on_cuda && !windowed && fits_32_bits(step->inputs, step->input_count) &&
                      fits_32_bits(step->outputs, step->output_count);
  Nest n = {cx, emitter, step, on_cuda, .index_type = narrow ? "int" : "int64_t", text_new(cx)};
  n.late = text_new(cx);
  n.body.indent = n.late.indent = 1;
  return n;
}

static void declare(Nest *n, const char *declaration, const char *argument, const char *fetch) {
  if (!n->on_cuda)
    text_line(&n->body, "%s = %sAC_OPERAND(%d);", declaration, fetch, n->operands.count);
  PUSH(n->cx, &n->operands, ((NestOperand){declaration, argument}));
}

static const char *operand_list(const Nest *n, bool declares) {
  Text list = text_new(n->cx);
  for (int i = 0; i < n->operands.count; i++) {
    const NestOperand *operand = &n->operands.items[i];
    text_print(&list, "%s%s", i ? ", " : "", declares ? operand->declaration : operand->argument);
  }
  return text_string(&list);
}

const char *nest_arguments(const Nest *n) { return operand_list(n, false); }

static Late split(const Nest *n, Extent extent) {
  return n->holds_lengths ? (Late){extent} : late_split(n->emitter, extent);
}

void nest_add_late(Nest *n, const char *variable, int number) {
  if (!number) return;
  if (!n->late.length) declare(n, "const int64_t *late", "ac_cuda_late(run)", "");
  text_line(&n->late, "%s += late[%d];", variable, number);
}

static const char *declare_operand(Nest *n, const char *qualifier, const char *name,
                                   const Operand *operand) {
  const char *type =
      pool_format(n->cx, "%s%s *", qualifier, emit_storage_type(operand->value->type));
  const Late offset = split(n, operand->buffer ? operand->layout.offset : 0);
  Operand early = *operand;
  early.layout.offset = offset.early;
  const char *address =
      operand->buffer ? emit_address(n->emitter, &early) : pool_format(n->cx, "(%s)NULL", type);
  declare(n, pool_format(n->cx, "%s%s", type, name), address, "");
  nest_add_late(n, name, offset.number);
  return name;
}

const char *nest_input(Nest *n, int slot) {
  return declare_operand(n, "const ", pool_format(n->cx, "x%d", slot), &n->step->inputs[slot]);
}

const char *nest_output(Nest *n) { return declare_operand(n, "", "y", &n->step->outputs[0]); }

const char *nest_fault(Nest *n) {
  declare(n, "const AcFault fault", n->on_cuda ? "ac_fault_of(run)" : "AC_FAULT",
          "*(const AcFault *)");
  return "fault";
}

const char *nest_extent(Nest *n, Extent extent) {
  if (!extent_varies(extent)) return emit_extent(n->emitter, extent);
  int position = 0;
  while (position < n->sizes.count && n->sizes.items[position] != extent) position++;
  const char *name = pool_format(n->cx, "n%d", position);
  if (position < n->sizes.count) return name;
  PUSH(n->cx, &n->sizes, extent);
  if (n->on_cuda) {
    const char *type = extent_magnitude(extent) > INT32_MAX ? "int64_t" : n->index_type;
    const Late size = split(n, extent);
    declare(n, pool_format(n->cx, "%s %s", type, name),
            pool_format(n->cx, "%s(%s)", type, emit_argument(n->emitter, size.early)), "");
    nest_add_late(n, name, size.number);
  }
  return name;
}

const char *nest_times(Nest *n, const char *index, Extent stride) {
  return stride == 1 ? index : pool_format(n->cx, "%s * %s", index, nest_extent(n, stride));
}

const char *nest_digit(Nest *n, Shape shape, int axis, const char *flat) {
  const Extent inner = shape_count_of(shape, axes_between(axis + 1, shape.rank));
  if (inner > 1) flat = pool_format(n->cx, "%s / %s", flat, nest_extent(n, inner));
  if (shape_count(shape) == 0 || shape_count_of(shape, axes_between(0, axis)) == 1) return flat;
  return pool_format(n->cx, "%s %% %s", flat, nest_extent(n, shape.dims[axis]));
}

static void declare_digits(Nest *n, const char *qualifier, Shape domain, const char *flat) {
  for (int axis = 0; axis < domain.rank; axis++)
    if (domain.dims[axis] != 1)
      text_line(&n->body, "%s%s i%d = %s;", qualifier, n->index_type, axis,
                nest_digit(n, domain, axis, flat));
}

static int outermost_axis(Shape domain) {
  int axis = 0;
  while (axis < domain.rank && domain.dims[axis] == 1) axis++;
  return axis;
}

// A division by a variable costs more than a short row does, so the digits are counted instead.
static void open_counted_pieces(Nest *n, Shape domain) {
  if (extent_least(n->pieces) <= 0) text_line(&n->body, "if (begin >= end) return;");
  declare_digits(n, "", domain, "begin");
  const int outermost = outermost_axis(domain);
  const char *carry = pool_format(n->cx, "i%d++", outermost);
  for (int axis = outermost + 1; axis < domain.rank; axis++)
    if (domain.dims[axis] != 1)
      carry = pool_format(n->cx, "AC_COUNT(i%d, %s, %s)", axis, nest_extent(n, domain.dims[axis]),
                          carry);
  text_line(&n->body, "for (int64_t piece = begin; piece < end; piece++, %s) {", carry);
}

void nest_open(Nest *n, Shape domain) {
  n->pieces = shape_count(domain);
  if (extent_largest(n->pieces) > INT32_MAX) n->index_type = "int64_t";
  if (!n->on_cuda && shape_varies(shape_range(domain, outermost_axis(domain) + 1, domain.rank))) {
    open_counted_pieces(n, domain);
    return;
  }
  if (n->on_cuda)
    text_line(&n->body, "AC_GRID_STRIDE(%s, piece, %s) {", n->index_type,
              nest_extent(n, n->pieces));
  else
    text_line(&n->body, "for (int64_t piece = begin; piece < end; piece++) {");
  declare_digits(n, "const ", domain, "piece");
}

static bool cuts_rows(const Nest *n) {
  return !n->on_cuda && extent_largest(n->domain.dims[n->domain.rank - 1]) > LONGEST_ROW;
}

// On the CPU a long row is cut up, and the number of the cut takes the place of the last index.
void nest_open_rows(Nest *n, Shape domain) {
  const int last = domain.rank - 1;
  n->domain = domain;
  const Extent cuts = cuts_rows(n) ? extent_ceil_div(domain.dims[last], LONGEST_ROW) : 1;
  nest_open(n, n->on_cuda ? domain : shape_with(domain, last, cuts));
  if (cuts_rows(n))
    text_line(&n->body, "const int64_t first = %s;",
              cuts == 1 ? "0" : pool_format(n->cx, "i%d * %d", last, LONGEST_ROW));
}

void nest_open_columns(Nest *n) {
  const int last = n->domain.rank - 1;
  if (n->on_cuda || n->domain.dims[last] == 1) return;
  const char *extent = nest_extent(n, n->domain.dims[last]);
  if (cuts_rows(n))
    text_line(&n->body, "const int64_t stop = first + %d < %s ? first + %d : %s;", LONGEST_ROW,
              extent, LONGEST_ROW, extent);
  text_line(&n->body, "AC_INDEPENDENT");
  if (cuts_rows(n))
    text_line(&n->body, "for (int64_t i%d = first; i%d < stop; i%d++) {", last, last, last);
  else
    nest_open_serial(n, pool_format(n->cx, "i%d", last), n->domain.dims[last]);
}

void nest_open_serial(Nest *n, const char *index, Extent extent) {
  if (extent != 1)
    text_line(&n->body, "for (%s %s = 0; %s < %s; %s++) {", n->index_type, index, index,
              nest_extent(n, extent), index);
}

void nest_close_to(Nest *n, int indent) {
  while (n->body.indent > indent) text_line(&n->body, "}");
}

const char *nest_define(Nest *n, const char *before) {
  nest_close_to(n, 1);
  const char *rest = pool_format(n->cx, "(%s) {\n%s%s}\n", operand_list(n, true),
                                 text_string(&n->late), n->body.chars);
  return emit_definition(n->emitter, n->step, before, rest);
}

static void finish_on_cuda(Nest *n) {
  Emitter *e = n->emitter;
  const char *name = nest_define(n, "static __global__ void ");
  e->takes_no_work = !n->holds_lengths;
  emit_call(e, "ac_launch(run, %s, %s, %s)", name, emit_argument(e, late_bound(e, n->pieces)),
            nest_arguments(n));
}

// The sizes travel as one more operand. Returns their declarations.
static const char *declare_sizes(Nest *n) {
  if (n->sizes.count == 0) return "";
  Text names = text_new(n->cx), values = text_new(n->cx);
  text_print(&names, "  const int64_t *sizes = AC_OPERAND(%d)", n->operands.count);
  for (int i = 0; i < n->sizes.count; i++) {
    text_print(&names, ", n%d = sizes[%d]", i, i);
    text_print(&values, "%s%s", i ? ", " : "", emit_argument(n->emitter, n->sizes.items[i]));
  }
  PUSH(n->cx, &n->operands,
       ((NestOperand){NULL, pool_format(n->cx, "AC_SIZES(%s)", values.chars)}));
  return pool_format(n->cx, "%s;\n", names.chars);
}

static void finish_on_cpu(Nest *n, Extent work) {
  Emitter *e = n->emitter;
  const char *rest = pool_format(n->cx, ") {\n%s%s}\n", declare_sizes(n), n->body.chars);
  const char *name = emit_definition(e, n->step, "AC_NEST(", rest);
  const bool parallel =
      e->target->threads > 1 && n->pieces > 1 && extent_largest(work) >= WORTH_THREADS;
  if (parallel) emit_include(e, "runtime/cpu/threads.h");
  if (parallel && extent_least(work) < WORTH_THREADS)
    emit_call(e, "AC_PARALLEL_IF(%s >= %d, ", emit_argument(e, work), WORTH_THREADS);
  else
    emit_call(e, "AC_%s(", parallel ? "PARALLEL" : "SERIAL");
  emit_call(e, "%s, %s, %s)", name, emit_argument(e, n->pieces), nest_arguments(n));
}

void nest_finish(Nest *n, Extent work) {
  nest_close_to(n, 1);
  if (n->on_cuda)
    finish_on_cuda(n);
  else
    finish_on_cpu(n, work);
}

const char *nest_sum(const Nest *n, const char *a, const char *b) {
  if (strcmp(a, "0") == 0) return b;
  return strcmp(b, "0") == 0 ? a : pool_format(n->cx, "%s + %s", a, b);
}

const char *nest_offset(Nest *n, char letter, const Layout *layout, int first, int end) {
  const char *offset = "0";
  for (int axis = first; axis < end; axis++) {
    const Extent stride = layout->strides[axis];
    if (layout->shape.dims[axis] == 1 || stride == 0) continue;
    const char *index = pool_format(n->cx, "%c%d", letter, axis - first);
    offset = nest_sum(n, offset, nest_times(n, index, stride));
  }
  return offset;
}

const char *nest_element(Nest *n, const char *pointer, const Layout *layout) {
  return pool_format(n->cx, "%s[%s]", pointer, nest_offset(n, 'i', layout, 0, layout->shape.rank));
}

void arrange_layouts(Layout *layouts, int count, Shape order) {
  for (int i = 0; i < count; i++) layouts[i] = layout_transpose(&layouts[i], order);
  layouts_coalesce(layouts, count);
}

int innermost_axis(const Layout *layout) {
  const Shape order = layout_order(layout);
  for (int i = order.rank - 1; i >= 0; i--)
    if (layout->shape.dims[order.dims[i]] > 1 && layout->strides[order.dims[i]] != 0)
      return permutation_axis(&order, i);
  return -1;
}

const char *nest_pick(Nest *n, const char *index, const Layout *layout, int axis) {
  const char *checked = pool_format(n->cx, "ac_index((int64_t)%s, %s, fault)", index,
                                    nest_extent(n, layout->shape.dims[axis]));
  return nest_times(n, nest_variable(n, TYPE_I64, checked), layout->strides[axis]);
}
