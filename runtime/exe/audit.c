// Observes the arena between steps. Only the `planned` figures here come from the plan; the others
// are counted in memory, in words of four bytes.
#include "runtime/exe/audit.h"

#include "runtime/formats/weights_format.h"

#include <inttypes.h>
#include <stdlib.h>

typedef uint32_t Word;
enum { WORD = sizeof(Word) };
static const int64_t LOOP_ALLOWANCE_BYTES = (int64_t)4 << 30;

static bool checksum_inputs(AcSession *session, uint64_t *out) {
  AcChecksum sum = {0};
  const arenac_description *description = &session->model->description;
  for (size_t i = 0; i < description->input_count; i++) {
    int64_t size = ac_session_input_bytes(session, i);
    const char *input = ac_session_fetch(session, session->inputs[i].data, size);
    if (!input) return false;
    ac_checksum_add(&sum, input, (size_t)size);
  }
  *out = ac_checksum_result(sum);
  return true;
}

AcAudit *ac_audit_open(AcSession *session) {
  const AcModel *model = session->model;
  AcAudit *audit = ac_session_allocate(session, 1, sizeof *audit);
  if (!audit) return NULL;
  audit->session = session;
  audit->steps = ac_session_allocate(session, model->step_count, sizeof(AcAuditedStep));
  audit->live = ac_session_allocate(session, model->buffer_count, sizeof(AcBufferInfo *));
  audit->ever_written = ac_session_allocate(session, model->arena_bytes / WORD / 8 + 1, 1);
  audit->runs = ac_session_allocate(session, session->set_count, sizeof(AcAuditedRun));
  audit->used = ac_session_allocate(session, model->buffer_count, sizeof(int64_t));
  if (audit->steps && audit->live && audit->ever_written && audit->runs && audit->used)
    return audit;
  ac_audit_close(audit);
  return NULL;
}

void ac_audit_close(AcAudit *audit) {
  if (!audit) return;
  free(audit->steps);
  free((void *)audit->live);
  free(audit->ever_written);
  free(audit->runs);
  free(audit->used);
  free(audit);
}

static AcAuditedRun *present_run(const AcAudit *audit) {
  return &audit->runs[audit->run_count - 1];
}
static void raise_to(int64_t *most, int64_t value) { *most = ac_size_max(*most, value); }

bool ac_audit_begin(AcAudit *audit) {
  audit->run_count++;
  audit->looked_again_bytes = 0;
  return checksum_inputs(audit->session, &audit->input_checksum);
}

void ac_audit_use(AcAudit *audit, const AcBufferInfo *buffer, int64_t used) {
  raise_to(&audit->used[buffer - audit->session->model->buffers], used);
}

// Brings a range up to date, and returns the start of the arena.
static const Word *fetch_words(AcAudit *audit, int64_t offset, int64_t size) {
  const char *range = ac_session_fetch(audit->session, audit->session->device.arena + offset, size);
  return range ? (const Word *)(range - offset) : NULL;
}

// Records the written words between two offsets, and returns how many bytes they make.
static int64_t survey(AcAudit *audit, const Word *arena, int64_t begin, int64_t end) {
  int64_t written = 0, fresh = 0, last = -1;
  for (int64_t i = begin / WORD; i < end / WORD; i++) {
    if (arena[i] == AC_POISON) continue;
    uint8_t *byte = &audit->ever_written[i >> 3], bit = (uint8_t)(1 << (i & 7));
    fresh += !(*byte & bit);
    *byte |= bit;
    written++;
    last = i;
  }
  audit->written_bytes += fresh * WORD;
  raise_to(&present_run(audit)->highest, (last + 1) * WORD);
  return written * WORD;
}

static void survey_dead(AcAudit *audit, const Word *arena, int64_t begin, int64_t end) {
  int64_t bytes = survey(audit, arena, begin, end);
  if (!bytes || audit->strayed) return;
  while (arena[begin / WORD] == AC_POISON) begin += WORD;
  const AcModel *model = audit->session->model;
  const char *name = model->step_count ? model->steps[audit->last_step].name : model->name;
  audit->strayed = true;
  ac_error(&audit->stray,
           "after %s (step %d), %" PRId64 " bytes from arena offset %" PRId64
           " on have been written outside any live buffer",
           ac_label_name(name).chars, audit->last_step, bytes, begin);
}

