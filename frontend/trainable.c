// Decides what a training step makes of each initializer, before anything is built.
//
// A walk from the result backwards marks the tensors whose elements flow into it as data. The rest
// only configure an operator, as a resize's scales and a clip's bounds do, and stay constants.
#include "frontend/trainable.h"

#include "base/pairs.h"

#include "frontend/flags.h"

#include <fnmatch.h>
#include <string.h>

#define SLOTS_FROM(slot) (~0U << (slot))

// The inputs through which nothing can be learnt. Those of an integer type need no entry.
static const struct {
  const char *op_type;
  unsigned slots;
} settings[] = {
    {"ArgMax", SLOTS_FROM(0)},
    {"ArgMin", SLOTS_FROM(0)},
    {"BatchNormalization", SLOTS_FROM(BATCH_NORM_MEAN)},
    {"CastLike", SLOTS_FROM(1)},
    {"Clip", SLOTS_FROM(1)},
    {"DequantizeLinear", SLOTS_FROM(1)},
    {"Dropout", SLOTS_FROM(1)},
    {"Equal", SLOTS_FROM(0)},
    {"Greater", SLOTS_FROM(0)},
    {"GreaterOrEqual", SLOTS_FROM(0)},
    {"Less", SLOTS_FROM(0)},
    {"LessOrEqual", SLOTS_FROM(0)},
    {"MelWeightMatrix", SLOTS_FROM(0)},
    {"NegativeLogLikelihoodLoss", SLOTS_FROM(1)},
    {"NonMaxSuppression", SLOTS_FROM(0)},
    {"NonZero", SLOTS_FROM(0)},
    {"OneHot", SLOTS_FROM(0)},
    {"Pad", SLOTS_FROM(1)},
    {"QuantizeLinear", SLOTS_FROM(0)},
    {"Range", SLOTS_FROM(0)},
    {"Resize", SLOTS_FROM(1)},
    {"Shape", SLOTS_FROM(0)},
    {"Size", SLOTS_FROM(0)},
    {"SoftmaxCrossEntropyLoss", SLOTS_FROM(1)},
    {"Upsample", SLOTS_FROM(1)},
};

// A body, within those whose names it sees.
typedef struct Frame {
  Body *body;
  const struct Frame *outer;
} Frame;

static Definition *lookup(const Frame *frame, const char *name) {
  for (; frame; frame = frame->outer) {
    Definition *definition = table_get(&frame->body->definitions, name);
    if (definition) return definition;
  }
  return NULL;
}

static bool is_op(const OnnxNode *node, const char *op_type) {
  return node->op && strcmp(node->op->name, op_type) == 0;
}

static int64_t int_attribute(const OnnxNode *node, const char *name) {
  for (size_t i = 0; i < node->proto->n_attribute; i++)
    if (strcmp(or_empty(node->proto->attribute[i]->name), name) == 0)
      return node->proto->attribute[i]->i;
  return 0;
}

static bool is_float(int64_t type) {
  return type == ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT ||
         type == ONNX__TENSOR_PROTO__DATA_TYPE__DOUBLE ||
         type == ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT16 ||
         type == ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16;
}

static bool is_setting(const OnnxNode *node, int slot, const Definition *input) {
  if (is_op(node, "Cast")) return int_attribute(node, "to") && !is_float(int_attribute(node, "to"));
  // Exporters write a square so, and the logarithm in its gradient would not survive a negative x.
  if (is_op(node, "Pow")) return slot == 1 && input->dense && input->dense->n_dims == 0;
  for (int i = 0; i < COUNT_OF(settings); i++)
    if (is_op(node, settings[i].op_type)) return slot >= 32 || settings[i].slots >> slot & 1;
  return false;
}

static bool uses_batch_statistics(const OnnxNode *node) {
  return node->opset < 14 ? node->proto->n_output > 1 : int_attribute(node, "training_mode") != 0;
}

static Purposes purposes_of_outputs(const Frame *frame, const OnnxNode *node) {
  Purposes purposes = 0;
  for (size_t i = 0; i < node->proto->n_output; i++)
    if (*node->proto->output[i]) purposes |= lookup(frame, node->proto->output[i])->purposes;
  return purposes;
}

