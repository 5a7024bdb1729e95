// Decides which values share bytes. There is one move: a root gives up its own storage and is made
// where something later needs it. From the outside in:
//
//   a few ceilings   on how high a move may raise the live bytes; the lowest peak wins
//   every node       last to first, so a destination is settled before anything moves into it, and
//                    a root moves alone, before anything has moved into it in turn
//   its chances      each transfer (a part of a concatenation, a band, a loop's state, a result),
//                    and then an input that its output could overwrite
//   five tests       the root is free to move, it fits the place, the place is known and is vacant
//                    when it is born, and the merged lifetime stays under the ceiling
//
// A transfer that fails a test becomes a copy, and the test's words tell the user why.
//
// Places are compared as formulas, and a root's place is derived from its destination's by the same
// algebra as any view's. So a move is right at every size; only its cost is that of the largest.
#include "ir/late.h"
#include "ir/liveness.h"
#include "passes/memory/lend.h"
#include "passes/memory/views.h"

// The stretch of time in which a root's place is its own.
typedef struct {
  int vacant_from;       // the last moment that the occupant before it is read, or -1
  const Value *occupant; // that one: an old state
  int overwritten_at;    // the first moment at which the root can no longer be read there
  int sound_after;       // the last measure whose requirements keep the place within its storage
} Tenancy;

enum { NO_SHARING = -1 }; // as a ceiling

// The ceilings that would all lead to the same moves, both ends inclusive.
typedef struct {
  int64_t lowest, highest;
} Ceilings;

static const Tenancy FOR_EVER = {-1, NULL, INT32_MAX};

typedef struct {
  Context *cx;
  const Layouts *layouts;
  const Timeline *timeline;
  Placement *placement;
  Tenancy *tenancies; // by value id
  bool *moved;        // by value id
  Profile live;
  int64_t ceiling;          // how high a move may raise the live bytes around it
  const Node *later_reader; // the one in the way of the move that is being tried, or NULL
  Ceilings alike;
  bool trains;
} Aliaser;

static int64_t arena_cost(const Aliaser *a, const Storage *storage) {
  return storage->kind == BUFFER_OUTPUT ? 0
                                        : round_up(storage->bytes, a->layouts->target->alignment);
}

// Whether the node reads `root` only element by element, at the very place that it writes.
static bool reads_only_in_place(const Aliaser *a, const Node *node, const Value *root,
                                const Layout *written) {
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (!input || value_root(input) != root) continue;
    const Place read = place_of(a->placement, input);
    if (!slot_is_overwritable(a->layouts, node, slot) || !layout_equal(&read.layout, written))
      return false;
  }
  return !node->regions[0];
}

// Whether `root` is the last state of a loop that starts from `first`, and reads it nowhere else.
static bool is_carried_from(const Aliaser *a, const Value *root, const Value *first,
                            const Layout *written) {
  const Node *loop = root->producer;
  if (root->slot >= loop_states(loop) || node_input(loop, root->slot) != first) return false;
  for (int slot = 0; slot < loop->inputs.count; slot++)
    if (slot != root->slot && value_root(node_input(loop, slot)) == first) return false;
  const Place read = place_of(a->placement, first);
  return layout_equal(&read.layout, written);
}

// Whether `root` is a concatenation that starts with `old`, just where that lies.
static bool extends_in_place(const Aliaser *a, const Value *root, const Value *old,
                             const Layout *written) {
  const Node *maker = root->producer;
  if (!maker || maker->primitive != PRIM_CONCAT || value_root(node_input(maker, 0)) != old)
    return false;
  const Layout first = band_layout(node_descriptor(maker)->parts(a->cx, maker).items, written, 0);
  const Place held = place_of(a->placement, node_input(maker, 0));
  return shape_count(first.shape) == shape_count(old->shape) && layout_equal(&first, &held.layout);
}

// The moment of the last measure that `node` sees and `extent` mentions, if that is after `moment`.
static int after_measures(const Aliaser *a, const Node *node, Extent extent, int moment) {
  if (!extent_mentions(extent, SYMBOL_MEASURED)) return moment;
  SymbolList symbols = {0};
  extent_collect_symbols(a->cx, extent, &symbols);
  for (int i = 0; i < symbols.count; i++) {
    const Node *measure = region_find_measure(node->parent, symbols.items[i]);
    if (measure) moment = (int)max_i64(moment, a->timeline->begin[measure->id]);
  }
  return moment;
}

