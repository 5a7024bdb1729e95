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

void json_print(json_t *value, bool indents, Text *out) {
  char *text = json_dumps(value, JSON_ENSURE_ASCII | (indents ? JSON_INDENT(1) : JSON_COMPACT));
  json_decref(value);
  if (!text) run_out(out->cx);
  text_print(out, "%s\n", text);
  free(text);
}
