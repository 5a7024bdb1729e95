// The packer's claims of "optimal" and "impossible", against brute force and known answers.
#include "solvers/offsets/solvers.h"
#include "tests/pack/instances.h"

#include <criterion/criterion.h>

// Tries every offset for every buffer from `next` on.
static bool fits_by_force(PackBuffer *buffers, int count, int next, int64_t capacity) {
  if (next == count) return true;
  PackBuffer *buffer = &buffers[next];
  int64_t start = buffer->pinned ? buffer->offset : 0;
  for (int64_t offset = start; offset + buffer->size <= capacity; offset += buffer->alignment) {
    buffer->offset = offset;
    bool free = true;
    for (int i = 0; i < count && free; i++)
      free = i == next || (i > next && !buffers[i].pinned) || !buffers_collide(buffer, &buffers[i]);
    if (free && fits_by_force(buffers, count, next + 1, capacity)) return true;
    if (buffer->pinned) break;
  }
  return false;
}

Test(pack_exact, agrees_with_brute_force) {
  int above_peak = 0;
  for (int seed = 0; seed < 1600; seed++) {
    Instance instance = instance_random((uint64_t)seed, 2 + seed % 7, 6, 3, 4, seed % 16);
    PackResult best = solve_checked(&instance, (PackOptions){0});
    bool right =
        best.optimal && !fits_by_force(instance.buffers, instance.count, 0, best.height - 1);
    right &= solve_checked(&instance, (PackOptions){.capacity = best.height}).status == PACK_FITS;
    if (best.height > 1)
      right &= solve_checked(&instance, (PackOptions){.capacity = best.height - 1}).status ==
               PACK_IMPOSSIBLE;
    if (!right) cr_assert_fail("seed %d", seed);
    above_peak += best.height > best.live_peak;
    instance_free(&instance);
  }
  cr_assert_gt(above_peak, 500);
}

// Greedy passes settle most small problems, so this calls the two searches directly. They share no
// reasoning, which lets them check each other on problems too large for brute force.
static int count_agreed_proofs(int seed) {
  Instance instance = instance_random((uint64_t)seed, 10 + seed % 13, 16, 4, 7, seed % 8);
  Job job = {.options.work_limit = PACK_UNLIMITED, .random = (uint64_t)seed};
  Model model = pack_model(&job, instance.buffers, instance.count);
  int64_t offsets[32];
  int proofs = 0;
  for (int64_t bytes = greater(model.live_peak, model.least_bytes);; bytes++, proofs++) {
    Outcome ours = pack_search(&job, &model, bytes, 1 << 20, offsets);
    Outcome theirs = pack_search_pairs(&job, &model, bytes, 1 << 18, offsets);
    if (ours == SEARCH_GAVE_UP || theirs == SEARCH_GAVE_UP) break;
    if (ours != theirs) cr_assert_fail("seed %d at %d bytes", seed, (int)bytes);
    if (ours == SEARCH_FOUND) break;
  }
  pack_release_all(&job);
  instance_free(&instance);
  return proofs;
}

Test(pack_exact, the_two_searches_agree) {
  int proofs = 0;
  for (int seed = 0; seed < 3000; seed++) proofs += count_agreed_proofs(seed);
  cr_assert_gt(proofs, 1000);
}

// In these, an item fails only because a decision outside its life holds a neighbour up.
Test(pack_exact, does_not_jump_back_past_a_cause) {
  static const int seeds[] = {9353, 29757, 29859, 35347};
  for (int i = 0; i < 4; i++) count_agreed_proofs(seeds[i]);
}

// A rule that pruned too much would call one of these impossible.
Test(pack_exact, puts_a_cut_up_block_together_again) {
  for (int seed = 0; seed < 400; seed++) {
    Instance instance = instance_tiled((uint64_t)seed, 8 + seed % 24, 3 + seed % 7, 60, 20);
    for (int i = 0; i < instance.count && seed % 2; i += 5) instance.buffers[i].size--;
    PackResult result = solve_checked(&instance, (PackOptions){.capacity = 60});
    if (result.status != PACK_FITS) cr_assert_fail("seed %d: status %d", seed, result.status);
    instance_free(&instance);
  }
}

Test(pack_exact, proves_that_the_live_peak_is_out_of_reach) {
  PackBuffer buffers[] = {{0, 1, 2}, {0, 2, 2}, {1, 3, 1}, {1, 4, 1},
                          {2, 3, 1}, {2, 4, 1}, {3, 5, 2}, {4, 5, 2}};
  Instance instance = {buffers, NULL, 8};
  PackResult result = solve_checked(&instance, (PackOptions){0});
  cr_assert_eq(result.live_peak, 4);
  cr_assert_eq(result.height, 5);
  cr_assert(result.optimal);
}
