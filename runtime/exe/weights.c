// Finds the weights file, and refuses any but the one that this code was compiled with.
#include "runtime/exe/session.h"
#include "runtime/formats/weights_format.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { STRETCH_BYTES = 64 << 10 };

// Weights that stream are read through a small buffer, and never become resident.
static bool sum_weights(AcSession *session, uint64_t *out) {
  const AcMapping *file = &session->weights;
  int64_t size = session->model->weight_bytes;
  if (session->model->resident_bytes == size) {
    *out = ac_checksum(file->bytes + AC_WEIGHTS_START, (size_t)size);
    return true;
  }
  char *buffer = ac_session_allocate(session, STRETCH_BYTES, 1);
  AcChecksum sum = {0};
  bool done = buffer;
  for (int64_t at = 0; done && at < size; at += STRETCH_BYTES) {
    int64_t bytes = size - at < STRETCH_BYTES ? size - at : STRETCH_BYTES;
    done = ac_file_read(file->file, AC_WEIGHTS_START + at, buffer, bytes) ||
           ac_error(&session->error, "%s", ac_file_cause(errno));
    ac_checksum_add(&sum, buffer, (size_t)bytes);
  }
  free(buffer);
  *out = ac_checksum_result(sum);
  return done;
}

static bool check_weights(AcSession *session) {
  const AcModel *model = session->model;
  const AcMapping *file = &session->weights;
  AcError *error = &session->error;
  AcWeightsHeader header = {0};
  // Touching the mapping could bring a whole huge page of streamed weights into memory.
  ac_file_read(file->file, 0, &header, sizeof header);
  if (memcmp(header.magic, AC_WEIGHTS_MAGIC, sizeof header.magic) != 0)
    return ac_error(error, "this is not a weights file of arenac");
  if (file->size >= sizeof header) {
    if (header.version != AC_WEIGHTS_VERSION)
      return ac_error(error, "its format is version %" PRIu64 ", and this program reads version %d",
                      header.version, AC_WEIGHTS_VERSION);
    if (header.checksum != model->weight_checksum || header.size != (uint64_t)model->weight_bytes)
      return ac_error(error, "these weights belong to another model or another compilation");
  }
  size_t size = AC_WEIGHTS_START + (size_t)model->weight_bytes;
  if (file->size != size)
    return ac_error(error, "the file is %s: it has %zu bytes, not %zu",
                    file->size < size ? "cut short" : "too long", file->size, size);
  uint64_t checksum;
  return sum_weights(session, &checksum) &&
         (checksum == header.checksum ||
          ac_error(error, "the file is damaged: its checksum does not match"));
}

// Links are followed, so that one to the executable needs none to its weights.
static bool find_weights(const AcOptions *options, AcPath *out, AcError *error) {
  if (options->weights) return ac_path_format(out, error, "%s", options->weights);
  char *program = realpath("/proc/self/exe", NULL);
  if (!program) program = realpath(options->program, NULL);
  bool found =
      ac_path_format(out, error, "%s" AC_WEIGHTS_SUFFIX, program ? program : options->program);
  free(program);
  return found;
}

bool ac_weights_open(AcSession *session, const void **out_weights) {
  AcError *error = &session->error;
  AcPath path;
  if (!find_weights(session->options, &path, error)) return false;
  if (!ac_mapping_open(path.chars, &session->weights, error))
    return ac_error_within(error, "the weights belong beside the program, or after --weights");
  fstat(session->weights.file, &session->weights_as_opened);
  if (!check_weights(session)) return ac_error_within(error, "%s", path.chars);
  *out_weights = session->weights.bytes + AC_WEIGHTS_START;
  return true;
}

bool ac_weights_check_unchanged(AcSession *session) {
  const struct stat *before = &session->weights_as_opened;
  struct stat now;
  return (!fstat(session->weights.file, &now) && now.st_size == before->st_size &&
          now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
          now.st_mtim.tv_nsec == before->st_mtim.tv_nsec) ||
         ac_error(&session->error, "the weights file was changed while it was in use");
}
