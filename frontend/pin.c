// Pins a value that decides a shape but is computed from the model's inputs. The nodes behind it,
// and no others, are evaluated on the sample. The compiled model computes it again on every run,
// and fails if it comes out differently.
#include "frontend/importer.h"

#include "ir/evaluate.h"
#include "ir/narrow.h"
#include "ir/varying.h"

enum { VISITS_PER_NODE = 256 }; // what a walk counts for against the limit on nodes

static Sampled *sampled(Importer *importer, const Value *value) {
  while (importer->sampled.count < importer->graph->value_count)
    PUSH(importer->cx, &importer->sampled, (Sampled){0});
  return &importer->sampled.items[value->id];
}

static const Tensor *tensor_of(Importer *importer, const Value *value) {
  return value->constant ? value->constant : sampled(importer, value)->tensor;
}

// What a value depends on.

static OnnxNode *source_of(const Node *node) {
  return ((const NodeOrigin *)node->origins.items[0])->node;
}

static void add_parameter(const Importer *importer, const Value *parameter, Dependence *on) {
  const Nesting *nesting = nesting_of(importer, parameter->parameter_of);
  const Value **kind = !nesting ? &on->input : nesting->must_loop ? &on->lasting_trip : &on->trip;
  if (graph_state_of_value(importer->graph, parameter)) kind = &on->state;
  if (!*kind) *kind = parameter;
}

// What the sample has decided already counts as a constant.
Dependence dependence_of(Importer *importer, Value *value) {
  Context *cx = importer->cx;
  const int64_t walk = ++importer->walks;
  int64_t visits = 0;
  sampled(importer, value); // makes room for every value before the mark
  const PoolMark mark = pool_mark(cx);
  Dependence on = {0};
  Values pending = {0};
  PUSH(cx, &pending, value);
  while (pending.count) {
    value = pending.items[--pending.count];
    const Node *node = value->producer;
    if (tensor_of(importer, value) || sampled(importer, value)->last_walk == walk) continue;
    sampled(importer, value)->last_walk = walk;
    visits++;
    SymbolList symbols =
        node && importer->graph->symbols ? node_symbols(cx, node) : (SymbolList){0};
    extent_collect_symbols(cx, shape_count(value->shape), &symbols);
    if (symbols.count && !on.size) on.size = symbols.items[0];
    if (!node) {
      add_parameter(importer, value, &on);
    } else if (node->regions[0] && !source_of(node)->decides_a_shape) {
      on.control = node;
    } else {
      const Values reads = node_reads(cx, node);
      for (int i = 0; i < reads.count; i++) PUSH(cx, &pending, reads.items[i]);
      if (node->regions[0]) on.lasting_control = node;
    }
  }
  pool_rewind(cx, mark);
  importer_spend(importer, visits / VISITS_PER_NODE);
  return on;
}

bool can_be_known(Call *call, Value *value) {
  Importer *importer = call->site->importer;
  const Dependence on = dependence_of(importer, value);
  if (on.state) return false;
  if (on.trip) return true;
  if (on.lasting_trip || on.lasting_control) return false;
  if (on.input) return importer->options->sample_folder && !on.size;
  return on.control || !on.size;
}

// Pinning.

// A branch or loop was left to run time before anything asked for its result. Folded or unrolled,
// it may give a constant, so the import starts again with that lesson.
static _Noreturn void retry_without(Importer *importer, const Node *node, const char *need) {
  OnnxNode *source = source_of(node);
  importer->should_retry |= !source->decides_a_shape;
  source->decides_a_shape = true;
  fail(importer->cx, "%s, but that comes from %s, which is left to run time", need, source->place);
}

static void require_sample_decides(Importer *importer, Value *value, const char *need) {
  Context *cx = importer->cx;
  const Dependence on = dependence_of(importer, value);
  if (on.state)
    fail(cx, "%s, but that depends on '%s', which changes from step to step%s", need,
         quote_for_terminal(cx, on.state->name),
         graph_state_of_value(importer->graph, on.state)->role == STATE_WEIGHT
             ? "; leave it out of --trainable"
             : "");
  if (on.trip || on.lasting_trip)
    fail(cx, "%s, but that may change from one trip of the loop to the next", need);
  if (on.control && !on.input) retry_without(importer, on.control, need);
  if (on.size)
    fail(cx, "%s, but that depends on the size '%s', which varies%s", need,
         quote_for_terminal(cx, on.size->name),
         on.size->kind == SYMBOL_DIMENSION ? "; pin it or narrow its range with --dim" : "");
  if (on.input && !importer->options->sample_folder)
    fail(cx, "%s, but that depends on the value of the input '%s'; pin it with --sample DIR", need,
         quote_for_terminal(cx, on.input->name));
  if (on.control || on.lasting_control)
    retry_without(importer, on.control ? on.control : on.lasting_control, need);
}

static void sample_node(Importer *importer, const Node *node) {
  Context *cx = importer->cx;
  Tensors inputs = {0};
  for (int i = 0; i < node->inputs.count; i++)
    PUSH(cx, &inputs, node_input(node, i) ? tensor_of(importer, node_input(node, i)) : NULL);
  Tensors outputs = evaluate_node(cx, node, inputs);
  for (int i = 0; i < outputs.count; i++)
    sampled(importer, node_output(node, i))->tensor = outputs.items[i];
}

static const Tensor *evaluate_on_sample(Importer *importer, Value *goal) {
  Values pending = {0};
  PUSH(importer->cx, &pending, goal);
  while (pending.count) {
    int depth = pending.count;
    const Value *value = pending.items[depth - 1];
    const Node *node = value->producer;
    if (tensor_of(importer, value)) {
      pending.count--;
    } else if (!node) {
      const Tensor *sample = sample_of_input(importer, value);
      sampled(importer, value)->tensor = sample;
    } else {
      for (int i = 0; i < node->inputs.count; i++)
        if (node_input(node, i) && !tensor_of(importer, node_input(node, i)))
          PUSH(importer->cx, &pending, node_input(node, i));
      if (pending.count == depth) sample_node(importer, node);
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
  const Value *folded = build_folded(call->b, value);
  if (folded) return folded->constant;
  if (shape_count(value->shape) == 0) return tensor_new(call->cx, value->type, value->shape);
  Importer *importer = call->site->importer;
  require_sample_decides(importer, value, need);
  const Tensor *tensor = evaluate_on_sample(importer, value);
  const Region *checked_in = sampled(importer, value)->checked_in;
  if (checked_in != importer->graph->body && checked_in != call->b->region) {
    check_at_run_time(call, value, tensor);
    sampled(importer, value)->checked_in = call->b->region;
  }
  return tensor;
}

bool known_flag_or(Call *call, Value *flag, bool fallback) {
  if (!can_be_known(call, flag)) return fallback;
  return tensor_get_int(known_value(call, flag, "it decides a shape"), 0) != 0;
}
