#include "tests/plan/simulate.h"

#include "ir/descriptor.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

enum { POISON = 0xff, UNMEASURED = INT32_MIN };

typedef struct {
  char *to;
  const char *from;
  int64_t bytes;
  const Buffer *window;
} Copy;

typedef struct {
  Context *cx;
  const Plan *plan;
  char *spaces[3];
  int64_t trips[64];
  VECTOR(Copy) loading;
  int64_t *sizes; // by symbol
} Machine;

static RunSizes sizes_now(const Machine *m) { return (RunSizes){m->sizes, m->trips[0]}; }

static int64_t number_now(const Machine *m, Extent extent) {
  return extent_at(extent, sizes_now(m));
}

static void expect_measured(const Machine *m, const Layout *layout) {
  SymbolList symbols = {0};
  extent_collect_symbols(m->cx, layout->offset, &symbols);
  for (int axis = 0; axis < layout->shape.rank; axis++) {
    extent_collect_symbols(m->cx, layout->shape.dims[axis], &symbols);
    extent_collect_symbols(m->cx, layout->strides[axis], &symbols);
  }
  for (int i = 0; i < symbols.count; i++)
    if (number_now(m, symbols.items[i]->extent) == UNMEASURED)
      cr_assert_fail("%s is used before it is measured", symbols.items[i]->name);
}

// A size that is still to be measured might turn out to be anything.
static int64_t room_now(const Machine *m, const Buffer *buffer) {
  SymbolList symbols = {0};
  extent_collect_symbols(m->cx, buffer->used, &symbols);
  Extent used = buffer->used;
  for (int i = 0; i < symbols.count; i++) {
    const int64_t size = number_now(m, symbols.items[i]->extent);
    if (size != UNMEASURED) used = extent_substitute(used, symbols.items[i], size);
  }
  return min_i64(extent_largest(used), buffer->size);
}

static void expect_within(const Machine *m, const Tensor *tensor, const Buffer *buffer) {
  Extent first, end;
  layout_span(&tensor->layout, &first, &end);
  if (tensor_count(tensor) && (extent_number(first) < 0 ||
                               extent_number(end) * dtype_size(tensor->type) > room_now(m, buffer)))
    cr_assert_fail("an operand leaves the part of %s that is in use", buffer->name);
}

static int64_t advanced(const Machine *m, const Operand *operand) {
  int64_t distance = 0;
  for (const Advance *a = operand->advance; a; a = a->next)
    distance +=
        number_now(m, a->stride) * (a->alternates ? m->trips[a->depth] % 2 : m->trips[a->depth]);
  return distance;
}

// A packed part is not simulated, but for the number that it starts with in its place.
static const Tensor *unpacked(const Machine *m, const Operand *operand) {
  const Buffer *buffer = operand->buffer;
  if (!buffer->part) return buffer->constant;
  int64_t number;
  memcpy(&number,
         m->spaces[buffer->space] + buffer->offset +
             advanced(m, operand) * dtype_size(operand->value->type),
         sizeof number);
  cr_assert(number >= 0, "a part of %s is read before it has arrived", buffer->name);
  const Tensor part = part_numbered(buffer->part, number, *buffer->constant);
  return pool_copy(m->cx, &part, 1, sizeof part);
}

static const Tensor *tensor_of(const Machine *m, const Operand *operand) {
  if (!operand->value) return NULL;
  const Buffer *buffer = operand->buffer;
  expect_measured(m, &operand->layout);
  Layout layout = layout_at(&operand->layout, sizes_now(m));
  if (!buffer) return tensor_new(m->cx, operand->value->type, layout.shape);
  if (buffer->packer) return unpacked(m, operand);
  layout.offset = extent_add(layout.offset, advanced(m, operand));
  Tensor *tensor = NEW(m->cx, Tensor);
  *tensor = (Tensor){operand->value->type, layout, m->spaces[buffer->space] + buffer->offset};
  expect_within(m, tensor, buffer);
  return tensor;
}

// An output that lends its bytes holds tensors of several types.
static bool share_an_element(Context *cx, const Tensor *a, const Tensor *b) {
  const int ratio = dtype_size(a->type) / dtype_size(b->type);
  if (ratio == 0) return share_an_element(cx, b, a);
  Extent low, high;
  layout_span(&a->layout, &low, &high);
  const int64_t first = extent_number(low), end = extent_number(high);
  bool *held = NEW_ARRAY(cx, bool, end - first), shared = false;
  FOR_EACH_INDEX (index, a->layout.shape) held[layout_locate(&a->layout, &index) - first] = true;
  FOR_EACH_INDEX (index, b->layout.shape) {
    const int64_t at = layout_locate(&b->layout, &index) / ratio;
    shared |= at >= first && at < end && held[at - first];
  }
  return shared;
}

