// The command line's small parts: sizes, words from the environment, guesses and the cache.
#include "base/files.h"
#include "base/scratch.h"
#include "cli/option_table.h"
#include "driver/cache.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <utime.h>

static Context *cx;
static void start(void) { cx = context_create(); }
static void finish(void) { context_destroy(cx); }
TestSuite(cli, .init = start, .fini = finish);

static void parse_size(Context *context, void *text) { option_parse_size(context, "--size", text); }

Test(cli, sizes_are_exact_in_any_letter_case) {
  cr_expect_eq(option_parse_size(cx, "", "0"), 0);
  cr_expect_eq(option_parse_size(cx, "", "9223372036854775807"), INT64_MAX);
  cr_expect_eq(option_parse_size(cx, "", "512kib"), 524288);
  cr_expect_eq(option_parse_size(cx, "", "1.5GiB"), 1610612736);
  cr_expect_eq(option_parse_size(cx, "", "4.35 mb"), 4350000);
  cr_expect_eq(option_parse_size(cx, "", "2KB"), 2000);
  char *const bad[] = {
      "", "-1", "1.5", "MiB", "1M", "1e6", "1.2.3MB", "9223372036854775808", "9000000000GiB"};
  for (int i = 0; i < COUNT_OF(bad); i++)
    cr_expect_eq(context_try(cx, parse_size, bad[i]), STATUS_BAD_USAGE, "%s", bad[i]);
}

Test(cli, variables_split_as_in_a_shell_but_expand_nothing) {
  setenv("WORDS", "  -O2\t-I'a b' \"c'd\" e\\ f '' $HOME ", 1);
  Words words = {0};
  words_add_from_environment(cx, &words, "WORDS");
  cr_assert_str_eq(words_join(cx, words, "|"), "-O2|-Ia b|c'd|e f||$HOME");
}

Test(cli, guesses_are_near_or_absent) {
  Words words = {0};
  ADD_WORDS(cx, &words, "lstm", "gru", "batchnorm", "--threads", "--target");
  cr_expect_str_eq(words_guess(words, "ltsm"), "lstm");
  cr_expect_str_eq(words_guess(words, "batch_norms"), "batchnorm");
  cr_expect_str_eq(words_guess(words, "--thr"), "--threads");
  cr_expect_null(words_guess(words, "attention"));
}

Test(cli, the_cache_drops_what_was_used_longest_ago_and_what_is_damaged) {
  const char *scratch = scratch_create(cx, NULL), *cache = path_join(cx, scratch, "a/cache");
  const char *object = path_join(cx, scratch, "object");
  static const char bytes[92] = "code";
  file_write(cx, object, bytes, sizeof bytes);
  for (uint64_t key = 0; key < 3; key++) cache_store(cx, cache, key, object);
  Words entries = folder_list(cx, cache);
  cr_assert_eq(entries.count, 3);
  for (int i = 0; i < entries.count; i++)
    utime(path_join(cx, cache, entries.items[i]), &(struct utimbuf){i, i});

  cr_assert(cache_fetch(cx, cache, 0, object));
  cache_trim(cx, cache, 250);
  cr_expect(cache_fetch(cx, cache, 0, object));
  cr_expect_not(cache_fetch(cx, cache, 1, object));
  cr_expect(cache_fetch(cx, cache, 2, object));
  file_write(cx, path_join(cx, cache, entries.items[2]), bytes, sizeof bytes);
  cr_expect_not(cache_fetch(cx, cache, 2, object));
}
