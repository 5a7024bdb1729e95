// Observes the arena between steps, and reports it beside the plan. Only the `planned` figures here
// come from the plan; the others are counted in memory, in words of four bytes.
#include "runtime/exe/audit.h"

#include "runtime/formats/weights_format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef uint32_t Word;
enum { WORD = sizeof(Word) };
static const Word PATTERN = 0x7ff57ff5;
static const int64_t LOOP_ALLOWANCE_BYTES = (int64_t)4 << 30;

typedef struct {
  int64_t visits;
  int64_t planned, observed; // live bytes, without spare room
} StepRow;

struct AcAudit {
  AcSession *session;
  StepRow *rows;
  const AcBufferInfo **live; // by offset
  int live_count;
  uint8_t *ever_written; // a bit for each word
  int64_t written_bytes, highest, allocations, looked_again_bytes;
  uint64_t input_checksum;
  int last_step;
  bool strayed;
  AcError stray; // the first
};

bool ac_poison(AcSession *session, AcSpace space, int64_t offset, int64_t size) {
  char *start = ac_session_fetch(session, space, 0, 0);
  if (!start) return false;
  int64_t at = offset, end = offset + size;
  for (; at + WORD <= end; at += WORD) memcpy(start + at, &PATTERN, WORD);
  memcpy(start + at, &PATTERN, (size_t)(end - at));
  return ac_session_publish(session, space, offset, size);
}

static bool checksum_inputs(AcSession *session, uint64_t *out) {
  AcChecksum sum = {0};
  for (int i = 0; i < session->model->input_count; i++) {
    const AcPort *port = &session->model->inputs[i];
    const char *io = ac_session_fetch(session, AC_SPACE_IO, port->offset, port->size);
    if (!io) return false;
    ac_checksum_add(&sum, io + port->offset, (size_t)port->size);
  }
  *out = ac_checksum_result(sum);
  return true;
}

AcAudit *ac_audit_open(AcSession *session) {
  const AcModel *model = session->model;
  AcAudit *audit = ac_session_allocate(session, 1, sizeof *audit);
  if (!audit) return NULL;
  audit->session = session;
  audit->rows = ac_session_allocate(session, model->step_count, sizeof(StepRow));
  audit->live = ac_session_allocate(session, model->buffer_count, sizeof(AcBufferInfo *));
  audit->ever_written = ac_session_allocate(session, model->arena_bytes / WORD / 8 + 1, 1);
  if (audit->rows && audit->live && audit->ever_written &&
      checksum_inputs(session, &audit->input_checksum))
    return audit;
  ac_audit_close(audit);
  return NULL;
}

void ac_audit_close(AcAudit *audit) {
  if (!audit) return;
  free(audit->rows);
  free((void *)audit->live);
  free(audit->ever_written);
  free(audit);
}

static const Word *fetch_words(AcAudit *audit, int64_t offset, int64_t size) {
  return (const Word *)ac_session_fetch(audit->session, AC_SPACE_ARENA, offset, size);
}

// Records the written words between two offsets, and returns how many bytes they make.
static int64_t survey(AcAudit *audit, const Word *arena, int64_t begin, int64_t end) {
  int64_t written = 0, fresh = 0, last = -1;
  for (int64_t i = begin / WORD; i < end / WORD; i++) {
    if (arena[i] == PATTERN) continue;
    uint8_t *byte = &audit->ever_written[i >> 3], bit = (uint8_t)(1 << (i & 7));
    fresh += !(*byte & bit);
    *byte |= bit;
    written++;
    last = i;
  }
  audit->written_bytes += fresh * WORD;
  if ((last + 1) * WORD > audit->highest) audit->highest = (last + 1) * WORD;
  return written * WORD;
}

