// Writes a safetensors file. Its header is written last, once the checksum is known.
#include "runtime/formats/json.h"
#include "runtime/formats/replacement.h"
#include "runtime/formats/safetensors.h"
#include "runtime/formats/weights_format.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { LENGTH_BYTES = sizeof(uint64_t), WIDEST_ELEMENT = 8 };

typedef struct {
  const AcContents *contents;
  AcTensorSource *find;
  void *source;
  FILE *out;
  int *order; // of the tensors
  void *window;
  uint64_t checksum;
} Writer;

// The widest elements come first, so that every tensor is aligned for a reader that maps the file.
static void choose_order(const AcContents *contents, int *out) {
  for (int size = WIDEST_ELEMENT; size; size /= 2)
    for (int i = 0; i < contents->tensor_count; i++)
      if (ac_type_size(contents->tensors[i].type) == size) *out++ = i;
}

static void write_list(AcJson *json, const char *key, const int64_t *numbers, int count) {
  ac_json_open(json, key, '[');
  for (int i = 0; i < count; i++) ac_json_integer(json, NULL, numbers[i]);
  ac_json_close(json, ']');
}

// Its length does not depend on the checksum.
static bool write_header(const Writer *writer) {
  const AcContents *contents = writer->contents;
  AcJson json = {writer->out};
  char checksum[sizeof "0123456789abcdef"];
  snprintf(checksum, sizeof checksum, "%016" PRIx64, writer->checksum);
  if (fseeko(writer->out, LENGTH_BYTES, SEEK_SET)) return false;
  ac_json_open(&json, NULL, '{');
  ac_json_open(&json, AC_METADATA_NAME, '{');
  for (int i = 0; i < contents->metadata_count; i++)
    ac_json_string(&json, contents->metadata[i].key, contents->metadata[i].value);
  ac_json_string(&json, AC_CHECKSUM_KEY, checksum);
  ac_json_close(&json, '}');
  int64_t end = 0;
  for (int i = 0; i < contents->tensor_count; i++) {
    const AcNamedTensor *tensor = &contents->tensors[writer->order[i]];
    const int64_t start = end;
    end += ac_shape_count(&tensor->shape) * ac_type_size(tensor->type);
    ac_json_open(&json, tensor->name, '{');
    ac_json_string(&json, "dtype", ac_safetensors_type_name((int)tensor->type));
    write_list(&json, "shape", tensor->shape.dims, tensor->shape.rank);
    write_list(&json, "data_offsets", (const int64_t[]){start, end}, 2);
    ac_json_close(&json, '}');
  }
  ac_json_close(&json, '}');
  fprintf(writer->out, "%*s", (int)(-ftello(writer->out) & (WIDEST_ELEMENT - 1)), "");

  const off_t data = ftello(writer->out);
  const uint64_t length = (uint64_t)data - LENGTH_BYTES;
  return !fseeko(writer->out, 0, SEEK_SET) && fwrite(&length, sizeof length, 1, writer->out) &&
         !fseeko(writer->out, data, SEEK_SET);
}

static bool write_elements(Writer *writer, const AcView *view) {
  const int64_t size = ac_type_size(view->type), total = ac_shape_count(&view->shape);
  AcChecksum sum = {0};
  for (int64_t first = 0, count; first < total; first += count) {
    count = AC_SAFETENSORS_WINDOW / size;
    if (count > total - first) count = total - first;
    ac_view_gather(view, first, count, writer->window);
    ac_checksum_add(&sum, writer->window, (size_t)(count * size));
    if (!fwrite(writer->window, (size_t)(count * size), 1, writer->out)) return false;
  }
  writer->checksum += ac_checksum_result(sum);
  return true;
}

static bool write_file(Writer *writer, AcError *error) {
  if (!writer->order || !writer->window) return ac_error(error, "out of memory");
  choose_order(writer->contents, writer->order);
  bool written = write_header(writer);
  for (int i = 0; written && i < writer->contents->tensor_count; i++) {
    AcView view;
    if (!writer->find(writer->source, writer->order[i], &view, error)) return false;
    written = write_elements(writer, &view);
  }
  return (written && write_header(writer)) || ac_error(error, "%s", strerror(errno));
}

static bool check_replaceable(const char *path, AcError *error) {
  struct stat status;
  if (stat(path, &status) || (S_ISREG(status.st_mode) && !status.st_size)) return true;
  char start[LENGTH_BYTES + 1] = {0};
  FILE *file = S_ISREG(status.st_mode) ? fopen(path, "rbe") : NULL;
  const bool is_ours = file && fread(start, sizeof start, 1, file) && start[LENGTH_BYTES] == '{' &&
                       !start[LENGTH_BYTES - 1];
  if (file) fclose(file);
  return is_ours || ac_error(error, "it exists and is not a safetensors file; choose another name");
}

bool ac_safetensors_check_destination(const char *path, AcError *error) {
  AcReplacement replacement;
  if (!check_replaceable(path, error) || !ac_replacement_begin(path, &replacement, error))
    return false;
  ac_replacement_abandon(&replacement);
  return true;
}

bool ac_safetensors_write(const char *path, const AcContents *contents, AcTensorSource *find,
                          void *source, AcError *error) {
  for (int i = 0; i < contents->tensor_count; i++)
    if (!strcmp(contents->tensors[i].name, AC_METADATA_NAME))
      return ac_error(error, "the format allows no tensor the name '" AC_METADATA_NAME "'");
  AcReplacement replacement;
  if (!check_replaceable(path, error) || !ac_replacement_begin(path, &replacement, error))
    return false;
  Writer writer = {contents,
                   find,
                   source,
                   replacement.out,
                   calloc((size_t)contents->tensor_count + 1, sizeof(int)),
                   malloc(AC_SAFETENSORS_WINDOW),
                   ac_safetensors_sum_metadata(contents)};
  const bool written = write_file(&writer, error);
  free(writer.order);
  free(writer.window);
  if (written) return ac_replacement_commit(&replacement, error);
  ac_replacement_abandon(&replacement);
  return false;
}
