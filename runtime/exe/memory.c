// --memory: the summary, and then where the peak is, by step, by module and by buffer. The text
// shows the largest few of each, unless --details asks for all.
#include "runtime/exe/audit.h"

#include "runtime/formats/weights_format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { OWN_ROWS = 11, SHOWN_ROWS = 3 };

// The live bytes of a step or the most of a section's steps, or the size of a buffer.
typedef struct {
  int number;
  int64_t planned, used, observed;
} Share;

typedef struct {
  Share *items;
  int count;
} Shares;

typedef struct {
  AcSession *session;
  const AcAudit *audit;
  AcMemoryRow rows[OWN_ROWS + AC_MAX_MEMORY_ROWS];
  int row_count;
  int64_t allocations, used_peak;
  Shares steps, sections, buffers;
} Report;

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

static void add_row(Report *report, AcMemoryRow row) { report->rows[report->row_count++] = row; }

static void summarize_io(Report *report) {
  const AcModel *model = report->session->model;
  int64_t bytes[ARENAC_SETTING + 1] = {0};
  for (size_t i = 0; i < model->description.state_count; i++) {
    const int32_t role = model->trains ? model->roles[i].role : ARENAC_CARRIED;
    bytes[role] += (int64_t)model->description.states[i].bytes;
  }
  const int64_t trained = bytes[ARENAC_WEIGHT] + bytes[ARENAC_STATISTIC];
  const int64_t optimizer = bytes[ARENAC_OPTIMIZER] + bytes[ARENAC_SETTING];
  if (model->trains) {
    add_row(report, (AcMemoryRow){"trained weights", NULL, trained, AC_NONE});
    add_row(report, (AcMemoryRow){"optimizer state", NULL, optimizer, AC_NONE});
  }
  const int64_t carried = bytes[ARENAC_CARRIED];
  if (carried) add_row(report, (AcMemoryRow){"state", NULL, carried, AC_NONE});
  add_row(report,
          (AcMemoryRow){"inputs and outputs", NULL,
                        report->session->device.io_bytes - trained - optimizer - carried, AC_NONE});
}

static void summarize(Report *report) {
  const AcSession *session = report->session;
  const AcModel *model = session->model;
  const AcAudit *audit = report->audit;
  int64_t highest = 0, used_peak = 0, live_peak = 0, io_bytes = session->device.io_bytes;
  for (const AcAuditedRun *run = audit->runs; run < audit->runs + audit->run_count; run++) {
    highest = ac_size_max(highest, run->highest);
    used_peak = ac_size_max(used_peak, run->used);
    live_peak = ac_size_max(live_peak, run->observed);
  }
  report->used_peak = used_peak;

  add_row(report, (AcMemoryRow){"arena", "actual_arena_bytes", model->arena_bytes, highest});
  add_row(report,
          (AcMemoryRow){"  ever written", "written_arena_bytes", AC_NONE, audit->written_bytes});
  add_row(report, (AcMemoryRow){"  live peak", "observed_live_peak_bytes", model->live_peak_bytes,
                                live_peak});
  add_row(report,
          (AcMemoryRow){model->trains ? "frozen weights" : "weights", "weight_bytes",
                        model->weight_bytes,
                        session->host->file.size - AC_WEIGHTS_START - model->initial_bytes});
  if (model->resident_bytes < model->weight_bytes) {
    add_row(report, (AcMemoryRow){"  resident", NULL, model->resident_bytes, AC_NONE});
    add_row(report, (AcMemoryRow){"  streamed each run", "streamed_bytes", AC_NONE,
                                  session->host->streamed_bytes});
  }
  summarize_io(report);
  report->row_count += ac_device_memory(&session->device, report->rows + report->row_count);
  int64_t held = model->arena_bytes + io_bytes + model->resident_bytes + model->reserved_bytes;
  bool has_budget = model->reserved_bytes && session->device.is_host;
  add_row(report, (AcMemoryRow){"process's resident peak", "peak_rss_bytes",
                                has_budget ? held : AC_NONE, resident_peak()});
}

static bool gather_shares(Report *report) {
  AcSession *session = report->session;
  const AcModel *model = session->model;
  Share *sections = ac_session_allocate(session, model->section_count, sizeof(Share));
  report->sections = (Shares){sections, model->section_count};
  report->steps.items = ac_session_allocate(session, model->step_count, sizeof(Share));
  report->buffers.items = ac_session_allocate(session, model->buffer_count, sizeof(Share));
  if (!sections || !report->steps.items || !report->buffers.items) return false;

  for (int i = 0; i < model->section_count; i++) sections[i].number = i;
  for (int i = 0; i < model->step_count; i++) {
    const AcAuditedStep *step = &report->audit->steps[i];
    if (!step->run) continue;
    report->steps.items[report->steps.count++] =
        (Share){i, step->planned, step->used, step->observed};
    Share *section = &sections[model->steps[i].section];
    section->planned = ac_size_max(section->planned, step->planned);
    section->used = ac_size_max(section->used, step->used);
    section->observed = ac_size_max(section->observed, step->observed);
  }
  for (int i = 0; i < model->buffer_count; i++) {
    const AcBufferInfo *buffer = &model->buffers[i];
    if (buffer->space == AC_SPACE_ARENA && !buffer->spare && buffer->first <= model->peak_step &&
        model->peak_step <= buffer->last)
      report->buffers.items[report->buffers.count++] =
          (Share){i, buffer->size, report->audit->used[i]};
  }
  return true;
}

