// The threads of a grid, one block after another.
//
// A thread runs until it returns or has to wait. One that returns leaves its fiber to the next, so
// a kernel that never waits is a plain loop on a single fiber. One that waits keeps its fiber, and
// the next thread takes an idle one. The next is always the first that is ready (in reverse order,
// the last), so each warp gets as far ahead of the others as the barriers allow.
//
// A block that reaches the grid's barrier is parked, with its fibers and a copy of its shared
// memory. Once all are, they go on in the same order, so each block too gets as far ahead as it
// can.
#include "runtime/emulator/grid.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/emulator/fiber.h"
#include "runtime/emulator/shared.h"
#include "runtime/emulator/symbol.h"

// CUDA's built-in variables.
uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
int warpSize = AC_EMU_WARP;

enum { BALLOT = -1 }; // in place of a lane to read

typedef struct {
  AcEmuFiber *fiber; // NULL unless it is waiting
  uint3 index;
  // Of the shuffle or vote that it is in.
  uint32_t mask;
  int source;
  uint64_t offered, received;
} Thread;

typedef struct {
  uint32_t live, ready, exchanging; // a bit for each lane
} Warp;

typedef struct {
  AcEmuFiber *fibers[AC_EMU_MAX_THREADS];
  AcEmuSharedCopy shared;
} ParkedBlock;

static struct {
  AcEmuKernel kernel;
  bool is_reversed;
  uint64_t block_count, blocks_started; // since the last barrier of the grid
  ParkedBlock *parked;                  // in the order of starting; NULL unless it is cooperative
  uint64_t blocks_parked;
  bool is_resuming;
  unsigned thread_count, current;
  uint32_t ready_warps;
  Warp warps[AC_EMU_MAX_THREADS / AC_EMU_WARP];
  Thread threads[AC_EMU_MAX_THREADS];
  struct {
    const char *file;
    int line;
    unsigned arrived, votes, result;
    bool is_of_grid;
  } barrier;
} grid;

bool ac_emu_grid_is_running(void) { return ac_emu_fiber_current() != ac_emu_fiber_host(); }

