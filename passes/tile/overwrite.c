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

static bool can_replace(const Chain *chain, int result, int source) {
  const Pace *written = root_pace(chain, result), *read = root_pace(chain, source);
  const Root *to = chain_root(chain, result), *from = chain_root(chain, source);
  return to->full_bytes == from->full_bytes && read->rate == written->rate &&
         read->unit == written->unit && read->keep >= written->lead &&
         to->value->type == from->value->type && is_used_up(chain, source) &&
         shape_equal(outline_of(from->value, read->axis), outline_of(to->value, written->axis));
}

// A state and its next value go only with each other.
static int find_source(const Chain *chain, const Replacements *so_far, int result) {
  const int state = chain_root(chain, result)->state;
  if (state != NO_ROOT) return can_replace(chain, result, state) ? state : NO_ROOT;
  for (int i = 0; i < chain->sources.count; i++) {
    const int source = chain->sources.items[i];
    const Root *root = chain_root(chain, source);
    const bool lies_in_state = chain->sequence->trains && root->bytes < root->full_bytes;
    if (!lies_in_state && can_replace(chain, result, source) &&
        root_replacing(so_far, source) == NO_ROOT)
      return source;
  }
  return NO_ROOT;
}

// To be worth a copy of each band.
static bool is_too_small(const Chain *chain, int result) {
  enum { RATIO = 32 };
  const Root *root = chain_root(chain, result);
  return chain->sequence->trains && root->state == NO_ROOT &&
         root->full_bytes * RATIO < chain->largest_bytes;
}

// In a training step any large result may; otherwise only the last.
Replacements chain_replacements(const Chain *chain) {
  const bool trains = chain->sequence->trains;
  Replacements all = {0};
  for (int index = chain->cut.last; index >= (trains ? chain->cut.first : chain->cut.last); index--)
    FOR_EACH_ROOT (result, chain_task(chain, index)) {
      if (chain->roles[index] != MEMBER || !chain_exports(chain, result) ||
          axis_is_summed(root_pace(chain, result)->axis) || all.count == MOST_OVERWRITES ||
          is_too_small(chain, result))
        continue;
      const int source = find_source(chain, &all, result);
      if (source == NO_ROOT) continue;
      all.results[all.count] = result;
      all.sources[all.count++] = source;
    }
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
