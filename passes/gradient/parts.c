// Copies out the part of a gradient that has long to wait, so that the whole can die.
//
// The gradients of a concatenation's parts are slices of one tensor. That of a U-Net's skip
// connection would hold all of it through every layer further in.
#include "passes/gradient/kept.h"

#include "ir/descriptor.h"
#include "ir/remark.h"

// Time goes by the bytes that have been written.
typedef struct {
  int64_t first, last;
} Readings;

static void note_readers(const Value *value, const int64_t *written, Readings *readings) {
  FOR_EACH_USE (use, value) {
    Node *reader = use->node;
    if (primitive_is_view(reader->primitive)) {
      note_readers(node_output(reader, 0), written, readings);
      continue;
    }
    while (reader->parent->owner) reader = reader->parent->owner;
    readings->first = min_i64(readings->first, written[reader->id]);
    readings->last = max_i64(readings->last, written[reader->id]);
  }
}

static void copy_out_late_part(Graph *graph, const Value *whole, const int64_t *written) {
  enum { LONG_WAIT = 4 }; // in writes of the whole, which dwarf the copy
  Node *latest = NULL;
  Readings of_latest = {INT64_MAX};
  int64_t others_end = 0;
  FOR_EACH_USE (use, whole) {
    if (use->node->primitive != PRIM_SLICE || use->node->parent != graph->body) return;
    Readings own = {INT64_MAX};
    note_readers(node_output(use->node, 0), written, &own);
    others_end = max_i64(others_end, min_i64(own.last, of_latest.last));
    if (own.last > of_latest.last) latest = use->node, of_latest = own;
  }
  if (!latest || others_end == 0 || 2 * value_bytes(node_output(latest, 0)) > value_bytes(whole) ||
      of_latest.first - others_end < LONG_WAIT * value_bytes(whole))
    return;
  Builder b = builder_at(graph, latest, "parts");
  Value *part = build_node(&b, PRIM_SLICE, &latest->as, latest->inputs).items[0];
  Value *copy = build_copy(&b, part);
  value_replace(node_output(latest, 0), copy);
  node_remove(latest);
  remark(graph, REMARK_DONE, "parts", copy->producer,
         "%s is copied out, so that the rest of %s dies", value_name(copy), value_name(whole));
}

void copy_out_parts(Graph *graph, const Target *target) {
  (void)target;
  int64_t *written = NEW_ARRAY(graph->cx, int64_t, graph->node_count), total = 0;
  Values wholes = {0};
  FOR_EACH_NODE (node, graph->body) {
    for (int i = 0; i < node->outputs.count && !primitive_is_view(node->primitive); i++) {
      Value *output = node_output(node, i);
      total += value_bytes(output);
      if (node->phase == PHASE_BACKWARD && is_worth_not_keeping(output))
        PUSH(graph->cx, &wholes, output);
    }
    written[node->id] = ++total;
  }
  for (int i = 0; i < wholes.count; i++) copy_out_late_part(graph, wholes.items[i], written);
}
