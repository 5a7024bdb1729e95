// The rule that tells a faster candidate from a luckier one, on made-up times.
#include "driver/measure.h"

#include <criterion/criterion.h>

static const double steady[DUEL_ROUNDS] = {10, 10, 10, 10, 10, 10, 10, 10, 10};

Test(duel, a_steady_gain_wins_despite_one_slow_round) {
  const double faster[DUEL_ROUNDS] = {9, 9, 9, 30, 9, 9, 9, 9, 9};
  cr_assert(duel_is_won(steady, faster, DUEL_ROUNDS));
  cr_assert_not(duel_is_won(faster, steady, DUEL_ROUNDS));
  cr_assert_not(duel_is_won(steady, faster, DUEL_ROUNDS - 1));
}

Test(duel, a_slight_or_unsteady_gain_loses) {
  const double slight[DUEL_ROUNDS] = {9.85, 9.85, 9.85, 9.85, 9.85, 9.85, 9.85, 9.85, 9.85};
  const double unsteady[DUEL_ROUNDS] = {5, 10, 5, 5, 5, 5, 10, 5, 5};
  cr_assert_not(duel_is_won(steady, steady, DUEL_ROUNDS));
  cr_assert_not(duel_is_won(steady, slight, DUEL_ROUNDS));
  cr_assert_not(duel_is_won(steady, unsteady, DUEL_ROUNDS));
}

Test(duel, a_holder_that_was_disturbed_in_all_rounds_but_one_stays) {
  const double disturbed[DUEL_ROUNDS] = {20, 20, 20, 20, 10, 20, 20, 20, 20};
  cr_assert_not(duel_is_won(disturbed, steady, DUEL_ROUNDS));
}
