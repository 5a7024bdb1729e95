// The ranks of one context, on a communicator of their own.
#pragma once

#include "runtime/host/ranks.h"

#include <mpi.h>

typedef struct {
  MPI_Comm communicator;
  int own, count;
  void *engine; // what averages the buckets keeps here
} AcGroup;

bool ac_group_check(AcHost *host, const char *call, int status);
#define AC_MPI_CALL(host, function, ...) ac_group_check(host, #function, function(__VA_ARGS__))

// cpu.c or cuda.c
bool ac_engine_open(AcHost *host, AcGroup *group);
void ac_engine_close(AcGroup *group);
