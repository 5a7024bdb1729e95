#include "passes/gradient/gradient.h"

__attribute__((weak)) Gradient *differentiate(Graph *graph, Value **loss, Values by) {
  (void)loss, (void)by;
  fail(graph->cx, "this build cannot differentiate a model");
}

__attribute__((weak)) Value *build_dense_gradient(Builder *b, const Value *value,
                                                  const Gradient *gradient) {
  (void)value, (void)gradient;
  fail(b->graph->cx, "this build cannot differentiate a model");
}
