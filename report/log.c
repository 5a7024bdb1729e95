#include "report/log.h"

#include "passes/fuse/fuse.h"
#include "report/wording.h"

#include <inttypes.h>
#include <string.h>

enum { SHOWN_REPEATS = 3 };

bool remark_is_about_memory(const Remark *remark) {
  return !strcmp(remark->rule, "reuse") || !strcmp(remark->rule, "layout");
}

Remarks all_remarks(const Graph *graph) {
  return (Remarks){(const Remark **)graph->remarks.items, graph->remarks.count};
}

Remarks near_misses(const Graph *graph) {
  Words rules = {0};
  words_add(graph->cx, &rules, fuse_rule_names(graph->cx));
  Remarks misses = {0};
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (remark->kind == REMARK_MISSED && words_find(rules, remark->rule) >= 0)
      PUSH(graph->cx, &misses, remark);
  }
  return misses;
}

typedef VECTOR(Remarks *) Groups;

// Repeats are gathered where the first of them was made.
static Groups group_repeats(Context *cx, Remarks remarks) {
  Groups groups = {0};
  Table kinds = {0};
  for (int i = 0; i < remarks.count; i++) {
    const Remark *remark = remarks.items[i];
    const char *key = pool_format(cx, "%s %s", remark->rule, remark->format);
    Remarks *repeats = table_get(&kinds, key);
    if (!repeats) {
      table_set(cx, &kinds, key, repeats = NEW(cx, Remarks));
      PUSH(cx, &groups, repeats);
    }
    PUSH(cx, repeats, remark);
  }
  return groups;
}

const char *miss_cost_text(Context *cx, MissCost cost) {
  if (!cost.known) return NULL;
  Text text = text_new(cx);
  text_print(&text, "%s", cost.steps ? counted(cx, cost.steps, "more step") : "no more steps");
  if (cost.bytes) text_print(&text, " and %s of intermediates", size_text(cx, cost.bytes));
  if (cost.per_trip && (cost.steps || cost.bytes)) text_print(&text, ", each trip");
  return text_string(&text);
}

MissCost total_miss_cost(Remarks remarks) {
  MissCost total = {0};
  for (int i = 0; i < remarks.count; i++) {
    const MissCost cost = remarks.items[i]->cost;
    if (!cost.known) continue;
    total.per_trip = cost.per_trip && (total.per_trip || !total.known);
    total.known = true;
    total.steps += cost.steps;
    total.bytes += cost.bytes;
  }
  return total;
}

static void end_line(const char *lead, MissCost cost, Text *out) {
  if (cost.known) text_print(out, "; %s %s", lead, miss_cost_text(out->cx, cost));
  text_print(out, "\n");
}

static void print_first(Remarks remarks, int count, const char *indent, Text *out) {
  for (int i = 0; i < count; i++) {
    const Remark *remark = remarks.items[i];
    if (i && !remark->cost.known && !strcmp(remark->text, remarks.items[i - 1]->text))
      continue; // of another band of one node
    text_print(out, "%s%s: %s", indent, remark->rule, quote_for_terminal(out->cx, remark->text));
    end_line("costs", remark->cost, out);
  }
  if (count == remarks.count) return;
  text_print(out, "%s%s: ... and %d more like it", indent, remarks.items[0]->rule,
             remarks.count - count);
  end_line("together they cost",
           total_miss_cost((Remarks){remarks.items + count, remarks.count - count}), out);
}

// Moves the `count` that cost most steps to the front, and otherwise keeps the order.
static void bring_costliest_forward(Remarks remarks, int count) {
  for (int place = 0; place < count; place++) {
    int best = place;
    for (int i = place + 1; i < remarks.count; i++)
      if (remarks.items[i]->cost.steps > remarks.items[best]->cost.steps) best = i;
    const Remark *costliest = remarks.items[best];
    for (; best > place; best--) remarks.items[best] = remarks.items[best - 1];
    remarks.items[place] = costliest;
  }
}

void log_print_remarks(Remarks remarks, const char *indent, bool collapses, Text *out) {
  if (!collapses) {
    print_first(remarks, remarks.count, indent, out);
    return;
  }
  const Groups groups = group_repeats(out->cx, remarks);
  for (int i = 0; i < groups.count; i++) {
    const Remarks repeats = *groups.items[i];
    const int shown = repeats.count > SHOWN_REPEATS + 1 ? SHOWN_REPEATS : repeats.count;
    if (shown < repeats.count) bring_costliest_forward(repeats, shown);
    print_first(repeats, shown, indent, out);
  }
}

static void print_counts(const Graph *graph, Text *out) {
  text_print(out, "%-12s %8s %8s\n", "rule", "fused", "missed");
  for (const char *const *rule = fuse_rule_names(graph->cx); *rule; rule++)
    if (context_enabled(graph->cx, *rule))
      text_print(out, "%-12s %8" PRId64 " %8" PRId64 "\n", *rule,
                 remarks_count(graph, REMARK_DONE, *rule),
                 remarks_count(graph, REMARK_MISSED, *rule));
    else
      text_print(out, "%-12s %8s\n", *rule, "disabled");
}

void log_print(const Graph *graph, Text *out) {
  const bool is_brief = graph->cx->verbosity < 2;
  Remarks remarks = {0};
  for (int i = 0; i < graph->remarks.count; i++)
    if (!is_brief || !remark_is_about_memory(graph->remarks.items[i]))
      PUSH(graph->cx, &remarks, graph->remarks.items[i]);
  log_print_remarks(remarks, "", is_brief, out);
  print_counts(graph, out);
}
