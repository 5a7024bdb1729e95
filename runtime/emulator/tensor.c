// Copying strided tensors to and from dense floats, and finding out whether they share bytes.
#include "runtime/emulator/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/abi/scalar.h"
#include "runtime/emulator/memory.h"

enum { LAST = AC_EMU_RANK - 1 };

int64_t ac_emu_count(int rank, const int64_t *dims) {
  int64_t count = 1;
  for (int d = 0; d < rank; d++) count *= dims[d];
  return count;
}

int64_t *ac_emu_offsets(int rank, const int64_t *dims, const int64_t *strides) {
  int64_t *offsets = ac_emu_allocate(ac_emu_count(rank, dims) * sizeof *offsets);
  int64_t known = 1;
  for (int d = rank - 1; d >= 0; known *= dims[d--])
    for (int64_t i = known; i < known * dims[d]; i++) offsets[i] = offsets[i - known] + strides[d];
  return offsets;
}

AcEmuTensor ac_emu_tensor_dense(void *data, AcEmuType type, const int64_t dims[AC_EMU_RANK]) {
  AcEmuTensor tensor = {.data = data, .type = type};
  for (int d = 0; d < AC_EMU_RANK; d++) {
    tensor.dims[d] = dims[d];
    tensor.strides[d] = ac_emu_count(LAST - d, dims + d + 1);
  }
  return tensor;
}

// A tensor as runs along its last dimension.
typedef struct {
  int64_t *starts; // the caller frees it
  int64_t count, length, stride;
} Rows;

static Rows rows_of(const AcEmuTensor *tensor) {
  return (Rows){ac_emu_offsets(LAST, tensor->dims, tensor->strides),
                ac_emu_count(LAST, tensor->dims), tensor->dims[LAST], tensor->strides[LAST]};
}

static float round_to_tf32(float x) {
  return x != x ? x : ac_float_of((ac_bits_of(x) + 0x1000) & ~0x1fffu);
}

float *ac_emu_tensor_load(const AcEmuTensor *tensor, bool as_tf32) {
  Rows rows = rows_of(tensor);
  float *values = ac_emu_allocate(rows.count * rows.length * sizeof *values), *to = values;
  const float *wide = tensor->data;
  const uint16_t *narrow = tensor->data;
  for (int64_t r = 0; r < rows.count; r++, to += rows.length) {
    int64_t at = rows.starts[r];
    if (tensor->type == AC_EMU_FLOAT && rows.stride == 1 && !as_tf32) {
      memcpy(to, wide + at, rows.length * sizeof *to);
      continue;
    }
    for (int64_t i = 0; i < rows.length; i++, at += rows.stride)
      to[i] = tensor->type == AC_EMU_HALF     ? ac_from_f16(narrow[at])
              : tensor->type == AC_EMU_BFLOAT ? ac_from_bf16(narrow[at])
              : as_tf32                       ? round_to_tf32(wide[at])
                                              : wide[at];
  }
  free(rows.starts);
  return values;
}

void ac_emu_tensor_store(const AcEmuTensor *tensor, const float *values) {
  Rows rows = rows_of(tensor);
  float *wide = tensor->data;
  uint16_t *narrow = tensor->data;
  for (int64_t r = 0; r < rows.count; r++, values += rows.length) {
    int64_t at = rows.starts[r];
    for (int64_t i = 0; i < rows.length; i++, at += rows.stride)
      if (tensor->type == AC_EMU_FLOAT)
        wide[at] = values[i];
      else
        narrow[at] = tensor->type == AC_EMU_HALF ? ac_to_f16(values[i]) : ac_to_bf16(values[i]);
  }
  free(rows.starts);
}

void ac_emu_blend(float *values, float alpha, float beta, const AcEmuTensor *addend) {
  int64_t count = ac_emu_count(AC_EMU_RANK, addend->dims);
  if (alpha != 1)
    for (int64_t i = 0; i < count; i++) values[i] *= alpha;
  if (beta == 0) return;
  float *more = ac_emu_tensor_load(addend, false);
  for (int64_t i = 0; i < count; i++) values[i] += beta * more[i];
  free(more);
}

void ac_emu_scribble(void *workspace, size_t size) {
  // Not AC_EMU_UNWRITTEN throughout, so that whoever watches the memory sees that it was written.
  for (size_t i = 0; i < size; i++) ((unsigned char *)workspace)[i] = i % 2 ? 0x7f : 0xfe;
}

// Checks

typedef struct {
  uintptr_t from, to;
} Span;

