// How one state of a Loop or Scan travels from trip to trip, as tensors of unchanging shapes.
#pragma once

#include "frontend/sizes/room.h"

typedef enum {
  CARRY_NOTHING,  // the body only passes it on
  CARRY_AS_IS,    // its tensors are states of the loop
  CARRY_IN_ROOM,  // a tensor whose size changes
  CARRY_APPENDED, // a sequence that the body only appends to: what it appends is stacked
} CarryKind;

typedef struct {
  CarryKind kind;
  const char *name; // of the body's parameter
  const OnnxValue *initial;
  Room room;
} Carry;

// `call` builds outside the loop for these two, and in its body for the next two.
void carry_in(Call *call, const Carry *carry, Values *states);
// Takes from the front of the loop's last states and of its stacks, which have `trips` rows filled.
const OnnxValue *carry_out(Call *call, const Carry *carry, Values *states, Values *stacks,
                           Extent trips);
// What the body sees, from the parameters at the front of `states`.
const OnnxValue *carry_argument(Call *call, const Carry *carry, Values *states);
void carry_result(Call *call, const Carry *carry, const OnnxValue *result, Values *states,
                  Values *rows);

// Changes to a way that can carry what the body gave. False if this one can, or none can.
bool carry_adapt(Call *call, Carry *carry, const OnnxValue *result);
