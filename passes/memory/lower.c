// Writes the Plan down: a step for each kernel and each copy that stayed, and a buffer for each
// storage and weight that a step touches.
#include "passes/memory/memory.h"

#include "ir/late.h"

typedef struct {
  Context *cx;
  const Placement *placement;
  Plan *plan;
  Table names, weights, held;
  int loop_depth;
} Lowering;

// A tiled loop spans many modules, so each of its states belongs to the node that renews it.
static const char *module_making(const Value *value) {
  const Node *maker = value->producer;
  if (maker && value->slot < loop_states(maker)) {
    const Node *renewer = region_results(maker->regions[0]).items[value->slot]->producer;
    if (renewer && node_module(renewer)) maker = renewer;
  }
  return maker ? node_module(maker) : NULL;
}

// Many bands or steps may bring one name.
static void hold(Lowering *l, Buffer *buffer, HeldTensor tensor) {
  const char *key = pool_format(l->cx, "%d %d %s", buffer->id, tensor.exact, tensor.name);
  if (table_get(&l->held, key)) return;
  table_set(l->cx, &l->held, key, buffer);
  PUSH(l->cx, &buffer->tensors, tensor);
}

static void hold_value(Lowering *l, Buffer *buffer, const Value *value) {
  l->plan->buffer_of[value->id] = buffer;
  if (value->name) hold(l, buffer, (HeldTensor){value->name, value, true});
  for (int i = 0; value->lineage && i < value->lineage->tensors.count; i++)
    hold(l, buffer, (HeldTensor){value->lineage->tensors.items[i], value, false});
}

static Buffer *buffer_of(Lowering *l, Storage *storage) {
  if (!storage->buffer && storage->bytes)
    storage->buffer = plan_add_buffer(l->plan, &l->names,
                                      (Buffer){.name = storage->name,
                                               .kind = storage->kind,
                                               .space = SPACE_ARENA,
                                               .size = storage->bytes,
                                               .used = storage_used(l->cx, storage),
                                               .value = storage->value,
                                               .module = module_making(storage->value)});
  return storage->buffer;
}

static void add_ports(Lowering *l, Storage *storages, int count) {
  for (int port = 0; port < count; port++)
    storages[port].buffer =
        plan_add_buffer(l->plan, &l->names,
                        (Buffer){.name = storages[port].name,
                                 .kind = storages[port].kind,
                                 .space = SPACE_IO,
                                 .size = storages[port].bytes,
                                 .used = storage_used(l->cx, &storages[port]),
                                 .port = port,
                                 .value = storages[port].value,
                                 .module = module_making(storages[port].value)});
}

// Two weights are one if they are the same view of the same bytes, or tiny and equal.
static const char *weight_key(Context *cx, const Buffer *weight, const char *packing) {
  enum { TINY = 4 };
  const Tensor *tensor = weight->constant;
  Text key = text_new(cx);
  text_print(&key, "%s %d%s", packing ? packing : "", tensor->type,
             shape_text(cx, tensor->layout.shape));
  for (int i = 0; weight->part && i < weight->part->move_count; i++)
    text_print(&key, " %lld by %lld", (long long)part_trips(&weight->part->moves[i]),
               (long long)weight->part->moves[i].stride);
  if (tensor_count(tensor) <= TINY && !weight->part) {
    for (int i = 0; i < tensor_count(tensor); i++)
      text_print(&key, " %llx", (unsigned long long)tensor_get(tensor, i).u);
    return key.chars;
  }
  text_print(&key, " %p", tensor_address(tensor, extent_number(tensor->layout.offset)));
  for (int axis = 0; axis < tensor->layout.shape.rank; axis++)
    text_print(&key, " %lld", (long long)tensor_stride(tensor, axis));
  return key.chars;
}

// The constant's elements in the order that `stored` has them in memory.
static const Tensor *as_stored(Context *cx, const Tensor *constant, const Layout *stored) {
  Layout distinct = constant->layout;
  distinct.shape = layout_unbroadcast(stored).shape;
  return tensor_view(cx, constant, layout_transpose(&distinct, layout_order(stored)));
}

