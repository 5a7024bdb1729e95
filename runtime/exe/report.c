// Names, sizes and JSON as text.
#include "runtime/exe/report.h"

#include <inttypes.h>
#include <math.h>

static bool is_control(unsigned char byte) { return byte < ' ' || byte == 0x7f; }

void ac_print_name(FILE *out, const char *name) {
  for (const unsigned char *at = (const unsigned char *)name; *at; at++)
    fprintf(out, is_control(*at) ? "\\x%02x" : "%c", *at);
}

AcLabel ac_label_name(const char *name) {
  AcLabel label = {0};
  size_t length = 0;
  const unsigned char *at = (const unsigned char *)name;
  for (; *at && length + sizeof "\\xNN..." <= sizeof label.chars; at++)
    length += (size_t)snprintf(label.chars + length, sizeof "\\xNN",
                               is_control(*at) ? "\\x%02x" : "%c", *at);
  if (*at) snprintf(label.chars + length, sizeof "...", "...");
  return label;
}

AcLabel ac_label_size(int64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  double amount = (double)bytes;
  int unit = 0;
  for (; unit < 4 && fabs(amount) >= 1024; unit++) amount /= 1024;
  AcLabel label;
  snprintf(label.chars, sizeof label.chars, "%.*f %s", unit ? 2 : 0, amount, units[unit]);
  return label;
}

static void begin_value(AcJson *json, const char *key) {
  if (json->needs_comma) fputs(", ", stdout);
  if (key) printf("\"%s\": ", key);
  json->needs_comma = true;
}

void ac_json_open(AcJson *json, const char *key, char bracket) {
  begin_value(json, key);
  putchar(bracket);
  json->needs_comma = false;
}

void ac_json_close(AcJson *json, char bracket) {
  putchar(bracket);
  json->needs_comma = true;
}

void ac_json_integer(AcJson *json, const char *key, int64_t value) {
  begin_value(json, key);
  printf("%" PRId64, value);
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
    printf("%.9g", value);
  else
    fputs("null", stdout);
}

void ac_json_bool(AcJson *json, const char *key, bool value) {
  begin_value(json, key);
  fputs(value ? "true" : "false", stdout);
}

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

void ac_print_json_string(FILE *out, const char *value) {
  fputc('"', out);
  for (const unsigned char *at = (const unsigned char *)value; *at;) {
    int length = character_length(at);
    if (length)
      fwrite(at, 1, (size_t)length, out);
    else if (is_control(*at) || *at >= 0x80)
      fprintf(out, "\\u%04x", *at);
    else
      fprintf(out, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    at += length ? length : 1;
  }
  fputc('"', out);
}

void ac_json_string(AcJson *json, const char *key, const char *value) {
  begin_value(json, key);
  if (value)
    ac_print_json_string(stdout, value);
  else
    fputs("null", stdout);
}
