#include "driver/weight_loss.h"

#include "driver/reference.h"
#include "passes/narrow/narrow.h"
#include "passes/pipeline.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// A node with rounded weights. In a loop, its errors are those of its last trip.
typedef struct {
  const char *name;
  Roundings weights;
  Tensor *result;          // on the run's inputs; its room is taken early, since a trip's is freed
  double own, accumulated; // relative errors, or NAN where it did not run
} Layer;

struct WeightLoss {
  Graph *unrounded;
  VECTOR(Layer *) layers;
  Layer **by_node; // by id, which the two graphs share
};

static Layer *layer_of(WeightLoss *loss, const Node *reader) {
  Context *cx = loss->unrounded->cx;
  if (loss->by_node[reader->id]) return loss->by_node[reader->id];
  const Value *result = node_output(reader, 0);
  Layer *layer = loss->by_node[reader->id] = NEW(cx, Layer);
  *layer =
      (Layer){quote_for_terminal(cx, node_name(reader)),
              .result = tensor_new(cx, result->type, SHAPE(shape_largest_count(result->shape))),
              .own = NAN, .accumulated = NAN};
  PUSH(cx, &loss->layers, layer);
  return layer;
}

WeightLoss *weight_loss_begin(Graph *reference, const Target *target) {
  Context *cx = reference->cx;
  FILE *log = cx->log; // which has been told all of this once
  cx->log = NULL;
  pipeline_prepare_weights(reference, target);
  WeightLoss *loss = NEW(cx, WeightLoss);
  loss->unrounded = graph_clone(reference);
  const Roundings roundings = round_weights(reference, target->weight_format);
  cx->log = log;
  loss->by_node = NEW_ARRAY(cx, Layer *, reference->node_count);
  for (int i = 0; i < roundings.count; i++) {
    Layer *layer = layer_of(loss, roundings.items[i].reader);
    PUSH(cx, &layer->weights, roundings.items[i]);
  }
  return loss;
}

const Graph *weight_loss_unrounded(const WeightLoss *loss) { return loss->unrounded; }

void weight_loss_see(WeightLoss *loss, const Evaluated *at) {
  Context *cx = loss->unrounded->cx;
  Layer *layer = loss->by_node[at->node->id];
  if (!layer) return;
  const Tensor *result = at->outputs.items[0];
  layer->result->layout = layout_row_major(result->layout.shape);
  tensor_copy(layer->result, result);

  const PoolMark mark = pool_mark(cx);
  const Tensors inputs = {pool_copy(cx, at->inputs.items, at->inputs.count, sizeof(Tensor *)),
                          at->inputs.count};
  for (int i = 0; i < layer->weights.count; i++)
    inputs.items[layer->weights.items[i].slot] = layer->weights.items[i].before->constant;
  layer->own =
      reference_compare(result, evaluate_node(cx, at->in_run, inputs).items[0], 0).relative;
  pool_rewind(cx, mark);
}

static void see_unrounded(void *state, const Evaluated *at) {
  const WeightLoss *loss = state;
  context_stop_if_asked(loss->unrounded->cx);
  Layer *layer = loss->by_node[at->node->id];
  if (layer && !isnan(layer->own))
    layer->accumulated = reference_compare(layer->result, at->outputs.items[0], 0).relative;
}

Tensors weight_loss_accumulate(WeightLoss *loss, Tensors inputs) {
  return evaluate_graph(loss->unrounded, inputs, &(Watcher){.state = loss, .amend = see_unrounded});
}

// The table

typedef struct {
  int64_t before, after;
} Bytes;

// With a table, it leaves out the weights that are in it, and adds the others.
static void add_bytes(Context *cx, Bytes *sum, const Layer *layer, Table *counted_or_null) {
  for (int i = 0; i < layer->weights.count; i++) {
    RoundedWeights *weights = &layer->weights.items[i];
    const char *key = pool_format(cx, "%d", weights->before->id);
    if (counted_or_null && table_get(counted_or_null, key)) continue;
    if (counted_or_null) table_set(cx, counted_or_null, key, weights);
    sum->before += value_bytes(weights->before);
    sum->after += weights->bytes;
  }
}

static const char *error_text(Context *cx, double error) {
  return isnan(error) ? "-" : pool_format(cx, "%.2e", error);
}

void weight_loss_print(const WeightLoss *loss, Text *out) {
  Context *cx = out->cx;
  if (!loss->layers.count) {
    text_print(out, "no weights were rounded\n");
    return;
  }
  int width = (int)strlen("layer");
  for (int i = 0; i < loss->layers.count; i++)
    width = (int)max_i64(width, (int64_t)strlen(loss->layers.items[i]->name));
  text_print(out, "%-*s  %-7s %12s %12s %10s %12s\n", width, "layer", "format", "bytes before",
             "bytes after", "own error", "accumulated");
  Bytes total = {0};
  Table counted = {0};
  for (int i = 0; i < loss->layers.count; i++) {
    const Layer *layer = loss->layers.items[i];
    Bytes bytes = {0};
    add_bytes(cx, &bytes, layer, NULL);
    add_bytes(cx, &total, layer, &counted);
    text_print(out, "%-*s  %-7s %12" PRId64 " %12" PRId64 " %10s %12s\n", width, layer->name,
               weight_format_name(layer->weights.items[0].format), bytes.before, bytes.after,
               error_text(cx, layer->own), error_text(cx, layer->accumulated));
  }
  text_print(out, "%-*s  %-7s %12" PRId64 " %12" PRId64 "\n", width, "total", "", total.before,
             total.after);
}
