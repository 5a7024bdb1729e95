// On each trip each member in turn takes rows from its sources' strips, or slides over a whole
// tensor from before the chain; makes its band; puts that in its whole, if it has one; joins it to
// its halo as its own strip; and copies the next halo out. A sum just adds to its total.
#include "passes/tile/writer.h"

void writer_turn_to(Writer *w, int task) {
  const Node *node = chain_task(w->chain, task)->node;
  w->b.origins = node->origins;
  w->b.phase = node->phase;
}

Value *stand_for(const Writer *w, int root, const char *role, Value *rows) {
  if (!rows->constant)
    value_derive_piece(w->b.graph->cx, rows, chain_root(w->chain, root)->value, role);
  return rows;
}

int total_holder(const Chain *chain, int root) {
  while (root_pace(chain, root)->read == AS_ADDEND)
    root = chain_task(chain, root_pace(chain, root)->last_reader)->first_root;
  return root;
}

ScalarOp total_combine(const Chain *chain, int root) {
  const int maker = chain_root(chain, root)->maker;
  return axis_is_summed(member_pace(chain, maker)->axis) ? chain_task(chain, maker)->combine
                                                         : OP_ADD;
}

bool root_is_layer_state(const Chain *chain, int root) {
  const int maker = chain_root(chain, root)->maker;
  const Task *task = chain_task(chain, maker);
  return root != task->first_root && runs_in_time(task, member_pace(chain, maker));
}

static Band band_for(const Writer *w, int axis, Range range, int64_t rate) {
  if (w->chain->direction == BACKWARDS) rate = -rate;
  return (Band){axis, range.first, w->advances ? rate : 0, range_length(range)};
}

// The root that is being overwritten, as far as that has come.
static Value *overwritten_root(Writer *w, int result) {
  const Value *face = face_replaced_by(&w->replacements, result);
  Value *whole = build_reshape(&w->b, progress_of(w, result)->carried[WHOLE], face->shape);
  for (; value_lender(face); face = value_lender(face))
    whole = build_view_inverse(&w->b, face->producer, whole);
  return whole;
}

static Value *take_from_strip(Writer *w, const Progress *progress, int axis, Range range) {
  const Extent offset = extent_max(extent_sub(range.first, progress->strip_start), 0);
  return build_narrow(&w->b, progress->strip, axis, offset, range_length(range));
}

// A range of a value that the chain makes or overwrites, through the views in between.
static Value *take_from_root(Writer *w, int root, const Value *value, int axis, Range range) {
  if (value_lender(value)) {
    const Reach reach = node_reach(value->producer, axis, 0);
    Value *input =
        take_from_root(w, root, value_lender(value), reach.axis, range_viewed(&reach, range));
    return build_range(&w->b, value->producer, axis, range, VALUES(input)).items[0];
  }
  const int result = root_replacing(&w->replacements, root);
  if (result == NO_ROOT) return take_from_strip(w, progress_of(w, root), axis, range);
  Value *whole = overwritten_root(w, result);
  const Band band = band_for(w, axis, range, root_pace(w->chain, root)->rate);
  return stand_for(w, root, "a band of ", build_slide(&w->b, whole, band));
}

// The rows of an input that a band reads, and where they start in it.
static Value *take_input(Writer *w, int index, int slot, const Piece *made, Band *out_place) {
  const Task *task = chain_task(w->chain, index);
  const Pace *pace = member_pace(w->chain, index);
  const Link *link = &task->links[pace->axis][slot];
  Value *input = node_operand(task->node, pace->axis, slot);
  const Hop *hop = &link->first;
  if (!link_is_cut(link, pace->rate)) return input;
  const Reach reach = link_reach(task, pace->axis, slot);
  const Piece read = piece_reached(made, &reach, input->shape.dims[hop->axis]);
  if (read.length == 0) return build_narrow(&w->b, input, hop->axis, 0, 0);
  const Range range = piece_in_limits(&read);
  *out_place = band_for(w, hop->axis, range, link->is_minor ? 0 : hop_rate(hop, pace->rate));
  if (chain_has_member(w->chain, link->source))
    return take_from_root(w, link->root, input, hop->axis, piece_in_window(&read));
  if (root_replacing(&w->replacements, link->root) != NO_ROOT)
    return take_from_root(w, link->root, input, hop->axis, range);
  return build_slide(&w->b, input, *out_place);
}

// Indices count from the start of the data, and have to count from the start of its band.
static Value *indices_within(Writer *w, Value *indices, const Link *data, Band place) {
  const Band first_row = {0, place.start, place.advance, 1};
  Value *origin = build_slide(&w->b, build_iota(&w->b, 1, 0, data->rows + 1), first_row);
  return build_binary(&w->b, OP_SUB, indices, origin);
}

static Values take_inputs(Writer *w, int index, const Piece *made) {
  const Task *task = chain_task(w->chain, index);
  const Pace *pace = member_pace(w->chain, index);
  const Link *data = &task->links[pace->axis][0];
  const int index_slot = link_is_cut(data, pace->rate) ? data->index_slot : 0;
  Values inputs = {0};
  Band data_place = {0}, place;
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    Value *input = take_input(w, index, slot, made, slot ? &place : &data_place);
    if (slot && slot == index_slot) input = indices_within(w, input, data, data_place);
    PUSH(w->b.graph->cx, &inputs, input);
  }
  return inputs;
}

static Value **total_of(const Writer *w, int root) {
  return &progress_of(w, total_holder(w->chain, root))->carried[WHOLE];
}

