#include "passes/memory/profile.h"

static const Climb NO_MOMENTS = {0, INT64_MIN / 2};

static Climb joined(Climb earlier, Climb later) {
  return (Climb){earlier.rise + later.rise, max_i64(earlier.highest, earlier.rise + later.highest)};
}

static void join_children(Climb *tree, size_t at) {
  tree[at] = joined(tree[2 * at], tree[2 * at + 1]);
}

Profile profile_new(Context *cx, const int64_t *numbers, int length) {
  int leaves = 1;
  while (leaves <= length) leaves *= 2; // one to spare, where a range that ends last falls again
  Climb *tree = NEW_ARRAY(cx, Climb, 2 * (int64_t)leaves);
  for (int i = 0; i < length; i++) {
    const int64_t rise = numbers[i] - (i ? numbers[i - 1] : 0);
    tree[leaves + i] = (Climb){rise, rise};
  }
  for (int at = leaves - 1; at > 0; at--) join_children(tree, (size_t)at);
  return (Profile){leaves, tree};
}

static void add_from(Profile *profile, int moment, int64_t amount) {
  const int leaf = profile->leaves + moment;
  profile->tree[leaf].highest = profile->tree[leaf].rise += amount;
  for (int at = leaf / 2; at > 0; at /= 2) join_children(profile->tree, (size_t)at);
}

void profile_add(Profile *profile, int first, int last, int64_t amount) {
  if (first > last) return;
  add_from(profile, first, amount);
  add_from(profile, last + 1, -amount);
}

static Climb climb_over(const Profile *profile, int first, int last) {
  Climb front = NO_MOMENTS, back = NO_MOMENTS;
  for (int from = profile->leaves + first, to = profile->leaves + last + 1; from < to;
       from /= 2, to /= 2) {
    if (from % 2) front = joined(front, profile->tree[from++]);
    if (to % 2) back = joined(profile->tree[--to], back);
  }
  return joined(front, back);
}

int64_t profile_max(const Profile *profile, int first, int last) {
  return climb_over(profile, 0, first - 1).rise + climb_over(profile, first, last).highest;
}
