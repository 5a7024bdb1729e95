// A claimant publishes its range and then reads all the others'. Every access is sequentially
// consistent, so of two claimants at least one sees the other.
#include "runtime/host/host.h"

// Slots are reserved from the first on, so the search for a rival ends at one that was never used.
enum { NEVER_USED, FREE, RESERVED };

static uintptr_t load(const uintptr_t *word) { return __atomic_load_n(word, __ATOMIC_SEQ_CST); }

AcClaim *ac_claims_reserve(AcClaims claims) {
  for (AcClaim *slot = claims.slots; slot < claims.slots + claims.count; slot++)
    if (ac_exchange(&slot->state, RESERVED) != RESERVED) return slot;
  return NULL;
}

// A version that changes meanwhile means that the claim has ended. The slot's next claimant comes
// after the caller, and so will see the caller's range.
static bool overlaps(const AcClaim *slot, uintptr_t start, uintptr_t end) {
  uintptr_t version = load(&slot->version);
  return version % 2 && load(&slot->start) < end && start < load(&slot->end) &&
         load(&slot->version) == version;
}

bool ac_claims_stake(AcClaims claims, AcClaim *slot, const void *start, size_t size) {
  uintptr_t from = (uintptr_t)start, to = from + size;
  ac_exchange(&slot->start, from);
  ac_exchange(&slot->end, to);
  ac_exchange(&slot->version, load(&slot->version) + 1);
  const AcClaim *end = claims.slots + claims.count;
  for (const AcClaim *other = claims.slots; other < end && load(&other->state); other++)
    if (other != slot && overlaps(other, from, to)) return false;
  return true;
}

void ac_claims_release(AcClaim *slot) {
  ac_exchange(&slot->version, (load(&slot->version) | 1) + 1);
  ac_exchange(&slot->state, FREE);
}

void ac_claims_forget(AcClaims claims) {
  for (AcClaim *slot = claims.slots; slot < claims.slots + claims.count && slot->state; slot++)
    ac_claims_release(slot);
}
