// Joins maps into one expression, so that a chain of them is one loop and its middle never exists.
//
// Walking backwards, each map or reduction that is still there becomes the root of a group, which
// takes in the maps behind it. A map behind a view is taken too: the view moves onto its inputs.
// Nothing is computed twice, and a group's size is bounded, so the pass is linear.
//
//   fuse_into
//     group_grow         opens one input after another into the map behind it, unless there is an
//       objection          such as repeated work, a copy, a full loop, or more memory held at once
//     explain_frontier   remarks on the maps that stayed outside
//     group_replace      emits the group's terms depth first, as one expression
#include "ir/descriptor.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/rule.h"
#include "passes/fuse/view.h"

#include <string.h>

#define RULE "elementwise"

enum { MAX_TERMS = 64, MAX_INPUTS = 12, MAX_VIEWS = 8 };

enum { MAX_OPERANDS = 2 * MAX_TERMS };

// The views between an operand and the root, innermost first. A broadcast is implied before each.
typedef struct Path {
  const Node *view;
  const struct Path *outer;
  int length;
} Path;

// A value that the group reads or computes.
typedef struct {
  Value *value;
  const Path *path;
  int uses;      // by the group
  bool repeated; // broadcast, so that computing it in the loop would do so more than once
  bool is_number;
  Scalar number;
  const Node *map; // that computes it within the group; NULL for an input
  int *operands;   // the map's
  int term;        // once it is emitted; -1 before
} Operand;

typedef struct {
  Graph *graph;
  Node *root;
  Operand operands[MAX_OPERANDS];
  int count, terms;
  bool is_cautious; // weighs memory at each step, and not only once it has grown
  Nodes nodes;      // taken in, outermost first
} Group;

static bool is_input(const Operand *operand) { return !operand->map && !operand->is_number; }

// Growing a group

static int find_operand(const Group *group, const Value *value, const Path *path) {
  for (int i = 1; i < group->count; i++)
    if (group->operands[i].value == value && group->operands[i].path == path) return i;
  return -1;
}

// Makes operand `index` the result of `map`, whose inputs become operands.
static void open_operand(Group *group, int index, const Node *map, const Path *path) {
  Context *cx = group->graph->cx;
  int64_t elements = shape_largest_count(node_domain(cx, map));
  int *operands = NEW_ARRAY(cx, int, map->inputs.count);
  for (int slot = 0; slot < map->inputs.count; slot++) {
    Value *value = node_input(map, slot);
    int at = find_operand(group, value, path);
    if (at < 0) {
      Operand *fresh = &group->operands[at = group->count++];
      *fresh = (Operand){value, path, .term = -1};
      const Value *known = value_at_largest(value);
      fresh->is_number = known && tensor_is_uniform(known->constant, &fresh->number);
    }
    group->operands[at].uses++;
    group->operands[at].repeated |= shape_largest_count(value->shape) < elements;
    operands[slot] = at;
  }
  group->operands[index].map = map;
  group->operands[index].operands = operands;
  group->terms += node_expression(map)->count;
}

static bool follow_path(const Path *path, Layout *layout) {
  for (; path; path = path->outer) {
    Layout input = layout_broadcast(layout, node_input(path->view, 0)->shape);
    if (!view_apply(path->view, &input, layout)) return false;
  }
  return true;
}

// Whether strides can do the views of `path` to every input of `map`.
static bool path_is_free(const Node *map, const Path *path) {
  for (int slot = 0; path && slot < map->inputs.count; slot++) {
    Layout layout = value_likely_layout(node_input(map, slot));
    if (!follow_path(path, &layout)) return false;
  }
  return true;
}

