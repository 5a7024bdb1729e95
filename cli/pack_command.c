// `arenac pack`: the packer under a clock, with a line of progress and a line of result.
#include "cli/pack_command.h"

#include "base/files.h"
#include "cli/output.h"
#include "report/csv_buffers.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PROGRESS_SECONDS 0.2
// How long the first greedy pass may run past the timeout, before the packer's rougher sweep takes
// over.
#define GRACE_SECONDS 1.0

typedef struct {
  double start, timeout;
  FILE *terminal; // NULL to show no progress
  double shown_at;
  sigset_t interrupt;
  bool interrupted;
} Watch;

static double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double percent_above(int64_t height, int64_t bound) {
  return 100.0 * (double)(height - bound) / (double)bound;
}

// Ctrl-C is blocked during the search and collected here, so it needs no handler and no global.
static bool take_interrupt(Watch *watch) {
  if (sigtimedwait(&watch->interrupt, NULL, &(struct timespec){0}) > 0) watch->interrupted = true;
  return watch->interrupted;
}

static bool keep_searching(void *user, const PackProgress *progress) {
  Watch *watch = user;
  double elapsed = clock_seconds() - watch->start;
  if (watch->terminal && progress->height && elapsed >= watch->shown_at + PROGRESS_SECONDS) {
    watch->shown_at = elapsed;
    fprintf(watch->terminal,
            "\r%.1f s: %" PRId64 " bytes, %.2f%% above the bound (Ctrl-C stops)\033[K", elapsed,
            progress->height, percent_above(progress->height, progress->lower_bound));
    fflush(watch->terminal);
  }
  if (take_interrupt(watch) && elapsed < watch->timeout) watch->timeout = elapsed;
  return elapsed < watch->timeout + (progress->height ? 0 : GRACE_SECONDS);
}

static PackResult solve_watched(BufferTable *table, const PackCommand *command, Watch *watch) {
  sigset_t before;
  sigemptyset(&watch->interrupt);
  sigaddset(&watch->interrupt, SIGINT);
  sigprocmask(SIG_BLOCK, &watch->interrupt, &before);
  // To the packer a capacity of 0 means none. Asking for 1 settles it too.
  PackOptions options = {.work_limit = PACK_UNLIMITED,
                         .capacity = command->has_capacity ? max_i64(1, command->capacity) : 0,
                         .poll = keep_searching,
                         .user = watch};
  PackResult result = pack_solve(table->buffers.items, table->buffers.count, &options);
  take_interrupt(watch);
  sigprocmask(SIG_SETMASK, &before, NULL);
  if (watch->shown_at > 0) fputs("\r\033[K", watch->terminal);
  return result;
}

static void close_file(void *file) { fclose(file); }

// Reads to the end, so that a pipe will do.
static Text read_input(Context *cx, const char *path) {
  FILE *file = strcmp(path, "-") != 0 ? fopen(path, "rb") : stdin;
  if (!file) fail(cx, "cannot read it: %s", strerror(errno));
  if (file != stdin) context_defer(cx, close_file, file);
  Text text = text_new(cx);
  while (!feof(file)) {
    char block[1 << 14];
    size_t got = fread(block, 1, sizeof block, file);
    if (ferror(file)) fail(cx, "cannot read it: %s", strerror(errno));
    text_append(&text, block, got);
    if (text.length > INT32_MAX / 2) fail(cx, "it is larger than the limit of 1 GiB");
  }
  return text;
}

static _Noreturn void fail_to_fit(Context *cx, const PackCommand *command, const PackResult *result,
                                  const Watch *watch) {
  Text why = text_new(cx);
  if (result->live_peak > command->capacity)
    text_print(&why, "proved impossible: the live peak is %" PRId64, result->live_peak);
  else if (result->lower_bound > command->capacity)
    text_print(&why, "proved impossible: it takes at least %" PRId64, result->lower_bound);
  else if (watch->interrupted)
    text_print(&why, "not found before the interruption, though one may exist");
  else
    text_print(&why, "not found in time, though one may exist: try a --timeout above %g",
               command->timeout);
  fail_with(cx, STATUS_LIMIT_MISSED,
            "no packing in %" PRId64 " bytes (%s); the smallest found needs --capacity %" PRId64,
            command->capacity, text_string(&why), result->height);
}

static void print_summary(FILE *log, const BufferTable *table, const PackResult *result,
                          const Watch *watch) {
  int count = table->buffers.count, pinned = 0;
  for (int i = 0; i < count; i++) pinned += table->buffers.items[i].pinned;
  fprintf(log, "%d buffer%s", count, count == 1 ? "" : "s");
  if (pinned) fprintf(log, " (%d pinned)", pinned);
  fprintf(log, " in %" PRId64 " bytes; live peak %" PRId64 "; ", result->height, result->live_peak);
  if (result->optimal)
    fputs("optimal", log);
  else
    fprintf(log, "%" PRId64 " (%.2f%%) above the lower bound", result->height - result->lower_bound,
            percent_above(result->height, result->lower_bound));
  fprintf(log, "; %s%.2f s\n", watch->interrupted ? "interrupted at " : "",
          clock_seconds() - watch->start);
}

void pack_command_run(Context *cx, const PackCommand *command) {
  Watch watch = {.timeout = command->timeout};
  if (cx->log && isatty(fileno(cx->log))) watch.terminal = cx->log;
  const char *output = command->output ? command->output : "-";
  if (strcmp(output, "-") != 0 && path_is_folder(output))
    fail(cx, "cannot write %s: it is a folder", quote_for_terminal(cx, output));

  cx->file = strcmp(command->input, "-") != 0 ? command->input : "standard input";
  Text input = read_input(cx, command->input);
  BufferTable table = buffer_table_read(cx, text_string(&input), input.length);
  watch.start = clock_seconds();
  PackResult result = solve_watched(&table, command, &watch);
  if (result.status == PACK_OUT_OF_MEMORY) fail(cx, "out of memory");
  if (result.status == PACK_INVALID) {
    const CsvRow *row = &table.rows.items[result.culprit];
    fail(cx, "line %d: buffer '%.60s': %s", row->line,
         quote_for_terminal(cx, csv_field(row, table.id_column)), result.fault);
  }
  if (command->has_capacity && result.height > command->capacity)
    fail_to_fit(cx, command, &result, &watch);

  cx->file = NULL;
  Text packed = text_new(cx);
  buffer_table_print(&table, &packed);
  output_write(cx, output, text_string(&packed));
  if (fflush(stdout)) fail(cx, "cannot write to standard output: %s", strerror(errno));
  if (cx->log) print_summary(cx->log, &table, &result, &watch);
}