// A root has the size of its view only once that has been required, and a part lies within its
// whole only once no other part can be negative.
static int last_safeguard(const Aliaser *a, const Node *node, const Value *value, int moment) {
  if (!node->parent->measures) return moment;
  for (; value_lender(value); value = value_lender(value))
    for (int axis = 0; view_only_respells(value->producer) && axis < value->shape.rank; axis++) {
      moment = after_measures(a, node, value->shape.dims[axis], moment);
      moment = after_measures(a, node, value_lender(value)->shape.dims[axis], moment);
    }
  const Descriptor *descriptor = node_descriptor(node);
  const Bands parts = descriptor->parts ? descriptor->parts(a->cx, node) : (Bands){0};
  for (int i = 0; i < parts.count; i++)
    if (extent_least(parts.items[i].extent) < 0)
      moment = after_measures(a, node, parts.items[i].extent, moment);
  return moment;
}

// Each test returns the obstacle that it finds, or NULL.

static const char *test_freedom(Aliaser *a, const Node *node, const Value *root, Tenancy tenancy) {
  if (root->constant) return "it is a constant";
  if (value_is_state(root)) return "it is carried from one trip of a loop to the next";
  if (!root->producer) return "it is an input of the model";
  if (root->producer->parent != node->parent) return "it is made outside this loop or branch";
  const int last_use = a->timeline->last_use[root->id];
  if (last_use >= tenancy.overwritten_at) {
    a->later_reader = a->timeline->node_at.items[last_use];
    return "it is read again later";
  }
  return a->moved[root->id] ? "it already lies in another tensor" : NULL;
}

// Turns `layout` from the value's into its root's.
static const char *test_fit(const Aliaser *a, const Value *value, Layout *layout) {
  const Value *root = value_root(value);
  if (!trace_to_root(value, layout)) return "it is a part or a rearrangement of another tensor";
  // The order of a sum follows the order of the axes, and must not depend on what is shared.
  if (!shape_equal(layout_order_at_largest(layout),
                   layout_order_at_largest(&a->placement->roots[root->id].layout)))
    return "its elements lie in another order";
  return layout_suits(a->layouts, root, layout) ? NULL
                                                : "a kernel or a reshape needs it without gaps";
}

// Loop nests can find a place by a late size. Libraries and tuned kernels are given addresses.
static bool finds_late_places(const Aliaser *a, const Node *node) {
  return !choice_of(a->layouts, node)->kernel || node->primitive == PRIM_MAP ||
         node->primitive == PRIM_REDUCE || node->primitive == PRIM_GATHER;
}

static bool readers_find_late_places(const Aliaser *a, const Value *value) {
  FOR_EACH_USE (use, value)
    if (primitive_is_view(use->node->primitive)
            ? !readers_find_late_places(a, node_output(use->node, 0))
            : !finds_late_places(a, use->node))
      return false;
  return true;
}

static const char *test_knowledge(const Aliaser *a, const Value *root, const Layout *layout,
                                  Tenancy tenancy) {
  const Node *maker = root->producer;
  if (a->layouts->target->late_bytes && extent_is_late(a->layouts->graph, layout->offset) &&
      !(finds_late_places(a, maker) && readers_find_late_places(a, root)))
    return "its place follows a state's length, which a recorded launch must not hold";
  int known = after_measures(a, maker, layout->offset, tenancy.sound_after);
  for (int axis = 0; axis < layout->shape.rank; axis++)
    known = after_measures(a, maker, layout->strides[axis], known);
  return a->timeline->begin[maker->id] > known
             ? NULL
             : "its place depends on a size that is measured after it is made";
}