static Purposes purposes_of_input(const OnnxNode *node, Purposes outputs, int slot,
                                  const Definition *input) {
  if (node->function) {
    const Body *callee = node->function->body;
    if (slot >= callee->parameters.count) return 0;
    const Definition *parameter = table_get(&callee->definitions, callee->parameters.items[slot]);
    return outputs & PURPOSE_DATA ? parameter->purposes : parameter->purposes & ~PURPOSE_DATA;
  }
  if (is_op(node, "BatchNormalization") && slot >= BATCH_NORM_MEAN)
    return PURPOSE_STATISTIC | (uses_batch_statistics(node) ? PURPOSE_MOVING : 0) |
           (slot == BATCH_NORM_VARIANCE ? PURPOSE_VARIANCE : 0);
  if (is_setting(node, slot, input)) return 0;
  return is_identity(node) || is_op(node, "Cast") ? outputs : outputs & PURPOSE_DATA;
}

static void mark_purposes(Body *body, const Frame *outer) {
  if (body->has_purposes) return;
  body->has_purposes = true;
  const Frame frame = {body, outer};
  for (int i = 0; i < body->results.count; i++) {
    Definition *result = lookup(&frame, body->results.items[i]);
    if (result) result->purposes |= PURPOSE_DATA;
  }
  for (int i = body->nodes.count - 1; i >= 0; i--) {
    const OnnxNode *node = body->nodes.items[i];
    if (node->function) mark_purposes(node->function->body, NULL);
    for (size_t k = 0; k < node->proto->n_attribute; k++)
      if (node->subgraphs[k]) mark_purposes(node->subgraphs[k], &frame);
    const Purposes outputs = purposes_of_outputs(&frame, node);
    for (int slot = 0; slot < (int)node->proto->n_input; slot++) {
      const char *name = node->proto->input[slot];
      Definition *input = *name ? lookup(&frame, name) : NULL;
      if (input) input->purposes |= purposes_of_input(node, outputs, slot, input);
    }
  }
}

// Choosing.

static const TensorProto *elements_of(const Definition *definition) {
  return definition->dense    ? definition->dense
         : definition->sparse ? definition->sparse->values
                              : NULL;
}

static bool is_float_initializer(const Definition *definition) {
  return definition && elements_of(definition) && is_float(elements_of(definition)->data_type);
}

// Exporters give a tied weight its other names by Identity nodes.
static Definition *behind_aliases(const Body *model, Definition *definition) {
  while (definition && definition->is_live && is_identity(definition->producer))
    definition = table_get(&model->definitions, definition->producer->reads.items[0]);
  return definition;
}

static _Noreturn void refuse_pattern(Context *cx, const Body *model, const char *pattern) {
  Words known = {0};
  for (int i = 0; i < model->names.count; i++)
    if (is_float_initializer(table_get(&model->definitions, model->names.items[i])))
      PUSH(cx, &known, model->names.items[i]);
  const char *shown = quote_for_terminal(cx, pattern), *guess = words_guess(known, pattern);
  if (known.count == 0) fail(cx, "--trainable %s: the model has no float initializers", shown);
  fail(cx, "--trainable: '%s' matches no float initializer; %s '%s'%s", shown,
       guess ? "did you mean" : "their names are such as",
       quote_for_terminal(cx, guess ? guess : known.items[known.count - 1]), guess ? "?" : "");
}

// A setting is trained only where its whole name is given.
static void choose_matching(Context *cx, const Body *model, const char *pattern) {
  bool matches_any = false;
  for (int i = 0; i < model->names.count; i++) {
    const char *name = model->names.items[i];
    const bool is_exact = strcmp(pattern, name) == 0;
    if (!is_exact && fnmatch(pattern, name, 0) != 0) continue;
    Definition *weight = behind_aliases(model, table_get(&model->definitions, name));
    if (!is_float_initializer(weight)) continue;
    matches_any = true;
    if (!(weight->purposes & PURPOSE_STATISTIC))
      weight->is_trained |= weight->is_live && (is_exact || weight->purposes & PURPOSE_DATA);
    else if (is_exact || weight->purposes & PURPOSE_DATA)
      note(cx, "'%s' is not trained, since it is %sa batch norm's running statistic",
           quote_for_terminal(cx, name), weight->purposes & PURPOSE_DATA ? "also " : "");
  }
  if (!matches_any) refuse_pattern(cx, model, pattern);
}

