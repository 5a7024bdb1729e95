// An entry is a file named for its key, which holds an object and then that object's checksum.
// Entries appear by renaming and are used by copying, so any number of compilers can share them
// without a lock.
#include "driver/cache.h"

#include "base/files.h"
#include "base/scratch.h"
#include "runtime/formats/weights_format.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#define ENTRY_PREFIX "v1-"

const char *cache_folder(Context *cx) {
  const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  if (base && base[0] == '/') return path_join(cx, base, "arenac/objects");
  return home && home[0] == '/' ? path_join(cx, home, ".cache/arenac/objects") : NULL;
}

static const char *entry_path(Context *cx, const char *folder, uint64_t key) {
  return pool_format(cx, "%s/" ENTRY_PREFIX "%016" PRIx64, folder, key);
}

bool cache_fetch(Context *cx, const char *folder, uint64_t key, const char *path) {
  if (!folder) return false;
  const char *entry = entry_path(cx, folder, key), *bytes;
  size_t size;
  uint64_t checksum;
  if (!file_try_read(cx, entry, &bytes, &size) || size < sizeof checksum) return false;
  size -= sizeof checksum;
  memcpy(&checksum, bytes + size, sizeof checksum);
  utimensat(AT_FDCWD, entry, NULL, 0);
  return checksum == ac_checksum(bytes, size) && file_try_write(cx, path, bytes, size);
}

void cache_store(Context *cx, const char *folder, uint64_t key, const char *path) {
  const char *bytes;
  size_t size;
  if (!folder || !file_try_read(cx, path, &bytes, &size)) return;
  uint64_t checksum = ac_checksum(bytes, size);
  char *sealed = pool_alloc(cx, (int64_t)(size + sizeof checksum), 1);
  memcpy(sealed, bytes, size);
  memcpy(sealed + size, &checksum, sizeof checksum);
  const char *entry = entry_path(cx, folder, key);
  path_create_parents(cx, entry);
  scratch_replace_file(cx, entry, sealed, size + sizeof checksum);
}

typedef struct {
  const char *path;
  int64_t size, used;
} Entry;

static int compare_newest_first(const void *a, const void *b) {
  const Entry *x = a, *y = b;
  return x->used != y->used ? (x->used < y->used ? 1 : -1) : strcmp(x->path, y->path);
}

void cache_trim(Context *cx, const char *folder, int64_t limit_bytes) {
  if (!folder) return;
  Words names = folder_list(cx, folder);
  Entry *entries = NEW_ARRAY(cx, Entry, names.count);
  int count = 0;
  for (int i = 0; i < names.count; i++) {
    const char *path = path_join(cx, folder, names.items[i]);
    struct stat status;
    if (starts_with(names.items[i], ENTRY_PREFIX) && !stat(path, &status))
      entries[count++] = (Entry){path, status.st_size, status.st_mtime};
  }
  qsort(entries, (size_t)count, sizeof *entries, compare_newest_first);
  int64_t total = 0;
  for (int i = 0; i < count; i++) {
    total += entries[i].size;
    if (total > limit_bytes) remove(entries[i].path);
  }
}
