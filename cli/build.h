// From a Plan to files, inside a folder that the caller provides and later moves them out of.
#pragma once

#include "cli/recipe.h"

// Leaves PROGRAM_NAME and its weights in `folder`, among other files. The signals must be held.
void build_executable(const Plan *plan, bool emulate, const char *folder);
// Writes a folder that builds alone, and returns the paths of its files from there.
Words build_source(const Plan *plan, bool emulate, const char *folder);
