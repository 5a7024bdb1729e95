// Writes the weights file, whose format runtime/formats/weights_format.h sets out.
#include "codegen/tables/boundary.h"
#include "codegen/tables/tables.h"
#include "runtime/formats/weights_format.h"

#include <stdlib.h>

// The system caches a file in pages as large as the writes that made it, and maps large pages far
// more cheaply. So the file is written in aligned pieces of a huge page.
enum { PIECE_BYTES = 2 << 20 };

typedef struct {
  WeightsSink sink;
  char *piece;
  int64_t position; // in the file
  AcChecksum block; // the one that is being written
  uint64_t *sums;   // by block
} Writer;

static const char zeros[AC_WEIGHTS_START];

static int64_t written(const Writer *writer) { return writer->position - AC_WEIGHTS_START; }

static void put(Writer *writer, const char *bytes, int64_t size) {
  for (int64_t taken; size; size -= taken, bytes += taken) {
    taken = min_i64(size, PIECE_BYTES - writer->position % PIECE_BYTES);
    memcpy(writer->piece + writer->position % PIECE_BYTES, bytes, (size_t)taken);
    writer->position += taken;
    if (writer->position % PIECE_BYTES == 0)
      writer->sink.write(writer->sink.file, writer->position - PIECE_BYTES, writer->piece,
                         PIECE_BYTES);
  }
}

static void flush(const Writer *writer) {
  const int64_t left = writer->position % PIECE_BYTES;
  writer->sink.write(writer->sink.file, writer->position - left, writer->piece, (size_t)left);
}

static void append(Writer *writer, const char *bytes, int64_t size) {
  for (int64_t taken; size; size -= taken, bytes += taken) {
    if (writer->block.size == AC_WEIGHTS_BLOCK) writer->block = (AcChecksum){0};
    taken = min_i64(size, AC_WEIGHTS_BLOCK - (int64_t)writer->block.size);
    ac_checksum_add(&writer->block, bytes, (size_t)taken);
    writer->sums[written(writer) / AC_WEIGHTS_BLOCK] = ac_checksum_result(writer->block);
    put(writer, bytes, taken);
  }
}

static void pad_to(Context *cx, Writer *writer, int64_t offset) {
  if (offset < written(writer)) fail(cx, "internal error: two weights overlap");
  for (int64_t gap; (gap = offset - written(writer));)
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

  const int64_t stored = plan->weight_bytes + boundary_of(plan).initial_bytes;
  Writer writer = {sink, pool_alloc(cx, PIECE_BYTES, 1),
                   .sums = NEW_ARRAY(cx, uint64_t, ac_block_count(stored))};
  put(&writer, zeros, sizeof zeros);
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
  const size_t list_bytes = (size_t)ac_sums_bytes(stored);
  put(&writer, (const char *)writer.sums, (int64_t)list_bytes);
  flush(&writer);

  AcWeightsHeader header = {.version = AC_WEIGHTS_VERSION,
                            .size = (uint64_t)stored,
                            .checksum = ac_checksum(writer.sums, list_bytes)};
  memcpy(header.magic, AC_WEIGHTS_MAGIC, sizeof header.magic);
  sink.write(sink.file, 0, &header, sizeof header);
  return header.checksum;
}
