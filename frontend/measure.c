// Sizes that depend on the data.
#include "frontend/importer.h"

Extent input_extent(Call *call, int slot, int index, int64_t least, Extent ceiling) {
  const Extent *known = value_extents(call->cx, input(call, slot));
  (void)least, (void)ceiling;
  return known ? known[index] : extent_from(tensor_get_int(known_input(call, slot), index));
}

Extent measured_extent(Call *call, int slot, Value *count, int64_t least, Extent ceiling) {
  const Extent *known = value_extents(call->cx, count);
  if (known) return known[0];
  return build_measure(call->b, count, call->site->node->proto->output[slot], least, ceiling);
}
