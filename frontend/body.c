// Studies a model before anything is built. ONNX asks for nodes in order and without waste, but
// files break both rules, so this finds the nodes that the outputs need and sorts them, keeping the
// file's order where it works. Long chains are walked with explicit stacks.
#include "frontend/body.h"

#include "frontend/modules.h"

#include <string.h>

typedef VECTOR(Step *) Steps;

typedef struct {
  Context *cx;
  Table operators, functions, modules;
  int model_opset;
  int depth;
} Study;

static Body *study_graph(Study *study, const GraphProto *graph, int opset);
static void study_function(Study *study, Function *function);

bool is_default_domain(const char *domain) {
  return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

static int default_opset(Context *cx, Onnx__OperatorSetIdProto *const *imports, size_t count) {
  int64_t opset = 0;
  for (size_t i = 0; i < count; i++)
    if (is_default_domain(imports[i]->domain)) opset = max_i64(opset, imports[i]->version);
  if (opset > NEWEST_OPSET)
    fail(cx, "opset %lld is newer than the %d that arenac knows; export with an older opset",
         (long long)opset, NEWEST_OPSET);
  // Exporters label a model with the oldest opset that it needs. The forms that were retired
  // before OLDEST_OPSET have other inputs or attributes, and are refused for those.
  return opset > 0 ? (int)max_i64(opset, OLDEST_OPSET) : 0;
}

static const char *function_key(Context *cx, const char *domain, const char *name,
                                const char *overload) {
  domain = is_default_domain(domain) ? "" : domain;
  name = or_empty(name);
  return pool_format(cx, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name, overload);
}

// Names.

static Definition *definition_of(const Body *body, const char *name) {
  return table_get(&body->definitions, name);
}

static Definition *define(Context *cx, Body *body, const char *name) {
  if (definition_of(body, name))
    fail(cx, "the tensor '%s' is defined twice", quote_for_terminal(cx, name));
  Definition *definition = NEW(cx, Definition);
  *definition = (Definition){name, body->definitions.count};
  table_set(cx, &body->definitions, name, definition);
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

static Step *define_step(Study *study, Body *body, const NodeProto *node) {
  Context *cx = study->cx;
  Step *step = NEW(cx, Step);
  *step = (Step){node, or_empty(node->name)};
  for (size_t i = 0; i < node->n_output && !*step->name; i++) step->name = node->output[i];
  step->place = pool_format(cx, "node '%s' (%s)", quote_for_terminal(cx, step->name),
                            quote_for_terminal(cx, or_empty(node->op_type)));
  cx->place = step->place;
  step->module = module_of_node(cx, &study->modules, node, step->name);
  for (size_t i = 0; i < node->n_output; i++)
    if (*node->output[i]) define(cx, body, node->output[i])->producer = step;
  return step;
}

// Liveness.

static void resolve_callee(Study *study, const Body *body, Step *step) {
  Context *cx = study->cx;
  const NodeProto *node = step->proto;
  if (study->functions.count)
    step->function = table_get(&study->functions, function_key(cx, node->domain, node->op_type,
                                                               wire_node_overload(cx, node)));
  if (step->function) {
    study_function(study, step->function);
  } else if (is_default_domain(node->domain)) {
    if (!body->opset) fail(cx, "the model imports no ONNX opset; the file may be truncated");
    step->op = registry_find(&study->operators, or_empty(node->op_type), body->opset);
  }
}

static void study_step(Study *study, Body *body, Step *step) {
  Context *cx = study->cx;
  const NodeProto *node = step->proto;
  cx->place = step->place;
  resolve_callee(study, body, step);
  body->lacks_operator |= step->function ? step->function->body->lacks_operator : !step->op;
  body->size += 1 + (step->function ? step->function->body->size : 0);
  if (body->size > MAX_NODES)
    fail(cx, "with its functions expanded, the model passes the limit of %d nodes", MAX_NODES);

  for (size_t i = 0; i < node->n_input; i++)
    if (*node->input[i]) PUSH(cx, &step->reads, node->input[i]);
  step->subgraphs = NEW_ARRAY(cx, Body *, (int64_t)node->n_attribute);
  for (size_t i = 0; i < node->n_attribute; i++) {
    if (!node->attribute[i]->g) continue;
    const Body *inner = step->subgraphs[i] = study_graph(study, node->attribute[i]->g, body->opset);
    for (int k = 0; k < inner->captures.count; k++)
      PUSH(cx, &step->reads, inner->captures.items[k]);
  }
}

typedef struct {
  Steps pending;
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
  Step *producer = definition->producer;
  if (!producer || producer->state != STEP_DEAD) return;
  producer->state = STEP_LIVE;
  PUSH(cx, &liveness->pending, producer);
}

static void study_live_steps(Study *study, Body *body) {
  Liveness liveness = {0};
  for (int i = 0; i < body->results.count; i++)
    mark_live(study->cx, body, &liveness, body->results.items[i]);
  while (liveness.pending.count) {
    Step *step = liveness.pending.items[--liveness.pending.count];
    study_step(study, body, step);
    for (int i = 0; i < step->reads.count; i++)
      mark_live(study->cx, body, &liveness, step->reads.items[i]);
  }
}

bool step_is_identity(const Step *step) {
  return step && step->op && strcmp(step->op->name, "Identity") == 0 && step->reads.count == 1 &&
         step->proto->n_output == 1;
}

static void mark_uses(Body *body, bool is_model) {
  for (int i = 0; i < body->results.count; i++) {
    Definition *definition = definition_of(body, body->results.items[i]);
    if (!definition) continue;
    definition->is_result = true;
    definition->is_operand = is_model;
    definition->is_consumed = !is_model;
  }
  for (int i = body->steps.count - 1; i >= 0; i--) {
    const Step *step = body->steps.items[i];
    for (size_t k = 0; k < step->proto->n_input; k++) {
      Definition *definition = definition_of(body, step->proto->input[k]);
      if (definition) definition->is_operand = true;
    }
    if (step_is_identity(step) && !definition_of(body, step->proto->output[0])->is_consumed)
      continue;
    for (int k = 0; k < step->reads.count; k++) {
      Definition *definition = definition_of(body, step->reads.items[k]);
      if (definition) definition->is_consumed = true;
    }
  }
}

// Order.

typedef struct {
  Step *step;
  int next_read;
} Visit;

static void order_steps(Context *cx, Body *body, Steps in_file_order) {
  VECTOR(Visit) path = {0};
  for (int i = 0; i < in_file_order.count; i++) {
    if (in_file_order.items[i]->state == STEP_LIVE)
      PUSH(cx, &path, (Visit){in_file_order.items[i]});
    while (path.count) {
      Visit *visit = &path.items[path.count - 1];
      Step *step = visit->step;
      step->state = STEP_VISITING;
      if (visit->next_read == step->reads.count) {
        step->state = STEP_ORDERED;
        PUSH(cx, &body->steps, step);
        path.count--;
        continue;
      }
      const Definition *read = definition_of(body, step->reads.items[visit->next_read++]);
      if (!read || !read->producer || read->producer->state == STEP_ORDERED) continue;
      if (read->producer->state == STEP_VISITING) {
        cx->place = step->place;
        fail(cx, "the graph has a cycle: its input '%s' depends on its own output",
             quote_for_terminal(cx, read->name));
      }
      PUSH(cx, &path, (Visit){read->producer});
    }
  }
}

// Bodies.

static void study_nodes(Study *study, Body *body, NodeProto *const *nodes, size_t count) {
  Context *cx = study->cx;
  const char *place = cx->place;
  if (count > MAX_NODES) fail(cx, "its %zu nodes pass the limit of %d", count, MAX_NODES);
  if (study->depth++ > MAX_NESTING)
    fail(cx, "subgraphs and function calls nest deeper than the limit of %d", MAX_NESTING);
  Steps steps = {0};
  for (size_t i = 0; i < count; i++) PUSH(cx, &steps, define_step(study, body, nodes[i]));
  study_live_steps(study, body);
  order_steps(cx, body, steps);
  mark_uses(body, --study->depth == 0);
  cx->place = place;
}

static Body *study_graph(Study *study, const GraphProto *graph, int opset) {
  Context *cx = study->cx;
  Body *body = NEW(cx, Body);
  body->opset = opset;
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
  for (size_t i = 0; i < graph->n_output; i++)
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
  body->opset = default_opset(cx, proto->opset_import, proto->n_opset_import);
  if (!body->opset) body->opset = study->model_opset;
  function->defaults = wire_function_defaults(cx, proto);
  for (size_t i = 0; i < proto->n_input; i++) define_parameter(cx, body, proto->input[i]);
  for (size_t i = 0; i < proto->n_output; i++) PUSH(cx, &body->results, proto->output[i]);
  function->is_being_studied = true;
  study_nodes(study, body, proto->node, proto->n_node);
  function->is_being_studied = false;
}

Body *body_of_model(Context *cx, const ModelProto *model) {
  enum { FIRST_IR_WITH_OPSETS = 3 };
  if (!model->graph) fail(cx, "not an ONNX model, or a truncated one: it holds no graph");
  if (!model->graph->n_output) fail(cx, "the model has no outputs");
  Study study = {cx, registry_create(cx)};
  study.model_opset = default_opset(cx, model->opset_import, model->n_opset_import);
  if (!study.model_opset && model->has_ir_version && model->ir_version < FIRST_IR_WITH_OPSETS)
    study.model_opset = OLDEST_OPSET;
  for (size_t i = 0; i < model->n_functions; i++) {
    Function *function = NEW(cx, Function);
    const FunctionProto *proto = function->proto = model->functions[i];
    table_set(cx, &study.functions,
              function_key(cx, proto->domain, proto->name, wire_function_overload(cx, proto)),
              function);
  }
  return study_graph(&study, model->graph, study.model_opset);
}

bool body_passes_through(const Body *body, int parameter, int result) {
  const Definition *source = definition_of(body, body->results.items[result]);
  while (source && step_is_identity(source->producer))
    source = definition_of(body, source->producer->reads.items[0]);
  return source == definition_of(body, body->parameters.items[parameter]);
}
