// Who is in which arena. All the libraries of a program share one table of this, so it takes no
// room in an arena, and ranges that merely overlap are noticed.
//
// Libraries of different releases meet here: a change to these structs or to their use needs a new
// AC_CLAIMS_VERSION, and a new name for the table in freestanding.c.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AC_CLAIMS_VERSION 1

enum { AC_CLAIM_LIMIT = 4096 };

// A range that a call is running in. Zeros are a slot that was never used.
typedef struct {
  uintptr_t state;
  uintptr_t version; // odd while the range is claimed
  uintptr_t start, end;
} AcClaim;

typedef struct {
  AcClaim *slots;
  int count;
} AcClaims;

// Returns a free slot, or NULL if there is none. Nothing here waits.
AcClaim *ac_claims_reserve(AcClaims claims);
// Claims the range in that slot, and says whether no other claim overlaps it. Of two that overlap,
// at most one is told so.
bool ac_claims_stake(AcClaims claims, AcClaim *slot, const void *start, size_t size);
// Frees a slot that has been staked, whatever the answer was.
void ac_claims_release(AcClaim *slot);
// Frees them all. No other thread may exist.
void ac_claims_forget(AcClaims claims);
