// The elements of a safetensors file: their types' names, their checksum, and reading them.
#include "runtime/formats/safetensors.h"

#include "runtime/formats/json.h"
#include "runtime/formats/mapping.h"
#include "runtime/formats/weights_format.h"

#include <errno.h>
#include <stdlib.h>

const char *ac_safetensors_type_name(int type) {
  static const char *const names[AC_TYPE_LIMIT] = {
      [ARENAC_BOOL] = "BOOL",    [ARENAC_UINT8] = "U8",    [ARENAC_INT8] = "I8",
      [ARENAC_UINT16] = "U16",   [ARENAC_INT16] = "I16",   [ARENAC_UINT32] = "U32",
      [ARENAC_INT32] = "I32",    [ARENAC_UINT64] = "U64",  [ARENAC_INT64] = "I64",
      [ARENAC_FLOAT16] = "F16",  [ARENAC_FLOAT32] = "F32", [ARENAC_FLOAT64] = "F64",
      [ARENAC_BFLOAT16] = "BF16"};
  return names[type];
}

// The checksum is a sum over the parts, so it survives a program that only reorders them.
uint64_t ac_safetensors_sum_metadata(const AcContents *contents) {
  uint64_t total = 0;
  for (int i = 0; i < contents->metadata_count; i++) {
    const AcMetadata entry = contents->metadata[i];
    if (strncmp(entry.key, AC_OWN_METADATA, strlen(AC_OWN_METADATA)) != 0 ||
        !strcmp(entry.key, AC_CHECKSUM_KEY))
      continue;
    AcChecksum sum = {0};
    ac_checksum_add(&sum, entry.key, strlen(entry.key) + 1);
    ac_checksum_add(&sum, entry.value, strlen(entry.value));
    total += ac_checksum_result(sum);
  }
  return total;
}

// The same elements in as few axes as their strides allow, and at least one.
static AcView merge_axes(const AcView *view) {
  AcView merged = {view->type, {1, {1}}, {1}, view->data};
  for (int axis = 0; axis < view->shape.rank; axis++) {
    const int64_t dim = view->shape.dims[axis], stride = view->strides[axis];
    int last = merged.shape.rank - 1;
    if (dim == 1) continue;
    if (merged.shape.dims[last] != 1 && merged.strides[last] != dim * stride)
      merged.shape.dims[last = merged.shape.rank++] = 1;
    merged.shape.dims[last] *= dim;
    merged.strides[last] = stride;
  }
  return merged;
}

static void copy_strided(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                         int64_t count, int64_t size) {
  if (to_stride == 1 && from_stride == 1)
    memcpy(to, from, (size_t)(count * size));
  else if (size == 4)
    for (int64_t i = 0; i < count; i++)
      memcpy(to + i * to_stride * 4, from + i * from_stride * 4, 4);
  else
    for (int64_t i = 0; i < count; i++)
      memcpy(to + i * to_stride * size, from + i * from_stride * size, (size_t)size);
}

static void copy_rows(const AcView *view, int64_t first, int64_t count, char *packed,
                      bool gathers) {
  const AcView rows = merge_axes(view);
  const int last = rows.shape.rank - 1, size = ac_type_size(rows.type);
  for (int64_t at = first, length; at < first + count; at += length, packed += length * size) {
    char *row = (char *)rows.data;
    for (int64_t axis = last, rest = at; axis >= 0; rest /= rows.shape.dims[axis--])
      row += rest % rows.shape.dims[axis] * rows.strides[axis] * size;
    length = rows.shape.dims[last] - at % rows.shape.dims[last];
    if (length > first + count - at) length = first + count - at;
    if (gathers)
      copy_strided(packed, 1, row, rows.strides[last], length, size);
    else
      copy_strided(row, rows.strides[last], packed, 1, length, size);
  }
}

void ac_view_gather(const AcView *from, int64_t first, int64_t count, void *to) {
  copy_rows(from, first, count, to, true);
}

void ac_view_scatter(const AcView *to, int64_t first, int64_t count, const void *from) {
  copy_rows(to, first, count, (char *)from, false);
}

