// The parts of a concatenation cannot always be made in step: a detector joins scales of different
// sizes, and a recurrent layer two directions. Then what follows is split at the same seams, and
// each piece goes right after its part:
//
//   f(concat(a, b))        becomes   concat(f(a), f(b))      for as long as f keeps the parts apart
//   concat(a, b) x W       becomes   a x Wa + b x Wb
//
// That is done where it ends in the model's outputs, or in tensors much smaller than the whole.
#include "passes/loosen/loosen.h"

#include "ir/remark.h"

#include <string.h>

enum { MOST_PARTS = 8, MOST_SPLIT = 48, SHRINKING = 4 };

// A root that is split: the concatenation's own, or one that follows from it.
typedef struct {
  int task;
  int axis; // by which its task is cut; a summed one for a total, which is not itself split
  Extent seams[MOST_PARTS + 1];
  Value *pieces[MOST_PARTS];
} Split;

typedef struct {
  const Sequence *sequence;
  int parts;
  VECTOR(Split) splits;
  int part; // that is being built
} Seams;

static const Split *split_of(const Seams *all, int task) {
  for (int i = 0; i < all->splits.count; i++)
    if (all->splits.items[i].task == task && !axis_is_summed(all->splits.items[i].axis))
      return &all->splits.items[i];
  return NULL;
}

// Finds the seams of a reader whose ranges lead through `link` to just the parts of `source`.
static bool follow_seams(const Seams *all, const Split *source, const Link *link, Extent extent,
                         Extent *out_seams) {
  if (link->axis != source->axis || link->index_slot) return false;
  memcpy(out_seams, source->seams, sizeof source->seams);
  if (!link->moves) return extent == source->seams[all->parts];
  if (link->varies) return false;
  for (int k = 1; k <= all->parts; k++) {
    if (extent_varies(source->seams[k])) return false;
    const int64_t seam = extent_number(source->seams[k]) * extent_number(extent) /
                         extent_largest(source->seams[all->parts]);
    const Rows read = link_rows(link, (Rows){extent_number(out_seams[k - 1]), seam});
    if (read.first != source->seams[k - 1] || read.end != source->seams[k]) return false;
    out_seams[k] = seam;
  }
  return true;
}

// An input that is not split is just narrowed, which takes a reach without padding.
static bool splits_along(const Seams *all, const Task *task, int axis, Split *out) {
  bool has_seams = false;
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Link *link = &task->links[axis][slot];
    const Split *source = link->source == NO_TASK ? NULL : split_of(all, link->source);
    Extent seams[MOST_PARTS + 1];
    if (!source && link->first.axis == ALL_OF_IT) continue;
    if (link->first.low != 0 || link->first.high != 0 || link->first.divisor != 1) return false;
    if (!source) continue;
    if (!follow_seams(all, source, link, task->extents[axis], seams) ||
        (has_seams && memcmp(seams, out->seams, sizeof seams) != 0))
      return false;
    memcpy(out->seams, seams, sizeof seams);
    has_seams = true;
  }
  return has_seams;
}

static bool add_split(Seams *all, int index) {
  const Task *task = &all->sequence->tasks.items[index];
  if (task->node->outputs.count != 1 || all->splits.count == MOST_SPLIT) return false;
  for (int axis = 0; axis < CUT_AXES; axis++) {
    Split split = {index, axis};
    const bool joins_along_it =
        task->node->primitive == PRIM_CONCAT && axis == task->node->as.along.axis;
    if (!task->links[axis] || joins_along_it ||
        (axis_is_summed(axis) && task->addend_slot == NO_ADDEND) ||
        !splits_along(all, task, axis, &split))
      continue;
    PUSH(all->sequence->graph->cx, &all->splits, split);
    return true;
  }
  return false;
}

static bool reads_a_split(const Seams *all, const Node *node) {
  const Values reads = node_reads(all->sequence->graph->cx, node);
  for (int i = 0; i < reads.count; i++)
    if (split_of(all, sequence_source(all->sequence, reads.items[i]))) return true;
  return false;
}

// The arena's bytes in what has been split so far, that tasks after `index` read.
static int64_t bytes_left(const Seams *all, int index) {
  int64_t bytes = 0;
  for (int i = 0; i < all->splits.count; i++) {
    const Task *task = &all->sequence->tasks.items[all->splits.items[i].task];
    if (task->last_reader > index) bytes += task->bytes;
  }
  return bytes;
}

// False unless splitting its readers, and theirs, ends in much less than the concatenation.
static bool find_splits(Seams *all, int first) {
  const Sequence *s = all->sequence;
  const Task *concat = &s->tasks.items[first];
  Split own = {first, concat->node->as.along.axis};
  for (int k = 0; k < all->parts; k++) {
    own.pieces[k] = node_input(concat->node, k);
    own.seams[k + 1] = extent_add(own.seams[k], own.pieces[k]->shape.dims[own.axis]);
  }
  PUSH(s->graph->cx, &all->splits, own);
  for (int index = first + 1; index < s->tasks.count && index <= first + 2 * MOST_SPLIT; index++) {
    if (!reads_a_split(all, s->tasks.items[index].node)) continue;
    if (!add_split(all, index)) return false;
    if (SHRINKING * bytes_left(all, index) <= concat->bytes) return true;
  }
  return false;
}

