// Copies a stored tensor's elements into memory, whatever their order, byte order and encoding.
#include "runtime/formats/tensor_file.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { STRETCH = 2048 }; // elements that are converted at a time

bool ac_stored_check_size(const AcStoredTensor *stored, AcError *error) {
  size_t needed = (size_t)(ac_shape_count(&stored->shape) * ac_type_size(stored->type));
  return stored->size == needed ||
         ac_error(error, "%s%s takes %zu bytes, and the file holds %zu", ac_type_name(stored->type),
                  ac_shape_text(&stored->shape).chars, needed, stored->size);
}

static bool keeps_bits_and_order(const AcStoredTensor *stored) {
  return stored->type != ARENAC_BOOL && !stored->big_endian && !stored->fortran_order;
}

bool ac_stored_is_plain(const AcStoredTensor *stored) {
  return !stored->field && keeps_bits_and_order(stored);
}

// NumPy and early ONNX have no bfloat16, and store its bits as uint16.
bool ac_stored_is(const AcStoredTensor *stored, AcType type) {
  return stored->type == type || (stored->type == ARENAC_UINT16 && type == ARENAC_BFLOAT16);
}

// A file is read and not touched where it is mapped, which would hold megabytes of it resident
// beside their copy.
static bool read_bytes(const AcStoredTensor *stored, int64_t at, int64_t size, void *out,
                       AcError *error) {
  const AcMapping *file = stored->mapping;
  if (file && !file->is_copy)
    return ac_file_read(file->file, stored->bytes - file->bytes + at, out, size) ||
           ac_error(error, "%s", ac_file_cause(errno));
  if (size) memcpy(out, stored->bytes + at, (size_t)size);
  return true;
}

// Puts `count` elements, from the `first` on, side by side in `out`.
static bool read_elements(const AcStoredTensor *stored, AcProtoCursor *cursor, int64_t first,
                          int64_t count, void *out, AcError *error) {
  int size = ac_type_size(stored->type);
  if (!stored->field) return read_bytes(stored, first * size, count * size, out, error);
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = 0;
    ac_proto_next(cursor, stored->field, &bits);
    ac_bits_store(stored->type, out, i, bits);
  }
  if (stored->mapping) ac_mapping_release(stored->mapping);
  return true;
}

// The row-major result, with its axes turned so that walking it follows the order of the file.
static AcView destination_of(const AcStoredTensor *stored) {
  AcView row_major = ac_view_row_major(stored->type, stored->shape, NULL), view = row_major;
  for (int axis = 0, rank = view.shape.rank; stored->fortran_order && axis < rank; axis++) {
    view.shape.dims[axis] = row_major.shape.dims[rank - 1 - axis];
    view.strides[axis] = row_major.strides[rank - 1 - axis];
  }
  return view;
}

bool ac_stored_decode(const AcStoredTensor *stored, AcType type, void *out, AcError *error) {
  AcType from = ac_stored_is(stored, type) ? type : stored->type;
  if (ac_type_is_float(from) != ac_type_is_float(type))
    return ac_error(error, "the file holds %s, and the model has %s", ac_type_name(from),
                    ac_type_name(type));

  if (stored->mapping) ac_mapping_release(stored->mapping); // what parsing touched
  if (from == type && ac_stored_is_plain(stored))
    return read_bytes(stored, 0, (int64_t)stored->size, out, error);

  AcProtoCursor cursor = {stored->bytes, stored->bytes + stored->size};
  // A mapping is read in stretches, and released after each.
  if (from == type && keeps_bits_and_order(stored) && !stored->mapping)
    return read_elements(stored, &cursor, 0, ac_shape_count(&stored->shape), out, error);

  AcView view = destination_of(stored);
  AcWalk walk = ac_view_walk(&view);
  uint64_t stretch[STRETCH];
  for (int64_t i = 0, count = ac_shape_count(&stored->shape); i < count; i++) {
    int64_t wanted = count - i < STRETCH ? count - i : STRETCH;
    if (i % STRETCH == 0 && !read_elements(stored, &cursor, i, wanted, stretch, error))
      return false;
    uint64_t bits = ac_bits_load(from, stretch, i % STRETCH);
    if (stored->big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * ac_type_size(from));
    if (!ac_bits_convert(from, type, &bits))
      return ac_error(error, "element %" PRId64 " is %.17g, which the model's %s cannot hold",
                      walk.position, ac_bits_to_number(from, bits), ac_type_name(type));
    ac_bits_store(type, out, walk.position, bits);
    ac_walk_advance(&walk);
  }
  return true;
}