static int larger_first(const void *a, const void *b) {
  const Share *x = a, *y = b;
  return x->planned != y->planned ? (x->planned < y->planned ? 1 : -1) : x->number - y->number;
}

// Prints the end of a table's heading, and returns the rows that it is to have.
static Shares choose_rows(const Report *report, Shares all) {
  bool is_cut = !report->session->options->details && all.count > SHOWN_ROWS;
  if (is_cut) qsort(all.items, (size_t)all.count, sizeof(Share), larger_first);
  const bool is_wide = ac_model_varies(report->session->model);
  if (is_cut)
    printf(" (the largest of %d; %s)", all.count, is_wide ? "--details" : "--details lists all");
  putchar('\n');
  return (Shares){all.items, is_cut ? SHOWN_ROWS : all.count};
}

// Ends a line that has `used` columns so far.
static void print_last_column(const Report *report, int used, const char *name) {
  int width = report->session->options->details ? INT32_MAX : AC_TERMINAL_COLUMNS - used;
  puts(ac_label_fit(name, width).chars);
}

static void print_cell(int64_t bytes, bool is_last) {
  if (bytes == AC_NONE)
    printf(" %12s%*s", "-", is_last ? 0 : 14, "");
  else
    printf(" %12" PRId64 " %13s", bytes, ac_label_size(bytes).chars);
}

static void print_rows(const Report *report) {
  printf("%-24s %12s %13s %12s\n", "bytes", "planned", "", "actual");
  for (int i = 0; i < report->row_count; i++) {
    printf("%-24s", report->rows[i].label);
    print_cell(report->rows[i].planned, false);
    print_cell(report->rows[i].actual, true);
    putchar('\n');
  }
}

static void print_summary(const Report *report) {
  print_rows(report);
  if (report->allocations == AC_NONE)
    printf("allocations during the run: cannot be observed in this build\n");
  else
    printf("allocations during the run: %" PRId64 "\n", report->allocations);
}

static void print_runs(const Report *report) {
  const AcAudit *audit = report->audit;
  const bool has_sets = report->session->set_count;
  if (!has_sets && !ac_model_varies(report->session->model)) return;
  printf("\n%13s %13s %13s  %s\n", "arena reached", "used live", "observed live",
         has_sets ? "data set" : "sizes");
  for (int i = 0; i < audit->run_count; i++) {
    const AcAuditedRun *run = &audit->runs[i];
    int used = printf("%13" PRId64 " %13" PRId64 " %13" PRId64 "  ", run->highest, run->used,
                      run->observed);
    if (has_sets) used += printf("%d%s", i, *run->sizes.chars ? " " : "");
    print_last_column(report, used, run->sizes.chars);
  }
}

// The column that only a model whose sizes vary has.
static void print_used_heading(const Report *report, const char *heading) {
  if (ac_model_varies(report->session->model)) printf(" %13s", heading);
}

static int print_used(const Report *report, const Share *row) {
  return ac_model_varies(report->session->model) ? printf(" %13" PRId64, row->used) : 0;
}

static void print_live_bytes(const Report *report, Shares all, bool by_step) {
  const AcModel *model = report->session->model;
  if (!all.count) return;
  printf("\n%13s", "planned live");
  print_used_heading(report, "used live");
  printf(" %13s  %s", "observed live", by_step ? "step" : "module");
  Shares shown = choose_rows(report, all);
  for (const Share *row = shown.items; row < shown.items + shown.count; row++) {
    int used = printf("%13" PRId64, row->planned);
    used += print_used(report, row);
    used += printf(" %13" PRId64 "  ", row->observed);
    if (by_step) used += printf("%d ", row->number);
    print_last_column(report, used,
                      by_step ? model->steps[row->number].name
                              : ac_section_title(model, row->number));
  }
}

static void print_buffers(const Report *report) {
  const AcModel *model = report->session->model;
  if (!report->buffers.count) return;
  printf("\n%13s", "bytes");
  print_used_heading(report, "used");
  printf("  alive at step %d", model->peak_step);
  Shares shown = choose_rows(report, report->buffers);
  for (const Share *row = shown.items; row < shown.items + shown.count; row++) {
    const AcBufferInfo *buffer = &model->buffers[row->number];
    AcShape shape = ac_shape_at(buffer->rank, buffer->dims, (AcSizes){model});
    int used = printf("%13" PRId64, buffer->size);
    used += print_used(report, row);
    used += printf("  ");
    if (buffer->type)
      used += printf("%s%s ", ac_type_name(buffer->type), ac_shape_text(&shape).chars);
    print_last_column(report, used, buffer->name);
  }
}