static Span span_of(const AcEmuTensor *tensor) {
  int64_t last = 0;
  for (int d = 0; d < AC_EMU_RANK; d++) last += (tensor->dims[d] - 1) * tensor->strides[d];
  size_t size = ac_emu_count(AC_EMU_RANK, tensor->dims) ? (size_t)last + 1 : 0;
  uintptr_t from = (uintptr_t)tensor->data;
  return (Span){from, from + size * ac_emu_type_size(tensor->type)};
}

static Span span_common(Span a, Span b) {
  return (Span){a.from > b.from ? a.from : b.from, a.to < b.to ? a.to : b.to};
}

// `map` has a flag for each byte of `span`. Returns whether the tensor covers one that is set,
// and sets those it covers if asked to.
static bool map_visit(bool *map, Span span, const AcEmuTensor *tensor, bool should_mark) {
  Rows rows = rows_of(tensor);
  size_t size = ac_emu_type_size(tensor->type);
  bool is_dense = rows.stride == 1, is_hit = false;
  for (int64_t r = 0; r < rows.count && !is_hit; r++)
    for (int64_t i = 0; i < (is_dense ? 1 : rows.length); i++) {
      uintptr_t from = (uintptr_t)tensor->data + (rows.starts[r] + i * rows.stride) * size;
      Span part = span_common(span, (Span){from, from + (is_dense ? rows.length : 1) * size});
      if (part.from >= part.to) continue;
      bool *flags = map + (part.from - span.from);
      is_hit |= memchr(flags, true, part.to - part.from) != NULL;
      if (should_mark) memset(flags, true, part.to - part.from);
    }
  free(rows.starts);
  return is_hit;
}

// Exact, since two slices of channels-last data interleave without touching. With no `other`,
// whether two of the tensor's own elements coincide.
static bool overlaps(const AcEmuTensor *tensor, const AcEmuTensor *other) {
  Span span = span_common(span_of(tensor), span_of(other ? other : tensor));
  if (span.from >= span.to) return false;
  bool *map = ac_emu_allocate(span.to - span.from);
  bool is_hit = map_visit(map, span, tensor, true);
  if (other) is_hit = map_visit(map, span, other, false);
  free(map);
  return is_hit;
}

static bool is_same_view(const AcEmuTensor *a, const AcEmuTensor *b) {
  for (int d = 0; d < AC_EMU_RANK; d++)
    if (a->dims[d] != b->dims[d] || (a->dims[d] > 1 && a->strides[d] != b->strides[d]))
      return false;
  return a->data == b->data && a->type == b->type;
}

cudaError_t ac_emu_check_operand(const AcEmuTensor *tensor, size_t alignment, const char *name) {
  Span span = span_of(tensor);
  if (span.from == span.to) return cudaSuccess;
  if (ac_emu_place_of(tensor->data, span.to - span.from) != AC_EMU_DEVICE)
    return ac_emu_fault(cudaErrorIllegalAddress, "%s does not lie inside device memory", name);
  if (alignment < ac_emu_type_size(tensor->type)) alignment = ac_emu_type_size(tensor->type);
  if (span.from % alignment)
    return ac_emu_fault(cudaErrorMisalignedAddress,
                        "%s is misaligned: a multiple of %zu was promised", name, alignment);
  return cudaSuccess;
}

cudaError_t ac_emu_check_output(const AcEmuTensor *tensor, const char *name) {
  if (!overlaps(tensor, NULL)) return cudaSuccess;
  return ac_emu_fault(cudaErrorLaunchFailure, "%s overlaps itself", name);
}

cudaError_t ac_emu_check_apart(const AcEmuTensor *output, const AcEmuTensor *input,
                               bool may_be_same, const char *name) {
  if ((may_be_same && is_same_view(output, input)) || !overlaps(output, input)) return cudaSuccess;
  return ac_emu_fault(cudaErrorLaunchFailure, "%s overlaps the output", name);
}

cudaError_t ac_emu_check_workspace(void *workspace, size_t size, const AcEmuTensor *operand) {
  if (size == 0) return cudaSuccess;
  if (ac_emu_place_of(workspace, size) != AC_EMU_DEVICE)
    return ac_emu_fault(cudaErrorIllegalAddress,
                        "a workspace of %zu bytes does not lie inside device memory", size);
  const int64_t dims[] = {1, 1, 1, 1, (int64_t)(size + 1) / 2};
  AcEmuTensor room = ac_emu_tensor_dense(workspace, AC_EMU_HALF, dims);
  if (!overlaps(&room, operand)) return cudaSuccess;
  return ac_emu_fault(cudaErrorLaunchFailure, "a workspace overlaps an operand");
}
