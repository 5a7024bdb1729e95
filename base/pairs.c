#include "base/pairs.h"

#include "base/text.h"

#include <string.h>

// Each star takes as little as it can, and the last all that the rest leaves.
static bool match_stars(Context *cx, Words literals, const char *name, Words *out_starred) {
  if (!starts_with(name, literals.items[0])) return false;
  name += strlen(literals.items[0]);
  for (int i = 1; i < literals.count; i++) {
    const char *literal = literals.items[i];
    const char *at = i + 1 < literals.count     ? strstr(name, literal)
                     : ends_with(name, literal) ? name + strlen(name) - strlen(literal)
                                                : NULL;
    if (!at) return false;
    PUSH(cx, out_starred, pool_format(cx, "%.*s", (int)(at - name), name));
    name = at + strlen(literal);
  }
  return true;
}

static NamePairs pair_by_stars(Context *cx, const char *left, const char *right, Words names) {
  const Words from = words_split(cx, left, "*"), to = words_split(cx, right, "*");
  NamePairs pairs = {0};
  for (int i = 0; from.count > 1 && i < names.count; i++) {
    Words starred = {0};
    if (!match_stars(cx, from, names.items[i], &starred)) continue;
    if (from.count != to.count)
      fail_with(cx, STATUS_BAD_USAGE, "'%s' and '%s' must have equally many *",
                quote_for_terminal(cx, left), quote_for_terminal(cx, right));
    const char *partner = to.items[0];
    for (int k = 1; k < to.count; k++)
      partner = pool_format(cx, "%s%s%s", partner, starred.items[k - 1], to.items[k]);
    PUSH(cx, &pairs, (NamePair){names.items[i], partner});
  }
  return pairs;
}

NamePairs pair_names(Context *cx, const char *flag, Words names) {
  NamePairs pairs = {0};
  for (int exactly = 1; exactly >= 0; exactly--)
    for (const char *at = flag; !pairs.count && (at = strchr(at, '=')); at++) {
      const char *left = pool_format(cx, "%.*s", (int)(at - flag), flag);
      if (!exactly)
        pairs = pair_by_stars(cx, left, at + 1, names);
      else if (words_find(names, left) >= 0)
        PUSH(cx, &pairs, (NamePair){left, at + 1});
    }
  return pairs;
}
