// Element types and shapes, for the compiler and the executable. None of this is on the path of a
// run, so it is written for all types at once and not for speed.
#include "runtime/formats/element.h"

#include "runtime/abi/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const AcTypeInfo ac_types[AC_TYPE_LIMIT] = {
    [ARENAC_FLOAT16] = {"float16", 2, 'f'}, [ARENAC_BFLOAT16] = {"bfloat16", 2, 'f'},
    [ARENAC_FLOAT32] = {"float32", 4, 'f'}, [ARENAC_FLOAT64] = {"float64", 8, 'f'},
    [ARENAC_INT8] = {"int8", 1, 'i'},       [ARENAC_UINT8] = {"uint8", 1, 'u'},
    [ARENAC_INT16] = {"int16", 2, 'i'},     [ARENAC_UINT16] = {"uint16", 2, 'u'},
    [ARENAC_INT32] = {"int32", 4, 'i'},     [ARENAC_UINT32] = {"uint32", 4, 'u'},
    [ARENAC_INT64] = {"int64", 8, 'i'},     [ARENAC_UINT64] = {"uint64", 8, 'u'},
    [ARENAC_BOOL] = {"bool", 1, 'b'},
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are the low bytes of a word");

uint64_t ac_bits_load(AcType type, const void *elements, int64_t position) {
  uint64_t bits = 0;
  int size = ac_type_size(type);
  memcpy(&bits, (const char *)elements + position * size, (size_t)size);
  return bits;
}

void ac_bits_store(AcType type, void *elements, int64_t position, uint64_t bits) {
  int size = ac_type_size(type);
  memcpy((char *)elements + position * size, &bits, (size_t)size);
}

uint64_t ac_bits_extend(AcType type, uint64_t bits) {
  const AcTypeInfo *info = &ac_types[type];
  uint64_t sign = (uint64_t)1 << (info->size * 8 - 1);
  bits &= sign | (sign - 1);
  return info->kind == 'i' ? (bits ^ sign) - sign : info->kind == 'b' ? bits != 0 : bits;
}

typedef union {
  uint64_t bits;
  float float32;
  double float64;
} FloatBits;

double ac_bits_to_number(AcType type, uint64_t bits) {
  switch (type) {
  case ARENAC_FLOAT32: return (FloatBits){bits}.float32;
  case ARENAC_FLOAT64: return (FloatBits){bits}.float64;
  case ARENAC_FLOAT16: return ac_from_f16((AcHalf)bits);
  case ARENAC_BFLOAT16: return ac_from_bf16((AcBFloat)bits);
  case ARENAC_UINT64: return (double)bits;
  default: return (double)(int64_t)ac_bits_extend(type, bits);
  }
}

uint64_t ac_bits_from_number(AcType type, double number) {
  FloatBits element = {0};
  switch (type) {
  case ARENAC_FLOAT32: element.float32 = (float)number; return element.bits & UINT32_MAX;
  case ARENAC_FLOAT64: element.float64 = number; return element.bits;
  case ARENAC_FLOAT16: return ac_f64_to_f16(number);
  case ARENAC_BFLOAT16: return ac_f64_to_bf16(number);
  default: return (uint64_t)(int64_t)number;
  }
}

bool ac_bits_convert(AcType from, AcType to, uint64_t *bits) {
  if (ac_type_is_float(from)) {
    if (from != to) *bits = ac_bits_from_number(to, ac_bits_to_number(from, *bits));
    return true;
  }
  *bits = ac_bits_extend(from, *bits);
  bool signs_differ = (ac_type_info(from)->kind == 'i') != (ac_type_info(to)->kind == 'i');
  return ac_bits_extend(to, *bits) == *bits && !(signs_differ && *bits >> 63);
}

static inline bool has_full_exponent(const char *elements, int64_t count, size_t size,
                                     uint64_t exponent) {
  bool found = false;
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = 0;
    memcpy(&bits, elements + (size_t)i * size, size);
    found |= (bits & exponent) == exponent;
  }
  return found;
}

bool ac_all_finite(AcType type, const void *elements, int64_t count) {
  if (!ac_type_is_float(type)) return true;
  const uint64_t exponent = ac_bits_from_number(type, INFINITY);
  switch (ac_type_size(type)) {
  case 2: return !has_full_exponent(elements, count, 2, exponent);
  case 4: return !has_full_exponent(elements, count, 4, exponent);
  default: return !has_full_exponent(elements, count, 8, exponent);
  }
}

