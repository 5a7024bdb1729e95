// Studies a model before anything is built. ONNX asks for nodes in order and without waste, but
// files break both rules, so this finds the nodes that the outputs need and sorts them, keeping the
// file's order where it works. Long chains are walked with explicit stacks.
#include "frontend/body.h"

#include "frontend/modules.h"

#include <string.h>

typedef VECTOR(OnnxNode *) OnnxNodes;

typedef struct {
  Context *cx;
  const ModelProto *model;
  Table operators, functions, modules;
  bool has_noted_old_opset;
  int depth;
} Study;

static Body *study_graph(Study *study, const GraphProto *graph, Opsets opsets, Strings results);
static void study_function(Study *study, Function *function);

// Opsets.

static int64_t declared_opset(Opsets opsets, const Domain *domain) {
  int64_t opset = 0;
  for (size_t i = 0; i < opsets.count; i++)
    if (domain_named(opsets.imports[i]->domain) == domain)
      opset = max_i64(opset, opsets.imports[i]->version);
  return opset;
}

// A function that does not import the domain takes the model's opset.
static int opset_of(const Study *study, const Body *body, const Domain *domain) {
  enum { FIRST_IR_WITH_OPSETS = 3 };
  const ModelProto *model = study->model;
  int64_t opset = declared_opset(body->opsets, domain);
  if (!opset) opset = declared_opset((Opsets){model->opset_import, model->n_opset_import}, domain);
  if (!opset && model->has_ir_version && model->ir_version < FIRST_IR_WITH_OPSETS) opset = 1;
  if (!opset)
    fail(study->cx, "the model imports no ONNX opset of the domain %s; the file may be truncated",
         domain->name);
  if (opset > domain->newest_opset)
    fail(study->cx,
         "opset %lld of %s is newer than the %d that arenac knows; export with an older opset",
         (long long)opset, domain->name, domain->newest_opset);
  return (int)opset;
}

// Exporters label a model with the oldest opset that it needs, so an old label is no reason to
// refuse it. Its nodes are read as those of the oldest supported opset, where the retired forms
// fail for their other inputs or attributes.
const char *old_opset_advice(Context *cx, const OnnxNode *node) {
  const Domain *domain = node->domain;
  if (!domain || node->opset >= domain->oldest_opset) return NULL;
  return pool_format(cx,
                     "the model is of opset %d, older than the opsets %d to %d that arenac "
                     "supports: export it again, or upgrade it with onnx.version_converter",
                     node->opset, domain->oldest_opset, domain->newest_opset);
}

// Names.

static const char *function_key(Context *cx, const char *domain, const char *name,
                                const char *overload) {
  domain = domain_named(domain) == &onnx_domain ? "" : domain;
  name = or_empty(name);
  return pool_format(cx, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name, overload);
}

static Definition *definition_of(const Body *body, const char *name) {
  return table_get(&body->definitions, name);
}

static Definition *define(Context *cx, Body *body, const char *name) {
  if (definition_of(body, name))
    fail(cx, "the tensor '%s' is defined twice", quote_for_terminal(cx, name));
  Definition *definition = NEW(cx, Definition);
  *definition = (Definition){name, body->definitions.count};
  table_set(cx, &body->definitions, name, definition);
  PUSH(cx, &body->names, name);
  return definition;
}

// Some exporters repeat a shared weight. As in other runtimes, the last one counts.
static void define_weight(Context *cx, Body *body, const char *name, const TensorProto *dense,
                          const SparseTensorProto *sparse) {
  Definition *definition = definition_of(body, or_empty(name));
  if (!definition) definition = define(cx, body, or_empty(name));
  definition->dense = dense;
  definition->sparse = sparse;
}

static void define_parameter(Context *cx, Body *body, const char *name) {
  define(cx, body, name);
  PUSH(cx, &body->parameters, name);
}

static OnnxNode *define_node(Study *study, Body *body, const NodeProto *proto) {
  Context *cx = study->cx;
  OnnxNode *node = NEW(cx, OnnxNode);
  *node = (OnnxNode){proto, or_empty(proto->name)};
  for (size_t i = 0; i < proto->n_output && !*node->name; i++) node->name = proto->output[i];
  node->place = pool_format(cx, "node '%s' (%s)", quote_for_terminal(cx, node->name),
                            quote_for_terminal(cx, or_empty(proto->op_type)));
  cx->place = node->place;
  node->module = module_of_node(cx, &study->modules, proto, node->name);
  for (size_t i = 0; i < proto->n_output; i++)
    if (*proto->output[i]) define(cx, body, proto->output[i])->producer = node;
  return node;
}

// Liveness.

