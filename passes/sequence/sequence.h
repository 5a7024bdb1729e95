// A region of the graph as tiling and recomputation see it: a list of tasks, which are its nodes
// other than views and tables, with what each reads and how long its result lives. All figures are
// those of the largest sizes.
//
// A table is a small tensor that follows from the sizes alone, such as the count that a mean
// divides by, or a resize's positions. With the sizes pinned it would be a constant, and it counts
// as one.
#pragma once

#include "ir/descriptor.h"
#include "ir/target.h"
#include "passes/memory/layouts.h"
#include "passes/memory/timeline.h"

enum { NO_TASK = -1, NO_ROOT = -1, LONGEST_PATH = 4 };
enum { WIDEST_VECTOR = 16 }; // in floats: each part of a packed weight is padded to whole vectors

// A Range and a Reach in plain numbers, for pricing: at the largest sizes, and with the lowest
// `low` and the highest `high` of any run.
typedef struct {
  int64_t first, end;
} Rows;

typedef struct {
  int axis;
  int64_t scale, divisor, low, high;
} Hop;

// How a range of a task's output leads through one input, and the views behind it, to a root.
//
// An axis such as batch*length can follow `batch` only in whole units of `length` rows. A link may
// leave one such axis, as the first thing that it does, and reach another, as the last.
typedef struct {
  int root;   // or NO_ROOT
  int source; // the task that makes it
  int axis;   // of the root; ALL_OF_IT where the input is read whole or a view hides the axis
  Hop first;  // the task's own
  Hop path[LONGEST_PATH]; // then those of the views that move or scale positions
  int length;
  int64_t rows;                  // of the input, along the axis of the first hop
  bool varies;                   // the extent of any axis on the way does, or a position in it
  bool moves;                    // or else it leads from each position to the same one
  Extent reader_unit, root_unit; // 1 for none
  bool is_minor;  // only a few bands read any of it, as of a class token before the patches
  int index_slot; // the input that names the positions that it reads; 0 for none
} Link;

// The efforts of the bands that a kernel was last asked about.
enum { KNOWN_EFFORTS = 32 };
typedef struct {
  const Kernel *kernel;
  struct {
    int axis;
    int64_t rows;
    Effort effort;
  } known[KNOWN_EFFORTS];
} Efforts;

// What a task's time depends on. Pricing reads it millions of times, so it is worked out once.
typedef struct {
  double elements;           // of the output
  double moved_bytes;        // the output and the inputs that are not constant
  int64_t weight_bytes;      // what every band reads in full: weights, or keys and values
  int64_t tick_weight_bytes; // those of them that each of several rounds reads
  double depth;              // operations for each element, or a product's terms
  double columns;            // of a product; 0 for any other task
  double rounds;             // of a product, as in its ProductForm
  int columns_axis;          // likewise
  int weights_slot;          // likewise
  bool on_bytes;             // likewise
  double time_share;         // as in the Effort of its kernel, for the whole
  Efforts *efforts;          // NULL where its kernel has none
  const KernelCost *cost;    // NULL unless it was measured
} Work;

// The arrays are by the axis that is cut: one of output 0, or a summed one.
typedef struct {
  Node *node;
  KernelNeeds needs;
  int last_reader;     // of any output
  int64_t bytes;       // of its outputs in the arena
  int64_t live_before; // bytes that earlier tasks made for this or later ones
  int64_t firm_before; // those of them that cannot borrow an output
  int64_t peak;        // live bytes while it runs whole
  // The peak supposes that each part of a concatenation is made in its place, and yet that the
  // whole takes no room before its turn. One of these two is the price of that:
  int64_t unfilled;      // bytes of concatenations that are begun by its end, and not yet filled
  int64_t copied;        // or bytes of its own parts, if it is one
  bool is_within_concat; // one has been begun before it, and comes no sooner
  int first_root, end_root;
  int addend_slot;  // as in its Summation
  ScalarOp combine; // of its terms; OP_NONE if it has none
  bool needs_finish;
  Work work;
  Link *links[CUT_AXES]; // and then by input slot; NULL where it does not split
  Extent extents[CUT_AXES];
  int64_t rows[CUT_AXES];        // those at their largest
  Extent units[CUT_AXES];        // in which the axis can follow its sources', or 1
  int64_t whole_bytes[CUT_AXES]; // those of `moved_bytes` that every band reads or writes in full
  int64_t grains[CUT_AXES]; // a band of a multiple of this is whole rows of the tasks before it too
  unsigned column_axes;     // a bit for each that runs along some product's columns, here or before
  unsigned weight_axes;     // and for each along which this task's packed weights are cut
} Task;

// A tensor that tasks hand to each other: an output of one, or a state of a training step or of the
// loop around them.
typedef struct {
  Value *value;
  int maker; // NO_TASK for a state
  int last_reader;
  int64_t full_bytes;   // of the value
  int64_t bytes;        // in the arena
  int state;            // the one whose bytes it takes over, or NO_ROOT
  int cut_by[MAX_RANK]; // the maker's axis that cuts each of its own, or UNSPLITTABLE
  // Axes that follow each other through the step, as all its batch axes do, share a number.
  int families[CUT_AXES];
} Root;

typedef struct {
  Graph *graph;
  const Target *target;
  Region *region;
  bool trains;
  VECTOR(Task) tasks;
  VECTOR(Root) roots;
  int64_t spare_bytes; // of the model's largest output, which other tensors may borrow
  int spare_until;     // up to the task before this one
  // These are shared with the sequences of the regions within.
  const Layouts *layouts; // of a copy of the graph, or NULL
  const Timeline *timeline;
  int *task_of; // by node id; NO_TASK for a view or a table
  int *root_of; // by value id
} Sequence;

Sequence sequence_new(Graph *graph, const Target *target); // of its body
// The same, with peaks that know which tensors lie alike.
Sequence sequence_laid_out(Graph *graph, const Target *target);
Sequence sequence_within(const Sequence *outer, const Task *owner, int which_region);
// The bytes that are alive around a task's regions, besides those that their own sequences count.
int64_t bytes_around_regions(const Sequence *s, const Task *owner);
int sequence_source(const Sequence *s, const Value *value); // the task that makes its root
int sequence_root(const Sequence *s, const Value *value);   // or NO_ROOT
// Of bands of so many rows along an axis that the task is cut by.
Effort band_effort(const Sequence *s, const Task *task, int axis, int64_t rows);
Link link_trace(const Sequence *s, const Value *value, Reach first);
Reach link_reach(const Task *task, int axis, int slot); // its first hop, as formulas
static inline bool has_axis(unsigned axes, int axis) { return axes >> axis & 1; }
// The rows of the input for each `rate` of the output, or 0 where they are not a whole number.
static inline int64_t hop_rate(const Hop *hop, int64_t rate) {
  return rate * hop->scale % hop->divisor ? 0 : rate * hop->scale / hop->divisor;
}
// Whether bands of `rate` rows each take only a part of the input. A gather's bands that are finer
// than its window's steps can still index all of it.
static inline bool link_is_cut(const Link *link, int64_t rate) {
  return link->first.axis != ALL_OF_IT && !(link->index_slot && hop_rate(&link->first, rate) == 0);
}
Rows hop_rows(const Hop *hop, Rows output); // as reach_range
Rows link_rows(const Link *link, Rows output);
// Puts each view just before the first task that reads it, after rewrites have moved the tasks.
void settle_views(Graph *graph);
