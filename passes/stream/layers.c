// A recurrent kernel needs all its layer's weights at once. Where they do not fit, the layer gives
// up as little as it can:
//
//   the input's matrix       becomes a product of its own, for a few ticks at a time
//   the recurrent one too    the ticks become a loop of products, of which as many as fit are held
#include "ir/descriptor.h"
#include "ir/part.h"
#include "ir/primitives/recurrent.h"
#include "ir/remark.h"
#include "passes/stream/split.h"
#include "passes/stream/stream.h"

enum {
  // The input's matrix is loaded again for each chunk of ticks, which so many rows make up for.
  FEWEST_ROWS = 32,
  AMPLE_ROWS = 256,
  RECURRENT_PIECES = 12,
};

typedef struct {
  Splitter *splitter;
  const Node *node;
  int states;
  int64_t ticks, chunk;
  int64_t part_bytes; // of the input's matrix
  int64_t window;     // for the recurrent one, if that is cut
  bool is_stepwise;
} Layer;

static int64_t weight_bytes(const Node *node, int slot) {
  const Value *matrix = node_input(node, slot);
  return matrix && value_is_weight(matrix) ? value_bytes(matrix) : 0;
}

bool layer_exceeds(const Node *node, int64_t bytes) {
  return node->primitive == PRIM_RECURRENT &&
         weight_bytes(node, RECURRENT_W) + weight_bytes(node, RECURRENT_R) > bytes;
}

static Values build_stepwise(Builder *b, const Layer *layer, Values outputs) {
  Node *node = outputs.items[0]->producer;
  const int64_t piece =
      max_i64(weight_bytes(node, RECURRENT_R) / RECURRENT_PIECES, SMALLEST_WINDOW);
  outputs = build_decomposed(b, node);
  node_remove(node);
  Region *tick = outputs.items[1]->producer->regions[0];
  FOR_EACH_NODE (inner, tick) split_product(layer->splitter, inner, piece, INTO_STEPS);
  FOR_EACH_NODE (inner, tick) split_product(layer->splitter, inner, layer->window, INTO_A_LOOP);
  return outputs;
}

// The layer over the ticks of `x`, from `states`, which may be NULL.
static Values build_ticks(Builder *b, const Layer *layer, Value *x, Value *const *states) {
  const Node *node = layer->node;
  Value *in[RECURRENT_INPUTS];
  for (int slot = 0; slot < RECURRENT_INPUTS; slot++) in[slot] = node_input(node, slot);
  for (int i = 0; states && i < layer->states; i++) in[RECURRENT_H0 + i] = states[i];
  Value *gates = in[RECURRENT_W] ? build_input_product(b, node, x) : NULL;
  in[RECURRENT_X] = gates ? gates : x;
  in[RECURRENT_W] = in[RECURRENT_W_SCALE] = in[RECURRENT_W_ZERO] = NULL;
  const Values outputs = build_node(b, PRIM_RECURRENT, &node->as, (Values){in, RECURRENT_INPUTS});
  Node *ticks = outputs.items[0]->producer;
  if (gates && gates->producer)
    split_product(layer->splitter, gates->producer, layer->part_bytes, INTO_A_LOOP);
  return ticks && layer->is_stepwise ? build_stepwise(b, layer, outputs) : outputs;
}

// `carried` is the output so far and then the states, and so is the result.
static Values build_chunk(Builder *b, const Layer *layer, Values carried, Band band) {
  Value *x = build_slide(b, node_input(layer->node, RECURRENT_X), band);
  const Values made = build_ticks(b, layer, x, carried.items + 1);
  value_derive_piece(b->graph->cx, made.items[0], node_output(layer->node, 0), "a band of ");
  made.items[0] = build_update(b, carried.items[0], made.items[0], band);
  return made;
}

static Values build_chunks(Builder *b, const Layer *layer) {
  const Node *node = layer->node;
  const Value *y = node_output(node, 0), *state = node_output(node, 1);
  Values carried =
      values_of_one(b->graph->cx, build_blank(b, y->type, y->shape, permutation_identity(3)));
  for (int i = 0; i < layer->states; i++) {
    Value *given = node_input(node, RECURRENT_H0 + i);
    PUSH(b->graph->cx, &carried, given ? given : build_filled(b, state->type, state->shape, 0));
  }
  Builder body = builder_nested(b);
  for (int i = 0; i < carried.count; i++)
    region_add_parameter(b->graph, body.region, carried.items[i]->type, carried.items[i]->shape);
  const bool reverse = node->as.recurrent.reverse;
  const int64_t chunk = layer->chunk, rest = layer->ticks % chunk;
  const Band band = {0, reverse ? layer->ticks - chunk : 0, reverse ? -chunk : chunk, chunk};
  build_yield(&body, build_chunk(&body, layer, body.region->parameters, band));
  carried =
      build_loop(b, (LoopAttributes){layer->ticks / chunk, carried.count}, carried, body.region);
  if (!rest) return carried;
  return build_chunk(b, layer, carried,
                     (Band){.start = reverse ? 0 : layer->ticks - rest, .extent = rest});
}

// Chunks are counted in plain numbers, and a list of lengths counts from the sequence's start.
static bool can_run_in_chunks(const Node *node) {
  return node_input(node, RECURRENT_W) && !node_input(node, RECURRENT_LENGTHS) &&
         !extent_varies(node_output(node, 0)->shape.dims[0]);
}

static Layer plan_layer(Splitter *s, const Node *node, int64_t bytes, int64_t spare) {
  const Value *y = node_output(node, 0);
  Layer layer = {s, node, node->outputs.count - 1, extent_largest(y->shape.dims[0])};
  const int64_t batch = extent_largest(y->shape.dims[1]);
  const int64_t a_tick = value_bytes(y) / layer.ticks * cell_gates(node->as.recurrent.cell);
  const int64_t beside = max_i64(spare - weight_bytes(node, RECURRENT_R), 0);
  layer.chunk = layer.ticks;
  if (can_run_in_chunks(node)) {
    const int64_t most = max_i64(ceil_div(FEWEST_ROWS, batch),
                                 min_i64(beside / 3 / a_tick, ceil_div(AMPLE_ROWS, batch)));
    layer.chunk = part_width(layer.ticks, most, 1);
    if (2 * layer.chunk > layer.ticks) layer.chunk = layer.ticks;
  }
  const int64_t for_parts = beside - (node_input(node, RECURRENT_W) ? layer.chunk * a_tick : 0);
  layer.part_bytes = max_i64(SMALLEST_WINDOW, window_for(for_parts - for_parts / 4));
  layer.window = max_i64(bytes, window_for(spare));
  layer.is_stepwise = for_parts <= 0 && weight_bytes(node, RECURRENT_R) > SMALLEST_WINDOW;
  return layer;
}

void split_layer(Splitter *s, Node *node, int64_t bytes, int64_t spare) {
  if (!layer_exceeds(node, max_i64(bytes, spare)) || !value_bytes(node_output(node, 0))) return;
  const Layer layer = plan_layer(s, node, bytes, spare);
  Builder b = builder_at(s->graph, node, "stream");
  const Values outputs = layer.chunk < layer.ticks
                             ? build_chunks(&b, &layer)
                             : build_ticks(&b, &layer, node_input(node, RECURRENT_X), NULL);
  remark(s->graph, REMARK_DONE, "stream", node,
         layer.is_stepwise ? "%s runs as a loop, since its weights do not fit"
                           : "%s projects its input apart, since only its recurrent weights fit",
         node_name(node));
  for (int i = 0; i < outputs.count; i++) value_replace(node_output(node, i), outputs.items[i]);
  node_remove(node);
}
