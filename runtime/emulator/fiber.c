// Switching stacks. swapcontext makes a system call each time, which is fifty times the cost of the
// switch itself, so x86-64 has a few instructions of its own.
#include "runtime/emulator/fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "runtime/emulator/device.h"

enum { STACK_BYTES = 256 * 1024, GUARD_BYTES = 64 * 1024, CROWDED_STACK_BYTES = 64 * 1024 };

struct AcEmuFiber {
#ifdef __x86_64__
  void *stack_pointer;
#else
  ucontext_t context;
#endif
  void (*body)(void);
  const void *stack;
  size_t stack_size;
  AcEmuFiber *older, *next_resting;
};

static AcEmuFiber host, *current = &host, *newest, *resting;
static size_t fiber_count;

// AddressSanitizer has to be told, even when only the kernels were built with it.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

static void announce_arrival(void *fake_stack) {
  if (!__sanitizer_finish_switch_fiber) return;
  bool came_from_host = !host.stack; // true only of the very first switch
  __sanitizer_finish_switch_fiber(fake_stack, came_from_host ? &host.stack : NULL,
                                  came_from_host ? &host.stack_size : NULL);
}

static void fiber_start(void) {
  announce_arrival(NULL);
  current->body();
}

#ifdef __x86_64__

enum { SAVED_REGISTERS = 6 };

void ac_emu_swap_stacks(void **out_saved, void *restored);
__asm__(".pushsection .text\n"
        ".globl ac_emu_swap_stacks\n"
        "ac_emu_swap_stacks:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n"
        ".popsection\n");

static void context_prepare(AcEmuFiber *fiber, char *stack, size_t size) {
  void (**top)(void) = (void (**)(void))(stack + size);
  top[-2] = fiber_start; // top[-1] is its return address, which stays NULL
  fiber->stack_pointer = top - 2 - SAVED_REGISTERS;
}

static void context_swap(AcEmuFiber *from, AcEmuFiber *to) {
  ac_emu_swap_stacks(&from->stack_pointer, to->stack_pointer);
}

#else

static void context_prepare(AcEmuFiber *fiber, char *stack, size_t size) {
  getcontext(&fiber->context);
  fiber->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
  makecontext(&fiber->context, fiber_start, 0);
}

static void context_swap(AcEmuFiber *from, AcEmuFiber *to) {
  swapcontext(&from->context, &to->context);
}

#endif

AcEmuFiber *ac_emu_fiber_host(void) { return &host; }
AcEmuFiber *ac_emu_fiber_current(void) { return current; }

// A cooperative grid keeps tens of thousands of threads waiting, and a process may not have so many
// mappings. So only the stacks of one block get guards; the others merge into one mapping.
static char *map_stack(size_t *out_size) {
  bool is_guarded = fiber_count < AC_EMU_MAX_THREADS;
  size_t guard = is_guarded ? GUARD_BYTES : 0;
  *out_size = is_guarded ? STACK_BYTES : CROWDED_STACK_BYTES;
  char *start = mmap(NULL, guard + *out_size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED || (is_guarded && mprotect(start, guard, PROT_NONE) != 0)) {
    ac_emu_say("the host has no room for another thread's stack");
    abort();
  }
  madvise(start + guard, *out_size, MADV_NOHUGEPAGE); // most of a stack is never touched
  return start + guard;
}

static AcEmuFiber *fiber_create(void (*body)(void)) {
  size_t size;
  char *stack = map_stack(&size);
  // Stacks that all began at the same offset in a page would compete for the same cache sets.
  size -= fiber_count++ * 320 % (size / 4);
  AcEmuFiber *fiber = ac_emu_allocate(sizeof *fiber);
  *fiber = (AcEmuFiber){.body = body, .stack = stack, .stack_size = size, .older = newest};
  context_prepare(fiber, stack, size);
  return newest = fiber;
}

AcEmuFiber *ac_emu_fiber_take(void (*body)(void)) {
  AcEmuFiber *fiber = resting;
  if (!fiber) return fiber_create(body);
  resting = fiber->next_resting;
  return fiber;
}

void ac_emu_fiber_rest(AcEmuFiber *to) {
  current->next_resting = resting;
  resting = current;
  ac_emu_fiber_switch(to);
}

void ac_emu_fiber_switch(AcEmuFiber *to) {
  AcEmuFiber *from = current;
  current = to;
  if (!__sanitizer_start_switch_fiber) {
    context_swap(from, to);
    return;
  }
  void *fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_size);
  context_swap(from, to);
  announce_arrival(fake_stack);
}
