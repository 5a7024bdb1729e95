// Replays a Tuning.
#include "passes/search/tuning.h"

#include <string.h>

static void lapse(Context *cx, const PipelineOptions *options, const char *sentence) {
  PUSH(cx, &options->tuning_report->lapses, sentence);
}

static const Kernel *kernel_called(const Target *target, const char *name) {
  for (int i = 0; i < target->kernels.count; i++)
    if (strcmp(target->kernels.items[i]->name, name) == 0) return target->kernels.items[i];
  return NULL;
}

static bool offers_size(const Target *target, KernelSize size) {
  for (int i = 0; i < target->tunable_count; i++) {
    const Tunable *tunable = &target->tunables[i];
    for (int j = 0; j < COUNT_OF(tunable->values); j++)
      if (size.value && tunable->values[j] == size.value && strcmp(tunable->name, size.name) == 0)
        return true;
  }
  return false;
}

const Target *tuning_target(Context *cx, const Target *target, const Tuning *tuning) {
  Target *tuned = pool_copy(cx, target, 1, sizeof *target);
  tuned->engines = tuning->engines;
  for (int i = 0; i < tuning->kernels.count; i++) {
    const KernelChoice *choice = &tuning->kernels.items[i];
    const Kernel *kernel = kernel_called(target, choice->kernel);
    if (kernel) table_set(cx, &tuned->preferred_kernels, choice->node, (void *)kernel);
  }
  for (int i = 0; i < tuning->sizes.count; i++)
    if (offers_size(target, tuning->sizes.items[i]))
      PUSH(cx, &tuned->sizes, tuning->sizes.items[i]);
  return tuned;
}

static bool meets_limits(const Search *s, const Strategy *strategy) {
  const Trial trial = strategy_try(s, *strategy);
  return trial_fits(&trial, limits_of(s->options));
}

bool tuning_strategy(Graph *graph, const Target *target, const PipelineOptions *options,
                     Strategy *out) {
  const Search s = {graph->cx, target, options};
  const Tuning *tuning = options->tuning;
  *out = (Strategy){.staging = tuning->staging, .room = tuning->room};
  const char *obstacle = tiling_restore(graph, target, &tuning->tiling, &out->tiling);
  if (!obstacle && out->staging && !options->limits_total) obstacle = "it streams with no budget";
  if (!obstacle && !meets_limits(&s, out)) obstacle = "it does not meet the limit";
  if (obstacle)
    lapse(s.cx, options,
          pool_format(s.cx, "the stored tiling is not used, since %s; one is searched for instead",
                      obstacle));
  return !obstacle;
}

static void report_unused_kernels(const Plan *plan, const PipelineOptions *options) {
  Context *cx = plan->graph->cx;
  Table followed = {0};
  for (int i = 0; i < plan->steps.count; i++) {
    Step *step = plan->steps.items[i];
    if (step->kind == STEP_KERNEL &&
        step->kernel == table_get(&plan->target->preferred_kernels, node_name(step->node)))
      table_set(cx, &followed, node_name(step->node), step);
  }
  for (int i = 0; i < options->tuning->kernels.count; i++) {
    const KernelChoice *choice = &options->tuning->kernels.items[i];
    if (!table_get(&followed, choice->node))
      lapse(cx, options,
            pool_format(cx, "the kernel '%s' takes no node called '%s', so the usual one is used",
                        quote_for_terminal(cx, choice->kernel),
                        quote_for_terminal(cx, choice->node)));
  }
}

void tuning_report_unused_choices(const Plan *plan, const PipelineOptions *options) {
  Context *cx = plan->graph->cx;
  report_unused_kernels(plan, options);
  for (int i = 0; i < options->tuning->sizes.count; i++) {
    const KernelSize size = options->tuning->sizes.items[i];
    if (!offers_size(plan->target, size))
      lapse(cx, options,
            pool_format(cx, "%s cannot be %lld, so it keeps its usual value",
                        quote_for_terminal(cx, size.name), (long long)size.value));
  }
}
