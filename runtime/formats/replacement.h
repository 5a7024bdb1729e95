// Replaces a file so that a kill or a loss of power at any moment leaves the old one or the new.
//
// The new one is written as PATH.partial, under a lock. A writer that is killed leaves that file
// behind, and the next takes it over, so there is never more than one.
#pragma once

#include "runtime/formats/mapping.h"

#include <stdio.h>

typedef struct {
  FILE *out;
  AcPath path, partial;
} AcReplacement;

// Waits for any other writer of the path. A link is followed. Messages do not name the file.
bool ac_replacement_begin(const char *path, AcReplacement *out, AcError *error);
// One of these ends it.
bool ac_replacement_commit(AcReplacement *replacement, AcError *error);
void ac_replacement_abandon(AcReplacement *replacement);
