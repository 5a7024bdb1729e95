// Writes a chain's timetable (see chain.h) as nodes, so every shape is static and any kernel can
// run a band:
//
//   the first trips   one by one, while tasks start up or touch their padding
//   a loop            of the steady trips, whose states are all that the tasks carry
//   the last trips    one by one
//
// On each trip each task in turn takes rows from its sources' strips, or slides over a whole tensor
// from before the chain; makes its band; puts that in its whole, if it has one; joins it to its
// halo as its own strip; and copies the next halo out.
#include "ir/remark.h"
#include "passes/tile/chain.h"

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
  int64_t strip_start;
} Progress;

typedef struct {
  const Chain *chain;
  Builder b;
  Progress *progress; // by task, from the chain's first
  int overwritten;
  bool looping;
} Writer;

static Node *node_at(const Writer *w, int task) {
  return w->chain->sequence->tasks.items[task].node;
}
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
  return (Band){axis, range.first, w->looping ? rate : 0, range.end - range.first};
}

// A range of a value that the chain makes or overwrites, through the views in between.
static Value *take_from_root(Writer *w, const Value *value, int axis, Range range) {
  if (value_lender(value)) {
    const Reach reach = node_reach(value->producer, axis, 0);
    Value *input = take_from_root(w, value_lender(value), reach.axis, reach_range(&reach, range));
    return build_range(&w->b, value->producer, axis, range, VALUES(input)).items[0];
  }
  const int source = sequence_source(w->chain->sequence, value);
  if (source == w->overwritten) {
    Value *whole =
        build_reshape(&w->b, progress_of(w, w->chain->cut.last)->carried[WHOLE], value->shape);
    const Band band = band_for(w, axis, range, w->chain->paces[source].rate);
    return stand_for(w, source, "a band of ", build_slide(&w->b, whole, band));
  }
  const Progress *progress = progress_of(w, source);
  return build_narrow(&w->b, progress->strip, axis, range.first - progress->strip_start,
                      range.end - range.first);
}

static Value *take_input(Writer *w, int task, int slot, Range output) {
  const Pace *pace = &w->chain->paces[task];
  const Link *link = &w->chain->sequence->tasks.items[task].links[pace->axis][slot];
  Value *input = node_input(node_at(w, task), slot);
  const Reach *reach = &link->first;
  if (reach->axis == ALL_OF_IT) return input;
  const Range range = range_within(reach_range(reach, output), input->shape.dims[reach->axis]);
  if (link->source >= w->chain->cut.first ||
      (link->source == w->overwritten && link->source != NO_TASK))
    return take_from_root(w, input, reach->axis, range);
  return build_slide(&w->b, input,
                     band_for(w, reach->axis, range, pace->rate * reach->scale / reach->divisor));
}

static bool runs_in_time(const Writer *w, int task) {
  return node_descriptor(node_at(w, task))->first_state_slot && w->chain->paces[task].axis == 0;
}

static Value *make_band(Writer *w, int task, Range range) {
  const Node *node = node_at(w, task);
  Progress *progress = progress_of(w, task);
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++)
    PUSH(w->b.graph->cx, &inputs, take_input(w, task, slot, range));
  const int states = runs_in_time(w, task) ? node->outputs.count - 1 : 0;
  for (int i = 0; i < states; i++)
    inputs.items[node_descriptor(node)->first_state_slot + i] = progress->carried[HIDDEN + i];
  const Values outputs = build_range(&w->b, node, w->chain->paces[task].axis, range, inputs);
  for (int i = 0; i < states; i++) progress->carried[HIDDEN + i] = outputs.items[1 + i];
  const Pace *pace = &w->chain->paces[task];
  if (!outputs.items[0]->constant)
    value_derive_band(w->b.graph->cx, outputs.items[0], node_output(node, 0),
                      band_for(w, pace->axis, range, pace->rate));
  return outputs.items[0];
}

