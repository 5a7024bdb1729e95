// Writes a chain's timetable (see chain.h) as ordinary nodes, so that any kernel can run a band.
// Along a fixed axis, every band has a fixed extent:
//
//   the first trips   one by one, while tasks start up or touch their padding
//   a loop            of the steady trips, whose states are all that the tasks carry
//   the last trips    one by one
//
// Along an axis that varies there is only the loop, of as many trips as the run needs. Where each
// band starts, its extent and its padding are formulas in the trip (see trip.h), and a task that
// has not started yet, or has finished, makes an empty band.
#include "ir/remark.h"
#include "passes/tile/writer.h"

static bool is_total(const Writer *w, int root) {
  return pace_is_total(root_pace(w->chain, root)) && !root_is_layer_state(w->chain, root);
}

static Values carried_values(const Writer *w) {
  Values values = {0};
  for (int root = w->first_root; root < w->end_root; root++) {
    Value *const *carried = progress_of(w, root)->carried;
    for (int i = 0; i < CARRIES; i++)
      if (carried[i]) PUSH(w->b.graph->cx, &values, carried[i]);
  }
  return values;
}

static void replace_carried(const Writer *w, Values values) {
  for (int root = w->first_root, next = 0; root < w->end_root; root++) {
    Value **carried = progress_of(w, root)->carried;
    for (int i = 0; i < CARRIES; i++)
      if (carried[i]) carried[i] = values.items[next++];
    if (carried[HALO]) stand_for(w, root, "the halo of ", carried[HALO]);
    if (carried[WHOLE] && !root_is_layer_state(w->chain, root))
      stand_for(w, root, is_total(w, root) ? TOTAL_SO_FAR : NULL, carried[WHOLE]);
  }
}

static Value *build_room(Writer *w, const Value *like, Shape shape) {
  return build_blank(&w->b, like->type, shape,
                     layout_order(&w->chain->sequence->layouts->layouts.items[like->id]));
}

// A total that no trip has begun is filled with zeros, in the order that its sum will need.
static void begin_totals(Writer *w) {
  FOR_EACH_MEMBER (index, w->chain)
    FOR_EACH_ROOT (root, chain_task(w->chain, index)) {
      Value **total = &progress_of(w, root)->carried[WHOLE];
      if (!is_total(w, root) || !chain_exports(w->chain, root) || *total) continue;
      const Value *like = chain_root(w->chain, root)->value;
      writer_turn_to(w, index);
      const Scalar nothing = scalar_identity(total_combine(w->chain, root), like->type);
      Value *filling =
          build_broadcast(&w->b, build_scalar(&w->b, like->type, nothing), like->shape);
      Value *room = stand_for(w, root, TOTAL_SO_FAR, build_room(w, like, like->shape));
      *total = stand_for(w, root, TOTAL_SO_FAR,
                         build_update(&w->b, room, filling, (Band){.extent = like->shape.dims[0]}));
    }
}

static void write_loop(Writer *w, Extent trips, const Trip *trip, Origins origins) {
  begin_totals(w);
  writer_turn_to(w, w->chain->cut.last);
  Builder outer = w->b;
  const Values initial = carried_values(w);
  w->b = builder_nested(&outer);
  for (int i = 0; i < initial.count; i++)
    region_add_parameter(outer.graph, w->b.region, initial.items[i]->type, initial.items[i]->shape);
  replace_carried(w, w->b.region->parameters);
  w->advances = !w->chain->varies;
  write_trip(w, trip);
  w->advances = false;
  build_yield(&w->b, carried_values(w));
  outer.origins = origins;
  const Values final =
      build_loop(&outer, (LoopAttributes){trips, initial.count}, initial, w->b.region);
  replace_carried(w, final);
  w->b = outer;
}

// Both return the most trips that a run takes.
static int64_t write_fixed_trips(Writer *w, Origins origins) {
  const Chain *chain = w->chain;
  const bool backwards = chain->direction == BACKWARDS;
  const int64_t loop_start = backwards ? chain->last_steady : chain_first_steady(chain);
  for (int64_t done = 0; done < chain_trips(chain);) {
    const int64_t number = backwards ? chain->last_trip - done : chain->first_trip + done;
    const int64_t looped = number == loop_start ? chain_looped_trips(chain) : 0;
    const Trip trip = trip_numbered(number);
    if (looped)
      write_loop(w, looped, &trip, origins);
    else
      write_trip(w, &trip);
    done += max_i64(looped, 1);
  }
  return chain_trips(chain);
}

