// --memory: what a run really does to the arena, seen in the memory itself.
//
// Whatever the plan calls dead is kept full of a pattern. A word that differs from the pattern has
// been written, and if it lies in no live buffer, then some kernel has strayed.
#pragma once

#include "runtime/exe/session.h"

// Fills a range with the pattern, which reads as NaN in every float type.
bool ac_poison(AcSession *session, AcSpace space, int64_t offset, int64_t size);

typedef struct AcAudit AcAudit;

AcAudit *ac_audit_open(AcSession *session); // NULL on failure
void ac_audit_close(AcAudit *audit);
void ac_audit_birth(AcAudit *audit, const AcBufferInfo *buffer);
bool ac_audit_death(AcAudit *audit, const AcBufferInfo *buffer); // before it is poisoned again
// Looks at the arena as `step` left it.
bool ac_audit_step(AcAudit *audit, int step, bool leaves_loop);
bool ac_audit_finish(AcAudit *audit, int64_t allocations);
// Prints what was seen, and then fails if the run wrote where it should not.
bool ac_audit_report(AcAudit *audit);
