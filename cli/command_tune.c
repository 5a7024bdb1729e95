// `arenac tune`.
#include "base/files.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/signals.h"
#include "driver/driver.h"
#include "driver/tuning_file.h"

#include <string.h>
#include <unistd.h>

// Minutes of timing should not end in finding that the result has nowhere to go.
static void check_output(Context *cx, const Options *options, const char *path) {
  if (!path) fail_with(cx, STATUS_BAD_USAGE, "tune needs a file to write: -o FILE");
  if (!strcmp(path, "-")) return;
  options_protect_model(cx, options, path);
  if (path_exists(path) && !file_is_empty_or_starts_with(path, TUNING_MAGIC))
    fail(cx, "%s exists and is not a tuning file; name another file to write", path);
  if (!path_is_folder(path_parent(cx, path)) || access(path_parent(cx, path), W_OK))
    fail(cx, "cannot write in the folder %s", path_parent(cx, path));
}

int command_tune(Context *cx, const CommandLine *line) {
  check_output(cx, &line->options, line->output);
  FILE *verdicts = strcmp(line->output, "-") ? stdout : stderr;
  Tuned tuned;
  signals_hold(cx);
  context_require(cx, driver_tune(cx, &line->options, line->passed_on, verdicts, &tuned));
  output_write(cx, line->output, tuned.file);
  if (tuned.changes)
    fprintf(verdicts, "The tuned plan is %.2f times as fast, in an arena of %lld bytes.\n",
            tuned.speedup, (long long)tuned.arena_bytes);
  else
    fputs("Nothing was measurably faster, so the file holds the untuned plan.\n", verdicts);
  return STATUS_OK;
}
