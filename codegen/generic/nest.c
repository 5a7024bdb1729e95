#include "codegen/generic/nest.h"

#include "ir/descriptor.h"

#include <string.h>

enum {
  LONGEST_ROW = 4096, // elements in one piece, so that a flat tensor still spreads over threads
  WORTH_THREADS = 1 << 14, // operations
};

static bool fits_32_bits(const Operand *operands, int count) {
  for (int i = 0; i < count; i++) {
    int64_t first, end;
    layout_span(&operands[i].layout, &first, &end);
    if (max_i64(end - first, shape_count(operands[i].layout.shape)) > INT32_MAX / 64) return false;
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
  Nest n = {cx, emitter, step, on_cuda, narrow ? "int" : "int64_t", text_new(cx)};
  n.body.indent = 1;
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

static const char *declare_operand(Nest *n, const char *qualifier, const char *name,
                                   const Operand *operand) {
  const char *type =
      pool_format(n->cx, "%s%s *", qualifier, emit_storage_type(operand->value->type));
  const char *address =
      operand->buffer ? emit_address(n->emitter, operand) : pool_format(n->cx, "(%s)NULL", type);
  declare(n, pool_format(n->cx, "%s%s", type, name), address, "");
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

const char *nest_digit(const Nest *n, Shape shape, int axis, const char *flat) {
  const long long extent = shape.dims[axis], stride = layout_row_major(shape).strides[axis];
  return pool_format(n->cx, "%s%s%s", flat, stride > 1 ? pool_format(n->cx, " / %lld", stride) : "",
                     stride * extent < shape_count(shape) ? pool_format(n->cx, " %% %lld", extent)
                                                          : "");
}

void nest_unflatten(Nest *n, char letter, Shape shape, const char *flat) {
  for (int axis = 0; axis < shape.rank; axis++)
    if (shape.dims[axis] != 1)
      text_line(&n->body, "const %s %c%d = %s;", n->index_type, letter, axis,
                nest_digit(n, shape, axis, flat));
}

void nest_open(Nest *n, Shape domain) {
  n->pieces = shape_count(domain);
  if (n->pieces > INT32_MAX) n->index_type = "int64_t";
  if (n->on_cuda)
    text_line(&n->body, "AC_GRID_STRIDE(%s, piece, %lld) {", n->index_type, (long long)n->pieces);
  else
    text_line(&n->body, "for (int64_t piece = begin; piece < end; piece++) {");
  nest_unflatten(n, 'i', domain, "piece");
}

// On the CPU a long row is cut up, and the number of the cut takes the place of the last index.
void nest_open_rows(Nest *n, Shape domain) {
  const int last = domain.rank - 1;
  n->domain = domain;
  nest_open(n, n->on_cuda ? domain
                          : shape_with(domain, last, ceil_div(domain.dims[last], LONGEST_ROW)));
  if (!n->on_cuda && domain.dims[last] > LONGEST_ROW)
    text_line(&n->body, "const int64_t first = i%d * %d;", last, LONGEST_ROW);
}

void nest_open_columns(Nest *n) {
  const int last = n->domain.rank - 1;
  const long long extent = n->domain.dims[last];
  if (n->on_cuda || extent == 1) return;
  if (extent > LONGEST_ROW)
    text_line(&n->body, "const int64_t stop = first + %d < %lld ? first + %d : %lld;", LONGEST_ROW,
              extent, LONGEST_ROW, extent);
  text_line(&n->body, "AC_INDEPENDENT");
  if (extent > LONGEST_ROW)
    text_line(&n->body, "for (int64_t i%d = first; i%d < stop; i%d++) {", last, last, last);
  else
    nest_open_serial(n, pool_format(n->cx, "i%d", last), extent);
}

void nest_open_serial(Nest *n, const char *index, int64_t extent) {
  if (extent != 1)
    text_line(&n->body, "for (%s %s = 0; %s < %lld; %s++) {", n->index_type, index, index,
              (long long)extent, index);
}

void nest_close_to(Nest *n, int indent) {
  while (n->body.indent > indent) text_line(&n->body, "}");
}

void nest_finish(Nest *n, int64_t work) {
  Emitter *e = n->emitter;
  nest_close_to(n, 1);
  if (n->on_cuda) {
    const char *rest = pool_format(n->cx, "(%s) {\n%s}\n", operand_list(n, true), n->body.chars);
    const char *name = emit_definition(e, n->step, "static __global__ void ", rest);
    emit_call(e, "ac_launch(run, %s, %lld, %s)", name, (long long)n->pieces, nest_arguments(n));
    return;
  }
  const char *name =
      emit_definition(e, n->step, "AC_NEST(", pool_format(n->cx, ") {\n%s}\n", n->body.chars));
  const bool parallel = e->target->threads > 1 && n->pieces > 1 && work >= WORTH_THREADS;
  if (parallel) emit_include(e, "runtime/cpu/threads.h");
  emit_call(e, "AC_%s(%s, %lld, %s)", parallel ? "PARALLEL" : "SERIAL", name, (long long)n->pieces,
            nest_arguments(n));
}

const char *nest_sum(const Nest *n, const char *a, const char *b) {
  if (strcmp(a, "0") == 0) return b;
  return strcmp(b, "0") == 0 ? a : pool_format(n->cx, "%s + %s", a, b);
}

const char *nest_offset(const Nest *n, char letter, const Layout *layout, int first, int end) {
  const char *offset = "0";
  for (int axis = first; axis < end; axis++) {
    const long long stride = layout->strides[axis];
    if (layout->shape.dims[axis] == 1 || stride == 0) continue;
    offset = nest_sum(n, offset,
                      pool_format(n->cx, "%c%d%s", letter, axis - first,
                                  stride == 1 ? "" : pool_format(n->cx, " * %lld", stride)));
  }
  return offset;
}

const char *nest_element(const Nest *n, const char *pointer, const Layout *layout) {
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
      return (int)order.dims[i];
  return -1;
}

const char *nest_pick(Nest *n, const char *index, const Layout *layout, int axis) {
  const char *checked = pool_format(n->cx, "ac_index((int64_t)%s, %lld, fault)", index,
                                    (long long)layout->shape.dims[axis]);
  return pool_format(n->cx, "%s * %lld", nest_variable(n, TYPE_I64, checked),
                     (long long)layout->strides[axis]);
}
