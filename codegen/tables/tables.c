// Writes a Plan as the tables of runtime/abi/model.h, one row a line.
#include "codegen/tables/tables.h"
#include "runtime/abi/model.h"

#include <ctype.h>
#include <inttypes.h>

_Static_assert((int)AC_MAX_RANK == (int)MAX_RANK, "the runtime must hold any shape");

typedef struct {
  Context *cx;
  const Plan *plan;
  Text out;
  Text summary; // the members of ac_model that point at the tables
  Text rows;    // of the table being written
  int row_count;
  int64_t io_bytes;
} Tables;

static void PRINTF_LIKE(2, 3) add_row(Tables *tables, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_print(&tables->rows, "    {%s},\n", pool_vformat(tables->cx, format, arguments));
  va_end(arguments);
  tables->row_count++;
}

// C has no empty arrays, so a table without rows is left out and its pointer stays NULL.
static void finish_table(Tables *tables, const char *type, const char *noun, const char *columns) {
  if (tables->row_count) {
    text_print(&tables->out, "// %s\nstatic const %s %ss[] = {\n%s};\n\n", columns, type, noun,
               text_string(&tables->rows));
    text_print(&tables->summary, "    .%ss = %ss,\n    .%s_count = %d,\n", noun, noun, noun,
               tables->row_count);
  }
  tables->rows = text_new(tables->cx);
  tables->row_count = 0;
}

static const char *constant_name(Context *cx, const char *prefix, const char *name) {
  char *text = pool_format(cx, "%s_%s", prefix, name);
  for (char *at = text; *at; at++) *at = (char)toupper((unsigned char)*at);
  return text;
}

static const char *list(Context *cx, const int64_t *numbers, int count) {
  if (!count) return "NULL";
  Text text = text_new(cx);
  for (int i = 0; i < count; i++) text_print(&text, "%s%" PRId64, i ? ", " : "LIST(", numbers[i]);
  text_print(&text, ")");
  return text_string(&text);
}

static const char *type_and_shape(Context *cx, DType type, const Shape *shape) {
  return pool_format(cx, "%s, %d, %s", constant_name(cx, "ARENAC", dtype_name(type)), shape->rank,
                     list(cx, shape->dims, shape->rank));
}

static void write_ports(Tables *tables, BufferKind kind, Values values, const char *noun) {
  Context *cx = tables->cx;
  const Plan *plan = tables->plan;
  const Buffer **buffers = NEW_ARRAY(cx, const Buffer *, values.count);
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i]->kind == kind)
      buffers[plan->buffers.items[i]->port] = plan->buffers.items[i];

  for (int port = 0; port < values.count; port++) {
    const Value *value = values.items[port];
    int64_t size = value_bytes(value), offset = buffers[port] ? buffers[port]->offset : 0;
    if (!buffers[port] && size) { // an input that no step reads is still loaded somewhere
      offset = round_up(tables->io_bytes, plan->target->alignment);
      tables->io_bytes = checked_add(cx, offset, size);
    }
    add_row(tables, "%s, %s, %" PRId64 ", %" PRId64 ", %" PRId64,
            quote_for_c(cx, value_name(value)), type_and_shape(cx, value->type, &value->shape),
            offset, size, kind == BUFFER_INPUT ? describe_index_limit(plan->graph, value) : 0);
  }
  finish_table(tables, "AcPort", noun, "name, type, rank, dims, offset, size, index limit");
}

static void write_outputs(Tables *tables) {
  const Graph *graph = tables->plan->graph;
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    add_row(tables, "%s, %d, %d, %d", quote_for_c(tables->cx, output->name), output->result,
            output->extent_result, output->extent_axis);
  }
  finish_table(tables, "AcOutputInfo", "output", "name, result, extent's result, extent's axis");
}

static void write_buffers(Tables *tables) {
  Context *cx = tables->cx;
  for (int i = 0; i < tables->plan->buffers.count; i++) {
    const Buffer *buffer = tables->plan->buffers.items[i];
    add_row(tables, "%s, %s, %" PRId64 ", %" PRId64 ", %d, %d, %s", quote_for_c(cx, buffer->name),
            constant_name(cx, "AC_SPACE", space_name(buffer->space)), buffer->offset, buffer->size,
            buffer->first, buffer->last, buffer->kind == BUFFER_SPARE ? "true" : "false");
  }
  finish_table(tables, "AcBufferInfo", "buffer", "name, space, offset, size, first, last, spare");
}

static const char *advances(Context *cx, const Step *step, const Operand *operand) {
  if (!operand->advance) return "NULL";
  int64_t *strides = NEW_ARRAY(cx, int64_t, step->loop_depth);
  for (const Advance *advance = operand->advance; advance; advance = advance->next)
    strides[advance->depth] += advance->stride;
  return list(cx, strides, step->loop_depth);
}