// `constant` stands for the first part, if there is a `part`.
static Buffer *weight_buffer(Lowering *l, const Step *step, int slot, const Value *constant,
                             const OperandNeeds *needs, const WeightPart *part) {
  const Value *whole = part ? part->whole : constant;
  Buffer buffer = {.name = part ? part_name(l->cx, part) : weight_name(l->cx, whole),
                   .kind = BUFFER_WEIGHT,
                   .space = SPACE_WEIGHTS,
                   .value = whole,
                   .module = step_module(step),
                   .part = part};
  if (needs->packing) {
    buffer.constant = constant->constant;
    buffer.size = needs->packed_bytes;
    buffer.packer = step;
    buffer.packed_slot = slot;
  } else {
    const Layout stored = constant_layout(constant, needs);
    buffer.constant = as_stored(l->cx, constant->constant, &stored);
    buffer.size = tensor_count(buffer.constant) * dtype_size(constant->type);
  }
  buffer.part_bytes = part ? round_up(buffer.size, l->plan->target->alignment) : buffer.size;
  if (part) buffer.size = checked_mul(l->cx, part_count(part), buffer.part_bytes);
  buffer.sparse = needs->read_from_file && !l->plan->target->largest_held_table;
  const char *key = weight_key(l->cx, &buffer, needs->read_from_file ? "by rows" : needs->packing);
  if (!table_get(&l->weights, key)) {
    if (!buffer.name) buffer.name = pool_format(l->cx, "%s:constant", node_name(step->node));
    table_set(l->cx, &l->weights, key, plan_add_buffer(l->plan, &l->names, buffer));
  }
  Buffer *shared = table_get(&l->weights, key);
  hold_value(l, shared, whole);
  return shared;
}

static Operand part_operand(Lowering *l, const Step *step, int slot, const Value *value,
                            const WeightPart *part) {
  const OperandNeeds *needs = &step->needs.inputs[slot];
  const Value first = {.type = value->type, .shape = value->shape, .constant = &part->first};
  Operand operand = {value, weight_buffer(l, step, slot, &first, needs, part),
                     constant_layout(&first, needs)};
  int64_t stride = operand.buffer->part_bytes / dtype_size(value->type);
  for (int i = part->move_count - 1; i >= 0; i--) {
    const Advance advance = {loop_depth(part->moves[i].body->owner), stride, operand.advance};
    operand.advance = pool_copy(l->cx, &advance, 1, sizeof advance);
    stride *= part_trips(&part->moves[i]);
  }
  return operand;
}

// Otherwise it is read within its whole, which readers with other bands then share. Where weights
// stream, a trip is to load no more than it reads.
static bool is_stored_in_parts(const Lowering *l, const Layout *within_whole,
                               const OperandNeeds *needs) {
  return needs->packing || needs->read_from_file || !layout_meets(within_whole, needs) ||
         l->plan->target->largest_held_table;
}

static Operand placed_operand(Lowering *l, const Value *value, Place place) {
  return (Operand){value, value_bytes(value) ? buffer_of(l, place.storage) : NULL, place.layout,
                   place.advance};
}

static Operand read_operand(Lowering *l, const Step *step, int slot, const Value *value) {
  if (!value) return (Operand){0};
  const Place place = place_of(l->placement, value);
  if (place.storage || value_bytes(value) == 0) return placed_operand(l, value, place);
  const OperandNeeds *needs = &step->needs.inputs[slot];
  WeightPart part;
  if (value_as_part(value, &part) && is_stored_in_parts(l, &place.layout, needs))
    return part_operand(l, step, slot, value, pool_copy(l->cx, &part, 1, sizeof part));
  if (!value->constant) { // a view of a constant that changes from trip to trip or from run to run
    Buffer *weight = weight_buffer(l, step, slot, value_root(value), &(OperandNeeds){0}, NULL);
    if (layout_varies(&place.layout)) hold_value(l, weight, value);
    return (Operand){value, weight, place.layout, place.advance};
  }
  return (Operand){value, weight_buffer(l, step, slot, value, needs, NULL),
                   constant_layout(value, needs)};
}

static Step *add_step(Lowering *l, StepKind kind, const Node *node, Choice choice, Values reads) {
  Step *step = NEW(l->cx, Step);
  *step = (Step){l->plan->steps.count,
                 kind,
                 l->loop_depth,
                 node,
                 choice.kernel,
                 choice.needs,
                 .inputs = NEW_ARRAY(l->cx, Operand, reads.count),
                 .input_count = reads.count};
  for (int slot = 0; slot < reads.count; slot++)
    step->inputs[slot] = read_operand(l, step, slot, reads.items[slot]);
  PUSH(l->cx, &l->plan->steps, step);
  return step;
}

static void add_kernel(Lowering *l, const Node *node) {
  Step *step =
      add_step(l, STEP_KERNEL, node, *choice_of(l->placement->layouts, node), node->inputs);
  step->outputs = NEW_ARRAY(l->cx, Operand, node->outputs.count);
  step->output_count = node->outputs.count;
  for (int i = 0; i < node->outputs.count; i++)
    step->outputs[i] =
        placed_operand(l, node_output(node, i), place_of(l->placement, node_output(node, i)));
}

