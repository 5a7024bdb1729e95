// A scratch folder holds a claim: a file that its maker locks, and only then fills. The system
// drops the lock however the maker ends, so a claim that is filled and free shows an abandoned
// folder. A folder without one may be anybody's, and is left alone.
//
// No system call replaces several files at once. So an installation keeps each old file under a
// second name in the scratch folder, and puts them all back if one move fails.
#include "base/scratch.h"

#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX ".arenac-"
#define TEMPLATE PREFIX "XXXXXX"
#define CLAIM PREFIX "claim"

// Folders

typedef struct {
  const char *folder, *claim;
  int lock;
} Scratch;

static int remove_unless_claim(const char *path, const struct stat *status, int kind,
                               struct FTW *walk) {
  (void)status, (void)kind;
  const bool is_claim = walk->level == 1 && !strcmp(path + walk->base, CLAIM);
  if (walk->level > 0 && !is_claim) return remove(path);
  return 0;
}

// The claim goes last, so that a removal that is cut short is finished by a later sweep.
static void remove_scratch(void *resource) {
  enum { OPEN_FOLDERS = 16 };
  const Scratch *scratch = resource;
  const bool is_emptied =
      !nftw(scratch->folder, remove_unless_claim, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
  if (scratch->lock >= 0) close(scratch->lock); // NFS cannot remove the folder of an open file
  if (!is_emptied) return;
  unlink(scratch->claim);
  rmdir(scratch->folder);
}

bool scratch_has_name(const char *name) {
  return starts_with(name, PREFIX) && strlen(name) == strlen(TEMPLATE);
}

static void remove_if_abandoned(Context *cx, const char *folder) {
  struct stat status;
  if (lstat(folder, &status) || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) return;
  Scratch scratch = {folder, path_join(cx, folder, CLAIM)};
  if (lstat(scratch.claim, &status) || !S_ISREG(status.st_mode) || !status.st_size) return;
  scratch.lock = open(scratch.claim, O_RDWR | O_CLOEXEC);
  if (scratch.lock < 0) return;
  if (flock(scratch.lock, LOCK_EX | LOCK_NB))
    close(scratch.lock);
  else
    remove_scratch(&scratch);
}

void scratch_sweep(Context *cx, const char *parent) {
  const Words names = folder_list(cx, parent);
  for (int i = 0; i < names.count; i++)
    if (scratch_has_name(names.items[i]))
      remove_if_abandoned(cx, path_join(cx, parent, names.items[i]));
}

const char *scratch_create(Context *cx, const char *parent) {
  if (!parent) parent = getenv("TMPDIR");
  if (!parent || !*parent) parent = "/tmp";
  scratch_sweep(cx, parent);
  const char *resolved = path_resolve(cx, parent);
  const char *folder = resolved ? mkdtemp((char *)path_join(cx, resolved, TEMPLATE)) : NULL;
  if (!folder) fail(cx, "cannot write in the folder %s: %s", parent, strerror(errno));

  Scratch *scratch = NEW(cx, Scratch);
  *scratch = (Scratch){folder, path_join(cx, folder, CLAIM)};
  scratch->lock = open(scratch->claim, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  context_defer(cx, remove_scratch, scratch);
  // Where the file system has no locks, the claim stays empty.
  if (!flock(scratch->lock, LOCK_EX | LOCK_NB)) file_try_write_at(scratch->lock, 0, "\n", 1);
  return folder;
}

// Installing

typedef struct {
  Move move;
  const char *old; // the second name of what is replaced; NULL if there was nothing
  bool is_changed; // whether `move.to` has stopped being what it was
} Change;

// A seal is moved aside, as is any old file where the file system has no hard links.
static bool keep_old(Change *change, const char *second_name) {
  const char *path = change->move.to;
  struct stat status;
  if (lstat(path, &status)) return errno == ENOENT;
  if (S_ISDIR(status.st_mode)) {
    errno = EISDIR;
    return false;
  }
  change->old = second_name;
  if (!change->move.is_seal && !linkat(AT_FDCWD, path, AT_FDCWD, second_name, 0)) return true;
  return change->is_changed = !rename(path, second_name);
}

static bool apply(Change *change, const char *second_name) {
  if (!keep_old(change, second_name) || rename(change->move.from, change->move.to)) return false;
  return change->is_changed = true;
}

// Returns the one that failed, or NULL.
static const Change *apply_all(Change *changes, Words second_names) {
  const int last = second_names.count - 1;
  if (changes[last].move.is_seal && !keep_old(&changes[last], second_names.items[last]))
    return &changes[last];
  for (int i = 0; i <= last; i++)
    if (!apply(&changes[i], second_names.items[i])) return &changes[i];
  return NULL;
}

// Whatever made one rename fail may fail the next, so a link is tried too. At worst the file is
// missing, and never new among old ones.
static bool undo(const Change *change) {
  const char *path = change->move.to;
  if (!change->is_changed || (change->old && !rename(change->old, path))) return true;
  const bool is_removed = !unlink(path);
  return change->old ? !linkat(AT_FDCWD, change->old, AT_FDCWD, path, 0) : is_removed;
}

// Two installations in one folder take turns. A lock that lasts is not another's, but the user's.
static int take_turn(const char *folder) {
  enum { TRIES = 200, PAUSE_MICROSECONDS = 10000 };
  const int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  for (int i = 0; i < TRIES && flock(lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK; i++)
    usleep(PAUSE_MICROSECONDS);
  return lock;
}

void scratch_install(Context *cx, const char *scratch, Moves moves) {
  Change *changes = NEW_ARRAY(cx, Change, moves.count);
  Words created = {0}, second_names = {0};
  for (int i = 0; i < moves.count; i++) {
    changes[i].move = moves.items[i];
    words_append(cx, &created, path_create_parents(cx, moves.items[i].to));
    PUSH(cx, &second_names, pool_format(cx, "%s/.old-%d", scratch, i));
  }
  const int turn = take_turn(path_parent(cx, moves.items[0].to));
  const Change *failed = apply_all(changes, second_names);
  const int error = errno;
  const char *lost = NULL;
  for (int i = 0; failed && i < moves.count; i++) // so that a seal returns last
    if (!undo(&changes[i])) lost = changes[i].move.to;
  if (turn >= 0) close(turn);
  if (!failed) return;

  for (int i = created.count - 1; i >= 0; i--) rmdir(created.items[i]);
  fail(cx, "cannot write %s: %s%s", failed->move.to, strerror(error),
       lost ? pool_format(cx, "; nor could %s be put back as it was", lost) : "");
}

typedef struct {
  const char *path;
  const void *bytes;
  size_t size;
} Replacement;

static void replace_file(Context *cx, void *argument) {
  const Replacement *job = argument;
  const char *resolved = path_resolve(cx, job->path), *path = resolved ? resolved : job->path;
  const char *staged = path_join(cx, scratch_create(cx, path_parent(cx, path)), "new");
  if (!file_try_write(cx, staged, job->bytes, job->size) || rename(staged, path))
    fail(cx, "cannot write %s: %s", path, strerror(errno));
}

Status scratch_replace_file(Context *cx, const char *path, const void *bytes, size_t size) {
  return context_try_apart(cx, replace_file, &(Replacement){path, bytes, size});
}
