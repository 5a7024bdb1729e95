// libFuzzer's way in: any bytes are refused, or import as a graph that verifies.
#include "frontend/import.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct {
  const uint8_t *data;
  size_t size;
  Graph *graph;
} Trial;

static void import(Context *cx, void *argument) {
  Trial *trial = argument;
  trial->graph = import_bytes(cx, trial->data, trial->size, NULL, &(ImportOptions){0});
}

static void verify(Context *cx, void *graph) {
  Text text = text_new(cx);
  graph_verify(graph, "import");
  graph_print(graph, &text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Context *cx = context_create();
  Trial trial = {data, size};
  if (!cx) abort();
  if (context_try(cx, import, &trial) == STATUS_OK &&
      context_try(cx, verify, trial.graph) != STATUS_OK) {
    fprintf(stderr, "%s\n", cx->message);
    abort();
  }
  context_destroy(cx);
  return 0;
}
