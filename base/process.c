// Starts and waits for children. Signals are held and then polled, and never handled, so that the
// clean-up after an interrupt is the same ordinary code as that after any other failure.
#define _GNU_SOURCE // NOLINT: for posix_spawn_file_actions_addchdir_np
#include "base/process.h"

#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ};

// One that is ignored, as under nohup, stays so.
static sigset_t held_signals(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  for (int i = 0; i < COUNT_OF(ending_signals); i++) {
    struct sigaction action;
    if (!sigaction(ending_signals[i], NULL, &action) && action.sa_handler != SIG_IGN)
      sigaddset(&set, ending_signals[i]);
  }
  return set;
}

static void restore_mask(void *mask) { sigprocmask(SIG_SETMASK, mask, NULL); }

void signals_hold(Context *cx) {
  signal(SIGCHLD, SIG_DFL); // if it were inherited as ignored, no child could be waited for
  sigset_t held = held_signals(), *before = NEW(cx, sigset_t);
  sigprocmask(SIG_BLOCK, &held, before);
  context_defer(cx, restore_mask, before);
}

bool signals_pending(void) {
  sigset_t pending;
  sigpending(&pending);
  for (int i = 0; i < COUNT_OF(ending_signals); i++)
    if (sigismember(&pending, ending_signals[i])) return true;
  return false;
}

void signals_check(Context *cx) {
  if (signals_pending()) fail(cx, "interrupted");
}

static const char *executable_at(Context *cx, const char *path) {
  if (access(path, X_OK) || path_is_folder(path)) return NULL;
  // Only the folder is resolved: some programs act on the name that they are called by.
  const char *folder = path_resolve(cx, path_parent(cx, path));
  return folder ? path_join(cx, folder, path_name(path)) : NULL;
}

const char *program_find(Context *cx, const char *name) {
  if (strchr(name, '/')) return executable_at(cx, name);
  const char *folders = getenv("PATH");
  for (const char *at = folders ? folders : "/usr/local/bin:/usr/bin:/bin";; at++) {
    int length = (int)strcspn(at, ":");
    const char *found =
        executable_at(cx, pool_format(cx, "%.*s%s%s", length, at, length ? "/" : "", name));
    at += length;
    if (found || !*at) return found;
  }
}

typedef struct {
  pid_t pid;
  bool leads_group;
} Child;

static void stop_if_running(void *resource) {
  const Child *child = resource;
  if (waitpid(child->pid, NULL, WNOHANG)) return; // it has ended, and the id may be another's now
  kill(child->leads_group ? -child->pid : child->pid, SIGKILL);
  waitpid(child->pid, NULL, 0);
}

static pid_t adopt(Context *cx, pid_t pid, bool leads_group) {
  context_defer(cx, stop_if_running, pool_copy(cx, &(Child){pid, leads_group}, 1, sizeof(Child)));
  return pid;
}

static char *const *null_ended(Context *cx, Words words) {
  Words copy = {0};
  words_append(cx, &copy, words);
  PUSH(cx, &copy, NULL);
  return (char *const *)copy.items;
}

static char *const *tool_environment(Context *cx) {
  Words variables = {0};
  for (char **variable = environ; *variable; variable++)
    if (!starts_with(*variable, "TMPDIR=")) PUSH(cx, &variables, *variable);
  PUSH(cx, &variables, "TMPDIR=.");
  return null_ended(cx, variables);
}

static void arrange_files(const Launch *launch, posix_spawn_file_actions_t *actions) {
  if (launch->folder) posix_spawn_file_actions_addchdir_np(actions, launch->folder);
  if (!launch->output) return;
  posix_spawn_file_actions_addopen(actions, STDOUT_FILENO, launch->output,
                                   O_WRONLY | O_CREAT | O_TRUNC, 0666);
  if (launch->folder) posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, STDERR_FILENO);
}

pid_t process_start(Context *cx, const Launch *launch) {
  char *const *arguments = null_ended(cx, launch->words);
  char *const *environment = launch->folder ? tool_environment(cx) : environ;
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | (launch->folder ? POSIX_SPAWN_SETPGROUP : 0));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  arrange_files(launch, &actions);

  fflush(NULL);
  pid_t pid;
  int error = posix_spawn(&pid, launch->program, &actions, &attributes, arguments, environment);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error) fail(cx, "cannot start %s: %s", launch->program, strerror(error));
  return adopt(cx, pid, launch->folder);
}

typedef struct {
  int (*work)(Context *, void *);
  void *argument;
  int status;
} Forked;

static void run_forked(Context *cx, void *argument) {
  Forked *forked = argument;
  forked->status = forked->work(cx, forked->argument);
}

pid_t process_fork(Context *cx, int (*work)(Context *, void *), void *argument) {
  fflush(NULL);
  pid_t pid = fork();
  if (pid < 0) fail(cx, "cannot start a process: %s", strerror(errno));
  if (pid) return adopt(cx, pid, false);

  sigset_t held = held_signals();
  sigprocmask(SIG_UNBLOCK, &held, NULL);
  Forked forked = {work, argument};
  Status status = context_try(cx, run_forked, &forked);
  if (status != STATUS_OK) fprintf(stderr, "error: %s\n", cx->message);
  fflush(NULL);
  _exit(status != STATUS_OK ? (int)status : forked.status); // the clean-up is the parent's
}

pid_t process_wait(Context *cx, int *out_status) {
  sigset_t held = held_signals();
  for (;;) {
    signals_check(cx);
    int status;
    pid_t pid = waitpid(-1, &status, WNOHANG);
    if (pid < 0) fail(cx, "cannot wait for a process: %s", strerror(errno));
    if (pid) {
      *out_status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
      return pid;
    }
    int arrived = sigwaitinfo(&held, NULL);
    if (arrived > 0 && arrived != SIGCHLD) raise(arrived); // so that it is pending again
  }
}
