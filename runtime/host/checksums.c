// Checks blocks of the weights file against the sums at its end, and those against the code.
#include "runtime/formats/weights_format.h"
#include "runtime/host/host.h"

static const char damaged[] = "the file is damaged: its checksum does not match";

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Adds the file's bytes up to `end`, through a window of stack unless they are held.
static const char *add_bytes(AcHost *host, AcChecksum *sum, int64_t at, int64_t end, AcHeld held) {
  _Alignas(64) char window[AC_STRETCH_BYTES];
  for (int64_t size; at < end; at += size) {
    const int64_t into_held = at - held.offset;
    if (into_held >= 0 && into_held < held.size) {
      size = least(end - at, held.size - into_held);
      ac_checksum_add(sum, (const char *)held.bytes + into_held, (size_t)size);
      continue;
    }
    size = least(least(end, into_held < 0 ? held.offset : end) - at, sizeof window);
    const char *cause = host->fetch(host, AC_WEIGHTS_START + at, window, size);
    if (cause) return cause;
    ac_checksum_add(sum, window, (size_t)size);
  }
  return NULL;
}

const char *ac_checksums_check_list(AcHost *host) {
  const int64_t stored = ac_stored_bytes(host->model);
  AcChecksum sum = {0};
  const char *cause = add_bytes(host, &sum, stored, stored + ac_sums_bytes(stored), (AcHeld){0});
  return cause ? cause : ac_checksum_result(sum) == host->model->weight_checksum ? NULL : damaged;
}

// Two threads may check the same block at once, which does no harm.
static bool is_checked(const AcHost *host, int64_t block) {
  return host->checked_blocks && __atomic_load_n(&host->checked_blocks[block], __ATOMIC_RELAXED);
}

const char *ac_checksums_check(AcHost *host, int64_t offset, int64_t size, AcHeld held) {
  enum { BATCH = 8 };
  const int64_t stored = ac_stored_bytes(host->model);
  const int64_t end = size ? ac_block_count(offset + size) : 0;
  uint64_t sums[BATCH];
  for (int64_t block = offset / AC_WEIGHTS_BLOCK, first = 0, count = 0; block < end; block++) {
    if (is_checked(host, block)) continue;
    const char *cause = NULL;
    if (block >= first + count) {
      first = block;
      count = least(end - block, BATCH);
      cause = host->fetch(host, AC_WEIGHTS_START + stored + first * (int64_t)sizeof *sums, sums,
                          count * (int64_t)sizeof *sums);
    }
    AcChecksum sum = {0};
    const int64_t start = block * AC_WEIGHTS_BLOCK;
    if (!cause) cause = add_bytes(host, &sum, start, least(start + AC_WEIGHTS_BLOCK, stored), held);
    if (cause) return cause;
    if (ac_checksum_result(sum) != sums[block - first]) return damaged;
    if (host->checked_blocks)
      __atomic_store_n(&host->checked_blocks[block], true, __ATOMIC_RELAXED);
  }
  return NULL;
}
