// Writes a Plan as the tables of runtime/abi/model.h, one row a line.
#include "codegen/tables/tables.h"

#include "codegen/tables/boundary.h"
#include "ir/descriptor.h"
#include "runtime/abi/model.h"

#include <inttypes.h>

_Static_assert((int)AC_MAX_RANK == (int)MAX_RANK, "the runtime must hold any shape");

typedef struct {
  Context *cx;
  const Plan *plan;
  Text out;
  Text summary; // the members of ac_model that point at the tables
  Text rows;    // of the table being written
  int row_count;
} Tables;

static void PRINTF_LIKE(2, 3) add_row(Tables *tables, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_print(&tables->rows, "    {%s},\n", pool_vformat(tables->cx, format, arguments));
  va_end(arguments);
  tables->row_count++;
}

static void set_member(Tables *tables, const char *member, int64_t value) {
  text_print(&tables->summary, "    .%s = %" PRId64 ",\n", member, value);
}

// Defines the table, and points the member of ac_model at it. C has no empty arrays, so a table
// without rows is left out and its pointer stays NULL. Returns the number of rows.
static int finish_table(Tables *tables, const char *type, const char *name, const char *member,
                        const char *columns) {
  const int count = tables->row_count;
  if (count) {
    text_print(&tables->out, "// %s\nstatic const %s %s[] = {\n%s};\n\n", columns, type, name,
               text_string(&tables->rows));
    text_print(&tables->summary, "    .%s = %s,\n", member, name);
  }
  tables->rows = text_new(tables->cx);
  tables->row_count = 0;
  return count;
}

static void finish_counted(Tables *tables, const char *type, const char *noun,
                           const char *columns) {
  const char *plural = pool_format(tables->cx, "%ss", noun);
  set_member(tables, pool_format(tables->cx, "%s_count", noun),
             finish_table(tables, type, plural, plural, columns));
}

static const char *string_or_null(Context *cx, const char *text) {
  return text ? quote_for_c(cx, text) : "NULL";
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

static void write_tensors(Tables *tables, const TensorList *tensors) {
  Context *cx = tables->cx;
  for (int i = 0; i < tensors->tensors.count; i++) {
    const PublicTensor *tensor = &tensors->tensors.items[i];
    const Value *value = tensor->value;
    add_row(tables, "%s, %s, %d, LIST(%s), %" PRId64 ", %" PRId64, quote_for_c(cx, tensor->name),
            constant_name(cx, "arenac", dtype_name(value->type)), value->shape.rank,
            boundary_dims(cx, &value->shape), value_bytes(value), tensor->offset);
  }
  const char *member = pool_format(cx, "description.%s", tensors->noun);
  const int count =
      finish_table(tables, "arenac_tensor", pool_format(cx, "%ss", tensors->noun),
                   pool_format(cx, "%ss", member), "name, type, rank, shape, bytes, offset");
  set_member(tables, pool_format(cx, "%s_count", member), count);
}

static void write_ports(Tables *tables, const TensorList *tensors, bool are_inputs) {
  Context *cx = tables->cx;
  for (int i = 0; i < tensors->tensors.count; i++) {
    const PublicTensor *tensor = &tensors->tensors.items[i];
    const int64_t limit = are_inputs ? input_index_limit(tables->plan->graph, tensor->value) : 0;
    add_row(tables, "%d, %" PRId64 ", %d, %d", tensor->port, limit, tensor->extent,
            tensor->extent_axis);
  }
  finish_table(tables, "AcPort", pool_format(cx, "%s_ports", tensors->noun),
               pool_format(cx, "%ss", tensors->noun),
               "port, index limit, extent's output and axis");
}

static void write_boundary(Tables *tables) {
  const Boundary boundary = boundary_of(tables->plan);
  const Region *body = tables->plan->graph->body;
  for (int i = 0; i < boundary.figures.count; i++) {
    const Figure *figure = &boundary.figures.items[i];
    set_member(tables, pool_format(tables->cx, "description.%s", figure->member), figure->value);
  }
  for (int i = 0; i < LIST_COUNT; i++) {
    write_tensors(tables, &boundary.lists[i]);
    write_ports(tables, &boundary.lists[i], i == LIST_INPUTS);
  }
  set_member(tables, "own_output_count", boundary.own_output_count);
  set_member(tables, "input_port_count", body->parameters.count);
  set_member(tables, "output_port_count", region_results(body).count);
}

static void write_buffers(Tables *tables) {
  Context *cx = tables->cx;
  for (int i = 0; i < tables->plan->buffers.count; i++) {
    const Buffer *buffer = tables->plan->buffers.items[i];
    const Value *value = buffer->value;
    add_row(tables, "%s, %s, %" PRId64 ", %" PRId64 ", %d, %d, %s, %d, %s, %s",
            quote_for_c(cx, buffer->name), constant_name(cx, "AC_SPACE", space_name(buffer->space)),
            buffer->offset, buffer->size, buffer->first, buffer->last,
            buffer->kind == BUFFER_SPARE ? "true" : "false", buffer->port,
            value ? type_and_shape(cx, value->type, &value->shape) : "0, 0, NULL",
            string_or_null(cx, buffer->module));
  }
  finish_counted(tables, "AcBufferInfo", "buffer",
                 "name, space, offset, size, first, last, spare, port, type, rank, dims, module");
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
      // CUDA need not write a result that nothing uses or names.
      const bool is_wanted = operand->value->use_count > 0 || operand->value->name;
      if (!is_wanted && tables->plan->target->device == DEVICE_CUDA) continue;
      const Layout *layout = &operand->layout;
      add_row(tables, "%s, %d, %d, %d, %s, %s, %" PRId64 ", %s",
              quote_for_c(cx, value_name(operand->value)), i, slot, operand->buffer->id,
              type_and_shape(cx, operand->value->type, &layout->shape),
              list(cx, layout->strides, layout->shape.rank), layout->offset,
              advances(cx, step, operand));
    }
  }
  finish_counted(tables, "AcOperandInfo", "operand",
                 "name, step, slot, buffer, type, rank, dims, strides, offset, advances");
}

