// How much of the arena each root and each task is likely to take, once bytes have been shared.
#include "ir/liveness.h"
#include "passes/sequence/describe.h"

// Returns the value's root, or NULL if no task makes it.
static Root *discount(Sequence *s, const Value *value) {
  if (sequence_source(s, value) == NO_TASK) return NULL;
  Root *root = &s->roots.items[sequence_root(s, value)];
  const int64_t bytes = min_i64(root->bytes, value_bytes(value));
  root->bytes -= bytes;
  s->tasks.items[root->maker].bytes -= bytes;
  return root;
}

static void keep_whole(Task *task) {
  for (int axis = 0; axis < CUT_AXES; axis++) task->links[axis] = NULL;
}

// What was changed in place to make the root, or NULL.
static const Value *earlier_version(const Root *root) {
  const Node *maker = root->value->producer;
  const int slot = root->value->slot;
  const bool has_one = node_descriptor(maker)->updates_input || slot < loop_states(maker);
  return has_one ? node_input(maker, slot) : NULL;
}

// Returns the root of the first version, or NULL if no task makes it.
static Root *discount_versions(Sequence *s, const Value *value) {
  Root *root = discount(s, value);
  while (root && earlier_version(root)) {
    keep_whole(&s->tasks.items[root->maker]);
    root = discount(s, earlier_version(root));
  }
  return root;
}

// An output's turn comes with the first thing that is made in it.
static int first_filler(const Sequence *s, const Value *value) {
  const int source = sequence_source(s, value);
  const Node *maker = source == NO_TASK ? NULL : s->tasks.items[source].node;
  int first = source;
  for (int slot = 0; maker && maker->primitive == PRIM_CONCAT && slot < maker->inputs.count;
       slot++) {
    const int part = sequence_source(s, node_input(maker, slot));
    if (part != NO_TASK) first = (int)min_i64(first, part);
  }
  return first;
}

// The model's outputs lie in the io, not in the arena. A state's next value lies in the state, from
// before any rows are added to it, and adding them in bands would save nothing.
void discount_results(Sequence *s) {
  const Values results = region_results(s->region);
  for (int i = 0; i < results.count; i++) {
    const Value *result = results.items[i];
    const GraphState *state = graph_state_of_result(s->graph, i);
    if (state && state->length && sequence_source(s, result) != NO_TASK)
      keep_whole(&s->tasks.items[sequence_source(s, result)]);
    Root *root = discount_versions(s, result);
    if (root && state && s->trains)
      root->state = sequence_root(s, s->region->parameters.items[state->input]);
    const bool lends = root && !state && !s->trains && !s->target->is_frugal;
    if (!lends || value_bytes(result) <= s->spare_bytes) continue;
    s->spare_bytes = value_bytes(result);
    s->spare_until = first_filler(s, root->value);
  }
}

// A state's room is of no other use between its last reader and its next value.
void count_states(Sequence *s, const Root *owners_outputs) {
  const Values results = region_results(s->region);
  for (int i = 0; i < results.count; i++) {
    if (owners_outputs[i].bytes == 0) discount_versions(s, results.items[i]);
    if (i >= loop_states(s->region->owner)) continue;
    Root *state = &s->roots.items[i];
    state->bytes = owners_outputs[i].bytes;
    state->last_reader =
        (int)max_i64(max_i64(state->last_reader, 0), sequence_source(s, results.items[i]) - 1);
  }
}

int64_t bytes_around_regions(const Sequence *s, const Task *owner) {
  if (!node_is_loop(owner->node)) return owner->live_before;
  int64_t bytes = owner->peak;
  for (int i = 0; i < loop_states(owner->node); i++)
    bytes -= s->roots.items[owner->first_root + i].bytes;
  return bytes;
}

static bool lies_as_output(const Sequence *s, const Node *node, int slot) {
  if (!s->layouts || s->trains || node_descriptor(node)->updates_input) return true;
  const Layout input = layout_of(s->layouts, node_input(node, slot)),
               output = layout_of(s->layouts, node_output(node, 0));
  return shape_equal(layout_order_at_largest(&input), layout_order_at_largest(&output));
}

// The bytes of dying inputs that a task's outputs are likely to take over.
static int64_t bytes_taken_over(const Sequence *s, int index) {
  const Task *task = &s->tasks.items[index];
  if (task->first_root == task->end_root) return 0;
  const Descriptor *descriptor = node_descriptor(task->node);
  const int64_t own = s->roots.items[task->first_root].bytes;
  int64_t taken = 0, states = 0;
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Value *input = node_input(task->node, slot);
    const int root = input ? sequence_root(s, input) : NO_ROOT;
    if (root == NO_ROOT || s->roots.items[root].last_reader != index) continue;
    const int64_t bytes = s->roots.items[root].bytes;
    const bool overwritable =
        task->needs.inputs[slot].overwritable || (descriptor->updates_input && slot == 0);
    if (slot < loop_states(task->node))
      states += min_i64(bytes, s->roots.items[task->first_root + slot].bytes);
    else if (descriptor->parts
                 ? value_bytes(input) >= bytes || (overwritable && slot == 0)
                 : overwritable && bytes == own && lies_as_output(s, task->node, slot))
      taken += bytes;
  }
  return min_i64(taken, own) + states;
}

