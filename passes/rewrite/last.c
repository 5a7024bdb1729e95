// --last. The output becomes a slice of itself, and trimming then spares whatever leads only to the
// other positions.
#include "passes/rewrite/rewrite.h"

#include "ir/build.h"

// The first axis after the batch's that varies, or else the one before the features.
static int sequence_axis(Shape shape) {
  for (int axis = 1; axis < shape.rank - 1; axis++)
    if (extent_varies(shape.dims[axis])) return axis;
  return shape.rank == 2 && extent_varies(shape.dims[1]) ? 1 : (int)max_i64(shape.rank - 2, 0);
}

static void keep_last_of(Graph *graph, const GraphOutput *output) {
  Context *cx = graph->cx;
  const char *name = quote_for_terminal(cx, output->name);
  Node *yield = graph->body->last;
  Value *whole = node_input(yield, output->result);
  const char *objection = whole->shape.rank == 0       ? "it is a scalar"
                          : output->extent_result >= 0 ? "its size depends on the data"
                          : graph_state_of_result(graph, output->result) ? "it is a state"
                                                                         : NULL;
  if (objection) fail_with(cx, STATUS_BAD_USAGE, "--last %s: %s", name, objection);
  const int axis = sequence_axis(whole->shape);
  const Extent length = whole->shape.dims[axis];
  Builder b = builder_at(graph, yield, "last");
  if (whole->producer) b.origins = whole->producer->origins;
  build_require_at_most(&b, 1, length, "the output '%s' has no last position", name);
  Value *last = build_narrow(&b, whole, axis, extent_sub(length, 1), 1);
  node_set_input(yield, output->result, last);
}

void keep_last_positions(Graph *graph, Words wanted) {
  Words outputs = {0};
  for (int i = 0; i < graph->outputs.count; i++)
    PUSH(graph->cx, &outputs, graph->outputs.items[i].name);
  for (int i = 0; i < wanted.count; i++)
    keep_last_of(
        graph, &graph->outputs.items[words_choose(graph->cx, "--last", outputs, wanted.items[i])]);
  graph->has_last_only = wanted.count > 0;
}
