#include "codegen/tables/requirements.h"

#include "ir/varying.h"

static void add_due(Context *cx, SizeTests *tests, int after, const Region *region,
                    const Node *measure) {
  const Requirements due = requirements_due(cx, region, measure);
  for (int i = 0; i < due.count; i++) PUSH(cx, tests, (SizeTest){after, due.items[i]});
}

SizeTests size_tests(const Plan *plan) {
  Context *cx = plan->graph->cx;
  SizeTests tests = {0};
  add_due(cx, &tests, -1, plan->graph->body, NULL);
  for (int i = 0; i < plan->steps.count; i++) {
    const StepKind kind = plan->steps.items[i]->kind;
    const Node *node = plan->steps.items[i]->node;
    if (kind == STEP_LOOP || kind == STEP_IF || kind == STEP_ELSE)
      add_due(cx, &tests, i, node->regions[kind == STEP_ELSE], NULL);
    if (kind != STEP_KERNEL || !node_measures(node)) continue;
    PUSH(cx, &tests, (SizeTest){i, .measured = node_measures(node)});
    add_due(cx, &tests, i, node->parent, node);
  }
  return tests;
}