static int compare_with_name(const void *name, const void *tensor) {
  return ac_json_compare(name, ((const AcNamedTensor *)tensor)->name);
}

const AcNamedTensor *ac_safetensors_find(const AcSafetensors *file, const char *name) {
  const AcContents *contents = &file->contents;
  return bsearch(name, contents->tensors, (size_t)contents->tensor_count, sizeof(AcNamedTensor),
                 compare_with_name);
}

const char *ac_safetensors_metadata(const AcSafetensors *file, const char *key) {
  for (int i = 0; i < file->contents.metadata_count; i++)
    if (!strcmp(file->contents.metadata[i].key, key)) return file->contents.metadata[i].value;
  return NULL;
}

static bool fill_window(const AcSafetensors *file, int64_t position, int64_t size, AcError *error) {
  return ac_file_read(file->file, position, file->window, size) ||
         ac_error(error, "%s", ac_file_cause(errno));
}

bool ac_safetensors_verify(const AcSafetensors *file, AcError *error) {
  const char *stated = ac_safetensors_metadata(file, AC_CHECKSUM_KEY);
  if (!stated) return true;
  uint64_t total = ac_safetensors_sum_metadata(&file->contents);
  for (int i = 0; i < file->contents.tensor_count; i++) {
    const AcNamedTensor *tensor = &file->contents.tensors[i];
    AcChecksum sum = {0};
    for (int64_t left; (left = tensor->size - (int64_t)sum.size);) {
      const int64_t size = left < AC_SAFETENSORS_WINDOW ? left : AC_SAFETENSORS_WINDOW;
      if (!fill_window(file, tensor->position + (int64_t)sum.size, size, error)) return false;
      ac_checksum_add(&sum, file->window, (size_t)size);
    }
    total += ac_checksum_result(sum);
  }
  return total == strtoull(stated, NULL, 16) ||
         ac_error(error, "the file is damaged: its checksum does not match (a program that edits "
                         "it must drop the metadata '" AC_CHECKSUM_KEY "')");
}

bool ac_safetensors_check(const AcNamedTensor *tensor, AcType type, const AcShape *shape,
                          AcError *error) {
  if (!tensor->type)
    return ac_error(error, "tensor '%s' has a type or a rank that arenac lacks", tensor->name);
  const bool converts = ac_type_is_float(tensor->type) && ac_type_is_float(type);
  return ((tensor->type == type || converts) && ac_shape_equal(&tensor->shape, shape)) ||
         ac_error(error, "tensor '%s' is %s%s in the file, and %s%s in the model", tensor->name,
                  ac_type_name(tensor->type), ac_shape_text(&tensor->shape).chars,
                  ac_type_name(type), ac_shape_text(shape).chars);
}

// In place, so elements that grow go from the last to the first.
static void convert(AcType from, AcType to, void *elements, int64_t count) {
  const bool grows = ac_type_size(to) > ac_type_size(from);
  for (int64_t i = 0; i < count; i++) {
    const int64_t at = grows ? count - 1 - i : i;
    uint64_t bits = ac_bits_load(from, elements, at);
    ac_bits_convert(from, to, &bits);
    ac_bits_store(to, elements, at, bits);
  }
}

bool ac_safetensors_read(const AcSafetensors *file, const AcNamedTensor *tensor, const AcView *to,
                         AcError *error) {
  enum { STRETCH = AC_SAFETENSORS_WINDOW / sizeof(uint64_t) };
  if (!ac_safetensors_check(tensor, to->type, &to->shape, error)) return false;
  const int64_t size = ac_type_size(tensor->type), total = tensor->size / size;
  for (int64_t first = 0; first < total; first += STRETCH) {
    const int64_t count = total - first < STRETCH ? total - first : STRETCH;
    if (!fill_window(file, tensor->position + first * size, count * size, error)) return false;
    if (tensor->type != to->type) convert(tensor->type, to->type, file->window, count);
    ac_view_scatter(to, first, count, file->window);
  }
  return true;
}
