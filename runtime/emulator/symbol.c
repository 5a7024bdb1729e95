// Kernels are static functions, which dladdr cannot name, so this reads the executable's own symbol
// table. It runs only on the way to an error.
#define _GNU_SOURCE
#include "runtime/emulator/symbol.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// From libstdc++, if the program happens to link it.
char *__cxa_demangle(const char *name, char *buffer, size_t *size, int *status)
    __attribute__((weak));

static const char *symbol_find(const char *image, uintptr_t address) {
  const ElfW(Ehdr) *header = (const void *)image;
  const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff);
  for (const ElfW(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const ElfW(Sym) *symbols = (const void *)(image + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
      if (symbols[i].st_value == address && ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC)
        return image + sections[table->sh_link].sh_offset + symbols[i].st_name;
  }
  return NULL;
}

static void name_set(AcEmuName *name, const char *symbol) {
  char *readable = __cxa_demangle ? __cxa_demangle(symbol, NULL, NULL, NULL) : NULL;
  char *parameters = readable ? strrchr(readable, '(') : NULL;
  if (parameters) *parameters = '\0';
  snprintf(name->text, sizeof name->text, "%s", readable ? readable : symbol);
  free(readable);
}

AcEmuName ac_emu_symbol_name(const void *function) {
  AcEmuName name = {"a kernel"};
  Dl_info info;
  struct link_map *object;
  if (!dladdr1(function, &info, (void **)&object, RTLD_DL_LINKMAP)) return name;
  int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  if (file < 0) return name;
  size_t size = (size_t)lseek(file, 0, SEEK_END);
  char *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (image == MAP_FAILED) return name;
  const char *symbol = symbol_find(image, (uintptr_t)function - object->l_addr);
  if (symbol) name_set(&name, symbol);
  munmap(image, size);
  return name;
}
