// The lstm and gru rules: finds the cells of an unrolled model, and follows their states from one
// to the next to gather them into layers.
//
// A layer goes on while the next cell has the same weights and all its inputs could be known before
// the layer starts. Layers are replaced in order, so an upper one finds its inputs to be slices of
// the sequence that the lower one yields.
#include "passes/fuse/layer.h"
#include "passes/fuse/rule.h"

#include <math.h>

// What is known of a node that was there when the rule began.
typedef struct {
  int position;
  bool is_cell;
  Node *follower; // the cell that takes this node's result for its old state
} Site;

typedef struct {
  Graph *graph;
  Cell kind;
  const char *rule;
  Site *sites;
  int site_count;
  Matrices matrices;
  VECTOR(Region *) disturbed; // in need of sorting

  // For the search of what a cell's inputs depend on. Each layer tried has its own stamp.
  VECTOR(int) stamps; // by node id: the stamp once visited, and its negative on the layer's states
  int stamp;
  Nodes stack;
  // Replacing a layer disturbs the order of nodes from its first cell to its last. Nodes that lie,
  // or were made, before a run of such overlapping stretches cannot depend on anything in it.
  int settled_position, settled_id, disturbed_until;
} Scan;

// Dependence

static int *stamp_of(Scan *scan, const Node *node) {
  while (scan->stamps.count <= node->id) PUSH(scan->graph->cx, &scan->stamps, 0);
  return &scan->stamps.items[node->id];
}

static bool is_settled(const Scan *scan, const Node *node) {
  return node->id < scan->site_count ? scan->sites[node->id].position < scan->settled_position
                                     : node->id < scan->settled_id;
}

// Whether `value` is computed from a state of the layer, other than what earlier calls cleared.
static bool depends_on_layer(Scan *scan, const Value *value) {
  Context *cx = scan->graph->cx;
  scan->stack.count = 0;
  if (value && value->producer) PUSH(cx, &scan->stack, value->producer);
  while (scan->stack.count) {
    Node *node = scan->stack.items[--scan->stack.count];
    int *stamp = stamp_of(scan, node);
    if (*stamp == -scan->stamp) return true;
    if (*stamp == scan->stamp || is_settled(scan, node)) continue;
    *stamp = scan->stamp;
    Values reads = node->regions[0] ? node_reads(cx, node) : node->inputs;
    for (int i = 0; i < reads.count; i++)
      if (reads.items[i] && reads.items[i]->producer)
        PUSH(cx, &scan->stack, reads.items[i]->producer);
  }
  return false;
}

static bool weights_depend_on_layer(Scan *scan, const Product *product) {
  for (int gate = 0; gate < MAX_GATES; gate++)
    if (depends_on_layer(scan, product->weights[gate].base)) return true;
  return false;
}

// Counts `cell` among the layer's, and says whether it reads them other than as its old state.
static bool feeds_back(Scan *scan, const CellStep *cell) {
  *stamp_of(scan, cell->h->producer) = -scan->stamp;
  if (cell->c) *stamp_of(scan, cell->c->producer) = -scan->stamp;
  for (int i = 0; i < cell->inputs.count; i++)
    if (depends_on_layer(scan, cell->inputs.items[i].input.base) ||
        weights_depend_on_layer(scan, &cell->inputs.items[i]))
      return true;
  for (int gate = 0; gate < MAX_GATES; gate++)
    for (int i = 0; i < cell->terms[gate].count; i++)
      if (depends_on_layer(scan, cell->terms[gate].items[i].base)) return true;
  return weights_depend_on_layer(scan, &cell->state);
}

static int position_of(const Scan *scan, const Value *value) {
  return scan->sites[value->producer->id].position;
}

// The state

static void choose_state(CellStep *cell, int input) {
  cell->state = cell->inputs.items[input];
  for (cell->inputs.count--; input < cell->inputs.count; input++)
    cell->inputs.items[input] = cell->inputs.items[input + 1];
}

static bool has_state_weights(const CellStep *cell) {
  for (int gate = 0; gate < MAX_GATES; gate++)
    if (cell->state.weights[gate].base) return true;
  return false;
}

// Whether `cell` multiplies the result of `before` by weights, which makes that its state.
static bool take_state_from(CellStep *cell, const CellStep *before) {
  if (!shape_equal(cell->h->shape, before->h->shape)) return false;
  View h = view_of(before->h, SHAPE(before->batch, before->hidden));
  for (int i = 0; cell->kind == CELL_LSTM && i < cell->inputs.count; i++)
    if (view_equal(&cell->inputs.items[i].input, &h)) {
      choose_state(cell, i);
      break;
    }
  return has_state_weights(cell);
}

