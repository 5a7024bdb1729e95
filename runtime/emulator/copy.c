// Copies and fills, which finish as late as CUDA's rules for each kind of memory allow.
#include <string.h>

#include "runtime/emulator/memory.h"
#include "runtime/emulator/stream.h"

// A copy from pageable memory returns once its last bytes are in the driver's staging buffer.
enum { STAGING_BYTES = 64 * 1024 };

typedef struct {
  char *to;
  const char *from;
  size_t size;
} Copy;

static void copy_run(const void *payload) {
  const Copy *copy = payload;
  memcpy(copy->to, copy->from, copy->size);
}

// Leaves `staged_size` bytes of room after the queued copy.
static Copy *copy_enqueue(cudaStream_t stream, Copy copy, size_t staged_size) {
  Copy *queued = ac_emu_enqueue(stream, copy_run, sizeof copy + staged_size);
  *queued = copy;
  return queued;
}

static cudaError_t upload_pageable(cudaStream_t stream, Copy copy) {
  size_t tail = copy.size < STAGING_BYTES ? copy.size : STAGING_BYTES, head = copy.size - tail;
  if (head) {
    copy_enqueue(stream, (Copy){copy.to, copy.from, head}, 0);
    AC_EMU_TRY(cudaStreamSynchronize(stream));
  }
  Copy *queued = copy_enqueue(stream, (Copy){copy.to + head, NULL, tail}, tail);
  queued->from = memcpy(queued + 1, copy.from + head, tail);
  return cudaSuccess;
}

static cudaError_t copy_check(Copy copy, AcEmuPlace to, AcEmuPlace from, enum cudaMemcpyKind kind) {
  if (to == AC_EMU_STRAY || from == AC_EMU_STRAY)
    return ac_emu_refuse(cudaErrorInvalidValue, "a copy of %zu bytes leaves its allocation",
                         copy.size);
  static const enum cudaMemcpyKind kinds[2][2] = {
      {cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
      {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
  if (kind != cudaMemcpyDefault && kind != kinds[from == AC_EMU_DEVICE][to == AC_EMU_DEVICE])
    return ac_emu_refuse(cudaErrorInvalidValue, "a copy's kind does not match its pointers");
  uintptr_t distance = (uintptr_t)copy.to - (uintptr_t)copy.from;
  if (distance < copy.size || -distance < copy.size)
    return ac_emu_refuse(cudaErrorInvalidValue, "a copy overlaps its source");
  return cudaSuccess;
}

static cudaError_t copy_start(Copy copy, enum cudaMemcpyKind kind, cudaStream_t stream,
                              bool is_async) {
  AC_EMU_TRY(ac_emu_stream_check(stream));
  if (copy.size == 0) return cudaSuccess;
  AcEmuPlace to = ac_emu_place_of(copy.to, copy.size), from = ac_emu_place_of(copy.from, copy.size);
  AC_EMU_TRY(copy_check(copy, to, from, kind));
  bool is_captured = ac_emu_stream_is_capturing(stream);
  if (!is_captured && from == AC_EMU_PAGEABLE && to == AC_EMU_DEVICE)
    return upload_pageable(stream, copy);
  copy_enqueue(stream, copy, 0);
  bool stays_on_device = to == AC_EMU_DEVICE && from == AC_EMU_DEVICE;
  bool is_pageable = to == AC_EMU_PAGEABLE || from == AC_EMU_PAGEABLE;
  if (is_captured || stays_on_device || (is_async && !is_pageable)) return cudaSuccess;
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return copy_start((Copy){to, from, size}, kind, stream, true);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
  AC_EMU_TRY(ac_emu_forbid_capture("cudaMemcpy"));
  return copy_start((Copy){to, from, size}, kind, NULL, false);
}

typedef struct {
  void *to;
  int byte;
  size_t size;
} Fill;

static void fill_run(const void *payload) {
  const Fill *fill = payload;
  memset(fill->to, fill->byte, fill->size);
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t size, cudaStream_t stream) {
  AC_EMU_TRY(ac_emu_stream_check(stream));
  if (size == 0) return cudaSuccess;
  if (ac_emu_place_of(to, size) != AC_EMU_DEVICE)
    return ac_emu_refuse(cudaErrorInvalidValue, "a fill of %zu bytes leaves device memory", size);
  *(Fill *)ac_emu_enqueue(stream, fill_run, sizeof(Fill)) = (Fill){to, byte, size};
  return cudaSuccess;
}

cudaError_t cudaMemset(void *to, int byte, size_t size) {
  return cudaMemsetAsync(to, byte, size, NULL);
}