// The map behind an operand that only the group reads, and the path to it; or NULL.
static Node *map_behind(const Group *group, const Operand *operand, const Path **out_path) {
  if (operand->uses != operand->value->use_count) return NULL;
  const Path *path = operand->path;
  for (Node *node = operand->value->producer; node && node->parent == group->root->parent;
       node = node_input(node, 0)->producer) {
    *out_path = path;
    // A mask for the backward pass is made early so that what it tests can die.
    if (node->phase < group->root->phase && node_output(node, 0)->type == TYPE_BOOL) break;
    if (node_descriptor(node)->elementwise) return node;
    int length = path ? path->length : 0;
    if (!primitive_is_view(node->primitive) || node->primitive == PRIM_BROADCAST ||
        node_input(node, 0)->use_count != 1 || length == MAX_VIEWS)
      break;
    path = pool_copy(group->graph->cx, &(Path){node, path, length + 1}, 1, sizeof(Path));
  }
  return NULL;
}

// The value in the arena that `value` is or is a view of. NULL for a weight or a model's input, and
// for what comes from outside a loop or from the forward pass, which is held until then in any
// case.
static const Value *arena_value(const Group *group, const Value *value) {
  for (int hops = 0;
       hops < MAX_VIEWS && value->producer && primitive_is_view(value->producer->primitive); hops++)
    value = node_input(value->producer, 0);
  const Region *region = group->root->parent;
  const bool is_invariant =
      region->owner && node_is_loop(region->owner) && value_region(value) != region;
  const bool is_kept = value->producer && value->producer->phase == PHASE_FORWARD &&
                       group->root->phase == PHASE_BACKWARD;
  return value->constant || is_invariant || is_kept || value->parameter_of == group->graph->body
             ? NULL
             : value;
}

// What the inputs of a group hold in the arena at once, counting views of one value once.
typedef struct {
  const Value *held[MAX_OPERANDS + MAX_INPUTS];
  int count, inputs;
  int64_t bytes, largest;
} Load;

static void load_add(Load *load, const Group *group, const Value *value) {
  load->inputs++;
  const Value *held = arena_value(group, value);
  if (!held) return;
  for (int i = 0; i < load->count; i++)
    if (load->held[i] == held) return;
  load->held[load->count++] = held;
  int64_t bytes = min_i64(value_bytes(value), value_bytes(held));
  load->bytes += bytes;
  load->largest = max_i64(load->largest, bytes);
}

static Load group_load(const Group *group, int skipped) {
  Load load = {0};
  for (int i = 1; i < group->count; i++)
    if (i != skipped && is_input(&group->operands[i]))
      load_add(&load, group, group->operands[i].value);
  return load;
}

// Any binary operation holds two tensors, so two and some small change cost nothing.
static bool load_is_worse(const Load *after, const Load *before) {
  int64_t largest = max_i64(before->largest, after->largest);
  return after->bytes > max_i64(before->bytes, 2 * largest + largest / 2);
}

// Converting a size again for each of a few elements, as those of a mean, costs less than a step.
static bool is_cheap_to_repeat(const Group *group, const Node *map) {
  enum { FEW = 1024 };
  return node_scalar_op(map) == OP_CAST && value_follows_sizes(node_output(map, 0)) &&
         shape_largest_count(node_domain(group->graph->cx, group->root)) <= FEW;
}

// Why the group should not compute operand `index` with `map`; NULL if it should.
static const char *objection(const Group *group, int index, const Node *map, const Path *path) {
  const Operand *operand = &group->operands[index];
  if (operand->repeated && !is_cheap_to_repeat(group, map))
    return "it would be computed again for each element it is broadcast to";
  if (!path_is_free(map, path)) return "the reshape between them would copy its inputs";
  if (group->terms + map->as.map.count > MAX_TERMS || map->inputs.count > MAX_INPUTS ||
      group->count + map->inputs.count > MAX_OPERANDS)
    return "the loop is as long as one may be";
  Load before = group_load(group, index), after = before;
  load_add(&before, group, operand->value);
  for (int slot = 0; slot < map->inputs.count; slot++) {
    const Value *input = node_input(map, slot);
    if (find_operand(group, input, path) < 0 && !value_is_number(input, NULL))
      load_add(&after, group, input);
  }
  if (after.inputs > MAX_INPUTS) return "the loop has as many inputs as one may have";
  if (group->is_cautious && load_is_worse(&after, &before))
    return "that would keep more tensors in memory at once";
  return NULL;
}

