// Writes a Plan as one source file: the steps' definitions, and then a run that calls them in
// order. Between them it tests the sizes that vary, and returns early if they will not do.
#include "codegen/emit.h"
#include "codegen/late.h"
#include "codegen/tables/requirements.h"

#include <string.h>

enum {
  LINE_WIDTH = 100,
  STEPS_A_FUNCTION = 200, // compilers take more than linear time over one long function
};

typedef struct {
  SizeTests all;
  int next; // the first that has not been written
} PendingTests;

// The length of the argument at `at`, with the comma after it.
static size_t argument_length(const char *at, int *depth) {
  size_t length = 0;
  for (; at[length]; length++) {
    *depth += (at[length] == '(' || at[length] == '{') - (at[length] == ')' || at[length] == '}');
    if (at[length] == ',' && *depth <= 1) return length + 1;
  }
  return length;
}

static void write_call(Context *cx, Text *out, const char *start, const char *call,
                       const char *end) {
  Text line = text_new(cx);
  text_print(&line, "%s", start);
  for (int depth = 0, first = true; *call; first = false) {
    const size_t length = argument_length(call, &depth);
    if (!first && 2 * (size_t)out->indent + line.length + length + 2 > LINE_WIDTH) {
      text_line(out, "%s", line.chars);
      line = text_new(cx);
      text_print(&line, "%*s", *start ? 11 : 4, "");
    }
    text_append(&line, call, length);
    call += length;
  }
  text_line(out, "%s%s;", line.chars, end);
}

static void write_comment(Context *cx, Text *out, const Step *step) {
  const char *title = quote_for_comment(cx, step_title(cx, step));
  if (step->output_count == 0) {
    text_line(out, "// %s", title);
    return;
  }
  const Value *result = step->outputs[0].value;
  text_line(out, "// %s -> %s %s%s", title, quote_for_comment(cx, value_name(result)),
            dtype_name(result->type), shape_text(cx, result->shape));
}

static const char *condition_of(Emitter *e, const Step *step) {
  const char *flag = emit_address(e, &step->inputs[0]);
  return pool_format(e->cx, e->target->device == DEVICE_CUDA ? "ac_read_flag(run, %s)" : "*(%s)",
                     flag);
}

static const char *load_offset(Emitter *e, const Operand *operand) {
  return pool_format(e->cx, "%s%s",
                     emit_argument(e, extent_add(operand->buffer->offset, operand->layout.offset)),
                     emit_advance(e, operand->advance));
}

static void write_loads(Emitter *e, Text *out, const Step *step) {
  emit_include(e, "runtime/abi/load.h");
  text_line(out, "AC_STEP(%d, ac_load_wait(run));", step->index);
  if (step->ahead_in)
    text_line(out, "if (trip%d + 1 < %s) {", step->loop_depth - 1,
              emit_extent(e, step->ahead_in->as.loop.trips));
  for (int i = 0; i < step->input_count; i++) {
    const Operand *weight = &step->inputs[i];
    const char *to = load_offset(e, &step->outputs[i]), *from = load_offset(e, weight);
    text_line(out, "%s(run, AC_ARENA(void, %s), %s, %lld); // %s",
              step->is_immediate ? "ac_load_now" : "ac_load", to, from,
              (long long)shape_number(&weight->layout.shape, 0),
              quote_for_comment(e->cx, weight->buffer->name));
  }
  if (step->ahead_in) text_line(out, "}");
}

// The condition under which the operand has elements: "" if it always has, and NULL if never.
static const char *has_elements(Emitter *e, const Operand *operand) {
  Shape doubtful = {0};
  Text condition = text_new(e->cx);
  for (int axis = 0; axis < operand->layout.shape.rank; axis++) {
    const Extent own = operand->layout.shape.dims[axis];
    const Extent dim = e->takes_no_work ? late_bound(e, own) : own;
    if (extent_largest(dim) <= 0) return NULL;
    bool is_settled = extent_least(dim) > 0;
    for (int i = 0; i < doubtful.rank; i++) is_settled |= doubtful.dims[i] == dim;
    if (is_settled) continue;
    text_print(&condition, "%s%s > 0", doubtful.rank ? " && " : "", emit_extent(e, dim));
    shape_push(e->cx, &doubtful, dim);
  }
  return text_string(&condition);
}

