// Reads the weights from wherever the caller keeps them, and refuses any but those that this code
// was compiled with.
#include "runtime/formats/weights_format.h"
#include "runtime/host/host.h"

static const char *subject(const AcHost *host) {
  return host->options.weights_path ? host->options.weights_path : "the weights";
}

bool ac_weights_fail(AcHost *host, const char *cause) {
  return ac_host_fail(host, ARENAC_BAD_WEIGHTS, "%s: %s", subject(host), cause);
}

const char *ac_weights_fetch_given(AcHost *host, int64_t position, void *out, int64_t size) {
  const arenac_options *options = &host->options;
  if (options->weights)
    memcpy(out, (const char *)options->weights + position, (size_t)size);
  else if (options->read(options->reader, (uint64_t)position, out, (size_t)size))
    return "the file is cut short, or cannot be read";
  return NULL;
}

static bool is_sound(AcHost *host, const char *cause) {
  return !cause || ac_weights_fail(host, cause);
}

const char *ac_weights_fetch(AcHost *host, int64_t offset, void *out, int64_t size) {
  const char *cause = size ? host->fetch(host, AC_WEIGHTS_START + offset, out, size) : NULL;
  if (cause || !host->checked_blocks) return cause;
  return ac_checksums_check(host, offset, size, (AcHeld){out, offset, size});
}

bool ac_weights_read(AcHost *host, int64_t offset, void *out, int64_t size) {
  return is_sound(host, ac_weights_fetch(host, offset, out, size));
}

void ac_weights_read_in_run(AcHost *host, int64_t offset, void *out, int64_t size) {
  host->streamed_bytes += size;
  if (host->status || !ac_weights_read(host, offset, out, size)) memset(out, 0, (size_t)size);
}

bool ac_weights_check_unread(AcHost *host, AcHeld held) {
  return !host->checked_blocks ||
         is_sound(host, ac_checksums_check(host, held.offset, held.size, held));
}

// A fault maps its neighbours too, but none beyond its page table, so windows are aligned as those.
// The last one stays, since the next table often starts in it.
AcHeld ac_weights_move_window(AcHost *host, int64_t offset, int64_t end) {
  AcWeightsFile *file = &host->file;
  char *mapping = file->row_mapping;
  const int64_t size = host->model->row_window_bytes, position = AC_WEIGHTS_START + offset;
  const int64_t start = position - (int64_t)((uintptr_t)(mapping + position) % (uintptr_t)size);
  if (position < file->window_start || position >= file->window_end) {
    ac_system_release(mapping + file->window_start, file->window_end - file->window_start);
    file->window_start = ac_size_max(start, 0);
    file->window_end =
        ac_size_min(start + size, (int64_t)host->model->description.weights_file_bytes);
  }
  return (AcHeld){mapping + position, offset,
                  ac_size_min(end - offset, file->window_end - position)};
}

// Only a read function does not tell the size of the file.
static size_t known_size(const AcHost *host) {
  if (host->options.read) return SIZE_MAX;
  return host->file.is_open ? (size_t)host->file.size : host->options.weights_bytes;
}

static bool check_size(AcHost *host, size_t least) {
  return known_size(host) >= least ||
         ac_host_fail(host, ARENAC_BAD_WEIGHTS,
                      "%s: the file is cut short: it has %zu bytes, not %zu", subject(host),
                      known_size(host), host->model->description.weights_file_bytes);
}

bool ac_weights_check_header(AcHost *host) {
  const AcModel *model = host->model;
  AcWeightsHeader header = {0};
  if (host->options.weights && !check_size(host, 1)) return false;
  size_t size = known_size(host) < sizeof header ? known_size(host) : sizeof header;
  if (size && !is_sound(host, host->fetch(host, 0, &header, (int64_t)size))) return false;
  if (memcmp(header.magic, AC_WEIGHTS_MAGIC, sizeof header.magic) != 0)
    return ac_weights_fail(host, "this is not a weights file of arenac");
  if (!check_size(host, sizeof header)) return false;
  if (header.version != AC_WEIGHTS_VERSION)
    return ac_host_fail(host, ARENAC_BAD_WEIGHTS,
                        "%s: its format is version %zu, and this code reads version %d",
                        subject(host), (size_t)header.version, AC_WEIGHTS_VERSION);
  if (header.checksum != model->weight_checksum || header.size != (uint64_t)ac_stored_bytes(model))
    return ac_weights_fail(host, "the file belongs to another model or another compilation");
  return check_size(host, model->description.weights_file_bytes) &&
         is_sound(host, ac_checksums_check_list(host));
}

// Through a mapping where there is one, which is quicker and has the system cache the file in large
// pages. Each window is let go of.
bool ac_weights_verify(AcHost *host, const void *resident) {
  enum { WINDOW = 2 << 20 };
  const int64_t end = ac_stored_bytes(host->model);
  const AcHeld held = {resident, 0, resident ? host->model->resident_bytes : 0};
  for (int64_t at = 0, size; at < end; at += size) {
    const bool is_mapped = at >= held.size && host->file.row_mapping;
    const AcHeld window = is_mapped ? ac_weights_move_window(host, at, end) : held;
    size = is_mapped ? window.size : ac_size_min(WINDOW, end - at);
    if (!is_sound(host, ac_checksums_check(host, at, size, window))) return false;
    if (host->file.mapping && at + WINDOW <= held.size)
      ac_system_release((char *)host->file.mapping + at, WINDOW);
  }
  return true;
}

bool ac_weights_use_in_place(AcHost *host) {
  void *given = (void *)host->options.weights;
  size_t size = host->options.weights_bytes;
  host->run.weights = (const char *)given + AC_WEIGHTS_START;
  return ac_host_provide(host, "the weights", &given, size, size);
}

static bool read_initial_value(AcHost *host, const arenac_tensor *state, int64_t offset) {
  if (!host->run.cuda)
    return ac_weights_read(host, offset, (char *)host->options.state + state->offset,
                           (int64_t)state->bytes);
  char stretch[AC_STRETCH_BYTES];
  for (size_t done = 0, size; done < state->bytes; done += size) {
    size = state->bytes - done < AC_STRETCH_BYTES ? state->bytes - done : AC_STRETCH_BYTES;
    if (!ac_weights_read(host, offset + (int64_t)done, stretch, (int64_t)size) ||
        !ac_target_write_state(host, state->offset + done, stretch, size))
      return false;
  }
  return true;
}

bool ac_weights_read_initial_values(AcHost *host) {
  const AcModel *model = host->model;
  if (!model->initial_bytes) return true;
  for (size_t i = 0; i < model->description.state_count; i++)
    if (model->initials[i].offset != AC_NONE &&
        !read_initial_value(host, &model->description.states[i], model->initials[i].offset))
      return false;
  return ac_system_check_file(host);
}
