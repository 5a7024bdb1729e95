// Writes a Plan as the tables of runtime/abi/model.h, one row a line.
#include "codegen/tables/tables.h"

#include "base/words.h"
#include "codegen/tables/writer.h"
#include "ir/descriptor.h"
#include "ir/varying.h"
#include "runtime/abi/model.h"

#include <inttypes.h>

_Static_assert((int)AC_MAX_RANK == (int)MAX_RANK, "the runtime must hold any shape");

static const char *string_or_null(Context *cx, const char *text) {
  return text ? quote_for_c(cx, text) : "NULL";
}

static const char *type_and_shape(Tables *tables, DType type, const Shape *shape) {
  Context *cx = tables->cx;
  return pool_format(cx, "%s, %d, %s", constant_name(cx, "ARENAC", dtype_name(type)), shape->rank,
                     tables_list(tables, shape->dims, shape->rank));
}

typedef struct {
  Words names;
  Table numbers;
} Layers;

static int layer_of(Context *cx, Layers *layers, const Buffer *buffer) {
  const char *name = buffer->module ? buffer->module : "";
  int *number = table_get(&layers->numbers, name);
  if (number) return *number;
  table_set(cx, &layers->numbers, name, pool_copy(cx, &layers->names.count, 1, sizeof(int)));
  PUSH(cx, &layers->names, name);
  return layers->names.count - 1;
}

// The columns that only a training step has.
static const char *meanings_and_layer(Context *cx, const Buffer *buffer, Layers *layers) {
  Text text = text_new(cx);
  text_print(&text, ", (const AcMeaning[]){");
  for (int i = buffer->meanings.count - 1; i >= -1; i--) {
    const Meaning meaning = i < 0 ? (Meaning){0, buffer->category} : buffer->meanings.items[i];
    text_print(&text, "{%d, %s}%s", meaning.from,
               constant_name(cx, "AC_CATEGORY", category_name(meaning.category)),
               i < 0 ? "" : ", ");
  }
  text_print(&text, "}, %d", layer_of(cx, layers, buffer));
  return text_string(&text);
}

static void write_buffers(Tables *tables) {
  Context *cx = tables->cx;
  const bool trains = graph_trains(tables->plan->graph);
  Layers layers = {0};
  for (int i = 0; i < tables->plan->buffers.count; i++) {
    const Buffer *buffer = tables->plan->buffers.items[i];
    const Value *value = buffer->value;
    const char *used = tables_extent(tables, buffer->used);
    tables_add_row(tables, "%s, %s, %" PRId64 ", %" PRId64 ", %d, %d, %s, %d, %s, %s, %s%s",
                   quote_for_c(cx, buffer->name),
                   constant_name(cx, "AC_SPACE", space_name(buffer->space)), buffer->offset,
                   buffer->size, buffer->first, buffer->last,
                   buffer->kind == BUFFER_SPARE ? "true" : "false", buffer->port,
                   value ? type_and_shape(tables, value->type, &value->shape) : "0, 0, NULL",
                   string_or_null(cx, buffer->module), used,
                   trains ? meanings_and_layer(cx, buffer, &layers) : "");
  }
  tables_finish_counted(
      tables, "AcBufferInfo", "buffer",
      "name, space, offset, size, first, last, spare, port, type, rank, dims, module, used");
  for (int i = 0; i < layers.names.count; i++)
    tables_add_row(tables, "%s", quote_for_c(cx, layers.names.items[i]));
  tables_finish_counted(tables, "AcSection", "layer", "module");
}

static const char *advances(Tables *tables, const Step *step, const Operand *operand) {
  if (!operand->advance) return "NULL";
  Extent *strides = NEW_ARRAY(tables->cx, Extent, step->loop_depth);
  for (const Advance *advance = operand->advance; advance; advance = advance->next)
    strides[advance->depth] = extent_add(strides[advance->depth], advance->stride);
  return tables_list(tables, strides, step->loop_depth);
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
      // One at a time, so that the formulas' numbers do not depend on who compiled arenac.
      const char *shape = type_and_shape(tables, operand->value->type, &layout->shape);
      const char *strides = tables_list(tables, layout->strides, layout->shape.rank);
      const char *offset = tables_extent(tables, layout->offset);
      tables_add_row(tables, "%s, %d, %d, %d, %s, %s, %s, %s",
                     quote_for_c(cx, value_name(operand->value)), i, slot, operand->buffer->id,
                     shape, strides, offset, advances(tables, step, operand));
    }
  }
  tables_finish_counted(tables, "AcOperandInfo", "operand",
                        "name, step, slot, buffer, type, rank, dims, strides, offset, advances");
}

static const char *step_fault(Context *cx, const Step *step) {
  return step->kind == STEP_KERNEL ? node_fault(cx, step->node) : NULL;
}

