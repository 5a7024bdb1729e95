// Imports a body, node by node: looks up each node's inputs, checks them against its operator's
// row, lets the operator build, and binds its outputs. A call of a function is imported in place.
#include "frontend/importer.h"
#include "frontend/tensors.h"

enum { MAX_PREFIX = 200 }; // or deep calls would make names of any length

static OnnxValues import_scope(Scope scope, Builder *b, OnnxValues arguments);

void importer_spend(Importer *importer, int64_t nodes) {
  importer->spent += nodes;
  if (importer->spent > MAX_NODES)
    fail(importer->cx,
         "with its functions, loops and sequences expanded, the model passes the limit of %d nodes",
         MAX_NODES);
}

// Names.

static void record_tensor(Importer *importer, const char *name, const Origin *maker,
                          const Value *tensor) {
  PUSH(importer->cx, &importer->graph->file_tensors, (FileTensor){name, maker, tensor});
}

static const char *initializer_place(Context *cx, const Definition *definition) {
  return pool_format(cx, "initializer '%s'", quote_for_terminal(cx, definition->name));
}

const Tensor *initializer_tensor(Importer *importer, const Definition *definition,
                                 Strings *out_labels) {
  Context *cx = importer->cx;
  const char *place = cx->place;
  cx->place = initializer_place(cx, definition);
  const TensorProto *dense = definition->dense;
  const Tensor *tensor = !dense ? tensor_from_sparse(cx, &importer->external, definition->sparse)
                         : holds_strings(dense) ? tensor_from_strings(cx, dense, out_labels)
                                                : tensor_from_proto(cx, &importer->external, dense);
  cx->place = place;
  return tensor;
}

static const OnnxValue *decode_weight(Importer *importer, const Definition *definition) {
  Context *cx = importer->cx;
  const TensorProto *dense = definition->dense;
  if (dense && holds_nibbles(dense))
    return nibbles_from_proto(importer->graph, &importer->external, dense);
  Strings labels = {0};
  Value *value = graph_constant(importer->graph, initializer_tensor(importer, definition, &labels));
  return dense && holds_strings(dense) ? onnx_labels(cx, value, labels) : onnx_tensor(cx, value);
}

// Weights are decoded on first use, so that an unused one costs nothing and cannot be refused.
static const OnnxValue *load_weight(Importer *importer, const Definition *definition) {
  Context *cx = importer->cx;
  const char *place = cx->place;
  cx->place = initializer_place(cx, definition);
  const OnnxValue *weight = decode_weight(importer, definition);
  cx->place = place;
  weight->tensor->name = definition->name;
  record_tensor(importer, definition->name, NULL, weight->tensor);
  return weight;
}

const OnnxValue *scope_lookup(const Scope *scope, const char *name) {
  Importer *importer = scope->importer;
  for (; scope; scope = scope->outer) {
    Definition *definition = table_get(&scope->body->definitions, name);
    if (!definition) continue;
    if (!definition->dense && !definition->sparse) return scope->values[definition->index];
    if (!definition->weight) definition->weight = load_weight(importer, definition);
    return definition->weight;
  }
  fail(importer->cx, "no node, input or initializer defines '%s'",
       quote_for_terminal(importer->cx, name));
}

static const char *scoped_name(const Scope *scope, const char *name) {
  if (!*scope->prefix) return name;
  return pool_format(scope->importer->cx, "%.*s%.*s", MAX_PREFIX, scope->prefix, MAX_PREFIX, name);
}

static void bind(const Scope *scope, const char *name, const OnnxValue *value,
                 const Origin *maker) {
  const Definition *definition = table_get(&scope->body->definitions, name);
  scope->values[definition->index] = value;
  name = scoped_name(scope, name);
  record_tensor(scope->importer, name, maker, value ? value->tensor : NULL);
  // The result of a call or a folded branch is better known by the name that its user gives it.
  bool named_outside = definition->is_result && scope->depth > 0 && !scope->repeats;
  if (value && value->tensor && !value->tensor->name && !named_outside) value->tensor->name = name;
}

// The run fails if a tensor that a branch left unset is used for more than passing it on.
static const OnnxValue *require_set(Builder *b, const OnnxValue *value) {
  Context *cx = b->graph->cx;
  if (!value || !value->is_set) return value;
  build_check(b, value->is_set,
              pool_format(cx, "a branch gave a scalar for '%s', which is planned as %s",
                          quote_for_terminal(cx, value_name(value->tensor)),
                          onnx_value_text(cx, value)));
  return onnx_tensor(cx, value->tensor);
}

// Nodes.