static int64_t write_varying_trips(Writer *w, Origins origins) {
  Extent trips;
  const Trip trip = trip_of_loop(w->chain, &trips);
  write_loop(w, trips, &trip, origins);
  return extent_largest(trips);
}

static void start_output(Writer *w, int root) {
  const Value *output = chain_root(w->chain, root)->value;
  const Pace *pace = root_pace(w->chain, root);
  Value **carried = progress_of(w, root)->carried;
  Value *replaced = face_replaced_by(&w->replacements, root);
  if (replaced)
    carried[WHOLE] = build_reshape(&w->b, replaced, output->shape);
  else if (chain_exports(w->chain, root))
    carried[WHOLE] = stand_for(w, root, NULL, build_room(w, output, output->shape));
  const int64_t halo = min_i64(pace_halo(pace), extent_largest(pace->extent));
  if (w->chain->varies && halo > 0)
    carried[HALO] = stand_for(w, root, "the halo of ",
                              build_room(w, output, shape_with(output->shape, pace->axis, halo)));
}

static void start_member(Writer *w, int index) {
  const Task *task = chain_task(w->chain, index);
  const Node *node = task->node;
  writer_turn_to(w, index);
  FOR_EACH_ROOT (root, task)
    if (!pace_is_total(root_pace(w->chain, root))) start_output(w, root);
  const int axis = member_pace(w->chain, index)->axis;
  if (axis_is_summed(axis) && task->addend_slot != NO_ADDEND &&
      !chain_has_member(w->chain, task->links[axis][task->addend_slot].source))
    progress_of(w, total_holder(w->chain, task->first_root))->carried[WHOLE] =
        node_input(node, task->addend_slot);
  for (int i = 1; runs_in_time(task, member_pace(w->chain, index)) && i < node->outputs.count;
       i++) {
    Value *given = node_input(node, node_descriptor(node)->first_state_slot + i - 1);
    const Value *state = node_output(node, i);
    progress_of(w, task->first_root + i)->carried[WHOLE] =
        given ? given : build_filled(&w->b, state->type, state->shape, 0);
  }
}

static void report(const Writer *w, int64_t trips) {
  const Chain *chain = w->chain;
  const Cut *cut = &chain->cut;
  const char *axis = axis_is_summed(cut->axis) ? "an axis that the last sums over"
                                               : pool_format(w->b.graph->cx, "axis %d", cut->axis);
  Remark *made = remark(
      w->b.graph, REMARK_DONE, "tile", NULL, "%s to %s run in %s%lld %s of %lld along %s%s",
      node_name(chain_task(chain, cut->first)->node), node_name(chain_task(chain, cut->last)->node),
      chain->varies ? "up to " : "", (long long)trips, cut->overlaps ? "panes" : "bands",
      (long long)cut->rows, axis, chain->direction == BACKWARDS ? ", backwards" : "");
  FOR_EACH_MEMBER (index, chain)
    remark_about_node(w->b.graph, made, chain_task(chain, index)->node);
}

static void hand_over(Writer *w, int index) {
  const Task *task = chain_task(w->chain, index);
  if (w->chain->roles[index] == MOVED_AFTER) node_move_before(task->node, w->b.before);
  if (w->chain->roles[index] != MEMBER) return;
  FOR_EACH_ROOT (root, task) {
    if (!chain_exports(w->chain, root)) continue;
    Value *whole = progress_of(w, root)->carried[WHOLE];
    writer_turn_to(w, index);
    if (pace_is_total(member_pace(w->chain, index)))
      whole = build_finished_sum(&w->b, task->node, whole);
    value_replace(chain_root(w->chain, root)->value, stand_for(w, root, NULL, whole));
  }
}

// The chain takes the place of its last task. The old nodes are left dead, and the views of their
// outputs out of place.
void chain_rewrite(const Chain *chain) {
  Graph *graph = chain->sequence->graph;
  const Task *first = chain_task(chain, chain->cut.first),
             *last = chain_task(chain, chain->cut.last);
  Writer w = {chain,
              builder_at(graph, last->node, "tile"),
              first->first_root,
              last->end_root,
              NEW_ARRAY(graph->cx, Progress, last->end_root - first->first_root),
              chain_replacements(chain)};
  Origins origins = {0};
  FOR_EACH_MEMBER (index, chain) {
    start_member(&w, index);
    origins_add(graph->cx, &origins, chain_task(chain, index)->node->origins);
  }
  const bool is_one_loop = chain->varies && !chain->cut.overlaps;
  report(&w, is_one_loop ? write_varying_trips(&w, origins) : write_fixed_trips(&w, origins));
  for (int index = chain->cut.first; index <= chain->cut.last; index++) hand_over(&w, index);
}
