// What a run really does to the arena, seen in the memory itself.
//
// Whatever the plan calls dead is kept poisoned. A word that differs from the poison has been
// written, and if it lies in no live buffer, then some kernel has strayed.
#pragma once

#include "runtime/exe/session.h"

typedef struct {
  int64_t visits;
  int64_t planned, observed; // live bytes, without spare room
} AcAuditedStep;

typedef struct {
  // What was found.
  AcAuditedStep *steps;
  int64_t written_bytes, highest; // how much was ever written, and where that ends
  int64_t allocations;            // or AC_NONE
  bool strayed;
  AcError stray; // the first

  AcSession *session;
  const AcBufferInfo **live; // by offset
  int live_count;
  uint8_t *ever_written; // a bit for each word
  int64_t looked_again_bytes;
  uint64_t input_checksum;
  int last_step;
} AcAudit;

AcAudit *ac_audit_open(AcSession *session); // NULL on failure
void ac_audit_close(AcAudit *audit);
void ac_audit_birth(AcAudit *audit, const AcBufferInfo *buffer);
bool ac_audit_death(AcAudit *audit, const AcBufferInfo *buffer); // before it is poisoned again
// Looks at the arena as `step` left it.
bool ac_audit_step(AcAudit *audit, int step, bool leaves_loop);
bool ac_audit_finish(AcAudit *audit, int64_t allocations);

// memory.c. Prints --memory, and then fails if the run wrote where it should not.
bool ac_memory_report(const AcAudit *audit);
