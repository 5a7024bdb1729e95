// Copies a stored tensor's elements into memory, whatever their order, byte order and encoding.
#include "runtime/exe/tensor_file.h"

#include <inttypes.h>
#include <string.h>

// NumPy and early ONNX have no bfloat16, and store its bits as uint16.
bool ac_stored_is(const AcStoredTensor *stored, AcType type) {
  return stored->type == type || (stored->type == AC_TYPE_UINT16 && type == AC_TYPE_BFLOAT16);
}

static AcView view_of(const AcStoredTensor *stored) {
  AcView view = ac_view_row_major(stored->type, stored->shape, stored->bytes);
  int64_t stride = 1;
  for (int axis = 0; stored->fortran_order && axis < view.shape.rank; axis++) {
    view.strides[axis] = stride;
    stride *= view.shape.dims[axis];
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
    if (stored->size) memcpy(out, stored->bytes, stored->size);
    return true;
  }

  AcView view = view_of(stored);
  AcWalk walk = ac_view_walk(&view);
  AcProtoCursor cursor = {stored->bytes, stored->bytes + stored->size};
  for (int64_t i = 0, count = ac_shape_count(&stored->shape); i < count; i++) {
    uint64_t bits = 0;
    if (stored->field)
      ac_proto_next(&cursor, stored->field, &bits);
    else
      bits = ac_view_next(&view, &walk);
    if (stored->big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * ac_type_size(from));
    if (!ac_bits_convert(from, type, &bits))
      return ac_error(error, "element %" PRId64 " is %.17g, which the model's %s cannot hold", i,
                      ac_bits_to_number(from, bits), ac_type_name(type));
    ac_bits_store(type, out, i, bits);
  }
  return true;
}
