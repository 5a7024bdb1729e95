// Guesses what a mistyped word was meant to be. The compiler's command line shares it.
#pragma once

#include <stdbool.h>
#include <string.h>

// It starts with `typed` alone. `best` stays NULL until a candidate is near enough.
typedef struct {
  const char *typed, *best;
  int distance;
} AcGuess;

// Counts insertions, deletions, changes and swaps of neighbours, up to `limit` + 1.
static inline int ac_edit_distance(const char *a, const char *b, int limit) {
  while (*a && *a == *b) a++, b++;
  if (!*a || !*b) return (int)strnlen(*a ? a : b, (size_t)limit + 1);
  if (limit == 0) return 1;
  int swap = a[0] == b[1] && a[1] == b[0] ? 2 : 1;
  int changed = ac_edit_distance(a + swap, b + swap, limit - 1);
  int deleted = ac_edit_distance(a + 1, b, limit - 1);
  int inserted = ac_edit_distance(a, b + 1, limit - 1);
  int least = deleted < inserted ? deleted : inserted;
  return 1 + (changed < least ? changed : least);
}

static inline void ac_guess_consider(AcGuess *guess, const char *candidate) {
  size_t length = strlen(guess->typed);
  int limit = length < 3 ? 0 : length < 7 ? 1 : 2;
  int distance = ac_edit_distance(guess->typed, candidate, limit);
  bool abbreviates = length >= 4 && !strncmp(guess->typed, candidate, length);
  if ((distance <= limit || abbreviates) && (!guess->best || distance < guess->distance)) {
    guess->best = candidate;
    guess->distance = distance;
  }
}
