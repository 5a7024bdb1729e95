// Stacks that take turns on one host thread.
#ifndef ARENAC_RUNTIME_EMULATOR_FIBER_H
#define ARENAC_RUNTIME_EMULATOR_FIBER_H

typedef struct AcEmuFiber AcEmuFiber;

// The stack that the program itself runs on.
AcEmuFiber *ac_emu_fiber_host(void);
AcEmuFiber *ac_emu_fiber_current(void);
// Calls `body`, which must not return, when first switched to. It lasts as long as the process.
AcEmuFiber *ac_emu_fiber_create(void (*body)(void));
// Returns when another fiber switches back.
void ac_emu_fiber_switch(AcEmuFiber *to);

#endif
