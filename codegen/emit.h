// What a kernel's emitter writes with. A program is a list of definitions (kernel parameters and
// loop nests) and one function with one commented call a step.
#pragma once

#include "codegen/codegen.h"

struct Emitter {
  Context *cx;
  const Plan *plan;
  const Target *target;
  Text includes, definitions;
  Text setup; // statements of ac_model_prepare, which runs once, with `run` in scope
  Text call;  // the current step's call, as an expression with `run` in scope
  Table included, identifiers, defined;
  Program program;
};

// Each back end's tuned kernels, best first, and the rest of its Target.
void cpu_target_fill(Context *cx, const TargetOptions *options, Target *target);
void cuda_target_fill(Context *cx, const TargetOptions *options, Target *target);

void emit_include(Emitter *e, const char *runtime_header); // "runtime/cpu/conv.h"
// Adds `before` NAME `after` to the definitions, and returns NAME, which it takes from the step. A
// definition that was already made is reused.
const char *emit_definition(Emitter *e, const Step *step, const char *before, const char *after);
// The address of an operand's first element, as a pointer to its C type; "NULL" if it has none.
const char *emit_address(Emitter *e, const Operand *operand);
// The address of the step's step_scratch_bytes(), as a void pointer; "NULL" if it has none.
const char *emit_scratch(Emitter *e, const Step *step);
const char *emit_literal(Context *cx, DType type, Scalar value); // exact; a float for the halves
const char *emit_storage_type(DType type);                       // "float", "AcHalf", "int64_t"
// The step's call. Long ones are wrapped at commas.
void emit_call(Emitter *e, const char *format, ...) PRINTF_LIKE(2, 3);