// The first cell's state is whatever meets the weights that the second applies to its own. Failing
// that, any input as wide as the state gives the right numbers; the best is an earlier layer's.
static void take_first_state(CellStep *first, const CellStep *second) {
  int chosen = -1;
  for (int i = 0; first->kind == CELL_LSTM && i < first->inputs.count; i++) {
    const Product *product = &first->inputs.items[i];
    if (product->input.layout.shape.dims[1] != first->hidden) continue;
    if (second && !product_shares_weights(product, &second->state, first->has_gate)) continue;
    chosen = i;
    if (first->previous && product->input.base->producer &&
        product->input.base->producer == first->previous->producer)
      break;
  }
  if (chosen >= 0) choose_state(first, chosen);
}

// Agreement

static bool biases_agree(const CellStep *cell, const CellStep *model, int row) {
  double tolerance = cell->h->type == TYPE_F64 ? 1e-15 : 1e-7; // a folded sum is rounded once more
  for (int64_t i = row * cell->hidden; i < (row + 1) * cell->hidden; i++)
    if (!(fabs(cell->bias[i] - model->bias[i]) <= tolerance * (1 + fabs(model->bias[i]))))
      return false;
  return true;
}

// Puts the inputs of `cell` in the order of the model's, by the weights that they meet.
static bool align_inputs(CellStep *cell, const CellStep *model) {
  if (cell->inputs.count != model->inputs.count) return false;
  Product *inputs = cell->inputs.items;
  for (int i = 0; i < model->inputs.count; i++) {
    int at = i;
    while (!product_shares_weights(&inputs[at], &model->inputs.items[i], cell->has_gate))
      if (++at == cell->inputs.count) return false;
    Product found = inputs[at];
    inputs[at] = inputs[i];
    inputs[i] = found;
  }
  return true;
}

// Whether the model's weights compute `cell` too. A gate that a zero state hid may be anything.
static bool cell_agrees(CellStep *cell, const CellStep *model) {
  if (cell->inverted != model->inverted) return false;
  for (int gate = 0; gate < MAX_GATES; gate++)
    if (cell->has_gate[gate] && (!model->has_gate[gate] || !biases_agree(cell, model, gate) ||
                                 cell->terms[gate].count != model->terms[gate].count))
      return false;
  if (cell->kind == CELL_GRU && !biases_agree(cell, model, GRU_RESET_BIAS)) return false;
  bool is_zero = !cell->state.input.base || view_is_zero(&cell->state.input);
  if (!is_zero && (cell->linear_before_reset != model->linear_before_reset ||
                   !product_shares_weights(&cell->state, &model->state, cell->has_gate)))
    return false;
  return align_inputs(cell, model);
}

// Layers

static CellStep *read_cell(Scan *scan, Node *root, const char **out_refusal) {
  Match match = match_new(scan->graph, scan->rule);
  match.quiet = true; // the trace has shown this match already
  CellStep *cell = NEW(scan->graph->cx, CellStep);
  Value *previous;
  *out_refusal = NULL;
  if (!root->parent || !cell_match(&match, scan->kind, node_output(root, 0), &previous))
    return NULL;
  const char *refusal = cell_read(&match, scan->kind, cell);
  if (previous) *out_refusal = refusal; // without an old state it is most likely no cell at all
  return refusal ? NULL : cell;
}

// The cell that takes both of this one's states, or NULL.
static CellStep *read_follower(Scan *scan, const CellStep *cell) {
  Value *state = cell->c ? cell->c : cell->h;
  Node *root = scan->sites[state->producer->id].follower;
  const char *refusal;
  CellStep *next =
      root && root->parent == state->producer->parent ? read_cell(scan, root, &refusal) : NULL;
  return next && next->previous == state && take_state_from(next, cell) ? next : NULL;
}

// Why `next` cannot join the layer, or NULL.
static const char *objection(Scan *scan, const Layer *layer, CellStep *next) {
  const CellStep *last = layer->cells.items[layer->cells.count - 1];
  if (layer->model == layer->cells.items[0] ||
      (next != layer->model && !cell_agrees(next, layer->model)))
    return "its weights or its bias are different";
  if (last->c && last->c->use_count > 2) return "the cell state before it is used elsewhere too";
  if (feeds_back(scan, next)) return "its input depends on an earlier step";
  return NULL;
}

static void extend_layer(Scan *scan, Layer *layer, CellStep *next) {
  for (; next; next = read_follower(scan, next)) {
    const char *reason = objection(scan, layer, next);
    if (reason) {
      remark(scan->graph, REMARK_MISSED, scan->rule, next->h->producer,
             "the cell at %s is not joined to the one before: %s", node_name(next->h->producer),
             reason)
          ->format = reason;
      return;
    }
    PUSH(scan->graph->cx, &layer->cells, next);
  }
}

