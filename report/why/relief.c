// What a tensor adds to the peak, and what would free it. Every figure is read from a real plan:
// the chosen one, or that of --max-arena min.
#include "report/why/answers.h"

#include "report/why/phrases.h"

#include <string.h>

static const char *peak_role(Context *cx, int peak, const Stay *stay) {
  if (stay->before_peak == peak) return "that step uses it";
  const bool is_carried = stay->buffer->kind == BUFFER_STATE || value_is_state(stay->value);
  if (stay->before_peak == NO_STEP)
    return is_carried ? "a loop carries it from trip to trip" : "it is still being filled";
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

// Of a tensor in the arena.
static int64_t most_held(const Fate *fate) {
  return value_bytes(fate->wholes.count ? fate->wholes.items[0].value : fate_largest_band(fate));
}

// What `other` does for a tensor that the chosen plan does not, or NULL.
static const char *treatment(Context *cx, const Plan *chosen, const Fate *usual,
                             const Plan *other) {
  const Fate fate = fate_of(other, usual->tensor);
  if (!fate_is_in_arena(&fate)) return "keeps it out of the arena";
  Words deeds = {0};
  if (is_recomputed(other->graph, fate.tensor) && !is_recomputed(chosen->graph, usual->tensor))
    PUSH(cx, &deeds, "computes it again for its late reader");
  if (!fate.wholes.count && most_held(&fate) < most_held(usual))
    PUSH(cx, &deeds,
         pool_format(cx, "holds it in bands of at most %s", size_text(cx, most_held(&fate))));
  return deeds.count ? words_join(cx, deeds, ", and ") : NULL;
}

void answer_relief(const Inquiry *inquiry, const Fate *fate, Text *out) {
  Context *cx = out->cx;
  const Plan *plan = inquiry->report->plan;
  print_peak(plan, fate, out);
  const Plan *smallest = inquiry->smallest_plan(inquiry->planner);
  const char *flag = inquiry->report->limits->limits_total ? "--max-arena min in place of --budget"
                                                           : "--max-arena min";
  if (!smallest) {
    print_field(out, "to free it", "ask again with %s, which may cut it into bands", flag);
    return;
  }
  if (smallest->arena_bytes >= plan->arena_bytes) {
    print_field(out, "to free it", "%s finds no smaller arena than this one", flag);
    return;
  }
  const char *deeds = treatment(cx, plan, fate, smallest);
  print_field(out, "to free it", "%s %s", flag,
              deeds ? deeds : "holds no less of it, and saves elsewhere");
  print_field(out, "", "that plan's arena is %s against %s, for an estimated %.2fx the time",
              size_text(cx, smallest->arena_bytes), size_text(cx, plan->arena_bytes),
              plan->estimated_ns > 0 ? smallest->estimated_ns / plan->estimated_ns : 1);
}
