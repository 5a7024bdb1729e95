// Lays out each root as its node is reached. A few orders are tried against everything that will
// read it, and the one that leaves the fewest readers needing a copy wins. So a convolution's
// channels-last result passes through maps and concatenations, and a result that is transposed and
// then reshaped is written transposed in the first place.
#include "passes/memory/layouts.h"

#include "ir/build.h"
#include "ir/remark.h"

enum { LONGEST_VIEW_CHAIN = 64 }; // bounds every walk between a value and its root

bool slot_is_overwritable(const Layouts *l, const Node *node, int slot) {
  const Value *input = node_input(node, slot);
  if (!input || input->constant) return false;
  if (node_descriptor(node)->updates_input) return slot == 0;
  if (!choice_of(l, node)->needs.inputs[slot].overwritable) return false;
  const Value *output = node_output(node, 0);
  return shape_equal(input->shape, output->shape) &&
         dtype_size(input->type) == dtype_size(output->type);
}

static Shape order_needed(const OperandNeeds *needs, int rank) {
  for (int axis = rank - 1; axis >= 0; axis--)
    if (axes_have(needs->unit_axes, axis)) return permutation_moving(rank, axis, rank - 1);
  return permutation_identity(rank);
}

static bool meets(const Layout *layout, const OperandNeeds *needs) {
  if (shape_count(layout->shape) == 0) return true;
  if (needs->dense) return layout_is_dense(layout, order_needed(needs, layout->shape.rank));
  if (!needs->unit_axes) return true;
  bool has_unit = false;
  for (int axis = 0; axis < layout->shape.rank; axis++) {
    const bool single = layout->shape.dims[axis] == 1;
    if (!single && layout->strides[axis] <= 0) return false;
    has_unit |= axes_have(needs->unit_axes, axis) && (single || layout->strides[axis] == 1);
  }
  return has_unit;
}

Layout constant_layout(const Value *constant, const OperandNeeds *needs) {
  if (needs->dense || needs->unit_axes)
    return layout_ordered(constant->shape, order_needed(needs, constant->shape.rank));
  const Layout distinct = layout_row_major(layout_unbroadcast(&constant->constant->layout).shape);
  return layout_broadcast(&distinct, constant->shape);
}

// How many readers of `value` would need a copy if it were laid out so. Results of the graph can be
// counted among them, since they must end up row-major.
static int count_misfits(const Layouts *l, const Value *value, const Layout *layout,
                         bool count_results, int depth) {
  if (depth > LONGEST_VIEW_CHAIN) return 0;
  int misfits = 0;
  const Node *producer = value->producer;
  if (producer && value->slot < loop_states(producer))
    misfits += count_misfits(l, producer->regions[0]->parameters.items[value->slot], layout,
                             count_results, depth);
  FOR_EACH_USE (use, value) {
    const Node *user = use->node;
    Layout derived;
    if (primitive_is_view(user->primitive)) {
      misfits += view_apply(user, layout, &derived)
                     ? count_misfits(l, node_output(user, 0), &derived, count_results, depth + 1)
                     : 1;
    } else if (node_is_loop(user) && use->slot >= loop_states(user)) {
      derived = layout_pick(layout, 0, 0);
      misfits += count_misfits(l, user->regions[0]->parameters.items[use->slot], &derived,
                               count_results, depth + 1);
    } else if (user == l->graph->body->last) {
      misfits += count_results && !layout_is_row_major(layout);
    } else {
      misfits += !meets(layout, &choice_of(l, user)->needs.inputs[use->slot]);
    }
  }
  return misfits;
}

static const OperandNeeds *producer_needs(const Layouts *l, const Value *root) {
  return &choice_of(l, root->producer)->needs.outputs[root->slot];
}

bool layout_suits(const Layouts *l, const Value *root, const Layout *layout) {
  return meets(layout, producer_needs(l, root)) && count_misfits(l, root, layout, false, 0) == 0;
}

static void set_layout(Layouts *l, const Value *value, Layout layout) {
  while (l->layouts.count <= value->id) PUSH(l->graph->cx, &l->layouts, (Layout){0});
  l->layouts.items[value->id] = layout;
}

static Layout layout_of(const Layouts *l, const Value *value) {
  return value->constant ? constant_layout(value, &(OperandNeeds){0}) : l->layouts.items[value->id];
}

static void choose_kernel(Layouts *l, const Node *node) {
  const Kernel *kernel = target_select(l->target, node);
  while (l->choices.count <= node->id) PUSH(l->graph->cx, &l->choices, (Choice){0});
  l->choices.items[node->id] =
      (Choice){kernel, kernel_needs(l->graph->cx, l->target, kernel, node)};
}

