// The name of a dimension may be a formula of others: "past + length", "2*n", "floor(h/2) + 1".
// Exporters print them with SymPy, where `/` does not round and `//` does.
#pragma once

#include "base/text.h"
#include "ir/extent.h"

// Whether `text` is more than a name, and all the names in it are keys of `names`.
bool is_dim_formula(Context *cx, const char *text, const Table *names);
// `extents` maps names to Extent *. False if it lacks one, or the result is not a whole number.
bool dim_formula_extent(Context *cx, const char *text, const Table *extents, Extent *out);
