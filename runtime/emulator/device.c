// The calls that describe the emulated card, and its error state.
#include "runtime/emulator/device.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/emulator/hooks.h"

static struct {
  bool is_started, is_reversed;
  bool misbehaves[AC_EMU_MISBEHAVIOURS];
  AcCard card;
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

static void read_order(void) {
  const char *order = getenv("ARENAC_EMULATOR_ORDER");
  device.is_reversed = order && strcmp(order, "reverse") == 0;
  if (order && *order && !device.is_reversed && strcmp(order, "forward") != 0)
    ac_emu_fault(cudaErrorInitializationError,
                 "ARENAC_EMULATOR_ORDER is '%s'; it must be forward or reverse", order);
}

static void read_card(void) {
  const char *arch = getenv("ARENAC_EMULATOR_ARCH");
  device.card = ac_card_like(90);
  if (!arch || !*arch) return;
  char *end = NULL;
  long number = strncmp(arch, "sm_", 3) == 0 ? strtol(arch + 3, &end, 10) : 0;
  if (number >= ac_cards[0].arch && number < 1000 && !*end)
    device.card = ac_card_like((int)number);
  else
    ac_emu_fault(cudaErrorInitializationError,
                 "ARENAC_EMULATOR_ARCH is '%s'; it must be sm_80, sm_90 and so on", arch);
}

static void read_misbehaviours(void) {
  static const char *const names[AC_EMU_MISBEHAVIOURS] = {
      [AC_EMU_CAPTURE_FAILS] = "capture",
      [AC_EMU_GRAPH_DOES_NOTHING] = "graph-launch",
      [AC_EMU_GRAPH_LEAKS] = "graph-leak",
      [AC_EMU_CUDNN_REFUSES_FUSED] = "cudnn-fused",
      [AC_EMU_CUDNN_REFUSES_ALL] = "cudnn",
      [AC_EMU_CUBLAS_REFUSES_BEST] = "cublas-best",
      [AC_EMU_CUBLAS_REFUSES_ALL] = "cublas",
      [AC_EMU_COOPERATION_REFUSED] = "cooperative",
      [AC_EMU_CUDNN_SPOILS_CAPTURE] = "cudnn-capture",
  };
  for (const char *at = getenv("ARENAC_EMULATOR_FAULT"); at && *at; at += *at == ',') {
    size_t length = strcspn(at, ",");
    int way = 0;
    while (way < AC_EMU_MISBEHAVIOURS &&
           (strncmp(names[way], at, length) != 0 || names[way][length]))
      way++;
    if (way < AC_EMU_MISBEHAVIOURS)
      device.misbehaves[way] = true;
    else
      ac_emu_fault(cudaErrorInitializationError, "ARENAC_EMULATOR_FAULT has no fault '%.*s'",
                   (int)length, at);
    at += length;
  }
}

static void read_capacity(void) {
  const char *memory = getenv("ARENAC_EMULATOR_MEMORY");
  device.capacity = (size_t)device.card.memory_gib << 30;
  if (!memory || !*memory) return;
  if (memory[strspn(memory, "0123456789")])
    ac_emu_fault(cudaErrorInitializationError,
                 "ARENAC_EMULATOR_MEMORY is '%s'; it must be a number of bytes", memory);
  device.capacity = strtoull(memory, NULL, 10);
}

cudaError_t ac_emu_enter(void) {
  if (!device.is_started) {
    device.is_started = true;
    read_order();
    read_card();
    read_capacity();
    read_misbehaviours();
    ac_emu_say("this run is emulated on the CPU, in %s order; its times say nothing about a GPU",
               device.is_reversed ? "reverse" : "forward");
  }
  return device.fault;
}

bool ac_emu_is_reversed(void) { return device.is_reversed; }
bool ac_emu_misbehaves(AcEmuMisbehaviour way) { return device.misbehaves[way]; }
const AcCard *ac_emu_card(void) { return &device.card; }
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
      .major = device.card.arch / 10,
      .minor = device.card.arch % 10,
      .totalGlobalMem = device.capacity,
      .multiProcessorCount = device.card.multiprocessors,
      .warpSize = AC_EMU_WARP,
      .sharedMemPerBlock = AC_EMU_MAX_SHARED,
      .sharedMemPerBlockOptin = (size_t)device.card.shared_kib << 10,
      .maxThreadsPerBlock = AC_EMU_MAX_THREADS,
      .maxThreadsPerMultiProcessor = device.card.threads_each,
      .maxThreadsDim = {AC_EMU_MAX_THREADS, AC_EMU_MAX_THREADS, AC_EMU_MAX_BLOCK_Z},
      .maxGridSize = {INT32_MAX, AC_EMU_MAX_GRID_YZ, AC_EMU_MAX_GRID_YZ},
  };
  snprintf(properties->name, sizeof properties->name, "NVIDIA %s (emulated)", device.card.name);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *out_value, enum cudaDeviceAttr attribute, int ordinal) {
  struct cudaDeviceProp card;
  AC_EMU_TRY(cudaGetDeviceProperties(&card, ordinal));
  switch (attribute) {
  case cudaDevAttrComputeCapabilityMajor: *out_value = card.major; break;
  case cudaDevAttrComputeCapabilityMinor: *out_value = card.minor; break;
  case cudaDevAttrCooperativeLaunch: *out_value = 1; break;
  case cudaDevAttrMultiProcessorCount: *out_value = card.multiProcessorCount; break;
  case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    *out_value = (int)card.sharedMemPerBlockOptin;
    break;
  default: return ac_emu_refuse(cudaErrorInvalidValue, "attribute %d is not emulated", attribute);
  }
  return cudaSuccess;
}
