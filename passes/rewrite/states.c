// Applies each --state to the graph as imported.
//
// A state grows if its input has a dimension that varies, and its output another extent there, as a
// key-value cache does. It is held with that axis outermost, so that its elements stay where they
// are as it grows, and whatever is appended follows them.
#include "passes/rewrite/rewrite.h"

#include "base/pairs.h"
#include "ir/build.h"
#include "ir/varying.h"

#include <string.h>

typedef struct {
  Graph *graph;
  Words outputs, inputs;
  const char *shown; // the flag's value
} Pairing;

static _Noreturn void refuse(const Pairing *p, const char *cause) {
  fail_with(p->graph->cx, STATUS_BAD_USAGE, "--state %s: %s", p->shown, cause);
}

static _Noreturn void refuse_tensors(const Pairing *p, const Value *next, const Value *old) {
  Context *cx = p->graph->cx;
  refuse(p, pool_format(cx, "the output is %s %s, and the input is %s %s", dtype_name(next->type),
                        shape_text(cx, next->shape), dtype_name(old->type),
                        shape_text(cx, old->shape)));
}

// Growth

static int growing_axis(const Pairing *p, const Value *next, const Value *old) {
  Context *cx = p->graph->cx;
  for (int axis = 0; next->shape.rank == old->shape.rank && axis < old->shape.rank; axis++) {
    const Extent from = old->shape.dims[axis], to = next->shape.dims[axis];
    if (from == to || !shape_equal(shape_with(next->shape, axis, from), old->shape)) continue;
    if (extent_mentions(to, SYMBOL_MEASURED)) refuse(p, "the output's size depends on the data");
    if (extent_symbol(from)) return axis;
    if (!extent_varies(from) && extent_at_most(from, to))
      refuse(p, pool_format(cx,
                            "axis %d grows from %s to %s; give the input's dimension a range, as "
                            "in --dim NAME=0..CAPACITY",
                            axis, extent_text(cx, from), extent_text(cx, to)));
  }
  refuse_tensors(p, next, old);
}

static void check_others_agree(const Pairing *p, const Symbol *length, Extent grown) {
  const Graph *graph = p->graph;
  const Extent theirs = graph_next_length(graph, length);
  if (theirs != length->extent && theirs != grown)
    refuse(p, pool_format(graph->cx, "'%s' becomes %s here, but %s in another state",
                          quote_for_terminal(graph->cx, length->name),
                          extent_text(graph->cx, grown), extent_text(graph->cx, theirs)));
}

static void require_room(Builder *b, const Symbol *length, Extent grown) {
  const char *name = quote_for_terminal(b->graph->cx, length->name);
  build_require_at_most(b, grown, length->largest,
                        "the state is full: it would pass its capacity of %lld, the largest '%s',",
                        (long long)length->largest, name);
  build_require_at_most(b, length->least, grown,
                        "the state would shrink below %lld, the least '%s',",
                        (long long)length->least, name);
}

static void make_growing(const Pairing *p, GraphState *state, Value *next, Value *old) {
  Graph *graph = p->graph;
  const int axis = growing_axis(p, next, old);
  state->length = extent_symbol(old->shape.dims[axis]);
  check_others_agree(p, state->length, next->shape.dims[axis]);
  require_room(&(Builder){graph, graph->body}, state->length, next->shape.dims[axis]);
  if (axis == 0) return;
  hold_in_order(graph, state, permutation_moving(old->shape.rank, axis, 0));
  Node *yield = graph->body->last;
  Builder b = builder_at(graph, yield, "order");
  if (next->producer) b.origins = next->producer->origins;
  node_set_input(yield, state->result, build_transpose(&b, next, state->order));
}

void hold_in_order(Graph *graph, GraphState *state, Shape order) {
  Context *cx = graph->cx;
  Value *held = graph->body->parameters.items[state->input];
  VECTOR(Use) readers = {0};
  FOR_EACH_USE (use, held)
    if (use->node != graph->body->last || use->slot != state->result) PUSH(cx, &readers, *use);
  state->order = order;
  if (state->initial)
    state->initial =
        tensor_view(cx, state->initial, layout_transpose(&state->initial->layout, order));
  held->shape = shape_permute(held->shape, order);
  if (!readers.count) return;
  Builder b = {graph, graph->body, graph->body->first, readers.items[0].node->origins, "order"};
  Value *view = build_transpose(&b, held, permutation_invert(order));
  for (int i = 0; i < readers.count; i++)
    node_set_input(readers.items[i].node, readers.items[i].slot, view);
}

