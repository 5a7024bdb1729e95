#include "passes/sequence/sequence.h"

#include "ir/liveness.h"
#include "passes/memory/timeline.h"

int sequence_source(const Sequence *s, const Value *value) {
  const Node *producer = value_root(value)->producer;
  return producer ? s->task_of[producer->id] : NO_TASK;
}

static Hop hop_of(const Reach *reach) {
  return (Hop){reach->axis, extent_largest(reach->scale), extent_largest(reach->divisor),
               extent_least(reach->low), extent_largest(reach->high)};
}

// False where the link cannot go on through the view.
static bool link_extend(Link *link, const Node *view) {
  if (!node_splits(view, link->axis) || link->length == LONGEST_PATH) return false;
  const Reach reach = node_reach(view, link->axis, 0);
  link->axis = reach.axis;
  if (reach_keeps_positions(&reach)) return true;
  if (link->root_unit != 1 || (link->moves && extent_varies(reach.divisor))) return false;
  if (extent_varies(reach.divisor)) link->reader_unit = reach.divisor;
  if (extent_varies(reach.scale)) link->root_unit = reach.scale;
  link->varies |= extent_varies(reach.low);
  link->moves = true;
  link->path[link->length++] = hop_of(&reach);
  return true;
}

Link link_trace(const Sequence *s, const Value *value, Reach first) {
  Link link = {sequence_source(s, value),
               first.axis,
               hop_of(&first),
               .varies = extent_varies(first.low),
               .moves = !reach_keeps_positions(&first),
               .reader_unit = 1,
               .root_unit = 1};
  for (; link.axis != ALL_OF_IT; value = value_lender(value)) {
    link.varies |= extent_varies(value->shape.dims[link.axis]);
    if (!value_lender(value)) break;
    if (!link_extend(&link, value->producer)) link.axis = ALL_OF_IT;
  }
  if (value_root(value)->slot != 0) link.axis = ALL_OF_IT;
  return link;
}

Rows hop_rows(const Hop *hop, Rows output) {
  return (Rows){floor_div(output.first * hop->scale + hop->low, hop->divisor),
                floor_div((output.end - 1) * hop->scale + hop->high, hop->divisor) + 1};
}

Rows link_rows(const Link *link, Rows output) {
  Rows rows = hop_rows(&link->first, output);
  for (int i = 0; i < link->length; i++) rows = hop_rows(&link->path[i], rows);
  return rows;
}

// A kernel's packed weights cannot slide.
static Link *links_along(const Sequence *s, const Task *task, int axis) {
  const Node *node = task->node;
  if (!node_splits(node, axis)) return NULL;
  for (int i = 1; i < node->outputs.count; i++)
    if (node_output(node, i)->use_count) return NULL;
  Link *links = NEW_ARRAY(s->graph->cx, Link, node->inputs.count);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    links[slot] = input ? link_trace(s, input, node_reach(node, axis, slot))
                        : (Link){NO_TASK, ALL_OF_IT, {ALL_OF_IT}};
    if (links[slot].first.axis != ALL_OF_IT && task->needs.inputs[slot].packing) return NULL;
  }
  return links;
}

static Extent unit_along(const Sequence *s, const Task *task, int axis) {
  Extent unit = 1;
  for (int slot = 0; task->links[axis] && slot < task->node->inputs.count && unit == 1; slot++) {
    const Link *link = &task->links[axis][slot];
    if (link->axis == ALL_OF_IT) continue;
    const bool inherits = !link->moves && link->source != NO_TASK;
    unit = inherits ? s->tasks.items[link->source].units[link->axis] : link->reader_unit;
  }
  return unit;
}

static void describe_product(const Node *node, Work *work) {
  const ProductForm form = node_descriptor(node)->product(node);
  work->depth = form.terms;
  work->columns = (double)extent_largest(node_output(node, 0)->shape.dims[form.columns_axis]);
  work->rounds = (double)form.rounds;
  for (int slot = 1; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && (input->constant || form.reread_slots >> slot & 1))
      work->weight_bytes += value_bytes(input);
  }
}

static Work work_of(const Node *node) {
  enum { A_FEW = 4 };
  if (node->outputs.count == 0) return (Work){0};
  const Value *output = node_output(node, 0);
  Work work = {(double)shape_largest_count(output->shape), (double)value_bytes(output),
               .depth = A_FEW};
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (node_input(node, slot) && !node_input(node, slot)->constant)
      work.moved_bytes += (double)value_bytes(node_input(node, slot));
  const Descriptor *descriptor = node_descriptor(node);
  if (descriptor->product)
    describe_product(node, &work);
  else if (descriptor->depth)
    work.depth = (double)descriptor->depth(node);
  else if (descriptor->has_expression)
    work.depth = node_expression(node)->count;
  return work;
}

