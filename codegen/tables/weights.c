// Writes the weights file, whose format runtime/formats/weights_format.h sets out.
#include "codegen/tables/tables.h"
#include "runtime/formats/weights_format.h"

#include <stdlib.h>

typedef struct {
  WeightsSink sink;
  AcChecksum sum; // its size is how much of the weights space has been written
} Writer;

static const char zeros[AC_WEIGHTS_START];

static void append(Writer *writer, const void *bytes, int64_t size) {
  int64_t position = AC_WEIGHTS_START + (int64_t)writer->sum.size;
  writer->sink.write(writer->sink.file, position, bytes, (size_t)size);
  ac_checksum_add(&writer->sum, bytes, (size_t)size);
}

static void pad_to(Context *cx, Writer *writer, int64_t offset) {
  if (offset < (int64_t)writer->sum.size) fail(cx, "internal error: two weights overlap");
  for (int64_t gap; (gap = offset - (int64_t)writer->sum.size);)
    append(writer, zeros, min_i64(gap, sizeof zeros));
}

static int compare_offsets(const void *a, const void *b) {
  const Buffer *x = *(const Buffer *const *)a, *y = *(const Buffer *const *)b;
  return x->offset != y->offset ? (x->offset > y->offset ? 1 : -1) : x->id - y->id;
}

static void append_initial_values(const Graph *graph, Writer *writer) {
  for (int i = 0; i < graph->states.count; i++) {
    const GraphState *state = &graph->states.items[i];
    if (!state->initial) continue;
    const PoolMark mark = pool_mark(graph->cx);
    append(writer, tensor_dense(graph->cx, state->initial)->data,
           value_bytes(graph->body->parameters.items[state->input]));
    pool_rewind(graph->cx, mark);
  }
}

uint64_t weights_write(const Plan *plan, WeightsSink sink) {
  Context *cx = plan->graph->cx;
  const Buffer **weights = NEW_ARRAY(cx, const Buffer *, plan->buffers.count);
  int count = 0;
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (buffer->space == SPACE_WEIGHTS && buffer->size) weights[count++] = buffer;
  }
  qsort((void *)weights, (size_t)count, sizeof(const Buffer *), compare_offsets);

  Writer writer = {.sink = sink};
  sink.write(sink.file, 0, zeros, sizeof zeros);
  for (int i = 0; i < count; i++) {
    pad_to(cx, &writer, weights[i]->offset);
    PoolMark mark = pool_mark(cx);
    void *bytes = pool_alloc(cx, weights[i]->size, 1);
    plan_fill_weight(plan, weights[i], bytes);
    append(&writer, bytes, weights[i]->size);
    pool_rewind(cx, mark);
  }
  pad_to(cx, &writer, plan->weight_bytes);
  append_initial_values(plan->graph, &writer);

  AcWeightsHeader header = {.version = AC_WEIGHTS_VERSION,
                            .size = writer.sum.size,
                            .checksum = ac_checksum_result(writer.sum)};
  memcpy(header.magic, AC_WEIGHTS_MAGIC, sizeof header.magic);
  sink.write(sink.file, 0, &header, sizeof header);
  return header.checksum;
}
