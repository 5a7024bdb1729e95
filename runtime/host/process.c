// Finds the process's AcProcess, or makes it.
//
// A shared symbol would not do. Libraries opened with RTLD_LOCAL, as by ctypes, do not see each
// other's, nor those of a static library in the program; and one of the STB_GNU_UNIQUE kind keeps
// its library from ever being unloaded. So each library has an ELF note that leads to its
// `ac_process`, and as it is loaded it takes the value of any other. The loader runs constructors
// one at a time. The memory belongs to no library, and outlives them all.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for dl_iterate_phdr and memmem
#endif

#include "runtime/host/process.h"

#include "runtime/host/host.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>

#define QUOTE(token) #token
#define TEXT_OF(macro) QUOTE(macro)

__attribute__((used, visibility("hidden"))) AcProcess *ac_process;

typedef struct {
  ElfW(Nhdr) header;
  char name[8];
  int32_t distance; // from this member to `ac_process`
} Note;

extern __attribute__((visibility("hidden"))) const Note ac_process_note;
// clang-format off
__asm__(".pushsection .note.arenac, \"a\", %note\n"
        ".balign 4\n"
        "ac_process_note: .long 7, 4, " TEXT_OF(AC_CLAIMS_VERSION) "\n"
        ".ascii \"arenac\\0\\0\"\n"
        ".long ac_process - .\n"
        ".popsection");
// clang-format on

static AcProcess *search_notes(const char *at, const char *end) {
  const size_t known = offsetof(Note, distance);
  for (; (at = memmem(at, (size_t)(end - at), &ac_process_note, known)); at += sizeof(Note)) {
    const char *theirs = at + known + ((const Note *)at)->distance;
    if (*(AcProcess *const *)theirs) return *(AcProcess *const *)theirs;
  }
  return NULL;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  for (int i = 0; i < object->dlpi_phnum && !ac_process; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
    const char *start = (const char *)(object->dlpi_addr + segment->p_vaddr);
    if (segment->p_type == PT_NOTE) ac_process = search_notes(start, start + segment->p_memsz);
  }
  return ac_process != NULL;
}

// The threads that held claims do not live on in the child of a fork.
static void forget_claims(void) { ac_claims_forget(ac_system_claims()); }

// Before the program's own constructors, which may open a context.
__attribute__((constructor(101))) static void join_process(void) {
  pthread_atfork(NULL, NULL, forget_claims);
  if (dl_iterate_phdr(search_object, NULL)) return;
  AcProcess *process =
      mmap(NULL, sizeof *process, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (process != MAP_FAILED && !pthread_mutex_init(&process->turns_lock, NULL))
    ac_process = process;
}

AcClaims ac_system_claims(void) {
  return ac_process ? (AcClaims){ac_process->claims, AC_CLAIM_LIMIT} : (AcClaims){0};
}