static void add_task(Sequence *s, Node *node) {
  Context *cx = s->graph->cx;
  const int index = s->task_of[node->id] = s->tasks.count;
  Task task = {node, kernel_needs(cx, s->target, target_select(s->target, node), node), index};
  for (int i = 0; i < node->outputs.count; i++) task.bytes += value_bytes(node_output(node, i));
  for (int axis = 0; node->outputs.count && axis < node_output(node, 0)->shape.rank; axis++) {
    const Value *output = node_output(node, 0);
    task.links[axis] = links_along(s, &task, axis);
    task.units[axis] = unit_along(s, &task, axis);
    task.rows[axis] = extent_largest(output->shape.dims[axis]);
    task.row_bytes[axis] = value_bytes(output) / max_i64(task.rows[axis], 1);
  }
  task.work = work_of(node);
  PUSH(cx, &s->tasks, task);
}

static bool is_table(const Sequence *s, const Node *node) {
  enum { LARGEST_TABLE = 32 << 10 };
  if (!s->graph->symbols || node->outputs.count != 1 || node->regions[0] ||
      node_descriptor(node)->has_effect || value_bytes(node_output(node, 0)) > LARGEST_TABLE)
    return false;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && (value_root(input)->parameter_of || sequence_source(s, input) != NO_TASK))
      return false;
  }
  return true;
}

static void find_last_readers(Sequence *s) {
  const Timeline timeline = timeline_new(s->graph);
  for (int index = 0; index < s->tasks.count; index++) {
    Task *task = &s->tasks.items[index];
    for (int i = 0; i < task->node->outputs.count; i++) {
      const Node *reader =
          timeline.node_at.items[timeline.last_use[node_output(task->node, i)->id]];
      while (reader->parent->owner) reader = reader->parent->owner;
      task->last_reader = (int)max_i64(task->last_reader, s->task_of[reader->id]);
    }
  }
}

// The model's outputs lie in the io, not in the arena.
static void discount_results(Sequence *s) {
  const Values results = region_results(s->graph->body);
  for (int i = 0; i < results.count; i++) {
    const int source = sequence_source(s, results.items[i]);
    if (source == NO_TASK) continue;
    Task *maker = &s->tasks.items[source];
    maker->bytes = max_i64(0, maker->bytes - value_bytes(results.items[i]));
  }
}

// The bytes of dying inputs that a task's output is likely to take over.
static int64_t bytes_taken_over(const Sequence *s, int index) {
  const Task *task = &s->tasks.items[index];
  int64_t taken = 0;
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Value *input = node_input(task->node, slot);
    const int source = input ? sequence_source(s, input) : NO_TASK;
    if (source == NO_TASK || s->tasks.items[source].last_reader != index) continue;
    const int64_t bytes = s->tasks.items[source].bytes;
    if (node_descriptor(task->node)->parts ||
        (task->needs.inputs[slot].overwritable && bytes == task->bytes))
      taken += bytes;
  }
  return min_i64(taken, task->bytes);
}

static void measure_live_bytes(Sequence *s) {
  Context *cx = s->graph->cx;
  int64_t *live = NEW_ARRAY(cx, int64_t, s->tasks.count + 1);
  for (int i = 0; i < s->tasks.count; i++)
    tally_add(cx, live, (Lifetime){i, s->tasks.items[i].last_reader}, s->tasks.items[i].bytes);
  tally_finish(cx, live, s->tasks.count);
  for (int i = 0; i < s->tasks.count; i++) {
    Task *task = &s->tasks.items[i];
    task->live_before = live[i] - task->bytes;
    task->peak = live[i] - bytes_taken_over(s, i) + task->needs.least_workspace;
  }
}

Sequence sequence_new(Graph *graph, const Target *target) {
  Sequence s = {graph, target, .task_of = NEW_ARRAY(graph->cx, int, graph->node_count)};
  FOR_EACH_NODE (node, graph->body) {
    s.task_of[node->id] = NO_TASK;
    if (!primitive_is_view(node->primitive) && !is_table(&s, node)) add_task(&s, node);
  }
  find_last_readers(&s);
  discount_results(&s);
  measure_live_bytes(&s);
  return s;
}

static void settle_view(Value *value, Node *reader, bool *settled) {
  Node *view = value->producer;
  if (!view || !primitive_is_view(view->primitive) || settled[view->id]) return;
  settled[view->id] = true;
  settle_view(node_input(view, 0), reader, settled);
  node_move_before(view, reader);
}

void settle_views(Graph *graph) {
  graph_remove_dead(graph);
  bool *settled = NEW_ARRAY(graph->cx, bool, graph->node_count);
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (node->parent != graph->body || primitive_is_view(node->primitive)) continue;
    const Values reads = node_reads(graph->cx, node);
    for (int k = 0; k < reads.count; k++) settle_view(reads.items[k], node, settled);
  }
}