void ac_bits_print(FILE *out, AcType type, uint64_t bits) {
  if (ac_type_is_float(type))
    fprintf(out, "%.6g", ac_bits_to_number(type, bits));
  else if (type == ARENAC_UINT64)
    fprintf(out, "%" PRIu64, bits);
  else
    fprintf(out, "%" PRId64, (int64_t)ac_bits_extend(type, bits));
}

AcShape ac_shape(int rank, const int64_t *dims) {
  AcShape shape = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) shape.dims[axis] = dims[axis];
  return shape;
}

AcShape ac_shape_at(int rank, const AcExtent *dims, AcSizes at) {
  AcShape shape = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) {
    int64_t dim = ac_extent_at(dims[axis], at);
    shape.dims[axis] = dim < 0 ? 0 : dim;
  }
  return shape;
}

bool ac_shape_equal(const AcShape *a, const AcShape *b) {
  return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof a->dims[0]);
}

int64_t ac_shape_count(const AcShape *shape) {
  // An empty tensor's other extents are bounded too, so that its strides cannot overflow.
  const int64_t limit = INT64_MAX / 16;
  int64_t product = 1;
  bool empty = false;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t dim = shape->dims[axis];
    if (dim < 0 || dim > limit / product) return AC_NONE;
    empty |= dim == 0;
    product *= dim ? dim : 1;
  }
  return empty ? 0 : product;
}

AcShapeText ac_shape_text(const AcShape *shape) {
  AcShapeText text = {"["};
  size_t length = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    length += (size_t)snprintf(text.chars + length, sizeof text.chars - length, "%s%" PRId64,
                               axis ? "," : "", shape->dims[axis]);
  text.chars[length] = ']';
  return text;
}

void ac_shape_strides(const AcShape *shape, int64_t out_row_major[AC_MAX_RANK]) {
  int64_t stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    out_row_major[axis] = stride;
    stride *= shape->dims[axis];
  }
}

void ac_walk_advance(AcWalk *walk) {
  for (int axis = walk->shape->rank - 1; axis >= 0; axis--) {
    if (++walk->index[axis] < walk->shape->dims[axis]) {
      walk->position += walk->strides[axis];
      return;
    }
    walk->position -= (walk->index[axis] - 1) * walk->strides[axis];
    walk->index[axis] = 0;
  }
}

AcView ac_view_row_major(AcType type, AcShape shape, const void *data) {
  AcView view = {.type = type, .shape = shape, .data = data};
  ac_shape_strides(&shape, view.strides);
  return view;
}

static void print_statistics(FILE *out, const AcView *view, int64_t count) {
  double lowest = INFINITY, highest = -INFINITY, mean = 0, squares = 0;
  int64_t finite = 0, nans = 0;
  AcWalk walk = ac_view_walk(view);
  for (int64_t i = 0; i < count; i++) {
    double x = ac_bits_to_number(view->type, ac_view_next(view, &walk));
    nans += isnan(x) != 0;
    if (!isfinite(x)) continue;
    lowest = fmin(lowest, x);
    highest = fmax(highest, x);
    double change = x - mean;
    mean += change / (double)++finite;
    squares += change * (x - mean);
  }
  if (finite)
    fprintf(out, " min=%.6g max=%.6g mean=%.6g std=%.6g", lowest, highest, mean,
            sqrt(squares / (double)finite));
  if (nans) fprintf(out, " nan=%" PRId64, nans);
  if (finite + nans < count) fprintf(out, " inf=%" PRId64, count - finite - nans);
}

void ac_view_print(FILE *out, const AcView *view, int values) {
  int64_t count = ac_shape_count(&view->shape);
  fprintf(out, "%s%s", ac_type_name(view->type), ac_shape_text(&view->shape).chars);
  print_statistics(out, view, count);
  AcWalk walk = ac_view_walk(view);
  for (int i = 0; i < values && i < count; i++) {
    fputs(i ? " " : "\n  ", out);
    ac_bits_print(out, view->type, ac_view_next(view, &walk));
  }
  fputs(count > values ? " ...\n" : "\n", out);
}