static void resolve_callee(Study *study, const Body *body, OnnxNode *node) {
  Context *cx = study->cx;
  const NodeProto *proto = node->proto;
  if (study->functions.count)
    node->function = table_get(&study->functions, function_key(cx, proto->domain, proto->op_type,
                                                               wire_node_overload(cx, proto)));
  if (node->function) {
    study_function(study, node->function);
    return;
  }
  const Domain *domain = node->domain = domain_named(proto->domain);
  if (!domain) return;
  node->opset = opset_of(study, body, domain);
  node->op = registry_find(cx, &study->operators, domain, or_empty(proto->op_type), node->opset);
  if (node->opset < domain->oldest_opset && !study->has_noted_old_opset) {
    note(cx, "the model is of opset %d, and is read as opset %d, the oldest that arenac supports",
         node->opset, domain->oldest_opset);
    study->has_noted_old_opset = true;
  }
}

static void study_node(Study *study, Body *body, OnnxNode *node) {
  Context *cx = study->cx;
  const NodeProto *proto = node->proto;
  cx->place = node->place;
  resolve_callee(study, body, node);
  body->lacks_operator |= node->function ? node->function->body->lacks_operator : !node->op;
  body->size += 1 + (node->function ? node->function->body->size : 0);
  if (body->size > MAX_NODES)
    fail(cx, "with its functions expanded, the model passes the limit of %d nodes", MAX_NODES);

  for (size_t i = 0; i < proto->n_input; i++)
    if (*proto->input[i]) PUSH(cx, &node->reads, proto->input[i]);
  node->subgraphs = NEW_ARRAY(cx, Body *, (int64_t)proto->n_attribute);
  for (size_t i = 0; i < proto->n_attribute; i++) {
    if (!proto->attribute[i]->g) continue;
    const Body *inner = node->subgraphs[i] =
        study_graph(study, proto->attribute[i]->g, body->opsets, (Strings){0});
    for (int k = 0; k < inner->captures.count; k++)
      PUSH(cx, &node->reads, inner->captures.items[k]);
  }
}

typedef struct {
  OnnxNodes pending;
  Table captured;
} Liveness;

static void mark_live(Context *cx, Body *body, Liveness *liveness, const char *name) {
  Definition *definition = definition_of(body, name);
  if (!definition) {
    if (!table_get(&liveness->captured, name)) PUSH(cx, &body->captures, name);
    table_set(cx, &liveness->captured, name, body);
    return;
  }
  definition->is_live = true;
  OnnxNode *producer = definition->producer;
  if (!producer || producer->state != NODE_DEAD) return;
  producer->state = NODE_LIVE;
  PUSH(cx, &liveness->pending, producer);
}

static void study_live_nodes(Study *study, Body *body) {
  Liveness liveness = {0};
  for (int i = 0; i < body->results.count; i++)
    mark_live(study->cx, body, &liveness, body->results.items[i]);
  while (liveness.pending.count) {
    OnnxNode *node = liveness.pending.items[--liveness.pending.count];
    study_node(study, body, node);
    for (int i = 0; i < node->reads.count; i++)
      mark_live(study->cx, body, &liveness, node->reads.items[i]);
  }
}

bool is_identity(const OnnxNode *node) {
  return node && node->op && strcmp(node->op->name, "Identity") == 0 && node->reads.count == 1 &&
         node->proto->n_output == 1;
}

static void mark_uses(Body *body, bool is_model) {
  for (int i = 0; i < body->results.count; i++) {
    Definition *definition = definition_of(body, body->results.items[i]);
    if (!definition) continue;
    definition->is_result = true;
    definition->is_operand = is_model;
    definition->is_consumed = !is_model;
  }
  for (int i = body->nodes.count - 1; i >= 0; i--) {
    const OnnxNode *node = body->nodes.items[i];
    for (size_t k = 0; k < node->proto->n_input; k++) {
      Definition *definition = definition_of(body, node->proto->input[k]);
      if (definition) definition->is_operand = true;
    }
    const Definition *copy = is_identity(node) ? definition_of(body, node->proto->output[0]) : NULL;
    for (int k = 0; k < node->reads.count; k++) {
      Definition *definition = definition_of(body, node->reads.items[k]);
      if (!definition) continue;
      definition->is_read |= !copy || copy->is_read;
      definition->is_consumed |= !copy || copy->is_consumed;
    }
  }
}

// Order.

typedef struct {
  OnnxNode *node;
  int next_read;
} Visit;

