// Lists of strings: command lines, flags and names.
#pragma once

#include "base/context.h"

typedef VECTOR(const char *) Words;

#define ADD_WORDS(cx, words, ...) words_add(cx, words, (const char *const[]){__VA_ARGS__, NULL})
void words_add(Context *cx, Words *words, const char *const *null_ended);
void words_append(Context *cx, Words *words, Words more);
// Adds the words of an environment variable such as CFLAGS. Quotes and backslashes group and escape
// as in a shell, and nothing is expanded.
void words_add_from_environment(Context *cx, Words *words, const char *variable);
int words_find(Words words, const char *word); // -1 when absent
const char *words_join(Context *cx, Words words, const char *separator);
void words_sort(Words words);
// The pieces between any of the `separators`, empty ones too.
Words words_split(Context *cx, const char *text, const char *separators);
// The one that `typed` is probably a slip for, or NULL.
const char *words_guess(Words words, const char *typed);
// The position of `typed` among `choices`. Otherwise it fails with STATUS_BAD_USAGE, and a guess or
// else the whole list.
int words_choose(Context *cx, const char *what, Words choices, const char *typed);

bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);
