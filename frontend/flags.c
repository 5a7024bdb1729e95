#include "frontend/flags.h"

#include "base/text.h"

#include <string.h>

static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:+-";

bool is_plain_in_flags(char character) { return character && strchr(plain, character); }

const char *flag_text(Context *cx, const char *flag, const char *name, const char *value) {
  const char *quote = name[strspn(name, plain)] ? "'" : "";
  return pool_format(cx, "%s %s%s=%s%s", flag, quote, quote_for_terminal(cx, name), value, quote);
}

_Noreturn void fail_unknown_name(Context *cx, const char *flag, const char *name, const char *kind,
                                 Words known) {
  Text list = text_new(cx);
  for (int i = 0; i < known.count; i++)
    text_print(&list, "%s'%s'", i ? ", " : "", quote_for_terminal(cx, known.items[i]));
  cx->place = NULL;
  fail(cx, "%s: the model has no %s called '%s'; it has %s", flag, kind,
       quote_for_terminal(cx, name), known.count ? text_string(&list) : "none");
}
