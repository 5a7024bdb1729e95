#include "passes/tile/bill.h"

#include "passes/tile/cost.h"

static Context *context_of(const Bill *bill) { return bill->sequences.items[0]->graph->cx; }

static int line_of_node(const Bill *bill, const Node *node) {
  while (node->parent->owner) node = node->parent->owner;
  return bill->sequences.items[0]->task_of[node->id];
}

static void add_name(Bill *bill, const Node *node) {
  Context *cx = context_of(bill);
  const int line = line_of_node(bill, node);
  int *first = table_get(&bill->first_lines, node_name(node));
  if (!first)
    table_set(cx, &bill->first_lines, node_name(node),
              first = pool_copy(cx, &line, 1, sizeof line));
  int *last = &bill->last_alike[min_i64(*first, line)];
  *last = (int)max_i64(*last, max_i64(*first, line));
}

Bill bill_new(const Tiling *tiling, const Target *target) {
  Context *cx = tiling->graph->cx;
  Bill bill = {pool_copy(cx, target, 1, sizeof *target), tiling->cuts};
  bill.sequences = sequences_of(graph_clone(tiling->graph), bill.target);
  bill.chains = NEW_ARRAY(cx, Chain, bill.sequences.count);
  bill.lines = bill.sequences.items[0]->tasks.count;
  bill.last_alike = NEW_ARRAY(cx, int, bill.lines);
  for (int region = 0; region < bill.sequences.count; region++) {
    const Sequence *s = bill.sequences.items[region];
    bill.chains[region] = chain_new(s);
    for (const Task *task = s->tasks.items; task < s->tasks.items + s->tasks.count; task++)
      if (task->node->origins.count) add_name(&bill, task->node);
  }
  return bill;
}

static double runs_of(const Region *region) {
  const Node *owner = region->owner;
  return owner ? runs_of_each_region(owner) * runs_of(owner->parent) : 1;
}

int bill_line_of(const Bill *bill, Cut cut) {
  return line_of_node(bill, bill->sequences.items[cut.region]->tasks.items[cut.first].node);
}

double bill_price(const Bill *bill, double *out_ns) {
  for (int line = 0; line < bill->lines; line++) out_ns[line] = 0;
  for (int region = 0; region < bill->sequences.count; region++) {
    const Sequence *s = bill->sequences.items[region];
    for (const Task *task = s->tasks.items; task < s->tasks.items + s->tasks.count; task++)
      if (!task->node->regions[0] || s->trains)
        out_ns[line_of_node(bill, task->node)] += runs_of(s->region) * whole_task_ns(s, task);
  }
  for (int i = 0; i < bill->cuts.count; i++) {
    const Cut cut = bill->cuts.items[i];
    Chain *chain = &bill->chains[cut.region];
    chain_grow_to(chain, cut);
    out_ns[bill_line_of(bill, cut)] +=
        runs_of(chain->sequence->region) * (chain_estimate(chain).ns - chain->untiled.ns);
  }
  double ns = 0;
  for (int line = 0; line < bill->lines; line++) ns += out_ns[line];
  return ns;
}

bool *bill_starts(const Bill *bill, Cuts cuts) {
  Context *cx = context_of(bill);
  int *last_tied = pool_copy(cx, bill->last_alike, bill->lines, sizeof(int));
  for (const Cut *cut = cuts.items; cut < cuts.items + cuts.count; cut++)
    if (!cut->region) last_tied[cut->first] = (int)max_i64(last_tied[cut->first], cut->last);
  bool *starts = NEW_ARRAY(cx, bool, bill->lines + 1);
  for (int line = 0, reached = -1; line < bill->lines; line++) {
    starts[line] = line > reached;
    reached = (int)max_i64(reached, last_tied[line]);
  }
  starts[bill->lines] = true;
  return starts;
}

double *bill_enter(const Bill *bill, NodeTimes times) {
  double *by_line = NEW_ARRAY(context_of(bill), double, bill->lines), all = 0, entered = 0;
  for (const NodeTime *each = times.items; each < times.items + times.count; each++) {
    const int *line = table_get(&bill->first_lines, each->node);
    all += each->time;
    if (line) by_line[*line] += each->time, entered += each->time;
  }
  for (int line = 0; line < bill->lines && entered > 0; line++) by_line[line] *= all / entered;
  return by_line;
}
