#include "codegen/cuda/workspace.h"

static int64_t least_if_any(Extent count) { return max_i64(extent_least(count), 1); }

// More terms never want fewer parts, though rounding may make fewer of them.
static int64_t most_totals_up_to(Extent jobs, int64_t most_jobs, Extent terms, bool terms_adjoin) {
  int64_t most = 0;
  for (int64_t count = least_if_any(jobs); count <= min_i64(extent_largest(jobs), most_jobs);
       count++) {
    const AcCudaTeams whole = ac_cuda_whole_teams(count, extent_largest(terms), terms_adjoin);
    const int64_t parts = extent_varies(terms)
                              ? ac_cuda_wanted_parts(&whole)
                              : ac_cuda_teams(count, whole.terms, terms_adjoin).parts.count;
    if (parts > 1) most = max_i64(most, count * parts);
  }
  return most;
}

int64_t most_part_totals(Extent jobs, Extent terms, bool terms_adjoin) {
  return most_totals_up_to(jobs, AC_CUDA_BUSY_BLOCKS * (terms_adjoin ? 1 : AC_WARP), terms,
                           terms_adjoin);
}

int64_t most_pixel_totals(int64_t jobs, Extent pixels) {
  const int64_t parts = ac_cuda_wanted_pixel_parts(jobs, extent_largest(pixels));
  return parts > 1 ? jobs * parts : 0;
}

int64_t most_rows_workspace(Extent count, Extent length) {
  const int64_t totals = most_totals_up_to(count, AC_CUDA_MOST_SHARED_ROWS, length, true);
  const int64_t summaries = min_i64(extent_largest(count), AC_CUDA_MOST_SHARED_ROWS);
  return totals ? (summaries + totals) * AC_CUDA_ROW_SUMMARY_BYTES : 0;
}

// Shorter runs keep more positions, and the shortest are made of the fewest lines that need two.
int64_t most_sort_workspace(Extent lines, Extent length, Extent count, bool holds_result) {
  AcCudaRuns runs =
      ac_cuda_first_runs(extent_largest(lines), extent_largest(length), extent_largest(count));
  if (runs.length > AC_CUDA_LARGEST_SORT_TILE) {
    const int64_t shortest = max_i64(extent_least(length), AC_CUDA_LARGEST_SORT_TILE + 1);
    runs.span = ac_cuda_first_runs(least_if_any(lines), shortest, runs.count).span;
  }
  return ac_cuda_sort_workspace(runs, holds_result);
}

// The next two bound heads * queries * parts, by each of the limits in ac_cuda_key_parts.

static int64_t most_states_of_few(Extent heads, Extent queries, Extent keys) {
  if (extent_least(queries) > AC_CUDA_FEW_QUERIES || extent_largest(keys) < AC_CUDA_MANY_KEYS ||
      least_if_any(heads) * least_if_any(queries) >= AC_CUDA_KEY_WARPS)
    return 0;
  const int64_t warps =
      min_i64(extent_largest(heads) * min_i64(extent_largest(queries), AC_CUDA_FEW_QUERIES),
              AC_CUDA_KEY_WARPS);
  return min_i64(warps * ac_cuda_pieces(extent_largest(keys), AC_CUDA_WARP_KEYS),
                 warps + AC_CUDA_KEY_WARPS);
}

static int64_t most_states_of_many(Extent heads, Extent queries, Extent keys) {
  const int64_t most_keys = extent_largest(keys);
  const int64_t fewest_blocks =
      least_if_any(heads) * ac_cuda_pieces(least_if_any(queries), AC_CUDA_BLOCK_QUERIES);
  if (extent_largest(queries) <= AC_CUDA_FEW_QUERIES || most_keys <= AC_CUDA_BLOCK_KEYS ||
      2 * fewest_blocks > AC_CUDA_KEY_BLOCKS)
    return 0;
  const int64_t of_a_head = min_i64(
      extent_largest(queries) * ac_cuda_pieces(most_keys, AC_CUDA_BLOCK_KEYS), most_keys / 2);
  return min_i64(extent_largest(heads) * of_a_head,
                 (int64_t)AC_CUDA_KEY_BLOCKS *
                     min_i64(extent_largest(queries), AC_CUDA_BLOCK_QUERIES));
}

int64_t most_attention_workspace(Extent heads, Extent queries, Extent keys, Extent columns) {
  if (!extent_varies(heads) && !extent_varies(queries) && !extent_varies(keys))
    return ac_cuda_attention_workspace(extent_number(heads), extent_number(queries),
                                       extent_number(keys), extent_largest(columns));
  // As in self-attention, the keys may never outnumber the queries by enough to be cut.
  if (extent_at_most(keys, extent_mul(queries, 3))) return 0;
  return max_i64(most_states_of_few(heads, queries, keys),
                 most_states_of_many(heads, queries, keys)) *
         ac_cuda_state_bytes(extent_largest(columns));
}