static void write_operands(Tables *tables) {
  Context *cx = tables->cx;
  for (int i = 0; i < tables->plan->steps.count; i++) {
    const Step *step = tables->plan->steps.items[i];
    for (int slot = 0; step->kind == STEP_KERNEL && slot < step->output_count; slot++) {
      const Operand *operand = &step->outputs[slot];
      if (!operand->buffer) continue;
      const Layout *layout = &operand->layout;
      add_row(tables, "%s, %d, %d, %d, %s, %s, %" PRId64 ", %s",
              quote_for_c(cx, value_name(operand->value)), i, slot, operand->buffer->id,
              type_and_shape(cx, operand->value->type, &layout->shape),
              list(cx, layout->strides, layout->shape.rank), layout->offset,
              advances(cx, step, operand));
    }
  }
  finish_table(tables, "AcOperandInfo", "operand",
               "name, step, slot, buffer, type, rank, dims, strides, offset, advances");
}

static const char *fault_cause(Context *cx, const Node *node) {
  if (node->primitive == PRIM_CHECK) return node->as.message;
  if (node->primitive != PRIM_GATHER && node->primitive != PRIM_SCATTER) return NULL;
  const Value *data = node_input(node, 0);
  const char *where = pool_format(cx, "%s %s", value_name(data), shape_text(cx, data->shape));
  if (node->inputs.count != (node->primitive == PRIM_GATHER ? 2 : 3))
    return pool_format(cx, "an index into %s is out of range", where);
  int axis = node->as.along.axis;
  return pool_format(
      cx, "an index into axis %d of %s is out of range, which is %" PRId64 " to %" PRId64, axis,
      where, -data->shape.dims[axis], data->shape.dims[axis] - 1);
}

bool describe_can_fault(const Plan *plan) {
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->kind == STEP_KERNEL && fault_cause(plan->graph->cx, step->node)) return true;
  }
  return false;
}

static void write_steps(Tables *tables) {
  static const char *const kinds[] = {
      [STEP_KERNEL] = "kernel", [STEP_LOAD] = "load", [STEP_LOOP] = "loop",
      [STEP_IF] = "if",         [STEP_ELSE] = "else", [STEP_END] = "end"};
  Context *cx = tables->cx;
  for (int i = 0; i < tables->plan->steps.count; i++) {
    const Step *step = tables->plan->steps.items[i];
    bool is_kernel = step->kind == STEP_KERNEL;
    const char *fault = is_kernel ? fault_cause(cx, step->node) : NULL;
    add_row(tables, "%s, %s, %s, %d, %s", quote_for_c(cx, step_title(cx, step)),
            quote_for_c(cx, is_kernel ? step->kernel->name : kinds[step->kind]),
            constant_name(cx, "AC_KIND", kinds[step->kind]), step->loop_depth,
            fault ? quote_for_c(cx, quote_for_terminal(cx, fault)) : "NULL");
  }
  finish_table(tables, "AcStepInfo", "step", "name, kernel, kind, loop depth, cause of a fault");
}

static void write_summary(Tables *tables, uint64_t weight_checksum) {
  Context *cx = tables->cx;
  const Plan *plan = tables->plan;
  Text *out = &tables->out;
  const char *arch = plan->target->arch;
  text_print(out, "const AcModel ac_model = {\n");
  text_print(out, "    .name = %s,\n", quote_for_c(cx, plan->graph->name));
  text_print(out, "    .arch = %s,\n", arch ? quote_for_c(cx, arch) : "NULL");
  text_print(out, "    .threads = %d,\n", plan->target->threads);
  text_print(out, "    .arena_bytes = %" PRId64 ",\n", plan->arena_bytes);
  text_print(out, "    .weight_bytes = %" PRId64 ",\n", plan->weight_bytes);
  text_print(out, "    .io_bytes = %" PRId64 ",\n", tables->io_bytes);
  text_print(out, "    .live_peak_bytes = %" PRId64 ",\n", plan->live_peak_bytes);
  text_print(out, "    .resident_bytes = %" PRId64 ",\n", plan->resident_bytes);
  text_print(out, "    .reserved_bytes = %" PRId64 ",\n", plan->reserved_bytes);
  text_print(out, "    .weight_checksum = 0x%016" PRIx64 "u,\n", weight_checksum);
  text_print(out, "%s};\n", text_string(&tables->summary));
}

const char *describe_model(const Plan *plan, uint64_t weight_checksum) {
  Context *cx = plan->graph->cx;
  const Region *body = plan->graph->body;
  Tables tables = {cx, plan, text_new(cx), text_new(cx), text_new(cx), .io_bytes = plan->io_bytes};
  text_print(&tables.out, "// The ports, buffers and steps of the model, as arenac planned them.\n"
                          "#include \"runtime/abi/model.h\"\n\n"
                          "#define LIST(...) (const int64_t[]){__VA_ARGS__}\n\n");
  write_ports(&tables, BUFFER_INPUT, body->parameters, "input");
  write_ports(&tables, BUFFER_OUTPUT, region_results(body), "result");
  write_outputs(&tables);
  write_buffers(&tables);
  write_operands(&tables);
  write_steps(&tables);
  write_summary(&tables, weight_checksum);
  return text_string(&tables.out);
}
