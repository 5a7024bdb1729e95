// Names a kernel in a message.
#ifndef ARENAC_RUNTIME_EMULATOR_SYMBOL_H
#define ARENAC_RUNTIME_EMULATOR_SYMBOL_H

typedef struct {
  char text[200];
} AcEmuName;

// Without its parameters; "a kernel" if the executable is stripped.
AcEmuName ac_emu_symbol_name(const void *function);

#endif
