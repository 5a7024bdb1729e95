// An exponential or an activation is a long chain of dependent operations, so a loop of them takes
// a few vectors at once, and GCC is asked to interleave their chains. A file includes this first.
#ifndef ARENAC_RUNTIME_CPU_INTERLEAVE_H
#define ARENAC_RUNTIME_CPU_INTERLEAVE_H

#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("schedule-insns")
#endif

enum { CHAINS = 4 };
#define EACH_CHAIN(i) UNROLLED for (int i = 0; i < CHAINS; i++)

#endif
