// Writes JSON. A byte that is no part of a UTF-8 character stands for the character of its number.
#include "runtime/formats/json.h"

#include <inttypes.h>
#include <math.h>

// The length of the well-formed UTF-8 character of several bytes that starts at `at`, or 0.
static int character_length(const unsigned char *at) {
  int length = at[0] > 0xf4 ? 0 : at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : at[0] >= 0xc2 ? 2 : 0;
  // These bounds shut out overlong forms, surrogates, and what lies past U+10FFFF.
  int low = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
  int high = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
  for (int i = 1; i < length; i++, low = 0x80, high = 0xbf)
    if (at[i] < low || at[i] > high) return 0;
  return length;
}

static void print_json_string(FILE *out, const char *value) {
  fputc('"', out);
  for (const unsigned char *at = (const unsigned char *)value; *at;) {
    int length = character_length(at);
    if (length)
      fwrite(at, 1, (size_t)length, out);
    else if (*at < ' ' || *at >= 0x7f)
      fprintf(out, "\\u%04x", *at);
    else
      fprintf(out, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    at += length ? length : 1;
  }
  fputc('"', out);
}

static int next_character(const unsigned char **at) {
  const int length = character_length(*at);
  int character = *(*at)++ & (length ? 0x7f >> length : 0xff);
  for (int i = 1; i < length; i++) character = character << 6 | (*(*at)++ & 0x3f);
  return character;
}

int ac_json_compare(const char *a, const char *b) {
  const unsigned char *x = (const unsigned char *)a, *y = (const unsigned char *)b;
  for (;;) {
    const int first = next_character(&x), second = next_character(&y);
    if (first != second || !first) return first - second;
  }
}

static void begin_value(AcJson *json, const char *key) {
  if (json->needs_comma) fputs(", ", json->out);
  if (key) {
    print_json_string(json->out, key);
    fputs(": ", json->out);
  }
  json->needs_comma = true;
}

void ac_json_open(AcJson *json, const char *key, char bracket) {
  begin_value(json, key);
  fputc(bracket, json->out);
  json->needs_comma = false;
}

void ac_json_close(AcJson *json, char bracket) {
  fputc(bracket, json->out);
  json->needs_comma = true;
}

void ac_json_integer(AcJson *json, const char *key, int64_t value) {
  begin_value(json, key);
  fprintf(json->out, "%" PRId64, value);
}

void ac_json_count(AcJson *json, const char *key, int64_t value) {
  if (value < 0)
    ac_json_string(json, key, NULL);
  else
    ac_json_integer(json, key, value);
}

void ac_json_number(AcJson *json, const char *key, double value) {
  begin_value(json, key);
  if (isfinite(value))
    fprintf(json->out, "%.9g", value);
  else
    fputs("null", json->out);
}

void ac_json_thousandths(AcJson *json, const char *key, int64_t value) {
  begin_value(json, key);
  fprintf(json->out, "%.3f", (double)value / 1e3);
}

void ac_json_bool(AcJson *json, const char *key, bool value) {
  begin_value(json, key);
  fputs(value ? "true" : "false", json->out);
}

void ac_json_string(AcJson *json, const char *key, const char *value) {
  begin_value(json, key);
  if (value)
    print_json_string(json->out, value);
  else
    fputs("null", json->out);
}