void ac_audit_birth(AcAudit *audit, const AcBufferInfo *buffer) {
  int at = audit->live_count++;
  for (; at > 0 && audit->live[at - 1]->offset > buffer->offset; at--)
    audit->live[at] = audit->live[at - 1];
  audit->live[at] = buffer;
}

bool ac_audit_death(AcAudit *audit, const AcBufferInfo *buffer) {
  int kept = 0;
  for (int i = 0; i < audit->live_count; i++)
    if (audit->live[i] != buffer) audit->live[kept++] = audit->live[i];
  audit->live_count = kept;
  const Word *arena = fetch_words(audit, buffer->offset, buffer->size);
  if (arena) survey(audit, arena, buffer->offset, buffer->offset + buffer->size);
  return arena;
}

static bool survey_arena(AcAudit *audit, AcAuditedStep *out) {
  int64_t size = audit->session->model->arena_bytes, dead = 0;
  const Word *arena = fetch_words(audit, 0, size);
  if (!arena) return false;
  *out = (AcAuditedStep){0};
  for (int i = 0; i < audit->live_count; i++) {
    const AcBufferInfo *buffer = audit->live[i];
    survey_dead(audit, arena, dead, buffer->offset);
    dead = buffer->offset + buffer->size;
    int64_t written = survey(audit, arena, buffer->offset, dead);
    out->planned += buffer->spare ? 0 : buffer->size;
    out->observed += buffer->spare ? 0 : written;
  }
  survey_dead(audit, arena, dead, size);
  return true;
}

bool ac_audit_step(AcAudit *audit, int step, bool leaves_loop, int64_t used) {
  AcAuditedStep *row = &audit->steps[step], seen;
  const bool is_repeat = row->run == audit->run_count;
  row->run = audit->run_count;
  raise_to(&row->used, used);
  raise_to(&present_run(audit)->used, used);
  // Looking at the whole arena after every step of every trip would make a long loop crawl. Past
  // an allowance, its later trips get one look, when it is left.
  if (is_repeat && !leaves_loop) {
    if (audit->looked_again_bytes > LOOP_ALLOWANCE_BYTES) return true;
    audit->looked_again_bytes += audit->session->model->arena_bytes;
  }
  audit->last_step = step;
  if (!survey_arena(audit, &seen)) return false;
  row->planned = seen.planned;
  raise_to(&row->observed, seen.observed);
  raise_to(&present_run(audit)->observed, seen.observed);
  return true;
}

// A library's caller would own whatever lies past the bytes that this run needs.
static bool survey_outputs(AcAudit *audit) {
  AcSession *session = audit->session;
  const arenac_description *description = &session->model->description;
  for (size_t i = 0; i < description->output_count && !audit->strayed; i++) {
    const int64_t needed = (int64_t)session->outputs[i].bytes,
                  size = (int64_t)description->outputs[i].bytes;
    if (needed == size) continue;
    const char *output = ac_session_fetch(session, session->outputs[i].data, size);
    if (!output) return false;
    audit->strayed = !ac_is_poisoned(output, needed, size);
    if (audit->strayed)
      ac_error(&audit->stray, "the run wrote past the %" PRId64 " bytes of output '%s'", needed,
               ac_label_name(description->outputs[i].name).chars);
  }
  return true;
}

bool ac_audit_finish(AcAudit *audit, int64_t allocations) {
  AcAuditedStep seen;
  uint64_t checksum;
  audit->allocations = allocations == AC_NONE ? AC_NONE : audit->allocations + allocations;
  present_run(audit)->sizes = ac_sizes_label(audit->session);
  if (!survey_arena(audit, &seen) || !checksum_inputs(audit->session, &checksum)) return false;
  if (checksum != audit->input_checksum && !audit->strayed) {
    audit->strayed = true;
    ac_error(&audit->stray, "the run wrote into one of its inputs");
  }
  return survey_outputs(audit);
}
