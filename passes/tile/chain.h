// The timetable of one tiled chain.
//
// Every task makes a band of `rate` rows a trip, and runs `lead` rows ahead, just far enough for
// its readers' windows. This is one task's output on trip t, with rate * t taken off each position:
//
//      keep - rate      lead - rate       keep           lead
//   done |---- halo -------|------------ band -------------| not made yet
//        |------------ the strip, which readers see -------|
//                                          |-- next halo --|
//
// The halo is held over from the trip before, so no row is computed twice. In the steady trips no
// task is starting, finishing or touching its padding, so they are all alike and form a loop.
//
// The timetable is that of the largest sizes. Rates, leads and halos hold at every size, but which
// trips are steady does not, so a chain along an axis that varies has all its trips in the loop.
//
// A chain that overlaps holds no halos: a band starts where its strip does. One without halos may
// also take its trips from last to first, as a recurrent layer that runs backwards needs.
//
// A task may be cut along an axis that it sums over, and then adds each band's share to a total.
// Not every task in the chain's range need be one of its members:
//
//   moved before   what a member needs whole, such as a mask or a scale, and what that needs
//   moved after    what no member needs, and cannot follow the axis, such as a weight's update
#pragma once

#include "passes/sequence/sequence.h"
#include "passes/tile/tile.h"

enum {
  MOST_UNROLLED_USUALLY = 5, // trips outside the loop, each of which is a copy of the chain's code
  MOST_UNROLLED_AT_ALL = 16,
};

// What the chain's members want of one root, whether it is made in the chain or before it. Once a
// member makes it, this is how.
typedef struct {
  enum { UNREAD, IN_BANDS, AS_ADDEND, OTHERWISE } read;
  int axis; // a summed one, for a total
  int64_t rate, lead;
  int64_t keep;   // after trip t, the rows before keep + rate * t are of no more use
  int64_t resume; // and the next band starts at resume + rate * t: the lead, or the keep
  int last_reader;
  // Usually 1. Else it moves by whole units of so many rows (see Link), and the figures above are
  // multiples of the largest unit.
  Extent unit;
  Extent extent;     // of the axis
  int64_t row_bytes; // 0 for a total
} Pace;

typedef struct {
  Pace pace;
  bool read_before, read_after; // by a task that is moved there
} Demand;

typedef enum { MEMBER, MOVED_BEFORE, MOVED_AFTER } Role;

typedef struct {
  int64_t peak;
  double ns;
} Estimate;

typedef struct {
  const Sequence *sequence;
  Cut cut;
  Demand *demands;     // by root
  Role *roles;         // by task, within the cut
  VECTOR(int) sources; // the roots that tasks within the cut read, their own among them
  int64_t first_trip, last_trip, first_steady, last_steady;
  int64_t totals_begun;   // the trip by which every sum has had its first terms
  bool varies;            // the extent of some axis that it cuts
  bool sums, runs_ahead;  // some member does
  bool needs_fixed_bands; // some member does, as its weights are packed or its groups counted
  bool has_halos;         // or may have, as any member does that reads another through a window
  bool cuts_weights;      // some member does
  enum { EITHER_WAY, FORWARDS, BACKWARDS } direction;
  int members;
  int64_t largest_bytes; // of a member's outputs
  int64_t added_bytes;   // of the wholes that it makes, or that tasks moved before it do
  int64_t zeroed_bytes;  // of the totals that start from nothing
  int heavy_bystanders;
  Estimate untiled;     // of all the tasks within the cut
  double bystanders_ns; // of those that are no members
  int64_t *scratch[2];  // by task
} Chain;

static inline const Task *chain_task(const Chain *chain, int index) {
  return &chain->sequence->tasks.items[index];
}
static inline const Root *chain_root(const Chain *chain, int root) {
  return &chain->sequence->roots.items[root];
}
static inline const Value *chain_output(const Chain *chain, int index) {
  return node_output(chain_task(chain, index)->node, 0);
}
static inline const Pace *root_pace(const Chain *chain, int root) {
  return &chain->demands[root].pace;
}
static inline const Pace *member_pace(const Chain *chain, int index) {
  return root_pace(chain, chain_task(chain, index)->first_root);
}
static inline bool chain_has_member(const Chain *chain, int index) {
  return index >= chain->cut.first && chain->roles[index] == MEMBER;
}
// Whether something after the chain reads the root, which must then be kept whole.
static inline bool chain_exports(const Chain *chain, int root) {
  return chain_root(chain, root)->last_reader > chain->cut.last || chain->demands[root].read_after;
}

static inline bool pace_is_total(const Pace *pace) { return axis_is_summed(pace->axis); }
static inline int64_t pace_halo(const Pace *pace) { return max_i64(pace->resume - pace->keep, 0); }
static inline int64_t pace_band(const Pace *pace) { return pace->lead - pace->resume + pace->rate; }
bool runs_in_time(const Task *task, const Pace *pace);

#define FOR_EACH_MEMBER(index, chain)                                                              \
  for (int index = (chain)->cut.first; (index) <= (chain)->cut.last; (index)++)                    \
    if ((chain)->roles[index] == MEMBER)
#define FOR_EACH_ROOT(root, task)                                                                  \
  for (int root = (task)->first_root; (root) < (task)->end_root; (root)++)

Chain chain_new(const Sequence *sequence);
// Empties it, to grow backwards from the cut's last task.
void chain_restart(Chain *chain, Cut cut);
// Takes in tasks before the first, up to the next that can be a member. False if none can, and then
// the chain is of no more use.
bool chain_grow(Chain *chain);
bool chain_grow_to(Chain *chain, Cut cut); // restarts it; false unless it comes to just that

int64_t chain_first_steady(const Chain *chain);
int64_t chain_looped_trips(const Chain *chain); // 0 where there are too few for a loop
static inline int64_t chain_trips(const Chain *chain) {
  return chain->last_trip - chain->first_trip + 1;
}
static inline int64_t chain_unrolled_trips(const Chain *chain) {
  return chain_trips(chain) - chain_looped_trips(chain);
}

// pace.c
// The pace at which the task before the first would join, as that of its first output.
bool pace_to_join(const Chain *chain, Pace *out);
// What one reader would have the root at the end of a link do.
Pace pace_asked(const Link *link, const Pace *reader, int reader_index);
static inline bool paces_agree(const Pace *a, const Pace *b) {
  return a->rate == b->rate && a->axis == b->axis && a->unit == b->unit;
}

// overwrite.c: the wholes that the chain fills in the place of others, band by band.
enum { MOST_OVERWRITES = 12 };
typedef struct {
  int results[MOST_OVERWRITES], sources[MOST_OVERWRITES]; // roots, in pairs
  Value *faces[MOST_OVERWRITES]; // each source, or a view of it, with the axes of its result
  int count;
} Replacements;
Replacements chain_replacements(const Chain *chain);
int root_replaced_by(const Replacements *all, int result); // both NO_ROOT for none
int root_replacing(const Replacements *all, int source);
Value *face_replaced_by(const Replacements *all, int result);

// estimate.c
Estimate chain_estimate(const Chain *chain);     // never faster than its tasks run whole
int64_t chain_working_bytes(const Chain *chain); // of its halos and one trip

// rewrite.c
void chain_rewrite(const Chain *chain); // its sequence must be laid out
