// How the importer's messages speak of the command line.
#pragma once

#include "base/words.h"

bool is_plain_in_flags(char character); // no shell splits or expands it
const char *flag_text(Context *cx, const char *flag, const char *name, const char *value); // quoted
_Noreturn void fail_unknown_name(Context *cx, const char *flag, const char *name, const char *kind,
                                 Words known);
