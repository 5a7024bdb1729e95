// A libFuzzer target for the tensor readers. Whatever parses must decode, as its own
// type and as others, within the memory that its shape promises.
#include "runtime/formats/tensor_file.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void decode(const AcStoredTensor *stored, AcType type) {
  AcError error;
  size_t size = (size_t)(ac_shape_count(&stored->shape) * ac_type_size(type));
  void *elements = malloc(size ? size : 1);
  bool decoded = ac_stored_decode(stored, type, elements, &error);
  if (!decoded && type == stored->type) abort();
  free(elements);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  AcStoredTensor stored;
  AcError error;
  bool parsed = ac_npy_has_magic(bytes, size) ? ac_npy_parse(bytes, size, &stored, &error)
                                              : ac_proto_parse(bytes, size, &stored, &error);
  if (!parsed) return 0;
  if (ac_shape_count(&stored.shape) > (int64_t)size) abort(); // every element takes a byte
  decode(&stored, stored.type);
  for (int type = (int)(size % 3); type < AC_TYPE_LIMIT; type += 3)
    if (ac_type_info(type)) decode(&stored, (AcType)type);
  return 0;
}
