// A tensor whose size differs from one branch or trip to another cannot leave a region as it is. It
// travels padded to a size that all have room in, with its true extents beside it, and is measured
// on the other side.
#pragma once

#include "frontend/importer.h"

typedef struct {
  const char *name; // for --bound
  Axes axes;        // those that are measured
  Shape shape, least;
} Room;

bool differ_only_in_size(const OnnxValue *a,
                         const OnnxValue *b); // two tensors of one type and rank
Room room_for(Call *call, const char *tensor_name, Shape shape);
// Makes room for another shape. False if that changes nothing. An axis that is measured already
// stays as long as it is, since what has to fit may be a formula of it.
bool room_widen(Call *call, Room *room, Shape shape);

// Appends the padded tensor, then an int64 scalar for each measured axis. One that may not fit is
// refused, unless --bound has set the room, which the run then tests.
void room_pack(Call *call, const Room *room, Value *x, Values *out);
// The tensor again, from those at the front of `packed`.
Value *room_unpack(Call *call, const Room *room, Values *packed);