// The root may be born after the occupant's last reading, or be made by that very reader if it can
// overwrite the occupant element by element, or only appends to it.
static const char *test_vacancy(const Aliaser *a, const Value *root, const Layout *layout,
                                Tenancy tenancy) {
  const int born = a->timeline->begin[root->producer->id];
  if (born > tenancy.vacant_from) return NULL;
  if (born == tenancy.vacant_from && is_carried_from(a, root, tenancy.occupant, layout))
    return NULL;
  const bool made_by_last_reader = born == tenancy.vacant_from && root->slot == 0;
  if (made_by_last_reader && (reads_only_in_place(a, root->producer, tenancy.occupant, layout) ||
                              extends_in_place(a, root, tenancy.occupant, layout)))
    return NULL;
  return "the old state is still needed when it is made";
}

// Trades the live bytes of `own` for a longer life of `shared`, or with a sign of -1 trades back.
static void trade_lifetimes(Aliaser *a, const Storage *own, const Storage *shared, int sign) {
  profile_add(&a->live, own->first, own->last, -sign * arena_cost(a, own));
  profile_add(&a->live, own->first, shared->first - 1, sign * arena_cost(a, shared));
  profile_add(&a->live, shared->last + 1, own->last, sign * arena_cost(a, shared));
}

// A large storage that comes alive early for a small part can waste more than the copy would.
static bool merge_if_cheap(Aliaser *a, const Storage *own, Storage *shared) {
  const int64_t before = profile_max(&a->live, own->first, own->last);
  trade_lifetimes(a, own, shared, 1);
  const int64_t after = profile_max(&a->live, own->first, own->last);
  if (after > max_i64(before, a->ceiling)) {
    trade_lifetimes(a, own, shared, -1);
    a->alike.highest = min_i64(a->alike.highest, after - 1);
    return false;
  }
  if (after > before) a->alike.lowest = max_i64(a->alike.lowest, after);
  if (shared->kind == BUFFER_ACTIVATION && own->bytes == shared->bytes &&
      shape_count(own->value->shape) == shape_count(shared->value->shape)) {
    shared->name = own->name;
    shared->kind = own->kind;
    shared->value = own->value;
  }
  shared->first = (int)min_i64(shared->first, own->first);
  shared->last = (int)max_i64(shared->last, own->last);
  return true;
}

static const char *try_move(Aliaser *a, const Node *node, const Value *value, Place place,
                            Tenancy tenancy) {
  const Value *root = value_root(value);
  const char *obstacle = test_freedom(a, node, root, tenancy);
  if (!obstacle) obstacle = test_fit(a, value, &place.layout);
  if (obstacle) return obstacle;
  tenancy.sound_after = last_safeguard(a, node, value, tenancy.sound_after);
  obstacle = test_knowledge(a, root, &place.layout, tenancy);
  if (!obstacle) obstacle = test_vacancy(a, root, &place.layout, tenancy);
  if (obstacle) return obstacle;
  if (a->ceiling == NO_SHARING && !fills_a_whole(root)) return "reuse is disabled";
  if (!merge_if_cheap(a, a->placement->roots[root->id].storage, place.storage))
    return "holding the whole from so early would raise the peak";
  a->placement->roots[root->id] = place;
  a->tenancies[root->id] = tenancy;
  a->moved[root->id] = true;
  return NULL;
}

// For a value that `node` overwrites: this may be its last reader, but nothing within it may be.
static const char *try_move_under(Aliaser *a, const Node *node, const Value *value,
                                  const Value *output) {
  const int now = a->timeline->begin[node->id];
  Tenancy tenancy = a->tenancies[output->id];
  tenancy.overwritten_at = now + 1;
  const Value *root = value_root(value);
  const Place read = place_of(a->placement, value);
  if (!node->regions[0] && root->producer && !reads_only_in_place(a, node, root, &read.layout))
    return "the step also reads it in another arrangement";
  const char *obstacle = try_move(a, node, value, place_of(a->placement, output), tenancy);
  if (!obstacle) a->tenancies[root->id].overwritten_at = now;
  return obstacle;
}

// The last moment at which any node but `update` reads the value, or a view of it; or -1.
static int last_other_reading(const Aliaser *a, const Value *value, const Node *update) {
  int last = -1;
  FOR_EACH_USE (use, value) {
    const Node *reader = use->node;
    if (primitive_is_view(reader->primitive))
      last = (int)max_i64(last, last_other_reading(a, node_output(reader, 0), update));
    else if (reader != update || use->slot != 0)
      last = (int)max_i64(last, a->timeline->end[reader->id]);
  }
  return last;
}

