// What a kernel's emitter writes with. A program is a list of definitions (kernel parameters and
// loop nests) and one function with one commented call a step.
#pragma once

#include "codegen/codegen.h"
#include "runtime/abi/activation.h"

struct Emitter {
  Context *cx;
  const Plan *plan;
  const Target *target;
  Text includes, definitions;
  Text setup;          // statements of ac_model_prepare, which runs once, with `run` in scope
  Text call;           // the current step's call, as an expression with `run` in scope
  bool takes_no_work;  // the call may be made at a length at which it has nothing to write
  Text locals;         // declarations that the call needs
  int varying_extents; // how many emit_extent has written
  Text size_names;     // macros for the parts that formulas share
  Table included, identifiers, defined, local_names, named_sizes;
  int step_number;    // from 1, of the step that is being written
  int *size_holders;  // by symbol: the first of those for which emit_extent wrote it. May be NULL
  Extents late_sizes; // see late.h
  Program program;
};

// Each back end's tuned kernels, best first, and the rest of its Target.
void cpu_target_fill(Context *cx, const TargetOptions *options, Target *target);
void cuda_target_fill(Context *cx, const TargetOptions *options, Target *target);

void emit_include(Emitter *e, const char *runtime_header); // "runtime/cpu/conv.h"
// Adds `before` NAME `after` to the definitions, and returns NAME, which it takes from the step. A
// definition that was already made is reused.
const char *emit_definition(Emitter *e, const Step *step, const char *before, const char *after);
// A number, or an expression with `run` and the loops' trips in scope, which is safe beside `*`.
const char *emit_extent(Emitter *e, Extent extent);
const char *emit_argument(Emitter *e, Extent extent); // the same, where it stands alone
// The address of an operand's first element, as a pointer to its C type; "NULL" if it has none.
const char *emit_address(Emitter *e, const Operand *operand);
// The address of the step's step_scratch_bytes(), as a void pointer; "NULL" if it has none.
const char *emit_advance(Emitter *e, const Advance *advance); // " + trip0 * 64", or ""
const char *emit_scratch(Emitter *e, const Step *step);
const char *emit_literal(Context *cx, DType type, Scalar value); // exact; a float for the halves
const char *emit_storage_type(DType type);                       // "float", "AcHalf", "int64_t"
// The step's call. Long ones are wrapped at commas.
void emit_call(Emitter *e, const char *format, ...) PRINTF_LIKE(2, 3);

// A kernel's parameters, as a struct with designated initialisers. It is static, unless emit_extent
// wrote a formula meanwhile: then it is filled in before each call. For CUDA, which is C++, they
// must come in the order of their declaration, and a designator names one member.

typedef struct {
  Emitter *emitter;
  const Step *step;
  Text text;
  int varying_extents; // the emitter's count when it began
} Fields;

Fields fields_begin(Emitter *e, const Step *step, const char *runtime_header);
// One line as it is given. A trailing '{' opens a nested struct, and a leading '}' closes it.
void fields_line(Fields *fields, const char *format, ...) PRINTF_LIKE(2, 3);
void fields_flag(Fields *fields, const char *name, bool value); // left out when false
void fields_extent(Fields *fields, const char *name, Extent value);
void fields_float(Fields *fields, const char *name, double value);
// Defines the struct, and returns its name.
const char *fields_end(Fields *fields, const char *type);

const char *float_literal(Context *cx, double number); // as a float32

// Both targets' tuned kernels apply the same activations.
bool kernels_take_activation(Activation activation);
AcActivation kernel_activation(Activation activation);
const char *activation_literal(Context *cx, AcActivation activation); // an initialiser
