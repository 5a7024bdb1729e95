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
//
// On each trip each task in turn takes rows from its sources' strips, or slides over a whole tensor
// from before the chain; makes its band; puts that in its whole, if it has one; joins it to its
// halo as its own strip; and copies the next halo out.
#include "ir/remark.h"
#include "passes/tile/trip.h"

// What one task passes from trip to trip. Any of these may be NULL.
enum {
  HALO,   // its latest rows, while a reader still needs them
  WHOLE,  // its output so far, if something after the chain reads it
  HIDDEN, // a recurrent layer's states
  CELL,
  CARRIES
};

typedef struct {
  Value *carried[CARRIES];
  Value *strip; // within a trip: the halo and the band
  Extent strip_start;
} Progress;

typedef struct {
  const Chain *chain;
  Builder b;
  Progress *progress; // by task, from the chain's first
  int overwritten;
  bool advances; // the trip being written stands for the later steady ones too
} Writer;

static Node *node_at(const Writer *w, int task) { return chain_task(w->chain, task)->node; }
static Progress *progress_of(const Writer *w, int task) {
  return &w->progress[task - w->chain->cut.first];
}

// Marks newly built `rows` as the whole of the task's output, or as a piece that `role` introduces.
static Value *stand_for(const Writer *w, int task, const char *role, Value *rows) {
  if (!rows->constant)
    value_derive_piece(w->b.graph->cx, rows, node_output(node_at(w, task), 0), role);
  return rows;
}

static Band band_for(const Writer *w, int axis, Range range, int64_t rate) {
  return (Band){axis, range.first, w->advances ? rate : 0, range_length(range)};
}

static Value *take_from_strip(Writer *w, const Progress *progress, int axis, Range range) {
  const Extent offset = extent_max(extent_sub(range.first, progress->strip_start), 0);
  return build_narrow(&w->b, progress->strip, axis, offset, range_length(range));
}

// A range of a value that the chain makes or overwrites, through the views in between.
static Value *take_from_root(Writer *w, const Value *value, int axis, Range range) {
  if (value_lender(value)) {
    const Reach reach = node_reach(value->producer, axis, 0);
    Value *input = take_from_root(w, value_lender(value), reach.axis, range_viewed(&reach, range));
    return build_range(&w->b, value->producer, axis, range, VALUES(input)).items[0];
  }
  const int source = sequence_source(w->chain->sequence, value);
  if (source == w->overwritten) {
    Value *whole =
        build_reshape(&w->b, progress_of(w, w->chain->cut.last)->carried[WHOLE], value->shape);
    const Band band = band_for(w, axis, range, w->chain->paces[source].rate);
    return stand_for(w, source, "a band of ", build_slide(&w->b, whole, band));
  }
  return take_from_strip(w, progress_of(w, source), axis, range);
}

static Value *take_input(Writer *w, int task, int slot, const Piece *made) {
  const Pace *pace = &w->chain->paces[task];
  const Link *link = &w->chain->sequence->tasks.items[task].links[pace->axis][slot];
  Value *input = node_input(node_at(w, task), slot);
  const Hop *hop = &link->first;
  if (hop->axis == ALL_OF_IT) return input;
  const Reach reach = node_reach(node_at(w, task), pace->axis, slot);
  const Piece read = piece_reached(made, &reach, input->shape.dims[hop->axis]);
  if (link->source >= w->chain->cut.first)
    return take_from_root(w, input, hop->axis, piece_in_window(&read));
  const Range range = piece_in_limits(&read);
  if (link->source == w->overwritten && link->source != NO_TASK)
    return take_from_root(w, input, hop->axis, range);
  return build_slide(&w->b, input,
                     band_for(w, hop->axis, range, pace->rate * hop->scale / hop->divisor));
}

static bool runs_in_time(const Writer *w, int task) {
  return node_descriptor(node_at(w, task))->first_state_slot && w->chain->paces[task].axis == 0;
}

