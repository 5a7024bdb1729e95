// Walks the nodes in order, after choosing every kernel, and at each:
//
//   a view       takes its strides from its input, which is copied if no strides will do
//   any other    has each input copied that its kernel cannot read as it lies,
//                and each output laid out as axis_order.c finds best
//   a loop       also passes layouts to its parameters, and has a next state copied
//                where it is a view of an old one
#include "passes/memory/layouts.h"

#include "ir/part.h"
#include "ir/remark.h"
#include "passes/memory/axis_order.h"
#include "passes/memory/views.h"

static void set_layout(Layouts *l, const Value *value, Layout layout) {
  while (l->layouts.count <= value->id) PUSH(l->graph->cx, &l->layouts, (Layout){0});
  l->layouts.items[value->id] = layout;
}

static void choose_kernel(Layouts *l, const Node *node) {
  const Kernel *kernel = target_select(l->target, node);
  while (l->choices.count <= node->id) PUSH(l->graph->cx, &l->choices, (Choice){0});
  l->choices.items[node->id] =
      (Choice){kernel, kernel_needs(l->graph->cx, l->target, kernel, node)};
}

// The copy has just this one reader, so some order is sure to suit.
static void copy_input(Layouts *l, Node *node, int slot, const char *reason) {
  Value *input = node_input(node, slot);
  Builder b = builder_at(l->graph, node, "layout");
  if (b.origins.count == 0 && node->parent->owner) b.origins = node->parent->owner->origins;
  Value *copy = build_copy(&b, input);
  copy->name = input->name;
  copy->lineage = input->lineage;
  node_set_input(node, slot, copy);
  choose_kernel(l, copy->producer);
  set_layout(l, copy,
             layout_ordered(copy->shape, order_needed(&choice_of(l, node)->needs.inputs[slot],
                                                      copy->shape.rank)));
  remark(l->graph, REMARK_MISSED, "layout", copy->producer, "%s is copied for %s: %s",
         value_phrase(l->graph->cx, input), node_name(copy->producer), reason);
}

static int view_depth(const Value *value) {
  int depth = 0;
  while ((value = value_lender(value))) depth++;
  return depth;
}

// Any other view of a constant is left only where folding it would have taken too much room.
static bool moves_over_its_input(const Layouts *l, const Node *view) {
  return node_descriptor(view)->follows_trips || node_varies(l->graph->cx, view);
}

static void lay_out_view(Layouts *l, Node *node) {
  Layout input = layout_of(l, node_input(node, 0)), output;
  if ((node_input(node, 0)->constant && !moves_over_its_input(l, node)) ||
      !view_layout(node, &input, &output))
    copy_input(l, node, 0, "no strides give its elements the new shape");
  else if (view_depth(node_input(node, 0)) >= LONGEST_VIEW_CHAIN)
    copy_input(l, node, 0, "it ends a very long chain of views");
  input = layout_of(l, node_input(node, 0));
  view_layout(node, &input, &output);
  set_layout(l, node_output(node, 0), output);
}

static void lay_out_parameters(Layouts *l, const Node *loop) {
  const Values parameters = loop->regions[0]->parameters;
  for (int i = 0; i < parameters.count; i++) {
    const bool is_state = value_is_state(parameters.items[i]);
    const Layout layout = layout_of(l, is_state ? node_output(loop, i) : node_input(loop, i));
    set_layout(l, parameters.items[i], is_state ? layout : layout_pick(&layout, 0, 0));
  }
}

// The next states are written one after another, so none may still be read from an old state.
static void detach_next_states(Layouts *l, const Node *loop) {
  const Region *body = loop->regions[0];
  for (int i = 0; i < loop->as.loop.states; i++) {
    const Value *result = node_input(body->last, i), *root = value_root(result);
    if (root->parameter_of == body && result != body->parameters.items[i])
      copy_input(l, body->last, i, "the loop's states change places");
  }
}

// The same for the states that one run hands to the next, and any result that shows an old one.
static void detach_from_carried_states(Layouts *l) {
  const Region *body = l->graph->body;
  for (int i = 0; i < body->last->inputs.count; i++) {
    const Value *result = node_input(body->last, i), *root = value_root(result);
    const GraphState *state =
        root->parameter_of == body ? graph_state_of_input(l->graph, root->slot) : NULL;
    if (state && (state->result != i || result != root))
      copy_input(l, body->last, i, "the state that it shows is about to change");
  }
}

static void lay_out_region(Layouts *l, const Region *region) {
  FOR_EACH_NODE (node, region) {
    if (primitive_is_view(node->primitive)) {
      lay_out_view(l, node);
      continue;
    }
    for (int slot = 0; slot < node->inputs.count; slot++) {
      const Value *input = node_input(node, slot);
      if (input && !value_is_weight(input) &&
          !layout_meets(&l->layouts.items[input->id], &choice_of(l, node)->needs.inputs[slot]))
        copy_input(l, node, slot, "its kernel needs the elements in another order");
    }
    for (int i = 0; i < node->outputs.count; i++)
      set_layout(l, node_output(node, i), best_layout(l, node_output(node, i)));
    if (node_is_loop(node)) lay_out_parameters(l, node);
    for (int i = 0; i < 2 && node->regions[i]; i++) lay_out_region(l, node->regions[i]);
    if (node_is_loop(node)) detach_next_states(l, node);
  }
}

Layouts *choose_layouts(Graph *graph, const Target *target) {
  Context *cx = graph->cx;
  Layouts *l = NEW(cx, Layouts);
  *l = (Layouts){graph,
                 target,
                 {NEW_ARRAY(cx, Choice, graph->node_count), 0, graph->node_count},
                 {NEW_ARRAY(cx, Layout, graph->value_count), 0, graph->value_count}};
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    choose_kernel(l, node);
    // A part that has to be copied is none any more, which its readers' kernels must know.
    if (node->outputs.count && value_is_weight(node_output(node, 0))) lay_out_view(l, node);
  }
  const Values inputs = graph->body->parameters;
  for (int i = 0; i < inputs.count; i++)
    set_layout(l, inputs.items[i], layout_row_major(inputs.items[i]->shape));
  lay_out_region(l, graph->body);
  detach_from_carried_states(l);
  return l;
}
