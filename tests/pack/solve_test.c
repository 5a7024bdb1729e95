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

static bool stop_at_once(void *user, const PackProgress *progress) {
  (void)user, (void)progress;
  return false;
}

// Stacking these would take thousands of times the peak.
Test(pack, finishes_a_greedy_packing_however_soon_it_is_stopped) {
  const PackOptions stops[] = {{.work_limit = 1}, {.work_limit = 9000000}, {.poll = stop_at_once}};
  for (int features = 0; features <= ALL_FEATURES; features++) {
    Instance instance = instance_random(features, 20000, 20000, 20, 1000, features);
    PackResult result = solve_checked(&instance, stops[features % 3]);
    cr_assert_lt(result.height, 2 * result.live_peak, "features %d", features);
    instance_free(&instance);
  }
}

Test(pack, uses_the_room_in_gaps_however_soon_it_is_stopped) {
  enum { COUNT = 5000, LIFE = 1000 };
  static PackGap gaps[COUNT];
  Instance instance = instance_new(COUNT);
  for (int i = 0; i < COUNT; i++) {
    gaps[i] = (PackGap){i + 5, i + LIFE - 5};
    instance.buffers[i] = (PackBuffer){i, i + LIFE, 100 + i % 7, .gap_count = 1, .gaps = &gaps[i]};
  }
  PackResult result = solve_checked(&instance, (PackOptions){.work_limit = 1});
  cr_assert_lt(result.height, 2 * result.live_peak);
  instance_free(&instance);
}

// First fit would shift its whole list of ranges for each of these.
Test(pack, checks_many_pins_that_are_alive_together) {
  enum { COUNT = 200000 };
  Instance instance = instance_new(COUNT);
  for (int i = 0; i < COUNT; i++)
    instance.buffers[i] = (PackBuffer){0, 1, 1, .offset = 2 * (COUNT - i), .pinned = true};
  PackResult result = pack_solve(instance.buffers, COUNT, NULL);
  cr_assert(result.optimal && result.height == 2 * COUNT + 1 && result.work < 1000 * COUNT);
  instance.buffers[COUNT - 1].offset = instance.buffers[7].offset;
  result = pack_solve(instance.buffers, COUNT, &(PackOptions){.work_limit = 1});
  cr_assert(result.status == PACK_INVALID && result.culprit == COUNT - 1);
  instance_free(&instance);
}

Test(pack, refuses_exactly_the_pins_that_collide) {
  int refused = 0;
  for (uint64_t seed = 0; seed < 2000; seed++) {
    Instance instance = instance_random(seed, 8, 12, 5, 6, WITH_WINDOWS);
    uint64_t state = seed;
    bool collide = false;
    for (int i = 0; i < instance.count; i++) {
      instance.buffers[i].pinned = true;
      instance.buffers[i].offset = random_between(&state, 0, 40);
      for (int j = 0; j < i; j++)
        collide |= buffers_collide(&instance.buffers[i], &instance.buffers[j]);
    }
    cr_assert_eq(pack_solve(instance.buffers, instance.count, NULL).status,
                 collide ? PACK_INVALID : PACK_FITS);
    refused += collide;
    instance_free(&instance);
  }
  cr_assert(refused > 200 && refused < 1800);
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