static void order_nodes(Context *cx, Body *body, OnnxNodes in_file_order) {
  VECTOR(Visit) path = {0};
  for (int i = 0; i < in_file_order.count; i++) {
    if (in_file_order.items[i]->state == NODE_LIVE)
      PUSH(cx, &path, (Visit){in_file_order.items[i]});
    while (path.count) {
      Visit *visit = &path.items[path.count - 1];
      OnnxNode *node = visit->node;
      node->state = NODE_VISITING;
      if (visit->next_read == node->reads.count) {
        node->state = NODE_ORDERED;
        PUSH(cx, &body->nodes, node);
        path.count--;
        continue;
      }
      const Definition *read = definition_of(body, node->reads.items[visit->next_read++]);
      if (!read || !read->producer || read->producer->state == NODE_ORDERED) continue;
      if (read->producer->state == NODE_VISITING) {
        cx->place = node->place;
        fail(cx, "the graph has a cycle: its input '%s' depends on its own output",
             quote_for_terminal(cx, read->name));
      }
      PUSH(cx, &path, (Visit){read->producer});
    }
  }
}

// Bodies.

static void study_nodes(Study *study, Body *body, NodeProto *const *protos, size_t count) {
  Context *cx = study->cx;
  const char *place = cx->place;
  if (count > MAX_NODES) fail(cx, "its %zu nodes pass the limit of %d", count, MAX_NODES);
  if (study->depth++ > MAX_NESTING)
    fail(cx, "subgraphs and function calls nest deeper than the limit of %d", MAX_NESTING);
  OnnxNodes nodes = {0};
  for (size_t i = 0; i < count; i++) PUSH(cx, &nodes, define_node(study, body, protos[i]));
  study_live_nodes(study, body);
  order_nodes(cx, body, nodes);
  mark_uses(body, --study->depth == 0);
  cx->place = place;
}

static Body *study_graph(Study *study, const GraphProto *graph, Opsets opsets, Strings results) {
  Context *cx = study->cx;
  Body *body = NEW(cx, Body);
  body->opsets = opsets;
  for (size_t i = 0; i < graph->n_initializer; i++)
    define_weight(cx, body, graph->initializer[i]->name, graph->initializer[i], NULL);
  for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
    const SparseTensorProto *sparse = graph->sparse_initializer[i];
    if (sparse->values) define_weight(cx, body, sparse->values->name, NULL, sparse);
  }
  for (size_t i = 0; i < graph->n_input; i++) {
    const char *name = or_empty(graph->input[i]->name);
    const Definition *weight = definition_of(body, name);
    if (weight && (weight->dense || weight->sparse)) continue;
    define_parameter(cx, body, name);
    PUSH(cx, &body->declared, graph->input[i]);
  }
  body->results = results;
  for (size_t i = 0; !results.count && i < graph->n_output; i++)
    PUSH(cx, &body->results, or_empty(graph->output[i]->name));
  study_nodes(study, body, graph->node, graph->n_node);
  return body;
}

static void study_function(Study *study, Function *function) {
  Context *cx = study->cx;
  const FunctionProto *proto = function->proto;
  if (function->is_being_studied)
    fail(cx, "the function '%s' calls itself, in a cycle that ONNX does not allow",
         quote_for_terminal(cx, or_empty(proto->name)));
  if (function->body) return;

  Body *body = function->body = NEW(cx, Body);
  body->opsets = (Opsets){proto->opset_import, proto->n_opset_import};
  function->defaults = wire_function_defaults(cx, proto);
  for (size_t i = 0; i < proto->n_input; i++) define_parameter(cx, body, proto->input[i]);
  for (size_t i = 0; i < proto->n_output; i++) PUSH(cx, &body->results, proto->output[i]);
  function->is_being_studied = true;
  study_nodes(study, body, proto->node, proto->n_node);
  function->is_being_studied = false;
}

Body *body_of_model(Context *cx, const ModelProto *model, Strings results) {
  if (!model->graph) fail(cx, "not an ONNX model, or a truncated one: it holds no graph");
  if (!model->graph->n_output) fail(cx, "the model has no outputs");
  Study study = {cx, model, registry_create(cx)};
  for (size_t i = 0; i < model->n_functions; i++) {
    Function *function = NEW(cx, Function);
    const FunctionProto *proto = function->proto = model->functions[i];
    table_set(cx, &study.functions,
              function_key(cx, proto->domain, proto->name, wire_function_overload(cx, proto)),
              function);
  }
  return study_graph(&study, model->graph, (Opsets){0}, results);
}

bool body_passes_through(const Body *body, int parameter, int result) {
  const Definition *source = definition_of(body, body->results.items[result]);
  while (source && is_identity(source->producer))
    source = definition_of(body, source->producer->reads.items[0]);
  return source == definition_of(body, body->parameters.items[parameter]);
}
