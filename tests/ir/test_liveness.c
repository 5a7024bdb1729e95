// Lifetimes through nested loops, against their definition worked out loop by loop.
#include "ir/liveness.h"
#include "tests/ir/support.h"

enum { MOMENTS = 24, ITEMS = 6 };

typedef struct {
  Lifetime loops[MOMENTS];
  int loop_count;
  bool touched[ITEMS][MOMENTS];
} Program;

static Program walk_at_random(Random *random, Liveness *liveness) {
  Program program = {0};
  int open[MOMENTS], depth = 0;
  for (int now = 0; now < MOMENTS; now++) {
    const int64_t choice = random_below(random, 4);
    if (depth > 0 && (choice == 0 || depth == MOMENTS - now)) {
      program.loops[program.loop_count++] = (Lifetime){open[--depth], now};
      cr_assert_eq(liveness_leave_loop(liveness), now);
    } else if (choice == 1 && depth + 1 < MOMENTS - now) {
      cr_assert_eq(liveness_enter_loop(liveness), now);
      open[depth++] = now;
    } else {
      cr_assert_eq(liveness_advance(liveness), now);
    }
    for (int item = 0; item < ITEMS; item++) {
      program.touched[item][now] = random_below(random, 10) == 0;
      if (program.touched[item][now]) liveness_touch(liveness, item);
    }
  }
  return program;
}

static void include(Lifetime *life, int moment) {
  *life = (Lifetime){(int)min_i64(life->first, moment), (int)max_i64(life->last, moment)};
}

static Lifetime by_definition(const Program *program, int item) {
  Lifetime life = {INT32_MAX, 0};
  for (int now = 0; now < MOMENTS; now++)
    if (program->touched[item][now]) include(&life, now);
  for (const Lifetime *loop = program->loops; loop < program->loops + program->loop_count; loop++) {
    bool inside = false, outside = false;
    for (int now = 0; now < MOMENTS; now++)
      *(loop->first < now && now < loop->last ? &inside : &outside) |= program->touched[item][now];
    if (!inside || !outside) continue;
    include(&life, loop->first);
    include(&life, loop->last);
  }
  return life;
}

Test(liveness, agrees_with_its_definition_and_sums_what_is_alive) {
  Context *cx = context_create();
  for (uint64_t seed = 0; seed < 500; seed++) {
    Liveness liveness = liveness_new(cx, ITEMS);
    const Program program = walk_at_random(&(Random){seed}, &liveness);
    int64_t tally[MOMENTS + 1] = {0}, sums[MOMENTS] = {0};
    for (int item = 0; item < ITEMS; item++) {
      const Lifetime got = liveness_of(&liveness, item), expected = by_definition(&program, item);
      cr_assert(got.first == expected.first && got.last == expected.last, "seed %d", (int)seed);
      if (got.first <= got.last) tally_add(cx, tally, got, 1 << item);
      for (int now = got.first; now <= got.last; now++) sums[now] += 1 << item;
    }
    tally_finish(cx, tally, MOMENTS);
    cr_assert_arr_eq(tally, sums, sizeof sums);
  }
  context_destroy(cx);
}