// A band may be made in place once the rest of the whole is there, if nothing reads what it
// replaces. In a training step it may also follow those readers, or be the last of them.
static const char *try_move_into_band(Aliaser *a, const Node *update, const Transfer *transfer) {
  const Value *before = node_input(update, 0);
  const Place from = place_of(a->placement, before), to = place_of(a->placement, transfer->whole);
  const bool is_read = before->use_count > 1;
  if (!place_equal(&from, &to) || (is_read && !a->trains) || value_lender(before))
    return "the band that it replaces is still being read";
  Tenancy tenancy = a->tenancies[transfer->whole->id];
  tenancy.occupant = is_read ? before : NULL;
  tenancy.vacant_from = (int)max_i64(before->producer ? a->timeline->end[before->producer->id] : -1,
                                     is_read ? last_other_reading(a, before, update) : -1);
  return try_move(a, update, transfer->source, transfer->destination, tenancy);
}

// The value that lies where a transfer leads until it is last read, or NULL.
static const Value *old_state(const Aliaser *a, const Transfer *transfer) {
  const Graph *graph = a->layouts->graph;
  if (!transfer->whole) {
    const int result = (int)(transfer->destination.storage - a->placement->results);
    const GraphState *state = graph_state_of_result(graph, result);
    return state ? graph->body->parameters.items[state->input] : NULL;
  }
  const Node *loop = transfer->whole->producer;
  const int slot = transfer->whole->slot;
  const bool is_state = slot < loop_states(loop);
  return is_state ? loop->regions[0]->parameters.items[slot] : NULL;
}

static bool only_appends_to(const Aliaser *a, const Transfer *transfer, const Value *old) {
  Layout whole = transfer->destination.layout;
  return trace_to_root(transfer->source, &whole) &&
         extends_in_place(a, value_root(transfer->source), old, &whole);
}

static const char *try_transfer(Aliaser *a, const Node *node, const Transfer *transfer) {
  const Value *whole = transfer->whole;
  if (node_descriptor(node)->updates_input && transfer->source != node_input(node, 0))
    return try_move_into_band(a, node, transfer);
  if (node_is_loop(node) || node_descriptor(node)->updates_input)
    return try_move_under(a, node, transfer->source, whole);
  Tenancy tenancy = whole ? a->tenancies[whole->id] : FOR_EVER;
  const Value *occupant = old_state(a, transfer);
  if (occupant && (whole || !only_appends_to(a, transfer, occupant))) {
    tenancy.occupant = occupant;
    tenancy.vacant_from = a->timeline->last_use[occupant->id];
  }
  return try_move(a, node, transfer->source, transfer->destination, tenancy);
}

// The latest part of a concatenation chooses first, as do a loop's states before its stacks. A band
// has to wait for its whole.
static void elide_transfers(Aliaser *a, const Node *node) {
  const Transfers transfers = node_transfers(a->placement, node);
  for (int i = 0; i < transfers.count; i++) {
    const Transfer *transfer =
        &transfers.items[node_descriptor(node)->updates_input ? i : transfers.count - 1 - i];
    const Place source = place_of(a->placement, transfer->source);
    if (place_equal(&source, &transfer->destination)) continue;
    a->later_reader = NULL;
    const char *obstacle = try_transfer(a, node, transfer);
    if (obstacle) a->placement->copied_bytes += value_bytes(transfer->source);
    PUSH(a->cx, &a->placement->sharings,
         (Sharing){node, transfer->source, transfer->whole, true, obstacle, a->later_reader});
  }
}

static void overwrite_an_input(Aliaser *a, const Node *node) {
  Sharing sharing = {node, .whole = node_output(node, 0)};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    if (!slot_is_overwritable(a->layouts, node, slot)) continue;
    sharing.value = node_input(node, slot);
    a->later_reader = NULL;
    sharing.obstacle = try_move_under(a, node, sharing.value, sharing.whole);
    sharing.later_reader = a->later_reader;
    if (!sharing.obstacle) break;
  }
  if (sharing.value) PUSH(a->cx, &a->placement->sharings, sharing);
}

