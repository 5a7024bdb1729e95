// What a run really does to the arena, seen in the memory itself.
//
// Whatever the plan calls dead is kept poisoned. A word that differs from the poison has been
// written, and if it lies in no live buffer, then some kernel has strayed.
#pragma once

#include "runtime/exe/categories.h"

typedef struct {
  int run; // the last that reached it, from 1; or 0
  // Live bytes, without spare room: the plan's, and the most that a run's sizes needed and it
  // wrote.
  int64_t planned, used, observed;
} AcAuditedStep;

typedef struct {
  AcLabel sizes;
  int64_t highest;        // where what it wrote ends
  int64_t used, observed; // live bytes, at their peaks
} AcAuditedRun;

typedef struct {
  // What was found.
  AcAuditedStep *steps;
  AcAuditedRun *runs; // one for each data set
  int run_count;
  int64_t *used;           // by buffer: the most that a run's sizes needed
  int64_t written_bytes;   // ever
  int64_t allocations;     // or AC_NONE
  AcCategories categories; // of a training step
  bool strayed;
  AcError stray; // the first

  AcSession *session;
  const AcBufferInfo **live; // by offset
  int live_count;
  uint64_t *ever_written; // a bit for each word
  int64_t *written;       // by buffer, when it was last looked at
  int64_t looked_again_bytes;
  int64_t steps_a_survey, steps_since_survey; // of the whole arena
  uint64_t input_checksum;
  int last_step;
} AcAudit;

AcAudit *ac_audit_open(AcSession *session); // NULL on failure
void ac_audit_close(AcAudit *audit);
bool ac_audit_begin(AcAudit *audit); // a run, whose inputs are loaded
void ac_audit_use(AcAudit *audit, const AcBufferInfo *buffer, int64_t used);
bool ac_audit_birth(AcAudit *audit, const AcBufferInfo *buffer);
bool ac_audit_death(AcAudit *audit, const AcBufferInfo *buffer); // before it is poisoned again
// Looks at the arena as `step` left it.
bool ac_audit_step(AcAudit *audit, int step, bool leaves_loop, int64_t used);
bool ac_audit_finish(AcAudit *audit, int64_t allocations);

// memory.c. Prints --memory, and then fails if the run wrote where it should not.
bool ac_memory_report(AcAudit *audit);
