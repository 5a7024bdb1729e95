// A training step has hundreds of maps in a row that each take less time than their launch: a batch
// norm's arithmetic on its channels, and the updates. Neighbours among them share one kernel, which
// calls the nest of each in turn. The plan keeps its steps, and a run that is watched takes them
// one by one.
//
// Small maps run in one block, with a barrier after each. Large ones need none where a thread meets
// only its own elements in all of them, and it then finds those in its cache.
#include "codegen/cuda/kernels.h"
#include "codegen/generic/nest.h"

#include <string.h>

enum {
  SMALL_ELEMENTS = 2048,
  MOST_OPERANDS = 256, // a kernel's arguments may take 4 KiB
};

typedef struct {
  Step *const *steps;
  int count;
} Group;

static int operand_count(const Step *step) { return step->input_count + 1; }

static const Operand *operand_at(const Step *step, int i) {
  return i < step->input_count ? &step->inputs[i] : step->outputs;
}

// Its addresses and sizes are the same on every trip and in every run.
static bool is_fixed_map(const Step *step) {
  if (step->kind != STEP_KERNEL || step->kernel != &cuda_map_kernel) return false;
  for (int i = 0; i < operand_count(step); i++) {
    const Operand *operand = operand_at(step, i);
    if (!operand->buffer || operand->advance || layout_varies(&operand->layout)) return false;
  }
  return true;
}

static int64_t element_count(const Operand *operand) {
  return extent_number(shape_count(layout_unbroadcast(&operand->layout).shape));
}

static bool is_small(const Step *step) { return element_count(step->outputs) <= SMALL_ELEMENTS; }

// Large maps

// In bytes, within the arena or else within its buffer.
typedef struct {
  int64_t first, end;
} Stretch;

static Stretch stretch_of(const Operand *operand) {
  const int64_t base = operand->buffer->space == SPACE_ARENA ? operand->buffer->offset : 0;
  const int size = dtype_size(operand->value->type);
  Extent first, end;
  layout_span(&operand->layout, &first, &end);
  return (Stretch){base + extent_number(first) * size, base + extent_number(end) * size};
}

// Whether the thread that makes element i of the output, in memory, reads element i of each input
// or its only one. A state is a whole buffer both before and after its update, so even if those are
// two buffers, they can meet only element for element.
static bool is_flat(const Step *step) {
  const Layout *output = &step->outputs->layout;
  const Shape order = layout_order(output);
  for (int i = 0; i < operand_count(step); i++) {
    const Operand *operand = operand_at(step, i);
    const Layout layout = layout_broadcast(&operand->layout, output->shape);
    const Stretch stretch = stretch_of(operand);
    if ((element_count(operand) > 1 && !layout_is_dense(&layout, order)) ||
        (operand->buffer->space == SPACE_IO && stretch.end - stretch.first < operand->buffer->size))
      return false;
  }
  return extent_divides(MAP_QUAD, output->offset, NULL); // so that all take quads, or none
}

static bool meets_others_elements(const Operand *written, const Step *step) {
  const Stretch own = stretch_of(written);
  for (int i = 0; i < operand_count(step); i++) {
    const Operand *operand = operand_at(step, i);
    const Stretch other = stretch_of(operand);
    const bool shares_memory =
        operand->buffer == written->buffer ||
        (operand->buffer->space == SPACE_ARENA && written->buffer->space == SPACE_ARENA);
    if (shares_memory && own.first < other.end && other.first < own.end &&
        (own.first != other.first || own.end != other.end))
      return true;
  }
  return false;
}

static bool need_no_barrier(const Step *a, const Step *b) {
  return element_count(a->outputs) == element_count(b->outputs) && is_flat(a) && is_flat(b) &&
         !meets_others_elements(a->outputs, b) && !meets_others_elements(b->outputs, a);
}

// Groups

static bool can_join(Group group, const Step *step) {
  int operands = operand_count(step);
  for (int i = 0; i < group.count; i++) {
    const Step *member = group.steps[i];
    operands += operand_count(member);
    if (!(is_small(member) && is_small(step)) && !need_no_barrier(member, step)) return false;
  }
  return operands <= MOST_OPERANDS;
}

// A row of maps falls into groups from its start.
static Group group_around(const Plan *plan, const Step *step) {
  Step *const *steps = plan->steps.items;
  int at = step->index;
  if (!is_fixed_map(step)) return (Group){steps + at, 1};
  while (at > 0 && is_fixed_map(steps[at - 1])) at--;
  Group group = {steps + at, 1};
  for (at++; at < plan->steps.count && is_fixed_map(steps[at]); at++) {
    if (can_join(group, steps[at]))
      group.count++;
    else if (at <= step->index)
      group = (Group){steps + at, 1};
    else
      break;
  }
  return group;
}

// The parts of a group's kernel and of its launch.
typedef struct {
  Text parameters, calls, addresses;
  int64_t threads;
} Joined;

static void add_member(Emitter *e, Joined *joined, const Step *step, int number) {
  Nest n = map_nest(e, step);
  Text names = text_new(e->cx);
  for (int i = 0; i < n.operands.count; i++) {
    const char *declaration = n.operands.items[i].declaration;
    text_print(&joined->parameters, ",%s%s_%d", i ? " " : "\n    ", declaration, number);
    text_print(&names, "%s%s_%d", i ? ", " : "", strrchr(declaration, '*') + 1, number);
  }
  if (number && is_small(step)) text_line(&joined->calls, "__syncthreads();");
  text_line(&joined->calls, "if (members.has(%d)) %s(%s);", number,
            nest_define(&n, "static __device__ void "), text_string(&names));
  text_print(&joined->addresses, ",\n      %s", nest_arguments(&n));
  joined->threads = max_i64(joined->threads, extent_number(n.pieces));
}

// Returns the function that each member's step calls with its number.
static const char *define_group(Emitter *e, Group group) {
  Context *cx = e->cx;
  const Step *first = group.steps[0];
  Joined joined = {text_new(cx), text_new(cx), text_new(cx)};
  joined.calls.indent = 1;
  for (int i = 0; i < group.count; i++) add_member(e, &joined, group.steps[i], i);
  const char *kernel = emit_definition(e, first, "static __global__ void ",
                                       pool_format(cx, "(AcMembers members%s) {\n%s}\n",
                                                   joined.parameters.chars, joined.calls.chars));
  const char *threads =
      pool_format(cx, is_small(first) ? "ac_one_block(%lld)" : "%lld", (long long)joined.threads);
  return emit_definition(e, first, "static void ",
                         pool_format(cx,
                                     "(AcRun *run, int member) {\n"
                                     "  ac_launch_member(run, %s, %s, member, %d%s);\n}\n",
                                     kernel, threads, group.count, joined.addresses.chars));
}

static bool map_accepts(const Target *target, const Node *node) {
  (void)node;
  return target->trains;
}

static void map_emit(Emitter *e, const Step *step) {
  const Group group = group_around(e->plan, step);
  if (group.count == 1) {
    generic_map.emit(e, step);
    return;
  }
  const int first = group.steps[0]->index;
  const char *key = pool_format(e->cx, "the maps from step %d", first);
  if (step->index == first) table_set(e->cx, &e->defined, key, (void *)define_group(e, group));
  emit_call(e, "%s(run, %d)", (const char *)table_get(&e->defined, key), step->index - first);
}

const Kernel cuda_map_kernel = {"map", PRIM_MAP, map_accepts, map_needs, .emit = map_emit};
