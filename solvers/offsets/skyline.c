// One greedy pass from the ground up. The skyline is a list of level stretches of sections. The
// lowest one takes the best item that lies within it, or else is given up and joins a neighbour.
//
// To find that item quickly, the items are points (first, end) in a tree of bounding boxes.
#include "solvers/offsets/solvers.h"

#include <limits.h>
#include <string.h>

// Of the unplaced items below a node of the tree.
typedef struct {
  int best_rank;
  int latest_first, earliest_end;
} Box;

typedef struct {
  int64_t height;
  int first;
} Entry;

typedef struct {
  Box *boxes; // a heap from index 1
  int leaves;
  int64_t *height;   // of the stretch that starts at a section
  int *end, *before; // its end, or 0 if none starts there; and the start of the previous one
  int section_count;
  Entry *queue; // a heap of stretches, lowest first; some are out of date
  int queue_count;
  int64_t work;
} Skyline;

static const Box EMPTY_BOX = {INT_MAX, -1, INT_MAX};

static void box_merge(Box *boxes, size_t node) {
  Box left = boxes[2 * node], right = boxes[2 * node + 1];
  boxes[node] = (Box){(int)lesser(left.best_rank, right.best_rank),
                      (int)greater(left.latest_first, right.latest_first),
                      (int)lesser(left.earliest_end, right.earliest_end)};
}

// Returns the leaf of the best item within [first, end), if it beats the leaf `best`.
static int box_find(Skyline *sky, int node, int first, int end, int best) {
  const Box *boxes = sky->boxes, *box = &boxes[node];
  sky->work += 5;
  if (box->best_rank >= boxes[best].best_rank || box->latest_first < first ||
      box->earliest_end > end)
    return best;
  if (node >= sky->leaves) return node;
  int left = 2 * node, child = left + (boxes[left + 1].best_rank < boxes[left].best_rank);
  return box_find(sky, child ^ 1, first, end, box_find(sky, child, first, end, best));
}

static int64_t spread_bits(int value) {
  uint64_t bits = (uint64_t)value;
  bits = (bits | bits << 16) & 0x0000ffff0000ffff;
  bits = (bits | bits << 8) & 0x00ff00ff00ff00ff;
  bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0f;
  bits = (bits | bits << 2) & 0x3333333333333333;
  return (int64_t)((bits | bits << 1) & 0x5555555555555555);
}

// The leaves follow a Z-order curve, so that a subtree's items are close in both coordinates.
static void boxes_build(Job *job, const Model *model, const int *order, Skyline *sky) {
  int count = model->item_count, *ranks = pack_identity(job, count);
  int64_t *curve = PACK_NEW(job, int64_t, count);
  for (int rank = 0; rank < count; rank++) {
    const Item *item = &model->items[order[rank]];
    curve[rank] = spread_bits(item->first) << 1 | spread_bits(item->end);
  }
  pack_sort(job, ranks, count, curve);
  for (sky->leaves = 1; sky->leaves < count;) sky->leaves *= 2;
  sky->boxes = PACK_NEW(job, Box, 2 * (int64_t)sky->leaves);
  sky->boxes[0] = EMPTY_BOX;
  for (int i = 0; i < sky->leaves; i++) {
    const Item *item = i < count ? &model->items[order[ranks[i]]] : NULL;
    sky->boxes[sky->leaves + i] = item ? (Box){ranks[i], item->first, item->end} : EMPTY_BOX;
  }
  for (int node = sky->leaves - 1; node > 0; node--) box_merge(sky->boxes, (size_t)node);
}

static bool entry_before(Entry a, Entry b) {
  return a.height < b.height || (a.height == b.height && a.first < b.first);
}

static void queue_push(Skyline *sky, Entry entry) {
  int at = ++sky->queue_count;
  for (; at > 1 && entry_before(entry, sky->queue[at / 2]); at /= 2)
    sky->queue[at] = sky->queue[at / 2];
  sky->queue[at] = entry;
}

static Entry queue_pop(Skyline *sky) {
  Entry *queue = sky->queue, lowest = queue[1], last = queue[sky->queue_count--];
  int at = 1;
  for (int child = 2; child <= sky->queue_count; at = child, child *= 2, sky->work += 5) {
    child += child < sky->queue_count && entry_before(queue[child + 1], queue[child]);
    if (!entry_before(queue[child], last)) break;
    queue[at] = queue[child];
  }
  queue[at] = last;
  return lowest;
}

static void stretch_set(Skyline *sky, int first, int end, int64_t height) {
  sky->height[first] = height;
  sky->end[first] = end;
  sky->before[end] = first;
  queue_push(sky, (Entry){height, first});
}

// Lifts the stretch [first, end), and joins it to neighbours of the same height.
static void stretch_lift(Skyline *sky, int first, int end, int64_t height) {
  if (end < sky->section_count && sky->height[end] == height) {
    int next = end;
    end = sky->end[next];
    sky->end[next] = 0;
  }
  if (first > 0 && sky->height[sky->before[first]] == height) {
    sky->end[first] = 0;
    first = sky->before[first];
  }
  stretch_set(sky, first, end, height);
}

// Returns the rank of the item that the lowest stretch takes, or -1.
static int fill_lowest(Skyline *sky, const Model *model, const int *order, int64_t *out_offsets) {
  Entry lowest = queue_pop(sky);
  int first = lowest.first, end = sky->end[first];
  if (!end || sky->height[first] != lowest.height) return -1;
  int leaf = box_find(sky, 1, first, end, 0);
  if (!leaf) {
    int64_t left = first > 0 ? sky->height[sky->before[first]] : PACK_SKY;
    int64_t right = end < sky->section_count ? sky->height[end] : PACK_SKY;
    stretch_lift(sky, first, end, lesser(left, right));
    return -1;
  }
  int rank = sky->boxes[leaf].best_rank;
  sky->boxes[leaf] = EMPTY_BOX;
  for (int node = leaf / 2; node > 0; node /= 2, sky->work += 3)
    box_merge(sky->boxes, (size_t)node);

  const Item *item = &model->items[order[rank]];
  int64_t offset = out_offsets[order[rank]] = align_up(lowest.height, item->alignment);
  if (first < item->first) stretch_set(sky, first, item->first, lowest.height);
  if (item->end < end) stretch_set(sky, item->end, end, lowest.height);
  stretch_lift(sky, item->first, item->end, offset + item->size);
  return rank;
}

bool pack_skyline(Job *job, const Model *model, int *order, int64_t *out_offsets) {
  Mark mark = job->top;
  int count = model->item_count, sections = model->section_count, placed = 0;
  int *sequence = PACK_NEW(job, int, count);
  Skyline sky = {.height = PACK_NEW(job, int64_t, sections + 1),
                 .end = PACK_NEW(job, int, sections + 1),
                 .before = PACK_NEW(job, int, sections + 1),
                 .section_count = sections,
                 .queue = PACK_NEW(job, Entry, 2 * (int64_t)count + 2)};
  boxes_build(job, model, order, &sky);
  stretch_set(&sky, 0, sections, 0);
  while (placed < count && pack_spend(job, sky.work + 10)) {
    sky.work = 0;
    int rank = fill_lowest(&sky, model, order, out_offsets);
    if (rank >= 0) sequence[placed++] = order[rank];
  }
  if (placed == count) memcpy(order, sequence, (size_t)count * sizeof *order);
  pack_release(job, mark);
  return placed == count;
}
