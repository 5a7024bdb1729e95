// Checks a launch against the card's limits, logs it, and queues it with a copy of its arguments.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/emulator/footprint.h"
#include "runtime/emulator/grid.h"
#include "runtime/emulator/memory.h"
#include "runtime/emulator/shared.h"
#include "runtime/emulator/stream.h"
#include "runtime/emulator/symbol.h"

// What the card remembers of a kernel.
typedef struct Function {
  struct Function *next;
  const void *address;
  size_t shared_limit; // of its dynamic shared memory
  AcEmuName name;      // empty until it is logged
} Function;

static Function *functions;

static Function *function_at(const void *address) {
  Function *function = functions;
  while (function && function->address != address) function = function->next;
  if (function) return function;
  function = ac_emu_allocate(sizeof *function);
  *function = (Function){functions, address, AC_EMU_MAX_SHARED};
  return functions = function;
}

cudaError_t cudaFuncSetAttribute(const void *function, enum cudaFuncAttribute attribute,
                                 int value) {
  AC_EMU_TRY(ac_emu_enter());
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
    return ac_emu_refuse(cudaErrorInvalidValue, "attribute %d of a kernel is not emulated",
                         attribute);
  if (value < 0 || value > ac_emu_card()->shared_kib << 10)
    return ac_emu_refuse(cudaErrorInvalidValue,
                         "no block of this card has %d bytes of shared memory", value);
  function_at(function)->shared_limit = (size_t)value;
  return cudaSuccess;
}

// The log

static struct {
  void (*watch)(void *context, AcEmuLaunch launch);
  void *context;
} watcher;

void ac_emu_watch_launches(void (*watch)(void *context, AcEmuLaunch launch), void *context) {
  watcher.watch = watch;
  watcher.context = context;
}

void ac_emu_log_library_call(const char *library) {
  if (watcher.watch) watcher.watch(watcher.context, (AcEmuLaunch){library, 0, 0});
}

static int64_t volume(dim3 size) { return (int64_t)size.x * size.y * size.z; }

// A program without C++'s library has only "_ZN6arenac6attendIf...", where each name follows its
// length and the function's own comes last.
static AcEmuName last_of_mangled(AcEmuName mangled) {
  AcEmuName name = mangled;
  for (char *at = mangled.text + strspn(mangled.text, "_ZNL"); isdigit((unsigned char)*at);) {
    size_t length = strtoul(at, &at, 10);
    snprintf(name.text, sizeof name.text, "%.*s", (int)length, at);
    if (mangled.text[2] != 'N') break;
    at += strnlen(at, length);
    at += *at == 'L';
  }
  return name;
}

// "attend<float, 4, 1>", without its type, namespaces and parameters.
static AcEmuName short_name(const void *function) {
  static const char *const clutter[] = {"void ", "arenac::", "(anonymous namespace)::"};
  AcEmuName name = ac_emu_symbol_name(function);
  if (strncmp(name.text, "_Z", 2) == 0) return last_of_mangled(name);
  for (size_t i = 0; i < sizeof clutter / sizeof *clutter; i++)
    for (char *at; (at = strstr(name.text, clutter[i]));) {
      const char *rest = at + strlen(clutter[i]);
      memmove(at, rest, strlen(rest) + 1);
    }
  name.text[strcspn(name.text, "(")] = '\0';
  return name;
}

static void log_launch(Function *function, const cudaLaunchConfig_t *config) {
  if (!watcher.watch) return;
  if (!function->name.text[0]) function->name = short_name(function->address);
  watcher.watch(watcher.context, (AcEmuLaunch){function->name.text, volume(config->gridDim),
                                               (int)volume(config->blockDim)});
}

int ac_emu_multiprocessors(void) { return ac_emu_card()->multiprocessors; }

// Idle is under two fifths busy. A block with little to do ends in about the time of a launch,
// however few others there are.
bool ac_emu_leaves_card_idle(int64_t blocks, int64_t bytes) {
  enum { BRIEF_BLOCK_BYTES = 24 << 10 };
  return blocks > 0 && 5 * blocks < 2 * (int64_t)ac_emu_multiprocessors() &&
         bytes / blocks > BRIEF_BLOCK_BYTES;
}

// Launches

typedef struct {
  cudaLaunchConfig_t config;
  AcEmuKernel kernel;
  bool is_cooperative;
  _Alignas(64) char closure[];
} Launch;

