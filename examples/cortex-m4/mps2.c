// Start-up code for qemu's mps2-an386, and its way to the host.
#include "mps2.h"

#include <string.h>

int main(void);
void board_reset(void);

// From mps2.ld.
extern char board_zeros[], board_zeros_end[], board_data[], board_data_end[], board_data_image[];
extern uint32_t board_stack_bottom[], board_stack_top[];

enum { SYS_OPEN = 1, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT_EXTENDED = 0x20 };
enum { APPLICATION_EXIT = 0x20026 };
static const uint32_t UNUSED_STACK = 0xa5c3e187;

typedef struct {
  uint32_t enabled, value, reload; // it counts down
} Timer;
#define TIMER ((volatile Timer *)0x40000000)

static int semihost(int operation, const void *argument) {
  register int r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static _Noreturn void finish(int status) {
  for (;;) semihost(SYS_EXIT_EXTENDED, (int[]){APPLICATION_EXIT, status});
}

void board_fail(const char *message) {
  semihost(SYS_WRITE0, message);
  finish(1);
}

int board_open(const char *path, BoardMode mode) {
  const int file = semihost(SYS_OPEN, (uintptr_t[]){(uintptr_t)path, mode, strlen(path)});
  if (file < 0) board_fail("cannot open a file");
  return file;
}

bool board_read(int file, void *out, size_t bytes) {
  return semihost(SYS_READ, (uintptr_t[]){(uintptr_t)file, (uintptr_t)out, bytes}) == 0;
}

void board_write(int file, const void *data, size_t bytes) {
  if (semihost(SYS_WRITE, (uintptr_t[]){(uintptr_t)file, (uintptr_t)data, bytes}))
    board_fail("cannot write a file");
}

uint32_t board_ticks(void) { return UINT32_MAX - TIMER->value; }

uint32_t board_stack_bytes(void) {
  const uint32_t *deepest = board_stack_bottom;
  while (*deepest == UNUSED_STACK) deepest++;
  return (uintptr_t)board_stack_top - (uintptr_t)deepest;
}

void board_reset(void) {
  volatile uint32_t *in_use;
  __asm__("mov %0, sp" : "=r"(in_use));
  for (volatile uint32_t *word = board_stack_bottom; word < in_use; word++) *word = UNUSED_STACK;
  memset(board_zeros, 0, (uintptr_t)board_zeros_end - (uintptr_t)board_zeros);
  memcpy(board_data, board_data_image, (uintptr_t)board_data_end - (uintptr_t)board_data);
  TIMER->reload = TIMER->value = UINT32_MAX;
  TIMER->enabled = 1;
  finish(main());
}

static void fault(void) { board_fail("the processor faulted"); }

// No interrupt is enabled, and every other fault becomes a hard one.
__attribute__((section(".vectors"), used)) static const struct {
  uint32_t *stack;
  void (*reset)(void), (*non_maskable)(void), (*hard_fault)(void);
} vectors = {board_stack_top, board_reset, fault, fault};