static void alias_region(Aliaser *a, const Region *region) {
  for (const Node *node = region->last; node; node = node->previous) {
    for (int i = 1; i >= 0; i--)
      if (node->regions[i]) alias_region(a, node->regions[i]);
    elide_transfers(a, node);
    if (node->outputs.count && !node_descriptor(node)->updates_input) overwrite_an_input(a, node);
  }
}

static void give_own_storage(Aliaser *a, const Node *node, int64_t *tally) {
  const int now = a->timeline->begin[node->id];
  tally_add(
      a->cx, tally, (Lifetime){now, now},
      round_up(choice_of(a->layouts, node)->needs.least_workspace, a->layouts->target->alignment));
  for (int i = 0; i < node->outputs.count && !primitive_is_view(node->primitive); i++) {
    const Value *root = node_output(node, i);
    Storage *storage = storage_new(a->cx, root, now, a->timeline->last_use[root->id]);
    tally_add(a->cx, tally, (Lifetime){storage->first, storage->last}, arena_cost(a, storage));
    a->placement->roots[root->id] = (Place){storage, a->layouts->layouts.items[root->id]};
    a->tenancies[root->id] = FOR_EVER;
  }
}

static Aliaser alias_under(const Layouts *layouts, const Timeline *timeline, int64_t ceiling) {
  Graph *graph = layouts->graph;
  Context *cx = graph->cx;
  Aliaser a = {cx,
               layouts,
               timeline,
               placement_new(layouts),
               NEW_ARRAY(cx, Tenancy, graph->value_count),
               NEW_ARRAY(cx, bool, graph->value_count),
               .ceiling = ceiling,
               .alike = {0, INT64_MAX},
               .trains = graph_trains(graph)};
  const int moments = timeline->node_at.count;
  int64_t *tally = NEW_ARRAY(cx, int64_t, moments + 1);
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) give_own_storage(&a, nodes.items[i], tally);
  tally_finish(cx, tally, moments);
  a.live = profile_new(cx, tally, moments);
  alias_region(&a, graph->body);
  a.placement->peak = profile_max(&a.live, 0, moments - 1);
  return a;
}

static bool ceilings_include(Ceilings ceilings, int64_t ceiling) {
  return ceilings.lowest <= ceiling && ceiling <= ceilings.highest;
}

// A move that raises the live bytes around it may be harmless, harmful, or the first of several
// that lower them. So a few ceilings are tried, and the lowest peak wins, then the least copying.
Placement *place_values(const Layouts *layouts) {
  enum { TRIES = 6 };
  Context *cx = layouts->graph->cx;
  const Timeline timeline = timeline_new(layouts->graph);
  const Aliaser eager = alias_under(layouts, &timeline, INT64_MAX);
  int64_t best_ceiling = INT64_MAX, peak = eager.placement->peak,
          copied = eager.placement->copied_bytes;
  Ceilings last_tried = eager.alike;
  for (int i = 0; i <= TRIES; i++) {
    const int64_t ceiling = peak - peak / TRIES * (TRIES - i);
    if (ceilings_include(eager.alike, ceiling) || ceilings_include(last_tried, ceiling)) continue;
    const PoolMark mark = pool_mark(cx);
    const Aliaser tried = alias_under(layouts, &timeline, ceiling);
    const Placement *p = tried.placement;
    if (p->peak < peak || (p->peak == peak && p->copied_bytes < copied))
      best_ceiling = ceiling, peak = p->peak, copied = p->copied_bytes;
    last_tried = tried.alike;
    pool_rewind(cx, mark);
  }
  Aliaser best = best_ceiling == INT64_MAX ? eager : alias_under(layouts, &timeline, best_ceiling);
  lend_outputs(best.placement, &timeline, &best.live);
  return best.placement;
}

Placement *place_apart(const Layouts *layouts) {
  const Timeline timeline = timeline_new(layouts->graph);
  return alias_under(layouts, &timeline, NO_SHARING).placement;
}
