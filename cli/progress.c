// A quick command shows nothing. The line is drawn as tasks are told, and also whenever the
// compiler asks whether to stop, so that its clock runs through a long step.
#include "cli/progress.h"

#include "cli/signals.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

enum { FIRST_AFTER_MS = 500, REDRAW_MS = 100, BAR_WIDTH = 20, LONGEST_TASK = 36 };

typedef struct {
  char task[LONGEST_TASK + 1]; // empty while there is none
  int done, total;
  int64_t started_ms, next_ms;
  bool is_drawn;
} Line;

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Without a total, one mark goes round.
static void fill_bar(const Line *line, int64_t elapsed_ms, char *bar) {
  for (int64_t i = 0; i < BAR_WIDTH; i++) {
    const bool is_marked = line->total ? i * line->total < (int64_t)line->done * BAR_WIDTH
                                       : i == elapsed_ms / REDRAW_MS % BAR_WIDTH;
    bar[i] = is_marked ? '#' : '.';
  }
}

static void draw_if_due(Line *line) {
  const int64_t now = now_ms(), elapsed_ms = now - line->started_ms;
  if (!*line->task || now < line->next_ms) return;
  char bar[BAR_WIDTH + 1] = {0}, count[32] = "";
  fill_bar(line, elapsed_ms, bar);
  if (line->total)
    snprintf(count, sizeof count, ", %d of %d", line->done, line->total);
  else if (line->done)
    snprintf(count, sizeof count, ", %d so far", line->done);
  fprintf(stderr, ERASE_LINE "[%s] %d s: %s%s", bar, (int)(elapsed_ms / 1000), line->task, count);
  line->is_drawn = true;
  line->next_ms = now + REDRAW_MS;
}

static void show_progress(void *state, const char *task, int done, int total) {
  Line *line = state;
  snprintf(line->task, sizeof line->task, "%s", task ? task : "");
  line->done = done;
  line->total = total;
  if (!task && line->is_drawn) {
    fputs(ERASE_LINE, stderr);
    line->is_drawn = false;
    line->next_ms = 0;
  }
  draw_if_due(line);
}

static bool tick_and_poll(void *line) {
  draw_if_due(line);
  return signals_pending(NULL);
}

static bool can_overwrite_a_line(void) {
  const char *terminal = getenv("TERM");
  return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

Caller progress_caller(Context *cx, ProgressMode mode) {
  if (mode == PROGRESS_NEVER || (mode == PROGRESS_AUTO && !can_overwrite_a_line()))
    return (Caller){.wants_to_stop = signals_pending};
  Line *line = NEW(cx, Line);
  line->started_ms = now_ms();
  line->next_ms = line->started_ms + FIRST_AFTER_MS;
  return (Caller){show_progress, tick_and_poll, line};
}
