// The back ends: their Targets, and a Plan as source text.
#pragma once

#include "ir/plan.h"

typedef struct {
  Device device;
  const char *arch; // as --arch spells it, or NULL for the default
  int threads;
  Precision precision;
  WeightFormat weight_format;
  CacheFormat cache_format;
  bool spends_workspace, spends_freely, trains;
} TargetOptions;

const Target *target_create(Context *cx, const TargetOptions *options);

typedef struct {
  const char *name; // "model.c" or "model.cu"
  const char *text;
  bool uses_cudnn, uses_cublas;
} Program;

// The steps of the plan, as the functions that runtime/abi/run.h declares.
Program codegen_program(const Plan *plan);
