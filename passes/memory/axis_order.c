// A few orders are tried against everything that will read a root, through its views too. The one
// that leaves the fewest readers needing a copy wins, and among equals the first of these:
//
//   the order of its whole             if it is a band, so that it can be made there
//   the order of its leading input     so a convolution's channels-last result passes through
//                                      maps and concatenations
//   the one that its kernel needs
//   row-major, then channels last
//   the one that each reader needs     so a result that is transposed and then reshaped is
//                                      written transposed in the first place
//   row-major in each last view        the same, where several views lie between
#include "passes/memory/axis_order.h"

#include "passes/memory/views.h"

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
      misfits += view_layout(user, layout, &derived)
                     ? count_misfits(l, node_output(user, 0), &derived, count_results, depth + 1)
                     : 1;
    } else if (node_is_loop(user) && use->slot >= loop_states(user)) {
      derived = layout_pick(layout, 0, 0);
      misfits += count_misfits(l, user->regions[0]->parameters.items[use->slot], &derived,
                               count_results, depth + 1);
    } else if (user == l->graph->body->last) {
      misfits += count_results && !layout_is_row_major(layout);
    } else {
      misfits += !layout_meets(layout, &choice_of(l, user)->needs.inputs[use->slot]);
    }
  }
  return misfits;
}

static const OperandNeeds *producer_needs(const Layouts *l, const Value *root) {
  return &choice_of(l, root->producer)->needs.outputs[root->slot];
}

bool layout_suits(const Layouts *l, const Value *root, const Layout *layout) {
  return layout_meets(layout, producer_needs(l, root)) &&
         count_misfits(l, root, layout, false, 0) == 0;
}

// The input whose order the output should keep, so that both are walked through memory in order:
// the one with the most distinct elements, and among equals one that the graph itself computes.
static const Value *leading_input(const Layouts *l, const Value *root) {
  const Node *node = root->producer;
  if (node_is_loop(node))
    return root->slot < loop_states(node) ? node_input(node, root->slot) : NULL;
  if (node_descriptor(node)->updates_input && fills_a_whole(root)) return node_input(node, 0);
  const Value *leader = NULL;
  int64_t most = 0;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (!input || value_at_largest(input) || input->shape.rank != root->shape.rank) continue;
    const bool overwritable = root->slot == 0 && slot_is_overwritable(l, node, slot);
    if (!overwritable && node_descriptor(node)->ignores_input_order) continue;
    const Layout layout = layout_of(l, input);
    const int64_t count = shape_largest_count(layout_unbroadcast(&layout).shape);
    const bool wins_tie = leader && !value_root(leader)->producer && value_root(input)->producer;
    if (count > most || (count == most && wins_tie)) most = count, leader = input;
  }
  return leader;
}

// The axes by falling stride, even those of extent 1, which layout_order would not place by theirs.
// A band of one row still has its image's strides, so bands laid out in this order join up as the
// image lay.
static Shape order_to_follow(Layout layout) {
  layout = layout_at_largest(&layout);
  for (int axis = 0; axis < layout.shape.rank; axis++) {
    // An axis of extent 1 has the stride of the axis just outside it. Doubling every stride makes
    // room to break that tie, by taking one off its own.
    const int64_t stride = extent_number(layout.strides[axis]);
    const bool ties_with_outer = layout.shape.dims[axis] == 1 && stride > 0;
    layout.strides[axis] = 2 * stride - ties_with_outer;
  }
  layout.shape = shape_filled(layout.shape.rank, 2); // so that no axis is passed over
  return layout_order(&layout);
}

static Shape order_for_reader(const Layouts *l, const Use *use) {
  const Node *reader = use->node;
  if (node_descriptor(reader)->input_order) return *node_descriptor(reader)->input_order(reader);
  return order_needed(&choice_of(l, reader)->needs.inputs[use->slot],
                      node_input(reader, use->slot)->shape.rank);
}

enum { MOST_ORDERS = 8 };

// Adds the orders of the root that make a view row-major, for each that `value` leads to last.
static void add_orders_of_views(const Value *value, int depth, Shape out[MOST_ORDERS], int *count) {
  bool is_last = depth > 1;
  FOR_EACH_USE (use, value) {
    if (!primitive_is_view(use->node->primitive) || depth == LONGEST_VIEW_CHAIN) continue;
    add_orders_of_views(node_output(use->node, 0), depth + 1, out, count);
    is_last = false;
  }
  Layout layout = layout_row_major(value->shape);
  if (is_last && *count < MOST_ORDERS && trace_to_root(value, &layout))
    out[(*count)++] = layout_order_at_largest(&layout);
}

// The tensor that a root is only a band of, if that is laid out already; or else NULL.
static const Value *whole_around(const Layouts *l, const Value *root) {
  const Use *use = root->first_use;
  if (root->use_count != 1 || use->node->primitive != PRIM_UPDATE || use->slot != 1) return NULL;
  const Value *whole = node_input(use->node, 0);
  const bool is_known = whole->id < l->layouts.count && l->layouts.items[whole->id].shape.rank;
  return is_known ? whole : NULL;
}

static int candidate_orders(const Layouts *l, const Value *root, Shape out[MOST_ORDERS]) {
  const int rank = root->shape.rank;
  const Descriptor *maker = node_descriptor(root->producer);
  const Value *leader = leading_input(l, root);
  int count = 0;
  const Value *whole = whole_around(l, root);
  if (whole && !fills_a_whole(root)) out[count++] = order_to_follow(layout_of(l, whole));
  if (maker->output_order) out[count++] = *maker->output_order(root->producer);
  if (leader) out[count++] = order_to_follow(layout_of(l, leader));
  if (count && fills_a_whole(root)) return count; // another order would copy it for each band
  out[count++] = order_needed(producer_needs(l, root), rank);
  out[count++] = permutation_identity(rank);
  if (rank > 2) out[count++] = permutation_moving(rank, 1, rank - 1);
  for (const Use *use = root->first_use; use && count < MOST_ORDERS; use = use->next)
    out[count++] = order_for_reader(l, use);
  add_orders_of_views(root, 0, out, &count);
  return count;
}

Layout best_layout(const Layouts *l, const Value *root) {
  Shape orders[MOST_ORDERS];
  const int count = candidate_orders(l, root, orders);
  Layout best = {0};
  int fewest = INT32_MAX;
  for (int i = 0; i < count && fewest > 0; i++) {
    const Layout layout = layout_ordered(root->shape, orders[i]);
    if (!layout_meets(&layout, producer_needs(l, root))) continue;
    const int misfits = count_misfits(l, root, &layout, true, 0);
    if (misfits < fewest) fewest = misfits, best = layout;
  }
  return best;
}
