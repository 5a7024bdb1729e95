// What a tensor adds to the peak, and what would free it. Every figure is read from a real plan:
// the chosen one, or that of --max-arena min.
#include "report/why/answers.h"

#include "report/why/phrases.h"

#include <string.h>

static const char *peak_role(Context *cx, int peak, const Stay *stay) {
  if (stay->before_peak == peak) return "that step uses it";
  if (stay->before_peak == NO_STEP) return "it is still being filled";
  if (stay->after_peak == NO_STEP) return "it waits for the next trip";
  return pool_format(cx, "it waits unused between steps %d and %d", stay->before_peak,
                     stay->after_peak);
}

static void print_peak(const Plan *plan, const Fate *fate, Text *out) {
  Context *cx = out->cx;
  Stays stays = {0};
  for (int i = 0; i < fate->wholes.count; i++) PUSH(cx, &stays, fate->wholes.items[i]);
  for (int i = 0; i < fate->bands.count; i++) PUSH(cx, &stays, fate->bands.items[i]);
  const Stay *alive = NULL;
  bool has_room = false;
  int64_t bytes = 0;
  for (int i = 0; i < stays.count; i++) {
    const Stay *stay = &stays.items[i];
    const Buffer *buffer = stay->buffer;
    if (buffer->space != SPACE_ARENA) continue;
    has_room |= buffer->first <= plan->peak_step && plan->peak_step <= buffer->last;
    if (stay->first > plan->peak_step || stay->last < plan->peak_step) continue;
    bytes += min_i64(value_bytes(stay->value), buffer->size);
    if (!alive) alive = stay;
  }
  if (alive)
    print_field(out, "at the peak", "%s of the %s alive at step %d; %s", size_text(cx, bytes),
                size_text(cx, plan->live_peak_bytes), plan->peak_step,
                peak_role(cx, plan->peak_step, alive));
  else
    print_field(out, "at the peak", "not alive at step %d, %s", plan->peak_step,
                has_room ? "though its buffer is, for the tensors that share it"
                         : "so freeing it would not lower the peak");
}

static bool is_recomputed(const Graph *graph, const Value *tensor) {
  for (int i = 0; i < graph->remarks.count && tensor->name; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (!strcmp(remark->rule, "recompute") &&
        words_find((Words){remark->subjects.items, remark->subjects.count}, tensor->name) >= 0)
      return true;
  }
  return false;
}

static const char *treatment(Context *cx, const Plan *plan, const Value *tensor) {
  const Fate fate = fate_of(plan, tensor);
  const bool again = is_recomputed(plan->graph, fate.tensor);
  const char *lead = again ? "computes it again for its late reader, and " : "";
  if (!fate_is_in_arena(&fate)) return "gives a smaller arena";
  if (fate.wholes.count)
    return again ? "computes it again for its late reader" : "does not: it too holds it whole";
  return pool_format(cx, "%sholds it in bands of at most %s", lead,
                     size_text(cx, value_bytes(fate_largest_band(&fate))));
}

void answer_relief(const Inquiry *inquiry, const Fate *fate, Text *out) {
  Context *cx = out->cx;
  const Plan *plan = inquiry->report->plan, *smallest = inquiry->smallest_plan(inquiry->planner);
  print_peak(plan, fate, out);
  if (!smallest) return;
  const char *flag = inquiry->report->limits->limits_total ? "--max-arena min in place of --budget"
                                                           : "--max-arena min";
  if (smallest->arena_bytes >= plan->arena_bytes) {
    print_field(out, "to free it", "%s finds no smaller arena than this one", flag);
    return;
  }
  print_field(out, "to free it", "%s %s", flag, treatment(cx, smallest, fate->tensor));
  print_field(out, "", "that plan's arena is %s against %s, for an estimated %.2fx the time",
              size_text(cx, smallest->arena_bytes), size_text(cx, plan->arena_bytes),
              plan->estimated_ns > 0 ? smallest->estimated_ns / plan->estimated_ns : 1);
}