static bool try_to_open(Group *group, int index) {
  const Operand *operand = &group->operands[index];
  const Path *path;
  Node *map = is_input(operand) ? map_behind(group, operand, &path) : NULL;
  if (!map || objection(group, index, map, path)) return false;
  open_operand(group, index, map, path);
  PUSH(group->graph->cx, &group->nodes, map);
  return true;
}

// Returns whether the inputs of the grown group take no more memory than the root's did.
static bool group_grow(Group *group, Node *root, bool is_cautious) {
  group->root = root;
  group->is_cautious = is_cautious;
  group->count = 1;
  group->terms = group->nodes.count = 0;
  group->operands[0] = (Operand){node_output(root, 0), .term = -1};
  PUSH(group->graph->cx, &group->nodes, root);
  open_operand(group, 0, root, NULL);
  Load before = group_load(group, 0);
  for (bool grew = true; grew;) {
    grew = false;
    for (int i = 1; i < group->count; i++) grew |= try_to_open(group, i);
  }
  Load after = group_load(group, 0);
  return !load_is_worse(&after, &before);
}

// The cost of another rule's miss already has the steps between its own nodes.
static bool lie_in_one_miss(const Table *missed, const Node *a, const Node *b) {
  const Remark *miss = table_get(missed, node_name(a));
  return miss && miss == table_get(missed, node_name(b));
}

static void explain_frontier(const Group *group, const Table *missed) {
  for (int i = 1; i < group->count; i++) {
    const Path *path;
    const Operand *operand = &group->operands[i];
    Node *map = is_input(operand) ? map_behind(group, operand, &path) : NULL;
    if (!map || value_follows_sizes(operand->value) ||
        !strcmp(node_name(map), node_name(group->root)) ||
        lie_in_one_miss(missed, map, group->root))
      continue;
    const char *lead = pool_format(group->graph->cx, "%s not joined to %s", node_name(map),
                                   node_name(group->root));
    Reason reason = reason_because(map, objection(group, i, map, path));
    miss_remark(group->graph, RULE, lead, reason, (Nodes){(Node *[]){map, group->root}, 2});
  }
}

// Emitting a group

typedef struct {
  Builder b;
  Group *group;
  Expression expression;
  Values inputs;
} Emission;

static Value *build_input(Builder *b, const Operand *operand) {
  Value *value = operand->value;
  if (!operand->path) return value;
  Layout layout = layout_row_major(value->shape);
  if (shape_count(value->shape) == 1) return build_reshape(b, value, SCALAR_SHAPE);
  bool is_strided = follow_path(operand->path, &layout);
  // A broadcast to sizes that vary would keep the constant at their largest.
  if (is_strided && value_is_known(value) && layout_varies(&layout)) {
    const View view = view_resolve(view_make(value, layout_unbroadcast(&layout)));
    Value *small = view_build_in_place(b, &view);
    if (small) return small;
  }
  for (const Path *path = operand->path; path; path = path->outer)
    value = view_node_replay(b, path->view,
                             build_broadcast(b, value, node_input(path->view, 0)->shape));
  // Maps broadcast by themselves, and a constant that stays small is stored small.
  for (int axis = 0; is_strided && axis < layout.shape.rank; axis++)
    if (layout.strides[axis] == 0) value = build_narrow(b, value, axis, 0, 1);
  return value;
}

static int emit_term(Emission *emission, Term term) {
  return expression_add(emission->group->graph->cx, &emission->expression, term);
}