// The evaluator reads everything before it writes. A kernel does not, so its promises are checked.
static void expect_safe_overlap(const Machine *m, const Step *step, Tensors inputs, int output) {
  const Tensor *written = tensor_of(m, &step->outputs[output]);
  for (int slot = 0; slot < inputs.count; slot++) {
    if (!step->inputs[slot].buffer || step->inputs[slot].buffer != step->outputs[output].buffer)
      continue;
    const bool in_place = output == 0 &&
                          (step->needs.inputs[slot].overwritable ||
                           (slot == 0 && node_descriptor(step->node)->updates_input)) &&
                          dtype_size(written->type) == dtype_size(inputs.items[slot]->type) &&
                          layout_equal(&written->layout, &inputs.items[slot]->layout);
    if (!in_place && share_an_element(m->cx, written, inputs.items[slot]))
      cr_assert_fail("step %d writes over its input %d", step->index, slot);
  }
}

static void test_requirements(const Machine *m, const Region *region, const Node *measure) {
  const Requirements due = requirements_due(m->cx, region, measure);
  for (int i = 0; i < due.count; i++) requirement_test(m->cx, &due.items[i], sizes_now(m));
}

static bool makes_nothing(const Machine *m, const Step *step) {
  for (int i = 0; i < step->output_count; i++)
    if (tensor_count(tensor_of(m, &step->outputs[i]))) return false;
  return step->output_count > 0;
}

static void run_kernel(const Machine *m, const Step *step) {
  if (makes_nothing(m, step)) return;
  const PoolMark mark = pool_mark(m->cx);
  Tensors inputs = {0};
  for (int slot = 0; slot < step->input_count; slot++)
    PUSH(m->cx, &inputs, tensor_of(m, &step->inputs[slot]));
  if (node_descriptor(step->node)->updates_input) inputs.items[0] = tensor_of(m, &step->outputs[0]);
  const Tensors results =
      evaluate_node(m->cx, node_in_run(m->cx, step->node, sizes_now(m)), inputs);
  memset(m->spaces[SPACE_ARENA] + step_scratch_offset(step), POISON,
         (size_t)step_scratch_bytes(step));
  for (int i = 0; i < results.count; i++) {
    expect_safe_overlap(m, step, inputs, i);
    tensor_copy(tensor_of(m, &step->outputs[i]), results.items[i]);
  }
  if (node_measures(step->node)) {
    m->sizes[node_measures(step->node)->index] = tensor_get_int(results.items[0], 0);
    test_requirements(m, step->node->parent, step->node);
  }
  pool_rewind(m->cx, mark);
}

static char *load_address(const Machine *m, const Operand *operand) {
  return m->spaces[operand->buffer->space] + operand->buffer->offset +
         extent_number(operand->layout.offset) + advanced(m, operand);
}

// A copy spoils its place at once, and lands as late as it may: at the next load step.
static void run_loads(Machine *m, const Step *step) {
  for (int i = 0; i < m->loading.count; i++) {
    const Copy *copy = &m->loading.items[i];
    cr_assert(copy->window->first <= step->index && step->index < copy->window->last);
    memcpy(copy->to, copy->from, (size_t)copy->bytes);
  }
  m->loading.count = 0;
  if (step->ahead_in &&
      m->trips[step->loop_depth - 1] + 1 == number_now(m, step->ahead_in->as.loop.trips))
    return;
  for (int i = 0; i < step->input_count; i++) {
    const Operand *from = &step->inputs[i], *to = &step->outputs[i];
    const Copy copy = {load_address(m, to), load_address(m, from),
                       shape_number(&to->layout.shape, 0), to->buffer};
    cr_assert(from->buffer->offset >= m->plan->resident_bytes);
    if (step->is_immediate) {
      memcpy(copy.to, copy.from, (size_t)copy.bytes);
      continue;
    }
    memset(copy.to, POISON, (size_t)copy.bytes);
    PUSH(m->cx, &m->loading, copy);
  }
}

static void poison_what_dies(const Machine *m, int step) {
  for (int i = 0; i < m->plan->buffers.count; i++) {
    const Buffer *buffer = m->plan->buffers.items[i];
    if (buffer->space == SPACE_ARENA && buffer->last == step)
      memset(m->spaces[SPACE_ARENA] + buffer->offset, POISON, (size_t)buffer->size);
  }
}

static bool condition_holds(const Machine *m, const Step *step) {
  return step->input_count == 0 || tensor_get(tensor_of(m, &step->inputs[0]), 0).u;
}

