#include "driver/probes.h"

#include "ir/descriptor.h"

enum { MAX_VIEW_CHAIN = 16 };

static void add_probe(Context *cx, Probes *probes, Probe probe) {
  Subject *subject = table_get(&probes->subjects, probe.name);
  if (!subject) table_set(cx, &probes->subjects, probe.name, subject = NEW(cx, Subject));
  probe.namesake = subject->probes;
  subject->probes = pool_copy(cx, &probe, 1, sizeof probe);
  PUSH(cx, &probes->all, subject->probes);
}

// No step writes a concatenation whole, but each part is a band of it.
static void add_part(Context *cx, Probes *probes, Probe probe, const Use *use) {
  probe.name = node_output(use->node, 0)->name;
  if (!probe.name || probe_loop_depth(&probe)) return;
  probe.band = &node_descriptor(use->node)->parts(cx, use->node).items[use->slot];
  add_probe(cx, probes, probe);
}

static void add_named_views(Context *cx, Probes *probes, Probe probe, int hops) {
  const Value *value = probe.value;
  probe.name = value->name;
  if (value->name) add_probe(cx, probes, probe);
  FOR_EACH_USE (use, value) {
    if (use->node->primitive == PRIM_CONCAT) add_part(cx, probes, probe, use);
    if (!primitive_is_view(use->node->primitive) || hops == MAX_VIEW_CHAIN) continue;
    Probe view = probe;
    view.value = node_output(use->node, 0);
    add_named_views(cx, probes, view, hops + 1);
  }
}

static void add_probes_of_output(Context *cx, Probes *probes, Probe probe) {
  const Lineage *lineage = probe.value->lineage;
  if (lineage && lineage->band && probe.step->loop_depth <= 1) {
    probe.name = lineage->tensors.items[0];
    probe.band = lineage->band;
    add_probe(cx, probes, probe);
  } else {
    add_named_views(cx, probes, probe, 0);
  }
}

static void add_all(Context *cx, Probes *probes, const Plan *plan) {
  Probe probe = {0};
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = probe.step = plan->steps.items[i];
    if (step->kind == STEP_LOOP) probe.loops[step->loop_depth] = step;
    if (step->kind != STEP_KERNEL) continue;
    for (probe.slot = 0; probe.slot < step->output_count; probe.slot++) {
      probe.value = step->outputs[probe.slot].value;
      if (probe.value && probe.value->producer == step->node &&
          !primitive_is_view(step->node->primitive))
        add_probes_of_output(cx, probes, probe);
    }
  }
  for (int i = 0; i < plan->graph->outputs.count; i++) {
    const GraphOutput *output = &plan->graph->outputs.items[i];
    if (graph_state_of_result(plan->graph, output->result)) continue;
    probe =
        (Probe){output->name, region_results(plan->graph->body).items[output->result], .slot = i};
    PUSH(cx, &probes->all, pool_copy(cx, &probe, 1, sizeof probe));
  }
}

Subject *probes_subject(const Probes *probes, const Value *value) {
  return value->name ? table_get(&probes->subjects, value->name) : NULL;
}

static void count_definitions(const Probes *probes, Graph *reference) {
  const Nodes nodes = graph_nodes(reference);
  for (int i = 0; i < nodes.count; i++)
    for (int slot = 0; slot < nodes.items[i]->outputs.count; slot++) {
      Subject *subject = probes_subject(probes, node_output(nodes.items[i], slot));
      if (subject) subject->definitions++;
    }
}

Probes probes_find(const Plan *plan, Graph *reference) {
  Probes probes = {0};
  add_all(reference->cx, &probes, plan);
  count_definitions(&probes, reference);
  return probes;
}

bool probe_runs_before(const Probe *a, const Finding *at_a, const Probe *b, const Finding *at_b) {
  if (!a->step || !b->step) return a->step;
  for (int i = 0; i < probe_loop_depth(a) && i < probe_loop_depth(b) && a->loops[i] == b->loops[i];
       i++)
    if (at_a->trips[i] != at_b->trips[i]) return at_a->trips[i] < at_b->trips[i];
  return a->step->index < b->step->index;
}
