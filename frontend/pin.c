// Pins a value that decides a shape but is computed from the model's inputs. The nodes behind it,
// and no others, are evaluated on the sample. The compiled model computes it again on every run,
// and fails if it comes out differently.
#include "frontend/importer.h"

#include "ir/evaluate.h"

typedef struct {
  Importer *importer;
  const char *need;
} Pin;

static Sampled *sampled(Importer *importer, const Value *value) {
  while (importer->sampled.count <= value->id) PUSH(importer->cx, &importer->sampled, (Sampled){0});
  return &importer->sampled.items[value->id];
}

static const Tensor *tensor_of(Importer *importer, const Value *value) {
  return value->constant ? value->constant : sampled(importer, value)->tensor;
}

static void sample_parameter(Pin pin, const Value *parameter) {
  Importer *importer = pin.importer;
  Context *cx = importer->cx;
  if (parameter->parameter_of != importer->graph->body)
    fail(cx, "%s, but that may change from one trip of the loop to the next", pin.need);
  if (!importer->options->sample_folder)
    fail(cx, "%s, but that depends on the value of the input '%s'; pin it with --sample DIR",
         pin.need, quote_for_terminal(cx, parameter->name));
  const Tensor *sample = sample_of_input(importer, parameter);
  sampled(importer, parameter)->tensor = sample;
}

// A branch or loop was left to run time before anything asked for its result. Folded or unrolled,
// it may give a constant, so the import starts again with that lesson.
static _Noreturn void retry_without(Pin pin, const Node *node) {
  OnnxNode *source = ((const NodeOrigin *)node->origins.items[0])->node;
  pin.importer->should_retry |= !source->decides_a_shape;
  source->decides_a_shape = true;
  fail(pin.importer->cx, "%s, but that comes from %s, which loops at run time", pin.need,
       source->place);
}

static void sample_node(Pin pin, const Node *node) {
  Importer *importer = pin.importer;
  Context *cx = importer->cx;
  Tensors inputs = {0};
  for (int i = 0; i < node->inputs.count; i++)
    PUSH(cx, &inputs, node_input(node, i) ? tensor_of(importer, node_input(node, i)) : NULL);
  Tensors outputs = evaluate_node(cx, node, inputs);
  for (int i = 0; i < outputs.count; i++)
    sampled(importer, node_output(node, i))->tensor = outputs.items[i];
}

static const Tensor *evaluate_on_sample(Pin pin, Value *goal) {
  Importer *importer = pin.importer;
  Values pending = {0};
  PUSH(importer->cx, &pending, goal);
  while (pending.count) {
    int depth = pending.count;
    const Value *value = pending.items[depth - 1];
    const Node *node = value->producer;
    if (tensor_of(importer, value)) {
      pending.count--;
    } else if (!node) {
      sample_parameter(pin, value);
    } else if (node->regions[0]) {
      retry_without(pin, node);
    } else {
      for (int i = 0; i < node->inputs.count; i++)
        if (node_input(node, i) && !tensor_of(importer, node_input(node, i)))
          PUSH(importer->cx, &pending, node_input(node, i));
      if (pending.count == depth) sample_node(pin, node);
    }
  }
  return tensor_of(importer, goal);
}

static const char *elements_text(Context *cx, const Tensor *tensor) {
  enum { MAX_SHOWN = 12 };
  Text text = text_new(cx);
  for (int64_t i = 0; i < min_i64(tensor_count(tensor), MAX_SHOWN); i++) {
    text_print(&text, "%s", i ? "," : "");
    if (dtype_is_float(tensor->type))
      text_print(&text, "%g", tensor_get_float(tensor, i));
    else
      text_print(&text, "%lld", (long long)tensor_get_int(tensor, i));
  }
  if (tensor_count(tensor) > MAX_SHOWN) text_print(&text, ",...");
  return tensor->layout.shape.rank ? pool_format(cx, "[%s]", text_string(&text))
                                   : text_string(&text);
}

static void check_at_run_time(Call *call, Value *value, const Tensor *tensor) {
  Builder *b = call->b;
  Value *expected = build_constant(b, tensor);
  Value *same = build_binary(b, OP_EQUAL, value, expected);
  if (dtype_is_float(value->type)) {
    Value *both_nan = build_binary(b, OP_BIT_AND, build_unary(b, OP_IS_NAN, value),
                                   build_unary(b, OP_IS_NAN, expected));
    same = build_binary(b, OP_BIT_OR, same, both_nan);
  }
  build_check(b, same,
              pool_format(call->cx,
                          "'%s' was pinned to the sample's %s, and has another value; compile "
                          "again with a sample that has it",
                          quote_for_terminal(call->cx, value_name(value)),
                          elements_text(call->cx, tensor)));
}

const Tensor *known_value(Call *call, Value *value, const char *need) {
  if (value->constant) return value->constant;
  if (shape_count(value->shape) == 0) return tensor_new(call->cx, value->type, value->shape);
  Importer *importer = call->site->importer;
  const Tensor *tensor = evaluate_on_sample((Pin){importer, need}, value);
  const Region *checked_in = sampled(importer, value)->checked_in;
  if (checked_in != importer->graph->body && checked_in != call->b->region) {
    check_at_run_time(call, value, tensor);
    sampled(importer, value)->checked_in = call->b->region;
  }
  return tensor;
}
