// Reductions and scans that keep a card busy whatever their shape. They use no atomics, so the
// order in which terms meet follows from the sizes alone (sharing.h).
//
//   job            one result of a reduction, or one line of a scan
//     part         a stretch of its terms; there are several only where jobs are few and long
//       team       the threads that take a part: a power of two of them, within one block
//         thread   every team-size'th term, or in a scan every such run of four terms
//
// With several parts a first launch leaves each one's total in the workspace. A reduction's second
// launch combines them, and a scan's starts each part from the totals of those before it.
//
// `Terms` describes the operands, and is usually generated:
//
//   Index, Total                       types
//   identity(), combine(a, b)          an associative and commutative operation on totals
//   term(job, at)                      a Total
//   store(job, total)                  for a reduction
//   store(job, at, total)              for a scan
//   add_late(teams)                    optional: adds late sizes (late.h) to itself and the counts
#ifndef ARENAC_RUNTIME_CUDA_TEAMS_CUH
#define ARENAC_RUNTIME_CUDA_TEAMS_CUH

#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/sharing.h"

namespace arenac {

template <typename Terms>
AC_DEVICE auto add_any_late(Terms *terms, AcCudaTeams *teams) -> decltype(terms->add_late(*teams)) {
  terms->add_late(*teams);
}
AC_DEVICE void add_any_late(void *, AcCudaTeams *) {}

// A total for each thread of the block.
template <typename Total> AC_DEVICE Total *block_totals() {
  __shared__ Total totals[AC_CUDA_TEAM_BLOCK];
  return totals;
}

// This thread's place in its team. Past the last job a team has no terms, but still takes part.
template <typename Index> struct Member {
  int size, spacing, rank; // of the team, between its threads, and of this one
  int part;
  Index job, first, end;
  bool has_job;

  AC_DEVICE explicit Member(const AcCudaTeams &teams) : size(teams.size) {
    int thread = (int)threadIdx.x, teams_here = AC_CUDA_TEAM_BLOCK / size;
    spacing = teams.terms_adjoin ? 1 : teams_here;
    rank = thread / spacing % size;
    part = (int)blockIdx.x % teams.parts.count;
    job = (Index)(blockIdx.x / teams.parts.count) * teams_here +
          (teams.terms_adjoin ? thread / size : thread % teams_here);
    has_job = job < teams.jobs;
    first = (Index)(part * teams.parts.each);
    end = has_job ? (Index)min(first + teams.parts.each, teams.terms) : first;
  }

  // The team's total, in its first thread. The whole block must call, and only once.
  template <typename Terms, typename Total>
  AC_DEVICE Total gather(const Terms &terms, Total own) const {
    int reach = spacing * size, apart = max(spacing, AC_WARP);
    for (int distance = spacing; distance < min(reach, AC_WARP); distance *= 2)
      own = terms.combine(own, ac_warp_xor(own, distance));
    if (reach <= apart) return own;
    Total *totals = block_totals<Total>() + threadIdx.x;
    *totals = own;
    __syncthreads();
    for (int other = apart; rank == 0 && other < reach; other += apart)
      own = terms.combine(own, totals[other]);
    return own;
  }

  // Returns `carry` with the totals of the threads before this one, and adds the whole team's to
  // `carry`. The whole block must call.
  template <typename Terms, typename Total>
  AC_DEVICE Total pass_on(const Terms &terms, Total own, Total &carry) const {
    Total *totals = block_totals<Total>();
    int thread = (int)threadIdx.x;
    for (int distance = 1;; distance *= 2) {
      __syncthreads();
      totals[thread] = own;
      __syncthreads();
      if (distance == size) break;
      if (rank >= distance) own = terms.combine(totals[thread - distance * spacing], own);
    }
    Total before = rank ? terms.combine(carry, totals[thread - spacing]) : carry;
    carry = terms.combine(carry, totals[thread + (size - 1 - rank) * spacing]);
    return before;
  }
};

// The same terms, with each part's total left in the workspace.
template <typename Terms> struct IntoParts : Terms {
  typename Terms::Total *totals;
  int parts;
  AC_DEVICE void store(typename Terms::Index job, typename Terms::Total total) const {
    totals[job * parts + (int)blockIdx.x % parts] = total;
  }
};

// Those totals as the terms of a second reduction.
template <typename Terms> struct FromParts : Terms {
  const typename Terms::Total *totals;
  int parts;
  AC_DEVICE void add_late(AcCudaTeams &teams) {
    add_any_late(static_cast<Terms *>(this), &teams);
    teams.terms = parts;
  }
  AC_DEVICE typename Terms::Total term(typename Terms::Index job, typename Terms::Index at) const {
    return totals[job * parts + at];
  }
};

// Left to itself, ptxas spills a large total to fit more blocks on a multiprocessor. 0 leaves it
// so.
template <typename Terms> constexpr int FEWEST_BLOCKS = sizeof(typename Terms::Total) >= 64 ? 2 : 0;
template <typename Terms> constexpr int TERMS_AT_ONCE = sizeof(typename Terms::Total) > 64 ? 1 : 4;

template <typename Terms>
static __global__ void __launch_bounds__(AC_CUDA_TEAM_BLOCK, FEWEST_BLOCKS<Terms>)
    reduce_terms(Terms terms, AcCudaTeams teams) {
  using Index = typename Terms::Index;
  add_any_late(&terms, &teams);
  Member<Index> member(teams);
  typename Terms::Total total = terms.identity();
  AC_UNROLL_BY(TERMS_AT_ONCE<Terms>)
  for (Index at = member.first + member.rank; at < member.end; at += member.size) {
    total = terms.combine(total, terms.term(member.job, at));
  }
  total = member.gather(terms, total);
  if (member.has_job && member.rank == 0) terms.store(member.job, total);
}

// A thread reads its terms before it writes over them, so the result may replace the input.
template <typename Terms>
static __global__ void __launch_bounds__(AC_CUDA_TEAM_BLOCK)
    scan_terms(Terms terms, AcCudaTeams teams, const typename Terms::Total *part_totals) {
  using Index = typename Terms::Index;
  using Total = typename Terms::Total;
  constexpr int RUN = AC_CUDA_SCAN_RUN;
  add_any_late(&terms, &teams);
  Member<Index> member(teams);
  Total carry = terms.identity();
  if (member.part > 0) {
    Total own = terms.identity();
    for (int part = member.rank; member.has_job && part < member.part; part += member.size)
      own = terms.combine(own, part_totals[member.job * teams.parts.count + part]);
    member.pass_on(terms, own, carry);
  }
  for (Index done = 0; done < teams.parts.each; done += member.size * RUN) {
    Index first = member.first + done + member.rank * RUN;
    Total running[RUN], own = terms.identity();
    AC_UNROLL for (int i = 0; i < RUN; i++) {
      if (first + i < member.end) own = terms.combine(own, terms.term(member.job, first + i));
      running[i] = own;
    }
    Total before = member.pass_on(terms, own, carry);
    AC_UNROLL for (int i = 0; i < RUN; i++) {
      if (first + i < member.end)
        terms.store(member.job, first + i, terms.combine(before, running[i]));
    }
  }
}

template <typename Terms> void launch_reduction(AcRun *run, Terms terms, AcCudaTeams teams) {
  ac_launch_blocks(run, reduce_terms<Terms>, ac_cuda_team_blocks(&teams), AC_CUDA_TEAM_BLOCK, terms,
                   teams);
}

} // namespace arenac

// The workspace holds ac_cuda_part_totals() of Terms::Total.
template <typename Terms>
void ac_cuda_reduce(AcRun *run, Terms terms, AcCudaTeams teams, void *workspace) {
  using namespace arenac;
  auto *totals = static_cast<typename Terms::Total *>(workspace);
  int parts = teams.parts.count;
  if (parts == 1) return launch_reduction(run, terms, teams);
  launch_reduction(run, IntoParts<Terms>{terms, totals, parts}, teams);
  launch_reduction(run, FromParts<Terms>{terms, totals, parts},
                   ac_cuda_whole_teams(teams.jobs, parts, true));
}

template <typename Terms>
void ac_cuda_scan(AcRun *run, Terms terms, AcCudaTeams teams, void *workspace) {
  using namespace arenac;
  auto *totals = static_cast<typename Terms::Total *>(workspace);
  int parts = teams.parts.count;
  if (parts > 1) launch_reduction(run, IntoParts<Terms>{terms, totals, parts}, teams);
  ac_launch_blocks(run, scan_terms<Terms>, ac_cuda_team_blocks(&teams), AC_CUDA_TEAM_BLOCK, terms,
                   teams, totals);
}

#endif
