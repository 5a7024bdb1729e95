// The forward walk that batch norm folding and epilogues share.
#include "passes/fuse/chain.h"

#include "ir/descriptor.h"
#include "passes/fuse/view.h"

enum { MAX_CHAIN = 32 };

static Extent count_after(Shape shape, int axis) {
  return shape_count(shape_range(shape, axis + 1, shape.rank));
}

bool chain_can_start(const Node *node) {
  return node->parent && node_descriptor(node)->epilogue &&
         dtype_is_float(node_output(node, 0)->type);
}

Chain chain_start(Graph *graph, Node *head) {
  Shape shape = node_output(head, 0)->shape;
  int axis = node_descriptor(head)->product(head).columns_axis;
  Chain chain = {graph, .channels = shape.dims[axis], .inner = count_after(shape, axis)};
  chain_take(&chain, head);
  return chain;
}

Value *chain_tip(const Chain *chain) {
  return node_output(chain->nodes.items[chain->nodes.count - 1], 0);
}

void chain_take(Chain *chain, Node *node) {
  PUSH(chain->graph->cx, &chain->nodes, node);
  chain->taken = chain->nodes.count;
}

// The axis of the tip that is exactly the channels, or -1.
static int channel_axis(const Chain *chain) {
  Shape shape = chain_tip(chain)->shape;
  for (int axis = 0; axis < shape.rank; axis++)
    if (shape.dims[axis] == chain->channels && count_after(shape, axis) == chain->inner)
      return axis;
  return -1;
}

Node *chain_next(Chain *chain) {
  while (chain->nodes.count < MAX_CHAIN) {
    Value *tip = chain_tip(chain);
    Node *user = tip->use_count == 1 ? tip->first_use->node : NULL;
    if (!user || user->parent != tip->producer->parent || user->outputs.count != 1) return NULL;
    // A gradient may be summed band by band, and its update has to wait for the whole.
    if (user->phase == PHASE_UPDATE && tip->producer->phase != PHASE_UPDATE) return NULL;
    const Value *result = node_output(user, 0);
    if (user->primitive == PRIM_TRANSPOSE) {
      int axis = channel_axis(chain);
      Shape places = permutation_invert(user->as.permutation);
      chain->inner = axis < 0 ? 0 : count_after(result->shape, permutation_axis(&places, axis));
    } else if (user->primitive != PRIM_RESHAPE) {
      return result->type == tip->type && shape_equal(result->shape, tip->shape) ? user : NULL;
    }
    PUSH(chain->graph->cx, &chain->nodes, user);
  }
  return NULL;
}

bool chain_is_per_channel(const Chain *chain, Shape shape) {
  if (shape_count(shape) == 1) return true;
  int axis = channel_axis(chain), own_axis = axis - (chain_tip(chain)->shape.rank - shape.rank);
  return axis >= 0 && own_axis >= 0 && shape.dims[own_axis] == chain->channels &&
         shape_count(shape) == chain->channels;
}

Value *chain_pull_back(Builder *b, const Chain *chain, Value *value) {
  for (int i = chain->nodes.count - 1; i > 0; i--)
    if (primitive_is_view(chain->nodes.items[i]->primitive))
      value = build_view_inverse(b, chain->nodes.items[i], value);
  return value;
}

Builder chain_builder(const Chain *chain, const char *rule) {
  Builder b = builder_at(chain->graph, chain->nodes.items[chain->taken - 1], rule);
  Nodes working = {0};
  for (int i = 0; i < chain->taken; i++)
    if (!primitive_is_view(chain->nodes.items[i]->primitive))
      PUSH(chain->graph->cx, &working, chain->nodes.items[i]);
  b.origins = origins_of(chain->graph->cx, working);
  return b;
}

Origins chain_gains(const Chain *chain) {
  Origins all = chain_builder(chain, NULL).origins;
  int own = chain->nodes.items[0]->origins.count;
  return all.count > own ? (Origins){all.items + own, all.count - own} : (Origins){0};
}

void chain_replace(Builder *b, const Chain *chain, Value *result) {
  for (int i = 1; i < chain->taken; i++)
    if (primitive_is_view(chain->nodes.items[i]->primitive))
      result = view_node_replay(b, chain->nodes.items[i], result);
  rewrite_replace(chain->graph, node_output(chain->nodes.items[chain->taken - 1], 0), result);
}
