// Turns the host's own detection of bad accesses into the errors that a card would give.
#ifndef ARENAC_RUNTIME_EMULATOR_TRAP_H
#define ARENAC_RUNTIME_EMULATOR_TRAP_H

// Only the first call does anything.
void ac_emu_trap_install(void);

#endif