static Value *make_band(Writer *w, int task, const Piece *made) {
  const Node *node = node_at(w, task);
  Progress *progress = progress_of(w, task);
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++)
    PUSH(w->b.graph->cx, &inputs, take_input(w, task, slot, made));
  const int states = runs_in_time(w, task) ? node->outputs.count - 1 : 0;
  for (int i = 0; i < states; i++)
    inputs.items[node_descriptor(node)->first_state_slot + i] = progress->carried[HIDDEN + i];
  const Pace *pace = &w->chain->paces[task];
  const Values outputs = build_range(&w->b, node, pace->axis, piece_in_window(made), inputs);
  for (int i = 0; i < states; i++) progress->carried[HIDDEN + i] = outputs.items[1 + i];
  if (!outputs.items[0]->constant)
    value_derive_band(w->b.graph->cx, outputs.items[0], node_output(node, 0),
                      band_for(w, pace->axis, piece_in_limits(made), pace->rate));
  return outputs.items[0];
}

// Along an axis that varies, a halo has fixed room, and fills as much of it as the trip needs.
static Value *take_halo(Writer *w, int task, const Trip *trip) {
  const Pace *pace = &w->chain->paces[task];
  Value *halo = progress_of(w, task)->carried[HALO];
  if (!halo || !w->chain->varies) return halo;
  const Value *output = chain_output(w->chain, task);
  return build_narrow(&w->b, halo, pace->axis, 0, trip_old_halo(trip, pace, output).length);
}

// The rows are copied out so that the rest of the strip can go.
static Value *next_halo(Writer *w, int task, const Trip *trip, bool made_a_band) {
  const Pace *pace = &w->chain->paces[task];
  const Progress *progress = progress_of(w, task);
  if (pace->keep >= pace->lead || !progress->strip) return NULL;
  const Piece kept = trip_next_halo(trip, pace, chain_output(w->chain, task));
  if (kept.length == 0) return w->chain->varies ? progress->carried[HALO] : NULL;
  Value *rows = take_from_strip(w, progress, pace->axis, piece_in_window(&kept));
  if (w->chain->varies)
    return stand_for(w, task, "the halo of ",
                     build_update(&w->b, progress->carried[HALO], rows,
                                  (Band){pace->axis, .extent = kept.length}));
  return rows == progress->strip || !made_a_band
             ? rows
             : stand_for(w, task, "the halo of ", build_copy(&w->b, rows));
}

static void write_task(Writer *w, int task, const Trip *trip) {
  const Pace *pace = &w->chain->paces[task];
  Progress *progress = progress_of(w, task);
  const Value *output = chain_output(w->chain, task);
  const Piece made = trip_band(trip, pace, output);
  w->b.origins = node_at(w, task)->origins;
  w->b.rule = "tile";

  Value *strip = take_halo(w, task, trip);
  if (made.length != 0) {
    Value *band = make_band(w, task, &made);
    const Band place = band_for(w, pace->axis, piece_in_limits(&made), pace->rate);
    if (progress->carried[WHOLE])
      progress->carried[WHOLE] =
          stand_for(w, task, NULL, build_update(&w->b, progress->carried[WHOLE], band, place));
    strip = strip ? stand_for(w, task, "the strip of ",
                              build_concat(&w->b, VALUES(strip, band), pace->axis))
                  : band;
  }
  progress->strip = strip;
  progress->strip_start = trip_strip(trip, pace, output).position;
  progress->carried[HALO] = next_halo(w, task, trip, made.length != 0);
}

static void write_trip(Writer *w, const Trip *trip) {
  for (int task = w->chain->cut.first; task <= w->chain->cut.last; task++)
    write_task(w, task, trip);
}

static Values carried_values(const Writer *w) {
  Values values = {0};
  for (int task = w->chain->cut.first; task <= w->chain->cut.last; task++) {
    Value *const *carried = progress_of(w, task)->carried;
    for (int i = 0; i < CARRIES; i++)
      if (carried[i]) PUSH(w->b.graph->cx, &values, carried[i]);
  }
  return values;
}

