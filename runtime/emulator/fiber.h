// Stacks that take turns on one host thread.
#ifndef ARENAC_RUNTIME_EMULATOR_FIBER_H
#define ARENAC_RUNTIME_EMULATOR_FIBER_H

typedef struct AcEmuFiber AcEmuFiber;

// The stack that the program itself runs on.
AcEmuFiber *ac_emu_fiber_host(void);
AcEmuFiber *ac_emu_fiber_current(void);
// A fiber that rests, or else a new one, which calls `body` when it is first switched to. That must
// not return. Fibers last as long as the process.
AcEmuFiber *ac_emu_fiber_take(void (*body)(void));
// Returns when another fiber switches back.
void ac_emu_fiber_switch(AcEmuFiber *to);
// The same, but until then this one is there to be taken.
void ac_emu_fiber_rest(AcEmuFiber *to);

#endif
