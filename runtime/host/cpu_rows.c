// The rows of an embedding table, by the cheapest way that keeps the table out of memory:
//
//   copied    from one that is resident anyway
//   mapped    a window of the file at a time, where a run reads many rows of each
//   read      one system call for each row, or for each run of neighbours
#include "runtime/cpu/rows.h"
#include "runtime/host/host.h"

#include <string.h>

// Mapping a window in small pages costs about as much as reading so many rows. Each window takes a
// pass over the indices.
enum { ROWS_FOR_A_WINDOW = 64, MOST_WINDOWS = 1024 };

typedef struct {
  AcHost *host;
  const AcRowLoad *load;
  int64_t offset; // of the table
  const void *indices;
} Lookup;

static int64_t row_offset(const Lookup *l, int64_t i) {
  const AcRowLoad *load = l->load;
  return l->offset + load->row_bytes * ac_checked_index(&l->host->run, l->indices,
                                                        load->index_bytes, i * load->index_stride,
                                                        load->rows);
}

static void copy_rows(const Lookup *l, char *to) {
  const size_t bytes = (size_t)l->load->row_bytes;
  for (int64_t i = 0; i < l->load->count; i++, to += l->load->to_stride)
    memcpy(to, l->host->run.weights + row_offset(l, i), bytes);
}

static void read_rows(const Lookup *l, char *to) {
  const AcRowLoad *load = l->load;
  for (int64_t i = 0, rows; i < load->count; i += rows) {
    const int64_t first = row_offset(l, i);
    for (rows = 1; load->to_stride == load->row_bytes && i + rows < load->count; rows++)
      if (row_offset(l, i + rows) != first + rows * load->row_bytes) break;
    ac_weights_read_in_run(l->host, first, to + i * load->to_stride, rows * load->row_bytes);
  }
}

// Copies what lies of each row in the window. Few rows are in any cache, so several are asked
// for before one is copied.
static void copy_from(const Lookup *l, AcHeld window, char *to) {
  enum { CACHE_LINE = 64, LINES_AHEAD = 8, ROWS_AHEAD = 16 };
  const int64_t bytes = l->load->row_bytes;
  const char *held = window.bytes;
  struct {
    char *to;
    int64_t from, size;
  } found[ROWS_AHEAD];
  for (int64_t i = 0; i < l->load->count;) {
    int count = 0;
    for (; i < l->load->count && count < ROWS_AHEAD; i++) {
      const int64_t row = row_offset(l, i) - window.offset, from = ac_size_max(row, 0);
      const int64_t size = ac_size_min(row + bytes, window.size) - from;
      if (size <= 0) continue;
      for (int64_t at = 0; at < size && at < (int64_t)LINES_AHEAD * CACHE_LINE; at += CACHE_LINE)
        __builtin_prefetch(held + from + at);
      found[count].to = to + i * l->load->to_stride + (from - row);
      found[count].from = from;
      found[count++].size = size;
    }
    for (int k = 0; k < count; k++)
      memcpy(found[k].to, held + found[k].from, (size_t)found[k].size);
  }
}

static void map_rows(const Lookup *l, char *to) {
  AcHost *host = l->host;
  const int64_t end = l->offset + l->load->rows * l->load->row_bytes;
  for (int64_t at = l->offset; at < end;) {
    const AcHeld window = ac_weights_move_window(host, at, end);
    // After a failure the rows mean nothing, but are still within the file.
    if (!host->status) ac_weights_check_unread(host, window);
    copy_from(l, window, to);
    at += window.size;
  }
  host->streamed_bytes += l->load->count * l->load->row_bytes;
}

static bool is_worth_mapping(const Lookup *l) {
  if (!l->host->file.row_mapping) return false;
  const int64_t bytes = l->load->rows * l->load->row_bytes,
                window = l->host->model->row_window_bytes;
  return l->load->count >= ROWS_FOR_A_WINDOW * bytes / window && bytes / window < MOST_WINDOWS;
}

void ac_load_rows(AcRun *run, const AcRowLoad *load, int64_t offset, void *to,
                  const void *indices) {
  const Lookup lookup = {ac_host_of(run), load, offset, indices};
  if (offset < ac_weights_held_bytes(lookup.host))
    copy_rows(&lookup, to);
  else if (is_worth_mapping(&lookup))
    map_rows(&lookup, to);
  else
    read_rows(&lookup, to);
}
