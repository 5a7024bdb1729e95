// Observes the arena between steps. Only the `planned` figures here come from the plan; the others
// are counted in memory, in words of four bytes.
#include "runtime/exe/audit.h"

#include "runtime/formats/weights_format.h"

#include <inttypes.h>
#include <stdlib.h>

typedef uint32_t Word;
enum { WORD = sizeof(Word), WORDS_A_MASK = 64 };
static const int64_t LOOP_ALLOWANCE_BYTES = (int64_t)4 << 30;
// A training step has a large arena and many steps, so only some of them are followed by a survey
// of it all. The others get a look at the buffers that they wrote, and a buffer one as it is born.
static const int64_t TRAINING_ALLOWANCE_BYTES = (int64_t)4 << 30;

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
  audit->ever_written =
      ac_session_allocate(session, model->arena_bytes / WORD / WORDS_A_MASK + 1, sizeof(uint64_t));
  audit->runs = ac_session_allocate(session, session->set_count, sizeof(AcAuditedRun));
  audit->used = ac_session_allocate(session, model->buffer_count, sizeof(int64_t));
  audit->written = ac_session_allocate(session, model->buffer_count, sizeof(int64_t));
  audit->steps_a_survey =
      1 + (model->trains ? model->arena_bytes * model->step_count / TRAINING_ALLOWANCE_BYTES : 0);
  audit->categories.session = session;
  if (audit->steps && audit->live && audit->ever_written && audit->runs && audit->used &&
      audit->written && (!model->trains || ac_categories_open(&audit->categories)))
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
  free(audit->written);
  ac_categories_close(&audit->categories);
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

// Most stretches are all written or all poison, and a compiler can count those with vectors.
static uint64_t mask_of_written(const Word *words, int64_t count) {
  if (count == WORDS_A_MASK) {
    int poisoned = 0;
    for (int i = 0; i < WORDS_A_MASK; i++) poisoned += words[i] == AC_POISON;
    if (poisoned % WORDS_A_MASK == 0) return poisoned ? 0 : UINT64_MAX;
  }
  uint64_t mask = 0;
  for (int64_t i = 0; i < count; i++) mask |= (uint64_t)(words[i] != AC_POISON) << i;
  return mask;
}

// Records the written words between two offsets, and returns how many bytes they make.
static int64_t survey(AcAudit *audit, const Word *arena, int64_t begin, int64_t end) {
  int64_t written = 0, fresh = 0, last = -1;
  for (int64_t i = begin / WORD, count; i < end / WORD; i += count) {
    count = ac_size_min(WORDS_A_MASK - i % WORDS_A_MASK, end / WORD - i);
    const uint64_t mask = mask_of_written(arena + i, count) << i % WORDS_A_MASK;
    if (!mask) continue;
    uint64_t *ever = &audit->ever_written[i / WORDS_A_MASK];
    fresh += __builtin_popcountll(mask & ~*ever);
    *ever |= mask;
    written += __builtin_popcountll(mask);
    last = i - i % WORDS_A_MASK + (WORDS_A_MASK - 1 - __builtin_clzll(mask));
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
           "%s %s (step %d), %" PRId64 " bytes from arena offset %" PRId64
           " on have been written outside any live buffer",
           audit->steps_a_survey > 1 ? "by the end of" : "after", ac_label_name(name).chars,
           audit->last_step, bytes, begin);
}

bool ac_audit_birth(AcAudit *audit, const AcBufferInfo *buffer) {
  int at = audit->live_count++;
  for (; at > 0 && audit->live[at - 1]->offset > buffer->offset; at--)
    audit->live[at] = audit->live[at - 1];
  audit->live[at] = buffer;
  audit->written[buffer - audit->session->model->buffers] = 0;
  if (audit->steps_a_survey == 1) return true;
  const Word *arena = fetch_words(audit, buffer->offset, buffer->size);
  if (arena) survey_dead(audit, arena, buffer->offset, buffer->offset + buffer->size);
  return arena;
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

static bool survey_arena(AcAudit *audit) {
  const AcModel *model = audit->session->model;
  int64_t size = model->arena_bytes, dead = 0;
  const Word *arena = fetch_words(audit, 0, size);
  if (!arena) return false;
  for (int i = 0; i < audit->live_count; i++) {
    const AcBufferInfo *buffer = audit->live[i];
    survey_dead(audit, arena, dead, buffer->offset);
    dead = buffer->offset + buffer->size;
    audit->written[buffer - model->buffers] = survey(audit, arena, buffer->offset, dead);
  }
  survey_dead(audit, arena, dead, size);
  audit->steps_since_survey = 0;
  return true;
}

static bool step_writes(const AcModel *model, int step, const AcBufferInfo *buffer) {
  for (const AcOperandInfo *operand = ac_first_operand(model, step); operand;
       operand = ac_next_operand(model, operand))
    if (operand->buffer == buffer - model->buffers) return true;
  return buffer->first == step;
}

// Adds up how much it looked at.
static bool survey_step(AcAudit *audit, int step, bool is_whole, int64_t *bytes) {
  const AcModel *model = audit->session->model;
  if (is_whole || ++audit->steps_since_survey >= audit->steps_a_survey) {
    *bytes += model->arena_bytes;
    return survey_arena(audit);
  }
  for (int i = 0; i < audit->live_count; i++) {
    const AcBufferInfo *buffer = audit->live[i];
    if (!step_writes(model, step, buffer)) continue;
    const Word *arena = fetch_words(audit, buffer->offset, buffer->size);
    if (!arena) return false;
    audit->written[buffer - model->buffers] =
        survey(audit, arena, buffer->offset, buffer->offset + buffer->size);
    *bytes += buffer->size;
  }
  return true;
}

bool ac_audit_step(AcAudit *audit, int step, bool leaves_loop, int64_t used) {
  const AcModel *model = audit->session->model;
  AcAuditedStep *row = &audit->steps[step];
  const bool is_extra = row->run == audit->run_count && !leaves_loop;
  int64_t bytes = 0, observed = 0;
  row->run = audit->run_count;
  raise_to(&row->used, used);
  raise_to(&present_run(audit)->used, used);
  // Looking at the whole arena after every step of every trip would make a long loop crawl. Past
  // an allowance, its later trips get one look, when it is left.
  if (is_extra && audit->looked_again_bytes > LOOP_ALLOWANCE_BYTES) return true;
  audit->last_step = step;
  if (!survey_step(audit, step, leaves_loop, &bytes)) return false;
  if (is_extra) audit->looked_again_bytes += bytes;
  row->planned = 0;
  for (int i = 0; i < audit->live_count; i++) {
    if (audit->live[i]->spare) continue;
    row->planned += audit->live[i]->size;
    observed += audit->written[audit->live[i] - model->buffers];
  }
  raise_to(&row->observed, observed);
  raise_to(&present_run(audit)->observed, observed);
  if (model->trains)
    ac_categories_count(&audit->categories, step, audit->live, audit->live_count, audit->written);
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
  uint64_t checksum;
  audit->allocations = allocations == AC_NONE ? AC_NONE : audit->allocations + allocations;
  present_run(audit)->sizes = ac_sizes_label(audit->session);
  if (!survey_arena(audit) || !checksum_inputs(audit->session, &checksum)) return false;
  if (checksum != audit->input_checksum && !audit->strayed) {
    audit->strayed = true;
    ac_error(&audit->stray, "the run wrote into one of its inputs");
  }
  return survey_outputs(audit);
}