// The next step of that kind which belongs to the same loop or if.
static int partner_of(const Plan *plan, const Step *step, StepKind kind) {
  int index = step->index;
  while (plan->steps.items[index]->node != step->node || plan->steps.items[index]->kind != kind)
    index++;
  return index;
}

static void run_region(Machine *m, const Region *region, int first, int end) {
  for (const Node *measure = region->measures; measure; measure = measure->next_measure)
    m->sizes[node_measures(measure)->index] = UNMEASURED;
  test_requirements(m, region, NULL);
  for (int index = first; index < end; index++) {
    const Step *step = m->plan->steps.items[index];
    if (step->kind == STEP_KERNEL) {
      run_kernel(m, step);
    } else if (step->kind == STEP_LOAD) {
      run_loads(m, step);
    } else if (step->kind == STEP_LOOP) {
      int64_t *trip = &m->trips[step->loop_depth];
      index = partner_of(m->plan, step, STEP_END);
      const int64_t trips = number_now(m, step->node->as.loop.trips);
      for (*trip = 0; *trip < trips && condition_holds(m, step); ++*trip)
        run_region(m, step->node->regions[0], step->index + 1, index);
    } else {
      const int middle = partner_of(m->plan, step, STEP_ELSE);
      index = partner_of(m->plan, step, STEP_END);
      if (condition_holds(m, step))
        run_region(m, step->node->regions[0], step->index + 1, middle);
      else
        run_region(m, step->node->regions[1], middle + 1, index);
    }
    poison_what_dies(m, index);
  }
}

static const Tensor *port_tensor(const Machine *m, const Buffer *buffer) {
  return tensor_wrap(m->cx, buffer->value->type, shape_at(buffer->value->shape, sizes_now(m)),
                     m->spaces[SPACE_IO] + buffer->offset);
}

// A state lies in its result's buffer. -1 for none.
static int input_held_by(const Graph *graph, const Buffer *buffer) {
  if (buffer->kind == BUFFER_INPUT)
    return graph_state_of_input(graph, buffer->port) ? -1 : buffer->port;
  const GraphState *state =
      buffer->kind == BUFFER_OUTPUT ? graph_state_of_result(graph, buffer->port) : NULL;
  return state ? state->input : -1;
}

static void fill_weight(const Plan *plan, const Buffer *buffer, char *out) {
  if (!buffer->packer) plan_fill_weight(plan, buffer, out);
  for (int64_t i = 0; buffer->packer && buffer->part && i < part_count(buffer->part); i++)
    memcpy(out + i * buffer->part_bytes, &i, sizeof i);
}

Tensors simulate_plan(const Plan *plan, Tensors inputs) {
  Context *cx = plan->graph->cx;
  Machine m = {cx, plan, .sizes = sizes_from_inputs(plan->graph, inputs.items)};
  m.spaces[SPACE_ARENA] =
      memset(pool_alloc(cx, plan->arena_bytes, 1), POISON, (size_t)plan->arena_bytes);
  const int64_t port_bytes = plan_port_bytes(plan);
  m.spaces[SPACE_IO] = memset(pool_alloc(cx, port_bytes, 1), POISON, (size_t)port_bytes);
  m.spaces[SPACE_WEIGHTS] = pool_alloc(cx, plan->weight_bytes, 1);
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (buffer->kind == BUFFER_WEIGHT)
      fill_weight(plan, buffer, m.spaces[SPACE_WEIGHTS] + buffer->offset);
    const int input = input_held_by(plan->graph, buffer);
    if (input >= 0) tensor_copy(port_tensor(&m, buffer), inputs.items[input]);
  }
  run_region(&m, plan->graph->body, 0, plan->steps.count);
  Tensors results = {0};
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i]->kind == BUFFER_OUTPUT)
      PUSH(cx, &results, port_tensor(&m, plan->buffers.items[i]));
  return results;
}

void expect_close(Tensors got, Tensors expected, uint64_t seed) {
  cr_assert_eq(got.count, expected.count);
  for (int k = 0; k < got.count; k++) {
    if (!shape_equal(got.items[k]->layout.shape, expected.items[k]->layout.shape))
      cr_assert_fail("seed %llu: output %d has another shape", (unsigned long long)seed, k);
    for (int64_t i = 0; i < tensor_count(got.items[k]); i++) {
      const double a = tensor_get_float(got.items[k], i),
                   b = tensor_get_float(expected.items[k], i);
      if (!(fabs(a - b) <= 1e-3 * (1 + fabs(b))))
        cr_assert_fail("seed %llu: element %lld of output %d is %g, not %g",
                       (unsigned long long)seed, (long long)i, k, a, b);
    }
  }
}