static bool adds_in_place(const Task *task, const Pace *pace) {
  return axis_is_summed(pace->axis) && task->addend_slot != NO_ADDEND;
}

static Values make_bands(Writer *w, int index, const Piece *made) {
  const Task *task = chain_task(w->chain, index);
  const Pace *pace = member_pace(w->chain, index);
  const Node *node = task->node;
  const Values inputs = take_inputs(w, index, made);
  if (adds_in_place(task, pace)) inputs.items[task->addend_slot] = *total_of(w, task->first_root);
  for (int i = 1; runs_in_time(task, pace) && i < node->outputs.count; i++)
    inputs.items[node_descriptor(node)->first_state_slot + i - 1] =
        progress_of(w, task->first_root + i)->carried[WHOLE];
  return build_range(&w->b, node, pace->axis, piece_in_window(made), inputs);
}

static void add_to_total(Writer *w, int root, Value *share) {
  const int index = chain_root(w->chain, root)->maker;
  const Task *task = chain_task(w->chain, index);
  const Pace *pace = member_pace(w->chain, index);
  Value **total = total_of(w, root);
  if (*total && !adds_in_place(task, pace))
    share = build_binary(&w->b, total_combine(w->chain, root), *total,
                         stand_for(w, root, "a share of ", share));
  *total = stand_for(w, root, TOTAL_SO_FAR, share);
}

// Along an axis that varies, a halo has fixed room, and fills as much of it as the trip needs.
static Value *take_halo(Writer *w, int root, const Trip *trip) {
  const Pace *pace = root_pace(w->chain, root);
  Value *halo = progress_of(w, root)->carried[HALO];
  if (!halo || !w->chain->varies) return halo;
  return build_narrow(&w->b, halo, pace->axis, 0, trip_old_halo(trip, pace).length);
}

// The rows are copied out so that the rest of the strip can go.
static Value *next_halo(Writer *w, int root, const Trip *trip, bool made_a_band) {
  const Pace *pace = root_pace(w->chain, root);
  const Progress *progress = progress_of(w, root);
  if (pace_halo(pace) == 0 || !progress->strip) return NULL;
  const Piece kept = trip_next_halo(trip, pace);
  if (kept.length == 0) return w->chain->varies ? progress->carried[HALO] : NULL;
  Value *rows = take_from_strip(w, progress, pace->axis, piece_in_window(&kept));
  if (w->chain->varies)
    return stand_for(w, root, "the halo of ",
                     build_update(&w->b, progress->carried[HALO], rows,
                                  (Band){pace->axis, .extent = kept.length}));
  return rows == progress->strip || !made_a_band
             ? rows
             : stand_for(w, root, "the halo of ", build_copy(&w->b, rows));
}

static void put_in_whole(Writer *w, int root) {
  Progress *progress = progress_of(w, root);
  progress->carried[WHOLE] =
      stand_for(w, root, NULL,
                build_update(&w->b, progress->carried[WHOLE], progress->waiting, progress->place));
  progress->waiting = NULL;
}

static void pass_on_band(Writer *w, int root, const Trip *trip, Value *band_or_null) {
  const Pace *pace = root_pace(w->chain, root);
  Progress *progress = progress_of(w, root);
  Value *strip = take_halo(w, root, trip), *band = band_or_null;
  if (band) {
    const Piece made = trip_band(trip, pace);
    progress->place = band_for(w, pace->axis, piece_in_limits(&made), pace->rate);
    if (w->chain->sequence->region->owner)
      stand_for(w, root, "a band of ", band);
    else if (!band->constant)
      value_derive_band(w->b.graph->cx, band, chain_root(w->chain, root)->value, progress->place);
    if (progress->carried[WHOLE]) progress->waiting = band;
    if (progress->waiting && root_replaced_by(&w->replacements, root) == NO_ROOT)
      put_in_whole(w, root);
    strip = strip ? stand_for(w, root, "the strip of ",
                              build_concat(&w->b, VALUES(strip, band), pace->axis))
                  : band;
  }
  progress->strip = strip;
  progress->strip_start = trip_strip(trip, pace).position;
  progress->carried[HALO] = next_halo(w, root, trip, band != NULL);
}

static void write_member(Writer *w, int index, const Trip *trip) {
  const Task *task = chain_task(w->chain, index);
  const Piece made = trip_band(trip, member_pace(w->chain, index));
  writer_turn_to(w, index);
  const Values bands = made.length != 0 ? make_bands(w, index, &made) : (Values){0};
  FOR_EACH_ROOT (root, task) {
    Value *band = bands.count ? bands.items[root - task->first_root] : NULL;
    if (root_is_layer_state(w->chain, root)) {
      if (band) progress_of(w, root)->carried[WHOLE] = band;
    } else if (root != task->first_root && !chain_root(w->chain, root)->value->use_count) {
      continue;
    } else if (!pace_is_total(root_pace(w->chain, root))) {
      pass_on_band(w, root, trip, band);
    } else if (band) {
      add_to_total(w, root, band);
    }
  }
}

void write_trip(Writer *w, const Trip *trip) {
  FOR_EACH_MEMBER (index, w->chain) write_member(w, index, trip);
  for (int i = 0; i < w->replacements.count; i++) {
    const int root = w->replacements.results[i];
    writer_turn_to(w, chain_root(w->chain, root)->maker);
    if (progress_of(w, root)->waiting) put_in_whole(w, root);
  }
}
