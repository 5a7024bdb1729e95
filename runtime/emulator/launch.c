// Checks a launch against the card's limits, logs it, and queues it with a copy of its arguments.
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
  AcEmuName name; // empty until it is logged
} Function;

static Function *functions;

static Function *function_at(const void *address) {
  Function *function = functions;
  while (function && function->address != address) function = function->next;
  if (function) return function;
  function = ac_emu_allocate(sizeof *function);
  *function = (Function){functions, address};
  return functions = function;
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

static void log_launch(Function *function, const cudaLaunchConfig_t *config) {
  if (!watcher.watch) return;
  if (!function->name.text[0]) function->name = ac_emu_symbol_name(function->address);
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
  _Alignas(64) char closure[];
} Launch;

static void launch_run(const void *payload) {
  const Launch *launch = payload;
  const void *function = launch->kernel.function;
  ac_emu_shared_begin_grid();
  ac_emu_grid_run(&launch->config, &launch->kernel);
  if (!ac_emu_shared_end_grid(launch->config.dynamicSmemBytes))
    ac_emu_fault(cudaErrorIllegalAddress, "%s wrote past its dynamic shared memory",
                 ac_emu_symbol_name(function).text);
  if (!ac_emu_margins_are_intact())
    ac_emu_fault(cudaErrorIllegalAddress, "illegal address: %s wrote just outside an allocation",
                 ac_emu_symbol_name(function).text);
}

static bool fits(dim3 size, unsigned x, unsigned y, unsigned z) {
  return size.x && size.y && size.z && size.x <= x && size.y <= y && size.z <= z;
}

static const char *exceeded_limit(const cudaLaunchConfig_t *config) {
  dim3 block = config->blockDim;
  if (!fits(config->gridDim, INT32_MAX, AC_EMU_MAX_GRID_YZ, AC_EMU_MAX_GRID_YZ))
    return "the grid is empty or too large";
  if (!fits(block, AC_EMU_MAX_THREADS, AC_EMU_MAX_THREADS, AC_EMU_MAX_BLOCK_Z) ||
      block.x * block.y * block.z > AC_EMU_MAX_THREADS)
    return "the block is empty or too large";
  if (config->dynamicSmemBytes > AC_EMU_MAX_SHARED) return "it asks for too much shared memory";
  return config->numAttrs ? "launch attributes are not emulated" : NULL;
}

cudaError_t ac_emu_launch(const cudaLaunchConfig_t *config, const AcEmuKernel *kernel) {
  AC_EMU_TRY(ac_emu_stream_check(config->stream));
  const char *problem = exceeded_limit(config);
  dim3 grid = config->gridDim, block = config->blockDim;
  if (problem)
    return ac_emu_refuse(cudaErrorInvalidConfiguration, "%s<<<(%u,%u,%u), (%u,%u,%u)>>>: %s",
                         ac_emu_symbol_name(kernel->function).text, grid.x, grid.y, grid.z, block.x,
                         block.y, block.z, problem);
  for (int i = 0; i < kernel->argument_count; i++)
    if (kernel->pointers[i] && ac_emu_place_of(kernel->pointers[i], 0) == AC_EMU_PAGEABLE)
      return ac_emu_fault(cudaErrorIllegalAddress, "argument %d of %s points into host memory",
                          i + 1, ac_emu_symbol_name(kernel->function).text);
  Function *function = function_at(kernel->function);
  log_launch(function, config);

  ac_emu_load_code(kernel->function);
  Launch *launch =
      ac_emu_enqueue(config->stream, launch_run, sizeof *launch + kernel->closure_size);
  launch->config = *config;
  launch->kernel = *kernel;
  launch->kernel.closure = memcpy(launch->closure, kernel->closure, kernel->closure_size);
  return cudaSuccess;
}
