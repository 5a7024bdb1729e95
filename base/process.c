// Starts and waits for children. Waiting polls, since a library owns neither SIGCHLD nor the other
// children of its process, and must notice a request to stop.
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

static const char *executable_at(Context *cx, const char *path) {
  if (access(path, X_OK) || path_is_folder(path)) return NULL;
  // Only the folder is resolved: some programs act on the name that they are called by.
  const char *folder = path_resolve(cx, path_parent(cx, path));
  return folder ? path_join(cx, folder, path_name(path)) : NULL;
}

const char *program_find(Context *cx, const char *name) {
  if (strchr(name, '/')) return executable_at(cx, name);
  const char *folders = getenv("PATH");
  const Words path = words_split(cx, folders ? folders : "/usr/local/bin:/usr/bin:/bin", ":");
  const char *found = NULL;
  for (int i = 0; !found && i < path.count; i++)
    found = executable_at(cx, *path.items[i] ? path_join(cx, path.items[i], name) : name);
  return found;
}

static void stop_if_running(void *resource) {
  const Process *process = resource;
  if (process->has_ended) return;
  kill(process->leads_group ? -process->pid : process->pid, SIGKILL);
  while (waitpid(process->pid, NULL, 0) < 0 && errno == EINTR) continue;
}

Process *process_adopt(Context *cx, pid_t child) {
  Process *process = NEW(cx, Process);
  process->pid = child;
  context_defer(cx, stop_if_running, process);
  return process;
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
  const int flags = O_WRONLY | O_CREAT | O_TRUNC;
  if (launch->output)
    posix_spawn_file_actions_addopen(actions, STDOUT_FILENO, launch->output, flags, 0666);
  if (launch->errors && launch->output && !strcmp(launch->errors, launch->output))
    posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, STDERR_FILENO);
  else if (launch->errors)
    posix_spawn_file_actions_addopen(actions, STDERR_FILENO, launch->errors, flags, 0666);
}

Process *process_start(Context *cx, const Launch *launch) {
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

  pid_t pid;
  int error = posix_spawn(&pid, launch->program, &actions, &attributes, arguments, environment);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error) fail(cx, "cannot start %s: %s", launch->program, strerror(error));
  Process *process = process_adopt(cx, pid);
  process->leads_group = launch->folder;
  return process;
}

static bool has_ended(Context *cx, Process *process) {
  int status;
  const pid_t pid = process->has_ended ? 0 : waitpid(process->pid, &status, WNOHANG);
  if (pid) process->has_ended = true; // after an error too, since the id may be another's
  if (pid < 0) fail(cx, "cannot wait for a process: %s", strerror(errno));
  if (pid) process->status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  return process->has_ended;
}

// The pauses grow with the wait, so that they add a 32nd to it at most, and barely disturb a child
// that is being timed.
int process_wait_for_any(Context *cx, Process *const *processes, int count) {
  enum { SHORTEST_MICROSECONDS = 500, LONGEST_MICROSECONDS = 50000 };
  for (int64_t pause = SHORTEST_MICROSECONDS;;
       pause = min_i64(pause + pause / 32, LONGEST_MICROSECONDS)) {
    context_stop_if_asked(cx);
    for (int i = 0; i < count; i++)
      if (has_ended(cx, processes[i])) return i;
    usleep((useconds_t)pause);
  }
}

int process_wait(Context *cx, Process *process) {
  process_wait_for_any(cx, &process, 1);
  return process->status;
}
