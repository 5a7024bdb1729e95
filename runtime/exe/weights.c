// Finds the weights file, and refuses any but the one that this code was compiled with.
#include "runtime/exe/session.h"
#include "runtime/exe/weights_format.h"

#include <inttypes.h>
#include <stdlib.h>

static bool check_weights(const AcModel *model, const AcMapping *file, AcError *error) {
  AcWeightsHeader header = {0};
  memcpy(&header, file->bytes, file->size < sizeof header ? file->size : sizeof header);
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
  if (ac_checksum(file->bytes + AC_WEIGHTS_START, header.size) != header.checksum)
    return ac_error(error, "the file is damaged: its checksum does not match");
  return true;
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
  if (!check_weights(session->model, &session->weights, error))
    return ac_error_within(error, "%s", path.chars);
  *out_weights = session->weights.bytes + AC_WEIGHTS_START;
  return true;
}
