// Parses the header of a safetensors file, and checks that its tensors cover the rest exactly.
#include "runtime/formats/json.h"
#include "runtime/formats/mapping.h"
#include "runtime/formats/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_HEADER = 100000000 }; // as the format's own library has it

// Makes room for one more item. The capacity is the next power of two.
static bool grow(void *items_address, int count, size_t size) {
  void **items = (void **)items_address;
  if (count & (count - 1)) return true;
  void *larger = realloc(*items, (count ? 2 * (size_t)count : 1) * size);
  if (larger) *items = larger;
  return larger;
}

static bool parse_metadata(AcJsonReader *json, AcContents *contents) {
  if (ac_json_take(json, "null")) return true;
  for (const char *key = NULL; ac_json_next_member(json, &key);) {
    const char *value = ac_json_take_string(json);
    if (!value || !grow((void *)&contents->metadata, contents->metadata_count, sizeof(AcMetadata)))
      return false;
    contents->metadata[contents->metadata_count++] = (AcMetadata){key, value};
  }
  return !json->failed;
}

static AcType type_named(const char *name) {
  for (int type = 0; name && type < AC_TYPE_LIMIT; type++)
    if (ac_safetensors_type_name(type) && !strcmp(ac_safetensors_type_name(type), name))
      return (AcType)type;
  return 0;
}

static bool parse_tensor(AcJsonReader *json, AcNamedTensor *out) {
  const char *type = NULL;
  int64_t range[2] = {0};
  int rank = AC_NONE, ends = 0;
  for (const char *key = NULL; ac_json_next_member(json, &key);) {
    if (!strcmp(key, "dtype"))
      type = ac_json_take_string(json);
    else if (!strcmp(key, "shape"))
      rank = ac_json_take_counts(json, out->shape.dims, AC_MAX_RANK);
    else if (!strcmp(key, "data_offsets"))
      ends = ac_json_take_counts(json, range, 2);
    else
      return false;
  }
  out->type = rank <= AC_MAX_RANK ? type_named(type) : 0;
  out->shape.rank = out->type ? rank : 0;
  out->position = range[0];
  out->size = range[1] - range[0];
  return !json->failed && type && rank != AC_NONE && ends == 2 && out->size >= 0;
}

static bool parse_header(AcJsonReader *json, AcContents *contents) {
  for (const char *name = NULL; ac_json_next_member(json, &name);) {
    if (!strcmp(name, AC_METADATA_NAME)) {
      if (!parse_metadata(json, contents)) return false;
      continue;
    }
    AcNamedTensor tensor = {name};
    if (!parse_tensor(json, &tensor) ||
        !grow((void *)&contents->tensors, contents->tensor_count, sizeof tensor))
      return false;
    contents->tensors[contents->tensor_count++] = tensor;
  }
  return !json->failed && ac_json_take(json, "") && json->at == json->end;
}

static int compare_positions(const void *a, const void *b) {
  const AcNamedTensor *x = a, *y = b;
  if (x->position != y->position) return x->position < y->position ? -1 : 1;
  return (x->size > y->size) - (x->size < y->size);
}

static int compare_names(const void *a, const void *b) {
  return ac_json_compare(((const AcNamedTensor *)a)->name, ((const AcNamedTensor *)b)->name);
}

static bool has_its_size(const AcNamedTensor *tensor) {
  const int64_t count = ac_shape_count(&tensor->shape);
  return !tensor->type || (count != AC_NONE && count * ac_type_size(tensor->type) == tensor->size);
}

static bool place_tensors(AcContents *contents, int64_t start, int64_t file_size, AcError *error) {
  AcNamedTensor *tensors = contents->tensors;
  const size_t count = (size_t)contents->tensor_count;
  int64_t end = start;
  qsort(tensors, count, sizeof *tensors, compare_positions);
  for (AcNamedTensor *tensor = tensors; tensor < tensors + count; tensor++) {
    if (tensor->position != end - start || !has_its_size(tensor))
      return ac_error(error, "the file is damaged: the offsets of tensor '%s' are wrong",
                      tensor->name);
    if (tensor->size > file_size - end)
      return ac_error(error, "the file is cut short, within tensor '%s'", tensor->name);
    tensor->position = end;
    end += tensor->size;
  }
  if (end != file_size)
    return ac_error(error, "the file is damaged: %" PRId64 " bytes follow its last tensor",
                    file_size - end);
  qsort(tensors, count, sizeof *tensors, compare_names);
  for (size_t i = 1; i < count; i++)
    if (!compare_names(&tensors[i - 1], &tensors[i]))
      return ac_error(error, "the file is damaged: it has tensor '%s' twice", tensors[i].name);
  return true;
}

static bool read_header(AcSafetensors *file, AcError *error) {
  struct stat status;
  unsigned char start[sizeof(uint64_t) + 1] = {0};
  if (fstat(file->file, &status) ||
      (!ac_file_read(file->file, 0, start, sizeof start) && errno != ENODATA))
    return ac_error(error, "%s", strerror(errno));
  const uint64_t length = ac_bits_load(ARENAC_UINT64, start, 0);
  if (start[sizeof length] != '{' || length > LONGEST_HEADER)
    return ac_error(error, "this is not a safetensors file");
  const int64_t end = (int64_t)(sizeof length + length);
  if (end > status.st_size) return ac_error(error, "the file is cut short, within its header");

  file->header = malloc(length + 1);
  file->window = malloc(AC_SAFETENSORS_WINDOW);
  file->contents.tensors = malloc(sizeof(AcNamedTensor));
  if (!file->header || !file->window || !file->contents.tensors)
    return ac_error(error, "out of memory");
  if (!ac_file_read(file->file, sizeof length, file->header, (int64_t)length))
    return ac_error(error, "%s", ac_file_cause(errno));
  AcJsonReader json = {file->header, file->header + length};
  if (!parse_header(&json, &file->contents))
    return ac_error(error, "the file is damaged: its header makes no sense at byte %td",
                    json.at - file->header + (ptrdiff_t)sizeof length);
  return place_tensors(&file->contents, end, status.st_size, error);
}

bool ac_safetensors_open(const char *path, AcSafetensors *out, AcError *error) {
  *out = (AcSafetensors){.file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  if (out->file < 0) return ac_error(error, "%s", strerror(errno));
  if (read_header(out, error)) return true;
  ac_safetensors_close(out);
  return false;
}

void ac_safetensors_close(AcSafetensors *file) {
  if (file->file >= 0) close(file->file);
  free(file->contents.tensors);
  free(file->contents.metadata);
  free(file->header);
  free(file->window);
  *file = (AcSafetensors){.file = -1};
}