// A map that belongs to no graph. Its output stands for the source in its new place.
static const Node *copy_node(Context *cx, const Node *cause, const Transfer *transfer) {
  Node *node = NEW(cx, Node);
  Value *source = (Value *)transfer->source;
  const Node *named = cause->origins.count   ? cause
                      : cause->parent->owner ? cause->parent->owner
                                             : source->producer;
  *node = (Node){.id = cause->id, .primitive = PRIM_MAP, .rule = "reuse", .phase = cause->phase};
  if (named) node->origins = named->origins;
  expression_add(cx, &node->as.map, (Term){OP_INPUT, source->type});
  PUSH(cx, &node->inputs, source);
  PUSH(cx, &node->outputs, source);
  return node;
}

static void add_copies(Lowering *l, const Node *node) {
  const Target *target = l->plan->target;
  const Transfers transfers = node_transfers(l->placement, node);
  for (int i = 0; i < transfers.count; i++) {
    const Transfer *transfer = &transfers.items[i];
    const Place source = place_of(l->placement, transfer->source);
    if (place_equal(&source, &transfer->destination)) continue;
    const Node *copy = copy_node(l->cx, node, transfer);
    const Kernel *kernel = target_select(target, copy);
    Step *step =
        add_step(l, STEP_KERNEL, copy, (Choice){kernel, kernel_needs(l->cx, target, kernel, copy)},
                 copy->inputs);
    step->outputs = NEW(l->cx, Operand);
    step->output_count = 1;
    step->outputs[0] = placed_operand(l, transfer->source, transfer->destination);
  }
}

static void lower_region(Lowering *l, const Region *region);

static void add_control(Lowering *l, const Node *node) {
  const Choice choice = *choice_of(l->placement->layouts, node);
  if (!node_is_loop(node)) {
    add_step(l, STEP_IF, node, choice, node->inputs);
    lower_region(l, node->regions[0]);
    add_step(l, STEP_ELSE, node, choice, (Values){0});
    lower_region(l, node->regions[1]);
    add_step(l, STEP_END, node, choice, (Values){0});
  } else if (extent_largest(node->as.loop.trips) > 0) {
    add_step(l, STEP_LOOP, node, choice, (Values){node->outputs.items, node->as.loop.conditional});
    l->loop_depth++;
    lower_region(l, node->regions[0]);
    l->loop_depth--;
    add_step(l, STEP_END, node, choice, (Values){0});
  }
}

static void lower_region(Lowering *l, const Region *region) {
  FOR_EACH_NODE (node, region) {
    add_copies(l, node);
    if (node->regions[0])
      add_control(l, node);
    else if (choice_of(l->placement->layouts, node)->kernel)
      add_kernel(l, node);
    for (int i = 0; i < node->outputs.count && !primitive_is_view(node->primitive); i++)
      if (region->owner || !value_is_result(node_output(node, i)))
        l->plan->total_tensor_bytes =
            checked_add(l->cx, l->plan->total_tensor_bytes,
                        round_up(value_bytes(node_output(node, i)), l->plan->target->alignment));
  }
}

static void list_held_tensors(Lowering *l, Values values) {
  for (int i = 0; i < values.count; i++) {
    const Storage *storage = place_of(l->placement, values.items[i]).storage;
    if (storage && storage->buffer) hold_value(l, storage->buffer, values.items[i]);
  }
}

static void add_late_sizes(Lowering *l) {
  const int64_t bytes = l->plan->target->late_bytes;
  if (!bytes || !graph_has_late_sizes(l->plan->graph)) return;
  l->plan->late_sizes = plan_add_buffer(
      l->plan, &l->names,
      (Buffer){.name = "lengths", .kind = BUFFER_WORKSPACE, .space = SPACE_ARENA, .size = bytes});
}

Plan *lower_to_plan(const Placement *placement) {
  Graph *graph = placement->layouts->graph;
  Lowering l = {graph->cx, placement, NEW(graph->cx, Plan)};
  *l.plan = (Plan){graph, placement->layouts->target,
                   .buffer_of = NEW_ARRAY(graph->cx, Buffer *, graph->value_count)};
  add_ports(&l, placement->inputs, graph->body->parameters.count);
  add_ports(&l, placement->results, region_results(graph->body).count);
  lower_region(&l, graph->body);
  add_late_sizes(&l);
  compute_lifetimes(l.plan);
  list_held_tensors(&l, graph->body->parameters);
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    if (nodes.items[i]->regions[0]) list_held_tensors(&l, nodes.items[i]->regions[0]->parameters);
    list_held_tensors(&l, nodes.items[i]->outputs);
  }
  l.plan->dense_bytes = l.plan->resident_bytes = l.plan->weight_bytes;
  remark_on_sharing(placement);
  return l.plan;
}
