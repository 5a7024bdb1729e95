// Writes a report where the command line says.
#pragma once

#include "base/context.h"

// "-" is standard output. A file is replaced only once its new text is whole.
void output_write(Context *cx, const char *path, const char *text);