static void survey_dead(AcAudit *audit, const Word *arena, int64_t begin, int64_t end) {
  int64_t bytes = survey(audit, arena, begin, end);
  if (!bytes || audit->strayed) return;
  while (arena[begin / WORD] == PATTERN) begin += WORD;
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

static bool survey_arena(AcAudit *audit, StepRow *out) {
  int64_t size = audit->session->model->arena_bytes, dead = 0;
  const Word *arena = fetch_words(audit, 0, size);
  if (!arena) return false;
  *out = (StepRow){0};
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

bool ac_audit_step(AcAudit *audit, int step, bool leaves_loop) {
  StepRow *row = &audit->rows[step], seen;
  // Looking at the whole arena after every step of every trip would make a long loop crawl. Past
  // an allowance, its later trips get one look, when it is left.
  if (row->visits++ && !leaves_loop) {
    if (audit->looked_again_bytes > LOOP_ALLOWANCE_BYTES) return true;
    audit->looked_again_bytes += audit->session->model->arena_bytes;
  }
  audit->last_step = step;
  if (!survey_arena(audit, &seen)) return false;
  row->planned = seen.planned;
  if (seen.observed > row->observed) row->observed = seen.observed;
  return true;
}

bool ac_audit_finish(AcAudit *audit, int64_t allocations) {
  StepRow seen;
  uint64_t checksum;
  audit->allocations = allocations;
  if (!survey_arena(audit, &seen) || !checksum_inputs(audit->session, &checksum)) return false;
  if (checksum != audit->input_checksum && !audit->strayed) {
    audit->strayed = true;
    ac_error(&audit->stray, "the run wrote into one of its inputs");
  }
  return true;
}

// getrusage would also count the parent's memory from before the exec.
static int64_t resident_peak(void) {
  FILE *status = fopen("/proc/self/status", "r");
  if (!status) return AC_NONE;
  int64_t bytes = AC_NONE;
  for (char line[256]; fgets(line, sizeof line, status);)
    if (!strncmp(line, "VmHWM:", 6)) bytes = strtoll(line + 6, NULL, 10) * 1024;
  fclose(status);
  return bytes;
}

static void print_cell(int64_t bytes) {
  if (bytes == AC_NONE)
    printf(" %12s %13s", "-", "");
  else
    printf(" %12" PRId64 " %13s", bytes, ac_label_size(bytes).chars);
}

static void print_tables(const AcAudit *audit, const AcMemoryRow *rows, int count) {
  const AcModel *model = audit->session->model;
  printf("%5s %14s %14s\n", "step", "planned live", "observed live");
  for (int i = 0; i < model->step_count; i++)
    if (audit->rows[i].visits)
      printf("%5d %14" PRId64 " %14" PRId64 "  %s\n", i, audit->rows[i].planned,
             audit->rows[i].observed, ac_label_name(model->steps[i].name).chars);
  printf("\n%-24s %12s %13s %12s\n", "bytes", "planned", "", "actual");
  for (int i = 0; i < count; i++) {
    printf("%-24s", rows[i].label);
    print_cell(rows[i].planned);
    print_cell(rows[i].actual);
    putchar('\n');
  }
  if (audit->allocations == AC_NONE)
    printf("allocations during the run: cannot be observed in this build\n");
  else
    printf("allocations during the run: %" PRId64 "\n", audit->allocations);
}

static void write_json(const AcAudit *audit, const AcMemoryRow *rows, int count) {
  const AcModel *model = audit->session->model;
  AcJson *json = &audit->session->json;
  ac_json_integer(json, "planned_arena_bytes", model->arena_bytes);
  ac_json_integer(json, "planned_live_peak_bytes", model->live_peak_bytes);
  for (int i = 0; i < count; i++)
    if (rows[i].key) ac_json_count(json, rows[i].key, rows[i].actual);
  ac_json_count(json, "allocations_during_run", audit->allocations);
  ac_json_open(json, "live_bytes", '[');
  for (int i = 0; i < model->step_count; i++) {
    if (!audit->rows[i].visits) continue;
    ac_json_open(json, NULL, '{');
    ac_json_integer(json, "step", i);
    ac_json_integer(json, "planned", audit->rows[i].planned);
    ac_json_integer(json, "observed", audit->rows[i].observed);
    ac_json_close(json, '}');
  }
  ac_json_close(json, ']');
}

bool ac_audit_report(AcAudit *audit) {
  AcSession *session = audit->session;
  const AcModel *model = session->model;
  int64_t live_peak = 0;
  for (int i = 0; i < model->step_count; i++)
    if (audit->rows[i].observed > live_peak) live_peak = audit->rows[i].observed;

  int64_t held =
      model->arena_bytes + model->io_bytes + model->resident_bytes + model->reserved_bytes;
  bool has_budget = model->reserved_bytes && session->device.is_host;
  enum { OWN_ROWS = 7 };
  AcMemoryRow rows[OWN_ROWS + AC_MAX_MEMORY_ROWS] = {
      {"arena", "actual_arena_bytes", model->arena_bytes, audit->highest},
      {"  ever written", "written_arena_bytes", AC_NONE, audit->written_bytes},
      {"  live peak", "observed_live_peak_bytes", model->live_peak_bytes, live_peak},
      {"weights", "weight_bytes", model->weight_bytes,
       (int64_t)session->weights.size - AC_WEIGHTS_START},
      {"  resident", NULL, model->resident_bytes, AC_NONE},
      {"inputs and outputs", NULL, model->io_bytes, AC_NONE},
      {"process's resident peak", "peak_rss_bytes", has_budget ? held : AC_NONE, resident_peak()},
  };
  int count = OWN_ROWS + ac_device_memory(&session->device, rows + OWN_ROWS);
  if (session->options->json)
    write_json(audit, rows, count);
  else
    print_tables(audit, rows, count);
  if (audit->strayed) session->error = audit->stray;
  return !audit->strayed;
}