static void check_against_row(const Call *call) {
  const Operator *op = call->op;
  if (call->input_count < op->min_inputs || call->input_count > op->max_inputs) {
    bool few = call->input_count < op->min_inputs;
    fail(call->cx, "it has %d inputs, and takes at %s %d", call->input_count,
         few ? "least" : "most", few ? op->min_inputs : op->max_inputs);
  }
  const OnnxValue *first = call->input_count ? call->site->inputs[0] : NULL;
  if (first && first->tensor && first->kind != ONNX_LABELS && first->kind != ONNX_NIBBLES &&
      !(op->types >> first->tensor->type & 1))
    fail(call->cx, "its input '%s' is %s, and it takes %s",
         quote_for_terminal(call->cx, input_name(call, 0)), dtype_name(first->tensor->type),
         type_set_text(call->cx, op->types));
}

static void call_function(Call *call) {
  const CallSite *site = call->site;
  const Body *body = site->node->function->body;
  if (call->input_count > body->parameters.count || call->output_count > body->results.count)
    fail(call->cx, "it has %d inputs and %d outputs, but the function has only %d and %d",
         call->input_count, call->output_count, body->parameters.count, body->results.count);
  Scope scope = {site->importer,
                 body,
                 .caller = site,
                 .prefix = pool_format(call->cx, "%.*s/", MAX_PREFIX - 1, site->name),
                 .module = site->module,
                 .depth = site->scope->depth + 1,
                 .repeats = site->scope->repeats};
  OnnxValues results = import_scope(scope, call->b, (OnnxValues){site->inputs, call->input_count});
  for (int i = 0; i < call->output_count; i++) set_onnx_output(call, i, results.items[i]);
}

static _Noreturn void refuse_unsupported(Importer *importer) {
  Context *cx = importer->cx;
  if (!importer->unsupported)
    importer->unsupported = unsupported_operators_text(cx, importer->model);
  cx->place = NULL;
  fail(cx, "%s", importer->unsupported);
}

// A function serves many modules, so its nodes belong to that of the call.
static const char *module_of(const Scope *scope, const OnnxNode *node) {
  bool inherits = !node->module || (scope->caller && scope->module);
  return inherits ? scope->module : node->module;
}

static Origins origins_of(Context *cx, const CallSite *site) {
  NodeOrigin *made = NEW(cx, NodeOrigin);
  *made =
      (NodeOrigin){{site->name, or_empty(site->node->proto->op_type), site->module}, site->node};
  Origins origins = {0};
  PUSH(cx, &origins, &made->origin);
  return origins;
}

static const char *place_of(Context *cx, const CallSite *site) {
  if (!*site->scope->prefix) return site->node->place;
  return pool_format(cx, "%.*s in '%s'", 2 * MAX_PREFIX, site->node->place,
                     quote_for_terminal(cx, site->scope->prefix));
}

static void import_node(const Scope *scope, Builder builder, OnnxNode *node) {
  Importer *importer = scope->importer;
  Context *cx = importer->cx;
  const NodeProto *proto = node->proto;
  CallSite site = {importer, scope, node, scoped_name(scope, node->name), module_of(scope, node)};
  int opset = node->domain ? (int)max_i64(node->opset, node->domain->oldest_opset) : 0;
  Call call = {cx, &builder, node->op, opset, (int)proto->n_input, (int)proto->n_output, &site};
  cx->place = place_of(cx, &site);
  importer->current = node;
  importer_spend(importer, 1 + (call.input_count + call.output_count) / 16);
  builder.origins = origins_of(cx, &site);
  site.inputs = NEW_ARRAY(cx, const OnnxValue *, call.input_count);
  site.outputs = NEW_ARRAY(cx, const OnnxValue *, call.output_count);
  for (int i = 0; i < call.input_count; i++)
    if (*proto->input[i]) site.inputs[i] = scope_lookup(scope, proto->input[i]);
  for (int i = 0; i < call.input_count && !is_identity(node); i++)
    site.inputs[i] = require_set(&builder, site.inputs[i]);

  if (node->function) {
    call_function(&call);
  } else {
    if (!node->op) refuse_unsupported(importer);
    check_against_row(&call);
    node->op->build(&call);
  }
  for (int i = 0; i < call.output_count; i++) {
    if (!wants_output(&call, i)) continue;
    if (!site.outputs[i])
      fail(cx, "it cannot give its output %d, '%s'", i, quote_for_terminal(cx, proto->output[i]));
    bind(scope, proto->output[i], site.outputs[i], builder.origins.items[0]);
  }
  importer->current = NULL;
}

// Bodies.

