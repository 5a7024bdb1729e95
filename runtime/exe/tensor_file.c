// Copies a stored tensor's elements into memory, whatever their order, byte order and encoding.
#include "runtime/exe/tensor_file.h"

#include <inttypes.h>
#include <string.h>

enum { STRETCH_BYTES = 128 << 10 };

// NumPy and early ONNX have no bfloat16, and store its bits as uint16.
bool ac_stored_is(const AcStoredTensor *stored, AcType type) {
  return stored->type == type || (stored->type == AC_TYPE_UINT16 && type == AC_TYPE_BFLOAT16);
}

static void release(const AcStoredTensor *stored) {
  if (stored->mapping) ac_mapping_release(stored->mapping);
}

static void copy_plainly(const AcStoredTensor *stored, char *out) {
  for (size_t done = 0; done < stored->size; done += STRETCH_BYTES) {
    size_t left = stored->size - done;
    memcpy(out + done, stored->bytes + done, left < STRETCH_BYTES ? left : STRETCH_BYTES);
    release(stored);
  }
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

  bool rearranged = stored->field || stored->big_endian || stored->fortran_order;
  if (from == type && type != AC_TYPE_BOOL && !rearranged) {
    copy_plainly(stored, out);
    return true;
  }

  AcView view = destination_of(stored);
  AcWalk walk = ac_view_walk(&view);
  AcProtoCursor cursor = {stored->bytes, stored->bytes + stored->size};
  for (int64_t i = 0, count = ac_shape_count(&stored->shape); i < count; i++) {
    uint64_t bits = 0;
    if (stored->field)
      ac_proto_next(&cursor, stored->field, &bits);
    else
      bits = ac_bits_load(from, stored->bytes, i);
    if (stored->big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * ac_type_size(from));
    if (!ac_bits_convert(from, type, &bits))
      return ac_error(error, "element %" PRId64 " is %.17g, which the model's %s cannot hold",
                      walk.position, ac_bits_to_number(from, bits), ac_type_name(type));
    ac_bits_store(type, out, walk.position, bits);
    ac_walk_advance(&walk);
    if (i % (STRETCH_BYTES / 8) == 0) release(stored);
  }
  return true;
}
