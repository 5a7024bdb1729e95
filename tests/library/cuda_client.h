// What the programs that call a CUDA library named `model` share: its context, and checks that end
// the program.
#pragma once

#include "model.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

static model_context context;

#define CHECK(condition) ((condition) ? (void)0 : stop(__LINE__, #condition))
#define CUDA(call) CHECK((call) == cudaSuccess)
#define MODEL(call) CHECK((call) == ARENAC_OK)

static void stop(int line, const char *condition) {
  fprintf(stderr, "line %d: %s [%s]\n", line, condition, model_error(&context));
  exit(EXIT_FAILURE);
}