static void write_task(Writer *w, int task, int64_t trip) {
  const Pace *pace = &w->chain->paces[task];
  const Node *node = node_at(w, task);
  Progress *progress = progress_of(w, task);
  const int64_t extent = node_output(node, 0)->shape.dims[pace->axis], moved = pace->rate * trip;
  const Range made =
      range_within((Range){pace->lead + moved - pace->rate, pace->lead + moved}, extent);
  const Range kept = range_within((Range){pace->keep + moved, pace->lead + moved}, extent);
  w->b.origins = node->origins;
  w->b.rule = "tile";

  Value *strip = progress->carried[HALO];
  if (made.first < made.end) {
    Value *band = make_band(w, task, made);
    if (progress->carried[WHOLE])
      progress->carried[WHOLE] = stand_for(w, task, NULL,
                                           build_update(&w->b, progress->carried[WHOLE], band,
                                                        band_for(w, pace->axis, made, pace->rate)));
    strip = strip ? stand_for(w, task, "the strip of ",
                              build_concat(&w->b, VALUES(strip, band), pace->axis))
                  : band;
  }
  progress->strip = strip;
  progress->strip_start = strip ? made.end - strip->shape.dims[pace->axis] : 0;
  progress->carried[HALO] = NULL;
  if (kept.first >= kept.end || !strip) return;
  // The rows are copied out so that the rest of the strip can go.
  Value *halo = build_narrow(&w->b, strip, pace->axis, kept.first - progress->strip_start,
                             kept.end - kept.first);
  progress->carried[HALO] = halo == strip || made.first == made.end
                                ? halo
                                : stand_for(w, task, "the halo of ", build_copy(&w->b, halo));
}

static void write_trip(Writer *w, int64_t trip) {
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

static void write_loop(Writer *w, Origins origins) {
  Builder outer = w->b;
  const Values initial = carried_values(w);
  w->b = builder_nested(&outer);
  for (int i = 0; i < initial.count; i++)
    region_add_parameter(outer.graph, w->b.region, initial.items[i]->type, initial.items[i]->shape);
  replace_carried(w, w->b.region->parameters);
  w->looping = true;
  write_trip(w, w->chain->first_steady);
  w->looping = false;
  build_yield(&w->b, carried_values(w));
  outer.origins = origins;
  const Values final = build_loop(
      &outer, (LoopAttributes){chain_looped_trips(w->chain), initial.count}, initial, w->b.region);
  replace_carried(w, final);
  w->b = outer;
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
        stand_for(w, task, NULL,
                  build_blank(&w->b, output->type, output->shape,
                              layout_order(&layouts->layouts.items[output->id])));
  for (int i = 0; runs_in_time(w, task) && i < node->outputs.count - 1; i++) {
    Value *given = node_input(node, node_descriptor(node)->first_state_slot + i);
    progress->carried[HIDDEN + i] =
        given ? given : build_filled(&w->b, output->type, node_output(node, 1)->shape, 0);
  }
}

static void report(const Writer *w) {
  const Cut *cut = &w->chain->cut;
  Remark *made = remark(w->b.graph, REMARK_DONE, "tile", NULL,
                        "%s to %s run in %lld bands of %lld along axis %d",
                        node_name(node_at(w, cut->first)), node_name(node_at(w, cut->last)),
                        (long long)chain_trips(w->chain), (long long)cut->rows, cut->axis);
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
  for (int64_t trip = chain->first_trip; trip <= chain->last_trip; trip++) {
    if (trip == chain->first_steady && chain_looped_trips(chain)) {
      write_loop(&w, origins);
      trip = chain->last_steady;
    } else {
      write_trip(&w, trip);
    }
  }
  report(&w);
  for (int task = cut->first; task <= cut->last; task++)
    if (chain_exports(chain, task))
      value_replace(node_output(node_at(&w, task), 0), progress_of(&w, task)->carried[WHOLE]);
}
