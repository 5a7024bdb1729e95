#include "base/text.h"

#include <string.h>

static char *text_extend(Text *text, size_t length) {
  if (text->length + length >= text->capacity) {
    const size_t capacity = 2 * (text->length + length) + 32;
    char *chars = pool_alloc(text->cx, (int64_t)capacity, 1);
    memcpy(chars, text_string(text), text->length);
    text->chars = chars;
    text->capacity = capacity;
  }
  text->length += length;
  text->chars[text->length] = '\0';
  return text->chars + text->length - length;
}

void text_append(Text *text, const char *chars, size_t length) {
  if (length) memcpy(text_extend(text, length), chars, length);
}

static void PRINTF_LIKE(2, 0) text_vprint(Text *text, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  const size_t length = (size_t)vsnprintf(NULL, 0, format, again);
  va_end(again);
  vsnprintf(text_extend(text, length), length + 1, format, arguments);
}

void text_print(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_vprint(text, format, arguments);
  va_end(arguments);
}

// The braces are read from the format, so that a name in the line cannot open a level.
void text_line(Text *text, const char *format, ...) {
  const size_t length = strlen(format);
  if (format[0] == '}' && text->indent > 0) text->indent--;
  if (length) text_print(text, "%*s", 2 * text->indent, "");
  va_list arguments;
  va_start(arguments, format);
  text_vprint(text, format, arguments);
  va_end(arguments);
  text_append(text, "\n", 1);
  if (length && format[length - 1] == '{') text->indent++;
}

// The length of the well-formed UTF-8 sequence of a printable character at `at`, or 0.
static size_t printable_length(const unsigned char *at) {
  if (at[0] < 0x80) return at[0] >= ' ' && at[0] != 0x7f;
  const size_t length = at[0] >= 0xf8   ? 0
                        : at[0] >= 0xf0 ? 4
                        : at[0] >= 0xe0 ? 3
                        : at[0] >= 0xc0 ? 2
                                        : 0;
  uint32_t code = at[0] & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3f);
  }
  static const uint32_t lowest[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < lowest[length] || code > 0x10ffff || surrogate || reorders ? 0 : length;
}

typedef struct {
  const char *delimiter;
  const char *backslashed; // characters that get a backslash before them
  const char *numbered;    // printable characters that are written as numbers all the same
  const char *number_prefix;
  bool octal;
} Quoting;

static const char *quote(Context *cx, const char *name, Quoting how) {
  Text out = text_new(cx);
  text_print(&out, "%s", how.delimiter);
  for (const unsigned char *at = (const unsigned char *)name; *at;) {
    const size_t length = strchr(how.numbered, *at) ? 0 : printable_length(at);
    if (length == 0) {
      text_print(&out, how.octal ? "%s%03o" : "%s%02x", how.number_prefix, *at++);
      continue;
    }
    if (strchr(how.backslashed, *at)) text_append(&out, "\\", 1);
    text_append(&out, (const char *)at, length);
    at += length;
  }
  text_print(&out, "%s", how.delimiter);
  return text_string(&out);
}

const char *quote_for_terminal(Context *cx, const char *name) {
  return quote(cx, name, (Quoting){"", "", "", "\\x"});
}

// A backslash, or the trigraph for one, would continue the comment onto the next line.
const char *quote_for_comment(Context *cx, const char *name) {
  return quote(cx, name, (Quoting){"", "", "\\?", "\\x"});
}

const char *quote_for_c(Context *cx, const char *name) {
  return quote(cx, name, (Quoting){"\"", "\"\\?", "", "\\", .octal = true});
}

const char *quote_as_unicode(Context *cx, const char *name) {
  Text out = text_new(cx);
  for (const unsigned char *at = (const unsigned char *)name; *at;) {
    const size_t length = *at < 0x80 ? 1 : printable_length(at);
    if (length)
      text_append(&out, (const char *)at, length);
    else
      text_print(&out, "%c%c", 0xc0 | *at >> 6, 0x80 | (*at & 0x3f));
    at += length ? length : 1;
  }
  return text_string(&out);
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Exporters' names differ at their ends, so a long one keeps its tail.
const char *identifier_from(Context *cx, const char *name) {
  enum { LONGEST = 40 };
  const size_t length = strlen(name);
  Text out = text_new(cx);
  bool gap = false;
  for (const char *at = name + (length > LONGEST ? length - LONGEST : 0); *at; at++) {
    if (!is_letter(*at) && !is_digit(*at)) {
      gap = out.length > 0;
      continue;
    }
    if (gap) text_append(&out, "_", 1);
    if (!out.length && is_digit(*at)) text_append(&out, "n", 1);
    text_append(&out, at, 1);
    gap = false;
  }
  return out.length ? out.chars : "unnamed";
}

struct TableEntry {
  const char *key;
  void *value;
  uint32_t hash;
  int last_suffix; // keeps table_claim linear when one name is claimed many times
};

static uint32_t hash_of(const char *key) {
  uint32_t hash = 2166136261U;
  for (; *key; key++) hash = (hash ^ (unsigned char)*key) * 16777619U;
  return hash ^ hash >> 15;
}

static struct TableEntry *table_find(const Table *table, const char *key, uint32_t hash) {
  for (uint32_t i = hash;; i++) {
    struct TableEntry *entry = &table->entries[i & (uint32_t)(table->capacity - 1)];
    if (!entry->key || (entry->hash == hash && strcmp(entry->key, key) == 0)) return entry;
  }
}

void *table_get(const Table *table, const char *key) {
  return table->count ? table_find(table, key, hash_of(key))->value : NULL;
}

static void table_grow(Context *cx, Table *table) {
  const Table old = *table;
  table->capacity = old.capacity ? 2 * old.capacity : 8;
  table->entries = NEW_ARRAY(cx, struct TableEntry, table->capacity);
  for (int i = 0; i < old.capacity; i++)
    if (old.entries[i].key)
      *table_find(table, old.entries[i].key, old.entries[i].hash) = old.entries[i];
}

void table_set(Context *cx, Table *table, const char *key, void *value) {
  if (2 * (table->count + 1) > table->capacity) table_grow(cx, table);
  const uint32_t hash = hash_of(key);
  struct TableEntry *entry = table_find(table, key, hash);
  if (!entry->key) {
    *entry = (struct TableEntry){.key = key, .hash = hash};
    table->count++;
  }
  entry->value = value;
}

const char *table_claim(Context *cx, Table *taken, const char *name, char separator) {
  const char *candidate = name;
  while (table_get(taken, candidate)) {
    const int suffix = ++table_find(taken, name, hash_of(name))->last_suffix;
    candidate = pool_format(cx, "%s%c%d", name, separator, suffix);
  }
  table_set(cx, taken, candidate, (void *)candidate);
  return candidate;
}
