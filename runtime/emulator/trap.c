// Two things report a bad access: the processor, through SIGSEGV, and the checks that
// -fsanitize=alignment compiles into the kernels, through the handlers at the end of this file.
#include "runtime/emulator/trap.h"

#include <signal.h>
#include <stdlib.h>

#include "runtime/emulator/grid.h"
#include "runtime/emulator/memory.h"

static struct sigaction displaced;

static void on_segmentation_fault(int number, siginfo_t *info, void *context) {
  (void)context;
  if (ac_emu_grid_is_running())
    ac_emu_grid_fault(cudaErrorIllegalAddress, "illegal address %p", info->si_addr);
  if (ac_emu_place_of(info->si_addr, 1) == AC_EMU_DEVICE)
    ac_emu_say("host code touched device memory at %p", info->si_addr);
  sigaction(number, &displaced, NULL); // the access repeats, and ends the program as usual
}

void ac_emu_trap_install(void) {
  static char stack[64 * 1024]; // the fault may be that a thread's own stack ran out
  static bool is_installed;
  if (is_installed) return;
  is_installed = true;
  stack_t present;
  if (sigaltstack(NULL, &present) == 0 && (present.ss_flags & SS_DISABLE))
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  // The handler does not return from a kernel's fault, so the signal must not stay blocked.
  struct sigaction action = {.sa_sigaction = on_segmentation_fault,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  sigaction(SIGSEGV, &action, &displaced);
}

// What the compiler records about each checked access: UndefinedBehaviorSanitizer's ABI.
typedef struct {
  const char *file;
  uint32_t line, column;
  const struct {
    uint16_t kind, detail;
    char name[];
  } * type;
  unsigned char log_alignment;
} CheckedAccess;

void __ubsan_handle_type_mismatch_v1(const CheckedAccess *access, uintptr_t address);
void __ubsan_handle_type_mismatch_v1_abort(const CheckedAccess *access, uintptr_t address);

void __ubsan_handle_type_mismatch_v1(const CheckedAccess *access, uintptr_t address) {
  // With all of the sanitizer on, null pointers and objects too small come here as well.
  bool is_misaligned = address % ((uintptr_t)1 << access->log_alignment) != 0;
  const char *what = is_misaligned ? "misaligned" : "illegal";
  if (ac_emu_grid_is_running())
    ac_emu_grid_fault(is_misaligned ? cudaErrorMisalignedAddress : cudaErrorIllegalAddress,
                      "%s address for %s at %s:%u", what, access->type->name, access->file,
                      access->line);
  ac_emu_say("%s address for %s at %s:%u, in host code", what, access->type->name, access->file,
             access->line);
  abort();
}

void __ubsan_handle_type_mismatch_v1_abort(const CheckedAccess *access, uintptr_t address) {
  __ubsan_handle_type_mismatch_v1(access, address);
}
