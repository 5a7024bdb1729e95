// One pass through time, as an allocator would make: at each section the ranges that have ended
// are freed, and those that start take the lowest hole that holds them. It knows nothing of what
// comes later, so it packs worse than the other methods, but it takes n log n steps on any problem.
//
// The ranges that are taken lie in a treap, by offset. Each node knows the widest hole between the
// ranges under it, so one descent finds the lowest hole of a given width.
#include "solvers/offsets/solvers.h"

typedef struct Taken Taken;
struct Taken {
  int64_t bottom, top;
  Taken *below, *above;
  uint32_t priority;
  int64_t lowest, highest, widest_hole; // of the subtree
};

typedef struct {
  const Piece *pieces;
  Taken *nodes, *root; // a node for each piece
  int *by_first, *by_end;
  int freed; // how many of by_end
} Sweep;

static Taken *summarise(Taken *node) {
  const Taken *below = node->below, *above = node->above;
  node->lowest = below ? below->lowest : node->bottom;
  node->highest = above ? above->highest : node->top;
  node->widest_hole =
      greater(below ? greater(below->widest_hole, node->bottom - below->highest) : 0,
              above ? greater(above->widest_hole, above->lowest - node->top) : 0);
  return node;
}

static Taken *join(Taken *below, Taken *above) {
  if (!below || !above) return below ? below : above;
  if (below->priority > above->priority) {
    below->above = join(below->above, above);
    return summarise(below);
  }
  above->below = join(below, above->below);
  return summarise(above);
}

static void split(Taken *tree, int64_t offset, Taken **out_below, Taken **out_above) {
  if (!tree) {
    *out_below = *out_above = NULL;
  } else if (tree->bottom < offset) {
    split(tree->above, offset, &tree->above, out_above);
    *out_below = summarise(tree);
  } else {
    split(tree->below, offset, out_below, &tree->below);
    *out_above = summarise(tree);
  }
}

static Taken *with(Taken *tree, Taken *node) {
  if (!tree || node->priority > tree->priority) {
    split(tree, node->bottom, &node->below, &node->above);
    return summarise(node);
  }
  Taken **side = node->bottom < tree->bottom ? &tree->below : &tree->above;
  *side = with(*side, node);
  return summarise(tree);
}

static Taken *without(Taken *tree, const Taken *node) {
  if (tree == node) return join(tree->below, tree->above);
  Taken **side = node->bottom < tree->bottom ? &tree->below : &tree->above;
  *side = without(*side, node);
  return summarise(tree);
}

static bool is_free(const Taken *tree, int64_t bottom, int64_t top) {
  while (tree && (top <= tree->bottom || bottom >= tree->top))
    tree = top <= tree->bottom ? tree->below : tree->above;
  return !tree;
}

// Where the lowest hole of `width` starts. No range lies under `floor`.
static int64_t lowest_hole(const Taken *tree, int64_t floor, int64_t width) {
  while (tree) {
    const Taken *below = tree->below;
    if (below && greater(below->widest_hole, below->lowest - floor) >= width) {
      tree = below;
      continue;
    }
    if (below) floor = below->highest;
    if (tree->bottom - floor >= width) break;
    floor = tree->top;
    tree = tree->above;
  }
  return floor;
}

// Pieces that start together keep their order.
static Sweep sweep_new(Job *job, const Piece *pieces, int count) {
  Sweep sweep = {.pieces = pieces,
                 .nodes = PACK_NEW(job, Taken, count),
                 .by_first = pack_identity(job, count),
                 .by_end = pack_identity(job, count)};
  int64_t *sections = PACK_NEW(job, int64_t, count);
  for (int i = 0; i < count; i++) sections[i] = pieces[i].first;
  pack_sort(job, sweep.by_first, count, sections);
  for (int i = 0; i < count; i++) sections[i] = pieces[i].end;
  pack_sort(job, sweep.by_end, count, sections);
  for (int i = 0; i < count; i++) sweep.nodes[i].priority = (uint32_t)pack_random(job, INT32_MAX);
  return sweep;
}

// Frees what has ended when the piece that is `turn` in order starts, and returns that piece.
static const Piece *sweep_reach(Sweep *sweep, int turn) {
  const Piece *piece = &sweep->pieces[sweep->by_first[turn]];
  while (sweep->pieces[sweep->by_end[sweep->freed]].end <= piece->first)
    sweep->root = without(sweep->root, &sweep->nodes[sweep->by_end[sweep->freed++]]);
  return piece;
}

static void sweep_take(Sweep *sweep, const Piece *piece, int64_t offset) {
  Taken *node = &sweep->nodes[piece - sweep->pieces];
  node->bottom = offset + piece->bottom;
  node->top = offset + piece->top;
  sweep->root = with(sweep->root, node);
}

int pack_colliding_pin(Job *job, const Model *model) {
  Mark mark = job->top;
  Piece *pieces = PACK_NEW(job, Piece, model->piece_count);
  int count = 0, culprit = -1;
  for (int i = 0; i < model->piece_count; i++)
    if (model->items[model->pieces[i].item].pin != NOT_PINNED) pieces[count++] = model->pieces[i];
  Sweep sweep = sweep_new(job, pieces, count);
  for (int turn = 0; turn < count && culprit < 0; turn++) {
    const Piece *piece = sweep_reach(&sweep, turn);
    int64_t pin = model->items[piece->item].pin;
    if (is_free(sweep.root, pin + piece->bottom, pin + piece->top))
      sweep_take(&sweep, piece, pin);
    else
      culprit = piece->item;
  }
  pack_release(job, mark);
  return culprit;
}

// The lowest hole of the item's size may be too small once it is aligned. A wider one never is.
static int64_t aligned_hole(const Taken *tree, int64_t floor, const Item *item) {
  int64_t offset = align_up(lowest_hole(tree, floor, item->size), item->alignment);
  if (item->alignment == 1 || is_free(tree, offset, offset + item->size)) return offset;
  return align_up(lowest_hole(tree, floor, item->size + item->alignment - 1), item->alignment);
}

void pack_sweep(Job *job, const Model *model, int64_t *out_offsets) {
  Mark mark = job->top;
  const int *longest_first = pack_rank(job, model, 0);
  Piece *outlines = PACK_NEW(job, Piece, model->item_count);
  int count = 0;
  int64_t floor = 0;
  for (int rank = 0; rank < model->item_count; rank++) {
    int i = longest_first[rank];
    const Item *item = &model->items[i];
    if (item->pin == NOT_PINNED) {
      outlines[count++] = (Piece){i, item->first, item->end, 0, item->size};
    } else {
      out_offsets[i] = item->pin;
      floor = greater(floor, item->pin + item->size);
    }
  }
  Sweep sweep = sweep_new(job, outlines, count);
  for (int turn = 0; turn < count; turn++) {
    const Piece *piece = sweep_reach(&sweep, turn);
    out_offsets[piece->item] = aligned_hole(sweep.root, floor, &model->items[piece->item]);
    sweep_take(&sweep, piece, out_offsets[piece->item]);
  }
  pack_release(job, mark);
}