static const char *step_fault(Context *cx, const Step *step) {
  return step->kind == STEP_KERNEL ? node_fault(cx, step->node) : NULL;
}

static int64_t distinct_elements(const Operand *operand) {
  int64_t count = operand->buffer != NULL;
  for (int axis = 0; axis < operand->layout.shape.rank; axis++) {
    const bool is_broadcast = !operand->layout.strides[axis] && count && !operand->buffer->packer;
    count *= is_broadcast ? 1 : operand->layout.shape.dims[axis];
  }
  return count;
}

// A step with indices touches no more of what they index than it picks, or puts there.
static int64_t touched_bytes(const Step *step) {
  if (step->kind != STEP_KERNEL) return 0;
  const Descriptor *descriptor = node_descriptor(step->node);
  const Operand *picked = descriptor->updates_input ? &step->inputs[1] : &step->outputs[0];
  int64_t bytes = 0;
  for (int i = 0; i < step->input_count + step->output_count; i++) {
    const int output = i - step->input_count;
    const Operand *operand = output < 0 ? &step->inputs[i] : &step->outputs[output];
    int64_t elements = distinct_elements(operand);
    if (descriptor->first_index_slot && (i == 0 || output == 0))
      elements = min_i64(elements, distinct_elements(picked));
    if (elements) bytes += elements * dtype_size(operand->value->type);
  }
  return bytes;
}

static void write_steps(Tables *tables) {
  static const char *const kinds[] = {
      [STEP_KERNEL] = "kernel", [STEP_LOAD] = "load", [STEP_LOOP] = "loop",
      [STEP_IF] = "if",         [STEP_ELSE] = "else", [STEP_END] = "end"};
  Context *cx = tables->cx;
  const Sections sections = sections_choose(tables->plan);
  bool can_fault = false, branches = false;
  for (int i = 0; i < tables->plan->steps.count; i++) {
    const Step *step = tables->plan->steps.items[i];
    const char *fault = step_fault(cx, step);
    can_fault |= fault != NULL;
    branches |= step->kind == STEP_IF || (step->kind == STEP_LOOP && step->input_count);
    add_row(tables, "%s, %s, %s, %d, %s, %s, %d, %" PRId64, quote_for_c(cx, step_title(cx, step)),
            quote_for_c(cx, step->kind == STEP_KERNEL ? step->kernel->name : kinds[step->kind]),
            constant_name(cx, "AC_KIND", kinds[step->kind]), step->loop_depth,
            fault ? quote_for_c(cx, quote_for_terminal(cx, fault)) : "NULL",
            string_or_null(cx, step_module(step)), sections.of_step[i], touched_bytes(step));
  }
  finish_counted(tables, "AcStepInfo", "step",
                 "name, kernel, kind, loop depth, cause of a fault, module, section, bytes");
  set_member(tables, "can_fault", can_fault);
  set_member(tables, "branches", branches);

  for (int i = 0; i < sections.names.count; i++)
    add_row(tables, "%s", quote_for_c(cx, sections.names.items[i]));
  finish_counted(tables, "AcSection", "section", "module");
}

static void write_summary(Tables *tables, uint64_t weight_checksum) {
  Context *cx = tables->cx;
  const Plan *plan = tables->plan;
  Text *out = &tables->out;
  set_member(tables, "threads", plan->target->threads);
  set_member(tables, "arena_bytes", plan->arena_bytes);
  set_member(tables, "weight_bytes", plan->weight_bytes);
  set_member(tables, "live_peak_bytes", plan->live_peak_bytes);
  set_member(tables, "peak_step", plan->peak_step);
  set_member(tables, "resident_bytes", plan->resident_bytes);
  set_member(tables, "reserved_bytes", plan->reserved_bytes);
  text_print(out, "const AcModel ac_model = {\n");
  text_print(out, "    .name = %s,\n", quote_for_c(cx, plan->graph->name));
  text_print(out, "    .arch = %s,\n", string_or_null(cx, plan->target->arch));
  text_print(out, "    .weight_checksum = 0x%016" PRIx64 "u,\n", weight_checksum);
  text_print(out, "%s};\n", text_string(&tables->summary));
}

const char *tables_source(const Plan *plan, uint64_t weight_checksum) {
  Context *cx = plan->graph->cx;
  Tables tables = {cx, plan, text_new(cx), text_new(cx), text_new(cx)};
  text_print(&tables.out, "// The ports, buffers and steps of the model, as arenac planned them.\n"
                          "#include \"runtime/abi/model.h\"\n\n"
                          "#define LIST(...) (const int64_t[]){__VA_ARGS__}\n\n");
  write_boundary(&tables);
  write_buffers(&tables);
  write_operands(&tables);
  write_steps(&tables);
  write_summary(&tables, weight_checksum);
  return text_string(&tables.out);
}
