// The calls that describe the emulated card, and its error state.
#include "runtime/emulator/device.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/emulator/hooks.h"

static struct {
  bool is_started, is_reversed;
  size_t capacity;
  cudaError_t fault, last_error;
} device;

static void say(const char *format, va_list arguments) {
  fputs("CUDA emulator: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
}

void ac_emu_say(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  say(format, arguments);
  va_end(arguments);
}

cudaError_t ac_emu_refuse(cudaError_t error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  say(format, arguments);
  va_end(arguments);
  return device.last_error = error;
}

cudaError_t ac_emu_fault(cudaError_t error, const char *format, ...) {
  if (device.fault) return device.fault;
  va_list arguments;
  va_start(arguments, format);
  say(format, arguments);
  va_end(arguments);
  return device.fault = error;
}

static void read_environment(void) {
  const char *order = getenv("ARENAC_EMULATOR_ORDER");
  device.is_reversed = order && strcmp(order, "reverse") == 0;
  if (order && *order && !device.is_reversed && strcmp(order, "forward") != 0)
    ac_emu_fault(cudaErrorInitializationError,
                 "ARENAC_EMULATOR_ORDER is '%s'; it must be forward or reverse", order);

  const char *memory = getenv("ARENAC_EMULATOR_MEMORY");
  device.capacity = (size_t)80 << 30;
  if (!memory || !*memory) return;
  if (memory[strspn(memory, "0123456789")])
    ac_emu_fault(cudaErrorInitializationError,
                 "ARENAC_EMULATOR_MEMORY is '%s'; it must be a number of bytes", memory);
  device.capacity = strtoull(memory, NULL, 10);
}

cudaError_t ac_emu_enter(void) {
  if (!device.is_started) {
    device.is_started = true;
    read_environment();
    ac_emu_say("this run is emulated on the CPU, in %s order; its times say nothing about a GPU",
               device.is_reversed ? "reverse" : "forward");
  }
  return device.fault;
}

bool ac_emu_is_reversed(void) { return device.is_reversed; }
size_t ac_emu_capacity(void) { return device.capacity; }

void *ac_emu_allocate(size_t size) {
  void *memory;
  if (posix_memalign(&memory, 64, size ? size : 1) != 0) {
    ac_emu_say("the host is out of memory");
    abort();
  }
  return memset(memory, 0, size);
}

cudaError_t cudaPeekAtLastError(void) { return device.fault ? device.fault : device.last_error; }

cudaError_t cudaGetLastError(void) {
  cudaError_t error = cudaPeekAtLastError();
  device.last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaSuccess: return "no error";
  case cudaErrorInvalidValue: return "invalid argument";
  case cudaErrorMemoryAllocation: return "out of memory";
  case cudaErrorInitializationError: return "initialization error";
  case cudaErrorInvalidConfiguration: return "invalid launch configuration";
  case cudaErrorInvalidDevice: return "invalid device";
  case cudaErrorInvalidResourceHandle: return "invalid handle";
  case cudaErrorNotReady: return "not ready";
  case cudaErrorIllegalAddress: return "illegal memory access";
  case cudaErrorMisalignedAddress: return "misaligned address";
  case cudaErrorLaunchFailure: return "launch failure";
  case cudaErrorIllegalState: return "not permitted in the present state";
  case cudaErrorStreamCaptureUnsupported: return "not permitted during stream capture";
  case cudaErrorStreamCaptureInvalidated: return "the capture failed earlier";
  case cudaErrorStreamCaptureUnjoined: return "the capture has unjoined work";
  case cudaErrorStreamCaptureIsolation: return "a dependency crosses the capture's boundary";
  default: return "unknown error";
  }
}

static cudaError_t check_ordinal(int ordinal) {
  AC_EMU_TRY(ac_emu_enter());
  return ordinal ? ac_emu_refuse(cudaErrorInvalidDevice, "there is no device %d", ordinal)
                 : cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  *count = 1;
  return ac_emu_enter();
}

cudaError_t cudaGetDevice(int *ordinal) {
  *ordinal = 0;
  return ac_emu_enter();
}

cudaError_t cudaSetDevice(int ordinal) { return check_ordinal(ordinal); }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
  AC_EMU_TRY(check_ordinal(ordinal));
  *properties = (struct cudaDeviceProp){
      .name = "NVIDIA H100 (emulated)",
      .major = 9,
      .totalGlobalMem = device.capacity,
      .multiProcessorCount = 132,
      .warpSize = AC_EMU_WARP,
      .sharedMemPerBlock = AC_EMU_MAX_SHARED,
      .sharedMemPerBlockOptin = AC_EMU_MAX_SHARED,
      .maxThreadsPerBlock = AC_EMU_MAX_THREADS,
      .maxThreadsPerMultiProcessor = 2 * AC_EMU_MAX_THREADS,
      .maxThreadsDim = {AC_EMU_MAX_THREADS, AC_EMU_MAX_THREADS, AC_EMU_MAX_BLOCK_Z},
      .maxGridSize = {INT32_MAX, AC_EMU_MAX_GRID_YZ, AC_EMU_MAX_GRID_YZ},
  };
  return cudaSuccess;
}
