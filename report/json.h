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

// Prints an object piece by piece, each on a line of its own and in ASCII, which no terminal acts
// on. So grep finds a whole row, and a plan of any size is never one tree in memory. Each call
// takes over its json_t.
typedef struct {
  Text *out;
  const char *between_fields; // a comma and a new line, unless the caller changes it
  bool has_rows;              // of the list that is open
} JsonLines;

JsonLines json_begin(json_t *first_fields, Text *out);
void json_print_fields(JsonLines *lines, json_t *fields);
void json_print_key(JsonLines *lines, const char *key); // the caller prints its value
void json_begin_list(JsonLines *lines, const char *key);
void json_print_row(JsonLines *lines, json_t *row);
void json_end_list(JsonLines *lines);
void json_end(JsonLines *lines);
