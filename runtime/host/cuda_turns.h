// Has runs that share an arena take turns on the device. The layout falls under AC_CLAIMS_VERSION.
#pragma once

#include "runtime/cuda/state.h"
#include "runtime/host/host.h"
#include "runtime/host/process.h"

enum { AC_TURN_LIMIT = 8 };

// A context's last run in one arena.
typedef struct {
  const void *arena;
  uint64_t last_use;
  cudaEvent_t over;
  uintptr_t start, end; // what may be in use until then, and no later turn answers for
} AcTurn;

struct AcTurns {
  AcTurns *next; // in ac_process
  uint64_t uses;
  AcTurn entries[AC_TURN_LIMIT];
};

bool ac_turns_open(AcHost *host, AcTurns *turns);
void ac_turns_close(AcTurns *turns); // also after an open that failed, or none

// These go around the queueing of the connected run, under its claim. Neither waits on the host.
void ac_turns_await(AcHost *host, const AcTurns *turns);
void ac_turns_record(AcHost *host, AcTurns *turns);