// Pairs

static void carry_state(const Pairing *p, const char *output_name, const char *input_name) {
  Graph *graph = p->graph;
  Context *cx = graph->cx;
  const GraphOutput *output =
      &graph->outputs.items[words_choose(cx, "--state output", p->outputs, output_name)];
  GraphState state = {words_choose(cx, "--state input", p->inputs, input_name), output->result};
  Value *next = region_results(graph->body).items[state.result];
  Value *old = graph->body->parameters.items[state.input];
  if (output->extent_result >= 0) refuse(p, "the output's size depends on the data");
  if (next->type != old->type) refuse_tensors(p, next, old);
  if (graph_state_of_input(graph, state.input) || graph_state_of_result(graph, state.result))
    refuse(p, "another --state names one of them too");
  if (!shape_equal(next->shape, old->shape)) make_growing(p, &state, next, old);
  PUSH(cx, &graph->states, state);
}

static void carry_pair(Pairing *p, const char *pair) {
  Context *cx = p->graph->cx;
  p->shown = quote_for_terminal(cx, pair);
  if (!strchr(pair, '='))
    fail_with(cx, STATUS_BAD_USAGE, "--state takes OUTPUT=INPUT, not '%s'", p->shown);
  const NamePairs found = pair_names(cx, pair, p->outputs);
  for (int i = 0; i < found.count; i++) carry_state(p, found.items[i].left, found.items[i].right);
  if (found.count) return;
  const char *split = strchr(pair, '='), *left = pool_format(cx, "%.*s", (int)(split - pair), pair);
  if (strchr(left, '*'))
    refuse(p, pool_format(cx, "it matches no output, such as '%s'",
                          quote_for_terminal(cx, p->outputs.items[p->outputs.count - 1])));
  carry_state(p, left, split + 1); // which fails with a guess
}

// Only along the outermost axis do the elements stay where they are.
static void check_lengths_come_first(const Graph *graph, const GraphState *state) {
  Context *cx = graph->cx;
  const Value *held = graph->body->parameters.items[state->input];
  SymbolList symbols = {0};
  for (int axis = state->length ? 1 : 0; axis < held->shape.rank; axis++)
    extent_collect_symbols(cx, held->shape.dims[axis], &symbols);
  for (int i = 0; i < symbols.count; i++)
    if (graph_next_length(graph, symbols.items[i]) != symbols.items[i]->extent)
      fail_with(
          cx, STATUS_BAD_USAGE, "--state: '%s' has an axis of '%s' that does not grow with it",
          quote_for_terminal(cx, value_name(held)), quote_for_terminal(cx, symbols.items[i]->name));
}

// A few elements of each weight tell two models apart, and cost no time.
static uint64_t fingerprint_of(const Graph *graph) {
  enum { SAMPLES = 16 };
  uint64_t hash = 0;
  for (int i = 0; i < graph->file_tensors.count; i++) {
    const FileTensor *entry = &graph->file_tensors.items[i];
    const Tensor *weight = !entry->maker && entry->value ? entry->value->constant : NULL;
    if (!weight || weight->layout.shape.rank < 2 || !tensor_count(weight)) continue;
    for (int k = 0; k < SAMPLES; k++) {
      const int64_t at = (tensor_count(weight) - 1) * k / (SAMPLES - 1);
      hash = (hash ^ hash >> 32 ^ tensor_get(weight, at).u) * 0x9e3779b97f4a7c15;
    }
  }
  return hash;
}

void carry_states(Graph *graph, Words pairs) {
  if (pairs.count) graph->fingerprint = fingerprint_of(graph);
  Pairing p = {graph};
  for (int i = 0; i < graph->outputs.count; i++)
    PUSH(graph->cx, &p.outputs, graph->outputs.items[i].name);
  for (int i = 0; i < graph->body->parameters.count; i++)
    PUSH(graph->cx, &p.inputs, value_name(graph->body->parameters.items[i]));
  for (int i = 0; i < pairs.count; i++) carry_pair(&p, pairs.items[i]);
  for (int i = 0; i < graph->states.count; i++)
    check_lengths_come_first(graph, &graph->states.items[i]);
}
