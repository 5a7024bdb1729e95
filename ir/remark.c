#include "ir/remark.h"

#include <string.h>

Remark *remark(Graph *graph, RemarkKind kind, const char *rule, const Node *node,
               const char *format, ...) {
  Remark *made = NEW(graph->cx, Remark);
  va_list arguments;
  va_start(arguments, format);
  *made =
      (Remark){kind, rule, pool_vformat(graph->cx, format, arguments), format, kind == REMARK_DONE};
  va_end(arguments);
  if (node) remark_about_node(graph, made, node);
  PUSH(graph->cx, &graph->remarks, made);
  return made;
}

void remark_about_node(Graph *graph, Remark *remark, const Node *node) {
  for (int i = 0; i < node->origins.count; i++)
    PUSH(graph->cx, &remark->subjects, node->origins.items[i]->name);
  for (int i = 0; i < node->outputs.count; i++)
    remark_about_value(graph, remark, node_output(node, i));
}

void remark_about_value(Graph *graph, Remark *remark, const Value *value) {
  if (value && value->name) PUSH(graph->cx, &remark->subjects, value->name);
}

int64_t remarks_count(const Graph *graph, RemarkKind kind, const char *rule) {
  int64_t count = 0;
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (remark->kind == kind && !strcmp(remark->rule, rule))
      count += kind == REMARK_DONE ? remark->count : 1;
  }
  return count;
}
