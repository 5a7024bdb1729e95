// Reads as much of JSON as a safetensors header has.
#include "runtime/formats/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

bool ac_json_take(AcJsonReader *json, const char *token) {
  while (json->at < json->end && *json->at && strchr(" \t\n\r", *json->at)) json->at++;
  const size_t length = strlen(token);
  if ((size_t)(json->end - json->at) < length || memcmp(json->at, token, length) != 0) return false;
  json->at += length;
  return true;
}

static bool expect(AcJsonReader *json, const char *token) {
  json->failed = json->failed || !ac_json_take(json, token);
  return !json->failed;
}

// The number of \uXXXX, or 0.
static uint32_t take_unit(AcJsonReader *json) {
  char digits[5] = {0};
  if (json->end - json->at < 6 || json->at[0] != '\\' || json->at[1] != 'u') return 0;
  memcpy(digits, json->at + 2, 4);
  json->at += 6;
  for (int i = 0; i < 4; i++)
    if (!isxdigit((unsigned char)digits[i])) return 0;
  return (uint32_t)strtoul(digits, NULL, 16);
}

// The character that an escape stands for, or 0.
static uint32_t take_escape(AcJsonReader *json) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = json->end - json->at > 1 ? strchr(letters, json->at[1]) : NULL;
  if (letter) {
    json->at += 2;
    return (uint32_t)meanings[letter - letters];
  }
  const uint32_t high = take_unit(json);
  if (high >> 11 != 0xd800 >> 11) return high;
  const uint32_t low = take_unit(json);
  const bool is_pair = high < 0xdc00 && low >> 10 == 0xdc00 >> 10;
  return is_pair ? 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff) : 0;
}

static char *put_utf8(char *out, uint32_t character) {
  const int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  *out++ = (char)((more ? 0xff80u >> more : 0) | character >> 6 * more);
  for (int i = more - 1; i >= 0; i--) *out++ = (char)(0x80 | (character >> 6 * i & 0x3f));
  return out;
}

const char *ac_json_take_string(AcJsonReader *json) {
  if (!expect(json, "\"")) return NULL;
  char *start = json->at, *out = start;
  while (json->at < json->end && (unsigned char)*json->at >= ' ') {
    if (*json->at == '"') {
      json->at++;
      *out = '\0';
      return start;
    }
    if (*json->at != '\\') {
      *out++ = *json->at++;
      continue;
    }
    const uint32_t character = take_escape(json);
    if (!character) break;
    out = put_utf8(out, character);
  }
  json->failed = true;
  return NULL;
}

bool ac_json_next_member(AcJsonReader *json, const char **key) {
  if (!*key && !expect(json, "{")) return false;
  if (ac_json_take(json, "}") || (*key && !expect(json, ","))) return false;
  *key = ac_json_take_string(json);
  return expect(json, ":");
}

static int64_t take_count(AcJsonReader *json) {
  ac_json_take(json, "");
  const char *start = json->at;
  int64_t count = 0;
  for (; json->at < json->end && isdigit((unsigned char)*json->at) && count < INT64_MAX / 10;
       json->at++)
    count = count * 10 + (*json->at - '0');
  json->failed |= json->at == start;
  return count;
}

int ac_json_take_counts(AcJsonReader *json, int64_t *out, int room) {
  int length = 0;
  expect(json, "[");
  for (; !json->failed && !ac_json_take(json, "]"); length++) {
    if (length) expect(json, ",");
    const int64_t count = take_count(json);
    if (length < room) out[length] = count;
  }
  return length;
}