static Extent distinct_elements(const Operand *operand) {
  if (!operand->buffer) return 0;
  Extent count = 1;
  for (int axis = 0; axis < operand->layout.shape.rank; axis++) {
    const bool is_broadcast = operand->layout.strides[axis] == 0 && !operand->buffer->packer;
    if (!is_broadcast) count = extent_mul(count, operand->layout.shape.dims[axis]);
  }
  return count;
}

// A step with indices touches no more of what they index than it picks, or puts there.
static Extent touched_bytes(const Step *step) {
  if (step->kind != STEP_KERNEL) return 0;
  const Descriptor *descriptor = node_descriptor(step->node);
  const Operand *picked = descriptor->updates_input ? &step->inputs[1] : &step->outputs[0];
  Extent bytes = 0;
  for (int i = 0; i < step->input_count + step->output_count; i++) {
    const int output = i - step->input_count;
    const Operand *operand = output < 0 ? &step->inputs[i] : &step->outputs[output];
    Extent elements = distinct_elements(operand);
    if (descriptor->first_index_slot && (i == 0 || output == 0))
      elements = extent_min(elements, distinct_elements(picked));
    if (elements != 0) bytes = extent_mul_add(elements, dtype_size(operand->value->type), bytes);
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
    const Symbol *measured = step->kind == STEP_KERNEL ? node_measures(step->node) : NULL;
    can_fault |= fault != NULL;
    branches |= step->kind == STEP_IF || (step->kind == STEP_LOOP && step->input_count);
    tables_add_row(
        tables, "%s, %s, %s, %d, %s, %s, %d, %s, %d, %s", quote_for_c(cx, step_title(cx, step)),
        quote_for_c(cx, step->kind == STEP_KERNEL ? step->kernel->name : kinds[step->kind]),
        constant_name(cx, "AC_KIND", kinds[step->kind]), step->loop_depth,
        fault ? quote_for_c(cx, quote_for_terminal(cx, fault)) : "NULL",
        string_or_null(cx, step_module(step)), sections.of_step[i],
        tables_extent(tables, touched_bytes(step)), measured ? measured->index + 1 : 0,
        constant_name(cx, "AC_PHASE", phase_name(step->phase)));
  }
  tables_finish_counted(
      tables, "AcStepInfo", "step",
      "name, kernel, kind, loop depth, fault, module, section, bytes, measures, phase");
  tables_set_member(tables, "can_fault", can_fault);
  tables_set_member(tables, "branches", branches);

  for (int i = 0; i < sections.names.count; i++)
    tables_add_row(tables, "%s", quote_for_c(cx, sections.names.items[i]));
  tables_finish_counted(tables, "AcSection", "section", "module");
}

static void write_summary(Tables *tables, uint64_t weight_checksum) {
  Context *cx = tables->cx;
  const Plan *plan = tables->plan;
  Text *out = &tables->out;
  tables_set_member(tables, "threads", plan->target->threads);
  tables_set_member(tables, "arena_bytes", plan->arena_bytes);
  tables_set_member(tables, "weight_bytes", plan->weight_bytes);
  tables_set_member(tables, "live_peak_bytes", plan->live_peak_bytes);
  tables_set_member(tables, "peak_step", plan->peak_step);
  tables_set_member(tables, "resident_bytes", plan->resident_bytes);
  tables_set_member(tables, "dense_bytes", plan->dense_bytes);
  tables_set_member(tables, "row_window_bytes", plan->row_window_bytes);
  tables_set_member(tables, "reserved_bytes", plan->reserved_bytes);
  text_print(out, "const AcModel ac_model = {\n");
  text_print(out, "    .name = %s,\n", quote_for_c(cx, plan->graph->name));
  text_print(out, "    .arch = %s,\n", string_or_null(cx, plan->target->arch));
  text_print(out, "    .weight_checksum = 0x%016" PRIx64 "u,\n", weight_checksum);
  text_print(out, "%s};\n", text_string(&tables->summary));
}

// Only traces and reports read these, and firmware has neither.
static void write_for_watchers(Tables *tables) {
  Text *const texts[] = {&tables->out, &tables->summary};
  for (int i = 0; i < COUNT_OF(texts); i++) text_print(texts[i], "#ifndef AC_FREESTANDING\n");
  write_buffers(tables);
  write_operands(tables);
  for (int i = 0; i < COUNT_OF(texts); i++) text_print(texts[i], "#endif\n");
}

const char *tables_source(const Plan *plan, uint64_t weight_checksum) {
  Context *cx = plan->graph->cx;
  Tables tables = {cx, plan, text_new(cx), text_new(cx), text_new(cx)};
  text_print(&tables.out, "// The ports, buffers and steps of the model, as arenac planned them.\n"
                          "#include \"runtime/abi/model.h\"\n"
                          "#include \"runtime/abi/run.h\"\n\n"
                          "#define LIST(...) (const int64_t[]){__VA_ARGS__}\n\n");
  tables_write_boundary(&tables);
  write_for_watchers(&tables);
  write_steps(&tables);
  tables_write_formulas(&tables);
  write_summary(&tables, weight_checksum);
  return text_string(&tables.out);
}
