// Writing results: names that may hold any bytes, sizes, and the one object of --json.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
  char chars[256];
} AcLabel;

void ac_print_name(FILE *out, const char *name); // with control bytes as \xNN
AcLabel ac_label_name(const char *name);         // the same for a message, cut short if long
AcLabel ac_label_size(int64_t bytes);            // "3.06 MiB"
void ac_print_json_string(FILE *out, const char *value);

// JSON goes to standard output as it is made. `key` is NULL inside a list and for the outermost
// object. The zero value has written nothing.
typedef struct {
  bool needs_comma;
} AcJson;

void ac_json_open(AcJson *json, const char *key, char bracket);
void ac_json_close(AcJson *json, char bracket);
void ac_json_integer(AcJson *json, const char *key, int64_t value);
void ac_json_count(AcJson *json, const char *key, int64_t value); // null when negative
void ac_json_number(AcJson *json, const char *key, double value); // null unless finite
void ac_json_bool(AcJson *json, const char *key, bool value);
void ac_json_string(AcJson *json, const char *key, const char *value); // null for NULL
