// Plans a small graph, and asks what became of it.
#pragma once

#include "codegen/codegen.h"
#include "ir/remark.h"
#include "passes/pipeline.h"
#include "tests/ir/support.h"

#include <string.h>

static inline Value *convolve(Builder *b, Value *x, int64_t channels) {
  const ConvAttributes conv = {{2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, .groups = 1};
  return build_conv(b, conv, x,
                    build_filled(b, TYPE_F32, SHAPE(channels, x->shape.dims[1], 3, 3), 0.5), NULL);
}

// Winograd's workspace would dwarf these tensors.
static inline Plan *plan_under(Builder *b, PipelineOptions options) {
  Context *cx = b->graph->cx;
  cx->disabled = pool_format(cx, "winograd,%s", cx->disabled ? cx->disabled : "");
  return pipeline_run(b->graph, target_create(b->graph->cx, &(TargetOptions){.threads = 1}),
                      &options);
}

static inline Plan *plan_of(Builder *b) { return plan_under(b, (PipelineOptions){0}); }

// The result is summed, so that it has to lie in the arena.
static inline Plan *plan_for(Builder *b, Value *result) {
  build_yield(b, VALUES(build_reduce(b, OP_ADD, result, axes_between(0, result->shape.rank))));
  return plan_of(b);
}

static inline int count_copies(const Plan *plan) {
  int copies = 0;
  for (int i = 0; i < plan->steps.count; i++) {
    const Node *node = plan->steps.items[i]->node;
    copies += node->primitive == PRIM_MAP && node->as.map.count == 1;
  }
  return copies;
}

static inline bool was_said(const Graph *graph, const char *text) {
  for (int i = 0; i < graph->remarks.count; i++)
    if (strstr(graph->remarks.items[i]->text, text)) return true;
  return false;
}

static inline void verify_plan(Context *cx, void *plan) {
  (void)cx;
  plan_verify(plan);
}

static inline void expect_refusal(Plan *plan, const char *cause) {
  cr_assert_eq(context_try(plan->graph->cx, verify_plan, plan), STATUS_BAD_INPUT);
  cr_assert(strstr(plan->graph->cx->message, cause), "%s", plan->graph->cx->message);
}
