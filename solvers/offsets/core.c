// In a large problem, most items are never alive when room is short. So the exact search packs only
// the core: the items of the busiest sections. First fit then puts the others around them. Whatever
// sticks out joins the core, which also grows a little, and the next attempt begins.
#include "solvers/offsets/solvers.h"

enum {
  FIRST_GROWTH = 32,
  MOST_UNBUNDLED = 512,
  BUNDLES_PER_HEIGHT = 64, // a bundle is no taller than this share of the room
};

// The items by the falling load of their busiest section. Also counts those at the first peak.
static int *rank_by_pressure(Job *job, const Model *model, int *out_at_peak) {
  int count = model->item_count, sections = model->section_count, peak = 0;
  int *order = pack_identity(job, count);
  Mark mark = job->top;
  int64_t *tree = PACK_NEW(job, int64_t, 2 * (int64_t)sections); // of range maxima
  int64_t *keys = PACK_NEW(job, int64_t, count);
  for (int s = 0; s < sections; s++) tree[sections + s] = model->load[s];
  for (ptrdiff_t node = sections - 1; node > 0; node--)
    tree[node] = greater(tree[2 * node], tree[2 * node + 1]);
  while (model->load[peak] < model->peak_load) peak++;
  *out_at_peak = 0;
  for (int i = 0; i < count; i++) {
    const Item *item = &model->items[i];
    for (int left = sections + item->first, right = sections + item->end; left < right;
         left /= 2, right /= 2) {
      if (left % 2) keys[i] = lesser(keys[i], -tree[left++]);
      if (right % 2) keys[i] = lesser(keys[i], -tree[--right]);
    }
    *out_at_peak += item->first <= peak && peak < item->end;
  }
  pack_sort(job, order, count, keys);
  pack_release(job, mark);
  return order;
}

static bool can_bundle(const Item *item) {
  return item->pin == NOT_PINNED && item->alignment == 1 && item->piece_count == 1 &&
         item->pieces->top - item->pieces->bottom == item->size;
}

// Stacks small items that have the same life in the core onto the longest-lived of them, which
// grows to match. Each item lies `heights` above its leader.
static void bundle_items(Job *job, Model *core, int *leaders, int64_t *heights) {
  int *order = pack_rank(job, core, 0);
  int64_t *lives = PACK_NEW(job, int64_t, core->item_count);
  for (int i = 0; i < core->item_count; i++)
    lives[i] = (int64_t)core->items[i].first * core->section_count + core->items[i].end;
  pack_sort(job, order, core->item_count, lives);
  for (int at = 1; at < core->item_count; at++) {
    int i = order[at], lead = leaders[order[at - 1]];
    Item *leader = &core->items[lead];
    const Item *item = &core->items[i];
    bool spans_all = item->first == 0 && item->end == core->section_count;
    if (lives[i] != lives[lead] || !can_bundle(item) || !can_bundle(leader) ||
        (leader->size + item->size > core->peak_load / BUNDLES_PER_HEIGHT && !spans_all))
      continue;
    leaders[i] = lead;
    heights[i] = leader->size;
    leader->bytes = leader->size * core->unit + item->bytes;
    leader->size += item->size;
    core->pieces[leader->pieces - core->pieces].top = leader->size;
  }
}

// Bundles lose packings, so a search with any proves nothing.
static Outcome search_bundled(Job *job, Model *core, int64_t bytes, int64_t budget,
                              int64_t *offsets) {
  int count = core->item_count, *leaders = pack_identity(job, count), bundle_count = 0;
  int *bundles = PACK_NEW(job, int, count);
  int64_t *heights = PACK_NEW(job, int64_t, count), *bases = PACK_NEW(job, int64_t, count);
  if (count > MOST_UNBUNDLED) bundle_items(job, core, leaders, heights);
  for (int i = 0; i < count; i++)
    if (leaders[i] == i) bundles[bundle_count++] = i;
  Model bundled = pack_submodel(job, core, bundles, bundle_count);
  Outcome outcome = pack_search(job, &bundled, bytes, budget, bases);
  if (outcome != SEARCH_FOUND) return bundle_count < count ? SEARCH_GAVE_UP : outcome;
  for (int b = 0; b < bundle_count; b++) offsets[bundles[b]] = bases[b];
  for (int i = 0; i < count; i++) offsets[i] = offsets[leaders[i]] + heights[i];
  return SEARCH_FOUND;
}

// Packs the items that are `in_core`, and then all the others, at whatever height they reach.
static Outcome attempt(Job *job, const Model *model, const bool *in_core, const int *order,
                       int64_t bytes, int64_t budget, int64_t *out_offsets) {
  int count = 0, *members = PACK_NEW(job, int, model->item_count);
  for (int i = 0; i < model->item_count; i++)
    if (in_core[i]) members[count++] = i;
  Model core = pack_submodel(job, model, members, count);
  int64_t *core_offsets = PACK_NEW(job, int64_t, count);
  Outcome outcome = search_bundled(job, &core, bytes, budget, core_offsets);
  if (outcome != SEARCH_FOUND) return outcome;

  Model around = *model;
  around.items = PACK_NEW(job, Item, model->item_count);
  for (int i = 0; i < model->item_count; i++) around.items[i] = model->items[i];
  for (int i = 0; i < count; i++) around.items[members[i]].pin = core_offsets[i];
  return pack_first_fit(job, &around, order, out_offsets) ? SEARCH_FOUND : SEARCH_GAVE_UP;
}

Outcome pack_search_core(Job *job, const Model *model, int64_t bytes, int64_t budget,
                         int64_t *offsets) {
  Mark outer = job->top;
  int64_t deadline = job->progress.work + budget;
  int count = model->item_count, wanted, taken = 0;
  const int *by_pressure = rank_by_pressure(job, model, &wanted),
            *by_size = pack_rank(job, model, 16);
  bool *in_core = PACK_NEW(job, bool, count);
  int64_t *trial = PACK_NEW(job, int64_t, count);
  for (int i = 0; i < count; i++) in_core[i] = model->items[i].pin != NOT_PINNED;
  Outcome outcome = SEARCH_FOUND;
  for (int growth = FIRST_GROWTH; pack_height(model, offsets) > bytes; growth += growth / 4) {
    for (wanted = (int)lesser(count, wanted + growth); taken < wanted; taken++)
      in_core[by_pressure[taken]] = true;
    Mark mark = job->top;
    outcome = attempt(job, model, in_core, by_size, bytes, deadline - job->progress.work, trial);
    pack_release(job, mark);
    if (outcome != SEARCH_FOUND) break;
    pack_keep_lower(model, offsets, trial);
    for (int i = 0; i < count; i++)
      in_core[i] |= trial[i] > pack_highest_offset(model, &model->items[i], bytes);
  }
  pack_release(job, outer);
  return outcome;
}
