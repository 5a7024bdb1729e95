// Reads the weights from wherever the caller keeps them, and refuses any but those that this code
// was compiled with.
#include "runtime/formats/weights_format.h"
#include "runtime/host/library.h"

// Weights that stream are checked through this much stack, which a microcontroller has little of.
enum { STRETCH_BYTES = sizeof(void *) < 8 ? 256 : 32 << 10 };

bool ac_weights_fail(AcLibrary *library, const char *cause) {
  const char *path = library->options.weights_path;
  return ac_library_fail(library, ARENAC_BAD_WEIGHTS, path ? path : "the weights", cause);
}

static bool read_file(AcLibrary *library, int64_t position, void *out, int64_t size) {
  const arenac_options *options = &library->options;
  if (!size) return true;
  if (!options->weights)
    return !options->read(options->reader, (uint64_t)position, out, (size_t)size) ||
           ac_weights_fail(library, "the file is cut short, or cannot be read");
  if ((uint64_t)(position + size) > options->weights_bytes)
    return ac_weights_fail(library, "the file is cut short: weights_bytes is too small");
  memcpy(out, (const char *)options->weights + position, (size_t)size);
  return true;
}

bool ac_weights_read(AcLibrary *library, int64_t offset, void *out, int64_t size) {
  return read_file(library, AC_WEIGHTS_START + offset, out, size);
}

bool ac_weights_start(AcLibrary *library) {
  const AcModel *model = library->interface->model;
  AcWeightsHeader header;
  char last;
  if (!read_file(library, 0, &header, sizeof header)) return false;
  if (memcmp(header.magic, AC_WEIGHTS_MAGIC, sizeof header.magic) != 0)
    return ac_weights_fail(library, "this is not a weights file of arenac");
  if (header.version != AC_WEIGHTS_VERSION)
    return ac_weights_fail(library, "the file's format is a version that this code does not read");
  if (header.checksum != model->weight_checksum || header.size != (uint64_t)model->weight_bytes)
    return ac_weights_fail(library, "the file belongs to another model or another compilation");
  return ac_weights_read(library, model->weight_bytes - 1, &last, 1);
}

static bool sum_from(AcLibrary *library, int64_t offset, AcChecksum *sum) {
  char stretch[STRETCH_BYTES];
  for (int64_t left; (left = library->interface->model->weight_bytes - offset);) {
    int64_t size = left < STRETCH_BYTES ? left : STRETCH_BYTES;
    if (!ac_weights_read(library, offset, stretch, size)) return false;
    ac_checksum_add(sum, stretch, (size_t)size);
    offset += size;
  }
  return true;
}

bool ac_weights_verify(AcLibrary *library, void *resident_or_null) {
  const AcModel *model = library->interface->model;
  const char *given = library->options.weights;
  AcChecksum sum = {0};
  if (given) {
    ac_checksum_add(&sum, given + AC_WEIGHTS_START, (size_t)model->weight_bytes);
  } else {
    int64_t kept = resident_or_null ? model->resident_bytes : 0;
    if (!ac_weights_read(library, 0, resident_or_null, kept)) return false;
    ac_checksum_add(&sum, resident_or_null, (size_t)kept);
    if (!sum_from(library, kept, &sum)) return false;
  }
  return ac_checksum_result(sum) == model->weight_checksum ||
         ac_weights_fail(library, "the file is damaged: its checksum does not match");
}
