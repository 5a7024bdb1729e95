// What happens to every node as it is built: inference, then folding, or else insertion.
#include "ir/descriptor.h"
#include "ir/evaluate.h"
#include "ir/fold.h"
#include "ir/halves.h"

enum { LARGEST_WIDENED = 256 }; // elements: scales and zero points, but no weights
#define MAX_FOLDED_TOTAL ((int64_t)8 << 30)

Builder builder_at(Graph *graph, Node *node, const char *rule) {
  return (Builder){graph, node->parent, node, node->origins, rule, node->phase};
}

Builder builder_nested(const Builder *outer) {
  return (Builder){outer->graph, region_new(outer->graph), NULL, outer->origins, outer->rule,
                   outer->phase};
}

static bool widens_a_weight(const Node *node, const Value *input) {
  const int size = dtype_size(input->type);
  if (node_descriptor(node)->widens_codes)
    return input == node_input(node, 0) &&
           (size == 1 || (size == 2 && tensor_stored_count(input->constant) > LARGEST_WIDENED));
  return node_descriptor(node)->elementwise && size <= 2 && input->type != TYPE_BOOL &&
         dtype_size(node_output(node, 0)->type) > size &&
         tensor_stored_count(input->constant) > LARGEST_WIDENED;
}

// How many elements folding `node` would have to store.
static int64_t folded_count(Context *cx, const Node *node) {
  const Value *output = node_output(node, 0);
  Layout layout;
  if (primitive_is_view(node->primitive) &&
      view_apply(node, &node_input(node, 0)->constant->layout, &layout))
    return 0;
  if (!node_descriptor(node)->elementwise) return shape_largest_count(output->shape);
  Shape distinct = SCALAR_SHAPE;
  for (int slot = 0; slot < node->inputs.count; slot++)
    distinct = shape_broadcast(cx, distinct,
                               layout_unbroadcast(&node_input(node, slot)->constant->layout).shape);
  return shape_largest_count(distinct);
}

static bool should_fold(Graph *graph, const Node *node) {
  const Descriptor *descriptor = node_descriptor(node);
  if (node->outputs.count == 0 || node->regions[0] || descriptor->follows_trips ||
      descriptor->fills_a_whole || descriptor->has_effect)
    return false;
  int64_t input_bytes = 0;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (!input) continue;
    if (!input->constant || widens_a_weight(node, input)) return false;
    input_bytes += tensor_stored_count(input->constant) * dtype_size(input->type);
  }
  if (node_varies(graph->cx, node)) return false;
  const int64_t count = folded_count(graph->cx, node),
                bytes = count * dtype_size(node_output(node, 0)->type);
  if (bytes > input_bytes + MAX_FOLDED_GROWTH || graph->folded_bytes + bytes > MAX_FOLDED_TOTAL ||
      (descriptor->depth && descriptor->depth(node) > MAX_FOLDING_WORK / max_i64(count, 1)))
    return false;
  graph->folded_bytes += bytes;
  return true;
}

static Values evaluate_constants(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  if (folds_in_float32(node) && context_enabled(cx, "widen"))
    return values_of_one(cx, fold_in_float32(b, node));
  Tensors inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++)
    PUSH(cx, &inputs, node_input(node, slot) ? node_input(node, slot)->constant : NULL);
  const Tensors results = evaluate_node(cx, node, inputs);
  Values constants = {0};
  for (int i = 0; i < results.count; i++) PUSH(cx, &constants, build_constant(b, results.items[i]));
  return constants;
}

static Values fold(Builder *b, const Node *node) {
  const Values constants = evaluate_constants(b, node);
  for (int i = 0; i < constants.count; i++)
    value_derive_folded(b->graph->cx, constants.items[i], node);
  return constants;
}

static bool is_known_empty(const Value *value) {
  return !shape_varies(value->shape) && shape_count(value->shape) == 0;
}

static Value *build_empty(Builder *b, const Value *like) {
  return build_constant(b, tensor_new(b->graph->cx, like->type, like->shape));
}

