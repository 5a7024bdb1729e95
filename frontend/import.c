// From an ONNX file to a Graph. The bytes are screened and unpacked (wire.c), the graphs studied
// (body.c), the inputs given their shapes (inputs.c), and the nodes built in order (scope.c) by
// their operators (ops/, with a folder for each domain). Shapes are inferred on the way, never read
// from the file, and whatever is known at compile time is folded as it is built.
#include "frontend/importer.h"
#include "frontend/sizes/sums.h"
#include "frontend/tensors.h"
#include "frontend/trainable.h"

#include "base/files.h"

static void note_labels(Context *cx, const char *output, Strings labels) {
  enum { MAX_LISTED = 20 };
  Text list = text_new(cx);
  for (int i = 0; i < min_i64(labels.count, MAX_LISTED); i++)
    text_print(&list, "%s%d for '%.100s'", i ? ", " : "", i,
               quote_for_terminal(cx, labels.items[i]));
  if (labels.count > MAX_LISTED) text_print(&list, " and %d more", labels.count - MAX_LISTED);
  note(cx, "the output '%s' is int64, and gives each string's position in the model's list: %s",
       quote_for_terminal(cx, output), text_string(&list));
}

// A model whose sizes are otherwise fixed gives a data-dependent result at its upper bound, with a
// count, and so has no symbols at all.
static void yield_outputs(Importer *importer, Builder *b, OnnxValues outputs) {
  Context *cx = importer->cx;
  Values results = {0};
  const bool varies = importer->graph->symbols;
  for (int i = 0; i < outputs.count; i++) {
    if (varies) outputs.items[i] = onnx_value_exact(outputs.items[i]);
    if (outputs.items[i]->kind == ONNX_NIBBLES)
      fail(cx, "the output '%s' is %s; " NIBBLES_ADVICE,
           quote_for_terminal(cx, importer->model->results.items[i]),
           onnx_value_text(cx, outputs.items[i]));
    if (!outputs.items[i]->tensor)
      fail(cx, "the output '%s' is %s, and only tensors are supported as outputs of the model",
           quote_for_terminal(cx, importer->model->results.items[i]),
           onnx_value_text(cx, outputs.items[i]));
    PUSH(cx, &results, outputs.items[i]->tensor);
  }
  for (int i = 0; i < outputs.count; i++) {
    const OnnxValue *value = outputs.items[i];
    GraphOutput output = {importer->model->results.items[i], i, -1, 0};
    if (value->kind == ONNX_LABELS) note_labels(cx, output.name, value->labels);
    if (value->kind == ONNX_BOUNDED_TENSOR) {
      output.extent_result = results.count;
      output.extent_axis = value->bound.axis;
      PUSH(cx, &results, value->bound.count);
    }
    PUSH(cx, &importer->graph->outputs, output);
  }
  yield_states(importer, b, &results);
  build_yield(b, results);
}

typedef struct {
  Importer *importer;
  OnnxValues inputs;
  Requirements sums; // that an earlier attempt found
} Attempt;

static void build_body(Context *cx, void *argument) {
  const Attempt *attempt = argument;
  Graph *graph = attempt->importer->graph;
  Builder b = {graph, graph->body};
  cx->place = NULL;
  const OnnxValues inputs = spelled_as_sums(&b, attempt->inputs, attempt->sums);
  yield_outputs(attempt->importer, &b, import_model_body(attempt->importer, &b, inputs));
}

static void forget_attempt(Importer *importer, int input_requirements) {
  Region *body = importer->graph->body;
  while (body->last) node_remove(body->last);
  regions_discard(importer, 0);
  body->requirements.count = input_requirements;
  importer->graph->outputs.count = 0;
  for (int i = 0; i < importer->sampled.count; i++) importer->sampled.items[i].checked_in = NULL;
  forget_next_states(importer);
  importer->should_retry = false;
}

static _Noreturn void fail_again(const Importer *importer) {
  Context *cx = importer->cx;
  const OnnxNode *node = importer->current;
  const char *advice = node && node->op ? old_opset_advice(cx, node) : NULL;
  cx->file = cx->place = NULL; // the message has them already
  if (advice) fail(cx, "%s; %s", cx->message, advice);
  fail(cx, "%s", cx->message);
}

static void build_until_settled(Attempt *attempt, int input_requirements) {
  Importer *importer = attempt->importer;
  while (context_try(importer->cx, build_body, attempt) != STATUS_OK) {
    if (!importer->should_retry) fail_again(importer);
    forget_attempt(importer, input_requirements);
  }
}

static void build_graph(Importer *importer) {
  Attempt attempt = {importer, import_inputs(importer)};
  if (importer->options->trained.is_wanted) import_weights(importer);
  const int input_requirements = importer->graph->body->requirements.count;
  build_until_settled(&attempt, input_requirements);
  // A finished training step has added its states, which cannot be forgotten.
  if (!importer->options->trained.is_wanted) attempt.sums = required_sums(importer->graph);
  if (attempt.sums.count) {
    forget_attempt(importer, input_requirements);
    build_until_settled(&attempt, input_requirements);
  }
  refuse_unused_bounds(importer);
  graph_remove_dead(importer->graph);
}

static Graph *import_model(Context *cx, Bytes file, ExternalFiles external,
                           const ImportOptions *options) {
  cx->place = NULL;
  refuse_foreign_format(cx, file);
  const ModelProto *model = wire_unpack_model(cx, file);
  if (!options) options = NEW(cx, ImportOptions);
  const TrainedPart *trained = &options->trained;
  const bool trains = trained->is_wanted && model->graph;
  Body *body =
      body_of_model(cx, model, trains ? choose_results(cx, model->graph, trained) : (Strings){0});
  if (body->lacks_operator) fail(cx, "%s", unsupported_operators_text(cx, body));
  if (trains) choose_trainable(cx, body, trained->patterns);

  Graph *graph = graph_new(cx, or_empty(model->graph->name));
  Importer importer = {cx, graph, body, options, external};
  build_graph(&importer);
  return graph;
}

Graph *import_bytes(Context *cx, const void *bytes, size_t size, const char *folder,
                    const ImportOptions *options) {
  return import_model(cx, (Bytes){bytes, size}, (ExternalFiles){folder}, options);
}

Graph *import_file(Context *cx, const char *path, const ImportOptions *options) {
  cx->file = path;
  cx->place = NULL;
  Bytes file = file_map(cx, path, "the model");
  return import_model(cx, file, external_files_of(cx, path), options);
}

const Tensor *import_tensor_file(Context *cx, const char *path) {
  const char *outer_file = cx->file, *outer_place = cx->place;
  cx->file = path;
  cx->place = NULL;
  Bytes file = file_map(cx, path, "the tensor");
  if (file.size == 0) fail(cx, "the file is empty");
  ExternalFiles external = {path_parent(cx, path)};
  const Tensor *tensor = tensor_from_file(cx, &external, file);
  cx->file = outer_file;
  cx->place = outer_place;
  return tensor;
}
