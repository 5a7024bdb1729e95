// Imports a body, node by node: looks up each node's inputs, checks them against its operator's
// row, lets the operator build, and binds its outputs. A call of a function is imported in place.
#include "frontend/importer.h"
#include "frontend/tensor_proto.h"

enum { MAX_PREFIX = 200 }; // or deep calls would make names of any length

static Items import_scope(Scope scope, Builder *b, Items arguments);

void importer_spend(Importer *importer, int64_t nodes) {
  importer->spent += nodes;
  if (importer->spent > MAX_NODES)
    fail(importer->cx,
         "with its functions, loops and sequences expanded, the model passes the limit of %d nodes",
         MAX_NODES);
}

// Names.

// Weights are decoded on first use, so that an unused one costs nothing and cannot be refused.
static const Item *load_weight(Importer *importer, const Definition *definition) {
  Context *cx = importer->cx;
  const char *place = cx->place;
  cx->place = pool_format(cx, "initializer '%s'", quote_for_terminal(cx, definition->name));
  const Tensor *tensor = definition->dense
                             ? tensor_from_proto(cx, &importer->external, definition->dense)
                             : tensor_from_sparse(cx, &importer->external, definition->sparse);
  cx->place = place;
  Value *value = graph_constant(importer->graph, tensor);
  value->name = definition->name;
  return item_of_tensor(cx, value);
}

