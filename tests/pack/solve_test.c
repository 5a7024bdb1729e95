// The packer's interface, its limits, and its ways with large problems.
#include "tests/pack/instances.h"
#include "tests/pack/random.h"

#include <criterion/criterion.h>
#include <string.h>

Test(pack, takes_no_buffers_and_no_options) {
  PackResult result = pack_solve(NULL, 0, NULL);
  cr_assert(result.status == PACK_FITS && result.height == 0 && result.optimal);
}

Test(pack, an_empty_life_needs_room_but_meets_nothing) {
  PackBuffer buffers[] = {{0, 4, 5}, {2, 2, 7, .offset = 9}, {0, 4, 0}, {INT64_MIN, INT64_MAX, 1}};
  PackResult result = solve_checked(&(Instance){buffers, NULL, 4}, (PackOptions){0});
  cr_assert(result.height == 7 && result.live_peak == 6 && result.optimal);
}

Test(pack, windows_hook_into_each_other) {
  PackGap upper_half = {1, 2, 2, 4}, lower_half = {1, 2, 0, 2};
  PackBuffer buffers[] = {{0, 2, 4, .gap_count = 1, .gaps = &upper_half},
                          {1, 3, 4, .gap_count = 1, .gaps = &lower_half}};
  cr_assert_eq(solve_checked(&(Instance){buffers, NULL, 2}, (PackOptions){0}).height, 4);
}

Test(pack, the_top_buffer_needs_no_padding) {
  PackBuffer buffers[] = {{0, 1, 65, 64}, {0, 1, 100, 64}, {0, 1, 10, 64}};
  PackResult result = solve_checked(&(Instance){buffers, NULL, 3}, (PackOptions){0});
  cr_assert(result.height == 128 + 64 + 65 && result.optimal);
}

