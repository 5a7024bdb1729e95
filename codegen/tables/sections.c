// Chooses how deep into the model's modules a summary looks: no deeper than it must for no section
// to hold most of the steps. That gives ResNet its four stages, and a transformer its layers.
#include "codegen/tables/tables.h"

#include <string.h>

enum { DEEPEST = 8 };

static const char *first_parts(Context *cx, const char *module, int parts) {
  if (!module) return "";
  size_t length = strcspn(module, ".");
  while (--parts && module[length]) length += 1 + strcspn(module + length + 1, ".");
  return pool_format(cx, "%.*s", (int)length, module);
}

typedef struct {
  int number, steps;
} Tally;

static Sections sections_at(const Plan *plan, int depth, int *out_most_steps) {
  Context *cx = plan->graph->cx;
  Sections sections = {.of_step = NEW_ARRAY(cx, int, plan->steps.count)};
  Table tallies = {0};
  *out_most_steps = 0;
  for (int i = 0; i < plan->steps.count; i++) {
    const char *name = first_parts(cx, step_module(plan->steps.items[i]), depth);
    Tally *tally = table_get(&tallies, name);
    if (!tally) {
      tally = NEW_ARRAY(cx, Tally, 1);
      tally->number = sections.names.count;
      table_set(cx, &tallies, name, tally);
      PUSH(cx, &sections.names, name);
    }
    sections.of_step[i] = tally->number;
    if (*name && ++tally->steps > *out_most_steps) *out_most_steps = tally->steps;
  }
  if (!*out_most_steps) sections.names.count = 0;
  return sections;
}

Sections sections_choose(const Plan *plan) {
  for (int depth = 1;; depth++) {
    int most_steps;
    const Sections sections = sections_at(plan, depth, &most_steps);
    if (2 * most_steps <= plan->steps.count || depth == DEEPEST) return sections;
  }
}