static void replace_layer(Scan *scan, const Layer *layer) {
  Graph *graph = scan->graph;
  int count = layer->cells.count;
  const Value *first = layer->cells.items[0]->h, *last = layer->cells.items[count - 1]->h;
  scan->disturbed_until = (int)max_i64(scan->disturbed_until, position_of(scan, last));
  Region *region = last->producer->parent;
  if (!scan->disturbed.count || scan->disturbed.items[scan->disturbed.count - 1] != region)
    PUSH(graph->cx, &scan->disturbed, region);
  Node *node = layer_replace(graph, layer, scan->rule, &scan->matrices);
  Remark *said = count == 1 ? remark(graph, REMARK_DONE, scan->rule, node,
                                     "the cell at %s is one step", node_name(first->producer))
                            : remark(graph, REMARK_DONE, scan->rule, node,
                                     "%d cells, from %s to %s, are one %s layer", count,
                                     node_name(first->producer), node_name(last->producer),
                                     node && node->as.recurrent.reverse ? "backward" : "forward");
  said->count = count;
}

static void begin_search(Scan *scan, const CellStep *first) {
  int start = position_of(scan, first->c ? first->c : first->h);
  scan->stamp++;
  if (start > scan->disturbed_until) {
    scan->settled_position = start;
    scan->settled_id = scan->graph->node_count;
  } else if (start < scan->settled_position) {
    scan->settled_position = scan->settled_id = 0;
  }
}

// Returns why the cell at `root` begins no layer, or NULL if it does or is not worth a word.
static const char *try_layer(Scan *scan, Node *root) {
  const char *refusal;
  CellStep *first = read_cell(scan, root, &refusal);
  if (!first) return refusal;
  CellStep *second = read_follower(scan, first);
  if (!first->previous && !second) return NULL; // only a gated activation
  take_first_state(first, second);
  if (!second && !has_state_weights(first)) return "no gate multiplies the old state by weights";
  begin_search(scan, first);
  if (feeds_back(scan, first) || depends_on_layer(scan, first->state.input.base))
    return "a gate reads the new cell state, as a peephole does";

  bool lends_weights =
      second && !weights_depend_on_layer(scan, &second->state) && cell_agrees(first, second);
  Layer layer = {.model = lends_weights ? second : first};
  PUSH(scan->graph->cx, &layer.cells, first);
  extend_layer(scan, &layer, second);
  replace_layer(scan, &layer);
  return NULL;
}

static bool find_cells(Scan *scan, Recogniser *recogniser, Nodes nodes) {
  bool found = false;
  Match match = match_new(scan->graph, scan->rule);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    scan->sites[node->id].position = i;
    if (node->primitive != PRIM_MAP || !dtype_is_float(node_output(node, 0)->type)) continue;
    Value *previous;
    if (cell_match(&match, scan->kind, node_output(node, 0), &previous)) {
      found = scan->sites[node->id].is_cell = true;
      Site *before = previous && previous->producer ? &scan->sites[previous->producer->id] : NULL;
      if (before && !before->follower) before->follower = node;
    } else if (cell_is_near(&match, scan->kind)) {
      near_miss_hold(recogniser, &match);
    }
  }
  return found;
}

void recognise_layers(Recogniser *recogniser, Cell cell) {
  Graph *graph = recogniser->graph;
  Scan scan = {graph, cell, cell == CELL_LSTM ? "lstm" : "gru", .disturbed_until = -1};
  if (!context_enabled(graph->cx, scan.rule)) return;
  scan.site_count = graph->node_count;
  scan.sites = NEW_ARRAY(graph->cx, Site, scan.site_count);
  Nodes nodes = graph_nodes(graph);
  if (!find_cells(&scan, recogniser, nodes)) return;
  for (int i = 0; i < nodes.count; i++) {
    Node *root = nodes.items[i];
    const char *refusal = scan.sites[root->id].is_cell ? try_layer(&scan, root) : NULL;
    if (refusal)
      PUSH(graph->cx, &recogniser->misses,
           (NearMiss){scan.rule, root, root, node_output(root, 0), refusal});
  }
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->parent && nodes.items[i]->primitive == PRIM_CONCAT)
      layer_restack(graph, nodes.items[i], scan.rule);
  for (int i = 0; i < scan.disturbed.count; i++) region_sort(graph, scan.disturbed.items[i]);
  graph_remove_dead(graph);
}