static int emit_operand(Emission *emission, int index) {
  Context *cx = emission->group->graph->cx;
  Operand *operand = &emission->group->operands[index];
  if (operand->term >= 0) return operand->term;
  DType type = operand->value->type;
  if (operand->is_number)
    return operand->term =
               emit_term(emission, (Term){OP_CONSTANT, type, .constant = operand->number});
  if (!operand->map) {
    PUSH(cx, &emission->inputs, build_input(&emission->b, operand));
    return operand->term =
               emit_term(emission, (Term){OP_INPUT, type, {emission->inputs.count - 1}});
  }
  const Expression *expression = node_expression(operand->map);
  int *terms = NEW_ARRAY(cx, int, expression->count);
  for (int i = 0; i < expression->count; i++) {
    Term term = expression->items[i];
    if (term.op == OP_INPUT) {
      terms[i] = emit_operand(emission, operand->operands[term.operands[0]]);
      continue;
    }
    for (int j = 0; j < term_arity(&term); j++) term.operands[j] = terms[term.operands[j]];
    terms[i] = emit_term(emission, term);
  }
  return operand->term = terms[expression->count - 1];
}

static void group_replace(Group *group) {
  Graph *graph = group->graph;
  Node *root = group->root;
  bool joins = group->nodes.count > 1;
  Emission emission = {builder_at(graph, root, joins ? RULE : root->rule), group};
  Nodes in_order = {0};
  for (int i = group->nodes.count - 1; i >= 0; i--)
    PUSH(graph->cx, &in_order, group->nodes.items[i]);
  emission.b.origins = origins_of(graph->cx, in_order);
  emit_operand(&emission, 0);

  Values inputs = emission.inputs;
  // A number that became a term may have been what gave the loop its shape.
  Shape shape = node_domain(graph->cx, root), reached = SCALAR_SHAPE;
  for (int i = 0; i < inputs.count; i++)
    reached = shape_broadcast(graph->cx, reached, inputs.items[i]->shape);
  if (!shape_equal(reached, shape))
    inputs.items[0] = build_broadcast(&emission.b, inputs.items[0], shape);
  Attributes as = root->as;
  *(root->primitive == PRIM_MAP ? &as.map : &as.reduce.expression) = emission.expression;
  Value *result = build_node(&emission.b, root->primitive, &as, inputs).items[0];
  if (emission.b.origins.count > 1 && joins)
    remark(graph, REMARK_DONE, RULE, result->producer, "%s are one loop",
           origins_text(graph->cx, emission.b.origins));
  rewrite_replace(graph, node_output(root, 0), result);
}

static bool group_is_worth_building(const Group *group) {
  bool has_input = false, has_number = false;
  for (int i = 1; i < group->count; i++) {
    has_input |= is_input(&group->operands[i]);
    has_number |= group->operands[i].is_number;
  }
  return has_input && (has_number || group->nodes.count > 1);
}

// A group may widen before it narrows again, as the gates of one product do, so it first grows
// freely.
static void fuse_into(Group *group, Node *root, const Table *missed) {
  if (!group_grow(group, root, false)) group_grow(group, root, true);
  explain_frontier(group, missed);
  if (group_is_worth_building(group)) group_replace(group);
}

static void fuse_all(Graph *graph) {
  int first_remark = graph->remarks.count;
  Group *group = NEW(graph->cx, Group);
  group->graph = graph;
  const Table missed = missed_origins(graph);
  Nodes nodes = graph_nodes(graph);
  for (int i = nodes.count - 1; i >= 0; i--) {
    Node *node = nodes.items[i];
    if (node->parent && node_descriptor(node)->has_expression && node->inputs.count <= MAX_INPUTS)
      fuse_into(group, node, &missed);
  }
  remarks_reverse(graph, first_remark);
  graph_remove_dead(graph);
}

void fuse_elementwise(Graph *graph, const Target *target) {
  (void)target; // every target has a loop nest for any expression
  if (context_enabled(graph->cx, RULE)) fuse_all(graph);
  misses_price(graph);
}