void ac_emu_grid_fault(cudaError_t error, const char *format, ...) {
  char cause[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  ac_emu_fault(error, "%s, in thread (%u,%u,%u) of block (%u,%u,%u) of %s", cause, threadIdx.x,
               threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z,
               ac_emu_symbol_name(grid.kernel.function).text);
  ac_emu_fiber_switch(ac_emu_fiber_host());
  abort(); // a device that has faulted runs nothing more
}

// Choosing the next thread

static uint32_t low_bits(unsigned count) { return count >= 32 ? ~0u : (1u << count) - 1; }
static unsigned warp_count(void) { return (grid.thread_count + AC_EMU_WARP - 1) / AC_EMU_WARP; }

static unsigned first_of(uint32_t bits) {
  return grid.is_reversed ? 31 - __builtin_clz(bits) : __builtin_ctz(bits);
}

static uint3 unflatten(uint64_t flat, dim3 size) {
  return (uint3){flat % size.x, flat / size.x % size.y, flat / size.x / size.y};
}

static void wake_block(void) {
  for (unsigned w = 0; w < warp_count(); w++) {
    uint32_t lanes = low_bits(grid.thread_count - w * AC_EMU_WARP);
    grid.warps[w] = (Warp){.live = lanes, .ready = lanes};
  }
  grid.ready_warps = low_bits(warp_count());
}

static void start_block(void) {
  uint64_t block = grid.blocks_started++;
  if (block || grid.is_resuming) ac_emu_shared_next_block();
  blockIdx = unflatten(grid.is_reversed ? grid.block_count - 1 - block : block, gridDim);
  wake_block();
  if (!grid.is_resuming) return;
  ParkedBlock *parked = &grid.parked[block];
  ac_emu_shared_restore(&parked->shared);
  for (unsigned t = 0; t < grid.thread_count; t++) grid.threads[t].fiber = parked->fibers[t];
}

static void park_block(void) {
  ParkedBlock *parked = &grid.parked[grid.blocks_started - 1];
  parked->shared = ac_emu_shared_save();
  for (unsigned t = 0; t < grid.thread_count; t++) {
    parked->fibers[t] = grid.threads[t].fiber;
    grid.threads[t].fiber = NULL;
  }
  grid.blocks_parked++;
}

static void open_grid_barrier(void) {
  if (grid.blocks_parked != grid.block_count)
    ac_emu_grid_fault(cudaErrorLaunchFailure,
                      "divergent barrier: only %llu of %llu blocks reach the grid's",
                      (unsigned long long)grid.blocks_parked, (unsigned long long)grid.block_count);
  grid.blocks_started = grid.blocks_parked = 0;
  grid.is_resuming = true;
}

static void open_barrier(void) {
  if (grid.barrier.arrived != grid.thread_count)
    ac_emu_grid_fault(
        cudaErrorLaunchFailure, "divergent barrier: only %u of %u threads reach the one at %s:%d",
        grid.barrier.arrived, grid.thread_count, grid.barrier.file, grid.barrier.line);
  grid.barrier.result = grid.barrier.votes;
  grid.barrier.arrived = grid.barrier.votes = 0;
  if (grid.barrier.is_of_grid)
    park_block();
  else
    wake_block();
}

// With no thread ready, opens the barrier or starts a block. Returns false at the end of the grid.
__attribute__((noinline)) static bool advance(void) {
  for (unsigned w = 0; w < warp_count(); w++)
    if (grid.warps[w].exchanging)
      ac_emu_grid_fault(cudaErrorLaunchFailure,
                        "divergent warp: lanes %#x of warp %u wait for lanes that never join them",
                        grid.warps[w].exchanging, w);
  if (grid.barrier.arrived) open_barrier();
  if (grid.ready_warps) return true;
  if (grid.blocks_started == grid.block_count && grid.blocks_parked) open_grid_barrier();
  if (grid.blocks_started < grid.block_count) start_block();
  return grid.ready_warps != 0;
}

static inline Thread *choose_thread(void) {
  if (!grid.ready_warps && !advance()) return NULL;
  unsigned w = first_of(grid.ready_warps);
  grid.current = w * AC_EMU_WARP + first_of(grid.warps[w].ready);
  threadIdx = grid.threads[grid.current].index;
  return &grid.threads[grid.current];
}

static inline void set_aside(unsigned thread) {
  Warp *warp = &grid.warps[thread / AC_EMU_WARP];
  warp->ready &= ~(1u << thread % AC_EMU_WARP);
  if (!warp->ready) grid.ready_warps &= ~(1u << thread / AC_EMU_WARP);
}

// Shuffles and votes

// Ends the exchange among the lanes of `mask`, which have all arrived or returned.
static void exchange_complete(unsigned w, uint32_t mask) {
  Warp *warp = &grid.warps[w];
  Thread *lanes = &grid.threads[(size_t)w * AC_EMU_WARP];
  uint32_t present = mask & warp->live, ballot = 0;
  for (uint32_t rest = present; rest; rest &= rest - 1) {
    const Thread *lane = &lanes[__builtin_ctz(rest)];
    if (lane->mask != mask)
      ac_emu_grid_fault(cudaErrorLaunchFailure, "divergent warp: masks %#x and %#x meet", mask,
                        lane->mask);
    if (lane->offered) ballot |= rest & -rest;
  }
  for (uint32_t rest = present; rest; rest &= rest - 1) {
    Thread *lane = &lanes[__builtin_ctz(rest)];
    if (lane->source == BALLOT)
      lane->received = ballot;
    else // an absent lane's value is undefined, so make it NaN
      lane->received = present >> lane->source & 1 ? lanes[lane->source].offered : UINT64_MAX;
  }
  warp->exchanging &= ~present;
  warp->ready |= present;
  grid.ready_warps |= 1u << w;
}

static inline void exchange_try(unsigned w, uint32_t mask) {
  if (!(mask & grid.warps[w].live & ~grid.warps[w].exchanging)) exchange_complete(w, mask);
}

// Running threads

static inline void retire_thread(void) {
  unsigned w = grid.current / AC_EMU_WARP;
  Warp *warp = &grid.warps[w];
  set_aside(grid.current);
  warp->live &= ~(1u << grid.current % AC_EMU_WARP);
  for (uint32_t rest = warp->exchanging; rest; rest &= (rest - 1) & warp->exchanging)
    exchange_try(w, grid.threads[w * AC_EMU_WARP + __builtin_ctz(rest)].mask);
}

static void run_threads(void) {
  for (;;) {
    grid.kernel.invoke(grid.kernel.closure);
    retire_thread();
    const Thread *next = choose_thread();
    if (next && !next->fiber) continue;
    ac_emu_fiber_rest(next ? next->fiber : ac_emu_fiber_host());
  }
}

// Lets other threads run until this one is chosen again.
static inline void yield(Thread *self) {
  AcEmuFiber *own = self->fiber = ac_emu_fiber_current();
  const Thread *next = choose_thread();
  if (!next || next->fiber != own)
    ac_emu_fiber_switch(next && next->fiber ? next->fiber : ac_emu_fiber_take(run_threads));
  self->fiber = NULL;
}

int ac_emu_lane(void) { return (int)(grid.current % AC_EMU_WARP); }

uint64_t ac_emu_exchange(uint32_t mask, uint64_t value, int source) {
  unsigned w = grid.current / AC_EMU_WARP;
  uint32_t bit = 1u << ac_emu_lane();
  if (!(mask & bit))
    ac_emu_grid_fault(cudaErrorLaunchFailure, "a lane is missing from its own mask %#x", mask);
  Thread *self = &grid.threads[grid.current];
  self->mask = mask;
  self->source = source;
  self->offered = value;
  set_aside(grid.current);
  grid.warps[w].exchanging |= bit;
  exchange_try(w, mask);
  yield(self);
  return self->received;
}

uint32_t ac_emu_ballot(uint32_t mask, int predicate) {
  return (uint32_t)ac_emu_exchange(mask, predicate != 0, BALLOT);
}

static int wait_at_barrier(int predicate, const char *file, int line, bool is_of_grid) {
  if (grid.barrier.arrived && grid.barrier.line != line)
    ac_emu_grid_fault(cudaErrorLaunchFailure, "divergent barrier: threads wait at %s:%d and %s:%d",
                      grid.barrier.file, grid.barrier.line, file, line);
  grid.barrier.file = file;
  grid.barrier.line = line;
  grid.barrier.is_of_grid = is_of_grid;
  grid.barrier.arrived++;
  grid.barrier.votes += predicate != 0;
  set_aside(grid.current);
  yield(&grid.threads[grid.current]);
  return (int)grid.barrier.result;
}

int ac_emu_barrier(int predicate, const char *file, int line) {
  return wait_at_barrier(predicate, file, line, false);
}

void ac_emu_grid_barrier(void) {
  if (!grid.parked)
    ac_emu_grid_fault(cudaErrorLaunchFailure, "the grid's barrier needs a cooperative launch");
  wait_at_barrier(0, "the grid's barrier", 0, true);
}

void ac_emu_grid_run(const cudaLaunchConfig_t *config, const AcEmuKernel *kernel,
                     bool is_cooperative) {
  gridDim = config->gridDim;
  blockDim = config->blockDim;
  grid.kernel = *kernel;
  grid.is_reversed = ac_emu_is_reversed();
  grid.block_count = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
  grid.blocks_started = 0;
  grid.is_resuming = false;
  grid.parked = is_cooperative ? ac_emu_allocate(grid.block_count * sizeof *grid.parked) : NULL;
  grid.thread_count = blockDim.x * blockDim.y * blockDim.z;
  for (unsigned t = 0; t < grid.thread_count; t++) grid.threads[t].index = unflatten(t, blockDim);
  choose_thread();
  ac_emu_fiber_switch(ac_emu_fiber_take(run_threads));
  for (uint64_t block = 0; grid.parked && block < grid.block_count; block++)
    free(grid.parked[block].shared.bytes); // left by a fault
  free(grid.parked);
}