static bool lies_as_its_whole(const Sequence *s, const Node *update) {
  if (!s->layouts || s->trains) return true;
  const Layout band = layout_of(s->layouts, node_input(update, 1));
  Layout place = layout_of(s->layouts, node_output(update, 0));
  place.shape = band.shape;
  return shape_equal(layout_order_at_largest(&band), layout_order_at_largest(&place));
}

// A band is made in its whole, unless it lies otherwise or replaces rows that are being read.
static void discount_band(Sequence *s, const Node *node) {
  if (node->primitive == PRIM_UPDATE && node_input(node, 0)->use_count == 1 &&
      node_input(node, 1)->use_count == 1 && lies_as_its_whole(s, node))
    discount(s, node_input(node, 1));
}

static void measure_firm_bytes(Sequence *s) {
  Context *cx = s->graph->cx;
  int64_t *firm = NEW_ARRAY(cx, int64_t, s->tasks.count + 1);
  for (int i = 0; i < s->roots.count; i++) {
    const Root *root = &s->roots.items[i];
    if (root->bytes > s->spare_bytes || root->last_reader >= s->spare_until)
      tally_add(cx, firm, (Lifetime){root->maker + 1, root->last_reader}, root->bytes);
  }
  tally_finish(cx, firm, s->tasks.count);
  for (int i = 0; i < s->tasks.count; i++) s->tasks.items[i].firm_before = firm[i];
}

// `firsts` has the task at which each earlier one's result begins to be made, as a part that is a
// concatenation itself does with its own first part. This returns the concatenation's.
static int tally_unfilled(const Sequence *s, int index, const int *firsts, int64_t *unfilled) {
  const Node *concat = s->tasks.items[index].node;
  int first = index;
  for (int slot = 0; slot < concat->inputs.count; slot++) {
    const int source = sequence_source(s, node_input(concat, slot));
    if (source != NO_TASK) first = (int)min_i64(first, firsts[source]);
  }
  for (int slot = 0; slot < concat->inputs.count; slot++) {
    const Value *part = node_input(concat, slot);
    const int source = sequence_source(s, part);
    const Lifetime wait = {first, (source == NO_TASK ? index : firsts[source]) - 1};
    tally_add(s->graph->cx, unfilled, wait, value_bytes(part));
  }
  return first;
}

static void measure_concatenations(Sequence *s) {
  Context *cx = s->graph->cx;
  int64_t *unfilled = NEW_ARRAY(cx, int64_t, s->tasks.count + 1),
          *begun = NEW_ARRAY(cx, int64_t, s->tasks.count + 1);
  int *firsts = NEW_ARRAY(cx, int, s->tasks.count);
  for (int i = 0; i < s->tasks.count; i++) {
    Task *task = &s->tasks.items[i];
    task->copied = task->node->primitive == PRIM_CONCAT ? bytes_taken_over(s, i) : 0;
    firsts[i] = task->copied ? tally_unfilled(s, i, firsts, unfilled) : i;
    tally_add(cx, begun, (Lifetime){firsts[i] + 1, i}, 1);
  }
  tally_finish(cx, unfilled, s->tasks.count);
  tally_finish(cx, begun, s->tasks.count);
  for (int i = 0; i < s->tasks.count; i++) {
    s->tasks.items[i].unfilled = unfilled[i];
    s->tasks.items[i].is_within_concat = begun[i] > 0;
  }
}

void measure_live_bytes(Sequence *s) {
  Context *cx = s->graph->cx;
  int64_t *live = NEW_ARRAY(cx, int64_t, s->tasks.count + 1);
  for (int i = 0; i < s->tasks.count; i++) discount_band(s, s->tasks.items[i].node);
  for (int i = 0; i < s->roots.count; i++) {
    const Root *root = &s->roots.items[i];
    const Lifetime life = {(int)max_i64(root->maker, 0), root->last_reader};
    if (root->bytes) tally_add(cx, live, life, root->bytes);
  }
  tally_finish(cx, live, s->tasks.count);
  for (int i = 0; i < s->tasks.count; i++) {
    Task *task = &s->tasks.items[i];
    task->live_before = live[i] - task->bytes;
    task->peak = live[i] - bytes_taken_over(s, i) + task->needs.least_workspace;
  }
  if (s->spare_bytes) measure_firm_bytes(s);
  if (!s->trains) measure_concatenations(s);
}
