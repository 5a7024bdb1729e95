// Everything is written in a scratch folder, and moves into place only once it is whole.
#pragma once

#include "base/words.h"

// A new folder inside `parent`, or among the system's temporary files for NULL, after a sweep
// there. It is removed with the context.
const char *scratch_create(Context *cx, const char *parent);
// Removes the scratch folders in `parent` whose makers were killed. Those in use stay.
void scratch_sweep(Context *cx, const char *parent);
bool scratch_has_name(const char *name); // whether one could be called so

typedef struct {
  const char *from, *to;
  // For the last move only: its old file leaves before anything else changes. A process that is
  // killed halfway then leaves this file missing, and not among those of another build.
  bool is_seal;
} Move;
typedef VECTOR(Move) Moves;

// Moves files out of `scratch`, making folders on the way: all of them or, on a failure, none.
void scratch_install(Context *cx, const char *scratch, Moves moves);
// Replaces one file by way of a scratch folder, which is gone on return. A link is followed.
Status scratch_replace_file(Context *cx, const char *path, const void *bytes, size_t size);
