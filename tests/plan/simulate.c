#include "tests/plan/simulate.h"

#include "ir/descriptor.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

enum { POISON = 0xff };

typedef struct {
  Context *cx;
  const Plan *plan;
  char *spaces[3];
  int64_t trips[64];
  const Step *loading;
} Machine;

static const Tensor *tensor_of(const Machine *m, const Operand *operand) {
  if (!operand->value) return NULL;
  const Buffer *buffer = operand->buffer;
  if (!buffer || buffer->packer)
    return buffer ? buffer->constant
                  : tensor_new(m->cx, operand->value->type, operand->value->shape);
  Tensor *tensor = NEW(m->cx, Tensor);
  *tensor =
      (Tensor){operand->value->type, operand->layout, m->spaces[buffer->space] + buffer->offset};
  for (const Advance *a = operand->advance; a; a = a->next)
    tensor->layout.offset += a->stride * m->trips[a->depth];
  return tensor;
}

static bool share_an_element(Context *cx, const Tensor *a, const Tensor *b) {
  int64_t first, end;
  layout_span(&a->layout, &first, &end);
  bool *held = NEW_ARRAY(cx, bool, end - first), shared = false;
  FOR_EACH_INDEX (index, a->layout.shape) held[layout_locate(&a->layout, &index) - first] = true;
  FOR_EACH_INDEX (index, b->layout.shape) {
    const int64_t at = layout_locate(&b->layout, &index);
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
                          layout_equal(&written->layout, &inputs.items[slot]->layout);
    if (!in_place && share_an_element(m->cx, written, inputs.items[slot]))
      cr_assert_fail("step %d writes over its input %d", step->index, slot);
  }
}

static void run_kernel(const Machine *m, const Step *step) {
  const PoolMark mark = pool_mark(m->cx);
  Tensors inputs = {0};
  for (int slot = 0; slot < step->input_count; slot++)
    PUSH(m->cx, &inputs, tensor_of(m, &step->inputs[slot]));
  if (node_descriptor(step->node)->updates_input) inputs.items[0] = tensor_of(m, &step->outputs[0]);
  const Tensors results = evaluate_node(m->cx, step->node, inputs);
  memset(m->spaces[SPACE_ARENA] + step_scratch_offset(step), POISON,
         (size_t)step_scratch_bytes(step));
  for (int i = 0; i < results.count; i++) {
    expect_safe_overlap(m, step, inputs, i);
    tensor_copy(tensor_of(m, &step->outputs[i]), results.items[i]);
  }
  pool_rewind(m->cx, mark);
}

// A copy lands as late as it may: at the next load step, which waits for it.
static void run_loads(Machine *m, const Step *step) {
  for (int i = 0; m->loading && i < m->loading->input_count; i++) {
    const Buffer *weight = m->loading->inputs[i].buffer, *window = m->loading->outputs[i].buffer;
    cr_assert(weight->offset >= m->plan->resident_bytes && window->last > step->index);
    memcpy(m->spaces[SPACE_ARENA] + window->offset, m->spaces[SPACE_WEIGHTS] + weight->offset,
           (size_t)weight->size);
  }
  m->loading = step;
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

static void run_steps(Machine *m, int first, int end) {
  for (int index = first; index < end; index++) {
    const Step *step = m->plan->steps.items[index];
    if (step->kind == STEP_KERNEL) {
      run_kernel(m, step);
    } else if (step->kind == STEP_LOAD) {
      run_loads(m, step);
    } else if (step->kind == STEP_LOOP) {
      int64_t *trip = &m->trips[step->loop_depth];
      index = partner_of(m->plan, step, STEP_END);
      for (*trip = 0; *trip < step->node->as.loop.trips && condition_holds(m, step); ++*trip)
        run_steps(m, step->index + 1, index);
    } else {
      const int middle = partner_of(m->plan, step, STEP_ELSE);
      index = partner_of(m->plan, step, STEP_END);
      if (condition_holds(m, step))
        run_steps(m, step->index + 1, middle);
      else
        run_steps(m, middle + 1, index);
    }
    poison_what_dies(m, index);
  }
}

Tensors simulate_plan(const Plan *plan, Tensors inputs) {
  Context *cx = plan->graph->cx;
  Machine m = {cx, plan};
  m.spaces[SPACE_ARENA] =
      memset(pool_alloc(cx, plan->arena_bytes, 1), POISON, (size_t)plan->arena_bytes);
  m.spaces[SPACE_IO] = memset(pool_alloc(cx, plan->io_bytes, 1), POISON, (size_t)plan->io_bytes);
  m.spaces[SPACE_WEIGHTS] = pool_alloc(cx, plan->weight_bytes, 1);
  Tensors results = {0};
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    char *bytes = m.spaces[buffer->space] + buffer->offset;
    if (buffer->kind == BUFFER_WEIGHT && !buffer->packer) plan_fill_weight(plan, buffer, bytes);
    if (buffer->space != SPACE_IO) continue;
    const Region *body = plan->graph->body;
    const Value *port = (buffer->kind == BUFFER_INPUT ? body->parameters : region_results(body))
                            .items[buffer->port];
    const Tensor *tensor = tensor_wrap(cx, port->type, port->shape, bytes);
    if (buffer->kind == BUFFER_INPUT)
      tensor_copy(tensor, inputs.items[buffer->port]);
    else
      PUSH(cx, &results, tensor);
  }
  run_steps(&m, 0, plan->steps.count);
  return results;
}

void expect_close(Tensors got, Tensors expected, uint64_t seed) {
  cr_assert_eq(got.count, expected.count);
  for (int k = 0; k < got.count; k++) {
    for (int64_t i = 0; i < tensor_count(got.items[k]); i++) {
      const double a = tensor_get_float(got.items[k], i),
                   b = tensor_get_float(expected.items[k], i);
      if (!(fabs(a - b) <= 1e-3 * (1 + fabs(b))))
        cr_assert_fail("seed %llu: element %lld of output %d is %g, not %g",
                       (unsigned long long)seed, (long long)i, k, a, b);
    }
  }
}
