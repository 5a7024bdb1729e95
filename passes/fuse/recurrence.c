// The lstm and gru rules: finds the cells of an unrolled model, and follows their states from one
// to the next to gather them into layers.
//
// A layer goes on while the next cell has the same weights and all its inputs could be known before
// the layer starts. Layers are replaced in order, so an upper one finds its inputs to be slices of
// the sequence that the lower one yields.
//
//   find_cells          matches the pattern at every map, and notes which cell follows which
//   try_layer           for each cell that is still there, in order:
//     take_first_state    decides which of its products is the one with the old state
//     extend_layer        reads the followers until one cannot join, and leaves that one the reason
//     replace_layer       builds the recurrent step (layer.c)
//   layer_restack       turns a stack of all the states into a view of the step's result

#include "ir/descriptor.h"
#include "passes/fuse/layer.h"

// What is known of a node that was there when the rule began.
typedef struct {
  int position;
  bool is_cell;
  Node *follower;  // the cell that takes this node's result for its old state
  Reason unjoined; // why this cell is not in the layer of the one before
  Node *before;    // that one
} Site;

typedef struct {
  Graph *graph;
  Cell kind;
  const char *rule;
  Site *sites;
  int site_count;
  Matrices matrices;
  Table blamed;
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
    const bool reads_more = node->regions[0] || region_sees_measures(node->parent);
    Values reads = reads_more ? node_reads(cx, node) : node->inputs;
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
static bool feeds_back(Scan *scan, const UnrolledCell *cell) {
  *stamp_of(scan, cell->h->producer) = -scan->stamp;
  if (cell->c) *stamp_of(scan, cell->c->producer) = -scan->stamp;
  for (int i = 0; i < cell->inputs.count; i++)
    if (depends_on_layer(scan, cell->inputs.items[i].input.base) ||
        weights_depend_on_layer(scan, &cell->inputs.items[i]))
      return true;
  for (int gate = 0; gate < MAX_GATES; gate++)
    for (int i = 0; i < cell->terms[gate].count; i++)
      if (depends_on_layer(scan, cell->terms[gate].items[i].base)) return true;
  for (int gate = 0; gate < PEEPHOLES; gate++)
    if (depends_on_layer(scan, cell->peepholes[gate].base)) return true;
  return weights_depend_on_layer(scan, &cell->state);
}

static int position_of(const Scan *scan, const Value *value) {
  return scan->sites[value->producer->id].position;
}

// The state

static void choose_state(UnrolledCell *cell, int input) {
  cell->state = cell->inputs.items[input];
  for (cell->inputs.count--; input < cell->inputs.count; input++)
    cell->inputs.items[input] = cell->inputs.items[input + 1];
}

static bool has_state_weights(const UnrolledCell *cell) {
  for (int gate = 0; gate < MAX_GATES; gate++)
    if (cell->state.weights[gate].base) return true;
  return false;
}

// Whether `cell` multiplies the result of `before` by weights, which makes that its state.
static bool take_state_from(UnrolledCell *cell, const UnrolledCell *before) {
  if (!shape_equal(cell->h->shape, before->h->shape)) return false;
  View h = view_of(before->h, SHAPE(before->batch, before->hidden));
  for (int i = 0; cell->how.cell == CELL_LSTM && i < cell->inputs.count; i++)
    if (view_equal(&cell->inputs.items[i].input, &h)) {
      choose_state(cell, i);
      break;
    }
  return has_state_weights(cell);
}

// The first cell's state is whatever meets the weights that the second applies to its own. Failing
// that, any input as wide as the state gives the right numbers; the best is an earlier layer's.
static void take_first_state(UnrolledCell *first, const UnrolledCell *second) {
  int chosen = -1;
  for (int i = 0; first->how.cell == CELL_LSTM && i < first->inputs.count; i++) {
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

// Layers

// NULL if the cell has gone, or is no longer one.
static UnrolledCell *read_cell(Scan *scan, Node *root, Match *out_match, Reason *out_refusal) {
  *out_match = match_new(scan->graph, scan->rule);
  out_match->quiet = true; // the trace has shown this match already
  if (!root->parent ||
      !match_value(out_match, cell_rule(scan->kind)->pattern, node_output(root, 0)))
    return NULL;
  UnrolledCell *cell = NEW(scan->graph->cx, UnrolledCell);
  *out_refusal = cell_read(out_match, scan->kind, cell);
  return cell;
}

static Node *follower_of(const Scan *scan, const Node *node) {
  Node *follower = node->id < scan->site_count ? scan->sites[node->id].follower : NULL;
  return follower && follower->parent == node->parent ? follower : NULL;
}

static void note_unjoined(Scan *scan, const Node *root, const UnrolledCell *before, Reason reason) {
  scan->sites[root->id].unjoined = reason;
  scan->sites[root->id].before = before->h->producer;
}

static Reason comes_between(Context *cx, const Node *node) {
  return reason_expected(cx, node, "the state to pass from cell to cell as it is",
                         describe_value(cx, node_output(node, 0)));
}

// As a Clip or a mask does. A cell of some other kind reads the state along several paths.
static bool passes_state_on(Context *cx, const Node *node, const Value *state) {
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && input != state && value_soon_reaches(cx, input, state)) return false;
  }
  return true;
}

// Why `next` has no product with the state that `before` yields.
static Reason hides_state(Context *cx, const UnrolledCell *next, const UnrolledCell *before) {
  for (int i = 0; i < next->inputs.count; i++) {
    const Value *input = next->inputs.items[i].input.base;
    if (input != before->h && value_soon_reaches(cx, input, before->h))
      return comes_between(cx, input->producer);
  }
  Reason stray = cell_stray_term(cx, next, before->h);
  if (stray.node) return stray;
  const char *found = "none";
  for (int i = 0; i < next->inputs.count; i++) {
    const Value *input = next->inputs.items[i].input.base;
    if (input == before->c) found = "one with the cell state";
    if (input == before->h) found = "one with another view of it";
  }
  return reason_expected(cx, next->h->producer, "a product of weights with the old hidden state",
                         found);
}

// Finds the cell that takes `state` only once some nodes have changed it, as zoneout's two do.
static void note_changed_state(Scan *scan, const UnrolledCell *cell, const Value *state, int hops) {
  enum { MOST_HOPS = 3, MOST_READERS = 8 };
  Context *cx = scan->graph->cx;
  if (hops == MOST_HOPS || (hops && state->use_count > MOST_READERS)) return;
  FOR_EACH_USE (use, state) {
    const Node *later = follower_of(scan, use->node);
    bool goes_on =
        !later && node_descriptor(use->node)->elementwise && !nodes_have(cell->nodes, use->node);
    if ((!later && !goes_on) || !passes_state_on(cx, use->node, state)) continue;
    if (later)
      note_unjoined(scan, later, cell, comes_between(cx, use->node));
    else
      note_changed_state(scan, cell, node_output(use->node, 0), hops + 1);
  }
}

// The cell that takes both of this one's states, or NULL.
static UnrolledCell *read_follower(Scan *scan, const UnrolledCell *cell) {
  Context *cx = scan->graph->cx;
  Value *state = cell->c ? cell->c : cell->h;
  Node *root = follower_of(scan, state->producer);
  if (!root) {
    if (!cell->previous) return NULL;
    const Node *crossed = follower_of(scan, cell->h->producer);
    if (crossed)
      note_unjoined(scan, crossed, cell,
                    reason_expected(cx, crossed, "its forget gate to multiply the old cell state",
                                    "the hidden state in its place"));
    note_changed_state(scan, cell, state, 0);
    return NULL;
  }
  Match match;
  Reason refusal;
  UnrolledCell *next = read_cell(scan, root, &match, &refusal);
  if (!next || refusal.node || next->previous != state) return NULL;
  if (take_state_from(next, cell)) return next;
  note_unjoined(scan, root, cell, hides_state(cx, next, cell));
  return NULL;
}

// A term that needs an old state of the cell's own, and so cannot be computed for all ticks at
// once.
static Reason stray_term(Context *cx, const UnrolledCell *cell) {
  Reason stray = cell_stray_term(cx, cell, cell->state.input.base);
  return stray.node ? stray : cell_stray_term(cx, cell, cell->previous);
}

static Reason objection(Scan *scan, const Layer *layer, UnrolledCell *next) {
  UnrolledCell *last = layer->cells.items[layer->cells.count - 1];
  const Node *root = next->h->producer;
  if (next != layer->model) {
    // A first cell that could not take the second's weights is its own model, and stays alone.
    bool is_alone = layer->model == last && layer->cells.count == 1;
    Reason reason =
        cell_disagreement(scan->graph->cx, is_alone ? last : next, is_alone ? next : layer->model);
    if (!reason.expected && reason.node == last->h->producer) reason.node = root;
    if (reason.node) return reason;
    if (is_alone) return reason_because(root, "its weights depend on an earlier cell");
  }
  if (last->c && cell_state_reader(last, next))
    return reason_because(root, "the cell state before it is used elsewhere too");
  if (feeds_back(scan, next)) return reason_because(root, "its input depends on an earlier cell");
  return (Reason){0};
}

static void extend_layer(Scan *scan, Layer *layer, UnrolledCell *next) {
  Context *cx = scan->graph->cx;
  for (; next; next = read_follower(scan, next)) {
    Reason reason = objection(scan, layer, next);
    if (reason.node) {
      // A stray term is the cause of whatever else differs, and its own cell tells of it.
      const UnrolledCell *last = layer->cells.items[layer->cells.count - 1];
      Reason stray = stray_term(cx, next);
      if (stray.node || !stray_term(cx, last).node)
        note_unjoined(scan, next->h->producer, last, stray.node ? stray : reason);
      return;
    }
    PUSH(cx, &layer->cells, next);
  }
}

// Says why a layer begins at `first`, if it might have begun earlier or taken in more.
static void explain_start(Scan *scan, const UnrolledCell *first) {
  Context *cx = scan->graph->cx;
  Node *root = first->h->producer;
  const Site *site = &scan->sites[root->id];
  Reason reason = site->unjoined.node ? site->unjoined : stray_term(cx, first);
  if (!reason.node || !is_first_blame(cx, &scan->blamed, scan->rule, reason.node)) return;
  Nodes work = {0};
  const char *lead =
      pool_format(cx,
                  site->unjoined.node ? "the cell at %s is not joined to the one before"
                                      : "the cell at %s is only partly fused",
                  node_name(root));
  if (reason.node != root) {
    // The walk may come to the layer before, all of whose cells are not this miss's business.
    Nodes behind = nodes_behind(cx, node_output(reason.node, 0), first->previous, false);
    for (int i = 0; i < behind.count; i++)
      if (behind.items[i]->primitive != PRIM_RECURRENT) PUSH(cx, &work, behind.items[i]);
    lead = pool_format(cx, "%s, for %s", lead, node_name(reason.node));
  }
  PUSH(cx, &work, root);
  if (site->unjoined.node) PUSH(cx, &work, site->before);
  miss_remark(scan->graph, scan->rule, lead, reason, work);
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

static void begin_search(Scan *scan, const UnrolledCell *first) {
  int start = position_of(scan, first->c ? first->c : first->h);
  scan->stamp++;
  if (start > scan->disturbed_until) {
    scan->settled_position = start;
    scan->settled_id = scan->graph->node_count;
  } else if (start < scan->settled_position) {
    scan->settled_position = scan->settled_id = 0;
  }
}

// Why the gates cannot all be computed before the new cell state.
static Reason reads_new_state(Scan *scan, const UnrolledCell *cell) {
  Context *cx = scan->graph->cx;
  const Node *node = cell_stray_term(cx, cell, cell->c).node;
  return reason_because(node ? node : cell->h->producer,
                        "a gate reads the new cell state, and not through a peephole");
}

// Replaces the layer that begins with `first`, or says why none does.
static Reason begin_layer(Scan *scan, UnrolledCell *first) {
  UnrolledCell *second = read_follower(scan, first);
  if (!first->previous && !second) return (Reason){0}; // only a gated activation
  take_first_state(first, second);
  bool lends_weights = second && !cell_disagreement(scan->graph->cx, first, second).node;
  if (second && !lends_weights && !first->state.input.base) take_first_state(first, NULL);

  if (!second && !has_state_weights(first)) return cell_lacks_state(scan->graph->cx, first);
  begin_search(scan, first);
  if (feeds_back(scan, first) || depends_on_layer(scan, first->state.input.base))
    return reads_new_state(scan, first);

  lends_weights = lends_weights && !weights_depend_on_layer(scan, &second->state);
  Layer layer = {.model = lends_weights ? second : first};
  PUSH(scan->graph->cx, &layer.cells, first);
  extend_layer(scan, &layer, second);
  explain_start(scan, first);
  replace_layer(scan, &layer);
  return (Reason){0};
}

static void try_layer(Scan *scan, Recogniser *recogniser, Node *root) {
  Match match;
  Reason refusal;
  UnrolledCell *first = read_cell(scan, root, &match, &refusal);
  if (!first) return;
  if (!refusal.node) refusal = begin_layer(scan, first);
  if (!refusal.node || !cell_is_evident(scan->graph, first)) return;
  NearMiss miss = {scan->rule, root, refusal, match_nodes(&match), first->nodes, MERIT_OF_A_MATCH};
  cell_rule(scan->kind)->surroundings(&match, &miss);
  PUSH(scan->graph->cx, &recogniser->misses, miss);
}

static bool find_cells(Scan *scan, Nodes nodes) {
  bool found = false;
  Match match = match_new(scan->graph, scan->rule);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    scan->sites[node->id].position = i;
    if (!node_descriptor(node)->elementwise || !dtype_is_float(node_output(node, 0)->type) ||
        !match_value(&match, cell_rule(scan->kind)->pattern, node_output(node, 0)))
      continue;
    found = scan->sites[node->id].is_cell = true;
    const Value *previous = match_get(&match, PREVIOUS);
    Site *before = previous && previous->producer ? &scan->sites[previous->producer->id] : NULL;
    if (before && !before->follower) before->follower = node;
  }
  return found;
}

void recognise_layers(Recogniser *recogniser, Cell cell) {
  Graph *graph = recogniser->graph;
  Scan scan = {graph, cell, cell_rule(cell)->name, .disturbed_until = -1};
  if (!context_enabled(graph->cx, scan.rule)) return;
  PUSH(graph->cx, &recogniser->rules, cell_rule(cell));
  scan.site_count = graph->node_count;
  scan.sites = NEW_ARRAY(graph->cx, Site, scan.site_count);
  Nodes nodes = graph_nodes(graph);
  if (!find_cells(&scan, nodes)) return;
  for (int i = 0; i < nodes.count; i++)
    if (scan.sites[nodes.items[i]->id].is_cell) try_layer(&scan, recogniser, nodes.items[i]);
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->parent && nodes.items[i]->primitive == PRIM_CONCAT)
      layer_restack(graph, nodes.items[i], scan.rule);
  for (int i = 0; i < scan.disturbed.count; i++) region_sort(graph, scan.disturbed.items[i]);
  graph_remove_dead(graph);
}
