// A guard: one thread that fails the run or not, and then reads whether anything has.
#include "codegen/generic/nest.h"

static void emit_guard(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const char *condition = nest_input(&n, 0), *verdict = nest_output(&n), *fault = nest_fault(&n);
  nest_open(&n, SHAPE(1));
  text_line(&n.body, "if (!%s[0]) ac_fail(%s);", condition, fault);
  text_line(&n.body, "%s[0] = *%s.word == 0;", verdict, fault);
  nest_finish(&n, 1);
}

const Kernel generic_guard = {"guard", PRIM_GUARD, .emit = emit_guard};