static Value *take_part(Builder *b, void *state, Value *value, int axis, Range range) {
  const Seams *all = state;
  const Split *source = split_of(all, sequence_source(all->sequence, value));
  if (!source) return build_narrow(b, value, axis, range.first, range_length(range));
  return value_lender(value) ? build_piece(b, value->producer, axis, range, take_part, state)
                             : source->pieces[all->part];
}

// The first task that comes after all that the piece needs.
static Node *place_of_piece(const Seams *all, const Split *split) {
  const Sequence *s = all->sequence;
  int last = 0;
  for (const Split *each = all->splits.items; each <= split; each++) {
    const Node *node = s->tasks.items[each->task].node;
    for (int slot = 0; slot < node->inputs.count; slot++) {
      const Value *input = node_input(node, slot);
      const bool is_later_part = each == all->splits.items && slot > all->part;
      const int source = input && !is_later_part ? sequence_source(s, input) : NO_TASK;
      if (!split_of(all, source)) last = (int)max_i64(last, source);
    }
  }
  return s->tasks.items[last + 1].node;
}

// Each share starts from the one before.
static void build_pieces(Seams *all, Split *split) {
  const Task *task = &all->sequence->tasks.items[split->task];
  Graph *graph = all->sequence->graph;
  Builder b = builder_at(graph, task->node, "tile");
  b.before = place_of_piece(all, split);
  const Range range = {split->seams[all->part], split->seams[all->part + 1]};
  Node node = *task->node;
  node.inputs.items = pool_copy(graph->cx, node.inputs.items, node.inputs.count, sizeof(Value *));
  if (axis_is_summed(split->axis) && all->part > 0)
    node.inputs.items[task->addend_slot] = split->pieces[all->part - 1];
  Value *piece = build_piece(&b, &node, split->axis, range, take_part, all);
  if (!piece->constant)
    value_derive_piece(graph->cx, piece, node_output(task->node, 0), "part of ");
  split->pieces[all->part] = piece;
}

static void split_all(Seams *all) {
  Graph *graph = all->sequence->graph;
  const Task *tasks = all->sequence->tasks.items;
  for (all->part = 0; all->part < all->parts; all->part++)
    for (int i = 1; i < all->splits.count; i++) build_pieces(all, &all->splits.items[i]);
  for (int i = 1; i < all->splits.count; i++) {
    Split *split = &all->splits.items[i];
    Node *node = tasks[split->task].node;
    Builder b = builder_at(graph, node, "tile");
    value_replace(node_output(node, 0),
                  axis_is_summed(split->axis)
                      ? build_finished_sum(&b, node, split->pieces[all->parts - 1])
                      : build_concat(&b, (Values){split->pieces, all->parts}, split->axis));
  }
  const Node *concat = tasks[all->splits.items[0].task].node;
  remark(graph, REMARK_DONE, "tile", concat, "what reads %s takes its parts one by one",
         value_name(node_output(concat, 0)));
}

// Only parts that tasks make, and that nothing larger is held for.
static bool is_worth_splitting(const Sequence *s, const Task *task, int64_t least_bytes) {
  const Node *node = task->node;
  if (node->primitive != PRIM_CONCAT || node->inputs.count > MOST_PARTS ||
      task->bytes < least_bytes)
    return false;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *part = node_input(node, slot);
    if (sequence_source(s, part) == NO_TASK || value_bytes(part) != value_bytes(value_root(part)) ||
        extent_least(part->shape.dims[node->as.along.axis]) < 0)
      return false;
  }
  return true;
}

bool split_at_seams(Graph *graph, const Target *target) {
  enum { MOST_ROUNDS = 8, NEGLIGIBLE = 16 };
  int rounds = 0;
  for (bool found = true; found && rounds < MOST_ROUNDS; rounds += found) {
    const Sequence s = sequence_new(graph, target);
    int64_t peak = 1;
    for (int i = 0; i < s.tasks.count; i++) peak = max_i64(peak, s.tasks.items[i].peak);
    found = false;
    for (int i = s.tasks.count - 1; i >= 0 && !found; i--) {
      Seams all = {&s, s.tasks.items[i].node->inputs.count};
      found =
          is_worth_splitting(&s, &s.tasks.items[i], 1 + peak / NEGLIGIBLE) && find_splits(&all, i);
      if (found) split_all(&all);
    }
    if (!found) break;
    graph_remove_dead(graph);
    region_sort(graph, graph->body);
    settle_views(graph);
  }
  return rounds > 0;
}
