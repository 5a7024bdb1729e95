// A whole that a chain fills can take the place of one that it uses up, if the two look alike and
// each band is written behind the last rows that are still to be read.
#include "passes/tile/chain.h"

// The shape without its axes of extent 1, and with the tiled one marked by its sign.
static Shape outline_of(const Value *value, int tiled_axis) {
  Shape outline = {0};
  for (int axis = 0; axis < value->shape.rank; axis++)
    if (value->shape.dims[axis] > 1)
      outline.dims[outline.rank++] =
          axis == tiled_axis ? extent_negate(value->shape.dims[axis]) : value->shape.dims[axis];
  return outline;
}

static bool is_used_up(const Chain *chain, int root) {
  const int maker = chain_root(chain, root)->maker;
  return root_pace(chain, root)->read == IN_BANDS && !chain_exports(chain, root) &&
         (maker == NO_TASK || !chain_has_member(chain, maker));
}

// The value, or a view that rearranges it, if that has the outline; or else NULL.
static Value *find_face(const Value *value, int axis, const Shape *outline, int depth) {
  enum { DEEPEST = 3 };
  if (shape_equal(outline_of(value, axis), *outline)) return (Value *)value;
  FOR_EACH_USE (use, value) {
    const Node *view = use->node;
    if (depth == DEEPEST || !node_descriptor(view)->invert || view->parent != value_region(value))
      continue;
    const Value *shown = node_output(view, 0);
    for (int own = 0; own < shown->shape.rank; own++) {
      const Reach reach = node_splits(view, own) ? node_reach(view, own, 0) : reach_none();
      Value *face = reach.axis == axis && reach_keeps_positions(&reach)
                        ? find_face(shown, own, outline, depth + 1)
                        : NULL;
      if (face) return face;
    }
  }
  return NULL;
}

static bool stays_behind(const Chain *chain, const Pace *written, const Pace *read) {
  return read->rate == written->rate && read->unit == written->unit &&
         (chain->direction == BACKWARDS ? read->lead <= written->lead
                                        : read->keep >= written->lead);
}

static Shape outline_of_strides(const Sequence *s, const Value *value) {
  const Layout varying = layout_of(s->layouts, value), layout = layout_at_largest(&varying);
  Shape outline = {0};
  for (int axis = 0; axis < layout.shape.rank; axis++)
    if (layout.shape.dims[axis] > 1) outline.dims[outline.rank++] = layout.strides[axis];
  return outline;
}

// An output of the model keeps its order of axes, so a source in another cannot be made there.
static bool is_denied_its_room(const Sequence *s, const Root *result, const Value *face) {
  return s->layouts && !s->trains && s->region == s->graph->body && result->bytes == 0 &&
         !shape_equal(outline_of_strides(s, result->value), outline_of_strides(s, face));
}

// Returns the source's face, or NULL if the result cannot take its place.
static Value *try_replacing(const Chain *chain, int result, int source) {
  const Pace *written = root_pace(chain, result), *read = root_pace(chain, source);
  const Root *to = chain_root(chain, result), *from = chain_root(chain, source);
  if (to->full_bytes != from->full_bytes || to->value->type != from->value->type ||
      !is_used_up(chain, source) || !stays_behind(chain, written, read))
    return NULL;
  const Shape outline = outline_of(to->value, written->axis);
  Value *face = find_face(from->value, read->axis, &outline, 0);
  return face && is_denied_its_room(chain->sequence, to, face) ? NULL : face;
}

static bool add_if_possible(const Chain *chain, Replacements *all, int result, int source) {
  Value *face = try_replacing(chain, result, source);
  if (!face || root_replacing(all, source) != NO_ROOT) return false;
  all->results[all->count] = result;
  all->sources[all->count] = source;
  all->faces[all->count++] = face;
  return true;
}

// A state and its next value go only with each other.
static void find_source(const Chain *chain, Replacements *all, int result) {
  const int state = chain_root(chain, result)->state;
  if (state != NO_ROOT) add_if_possible(chain, all, result, state);
  for (int i = 0; state == NO_ROOT && i < chain->sources.count; i++) {
    const Root *root = chain_root(chain, chain->sources.items[i]);
    if (root->bytes == root->full_bytes &&
        add_if_possible(chain, all, result, chain->sources.items[i]))
      return;
  }
}

// To be worth a copy of each band.
static bool is_too_small(const Chain *chain, int result) {
  enum { RATIO = 32 };
  const Root *root = chain_root(chain, result);
  return root->state == NO_ROOT && root->full_bytes * RATIO < chain->largest_bytes;
}

Replacements chain_replacements(const Chain *chain) {
  Replacements all = {0};
  for (int index = chain->cut.last; index >= chain->cut.first; index--)
    FOR_EACH_ROOT (result, chain_task(chain, index))
      if (chain->roles[index] == MEMBER && chain_exports(chain, result) &&
          !pace_is_total(root_pace(chain, result)) && all.count < MOST_OVERWRITES &&
          !is_too_small(chain, result))
        find_source(chain, &all, result);
  return all;
}

static int partner(const int *keys, const int *partners, int count, int key) {
  for (int i = 0; i < count; i++)
    if (keys[i] == key) return partners[i];
  return NO_ROOT;
}

int root_replaced_by(const Replacements *all, int result) {
  return partner(all->results, all->sources, all->count, result);
}

int root_replacing(const Replacements *all, int source) {
  return partner(all->sources, all->results, all->count, source);
}

Value *face_replaced_by(const Replacements *all, int result) {
  for (int i = 0; i < all->count; i++)
    if (all->results[i] == result) return all->faces[i];
  return NULL;
}