// The condition under which the step has anything to write, or NULL if it is to run regardless.
static const char *has_work(Emitter *e, const Step *step) {
  const char *any = NULL;
  for (int slot = 0; slot < step->output_count; slot++) {
    const char *condition = has_elements(e, &step->outputs[slot]);
    if (!condition) continue;
    if (!*condition) return NULL;
    if (!any)
      any = condition;
    else if (strcmp(any, condition) != 0)
      any = pool_format(e->cx, "(%s) || (%s)", any, condition);
  }
  return any;
}

// Only a packed part passes for a constant here, since code may be made from a constant's elements.
static const Step *step_for_kernel(Context *cx, const Step *step) {
  StandIn probe;
  if (node_stand_in(step->node, &probe) == step->node) return step;
  StandIn *room = NEW(cx, StandIn);
  Step *seen = pool_copy(cx, step, 1, sizeof *step);
  seen->node = node_stand_in(step->node, room);
  seen->inputs = pool_copy(cx, step->inputs, step->input_count, sizeof *step->inputs);
  for (int slot = 0; slot < step->input_count; slot++) {
    if (!step->needs.inputs[slot].packing) room->inputs[slot] = node_input(step->node, slot);
    seen->inputs[slot].value = room->inputs[slot];
  }
  return seen;
}

static void write_kernel(Emitter *e, Text *out, const Step *step) {
  Context *cx = e->cx;
  cx->place = node_place(cx, step->node);
  e->call = e->locals = text_new(cx);
  e->locals.indent = out->indent + 1;
  e->local_names = (Table){0};
  e->takes_no_work = false;
  step->kernel->emit(e, step_for_kernel(cx, step));
  const char *condition = has_work(e, step);
  if (condition) {
    text_line(out, "ac_reach(run, %d);", step->index);
    text_line(out, "if (%s) {", condition);
  } else if (e->locals.length) {
    text_line(out, "{");
  }
  text_print(out, "%s", text_string(&e->locals));
  write_call(cx, out, condition ? "" : pool_format(cx, "AC_STEP(%d, ", step->index),
             text_string(&e->call), condition ? "" : ")");
  if (condition || e->locals.length) text_line(out, "}");
  cx->place = NULL;
}

static void write_step(Emitter *e, Text *out, const Step *step) {
  Context *cx = e->cx;
  const int trip = step->loop_depth;
  e->step_number = step->index + 1;
  if (step->kind == STEP_KERNEL || step->kind == STEP_LOOP || step->kind == STEP_IF)
    write_comment(cx, out, step);
  switch (step->kind) {
  case STEP_KERNEL: write_kernel(e, out, step); break;
  case STEP_LOAD: write_loads(e, out, step); break;
  case STEP_LOOP:
    text_line(out, "ac_reach(run, %d);", step->index);
    text_line(out, "for (int64_t trip%d = 0; trip%d < %s%s%s; trip%d++) {", trip, trip,
              emit_extent(e, step->node->as.loop.trips), step->input_count ? " && " : "",
              step->input_count ? condition_of(e, step) : "", trip);
    break;
  case STEP_IF:
    text_line(out, "ac_reach(run, %d);", step->index);
    text_line(out, "if (%s) {", condition_of(e, step));
    break;
  case STEP_ELSE:
    text_line(out, "} else {");
    text_line(out, "ac_reach(run, %d);", step->index);
    break;
  case STEP_END:
    if (node_is_loop(step->node)) text_line(out, "ac_reach(run, %d);", step->index);
    text_line(out, "}");
    if (!node_is_loop(step->node)) text_line(out, "ac_reach(run, %d);", step->index);
    break;
  }
}