Test(pack, names_the_invalid_buffer) {
  static const PackGap outside = {3, 9}, too_wide = {1, 2, 0, 9}, crossed[] = {{0, 2}, {1, 3}};
  const struct {
    PackBuffer buffer;
    const char *fault;
  } cases[] = {
      {{0, 4, -1}, "size is negative"},
      {{4, 0, 1}, "ends before"},
      {{0, 4, 1, -2}, "alignment is negative"},
      {{0, 4, 1, 1, -8, true}, "offset is negative"},
      {{0, 4, 1, 4, 18, true}, "not a multiple"},
      {{0, 4, 1, 1, 7, true}, "overlap another pinned"},
      {{0, 4, INT64_MAX}, "2^60"},
      {{0, 4, 1, INT64_MAX}, "2^60"},
      {{0, 4, 1, 1, INT64_MAX, true}, "2^60"},
      {{0, 4, 8, .gap_count = 1}, "missing"},
      {{0, 4, 8, .gap_count = 1, .gaps = &outside}, "outside its lifetime"},
      {{0, 4, 8, .gap_count = 1, .gaps = &too_wide}, "outside its bytes"},
      {{0, 4, 8, .gap_count = 2, .gaps = crossed}, "gaps overlap"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    PackBuffer buffers[] = {{0, 4, 8, .pinned = true}, cases[i].buffer};
    PackResult result = pack_solve(buffers, 2, NULL);
    cr_assert(result.status == PACK_INVALID && result.culprit == 1, "case %zu", i);
    cr_assert(strstr(result.fault, cases[i].fault), "%s", result.fault);
    cr_assert_eq(buffers[1].offset, cases[i].buffer.offset);
  }
}

Test(pack, sizes_near_the_limit_do_not_overflow) {
  Instance instance = instance_tiled(3, 12, 5, 60, 20);
  for (int i = 0; i < instance.count; i++) instance.buffers[i].size *= INT64_C(1) << 50;
  instance.buffers[0].size--;
  cr_assert_eq(solve_checked(&instance, (PackOptions){0}).height, INT64_C(60) << 50);
  instance_free(&instance);
}

Test(pack, is_valid_and_honest_wherever_the_work_runs_out) {
  for (int features = 0; features <= ALL_FEATURES; features++) {
    Instance instance = instance_random(1, features % 3 ? 300 : 900, 100, 20, 1000, features);
    int64_t before = INT64_MAX;
    for (int64_t limit = 1; limit < 30000000; limit *= 7) {
      PackResult result = solve_checked(&instance, (PackOptions){.work_limit = limit});
      cr_assert_leq(result.height, before);
      cr_assert_lt(result.work, limit + 2000000);
      before = result.height;
    }
    instance_free(&instance);
  }
}

Test(pack, running_out_of_work_is_not_a_proof) {
  Instance instance = instance_tiled(1, 100, 20, 1000, 100);
  PackResult result =
      solve_checked(&instance, (PackOptions){.capacity = 1000, .work_limit = 500000});
  cr_assert_eq(result.status, PACK_NOT_FOUND);
  cr_assert_eq(result.lower_bound, 1000);
  instance_free(&instance);
}

static bool stop_at_fifth_poll(void *user, const PackProgress *progress) {
  cr_assert(!progress->height || progress->height >= progress->lower_bound);
  return ++*(int *)user < 5;
}

Test(pack, stops_when_the_caller_says) {
  Instance instance = instance_random(1, 600, 100, 40, 100000, WITH_ALIGNMENT | WITH_PINS);
  int polls = 0;
  solve_checked(&instance,
                (PackOptions){PACK_UNLIMITED, .poll = stop_at_fifth_poll, .user = &polls});
  cr_assert_eq(polls, 5);
  instance_free(&instance);
}

Test(pack, gives_the_same_answer_twice) {
  Instance first = instance_tiled(2, 60, 12, 500, 80), second = instance_tiled(2, 60, 12, 500, 80);
  solve_checked(&first, (PackOptions){.work_limit = 20000000});
  solve_checked(&second, (PackOptions){.work_limit = 20000000});
  int differing = 0;
  for (int i = 0; i < first.count; i++)
    differing += first.buffers[i].offset != second.buffers[i].offset;
  cr_assert_eq(differing, 0);
  instance_free(&first);
  instance_free(&second);
}

static int64_t work_to_reach_the_peak(Instance instance) {
  PackResult result = solve_checked(&instance, (PackOptions){0});
  cr_assert_eq(result.height, result.live_peak);
  instance_free(&instance);
  return result.work;
}

// A chain in which every second step is at the peak, so that no part of it is easy.
static Instance tight_chain(int count) {
  Instance instance = instance_new(count);
  uint64_t seed = 1;
  for (int i = 0; i < count; i++) {
    int64_t room = 1000 - (i ? instance.buffers[i - 1].size : 0);
    instance.buffers[i] =
        (PackBuffer){i, i + 2, i % 2 ? room : random_between(&seed, 1, (int)room)};
    if (i % 16 == 15) instance.buffers[i].size = 1;
    if (instance.buffers[i].size == 1000) instance.buffers[i].size--;
  }
  return instance;
}

Test(pack, work_is_near_linear_in_a_tight_chain) {
  cr_assert_lt(work_to_reach_the_peak(tight_chain(100000)),
               15 * work_to_reach_the_peak(tight_chain(10000)));
}

Test(pack, reaches_the_peak_of_many_short_lives) {
  cr_assert_lt(work_to_reach_the_peak(instance_random(1, 100000, 100000, 8, 1000, 0)), 1000000000);
}

// Training keeps each layer's result until its gradient, with brief large buffers in between.
Test(pack, reaches_the_peak_of_nested_lives) {
  enum { LAYERS = 1500 };
  Instance instance = instance_new(3 * LAYERS);
  uint64_t seed = 1;
  for (int i = 0; i < LAYERS; i++) {
    int64_t size = INT64_C(1) << random_between(&seed, 4, 16);
    instance.buffers[i] = (PackBuffer){i, 2 * LAYERS - i + random_between(&seed, 0, 20), size};
  }
  for (int i = 0; i < 2 * LAYERS; i++)
    instance.buffers[LAYERS + i] =
        (PackBuffer){i, i + random_between(&seed, 1, 4), random_between(&seed, 1, 200000)};
  work_to_reach_the_peak(instance);
}
