// The states that a training step takes from the model: its weights, its running statistics, and
// the position of its random numbers.
#include "frontend/importer.h"

#include "ir/shorthand.h"

static Value *add_state(Importer *importer, const char *name, StateRole role,
                        const Tensor *initial) {
  Value *parameter = graph_add_state(importer->graph, name, initial->type, initial->layout.shape,
                                     (GraphState){.role = role, .initial = initial});
  PUSH(importer->cx, &importer->next_states, parameter);
  return parameter;
}

static void import_weight(Importer *importer, Definition *definition) {
  Context *cx = importer->cx;
  const bool moves = definition->purposes & PURPOSE_MOVING;
  if (!definition->is_trained && !moves) return;
  Strings labels = {0};
  const Tensor *initial = initializer_tensor(importer, definition, &labels);
  if (tensor_count(initial) == 0 || !dtype_is_float(initial->type)) return;
  if (dtype_is_half(initial->type))
    fail(cx,
         "the initializer '%s' is %s, whose rounding would swallow most updates; export the model "
         "in float32%s",
         quote_for_terminal(cx, definition->name), dtype_name(initial->type),
         moves ? "" : ", or leave it out of --trainable");
  if (moves && importer->options->trained.resets_statistics)
    initial = build_filled(&(Builder){importer->graph, importer->graph->body}, initial->type,
                           initial->layout.shape, !!(definition->purposes & PURPOSE_VARIANCE))
                  ->constant;
  Value *parameter =
      add_state(importer, definition->name, moves ? STATE_STATISTIC : STATE_WEIGHT, initial);
  PUSH(cx, &importer->graph->file_tensors, (FileTensor){definition->name, NULL, parameter});
  definition->weight = onnx_tensor(cx, parameter);
}

void import_weights(Importer *importer) {
  const Body *model = importer->model;
  for (int i = 0; i < model->names.count; i++) {
    Definition *definition = table_get(&model->definitions, model->names.items[i]);
    if (definition->dense || definition->sparse) import_weight(importer, definition);
  }
}

static Value *state_parameter_at(const Graph *graph, int state) {
  return graph->body->parameters.items[graph->states.items[state].input];
}

void forget_next_states(Importer *importer) {
  for (int i = 0; i < importer->next_states.count; i++)
    importer->next_states.items[i] = state_parameter_at(importer->graph, i);
  importer->random_streams = 0;
}

void yield_states(Importer *importer, Builder *b, Values *results) {
  Graph *graph = importer->graph;
  for (int i = 0; i < graph->states.count; i++) {
    Value *next = importer->next_states.items[i];
    if (next == importer->random_offset) next = add(b, next, integer(b, 1));
    graph->states.items[i].result = results->count;
    PUSH(importer->cx, results, next);
  }
}

bool call_trains(const Call *call) { return call->site->importer->options->trained.is_wanted; }

// A layer that is called twice moves its statistics twice.
void move_statistic(Call *call, int slot, Value *observed, double momentum) {
  Importer *importer = call->site->importer;
  Builder *b = call->b;
  const Value *statistic = input(call, slot);
  while (node_scalar_op(statistic->producer) == OP_CAST)
    statistic = node_input(statistic->producer, 0);
  const GraphState *state = graph_state_of_value(b->graph, statistic);
  if (!state || state->role != STATE_STATISTIC) return;
  if (b->region != b->graph->body)
    fail(call->cx, "running statistics cannot move inside If, Loop or Scan at run time");
  Value **next = &importer->next_states.items[state - b->graph->states.items];
  observed = build_cast(b, build_reshape(b, observed, statistic->shape), statistic->type);
  Value *kept = scaled_by(b, *next, momentum);
  *next = add(b, kept, scaled_by(b, observed, 1 - momentum));
}

RandomStates random_states(Call *call) {
  Importer *importer = call->site->importer;
  if (!importer->random_seed) {
    const Tensor *zero = integer(call->b, 0)->constant;
    importer->random_seed = add_state(importer, "random.seed", STATE_SETTING, zero);
    importer->random_offset = add_state(importer, "random.offset", STATE_OPTIMIZER, zero);
  }
  return (RandomStates){importer->random_seed, importer->random_offset, importer->random_streams++};
}