static void launch_run(const void *payload) {
  const Launch *launch = payload;
  const void *function = launch->kernel.function;
  ac_emu_shared_begin_grid(launch->config.dynamicSmemBytes);
  ac_emu_grid_run(&launch->config, &launch->kernel, launch->is_cooperative);
  if (!ac_emu_shared_end_grid())
    ac_emu_fault(cudaErrorIllegalAddress, "%s wrote past its dynamic shared memory",
                 ac_emu_symbol_name(function).text);
  if (!ac_emu_margins_are_intact())
    ac_emu_fault(cudaErrorIllegalAddress, "illegal address: %s wrote just outside an allocation",
                 ac_emu_symbol_name(function).text);
}

static bool fits(dim3 size, unsigned x, unsigned y, unsigned z) {
  return size.x && size.y && size.z && size.x <= x && size.y <= y && size.z <= z;
}

static const char *exceeded_limit(const cudaLaunchConfig_t *config, const Function *function) {
  dim3 block = config->blockDim;
  if (!fits(config->gridDim, INT32_MAX, AC_EMU_MAX_GRID_YZ, AC_EMU_MAX_GRID_YZ))
    return "the grid is empty or too large";
  if (!fits(block, AC_EMU_MAX_THREADS, AC_EMU_MAX_THREADS, AC_EMU_MAX_BLOCK_Z) ||
      block.x * block.y * block.z > AC_EMU_MAX_THREADS)
    return "the block is empty or too large";
  if (config->dynamicSmemBytes > function->shared_limit)
    return "it asks for too much shared memory";
  for (unsigned i = 0; i < config->numAttrs; i++)
    if (config->attrs[i].id != cudaLaunchAttributeCooperative)
      return "its attributes are not emulated";
  return NULL;
}

// How many blocks the card can run at once. Registers may allow fewer, but only nvcc knows of
// those.
static int64_t resident_blocks(const cudaLaunchConfig_t *config) {
  enum { RESERVED = 1 << 10 }; // of a multiprocessor's shared memory, for each block
  const AcCard *card = ac_emu_card();
  int64_t each = card->blocks_each, by_threads = card->threads_each / volume(config->blockDim);
  int64_t by_memory =
      ((card->shared_kib << 10) + RESERVED) / ((int64_t)config->dynamicSmemBytes + RESERVED);
  if (by_threads < each) each = by_threads;
  if (by_memory < each) each = by_memory;
  return each * card->multiprocessors;
}

cudaError_t ac_emu_launch(const cudaLaunchConfig_t *config, const AcEmuKernel *kernel) {
  AC_EMU_TRY(ac_emu_stream_check(config->stream));
  Function *function = function_at(kernel->function);
  const char *problem = exceeded_limit(config, function);
  dim3 grid = config->gridDim, block = config->blockDim;
  if (problem)
    return ac_emu_refuse(cudaErrorInvalidConfiguration, "%s<<<(%u,%u,%u), (%u,%u,%u)>>>: %s",
                         ac_emu_symbol_name(kernel->function).text, grid.x, grid.y, grid.z, block.x,
                         block.y, block.z, problem);
  for (int i = 0; i < kernel->argument_count; i++)
    if (kernel->pointers[i] && ac_emu_place_of(kernel->pointers[i], 0) == AC_EMU_PAGEABLE)
      return ac_emu_fault(cudaErrorIllegalAddress, "argument %d of %s points into host memory",
                          i + 1, ac_emu_symbol_name(kernel->function).text);
  bool is_cooperative = config->numAttrs && config->attrs->val.cooperative;
  if (is_cooperative &&
      (volume(grid) > resident_blocks(config) || ac_emu_misbehaves(AC_EMU_COOPERATION_REFUSED)))
    return ac_emu_refuse(cudaErrorCooperativeLaunchTooLarge,
                         "the %lld blocks of %s cannot all run at once", (long long)volume(grid),
                         ac_emu_symbol_name(kernel->function).text);
  log_launch(function, config);

  ac_emu_load_code(kernel->function);
  Launch *launch =
      ac_emu_enqueue(config->stream, launch_run, sizeof *launch + kernel->closure_size);
  launch->config = *config;
  launch->kernel = *kernel;
  launch->is_cooperative = is_cooperative;
  launch->kernel.closure = memcpy(launch->closure, kernel->closure, kernel->closure_size);
  return cudaSuccess;
}
