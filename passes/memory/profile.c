#include "passes/memory/profile.h"

Profile profile_new(Context *cx, int length) {
  return (Profile){length, NEW_ARRAY(cx, int64_t, 4 * (int64_t)length),
                   NEW_ARRAY(cx, int64_t, 4 * (int64_t)length)};
}

// A node of the tree, and the moments that it covers.
typedef struct {
  int at, first, last;
} Subtree;

static Subtree left_of(Subtree s) { return (Subtree){2 * s.at, s.first, (s.first + s.last) / 2}; }
static Subtree right_of(Subtree s) {
  return (Subtree){2 * s.at + 1, (s.first + s.last) / 2 + 1, s.last};
}

static void add_within(Profile *p, Subtree s, int first, int last, int64_t amount) {
  if (last < s.first || s.last < first) return;
  if (first <= s.first && s.last <= last) {
    p->added[s.at] += amount;
    p->highest[s.at] += amount;
    return;
  }
  add_within(p, left_of(s), first, last, amount);
  add_within(p, right_of(s), first, last, amount);
  p->highest[s.at] =
      p->added[s.at] + max_i64(p->highest[left_of(s).at], p->highest[right_of(s).at]);
}

static int64_t max_within(const Profile *p, Subtree s, int first, int last) {
  if (last < s.first || s.last < first) return INT64_MIN / 2;
  if (first <= s.first && s.last <= last) return p->highest[s.at];
  return p->added[s.at] +
         max_i64(max_within(p, left_of(s), first, last), max_within(p, right_of(s), first, last));
}

void profile_add(Profile *profile, int first, int last, int64_t amount) {
  if (first <= last) add_within(profile, (Subtree){1, 0, profile->length - 1}, first, last, amount);
}

int64_t profile_max(const Profile *profile, int first, int last) {
  return max_within(profile, (Subtree){1, 0, profile->length - 1}, first, last);
}