static void replace_carried(const Writer *w, Values values) {
  for (int task = w->chain->cut.first, next = 0; task <= w->chain->cut.last; task++) {
    Value **carried = progress_of(w, task)->carried;
    for (int i = 0; i < CARRIES; i++)
      if (carried[i]) carried[i] = values.items[next++];
    if (carried[HALO]) stand_for(w, task, "the halo of ", carried[HALO]);
    if (carried[WHOLE]) stand_for(w, task, NULL, carried[WHOLE]);
  }
}

static void write_loop(Writer *w, Extent trips, const Trip *trip, Origins origins) {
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
  for (int64_t number = chain->first_trip; number <= chain->last_trip; number++) {
    const Trip trip = trip_numbered(number);
    if (number == chain->first_steady && chain_looped_trips(chain)) {
      write_loop(w, chain_looped_trips(chain), &trip, origins);
      number = chain->last_steady;
    } else {
      write_trip(w, &trip);
    }
  }
  return chain_trips(chain);
}

static int64_t write_varying_trips(Writer *w, Origins origins) {
  Extent trips;
  const Trip trip = trip_of_loop(w->chain, &trips);
  write_loop(w, trips, &trip, origins);
  return extent_largest(trips);
}

static Value *build_room(Writer *w, const Layouts *layouts, const Value *like, Shape shape) {
  return build_blank(&w->b, like->type, shape, layout_order(&layouts->layouts.items[like->id]));
}

static void start_task(Writer *w, const Layouts *layouts, int task) {
  const Node *node = node_at(w, task);
  const Value *output = node_output(node, 0);
  Progress *progress = progress_of(w, task);
  w->b.origins = node->origins;
  if (task == w->chain->cut.last && w->overwritten != NO_TASK)
    progress->carried[WHOLE] =
        build_reshape(&w->b, node_output(node_at(w, w->overwritten), 0), output->shape);
  else if (chain_exports(w->chain, task))
    progress->carried[WHOLE] =
        stand_for(w, task, NULL, build_room(w, layouts, output, output->shape));
  const Pace *pace = &w->chain->paces[task];
  const int64_t halo =
      min_i64(pace->lead - pace->keep, chain_task(w->chain, task)->rows[pace->axis]);
  if (w->chain->varies && halo > 0)
    progress->carried[HALO] =
        stand_for(w, task, "the halo of ",
                  build_room(w, layouts, output, shape_with(output->shape, pace->axis, halo)));
  for (int i = 0; runs_in_time(w, task) && i < node->outputs.count - 1; i++) {
    Value *given = node_input(node, node_descriptor(node)->first_state_slot + i);
    progress->carried[HIDDEN + i] =
        given ? given : build_filled(&w->b, output->type, node_output(node, 1)->shape, 0);
  }
}

static void report(const Writer *w, int64_t trips) {
  const Cut *cut = &w->chain->cut;
  Remark *made = remark(
      w->b.graph, REMARK_DONE, "tile", NULL, "%s to %s run in %s%lld bands of %lld along axis %d",
      node_name(node_at(w, cut->first)), node_name(node_at(w, cut->last)),
      w->chain->varies ? "up to " : "", (long long)trips, (long long)cut->rows, cut->axis);
  for (int task = cut->first; task <= cut->last; task++)
    remark_about_node(w->b.graph, made, node_at(w, task));
}

// The old nodes are left dead, and the views of their outputs out of place.
void chain_rewrite(const Chain *chain, const Layouts *layouts) {
  Graph *graph = chain->sequence->graph;
  const Cut *cut = &chain->cut;
  const int count = cut->last - cut->first + 1;
  Writer w = {chain, builder_at(graph, chain->sequence->tasks.items[cut->last].node, "tile"),
              NEW_ARRAY(graph->cx, Progress, count), chain_overwrites(chain)};
  Origins origins = {0};
  for (int task = cut->first; task <= cut->last; task++) {
    start_task(&w, layouts, task);
    origins_add(graph->cx, &origins, node_at(&w, task)->origins);
  }
  report(&w, chain->varies ? write_varying_trips(&w, origins) : write_fixed_trips(&w, origins));
  for (int task = cut->first; task <= cut->last; task++)
    if (chain_exports(chain, task))
      value_replace(node_output(node_at(&w, task), 0), progress_of(&w, task)->carried[WHOLE]);
}
