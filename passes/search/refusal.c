// Says why no plan fits a limit, and which limit would do.
#include "passes/search/strategy.h"

static void print_peak(const Plan *plan, Text *out) {
  enum { MOST_NAMED = 4 };
  Context *cx = out->cx;
  const char *step =
      plan->steps.count ? step_title(cx, plan->steps.items[plan->peak_step]) : "none";
  text_print(out, "The smallest has its peak at step %d (%.200s), where these bytes are alive:\n",
             plan->peak_step, quote_for_terminal(cx, step));
  const Buffers live = plan_live_buffers(plan, plan->peak_step);
  for (int i = 0; i < live.count && i < MOST_NAMED; i++)
    text_print(out, "  %12lld  %.200s\n", (long long)live.items[i]->size,
               quote_for_terminal(cx, live.items[i]->name));
  if (live.count > MOST_NAMED)
    text_print(out, "  %12s  and %d more\n", "", live.count - MOST_NAMED);
}

void search_refuse(const Search *s, const Trial *smallest, Limits limits) {
  const Plan *plan = plan_strategy(s, &smallest->strategy, true);
  const bool passes_budget = smallest->total > limits.total;
  Text text = text_new(s->cx);
  text_print(&text, "no plan was found that fits in %lld bytes. ",
             (long long)(passes_budget ? limits.total : limits.arena));
  print_peak(plan, &text);
  const char *optimizer =
      plan->optimizer_bytes
          ? pool_format(s->cx, "%lld of the optimizer's state, ", (long long)plan->optimizer_bytes)
          : "";
  const int64_t carried = graph_carried_bytes(plan->graph, NULL);
  const char *state = carried ? pool_format(s->cx, "%lld of state, ", (long long)carried) : "";
  if (s->options->limits_total)
    text_print(&text,
               "Beside its arena of %lld bytes it holds %s%lld of inputs and outputs, %lld of "
               "weights, %sand %lld for the program.\n",
               (long long)plan->arena_bytes, state, (long long)(plan->io_bytes - carried),
               (long long)plan->resident_bytes + plan->trained_bytes, optimizer,
               (long long)plan->reserved_bytes);
  text_print(&text, "The smallest limit that works is");
  if (passes_budget) text_print(&text, " --budget %lld", (long long)smallest->total);
  if (smallest->arena > limits.arena)
    text_print(&text, " --max-arena %lld", (long long)smallest->arena);
  fail_with(s->cx, STATUS_LIMIT_MISSED, "%s", text_string(&text));
}
