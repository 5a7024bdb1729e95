// Installing files on a file system that fails, and sweeping up after a process that was killed.
// The linker sends rename and linkat here.
#include "base/files.h"
#include "base/scratch.h"
#include "base/text.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
  int renames, first_to_fail, last_to_fail;
  bool has_no_links, kills;
} faults;

// NOLINTBEGIN(bugprone-reserved-identifier)
int __real_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to);
int __real_linkat(int from_folder, const char *from, int to_folder, const char *to, int flags);
int __wrap_linkat(int from_folder, const char *from, int to_folder, const char *to, int flags);

int __wrap_rename(const char *from, const char *to) {
  errno = EIO;
  faults.renames++;
  if (faults.renames < faults.first_to_fail || faults.renames > faults.last_to_fail)
    return __real_rename(from, to);
  if (faults.kills) raise(SIGKILL);
  return -1;
}

int __wrap_linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
  errno = EPERM;
  return faults.has_no_links ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}
// NOLINTEND(bugprone-reserved-identifier)

static Context *cx;
static void start(void) { cx = context_create(); }
static void finish(void) { context_destroy(cx); }
TestSuite(scratch, .init = start, .fini = finish);

static const char *const names[] = {"a", "new/folder/b", "c", "d"};
static bool seals;

static void install_new_files(Context *inner, void *folder) {
  const char *scratch = scratch_create(inner, folder);
  Moves moves = {0};
  for (int i = 0; i < COUNT_OF(names); i++) {
    PUSH(inner, &moves,
         (Move){path_join(inner, scratch, names[i]), path_join(inner, folder, names[i])});
    file_write(inner, moves.items[i].from, "N", 1);
  }
  moves.items[moves.count - 1].is_seal = seals;
  scratch_install(inner, scratch, moves);
}

static char *folder_of_old_files(void) {
  char *folder = pool_format(cx, "%s/out", scratch_create(cx, NULL));
  file_write(cx, path_join(cx, folder, "a"), "O", 1);
  file_write(cx, path_join(cx, folder, "c"), "O", 1);
  return folder;
}

// A letter for each file, and then all that the folder holds.
static const char *state_of(const char *folder) {
  Text state = text_new(cx);
  for (int i = 0; i < COUNT_OF(names); i++) {
    const char *text;
    size_t size;
    const bool exists = file_try_read(cx, path_join(cx, folder, names[i]), &text, &size);
    text_print(&state, "%s", exists ? text : "-");
  }
  text_print(&state, " %s", words_join(cx, folder_list(cx, folder), " "));
  return text_string(&state);
}

static void fail_each_rename_in_turn(bool has_no_links, int how_many) {
  for (int first = 1;; first++) {
    char *folder = folder_of_old_files();
    faults.renames = 0, faults.first_to_fail = first, faults.last_to_fail = first + how_many - 1;
    faults.has_no_links = has_no_links;
    if (context_try_apart(cx, install_new_files, folder) == STATUS_OK) {
      cr_expect_str_eq(state_of(folder), "NNNN a c d new");
      cr_expect_gt(first, COUNT_OF(names));
      return;
    }
    cr_expect(strstr(cx->message, strerror(EIO)), "%s", cx->message);
    if (has_no_links && strstr(cx->message, "put back"))
      cr_expect(how_many > 1 && !strchr(state_of(folder), 'N'), "%s", state_of(folder));
    else
      cr_expect_str_eq(state_of(folder), "O-O- a c");
  }
}

Test(scratch, one_failed_rename_changes_nothing) { fail_each_rename_in_turn(false, 1); }
Test(scratch, nor_do_many) { fail_each_rename_in_turn(false, 100); }
Test(scratch, nor_does_one_where_there_are_no_links) { fail_each_rename_in_turn(true, 1); }
Test(scratch, at_worst_old_files_are_missing) { fail_each_rename_in_turn(true, 100); }

static char *sealed_folder_that_fails_at(int rename_number) {
  char *folder = folder_of_old_files();
  file_write(cx, path_join(cx, folder, "d"), "O", 1);
  seals = true;
  faults.renames = 0, faults.first_to_fail = faults.last_to_fail = rename_number;
  return folder;
}

Test(scratch, a_seal_is_put_back_too) {
  for (int i = 1; i <= COUNT_OF(names) + 1; i++) {
    char *folder = sealed_folder_that_fails_at(i);
    cr_expect_eq(context_try_apart(cx, install_new_files, folder), STATUS_BAD_INPUT);
    cr_expect_str_eq(state_of(folder), "O-OO a c d");
  }
}

Test(scratch, a_kill_never_leaves_a_seal_on_a_mixture) {
  static const char *const states[] = {"O-OO", "O-O-", "N-O-", "NNO-", "NNN-", "NNNN"};
  faults.kills = true;
  for (int i = 0; i < COUNT_OF(states); i++) {
    char *folder = sealed_folder_that_fails_at(i + 1);
    const pid_t child = fork();
    if (!child) _exit((int)context_try_apart(cx, install_new_files, folder));
    cr_assert_eq(waitpid(child, NULL, 0), child);
    cr_expect(starts_with(state_of(folder), states[i]), "%s", state_of(folder));
  }
}

Test(scratch, a_folder_in_the_way_is_not_replaced) {
  char *folder = folder_of_old_files();
  file_write(cx, path_join(cx, folder, "d/mine"), "", 0);
  cr_expect_eq(context_try_apart(cx, install_new_files, folder), STATUS_BAD_INPUT);
  cr_expect_str_eq(state_of(folder), "O-O- a c d");
  cr_expect(path_exists(path_join(cx, folder, "d/mine")));
}

Test(scratch, a_sweep_takes_only_what_a_dead_process_made) {
  const char *parent = folder_of_old_files(), *in_use = scratch_create(cx, parent);
  const char *users = path_join(cx, parent, ".arenac-config/settings");
  file_write(cx, users, "", 0);
  const int before = folder_list(cx, parent).count;
  const pid_t child = fork();
  if (!child) {
    const char *scratch = scratch_create(cx, parent);
    file_write(cx, path_join(cx, scratch, "deep/er/file"), "", 0);
    if (!symlink(parent, path_join(cx, scratch, "link"))) raise(SIGKILL);
    _exit(1);
  }
  int status;
  cr_assert(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
  cr_assert_eq(folder_list(cx, parent).count, before + 1);
  scratch_sweep(cx, parent);
  cr_expect_eq(folder_list(cx, parent).count, before);
  cr_expect(path_exists(in_use) && path_exists(users));
}