// A checkpoint and --trainable go by names, which only the model's own graph keeps unique.
static bool note_inner_weight(Context *cx, const Body *body, bool is_inner) {
  for (int i = 0; is_inner && i < body->names.count; i++) {
    const Definition *weight = table_get(&body->definitions, body->names.items[i]);
    if (!is_float_initializer(weight) || !(weight->purposes & PURPOSE_DATA) ||
        elements_of(weight)->n_dims == 0)
      continue;
    note(cx, "'%s' is not trained, since it belongs to a subgraph; nor are any others that do",
         quote_for_terminal(cx, weight->name));
    return true;
  }
  for (int i = 0; i < body->nodes.count; i++) {
    const OnnxNode *node = body->nodes.items[i];
    for (size_t k = 0; k < node->proto->n_attribute; k++)
      if (node->subgraphs[k] && note_inner_weight(cx, node->subgraphs[k], true)) return true;
  }
  return false;
}

// PyTorch's exporter also ties weights that merely have equal values, unless it is in training
// mode.
static void note_first_alias(Context *cx, const Body *model) {
  for (int i = 0; i < model->names.count; i++) {
    Definition *alias = table_get(&model->definitions, model->names.items[i]);
    const Definition *weight = behind_aliases(model, alias);
    if (!weight || weight == alias || !weight->is_trained) continue;
    note(cx,
         "'%s' is another name of '%s', so they are trained as one weight, as are any like them",
         quote_for_terminal(cx, alias->name), quote_for_terminal(cx, weight->name));
    return;
  }
}

void choose_trainable(Context *cx, Body *model, Words patterns) {
  cx->place = NULL;
  mark_purposes(model, NULL);
  note_inner_weight(cx, model, false);
  bool has_weights = false;
  for (int i = 0; i < model->names.count; i++)
    has_weights |= is_float_initializer(table_get(&model->definitions, model->names.items[i]));
  if (!has_weights) fail(cx, "there is nothing to train: the model has no float initializers");
  if (patterns.count == 0) choose_matching(cx, model, "*");
  for (int i = 0; i < patterns.count; i++) choose_matching(cx, model, patterns.items[i]);
  note_first_alias(cx, model);
}

// The result.

static bool defines(const GraphProto *graph, const char *name) {
  for (size_t i = 0; i < graph->n_node; i++)
    for (size_t k = 0; k < graph->node[i]->n_output; k++)
      if (strcmp(graph->node[i]->output[k], name) == 0) return true;
  return false;
}

static bool may_be_float(const ValueInfoProto *output) {
  const Onnx__TypeProto *type = output->type;
  if (!type || type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET) return true;
  return type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
         (!type->tensor_type->elem_type || is_float(type->tensor_type->elem_type));
}

static const char *first_float_output(Context *cx, const GraphProto *graph) {
  for (size_t i = 0; i < graph->n_output; i++) {
    if (!may_be_float(graph->output[i])) continue;
    const char *name = or_empty(graph->output[i]->name);
    if (i)
      note(cx, "the loss is taken of '%s', the first output of a float type",
           quote_for_terminal(cx, name));
    return name;
  }
  fail(cx, "no output is of a float type; name the tensor to take the loss of with --prediction");
}

Words choose_results(Context *cx, const GraphProto *graph, const TrainedPart *part) {
  Words outputs = {0}, results = {0};
  for (size_t i = 0; i < graph->n_output; i++) PUSH(cx, &outputs, or_empty(graph->output[i]->name));
  if (part->result && words_find(outputs, part->result) < 0 && !defines(graph, part->result))
    fail_unknown_name(cx,
                      part->result_is_loss ? "--train takes cross-entropy, mse, bce or an output"
                                           : "--prediction",
                      part->result, "output", outputs);
  PUSH(cx, &results, part->result ? part->result : first_float_output(cx, graph));
  for (int i = 0; i < outputs.count; i++) {
    bool is_carried = false;
    for (int k = 0; k < part->carried.count; k++)
      is_carried |= pair_names(cx, part->carried.items[k], (Words){&outputs.items[i], 1}).count > 0;
    if (is_carried) PUSH(cx, &results, outputs.items[i]);
  }
  return results;
}
