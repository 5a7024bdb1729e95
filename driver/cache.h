// The cache of the runtime's compiled objects. It is only ever a shortcut: nothing here fails, and
// an entry that is missing or damaged is compiled again.
#pragma once

#include "base/context.h"

#define CACHE_LIMIT_BYTES ((int64_t)256 << 20)

// $XDG_CACHE_HOME/arenac/objects, or the same under ~/.cache. NULL, which the functions below take,
// when neither is set.
const char *cache_folder(Context *cx);
// Copies an entry to `path`, and returns whether there was a sound one.
bool cache_fetch(Context *cx, const char *folder, uint64_t key, const char *path);
void cache_store(Context *cx, const char *folder, uint64_t key, const char *path);
// Removes the entries that were used longest ago, until the rest fit.
void cache_trim(Context *cx, const char *folder, int64_t limit_bytes);
