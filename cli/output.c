#include "cli/output.h"

#include "base/files.h"

void output_write(Context *cx, const char *path, const char *text) { file_replace(cx, path, text); }
