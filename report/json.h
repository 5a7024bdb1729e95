// What the reports need beside Jansson itself.
#pragma once

#include "base/text.h"

#include <jansson.h>

enum { JSON_FORMAT = 1 }; // fields may be added to a format, but never changed or removed

// A string of any bytes, or null for NULL.
json_t *json_name(Context *cx, const char *name);
json_t *json_whole_number(double number); // rounded

// Each takes over `value`, and fails if Jansson has run out of memory.
void json_put(Context *cx, json_t *object, const char *key, json_t *value);
void json_push(Context *cx, json_t *array, json_t *value);
void json_print(json_t *value, bool indents, Text *out); // in ASCII, which no terminal acts on
