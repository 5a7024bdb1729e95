// NumPy's .npy format, versions 1 to 3: a magic string, a Python dictionary that gives the type,
// order and shape, and then the elements.
#include "runtime/formats/mapping.h"
#include "runtime/formats/tensor_file.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = sizeof MAGIC - 1, HEADER_ALIGNMENT = 64 };

typedef struct {
  const char *at, *end;
} Scanner;

typedef struct {
  char chars[32];
} Word;

static void skip_spaces(Scanner *scanner) {
  while (scanner->at < scanner->end && (*scanner->at == ' ' || *scanner->at == '\n')) scanner->at++;
}

static bool take(Scanner *scanner, const char *token) {
  skip_spaces(scanner);
  size_t length = strlen(token);
  if ((size_t)(scanner->end - scanner->at) < length || memcmp(scanner->at, token, length) != 0)
    return false;
  scanner->at += length;
  return true;
}

static bool take_string(Scanner *scanner, Word *out) {
  if (!take(scanner, "'") && !take(scanner, "\"")) return false;
  char quote = scanner->at[-1];
  *out = (Word){0};
  for (size_t length = 0; scanner->at < scanner->end && length < sizeof out->chars; length++) {
    char next = *scanner->at++;
    if (next == quote) return true;
    if (next < ' ' || next > '~') break;
    out->chars[length] = next;
  }
  return false;
}

static bool take_number(Scanner *scanner, int64_t *out) {
  skip_spaces(scanner);
  const char *start = scanner->at;
  for (*out = 0; scanner->at < scanner->end && *scanner->at >= '0' && *scanner->at <= '9';) {
    if (*out >= INT64_MAX / 10) return false;
    *out = *out * 10 + (*scanner->at++ - '0');
  }
  if (scanner->at == start) return false;
  take(scanner, "L"); // Python 2's long integers
  return true;
}

static bool take_shape(Scanner *scanner, AcShape *out) {
  *out = (AcShape){0};
  if (!take(scanner, "(")) return false;
  while (!take(scanner, ")")) {
    if (out->rank == AC_MAX_RANK || !take_number(scanner, &out->dims[out->rank++])) return false;
    if (!take(scanner, ",")) return take(scanner, ")");
  }
  return true;
}

static bool take_dictionary(Scanner *scanner, Word *out_type, AcStoredTensor *out) {
  enum { TYPE = 1, ORDER = 2, SHAPE = 4 };
  int seen = 0;
  if (!take(scanner, "{")) return false;
  while (!take(scanner, "}")) {
    Word key;
    if (!take_string(scanner, &key) || !take(scanner, ":")) return false;
    if (!strcmp(key.chars, "descr") && take_string(scanner, out_type)) {
      seen |= TYPE;
    } else if (!strcmp(key.chars, "shape") && take_shape(scanner, &out->shape)) {
      seen |= SHAPE;
    } else if (!strcmp(key.chars, "fortran_order")) {
      out->fortran_order = take(scanner, "True");
      if (!out->fortran_order && !take(scanner, "False")) return false;
      seen |= ORDER;
    } else {
      return false;
    }
    take(scanner, ",");
  }
  return seen == (TYPE | ORDER | SHAPE);
}

static bool decode_type(const char *text, AcStoredTensor *out) {
  out->big_endian = text[0] == '>';
  if (text[0] && strchr("<>|=", text[0])) text++;
  if (!strcmp(text, "V2")) { // how ml_dtypes saves it
    out->type = ARENAC_BFLOAT16;
    return true;
  }
  if (strlen(text) != 2) return false;
  for (int type = 0; type < ARENAC_BFLOAT16; type++) {
    const AcTypeInfo *info = ac_type_info(type);
    if (info && info->kind == text[0] && info->size == text[1] - '0') {
      out->type = (AcType)type;
      return true;
    }
  }
  return false;
}

bool ac_npy_has_magic(const unsigned char *bytes, size_t size) {
  return size >= MAGIC_SIZE && !memcmp(bytes, MAGIC, MAGIC_SIZE);
}

bool ac_npy_parse(const unsigned char *bytes, size_t size, AcStoredTensor *out, AcError *error) {
  if (!ac_npy_has_magic(bytes, size)) return ac_error(error, "this is not a .npy file");
  if (size < MAGIC_SIZE + 6) return ac_error(error, "the .npy header is cut short");
  int version = bytes[MAGIC_SIZE];
  if (version < 1 || version > 3)
    return ac_error(error, "the .npy format is version %d; versions 1 to 3 are read", version);
  AcType length_type = version == 1 ? ARENAC_UINT16 : ARENAC_UINT32;
  size_t length = ac_bits_load(length_type, bytes + MAGIC_SIZE + 2, 0);
  size_t start = MAGIC_SIZE + 2 + (size_t)ac_type_size(length_type);
  if (length > size - start) return ac_error(error, "the .npy header is cut short");

  *out = (AcStoredTensor){.bytes = bytes + start + length, .size = size - start - length};
  Scanner scanner = {(const char *)bytes + start, (const char *)out->bytes};
  Word type = {0};
  if (!take_dictionary(&scanner, &type, out) || ac_shape_count(&out->shape) == AC_NONE)
    return ac_error(error, "the .npy header does not describe a plain array of at most %d axes",
                    AC_MAX_RANK);
  if (!decode_type(type.chars, out))
    return ac_error(error, "NumPy's type '%s' is not a float, an integer or a bool", type.chars);
  return ac_stored_check_size(out, error);
}

static void write_header(FILE *file, const AcView *view) {
  const AcTypeInfo *info = ac_type_info(view->type == ARENAC_BFLOAT16 ? ARENAC_UINT16 : view->type);
  char text[128 + sizeof(AcShapeText) + AC_MAX_RANK];
  int length = snprintf(text, sizeof text, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                        info->size == 1 ? '|' : '<', info->kind, info->size);
  for (int axis = 0; axis < view->shape.rank; axis++)
    length += snprintf(text + length, sizeof text - (size_t)length, "%" PRId64 ", ",
                       view->shape.dims[axis]);
  length += snprintf(text + length, sizeof text - (size_t)length, "), }");
  int start = MAGIC_SIZE + 4;
  int padded = (start + length + HEADER_ALIGNMENT) / HEADER_ALIGNMENT * HEADER_ALIGNMENT - start;
  fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 0xff, padded >> 8, padded - 1, text);
}

static void write_elements(FILE *file, const AcView *view) {
  size_t size = (size_t)ac_type_size(view->type);
  int64_t count = ac_shape_count(&view->shape), run = 1;
  // The innermost axes that have no gaps are written in one piece.
  AcShape outer = view->shape;
  while (outer.rank && (outer.dims[outer.rank - 1] == 1 || view->strides[outer.rank - 1] == run))
    run *= outer.dims[--outer.rank];
  AcWalk walk = {.shape = &outer, .strides = view->strides};
  for (int64_t done = 0; done < count; done += run, ac_walk_advance(&walk))
    fwrite(view->data + walk.position * (int64_t)size, size, (size_t)run, file);
}

bool ac_npy_write(const char *path, const AcView *view, AcError *error) {
  AcPath partial;
  if (!ac_path_format(&partial, error, "%s.%ld.partial", path, (long)getpid())) return false;
  FILE *file = fopen(partial.chars, "wb");
  if (file) {
    write_header(file, view);
    write_elements(file, view);
    bool written = !ferror(file);
    if (!fclose(file) && written && !rename(partial.chars, path)) return true;
  }
  ac_error(error, "cannot write %s: %s", path, strerror(errno));
  remove(partial.chars);
  return false;
}
