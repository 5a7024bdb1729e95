#include "cli/output.h"

#include "base/scratch.h"
#include "cli/signals.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
  const char *path, *text;
} Output;

static bool is_stream(const char *path) {
  struct stat status;
  if (!stat(path, &status) && !S_ISREG(status.st_mode)) return true;
  return starts_with(path, "/dev/") && !starts_with(path, "/dev/shm/"); // as /dev/stdout may be
}

static void write_to_stream(Context *cx, const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  const bool written = file && fputs(text, file) != EOF;
  if (!file || fclose(file) || !written) fail(cx, "cannot write %s: %s", path, strerror(errno));
}

static void replace_undisturbed(Context *cx, void *argument) {
  const Output *output = argument;
  signals_hold(cx);
  context_require(cx, scratch_replace_file(cx, output->path, output->text, strlen(output->text)));
}

void output_write(Context *cx, const char *path, const char *text) {
  if (!strcmp(path, "-"))
    fputs(text, stdout);
  else if (is_stream(path))
    write_to_stream(cx, path, text);
  else
    context_require(cx, context_try_apart(cx, replace_undisturbed, &(Output){path, text}));
}
