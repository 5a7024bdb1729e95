// Chooses the one thing that is most likely to lower a plan's memory, from the cheapest to the
// user.
#include "report/advice.h"

#include "report/wording.h"

#include <inttypes.h>

static const int64_t WORTH_STREAMING = 8 << 20; // the program itself takes a few MiB

// The first input that holds a batch of more than one, or NULL.
static const Value *batched_input(const Graph *graph) {
  for (int i = 0; i < graph->body->parameters.count; i++) {
    const Value *input = graph->body->parameters.items[i];
    if (!graph_state_of_input(graph, i) && input->shape.rank > 1 && input->shape.dims[0] > 1)
      return input;
  }
  return NULL;
}

// That of a state that grows, and takes more than the arena does; or NULL.
static const Symbol *costly_length(const Plan *plan) {
  const Graph *graph = plan->graph;
  for (int i = 0; i < graph->states.count; i++) {
    const Symbol *length = graph->states.items[i].length;
    if (length && graph_carried_bytes(graph, length) > plan->arena_bytes) return length;
  }
  return NULL;
}

static const Buffer *first_of_kinds(Buffers buffers, BufferKind kind, BufferKind other) {
  for (int i = 0; i < buffers.count; i++)
    if (buffers.items[i]->kind == kind || buffers.items[i]->kind == other) return buffers.items[i];
  return NULL;
}

const char *advice_for_less_memory(const Report *report) {
  const Plan *plan = report->plan;
  const PipelineOptions *limits = report->limits;
  Context *cx = plan->graph->cx;
  const Buffers peak = plan_live_buffers(plan, plan->peak_step);
  if (!peak.count) return NULL;
  if (limits->extra_workspace) return "--workspace min, which gives up speed for memory";
  if (!context_enabled(cx, "reuse")) return "without --disable reuse, so that tensors share bytes";
  if (!limits->limits_total && plan->weight_bytes > max_i64(4 * plan->arena_bytes, WORTH_STREAMING))
    return "--budget SIZE or min, which streams the weights that do not fit";
  const Symbol *length = costly_length(plan);
  if (length)
    return pool_format(cx, "a shorter range for %s, which is the state's capacity",
                       short_name(cx, length->name));
  if (!limits->limits_total && !limits->limits_arena && context_enabled(cx, "tile"))
    return "--max-arena SIZE or min; --tradeoff lists the sizes and what they cost";
  if (plan->target->threads > 1 && first_of_kinds(peak, BUFFER_WORKSPACE, BUFFER_WORKSPACE))
    return "fewer --threads: each has a workspace of its own";
  const Value *batched = report->shapes_were_given ? batched_input(plan->graph) : NULL;
  if (batched)
    return pool_format(cx, "a leading dimension of less than %" PRId64 " for %s",
                       extent_largest(batched->shape.dims[0]), short_name(cx, value_name(batched)));
  const Buffer *largest = first_of_kinds(peak, BUFFER_ACTIVATION, BUFFER_STATE);
  if (!largest) return "-v, which lists what fused and what nearly did";
  return pool_format(
      cx, "--why %s, to see why the largest tensor there is kept",
      shell_word(cx, largest->tensors.count ? largest->tensors.items[0].name : largest->name));
}
