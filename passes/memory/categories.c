// Tells what each step and buffer of a training step is for. A node's phase says most of it:
//
//   forward    it makes activations, and runs in the backward pass if it is only a repeat for that
//   backward   it makes a weight's gradient if that is what an update reads, or a term or a part
//              of it; and else an activation's
//   update     whatever it leaves in the arena is a weight's gradient in another form
#include "passes/memory/memory.h"

typedef struct {
  Context *cx;
  bool *marked; // by the id of a root
  Values pending;
} Trail;

static Trail trail_new(const Graph *graph) {
  return (Trail){graph->cx, NEW_ARRAY(graph->cx, bool, graph->value_count)};
}

static void trail_add(Trail *trail, const Value *value) {
  if (!value || trail->marked[value_root(value)->id]) return;
  trail->marked[value_root(value)->id] = true;
  PUSH(trail->cx, &trail->pending, value_root(value));
}

// Marks the roots that those marked so far are made from, through the slots that `leads_on` takes.
static const bool *trail_follow(Trail *trail, bool (*leads_on)(const Node *node, int slot)) {
  while (trail->pending.count) {
    const Value *root = trail->pending.items[--trail->pending.count];
    const Node *node = value_is_state(root) ? root->parameter_of->owner : root->producer;
    if (!node) continue;
    if (root->slot < loop_states(node)) trail_add(trail, node_input(node, root->slot));
    for (int i = 0; i < 2 && node->regions[i]; i++)
      trail_add(trail, region_results(node->regions[i]).items[root->slot]);
    for (int slot = 0; !node_is_loop(node) && slot < node->inputs.count; slot++)
      if (node_input(node, slot) && leads_on(node, slot)) trail_add(trail, node_input(node, slot));
  }
  return trail->marked;
}

static bool any_slot(const Node *node, int slot) { return node && slot >= 0; }

static const bool *find_causes_of_loss(const Graph *graph) {
  Trail trail = trail_new(graph);
  for (int i = 0; i < graph->outputs.count; i++)
    trail_add(&trail, region_results(graph->body).items[graph->outputs.items[i].result]);
  return trail_follow(&trail, any_slot);
}

static bool is_term_or_part(const Node *node, int slot) {
  const Descriptor *descriptor = node_descriptor(node);
  if (descriptor->parts) return true;
  if (descriptor->updates_input) return slot == 0;
  const bool may_add = descriptor->elementwise || (descriptor->product && slot > MATMUL_B);
  return may_add &&
         value_bytes(value_root(node_input(node, slot))) == value_bytes(node_output(node, 0));
}

static const bool *find_weight_gradients(Graph *graph) {
  Trail trail = trail_new(graph);
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    for (int slot = 0; node->phase == PHASE_UPDATE && slot < node->inputs.count; slot++)
      trail_add(&trail, node_input(node, slot));
  }
  return trail_follow(&trail, is_term_or_part);
}

// A loop or a branch spans phases, so what it gives is of the phase of the node within.
static Phase phase_of_value(const Value *value) {
  const Value *root = value_root(value);
  const Node *maker = value_is_state(root) ? root->parameter_of->owner : root->producer;
  while (maker && maker->regions[0]) {
    root = value_root(region_results(maker->regions[0]).items[root->slot]);
    if (!root->producer) break;
    maker = root->producer;
  }
  return maker ? maker->phase : PHASE_FORWARD;
}

static Category category_of(const Value *value, const bool *weight_gradients) {
  const Phase phase = phase_of_value(value);
  if (phase == PHASE_FORWARD) return CATEGORY_ACTIVATIONS;
  return phase == PHASE_UPDATE || weight_gradients[value_root(value)->id]
             ? CATEGORY_WEIGHT_GRADIENTS
             : CATEGORY_ACTIVATION_GRADIENTS;
}

static void assign_meanings(Plan *plan) {
  Context *cx = plan->graph->cx;
  const bool *weight_gradients = find_weight_gradients(plan->graph);
  bool *is_written = NEW_ARRAY(cx, bool, plan->buffers.count);
  for (int index = 0; index < plan->steps.count; index++) {
    const Step *step = plan->steps.items[index];
    for (int i = 0; step->kind == STEP_KERNEL && i < step->output_count; i++) {
      Buffer *buffer = step->outputs[i].buffer;
      // A total that starts from zeros is what it goes on to hold.
      if (!buffer || buffer->space != SPACE_ARENA || step->outputs[i].value->constant) continue;
      const Category category = category_of(step->outputs[i].value, weight_gradients);
      if (!is_written[buffer->id])
        buffer->category = category;
      else if (category != buffer_category_at(buffer, index))
        PUSH(cx, &buffer->meanings, (Meaning){index, category});
      is_written[buffer->id] = true;
    }
  }
}

static bool serves_loss(const Node *node, const bool *causes) {
  for (int i = 0; i < node->outputs.count; i++)
    if (causes[node_output(node, i)->id]) return true;
  return false;
}

// A step that only loads, or starts a loop or a branch, goes with the next that computes. One that
// ends such goes with the last. A copy has the id of the node that it is made for.
static void assign_phases(Plan *plan) {
  Context *cx = plan->graph->cx;
  const Nodes nodes = graph_nodes(plan->graph);
  const Node **by_id = NEW_ARRAY(cx, const Node *, plan->graph->node_count);
  for (int i = 0; i < nodes.count; i++) by_id[nodes.items[i]->id] = nodes.items[i];
  const bool *causes = find_causes_of_loss(plan->graph);
  Phase latest = PHASE_FORWARD;
  for (int index = 0, settled = 0; index < plan->steps.count; index++) {
    const Step *step = plan->steps.items[index];
    const Node *node = by_id[step->node->id];
    const bool ends = step->kind == STEP_END || node_is_yield(node);
    if (!ends && (step->kind != STEP_KERNEL || node->regions[0])) continue;
    if (!ends) {
      const bool is_repeat =
          node->phase == PHASE_FORWARD && latest != PHASE_FORWARD && !serves_loss(node, causes);
      latest = is_repeat ? PHASE_BACKWARD : node->phase;
    }
    while (settled <= index) plan->steps.items[settled++]->phase = latest;
  }
}

void assign_categories(Plan *plan) {
  assign_phases(plan);
  assign_meanings(plan);
}