static Node *node_new(Builder *b, Primitive primitive, const Attributes *attributes,
                      Values inputs) {
  Context *cx = b->graph->cx;
  const Descriptor *descriptor = descriptor_of(primitive);
  const int slots = descriptor->slots ? descriptor->slots : inputs.count;
  if (inputs.count > slots || inputs.count < descriptor->required)
    fail(cx, "%s cannot take %d inputs", descriptor->name, inputs.count);
  Node *node = NEW(cx, Node);
  *node = (Node){.primitive = primitive,
                 .as = *attributes,
                 .inputs = {NEW_ARRAY(cx, Value *, slots), slots},
                 .origins = {b->origins.items, b->origins.count},
                 .rule = b->rule,
                 .phase = b->phase};
  for (int slot = 0; slot < inputs.count; slot++) {
    Value *input = inputs.items[slot];
    if (!input && (!descriptor->slots || slot < descriptor->required))
      fail(cx, "%s lacks input %d", descriptor->name, slot);
    // An empty tensor is known, whatever made it.
    const bool is_empty = input && !input->constant && is_known_empty(input);
    node->inputs.items[slot] = is_empty ? build_empty(b, input) : input;
  }
  return node;
}

static void insert(Builder *b, Node *node) {
  Graph *graph = b->graph;
  if (graph->node_count == MAX_NODES)
    fail(graph->cx, "the graph grows past the limit of %d nodes", MAX_NODES);
  node->id = graph->node_count++;
  node->uses = NEW_ARRAY(graph->cx, Use, node->inputs.count);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    node->inputs.items[slot] = NULL;
    node_set_input(node, slot, input);
  }
  for (int i = 0; i < 2 && node->regions[i]; i++) node->regions[i]->owner = node;
  region_insert(b->region, node, b->before);
}

static void infer_outputs(Graph *graph, Node *node) {
  Signature signature = {0};
  node_descriptor(node)->infer(graph->cx, node, &signature);
  for (int i = 0; i < signature.count; i++)
    node_add_output(graph, node, signature.items[i].type, signature.items[i].shape);
}

Value *fold_or_null(Builder *b, Primitive primitive, const Attributes *attributes, Values inputs) {
  Node *node = node_new(b, primitive, attributes, inputs);
  infer_outputs(b->graph, node);
  return should_fold(b->graph, node) ? fold(b, node).items[0] : NULL;
}

// What the model's own nodes require covers the passes' too, which only do the same another way.
static void require_sizes(Builder *b, const Node *node) {
  if (b->rule) return;
  if (node_descriptor(node)->require) node_descriptor(node)->require(b, node);
  for (int i = 0; i < node->outputs.count; i++) {
    const Shape *shape = &node_output(node, i)->shape;
    for (int axis = 0; axis < shape->rank; axis++)
      if (extent_least(shape->dims[axis]) < 0)
        build_require_at_most(b, 0, shape->dims[axis], "the shape %s has a negative extent",
                              shape_text(b->graph->cx, *shape));
  }
}

static Value *fold_varying(Builder *b, const Node *node) {
  if (!b->graph->symbols || node->outputs.count != 1 || node->regions[0]) return NULL;
  Value *sizes = fold_sizes(b, node);
  return sizes ? sizes : fold_prefix(b, node);
}

static Values finish(Builder *b, Node *node) {
  Context *cx = b->graph->cx;
  infer_outputs(b->graph, node);
  require_sizes(b, node);
  const int count = node->outputs.count;
  if (count == 1 && !node->regions[0] && is_known_empty(node_output(node, 0)))
    return values_of_one(cx, build_empty(b, node_output(node, 0)));
  if (should_fold(b->graph, node)) return fold(b, node);
  Value *folded = fold_varying(b, node);
  if (folded) return values_of_one(cx, folded);
  insert(b, node);
  return (Values){pool_copy(cx, node->outputs.items, count, sizeof(Value *)), count};
}

Values build_node(Builder *b, Primitive primitive, const Attributes *attributes, Values inputs) {
  return finish(b, node_new(b, primitive, attributes, inputs));
}

Value *build_copy(Builder *b, Value *x) {
  Attributes as = {0};
  expression_add(b->graph->cx, &as.map, (Term){OP_INPUT, x->type});
  Node *node = node_new(b, PRIM_MAP, &as, VALUES(x));
  Value *copy = node_add_output(b->graph, node, x->type, x->shape);
  insert(b, node);
  return copy;
}

Values build_if(Builder *b, Value *condition, Region *then_region, Region *else_region) {
  Node *node = node_new(b, PRIM_IF, &(Attributes){0}, VALUES(condition));
  node->regions[0] = then_region;
  node->regions[1] = else_region;
  return finish(b, node);
}

Values build_loop(Builder *b, LoopAttributes loop, Values inputs, Region *body) {
  Node *node = node_new(b, PRIM_LOOP, &(Attributes){.loop = loop}, inputs);
  node->regions[0] = body;
  return finish(b, node);
}

Values build_decomposed(Builder *b, const Node *node) {
  const Descriptor *descriptor = node_descriptor(node);
  return descriptor->decompose ? descriptor->decompose(b, node) : (Values){0};
}
