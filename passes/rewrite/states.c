// Applies each --state to the graph as imported.
#include "passes/rewrite/rewrite.h"

#include <string.h>

// Either name may itself hold '=', so the split is where an output's name ends.
static const char *find_split(Context *cx, Words outputs, const char *pair) {
  for (const char *at = pair; (at = strchr(at, '=')); at++)
    if (words_find(outputs, pool_format(cx, "%.*s", (int)(at - pair), pair)) >= 0) return at;
  if (!strchr(pair, '='))
    fail_with(cx, STATUS_BAD_USAGE, "--state takes OUTPUT=INPUT, not '%s'",
              quote_for_terminal(cx, pair));
  return strchr(pair, '=');
}

static const char *tensor_text(Context *cx, const Value *value) {
  return pool_format(cx, "%s %s", dtype_name(value->type), shape_text(cx, value->shape));
}

static void carry_state(Graph *graph, Words outputs, Words inputs, const char *pair) {
  Context *cx = graph->cx;
  const char *split = find_split(cx, outputs, pair), *shown = quote_for_terminal(cx, pair);
  const char *output_name = pool_format(cx, "%.*s", (int)(split - pair), pair);
  const GraphOutput *output =
      &graph->outputs.items[words_choose(cx, "--state output", outputs, output_name)];
  const GraphState state = {words_choose(cx, "--state input", inputs, split + 1), output->result};
  const Value *next = region_results(graph->body).items[state.result];
  const Value *old = graph->body->parameters.items[state.input];
  if (output->extent_result >= 0)
    fail_with(cx, STATUS_BAD_USAGE, "--state %s: the output's size depends on the data", shown);
  if (next->type != old->type || !shape_equal(next->shape, old->shape))
    fail_with(cx, STATUS_BAD_USAGE, "--state %s: the output is %s, and the input is %s", shown,
              tensor_text(cx, next), tensor_text(cx, old));
  if (graph_state_of_input(graph, state.input) || graph_state_of_result(graph, state.result))
    fail_with(cx, STATUS_BAD_USAGE, "--state %s: another --state names one of them too", shown);
  PUSH(cx, &graph->states, state);
}

void carry_states(Graph *graph, Words pairs) {
  Words outputs = {0}, inputs = {0};
  for (int i = 0; i < graph->outputs.count; i++)
    PUSH(graph->cx, &outputs, graph->outputs.items[i].name);
  for (int i = 0; i < graph->body->parameters.count; i++)
    PUSH(graph->cx, &inputs, value_name(graph->body->parameters.items[i]));
  for (int i = 0; i < pairs.count; i++) carry_state(graph, outputs, inputs, pairs.items[i]);
}
