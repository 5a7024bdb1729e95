// Lists of strings.
#include "base/words.h"

#include "base/text.h"
#include "runtime/formats/spelling.h"

#include <ctype.h>
#include <stdlib.h>

void words_add(Context *cx, Words *words, const char *const *null_ended) {
  for (; *null_ended; null_ended++) PUSH(cx, words, *null_ended);
}

void words_append(Context *cx, Words *words, Words more) {
  for (int i = 0; i < more.count; i++) PUSH(cx, words, more.items[i]);
}

void words_add_from_environment(Context *cx, Words *words, const char *variable) {
  for (const char *at = getenv(variable); at && *at;) {
    if (isspace((unsigned char)*at)) {
      at++;
      continue;
    }
    Text word = text_new(cx);
    char quote = '\0';
    for (; *at && (quote || !isspace((unsigned char)*at)); at++) {
      if (*at == quote)
        quote = '\0';
      else if (!quote && (*at == '"' || *at == '\''))
        quote = *at;
      else
        text_append(&word, *at == '\\' && quote != '\'' && at[1] ? ++at : at, 1);
    }
    if (quote) fail(cx, "a quote in the environment variable %s is never closed", variable);
    PUSH(cx, words, text_string(&word));
  }
}

int words_find(Words words, const char *word) {
  for (int i = 0; i < words.count; i++)
    if (!strcmp(words.items[i], word)) return i;
  return -1;
}

const char *words_join(Context *cx, Words words, const char *separator) {
  Text text = text_new(cx);
  for (int i = 0; i < words.count; i++)
    text_print(&text, "%s%s", i ? separator : "", words.items[i]);
  return text_string(&text);
}

static int compare_words(const void *left, const void *right) {
  return strcmp(*(const char *const *)left, *(const char *const *)right);
}

void words_sort(Words words) {
  if (words.count)
    qsort((void *)words.items, (size_t)words.count, sizeof *words.items, compare_words);
}

Words words_split(Context *cx, const char *text, const char *separators) {
  Words parts = {0};
  for (;; text++) {
    size_t length = strcspn(text, separators);
    PUSH(cx, &parts, pool_format(cx, "%.*s", (int)length, text));
    text += length;
    if (!*text) return parts;
  }
}

const char *words_guess(Words words, const char *typed) {
  AcGuess guess = {.typed = typed};
  for (int i = 0; i < words.count; i++) ac_guess_consider(&guess, words.items[i]);
  return guess.best;
}

int words_choose(Context *cx, const char *what, Words choices, const char *typed) {
  enum { FEW_CHOICES = 3 };
  int found = words_find(choices, typed);
  if (found >= 0) return found;
  // Among a few choices a guess saves nothing, and misleads: 'gpu' is no slip for 'cpu'.
  const char *guess = choices.count > FEW_CHOICES ? words_guess(choices, typed) : NULL;
  const char *shown = quote_for_terminal(cx, typed);
  if (guess)
    fail_with(cx, STATUS_BAD_USAGE, "unknown %s '%s'; did you mean %s?", what, shown, guess);
  fail_with(cx, STATUS_BAD_USAGE, "unknown %s '%s'; the choices are %s", what, shown,
            words_join(cx, choices, ", "));
}

bool starts_with(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}

bool ends_with(const char *text, const char *suffix) {
  size_t length = strlen(text), tail = strlen(suffix);
  return length >= tail && !strcmp(text + length - tail, suffix);
}