static void write_live_bytes(const Report *report, Shares shares, bool by_step) {
  const AcModel *model = report->session->model;
  AcJson *json = &report->session->json;
  ac_json_open(json, by_step ? "live_bytes" : "live_bytes_by_module", '[');
  for (const Share *row = shares.items; row < shares.items + shares.count; row++) {
    ac_json_open(json, NULL, '{');
    if (by_step) ac_json_integer(json, "step", row->number);
    ac_json_string(json, "module",
                   by_step ? model->steps[row->number].module
                           : model->sections[row->number].module);
    ac_json_integer(json, "planned", row->planned);
    if (ac_model_varies(model)) ac_json_integer(json, "used", row->used);
    ac_json_integer(json, "observed", row->observed);
    ac_json_close(json, '}');
  }
  ac_json_close(json, ']');
}

static void write_runs(const Report *report) {
  const AcAudit *audit = report->audit;
  AcJson *json = &report->session->json;
  ac_json_open(json, "memory_by_data_set", '[');
  for (const AcAuditedRun *run = audit->runs; run < audit->runs + audit->run_count; run++) {
    ac_json_open(json, NULL, '{');
    ac_json_integer(json, "actual_arena_bytes", run->highest);
    ac_json_integer(json, "used_live_peak_bytes", run->used);
    ac_json_integer(json, "observed_live_peak_bytes", run->observed);
    ac_json_close(json, '}');
  }
  ac_json_close(json, ']');
}

static void write_rows(const Report *report) {
  for (const AcMemoryRow *row = report->rows; row < report->rows + report->row_count; row++)
    if (row->key) ac_json_count(&report->session->json, row->key, row->actual);
}

static void write_json(const Report *report) {
  const AcModel *model = report->session->model;
  AcJson *json = &report->session->json;
  ac_json_integer(json, "planned_arena_bytes", model->arena_bytes);
  ac_json_integer(json, "planned_live_peak_bytes", model->live_peak_bytes);
  if (ac_model_varies(model)) ac_json_integer(json, "used_live_peak_bytes", report->used_peak);
  write_rows(report);
  ac_json_count(json, "allocations_during_run", report->allocations);
  if (report->session->set_count) write_runs(report);
  write_live_bytes(report, report->steps, true);
  write_live_bytes(report, report->sections, false);
  ac_json_open(json, "buffers", '[');
  for (int i = 0; i < model->buffer_count; i++)
    ac_json_buffer(json, NULL, &model->buffers[i], (AcSizes){model}, report->audit->used[i]);
  ac_json_close(json, ']');
}

// Each rank has looked at its own memory, and the first prints the summaries of all.
static bool report_ranks(const Report *report) {
  AcSession *session = report->session;
  AcJson *json = &session->json;
  const int ranks = session->ranks.count, rows = report->row_count;
  if (ranks == 1) return true;
  int64_t own[OWN_ROWS + AC_MAX_MEMORY_ROWS];
  int64_t *all = ac_session_allocate(session, (int64_t)ranks * rows, sizeof *all);
  if (!all) return false;
  for (int i = 0; i < rows; i++) own[i] = report->rows[i].actual;
  ac_ranks_gather(own, rows, all);
  if (session->options->json) ac_json_open(json, "ranks", '[');
  for (int rank = 0; rank < ranks; rank++) {
    Report theirs = *report;
    for (int i = 0; i < rows; i++) theirs.rows[i].actual = all[rank * rows + i];
    if (session->options->json) {
      ac_json_open(json, NULL, '{');
      write_rows(&theirs);
      ac_json_close(json, '}');
    } else if (rank) {
      printf("\nrank %d of %d\n", rank, ranks);
      print_rows(&theirs);
    }
  }
  if (session->options->json) ac_json_close(json, ']');
  free(all);
  return true;
}

bool ac_memory_report(AcAudit *audit) {
  AcSession *session = audit->session;
  Report report = {session, audit, .allocations = audit->allocations};
  // A card's first run loads code, so there it is the later runs that must allocate nothing.
  if (!session->device.is_host) report.allocations = ac_device_allocations(&session->device);
  if (session->model->trains) ac_categories_finish(&audit->categories);
  summarize(&report);
  bool done = gather_shares(&report);
  if (done && session->options->json) {
    write_json(&report);
  } else if (done) {
    print_summary(&report);
    print_runs(&report);
    print_live_bytes(&report, report.steps, true);
    print_live_bytes(&report, report.sections, false);
    print_buffers(&report);
  }
  if (done && session->model->trains) ac_categories_report(&audit->categories);
  done = done && report_ranks(&report);
  free(report.steps.items);
  free(report.sections.items);
  free(report.buffers.items);
  if (audit->strayed) session->error = audit->stray;
  return done && !audit->strayed;
}