const Item *scope_lookup(const Scope *scope, const char *name) {
  Importer *importer = scope->importer;
  for (; scope; scope = scope->outer) {
    Definition *definition = table_get(&scope->body->definitions, name);
    if (!definition) continue;
    if (!definition->dense && !definition->sparse) return scope->items[definition->index];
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

static void bind(const Scope *scope, const char *name, const Item *item) {
  const Definition *definition = table_get(&scope->body->definitions, name);
  scope->items[definition->index] = item;
  // The result of a call or a folded branch is better known by the name that its user gives it.
  bool named_outside = definition->is_result && scope->depth > 0 && !scope->repeats;
  if (item && item->value && !item->value->name && !named_outside)
    item->value->name = scoped_name(scope, name);
}

// The run fails if a tensor that a branch left unset is used for more than passing it on.
static const Item *require_set(Builder *b, const Item *item) {
  Context *cx = b->graph->cx;
  if (!item || !item->is_set) return item;
  build_check(b, item->is_set,
              pool_format(cx, "a branch gave a scalar for '%s', which is planned as %s",
                          quote_for_terminal(cx, value_name(item->value)), item_text(cx, item)));
  return item_of_tensor(cx, item->value);
}

// Nodes.

static void check_against_row(const Call *call) {
  const Operator *op = call->op;
  if (call->input_count < op->min_inputs || call->input_count > op->max_inputs) {
    bool few = call->input_count < op->min_inputs;
    fail(call->cx, "it has %d inputs, and takes at %s %d", call->input_count,
         few ? "least" : "most", few ? op->min_inputs : op->max_inputs);
  }
  const Item *first = call->input_count ? call->site->inputs[0] : NULL;
  if (first && first->value && !(op->types >> first->value->type & 1))
    fail(call->cx, "its input '%s' is %s, and it takes %s",
         quote_for_terminal(call->cx, input_name(call, 0)), dtype_name(first->value->type),
         type_set_text(call->cx, op->types));
}

static void call_function(Call *call) {
  const CallSite *site = call->site;
  const Body *body = site->step->function->body;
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
  Items results = import_scope(scope, call->b, (Items){site->inputs, call->input_count});
  for (int i = 0; i < call->output_count; i++) set_output_item(call, i, results.items[i]);
}

static _Noreturn void refuse_unsupported(Importer *importer) {
  Context *cx = importer->cx;
  if (!importer->unsupported)
    importer->unsupported = unsupported_operators_text(cx, importer->model);
  cx->place = NULL;
  fail(cx, "%s", importer->unsupported);
}

// A function serves many modules, so its nodes belong to that of the call.
static const char *module_of(const Scope *scope, const Step *step) {
  bool inherits = !step->module || (scope->caller && scope->module);
  return inherits ? scope->module : step->module;
}

static Origins origins_of(Context *cx, const CallSite *site) {
  StepOrigin *made = NEW(cx, StepOrigin);
  *made =
      (StepOrigin){{site->name, or_empty(site->step->proto->op_type), site->module}, site->step};
  Origins origins = {0};
  PUSH(cx, &origins, &made->origin);
  return origins;
}

static const char *place_of(Context *cx, const CallSite *site) {
  if (!*site->scope->prefix) return site->step->place;
  return pool_format(cx, "%.*s in '%s'", 2 * MAX_PREFIX, site->step->place,
                     quote_for_terminal(cx, site->scope->prefix));
}

static void import_step(const Scope *scope, Builder builder, Step *step) {
  Importer *importer = scope->importer;
  Context *cx = importer->cx;
  const NodeProto *node = step->proto;
  CallSite site = {importer, scope, step, scoped_name(scope, step->name), module_of(scope, step)};
  Call call = {
      cx, &builder, step->op, scope->body->opset, (int)node->n_input, (int)node->n_output, &site};
  cx->place = place_of(cx, &site);
  importer_spend(importer, 1 + (call.input_count + call.output_count) / 16);
  builder.origins = origins_of(cx, &site);
  site.inputs = NEW_ARRAY(cx, const Item *, call.input_count);
  site.outputs = NEW_ARRAY(cx, const Item *, call.output_count);
  for (int i = 0; i < call.input_count; i++)
    if (*node->input[i]) site.inputs[i] = scope_lookup(scope, node->input[i]);
  for (int i = 0; i < call.input_count && !step_is_identity(step); i++)
    site.inputs[i] = require_set(&builder, site.inputs[i]);

  if (step->function) {
    call_function(&call);
  } else {
    if (!step->op) refuse_unsupported(importer);
    check_against_row(&call);
    step->op->build(&call);
  }
  for (int i = 0; i < call.output_count; i++) {
    if (!wants_output(&call, i)) continue;
    if (!site.outputs[i])
      fail(cx, "it cannot give its output %d, '%s'", i, quote_for_terminal(cx, node->output[i]));
    bind(scope, node->output[i], site.outputs[i]);
  }
}

// Bodies.

static Items import_scope(Scope scope, Builder *b, Items arguments) {
  Context *cx = scope.importer->cx;
  const Body *body = scope.body;
  const char *place = cx->place;
  if (scope.depth > MAX_NESTING)
    fail(cx, "subgraphs and function calls nest deeper than the limit of %d", MAX_NESTING);
  importer_spend(scope.importer, 1 + (body->definitions.count + body->results.count) / 64);
  scope.items = NEW_ARRAY(cx, const Item *, body->definitions.count);
  for (int i = 0; i < arguments.count; i++)
    bind(&scope, body->parameters.items[i], arguments.items[i]);
  for (int i = 0; i < body->steps.count; i++) import_step(&scope, *b, body->steps.items[i]);

  cx->place = place;
  Items results = {0};
  for (int i = 0; i < body->results.count; i++) {
    const Item *result = scope_lookup(&scope, body->results.items[i]);
    if (!result)
      fail(cx, "the output '%s' is an input that was omitted",
           quote_for_terminal(cx, body->results.items[i]));
    PUSH(cx, &results, scope.is_branch ? result : require_set(b, result));
  }
  return results;
}

Items import_model_body(Importer *importer, Builder *b, Items arguments) {
  return import_scope((Scope){importer, importer->model, .prefix = ""}, b, arguments);
}

Items import_subgraph(Call *call, Subgraph subgraph, Builder *b, Items arguments, int64_t trip,
                      Role role) {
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
  PUSH(call->cx, &call->site->importer->regions, inner.region);
  return inner;
}

void regions_discard(Importer *importer, int mark) {
  while (importer->regions.count > mark) {
    Region *region = importer->regions.items[--importer->regions.count];
    while (region->last) node_remove(region->last);
  }
}