static const char *test_condition(Emitter *e, const SizeTest *test) {
  const Requirement *requirement = &test->requirement;
  if (!test->measured)
    return pool_format(e->cx, "%s %s %s", emit_extent(e, requirement->left),
                       requirement->equal ? "==" : "<=", emit_extent(e, requirement->right));
  const char *size = emit_extent(e, test->measured->extent);
  return pool_format(e->cx, "%s >= %lld && %s <= %s", size, (long long)test->measured->least, size,
                     emit_extent(e, test->measured->ceiling));
}

static void write_tests(Emitter *e, Text *out, PendingTests *tests, int after) {
  for (; tests->next < tests->all.count; tests->next++) {
    const SizeTest *test = &tests->all.items[tests->next];
    if (test->after > after) return;
    if (test->after == after)
      text_line(out, "AC_REQUIRE(%d, %s);", tests->next, test_condition(e, test));
  }
}

// Writes steps from `first` on, up to a good place to stop, and returns where that is.
static int write_some_steps(Emitter *e, Text *out, PendingTests *tests, int first) {
  const int indent = out->indent;
  int index = first;
  while (index < e->plan->steps.count &&
         (index < first + STEPS_A_FUNCTION || out->indent > indent)) {
    write_step(e, out, e->plan->steps.items[index]);
    write_tests(e, out, tests, index++);
  }
  return index;
}

static void write_run(Emitter *e, Text *out) {
  const int count = e->plan->steps.count;
  PendingTests tests = {size_tests(e->plan)};
  Text run = text_new(e->cx);
  text_line(&run, "void ac_model_run(AcRun *run) {");
  if (count <= STEPS_A_FUNCTION) write_some_steps(e, &run, &tests, 0);
  for (int first = 0; count > STEPS_A_FUNCTION && first < count;) {
    text_line(&run, "run_from_step_%d(run);", first);
    text_line(out, "static __attribute__((noinline)) void run_from_step_%d(AcRun *run) {", first);
    const int tested = tests.next;
    first = write_some_steps(e, out, &tests, first);
    text_line(out, "}\n");
    if (tests.next > tested) text_line(&run, "if (run->unmet) return;");
  }
  text_line(&run, "ac_reach(run, %d);", count);
  text_line(&run, "}");
  text_print(out, "%s", run.chars);
}

Program codegen_program(const Plan *plan) {
  Context *cx = plan->graph->cx;
  const bool cuda = plan->target->device == DEVICE_CUDA;
  Emitter e = {cx, plan, plan->target, text_new(cx), text_new(cx), text_new(cx)};
  e.setup.indent = 1;
  e.size_names = text_new(cx);
  emit_include(&e, "runtime/abi/nest.h");
  if (cuda) emit_include(&e, "runtime/cuda/launch.cuh");
  Text run = text_new(cx);
  late_begin(&e);
  write_run(&e, &run);
  late_finish(&e);

  Text file = text_new(cx);
  text_line(&file, "// %s, compiled by arenac.",
            quote_for_comment(cx, plan->graph->name ? plan->graph->name : "A model"));
  text_line(&file, "// %d steps in an arena of %lld bytes, with %lld bytes of weights.",
            plan->steps.count, (long long)plan->arena_bytes, (long long)plan->weight_bytes);
  text_print(&file, "%s\n", text_string(&e.includes));
  if (e.size_names.length) text_print(&file, "%s\n", e.size_names.chars);
  text_print(&file, "%s", text_string(&e.definitions));
  text_print(&file, "void ac_model_prepare(AcRun *run) {\n%s}\n\n%s",
             e.setup.length ? e.setup.chars : "  (void)run;\n", run.chars);
  e.program.name = cuda ? "model.cu" : "model.c";
  e.program.text = file.chars;
  return e.program;
}
