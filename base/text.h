// Growing strings, a map keyed by strings, and the ways to quote a model's names, which may hold
// any bytes and must stay text wherever they go.
#pragma once

#include "base/context.h"

typedef struct {
  Context *cx;
  char *chars;
  size_t length, capacity;
  int indent; // levels of two spaces, put before each text_line
} Text;

static inline Text text_new(Context *cx) { return (Text){.cx = cx}; }
static inline const char *text_string(const Text *text) { return text->chars ? text->chars : ""; }
void text_append(Text *text, const char *chars, size_t length);
void text_print(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
// One indented line. A leading '}' closes a level and a trailing '{' opens one.
void text_line(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);

const char *quote_for_terminal(Context *cx, const char *name); // control bytes as \xNN; no quotes
const char *quote_for_comment(Context *cx, const char *name);  // safe after "//" in C; no quotes
const char *quote_for_c(Context *cx, const char *name);        // a string literal
const char *identifier_from(Context *cx, const char *name);    // short, and not unique
// Always valid UTF-8: a byte that is no part of a printable character becomes the character with
// its number.
const char *quote_as_unicode(Context *cx, const char *name);

// The zero value is empty. Keys are borrowed.
typedef struct {
  struct TableEntry *entries;
  int count, capacity;
} Table;

void *table_get(const Table *table, const char *key); // NULL when absent
void table_set(Context *cx, Table *table, const char *key, void *value);
// `name`, or the first of name.1, name.2, ... that `taken` lacks. The result is added to `taken`.
const char *table_claim(Context *cx, Table *taken, const char *name, char separator);
