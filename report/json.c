#include "report/json.h"

#include <math.h>
#include <stdlib.h>

static _Noreturn void run_out(Context *cx) { fail(cx, "out of memory for the JSON"); }

json_t *json_name(Context *cx, const char *name) {
  return name ? json_string(quote_as_unicode(cx, name)) : json_null();
}

json_t *json_whole_number(double number) {
  return fabs(number) < (double)INT64_MAX ? json_integer(llrint(number)) : json_real(number);
}

void json_put(Context *cx, json_t *object, const char *key, json_t *value) {
  if (json_object_set_new(object, key, value)) run_out(cx);
}

void json_push(Context *cx, json_t *array, json_t *value) {
  if (json_array_append_new(array, value)) run_out(cx);
}

static void print_after(const char *lead, json_t *value, size_t flags, Text *out) {
  char *text = json_dumps(value, JSON_ENSURE_ASCII | flags);
  json_decref(value);
  if (!text) run_out(out->cx);
  text_print(out, "%s%s", lead, text);
  free(text);
}

JsonLines json_begin(json_t *first_fields, Text *out) {
  print_after("{", first_fields, JSON_EMBED, out);
  return (JsonLines){out, ",\n "};
}

void json_print_fields(JsonLines *lines, json_t *fields) {
  print_after(lines->between_fields, fields, JSON_EMBED, lines->out);
}

void json_print_key(JsonLines *lines, const char *key) {
  text_print(lines->out, "%s\"%s\": ", lines->between_fields, key);
}

void json_begin_list(JsonLines *lines, const char *key) {
  json_print_key(lines, key);
  text_print(lines->out, "[");
  lines->has_rows = false;
}

void json_print_row(JsonLines *lines, json_t *row) {
  print_after(lines->has_rows ? ",\n  " : "\n  ", row, 0, lines->out);
  lines->has_rows = true;
}

void json_end_list(JsonLines *lines) { text_print(lines->out, "]"); }

void json_end(JsonLines *lines) { text_print(lines->out, "}\n"); }
