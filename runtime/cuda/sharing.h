// How long jobs are shared out among threads and blocks, and the workspace that this takes. The
// compiler plans with these functions (codegen/cuda/workspace.c) and the kernels launch by them.
//
// The order of a sum follows from the sizes alone, and is the same on every card.
#ifndef ARENAC_RUNTIME_CUDA_SHARING_H
#define ARENAC_RUNTIME_CUDA_SHARING_H

#include <stdbool.h>
#include <stdint.h>

#include "runtime/cuda/tuning.h"

enum { AC_CUDA_BUSY_BLOCKS = 128 }; // about one for each multiprocessor of a large card

static inline int64_t ac_cuda_least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ac_cuda_pieces(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

// The first power of two that reaches `count`, or else `most`.
static inline int ac_cuda_power_for(int64_t count, int most) {
  int power = 1;
  while (power < count && power < most) power *= 2;
  return power;
}

// Items cut into parts of `each`. The last part may be shorter, but none is empty unless all are.
typedef struct {
  int count;
  int64_t each;
} AcCudaParts;

// No more than `wanted` parts and at least one, each of a multiple of `unit` items.
static inline AcCudaParts ac_cuda_parts(int64_t items, int64_t wanted, int unit) {
  if (items == 0) {
    AcCudaParts empty = {1, 0};
    return empty;
  }
  int64_t each = ac_cuda_pieces(ac_cuda_pieces(items, wanted > 1 ? wanted : 1), unit) * unit;
  AcCudaParts parts = {(int)ac_cuda_pieces(items, each), each};
  return parts;
}

// Reductions and scans: see teams.cuh

enum { AC_CUDA_TEAM_BLOCK = 256, AC_CUDA_SCAN_RUN = 4 };

typedef struct {
  int64_t jobs, terms; // how many results or lines, and the terms of each
  bool terms_adjoin;   // neighbours in memory are terms of one job, not the same term of two
  int size;            // threads in a team; a power of two
  AcCudaParts parts;   // of a job's terms, each with a team of its own
} AcCudaTeams;

// One team for each job, which needs no workspace.
static inline AcCudaTeams ac_cuda_whole_teams(int64_t jobs, int64_t terms, bool terms_adjoin) {
  enum { FEWEST_TERMS = 4, BUSY_THREADS = 4 * AC_CUDA_BUSY_BLOCKS * AC_CUDA_TEAM_BLOCK };
  // A warp must read neighbours, which takes a team of a warp or else a warp of teams.
  int size = terms_adjoin ? ac_cuda_power_for(terms / 2, AC_WARP) : 1;
  int most = AC_CUDA_TEAM_BLOCK / (terms_adjoin ? 1 : ac_cuda_power_for(jobs, AC_WARP));
  while (size < most && terms / size >= 2 * (int64_t)FEWEST_TERMS && jobs < BUSY_THREADS / size)
    size *= 2;
  AcCudaTeams teams = {jobs, terms, terms_adjoin, size, {1, terms}};
  return teams;
}

static inline int64_t ac_cuda_team_blocks(const AcCudaTeams *teams) {
  return ac_cuda_pieces(teams->jobs, AC_CUDA_TEAM_BLOCK / teams->size) * teams->parts.count;
}

// Jobs that are few and long are cut into parts, if into enough to repay a second launch. So the
// whole teams of those that are cut take AC_CUDA_BUSY_BLOCKS blocks at most.
static inline int64_t ac_cuda_wanted_parts(const AcCudaTeams *whole) {
  enum { LONG_SHARE = 32, SHORT_SHARE = 4, FEWEST_PARTS = 4 };
  int64_t room = (int64_t)FEWEST_PARTS * AC_CUDA_BUSY_BLOCKS / ac_cuda_team_blocks(whole);
  if (whole->terms / whole->size < LONG_SHARE || room < FEWEST_PARTS) return 1;
  return ac_cuda_least(room, ac_cuda_pieces(whole->terms, (int64_t)whole->size * SHORT_SHARE));
}

static inline AcCudaTeams ac_cuda_teams(int64_t jobs, int64_t terms, bool terms_adjoin) {
  AcCudaTeams teams = ac_cuda_whole_teams(jobs, terms, terms_adjoin);
  int64_t wanted = jobs ? ac_cuda_wanted_parts(&teams) : 1;
  if (wanted > 1) teams.parts = ac_cuda_parts(terms, wanted, teams.size * AC_CUDA_SCAN_RUN);
  return teams;
}

// How many totals the workspace holds.
static inline int64_t ac_cuda_part_totals(const AcCudaTeams *teams) {
  return teams->parts.count > 1 ? teams->jobs * teams->parts.count : 0;
}

// Softmax and normalisation: see rows.cu

enum { AC_CUDA_ROW_SUMMARY_BYTES = 12, AC_CUDA_MOST_SHARED_ROWS = AC_CUDA_BUSY_BLOCKS / 2 };

// 0 unless the rows are so few and long that several blocks share each.
static inline int64_t ac_cuda_rows_workspace(int64_t count, int64_t length) {
  AcCudaTeams teams = ac_cuda_teams(count, length, true);
  if (teams.parts.count == 1 || count > AC_CUDA_MOST_SHARED_ROWS) return 0;
  return (count + ac_cuda_part_totals(&teams)) * AC_CUDA_ROW_SUMMARY_BYTES;
}

// Sorting: see sort.cuh

enum { AC_CUDA_LARGEST_SORT_TILE = 2048, AC_CUDA_RANKED_BYTES = 16 };

// Lines that have been sorted in runs. Each run keeps the first `count` of its `span` positions.
typedef struct {
  int lines, length, count, span;
} AcCudaRuns;

static inline AcCudaRuns ac_cuda_first_runs(int64_t lines, int64_t length, int64_t count) {
  enum { LARGE = AC_CUDA_LARGEST_SORT_TILE, SMALL = LARGE / 4 };
  bool are_few = length > LARGE && lines * length / LARGE < AC_CUDA_BUSY_BLOCKS;
  AcCudaRuns runs = {(int)lines, (int)length, (int)count,
                     ac_cuda_power_for(length, are_few ? SMALL : LARGE)};
  return runs;
}

// The positions that all the runs of one line keep.
static inline int ac_cuda_runs_kept(AcCudaRuns runs) {
  return (int)(runs.length / runs.span * ac_cuda_least(runs.count, runs.span) +
               ac_cuda_least(runs.count, runs.length % runs.span));
}

// How many runs are merged into one. More ways mean fewer launches, but more work in each.
static inline int ac_cuda_merge_ways(AcCudaRuns runs) {
  enum { FEW_POSITIONS = 1 << 15, FEWEST_WAYS = 4 };
  bool are_few = (int64_t)runs.lines * ac_cuda_runs_kept(runs) <= FEW_POSITIONS;
  return ac_cuda_power_for(ac_cuda_pieces(runs.length, runs.span), are_few ? AC_WARP : FEWEST_WAYS);
}

static inline AcCudaRuns ac_cuda_merged_runs(AcCudaRuns runs) {
  runs.span = (int)ac_cuda_least((int64_t)runs.span * ac_cuda_merge_ways(runs), runs.length);
  return runs;
}

// Runs go back and forth between two lists, which the first two generations fill. The sorted lines
// need one only if they are to stay in the workspace.
static inline int64_t ac_cuda_sort_workspace(AcCudaRuns runs, bool holds_result) {
  int64_t positions = 0;
  for (int list = 0; list < 2; list++, runs = ac_cuda_merged_runs(runs)) {
    bool is_result = runs.span >= runs.length;
    if (!is_result || holds_result) positions += (int64_t)runs.lines * ac_cuda_runs_kept(runs);
    if (is_result) break;
  }
  return positions * (int64_t)sizeof(int);
}

// Attention: see attention.cuh

enum { AC_CUDA_FEW_QUERIES = 4 }; // up to so many in a head get a warp each

// The warps or blocks that fill a card, and what each of them takes at least.
enum {
  AC_CUDA_KEY_WARPS = 16 * AC_CUDA_BUSY_BLOCKS,
  AC_CUDA_WARP_KEYS = AC_WARP,
  AC_CUDA_MANY_KEYS = 64
};
enum { AC_CUDA_KEY_BLOCKS = 2 * AC_CUDA_BUSY_BLOCKS };
enum { AC_CUDA_BLOCK_QUERIES = 16, AC_CUDA_BLOCK_KEYS = 128 };

// The keys are cut into parts where the queries alone would leave the card idle.
static inline AcCudaParts ac_cuda_key_parts(int64_t heads, int64_t queries, int64_t keys) {
  if (queries <= AC_CUDA_FEW_QUERIES) {
    int64_t wanted = ac_cuda_pieces(AC_CUDA_KEY_WARPS, heads * queries);
    return ac_cuda_parts(keys, keys < AC_CUDA_MANY_KEYS ? 1 : wanted, AC_CUDA_WARP_KEYS);
  }
  // The parts' results are to take no more than half the room of the values.
  int64_t blocks = heads * ac_cuda_pieces(queries, AC_CUDA_BLOCK_QUERIES);
  return ac_cuda_parts(keys, ac_cuda_least(AC_CUDA_KEY_BLOCKS / blocks, keys / (2 * queries)),
                       AC_CUDA_BLOCK_KEYS);
}

// For each query and part: the weighted values, the largest score and the sum of the weights.
static inline int64_t ac_cuda_state_bytes(int64_t columns) {
  return (columns + 2) * (int64_t)sizeof(float);
}

static inline int64_t ac_cuda_attention_workspace(int64_t heads, int64_t queries, int64_t keys,
                                                  int64_t columns) {
  int parts = ac_cuda_key_parts(heads, queries, keys).count;
  return parts > 1 ? heads * queries * parts * ac_cuda_state_bytes(columns) : 0;
}

// Recurrent layers: see recurrent_resident.cu

enum { AC_CUDA_RESIDENT_ROWS = 8, AC_CUDA_RESIDENT_UNITS = 16 }; // of a block, at most

typedef struct {
  int64_t batch, inputs, hidden; // there are no inputs where x is already projected
  int gates, element_bytes, directions;
} AcCudaLayerSizes;

typedef struct {
  int multiprocessors;
  int shared_bytes; // the most that one block may have
} AcCudaRoom;

// A block for each direction, group of rows and slice of the hidden units.
typedef struct {
  int groups, slices;
  int units; // in a slice; 0 if the weights do not fit the card
  int shared_bytes;
} AcCudaResidence;

// A multiprocessor gets one block at most, so that all of them are sure to run together.
static inline AcCudaResidence ac_cuda_residence(AcCudaLayerSizes layer, AcCudaRoom room) {
  enum { USUAL_UNITS = 4 }; // thinner slices would only lengthen the wait between steps
  AcCudaResidence none = {0, 0, 0, 0};
  int64_t groups = ac_cuda_pieces(layer.batch, AC_CUDA_RESIDENT_ROWS);
  int64_t most_slices = room.multiprocessors / (groups * layer.directions);
  if (most_slices == 0) return none;
  int64_t depth = layer.inputs + layer.hidden,
          unit_bytes = depth * layer.gates * layer.element_bytes;
  int64_t staged_bytes = depth * AC_CUDA_RESIDENT_ROWS * (int64_t)sizeof(float);
  int64_t most =
      ac_cuda_least((room.shared_bytes - staged_bytes) / unit_bytes, AC_CUDA_RESIDENT_UNITS);
  int64_t units = ac_cuda_pieces(layer.hidden, most_slices);
  if (units > most) return none;
  if (units < USUAL_UNITS) units = ac_cuda_least(USUAL_UNITS, most);
  AcCudaResidence residence = {(int)groups, (int)ac_cuda_pieces(layer.hidden, units), (int)units,
                               (int)(staged_bytes + units * unit_bytes)};
  return residence;
}

#endif
