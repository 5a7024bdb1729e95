// Lists the public tensors, and works out the sizes that a caller must know.
#include "codegen/tables/boundary.h"

#include "ir/extent/ceiling.h"
#include "runtime/abi/model.h"
#include "runtime/formats/weights_format.h"

#include <ctype.h>
#include <inttypes.h>

static void list_inputs(const Graph *graph, TensorList *list) {
  for (int port = 0; port < graph->body->parameters.count; port++) {
    const Value *input = graph->body->parameters.items[port];
    if (!graph_state_of_input(graph, port))
      PUSH(graph->cx, &list->tensors, (PublicTensor){value_name(input), input, port, .extent = -1});
  }
}

// The extents come last, so that the model's own outputs keep their numbers. Returns how many those
// are.
static int list_outputs(const Graph *graph, TensorList *list) {
  Context *cx = graph->cx;
  const Values results = region_results(graph->body);
  VECTOR(const GraphOutput *) own = {0};
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    if (graph_state_of_result(graph, output->result)) continue;
    PUSH(cx, &own, output);
    PUSH(cx, &list->tensors,
         (PublicTensor){output->name, results.items[output->result], output->result, .extent = -1});
  }
  for (int i = 0; i < own.count; i++) {
    const int port = own.items[i]->extent_result;
    if (port < 0) continue;
    list->tensors.items[i].extent = list->tensors.count;
    list->tensors.items[i].extent_axis = own.items[i]->extent_axis;
    const char *name = pool_format(cx, "%s:extent", own.items[i]->name);
    PUSH(cx, &list->tensors, (PublicTensor){name, results.items[port], port, .extent = -1});
  }
  return own.count;
}

static void list_states(const Plan *plan, Boundary *boundary) {
  const Graph *graph = plan->graph;
  int64_t end = 0;
  for (int i = 0; i < graph->states.count; i++) {
    const GraphState *state = &graph->states.items[i];
    const Value *input = graph->body->parameters.items[state->input];
    const int64_t offset = round_up(end, plan->target->alignment);
    PUSH(graph->cx, &boundary->lists[LIST_STATES].tensors,
         (PublicTensor){value_name(input), input, state->result, offset, .extent = -1,
                        .state = state,
                        .initial_offset = plan->weight_bytes + boundary->initial_bytes});
    end = offset + value_bytes(input);
    if (state->initial) boundary->initial_bytes += value_bytes(input);
  }
}

static void measure_tensor(PublicTensor *tensor, RunSizes largest_dimensions) {
  const Value *value = tensor->value;
  tensor->ceilings = value->shape;
  for (int axis = 0; axis < value->shape.rank; axis++)
    tensor->ceilings.dims[axis] = extent_max(extent_ceiling(value->shape.dims[axis]), 0);
  tensor->largest = shape_at(tensor->ceilings, largest_dimensions);
}

static void measure_tensors(const Plan *plan, Boundary *boundary) {
  const SymbolList symbols = symbols_list(plan->graph->symbols);
  int64_t *largest = NEW_ARRAY(plan->graph->cx, int64_t, symbols.count);
  for (int i = 0; i < symbols.count; i++) largest[i] = symbols.items[i]->largest;
  for (TensorList *list = boundary->lists; list < boundary->lists + LIST_COUNT; list++)
    for (int i = 0; i < list->tensors.count; i++)
      measure_tensor(&list->tensors.items[i], (RunSizes){largest});
}

Boundary boundary_of(const Plan *plan) {
  const Graph *graph = plan->graph;
  const int64_t alignment = plan->target->alignment;
  const int64_t ports = graph->body->parameters.count + region_results(graph->body).count;
  const int64_t words = ports + 3 * (int64_t)symbols_list(graph->symbols).count;
  Boundary boundary = {{{"input"}, {"output"}, {"state"}}};
  list_inputs(graph, &boundary.lists[LIST_INPUTS]);
  boundary.own_output_count = list_outputs(graph, &boundary.lists[LIST_OUTPUTS]);
  list_states(plan, &boundary);
  const int64_t stored = plan->weight_bytes + boundary.initial_bytes;
  const Figure figures[] = {
      {"alignment", alignment, "of the arena, the state and the weights"},
      {"arena_bytes", plan->arena_bytes},
      {"state_bytes", plan_state_bytes(plan)},
      {"resident_bytes", plan->resident_bytes, "the weights that stay in memory"},
      {"weights_file_bytes", AC_WEIGHTS_START + stored + ac_sums_bytes(stored)},
      {"context_bytes", AC_HOST_BYTES + words * (int64_t)sizeof(uint64_t)},
  };
  for (int i = 0; i < COUNT_OF(figures); i++) PUSH(graph->cx, &boundary.figures, figures[i]);
  measure_tensors(plan, &boundary);
  return boundary;
}

const char *boundary_dims(Context *cx, const Shape *shape) {
  Text text = text_new(cx);
  for (int axis = 0; axis < shape->rank; axis++)
    text_print(&text, "%s%" PRId64, axis ? ", " : "", shape_number(shape, axis));
  return shape->rank ? text.chars : "1"; // C has no empty initialiser
}

const char *role_constant(StateRole role) {
  static const char *const names[] = {[STATE_CARRIED] = "ARENAC_CARRIED",
                                      [STATE_WEIGHT] = "ARENAC_WEIGHT",
                                      [STATE_STATISTIC] = "ARENAC_STATISTIC",
                                      [STATE_OPTIMIZER] = "ARENAC_OPTIMIZER",
                                      [STATE_SETTING] = "ARENAC_SETTING"};
  return names[role];
}

const char *constant_name(Context *cx, const char *prefix, const char *name) {
  char *text = pool_format(cx, "%s_%s", prefix, name);
  for (char *at = text; *at; at++) *at = (char)toupper((unsigned char)*at);
  return text;
}
