#include "report/phases.h"

#include "report/wording.h"

enum { PHASE_COUNT = PHASE_UPDATE + 1 };

// Updates lie among the backward steps, so a phase is a set of steps and not a stretch of them.
typedef struct {
  int steps, fullest_step;
  int64_t live_bytes;
} PhaseFigures;

static void measure_phases(const Plan *plan, PhaseFigures out[PHASE_COUNT]) {
  const int64_t *live = plan_live_bytes(plan);
  for (int i = 0; i < plan->steps.count; i++) {
    if (plan->steps.items[i]->kind != STEP_KERNEL) continue;
    PhaseFigures *phase = &out[plan->steps.items[i]->phase];
    if (!phase->steps++ || live[i] > phase->live_bytes)
      phase->fullest_step = i, phase->live_bytes = live[i];
  }
}

void phases_print(const Plan *plan, Text *out) {
  static const char *const labels[CATEGORY_COUNT] = {
      [CATEGORY_WEIGHTS] = "weights",
      [CATEGORY_OPTIMIZER] = "optimizer state",
      [CATEGORY_ACTIVATIONS] = "activations",
      [CATEGORY_WEIGHT_GRADIENTS] = "weight gradients",
      [CATEGORY_ACTIVATION_GRADIENTS] = "activation gradients",
      [CATEGORY_WORKSPACE] = "workspace",
      [CATEGORY_IO] = "inputs and outputs"};
  if (!graph_trains(plan->graph)) return;
  PhaseFigures phases[PHASE_COUNT] = {0};
  measure_phases(plan, phases);
  const CategoryBytes *bytes = plan_category_bytes(plan);
  text_print(out, "\n%-22s", "At each phase's peak");
  for (int phase = 0; phase < PHASE_COUNT; phase++) text_print(out, " %11s", phase_name(phase));
  for (Category category = 0; category < CATEGORY_COUNT; category++) {
    text_print(out, "\n  %-20s", labels[category]);
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
      const int64_t held = bytes[phases[phase].fullest_step].of[category];
      text_print(out, " %11s", phases[phase].steps ? size_text(out->cx, held) : "");
    }
  }
  text_print(out, "\n");
}

static json_t *categories_json(Context *cx, const CategoryBytes *bytes) {
  json_t *object = json_object();
  for (Category category = 0; category < CATEGORY_COUNT; category++)
    json_put(cx, object, category_name(category), json_integer(bytes->of[category]));
  return object;
}

void phases_print_json(const Plan *plan, JsonLines *lines) {
  Context *cx = plan->graph->cx;
  const CategoryBytes *bytes = plan_category_bytes(plan);
  json_print_fields(lines,
                    json_pack("{so}", "categories", categories_json(cx, &bytes[plan->peak_step])));
  if (!graph_trains(plan->graph)) return;
  json_print_fields(lines, json_pack("{so so}", "trained_bytes", json_integer(plan->trained_bytes),
                                     "optimizer_bytes", json_integer(plan->optimizer_bytes)));
  PhaseFigures phases[PHASE_COUNT] = {0};
  measure_phases(plan, phases);
  json_begin_list(lines, "phases");
  for (int phase = 0; phase < PHASE_COUNT; phase++) {
    if (!phases[phase].steps) continue;
    json_t *row = json_pack("{ss si si}", "name", phase_name(phase), "steps", phases[phase].steps,
                            "fullest_step", phases[phase].fullest_step);
    json_put(cx, row, "live_bytes", json_integer(phases[phase].live_bytes));
    json_put(cx, row, "categories", categories_json(cx, &bytes[phases[phase].fullest_step]));
    json_print_row(lines, row);
  }
  json_end_list(lines);
}