// The input whose order the output should keep: one that it could overwrite, or else the largest,
// so that both are walked through memory in order.
static const Value *leading_input(const Layouts *l, const Value *root) {
  const Node *node = root->producer;
  if (node_is_loop(node))
    return root->slot < node->as.loop.states ? node_input(node, root->slot) : NULL;
  if (node_descriptor(node)->updates_input && fills_a_whole(root)) return node_input(node, 0);
  const Value *leader = NULL;
  int64_t best = 0;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (!input || input->constant || input->shape.rank != root->shape.rank) continue;
    const bool overwritable = root->slot == 0 && slot_is_overwritable(l, node, slot);
    if (!overwritable && node_descriptor(node)->ignores_input_order) continue;
    const Layout layout = layout_of(l, input);
    const int64_t score =
        2 * shape_count(layout_unbroadcast(&layout).shape) + (value_root(input)->producer != NULL);
    if (score > best) best = score, leader = input;
  }
  return leader;
}

// An axis of extent 1 goes where its stride puts it, so that single rows join up as their image
// lay.
static Shape order_to_follow(Layout layout) {
  for (int axis = 0; axis < layout.shape.rank; axis++) {
    layout.strides[axis] =
        2 * layout.strides[axis] - (layout.shape.dims[axis] == 1 && layout.strides[axis] > 0);
    layout.shape.dims[axis] = 2;
  }
  return layout_order(&layout);
}

bool fills_a_whole(const Value *root) {
  const Node *node = root->producer;
  if (node_is_loop(node)) node = node_input(node->regions[0]->last, root->slot)->producer;
  return node && node_descriptor(node)->fills_a_whole;
}

enum { MOST_ORDERS = 8 };

static int candidate_orders(const Layouts *l, const Value *root, Shape *out) {
  const int rank = root->shape.rank;
  const Value *leader = leading_input(l, root);
  int count = 0;
  const Descriptor *maker = node_descriptor(root->producer);
  if (maker->output_order) out[count++] = *maker->output_order(root->producer);
  if (leader) out[count++] = order_to_follow(layout_of(l, leader));
  if (count && fills_a_whole(root)) return count; // another order would copy it for each band
  out[count++] = order_needed(producer_needs(l, root), rank);
  out[count++] = permutation_identity(rank);
  if (rank > 2) out[count++] = permutation_moving(rank, 1, rank - 1);
  FOR_EACH_USE (use, root) {
    if (count == MOST_ORDERS) break;
    if (node_descriptor(use->node)->input_order)
      out[count++] = *node_descriptor(use->node)->input_order(use->node);
    else
      out[count++] = order_needed(&choice_of(l, use->node)->needs.inputs[use->slot], rank);
  }
  return count;
}

static void lay_out_root(Layouts *l, const Value *root) {
  Shape orders[MOST_ORDERS];
  const int count = candidate_orders(l, root, orders);
  int fewest = INT32_MAX;
  for (int i = 0; i < count && fewest > 0; i++) {
    const Layout layout = layout_ordered(root->shape, orders[i]);
    if (!meets(&layout, producer_needs(l, root))) continue;
    const int misfits = count_misfits(l, root, &layout, true, 0);
    if (misfits >= fewest) continue;
    fewest = misfits;
    set_layout(l, root, layout);
  }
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
         value_name(input), node_name(copy->producer), reason);
}

static int view_depth(const Value *value) {
  int depth = 0;
  while ((value = value_lender(value))) depth++;
  return depth;
}

static void lay_out_view(Layouts *l, Node *node) {
  Layout input = layout_of(l, node_input(node, 0)), output;
  if ((node_input(node, 0)->constant && !node_descriptor(node)->follows_trips) ||
      !view_apply(node, &input, &output))
    copy_input(l, node, 0, "no strides give its elements the new shape");
  else if (view_depth(node_input(node, 0)) >= LONGEST_VIEW_CHAIN)
    copy_input(l, node, 0, "it ends a very long chain of views");
  input = layout_of(l, node_input(node, 0));
  view_apply(node, &input, &output);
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
      if (input && !input->constant &&
          !meets(&l->layouts.items[input->id], &choice_of(l, node)->needs.inputs[slot]))
        copy_input(l, node, slot, "its kernel needs the elements in another order");
    }
    for (int i = 0; i < node->outputs.count; i++) lay_out_root(l, node_output(node, i));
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
  for (int i = 0; i < nodes.count; i++) choose_kernel(l, nodes.items[i]);
  const Values inputs = graph->body->parameters;
  for (int i = 0; i < inputs.count; i++)
    set_layout(l, inputs.items[i], layout_row_major(inputs.items[i]->shape));
  lay_out_region(l, graph->body);
  detach_from_carried_states(l);
  return l;
}