static OnnxValues import_scope(Scope scope, Builder *b, OnnxValues arguments) {
  Context *cx = scope.importer->cx;
  const Body *body = scope.body;
  const char *place = cx->place;
  if (scope.depth > MAX_NESTING)
    fail(cx, "subgraphs and function calls nest deeper than the limit of %d", MAX_NESTING);
  importer_spend(scope.importer, 1 + (body->definitions.count + body->results.count) / 64);
  scope.values = NEW_ARRAY(cx, const OnnxValue *, body->definitions.count);
  for (int i = 0; i < arguments.count; i++)
    bind(&scope, body->parameters.items[i], arguments.items[i], NULL);
  for (int i = 0; i < body->nodes.count; i++) import_node(&scope, *b, body->nodes.items[i]);

  cx->place = place;
  OnnxValues results = {0};
  for (int i = 0; i < body->results.count; i++) {
    const OnnxValue *result = scope_lookup(&scope, body->results.items[i]);
    if (!result)
      fail(cx, "the output '%s' is an input that was omitted",
           quote_for_terminal(cx, body->results.items[i]));
    PUSH(cx, &results, scope.is_branch ? result : require_set(b, result));
  }
  return results;
}

static void record_if_unused(Importer *importer, const char *name) {
  const Definition *definition = table_get(&importer->model->definitions, name);
  if (definition->is_live) return;
  const OnnxNode *node = definition->producer;
  Origin *maker = node ? NEW(importer->cx, Origin) : NULL;
  if (node) *maker = (Origin){node->name, or_empty(node->proto->op_type), node->module};
  record_tensor(importer, definition->name, maker, NULL);
}

OnnxValues import_model_body(Importer *importer, Builder *b, OnnxValues arguments) {
  const Strings *names = &importer->model->names;
  for (int i = 0; i < names->count; i++) record_if_unused(importer, names->items[i]);
  return import_scope((Scope){importer, importer->model, .prefix = ""}, b, arguments);
}

OnnxValues import_subgraph(Call *call, Subgraph subgraph, Builder *b, OnnxValues arguments,
                           int64_t trip, Role role) {
  const CallSite *site = call->site;
  if (arguments.count != subgraph.body->parameters.count)
    fail(call->cx, "its subgraph takes %d inputs, and is given %d", subgraph.body->parameters.count,
         arguments.count);
  Scope scope = {site->importer,
                 subgraph.body,
                 .outer = subgraph.scope,
                 .caller = subgraph.scope->caller,
                 .prefix = site->scope->prefix,
                 .module = site->module,
                 .depth = site->scope->depth + 1,
                 .is_branch = role == AS_BRANCH,
                 .repeats = site->scope->repeats || role == AS_LOOP_BODY};
  if (trip >= 0)
    scope.prefix =
        pool_format(call->cx, "%.*s[%lld]/", MAX_PREFIX / 2, site->name, (long long)trip);
  return import_scope(scope, b, arguments);
}

// Regions on trial.

Builder region_open(Call *call) {
  Builder inner = builder_nested(call->b);
  PUSH(call->cx, &call->site->importer->regions, (Nesting){inner.region, call->b->region});
  return inner;
}

void regions_discard(Importer *importer, int mark) {
  while (importer->regions.count > mark) {
    Region *region = importer->regions.items[--importer->regions.count].region;
    while (region->last) node_remove(region->last);
  }
  forget_removed_measures(importer);
}

Nesting *nesting_of(const Importer *importer, const Region *region) {
  for (int i = importer->regions.count - 1; i >= 0 && region != importer->graph->body; i--)
    if (importer->regions.items[i].region == region) return &importer->regions.items[i];
  return NULL;
}

bool region_is_within(const Importer *importer, const Region *inner, const Region *outer) {
  while (inner != outer) {
    const Nesting *nesting = nesting_of(importer, inner);
    if (!nesting) return false;
    inner = nesting->outer;
  }
  return true;
}

const char *import_on_trial(Call *call, void (*work)(Context *, void *), void *argument) {
  Context *cx = call->cx;
  Importer *importer = call->site->importer;
  const char *file = cx->file, *place = cx->place;
  int mark = importer->regions.count;
  importer->lacks_bound = false;
  cx->file = cx->place = NULL; // the message may end up inside another
  Status status = context_try(cx, work, argument);
  cx->file = file;
  cx->place = place;
  importer->current = call->site->node;
  if (status == STATUS_OK) return NULL;
  regions_discard(importer, mark);
  const char *cause = pool_format(cx, "%.1000s", cx->message);
  if (importer->should_retry) fail(cx, "%s", cause);
  return cause;
}
