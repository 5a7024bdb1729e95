// JSON, for the executable's reports and the headers of safetensors files.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

// It is written as it is made. `key` is NULL inside a list and for the outermost object.
typedef struct {
  FILE *out;
  bool needs_comma;
} AcJson;

void ac_json_open(AcJson *json, const char *key, char bracket);
void ac_json_close(AcJson *json, char bracket);
void ac_json_integer(AcJson *json, const char *key, int64_t value);
void ac_json_count(AcJson *json, const char *key, int64_t value); // null when negative
void ac_json_number(AcJson *json, const char *key, double value); // null unless finite
void ac_json_thousandths(AcJson *json, const char *key, int64_t value);
void ac_json_bool(AcJson *json, const char *key, bool value);
void ac_json_string(AcJson *json, const char *key, const char *value); // null for NULL

// Orders strings as they would be read back.
int ac_json_compare(const char *a, const char *b);

// It starts with `at` and `end` alone. Strings are decoded where they lie.
typedef struct {
  char *at, *end;
  bool failed;
} AcJsonReader;

bool ac_json_take(AcJsonReader *json, const char *token); // if it comes next, after any space
// Goes to the value of an object's next member. `*key` is NULL before the object is entered.
bool ac_json_next_member(AcJsonReader *json, const char **key);
const char *ac_json_take_string(AcJsonReader *json); // NULL on failure, as if it holds a zero
// Returns the length of a list of whole numbers, of which it keeps as many as there is room for.
int ac_json_take_counts(AcJsonReader *json, int64_t *out, int room);
